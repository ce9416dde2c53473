//! Supervises one task from its ticket to its outcome, across changes of worker.
//!
//! Time is counted in ticks during which the server was reachable, so neither an outage nor a pause
//! of this process makes a worker count as lost.

use orch_agents::failure::Failure;
use orch_core::remote::{CANCEL_TIMEOUT, Cancellation, Epoch, LEASE, Lease, Replies, TICK};
use orch_protocol::assignment::{Assignment, Work};
use orch_protocol::link::{Link, Record, Settlement};
use orch_protocol::outcome::{Conclusion, Outcome};
use orch_protocol::transcript::{self, Entry};
use parking_lot::{Mutex, MutexGuard};
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, MissedTickBehavior};
use tokio_util::sync::CancellationToken;

use super::{Shared, tickets};
use crate::protocol::{Reply, TaskKey};

pub(super) struct Proxy {
    /// Without its history.
    pub(super) assignment: Assignment,
    /// Locked from the check of a record's epoch until the record is stored, so that the next
    /// worker gets the complete history.
    pub(super) history: tokio::sync::Mutex<Vec<Entry>>,
    pub(super) link: Link,
    pub(super) replies: Mutex<Replies<watch::Receiver<Reply>>>,
    cancel: CancellationToken,
    lease: Mutex<Lease<EpochGuard>>,
    changed: Notify,
}

/// Cancels its token when the epoch ends.
#[derive(Default)]
pub(super) struct EpochGuard(CancellationToken);

impl Drop for EpochGuard {
    fn drop(&mut self) {
        self.0.cancel();
    }
}

impl Proxy {
    pub(super) fn new(mut assignment: Assignment, link: Link, cancel: CancellationToken) -> Self {
        let history = std::mem::take(&mut assignment.history).into();
        let (replies, lease, changed) = Default::default();
        Self { assignment, history, link, replies, cancel, lease, changed }
    }

    pub(super) async fn supervise(&self, shared: &Shared, key: TaskKey) -> Outcome {
        self.say(shared).await;
        let ending = tokio::select! {
            biased;
            ending = self.ending() => ending,
            never = self.keep_watch(shared) => never,
            never = self.keep_offered(shared, key) => never,
        };
        self.report_losses(shared);
        let outcome = match ending {
            Ok(outcome) => outcome,
            Err(failure) => self.end_without_worker(shared, failure).await,
        };
        self.say(shared).await;
        outcome
    }

    /// The worker's outcome, or why there will be none. Either way, the lease is closed.
    async fn ending(&self) -> Result<Outcome, Failure> {
        let timeout = async {
            self.cancel.cancelled().await;
            self.changed.notify_one();
            tokio::time::sleep(CANCEL_TIMEOUT).await;
        };
        let (mut timeout, mut is_late) = (std::pin::pin!(timeout), false);
        loop {
            if let Some(ending) = self.conclude(is_late) {
                return ending;
            }
            tokio::select! {
                () = self.changed.notified() => {}
                () = &mut timeout, if !is_late => is_late = true,
            }
        }
    }

    fn conclude(&self, is_late: bool) -> Option<Result<Outcome, Failure>> {
        self.lease().conclude(match self.cancel.is_cancelled() {
            false => Cancellation::None,
            true if is_late => Cancellation::Overdue,
            true => Cancellation::Requested,
        })
    }

