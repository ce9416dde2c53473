//! Notes on one repository that outlast a run. `docs/reference/memory.md` describes them.
//!
//! The Markdown files are the source of truth, and the index is built from them. Agents only read.
//! Orch changes or removes a note only if it wrote that note and nobody has edited it since.

mod admission;
mod files;
mod hybrid;
mod inbox;
mod index;
mod note;
#[cfg(test)]
mod tests;
mod upkeep;
mod vector;

use std::fs::DirBuilder;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use jiff::Timestamp;
use jiff::civil::Date;
use jiff::tz::TimeZone;
use orch_agents::tool::Tool;
use orch_base::secrets::Masker;
use orch_base::text::{clip, one_line};
use orch_git::{Repository, repository_name};
use orch_protocol::link::Recall;

use self::files::Files;
pub(crate) use self::hybrid::Embedder;
use self::index::{Found, Index};
pub(crate) use self::upkeep::{Finished, MemoryUpdate};
use crate::error::{Error, OrError};

const BRIEFED_NOTES: usize = 6;
const FOUND_NOTES: usize = 8;
/// How much of a note a list shows. A note that orch wrote always fits.
const LISTED_CHARS: usize = admission::LONGEST_CHARS;

/// Cheap to clone. Every method except [`Memory::upkeep`] does blocking I/O.
#[derive(Clone)]
pub(crate) struct Memory(Arc<Shared>);

struct Shared {
    files: Files,
    index: Index,
    masker: Masker,
    /// Held while notes are embedded.
    embedding: tokio::sync::Mutex<()>,
}

impl Memory {
    pub(crate) fn open(
        state_dir: &Path,
        repository: &Repository,
        masker: Masker,
    ) -> Result<Self, Error> {
        Self::at(Self::folder(state_dir, repository)?, masker)
    }

    pub(crate) fn folder(state_dir: &Path, repository: &Repository) -> Result<PathBuf, Error> {
        Ok(state_dir.join("memory").join(folder_name(&repository_name(repository)?)))
    }

    fn at(folder: PathBuf, masker: Masker) -> Result<Self, Error> {
        let made = DirBuilder::new().recursive(true).mode(0o700).create(&folder);
        made.or_error(|| format!("cannot create {}", folder.display()))?;
        let (index, files) = (Index::new(&folder), Files::new(folder));
        files.welcome()?;
        Ok(Self(Arc::new(Shared { files, index, masker, embedding: Default::default() })))
    }

    /// A few notes, one per line: those about `topic`, then the highest ranked, since notes on how
    /// to build and test matter even when the topic does not mention them. May be empty.
    pub(crate) fn briefing(&self, topic: &str) -> Result<String, Error> {
        let Shared { files, index, masker, .. } = &*self.0;
        let mut notes = self.search(topic, BRIEFED_NOTES)?;
        notes.extend(index.weightiest(files, masker, today())?);
        Ok(self.listed(&index::first_distinct(notes, BRIEFED_NOTES)))
    }

    /// Both the result and the error are text for the model.
    pub(crate) fn recall(&self, recall: &Recall) -> Result<String, String> {
        let Shared { files, index, masker, .. } = &*self.0;
        match recall {
            Recall::Search { query } => self.search_keywords(query),
            Recall::Get { id } => {
                let id = id.trim().trim_matches(['[', ']']);
                let found = index.get(files, masker, id).map_err(unreadable)?.ok_or_else(|| {
                    format!("No note has this id. {} gives ids.", Tool::MemorySearch)
                })?;
                Ok(format!("[{}] ({}) {}", found.id, found.origin(), masker.mask(&found.text)))
            }
        }
    }

    fn search_keywords(&self, query: &str) -> Result<String, String> {
        Ok(self.search_result(&self.search(query, FOUND_NOTES).map_err(unreadable)?))
    }

    fn search_result(&self, found: &[Found]) -> String {
        if found.is_empty() { "No note has any of these words.".into() } else { self.listed(found) }
    }

    fn search(&self, query: &str, most: usize) -> Result<Vec<Found>, Error> {
        self.0.index.search(&self.0.files, &self.0.masker, query, most, today())
    }

    fn listed(&self, notes: &[Found]) -> String {
        let line = |found: &Found| {
            let text = one_line(&self.0.masker.mask(&found.text));
            format!("- [{}] ({}) {}", found.id, found.origin(), clip(&text, LISTED_CHARS))
        };
        notes.iter().map(line).collect::<Vec<_>>().join("\n")
    }
}

fn unreadable(error: Error) -> String {
    tracing::warn!("{error}");
    format!("The memory cannot be read, so go on without it: {error}")
}

/// A readable label, and a hash that tells repositories apart.
fn folder_name(repository: &str) -> String {
    let last = repository.trim_end_matches("/.git").rsplit('/').next().unwrap_or_default();
    let plain = |c: char| if c.is_ascii_alphanumeric() { c } else { '-' };
    let label: String = last.chars().take(40).map(plain).collect();
    format!(
        "{}-{:.12}",
        label.trim_matches('-'),
        blake3::hash(repository.as_bytes()).to_hex().as_str()
    )
}

fn today() -> Date {
    TimeZone::UTC.to_datetime(Timestamp::now()).date()
}

fn days_between(earlier: Date, later: Date) -> i64 {
    later.duration_since(earlier).as_hours() / 24
}
