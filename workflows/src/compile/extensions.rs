//! What a workflow runs beside its tasks: the worktrees' setup, hooks, MCP servers and search.

use std::collections::BTreeMap;
use std::time::Duration;

use orch_agents::hook::{Hook, HookEvent, OnError};
use orch_agents::settings::{McpServer, McpTransport, SearchEndpoint, Workspace};
use orch_agents::tool::Tier;

use super::inputs::Inputs;
use super::{below, providers, settings};
use crate::diagnostic::{Diagnostics, Read};
use crate::fan_out::Values;
use crate::keys;
use crate::reader::{Fields, parse_choice};
use crate::span::Span;
use crate::template::Data;
use crate::yaml::{Content, Entry, Node};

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

/// Its templates may use only inputs, since one worktree serves many tasks.
pub(super) fn workspace(
    top: Fields<'_>,
    inputs: &Inputs,
    max_tier: Option<Tier>,
    report: &mut Diagnostics,
) -> Workspace {
    let mut workspace = Workspace::default();
    let Some(fields) = below(top, "workspace", &keys::WORKSPACE, report) else { return workspace };
    // With `Purpose::Check` an input may be missing, and then the template is skipped.
    let template = |node, report: &mut Diagnostics| {
        inputs.template(node, inputs.names(), report).filter(|it| it.is_fixed(&inputs.scope))
    };
    if let Some(node) = fields.get("setup")
        && let Some(setup) = template(node, report)
    {
        workspace.setup =
            report.keep(setup.command(&inputs.scope)).filter(|it| !it.trim().is_empty());
        if workspace.setup.is_some() {
            report.keep(check_tier(node, max_tier));
        }
    }
    for node in fields.get("keep").map(Node::one_or_many).unwrap_or_default() {
        let Some(template) = template(node, report) else { continue };
        let values = Values { data: Data::Template(template), span: node.span.clone() };
        let paths = report.keep(values.texts("a path", &inputs.scope)).unwrap_or_default();
        workspace.keep.extend(paths.iter().filter_map(|path| report.keep(kept_path(path, node))));
    }
    workspace
}

fn kept_path(path: &str, node: &Node) -> Read<String> {
    let path = path.trim_start_matches("./").trim_end_matches('/');
    let is_outside = path.split('/').any(|part| matches!(part, "" | "." | ".." | ".git"));
    if is_outside || path.starts_with(['~', '$', '!']) {
        let hint = "write it like `node_modules`; for a folder elsewhere, use `sandbox.writable`";
        return Err(node.expected("a path in the worktree").hint(hint));
    }
    Ok(path.into())
}

fn command(node: &Node, max_tier: Option<Tier>) -> Read<String> {
    check_tier(node, max_tier)?;
    node.string()
}

fn check_tier(node: &Node, max_tier: Option<Tier>) -> Read<()> {
    match max_tier.filter(|max| !max.covers(Tier::Execute)) {
        None => Ok(()),
        Some(max) => Err(node
            .span
            .error(format!("this command needs the tier `execute`, but --max-tier is `{max}`"))
            .hint("remove it, or raise --max-tier")),
    }
}

pub(super) fn hooks(
    top: Fields<'_>,
    max_tier: Option<Tier>,
    report: &mut Diagnostics,
) -> Vec<Hook> {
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

pub(super) fn mcp(
    top: Fields<'_>,
    max_tier: Option<Tier>,
    report: &mut Diagnostics,
) -> Vec<McpServer> {
    let entries = top.named("mcp", report).iter();
    entries.filter_map(|entry| server(entry, max_tier, report)).collect()
}

fn server(
    Entry { name, key, value }: &Entry,
    max_tier: Option<Tier>,
    report: &mut Diagnostics,
) -> Option<McpServer> {
    let is_name = name.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c));
    if !is_name || name.is_empty() || name.contains("__") {
        let error = key.error(format!("`{name}` cannot be a server's name"));
        report.push(error.hint("use ASCII letters, digits, `-` and single `_`"));
    }
    let fields = Fields::of(value, &keys::MCP_SERVER, report)?;
    let tier = fields.read("tier", report, |node| node.choice("tier", keys::TIERS));
    let tier = tier.unwrap_or(Tier::All);
    // A server that no session may use is never started.
    let max_tier = max_tier.filter(|max| max.covers(tier));
    let command = fields.read("command", report, |node| command(node, max_tier));
    let args = fields.read_each("args", report, literal);
    let env = fields.named("env", report).iter().filter_map(|entry| report.keep(variable(entry)));
    let env = env.collect();
    let (url, headers) = (fields.read("url", report, address), headers(fields, report));
    let transport = match (fields.get("command"), fields.get("url")) {
        (Some(_), None) => {
            fields.forbid(&["headers"], "is for a server with `url`", "use `env`", report);
            McpTransport::Stdio { command: command?, args, env }
        }
        (None, Some(_)) => {
            fields.forbid(&["args", "env"], "is for a server with `command`", "remove it", report);
            McpTransport::Http { url: url?, headers }
        }
        _ => {
            let error = key.error("expected exactly one of `command` and `url`");
            report.push(error.hint("orch starts a `command`, or connects to a `url`"));
            return None;
        }
    };
    Some(McpServer { name: name.to_string(), transport, tier, untrusted_checkout: None })
}

pub(super) fn web_search(top: Fields<'_>, report: &mut Diagnostics) -> Option<SearchEndpoint> {
    let node = top.get("web_search")?;
    if !matches!(node.content, Content::Map(_)) {
        return Some(SearchEndpoint { url: report.keep(address(node))?, headers: BTreeMap::new() });
    }
    let fields = Fields::of(node, &keys::WEB_SEARCH, report)?;
    if fields.get("url").is_none() && fields.unknown_keys().next().is_none() {
        report.push(node.span.error("`web_search` names no server").hint("give it `url`"));
    }
    let headers = headers(fields, report);
    Some(SearchEndpoint { url: fields.read("url", report, address)?, headers })
}

/// One that starts with a variable is checked where that is expanded.
fn address(node: &Node) -> Read<String> {
    match node.word()? {
        url if url.starts_with("${") => Ok(url.into()),
        _ => providers::address(node).map(Into::into),
    }
}

fn headers(fields: Fields<'_>, report: &mut Diagnostics) -> BTreeMap<String, String> {
    let entries = fields.named("headers", report).iter();
    entries.filter_map(|entry| report.keep(providers::header(entry))).collect()
}

pub(super) fn variable(Entry { name, key, value }: &Entry) -> Read<(String, String)> {
    Ok((settings::variable_name(name, key)?, literal(value)?))
}

/// Text without templates, kept exactly, even if it is empty.
pub(super) fn literal(node: &Node) -> Read<String> {
    let text = node.text()?;
    if !text.trim().is_empty() {
        node.word()?;
    }
    Ok(text.into())
}
