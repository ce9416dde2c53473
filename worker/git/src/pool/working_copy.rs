//! One task's edits in a slot: resuming, saving and undoing them.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use orch_base::git::{Change, CommitId};
use orch_base::secrets::Masker;

use super::checkout::Checkout;
use super::omissions::{Omission, Omissions};
use super::setup_store::SetupStore;
use super::slot::Mark;
use super::spec::WorkspaceSpec;
use super::watch::Watcher;
use crate::{Edit, NewCommit, Repository, Result};

/// All that a task has done to its worktree so far.
#[derive(Clone, Default)]
pub(super) struct Touches {
    pub(super) written: BTreeSet<PathBuf>,
    pub(super) ran_commands: bool,
    /// Grows with each touch.
    pub(super) count: u64,
}

/// What a worktree holds besides the commit's files and the task's edits.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Stage {
    Plain,
    /// What the setup made.
    Check,
    /// That, and the caches in `keep`.
    Commands,
}

/// What all the slots of a pool use.
pub(super) struct Shared {
    pub(super) watcher: Watcher,
    pub(super) setups: SetupStore,
}

pub(super) struct WorkingCopy {
    pub(super) checkout: Checkout,
    session_id: String,
    /// Holds the latest snapshot, which has the earlier ones as its ancestors.
    snapshot_ref: String,
    pub(super) snapshot: Snapshot,
    /// The files that were edited or resumed, by their real paths in the tree.
    pub(super) written: BTreeSet<PathBuf>,
    /// Whether `written` misses something, such as the files of a folder that was moved.
    pub(super) needs_scan: bool,
    /// A task that runs no commands has none.
    pub(super) spec: Option<Arc<WorkspaceSpec>>,
    pub(super) stage: Stage,
    pub(super) shared: Arc<Shared>,
    /// What would be committed. Set only while the worktree is frozen for checks.
    pub(super) frozen: Option<Vec<Edit>>,
    /// Identifies the secrets that must not be stored.
    pub(super) masker: Masker,
    /// As of the last snapshot or commit.
    pub(super) omissions: Omissions,
}

pub(super) struct Snapshot {
    pub(super) commit: CommitId,
    pub(super) edits: Vec<Edit>,
    /// The [`Touches::count`] that it was taken at.
    pub(super) touches: u64,
}

impl WorkingCopy {
    pub(super) fn begin(
        checkout: Checkout,
        shared: Arc<Shared>,
        session_id: String,
        resume_from: Option<CommitId>,
        spec: Option<Arc<WorkspaceSpec>>,
        masker: Masker,
    ) -> Result<Self> {
        let start = &checkout.listing.commit;
        let edits = match &resume_from {
            Some(snapshot) => {
                let edits = checkout.repository.edits_between(start, snapshot);
                edits.or_else(|error| checkout.repository.listing(snapshot).and(Err(error)))?
            }
            None => Vec::new(),
        };
        checkout.claim.set_mark(Mark::Busy)?;
        let mut working_copy = Self {
            written: BTreeSet::new(),
            needs_scan: false,
            snapshot_ref: Repository::new_snapshot_ref(&session_id),
            snapshot: Snapshot { commit: resume_from.unwrap_or(start.clone()), edits, touches: 0 },
            session_id,
            checkout,
            spec,
            stage: Stage::Plain,
            shared,
            frozen: None,
            masker,
            omissions: Omissions::new(),
        };
        let Self { checkout, spec, shared, .. } = &mut working_copy;
        if let Some(spec) = spec {
            checkout.kept.serve(spec, &checkout.claim.path)?;
            checkout.start_watching(&shared.watcher);
        }
        working_copy.fill(&working_copy.snapshot.edits.clone(), working_copy.working_stage())?;
        working_copy.recall_omissions()?;
        Ok(working_copy)
    }

    /// Starts a new chain of snapshots. The earlier ones stay safe from gc under the old ref.
    pub(super) fn forget_snapshots(&mut self, touches: &Touches) {
        let commit = self.checkout.listing.commit.clone();
        self.snapshot = Snapshot { commit, edits: Vec::new(), touches: touches.count };
        self.snapshot_ref = Repository::new_snapshot_ref(&self.session_id);
        self.omissions.clear();
    }

