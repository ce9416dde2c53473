//! Carries out a worker's calls: each once, and only while its epoch is current.
//!
//! From a call of an earlier epoch, only the charge is recorded.

use std::sync::Arc;

use orch_agents::failure::{Failure, FailureKind};
use orch_base::git::CommitId;
use orch_core::remote::{Arrival, Epoch};
use orch_protocol::assignment::Work;
use orch_protocol::link::{ChildReport, Delegate, Grant, Receipt, Record, RequestId, Reserve};
use orch_protocol::outcome::{Conclusion, Outcome};
use serde::Serialize;
use tokio::sync::watch;

use super::Shared;
use super::proxy::Proxy;
use crate::commits::Named;
use crate::error::Error;
use crate::files::{self, Stamps};
use crate::protocol::{Attachments, Briefing, Numbered, Reply, RpcCall};

impl Proxy {
    /// If this future is dropped the call continues, and a repeat of it gets the reply.
    pub(super) async fn call(self: Arc<Self>, shared: &Arc<Shared>, call: Numbered) -> Reply {
        let (sender, reply) = watch::channel(Reply::Pending);
        let arrival = self.replies.lock().arrive(call.epoch, call.number, call.floor, reply);
        let mut reply = match arrival {
            Arrival::Late => return Reply::Stale,
            Arrival::Repeated(reply) => reply,
            Arrival::First => {
                let (shared, reply) = (shared.clone(), sender.subscribe());
                tokio::spawn(shared.closed.clone().run_until_cancelled_owned(async move {
                    let reply = self.carry_out(&shared, call).await;
                    sender
                        .send_replace(reply.unwrap_or_else(|it| Reply::Unreadable(it.to_string())))
                }));
                reply
            }
        };
        let reply = reply.wait_for(|reply| !matches!(reply, Reply::Pending)).await;
        reply.map_or_else(|_| Reply::Gone, |reply| reply.clone())
    }

    async fn carry_out(&self, shared: &Shared, call: Numbered) -> Result<Reply, Error> {
        let (source, epoch) = (&shared.source, call.epoch);
        match source.bucket.decode(&call.body).await? {
            RpcCall::Record(record, attachments) => {
                answer(shared, self.record(shared, epoch, record, attachments).await).await
            }
            RpcCall::End { outcome, attachments, in_doubt } => {
                Ok(Box::pin(self.end(shared, epoch, outcome, attachments, in_doubt)).await)
            }
            _ if self.epoch_token(epoch).is_none() => Ok(Reply::Stale),
            RpcCall::Origin => answer(shared, Box::pin(source.origin()).await).await,
            RpcCall::Briefing => answer(shared, Box::pin(self.briefing(shared)).await).await,
            RpcCall::Fetch { wants, haves } => {
                answer(shared, Box::pin(source.fetch(wants, haves)).await).await
            }
            RpcCall::Reserve(reserve) => answer(shared, self.reserve(epoch, reserve).await).await,
            RpcCall::Delegate(delegate, attachments) => {
                answer(shared, self.delegate(shared, epoch, delegate, attachments).await).await
            }
            RpcCall::Recall(recall) => answer(shared, self.link.recall(recall).await).await,
        }
    }

    async fn briefing(&self, shared: &Shared) -> Result<Briefing, Error> {
        let source = &shared.source;
        let mut assignment = self.assignment.clone();
        assignment.history = self.history.lock().await.clone();
        let commits = source.offer(Named::in_assignment(&mut assignment)).await?;
        let forked = match &assignment.work {
            Work::Session(spec) => spec.fork.as_ref().map(|fork| &fork.session_id),
            Work::Command(_) | Work::Baseline | Work::Merge(_) => None,
        };
        let mut sessions = Vec::new();
        for id in forked.into_iter().chain([&assignment.session_id]) {
            let (folder, nothing) = (source.session_dir(id), Stamps::default());
            sessions.push((id.clone(), files::pack(&source.bucket, &folder, &nothing).await?.0));
        }
        Ok(Briefing { assignment, commits, sessions })
    }

    async fn reserve(&self, epoch: Epoch, reserve: Reserve) -> Result<Grant, Failure> {
        let epoch_token = self.epoch_token(epoch).ok_or(Error::Revoked)?;
        let grant = self.link.reserve(reserve, &epoch_token).await?;
        let opened = self.lease().on_grant(epoch, grant.request);
        if let Err(unsent) = opened {
            self.settle(unsent).await;
            return Err(Error::Revoked.into());
        }
        Ok(grant)
    }

