//! Agents from the workflow, from agent files and built in, in that order of precedence.
//!
//! A repository may hold agents that were written for other tools, so a file's errors count only if
//! a task uses it.

use std::path::Path;
use std::sync::Arc;

use indexmap::IndexMap;
use orch_agents::agent::{Agent, BUILT_IN};
use orch_agents::permission::Permissions;
use orch_agents::tool::{Group, Tier, Tool};

use super::agent_tools::{self, Mention};
use super::engines::{Choice, Engines};
use super::model_choice::ModelChoice;
use super::{folder_of, settings};
use crate::diagnostic::{Diagnostic, Diagnostics, Read};
use crate::front_matter::{self, Keys};
use crate::keys;
use crate::reader::Fields;
use crate::source::SourceFile;
use crate::span::Span;
use crate::yaml::{Content, Entry, Node};

pub(super) const DEFAULT_AGENT: &str = "general-purpose";

/// Claude Code's keys that only affect its display.
const COSMETIC_KEYS: &[&str] = &["color", "background"];
/// Claude Code's keys that would change what the agent does.
const UNSUPPORTED_KEYS: &[&str] =
    &["permissionMode", "skills", "mcpServers", "hooks", "memory", "isolation"];

#[derive(Clone)]
pub(super) struct Definition {
    pub(super) agent: Arc<Agent>,
    pub(super) model: Option<ModelChoice>,
    pub(super) engine: Option<Choice>,
    /// From patterns in its lists of tools.
    pub(super) rules: Permissions,
}

#[derive(Default)]
struct Candidate {
    definition: Option<Definition>,
    /// The file that it is in, unless that is the workflow.
    path: Option<String>,
    /// Reported once a task uses it.
    faults: Diagnostics,
}

pub(super) struct Agents(IndexMap<String, Candidate>);

impl Agents {
    pub(super) fn read(
        top: Fields<'_>,
        files: &[SourceFile],
        engines: &Engines,
        report: &mut Diagnostics,
    ) -> Self {
        let mut agents = IndexMap::new();
        for entry in top.named("agents", report) {
            let definition = inline(entry, engines, report);
            agents.insert(entry.name.to_string(), Candidate { definition, ..Candidate::default() });
        }
        for file in files {
            let (name, candidate) = from_file(file, engines);
            let first = agents.entry(name.clone()).or_insert(candidate);
            let is_sibling =
                |path: &&String| **path != file.path && folder_of(path) == folder_of(&file.path);
            if let Some(path) = first.path.as_ref().filter(is_sibling) {
                let error = Diagnostic::general(format!(
                    "{path} and {} are both named `{name}`",
                    file.path
                ));
                first.faults.push(error.hint("change the `name` in one of them"));
            }
        }
        for agent in BUILT_IN.iter().filter_map(|name| Agent::built_in(name)) {
            let name = agent.name.clone();
            let definition = Some(Definition {
                agent: agent.into(),
                model: None,
                engine: None,
                rules: Permissions::default(),
            });
            agents.entry(name).or_insert(Candidate { definition, ..Candidate::default() });
        }
        Self(agents)
    }

    /// `None` if there is no such agent or it is broken, which is reported.
    pub(super) fn take(
        &mut self,
        name: &str,
        span: &Span,
        report: &mut Diagnostics,
    ) -> Option<Definition> {
        let Some(candidate) = self.0.get_mut(name) else {
            if !report.is_full() {
                let error = span.error(format!("unknown agent `{name}`"));
                report.push(error.suggest(name, self.0.keys().map(String::as_str)));
            }
            return None;
        };
        report.append(std::mem::take(&mut candidate.faults));
        candidate.definition.clone()
    }

    pub(super) fn warn_of_unused(&self, report: &mut Diagnostics) {
        for (name, candidate) in &self.0 {
            if let Some(error) = candidate.faults.first_error() {
                report.push(
                    error.clone().into_warning().prefixed(&format!("in the unused agent `{name}`")),
                );
            }
        }
    }
}

fn inline(
    Entry { name, value, .. }: &Entry,
    engines: &Engines,
    report: &mut Diagnostics,
) -> Option<Definition> {
    let fields = Fields::of(value, &keys::AGENT, report)?;
    fields.read("name", report, |node| match node.word()? {
        stated if stated == &**name => Ok(()),
        _ => Err(node
            .span
            .error(format!("this agent is already named `{name}`"))
            .hint("remove `name`")),
    });
    let prompt = fields.read("prompt", report, Node::text).unwrap_or_default();
    Some(define(name, fields, prompt.trim(), engines, report))
}

fn from_file(file: &SourceFile, engines: &Engines) -> (String, Candidate) {
    let mut faults = Diagnostics::default();
    let mut name =
        Path::new(&file.path).file_stem().unwrap_or_default().to_string_lossy().into_owned();
    let parts = parts(file, &mut faults);
    let definition = faults.keep(parts).map(|(entries, body)| {
        let fields = Fields::unchecked(&entries, &keys::AGENT);
        judge_strangers(fields, &mut faults);
        if let Some(prompt) = fields.entry("prompt") {
            faults.push(
                prompt
                    .key
                    .error("an agent file's prompt is its body")
                    .hint("move it below the second `---`"),
            );
        }
        if let Some(stated) = fields.read("name", &mut faults, Node::string) {
            name = stated;
        }
        define(&name, fields, &body, engines, &mut faults)
    });
    (name, Candidate { definition, path: Some(file.path.clone()), faults })
}

