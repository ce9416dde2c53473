//! Reads `hooks`.

use std::time::Duration;

use orch_agents::hook::{Hook, HookEvent, OnError};
use orch_agents::tool::Tier;

use super::programs::command;
use crate::diagnostic::{Diagnostics, Read};
use crate::keys;
use crate::reader::{Fields, parse_choice};
use crate::span::Span;
use crate::yaml::{Entry, Node};

const HOOK_TIMEOUT: Duration = Duration::from_secs(60);
const EVENTS: [&str; 14] = [
    "run_start",
    "run_end",
    "task_start",
    "task_end",
    "session_start",
    "session_end",
    "subagent_start",
    "subagent_stop",
    "pre_tool_use",
    "post_tool_use",
    "permission_denied",
    "pre_compact",
    "post_compact",
    "stop",
];

pub(super) fn read(top: Fields<'_>, max_tier: Option<Tier>, report: &mut Diagnostics) -> Vec<Hook> {
    let mut hooks = Vec::new();
    for Entry { name, key, value } in top.named("hooks", report) {
        let event = report.keep(event(name, key));
        let nodes = value.one_or_many().iter();
        hooks.extend(nodes.filter_map(|node| hook(event, node, max_tier, report)));
    }
    hooks
}

/// Also in Claude Code's spelling, `PreToolUse`.
fn event(name: &str, key: &Span) -> Read<HookEvent> {
    let is_named =
        |event: &&str| *event == name || event.replace('_', "").eq_ignore_ascii_case(name);
    let event = EVENTS.into_iter().find(is_named).and_then(parse_choice);
    event.ok_or_else(|| key.error(format!("unknown event `{name}`")).suggest(name, EVENTS))
}

fn hook(
    event: Option<HookEvent>,
    node: &Node,
    max_tier: Option<Tier>,
    report: &mut Diagnostics,
) -> Option<Hook> {
    let fields = Fields::of(node, &keys::HOOK, report)?;
    if fields.get("run").is_none() && fields.unknown_keys().next().is_none() {
        report.push(node.span.error("this hook does nothing").hint("give it `run`"));
    }
    if matches!(event, Some(HookEvent::RunStart | HookEvent::RunEnd)) {
        fields.forbid(&["matcher"], "has no tool or task to match here", "remove it", report);
    }
    let run = fields.read("run", report, |node| command(node, max_tier));
    let is_guard = event == Some(HookEvent::PreToolUse);
    Some(Hook {
        untrusted_checkout: None,
        matcher: fields.read("matcher", report, matcher).flatten(),
        timeout: fields.read("timeout", report, Node::duration).unwrap_or(HOOK_TIMEOUT),
        on_error: fields
            .read("on_error", report, |node| on_error(node, event))
            .unwrap_or(if is_guard { OnError::Deny } else { OnError::Continue }),
        event: event?,
        run: run?,
    })
}

fn on_error(node: &Node, event: Option<HookEvent>) -> Read<OnError> {
    use HookEvent::{PostToolUse, PreToolUse, RunStart, Stop, SubagentStart, TaskStart};
    let can_block = |event| {
        matches!(event, RunStart | TaskStart | SubagentStart | PreToolUse | PostToolUse | Stop)
    };
    match node.choice("action", keys::ON_ERROR)? {
        OnError::Deny if !event.is_none_or(can_block) => {
            Err(node.span.error("this event has nothing to deny").hint("remove `on_error`"))
        }
        action => Ok(action),
    }
}

/// `None` for Claude Code's two ways to match everything.
fn matcher(node: &Node) -> Read<Option<String>> {
    if matches!(node.text()?.trim(), "" | "*") {
        return Ok(None);
    }
    let text = node.word()?;
    regex::Regex::new(text).map_err(|error| {
        let error = error.to_string();
        let reason = error.lines().last().unwrap_or_default().trim_start_matches("error: ");
        node.span
            .error(format!("this is not a regular expression: {reason}"))
            .hint("write it like `bash|edit_file` or `review-.*`")
    })?;
    Ok(Some(text.into()))
}
