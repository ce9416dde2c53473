//! A compiled workflow that has passed every check.

use orch_agents::provider::Provider;
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;

use indexmap::IndexMap;
use orch_agents::checkout::UntrustedCheckout;
use orch_agents::finding::Severity;
use orch_agents::hook::Hook;
use orch_agents::language_server::LanguageServer;
use orch_agents::model::{Model, ModelId};
use orch_agents::settings::{ContextSettings, McpServer, SearchEndpoint, Workspace};
use orch_agents::usage::Cap;
use serde::{Deserialize, Serialize};

use crate::diagnostic::Diagnostics;
use crate::fan_out::FanOut;
use crate::models::{ModelError, Registry};
use crate::task::Task;
use crate::task_id::TaskId;
use crate::template::Scope;

/// What [`compile`](crate::compile) makes. Its tasks form no cycle, and each [`TaskId`] in it is
/// one of them.
#[derive(Clone, Debug)]
pub struct Plan {
    pub(crate) name: String,
    pub(crate) description: Option<String>,
    /// As the workflow and the flags state it.
    pub(crate) budget: Cap,
    pub(crate) default_cap: Option<Cap>,
    pub(crate) timeout: Option<Duration>,
    pub(crate) concurrency: NonZeroUsize,
    pub(crate) max_failures: Option<NonZeroUsize>,
    pub(crate) context: ContextSettings,
    pub(crate) workspace: Workspace,
    pub(crate) hooks: Arc<[Hook]>,
    pub(crate) mcp: Arc<[McpServer]>,
    pub(crate) lsp: Arc<[LanguageServer]>,
    pub(crate) web_search: Option<SearchEndpoint>,
    pub(crate) memory: Option<MemorySettings>,
    pub(crate) min_severity: Severity,
    pub(crate) branch_prefix: String,
    pub(crate) tasks: Vec<Task>,
    pub(crate) inputs: Scope,
    pub(crate) registry: Registry,
    pub(crate) models: IndexMap<ModelId, Model>,
    pub(crate) side_models: Arc<[Model]>,
    pub(crate) default_model: Option<ModelId>,
    pub(crate) warnings: Diagnostics,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct MemorySettings {
    pub(crate) embeddings: Option<Model>,
}

/// A task that checks the findings of another.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Filter {
    pub task: String,
    pub source: String,
    /// Whether each of its items checks the source's item at the same position.
    pub is_per_item: bool,
}

impl Plan {
    /// The models whose window is assumed until their server has been asked.
    pub fn models_with_unknown_window(&self) -> impl Iterator<Item = &Model> {
        self.models().filter(|model| self.registry.may_ask_for_window(model))
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn description(&self) -> Option<&str> {
        self.description.as_deref()
    }

    pub fn budget(&self) -> Cap {
        self.default_cap.unwrap_or(self.budget)
    }

    /// Whether the cap is the default, since neither the workflow nor a flag states one.
    pub fn has_default_cap(&self) -> bool {
        self.default_cap.is_some()
    }

    /// Whether the cap in USD bounds the whole run, so that every model must have a price. The
    /// default cap may leave some models to its limit in tokens.
    pub fn is_capped_in_usd(&self) -> bool {
        self.default_cap.map_or(self.budget.usd.is_some(), |cap| cap.tokens.is_none())
    }

    pub fn timeout(&self) -> Option<Duration> {
        self.timeout
    }

    pub fn concurrency(&self) -> NonZeroUsize {
        self.concurrency
    }

    pub fn max_failures(&self) -> Option<NonZeroUsize> {
        self.max_failures
    }

    pub fn context(&self) -> &ContextSettings {
        &self.context
    }

    pub fn workspace(&self) -> &Workspace {
        &self.workspace
    }

    /// In the workflow's order.
    pub fn hooks(&self) -> &Arc<[Hook]> {
        &self.hooks
    }

    pub fn mcp(&self) -> &Arc<[McpServer]> {
        &self.mcp
    }

    pub fn lsp(&self) -> &Arc<[LanguageServer]> {
        &self.lsp
    }

    pub fn web_search(&self) -> Option<&SearchEndpoint> {
        self.web_search.as_ref()
    }

    /// Keeps its hooks and MCP servers away from the files of `checkout`.
    pub fn distrust(&mut self, checkout: &UntrustedCheckout) {
        for hook in Arc::make_mut(&mut self.hooks) {
            hook.untrusted_checkout = Some(checkout.clone());
        }
        for server in Arc::make_mut(&mut self.mcp) {
            server.untrusted_checkout = Some(checkout.clone());
        }
    }

    pub fn memory(&self) -> bool {
        self.memory.is_some()
    }

    /// The model by which the memory is searched, if it has one.
    pub fn embedding_model(&self) -> Option<&Model> {
        self.memory.as_ref()?.embeddings.as_ref()
    }

    pub fn warnings(&self) -> &Diagnostics {
        &self.warnings
    }

    /// The model that was chosen from the keys that are set, if a task had to fall back on that.
    pub fn default_model(&self) -> Option<&ModelId> {
        self.default_model.as_ref()
    }

    /// In the workflow's order.
    pub fn tasks(&self) -> &[Task] {
        &self.tasks
    }

    pub fn task(&self, id: TaskId) -> &Task {
        &self.tasks[id.index()]
    }

    pub fn find(&self, name: &str) -> Option<TaskId> {
        self.tasks.iter().find(|task| task.name == name).map(|task| task.id)
    }

    pub fn min_severity(&self) -> Severity {
        self.min_severity
    }

    /// The tasks whose findings the run reports: those that no other task filters.
    pub fn findings_tasks(&self) -> Vec<String> {
        let is_filtered = self.needed_by(self.finders().filter(|task| task.filters));
        self.finders()
            .filter(|task| !is_filtered[task.id.0])
            .map(|task| task.name.clone())
            .collect()
    }

    /// Each task that filters findings, with each task whose findings reach it unfiltered.
    pub fn filters(&self) -> Vec<Filter> {
        let mut filters = Vec::new();
        for task in self.finders().filter(|task| task.filters) {
            let is_needed = self.needed_by([task]);
            let earlier = || self.finders().filter(|it| is_needed[it.id.0]);
            let is_filtered = self.needed_by(earlier().filter(|it| it.filters));
            filters.extend(earlier().filter(|it| !is_filtered[it.id.0]).map(|source| Filter {
                task: task.name.clone(),
                source: source.name.clone(),
                is_per_item: matches!(task.fan_out, Some(FanOut::Task(id)) if id == source.id),
            }));
        }
        filters
    }

    /// The tasks that `task` needs, directly or not.
    pub fn ancestors<'a>(&'a self, task: &Task) -> impl Iterator<Item = &'a Task> + use<'a> {
        let is_needed = self.needed_by([task]);
        self.tasks.iter().filter(move |it| is_needed[it.id.0])
    }

