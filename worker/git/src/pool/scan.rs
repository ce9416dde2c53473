//! Finds what differs between a worktree and its commit, from the file system alone.
//!
//! Git's own scan is unsafe after a command: it enters nested repositories and obeys their
//! configuration, skips folders that it cannot read, and overlooks pipes and permissions.

use std::collections::HashMap;
use std::fs::{DirEntry, Metadata};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::disk;
use super::watch::{Paths, outermost};
use crate::{At, Listing, Result, is_attributes};

/// A digest of a file's metadata. It covers the change time, which no command can set back.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Stamp(u64);

impl Stamp {
    pub(super) const ABSENT: Self = Self(0);
    /// The stamp of any folder, such as a submodule, whatever it contains.
    const FOLDER: Self = Self(1);

    pub(super) fn of(file: &Metadata) -> Self {
        if file.is_dir() {
            return Self::FOLDER;
        }
        let mut hasher = DefaultHasher::new();
        (file.ino(), file.mode(), file.size()).hash(&mut hasher);
        (file.ctime(), file.ctime_nsec(), file.mtime(), file.mtime_nsec()).hash(&mut hasher);
        Self(hasher.finish())
    }
}

#[derive(Default)]
pub(super) struct Scan {
    /// For each entry of the listing that was looked at, by its position.
    pub(super) stamps: HashMap<usize, Stamp>,
    /// Paths that the commit lacks. An untracked folder is listed without its contents.
    pub(super) untracked: Vec<PathBuf>,
    /// The commit's folders and submodules, with the permissions that they were found with.
    pub(super) folders: Vec<(PathBuf, u32)>,
}

/// Looks at `suspects` and all that is below them. The rest must be as it was checked out.
pub(super) fn scan(tree: &Path, listing: &Listing, suspects: &Paths) -> Result<Scan> {
    // A missing worktree is an error, not a deletion of all its files.
    tree.symlink_metadata().at("open the worktree", tree)?;
    let is_in_tracked_folder =
        |path: &&Path| path.parent().is_none_or(|it| listing.checks_out_folder(it));
    let tops = suspects.iter().filter_map(|path| path.ancestors().find(is_in_tracked_folder));
    let tops: Paths = tops.map(Path::to_owned).collect();

    let (mut scan, mut pending) = (Scan::default(), Vec::new());
    for top in outermost(&tops) {
        let expected = listing.positions_under(top).chain(listing.position(top));
        scan.stamps.extend(expected.map(|position| (position, Stamp::ABSENT)));
        pending.extend(usable(tree, top.to_owned(), disk::metadata(&tree.join(top))?)?);
    }
    while let Some((path, found)) = pending.pop() {
        let position = listing.position(&path);
        scan.stamps.extend(position.map(|position| (position, Stamp::of(&found))));
        if found.is_dir() && listing.checks_out_folder(&path) {
            pending.extend(children(tree, &path, &found)?);
            scan.folders.push((path, disk::mode(&found)));
        } else if (position.is_none() || found.is_dir()) && path != Path::new(".git") {
            scan.untracked.push(path);
        }
    }
    Ok(scan)
}

/// Changes with any write to the file or below the folder.
pub(super) fn digest(top: &Path) -> Result<u64> {
    let (mut sum, mut pending) = (0_u64, vec![top.to_owned()]);
    while let Some(path) = pending.pop() {
        let Some(found) = disk::metadata(&path)? else { continue };
        let mut hasher = DefaultHasher::new();
        (&path, Stamp::of(&found), found.mode()).hash(&mut hasher);
        sum = sum.wrapping_add(hasher.finish());
        if found.is_dir() {
            pending.extend(disk::entries(&path)?.iter().map(DirEntry::path));
        }
    }
    Ok(sum)
}

/// The entries of a folder, by their paths in the tree. Makes the folder readable if it is not.
pub(super) fn children(
    tree: &Path,
    folder: &Path,
    metadata: &Metadata,
) -> Result<Vec<(PathBuf, Metadata)>> {
    let full = tree.join(folder);
    disk::allow(&full, metadata, 0o500)?;
    let inspect = |entry: DirEntry| {
        let path = folder.join(entry.file_name());
        let found = entry.metadata().if_present("inspect", &path)?;
        usable(tree, path, found)
    };
    disk::entries(&full)?.into_iter().map(inspect).filter_map(Result::transpose).collect()
}

/// Git opens ignore and attribute files by itself, and would wait for ever on a pipe.
fn usable(
    tree: &Path,
    path: PathBuf,
    found: Option<Metadata>,
) -> Result<Option<(PathBuf, Metadata)>> {
    let Some(found) = found else { return Ok(None) };
    if !found.is_dir() && (is_attributes(&path) || path.ends_with(".gitignore")) {
        let full = tree.join(&path);
        if !found.is_file() && !found.is_symlink() {
            full.parent().map(disk::make_writable).transpose()?;
            return disk::remove(&full).map(|()| None);
        }
        disk::allow(&full, &found, 0o400)?;
    }
    Ok(Some((path, found)))
}
