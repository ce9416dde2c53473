//! Other agent programs that can do a task's work in place of orch's own agent.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::provider::Api;

/// What a workflow calls orch's own agent.
pub const OWN_AGENT: &str = "orch";
/// The names that [`Engine::built_in`] knows.
pub const BUILT_IN: [&str; 2] = ["claude-code", "codex"];

pub const MODEL_VARIABLE: &str = "ORCH_MODEL";
/// Holds the metering proxy's URL, with the API's version.
pub const BASE_URL_VARIABLE: &str = "ORCH_BASE_URL";
/// Holds the task's token for that proxy.
pub const TOKEN_VARIABLE: &str = "ORCH_TOKEN";
/// What an engine's arguments and `env` can name as `${NAME}`.
pub const VARIABLES: [&str; 3] = [MODEL_VARIABLE, BASE_URL_VARIABLE, TOKEN_VARIABLE];

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Engine {
    pub name: String,
    pub interface: Interface,
    /// A name on `PATH`, or a path. A relative one starts at the worktree.
    pub program: String,
    pub args: Vec<String>,
    pub env: BTreeMap<String, String>,
    /// The paths below its home folder in which it stores its conversations.
    pub state: Vec<String>,
}

/// How orch talks to the program.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Interface {
    ClaudeCode,
    Codex,
    /// The Agent Client Protocol.
    Acp,
}

impl Engine {
    pub fn built_in(name: &str) -> Option<Self> {
        let (interface, program, state) = match name {
            "claude-code" => (Interface::ClaudeCode, "claude", ".claude/projects"),
            "codex" => (Interface::Codex, "codex", ".codex/sessions"),
            _ => return None,
        };
        let (name, program, state) = (name.into(), program.into(), vec![state.into()]);
        Some(Self { name, interface, program, args: Vec::new(), env: BTreeMap::new(), state })
    }

    /// Whether it can use a model behind `api`.
    pub fn speaks(&self, api: Api) -> bool {
        match self.interface {
            Interface::ClaudeCode => api == Api::AnthropicMessages,
            Interface::Codex => api == Api::OpenaiResponses,
            Interface::Acp => api != Api::Script,
        }
    }

    /// Whether orch can take tools away from it. Any other can always run commands.
    pub fn has_selectable_tools(&self) -> bool {
        self.interface == Interface::ClaudeCode
    }
}

/// The engine of each attempt, of which the last repeats. `None` is orch's own agent.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct EngineLadder(Vec<Option<Arc<Engine>>>);

impl EngineLadder {
    pub fn new(rungs: Vec<Option<Arc<Engine>>>) -> Self {
        Self(rungs)
    }

    pub fn at(&self, rung: usize) -> Option<&Engine> {
        self.0.get(rung).or(self.0.last())?.as_deref()
    }

    /// How many attempts it names.
    pub fn rungs(&self) -> usize {
        self.0.len()
    }

    pub fn engines(&self) -> impl Iterator<Item = &Engine> {
        self.0.iter().flatten().map(|engine| &**engine)
    }

    pub fn has_engine(&self) -> bool {
        self.engines().next().is_some()
    }

    /// The name at each rung. Empty if orch's own agent makes every attempt.
    pub fn names(&self) -> Vec<&str> {
        let rungs = self.0.iter().filter(|_| self.has_engine());
        rungs.map(|rung| rung.as_ref().map_or(OWN_AGENT, |engine| &engine.name)).collect()
    }
}
