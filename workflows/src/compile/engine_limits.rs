//! Reports each setting that a task's engine cannot honour, so that none is dropped in silence.

use orch_agents::agent::Agent;
use orch_agents::catalog;
use orch_agents::effort::Effort;
use orch_agents::engine::{Engine, EngineLadder, Interface, OWN_AGENT};
use orch_agents::model::Model;
use orch_agents::permission::Permissions;
use orch_agents::provider::Api;
use orch_agents::settings::EditFormat;
use orch_agents::tool::{Tier, Tool};

use super::graph::{Graph, RawTask};
use super::language_servers::has_lsp;
use crate::diagnostic::{Diagnostic, Diagnostics};
use crate::plan::Plan;
use crate::reader::Fields;
use crate::task::{Kind, Task};

/// One agent of a task: its own, a delegate or a resolver.
#[derive(Clone, Copy)]
struct Session<'a> {
    engines: &'a EngineLadder,
    /// Empty if they are not known at load.
    models: &'a [Model],
    agent: &'a Agent,
    tier: Tier,
    effort: Option<Effort>,
    permissions: &'a Permissions,
    /// It is the task's own.
    is_own: bool,
}

struct Checker<'a> {
    plan: &'a Plan,
    top: Fields<'a>,
    task: &'a Task,
    raw_task: &'a RawTask<'a>,
    max_tier: Option<Tier>,
}

pub(super) fn check(
    plan: &Plan,
    top: Fields<'_>,
    graph: &Graph<'_>,
    max_tier: Option<Tier>,
    report: &mut Diagnostics,
) {
    for task in plan.tasks() {
        let Some(raw_task) = graph.raw_tasks.get(task.name.as_str()) else { continue };
        let checker = Checker { plan, top, task, raw_task, max_tier };
        for session in sessions(task) {
            for rung in 0..session.engines.rungs().max(session.models.len()) {
                let Some(engine) = session.engines.at(rung) else { continue };
                let model = session.models.get(rung).or(session.models.last());
                let errors = checker.settings(engine, &session).into_iter();
                errors
                    .chain(checker.sandbox(engine))
                    .chain(model.and_then(|model| checker.models(engine, model)))
                    .for_each(|error| report.push(error));
            }
        }
    }
}

fn sessions(task: &Task) -> impl Iterator<Item = Session<'_>> {
    let own = match &task.kind {
        Kind::Prompt { agent, tier, effort, engines, .. } => Some(Session {
            engines,
            models: task.fixed_models(),
            agent,
            tier: *tier,
            effort: *effort,
            permissions: &task.permissions,
            is_own: true,
        }),
        _ => None,
    };
    let routed = own.into_iter().flat_map(|own| {
        task.routed_models()
            .map(move |model| Session { models: std::slice::from_ref(model), ..own })
    });
    own.into_iter().chain(routed).chain(task.roles().iter().map(|role| Session {
        engines: &role.engines,
        models: std::slice::from_ref(&role.model),
        agent: &role.agent,
        tier: role.agent.tier,
        effort: role.effort,
        permissions: &role.permissions,
        is_own: false,
    }))
}

