//! What goes back to the program: the provider's reply, or an error in its API's format.

use std::collections::BTreeSet;

use orch_agents::provider::Api;
use reqwest::StatusCode;
use serde_json::{Value, json};

use crate::RawReply;
use crate::json::text;

/// Why a request gets no reply. No status is one that programs retry.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("the key is not this task's token")]
    WrongToken,
    #[error("{0}")]
    UnknownPath(String),
    #[error("{0}")]
    Invalid(String),
    /// The prompt does not fit the model's window.
    #[error("prompt is too long: {0}")]
    Overflow(String),
    /// No further request of this task will be answered.
    #[error("{0}")]
    Stopped(String),
}

impl Refusal {
    pub fn status(&self) -> StatusCode {
        match self {
            Self::WrongToken => StatusCode::UNAUTHORIZED,
            Self::UnknownPath(_) => StatusCode::NOT_FOUND,
            Self::Invalid(_) | Self::Overflow(_) => StatusCode::BAD_REQUEST,
            Self::Stopped(_) => StatusCode::PAYMENT_REQUIRED,
        }
    }

    /// The error, in a form that clients of all three APIs read.
    pub fn body(&self) -> Value {
        let (kind, code) = match self {
            Self::WrongToken => ("authentication_error", "invalid_api_key"),
            Self::UnknownPath(_) => ("not_found_error", "unknown_url"),
            Self::Invalid(_) => ("invalid_request_error", "invalid_request"),
            Self::Overflow(_) => ("invalid_request_error", "context_length_exceeded"),
            Self::Stopped(_) => ("billing_error", "insufficient_quota"),
        };
        json!({"type": "error", "error": {"type": kind, "code": code, "message": self.to_string()}})
    }

    /// The same, for a response whose status has already been sent.
    pub fn within_reply(&self, api: Api, is_streamed: bool) -> RawReply {
        let mut body = self.body();
        if !is_streamed {
            return RawReply { events: Vec::new(), whole: Some(body.to_string()) };
        }
        if api == Api::OpenaiResponses {
            let response = json!({"status": "failed", "error": body["error"]});
            body = json!({"type": "response.failed", "response": response});
        }
        let name = (api != Api::OpenaiChat).then(|| text(&body["type"]).to_owned());
        RawReply { events: vec![(name, body.to_string())], whole: None }
    }
}

impl RawReply {
    pub fn into_body(self) -> String {
        let event = |(name, data): (Option<String>, String)| {
            let name = name.map(|name| format!("event: {name}\n")).unwrap_or_default();
            format!("{name}data: {}\n\n", data.replace('\n', "\ndata: "))
        };
        self.whole.unwrap_or_else(|| self.events.into_iter().map(event).collect())
    }

    /// Signed reasoning is valid only after the very messages that it was written for.
    pub fn without_reasoning(self) -> Self {
        let mut removed = BTreeSet::new();
        let events = self.events.into_iter().filter_map(|(name, data)| {
            let Ok(mut event) = data.parse::<Value>() else { return Some((name, data)) };
            let is_reasoning =
                is_reasoning(&event["content_block"]) || is_reasoning(&event["item"]);
            for field in ["index", "output_index"] {
                let Some(index) = event[field].as_u64() else { continue };
                removed.extend(is_reasoning.then_some(index));
                if removed.contains(&index) {
                    return None;
                }
                event[field] = (index - removed.range(..index).count() as u64).into();
            }
            Some((name, without_listed_reasoning(event)))
        });
        let whole = self.whole.map(|body| body.parse().map_or(body, without_listed_reasoning));
        Self { events: events.collect(), whole }
    }
}

pub(super) fn is_reasoning(block: &Value) -> bool {
    matches!(text(&block["type"]), "thinking" | "redacted_thinking" | "reasoning")
}

fn without_listed_reasoning(mut body: Value) -> String {
    for place in ["/content", "/output", "/response/output"] {
        if let Some(Value::Array(blocks)) = body.pointer_mut(place) {
            blocks.retain(|block| !is_reasoning(block));
        }
    }
    body.to_string()
}
