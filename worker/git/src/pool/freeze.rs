//! Freezes a worktree for commands whose writes must not be saved: `setup` and `verify`.
//!
//! Freezing decides what would be committed and checks out exactly that, with what the setup
//! made as it made it.
//! Until `thaw`, snapshots and commits ignore the disk, so a check's output cannot reach them, even
//! after a failure or cancellation.

use std::path::PathBuf;

use super::working_copy::{Stage, Touches, WorkingCopy};
use crate::Result;

/// Whether a check sees the task's changes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Changes {
    Kept,
    /// The task's changes are never committed, so they are not checked either.
    Discarded,
}

impl WorkingCopy {
    /// Returns the paths that a commit would change.
    pub(super) fn freeze(&mut self, touches: &Touches, changes: Changes) -> Result<Vec<PathBuf>> {
        if touches.count != self.snapshot.touches {
            self.snapshot(touches)?;
        }
        let edits = match changes {
            Changes::Kept => self.committable(self.snapshot.edits.clone())?,
            Changes::Discarded => Vec::new(),
        };
        let changed = edits.iter().map(|edit| edit.path.clone()).collect();
        self.frozen = Some(edits.clone());
        self.clear()?;
        self.restore_setup()?;
        self.fill(&edits, Stage::Check)?;
        Ok(changed)
    }

    /// Restores the last snapshot. What the setup made stays as the check left it, so that the
    /// next attempt need not build again.
    pub(super) fn thaw(&mut self) -> Result<()> {
        self.clear()?;
        self.fill(&self.snapshot.edits.clone(), self.working_stage())?;
        self.frozen = None;
        Ok(())
    }

    /// Restores the starting commit.
    pub(super) fn start_over(&mut self, touches: &Touches) -> Result<()> {
        self.absorb(touches)?;
        self.forget_snapshots(touches);
        self.frozen = Some(Vec::new());
        self.clear()?;
        self.restore_setup()?;
        self.thaw()
    }
}
