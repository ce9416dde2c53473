//! Why a task did not succeed. The kinds are part of the JSON result: add to them, never rename.

use std::fmt;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct Failure {
    pub kind: FailureKind,
    /// The cause and, where there is one, the next step.
    pub message: String,
}

impl Failure {
    pub fn new(kind: FailureKind, message: impl fmt::Display) -> Self {
        Self { kind, message: message.to_string() }
    }

    pub fn cancelled() -> Self {
        Self::new(FailureKind::Cancelled, "the task was cancelled")
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FailureKind {
    /// The agent submitted `blocked: true`.
    Blocked,
    /// A `run` command exited with an error.
    CommandFailed,
    /// The result does not match the task's `output`.
    InvalidOutput,
    /// Too many replies in a row were empty, truncated or malformed.
    BadReply,
    /// The model kept repeating one call after a warning.
    Stuck,
    /// The model or its provider's filter declined the task.
    ModelRefused,
    MaxTurns,
    /// The conversation outgrew the window and could not be compacted.
    Context,
    /// One request kept failing, or the provider rejected it as invalid.
    Provider,
    /// The task's own `timeout` passed.
    Timeout,
    /// A template or `for_each` could not be evaluated.
    Template,
    /// The task's needs ended on diverged commits, or `from` names no commit.
    NoStartingCommit,
    /// Git, the worktree or the sandbox failed.
    Workspace,
    /// `verify` failed on the last attempt.
    Verify,
    /// The last attempt changed a file outside the task's `paths`.
    OutOfScope,
    /// `workspace.setup` failed.
    Setup,
    /// A merge rejected an item, or could not begin.
    Merge,
    /// A hook blocked it.
    Hook,
    /// A crash interrupted a `run` command that can act outside its worktree.
    OutcomeUnknown,
    /// An engine's program is missing, crashed or broke its protocol.
    Engine,

    /// The run's budget could not pay for it.
    Budget,
    /// The task's own budget could not pay for it.
    TaskBudget,
    /// `--sample` left it for later.
    Sample,

    /// Its `if`, or that of a need, was false.
    Condition,
    /// A task that it needs did not succeed.
    Dependency,
    /// A resume changed the fan-out, and this item is no longer part of it.
    Superseded,

    /// A signal or `orch cancel` stopped it.
    Cancelled,
    /// Its lead cancelled it, or ended before it did.
    Dismissed,
    /// `max_failures` stopped it.
    MaxFailures,
    /// The run's `timeout` stopped it.
    RunTimeout,
    /// A provider refused permanently, or stayed down, which stopped the run.
    ProviderRefused,
    /// A merge's `verify` cannot run on any files, which stopped the run.
    CannotVerify,
    /// Orch could not write its state, which stopped the run.
    Storage,
    /// Orch is still working on it, or was killed while it was.
    Unfinished,
}
