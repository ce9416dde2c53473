//! Turns each task of the graph into a [`Task`].

use std::collections::BTreeSet;
use std::path::Path;
use std::time::Duration;

use orch_agents::settings::OutputSpec;
use orch_agents::usage::Cap;

use super::graph::{RawTask, View};
use super::inputs::Inputs;
use super::kinds::{Action, Subject, Work};
use super::{for_each, output, settings};
use crate::branch;
use crate::compile::compiler::Compiler;
use crate::compile::kinds::ACTIONS;
use crate::compile::templates::Templates;
use crate::diagnostic::Diagnostics;
use crate::duration::parse_duration;
use crate::fan_out::{FanOut, Values, parsed};
use crate::reader::{Fields, parse_boolean};
use crate::span::Span;
use crate::task::{Budget, SOURCE, Setting, Task, holds};
use crate::task_id::TaskId;
use crate::template::{Item, Names, Template};
use crate::yaml::{Entry, Node};

const ATTEMPTS_WITH_VERIFY: u32 = 3;
const DEFAULT_VERIFY_TIMEOUT: Duration = Duration::from_secs(30 * 60);

impl Compiler<'_, '_> {
    /// The tasks that `--only` keeps. The others are still checked.
    pub(super) fn tasks(&mut self) -> Vec<Task> {
        let tasks = (0..self.graph.raw_tasks.len()).filter_map(|index| self.task(index)).collect();
        self.agents.warn_of_unused(self.report);
        tasks
    }

    fn task(&mut self, index: usize) -> Option<Task> {
        let (graph, inputs) = (self.graph, self.inputs);
        let (name, raw_task) = graph.raw_tasks.get_index(index)?;
        let fields = raw_task.fields?;
        let view = View { graph, index };
        let mut templates = Templates {
            names: Names { tasks: Some(&view), ..inputs.names() },
            inputs,
            seen: Vec::new(),
        };
        let action = Action::of(fields);
        let fan_out = fields
            .get("for_each")
            .and_then(|node| for_each::read(node, action, graph, &mut templates, self.report));
        templates.names.upstream = raw_task.followed().is_some();
        templates.names.item = match (&fan_out, fields.get("for_each")) {
            (Some(FanOut::Files(files)), _) => {
                Item::Files { has_diff: files.changed_since.is_some(), is_package: files.packages }
            }
            (_, Some(_)) => Item::Any,
            (_, None) => Item::Absent,
        };

        let text = self.text(raw_task.key, fields, &mut templates);
        let condition = fields.get("if").and_then(|node| templates.expression(node, self.report));
        let from = fields.get("from").and_then(|node| templates.of(node, self.report));
        let env = self.env(fields, &mut templates);
        let budget =
            settings::budget(fields, self.report, &mut |node, report| templates.of(node, report));
        let verify = fields.get("verify").map(Node::one_or_many).unwrap_or_default();
        let verify: Vec<_> =
            verify.iter().filter_map(|it| templates.command(it, self.report)).collect();
        let verify_each =
            templates.each(fields.get("verify_each"), Values::allowed_paths, self.report);
        let paths = templates.each(fields.get("paths"), Values::allowed_paths, self.report);
        let merge =
            templates.each(fields.get("merge"), |it, scope| it.texts(SOURCE, scope), self.report);
        let fork = self.fork(raw_task, fields, &mut templates);
        let branch = fields.get("branch").and_then(|node| self.branch(node, &mut templates));
        let commit_subject = fields.get("subject").and_then(|node| {
            let own = templates.names;
            templates.names = Names { item: Item::Any, upstream: true, ..own };
            let template = templates.of(node, self.report);
            templates.names = own;
            template
        });
        let subject = Subject {
            raw_task,
            fields,
            is_capped: budget.usd.is_some(),
            verifies: !verify.is_empty(),
        };
        let Work { kind, models, model_count, permissions } =
            self.work(action, subject, &mut templates);
        let routes = self.routes(subject, &mut templates);
        let report = &mut *self.report;
        let output =
            fields.read("output", report, |node| output::read(node, action == Action::Run));
        if output != Some(OutputSpec::Findings) {
            let why = "is about findings, and this task reports none";
            fields.forbid(&["filters"], why, "add `output: findings`, or remove it", report);
        }
        let limits = ["concurrency", "max_failures"];
        let [concurrency, max_failures] = limits.map(|key| fields.read(key, report, Node::count));
        for Entry { name, key, .. } in limits.iter().filter_map(|key| fields.entry(key)) {
            if fields.get("for_each").is_none() {
                let warning = key.warning(format!(
                    "a task's `{name}` counts its items, and this one has no `for_each`"
                ));
                report.push(warning.hint("move it to the top level to count all tasks"));
            }
        }
        for Entry { name, key, value } in
            ["paths", "merge"].iter().filter_map(|key| fields.entry(key))
        {
            if value.one_or_many().is_empty() {
                report.push(key.error(format!("this `{name}` is empty")).hint("list at least one"));
            }
        }
        if fields.get("verify").is_none() {
            let why = "is about `verify`, and this task has none";
            let hint = "add `verify`, or remove it";
            fields.forbid(&["verify_each", "verify_timeout"], why, hint, report);
        }
        // Fields that can report errors come first, since a `?` below returns early.
        let task = Task {
            description: settings::description(fields, report),
            allow_failure: fields.read("allow_failure", report, Node::boolean).unwrap_or(false),
            filters: fields.read("filters", report, Node::boolean).unwrap_or(true),
            timeout: known_at_load(fields.get("timeout"), inputs, time_limit, report),
            verify_timeout: known_at_load(fields.get("verify_timeout"), inputs, time_limit, report)
                .unwrap_or(DEFAULT_VERIFY_TIMEOUT),
            protects_tests: known_at_load(fields.get("protect_tests"), inputs, switch, report)
                .unwrap_or(false),
            sandbox: settings::sandbox(fields, self.sandbox.clone(), report),
            budget: fix_budget(budget, inputs, report),
            attempts: attempts(fields, !verify.is_empty(), model_count, report),
            name: (*name).into(),
            needs: graph.needs(index),
            always: condition.iter().flat_map(Template::references).any(|it| it.root == "always"),
            reads: self.reads(index, &templates.seen),
            reads_diff: templates.seen.iter().any(|template| template.mentions("diff")),
            id: raw_task.id?,
            text: if action == Action::Merge { None } else { Some(text?) },
            kind: kind?,
            output,
            routes,
            fan_out,
            concurrency,
            max_failures,
            permissions,
            condition,
            from,
            env,
            models,
            verify,
            verify_each,
            paths,
            fork,
            merge,
            branch,
            subject: commit_subject,
        };
        self.check_at_load(&task, fields.get("if").is_some());
        Some(task)
    }

