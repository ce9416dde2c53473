//! Tool errors. Messages for the model say what the next call needs.

use std::io;
use std::path::Path;

use orch_process::machine::is_machine_fault;

use crate::permissions::Denial;
use crate::web::WebError;

#[derive(Debug, thiserror::Error)]
pub(super) enum ToolError {
    /// The call itself is wrong, whatever the files hold.
    #[error("{0}")]
    Malformed(String),
    #[error("{0}")]
    Denied(String),
    #[error("{0}")]
    Failed(String),
    /// Such as a full disk. The message is for the person who runs the workflow.
    #[error("{0}")]
    Machine(String),
}

impl ToolError {
    pub(super) fn io(action: &str, path: &Path, error: impl Into<io::Error>) -> Self {
        let (path, error) = (shown(path), error.into().to_string());
        match is_machine_fault(&error) {
            true => Self::Machine(format!("cannot {action} `{path}` in a worktree: {error}")),
            false => Self::Failed(format!("Cannot {action} `{path}`: {error}.")),
        }
    }

    pub(super) fn cancelled() -> Self {
        Self::Failed("The call was cancelled.".to_owned())
    }
}

impl From<Denial> for ToolError {
    fn from(denial: Denial) -> Self {
        Self::Denied(denial.to_string())
    }
}

impl From<WebError> for ToolError {
    fn from(error: WebError) -> Self {
        match error {
            WebError::Denied(text) => Self::Denied(text),
            WebError::Failed(text) => Self::Failed(text),
        }
    }
}

/// A repository path on one line, with `.` for the root.
pub(super) fn shown(path: &Path) -> String {
    match path.to_string_lossy() {
        text if text.is_empty() => ".".to_owned(),
        text if text.contains(char::is_control) => text.escape_debug().to_string(),
        text => text.into_owned(),
    }
}
