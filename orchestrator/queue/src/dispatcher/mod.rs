//! The coordinator's side of the queue.

mod calls;
mod cleanup;
mod notices;
mod proxy;
mod source;
mod tickets;

use orch_agents::checkout::UntrustedCheckout;
use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use async_nats::{Message, Subscriber};
use futures_util::StreamExt;
use orch_agents::failure::{Failure, FailureKind};
use orch_base::git::CommitId;
use orch_git::Repository;
use orch_protocol::assignment::Assignment;
use orch_protocol::link::Link;
use orch_protocol::outcome::Outcome;
use parking_lot::Mutex;
use serde::de::IgnoredAny;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use self::notices::Notices;
use self::proxy::Proxy;
use self::source::Source;
use super::connection::Connection;
use super::error::{Doing, Result};
use super::payload::Bucket;
use super::protocol::{
    Invocation, POLL, Reply, Request, Sender, TaskKey, Ticket, Topic, VERSION, request_subject,
};

/// How long a finished run may take to remove its data from the server.
const CLOSING: Duration = Duration::from_secs(10);

/// What the tasks of a run have in common.
#[derive(Debug)]
pub struct Run {
    pub id: String,
    pub repository: Repository,
    pub base: CommitId,
    /// Hooks and MCP servers run in a checkout of this commit.
    pub trusted: CommitId,
    /// Where workers' stored outputs are copied, as in `WorkerConfig`.
    pub sessions_dir: PathBuf,
    pub key_variables: Vec<String>,
    pub untrusted_checkout: Option<UntrustedCheckout>,
}

/// Runs tasks on remote workers, in place of a [`Worker`](orch_worker::executor::Worker).
pub struct Dispatcher(Arc<Shared>);

struct Shared {
    connection: Connection,
    invocation: Invocation,
    source: Source,
    proxies: Mutex<HashMap<TaskKey, Arc<Proxy>>>,
    next_key: AtomicU64,
    notices: Notices,
    /// The time of the last message from any worker.
    last_heard: Mutex<Instant>,
    closed: CancellationToken,
    replies: TaskTracker,
}

/// Removes a task from `proxies` on drop, however its `execute` ends.
struct Listed<'a>(&'a Shared, TaskKey);

impl Dispatcher {
    /// Takes the run over from any earlier coordinator, so the caller must hold the run's lock.
    pub async fn start(connection: Connection, run: Run) -> Result<Self> {
        let notices = Notices::default();
        for warning in run.repository.not_carried(&run.base).await? {
            notices.warn(warning);
        }
        let requests = connection.client.subscribe(request_subject(&run.id)).await;
        let requests = requests.doing("listen for workers")?;
        tickets::withdraw_all(&connection, &run.id).await?;
        let bucket = Bucket::of(&connection, &run.id);
        bucket.create().await?;
        let shared = Arc::new(Shared {
            connection,
            invocation: Invocation(fastrand::u64(..)),
            source: Source::new(run, bucket),
            proxies: Mutex::default(),
            next_key: AtomicU64::new(0),
            notices,
            last_heard: Mutex::new(Instant::now()),
            closed: CancellationToken::new(),
            replies: TaskTracker::new(),
        });
        tokio::spawn(
            shared.closed.clone().run_until_cancelled_owned(shared.clone().listen(requests)),
        );
        tokio::spawn(cleanup::sweep(shared.connection.clone()));
        Ok(Self(shared))
    }

    /// Once `cancel` fires, saves the work so far and returns promptly.
    pub async fn execute(
        &self,
        assignment: Assignment,
        link: Link,
        cancel: CancellationToken,
    ) -> Outcome {
        // A template can name a model that the checks before the run did not see.
        if let Some(literal) = assignment.work.models().find_map(|it| it.provider.literal_secret())
        {
            let message = format!("its provider has {literal}, which must not cross the queue");
            let conclusion = Failure::new(FailureKind::Provider, message).into();
            return Outcome { conclusion, ..Outcome::default() };
        }
        let shared = &*self.0;
        let key = TaskKey(shared.next_key.fetch_add(1, Ordering::Relaxed));
        let proxy = Arc::new(Proxy::new(assignment, link, cancel));
        shared.proxies.lock().insert(key, proxy.clone());
        let _listed = Listed(shared, key);
        Box::pin(proxy.supervise(shared, key)).await
    }

