//! Another program's request to a model, checked and adjusted so that a reservation bounds its bill.
//!
//! All else in it goes to the provider as the program wrote it.

mod extra_charges;
mod meter;
mod replies;
#[cfg(test)]
mod tests;

use orch_agents::message::ToolResult;
use orch_agents::model::Model;
use orch_agents::provider::Api;
use reqwest::header::HeaderMap;
use serde_json::{Value, json};

pub use self::meter::{Measured, PromptMeter};
pub use self::replies::Refusal;
use self::replies::is_reasoning;
use crate::json::{elements, take, text};
use crate::wire::pin_price;

const LIMIT_FIELDS: [&str; 3] = ["max_completion_tokens", "max_output_tokens", "max_tokens"];
/// Anthropic refuses a smaller `thinking.budget_tokens`.
const LEAST_THINKING: u64 = 1_024;

/// The starts of the names of the headers that go on to the provider. None can hold a key, or
/// choose an account or an encoding.
#[rustfmt::skip]
const PASSED_HEADERS: &[&str] = &[
    "anthropic-beta", "anthropic-version", "openai-beta", "user-agent", "originator", "session-id",
    "thread-id", "x-app", "x-claude-code-", "x-client-request-id", "x-codex-", "x-openai-internal-",
];

#[derive(Clone, Debug)]
pub struct Forwarded {
    api: Api,
    /// An object with a `model`.
    body: Value,
    headers: HeaderMap,
    is_beta: bool,
}

/// A request that lacks only its output limit, and what depends on that.
pub(crate) struct Adjusted {
    pub body: Value,
    pub headers: HeaderMap,
    pub extras: Extras,
}

#[derive(Debug)]
pub(crate) struct Extras {
    pub query: Option<&'static str>,
    /// The `thinking` of a Messages request, if it has a budget.
    thinking: Option<Value>,
}

/// The path of an API's one endpoint, below its version.
pub fn path_of(api: Api) -> &'static str {
    match api {
        Api::AnthropicMessages => "/messages",
        Api::OpenaiResponses => "/responses",
        Api::OpenaiChat | Api::Script => "/chat/completions",
    }
}

impl Forwarded {
    pub fn parse(
        api: Api,
        query: Option<&str>,
        headers: &HeaderMap,
        body: &[u8],
    ) -> Result<Self, Refusal> {
        let body: Value = serde_json::from_slice(body)
            .map_err(|error| Refusal::Invalid(format!("the body is not plain JSON: {error}")))?;
        if !body["model"].is_string() {
            return Err(Refusal::Invalid("the request names no `model`".into()));
        }
        if let Some(what) = extra_charges::find(&body) {
            return Err(Refusal::Invalid(format!(
                "orch does not forward {what}, because the provider could bill more for it than \
                 the cap has reserved; turn it off in the engine's settings"
            )));
        }
        let passed = headers
            .iter()
            .filter(|(name, _)| PASSED_HEADERS.iter().any(|it| name.as_str().starts_with(it)));
        let headers = passed.map(|(name, value)| (name.clone(), value.clone())).collect();
        Ok(Self { api, body, headers, is_beta: query == Some("beta=true") })
    }

    /// The model's name at its provider.
    pub fn model(&self) -> &str {
        text(&self.body["model"])
    }

    pub fn is_streamed(&self) -> bool {
        self.body["stream"] == true
    }

    pub fn output_limit(&self) -> Option<u32> {
        let limit = LIMIT_FIELDS.iter().find_map(|field| self.body[field].as_u64())?;
        Some(u32::try_from(limit).unwrap_or(u32::MAX).max(1))
    }

    /// Equal for requests that begin with the same tools, and so can share a prompt cache.
    pub fn prefix(&self) -> Option<blake3::Hash> {
        let places = [&self.body["tools"], &self.body["input"][0]["tools"]];
        let tools = places.into_iter().find(|tools| !elements(tools).is_empty())?;
        Some(blake3::hash(tools.to_string().as_bytes()))
    }

    /// Whether any string in it is exactly `word`, such as a call's id or a tool's name.
    pub fn has_string(&self, word: &str) -> bool {
        nodes(&self.body).any(|node| node == word)
    }

    /// Its strings, without those that are encoded and must arrive unchanged.
    pub fn texts_mut(&mut self) -> impl Iterator<Item = &mut String> {
        const ENCODED: [&str; 5] =
            ["signature", "thought_signature", "encrypted_content", "data", "image_url"];
        let mut pending = vec![&mut self.body];
        std::iter::from_fn(move || {
            loop {
                match pending.pop()? {
                    Value::String(text) => return Some(text),
                    Value::Array(items) => pending.extend(items),
                    Value::Object(fields) => {
                        let plain =
                            fields.iter_mut().filter(|(name, _)| !ENCODED.contains(&name.as_str()));
                        pending.extend(plain.map(|(_, value)| value));
                    }
                    _ => {}
                }
            }
        })
    }

