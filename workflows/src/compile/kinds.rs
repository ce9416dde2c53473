//! Compiles what differs between prompt, command and merge tasks: keys, agents, models and tiers.

use orch_agents::agent::Agent;
use orch_agents::engine::EngineLadder;
use orch_agents::model::Model;
use orch_agents::permission::Permissions;
use orch_agents::tool::{Group, Tier};

use super::agents::{DEFAULT_AGENT, Definition};
use super::graph::RawTask;
use super::model_choice::ModelChoice;
use super::settings;
use crate::compile::compiler::Compiler;
use crate::compile::templates::Templates;
use crate::diagnostic::{Diagnostics, Read};
use crate::keys;
use crate::reader::Fields;
use crate::span::Span;
use crate::task::{Kind, Ladder, Role, Setting};
use crate::yaml::Node;

const DEFAULT_MAX_TURNS: u32 = 100;
const MERGE_KEYS: &[&str] =
    &["branch", "subject", "resolve", "verify_each", "group_by", "batch_size"];
/// For a task's own agent.
const PROMPT_KEYS: &[&str] = &["agent", "tier", "fork", "delegates", "cache", "routes"];
/// For any agent, a merge's resolver included.
const AGENT_KEYS: &[&str] = &["model", "engine", "effort", "max_turns", "budget", "permissions"];

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Action {
    Prompt,
    Run,
    Merge,
}

impl Action {
    pub(super) fn of(fields: Fields<'_>) -> Self {
        match (fields.get("run"), fields.get("merge")) {
            (Some(_), _) => Self::Run,
            (_, Some(_)) => Self::Merge,
            _ => Self::Prompt,
        }
    }
}

/// The task that is being read.
#[derive(Clone, Copy)]
pub(super) struct Subject<'a> {
    pub(super) raw_task: &'a RawTask<'a>,
    pub(super) fields: Fields<'a>,
    /// It has a budget in USD.
    pub(super) is_capped: bool,
    pub(super) verifies: bool,
}

impl Subject<'_> {
    /// Whether its models will be called, and so need keys and prices.
    pub(super) fn is_used(self) -> bool {
        self.raw_task.id.is_some() && ACTIONS.iter().any(|key| self.fields.get(key).is_some())
    }
}

pub(super) struct Work {
    /// `None` if an error was reported.
    pub(super) kind: Option<Kind>,
    pub(super) models: Ladder,
    /// How many models or engines it lists.
    pub(super) model_count: usize,
    pub(super) permissions: Permissions,
}

impl Compiler<'_, '_> {
    pub(super) fn work(
        &mut self,
        action: Action,
        task: Subject<'_>,
        templates: &mut Templates<'_>,
    ) -> Work {
        let permissions = settings::permissions(task.fields, self.permissions.clone(), self.report);
        let mut work =
            Work { kind: None, models: Setting::Fixed(Vec::new()), model_count: 1, permissions };
        if action != Action::Merge {
            let hint = "move it to a task with `merge`";
            task.fields.forbid(&MERGE_KEYS[..4], "is for merges", hint, self.report);
            let hint = "to divide files into items, put it under `for_each`";
            task.fields.forbid(&MERGE_KEYS[4..], "is for merges", hint, self.report);
        }
        work.kind = match action {
            Action::Prompt => self.session(task, &mut work, templates),
            Action::Run => Some(self.command(task)),
            Action::Merge => Some(self.merge(task, &mut work)),
        };
        work
    }

    fn command(&mut self, task: Subject<'_>) -> Kind {
        let why = "is for agents, and this task runs a command";
        task.fields.forbid(&[PROMPT_KEYS, AGENT_KEYS].concat(), why, "remove it", self.report);
        let hint = "a command can run anything and its changes are kept; raise --max-tier, or leave it out with --only";
        self.limit_tier(task, Tier::All, hint);
        Kind::Run
    }

