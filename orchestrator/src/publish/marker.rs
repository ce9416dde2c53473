//! The hidden lines by which orch recognizes what it has posted. Later releases must still be able
//! to read them.
//!
//! In a comment a marker counts only at the start, where no quoted text can be.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use orch_base::git::CommitId;
use orch_core::threads::Tracked;
use serde::{Deserialize, Serialize};
use serde_json::json;

const END: &str = "<!-- orch:end -->";

pub(super) fn finding(fingerprint: &str) -> String {
    format!("<!-- orch:finding {fingerprint} -->")
}

pub(super) fn fingerprint_in(comment: &str) -> Option<&str> {
    words(comment, "<!-- orch:finding ")
}

/// Takes the place of [`finding`], so that the thread no longer counts if the finding returns.
pub(super) fn fixed(fingerprint: &str) -> String {
    format!("<!-- orch:fixed {fingerprint} -->")
}

/// Whether a comment starts with any of orch's markers, whoever wrote it.
pub(super) fn starts(comment: &str) -> bool {
    comment.starts_with("<!-- orch:")
}

/// What a summary stores in its second line for the review of the next push.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Record {
    pub(super) workflow: String,
    pub(super) findings: Vec<Tracked>,
}

impl Record {
    const START: &str = "<!-- orch:record ";

    /// In about `limit` bytes, without the last findings if they do not fit.
    pub(super) fn line(mut self, limit: usize) -> String {
        let mut room = limit / 4 * 3;
        self.findings.retain(|it| {
            room = room.saturating_sub(json!(it).to_string().len() + 1);
            room > 0
        });
        format!("{}{} -->", Self::START, STANDARD.encode(json!(self).to_string()))
    }

    /// `None` for a summary of an earlier release, or one that was edited.
    pub(super) fn of(summary: &str) -> Option<Self> {
        let encoded = words(summary.split_once('\n')?.1, Self::START)?;
        serde_json::from_slice(&STANDARD.decode(encoded).ok()?).ok()
    }
}

/// `commit` is the request's head if that is what the run saw, and else the run's base.
pub(super) fn summary(key: &str, commit: &CommitId) -> String {
    format!("{}{commit} -->", summary_start(key))
}

/// The commit of a summary with this key.
pub(super) fn summarized_in<'a>(comment: &'a str, key: &str) -> Option<&'a str> {
    words(comment, &summary_start(key))
}

fn summary_start(key: &str) -> String {
    format!("<!-- orch:summary {} ", &blake3::hash(key.as_bytes()).to_hex()[..16])
}

fn words<'a>(text: &'a str, start: &str) -> Option<&'a str> {
    text.lines().next()?.strip_prefix(start)?.strip_suffix(" -->")
}

/// Orch's part of a request's description. People may write around it.
pub(super) struct Section<'a> {
    pub(super) run: &'a str,
    /// Where orch left the branch.
    pub(super) commit: &'a str,
    before: &'a str,
    after: &'a str,
}

impl<'a> Section<'a> {
    const START: &'static str = "<!-- orch:branch ";

    pub(super) fn around(text: &str, run: &str, commit: &CommitId) -> String {
        format!("{}{run} {commit} -->\n{}\n\n{END}", Self::START, text.trim_end())
    }

    pub(super) fn find(description: &'a str) -> Option<Self> {
        let (before, own) = description.split_at(description.find(Self::START)?);
        let (run, commit) = words(own, Self::START)?.split_once(' ')?;
        let after = own.rsplit_once(END).map_or("", |(_, after)| after);
        Some(Self { run, commit, before, after })
    }

    /// The whole description, with `section` in this one's place.
    pub(super) fn replaced_by(&self, section: &str) -> String {
        format!("{}{section}{}", self.before, self.after)
    }
}