    async fn record(
        &self,
        shared: &Shared,
        epoch: Epoch,
        mut record: Record,
        attachments: Attachments,
    ) -> Result<Receipt, Failure> {
        let admitted =
            self.admit(shared, epoch, Named::in_entries(&record.entries), &attachments).await;
        let mut history = self.history.lock().await;
        record.settlement = record.settlement.filter(|it| self.lease().take_charge(it));
        if let Err(error) = admitted.and(self.epoch_token(epoch).ok_or(Error::Revoked)) {
            if let Some(settlement) = record.settlement {
                self.settle(settlement).await;
            }
            return Err(error.into());
        }
        self.keep_files(shared, &attachments).await;
        let entries = record.entries.clone();
        let receipt = self.link.record(record).await?;
        history.extend(entries);
        Ok(receipt)
    }

    async fn delegate(
        &self,
        shared: &Shared,
        epoch: Epoch,
        delegate: Delegate,
        attachments: Attachments,
    ) -> Result<(Result<Vec<ChildReport>, String>, Vec<CommitId>), Failure> {
        self.admit(shared, epoch, Named::in_delegate(&delegate), &attachments).await?;
        let epoch_token = self.epoch_token(epoch).ok_or(Error::Revoked)?;
        let reports = epoch_token.run_until_cancelled(self.link.delegate(delegate)).await;
        let reports = reports.ok_or(Error::Revoked)??;
        let named = Named::in_reports(reports.as_deref().unwrap_or_default());
        Ok((reports, shared.source.offer(named).await?))
    }

    /// Replies `Gone` if the task is over, and `Stale` if another worker must continue it.
    async fn end(
        &self,
        shared: &Shared,
        epoch: Epoch,
        outcome: Option<Box<Outcome>>,
        attachments: Attachments,
        in_doubt: Vec<RequestId>,
    ) -> Reply {
        let outcome = match outcome {
            Some(outcome) => Some(self.checked(shared, epoch, *outcome, &attachments).await),
            None => None,
        };
        let (_history, is_over) = (self.history.lock().await, outcome.is_some());
        if self.epoch_token(epoch).is_some() {
            self.keep_files(shared, &attachments).await;
        }
        // Last, since a grant that the task stopped waiting for may arrive until the epoch ends.
        loop {
            let Some(settlement) = self.lease().settle_next(epoch, &in_doubt) else { break };
            self.settle(settlement).await;
        }
        if self.release(epoch, outcome) && is_over { Reply::Gone } else { Reply::Stale }
    }

    async fn checked(
        &self,
        shared: &Shared,
        epoch: Epoch,
        outcome: Outcome,
        attachments: &Attachments,
    ) -> Outcome {
        let task = &self.assignment;
        let check = async {
            self.admit(shared, epoch, Named::in_outcome(&outcome, &task.work), attachments).await?;
            let Some(change) = &outcome.change else { return Ok(true) };
            Ok::<_, Error>(
                shared.source.run.repository.is_ancestor(&task.start, &change.commit).await?,
            )
        };
        let fault = match check.await {
            Ok(true) => return outcome,
            Ok(false) => "its commit does not build on the task's start".to_owned(),
            Err(error) => error.to_string(),
        };
        let message = format!(
            "the worker's result was refused: {fault}; `orch resume --retry-failed` goes on from \
             the last recorded turn"
        );
        let failure = Some(Failure::new(FailureKind::Workspace, message));
        let conclusion = Conclusion { failure, output: None, ..outcome.conclusion };
        Outcome { conclusion, ..Outcome::default() }
    }

    async fn admit(
        &self,
        shared: &Shared,
        epoch: Epoch,
        named: Named,
        attachments: &Attachments,
    ) -> Result<(), Error> {
        self.epoch_token(epoch).ok_or(Error::Revoked)?;
        Box::pin(shared.source.admit(&self.assignment, named, attachments)).await
    }

    /// A failure here is only a warning, so that the paid reply is still recorded.
    async fn keep_files(&self, shared: &Shared, attachments: &Attachments) {
        let folder = shared.source.session_dir(&self.assignment.session_id);
        if let Err(error) =
            Box::pin(files::unpack(&shared.source.bucket, &folder, &attachments.files)).await
        {
            let id = &self.assignment.id;
            shared
                .notices
                .warn(format!("stored outputs of {id} will be missing if it moves: {error}"));
        }
    }
}

async fn answer(
    shared: &Shared,
    result: Result<impl Serialize, impl Into<Failure>>,
) -> Result<Reply, Error> {
    let result: Result<_, Failure> = result.map_err(Into::into);
    Ok(Reply::Answer(Box::pin(shared.source.bucket.encode(&result)).await?))
}
