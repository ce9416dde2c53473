//! The promises, checked against what happened in the world and not against the core's own account.

mod ending;
mod money;
mod order;
mod work;

use std::any::Any;
use std::fmt;

use orch_core::Mode;
use orch_core::state::{Change, RunState};
use orch_protocol::assignment::{Assignment, Work as Kind};

pub(crate) use self::ending::on_exit;
pub(crate) use self::money::{Bill, after_step, on_refusal, on_send};
pub(crate) use self::work::{Work, on_item_end, on_outcome, on_receipt};
use crate::world::World;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Invariant {
    /// The bill is within the run's cap, the nightly cap and each item's budget.
    Cap,
    /// No request is refused that the budgets could pay for.
    Funded,
    /// The bill is within the ledger's bounds, and a resume reads back the same ledger.
    Ledger,
    /// No recorded reply is lost or asked for again.
    PaidOnce,
    /// An item starts after its needs, and within the limits on concurrency.
    Order,
    EndsOnce,
    /// An item that succeeded is done, and exit code 0 means that all are.
    Green,
    /// Every invocation ends, and the run succeeds once the faults stop.
    Ends,
    NoPanic,
}

pub(crate) struct Violation {
    pub(crate) invariant: Invariant,
    pub(crate) detail: String,
}

/// Unwinds without the panic hook, which would print each try of the shrinker.
macro_rules! ensure {
    ($holds:expr, $invariant:expr, $($detail:tt)+) => {
        if !$holds {
            let (invariant, detail) = ($invariant, format!($($detail)+));
            std::panic::resume_unwind(Box::new(crate::invariants::Violation { invariant, detail }));
        }
    };
}
pub(crate) use ensure;

impl Violation {
    pub(crate) fn from_panic(panic: Box<dyn Any + Send>) -> Self {
        panic.downcast().map(|it| *it).unwrap_or_else(|other| {
            let text = other.downcast_ref::<&str>().map(|it| (*it).to_owned());
            let detail = text.or(other.downcast_ref().cloned()).unwrap_or_default();
            Self { invariant: Invariant::NoPanic, detail }
        })
    }
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} is broken: {}", self.invariant, self.detail)
    }
}

pub(crate) fn on_invoke(world: &mut World, state: &RunState, mode: Mode) {
    money::on_invoke(world, state);
    world.work.on_invoke(mode);
}

/// `change` is about to be stored.
pub(crate) fn on_write(world: &mut World, change: &Change) {
    money::on_write(world, change);
    work::on_write(world, change);
}

/// If the store `is_behind`, this job is granted nothing, and a resume may not know of it.
pub(crate) fn on_execute(
    world: &mut World,
    state: &RunState,
    job: &Assignment,
    running: &[&Assignment],
    is_behind: bool,
) {
    let Assignment { id, session_id, start, revision, .. } = job;
    let asked = revision.as_ref().map(|it| (it.since, it.result.is_some(), &it.redo));
    world.trace(format_args!(
        "{id} starts on {} in session {session_id:.4}, revision: {asked:?}",
        start.short()
    ));
    if !matches!(job.work, Kind::Baseline) {
        order::on_execute(world, state, job, running);
        if !is_behind {
            work::on_execute(world, job);
        }
    }
}