    fn session(
        &mut self,
        task: Subject<'_>,
        work: &mut Work,
        templates: &mut Templates<'_>,
    ) -> Option<Kind> {
        let fields = task.fields;
        let definition = match fields.get("agent") {
            Some(node) => self.agent(node),
            None => self.agents.take(DEFAULT_AGENT, task.raw_task.key, self.report),
        };
        let report = &mut *self.report;
        let effort = fields.read("effort", report, |node| node.choice("effort", keys::EFFORTS));
        let max_turns = fields.read("max_turns", report, Node::count);
        let tier = fields.read("tier", report, |node| narrower_tier(node, definition.as_ref()));
        let model_choices = self.model_choices(task, definition.as_ref(), templates);
        let of_agent = definition.as_ref().and_then(|it| it.engine.clone());
        let engines = self.engines.ladder(fields.get("engine"), of_agent, self.report);
        work.model_count = model_choices.len().max(engines.rungs());
        work.models = self.ladder(task, &model_choices);

        let Definition { agent, rules, .. } = definition?;
        narrow(&mut work.permissions, rules, task.raw_task.key, self.report);
        let tier = tier.unwrap_or(agent.tier);
        self.limit_tier(
            task,
            tier,
            "give it a lower `tier` or another `agent`, or raise --max-tier",
        );
        self.check_results(task, tier);
        Some(Kind::Prompt {
            delegates: self.delegates(task, tier, &model_choices[0], &work.permissions),
            cache: self.cache(task, tier, &engines),
            engines,
            effort: effort.or(agent.effort),
            max_turns: max_turns.or(agent.max_turns).unwrap_or(DEFAULT_MAX_TURNS),
            agent,
            tier,
        })
    }

    fn agent(&mut self, node: &Node) -> Option<Definition> {
        let name = self.report.keep(node.word())?;
        self.agents.take(name, &node.span, self.report)
    }

    /// The model choice for each attempt. Never empty.
    fn model_choices(
        &mut self,
        task: Subject<'_>,
        definition: Option<&Definition>,
        templates: &mut Templates<'_>,
    ) -> Vec<ModelChoice> {
        let read = |node| ModelChoice::ladder(node, templates.names, templates.inputs, self.report);
        let model_choices = task.fields.get("model").map(read).unwrap_or_default();
        for wanted in &model_choices {
            if let ModelChoice::Templated(template) = wanted {
                templates.seen.push(template.clone());
            }
        }
        if !model_choices.is_empty() {
            return model_choices;
        }
        let wanted = definition.map_or(Some(ModelChoice::Broken), |it| it.model.clone());
        vec![wanted.unwrap_or_else(|| self.models.fall_back(task.is_used(), self.report))]
    }

    fn ladder(&mut self, task: Subject<'_>, model_choices: &[ModelChoice]) -> Ladder {
        let grant = |wanted: &ModelChoice| {
            self.models.grant(wanted.clone(), task.is_used(), task.is_capped, self.report)
        };
        let model_count: Vec<_> = model_choices.iter().filter_map(grant).collect();
        let models: Option<_> = model_count.iter().cloned().map(fixed).collect();
        models.map_or(Setting::Templated(model_count), Setting::Fixed)
    }

    /// `paths`, `protect_tests` and `verify` check changes, which only some tiers make.
    fn check_results(&mut self, task: Subject<'_>, tier: Tier) {
        if !tier.keeps_changes() {
            let why = format!("limits what a task changes, and the tier `{tier}` keeps no changes");
            task.fields.forbid(
                &["paths", "protect_tests"],
                &why,
                "remove it, or use an agent that edits",
                self.report,
            );
        }
        let verify = task.fields.entry("verify").filter(|_| tier == Tier::ReadOnly);
        if let Some(verify) = verify {
            let warning = verify.key.warning("a read-only task cannot change what `verify` finds");
            self.report.push(warning.hint("use an agent that edits, or make it a task with `run`"));
        }
        self.limit_verify(task);
    }

