//! Settings that a workflow states and a worker carries out.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::checkout::UntrustedCheckout;
use crate::model::Model;
use crate::network::Network;
use crate::size::Size;
use crate::tool::Tier;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sandbox {
    /// `sandbox: false`: commands run with the user's own rights.
    pub disabled: bool,
    pub network: Network,
    /// Names of the variables that are passed through.
    pub env: Vec<String>,
    /// Further paths, absolute or starting with `~/`.
    pub readable: Vec<String>,
    pub writable: Vec<String>,
    /// The limits on commands. `None` takes the default from the machine.
    pub memory: Option<Size>,
    pub processes: Option<u64>,
    pub disk: Option<Size>,
}

impl Sandbox {
    /// Whether a command can have effects that resetting its worktree does not undo.
    pub fn reaches_outside(&self) -> bool {
        self.disabled || self.network != Network::Closed || !self.writable.is_empty()
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ContextSettings {
    /// Percent of the window from which old tool results are trimmed.
    pub prune_at: u8,
    /// Percent of the window at which the conversation is summarized.
    pub compact_at: u8,
    /// Writes the summaries, in place of the session's own model.
    pub model: Option<Model>,
    pub two_pass: bool,
}

impl Default for ContextSettings {
    fn default() -> Self {
        Self { prune_at: 50, compact_at: 85, model: None, two_pass: false }
    }
}

/// The shape of a task's `output`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum OutputSpec {
    /// JSON that matches this schema, which is known to compile.
    Schema(Value),
    /// Any JSON, from a command.
    Json,
    /// The lines that a command prints.
    Lines,
    /// `{findings: [..]}`, each with a quote that is checked against its file.
    Findings,
}

/// How a worktree is prepared for commands.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Workspace {
    pub setup: Option<String>,
    /// Ignored paths, such as build caches, that pass from task to task but not to `verify`.
    pub keep: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct McpServer {
    pub name: String,
    pub transport: McpTransport,
    /// The lowest tier that may use it.
    pub tier: Tier,
    /// Set where the configuration comes from a trusted commit.
    #[serde(default)]
    pub untrusted_checkout: Option<UntrustedCheckout>,
}

/// `${NAME}` in a value expands on the machine that connects, so no secret is stored.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum McpTransport {
    Stdio { command: String, args: Vec<String>, env: BTreeMap<String, String> },
    Http { url: String, headers: BTreeMap<String, String> },
}

/// A server with SearXNG's API. `${NAME}` expands as in an [`McpTransport`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SearchEndpoint {
    pub url: String,
    pub headers: BTreeMap<String, String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum EditFormat {
    /// Old text and new text.
    #[default]
    Replace,
    Hashline,
    Patch,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum GroupBy {
    Directory,
    Package,
    Owner,
}
