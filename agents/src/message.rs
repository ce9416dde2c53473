//! A provider-independent conversation.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::model::ModelId;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "role", rename_all = "snake_case")]
pub enum Message {
    User { text: String },
    Assistant(AssistantTurn),
    Tool(ToolResult),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct AssistantTurn {
    pub text: String,
    pub calls: Vec<ToolCall>,
    /// The turn as its provider sent it, with reasoning and signatures, less the arguments that
    /// `calls` holds. It goes back unchanged to the same model. Without it, or if calls were added
    /// or removed, the turn is rebuilt from `text` and `calls`.
    pub native: Option<NativeTurn>,
}

/// Why a reply ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stop {
    /// The model ended its turn, with or without calls.
    Done,
    /// The output limit cut the reply; its last call may be incomplete.
    Truncated,
    /// The provider paused the turn; send the history back as it is.
    Paused,
    /// The model or a filter declined.
    Refused,
    /// The reply ran into the end of the context window.
    WindowFull,
    /// The provider marked the reply as invalid; run none of its calls.
    Discard,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct NativeTurn {
    pub model: ModelId,
    pub wire: Value,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ToolCall {
    pub id: String,
    pub name: String,
    /// As the model wrote them, which need not be JSON.
    pub arguments: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ToolResult {
    pub call_id: String,
    pub text: String,
    pub is_error: bool,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub images: Vec<Image>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Image {
    pub media_type: String,
    pub base64: String,
}

/// A tool as it is offered to a model.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ToolSpec {
    pub name: String,
    pub description: String,
    /// A JSON Schema for its arguments. Sessions share it, since it is large as a tree.
    pub parameters: Arc<Value>,
}

impl AssistantTurn {
    /// Its text without the thinking that some servers leave in it.
    pub fn answer(&self) -> &str {
        without_thinking(&self.text)
    }
}

/// The tags that models put around their thinking.
const THINKING_TAGS: [(&str, &str); 8] = [
    ("<think>", "</think>"),
    ("<thinking>", "</thinking>"),
    ("<thought>", "</thought>"),
    ("<reasoning>", "</reasoning>"),
    ("<seed:think>", "</seed:think>"),
    ("[THINK]", "[/THINK]"),
    ("◁think▷", "◁/think▷"),
    ("<|channel|>analysis", "<|channel|>final<|message|>"),
];

/// Only thinking at the start counts, so a text may still mention the tags.
pub fn without_thinking(text: &str) -> &str {
    let mut text = text.trim();
    while let Some(rest) = THINKING_TAGS.iter().find_map(|(open, close)| {
        match (text.starts_with(open), text.split_once(close)) {
            (true, split) => Some(split.map_or("", |(_, rest)| rest)),
            // A chat template may have written the opening tag itself.
            (false, Some((before, rest))) if !before.contains(open) && !before.ends_with('`') => {
                (before.ends_with('\n') || rest.starts_with('\n')).then_some(rest)
            }
            _ => None,
        }
    }) {
        text = rest.trim_start();
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_thinking_that_opens_a_text_is_left_out() {
        for (text, answer) in [
            ("<think>\nHm.\n</think>\n\nDone.", "Done."),
            ("Hm.\n</think>\nDone.", "Done."),
            ("[THINK]Hm.[/THINK]<think></think>Done.", "Done."),
            ("<think>Hm, and", ""),
            ("Strips <think> and\n</think> tags.", "Strips <think> and\n</think> tags."),
            ("Handles `</think>` too.", "Handles `</think>` too."),
        ] {
            assert_eq!(without_thinking(text), answer);
        }
    }
}
