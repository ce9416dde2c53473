//! Prepares a stored run to go on with another workflow or base.
//!
//! It only marks what is wanted. What each item then keeps is decided as it comes up, in `reuse`,
//! so a resume after a crash decides the same.

use std::collections::{BTreeMap, HashSet};

use orch_base::git::CommitId;
use orch_protocol::merge::{BUILDS_ON, Rejection};
use orch_workflows::Plan;

use crate::expand::retire;
use crate::reuse::paragraphs;
use crate::run::RETIRED;
use crate::state::{Change, Item, Redo, RunInfo, RunState, Session};
use crate::status::Status;

/// What `orch retry` asks for.
#[derive(Debug, Default)]
pub struct Retry {
    /// Whether to redo what failed or was rejected.
    pub redoes_failed: bool,
    /// Ids of items to redo, each with its own note if it has one.
    pub items: BTreeMap<String, Option<String>>,
    /// For every item that is redone.
    pub note: Option<String>,
}

/// Begins a revision in `info`.
pub fn begin(state: &RunState, info: &mut RunInfo) {
    info.revision.number += 1;
    info.left_out.clear();
    for session in state.sessions.values() {
        for branch in session.merged.iter().flat_map(|it| &it.branches) {
            let name = info.displaced_branches.get(&branch.branch).unwrap_or(&branch.branch);
            let earlier = info.revision.branches.entry(session.item.clone()).or_default();
            earlier.extend(branch.merged.iter().map(|item| (item.clone(), name.clone())));
        }
    }
}

/// Moves the run to `base`, which has taken in the changes whose ids are in `landed`.
pub fn move_onto(
    state: &RunState,
    info: &mut RunInfo,
    base: CommitId,
    landed: &HashSet<&str>,
) -> Vec<Change> {
    if !info.has_trusted_config {
        info.guidance_commit = base.clone();
    }
    info.base = base;
    info.diff_bases.clear();
    let has_landed = |it: &&Session| {
        it.status() == Some(Status::Succeeded)
            && it.change_id().is_some_and(|id| landed.contains(&*id))
    };
    let sessions = state.sessions.values().filter(has_landed);
    // Its change is kept, since its worker checks that the base still has it.
    let drop_out = |session: &Session| {
        let mut session = Box::new(Session { branch: None, ..session.clone() });
        session.outcome.as_mut()?.conclusion.has_landed = true;
        Some(Change::Session(session))
    };
    sessions.filter_map(drop_out).collect()
}

/// Gives each item the position of its task in `plan`, and marks those to redo.
pub fn retry(state: &RunState, plan: &Plan, retry: &Retry) -> Vec<Change> {
    let mut notes: BTreeMap<&str, Option<String>> =
        retry.items.iter().map(|(id, note)| (&**id, note.clone())).collect();
    if retry.redoes_failed {
        for item in state.items.values().filter(|it| has_failed(state, it)) {
            notes.entry(&item.id).or_default();
            // With another `verify`, the merge may well take what it rejected.
            let merged = state.session_of(item).and_then(|it| it.merged.as_ref());
            let rejected = merged
                .filter(|_| !has_new_verify(state, plan, item))
                .into_iter()
                .flat_map(|it| &it.rejected);
            for Rejection { id, reason } in rejected.filter(|it| !it.reason.starts_with(BUILDS_ON))
            {
                notes
                    .entry(id)
                    .or_default()
                    .get_or_insert_with(|| format!("The merge rejected that work: {reason}"));
            }
        }
    }
    let revise = |item: &Item| {
        let Some(task) = plan.find(&item.task) else { return retire(state, item, RETIRED) };
        let mut item = Item { position: (task.index(), item.position.1), ..item.clone() };
        if let Some(own) = notes.get(&*item.id) {
            let waiting = *item.redo.take().unwrap_or_default();
            let note = paragraphs([waiting.note, own.clone(), retry.note.clone()]);
            let is_addressed =
                waiting.is_addressed || note.is_some() && retry.items.contains_key(&item.id);
            item.redo = Some(Box::new(Redo { note, is_addressed }));
        }
        Change::Item(item)
    };
    // Work that is started over gets its own branch back, as the merge will no longer have it.
    let is_started_over = |it: &&Session| {
        retry.note.is_none() && retry.items.get(&it.item) == Some(&None) && state.is_merged(it)
    };
    let unmerged = state.sessions.values().filter(is_started_over);
    let unmerged =
        unmerged.map(|it| Change::Session(Box::new(Session { branch: None, ..it.clone() })));
    state.items.values().map(revise).chain(unmerged).collect()
}

/// Goes by its session. Its status may say only that a hook blocked the last invocation, or that
/// its task's files could not be listed.
fn has_failed(state: &RunState, item: &Item) -> bool {
    let has_failed = match state.sessions.get(&item.id) {
        Some(session) => session.status() == Some(Status::Failed),
        // It runs anyway, and a mark would take it into the sample.
        None => item.status == Status::Failed && state.info.sample.is_none(),
    };
    has_failed && item.parent.is_none() && !item.is_unwanted()
}

/// False where that cannot be known yet, because the commands read other tasks' results.
pub fn has_new_verify(state: &RunState, plan: &Plan, item: &Item) -> bool {
    let (Some(task), Some(session)) = (plan.find(&item.task), state.session_of(item)) else {
        return false;
    };
    let scope =
        item.value.iter().fold(plan.scope(&state.info.id), |scope, value| scope.with_item(value));
    plan.task(task).render(plan, &scope).is_ok_and(|it| it.verify != session.verify)
}
