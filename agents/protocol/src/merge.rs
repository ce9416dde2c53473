//! What a merge is given, and what it reports.

use orch_base::git::CommitId;
use serde::{Deserialize, Serialize};

use crate::transcript::Entry;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Group {
    pub branch: String,
    /// In item order, but each after the one whose commit it starts from.
    pub sources: Vec<Source>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Source {
    pub id: String,
    /// The change to merge is `start..commit`, which may span several commits.
    pub start: CommitId,
    pub commit: CommitId,
    pub summary: Option<String>,
    /// From the merge's `subject`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub subject: Option<String>,
    /// Names what its agent made, on whatever base that is.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub change_id: Option<String>,
    /// Its commit before any revision, by which its conflicts are recognized.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub origin: Option<CommitId>,
    /// If `start` combines other sources, their commits.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub needs: Vec<CommitId>,
}

impl Source {
    pub fn new(id: String, start: CommitId, commit: CommitId) -> Self {
        let (summary, subject, change_id, origin, needs) = Default::default();
        Self { id, start, commit, summary, subject, change_id, origin, needs }
    }

    /// The commits of the sources that it may build on.
    pub fn builds_on(&self) -> impl Iterator<Item = &CommitId> {
        [&self.start].into_iter().chain(&self.needs)
    }

    /// The key in an id such as `convert[src/a.js]`, which in a fan-out over files is the file.
    pub fn key(&self) -> Option<&str> {
        self.id.split_once('[')?.1.strip_suffix(']')
    }
}

/// A merge's `output`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct MergeOutput {
    pub branches: Vec<MergedBranch>,
    pub rejected: Vec<Rejection>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub flaky: Vec<Flake>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct MergedBranch {
    pub branch: String,
    /// Has passed `verify`.
    pub commit: CommitId,
    pub merged: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rejection {
    pub id: String,
    pub reason: String,
}

/// A commit that failed `verify` and then passed it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Flake {
    pub commit: CommitId,
    pub failure: String,
}

/// The trailer that names the item in each commit of a merge.
pub const TRAILER: &str = "Orch-Item:";
/// The trailer by which a newer base shows that it has taken in a change.
pub const CHANGE_TRAILER: &str = "Orch-Change:";
/// Opens the reason of an item that is rejected only because another is.
pub const BUILDS_ON: &str = "it builds on";

const SUBJECT_CHARS: usize = 72;

/// The subject and the body of a commit, from its item's summary.
pub fn split_summary<'a>(id: &str, summary: &'a str) -> (String, &'a str) {
    let summary = summary.trim();
    let (headline, rest) = summary.split_once('\n').unwrap_or((summary, ""));
    let headline = headline.trim_start_matches(['#', ' ']).trim_end().trim_end_matches('.');
    match headline.char_indices().nth(SUBJECT_CHARS) {
        _ if headline.is_empty() => (format!("Apply {id}"), rest.trim()),
        None => (headline.to_owned(), rest.trim()),
        Some(_) => (shorten(headline), summary),
    }
}

/// The first sentence if it fits a subject, else the words that do.
fn shorten(line: &str) -> String {
    let start: String = line.chars().take(SUBJECT_CHARS - "...".len()).collect();
    match start.split_once(". ") {
        Some((sentence, _)) if sentence.contains(' ') => sentence.to_owned(),
        _ => format!("{}...", start.rsplit_once(' ').map_or(&*start, |(words, _)| words)),
    }
}

/// The name of the merge's own steps in a transcript.
pub const STEP_NAME: &str = "merge";

/// The progress message of an entry, if it is a merge step.
pub fn news(entry: &Entry) -> Option<&str> {
    match entry {
        Entry::Step { name, text, .. } if name == STEP_NAME => Some(text),
        _ => None,
    }
}
