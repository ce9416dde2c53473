//! The worker's side of the queue: takes a ticket for each free slot, from any run.

mod coordinator;
mod delivery;
mod fetch;
mod folder;
mod preflight;
mod relay;
mod rpc;
mod workspace;

use std::collections::HashMap;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use async_nats::jetstream::consumer::PullConsumer;
use async_nats::jetstream::{AckKind, Message};
use futures_util::StreamExt;
use orch_core::remote::LEASE;
use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use self::workspace::RunWorkspace;
use super::connection::Connection;
use super::error::{Doing, Result};
use super::protocol::{Invocation, POLL};

/// The pause between tries to reach a server or a coordinator.
const PAUSE: Duration = Duration::from_millis(250);

/// The machine that a worker runs on.
#[derive(Debug)]
pub struct Machine {
    /// For people.
    pub name: String,
    pub slots: NonZeroUsize,
    /// Holds a folder for each run, for as long as the run lasts.
    pub folder: PathBuf,
    /// Orch's cache directory, which exists once `folder` does.
    pub cache_dir: PathBuf,
    /// What commands may not read.
    pub hidden: Vec<PathBuf>,
    /// The variables with the queue's credentials. Like API keys, they are hidden from commands.
    pub key_variables: Vec<String>,
    /// Tells the operator what the worker does.
    pub say: fn(&str),
}

#[derive(Clone, Debug, Default)]
pub struct Stop {
    /// Take no more tasks, and finish those that run.
    pub drain: CancellationToken,
    /// After `drain`: stop those too, for other workers to continue.
    pub hand_back: CancellationToken,
}

struct Service {
    connection: Connection,
    machine: Machine,
    stop: Stop,
    /// Fair, so a lead that comes back from waiting goes before a new task.
    slots: Arc<Semaphore>,
    workspaces: Mutex<HashMap<Invocation, Arc<RunWorkspace>>>,
    /// The runs of another orch version that have already been reported.
    refused: Mutex<Vec<Invocation>>,
    /// One task for each workspace, which removes it when its run ends.
    cleanups: TaskTracker,
    ended: CancellationToken,
}

/// Works until it is stopped. An outage of the server is waited out.
pub async fn serve(connection: Connection, machine: Machine, stop: Stop) -> Result<()> {
    folder::sweep(&machine.folder).await?;
    let service = Arc::new(Service {
        slots: Arc::new(Semaphore::new(machine.slots.get().min(Semaphore::MAX_PERMITS))),
        connection,
        machine,
        stop,
        workspaces: Mutex::default(),
        refused: Mutex::default(),
        cleanups: TaskTracker::new(),
        ended: CancellationToken::new(),
    });
    let deliveries = TaskTracker::new();
    service.stop.drain.run_until_cancelled(service.take_tickets(&deliveries)).await;
    deliveries.close();
    let wound_down = async {
        deliveries.wait().await;
        service.ended.cancel();
        service.cleanups.close();
        service.cleanups.wait().await;
        // Without this, the last acknowledgements might not leave; then their leases just expire.
        tokio::time::timeout(POLL, service.connection.client.flush()).await.ok();
    };
    let out_of_patience = async {
        service.stop.hand_back.cancelled().await;
        tokio::time::sleep(LEASE).await;
    };
    tokio::select! {
        () = wound_down => {}
        () = out_of_patience => service.say("not all tasks were handed back; their leases expire"),
    }
    Ok(())
}

impl Service {
    async fn take_tickets(self: &Arc<Self>, deliveries: &TaskTracker) {
        let (mut consumer, mut is_failing) = (None, false);
        // The slot is not held during the pull, or an idle queue would keep a lead from it.
        while self.slots.acquire().await.is_ok() {
            match self.pull(&mut consumer).await {
                Ok(ticket) => {
                    if std::mem::take(&mut is_failing) {
                        self.say("the queue is back");
                    }
                    let Some(ticket) = ticket else { continue };
                    match self.slots.clone().try_acquire_owned() {
                        Ok(slot) => {
                            drop(deliveries.spawn(delivery::run(self.clone(), ticket, slot)))
                        }
                        Err(_) => acknowledge(&ticket, AckKind::Nak(None)).await,
                    }
                }
                Err(error) => {
                    if !std::mem::replace(&mut is_failing, true) {
                        self.say(&format!("{error}; trying again"));
                    }
                    tokio::time::sleep(PAUSE).await;
                }
            }
        }
    }

    /// After a failure the consumer is looked up again, since the server may have lost it.
    async fn pull(&self, consumer: &mut Option<PullConsumer>) -> Result<Option<Message>> {
        const PULL: &str = "take a task from the queue";
        let known = consumer.take();
        self.connection.require_server(PULL)?;
        let known = match known {
            Some(known) => known,
            None => self.connection.consumer().await?,
        };
        let next = async {
            let batch = known.batch().max_messages(1).expires(POLL).messages().await;
            batch.doing(PULL)?.next().await.transpose().doing(PULL)
        };
        let ticket = tokio::time::timeout(POLL * 2, next).await.doing(PULL)??;
        *consumer = Some(known);
        Ok(ticket)
    }

    fn say(&self, message: &str) {
        (self.machine.say)(message);
    }
}

/// A lost acknowledgement costs only time: the lease expires, and the ticket is redelivered.
async fn acknowledge(ticket: &Message, kind: AckKind) {
    if let Err(error) = ticket.ack_with(kind).await {
        tracing::debug!(%error, "a ticket was not acknowledged");
    }
}
