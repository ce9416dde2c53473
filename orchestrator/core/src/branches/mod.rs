//! Puts each result on a branch. Orch moves only a branch that is still where it left it.
//!
//! A result is stored before its branch moves, and every move can be repeated, so a resume finishes
//! what a crash interrupted.

mod landing;

use std::collections::HashMap;

use orch_agents::failure::{Failure, FailureKind};
use orch_base::git::CommitId;
use orch_base::text::plural;

pub(crate) use self::landing::merge_output;
use self::landing::{record_move, unrecorded_moves};
use crate::effect::{BranchMove, BranchReason, BranchUpdate, Effect, MoveResult, Moved};
use crate::run::Run;
use crate::scheduler::ItemKey;
use crate::state::Session;

#[derive(Default)]
pub(crate) struct Branches {
    /// Branch effects still in progress. The run waits for them before it ends.
    pending: usize,
    /// The merges that are not on the branch that their workflow asked for.
    displaced: HashMap<ItemKey, Failure>,
}

impl Branches {
    pub(crate) fn is_idle(&self) -> bool {
        self.pending == 0
    }

    /// Moves the branch of every session that is not where it should be.
    pub(crate) fn restore(&mut self, run: &mut Run) {
        let moves = due_moves(run).into_iter().chain(unrecorded_moves(run.state())).collect();
        self.update(run, BranchReason::Startup, moves, Vec::new());
    }

    /// Schedules a move of the item's branch if it needs one, and returns whether it does.
    pub(crate) fn move_item(&mut self, run: &mut Run, id: &str) -> bool {
        let Some(due) = due_move(run, &run.state().sessions[id]) else { return false };
        self.update(run, BranchReason::Item(id.to_owned()), vec![due], Vec::new());
        true
    }

    pub(crate) fn on_updated(
        &mut self,
        run: &mut Run,
        moved: Vec<Moved>,
        delete_errors: &[String],
    ) {
        self.pending -= 1;
        for moved in &moved {
            let Some(name) = branch_taken(run, moved).map(str::to_owned) else { continue };
            if run.state().sessions[&moved.asked.item].merged.is_some() {
                record_move(run, name, &moved.asked);
            } else {
                let branch = Some((name, moved.asked.commit.clone()));
                run.journal.update_session(&moved.asked.item, |session| session.branch = branch);
            }
        }
        if let Some(first) = delete_errors.first() {
            let items = plural(delete_errors.len(), "merged item");
            run.journal.warn(format!("the branch of {items} could not be deleted: {first}"));
        }
    }

    fn update(
        &mut self,
        run: &mut Run,
        reason: BranchReason,
        moves: Vec<BranchMove>,
        deletions: Vec<(String, CommitId)>,
    ) {
        self.pending += 1;
        run.journal.schedule(Effect::UpdateBranches(BranchUpdate { reason, moves, deletions }));
    }
}

/// Skips running items, which move their own branch when they end.
fn due_moves(run: &Run) -> Vec<BranchMove> {
    let sessions = run.state().sessions.values().filter(|it| run.jobs.get(&it.item).is_none());
    sessions.filter_map(|session| due_move(run, session)).collect()
}

/// `None` if the session's branch is where it should be.
fn due_move(run: &Run, session: &Session) -> Option<BranchMove> {
    let commit =
        session.commit().filter(|_| session.merged.is_none() && !session.has_landed())?.clone();
    let (branch, left_at) = match session.branch.clone() {
        Some((_, left_at)) if left_at == commit => return None,
        Some((name, left_at)) => (name, Some(left_at)),
        None => (session.own_branch(&run.state().info.id), None),
    };
    let fallback = format!("{branch}@{}", commit.short());
    Some(BranchMove { item: session.item.clone(), branch, left_at, commit, fallback })
}

/// The branch that now has the commit. If none does, the run stops.
fn branch_taken<'a>(run: &mut Run, Moved { asked, result }: &'a Moved) -> Option<&'a str> {
    let BranchMove { item, branch, fallback, .. } = asked;
    match result {
        MoveResult::Done => Some(branch),
        MoveResult::Displaced(why) => {
            run.journal.warn(format!("{item} is on a new branch, {fallback}, because {why}"));
            Some(fallback)
        }
        MoveResult::Failed(error) => {
            stop_unbranched(run, item, error);
            None
        }
    }
}

fn stop_unbranched(run: &mut Run, item: &str, error: &str) {
    let message = format!("the result of {item} could not be put on a branch: {error}");
    run.stop(Failure::new(FailureKind::Storage, message));
}
