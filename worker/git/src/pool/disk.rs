//! File operations that follow no symbolic link and override permissions that a command set.

use std::fs::{self, DirEntry, File, Metadata, Permissions};
use std::io::{self, Read};
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, CWD, Mode, OFlags, Timespec, Timestamps};

use crate::{At, Result};

pub(super) fn metadata(path: &Path) -> Result<Option<Metadata>> {
    fs::symlink_metadata(path).if_present("inspect", path)
}

/// A folder that is missing has no entries.
pub(super) fn entries(folder: &Path) -> Result<Vec<DirEntry>> {
    let entries = fs::read_dir(folder).and_then(Iterator::collect);
    Ok(entries.if_present("list", folder)?.unwrap_or_default())
}

pub(super) fn folders_in(folder: &Path) -> Result<Vec<PathBuf>> {
    let is_folder = |entry: &DirEntry| entry.file_type().is_ok_and(|kind| kind.is_dir());
    let mut folders: Vec<_> =
        entries(folder)?.into_iter().filter(is_folder).map(|entry| entry.path()).collect();
    folders.sort();
    Ok(folders)
}

pub(super) fn mode(metadata: &Metadata) -> u32 {
    metadata.permissions().mode() & 0o7777
}

pub(super) fn set_mode(path: &Path, mode: u32) -> Result<()> {
    let result = fs::set_permissions(path, Permissions::from_mode(mode));
    result.if_present("set the permissions of", path).map(drop)
}

/// Adds the permissions in `bits`, if any is missing.
pub(super) fn allow(path: &Path, metadata: &Metadata, bits: u32) -> Result<()> {
    if metadata.is_symlink() || mode(metadata) & bits == bits {
        return Ok(());
    }
    set_mode(path, mode(metadata) | bits)
}

/// Lets orch change or move a folder. Anything else is left alone.
pub(super) fn make_writable(path: &Path) -> Result<()> {
    metadata(path)?.filter(Metadata::is_dir).map_or(Ok(()), |folder| allow(path, &folder, 0o700))
}

/// Moves `path` in the folder `top` to `to`, and returns whether it could.
pub(super) fn move_out(top: &Path, path: &Path, to: &Path) -> bool {
    let from = top.join(path);
    !is_behind_link(top, path) && make_writable(&from).is_ok() && fs::rename(from, to).is_ok()
}

/// Moves `from` to `path` in the folder `top`, and returns whether that place was free.
pub(super) fn move_in(from: &Path, top: &Path, path: &Path) -> Result<bool> {
    let to = top.join(path);
    let is_free = !is_behind_link(top, path) && metadata(&to)?.is_none();
    if !is_free || to.parent().is_some_and(|folder| make_folder(folder).is_err()) {
        return Ok(false);
    }
    fs::rename(from, &to).at("put back", &to).map(|()| true)
}

/// Copies a file or link with its times, by which build tools judge it. The standard library makes
/// a reflink where the file system has them. Sockets and pipes are left out.
pub(super) fn copy(from: &Path, found: &Metadata, to: &Path) -> Result<()> {
    if found.is_symlink() {
        symlink(fs::read_link(from).at("read", from)?, to).at("write", to)?;
    } else if found.is_file() {
        allow(from, found, 0o400)?;
        fs::copy(from, to).at("write", to)?;
    } else {
        return Ok(());
    }
    let time = Timespec { tv_sec: found.mtime(), tv_nsec: found.mtime_nsec() as _ };
    let times = Timestamps { last_access: time, last_modification: time };
    let dated = rustix::fs::utimensat(CWD, to, &times, AtFlags::SYMLINK_NOFOLLOW);
    dated.map_err(io::Error::from).at("set the times of", to)
}

/// Removes whatever is at `path`, if anything.
pub(super) fn remove(path: &Path) -> Result<()> {
    match metadata(path)? {
        None => Ok(()),
        Some(found) if !found.is_dir() => {
            fs::remove_file(path).if_present("remove", path).map(drop)
        }
        Some(_) => orch_base::fs::remove_tree(path).at("remove", path),
    }
}

pub(super) fn write(path: &Path, content: impl AsRef<[u8]>) -> Result<()> {
    fs::write(path, content).at("write", path)
}

pub(super) fn make_folder(path: &Path) -> Result<()> {
    fs::create_dir_all(path).at("make the folder", path)
}

pub(super) fn is_behind_link(tree: &Path, path: &Path) -> bool {
    path.ancestors().skip(1).any(|folder| tree.join(folder).is_symlink())
}

/// Neither follows a link nor blocks on a pipe, in case the file has just become one.
pub(super) fn read_file(path: &Path) -> io::Result<Vec<u8>> {
    let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let mut content = Vec::new();
    File::from(rustix::fs::open(path, flags, Mode::empty())?).read_to_end(&mut content)?;
    Ok(content)
}

/// The mode that git gives a regular file.
pub(super) fn git_mode(metadata: &Metadata) -> u32 {
    if mode(metadata) & 0o100 == 0 { 0o100_644 } else { 0o100_755 }
}