fn parts(file: &SourceFile, report: &mut Diagnostics) -> Read<(Vec<Entry>, String)> {
    let text = file.decode()?;
    let (used, unused) =
        (Vec::from_iter(keys::AGENT.names()), [COSMETIC_KEYS, UNSUPPORTED_KEYS].concat());
    let markdown = front_matter::parse(&text, Keys { used: &used, unused: &unused }, report)?;
    let mut entries = markdown.entries.ok_or_else(|| {
        let error = text.part(0..0).error("an agent file starts with front matter");
        error.hint("put its `name` and `description` between two lines of `---`")
    })?;
    // Editors' templates leave keys without a value.
    entries.retain(|entry| !matches!(entry.value.content, Content::Null));
    Ok((entries, markdown.body))
}

fn judge_strangers(fields: Fields<'_>, report: &mut Diagnostics) {
    for entry in fields.unknown_keys().filter(|entry| !COSMETIC_KEYS.contains(&&*entry.name)) {
        let Entry { name, key, .. } = entry;
        report.push(if UNSUPPORTED_KEYS.contains(&&**name) {
            key.warning(format!("Claude Code's `{name}` has no effect in orch"))
        } else {
            agent_tools::lenient_for_claude(fields.refuse(entry), key)
        });
    }
}

fn define(
    name: &str,
    fields: Fields<'_>,
    prompt: &str,
    engines: &Engines,
    report: &mut Diagnostics,
) -> Definition {
    let extended = fields.read("extends", report, built_in);
    let prompts = extended.iter().map(|agent| agent.prompt.as_str()).chain([prompt]);
    let prompt = prompts.collect::<Vec<_>>().join("\n\n");
    let mut list = |key| fields.get(key).map(|node| agent_tools::read(node, report));
    let (granted, denied) = (list("tools"), list("disallowedTools").unwrap_or_default());
    let stated_tier: Option<Tier> =
        fields.read("tier", report, |node| node.choice("tier", keys::TIERS));
    let tools = tools(granted.as_deref(), &denied, stated_tier, report);
    let default_tier = extended.as_ref().map_or(Tier::ReadOnly, |agent| agent.tier);
    let implied_tier =
        granted.as_ref().and(tools.as_deref()).map_or(default_tier, Tier::lowest_for);
    let rules = |mentions: &[Mention]| mentions.iter().filter_map(|it| it.rule.clone()).collect();
    let max_turns = ["max_turns", "maxTurns"].map(|key| fields.read(key, report, Node::count));
    let agent = Agent {
        edit_format: fields
            .read("edit_format", report, |node| node.choice("edit format", keys::EDIT_FORMATS))
            .unwrap_or_default(),
        name: name.into(),
        description: settings::description(fields, report)
            .or(extended.map(|agent| agent.description))
            .unwrap_or_default(),
        prompt,
        tier: stated_tier.unwrap_or(implied_tier),
        tools,
        effort: fields.read("effort", report, |node| node.choice("effort", keys::EFFORTS)),
        max_turns: max_turns.into_iter().flatten().min(),
    };
    Definition {
        agent: agent.into(),
        model: fields.read("model", report, ModelChoice::of_agent).flatten(),
        engine: fields.read("engine", report, |node| engines.one(node)),
        rules: Permissions { allow: rules(&granted.unwrap_or_default()), deny: rules(&denied) },
    }
}

fn built_in(node: &Node) -> Read<Agent> {
    let name = node.word()?;
    Agent::built_in(name).ok_or_else(|| {
        node.span
            .error(format!("`{name}` is not a built-in agent"))
            .suggest(name, BUILT_IN.iter().copied())
    })
}

/// `None` if the agent has all the tools of its tier.
fn tools(
    granted: Option<&[Mention]>,
    denied: &[Mention],
    tier: Option<Tier>,
    report: &mut Diagnostics,
) -> Option<Vec<Tool>> {
    let is_denied =
        |tool: &Tool| denied.iter().any(|it| it.rule.is_none() && it.tools.contains(tool));
    for Mention { tools, span, .. } in granted.unwrap_or_default() {
        if let Some(tier) = tier.filter(|tier| !tools.iter().any(|tool| tier.allows(tool.group())))
        {
            let error = span.error(format!("the tier `{tier}` does not have this tool"));
            report.push(
                error.hint("remove the tool, or remove `tier` to get the lowest that has them all"),
            );
        }
    }
    let is_granted = |tool: &Tool| {
        // Long results are read through `read_output`, so every agent needs it.
        let is_basic = tool.group() == Group::Session || *tool == Tool::ReadOutput;
        is_basic || granted.is_none_or(|granted| granted.iter().any(|it| it.tools.contains(tool)))
    };
    let tools = Tool::EVERY
        .into_iter()
        .filter(|tool| *tool == Tool::SubmitResult || is_granted(tool) && !is_denied(tool));
    (granted.is_some() || !denied.is_empty()).then(|| tools.collect())
}
