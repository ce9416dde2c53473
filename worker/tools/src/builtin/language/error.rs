//! Why a server gave no answer.

use crate::builtin::error::ToolError;
use crate::lsp::Fault;

pub(super) enum ServerError {
    Server(Fault),
    /// `max_running` of them serve other tasks.
    Busy,
    Slow,
    Tool(ToolError),
}

impl From<Fault> for ServerError {
    fn from(fault: Fault) -> Self {
        Self::Server(fault)
    }
}

impl From<ToolError> for ServerError {
    fn from(error: ToolError) -> Self {
        Self::Tool(error)
    }
}