    fn cache(&mut self, task: Subject<'_>, tier: Tier, engines: &EngineLadder) -> bool {
        let is_lead = task.fields.get("delegates").is_some_and(|it| !it.one_or_many().is_empty());
        let obstacle = if tier != Tier::ReadOnly {
            Some(format!("has the tier `{tier}`"))
        } else if engines.has_engine() {
            // Orch does not see what an engine reads.
            Some("uses an engine".into())
        } else if is_lead {
            Some("has `delegates`".into())
        } else if task.raw_task.is_forked {
            // A cached result has no conversation to fork.
            Some("another task forks".into())
        } else {
            task.verifies.then(|| "has `verify`".into())
        };
        let stated =
            task.fields.read("cache", self.report, |node| match (node.boolean()?, &obstacle) {
                (true, Some(obstacle)) => Err(node
                    .span
                    .error(format!("a task that {obstacle} cannot be cached"))
                    .hint("only a result that rests on reads alone can be reused; remove `cache`")),
                (is_on, _) => Ok(is_on),
            });
        stated.unwrap_or(obstacle.is_none())
    }

    /// A child has its agent's model, else the run's, else its lead's.
    fn delegates(
        &mut self,
        task: Subject<'_>,
        tier: Tier,
        leads_model: &ModelChoice,
        permissions: &Permissions,
    ) -> Vec<Role> {
        let mut roles = Vec::<Role>::new();
        for node in task.fields.get("delegates").map(Node::one_or_many).unwrap_or_default() {
            let Some(definition) = self.agent(node) else { continue };
            let Agent { name, tier: needed, .. } = &*definition.agent;
            if !tier.covers(*needed) {
                let error = node.span.error(format!(
                    "`{name}` has the tier `{needed}`, which its lead's `{tier}` does not cover"
                ));
                self.report
                    .push(error.hint("give the lead a higher tier, or the delegate a lower one"));
            }
            if roles.iter().all(|role| role.agent.name != *name) {
                let inherits =
                    !self.models.has_default() && !matches!(leads_model, ModelChoice::Templated(_));
                let wanted = definition.model.clone().or(inherits.then(|| leads_model.clone()));
                roles.extend(self.role(task, definition, wanted, permissions, &node.span));
            }
        }
        roles
    }

    /// `None` without a model, which is an error except with `Purpose::Check`.
    fn role(
        &mut self,
        task: Subject<'_>,
        Definition { agent, rules, engine, .. }: Definition,
        wanted: Option<ModelChoice>,
        permissions: &Permissions,
        span: &Span,
    ) -> Option<Role> {
        let wanted = wanted.unwrap_or_else(|| self.models.fall_back(task.is_used(), self.report));
        let mut permissions = permissions.clone();
        narrow(&mut permissions, rules, span, self.report);
        Some(Role {
            engines: self.engines.ladder(None, engine, self.report),
            model: fixed(self.models.grant(
                wanted,
                task.is_used(),
                task.is_capped,
                self.report,
            )?)?,
            effort: agent.effort,
            max_turns: agent.max_turns.unwrap_or(DEFAULT_MAX_TURNS),
            agent,
            permissions,
        })
    }

    fn merge(&mut self, task: Subject<'_>, work: &mut Work) -> Kind {
        let (fields, report) = (task.fields, &mut *self.report);
        let why = "does not apply to a merge";
        fields.forbid(&["agent"], why, "name an agent for conflicts with `resolve`", report);
        fields.forbid(
            &[&PROMPT_KEYS[1..], &["output", "paths", "protect_tests"]].concat(),
            why,
            "remove it",
            report,
        );
        fields.forbid(
            &["for_each"],
            why,
            "for several branches, use `group_by` or `batch_size`",
            report,
        );
        if fields.get("resolve").is_none() {
            let why = "is for a merge's resolver, and this one has none";
            let hint = "add `resolve: general-purpose`, or remove it";
            fields.forbid(&[AGENT_KEYS, &["attempts"]].concat(), why, hint, report);
        } else if let Some(attempts) = fields.get("attempts") {
            let warning = attempts.span.warning("a resolver has one attempt at each conflict");
            report.push(warning.hint("remove `attempts`; `max_turns` gives it longer"));
        }
        let group_by =
            fields.read("group_by", report, |node| node.choice("grouping", keys::GROUPINGS));
        let batch_size = fields.read("batch_size", report, Node::count);
        self.limit_tier(
            task,
            Tier::ReadWrite,
            "a merge writes commits; raise --max-tier, or leave it out with --only",
        );
        self.limit_verify(task);
        let resolver =
            fields.get("resolve").and_then(|node| self.resolver(task, node, &work.permissions));
        work.models = Setting::Fixed(resolver.iter().map(|role| role.model.clone()).collect());
        Kind::Merge { group_by, batch_size, resolver: resolver.map(Box::new) }
    }