    async fn keep_watch<Never>(&self, shared: &Shared) -> Never {
        let mut ticks = tokio::time::interval_at(Instant::now() + TICK, TICK);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let (mut generation, url) = (shared.connection.generation(), shared.connection.url());
        loop {
            ticks.tick().await;
            let earlier = std::mem::replace(&mut generation, shared.connection.generation());
            let is_unbroken = generation.is_some() && generation == earlier;
            // A cancelled task does not wait out an outage.
            if is_unbroken || self.cancel.is_cancelled() {
                let overdue = self.lease().tick();
                for settlement in overdue {
                    self.settle(settlement).await;
                }
            } else {
                self.lease().excuse_silence();
                shared.note_presence();
            }
            self.report_losses(shared);
            if generation.is_none() {
                shared
                    .notices
                    .remind(format!("waiting for the queue at {url}, which does not answer"));
            } else if !self.lease().is_held() && shared.has_no_workers() {
                shared.notices.remind(format!(
                    "waiting for a worker; start one with `orch worker --queue {url}`"
                ));
            }
            self.say(shared).await;
        }
    }

    fn report_losses(&self, shared: &Shared) {
        let id = &self.assignment.id;
        for worker in self.lease().take_lost() {
            shared.notices.warn(format!(
                "worker {worker} was lost; {id} continues from its last recorded turn"
            ));
            self.changed.notify_one();
        }
    }

    /// Offers the ticket again if needed: a worker may drop it, and a server may lose it.
    async fn keep_offered<Never>(&self, shared: &Shared, key: TaskKey) -> Never {
        let mut sequence = None;
        loop {
            if !self.lease().is_held() && shared.connection.generation().is_some() {
                match tickets::offer(&shared.connection, &shared.ticket(key), sequence).await {
                    Ok(offered) => sequence = Some(offered),
                    Err(error) => shared.notices.remind(format!("{error}; trying again")),
                }
            }
            tokio::time::sleep(if sequence.is_some() { LEASE } else { TICK }).await;
        }
    }

    async fn end_without_worker(&self, shared: &Shared, mut failure: Failure) -> Outcome {
        let (task, history) = (&self.assignment, self.history.lock().await);
        let mut change = None;
        if task.work.tier().keeps_changes() && !matches!(task.work, Work::Merge(_)) {
            match shared.source.salvage(task, &history).await {
                Ok(saved) => change = saved,
                Err(error) => failure.message += &format!("; its files are on no branch: {error}"),
            }
        }
        let conclusion = Conclusion { activity: transcript::activity(&history), ..failure.into() };
        Outcome { conclusion, change, ..Outcome::default() }
    }

    async fn say(&self, shared: &Shared) {
        let warnings = shared.notices.take();
        if !warnings.is_empty() {
            self.note(Record { warnings, ..Record::default() }).await;
        }
    }

    /// Records something whose receipt nobody waits for.
    async fn note(&self, record: Record) {
        if let Err(error) = self.link.record(record).await {
            tracing::debug!(%error, "the coordinator reports its own failure");
        }
    }

    /// Returns once the task is cancelled or the epoch ends.
    pub(super) async fn heartbeat(&self, epoch: Epoch, knows_of_cancel: bool) -> Reply {
        self.lease().on_heartbeat(epoch, knows_of_cancel);
        let Some(revoked) = self.epoch_token(epoch) else { return Reply::Stale };
        tokio::select! {
            () = revoked.cancelled() => Reply::Stale,
            () = self.cancel.cancelled(), if !knows_of_cancel => Reply::Cancel,
        }
    }

    pub(super) fn lease(&self) -> MutexGuard<'_, Lease<EpochGuard>> {
        self.lease.lock()
    }

    /// A token that is cancelled when `epoch` ends. `None` if it has ended.
    pub(super) fn epoch_token(&self, epoch: Epoch) -> Option<CancellationToken> {
        self.lease().guard(epoch).map(|guard| guard.0.clone())
    }

    /// Ends `epoch`. Without an outcome, another worker continues. False if it had ended.
    pub(super) fn release(&self, epoch: Epoch, outcome: Option<Outcome>) -> bool {
        let is_released = self.lease().release(epoch, outcome);
        self.changed.notify_one();
        is_released
    }

    /// Records a charge without any entry.
    pub(super) async fn settle(&self, settlement: Settlement) {
        self.note(Record { settlement: Some(settlement), ..Record::default() }).await;
    }
}
