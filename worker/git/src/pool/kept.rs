//! What a slot keeps between tasks: its copy of a setup's result, and the caches in `keep`.
//!
//! Both are moved out of the worktree for a reset, so the rest of the pool sees a plain checkout.
//! They are listed only in memory, so nothing is trusted from another run or from before a crash.

use std::path::{Path, PathBuf};

use super::disk;
use super::setup_copy::{SETUP, SetupCopy};
use super::slot::{HOME, TREE};
use super::spec::WorkspaceSpec;
use crate::Result;

const CACHES: &str = "kept";

#[derive(Default)]
pub(super) struct Kept {
    /// The [`WorkspaceSpec::key`] of the tasks that it serves.
    key: Option<String>,
    pub(super) setup: Option<SetupCopy>,
    /// The caches that are out of the worktree. Each is stored under its position here.
    caches: Vec<PathBuf>,
}

impl Kept {
    /// Ranks the slot for a task: something that it can use is best, then nothing, then the rest.
    pub(super) fn worth_to(&self, spec: Option<&WorkspaceSpec>) -> u8 {
        match spec {
            _ if self.setup.is_none() && self.caches.is_empty() => 1,
            Some(spec) if self.key.as_ref() == Some(&spec.key) => 2,
            _ => 0,
        }
    }

    /// Removes whatever the task cannot use.
    pub(super) fn serve(&mut self, spec: &WorkspaceSpec, slot: &Path) -> Result<()> {
        if self.key.as_ref() != Some(&spec.key) {
            *self = Self::default();
            [CACHES, SETUP, HOME].iter().try_for_each(|name| disk::remove(&slot.join(name)))?;
            self.key = Some(spec.key.clone());
        }
        Ok(())
    }

    pub(super) fn move_caches_out(&mut self, slot: &Path, caches: Vec<PathBuf>) -> Result<()> {
        disk::remove(&slot.join(CACHES))?;
        disk::make_folder(&slot.join(CACHES))?;
        self.caches.clear();
        for path in caches {
            if disk::move_out(&slot.join(TREE), &path, &place(slot, self.caches.len())) {
                self.caches.push(path);
            }
        }
        Ok(())
    }

    /// A cache whose place is taken is lost. Returns whether there were any.
    pub(super) fn move_caches_in(&mut self, slot: &Path) -> Result<bool> {
        let caches = std::mem::take(&mut self.caches);
        for (position, path) in caches.iter().enumerate() {
            disk::move_in(&place(slot, position), &slot.join(TREE), path)?;
        }
        Ok(!caches.is_empty())
    }
}

fn place(slot: &Path, position: usize) -> PathBuf {
    slot.join(CACHES).join(position.to_string())
}
