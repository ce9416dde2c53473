//! A Responses reply, from its events.
//!
//! Only finished items count: a delta adds nothing that they lack, and reasoning is encrypted in
//! full only once its item is done.

use orch_agents::message::{Stop, ToolCall};
use orch_agents::provider::Dialect;
use serde_json::{Value, json};

use super::NATIVE;
use crate::billing::Usage;
use crate::errors::ApiError;
use crate::history::is_object;
use crate::json::{arguments_text, elements, into_objects, take, text};
use crate::wire::{Assembler, PartialReply, Progress};

pub(super) struct Events {
    dialect: Dialect,
    output_limit: u32,
    items: Vec<Value>,
    usage: Option<Usage>,
    stop: Option<Stop>,
}

impl Events {
    pub(super) fn new(dialect: Dialect, output_limit: u32) -> Self {
        Self { dialect, output_limit, items: Vec::new(), usage: None, stop: None }
    }

    fn end(&mut self, status: &str, mut response: Value) -> Result<Progress, ApiError> {
        self.usage = Usage::inclusive(&response["usage"], "input_tokens", "output_tokens");
        if let Some(usage) = &mut self.usage {
            usage.service_tier = response["service_tier"].as_str().map(Into::into);
        }
        if let Some(error) = ApiError::within(&response) {
            return Err(error);
        }
        // An item that the limit cut short may never have been announced as done.
        let listed = into_objects(take(&mut response, "output"));
        if listed.len() > self.items.len() {
            self.items = listed;
        }
        let status = response["status"].as_str().unwrap_or(status);
        self.stop = Some(match (status, text(&response["incomplete_details"]["reason"])) {
            ("completed", _) => Stop::Done,
            ("incomplete", "content_filter") => Stop::Refused,
            ("incomplete", _) => Stop::Truncated,
            ("failed", _) => return Ok(Progress::Failed),
            _ => return Err(ApiError::from_text(&format!("the reply ended as `{status}`"))),
        });
        Ok(Progress::End)
    }

    /// llama.cpp calls a reply completed even when the limit cut it.
    fn was_cut_silently(&self, calls: &[ToolCall]) -> bool {
        let limit = u64::from(self.output_limit);
        matches!(self.dialect, Dialect::Compatible | Dialect::Ollama)
            && self.usage.as_ref().is_some_and(|usage| usage.tokens.output >= limit)
            && calls.last().is_none_or(|call| !is_object(&call.arguments))
    }
}

impl Assembler for Events {
    fn event(&mut self, mut event: Value) -> Result<Progress, ApiError> {
        if let Some(error) = ApiError::within(&event) {
            return Err(error);
        }
        let kind = take(&mut event, "type");
        match text(&kind).strip_prefix("response.") {
            Some(status @ ("completed" | "incomplete" | "failed" | "cancelled")) => {
                self.end(status, take(&mut event, "response"))
            }
            Some("output_item.done") => {
                self.items.extend(Some(take(&mut event, "item")).filter(Value::is_object));
                Ok(Progress::Output)
            }
            None | Some("created" | "queued" | "in_progress") => Ok(Progress::Waiting),
            Some(_) => Ok(Progress::Output),
        }
    }

    fn whole(&mut self, body: Value) -> Result<Progress, ApiError> {
        self.end("unknown", body)
    }

    fn usage(&self) -> Option<Usage> {
        self.usage.clone()
    }

    fn finish(mut self: Box<Self>) -> Option<PartialReply> {
        let mut stop = self.stop?;
        let (mut texts, mut calls) = (Vec::new(), Vec::new());
        for item in &mut self.items {
            if item["type"] == "function_call" {
                let arguments = arguments_text(take(item, "arguments"));
                let (id, name) = (text(&item["call_id"]).into(), text(&item["name"]).into());
                calls.push(ToolCall { id, name, arguments });
            } else if item["type"] == "custom_tool_call" {
                let [id, name, arguments] =
                    ["call_id", "name", "input"].map(|field| text(&item[field]).to_owned());
                calls.push(ToolCall { id, name, arguments });
            } else if item["type"] == "message" {
                let parts = elements(&item["content"]);
                if parts.iter().any(|part| part["type"] == "refusal") {
                    stop = Stop::Refused;
                }
                let words = parts.iter().flat_map(|part| [&part["text"], &part["refusal"]]);
                texts.push(words.map(text).collect::<String>());
            }
        }
        if stop == Stop::Done && self.was_cut_silently(&calls) {
            stop = Stop::Truncated;
        }
        Some(PartialReply {
            text: texts.join("\n\n"),
            calls,
            wire: json!({NATIVE: self.items}),
            stop,
        })
    }
}
