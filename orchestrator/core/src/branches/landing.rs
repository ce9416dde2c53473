//! Moves a merge's branches to their verified commits, and deletes the branches of its items.

use std::collections::HashMap;

use orch_agents::failure::{Failure, FailureKind};
use orch_base::git::{self, CommitId, branch_component};
use orch_protocol::merge::{MergeOutput, MergedBranch};
use orch_protocol::outcome::Conclusion;
use serde_json::json;

use super::{Branches, branch_taken, due_moves, stop_unbranched};
use crate::effect::{BranchMove, BranchReason, Effect, Landed, MoveResult, Moved};
use crate::run::Run;
use crate::scheduler::{Event, ItemKey};
use crate::state::{Change, RunInfo, RunState, Session};
use crate::status::Status;

/// A cancelled merge keeps the `earlier` output, so that branches already verified are not lost.
pub(crate) fn merge_output(conclusion: &Conclusion, earlier: Option<MergeOutput>) -> MergeOutput {
    let is_cut_short = Status::after(conclusion.failure.as_ref()) == Status::Cancelled;
    let earlier = earlier.filter(|it| is_cut_short && !it.branches.is_empty());
    earlier.or_else(|| serde_json::from_value(conclusion.output.clone()?).ok()).unwrap_or_default()
}

/// The moves that put the branches of a merge at its result.
fn merge_moves<'a>(info: &'a RunInfo, merge: &'a Session) -> impl Iterator<Item = BranchMove> {
    let branches = merge.merged.iter().flat_map(|it| &it.branches);
    branches.map(|MergedBranch { branch, commit, .. }| {
        // If the merge is on a fallback branch, try the name that it wanted again.
        let branch = info.displaced_branches.get(branch).unwrap_or(branch).clone();
        let own = info.merge_branches.get(&branch).filter(|(owner, _)| *owner == merge.item);
        BranchMove {
            item: merge.item.clone(),
            left_at: own.map(|(_, commit)| commit.clone()),
            commit: commit.clone(),
            fallback: format!("orch/{}/{}@{}", info.id, branch_component(&branch), commit.short()),
            branch,
        }
    })
}

/// The moves that a crash may have kept from being recorded. A merge that then ran again would
/// take its own branch for someone else's.
pub(super) fn unrecorded_moves(state: &RunState) -> impl Iterator<Item = BranchMove> {
    let is_recorded = |it: &BranchMove| {
        let mut names = [&it.branch, &it.fallback].into_iter();
        names
            .any(|name| state.info.merge_branches.get(name).is_some_and(|(_, at)| *at == it.commit))
    };
    let moves = state.sessions.values().flat_map(|session| merge_moves(&state.info, session));
    moves.filter(move |it| !is_recorded(it))
}

/// Records that the commit of a merge is on the branch `name`.
pub(super) fn record_move(run: &mut Run, name: String, asked: &BranchMove) {
    run.journal.update_info(|info| {
        if name != asked.branch {
            info.displaced_branches.insert(name.clone(), asked.branch.clone());
        }
        info.merge_branches.insert(name, (asked.item.clone(), asked.commit.clone()));
    });
}

impl Branches {
    pub(crate) fn land(&mut self, run: &mut Run, merge: ItemKey) {
        let session = &run.state().sessions[&run.item(merge).id];
        let moves = merge_moves(&run.state().info, session).collect();
        let effect = Effect::Land { merge, start: session.start.clone(), moves };
        self.pending += 1;
        run.journal.schedule(effect);
    }

    /// Records the merge's branches, then updates the branches of its items.
    pub(crate) fn on_landed(
        &mut self,
        run: &mut Run,
        key: ItemKey,
        landed: Result<Landed, String>,
    ) {
        self.pending -= 1;
        let id = run.item(key).id.clone();
        let landed = landed.inspect_err(|error| stop_unbranched(run, &id, error)).ok();
        let deletions = landed.and_then(|landed| self.record_landing(run, key, &id, landed));
        let moves = if deletions.is_some() { due_moves(run) } else { Vec::new() };
        self.update(run, BranchReason::Merge(key), moves, deletions.unwrap_or_default());
    }

    /// The failure of a merge whose result is on a fallback branch. It is not stored with the
    /// result, so a resume tries the wanted branch again.
    pub(crate) fn take_displacement(&mut self, merge: ItemKey) -> Option<Failure> {
        self.displaced.remove(&merge)
    }

