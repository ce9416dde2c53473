//! Claude Code, in its print mode.

use std::collections::BTreeMap;

use orch_agents::tool::Tool;
use orch_process::SandboxConfig;
use orch_protocol::assignment::SessionSpec;
use serde_json::Value;

use super::headless::{Event, Protocol};
use super::{NEVER_MS, USUAL_OUTPUT_LIMIT};

/// Below the home folder.
pub(super) const SYSTEM_PROMPT: &str = ".orch/system.md";

/// Its subagents and web tools are left out.
const TOOLS: [(Tool, &str); 6] = [
    (Tool::ReadFile, "Read"),
    (Tool::ListDir, "Glob"),
    (Tool::Grep, "Grep"),
    (Tool::EditFile, "Edit"),
    (Tool::WriteFile, "Write"),
    (Tool::Bash, "Bash"),
];

/// The sandbox and `--tools` bound it. Its own checks would refuse ordinary files such as `.npmrc`.
/// Without the second line, the repository's settings could start programs and replace the base URL.
#[rustfmt::skip]
const OPTIONS: &[&str] = &[
    "--print", "--output-format", "stream-json", "--verbose", "--permission-mode", "bypassPermissions",
    "--setting-sources", "", "--strict-mcp-config", "--disable-slash-commands",
];

const SWITCHES: &[&str] = &[
    "CLAUDE_CODE_DISABLE_AUTO_MEMORY",
    "CLAUDE_CODE_DISABLE_CLAUDE_MDS",
    "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC",
    "CLAUDE_CODE_DISABLE_NONSTREAMING_FALLBACK",
    "DISABLE_AUTOUPDATER",
    "DISABLE_ERROR_REPORTING",
    "DISABLE_TELEMETRY",
    // As root, it bypasses its permissions only with this.
    "IS_SANDBOX",
];

pub(super) const PROTOCOL: Protocol = Protocol {
    arguments: |earlier| earlier.map(|id| vec!["--resume", id]).unwrap_or_default(),
    read,
};

pub(super) fn arguments(spec: &SessionSpec, config: &SandboxConfig) -> Vec<String> {
    let is_granted = |tool: &Tool| {
        spec.tier.allows(tool.group())
            && spec.agent.tools.as_ref().is_none_or(|it| it.contains(tool))
    };
    let tools = TOOLS.iter().filter(|(tool, _)| is_granted(tool)).map(|(_, name)| *name);
    let tools = tools.collect::<Vec<_>>().join(",");
    let system_prompt = config.home_inside().join(SYSTEM_PROMPT);
    let mut arguments: Vec<_> = OPTIONS.iter().map(|option| (*option).to_owned()).collect();
    arguments.extend([
        format!("--model={}", spec.model.id.name()),
        format!("--tools={tools}"),
        format!("--append-system-prompt-file={}", system_prompt.display()),
    ]);
    arguments.extend(spec.effort.map(|effort| format!("--effort={}", effort.name())));
    arguments
}

pub(super) fn variables(spec: &SessionSpec, config: &SandboxConfig) -> BTreeMap<String, String> {
    let model = &spec.model;
    let settings = [
        ("ANTHROPIC_DEFAULT_HAIKU_MODEL", model.id.name().to_owned()),
        ("API_TIMEOUT_MS", NEVER_MS.to_string()),
        ("CLAUDE_CODE_MAX_CONTEXT_TOKENS", model.context_window.to_string()),
        (
            "CLAUDE_CODE_MAX_OUTPUT_TOKENS",
            USUAL_OUTPUT_LIMIT.min(model.max_output_tokens).to_string(),
        ),
        // Orch retries.
        ("CLAUDE_CODE_MAX_RETRIES", "0".into()),
        ("CLAUDE_CODE_TMPDIR", config.temp_dir().display().to_string()),
        ("CLAUDE_STREAM_IDLE_TIMEOUT_MS", NEVER_MS.to_string()),
    ];
    let switches = SWITCHES.iter().map(|name| (*name, "1".to_owned()));
    switches.chain(settings).map(|(name, value)| (name.to_owned(), value)).collect()
}

fn read(event: &Value) -> Option<Event<'_>> {
    match event["type"].as_str()? {
        "system" if event["subtype"] == "init" => event["session_id"].as_str().map(Event::Started),
        // Its `subtype` is `success` even after an error of the API.
        "result" if event["is_error"] == false => event["result"].as_str().map(Event::Answered),
        "result" => {
            let causes = [&event["result"], &event["errors"][0], &event["subtype"]];
            Some(Event::Failed(causes.into_iter().find_map(Value::as_str)?.to_owned()))
        }
        _ => None,
    }
}
