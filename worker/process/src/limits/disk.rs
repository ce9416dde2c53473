//! How much disk a session's commands have filled.
//!
//! Counting means reading every folder. So it waits until the disk's free space has fallen by
//! enough for the limit to have been passed, which for most commands is never.

use std::collections::HashSet;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

const BLOCK_BYTES: u64 = 512;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct DiskUse {
    /// The session's own, which are on one disk.
    folders: Vec<PathBuf>,
    /// Files that have not changed since this time were there before.
    since: Duration,
    counted: u64,
    /// How far free space has fallen since the count, through anyone's writes.
    fallen: u64,
    #[serde(skip)]
    free: Option<u64>,
}

impl DiskUse {
    pub(crate) fn from_now(folders: Vec<PathBuf>) -> Self {
        let since = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        Self { folders, since, counted: 0, fallen: 0, free: None }
    }

    pub(super) fn note_free_space(&mut self) {
        let free = self.folders.first().map_or(0, |folder| free_space(folder));
        self.fallen += self.free.replace(free).map_or(0, |before| before.saturating_sub(free));
    }

    /// A session that is over the limit may still run commands, to delete files for one.
    pub(super) fn has_grown_past(&mut self, limit: u64) -> bool {
        if self.fallen == 0 || self.counted + self.fallen <= limit {
            return false;
        }
        let (before, now) = (self.counted, self.count());
        (self.counted, self.fallen) = (now, 0);
        now > limit && now > before + limit / 100
    }

    /// Skips what it cannot read, since the command is still changing the folders.
    fn count(&self) -> u64 {
        let (mut bytes, mut linked, mut pending) = (0, HashSet::new(), self.folders.clone());
        while let Some(folder) = pending.pop() {
            for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
                let Ok(found) = entry.metadata() else { continue };
                let changed = Duration::new(found.ctime() as u64, found.ctime_nsec() as u32);
                if changed >= self.since && (found.nlink() == 1 || linked.insert(found.ino())) {
                    bytes += found.blocks() * BLOCK_BYTES;
                }
                pending.extend(found.is_dir().then(|| entry.path()));
            }
        }
        bytes
    }
}

/// Of the disk that `folder` is on, or will be on.
pub(super) fn free_space(folder: &Path) -> u64 {
    let disk = folder.ancestors().find_map(|folder| rustix::fs::statvfs(folder).ok());
    disk.map_or(0, |disk| disk.f_bavail.saturating_mul(disk.f_frsize))
}
