//! The coordinator's effects on the repository. Each is slow or fails at times.

use orch_agents::failure::{Failure, FailureKind};
use orch_core::effect::{
    BranchMove, BranchUpdate, Effect, FanOutItems, Input, Landed, MoveResult, Moved,
};

use super::{Crash, EventLoop};
use crate::choices::Topic;
use crate::coverage::Rare;

impl EventLoop<'_> {
    pub(super) fn run_git(&mut self, effect: Effect) -> Result<(), Crash> {
        let input = match effect {
            Effect::UpdateBranches(BranchUpdate { reason, moves, deletions }) => {
                let moved = self.move_branches(moves)?;
                for (name, commit) in deletions.iter().filter(|_| !self.is_cancelled) {
                    self.world.trace(format_args!("{name} is deleted"));
                    self.world.git.delete_branch(name, commit);
                }
                Input::BranchesUpdated { reason, moved, delete_errors: Vec::new() }
            }
            Effect::Land { merge, moves, .. } => match self.read() {
                Ok(()) => {
                    let (moved, files) = (self.move_branches(moves)?, vec!["folder0".into()]);
                    Input::Landed(merge, Ok(Landed { moved, files }))
                }
                Err(failure) => Input::Landed(merge, Err(failure.message)),
            },
            // A cancelled run drops its queries.
            _ if self.is_cancelled => return Ok(()),
            Effect::ReadDiffs { reader, changes, .. } => {
                let diffs = changes.into_iter().map(|it| (it.item, "+line".into()));
                Input::Diffs(reader, self.read().map(|()| diffs.collect()))
            }
            Effect::ListFiles { task, query, .. } => {
                let values = self.world.git.items(query.is_ordered);
                let sizes = if query.is_sampled { vec![1; values.len()] } else { Vec::new() };
                Input::Files(
                    task,
                    self.read().map(|()| FanOutItems { values, sizes, ..Default::default() }),
                )
            }
            Effect::GroupPaths { merge, paths, .. } => {
                let groups = paths.into_iter().map(|path| (path.clone(), path));
                Input::Groups(merge, self.read().map(|()| groups.collect()))
            }
            Effect::Combine { item, start, parts, .. } => {
                self.world.coverage.reach(Rare::Combined);
                let git = &mut self.world.git;
                let patches =
                    Vec::from_iter(parts.iter().flat_map(|it| git.delta(&it.start, &it.commit)));
                let commit = git.apply(&start, patches, Vec::new());
                Input::Combined(item, self.read().map(|()| commit))
            }
            other => unreachable!("{other:?} does not use git"),
        };
        self.inputs.push(input);
        Ok(())
    }

    fn read(&mut self) -> Result<(), Failure> {
        match self.world.choices.fault(Topic::Git, 60) {
            true => Err(Failure::new(FailureKind::Workspace, "git failed")),
            false => Ok(()),
        }
    }

    fn move_branches(&mut self, moves: Vec<BranchMove>) -> Result<Vec<Moved>, Crash> {
        let mut moved = Vec::new();
        for asked in moves {
            let result = match self.read() {
                Ok(()) => self.world.git.move_branch(&asked),
                Err(failure) => MoveResult::Failed(failure.message),
            };
            self.world
                .coverage
                .reach_if(matches!(result, MoveResult::Displaced(_)), Rare::Displaced);
            self.world.trace(format_args!(
                "{} moves to {}: {result:?}",
                asked.branch,
                asked.commit.short()
            ));
            self.maybe_crash(40, Rare::CrashAfterMove)?;
            moved.push(Moved { asked, result });
        }
        Ok(moved)
    }
}
