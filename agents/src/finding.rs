//! What a task with `output: findings` submits.

use std::fmt;

pub use orch_base::diff::Side;
use serde::{Deserialize, Serialize};

/// A task's output, once each finding has been checked against its file.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Findings {
    pub findings: Vec<Finding>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unplaced: Vec<Unplaced>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub refuted: Vec<Refutation>,
    /// The ids of other tasks' findings that stand. Orch replaces each that it knows by the finding.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub confirmed: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub duplicates: Vec<Duplicate>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Finding {
    pub path: String,
    /// The version of the file that the lines are counted in.
    #[serde(default)]
    pub side: Side,
    /// Counted from 1.
    pub line: u32,
    #[serde(default)]
    pub end_line: Option<u32>,
    /// The code at that line. Empty for a finding about the whole file.
    pub quote: String,
    pub severity: Severity,
    pub title: String,
    pub body: String,
    /// The replacement for the whole lines from `line` to `end_line`.
    #[serde(default)]
    pub suggestion: Option<String>,
    /// The id of the finding of an earlier push that the reviewer takes it for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub same_as: Option<String>,
    /// The hunk around its lines. Orch sets this and `ignore`, whatever was submitted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hunk: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ignore: Option<Ignore>,
}

/// An `orch:ignore` comment on a finding's lines.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ignore {
    /// Without one, the comment dismisses nothing.
    pub reason: String,
    /// Whether the change under review adds the comment.
    pub is_added: bool,
}

/// A finding whose quote is not in its file.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Unplaced {
    pub path: String,
    pub severity: Severity,
    pub title: String,
    pub body: String,
    pub reason: String,
}

/// Says why another task's finding is false.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Refutation {
    pub id: String,
    pub reason: String,
}

/// Says that two findings of other tasks are one fault.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Duplicate {
    pub id: String,
    pub of: String,
}

impl Findings {
    pub fn unplaced_count(&self) -> u32 {
        self.unplaced.len().try_into().unwrap_or(u32::MAX)
    }
}

impl Finding {
    pub fn last_line(&self) -> u32 {
        self.end_line.unwrap_or(self.line).max(self.line)
    }

    pub fn overlaps(&self, other: &Self) -> bool {
        (&self.path, self.side, self.is_whole_file())
            == (&other.path, other.side, other.is_whole_file())
            && self.line <= other.last_line()
            && other.line <= self.last_line()
    }

    pub fn is_whole_file(&self) -> bool {
        self.quote.trim().is_empty()
    }

    /// Such as `src/a.rs`, `src/a.rs:3-5` or `src/a.rs:3 (removed)`.
    pub fn place(&self) -> String {
        let lines = match (self.line, self.last_line()) {
            _ if self.is_whole_file() => String::new(),
            (first, last) if first == last => format!(":{first}"),
            (first, last) => format!(":{first}-{last}"),
        };
        format!("{}{lines}{}", self.path, if self.side == Side::Old { " (removed)" } else { "" })
    }
}

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    #[default]
    Low,
    Medium,
    High,
    Critical,
}

impl Severity {
    pub const EVERY: [Self; 4] = [Self::Low, Self::Medium, Self::High, Self::Critical];

    pub fn name(self) -> &'static str {
        match self {
            Self::Low => "low",
            Self::Medium => "medium",
            Self::High => "high",
            Self::Critical => "critical",
        }
    }
}

impl fmt::Display for Severity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}
