//! A task's handle to its worktree.

use std::collections::BTreeSet;
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use orch_agents::network::HostRule;
use orch_base::git::{Change, CommitId};
use parking_lot::Mutex;

use super::checkout::CheckoutPaths;
use super::freeze::Changes;
use super::setup_copy::SetupHome;
use super::setup_store::{Fit, SetupTurn};
use super::working_copy::{Touches, WorkingCopy};
use super::{Omissions, Pool, Readers};
use crate::{Error, Listing, Result, blocking};

/// What a tool may have changed.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Touched {
    #[default]
    Nothing,
    /// Files that were written or deleted, relative to the worktree.
    Paths(BTreeSet<PathBuf>),
    /// A command may change anything.
    Unknown,
}

/// Whether a frozen worktree has what its setup would make.
pub enum SetupState {
    Current,
    /// It has the result for other files, some of which the setup read.
    Outdated,
    Missing(SetupTurn),
}

/// End it with [`Worktree::release`] or [`Worktree::keep_unsaved`]. Dropping one that is not shared
/// counts as a crash: its snapshots stay, and its slot is removed later.
pub struct Worktree {
    places: Arc<CheckoutPaths>,
    alias: Option<PathBuf>,
    hold: Hold,
    touches: Touches,
    /// The [`Touches::count`] at the last snapshot.
    saved: u64,
}

enum Hold {
    Shared {
        _readers: Arc<Readers>,
    },
    /// A save whose future was dropped may still be running, hence the lock.
    Exclusive {
        pool: Pool,
        working_copy: Arc<Mutex<Option<WorkingCopy>>>,
    },
}

impl Worktree {
    pub(super) fn shared(places: Arc<CheckoutPaths>, readers: Arc<Readers>) -> Self {
        let hold = Hold::Shared { _readers: readers };
        Self { places, alias: None, hold, touches: Touches::default(), saved: 0 }
    }

    pub(super) fn exclusive(
        places: Arc<CheckoutPaths>,
        alias: Option<PathBuf>,
        pool: Pool,
        working_copy: WorkingCopy,
    ) -> Self {
        let hold = Hold::Exclusive { pool, working_copy: Arc::new(Mutex::new(Some(working_copy))) };
        Self { places, alias, hold, touches: Touches::default(), saved: 0 }
    }

    /// Absolute, with no symbolic link in it.
    pub fn path(&self) -> &Path {
        &self.places.tree
    }

    /// Where the task's sandbox is to show the worktree, if not at [`Worktree::path`].
    pub fn alias(&self) -> Option<&Path> {
        self.alias.as_deref()
    }

    /// The home folder of commands. It holds what the setup put there, and may not exist yet.
    pub fn home(&self) -> &Path {
        &self.places.home
    }

    /// `None` if it has no result of a setup.
    pub fn setup_home(&self) -> Option<SetupHome> {
        let Hold::Exclusive { working_copy, .. } = &self.hold else { return None };
        Some(SetupHome(working_copy.lock().as_ref()?.checkout.kept.setup.as_ref()?.result.clone()))
    }

    /// The private git directory. Commands may write to it and to [`Worktree::path`].
    pub fn git_dir(&self) -> &Path {
        &self.places.git_dir
    }

    /// The object stores that a command's git must be able to read.
    pub fn borrowed_dirs(&self) -> &[PathBuf] {
        &self.places.template.object_stores
    }

    /// The files that it began with.
    pub fn listing(&self) -> &Arc<Listing> {
        &self.places.listing
    }

    /// What the last snapshot or commit did not store as the task left it.
    pub fn omissions(&self) -> Omissions {
        let Hold::Exclusive { working_copy, .. } = &self.hold else { return Omissions::new() };
        working_copy.lock().as_ref().map(|it| it.omissions.clone()).unwrap_or_default()
    }

    /// Call it before a command runs, after edits, and after each snapshot that a process outlives.
    pub fn touch(&mut self, touched: Touched) {
        match touched {
            Touched::Nothing => return,
            Touched::Paths(paths) if paths.is_empty() => return,
            Touched::Paths(paths) => self.touches.written.extend(paths),
            Touched::Unknown => self.touches.ran_commands = true,
        }
        self.touches.count += 1;
    }

    /// Saves the files for [`Lease::resume_from`](super::Lease), durably and safe from gc.
    ///
    /// `None` if nothing was touched since the last snapshot. If something was but the files are
    /// the same, it is the last snapshot again, or the start.
    pub async fn snapshot(&mut self) -> Result<Option<CommitId>> {
        if self.saved == self.touches.count {
            return Ok(None);
        }
        let snapshot = self.with_working_copy(WorkingCopy::snapshot).await?;
        self.saved = self.touches.count;
        Ok(Some(snapshot))
    }

    /// The snapshot that matches the files, taken now if need be. A shared worktree has none.
    pub async fn current_snapshot(&mut self) -> Result<Option<CommitId>> {
        match self.snapshot().await? {
            None if !self.is_shared() => {
                self.with_working_copy(|working_copy, _| {
                    Ok(Some(working_copy.snapshot.commit.clone()))
                })
                .await
            }
            taken => Ok(taken),
        }
    }

    /// One commit on the start with all that the task changed, or `None` if that is nothing.
    pub async fn commit(&mut self, message: &str) -> Result<Option<Change>> {
        if self.is_shared() && self.touches.count == 0 {
            return Ok(None);
        }
        let message = message.to_owned();
        self.with_working_copy(move |working_copy, touches| working_copy.commit(touches, &message))
            .await
    }

