//! Takes a worktree back to its commit, and from there to what a task or a check should see.

use std::fs;
use std::path::{Path, PathBuf};

use super::disk::{self, is_behind_link};
use super::spec::{WorkspaceSpec, WorktreeUse};
use super::working_copy::{Stage, WorkingCopy};
use crate::{Edit, Result};

impl WorkingCopy {
    /// The stage at which the task itself works.
    pub(super) fn working_stage(&self) -> Stage {
        match self.spec.as_ref().map(|spec| spec.usage) {
            Some(WorktreeUse::Commands) => Stage::Commands,
            Some(WorktreeUse::Checks) | None => Stage::Plain,
        }
    }

    /// Leaves a plain checkout, with what the slot keeps moved out of it.
    pub(super) fn clear(&mut self) -> Result<()> {
        let stage = std::mem::replace(&mut self.stage, Stage::Plain);
        if stage != Stage::Plain {
            self.checkout.kept.setup.as_mut().map(|copy| copy.move_out()).transpose()?;
            disk::remove(&self.checkout.places.home)?;
        }
        // What a check wrote in `keep` goes, since a later task could not tell it from its own.
        if let Some(spec) =
            self.spec.clone().filter(|it| stage == Stage::Commands && it.keeps_anything())
        {
            let caches = self.find_caches(&spec)?;
            self.checkout.kept.move_caches_out(&self.checkout.claim.path, caches)?;
        }
        let suspects = self.suspects();
        // If the reset fails, only a scan can tell what the worktree holds.
        self.written.insert(PathBuf::new());
        self.checkout.reset(&suspects)?;
        self.written.clear();
        self.needs_scan = false;
        Ok(())
    }

    /// Undoes all changes to what the setup made. Call it on a plain checkout.
    pub(super) fn restore_setup(&mut self) -> Result<()> {
        self.checkout.kept.setup.as_mut().map_or(Ok(()), |copy| copy.restore())
    }

    /// Adds `edits` to a plain checkout, and whatever else belongs to `stage`.
    pub(super) fn fill(&mut self, edits: &[Edit], stage: Stage) -> Result<()> {
        self.stage = stage;
        self.needs_scan = stage == Stage::Check;
        if stage != Stage::Plain {
            self.checkout.refresh_index()?;
            if let Some(copy) = &mut self.checkout.kept.setup {
                self.needs_scan = true;
                copy.move_in()?;
                self.checkout.note_stamping()?;
            }
        }
        if stage == Stage::Commands {
            self.needs_scan |= self.checkout.kept.move_caches_in(&self.checkout.claim.path)?;
        }
        self.checkout.open_for_writing()?;
        self.written = edits.iter().map(|edit| edit.path.clone()).collect();
        self.apply(edits)
    }

    fn apply(&self, edits: &[Edit]) -> Result<()> {
        let tree = self.checkout.tree();
        for edit in edits.iter().filter(|edit| !is_behind_link(tree, &edit.path)) {
            disk::remove(&tree.join(&edit.path))?;
            // Remove parents that are now empty, stopping at the first that is not.
            let folders = edit.path.ancestors().skip(1).filter(|folder| folder.parent().is_some());
            folders.take_while(|folder| fs::remove_dir(tree.join(folder)).is_ok()).count();
        }
        let entries = edits.iter().filter_map(|it| Some((it.path.as_path(), it.object.as_ref()?)));
        self.checkout.write(entries.collect(), |git| git)
    }

    /// The ignored paths that `keep` names.
    fn find_caches(&self, spec: &WorkspaceSpec) -> Result<Vec<PathBuf>> {
        let mut caches = Vec::new();
        let untracked = self.checkout.scan(&self.suspects())?.untracked;
        self.walk_untracked(untracked, |path: &Path, is_ignored| {
            let is_cache = is_ignored && spec.keeps(path);
            caches.extend(is_cache.then(|| path.to_owned()));
            Ok(!is_cache && (!is_ignored || spec.keeps_below(path)))
        })?;
        Ok(caches)
    }
}
