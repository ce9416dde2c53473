//! Fills in a task's templates for one item.

use std::collections::BTreeMap;

use indexmap::IndexSet;
use orch_agents::model::Model;
use orch_agents::usage::Cap;

use crate::diagnostic::Read;
use crate::fan_out::{Values, parsed};
use crate::plan::Plan;
use crate::span::Span;
use crate::task::{BASE, SOURCE, Setting, Task, check_fork, holds, task_of};
use crate::task_id::TaskId;
use crate::template::{RenderError, Scope, Template};
use crate::{Kind, branch};

/// A task, ready for one item.
#[derive(Clone, Debug)]
pub struct Rendered {
    /// The prompt or the command; empty for a merge.
    pub text: String,
    /// The model of the first attempt, or of a merge's resolver.
    pub model: Option<Model>,
    /// The models after the first.
    pub ladder: Vec<Model>,
    pub verify: Vec<String>,
    /// Globs for the changed files that a merge verifies one by one. With none, it verifies once.
    pub verify_each: Vec<String>,
    /// Globs for what may change. With none, anything may.
    pub paths: Vec<String>,
    /// The name of a single `prompt` task that this one needs, or an item id of a fan-out.
    pub fork: Option<String>,
    /// Names or item ids of tasks that this one needs, each once.
    pub merge: Vec<String>,
    /// A valid name for a branch.
    pub branch: Option<String>,
    /// `base`, or the name or an item id of a task that this one needs, directly or not.
    pub from: Option<String>,
    pub env: BTreeMap<String, String>,
    pub budget: Cap,
}

fn globs(lists: &[Values], scope: &Scope) -> Read<Vec<String>> {
    let lists: Read<Vec<_>> = lists.iter().map(|list| list.allowed_paths(scope)).collect();
    Ok(lists?.concat())
}

fn variable(template: &Template, scope: &Scope) -> Read<String> {
    parsed(template, scope, |text| match text.contains('\0') {
        true => Err("a variable cannot hold a NUL character"),
        false => Ok(text.to_owned()),
    })
}

impl Task {
    pub fn render(&self, plan: &Plan, scope: &Scope) -> Result<Rendered, RenderError> {
        let budget = match &self.budget {
            Setting::Fixed(cap) => *cap,
            Setting::Templated(budget) => budget.render(scope)?,
        };
        let mut models = self.models(plan, scope, budget)?.into_iter();
        let branch = self.branch.as_ref().map(|branch| match branch {
            Setting::Fixed(name) => Ok(name.clone()),
            Setting::Templated(template) => branch::name(&plan.branch_prefix, template, scope),
        });
        let env = self.env.iter().map(|(name, value)| Ok((name.clone(), variable(value, scope)?)));
        Ok(Rendered {
            text: self.render_text(scope)?,
            from: self.from.as_ref().map(|from| self.start(from, plan, scope)).transpose()?,
            env: env.collect::<Read<_>>()?,
            model: models
                .next()
                .map(|first| self.route(scope).map(|it| it.unwrap_or(first)))
                .transpose()?,
            ladder: models.collect(),
            verify: self.verify.iter().map(|it| it.command(scope)).collect::<Read<_>>()?,
            verify_each: globs(&self.verify_each, scope)?,
            paths: self.paths(scope)?,
            fork: self.fork.as_ref().map(|fork| self.forked(fork, plan, scope)).transpose()?,
            merge: self.sources(plan, scope)?,
            branch: branch.transpose()?,
            budget,
        })
    }

    /// Its `from`, if it has one that does not depend on the item.
    pub fn common_from(&self, plan: &Plan, scope: &Scope) -> Option<String> {
        self.start(self.from.as_ref()?, plan, scope).ok()
    }

    pub(crate) fn render_text(&self, scope: &Scope) -> Read<String> {
        let Some(text) = &self.text else { return Ok(String::new()) };
        if matches!(self.kind, Kind::Run) {
            return text.command(scope);
        }
        match text.text(scope)? {
            prompt if prompt.trim().is_empty() => Err(text
                .span()
                .error("the prompt comes out empty")
                .hint("skip such items with `if`")),
            prompt => Ok(prompt),
        }
    }

    fn models(&self, plan: &Plan, scope: &Scope, budget: Cap) -> Read<Vec<Model>> {
        let model = |rung: &Setting<Model>| match rung {
            Setting::Fixed(model) => Ok(model.clone()),
            Setting::Templated(template) => {
                let id = parsed(template, scope, str::parse)?;
                let is_capped = budget.usd.or(plan.budget.usd).is_some();
                let model = plan
                    .registry
                    .usable(&id, is_capped)
                    .map_err(|error| error.0.at(template.span()))?;
                let unnamed = model.with_fallbacks().find(|it| !plan.may_use(&it.provider));
                if let Some(name) = unnamed.map(|it| it.id.provider()) {
                    let error =
                        template.span().error(format!("only a template names the cloud `{name}`"));
                    return Err(
                        error.hint(format!("to allow it, add `{name}: {{}}` under `providers`"))
                    );
                }
                Ok(model)
            }
        };
        match &self.models {
            Setting::Fixed(models) => Ok(models.clone()),
            Setting::Templated(model_count) => model_count.iter().map(model).collect(),
        }
    }

    fn route(&self, scope: &Scope) -> Read<Option<Model>> {
        for (condition, model) in &self.routes {
            if holds(condition, scope)? {
                return Ok(Some(model.clone()));
            }
        }
        Ok(None)
    }

    pub(crate) fn paths(&self, scope: &Scope) -> Read<Vec<String>> {
        match (globs(&self.paths, scope)?, self.paths.first()) {
            (globs, Some(first)) if globs.is_empty() => Err(first
                .span
                .error("`paths` comes out empty, so the task could change nothing")
                .hint("skip such items with `if`")),
            (globs, _) => Ok(globs),
        }
    }

    fn start(&self, from: &Template, plan: &Plan, scope: &Scope) -> Read<String> {
        let id = from.text(scope)?.trim().to_owned();
        if id != BASE {
            self.need("from", &id, from.span(), plan)?;
        }
        Ok(id)
    }

    fn forked(&self, fork: &Template, plan: &Plan, scope: &Scope) -> Read<String> {
        let id = fork.text(scope)?.trim().to_owned();
        let source = self.need("fork", &id, fork.span(), plan)?;
        let is_prompt = matches!(source.kind, Kind::Prompt { .. });
        check_fork(&id, is_prompt, source.fan_out.is_some(), fork.span())?;
        Ok(id)
    }

    fn sources(&self, plan: &Plan, scope: &Scope) -> Read<Vec<String>> {
        let mut ids = IndexSet::new();
        for source in &self.merge {
            for id in source.texts(SOURCE, scope)? {
                self.need("merge", &id, &source.span, plan)?;
                ids.insert(id);
            }
        }
        Ok(ids.into_iter().collect())
    }

    /// The task of `id`, which this one must need, directly or not.
    fn need<'a>(&self, key: &str, id: &str, span: &Span, plan: &'a Plan) -> Read<&'a Task> {
        let is_needed = |it: &TaskId| self.needs.contains(it) || plan.needed_by([self])[it.0];
        plan.find(task_of(id)).filter(is_needed).map(|need| plan.task(need)).ok_or_else(|| {
            span.error(format!("`{key}` gives `{id}`, which this task does not need"))
                .hint("it must be a task in `needs`, or one of its items, as in `task[key]`")
        })
    }
}
