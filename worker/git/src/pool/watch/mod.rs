//! Learns from the kernel which paths below a folder were changed or opened.
//!
//! A watch gives a set of paths, and anything at or below one of them may have changed. The empty
//! path therefore means everything, and is the answer whenever events were lost or cannot be had.
//!
//! A write through `mmap` is reported when the mapping ends, at the latest with its process. One
//! through a new hard link is reported only if the sandbox reveals that link.

#[cfg(target_os = "linux")]
#[path = "inotify.rs"]
mod platform;
#[cfg(not(target_os = "linux"))]
#[path = "unwatched.rs"]
mod platform;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

pub(super) use self::platform::{Watch, Watcher};

pub(super) type Paths = BTreeSet<PathBuf>;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Events {
    Changes,
    ChangesAndOpens,
}

pub(super) fn everything() -> Paths {
    Paths::from([PathBuf::new()])
}

pub(super) fn is_everything(paths: &Paths) -> bool {
    paths.contains(Path::new(""))
}

/// Those that are not below another.
pub(super) fn outermost(paths: &Paths) -> Vec<&Path> {
    let mut paths: Vec<_> = paths.iter().map(PathBuf::as_path).collect();
    paths.dedup_by(|inner, outer| inner.starts_with(outer));
    paths
}