    /// Renders what depends on inputs alone, so that it cannot fail after money was spent.
    fn check_at_load(&mut self, task: &Task, is_conditional: bool) {
        let scope = &self.inputs.scope;
        if let Some(condition) = task.condition.as_ref().filter(|it| it.is_fixed(scope)) {
            self.report.keep(holds(condition, scope));
        }
        if is_conditional {
            return;
        }
        if task.text.as_ref().is_some_and(|text| text.is_fixed(scope)) {
            self.report.keep(task.render_text(scope));
        }
        for command in task.verify.iter().filter(|command| command.is_fixed(scope)) {
            self.report.keep(command.command(scope));
        }
        if task.paths.iter().all(|it| it.data.is_fixed(scope) && it.allowed_paths(scope).is_ok()) {
            self.report.keep(task.paths(scope));
        }
    }

    fn text(
        &mut self,
        task: &Span,
        fields: Fields<'_>,
        templates: &mut Templates<'_>,
    ) -> Option<Template> {
        let mut actions: Vec<_> = ACTIONS.iter().filter_map(|key| fields.entry(key)).collect();
        actions.sort_by_key(|entry| entry.key.start());
        // An unknown key is reported already, and may be the one that is missing.
        if actions.is_empty() && fields.unknown_keys().next().is_none() {
            self.report.push(
                task.error("this task does nothing")
                    .hint("give it `prompt`, `prompt_file`, `run` or `merge`"),
            );
        }
        let (Entry { name, value, .. }, others) = actions.split_first()?;
        for other in others {
            let error =
                other.key.error(format!("a task cannot have both `{name}` and `{}`", other.name));
            self.report.push(error.hint("make it two tasks, the second with `needs`"));
        }
        let source = match &**name {
            "merge" => return None,
            "run" => return templates.command(value, self.report).filter(|_| others.is_empty()),
            "prompt_file" => {
                self.host.open(value, Path::new("")).map(|file| (file.text().to_owned(), file))
            }
            _ => value.text().map(|text| (text.to_owned(), value.span.clone())),
        };
        let template = source.and_then(|(text, span)| match text.trim() {
            "" => Err(value.span.error(format!("this `{name}` is empty"))),
            _ => Template::new(&text, &span),
        });
        templates.admit(template, self.report).filter(|_| others.is_empty())
    }

