//! A Chat Completions request.

use orch_agents::provider::Dialect;
use serde_json::{Value, json};

use super::NATIVE;
use crate::history::{Answer, Turn, is_blank};
use crate::json::{into_objects, take, text};
use crate::wire::{Outgoing, data_url, pin_price};

/// Google's placeholder for a signature that was lost, or for a turn of another model.
const NO_SIGNATURE: &str = "skip_thought_signature_validator";

pub(super) fn encode(outgoing: &Outgoing<'_>) -> Value {
    let mut body = json!({
        "model": outgoing.model.id.name(),
        "stream": true,
        "stream_options": {"include_usage": true},
    });
    match (outgoing.effort(), outgoing.dialect()) {
        (Some(effort), Dialect::Openrouter) => body["reasoning"] = json!({"effort": effort}),
        (Some(effort), _) => body["reasoning_effort"] = json!(effort),
        (None, _) => {}
    }
    if outgoing.is_openai() {
        outgoing.add_openai_options(&mut body);
    } else if outgoing.dialect() == Dialect::Openrouter {
        outgoing.add_openrouter_options(&mut body);
    } else {
        pin_price(outgoing.model, &mut body);
    }
    if !outgoing.request.tools.is_empty() {
        let tools = outgoing.request.tools.iter();
        body["tools"] = tools.map(|tool| json!({"type": "function", "function": tool})).collect();
    }
    body["messages"] = messages(outgoing).into();
    body
}

#[derive(Clone, Copy, PartialEq)]
enum Caching {
    Automatic,
    /// OpenAI caches up to a request's end by itself, but the shared prefix needs a breakpoint.
    Breakpoints,
    /// Anthropic's markers, which OpenRouter passes on.
    Control,
}

impl Caching {
    fn of(outgoing: &Outgoing<'_>) -> Self {
        let is_claude = outgoing.model.id.name().contains("anthropic/");
        match outgoing.dialect() {
            Dialect::Openrouter if is_claude => Self::Control,
            Dialect::Openai if outgoing.is_known_to(|model| model.cache_breakpoints) => {
                Self::Breakpoints
            }
            _ => Self::Automatic,
        }
    }

    fn mark(self, message: &mut Value) {
        let (field, marker) = match self {
            Self::Automatic => return,
            Self::Breakpoints => ("prompt_cache_breakpoint", json!({"mode": "explicit"})),
            Self::Control => ("cache_control", json!({"type": "ephemeral"})),
        };
        let content = &mut message["content"];
        if content.is_string() {
            *content = json!([{"type": "text", "text": content.take()}]);
        }
        if let Some(part) = content.as_array_mut().and_then(|parts| parts.last_mut()) {
            part[field] = marker;
        }
    }
}

fn messages(outgoing: &Outgoing<'_>) -> Vec<Value> {
    let (caching, marks) = (Caching::of(outgoing), outgoing.cache_marks());
    let mut messages = Vec::new();
    if !is_blank(outgoing.request.system) {
        let mut system = json!({"role": "system", "content": outgoing.request.system});
        caching.mark(&mut system);
        messages.push(system);
    }
    for (index, turn) in outgoing.history.turns.iter().enumerate() {
        match turn {
            Turn::User { text } => messages.push(json!({"role": "user", "content": text})),
            Turn::Assistant(answer) => {
                messages.push(assistant(answer, outgoing.dialect()));
                messages.extend(results(answer));
            }
        }
        let is_marked = match caching {
            Caching::Control => marks.contains(&Some(index)),
            _ => outgoing.ends_shared_prefix(index),
        };
        if let Some(last) = messages.last_mut().filter(|_| is_marked) {
            caching.mark(last);
        }
    }
    messages
}

fn assistant(answer: &Answer<'_>, dialect: Dialect) -> Value {
    let fits = |message: &&Value| {
        let calls = message["tool_calls"].as_array().map_or(0, Vec::len);
        message.is_object() && calls == answer.calls.len()
    };
    let native = answer.native.map(|wire| &wire[NATIVE]).filter(fits);
    let mut message = native.cloned().unwrap_or_else(|| json!({}));
    message["role"] = json!("assistant");
    message["content"] = if answer.text.is_empty() { Value::Null } else { answer.text.into() };

    let mut extras = into_objects(take(&mut message, "tool_calls")).into_iter();
    let calls = answer.calls.iter().enumerate().map(|(index, call)| {
        let mut wire = extras.next().unwrap_or_else(|| json!({}));
        wire["id"] = json!(call.id);
        wire["type"] = json!("function");
        wire["function"] = json!({"name": call.name, "arguments": call.arguments});
        // Gemini signs only the first of parallel calls.
        if matches!(dialect, Dialect::Gemini | Dialect::Vertex)
            && index == 0
            && wire["extra_content"].is_null()
        {
            wire["extra_content"] = json!({"google": {"thought_signature": NO_SIGNATURE}});
        }
        wire
    });
    if !answer.calls.is_empty() {
        message["tool_calls"] = calls.collect();
    }
    // DeepSeek refuses a turn without reasoning, and a space is the least that it accepts.
    if dialect == Dialect::Deepseek && text(&message["reasoning_content"]).is_empty() {
        message["reasoning_content"] = json!(" ");
    }
    message
}

/// A `tool` message holds only text, so images follow the last of them as the user's.
fn results(answer: &Answer<'_>) -> Vec<Value> {
    let mut messages = Vec::new();
    let mut parts = Vec::new();
    for call in &answer.calls {
        messages.push(json!({"role": "tool", "tool_call_id": call.id, "content": call.output}));
        for image in call.images {
            parts.push(json!({"type": "text", "text": format!("Image from call {}:", call.id)}));
            parts.push(json!({"type": "image_url", "image_url": {"url": data_url(image)}}));
        }
    }
    if !parts.is_empty() {
        messages.push(json!({"role": "user", "content": parts}));
    }
    messages
}
