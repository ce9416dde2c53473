//! What a review knows of its request before it starts. `orch threads` prints it as JSON.

use std::collections::BTreeMap;
use std::fmt;

use orch_agents::finding::{Finding, Ignore, Severity, Side};
use orch_base::text::clip;
use serde::{Deserialize, Serialize};

const LONGEST_QUOTE: usize = 200;
const LONGEST_TITLE: usize = 120;

/// Every text in it is untrusted.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Threads {
    pub title: String,
    pub description: String,
    pub findings: Vec<Tracked>,
    /// By fingerprint.
    pub dismissals: BTreeMap<String, Dismissal>,
}

/// A finding of an earlier push. The summary comment stores these, so later releases must still be
/// able to read them.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tracked {
    pub fingerprint: String,
    pub path: String,
    pub side: Side,
    pub line: u32,
    pub quote: String,
    pub severity: Severity,
    pub title: String,
    /// The commit at which it was first reported.
    pub found_at: String,
    /// The commit at which it was no longer reported.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fixed_at: Option<String>,
}

impl Tracked {
    pub(crate) fn of(
        it: &Finding,
        fingerprint: String,
        found_at: String,
        fixed_at: Option<String>,
    ) -> Self {
        let Finding { side, line, severity, .. } = *it;
        let (quote, title) =
            (it.quote.chars().take(LONGEST_QUOTE).collect(), clip(&it.title, LONGEST_TITLE));
        Self {
            fingerprint,
            path: it.path.clone(),
            side,
            line,
            quote,
            severity,
            title,
            found_at,
            fixed_at,
        }
    }

    /// What a reviewer calls it in `same_as`.
    pub(crate) fn id(&self) -> &str {
        self.fingerprint.get(..8).unwrap_or(&self.fingerprint)
    }

    pub(crate) fn finding(&self) -> Finding {
        let Self { path, side, line, quote, severity, title, .. } = self.clone();
        Finding { path, side, line, quote, severity, title, ..Finding::default() }
    }
}

/// Why a finding does not fail the gate.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Dismissal {
    /// An `orch:ignore` comment in the code.
    Marker {
        reason: String,
        is_added: bool,
    },
    Resolved {
        by: String,
    },
    Answered {
        by: String,
        reason: String,
    },
}

impl Dismissal {
    pub(crate) fn of_marker(Ignore { reason, is_added }: &Ignore) -> Option<Self> {
        (!reason.is_empty()).then(|| Self::Marker { reason: reason.clone(), is_added: *is_added })
    }

    pub(crate) fn reason_mut(&mut self) -> Option<&mut String> {
        match self {
            Self::Marker { reason, .. } | Self::Answered { reason, .. } => Some(reason),
            Self::Resolved { .. } => None,
        }
    }

    /// Whether the change under review dismisses its own finding.
    pub fn is_added(&self) -> bool {
        matches!(self, Self::Marker { is_added: true, .. })
    }
}

impl fmt::Display for Dismissal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Marker { reason, is_added: true } => {
                write!(f, "an `orch:ignore` that this change adds: {reason}")
            }
            Self::Marker { reason, .. } => write!(f, "`orch:ignore`: {reason}"),
            Self::Resolved { by } => write!(f, "resolved by {by}"),
            Self::Answered { by, reason } => write!(f, "answered by {by}: {reason}"),
        }
    }
}
