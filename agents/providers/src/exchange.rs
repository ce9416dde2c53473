//! One request and its result, in the same form for every API.

use std::time::Duration;

use orch_agents::effort::Effort;
use orch_agents::message::{AssistantTurn, Message, Stop, ToolSpec};
use orch_agents::usage::Charge;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug)]
pub struct Request<'a> {
    pub system: &'a str,
    pub tools: &'a [ToolSpec],
    pub messages: &'a [Message],
    /// How many leading messages the other sessions of its task send too.
    pub shared_messages: usize,
    pub effort: Option<Effort>,
    /// Sent in a header, never in the body.
    pub session_id: &'a str,
    pub purpose: Purpose,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Purpose {
    Turn,
    Compaction,
    Memory,
}

impl Purpose {
    pub fn name(self) -> &'static str {
        match self {
            Self::Turn => "turn",
            Self::Compaction => "compaction",
            Self::Memory => "memory",
        }
    }
}

/// The charge is separate from the result: a fault can cost money, and a reply can lack usage.
#[derive(Clone, Debug, PartialEq)]
pub struct Exchange {
    pub charge: Charge,
    pub result: Result<Reply, Fault>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Reply {
    /// Each call has an id that no other call in it, or in the request, has.
    pub turn: AssistantTurn,
    pub stop: Stop,
    /// As the server sent it. Only a forwarded request or a probe has it.
    pub raw: Option<RawReply>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct RawReply {
    /// The name and data of each server-sent event.
    pub events: Vec<(Option<String>, String)>,
    /// The body of a reply that was not streamed.
    pub whole: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Fault {
    #[error("the request was cancelled")]
    Cancelled,
    #[error("{message}")]
    RateLimited { retry_after: Option<Duration>, message: String },
    /// No connection, or an error on the provider's side.
    #[error("{message}")]
    Unavailable { retry_after: Option<Duration>, message: String },
    /// The reply was cut, stalled or unreadable, or held an error.
    #[error("{message}")]
    Broken { message: String },
    /// The request is too large for the model's window or for the server.
    #[error("{message}")]
    Overflow { message: String },
    /// Replayed reasoning was not accepted; try again without the turns' `native`.
    #[error("{message}")]
    StaleReasoning { message: String },
    /// This request is invalid, and would be again.
    #[error("{message}")]
    Rejected { message: String },
    /// A safety system stopped this request, so it must not be sent again.
    #[error("{message}")]
    Blocked { message: String },
    /// A 403, which may come from a firewall and concern only this request.
    #[error("{message}")]
    Forbidden { message: String },
    /// No request will succeed until a person acts: the key, credit, model or certificate.
    #[error("{message}")]
    Refused { message: String },
}

impl Exchange {
    /// A fault that is known to have cost nothing.
    pub(super) fn free(fault: Fault) -> Self {
        Self { charge: Charge::Free, result: Err(fault) }
    }

    /// A fault after the request was sent, with unknown usage.
    pub(super) fn lost(fault: Fault) -> Self {
        Self { charge: Charge::unknown(), result: Err(fault) }
    }
}
