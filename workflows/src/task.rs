//! One task of a plan, and how it is prepared for each of its items.

use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;

use orch_agents::agent::Agent;
use orch_agents::effort::Effort;
use orch_agents::engine::EngineLadder;
use orch_agents::model::Model;
use orch_agents::money::Ticks;
use orch_agents::permission::Permissions;
use orch_agents::settings::{GroupBy, OutputSpec, Sandbox};
use orch_agents::tool::Tier;
use orch_agents::usage::Cap;
use serde_json::Value;

use crate::diagnostic::Read;
use crate::fan_out::{Expansion, FanOut, Values, parsed};
use crate::reader::{parse_boolean, parse_count};
use crate::span::Span;
use crate::task_id::TaskId;
use crate::template::{RenderError, Scope, Template};

/// In `from`, the commit that the run started from.
pub(crate) const BASE: &str = "base";
/// What `merge` lists.
pub(crate) const SOURCE: &str = "a task's name or an item's id";

/// A task with the workflow's and its agent's settings already folded in.
#[derive(Clone, Debug)]
pub struct Task {
    pub id: TaskId,
    pub name: String,
    pub description: Option<String>,
    /// Direct needs, those that `merge`, `from`, `fork` and `for_each` imply included.
    pub needs: Vec<TaskId>,
    /// Its `if` calls `always()`, so it is considered however its needs ended.
    pub always: bool,
    pub allow_failure: bool,
    pub kind: Kind,
    pub fan_out: Option<FanOut>,
    pub output: Option<OutputSpec>,
    /// Whether its findings replace those of the tasks that it needs.
    pub(crate) filters: bool,
    pub timeout: Option<Duration>,
    pub concurrency: Option<NonZeroUsize>,
    pub max_failures: Option<NonZeroUsize>,
    pub sandbox: Sandbox,
    pub permissions: Permissions,
    /// Counts all tries, so it is at least 1.
    pub attempts: u32,
    /// The longest that one `verify` command may take.
    pub verify_timeout: Duration,
    /// Whether a change to existing tests fails an attempt.
    pub protects_tests: bool,
    /// `None` for a merge.
    pub(crate) text: Option<Template>,
    pub(crate) verify: Vec<Template>,
    pub(crate) verify_each: Vec<Values>,
    pub(crate) paths: Vec<Values>,
    pub(crate) fork: Option<Template>,
    pub(crate) merge: Vec<Values>,
    pub(crate) branch: Option<Setting<String>>,
    pub(crate) subject: Option<Template>,
    pub(crate) condition: Option<Template>,
    pub(crate) from: Option<Template>,
    pub(crate) env: Vec<(String, Template)>,
    pub(crate) models: Ladder,
    /// Conditions, each with the model that takes the first one's place if it holds.
    pub(crate) routes: Vec<(Template, Model)>,
    pub(crate) budget: Setting<Cap, Budget>,
    pub(crate) reads: Vec<TaskId>,
    pub(crate) reads_diff: bool,
}

#[derive(Clone, Debug)]
pub enum Kind {
    /// An agent's session.
    Prompt {
        agent: Arc<Agent>,
        tier: Tier,
        effort: Option<Effort>,
        max_turns: u32,
        engines: EngineLadder,
        /// The agents that it may spawn. With any, it is a lead.
        delegates: Vec<Role>,
        /// Whether a cached result may be reused instead of running it.
        cache: bool,
    },
    /// A command.
    Run,
    /// Combines other tasks' changes.
    Merge {
        group_by: Option<GroupBy>,
        batch_size: Option<NonZeroUsize>,
        resolver: Option<Box<Role>>,
    },
}

/// An agent that is ready to run as a child or a resolver, at its own tier.
#[derive(Clone, Debug)]
pub struct Role {
    pub agent: Arc<Agent>,
    pub model: Model,
    pub engines: EngineLadder,
    pub effort: Option<Effort>,
    pub max_turns: u32,
    /// The task's rules, narrowed by the agent's own.
    pub permissions: Permissions,
}

/// The model of each attempt. Empty for a task that calls none.
pub(crate) type Ladder = Setting<Vec<Model>, Vec<Setting<Model>>>;

/// A value that is known at load, or the templates that will give it.
#[derive(Clone, Debug)]
pub(crate) enum Setting<T, Source = Template> {
    Fixed(T),
    Templated(Source),
}

impl Task {
    /// The tasks whose results its templates name.
    pub fn reads(&self) -> &[TaskId] {
        &self.reads
    }

    /// Whether its templates name a `diff`, which is costly to supply.
    pub fn reads_diff(&self) -> bool {
        self.reads_diff
    }

    /// Each item's cap, if that is known at load. Without a `budget` it is an open one.
    pub fn fixed_budget(&self) -> Option<Cap> {
        match self.budget {
            Setting::Fixed(cap) => Some(cap),
            Setting::Templated(_) => None,
        }
    }

    /// The model of its first attempt, or of its resolver, if that is known at load.
    pub fn fixed_model(&self) -> Option<&Model> {
        self.fixed_models().first()
    }

    /// The models after the first, if all are known at load.
    pub fn fixed_ladder(&self) -> &[Model] {
        self.fixed_models().get(1..).unwrap_or_default()
    }

