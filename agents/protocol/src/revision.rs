//! What a worker is told of a session that goes on after `orch retry` or `--onto`.

use orch_base::git::CommitId;
use serde::{Deserialize, Serialize};

use crate::outcome::Conclusion;

/// The step that records a revision, with the files as they are on the revision's start.
pub const REVISED: &str = "revised";
/// The step from which the work is done again, with all of its attempts.
pub const REDO: &str = "redo";

/// It is passed at every start of the session. The transcript says how much of it is done.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Revision {
    pub number: u32,
    /// The revision that asked for `result` and `redo`.
    pub since: u32,
    /// Where the session started before any revision.
    pub first_start: CommitId,
    /// Its last commit, for when its snapshots are gone.
    pub commit: Option<CommitId>,
    /// What the agent handed in. It is checked before any model is asked.
    pub result: Option<Conclusion>,
    /// Whether `result` had passed its checks.
    pub has_passed: bool,
    /// What a fresh conversation is told: at once, or if `result` fails its checks.
    pub redo: Option<String>,
}

/// The `data` of both steps.
#[derive(Debug, Serialize, Deserialize)]
pub struct Mark {
    pub number: u32,
    pub start: CommitId,
}