impl Checker<'_> {
    fn settings(&self, engine: &Engine, session: &Session<'_>) -> Vec<Diagnostic> {
        let (Self { plan, task, .. }, Session { agent, is_own, .. }) = (self, session);
        let settings = [
            ("`permissions`", *session.permissions != Permissions::default()),
            ("its agent's list of tools", agent.tools.is_some() && !engine.has_selectable_tools()),
            ("its agent's `edit_format`", agent.edit_format != EditFormat::default()),
            ("`effort`", session.effort.is_some() && engine.interface == Interface::Acp),
            ("`delegates`", *is_own && !task.roles().is_empty()),
            ("`fork`", *is_own && task.fork.is_some()),
            ("another task's `fork` of it", *is_own && self.raw_task.is_forked),
            ("the workflow's `context`", self.top.get("context").is_some()),
            ("the workflow's `memory`", plan.memory()),
            ("the workflow's `mcp`", plan.mcp().iter().any(|it| session.tier.covers(it.tier))),
            ("the workflow's `lsp`", !plan.lsp().is_empty() && has_lsp(agent, session.tier)),
            ("`web_search`", plan.web_search().is_some() && agent.lists(Tool::WebSearch)),
            ("hooks inside a session", plan.hooks().iter().any(|it| it.event.is_in_session())),
        ];
        let refused = settings.into_iter().filter(|(_, is_set)| *is_set).map(|(what, _)| {
            self.error(engine, &format!("cannot honour {what}"))
                .hint(format!("remove that, or use `engine: {OWN_AGENT}` here"))
        });
        refused.collect()
    }

    fn sandbox(&self, engine: &Engine) -> Option<Diagnostic> {
        let sandbox = &self.task.sandbox;
        let is_key = |name: &&String| self.plan.key_variables().any(|key| key == *name);
        let (problem, hint) = if sandbox.disabled {
            ("runs only in the sandbox".to_owned(), "remove `sandbox: false`")
        } else if let Some(key) = sandbox.env.iter().find(is_key) {
            (format!("could spend past the cap with {key}"), "remove it from `sandbox.env`")
        } else {
            let max = self
                .max_tier
                .filter(|max| !max.covers(Tier::Execute) && !engine.has_selectable_tools())?;
            let problem = format!("can always run commands, but --max-tier is `{max}`");
            (problem, "raise --max-tier, or use `claude-code` or orch's own agent")
        };
        Some(self.error(engine, &problem).hint(hint))
    }

    fn models(&self, engine: &Engine, model: &Model) -> Option<Diagnostic> {
        let other_api = model.with_fallbacks().find(|it| it.provider.api != model.provider.api);
        let error = |other: &Model| {
            let problem = format!(
                "cannot fall back from `{}` to `{}`, which has another API",
                model.id, other.id
            );
            self.error(engine, &problem).hint("list only models of one API under `fallback`")
        };
        // The program writes its requests for the first model.
        let abilities = |it: &Model| catalog::abilities(it.provider.dialect, it.id.name());
        let is_lesser = |other: &&Model| {
            abilities(model).zip(abilities(other)).is_some_and(|(first, other)| {
                first.adaptive_thinking && !other.adaptive_thinking
                    || !first.efforts.is_empty() && other.efforts.is_empty()
            })
        };
        let lesser = model.with_fallbacks().find(is_lesser).map(|other| {
            let problem = format!(
                "cannot fall back from `{}` to `{}`, which lacks its settings for reasoning",
                model.id, other.id
            );
            self.error(engine, &problem)
                .hint("list a model of the same generation under `fallback`")
        });
        other_api
            .map(error)
            .or(lesser)
            .or_else(|| model.with_fallbacks().find_map(|it| self.model(engine, it)))
    }

    fn model(
        &self,
        engine: &Engine,
        Model { id, provider, price, .. }: &Model,
    ) -> Option<Diagnostic> {
        if !engine.speaks(provider.api) {
            let hint = match engine.interface {
                _ if provider.api == Api::Script => "a script's replies are for orch's own agent",
                Interface::Codex => {
                    "choose a model of `openai`, or of a provider with `api: openai-responses`"
                }
                _ => {
                    "choose a model of `anthropic`, or of a provider with `api: anthropic-messages`"
                }
            };
            return Some(
                self.error(engine, &format!("does not speak the API of `{id}`")).hint(hint),
            );
        }
        let hint = format!("add `{id}: {{price: {{input: …, output: …}}}}` under `models`");
        price.is_none().then(|| self.error(engine, &format!("needs a price for `{id}`")).hint(hint))
    }

    fn error(&self, engine: &Engine, problem: &str) -> Diagnostic {
        self.raw_task.key.error(format!("the engine `{}` {problem}", engine.name))
    }
}
