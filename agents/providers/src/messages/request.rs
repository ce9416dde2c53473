//! A Messages request.

use orch_agents::provider::Dialect;
use serde_json::{Value, json};

use super::NATIVE;
use crate::history::{Answer, Call, Turn, is_blank};
use crate::json::{into_objects, text};
use crate::wire::{Outgoing, pin_price};

pub(super) fn encode(outgoing: &Outgoing<'_>) -> Value {
    let mut body = json!({"model": outgoing.model.id.name(), "stream": true});
    if let Some(effort) = outgoing.effort() {
        body["output_config"] = json!({"effort": effort});
        if outgoing.is_known_to(|model| model.adaptive_thinking) {
            body["thinking"] = json!({"type": "adaptive"});
        }
    }
    match outgoing.dialect() {
        Dialect::Anthropic => pin_price(outgoing.model, &mut body),
        Dialect::Openrouter => outgoing.add_openrouter_options(&mut body),
        _ => {}
    }

    let tools = outgoing.request.tools.iter().map(|tool| {
        json!({"name": tool.name, "description": tool.description, "input_schema": tool.parameters})
    });
    let mut tools: Vec<Value> = tools.collect();
    let system = Some(outgoing.request.system).filter(|system| !is_blank(system));
    let mut system: Vec<Value> = system.map(text_block).into_iter().collect();
    // The cached prefix runs through the tools, then the system prompt.
    mark(if system.is_empty() { &mut tools } else { &mut system });
    for (field, blocks) in [("tools", tools), ("system", system)] {
        if !blocks.is_empty() {
            body[field] = blocks.into();
        }
    }
    body["messages"] = messages(outgoing);
    body
}

fn messages(outgoing: &Outgoing<'_>) -> Value {
    let marks = outgoing.cache_marks();
    let mut messages: Vec<(&str, Vec<Value>)> = Vec::new();
    for (index, turn) in outgoing.history.turns.iter().enumerate() {
        let sides = match turn {
            Turn::User { text } => [Vec::new(), vec![text_block(text)]],
            Turn::Assistant(answer) => {
                [assistant(answer), answer.calls.iter().map(result).collect()]
            }
        };
        // Anthropic would merge neighbours of one role, but the templates of local models do not.
        for (role, blocks) in ["assistant", "user"].into_iter().zip(sides) {
            match messages.last_mut() {
                _ if blocks.is_empty() => {}
                Some((last, content)) if *last == role => content.extend(blocks),
                _ => messages.push((role, blocks)),
            }
        }
        if let Some((_, content)) = messages.last_mut().filter(|_| marks.contains(&Some(index))) {
            mark(content);
        }
    }
    let message = |(role, content): (&str, Vec<Value>)| {
        Value::from_iter([("role", Value::from(role)), ("content", content.into())])
    };
    messages.into_iter().map(message).collect()
}

fn mark(blocks: &mut [Value]) {
    if let Some(last) = blocks.last_mut() {
        last["cache_control"] = json!({"type": "ephemeral"});
    }
}

fn assistant(answer: &Answer<'_>) -> Vec<Value> {
    let mut blocks = replayable(answer).unwrap_or_else(|| {
        let text = (!answer.text.is_empty()).then(|| text_block(answer.text));
        text.into_iter().chain(answer.calls.iter().map(|_| json!({"type": "tool_use"}))).collect()
    });
    let slots = blocks.iter_mut().filter(|block| block["type"] == "tool_use");
    for (block, call) in slots.zip(&answer.calls) {
        block["id"] = json!(call.id);
        block["name"] = json!(call.name);
        block["input"] = serde_json::from_str(&call.arguments).unwrap_or_else(|_| json!({}));
    }
    blocks
}

fn replayable(answer: &Answer<'_>) -> Option<Vec<Value>> {
    let mut blocks = into_objects(answer.native?[NATIVE].clone());
    blocks.retain(|block| block["type"] != "text" || !is_blank(text(&block["text"])));
    // A truncated reply may end in thinking, which then has no signature.
    while blocks.pop_if(|block| text(&block["type"]).ends_with("thinking")).is_some() {}
    let calls = blocks.iter().filter(|block| block["type"] == "tool_use").count();
    (!blocks.is_empty() && calls == answer.calls.len()).then_some(blocks)
}

fn result(call: &Call<'_>) -> Value {
    let images = call.images.iter().map(|image| {
        let source =
            json!({"type": "base64", "media_type": image.media_type, "data": image.base64});
        json!({"type": "image", "source": source})
    });
    let mut block = json!({"type": "tool_result", "tool_use_id": call.id});
    block["content"] = match call.images {
        [] => json!(call.output),
        _ => [text_block(&call.output)].into_iter().chain(images).collect(),
    };
    if call.is_error {
        block["is_error"] = json!(true);
    }
    block
}

fn text_block(text: &str) -> Value {
    json!({"type": "text", "text": text})
}
