//! Which worker holds a task, under which epoch, and which of its requests are unsettled.
//!
//! The epoch is a fencing token: only the latest may reserve, record or finish. From an earlier
//! one, only charges count. There is no clock here, so the owner calls [`Lease::tick`].

#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::time::Duration;

use orch_agents::failure::{Failure, FailureKind};
use orch_agents::usage::Charge;
use orch_protocol::link::{ProviderHealth, RequestId, Settlement};
use orch_protocol::outcome::Outcome;

use super::Epoch;

pub const TICK: Duration = Duration::from_secs(1);
/// How long a worker may be silent before another may take its task.
pub const LEASE: Duration = Duration::from_secs(10);
/// How long a cancelled task waits for its worker to acknowledge that.
pub const CANCEL_TIMEOUT: Duration = Duration::from_secs(2);

/// Ticks of silence after which a worker is lost.
const LOST: u64 = LEASE.as_secs();
/// The same, once the server has given the ticket to another worker, which claims the task.
const DOUBTED: u64 = 6;
/// Ticks for which a lost worker's requests stay open, in case it returns with their charges.
const GRACE: u64 = 15;
/// After losing this many workers, assume that the task is the cause and fail it.
const MAX_LOSSES: u32 = 5;

/// Each epoch has a `Guard`, which is dropped when the epoch ends.
#[derive(Default)]
pub struct Lease<Guard> {
    epoch: Epoch,
    holder: Option<Holder<Guard>>,
    losses: u32,
    newly_lost: Vec<String>,
    grants: BTreeMap<RequestId, OpenGrant>,
    outcome: Option<Outcome>,
    is_closed: bool,
}

struct Holder<Guard> {
    worker: String,
    delivery: u64,
    silence: u64,
    knows_of_cancel: bool,
    guard: Guard,
}

struct OpenGrant {
    epoch: Epoch,
    /// Ticks since its epoch ended.
    orphaned: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Claim {
    Granted(Epoch),
    /// Another worker has the task, and is alive.
    Held,
    /// The task is over.
    Gone,
}

/// Whether the coordinator has cancelled the task.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cancellation {
    None,
    Requested,
    /// It was requested [`CANCEL_TIMEOUT`] ago.
    Overdue,
}

impl<Guard: Default> Lease<Guard> {
    /// `delivery` is the same when a claim is repeated.
    pub fn claim(&mut self, worker: String, delivery: u64) -> Claim {
        match &self.holder {
            Some(holder) if holder.delivery == delivery => return Claim::Granted(self.epoch),
            Some(holder) if holder.silence < DOUBTED => return Claim::Held,
            _ => self.lose_holder(),
        }
        if self.is_closed || self.losses >= MAX_LOSSES {
            return Claim::Gone;
        }
        self.epoch.0 += 1;
        let guard = Guard::default();
        self.holder = Some(Holder { worker, delivery, silence: 0, knows_of_cancel: false, guard });
        Claim::Granted(self.epoch)
    }

    /// `None` if `epoch` has ended.
    pub fn guard(&self, epoch: Epoch) -> Option<&Guard> {
        self.holder.as_ref().filter(|_| self.epoch == epoch).map(|holder| &holder.guard)
    }

    pub fn is_current(&self, epoch: Epoch) -> bool {
        self.guard(epoch).is_some()
    }

    pub fn is_held(&self) -> bool {
        self.holder.is_some()
    }

    /// A heartbeat from an earlier epoch is ignored.
    pub fn on_heartbeat(&mut self, epoch: Epoch, knows_of_cancel: bool) {
        if let Some(holder) = self.holder.as_mut().filter(|_| self.epoch == epoch) {
            (holder.silence, holder.knows_of_cancel) = (0, knows_of_cancel);
        }
    }

    /// Resets the worker's silence, since a server outage caused it.
    pub fn excuse_silence(&mut self) {
        if let Some(holder) = &mut self.holder {
            holder.silence = 0;
        }
    }

    /// Advances time by a [`TICK`]. Settles the requests of lost workers that have not returned.
    #[must_use]
    pub fn tick(&mut self) -> Vec<Settlement> {
        if let Some(holder) = &mut self.holder {
            holder.silence += 1;
            if holder.silence >= LOST {
                self.lose_holder();
            }
        }
        let current = self.holder.as_ref().map(|_| self.epoch);
        let overdue = self.grants.extract_if(.., |_, grant| {
            grant.orphaned += u64::from(Some(grant.epoch) != current);
            grant.orphaned > GRACE
        });
        overdue.map(|(request, _)| abandoned(request, Charge::unknown())).collect()
    }

    /// The coordinator has granted a request. If `epoch` has ended meanwhile, the grant must not
    /// be passed on, and the error settles it.
    pub fn on_grant(&mut self, epoch: Epoch, request: RequestId) -> Result<(), Settlement> {
        if !self.is_current(epoch) {
            return Err(abandoned(request, Charge::Free));
        }
        self.grants.insert(request, OpenGrant { epoch, orphaned: 0 });
        Ok(())
    }

    /// Takes a charge from any epoch. False if it is settled already, or was never this task's.
    pub fn take_charge(&mut self, settlement: &Settlement) -> bool {
        self.grants.remove(&settlement.request).is_some()
    }

    /// Settles one of the requests that a worker leaves open as it ends. Those that are not
    /// `in_doubt` never reached its task.
    pub fn settle_next(&mut self, epoch: Epoch, in_doubt: &[RequestId]) -> Option<Settlement> {
        let (request, _) = self.grants.extract_if(.., |_, grant| grant.epoch == epoch).next()?;
        let charge = if in_doubt.contains(&request) { Charge::unknown() } else { Charge::Free };
        Some(abandoned(request, charge))
    }

    /// Ends `epoch`. Without an outcome, another worker continues. False if it had ended.
    pub fn release(&mut self, epoch: Epoch, outcome: Option<Outcome>) -> bool {
        if !self.is_current(epoch) {
            return false;
        }
        (self.holder, self.is_closed) = (None, outcome.is_some());
        self.outcome = outcome;
        true
    }

    /// The worker's outcome, or why there will be none. Either closes the lease.
    pub fn conclude(&mut self, cancellation: Cancellation) -> Option<Result<Outcome, Failure>> {
        let is_deserted = match (cancellation, &self.holder) {
            (Cancellation::None, _) | (Cancellation::Requested, Some(_)) => false,
            (Cancellation::Overdue, Some(holder)) => !holder.knows_of_cancel,
            (_, None) => true,
        };
        let ending = match self.outcome.take() {
            Some(outcome) => Ok(outcome),
            None if is_deserted => Err(Failure::cancelled()),
            None if self.losses >= MAX_LOSSES => {
                let message = format!(
                    "{MAX_LOSSES} workers were lost while they ran it; check whether it exhausts \
                     their memory, then `orch resume --retry-failed`"
                );
                Err(Failure::new(FailureKind::Workspace, message))
            }
            None => return None,
        };
        self.close();
        Some(ending)
    }

    /// Ends the current epoch, and refuses all further claims.
    pub fn close(&mut self) {
        (self.holder, self.is_closed) = (None, true);
    }

    /// The workers that were lost since the last call.
    pub fn take_lost(&mut self) -> Vec<String> {
        std::mem::take(&mut self.newly_lost)
    }

    fn lose_holder(&mut self) {
        if let Some(holder) = self.holder.take() {
            self.losses += 1;
            self.newly_lost.push(holder.worker);
        }
    }
}

fn abandoned(request: RequestId, charge: Charge) -> Settlement {
    Settlement { request, charge, health: ProviderHealth::Abandoned }
}
