//! What a worker is given for one item.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use orch_agents::agent::Agent;
use orch_agents::effort::Effort;
use orch_agents::engine::{Engine, EngineLadder};
use orch_agents::guidance::Guidance;
use orch_agents::hook::Hook;
use orch_agents::language_server::LanguageServer;
use orch_agents::model::Model;
use orch_agents::permission::Permissions;
use orch_agents::settings::{
    ContextSettings, McpServer, OutputSpec, Sandbox, SearchEndpoint, Workspace,
};
use orch_agents::tool::{Group as ToolGroup, Tier};
use orch_base::git::CommitId;
use orch_base::script::readable;
use orch_base::secrets::Masker;
use serde::{Deserialize, Serialize};

use crate::merge::Group;
use crate::revision::Revision;
use crate::trace::Trace;
use crate::transcript::{Entry, Part, Role};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Assignment {
    /// The item's id, such as `convert[src/a.js]`.
    pub id: String,
    pub run_id: String,
    /// The name of its task.
    pub task: String,
    /// The id of its lead, if it is a child.
    pub parent: Option<String>,
    /// Unique across runs and the same across resumes; safe in a file or ref name.
    pub session_id: String,
    pub start: CommitId,
    /// Where the change under review begins, if there is one.
    pub diff_base: Option<CommitId>,
    pub work: Work,
    pub output: Option<OutputSpec>,
    pub env: BTreeMap<String, String>,
    pub sandbox: Sandbox,
    pub timeout: Option<Duration>,
    pub checks: Checks,
    pub workspace: Workspace,
    pub hooks: Arc<[Hook]>,
    pub revision: Option<Box<Revision>>,
    /// What earlier invocations recorded for this session.
    pub history: Vec<Entry>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Work {
    Session(Box<SessionSpec>),
    Command(String),
    Merge(Box<MergeSpec>),
    /// Runs `verify` on the start, and nothing else.
    Baseline,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct MergeSpec {
    /// Each is built on the assignment's start and verified by itself.
    pub groups: Vec<Group>,
    /// The session for a conflict, whose prompt the merge fills in.
    pub resolver: Option<SessionSpec>,
}

/// What a result must pass.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default)]
pub struct Checks {
    pub verify: Vec<String>,
    /// The longest that one command of `verify` may take.
    pub verify_timeout: Duration,
    /// Globs for the changed files that a merge verifies one by one. With none, it verifies once.
    pub verify_each: Vec<String>,
    /// Whether a change to existing tests fails an attempt.
    pub protects_tests: bool,
    /// Globs for what may change. With none, anything may.
    pub paths: Vec<String>,
    /// Counts all tries, so it is at least 1.
    pub attempts: u32,
}

impl Checks {
    /// Opens [`Self::brief`].
    pub const HEADING: &str = "\n\nHow your result is checked:\n";

    /// What an agent is told after its prompt. Empty if nothing is checked.
    pub fn brief(&self) -> String {
        let mut lines = Vec::new();
        if !self.paths.is_empty() {
            lines.push(format!("- You may change only these paths: {}", self.paths.join(", ")));
        }
        if self.protects_tests {
            lines.push("- You may add tests, but not change, skip or delete existing ones.".into());
        }
        let command = |it: &String| {
            format!("- This must pass: {}", readable(it).trim().replace('\n', "\n  "))
        };
        lines.extend(self.verify.iter().map(command));
        if lines.is_empty() {
            return String::new();
        }
        lines.push(match self.attempts {
            1 => "You have one attempt.".into(),
            count => format!("The task has {count} attempts in all."),
        });
        format!("{}{}", Self::HEADING, lines.join("\n"))
    }
}

impl Default for Checks {
    fn default() -> Self {
        Self {
            verify: Vec::new(),
            verify_timeout: Duration::MAX,
            verify_each: Vec::new(),
            protects_tests: false,
            paths: Vec::new(),
            attempts: 1,
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SessionSpec {
    pub agent: Arc<Agent>,
    pub tier: Tier,
    pub model: Model,
    pub effort: Option<Effort>,
    pub prompt: String,
    /// The paths that the item is about. Their folders' rules apply from the first request.
    pub focus: Vec<String>,
    pub guidance: Arc<Guidance>,
    pub max_turns: u32,
    pub permissions: Permissions,
    pub context: ContextSettings,
    /// The models of the attempts after the first. The last model repeats.
    pub ladder: Vec<Model>,
    pub engines: EngineLadder,
    /// The other models that an engine may ask for.
    pub side_models: Arc<[Model]>,
    /// What a reviewer is told about the change. It is untrusted, and no part of the cache key.
    pub background: Option<String>,
    /// The agents that it may spawn. With any, it is a lead.
    pub delegates: Vec<Arc<Agent>>,
    /// Further prompts from a lead that has continued this child, oldest first.
    pub follow_ups: Vec<String>,
    pub fork: Option<Fork>,
    pub mcp: Arc<[McpServer]>,
    #[serde(default)]
    pub lsp: Arc<[LanguageServer]>,
    #[serde(default)]
    pub web_search: Option<SearchEndpoint>,
    /// The notes that every session of the run starts with; `None` with memory off.
    pub memory: Option<Arc<str>>,
    /// Cached results that may still be valid; `None` with the cache off.
    pub cached: Option<Vec<Trace>>,
}

/// The conversation that a forked session starts from.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Fork {
    pub session_id: String,
    pub entries: Vec<Entry>,
}

impl SessionSpec {
    /// What comes before the prompt: the rules for its paths, and the background.
    pub fn preamble(&self, masker: &Masker) -> Vec<Part> {
        let rules = self.guidance.rules_for(&self.focus).map(|file| Part::of_rules(file, masker));
        let background = (self.background.iter())
            .map(|text| Part::masked(Role::Background, "the change under review", text, masker));
        rules.chain(background).collect()
    }

    /// Whether it needs the sandbox, for its commands or for an engine.
    pub fn starts_programs(&self) -> bool {
        self.tier.allows(ToolGroup::Shell) || self.engines.has_engine()
    }
}

impl Work {
    /// Not counting `verify`.
    pub fn starts_programs(&self) -> bool {
        matches!(self, Self::Command(_)) || self.session().is_some_and(SessionSpec::starts_programs)
    }

    /// Its own session, or that of a merge's resolver.
    pub fn session(&self) -> Option<&SessionSpec> {
        match self {
            Self::Session(spec) => Some(spec),
            Self::Merge(merge) => merge.resolver.as_ref(),
            Self::Command(_) | Self::Baseline => None,
        }
    }

    /// Every model that it may call.
    pub fn models(&self) -> impl Iterator<Item = &Model> {
        let specs = self.session().into_iter();
        specs.flat_map(|it| {
            let own = [&it.model].into_iter().chain(&it.ladder).chain(&it.context.model);
            own.chain(&*it.side_models).flat_map(Model::with_fallbacks)
        })
    }

    /// Every engine that it may run.
    pub fn engines(&self) -> impl Iterator<Item = &Engine> {
        self.session().into_iter().flat_map(|spec| spec.engines.engines())
    }

    /// Commands and merges count as [`Tier::All`].
    pub fn tier(&self) -> Tier {
        match self {
            Self::Session(spec) => spec.tier,
            Self::Command(_) | Self::Merge(_) | Self::Baseline => Tier::All,
        }
    }
}
