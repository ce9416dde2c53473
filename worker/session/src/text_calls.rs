//! Recognizes a tool call that a model wrote as text, which a server has failed to parse.
//!
//! Such a call is never run, since the text might only quote one. The model is asked again.

use std::sync::LazyLock;

use orch_agents::message::ToolSpec;
use regex::Regex;

/// Each form captures the name of the tool.
static CALL: LazyLock<Regex> = LazyLock::new(|| {
    let forms = [
        r#"["'](?:name|tool|tool_name|function|action)["']\s*:\s*["'](?:functions\.)?(\w+)["']"#,
        r#"<(?:function|invoke|tool)(?:=|\s+name=)["']?(\w+)"#,
        r"(?:<tool_call>|<tool_name>|\[TOOL_CALLS\]|tool▁sep｜>|functions\.)\s*(\w+)",
        r"(?m)^\s*<(\w+)[\s>]",
        r#"(?m)^\s*\[?(?:print\()?(?:default_api\.)?(\w+)\s*(?:\(\s*(?:\w+\s*=|[{"'])|\{\s*")"#,
    ];
    Regex::new(&forms.map(|form| format!("(?:{form})")).join("|")).expect("the pattern is valid")
});

/// These start a call, whatever follows them.
const MARKERS: [&str; 6] = [
    "<tool_call>",
    "<function_calls>",
    "[TOOL_CALLS]",
    "<|tool_call",
    "<｜tool▁call",
    "<|python_tag|>",
];

static INLINE_CODE: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"[^`\n]`[^`\n]+`").expect("the pattern is valid"));

/// The tools of `offered` that `text` calls.
pub(crate) fn tools_called<'a>(text: &str, offered: &'a [ToolSpec]) -> Vec<&'a str> {
    // Compiling the patterns would cost more than all else that a short session does.
    if !offered.iter().any(|tool| text.contains(&tool.name)) {
        return Vec::new();
    }
    let text = INLINE_CODE.replace_all(text, " ");
    let names = CALL.captures_iter(&text).filter_map(|call| call.iter().skip(1).flatten().next());
    let tools = names.filter_map(|name| offered.iter().find(|tool| tool.name == name.as_str()));
    tools.map(|tool| tool.name.as_str()).collect()
}

pub(crate) fn holds_call(text: &str, offered: &[ToolSpec]) -> bool {
    let is_marker =
        |marker: &&str| text.match_indices(marker).any(|(at, _)| !text[..at].ends_with('`'));
    MARKERS.iter().any(is_marker) || !tools_called(text, offered).is_empty()
}

#[cfg(test)]
mod tests {
    use orch_agents::message::ToolSpec;

    use super::*;

    #[test]
    fn calls_are_told_from_prose_about_them() {
        let offered = ["write_file", "grep"].map(|name| ToolSpec {
            name: name.into(),
            description: String::new(),
            parameters: Default::default(),
        });
        for call in [
            r#"{"name": "write_file", "arguments": {"path": "a"}}"#,
            "Next:\n```json\n{\"tool\": \"grep\", \"parameters\": {}}\n```",
            "<tool_call>\n{\"name\": \"unknown\"",
            "<function=write_file>\n<parameter=path>a</parameter>",
            "<write_file>\n<path>a</path>\n</write_file>",
            r#"[write_file(path="a", content="b")]"#,
            r#"grep{"pattern": "x"}"#,
            "<|channel|>commentary to=functions.grep json",
        ] {
            assert!(holds_call(call, &offered), "{call}");
        }
        for prose in [
            "I used grep and write_file (twice).",
            "The parser now accepts `<tool_call>` and `{\"name\": \"grep\"}`.",
            "Set the package:\n{\"name\": \"app\"}\ngrep (the program) found no more.",
        ] {
            assert!(!holds_call(prose, &offered), "{prose}");
        }
    }
}
