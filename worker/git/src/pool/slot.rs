//! A slot's folder, its lock, and the marker file that records its state for the next process.
//!
//! ```text
//! lock                    locked by the process that has the slot
//! ready | busy | unsaved  the mark: one file, renamed, which takes no space on a full disk
//! index                   orch's own index of the commit that is checked out
//! tree/                   the worktree
//! git/                    the git directory that commands see
//! home/                   the home folder that commands see
//! setup/                  a copy of what the setup made, while it is out of those
//! kept/                   the caches in `keep`, while they are out of the worktree
//! ```

use std::fs::{self, DirBuilder, File, TryLockError};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::disk;
use crate::{At, Result};

pub(super) const LOCK: &str = "lock";
pub(super) const TREE: &str = "tree";
pub(super) const HOME: &str = "home";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Mark {
    /// Nothing has written to it since orch last reset it.
    Ready,
    /// It is being made, used or removed. If it is not locked, its process died.
    Busy,
    /// It holds work that is in no commit.
    Unsaved,
}

impl Mark {
    pub(super) fn of(slot: &Path) -> Result<Self> {
        for mark in [Self::Unsaved, Self::Ready] {
            if disk::metadata(&mark.file(slot))?.is_some() {
                return Ok(mark);
            }
        }
        Ok(Self::Busy)
    }

    fn file(self, slot: &Path) -> PathBuf {
        slot.join(match self {
            Self::Ready => "ready",
            Self::Busy => "busy",
            Self::Unsaved => "unsaved",
        })
    }
}

/// A slot that this process has locked.
pub(super) struct LockedSlot {
    pub(super) path: PathBuf,
    pub(super) lock: File,
}

impl LockedSlot {
    /// Names are not reused, so a dead run's command cannot write into a new slot.
    pub(super) fn create(folder: &Path) -> Result<Self> {
        // A private repository's files stay private.
        let mut private = DirBuilder::new();
        private.recursive(true).mode(0o700).create(folder).at("make the folder", folder)?;
        loop {
            let path = folder.join(format!("{:010x}", fastrand::u64(..1 << 40)));
            fs::create_dir(&path).at("make the folder", &path)?;
            // Until it is locked, another process may remove it as left over from a crash.
            if let Some(claim) = Self::take(&path)? {
                claim.set_note("")?;
                return Ok(claim);
            }
        }
    }

    /// `None` if the slot is already locked, or is gone.
    pub(super) fn take(path: &Path) -> Result<Option<Self>> {
        let Some(path) = fs::canonicalize(path).if_present("open", path)? else { return Ok(None) };
        let file = path.join(LOCK);
        let opened =
            File::options().read(true).write(true).create(true).truncate(false).open(&file);
        let Some(lock) = opened.if_present("open", &file)? else { return Ok(None) };
        match lock.try_lock() {
            Ok(()) => {}
            Err(TryLockError::WouldBlock) => return Ok(None),
            Err(TryLockError::Error(error)) => return Err(error).at("lock", &file),
        }
        let claim = Self { path, lock };
        let was_removed = claim.lock.metadata().at("inspect", &file)?.nlink() == 0;
        Ok((!was_removed).then_some(claim))
    }

    pub(super) fn mark(&self) -> Result<Mark> {
        Mark::of(&self.path)
    }

    pub(super) fn set_mark(&self, mark: Mark) -> Result<()> {
        let (old, new) = (self.mark()?.file(&self.path), mark.file(&self.path));
        fs::rename(old, &new).at("write", &new)?;
        if mark == Mark::Unsaved {
            File::open(&self.path).and_then(|folder| folder.sync_all()).at("sync", &self.path)?;
        }
        Ok(())
    }

    /// The content of a busy slot's marker file.
    pub(super) fn note(&self) -> Result<Vec<u8>> {
        let file = Mark::Busy.file(&self.path);
        fs::read(&file).at("read", &file)
    }

    pub(super) fn set_note(&self, note: &str) -> Result<()> {
        disk::write(&Mark::Busy.file(&self.path), note)
    }

    /// Records that the slot was used now. Returns that time by the file system's clock.
    pub(super) fn record_use(&self) -> Result<(i64, i64)> {
        let touched = self.lock.set_modified(SystemTime::now()).and_then(|()| self.lock.metadata());
        touched.map(|lock| (lock.ctime(), lock.ctime_nsec())).at("write to", &self.path)
    }

    pub(super) fn remove(self) -> Result<()> {
        // The marker goes first and the lock last, so that a half-removed slot is never reused.
        disk::remove(&Mark::Ready.file(&self.path))?;
        for entry in disk::entries(&self.path)? {
            if entry.file_name() != LOCK {
                disk::remove(&entry.path())?;
            }
        }
        disk::remove(&self.path.join(LOCK))?;
        match fs::remove_dir(&self.path) {
            // Another process has just claimed the empty folder, and will deal with it.
            Err(error) if error.kind() == std::io::ErrorKind::DirectoryNotEmpty => Ok(()),
            result => result.if_present("remove", &self.path).map(drop),
        }
    }

    /// Removes the slot. A failure only wastes space, so it is just logged.
    pub(super) fn discard(self) {
        if let Err(error) = self.remove() {
            tracing::warn!(%error, "a spent worktree was left on disk");
        }
    }
}

impl Drop for LockedSlot {
    fn drop(&mut self) {
        // Closing is not enough while a child that was just forked has a copy of the descriptor.
        // If this fails, the lock still goes when the last copy closes.
        self.lock.unlock().ok();
    }
}
