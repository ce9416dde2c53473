//! Reads the records of `git diff-tree -z --raw`.

use std::ffi::OsStr;
use std::io::{self, BufRead};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use crate::Object;

/// One changed file.
#[derive(Clone)]
pub struct RawChange {
    /// `None` if the file is new.
    pub old: Option<FileVersion>,
    /// `None` if the file is deleted.
    pub new: Option<FileVersion>,
}

#[derive(Clone)]
pub struct FileVersion {
    pub path: PathBuf,
    pub object: Object,
}

impl RawChange {
    /// Reads records such as `:100644 100644 ID ID R90`, each followed by one name or two. It stops
    /// before anything else, such as a patch or the next commit.
    pub(crate) fn read_all(output: &mut dyn BufRead) -> io::Result<Vec<Self>> {
        let mut changes = Vec::new();
        while output.fill_buf()?.starts_with(b":") {
            let header = field(output)?;
            let malformed = || io::Error::other(format!("git printed {}", header.display()));
            let columns: Vec<_> = header.to_str().ok_or_else(malformed)?[1..].split(' ').collect();
            let [old_mode, new_mode, old_id, new_id, status] = columns[..] else {
                return Err(malformed());
            };
            let old_path = field(output)?;
            let new_path = if status.starts_with('R') { field(output)? } else { old_path.clone() };
            let version = |path, mode, id| {
                let object = Object::parse(mode, id).ok_or_else(malformed)?;
                io::Result::Ok((object.mode != 0).then_some(FileVersion { path, object }))
            };
            let old = version(old_path, old_mode, old_id)?;
            changes.push(Self { old, new: version(new_path, new_mode, new_id)? });
        }
        Ok(changes)
    }

    /// Its new name, or else its old one.
    pub fn path(&self) -> &Path {
        self.paths().last().unwrap_or(Path::new(""))
    }

    pub fn paths(&self) -> impl Iterator<Item = &Path> {
        self.old.iter().chain(&self.new).map(|version| version.path.as_path())
    }

    /// How many sections its patch has: a file that became a link is a deletion and an addition.
    pub(crate) fn sections(&self) -> usize {
        let kinds = [&self.old, &self.new].map(|it| it.as_ref().map(|it| it.object.mode >> 12));
        if matches!(kinds, [Some(old), Some(new)] if old != new) { 2 } else { 1 }
    }
}

pub(crate) fn field(output: &mut dyn BufRead) -> io::Result<PathBuf> {
    let mut bytes = Vec::new();
    output.read_until(0, &mut bytes)?;
    Ok(OsStr::from_bytes(bytes.strip_suffix(b"\0").unwrap_or(&bytes)).into())
}