    /// Also saves ignored files that the edit tools wrote, since a resumed session expects them.
    pub(super) fn snapshot(&mut self, touches: &Touches) -> Result<CommitId> {
        if self.frozen.is_some() {
            return Ok(self.snapshot.commit.clone());
        }
        self.saving(|working_copy| {
            let edits = working_copy.edits(touches)?;
            if edits != working_copy.snapshot.edits {
                let earlier = Some(&working_copy.snapshot.commit);
                working_copy.snapshot.commit =
                    working_copy.import(&edits, "Snapshot", earlier, &working_copy.snapshot_ref)?;
                working_copy.snapshot.edits = edits;
            }
            working_copy.snapshot.touches = touches.count;
            Ok(working_copy.snapshot.commit.clone())
        })
    }

    pub(super) fn commit(&mut self, touches: &Touches, message: &str) -> Result<Option<Change>> {
        self.saving(|working_copy| {
            let is_current = touches.count == working_copy.snapshot.touches;
            let edits = match working_copy.frozen.clone() {
                Some(edits) => edits,
                None if is_current => {
                    working_copy.committable(working_copy.snapshot.edits.clone())?
                }
                None => {
                    working_copy.edits(touches).and_then(|edits| working_copy.committable(edits))?
                }
            };
            if edits.is_empty() {
                return Ok(None);
            }
            let reference = Repository::new_snapshot_ref(&working_copy.session_id);
            let commit = if edits == working_copy.snapshot.edits {
                let Checkout { repository, listing, .. } = &working_copy.checkout;
                let tree = format!("{}^{{tree}}", working_copy.snapshot.commit);
                let commit = repository.commit_tree(&tree, Some(&listing.commit), message)?;
                repository.keep(&reference, &commit)?;
                commit
            } else {
                working_copy.import(&edits, message, None, &reference)?
            };
            let files = edits.iter().map(|edit| edit.path.to_string_lossy().into_owned()).collect();
            Ok(Some(Change { commit, files }))
        })
    }

    /// Leaves out what the edit tools wrote to ignored files, or in the setup's folders.
    pub(super) fn committable(&mut self, mut edits: Vec<Edit>) -> Result<Vec<Edit>> {
        let Checkout { listing, kept, .. } = &self.checkout;
        let is_new = |path: &PathBuf| listing.get(path).is_none();
        let paths = edits.iter().map(|edit| &edit.path);
        let ignored =
            self.ignored(paths.filter(|path| self.written.contains(*path) && is_new(path)))?;
        let is_setups = |folder: &Path| kept.setup.as_ref().is_some_and(|copy| copy.has(folder));
        edits.retain(|it| {
            !ignored.contains(&it.path) && !it.path.ancestors().skip(1).any(is_setups)
        });
        self.omissions.extend(ignored.into_iter().map(|path| (path, Omission::Ignored)));
        Ok(edits)
    }

    /// Resets the slot and returns it. `None` if it holds unsaved work or cannot be reset.
    pub(super) fn undo(mut self, touches: &Touches) -> Result<Option<Checkout>> {
        if self.checkout.claim.mark()? == Mark::Unsaved {
            return Ok(None);
        }
        let reset = self.absorb(touches).and_then(|()| {
            self.clear()?;
            if self.spec.is_some() {
                self.restore_setup()?;
            }
            self.checkout.claim.set_mark(Mark::Ready)
        });
        match reset {
            Ok(()) => Ok(Some(self.checkout)),
            Err(error) => {
                tracing::debug!(%error, "removing a worktree that cannot be cleaned");
                self.checkout.into_parts().0.remove().map(|()| None)
            }
        }
    }

    pub(super) fn keep_unsaved(&self) -> Result<()> {
        self.checkout.claim.set_mark(Mark::Unsaved)
    }

    /// From a failed save until one succeeds, the slot is marked so that nothing deletes it.
    fn saving<T>(&mut self, save: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let result = save(self);
        let mark = if result.is_ok() { Mark::Busy } else { Mark::Unsaved };
        if let Err(error) = self.checkout.claim.set_mark(mark) {
            tracing::warn!(%error, "could not record whether a worktree is saved");
        }
        result
    }

    fn import(
        &self,
        edits: &[Edit],
        message: &str,
        keeps: Option<&CommitId>,
        reference: &str,
    ) -> Result<CommitId> {
        let Checkout { repository, listing, claim, .. } = &self.checkout;
        let commit = NewCommit { parent: &listing.commit, keeps, edits, message, reference };
        repository.import(&commit, &claim.lock)
    }
}