    fn finders(&self) -> impl Iterator<Item = &Task> {
        self.tasks.iter().filter(|task| task.reports_findings())
    }

    /// For each task, whether one of `dependents` needs it, directly or not.
    pub(crate) fn needed_by<'a>(
        &self,
        dependents: impl IntoIterator<Item = &'a Task>,
    ) -> Vec<bool> {
        let mut is_needed = vec![false; self.tasks.len()];
        let mut waiting: Vec<_> =
            dependents.into_iter().flat_map(|it| &it.needs).copied().collect();
        while let Some(id) = waiting.pop() {
            if !std::mem::replace(&mut is_needed[id.0], true) {
                waiting.extend(&self.task(id).needs);
            }
        }
        is_needed
    }

    /// Any model of a known provider. Under the run's USD cap it must have a price.
    pub fn model(&self, id: &ModelId) -> Result<Model, ModelError> {
        self.registry.usable(id, self.is_capped_in_usd())
    }

    /// The models in use that are known at load, each once: ladders, delegates and resolvers too.
    pub fn models(&self) -> impl Iterator<Item = &Model> {
        self.models.values()
    }

    /// What an engine may ask for beside its task's model: the priced entries of `models`, at the
    /// providers in use.
    pub fn side_models(&self) -> &Arc<[Model]> {
        &self.side_models
    }

    /// The variables to hide from commands: every provider's key, in use or not. A cloud's serve
    /// other purposes too, so they are hidden only if the workflow can use that cloud.
    pub fn key_variables(&self) -> impl Iterator<Item = &str> {
        let providers = self.registry.providers.values().filter(|it| self.may_use(it));
        providers.flat_map(|provider| {
            let is_in_use = self.registry.federated.contains(&provider.name);
            let identity = provider.identity.as_ref().filter(|_| is_in_use);
            provider
                .secret_variables()
                .chain(identity.into_iter().flat_map(|it| it.secret_variables()).copied())
        })
    }

    /// A cloud counts only if the files name it, so a template cannot bring one in.
    pub(crate) fn may_use(&self, provider: &Provider) -> bool {
        provider.cloud.is_none()
            || self.registry.declared.contains(&provider.name)
            || self.models.keys().any(|id| id.provider() == provider.name)
    }

    /// Each provider's `api_key_command`, which runs outside the sandbox, by its name.
    pub fn key_commands(&self) -> impl Iterator<Item = (&str, &String)> {
        let providers = self.registry.providers.values();
        providers.filter_map(|it| Some((it.name.as_str(), it.api_key_command.as_ref()?)))
    }

    /// The models in use, and the others that have an entry under `models`.
    pub fn configured_models(&self) -> impl Iterator<Item = &ModelId> {
        let listed = self.registry.listings.keys().filter(|id| self.registry.provider(id).is_ok());
        self.models.keys().chain(listed.filter(|id| !self.models.contains_key(*id)))
    }

    /// Any model of a known provider, with or without a price. It must have its key.
    pub fn callable_model(&self, id: &ModelId) -> Result<Model, ModelError> {
        let model = self.registry.resolve(id).map_err(ModelError)?;
        self.registry.missing_key(&model).map_or(Ok(model), |error| Err(ModelError(error)))
    }

    /// Only a plan compiled with `Purpose::Check` may lack some.
    pub fn has_all_inputs(&self) -> bool {
        self.inputs.has_input(None)
    }

    /// What templates can name before any task has ended.
    pub fn scope(&self, run_id: &str) -> Scope {
        self.inputs.with_run(run_id)
    }
}
