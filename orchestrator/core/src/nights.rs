//! How far a run has come, invocation by invocation.

use orch_agents::money::Ticks;

use crate::run::RETIRED;
use crate::state::{Night, RunState};
use crate::status::Status;

/// Oldest first, with the latest as it stands now.
pub fn nights(state: &RunState) -> Vec<Night> {
    let (info, totals) = (&state.info, &state.usage.totals);
    let earlier = &info.nights.earlier;
    // Requests that a crash left in flight are charged only when the run goes on.
    let lost = state.unsettled.values().map(|request| request.reservation.held.usd).sum::<Ticks>();
    let mut night = Night {
        started: info.nights.began.unwrap_or(info.created),
        base: info.base.clone(),
        done: 0,
        failed: 0,
        remaining: 0,
        spent_usd_ticks: (totals.taken.usd + lost)
            .saturating_sub(earlier.iter().map(|it| it.spent_usd_ticks).sum()),
        spent_is_exact: totals.caveats().next().is_none() && state.unsettled.is_empty(),
    };
    for item in state.items.values().filter(|it| it.value.is_some() && it.parent.is_none()) {
        // An item whose change has landed may no longer be among its task's.
        let session = state.sessions.get(&item.id).filter(|_| item.position.1 == RETIRED);
        match session
            .and_then(|it| it.status())
            .filter(|it| *it == Status::Succeeded)
            .unwrap_or(item.status)
        {
            Status::Succeeded => night.done += 1,
            Status::Failed => night.failed += 1,
            Status::Skipped if item.is_unwanted() => {}
            _ => night.remaining += 1,
        }
    }
    earlier.iter().cloned().chain([night]).collect()
}
