//! Other agent programs as a task's engine. Each runs in the sandbox, whose network namespace has
//! only loopback. The real ones are pinned in `package.json`, and must be on `PATH`.

mod acp;
mod programs;

use crate::support::*;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Engine {
    ClaudeCode,
    Codex,
    Opencode,
    /// `agent.py`.
    Stub,
}

const STUB: &str = "engines: {stub: {acp: [/usr/bin/python3, agent.py], state: .stub}}";

impl Engine {
    /// A project that can run it, and the server for its model.
    pub(crate) fn project(
        self,
        model: impl FnMut(&Request) -> Reply + Send + 'static,
    ) -> (Project, Server) {
        self.prepare(Project::new(), model)
    }

    fn prepare(
        self,
        project: Project,
        model: impl FnMut(&Request) -> Reply + Send + 'static,
    ) -> (Project, Server) {
        project.commit(&[("agent.py", include_str!("agent.py"))]);
        let api = match self {
            Self::ClaudeCode | Self::Opencode => Api::Messages,
            Self::Codex => Api::Responses,
            Self::Stub => Api::Chat,
        };
        let server = project.serve_with(Settings::on(api), model);
        (project, server)
    }

    /// The lines of a workflow that make it the default, followed by `more`.
    pub(crate) fn top(self, more: &str) -> String {
        let own = match self {
            Self::ClaudeCode => "engine: claude-code".to_owned(),
            Self::Codex => "engine: codex".to_owned(),
            Self::Opencode => opencode_recipe(),
            Self::Stub => format!("engine: stub\n{STUB}"),
        };
        format!("{own}\n{more}")
    }

    /// A call of its own shell tool.
    pub(crate) fn shell(self, command: &str) -> Reply {
        match self {
            Self::ClaudeCode => call("Bash", json!({"command": command})),
            Self::Codex => call("exec_command", json!({"cmd": command, "yield_time_ms": 30_000})),
            Self::Opencode => call("bash", json!({"command": command, "description": "Run it"})),
            Self::Stub => bash(command),
        }
    }
}

/// As the manual has it.
fn opencode_recipe() -> String {
    let page = std::fs::read_to_string(source_root().join("docs/reference/engines.md")).unwrap();
    let block = page.split("```yaml\n").find(|block| block.starts_with("engine: opencode"));
    block.unwrap().split_once("```").unwrap().0.to_owned()
}
