//! The status of an item or a run, and the exit codes.

use std::fmt;

use orch_agents::failure::{Failure, FailureKind};
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    Succeeded,
    Failed,
    Unfunded,
    Cancelled,
    Skipped,
    /// Seen only while the run is live, like `Pending`.
    Running,
    Pending,
}

impl Status {
    pub fn after(failure: Option<&Failure>) -> Self {
        failure.map_or(Self::Succeeded, |failure| Self::of(failure.kind))
    }

    pub fn of(kind: FailureKind) -> Self {
        use FailureKind::*;
        match kind {
            Blocked | CommandFailed | InvalidOutput | BadReply | Stuck | ModelRefused
            | MaxTurns | Context | Provider | Timeout | Template | NoStartingCommit | Workspace
            | Verify | OutOfScope | Setup | Merge | Hook | OutcomeUnknown | Engine => Self::Failed,
            Budget | TaskBudget | Sample => Self::Unfunded,
            Condition | Dependency | Superseded => Self::Skipped,
            Cancelled | Dismissed | MaxFailures | RunTimeout | ProviderRefused | CannotVerify
            | Storage | Unfinished => Self::Cancelled,
        }
    }
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Succeeded => "succeeded",
            Self::Failed => "failed",
            Self::Unfunded => "unfunded",
            Self::Cancelled => "cancelled",
            Self::Skipped => "skipped",
            Self::Running => "running",
            Self::Pending => "pending",
        })
    }
}

/// The process's exit codes. They are public: add to them, never renumber.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Exit {
    Success = 0,
    Failed = 1,
    /// Bad workflow, flags or set-up. Nothing was spent.
    Usage = 2,
    Unfunded = 3,
    /// Every task succeeded, and there are findings at or above `--fail-on`.
    Findings = 4,
    HungUp = 129,
    Interrupted = 130,
    Terminated = 143,
}

impl Exit {
    pub fn status(self) -> Status {
        match self {
            Self::Success | Self::Findings => Status::Succeeded,
            Self::Failed | Self::Usage => Status::Failed,
            Self::Unfunded => Status::Unfunded,
            Self::HungUp | Self::Interrupted | Self::Terminated => Status::Cancelled,
        }
    }
}

/// A signal that cancels a run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StopSignal {
    Hangup,
    Interrupt,
    Terminate,
}

impl StopSignal {
    pub fn exit(self) -> Exit {
        match self {
            Self::Hangup => Exit::HungUp,
            Self::Interrupt => Exit::Interrupted,
            Self::Terminate => Exit::Terminated,
        }
    }

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Hangup => "SIGHUP",
            Self::Interrupt => "SIGINT",
            Self::Terminate => "SIGTERM",
        }
    }
}
