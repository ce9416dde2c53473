//! Green means done: what a run reports at its exit is true of the repository.

use orch_agents::failure::FailureKind;
use orch_core::state::{Item, RunState, Session};
use orch_core::status::{Exit, Status};

use super::{Invariant, ensure};
use crate::coverage::Rare;
use crate::git::{Flaw, Patch};
use crate::workflow::{FanOut, NAMED_BRANCH, Task};
use crate::world::World;

/// If the store `is_behind`, the last write has failed.
pub(crate) fn on_exit(world: &mut World, state: &RunState, is_behind: bool) {
    let ending = state.info.ending.as_ref().unwrap();
    let open = state.items.values().find(|item| item.is_open());
    ensure!(open.is_none(), Invariant::EndsOnce, "{} never ends", open.unwrap().id);
    ensure!(state.unsettled.is_empty(), Invariant::Ledger, "a request is never settled");
    if is_behind {
        ensure!(ending.exit != Exit::Success, Invariant::Green, "its result is not stored");
        return;
    }
    let stored = world.store.state();
    ensure!(stored.usage == state.usage, Invariant::Ledger, "the store has another ledger");
    for item in state.items.keys() {
        let is_same = stored.taken_with_children(item) == state.taken_with_children(item);
        ensure!(is_same, Invariant::Ledger, "the store has other costs for {item}");
    }
    if ending.cause.is_some() {
        ensure!(
            ending.exit != Exit::Success,
            Invariant::Green,
            "it was stopped: {:?}",
            ending.cause
        );
        return;
    }
    for item in stored.items.values().filter(|it| it.parent.is_none()) {
        let kind = item.error.as_ref().map(|it| it.kind);
        let Some(task) =
            world.workflow.task(&item.task).filter(|_| kind != Some(FailureKind::Superseded))
        else {
            continue;
        };
        ensure!(
            world.work.ended.contains(&item.id),
            Invariant::EndsOnce,
            "no event ends {}",
            item.id
        );
        let is_done = match item.status {
            Status::Succeeded => check_success(world, &stored, task, item),
            Status::Failed => task.allow_failure,
            _ => kind == Some(FailureKind::Condition),
        };
        ensure!(
            is_done || ending.exit != Exit::Success,
            Invariant::Green,
            "{} is {}",
            item.id,
            item.status
        );
    }
    let has_landed = stored.sessions.values().any(has_landed);
    world.coverage.reach_if(has_landed, Rare::Landed);
    if ending.exit == Exit::Success {
        world.workflow.tasks.iter().for_each(|task| check_listed(world, &stored, task));
    }
}

fn has_landed(session: &Session) -> bool {
    session.outcome.as_ref().is_some_and(|it| it.conclusion.has_landed)
}

/// The patch of an item that has succeeded, by its worker's word.
fn patch_of(world: &World, state: &RunState, item: &Item) -> Option<Patch> {
    let session = state.session_of(item).filter(|_| item.status == Status::Succeeded)?;
    *world.work.successes.get(&session.id)?
}

fn check_listed(world: &World, state: &RunState, task: &Task) {
    let keys = match &task.fan_out {
        Some(FanOut::List(count)) => (0..*count).map(|it| it.to_string()).collect(),
        Some(FanOut::Files | FanOut::Packages) => Vec::from_iter(world.git.folders.keys().cloned()),
        Some(FanOut::Task(_)) | None => return,
    };
    let is_listed = |id: &String| {
        state
            .items
            .get(id)
            .is_some_and(|it| it.error.as_ref().is_none_or(|it| it.kind != FailureKind::Superseded))
    };
    // A task that is skipped as a whole, or fails to list its items, keeps those that it had.
    let has_run = state
        .items
        .values()
        .any(|it| it.task == task.name && it.parent.is_none() && it.status == Status::Succeeded);
    let missing = keys.iter().map(|key| format!("{}[{key}]", task.name)).find(|id| !is_listed(id));
    ensure!(!has_run || missing.is_none(), Invariant::Green, "{missing:?} is missing");
}

fn check_success(world: &World, state: &RunState, task: &Task, item: &Item) -> bool {
    let (id, git) = (&item.id, &world.git);
    let session = state.session_of(item).filter(|it| world.work.successes.contains_key(&it.id));
    ensure!(session.is_some(), Invariant::Green, "no worker has finished {id}");
    let (session, patch) = (session.unwrap(), patch_of(world, state, item));
    let note = world.work.notes.iter().find(|(about, _)| about == id && task.is_agent());
    ensure!(note.is_none(), Invariant::Green, "no agent has answered {note:?}");
    if has_landed(session) {
        let is_in_start =
            patch.is_none_or(|it| git.has(&git.base, it) || git.has(&session.start, it));
        ensure!(is_in_start, Invariant::Green, "{id} has not landed");
        return true;
    }
    ensure!(
        git.builds_on(&session.start, &git.base),
        Invariant::Green,
        "{id} is on an earlier base"
    );
    if let Some(patch) = patch {
        let fails = patch.flaw.is_some() && patch.flaw == task.check.map(Flaw::Alone);
        ensure!(!fails, Invariant::Green, "{id} fails its `verify`");
        let branch = session.branch.as_ref().map(|(name, _)| name);
        let is_kept =
            branch.and_then(|it| git.branches.get(it)).is_some_and(|it| git.has(it, patch));
        ensure!(is_kept, Invariant::Green, "the work of {id} is not on {branch:?}");
    }
    let upstream = task.upstream().map(|name| id.replacen(&task.name, name, 1));
    let need = upstream.or(task.need.clone().filter(|_| !task.is_from_base));
    let needed = need.and_then(|it| patch_of(world, state, state.items.get(&it)?));
    ensure!(
        needed.is_none_or(|it| git.has(&session.start, it)),
        Invariant::Green,
        "{id} lacks the work that it needs"
    );
    check_merge(world, state, task, session);
    true
}

fn check_merge(world: &World, state: &RunState, task: &Task, session: &Session) {
    let (id, git) = (&session.item, &world.git);
    let branches = Vec::from_iter(session.merged.iter().flat_map(|it| &it.branches));
    for it in &branches {
        ensure!(
            git.branches.get(&it.branch) == Some(&it.commit),
            Invariant::Green,
            "{} is not at the result of {id}",
            it.branch
        );
        let is_displaced = it.branch.contains(NAMED_BRANCH) && !it.branch.starts_with(NAMED_BRANCH);
        ensure!(!is_displaced, Invariant::Green, "{id} is on {}", it.branch);
    }
    for source in
        state.items.values().filter(|it| task.sources().contains(&it.task) && it.parent.is_none())
    {
        let Some(patch) = patch_of(world, state, source).filter(|it| !git.has(&session.start, *it))
        else {
            continue;
        };
        let is_merged = branches.iter().any(|it| git.has(&it.commit, patch));
        let breaks = patch.flaw.is_some() && patch.flaw == task.check.map(Flaw::Merged);
        ensure!(is_merged, Invariant::Green, "{id} lacks {}", source.id);
        ensure!(!breaks, Invariant::Green, "{id} fails its `verify`");
    }
}