    /// Leaves only what would be committed and what the setup made. Stop the task's
    /// processes first. Until [`Worktree::thaw`], snapshots and commits ignore writes.
    ///
    /// Returns the paths that a commit would change.
    pub async fn freeze(&mut self, changes: Changes) -> Result<Vec<PathBuf>> {
        let changed = self
            .with_working_copy(move |working_copy, touches| working_copy.freeze(touches, changes))
            .await?;
        self.forget_touches();
        Ok(changed)
    }

    /// Undoes all that was written since [`Worktree::freeze`], except in what the setup made.
    pub async fn thaw(&mut self) -> Result<()> {
        self.with_working_copy(|working_copy, _| working_copy.thaw()).await
    }

    /// Undoes the task's work, frozen or not. Its snapshots stay.
    pub async fn start_over(&mut self) -> Result<()> {
        if !self.is_shared() {
            self.with_working_copy(WorkingCopy::start_over).await?;
            self.forget_touches();
        }
        Ok(())
    }

    /// Whether it needs no setup for its files as they were frozen or leased.
    pub async fn is_set_up(&self) -> Result<bool> {
        self.with_working_copy(|working_copy, _| working_copy.is_set_up()).await
    }

    /// Whether its last snapshot differs from its starting commit.
    pub async fn has_saved_changes(&self) -> Result<bool> {
        self.with_working_copy(|working_copy, _| Ok(!working_copy.snapshot.edits.is_empty())).await
    }

    /// Whether those files are exactly the run's base, and so hold nothing that an agent wrote.
    pub async fn is_at_base(&self) -> Result<bool> {
        self.with_working_copy(|working_copy, _| working_copy.is_at_base()).await
    }

    /// The hosts that the setup used on the run's base, if it has succeeded there.
    pub async fn original_setup_hosts(&self) -> Result<Option<Vec<HostRule>>> {
        let original = self.with_working_copy(|working_copy, _| working_copy.original_setup());
        Ok(original.await?.map(|original| original.manifest.hosts.clone()))
    }

    /// Gives a frozen worktree a stored result of its setup, waiting for one that is being made.
    pub async fn install_setup(&mut self) -> Result<SetupState> {
        let Hold::Exclusive { pool, .. } = &self.hold else { return Err(Error::SharedWorktree) };
        let mut turn = None;
        loop {
            let found =
                self.with_working_copy(|working_copy, _| working_copy.install_setup()).await?;
            let name = match (found, turn.take()) {
                (Ok(Fit::Current), _) => return Ok(SetupState::Current),
                (Ok(Fit::Outdated), _) => return Ok(SetupState::Outdated),
                (Err(name), Some((held, turn))) if held == name => {
                    return Ok(SetupState::Missing(turn));
                }
                (Err(name), _) => name,
            };
            turn = Some((name, pool.0.shared.setups.turn(name).await));
        }
    }

    /// Readies a frozen worktree for a setup from scratch.
    pub async fn begin_setup(&mut self) -> Result<()> {
        self.with_working_copy(|working_copy, _| working_copy.begin_setup()).await
    }

    /// Stores what that setup made. Returns the other files that it changed, now put back.
    pub async fn accept_setup(&mut self, hosts: Vec<HostRule>) -> Result<Vec<PathBuf>> {
        self.with_working_copy(|working_copy, _| working_copy.accept_setup(hosts)).await
    }

    /// As [`Worktree::accept_setup`], after a setup on top of an outdated result. What that made
    /// lasts until the next freeze.
    pub async fn accept_update(&mut self) -> Result<Vec<PathBuf>> {
        self.with_working_copy(|working_copy, _| working_copy.accept_update()).await
    }

    pub fn is_shared(&self) -> bool {
        matches!(self.hold, Hold::Shared { .. })
    }

    /// For when the working copy has just recorded every change itself.
    fn forget_touches(&mut self) {
        self.touches = Touches { count: self.touches.count, ..Touches::default() };
        self.saved = self.touches.count;
    }

    /// Discards the files and returns the slot. Stop the task's processes first.
    ///
    /// If the last save failed, the slot is set aside instead.
    pub async fn release(self) {
        let Hold::Exclusive { pool, working_copy } = self.hold else { return };
        let undo = blocking(move || {
            let working_copy = working_copy.lock().take().ok_or(Error::ShuttingDown)?;
            if let Some(checkout) = working_copy.undo(&self.touches)? {
                pool.put_back(checkout);
            }
            Ok(())
        });
        if let Err(error) = undo.await {
            tracing::warn!(%error, "a spent worktree was left on disk");
        }
    }

    /// Keeps the files for a person to rescue, and returns their folder. Orch neither reuses nor
    /// removes the slot.
    pub async fn keep_unsaved(self) -> PathBuf {
        if let Err(error) =
            self.with_working_copy(|working_copy, _| working_copy.keep_unsaved()).await
        {
            let path = self.path().display();
            tracing::warn!(%error, "copy what you need from {path} before running orch again");
        }
        self.places.tree.clone()
    }

    async fn with_working_copy<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut WorkingCopy, &Touches) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let Hold::Exclusive { working_copy, .. } = &self.hold else {
            return Err(Error::SharedWorktree);
        };
        let (working_copy, touches) = (working_copy.clone(), self.touches.clone());
        blocking(move || work(working_copy.lock().as_mut().ok_or(Error::ShuttingDown)?, &touches))
            .await
    }
}

impl fmt::Debug for Worktree {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_tuple("Worktree").field(&self.path()).finish()
    }
}
