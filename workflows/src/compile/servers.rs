//! Reads the servers that agents can call: `mcp` and `web_search`.

use std::collections::BTreeMap;

use orch_agents::settings::{McpServer, McpTransport, SearchEndpoint};
use orch_agents::tool::Tier;

use super::programs::{command, literal, variable};
use super::providers;
use crate::diagnostic::{Diagnostics, Read};
use crate::keys;
use crate::reader::Fields;
use crate::yaml::{Content, Entry, Node};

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
