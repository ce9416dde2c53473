//! A Responses request.

use orch_agents::message::Image;
use orch_agents::provider::Dialect;
use serde_json::{Value, json};

use super::NATIVE;
use crate::history::{Answer, Turn, is_blank};
use crate::json::into_objects;
use crate::wire::{Outgoing, data_url, pin_price};

pub(super) fn encode(outgoing: &Outgoing<'_>) -> Value {
    let mut body = json!({"model": outgoing.model.id.name(), "stream": true, "store": false});
    if !outgoing.is_known_to(|model| model.efforts.is_empty()) {
        body["include"] = json!(["reasoning.encrypted_content"]);
    }
    if let Some(effort) = outgoing.effort() {
        body["reasoning"] = json!({"effort": effort});
    }
    match outgoing.dialect() {
        Dialect::Openai | Dialect::Azure => outgoing.add_openai_options(&mut body),
        Dialect::Openrouter => outgoing.add_openrouter_options(&mut body),
        Dialect::Xai => body["prompt_cache_key"] = json!(outgoing.cache_key()),
        _ => pin_price(outgoing.model, &mut body),
    }
    if !outgoing.request.tools.is_empty() {
        // Strict mode, the default, would make every optional argument required.
        let tools = outgoing.request.tools.iter().map(|tool| {
            json!({
                "type": "function",
                "name": tool.name,
                "description": tool.description,
                "parameters": tool.parameters,
                "strict": false,
            })
        });
        body["tools"] = tools.collect();
    }
    body["input"] = input(outgoing).into();
    body
}

fn input(outgoing: &Outgoing<'_>) -> Vec<Value> {
    // OpenAI caches up to a request's end by itself, but the shared prefix needs a breakpoint.
    let has_breakpoints = outgoing.dialect() == Dialect::Openai
        && outgoing.is_known_to(|model| model.cache_breakpoints);
    let message = |role: &str, text: &str, ends_prefix: bool| {
        if has_breakpoints && ends_prefix {
            let mut part = input_text(text);
            part["prompt_cache_breakpoint"] = json!({"mode": "explicit"});
            json!({"role": role, "content": [part]})
        } else {
            json!({"role": role, "content": text})
        }
    };
    let mut items = Vec::new();
    if !is_blank(outgoing.request.system) {
        items.push(message("system", outgoing.request.system, true));
    }
    for (index, turn) in outgoing.history.turns.iter().enumerate() {
        match turn {
            Turn::User { text } => {
                items.push(message("user", text, outgoing.ends_shared_prefix(index)));
            }
            Turn::Assistant(answer) => {
                items.extend(assistant(answer, outgoing.is_openai()));
                items.extend(results(answer, outgoing.is_openai()));
            }
        }
    }
    items
}

fn assistant(answer: &Answer<'_>, is_openai: bool) -> Vec<Value> {
    let mut items = replayable(answer, is_openai).unwrap_or_else(|| {
        let content = json!([{"type": "output_text", "text": answer.text}]);
        let message = json!({"type": "message", "role": "assistant", "content": content});
        let message = (!answer.text.is_empty()).then_some(message);
        let calls = answer.calls.iter().map(|_| json!({"type": "function_call"}));
        message.into_iter().chain(calls).collect()
    });
    let slots = items.iter_mut().filter(|item| item["type"] == "function_call");
    for (item, call) in slots.zip(&answer.calls) {
        item["call_id"] = json!(call.id);
        item["name"] = json!(call.name);
        item["arguments"] = json!(call.arguments);
    }
    items
}

fn replayable(answer: &Answer<'_>, is_openai: bool) -> Option<Vec<Value>> {
    let mut items = into_objects(answer.native?[NATIVE].clone());
    // Reasoning is refused without the item that it led to, which a truncated reply may lack.
    while items.pop_if(|item| item["type"] == "reasoning").is_some() {}
    // OpenAI would look such an item up by its id, and nothing is stored.
    let is_hollow =
        |item: &Value| item["type"] == "reasoning" && item["encrypted_content"].is_null();
    let calls = items.iter().filter(|item| item["type"] == "function_call").count();
    let fits = !items.is_empty() && calls == answer.calls.len();
    (fits && !(is_openai && items.iter().any(is_hollow))).then_some(items)
}

/// Only OpenAI is known to take images in a result. Elsewhere they follow as the user's.
fn results(answer: &Answer<'_>, is_openai: bool) -> Vec<Value> {
    let mut items = Vec::new();
    let mut following = Vec::new();
    for call in &answer.calls {
        let images = call.images.iter().map(input_image);
        let mut output = json!(call.output);
        if is_openai && !call.images.is_empty() {
            output = [input_text(&call.output)].into_iter().chain(images).collect();
        } else if !call.images.is_empty() {
            following.push(input_text(&format!("Image from call {}:", call.id)));
            following.extend(images);
        }
        items.push(json!({"type": "function_call_output", "call_id": call.id, "output": output}));
    }
    if !following.is_empty() {
        items.push(json!({"role": "user", "content": following}));
    }
    items
}

fn input_text(text: &str) -> Value {
    json!({"type": "input_text", "text": text})
}

/// `high` scales an image down, which bounds its tokens; `auto` need not.
fn input_image(image: &Image) -> Value {
    json!({"type": "input_image", "image_url": data_url(image), "detail": "high"})
}
