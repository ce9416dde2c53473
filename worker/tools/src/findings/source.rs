//! Reads the file that a finding names, and its diff, if the task itself could.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Component, Path, PathBuf};

use orch_agents::permission::Permissions;
use orch_base::diff::{self, Side};
use orch_base::text;
use orch_git::log::Comparison;
use orch_git::{MAX_FILE_BYTES, RawChange};
use rustix::fs::{Mode, OFlags};

use crate::comparison::version;
use crate::permissions::hides;

/// Not masked yet.
pub(super) struct Source {
    /// Relative to the root, with links followed.
    pub path: PathBuf,
    pub exists: bool,
    /// Both versions as a diff with the whole file as context. `None` if it is not text.
    pub comparison: Option<String>,
}

/// Each completes a sentence that starts with the path.
#[derive(Debug, thiserror::Error)]
pub(super) enum Unusable {
    #[error("does not exist")]
    Missing,
    #[error("is outside the repository")]
    Outside,
    #[error("is closed to this task by a Read rule")]
    Hidden,
    #[error("is not a text file of at most {} MiB", MAX_FILE_BYTES >> 20)]
    NotText,
    #[error("cannot be read: {0}")]
    Unreadable(io::Error),
}

impl From<io::Error> for Unusable {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::NotFound | io::ErrorKind::NotADirectory => Self::Missing,
            _ => Self::Unreadable(error),
        }
    }
}

impl Source {
    /// The file in the worktree. One that is missing may still be part of the change.
    pub(super) fn read(
        root: &Path,
        given: &str,
        permissions: &Permissions,
    ) -> Result<Self, Unusable> {
        let root = root.canonicalize()?;
        let named = admit(&root, Path::new(given), permissions)?;
        let path = match root.join(&named).canonicalize().map_err(Unusable::from) {
            Err(Unusable::Missing) => {
                return Ok(Self { path: named, exists: false, comparison: None });
            }
            real => admit(&root, &real?, permissions)?,
        };
        let unchanged = |text: String| text.lines().flat_map(|line| [" ", line, "\n"]).collect();
        let comparison = decode(&root.join(&path))?.map(unchanged);
        Ok(Self { path, exists: true, comparison })
    }

    /// Adds what the change did to the file. A renamed file gets its new name.
    pub(super) fn with_change(
        self,
        change: Option<(RawChange, Comparison)>,
        permissions: &Permissions,
    ) -> Result<Self, Unusable> {
        let is_open =
            |(change, _): &(RawChange, _)| !change.paths().any(|it| hides(permissions, it));
        let Some((change, comparison)) = change.filter(is_open) else {
            return if self.exists { Ok(self) } else { Err(Unusable::Missing) };
        };
        let comparison = match comparison {
            Comparison::Lines(lines) => Some(lines),
            Comparison::Binary | Comparison::TooLarge => None,
        };
        if !self.exists {
            return Ok(Self {
                path: change.path().to_owned(),
                exists: change.new.is_some(),
                comparison,
            });
        }
        // The task may have edited the file since.
        let new = |comparison: &String| version(&diff::whole(comparison), Side::New);
        let is_current = |compared: &String| {
            self.comparison.as_ref().is_some_and(|own| new(own).lines().eq(new(compared).lines()))
        };
        Ok(Self { comparison: comparison.filter(is_current).or(self.comparison), ..self })
    }
}

fn admit(root: &Path, path: &Path, permissions: &Permissions) -> Result<PathBuf, Unusable> {
    let mut plain = PathBuf::new();
    for part in path.strip_prefix(root).unwrap_or(path).components() {
        match part {
            Component::Normal(name) if !name.eq_ignore_ascii_case(".git") => plain.push(name),
            Component::ParentDir if plain.pop() => {}
            Component::CurDir => {}
            _ => return Err(Unusable::Outside),
        }
    }
    if hides(permissions, &plain) { Err(Unusable::Hidden) } else { Ok(plain) }
}

/// `None` for a file that is too large.
fn decode(path: &Path) -> Result<Option<String>, Unusable> {
    // It must not wait on a pipe.
    let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let file = File::from(rustix::fs::open(path, flags, Mode::empty()).map_err(io::Error::from)?);
    let metadata = file.metadata()?;
    if !metadata.is_file() {
        return Err(Unusable::NotText);
    }
    if metadata.len() > MAX_FILE_BYTES {
        return Ok(None);
    }
    let mut bytes = Vec::new();
    file.take(MAX_FILE_BYTES).read_to_end(&mut bytes)?;
    Ok(Some(text::decode(&bytes).text.into_owned()))
}
