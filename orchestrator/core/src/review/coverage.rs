//! What a review did not look at, so that no findings is never mistaken for no problems.

use std::collections::{BTreeMap, HashSet};

use crate::completion::Completion;
use crate::state::{Item, LeftOut, RunState};
use crate::status::Status;
use orch_agents::failure::FailureKind;

/// By path, each with its first cause. An item without files is listed under its id.
pub fn unreviewed(state: &RunState) -> Vec<LeftOut> {
    let items = state.ordered_items();
    let passes = passes(state, &items);
    let mut missed: Vec<_> = items.into_iter().filter(|item| is_undone(item)).collect();
    missed.retain(|item| passes.contains(item.task.as_str()));
    // Put skips last, since the failure that caused one is the better reason.
    missed.sort_by_key(|item| item.status == Status::Skipped);

    let mut reasons = BTreeMap::new();
    for item in missed {
        let reason = match item.status {
            Status::Failed => format!("{} failed", item.id),
            Status::Running | Status::Pending => format!("{} has not ended", item.id),
            status => format!("{} was {status}", item.id),
        };
        for path in files_of(item) {
            reasons.entry(path).or_insert_with(|| reason.clone());
        }
    }
    for LeftOut { path, reason } in state.info.left_out.values().flatten() {
        reasons.entry(path).or_insert_with(|| reason.clone());
    }
    reasons.into_iter().map(|(path, reason)| LeftOut { path: path.to_owned(), reason }).collect()
}

/// How many findings quoted code that is not there, in any pass.
pub fn dropped_findings(state: &RunState) -> u32 {
    let present = state.items.values().filter(|item| !has_kind(item, FailureKind::Superseded));
    present.map(|item| Completion::of(state, item).dropped_findings).sum()
}

/// The ids of the items that keep the run from being complete. A review that is allowed to fail
/// has still not looked at its files.
pub fn undone(state: &RunState) -> HashSet<&str> {
    let items = state.ordered_items();
    let passes = passes(state, &items);
    let counts =
        |it: &&Item| is_undone(it) && (!it.is_excused || passes.contains(it.task.as_str()));
    items.into_iter().filter(counts).map(|item| item.id.as_str()).collect()
}

/// Whether all the work was done, so that a finding that is absent was not found.
pub fn is_complete(state: &RunState) -> bool {
    state.info.ending.as_ref().is_some_and(|it| it.cause.is_none()) && undone(state).is_empty()
}

/// Whether it should have succeeded and has not. Children count only through their lead.
pub fn is_undone(item: &Item) -> bool {
    item.status != Status::Succeeded
        && item.parent.is_none()
        && !has_kind(item, FailureKind::Condition)
        && !has_kind(item, FailureKind::Superseded)
}

fn has_kind(item: &Item, kind: FailureKind) -> bool {
    item.error.as_ref().is_some_and(|error| error.kind == kind)
}

/// The review tasks: any that outputs findings, and read-only agents before the last such task.
fn passes<'a>(state: &RunState, items: &[&'a Item]) -> HashSet<&'a str> {
    let is_final = |item: &Item| state.info.findings_tasks.contains(&item.task);
    let Some(last) = items.iter().rfind(|item| is_final(item)) else { return HashSet::new() };
    let reviews = |item: &Item| {
        is_final(item)
            || item.uses_model && !item.may_edit && item.position < last.position
            || Completion::of(state, item).output.is_some_and(|it| it["findings"].is_array())
    };
    let tasks = items.iter().filter(|item| item.parent.is_none() && reviews(item));
    tasks.map(|item| item.task.as_str()).collect()
}

fn files_of(item: &Item) -> Vec<&str> {
    let files = item.value.as_ref().and_then(|value| value["files"].as_array());
    let files: Vec<_> = files.into_iter().flatten().filter_map(|file| file.as_str()).collect();
    if files.is_empty() { vec![&item.id] } else { files }
}
