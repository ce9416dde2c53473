//! Finds the parts of a request for which a provider bills more than one prompt and one reply.

use serde_json::Value;

use super::blocks;
use crate::json::{elements, text};

/// Each adds replies, tools, stored input or a dearer rate.
#[rustfmt::skip]
const FIELDS: &[&str] = &[
    "audio", "background", "container", "conversation", "fallbacks", "mcp_servers", "models",
    "plugins", "prediction", "previous_response_id", "prompt", "search_parameters",
    "web_search_options",
];

/// The types of the tools that the program runs by itself.
const CLIENT_TOOLS: &[&str] =
    &["", "function", "custom", "namespace", "local_shell", "apply_patch"];
/// The same at Anthropic, where a version follows.
const VERSIONED_CLIENT_TOOLS: &[&str] = &["bash_2", "text_editor_2", "memory_2"];

/// Names the first such part.
pub(super) fn find(body: &Value) -> Option<String> {
    let is_set = |value: &Value| match value {
        Value::Null | Value::Bool(false) => false,
        Value::Array(items) => !items.is_empty(),
        _ => true,
    };
    let management = &body["context_management"];
    let mut edits = elements(management).iter().chain(elements(&management["edits"]));
    let conditions = [
        ("n", !body["n"].is_null() && body["n"] != 1),
        ("speed", !body["speed"].is_null() && body["speed"] != "standard"),
        ("context_management", edits.any(|edit| !text(&edit["type"]).starts_with("clear_"))),
    ];
    let fields = FIELDS.iter().map(|field| (*field, is_set(&body[field])));
    let field = fields.chain(conditions).find(|(_, applies)| *applies);
    let tool = || blocks(body).find_map(|block| hosted_tool(&block["tools"]));
    field.map(|(field, _)| format!("this `{field}`")).or_else(tool)
}

fn hosted_tool(tools: &Value) -> Option<String> {
    elements(tools).iter().find_map(|tool| {
        let kind = text(&tool["type"]);
        let is_own = CLIENT_TOOLS.contains(&kind)
            || VERSIONED_CLIENT_TOOLS.iter().any(|start| kind.starts_with(start))
            || (kind == "tool_search" && tool["execution"] == "client")
            || (kind == "shell" && tool["environment"]["type"] == "local");
        if is_own { hosted_tool(&tool["tools"]) } else { Some(format!("the tool `{kind}`")) }
    })
}