    /// Removes what the run left on the server, and tells the workers to do the same.
    pub async fn close(&self) {
        let Shared { connection, source, closed, replies, .. } = &*self.0;
        closed.cancel();
        replies.close();
        let tidy = async {
            replies.wait().await;
            connection.require_server("reach it")?;
            cleanup::remove_run(connection, &source.run.id).await
        };
        if let Err(error) = tokio::time::timeout(CLOSING, tidy).await.doing("reach it").flatten() {
            tracing::warn!(
                "the run's data stays on the queue until a later run sweeps it: {error}"
            );
        }
    }
}

impl Drop for Dispatcher {
    fn drop(&mut self) {
        self.0.closed.cancel();
    }
}

impl Drop for Listed<'_> {
    fn drop(&mut self) {
        if let Some(proxy) = self.0.proxies.lock().remove(&self.1) {
            proxy.lease().close();
        }
    }
}

impl Shared {
    async fn listen(self: Arc<Self>, mut requests: Subscriber) {
        while let Some(Message { reply: inbox, payload, .. }) = requests.next().await {
            let (shared, Some(inbox)) = (self.clone(), inbox) else { continue };
            self.replies.spawn(async move {
                let reply = shared.closed.run_until_cancelled(shared.reply(&payload)).await;
                let sent = async {
                    let json = serde_json::to_vec(&reply.unwrap_or(Reply::Gone)).doing("reply")?;
                    shared.connection.client.publish(inbox, json.into()).await.doing("reply")
                };
                if let Err(error) = sent.await {
                    tracing::debug!(%error, "the worker will ask again");
                }
            });
        }
    }

    async fn reply(self: &Arc<Self>, payload: &[u8]) -> Reply {
        let Request { sender, invocation, topic } = match serde_json::from_slice(payload) {
            Ok(request @ Request { .. }) if request.sender.version == VERSION => request,
            _ => return self.refuse(payload),
        };
        self.note_presence();
        let with = |task| self.proxies.lock().get(&task).cloned();
        let reply = async {
            Some(match topic {
                _ if invocation != self.invocation => Reply::Gone,
                Topic::Watch => std::future::pending().await,
                Topic::Claim { task, delivery } => {
                    let proxy = with(task)?;
                    tracing::info!(id = proxy.assignment.id, worker = sender.name, "claim");
                    proxy.lease().claim(sender.name, delivery).into()
                }
                Topic::Heartbeat { task, epoch, is_cancelled } => {
                    with(task)?.heartbeat(epoch, is_cancelled).await
                }
                Topic::Call(task, call) => with(task)?.call(self, call).await,
            })
        };
        let reply = tokio::time::timeout(POLL, reply).await;
        reply.map_or(Reply::Pending, |reply| reply.unwrap_or(Reply::Gone))
    }

    fn refuse(&self, payload: &[u8]) -> Reply {
        let Sender { version, name } = match serde_json::from_slice::<Request<IgnoredAny>>(payload)
        {
            Ok(request) => request.sender,
            Err(error) => return Reply::Unreadable(error.to_string()),
        };
        let theirs = if version == VERSION { "another build of orch" } else { "orch" };
        self.notices.remind(format!(
            "worker {name} is refused: it runs {theirs} {version}, and this is orch {VERSION}; \
             install the same version on both"
        ));
        Reply::Mismatch { version: VERSION.to_owned() }
    }

    fn note_presence(&self) {
        *self.last_heard.lock() = Instant::now();
    }

    /// Whether no worker is present. One that has had a task of the run asks every [`POLL`].
    fn has_no_workers(&self) -> bool {
        self.last_heard.lock().elapsed() > 2 * POLL
    }

    fn ticket(&self, task: TaskKey) -> Ticket {
        let (run, invocation) = (self.source.run.id.clone(), self.invocation);
        Ticket { version: VERSION.to_owned(), run, invocation, task }
    }
}