    /// The text of the result that it holds for a tool call.
    pub fn result_of(&self, call_id: &str) -> Option<ToolResult> {
        let (id_field, content_field) = match self.api {
            Api::AnthropicMessages => ("tool_use_id", "content"),
            Api::OpenaiResponses => ("call_id", "output"),
            Api::OpenaiChat | Api::Script => ("tool_call_id", "content"),
        };
        let result = nodes(&self.body)
            .find(|node| node[id_field] == call_id && !text(&node["type"]).ends_with("_call"))?;
        let content = &result[content_field];
        let parts = elements(content).iter().map(|part| part["text"].as_str().unwrap_or("[image]"));
        let text = content.as_str().into_iter().chain(parts).collect::<Vec<_>>().join("\n");
        let is_error = result["is_error"] == true;
        Some(ToolResult { call_id: call_id.into(), text, is_error, images: Vec::new() })
    }

    /// The length of each image's data or address.
    pub(crate) fn images(&self) -> Vec<usize> {
        images_in(&self.body).collect()
    }

    /// The same request for another model of its API, which could not read this one's reasoning.
    pub(crate) fn for_model(&self, model: &Model) -> Self {
        let mut other = self.clone();
        other.body["model"] = model.id.name().into();
        let drop_reasoning = |list: Option<&mut Value>| {
            list.and_then(Value::as_array_mut)
                .into_iter()
                .for_each(|it| it.retain(|block| !is_reasoning(block)));
        };
        drop_reasoning(other.body.get_mut("input"));
        let messages = other.body.get_mut("messages").and_then(Value::as_array_mut);
        messages
            .into_iter()
            .flatten()
            .for_each(|message| drop_reasoning(message.get_mut("content")));
        other
    }

    pub(crate) fn adjust(mut self, model: &Model) -> Adjusted {
        let is_streamed = self.is_streamed();
        let body = &mut self.body;
        for field in LIMIT_FIELDS.iter().chain(&["service_tier"]) {
            take(body, field);
        }
        pin_price(model, body);
        drop_cache_lifetimes(body);
        match self.api {
            Api::OpenaiChat if is_streamed => {
                body["stream_options"] = json!({"include_usage": true})
            }
            Api::OpenaiResponses => body["store"] = json!(false),
            _ => {}
        }
        let thinking = body["thinking"]["budget_tokens"].is_u64().then(|| take(body, "thinking"));
        let extras = Extras { query: self.is_beta.then_some("beta=true"), thinking };
        Adjusted { body: self.body, headers: self.headers, extras }
    }
}

impl Extras {
    /// The field to append to the body. The budget for thinking must be below the output limit.
    pub(crate) fn thinking_within(&self, output_limit: u32) -> Option<String> {
        let mut thinking = self.thinking.clone()?;
        let budget = thinking["budget_tokens"].as_u64()?.min(output_limit.checked_sub(1)?.into());
        thinking["budget_tokens"] = budget.into();
        (budget >= LEAST_THINKING).then(|| format!(",\"thinking\":{thinking}"))
    }
}

/// A longer lifetime has a higher rate than reservations assume.
fn drop_cache_lifetimes(body: &mut Value) {
    for_each_block(body, &mut |block| {
        block.get_mut("cache_control").map(|marker| take(marker, "ttl"));
    });
}

/// Visits the places that can hold a cache marker, and no tool's arguments or schema.
fn for_each_block(block: &mut Value, visit: &mut impl FnMut(&mut Value)) {
    visit(block);
    for field in ["system", "tools", "messages", "content"] {
        for inner in block.get_mut(field).and_then(Value::as_array_mut).into_iter().flatten() {
            for_each_block(inner, visit);
        }
    }
}

/// `value` and all that is below it.
fn nodes(value: &Value) -> impl Iterator<Item = &Value> {
    let mut pending = vec![value];
    std::iter::from_fn(move || {
        let node = pending.pop()?;
        pending.extend(elements(node));
        pending.extend(node.as_object().into_iter().flat_map(|fields| fields.values()));
        Some(node)
    })
}

/// `block` and the messages and content blocks below it, without any tool's arguments or schema.
fn blocks(block: &Value) -> impl Iterator<Item = &Value> {
    let mut pending = vec![block];
    std::iter::from_fn(move || {
        let block = pending.pop()?;
        let fields = ["system", "messages", "content", "output"];
        pending.extend(fields.iter().flat_map(|field| elements(&block[field])));
        // In a Messages block, `input` holds a tool's arguments.
        pending.extend(elements(&block["input"]).iter().filter(|_| block["type"].is_null()));
        Some(block)
    })
}

fn images_in(block: &Value) -> impl Iterator<Item = usize> {
    blocks(block).filter_map(|block| match text(&block["type"]) {
        "image" => Some(text(&block["source"]["data"]).len()),
        "image_url" => Some(text(&block["image_url"]["url"]).len()),
        "input_image" => Some(text(&block["image_url"]).len()),
        _ => None,
    })
}
