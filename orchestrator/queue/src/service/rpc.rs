//! Calls a run's coordinator, retrying until it answers or the run is over.

use std::sync::Arc;

use orch_agents::failure::Failure;
use orch_core::remote::{Epoch, Numbers};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;

use super::workspace::RunWorkspace;
use crate::error::{Doing, Error, Result};
use crate::protocol::{Numbered, Reply, RpcCall, TaskKey, Topic};
use crate::service::coordinator::Response;

/// The calls of one epoch of one task.
pub(super) struct RpcClient {
    pub(super) workspace: Arc<RunWorkspace>,
    pub(super) task: TaskKey,
    pub(super) epoch: Epoch,
    numbers: Mutex<Numbers>,
}

struct Awaited<'a>(&'a RpcClient, u64);

impl Drop for Awaited<'_> {
    fn drop(&mut self) {
        self.0.numbers.lock().release(self.1);
    }
}

impl RpcClient {
    pub(super) fn new(workspace: Arc<RunWorkspace>, task: TaskKey, epoch: Epoch) -> Self {
        Self { workspace, task, epoch, numbers: Mutex::default() }
    }

    pub(super) async fn call<T: DeserializeOwned>(&self, ask: RpcCall) -> Result<T, Failure> {
        let Reply::Answer(body) = self.exchange(ask).await? else {
            return Err(Error::Revoked.into());
        };
        let bucket = &self.workspace.bucket;
        let answer = self.while_run_lasts(bucket.decode(&body)).await?;
        bucket.discard(Vec::from_iter(body.object())).await;
        answer
    }

    pub(super) async fn exchange(&self, ask: RpcCall) -> Result<Reply> {
        let RunWorkspace { coordinator, bucket, .. } = &*self.workspace;
        self.while_run_lasts(async {
            let body = bucket.encode(&ask).await?;
            let stored = body.object().map(str::to_owned);
            let (number, floor) = self.numbers.lock().take();
            let _awaited = Awaited(self, number);
            let call = Numbered { epoch: self.epoch, number, floor, body };
            let topic = Topic::Call(self.task, call);
            let reply = loop {
                match coordinator.ask(&topic).await {
                    Response::Reply(Reply::Pending) | Response::NoResponders | Response::None => {}
                    Response::Reply(reply) => break reply,
                }
            };
            bucket.discard(stored.as_deref().into_iter().chain(ask.objects()).collect()).await;
            match reply {
                Reply::Unreadable(cause) => Err(cause).doing("be understood by the coordinator"),
                reply => Ok(reply),
            }
        })
        .await
    }

    pub(super) async fn while_run_lasts<T>(
        &self,
        work: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        self.workspace.over.run_until_cancelled(Box::pin(work)).await.unwrap_or(Err(Error::Revoked))
    }
}
