//! An agent's `tools` and `disallowedTools`, in orch's names or Claude Code's.

use std::path::Path;

use orch_agents::permission::Rule;
use orch_agents::tool::Tool;

use crate::diagnostic::{Diagnostic, Diagnostics, closest};
use crate::front_matter::comma_list;
use crate::span::Span;
use crate::yaml::Node;

const CLAUDE_TOOLS: &[(&str, &[Tool])] = &[
    ("Read", &[Tool::ReadFile]),
    ("Glob", &[Tool::ListDir]),
    ("LS", &[Tool::ListDir]),
    ("Grep", &[Tool::Grep]),
    ("Edit", &[Tool::EditFile]),
    ("MultiEdit", &[Tool::EditFile]),
    ("Write", &[Tool::WriteFile, Tool::DeleteFile]),
    ("Bash", &[Tool::Bash, Tool::StopJob, Tool::SendInput]),
    ("WebFetch", &[Tool::WebFetch]),
    ("WebSearch", &[Tool::WebSearch]),
    ("BashOutput", &[Tool::ReadOutput]),
    ("KillBash", &[Tool::StopJob]),
    ("KillShell", &[Tool::StopJob]),
    ("TodoWrite", &[Tool::UpdateTodos]),
    ("Skill", &[Tool::LoadSkill]),
];

/// One entry of a list of tools.
pub(super) struct Mention {
    pub(super) tools: Vec<Tool>,
    /// From an entry such as `Bash(git diff *)`.
    pub(super) rule: Option<Rule>,
    pub(super) span: Span,
}

pub(super) fn read(node: &Node, report: &mut Diagnostics) -> Vec<Mention> {
    let mut mentions = Vec::new();
    let mut lacking = Vec::new();
    for (text, span) in report.keep(comma_list(node)).unwrap_or_default() {
        let (name, pattern) = text.split_at(text.find('(').unwrap_or(text.len()));
        let Some(tools) = named(name.trim()) else {
            let names =
                CLAUDE_TOOLS.iter().map(|(name, _)| *name).chain(Tool::EVERY.map(Tool::name));
            let error = span.error(format!("unknown tool `{name}`"));
            match closest(name, names) {
                _ if name.trim().contains([' ', ';']) => {
                    report.push(error.hint("separate tools with commas"))
                }
                Some(meant) => report.push(lenient_for_claude(
                    error.hint(format!("did you mean `{meant}`?")),
                    &span,
                )),
                None => lacking.push((name, span)),
            }
            continue;
        };
        let group = if matches!(name, "Write" | "MultiEdit") { "Edit" } else { name };
        let rule = (!pattern.is_empty()).then(|| format!("{group}{pattern}").parse::<Rule>());
        let rule =
            rule.and_then(|rule| report.keep(rule.map_err(|error| span.error(error.to_string()))));
        mentions.push(Mention { tools, rule, span });
    }
    if let Some((_, span)) = lacking.first() {
        let names: Vec<_> = lacking.iter().map(|(name, _)| *name).collect();
        let warning = span.warning(format!("orch does not have these tools: {}", names.join(", ")));
        report.push(warning.hint("the agent runs without them"));
    }
    mentions
}

/// Claude Code keeps adding keys and tools, so under `.claude` an unknown one is only a warning.
pub(super) fn lenient_for_claude(error: Diagnostic, span: &Span) -> Diagnostic {
    let is_claudes = Path::new(span.path()).iter().any(|part| part == ".claude");
    if is_claudes { error.into_warning() } else { error }
}

fn named(name: &str) -> Option<Vec<Tool>> {
    if name == "*" || name.eq_ignore_ascii_case("all tools") {
        return Some(Tool::EVERY.into());
    }
    let claude = || CLAUDE_TOOLS.iter().find(|(known, _)| known.eq_ignore_ascii_case(name));
    Tool::named(name).map(|tool| vec![tool]).or_else(|| Some(claude()?.1.into()))
}
