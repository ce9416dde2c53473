//! What a worker is told of a session that goes on after `orch retry` or `--onto`.

use orch_agents::failure::Failure;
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
    /// Whether a base has taken in its change. A conflict is then a later edit, which stands.
    #[serde(default)]
    pub has_landed: bool,
    /// Set if no agent may be set to work. It stands if the files conflict with the new start.
    #[serde(default)]
    pub last_failure: Option<Failure>,
    /// What a fresh conversation is told: at once, or if `result` fails its checks.
    pub redo: Option<String>,
}

/// The `data` of both steps.
#[derive(Debug, Serialize, Deserialize)]
pub struct Mark {
    pub number: u32,
    pub start: CommitId,
}