    fn resolver(
        &mut self,
        task: Subject<'_>,
        node: &Node,
        permissions: &Permissions,
    ) -> Option<Role> {
        let (fields, inputs, report) = (task.fields, self.inputs, &mut *self.report);
        let effort = fields.read("effort", report, |node| node.choice("effort", keys::EFFORTS));
        let max_turns = fields.read("max_turns", report, Node::count);
        let wanted = fields
            .get("model")
            .and_then(|it| ModelChoice::read(it, inputs.names(), inputs, report));
        let definition = self.agent(node)?;
        let Agent { name, tier, .. } = &*definition.agent;
        if !tier.allows(Group::Edit) {
            let error = node
                .span
                .error(format!("`{name}` has the tier `{tier}`, so it cannot edit a conflict"));
            self.report.push(error.hint("name an agent that edits, such as `general-purpose`"));
        } else if *tier == Tier::All {
            self.limit_tier(
                task,
                *tier,
                "name a `read-write` agent in `resolve`, or raise --max-tier",
            );
        }
        let wanted = wanted.or_else(|| definition.model.clone());
        let engine =
            fields.read("engine", self.report, |node| self.engines.one(node)).or(definition.engine);
        let role =
            self.role(task, Definition { engine, ..definition }, wanted, permissions, &node.span)?;
        Some(Role {
            effort: effort.or(role.effort),
            max_turns: max_turns.unwrap_or(role.max_turns),
            ..role
        })
    }

    fn limit_verify(&mut self, task: Subject<'_>) {
        if task.verifies {
            self.limit_tier(
                task,
                Tier::Execute,
                "`verify` runs commands; remove it, or raise --max-tier",
            );
        }
    }

    fn limit_tier(&mut self, Subject { raw_task, .. }: Subject<'_>, tier: Tier, hint: &str) {
        if let Some(max) = self.max_tier.filter(|max| raw_task.id.is_some() && !max.covers(tier)) {
            let error = raw_task
                .key
                .error(format!("this task needs the tier `{tier}`, but --max-tier is `{max}`"));
            self.report.push(error.hint(hint));
        }
    }
}

fn fixed(setting: Setting<Model>) -> Option<Model> {
    match setting {
        Setting::Fixed(model) => Some(model),
        Setting::Templated(_) => None,
    }
}

/// An agent's file can narrow what the workflow allows, but never widen it.
fn narrow(
    permissions: &mut Permissions,
    rules: Permissions,
    span: &Span,
    report: &mut Diagnostics,
) {
    let (unused, allowed): (Vec<_>, _) = rules
        .allow
        .into_iter()
        .partition(|rule| permissions.allow.iter().any(|it| it.group == rule.group));
    if let Some(rule) = unused.iter().find(|rule| !permissions.allow.contains(rule)) {
        report.push(
            span.warning(format!("the workflow's `allow` rules replace the agent's `{rule}`")),
        );
    }
    settings::add(&mut permissions.allow, allowed);
    settings::add(&mut permissions.deny, rules.deny);
}

fn narrower_tier(node: &Node, definition: Option<&Definition>) -> Read<Tier> {
    let tier = node.choice("tier", keys::TIERS)?;
    match definition.map(|it| &it.agent).filter(|agent| !agent.tier.covers(tier)) {
        None => Ok(tier),
        Some(agent) => Err(node
            .span
            .error(format!("the agent `{}` has the tier `{}`, which does not cover `{tier}`", agent.name, agent.tier))
            .hint("a task can only narrow its agent's tier; choose another agent, or raise this one's")),
    }
}

pub(super) const ACTIONS: [&str; 4] = ["prompt", "prompt_file", "run", "merge"];
