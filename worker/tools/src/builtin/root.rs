//! The worktree as file tools reach it. No path leads out of it, or into `.git`.
//!
//! [`Root::locate`] follows symbolic links to learn where a path leads, so that rules can judge
//! it. Opening then descends from the root one name at a time and follows no link at all, so a
//! link that a running command swaps in between the two gives an error, never another file.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use rustix::fs::{self, AtFlags, FileType, Mode, OFlags};
use rustix::io::Errno;

use super::error::{ToolError, shown};

const MAX_LINKS: usize = 40;
const MAX_PATH_BYTES: usize = 4096;
const FOLDER: OFlags = OFlags::RDONLY.union(OFlags::DIRECTORY).union(OFlags::CLOEXEC);

pub(super) struct Root {
    path: PathBuf,
    alias: Option<PathBuf>,
}

/// Where a path leads, relative to the root.
pub(super) struct Location {
    /// As it was asked for.
    pub(super) named: PathBuf,
    /// With links followed. It need not exist.
    pub(super) real: PathBuf,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum LastLink {
    Follow,
    Keep,
}

impl Root {
    pub(super) fn path(&self) -> &Path {
        &self.path
    }

    pub(super) fn new(path: PathBuf, alias: Option<PathBuf>) -> Self {
        Self { path, alias }
    }

    /// For a file that is there only while a call runs.
    pub(super) fn temp_name() -> String {
        format!(".orch-{:016x}.tmp", fastrand::u64(..))
    }

    pub(super) fn locate(&self, given: &Path, last: LastLink) -> Result<Location, ToolError> {
        let bytes = given.as_os_str().as_bytes();
        if bytes.len() > MAX_PATH_BYTES || bytes.contains(&0) {
            return Err(ToolError::Malformed(format!(
                "A path has at most {MAX_PATH_BYTES} bytes, and no NUL."
            )));
        }
        let named = self.relative(given).and_then(without_dots).ok_or_else(|| {
            ToolError::Denied(
                "Denied: that path is outside the repository. Give one relative to its root."
                    .to_owned(),
            )
        })?;
        let real = self.follow_links(&named, last)?;
        if named.iter().chain(&real).any(is_git) {
            let named = shown(&named);
            return Err(ToolError::Denied(format!("Denied: `{named}` is part of `.git`.")));
        }
        Ok(Location { named, real })
    }

    fn relative<'a>(&self, path: &'a Path) -> Option<&'a Path> {
        if path.is_relative() {
            return Some(path);
        }
        let below_real_root = || path.strip_prefix(self.path.canonicalize().ok()?).ok();
        let mut names = [&self.path].into_iter().chain(&self.alias);
        names.find_map(|root| path.strip_prefix(root).ok()).or_else(below_real_root)
    }

    fn follow_links(&self, named: &Path, last: LastLink) -> Result<PathBuf, ToolError> {
        let leaves = || {
            let named = shown(named);
            ToolError::Denied(format!("Denied: a link takes `{named}` outside the repository."))
        };
        let mut pending: Vec<OsString> = named.iter().rev().map(Into::into).collect();
        let mut real = PathBuf::new();
        let mut links = 0;
        while let Some(name) = pending.pop() {
            if name == ".." {
                real.pop().then_some(()).ok_or_else(leaves)?;
            } else if name != "." {
                real.push(name);
                if pending.is_empty() && last == LastLink::Keep {
                    break;
                }
                // Anything that is not a link is checked when it is opened.
                let Ok(target) = self.path.join(&real).read_link() else { continue };
                links += 1;
                if links > MAX_LINKS {
                    return Err(ToolError::io("follow", named, Errno::LOOP));
                }
                real.pop();
                if target.is_absolute() {
                    real.clear();
                }
                pending.extend(
                    self.relative(&target).ok_or_else(leaves)?.iter().rev().map(Into::into),
                );
            }
        }
        Ok(real)
    }

    pub(super) fn folder(&self, real: &Path) -> io::Result<Folder> {
        let root = Folder(fs::open(&self.path, FOLDER, Mode::empty())?);
        real.iter().try_fold(root, |folder, name| folder.folder(name))
    }

    /// The folder that holds `real`, and its name there.
    pub(super) fn parent<'a>(&self, real: &'a Path) -> io::Result<(Folder, &'a OsStr)> {
        let (parent, name) = split(real)?;
        Ok((self.folder(parent)?, name))
    }

    /// As [`Self::parent`], making the folders that are missing.
    pub(super) fn make_parent<'a>(&self, real: &'a Path) -> io::Result<(Folder, &'a OsStr)> {
        let (parent, name) = split(real)?;
        let folder =
            parent.iter().try_fold(
                self.folder(Path::new(""))?,
                |folder, name| match fs::mkdirat(&folder.0, name, Mode::from_raw_mode(0o777)) {
                    Ok(()) | Err(Errno::EXIST) => folder.folder(name),
                    Err(error) => Err(error.into()),
                },
            )?;
        Ok((folder, name))
    }

    pub(super) fn kind(&self, real: &Path) -> io::Result<FileType> {
        if real.as_os_str().is_empty() {
            return Ok(FileType::Directory);
        }
        let (folder, name) = self.parent(real)?;
        folder.kind(name)
    }
}

