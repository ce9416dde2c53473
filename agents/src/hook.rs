//! Hooks as a workflow states them.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::checkout::UntrustedCheckout;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Hook {
    pub event: HookEvent,
    pub run: String,
    /// A regular expression for the whole name of the tool, or else of the task.
    pub matcher: Option<String>,
    pub timeout: Duration,
    pub on_error: OnError,
    /// Set where the configuration comes from a trusted commit.
    #[serde(default)]
    pub untrusted_checkout: Option<UntrustedCheckout>,
}

/// What to do when a hook crashes or times out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum OnError {
    Deny,
    Continue,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum HookEvent {
    RunStart,
    RunEnd,
    TaskStart,
    TaskEnd,
    SessionStart,
    SessionEnd,
    SubagentStart,
    SubagentStop,
    PreToolUse,
    PostToolUse,
    PermissionDenied,
    PreCompact,
    PostCompact,
    Stop,
}

impl HookEvent {
    /// Whether it happens inside a conversation, and not around one.
    pub fn is_in_session(self) -> bool {
        use HookEvent::{RunEnd, RunStart, SubagentStart, SubagentStop, TaskEnd, TaskStart};
        !matches!(self, RunStart | RunEnd | TaskStart | TaskEnd | SubagentStart | SubagentStop)
    }
}
