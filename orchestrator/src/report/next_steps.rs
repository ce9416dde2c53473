//! The commands that take a run further.

use orch_agents::failure::FailureKind;
use orch_agents::money::Ticks;
use orch_core::completion::Completion;
use orch_core::state::RunState;
use orch_core::status::Status;

use super::{Forecast, result_branches};
use crate::terminal::quoted;

/// Each command, with what it is for. `git` is how to call git on the run's repository.
pub(super) fn next_steps(
    state: &RunState,
    completions: &[Completion],
    forecast: Option<&Forecast>,
    git: &str,
) -> Vec<(String, &'static str)> {
    let id = &state.info.id;
    let has = |kind| completions.iter().any(|it| it.error.is_some_and(|error| error.kind == kind));
    let is_cancelled = |it: &Completion| it.status == Status::Cancelled && it.parent.is_none();
    let is_stopped = state.info.ending.as_ref().is_some_and(|ending| ending.cause.is_some());
    let mut steps = Vec::new();
    if state.status() == Status::Running {
        steps.push((format!("orch cancel {id}"), "stop it, and save its work"));
    } else if has(FailureKind::CannotVerify) {
        steps.push((format!("orch retry {id}"), "go on, once the command is corrected"));
    } else if let Some(cap) =
        state.info.nights.cap.filter(|_| has(FailureKind::Budget) && !state.is_total_cap_binding())
    {
        steps.push((
            format!("orch resume {id} --nightly-usd {}", cap.to_usd()),
            "go on for another night",
        ));
    } else if has(FailureKind::Budget) {
        steps.push((
            format!("orch resume {id}{}", top_up(state, forecast)),
            "go on, with a new total",
        ));
    } else if is_stopped || has(FailureKind::Sample) || completions.iter().any(is_cancelled) {
        steps.push((format!("orch resume {id}"), "do what is left"));
    }
    if let Some(failed) = completions.iter().find(|it| it.fails_the_run()) {
        steps.push((format!("orch show {id} {}", quoted(failed.id)), "see what happened"));
        let ran_a_command = [FailureKind::Verify, FailureKind::Setup, FailureKind::CommandFailed];
        if failed.error.is_some_and(|error| ran_a_command.contains(&error.kind)) {
            steps.push((
                format!("orch show {id} {} --log", quoted(failed.id)),
                "see the command's whole output",
            ));
        }
        steps
            .push((format!("orch retry {id}"), "redo what failed, with the workflow as it now is"));
    } else if let Some(item) = completions.iter().find(|it| it.turns > 0) {
        steps.push((format!("orch show {id} {}", quoted(item.id)), "read a transcript"));
    }
    let merged: Vec<_> = result_branches(state).iter().map(|(.., it)| quoted(&it.branch)).collect();
    if !merged.is_empty() {
        let why = if merged.len() > 3 { "review the first branches" } else { "review the merge" };
        let (branches, base) = (merged[..merged.len().min(3)].join(" "), state.info.base.short());
        steps.push((format!("{git} log --patch {branches} ^{base} --"), why));
        steps.push((format!("orch publish {id} --branches"), "push it, and open requests"));
    } else if completions.iter().any(|it| it.branch.is_some()) {
        let range = format!("--branches='orch/{id}/*' ^{}", state.info.base.short());
        steps.push((format!("{git} log --patch {range}"), "review the changes"));
    }
    steps
}

/// Flags for a budget that would probably finish the run.
fn top_up(state: &RunState, forecast: Option<&Forecast>) -> String {
    const CENT: u64 = 100_000_000;
    let usd = state.info.cap.usd.map(|cap| {
        let wanted =
            forecast.map(|forecast| forecast.high_usd_ticks).unwrap_or_default().max(cap + cap);
        let cents = wanted.get().div_ceil(CENT).max(1);
        format!(" --budget-usd {}", Ticks::new(cents.saturating_mul(CENT)).to_usd())
    });
    let tokens =
        state.info.cap.tokens.map(|cap| format!(" --budget-tokens {}", cap.saturating_mul(2)));
    usd.into_iter().chain(tokens).collect()
}