/// An open folder of the worktree. Each method takes one name in it, and follows no link.
pub(super) struct Folder(OwnedFd);

impl Folder {
    pub(super) fn folder(&self, name: &OsStr) -> io::Result<Self> {
        Ok(Self(fs::openat(&self.0, name, FOLDER | OFlags::NOFOLLOW, Mode::empty())?))
    }

    /// Opens a regular file to read. It does not wait on a pipe.
    pub(super) fn file(&self, name: &OsStr) -> io::Result<File> {
        let flags = OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
        let file = File::from(fs::openat(&self.0, name, flags, Mode::empty())?);
        if file.metadata()?.is_file() {
            Ok(file)
        } else {
            Err(io::Error::other("not a regular file"))
        }
    }

    pub(super) fn kind(&self, name: &OsStr) -> io::Result<FileType> {
        Ok(FileType::from_raw_mode(fs::statat(&self.0, name, AtFlags::SYMLINK_NOFOLLOW)?.st_mode))
    }

    pub(super) fn stamp(&self, name: &OsStr) -> io::Result<u64> {
        let stat = fs::statat(&self.0, name, AtFlags::SYMLINK_NOFOLLOW)?;
        let marks = (stat.st_ino, stat.st_size, stat.st_ctime, stat.st_ctime_nsec);
        Ok(BuildHasherDefault::<DefaultHasher>::default().hash_one(marks))
    }

    /// Its entries except `.git`, in byte order.
    pub(super) fn entries(&self) -> io::Result<Vec<(OsString, FileType)>> {
        let mut entries = Vec::new();
        for entry in fs::Dir::read_from(&self.0)? {
            let entry = entry?;
            let name = OsStr::from_bytes(entry.file_name().to_bytes());
            if name != "." && name != ".." && !is_git(name) {
                let kind = match entry.file_type() {
                    FileType::Unknown => self.kind(name)?,
                    kind => kind,
                };
                entries.push((name.to_owned(), kind));
            }
        }
        entries.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        Ok(entries)
    }

    /// Gives `name` this content in one step, keeping its mode. On failure it is as it was.
    pub(super) fn replace(&self, name: &OsStr, content: &[u8]) -> io::Result<()> {
        let mode = match fs::statat(&self.0, name, AtFlags::SYMLINK_NOFOLLOW) {
            Ok(stat) => FileType::from_raw_mode(stat.st_mode)
                .is_file()
                .then(|| Mode::from_raw_mode(stat.st_mode)),
            Err(Errno::NOENT) => None,
            Err(error) => return Err(error.into()),
        };
        let temp = Root::temp_name();
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let mut file = File::from(fs::openat(&self.0, &temp, flags, Mode::from_raw_mode(0o666))?);
        let written = file.write_all(content).and_then(|()| {
            mode.map_or(Ok(()), |mode| fs::fchmod(&file, mode))?;
            Ok(fs::renameat(&self.0, &temp, &self.0, name)?)
        });
        if written.is_err()
            && let Err(error) = self.remove(temp.as_ref())
        {
            tracing::warn!("could not remove the temporary file {temp}: {error}");
        }
        written
    }

    pub(super) fn rename(&self, name: &OsStr, to: &Self, new_name: &OsStr) -> io::Result<()> {
        Ok(fs::renameat(&self.0, name, &to.0, new_name)?)
    }

    pub(super) fn remove(&self, name: &OsStr) -> io::Result<()> {
        Ok(fs::unlinkat(&self.0, name, AtFlags::empty())?)
    }
}

/// Case-insensitive, since some file systems ignore case and git refuses every spelling.
fn is_git(name: &OsStr) -> bool {
    name.eq_ignore_ascii_case(".git")
}

fn split(real: &Path) -> io::Result<(&Path, &OsStr)> {
    real.parent().zip(real.file_name()).ok_or_else(|| io::ErrorKind::IsADirectory.into())
}

/// `None` if the path climbs above its start.
fn without_dots(path: &Path) -> Option<PathBuf> {
    let mut plain = PathBuf::new();
    for component in path.components() {
        match component {
            Component::Normal(name) => plain.push(name),
            Component::ParentDir => plain.pop().then_some(())?,
            Component::CurDir => {}
            Component::RootDir | Component::Prefix(_) => return None,
        }
    }
    Some(plain)
}