    pub(crate) fn fixed_models(&self) -> &[Model] {
        match &self.models {
            Setting::Fixed(models) => models,
            Setting::Templated(_) => &[],
        }
    }

    pub fn routed_models(&self) -> impl Iterator<Item = &Model> {
        self.routes.iter().map(|(_, model)| model)
    }

    /// Whether each of its items starts from the results of those that it depends on.
    pub fn is_ordered(&self) -> bool {
        matches!(&self.fan_out, Some(FanOut::Files(files)) if files.is_ordered)
    }

    /// A merge's `subject`, with the source as `item` and `upstream`.
    pub fn subject(&self, scope: impl FnOnce() -> Scope) -> Result<Option<String>, RenderError> {
        Ok(self.subject.as_ref().map(|subject| subject.text(&scope())).transpose()?)
    }

    pub fn reports_findings(&self) -> bool {
        self.output == Some(OutputSpec::Findings)
    }

    /// A merge's `branch`, if it has one that is known at load.
    pub fn fixed_branch(&self) -> Option<&str> {
        match &self.branch {
            Some(Setting::Fixed(branch)) => Some(branch),
            _ => None,
        }
    }

    /// The prompt or the command, as it is written.
    pub fn wording(&self) -> Option<&str> {
        self.text.as_ref().map(Template::source)
    }

    /// Its own, and those of its children or its resolver.
    pub fn engines(&self) -> impl Iterator<Item = &EngineLadder> {
        let own = if let Kind::Prompt { engines, .. } = &self.kind { Some(engines) } else { None };
        own.into_iter().chain(self.roles().iter().map(|role| &role.engines))
    }

    /// Its delegates, or its resolver.
    pub fn roles(&self) -> &[Role] {
        match &self.kind {
            Kind::Prompt { delegates, .. } => delegates,
            Kind::Merge { resolver: Some(role), .. } => std::slice::from_ref(role),
            Kind::Merge { .. } | Kind::Run => &[],
        }
    }

    pub fn calls_models(&self) -> bool {
        matches!(self.kind, Kind::Prompt { .. } | Kind::Merge { resolver: Some(_), .. })
    }

    /// Whether it has `verify` commands.
    pub fn verifies(&self) -> bool {
        !self.verify.is_empty()
    }

    /// What its `for_each` gives. A task without one has no items.
    pub fn expand(&self, scope: &Scope) -> Result<Expansion, RenderError> {
        let expansion = self.fan_out.as_ref().map(|fan_out| fan_out.expand(scope)).transpose()?;
        Ok(expansion.unwrap_or(Expansion::Values(Vec::new())))
    }

    /// Evaluates its `if`.
    pub fn is_wanted(&self, scope: &Scope) -> Result<bool, RenderError> {
        Ok(self.condition.as_ref().map_or(Ok(true), |condition| holds(condition, scope))?)
    }
}

/// Checks that `id` names exactly one conversation.
pub(crate) fn check_fork(id: &str, is_prompt: bool, is_fan_out: bool, span: &Span) -> Read<()> {
    if !is_prompt {
        let error = span.error(format!("`{id}` has no prompt, so it has no conversation to fork"));
        return Err(error.hint("to start from its commit, use `from`"));
    }
    if is_fan_out && task_of(id) == id {
        let error = span.error(format!("`{id}` has a conversation for each of its items"));
        return Err(error.hint(format!("name one, `{id}[KEY]`, or add `for_each: {{task: {id}}}`")));
    }
    Ok(())
}

/// The task in an item id, `task[key]`.
pub(crate) fn task_of(id: &str) -> &str {
    id.split_once('[').map_or(id, |(task, _)| task)
}

pub(crate) fn holds(condition: &Template, scope: &Scope) -> Read<bool> {
    Ok(match condition.value(scope)? {
        Value::String(text) if parse_boolean(&text) == Some(false) => {
            let error =
                condition.span().error("this gives the text \"false\", which would count as true");
            return Err(error.hint("give the input `type: boolean`, or compare with `== 'true'`"));
        }
        Value::Null => false,
        Value::Bool(value) => value,
        Value::Number(number) => number.as_f64() != Some(0.0),
        Value::String(text) => !text.is_empty(),
        Value::Array(list) => !list.is_empty(),
        Value::Object(map) => !map.is_empty(),
    })
}

/// A `budget` as it is written.
#[derive(Clone, Debug, Default)]
pub(crate) struct Budget {
    pub(crate) usd: Option<Template>,
    pub(crate) tokens: Option<Template>,
}

impl Budget {
    pub(crate) fn usd(&self, scope: &Scope) -> Read<Option<Ticks>> {
        self.usd.as_ref().map(|usd| parsed(usd, scope, Ticks::from_usd)).transpose()
    }

    pub(crate) fn tokens(&self, scope: &Scope) -> Read<Option<u64>> {
        self.tokens.as_ref().map(|tokens| parsed(tokens, scope, parse_count)).transpose()
    }

    pub(crate) fn render(&self, scope: &Scope) -> Read<Cap> {
        Ok(Cap { usd: self.usd(scope)?, tokens: self.tokens(scope)? })
    }
}
