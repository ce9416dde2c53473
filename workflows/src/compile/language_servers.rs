//! A workflow's `lsp`: presets, changes to them, and servers of its own.

use std::collections::BTreeMap;

use orch_agents::agent::Agent;
use orch_agents::language_server::{LanguageServer, PRESETS, language_id};
use orch_agents::tool::{Tier, Tool};
use serde_json::Value;

use super::programs::{literal, variable};
use crate::diagnostic::{Diagnostic, Diagnostics, Read, closest};
use crate::keys;
use crate::reader::Fields;
use crate::span::Span;
use crate::task::{Kind, Task};
use crate::yaml::{Content, Entry, Node};

/// Whether such a session gets the workflow's servers.
pub(super) fn has_lsp(agent: &Agent, tier: Tier) -> bool {
    tier.allows(Tool::Lsp.group()) && agent.lists(Tool::Lsp)
}

pub(super) fn read(
    top: Fields<'_>,
    tasks: &[Task],
    report: &mut Diagnostics,
) -> Vec<LanguageServer> {
    let Some(Entry { key, value, .. }) = top.entry("lsp") else { return Vec::new() };
    let servers: Vec<_> = match &value.content {
        Content::Map(entries) => entries.iter().filter_map(|it| server(it, report)).collect(),
        _ => top.read_each("lsp", report, |node| {
            let name = node.word()?;
            LanguageServer::preset(name).ok_or_else(|| not_a_preset(name, &node.span))
        }),
    };
    let mut owners = BTreeMap::new();
    for LanguageServer { name, languages, .. } in &servers {
        let taken = languages.keys().filter_map(|it| Some((it, owners.insert(it, name)?)));
        if let Some((extension, other)) = taken.min() {
            let error =
                key.error(format!("`{other}` and `{name}` both serve `.{extension}` files"));
            report.push(error.hint("remove one, or give each its own `extensions`"));
        }
    }
    if !servers.is_empty() && !tasks.is_empty() && !tasks.iter().any(uses_lsp) {
        let hint = "an agent needs the tier `execute` or `all`, and `lsp` in any list of `tools`";
        report.push(key.warning("no task can use a language server").hint(hint));
    }
    servers
}

fn uses_lsp(task: &Task) -> bool {
    matches!(&task.kind, Kind::Prompt { agent, tier, .. } if has_lsp(agent, *tier))
        || task.roles().iter().any(|role| has_lsp(&role.agent, role.agent.tier))
}

fn not_a_preset(name: &str, span: &Span) -> Diagnostic {
    span.error(format!("`{name}` is not a preset")).hint(
        match closest(name, PRESETS.iter().copied()) {
            Some(meant) => format!("did you mean `{meant}`?"),
            None => format!(
                "the presets are {}; write another server like `clangd: {{extensions: [c, h]}}`",
                PRESETS.join(", ")
            ),
        },
    )
}

fn server(Entry { name, key, value }: &Entry, report: &mut Diagnostics) -> Option<LanguageServer> {
    let fields = match value.content {
        Content::Null => Fields::unchecked(&[], &keys::LANGUAGE_SERVER),
        _ => Fields::of(value, &keys::LANGUAGE_SERVER, report)?,
    };
    let preset = LanguageServer::preset(name);
    if preset.is_none() && fields.get("extensions").is_none() {
        report.push(not_a_preset(name, key));
    }
    let base = preset.unwrap_or_else(|| LanguageServer::named(name));
    let env = fields.named("env", report).iter().filter_map(|entry| report.keep(variable(entry)));
    Some(LanguageServer {
        env: env.collect(),
        command: fields.read("command", report, Node::string).unwrap_or(base.command),
        args: fields.get("args").map_or(base.args, |_| fields.read_each("args", report, literal)),
        languages: fields.read("extensions", report, languages).unwrap_or(base.languages),
        initialization_options: merged(
            base.initialization_options,
            fields.read("initialization_options", report, object),
        ),
        settings: merged(base.settings, fields.read("settings", report, object)),
        wait: fields.read("wait", report, Node::duration).unwrap_or(base.wait),
        timeout: fields.read("timeout", report, Node::duration).unwrap_or(base.timeout),
        max_running: fields.read("max_running", report, Node::count).unwrap_or(base.max_running),
        name: base.name,
    })
}

fn languages(node: &Node) -> Read<BTreeMap<String, String>> {
    let listed = |node: &Node| {
        let extension = extension(node.word()?, &node.span)?;
        Ok((extension.clone(), language_id(&extension).to_owned()))
    };
    let named = |it: &Entry| Ok((extension(&it.name, &it.key)?, it.value.string()?));
    let languages: BTreeMap<_, _> = match &node.content {
        Content::Map(entries) => entries.iter().map(named).collect::<Read<_>>()?,
        _ => node.one_or_many().iter().map(listed).collect::<Read<_>>()?,
    };
    if languages.is_empty() { Err(node.expected("at least one extension")) } else { Ok(languages) }
}

fn extension(text: &str, span: &Span) -> Read<String> {
    match text.strip_prefix('.').unwrap_or(text) {
        name if name.is_empty() || name.contains(['.', '*', '/', ' ', ',']) => Err(span
            .error(format!("`{text}` is not an extension"))
            .hint("write a list like [c, h]")),
        name => Ok(name.to_owned()),
    }
}

fn object(node: &Node) -> Read<Value> {
    node.entries().map(|_| node.data())
}

/// `own` over `base`, key by key at every depth.
fn merged(base: Value, own: Option<Value>) -> Value {
    match (base, own) {
        (Value::Object(mut base), Some(Value::Object(own))) => {
            for (key, value) in own {
                let slot = base.entry(key).or_insert(Value::Null);
                *slot = merged(slot.take(), Some(value));
            }
            base.into()
        }
        (base, own) => own.unwrap_or(base),
    }
}
