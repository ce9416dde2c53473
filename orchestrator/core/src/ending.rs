//! The end of an invocation: closes open items and requests, and decides the exit code.

use orch_agents::failure::{Failure, FailureKind};
use orch_protocol::link::Caller;

use crate::effect::{Effect, FinishedItem};
use crate::review::Review;
use crate::run::Run;
use crate::scheduler::ItemKey;
use crate::state::{Change, Ending, Item};
use crate::status::{Exit, Status};

/// The item id under which the memory update is billed. No task can have this name.
const MEMORY: &str = "(memory)";

/// Ends every item and settles every request that is still open.
pub(crate) fn close_items(run: &mut Run) {
    run.journal.schedule(Effect::AbortAll);
    if !run.scheduler.is_done() {
        run.journal.warn("stopped before every task had saved its work; a resume recovers it");
    }
    let orphaned = || Failure::new(FailureKind::Unfinished, "its lead did not run again");
    let cause = run.shutdown.cause().cloned().unwrap_or_else(orphaned);
    run.journal.extend(run.state().lost_requests());
    run.journal.extend(run.state().unfinished_items(&cause));

    let failed = run.state().items.values().filter(|item| item.status == Status::Failed);
    let excused = failed.filter(|item| run.scheduler.excuses(item.position.0));
    let changes = excused.map(|item| Change::Item(Item { is_excused: true, ..item.clone() }));
    run.journal.extend(changes.collect());
}

/// If memory is on, schedules its update and returns the caller that makes its requests.
pub(crate) fn update_memory(run: &mut Run) -> Option<Caller> {
    let model = run.plan.context().model.as_ref().or(run.plan.models().next());
    // Text from an untrusted checkout must not reach later runs through the memory.
    let may_write = run.plan.memory() && !run.state().info.has_trusted_config;
    let model = model.filter(|_| may_write)?.clone();
    let state = run.state();
    let finished = |item: &Item| {
        let session = state.session_of(item).filter(|_| item.uses_model)?;
        let conclusion = &session.outcome.as_ref()?.conclusion;
        let summary = conclusion.summary.clone().filter(|_| !conclusion.is_cached)?;
        Some(FinishedItem { id: item.id.clone(), session_id: session.id.clone(), summary })
    };
    let succeeded = state.ordered_items().into_iter().filter(|it| it.status == Status::Succeeded);
    let finished = succeeded.filter_map(finished).collect();

    run.requests.add_model(&mut run.journal, run.now, &model);
    let key = ItemKey { task: run.plan.tasks().len(), index: 0 };
    let caller = run.requests.connect(key, MEMORY, MEMORY);
    run.journal.schedule(Effect::UpdateMemory { caller, model, finished });
    Some(caller)
}

pub(crate) fn clean_up(run: &mut Run) {
    let state = run.state();
    // While a resume could run anything again, snapshots protect its commits from `git gc`.
    let is_final = run.scheduler.exit() == Exit::Success;
    let succeeded = state.items.values().filter(|it| is_final && it.status == Status::Succeeded);
    let sessions = succeeded.filter_map(|item| state.session_of(item));
    // The commit of a merged item is on no branch, and reports still show it.
    let sessions = sessions.filter(|session| !state.is_merged(session));
    // A failure that was allowed can be retried, and a merge then uses its resolutions again.
    let has_failure = state.items.values().any(|item| item.status == Status::Failed);
    let sessions = sessions.filter(|session| session.merged.is_none() || !has_failure);
    let sessions = sessions.map(|session| session.id.clone()).collect();
    run.journal.schedule(Effect::CleanUp { sessions });
}

pub(crate) fn record_exit(run: &mut Run) {
    let fails_gate = || Review::of(run.state()).failing(run.state().info.fail_on) > 0;
    let cause = run.shutdown.cause().cloned();
    let exit = run.shutdown.exit().unwrap_or_else(|| match run.scheduler.exit() {
        Exit::Success if cause.is_some() => Exit::Failed,
        Exit::Success if fails_gate() => Exit::Findings,
        by_tasks => by_tasks,
    });
    run.journal.update_info(|info| info.ending = Some(Ending { exit, cause }));
}
