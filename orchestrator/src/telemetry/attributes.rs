//! Attributes, with the names of OpenTelemetry's conventions for generative AI.

use opentelemetry::KeyValue;
use orch_agents::message::{AssistantTurn, Stop};
use orch_agents::model::Model;
use orch_agents::provider::Dialect;
use orch_agents::usage::Tokens;
use orch_core::usage::{Cost, Totals};
use serde_json::{Value, json};
use url::Url;

pub(super) fn of_model(Model { id, provider, .. }: &Model) -> Vec<KeyValue> {
    let vendor = match provider.dialect {
        Dialect::Anthropic => "anthropic",
        Dialect::Openai => "openai",
        Dialect::Azure => "azure.ai.openai",
        Dialect::Bedrock => "aws.bedrock",
        Dialect::Vertex => "gcp.vertex_ai",
        Dialect::Xai => "x_ai",
        Dialect::Gemini => "gcp.gemini",
        Dialect::Deepseek => "deepseek",
        Dialect::Openrouter | Dialect::Ollama | Dialect::Compatible | Dialect::Script => {
            id.provider()
        }
    };
    let host =
        Url::parse(&provider.base_url).ok().and_then(|url| url.host_str().map(str::to_owned));
    let own = [("gen_ai.provider.name", vendor), ("gen_ai.request.model", id.name())];
    let own = own.map(|(key, value)| KeyValue::new(key, value.to_owned()));
    own.into_iter().chain(host.map(|host| KeyValue::new("server.address", host))).collect()
}

/// Only requests have these, so that a sum over a trace counts each token once.
pub(super) fn of_tokens(tokens: &Tokens) -> [KeyValue; 5] {
    [
        count("gen_ai.usage.input_tokens", tokens.prompt()),
        count("gen_ai.usage.cache_read.input_tokens", tokens.cache_read),
        count("gen_ai.usage.cache_write.input_tokens", tokens.cache_write),
        count("gen_ai.usage.output_tokens", tokens.output),
        count("gen_ai.usage.reasoning.output_tokens", tokens.reasoning),
    ]
}

/// As in the JSON result, a cost that is not exact has only bounds.
pub(super) fn of_cost(totals: &Totals) -> Vec<KeyValue> {
    let (least, most) = ("orch.cost.at_least_ticks", "orch.cost.at_most_ticks");
    let amounts = match totals.cost() {
        Cost::Exact(cost) => vec![("orch.cost.usd_ticks", cost), (least, cost), (most, cost)],
        Cost::Between(low, high) => vec![(least, low), (most, high)],
        Cost::AtLeast(low) => vec![(least, low)],
    };
    amounts.into_iter().map(|(key, ticks)| count(key, ticks.get())).collect()
}

fn count(key: &'static str, number: u64) -> KeyValue {
    KeyValue::new(key, i64::try_from(number).unwrap_or(i64::MAX))
}

pub(super) fn finish_reason(turn: &AssistantTurn, stop: Stop) -> &'static str {
    match stop {
        Stop::Done if !turn.calls.is_empty() => "tool_call",
        Stop::Done | Stop::Paused => "stop",
        Stop::Truncated | Stop::WindowFull => "length",
        Stop::Refused | Stop::Discard => "content_filter",
    }
}

pub(super) fn of_prompt(prompt: &str) -> KeyValue {
    let messages = json!([{"role": "user", "parts": [{"type": "text", "content": prompt}]}]);
    KeyValue::new("gen_ai.input.messages", messages.to_string())
}

pub(super) fn of_reply(turn: &AssistantTurn, stop: Stop) -> KeyValue {
    let text = (!turn.text.is_empty()).then(|| json!({"type": "text", "content": turn.text}));
    let calls = turn.calls.iter().map(|call| {
        json!({"type": "tool_call", "id": call.id, "name": call.name, "arguments": call.arguments})
    });
    let parts: Value = text.into_iter().chain(calls).collect();
    let messages =
        json!([{"role": "assistant", "parts": parts, "finish_reason": finish_reason(turn, stop)}]);
    KeyValue::new("gen_ai.output.messages", messages.to_string())
}