    /// Returns the branches to delete, or `None` if the merge has no complete result.
    fn record_landing(
        &mut self,
        run: &mut Run,
        key: ItemKey,
        id: &str,
        Landed { moved, files }: Landed,
    ) -> Option<Vec<(String, CommitId)>> {
        let mut session = run.state().sessions[id].clone();
        let (mut merged, mut needless) = (session.merged.clone()?, Vec::new());
        for (branch, moved) in merged.branches.iter_mut().zip(&moved) {
            let name = branch_taken(run, moved)?.to_owned();
            let before = std::mem::replace(&mut branch.branch, name.clone());
            if before != name && before != moved.asked.branch {
                needless.push((before, branch.commit.clone()));
            }
            self.record_branch(run, key, name, moved);
        }
        let only = match &merged.branches[..] {
            [only] => Some((only.branch.clone(), only.commit.clone())),
            _ => None,
        };
        let outcome = session.outcome.as_mut()?;
        outcome.change = only.clone().map(|(_, commit)| git::Change { commit, files });
        outcome.conclusion.output = Some(json!(merged));
        (session.branch, session.merged) = (only, Some(merged.clone()));
        let is_cut_short = Status::after(session.failure()) == Status::Cancelled;
        let start = session.start.clone();
        run.journal.push(Change::Session(Box::new(session)));
        if merged.branches.is_empty() || is_cut_short {
            return None;
        }
        run.notify(Event::PartlySucceeded(key));
        warn_of_outdated_branches(run, id, &merged);
        needless.extend(adopt_items(run, id, &start, &merged));
        Some(needless)
    }

    fn record_branch(&mut self, run: &mut Run, key: ItemKey, name: String, moved: &Moved) {
        let wanted = &moved.asked.branch;
        let is_named_by_orch = wanted.starts_with(&format!("orch/{}/", run.state().info.id));
        if let (MoveResult::Displaced(why), false) = (&moved.result, is_named_by_orch) {
            let message = format!(
                "its result is on {name} and not on `{wanted}`, because {why}; \
                 `orch resume` then moves it there"
            );
            self.displaced.insert(key, Failure::new(FailureKind::Merge, message));
        }
        record_move(run, name, &moved.asked);
    }
}

fn warn_of_outdated_branches(run: &mut Run, id: &str, merged: &MergeOutput) {
    let info = &run.state().info;
    let own = info.merge_branches.iter().filter(|(_, (owner, _))| owner == id);
    let mut outdated: Vec<_> = own.map(|(name, _)| name.as_str()).collect();
    outdated.retain(|name| merged.branches.iter().all(|it| it.branch != *name));
    outdated.retain(|name| !info.displaced_branches.contains_key(*name));
    if !outdated.is_empty() {
        let names = outdated.join(", ");
        run.journal.warn(format!("these branches are no longer part of what {id} merged: {names}"));
    }
}

/// Assigns each merged item to the merge's branch, and returns their own branches for deletion. An
/// item that is no longer merged has its branch cleared, so that its own is created again.
fn adopt_items(
    run: &mut Run,
    id: &str,
    start: &CommitId,
    merged: &MergeOutput,
) -> Vec<(String, CommitId)> {
    let mut branch_of = HashMap::new();
    for MergedBranch { branch, merged, .. } in &merged.branches {
        let items = merged.iter().flat_map(|item| brought_by(run, item, start));
        branch_of.extend(items.map(|item| (item, branch)));
    }
    let info = &run.state().info;
    let is_this_merges = |name| info.merge_branches.get(name).is_some_and(|(owner, _)| owner == id);
    let (mut changes, mut needless) = (Vec::new(), Vec::new());
    for session in run.state().sessions.values().filter(|session| session.merged.is_none()) {
        let Some((name, commit)) = &session.branch else { continue };
        let branch = match branch_of.get(session.item.as_str()) {
            Some(&merge) if merge != name => Some((merge.clone(), commit.clone())),
            None if is_this_merges(name) => None,
            _ => continue,
        };
        needless.extend(branch.is_some().then(|| (session.own_branch(&info.id), commit.clone())));
        changes.push(Change::Session(Box::new(Session { branch, ..session.clone() })));
    }
    run.journal.extend(changes);
    needless
}

/// The merged item `id`, then the items whose commits it brought onto `start`.
fn brought_by<'a>(run: &'a Run, id: &'a str, start: &'a CommitId) -> impl Iterator<Item = &'a str> {
    let tip = run.key_of(id).and_then(|key| run.lineage.tip(key));
    let commits = tip.into_iter().flat_map(|tip| run.lineage.ancestors(tip));
    let commits = commits.take_while(|commit| !run.lineage.contains(start, commit));
    let makers = commits.filter_map(|commit| Some(run.item(run.lineage.maker_of(commit)?)));
    let makers = makers.filter(|item| item.status == Status::Succeeded);
    [id].into_iter().chain(makers.map(|item| item.id.as_str()))
}
