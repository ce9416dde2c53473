//! Codex, through `codex exec`.

use orch_agents::engine::TOKEN_VARIABLE;
use orch_process::SandboxConfig;
use orch_protocol::assignment::SessionSpec;
use serde_json::Value;
use toml::Table;

use super::NEVER_MS;
use super::headless::{Event, Protocol};
use crate::home::HomeFile;

/// Orch's sandbox takes the place of its own. It ignores the repository's `.codex` by itself.
const OPTIONS: &[&str] =
    &["--json", "--strict-config", "--ignore-rules", "--dangerously-bypass-approvals-and-sandbox"];

pub(super) const PROTOCOL: Protocol = Protocol {
    arguments: |earlier| match earlier {
        Some(id) => [&["resume"], OPTIONS, &[id, "-"]].concat(),
        None => [OPTIONS, &["-"]].concat(),
    },
    read,
};

/// Without `-C`, a resumed conversation runs its commands in the folder that it began in.
pub(super) fn arguments(config: &SandboxConfig) -> Vec<String> {
    vec!["exec".into(), "-C".into(), config.worktree_inside().display().to_string()]
}

pub(super) fn config(spec: &SessionSpec, base_url: &str, system_prompt: &str) -> HomeFile {
    let (model, window) = (spec.model.id.name(), spec.model.context_window);
    let mut config: Table = toml::toml! {
        model = model
        model_provider = "orch"
        model_context_window = window
        developer_instructions = system_prompt
        // A login shell would replace `PATH`.
        allow_login_shell = false
        check_for_update_on_startup = false
        project_doc_max_bytes = 0
        web_search = "disabled"
        agents.enabled = false
        analytics.enabled = false
        feedback.enabled = false
        skills.include_instructions = false

        [features]
        apps = false
        goals = false
        hooks = false
        image_generation = false
        plugins = false
        sleep_tool = false
        unbounded_connection_retries = false

        // Orch retries.
        [model_providers.orch]
        name = "orch"
        base_url = base_url
        env_key = TOKEN_VARIABLE
        wire_api = "responses"
        request_max_retries = 0
        stream_max_retries = 0
        stream_idle_timeout_ms = NEVER_MS
    };
    config.extend(spec.effort.map(|it| ("model_reasoning_effort".into(), it.name().into())));
    (".codex/config.toml".into(), config.to_string())
}

fn read(event: &Value) -> Option<Event<'_>> {
    let item = &event["item"];
    match event["type"].as_str()? {
        "thread.started" => event["thread_id"].as_str().map(Event::Started),
        "item.completed" if item["type"] == "agent_message" => {
            item["text"].as_str().map(Event::Message)
        }
        "turn.completed" => Some(Event::Completed),
        "turn.failed" => Some(Event::Failed(event["error"]["message"].as_str()?.to_owned())),
        _ => None,
    }
}