    fn env(
        &mut self,
        fields: Fields<'_>,
        templates: &mut Templates<'_>,
    ) -> Vec<(String, Template)> {
        let variables =
            fields.named("env", self.report).iter().filter_map(|Entry { name, key, value }| {
                let name = self.report.keep(settings::variable_name(name, key));
                name.zip(templates.of(value, self.report))
            });
        variables.collect()
    }

    fn fork(
        &mut self,
        raw_task: &RawTask<'_>,
        fields: Fields<'_>,
        templates: &mut Templates<'_>,
    ) -> Option<Template> {
        let node = fields.get("fork")?;
        let why = "does not go with `fork`, which starts from the forked task's commit";
        fields.forbid(&["from"], why, "remove one of them", self.report);
        match raw_task.forks_upstream() {
            true => templates.admit(Template::new("${{ upstream.id }}", &node.span), self.report),
            false => templates.of(node, self.report),
        }
    }

    fn branch(&mut self, node: &Node, templates: &mut Templates<'_>) -> Option<Setting<String>> {
        let template = templates.of(node, self.report)?;
        if !template.is_fixed(&self.inputs.scope) {
            return Some(Setting::Templated(template));
        }
        let name =
            self.report.keep(branch::name(self.branch_prefix, &template, &self.inputs.scope))?;
        if let Some(other) = self.branches.iter().find(|other| branch::collide(other, &name)) {
            let error = node.span.error(format!("another merge makes the branch `{other}`"));
            self.report.push(error.hint("choose another name, or list all sources in one `merge`"));
        }
        self.branches.push(name.clone());
        Some(Setting::Fixed(name))
    }

    /// `tasks` without a constant name after it may be any task that this one needs.
    fn reads(&self, index: usize, templates: &[Template]) -> Vec<TaskId> {
        let raw_tasks = &self.graph.raw_tasks;
        let mut read = BTreeSet::new();
        for reference in
            templates.iter().flat_map(Template::references).filter(|it| it.root == "tasks")
        {
            match reference.steps.first() {
                Some(name) => read.extend(raw_tasks.get_index_of(name.as_str())),
                None => read.extend(self.graph.ancestry(index)),
            }
        }
        read.into_iter()
            .filter(|need| *need != index)
            .filter_map(|need| raw_tasks[need].id)
            .collect()
    }
}

/// A value that may use only inputs. `None` if one is missing, as `Purpose::Check` allows.
pub(super) fn known_at_load<T>(
    node: Option<&Node>,
    inputs: &Inputs,
    parse: fn(&str) -> Result<T, String>,
    report: &mut Diagnostics,
) -> Option<T> {
    let template = inputs.template(node?, inputs.names(), report)?;
    let template = Some(template).filter(|it| it.is_fixed(&inputs.scope))?;
    report.keep(parsed(&template, &inputs.scope, parse))
}

fn time_limit(text: &str) -> Result<Duration, String> {
    match parse_duration(text) {
        Ok(Duration::ZERO) => Err(format!("expected a duration above zero, found `{text}`")),
        other => other.map_err(|error| error.to_string()),
    }
}

fn switch(text: &str) -> Result<bool, String> {
    parse_boolean(text).ok_or_else(|| format!("expected `true` or `false`, found `{text}`"))
}

/// At least `model_count`, so that each listed model gets an attempt.
fn attempts(
    fields: Fields<'_>,
    verifies: bool,
    model_count: usize,
    report: &mut Diagnostics,
) -> u32 {
    let model_count = u32::try_from(model_count).unwrap_or(u32::MAX);
    let stated: Option<u32> = fields.read("attempts", report, Node::count);
    if let Some(node) = fields.get("attempts").filter(|_| stated.is_some_and(|it| it < model_count))
    {
        let warning = node.span.warning(format!("its ladder makes {model_count} attempts"));
        report.push(warning.hint("raise `attempts`, or list fewer models or engines"));
    }
    stated.unwrap_or(if verifies { ATTEMPTS_WITH_VERIFY } else { 1 }).max(model_count)
}

fn fix_budget(budget: Budget, inputs: &Inputs, report: &mut Diagnostics) -> Setting<Cap, Budget> {
    let cap = settings::known_cap(&budget, &inputs.scope, report);
    let is_fixed = budget.usd.iter().chain(&budget.tokens).all(|part| part.is_fixed(&inputs.scope));
    if is_fixed { Setting::Fixed(cap) } else { Setting::Templated(budget) }
}
