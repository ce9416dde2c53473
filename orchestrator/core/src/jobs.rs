//! The items that are running on a worker, and the state of their cancellation.

use std::time::Instant;

use indexmap::IndexMap;
use orch_agents::failure::{Failure, FailureKind};
use orch_protocol::link::Caller;

use crate::effect::Effect;
use crate::journal::Journal;
use crate::requests::Requests;
use crate::scheduler::ItemKey;

/// By item id.
#[derive(Default)]
pub(crate) struct Jobs(IndexMap<String, Running>);

pub(crate) struct Running {
    /// For a child, the key of its lead.
    pub(crate) key: ItemKey,
    pub(crate) caller: Caller,
    pub(crate) since: Instant,
    /// Why it was told to stop.
    pub(crate) cause: Option<Failure>,
    phase: Phase,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    Working,
    /// It is cancelled as soon as its requests in flight have come back.
    Draining,
    Cancelled,
}

impl Jobs {
    pub(crate) fn insert(&mut self, id: String, key: ItemKey, caller: Caller, since: Instant) {
        self.0.insert(id, Running { key, caller, since, cause: None, phase: Phase::Working });
    }

    pub(crate) fn get(&self, id: &str) -> Option<&Running> {
        self.0.get(id)
    }

    pub(crate) fn remove(&mut self, id: &str) -> Option<Running> {
        self.0.swap_remove(id)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn is_cancelled(&self, id: &str) -> bool {
        self.0.get(id).is_some_and(|job| job.phase == Phase::Cancelled)
    }

    pub(crate) fn interrupt(
        &mut self,
        journal: &mut Journal,
        requests: &mut Requests,
        id: &str,
        cause: &Failure,
    ) {
        let Some(job) = self.0.get_mut(id).filter(|job| job.cause.is_none()) else { return };
        job.cause = Some(cause.clone());
        requests.stop(job.caller, Failure::cancelled());
        // These causes are not urgent, so wait for the replies in flight, which are paid for.
        let can_wait = matches!(
            cause.kind,
            FailureKind::ProviderRefused | FailureKind::CannotVerify | FailureKind::Storage
        );
        match job.phase {
            Phase::Working if can_wait => job.phase = Phase::Draining,
            _ => job.cancel(journal, id),
        }
    }

    pub(crate) fn cancel_drained(&mut self, journal: &mut Journal, requests: &Requests) {
        for (id, job) in self.0.iter_mut().filter(|(_, job)| job.phase == Phase::Draining) {
            if requests.in_flight_for(job.caller).next().is_none() {
                job.cancel(journal, id);
            }
        }
    }

    pub(crate) fn cancel_all(&mut self, journal: &mut Journal) {
        self.0.values_mut().for_each(|job| job.phase = Phase::Cancelled);
        journal.schedule(Effect::CancelAll);
    }
}

impl Running {
    fn cancel(&mut self, journal: &mut Journal, id: &str) {
        self.phase = Phase::Cancelled;
        journal.schedule(Effect::Cancel(id.to_owned()));
    }
}
