//! What can be known of a run before it starts: its items, their models and its cost.

use std::collections::BTreeSet;

use indexmap::IndexSet;
use orch_agents::engine::EngineLadder;
use orch_agents::model::{Model, ModelId};
use orch_agents::money::{Ticks, cost_of};
use orch_agents::tool::Tier;
use orch_agents::usage::Cap;
use orch_base::git::CommitId;
use orch_git::Repository;
use orch_workflows::{Expansion, FanOut, Kind, Plan, Purpose, Scope, Task, item_keys};
use serde::Serialize;
use serde_json::Value;

use super::likely::Likely;
use crate::error::Error;
use crate::fan_out::{self, Grouping};
use crate::terminal;

#[derive(Debug, Serialize)]
pub(crate) struct Preview {
    pub(crate) tasks: Vec<TaskPreview>,
    /// Only for a check, and only if every task's items and prices are known.
    pub(crate) likely_usd_ticks: Option<Likely>,
    /// The lesser of the cap and the tasks' worst cases; `None` if neither is known.
    pub(crate) worst_case_usd_ticks: Option<Ticks>,
}

#[derive(Debug, Serialize)]
pub(crate) struct TaskPreview {
    pub(crate) name: String,
    /// `prompt`, `run` or `merge`.
    pub(crate) kind: &'static str,
    pub(crate) needs: Vec<String>,
    /// `None` for a task without an agent, as is `tier`.
    pub(crate) agent: Option<String>,
    pub(crate) tier: Option<Tier>,
    pub(crate) models: BTreeSet<ModelId>,
    /// In the order of its attempts, then its children's. Empty if orch's own agent does it all.
    pub(crate) engines: IndexSet<String>,
    /// Their ids; `None` if they depend on another task's result.
    pub(crate) items: Option<Vec<String>>,
    /// The cost if every item spends its budget, or all turns of all attempts at a full window.
    pub(crate) worst_case_usd_ticks: Option<Ticks>,
}

impl Preview {
    /// Fails where a fan-out or a grouping is sure to fail, before anything is spent.
    pub(crate) async fn of(
        plan: &Plan,
        repository: &Repository,
        base: &CommitId,
        purpose: Purpose,
    ) -> Result<Self, Error> {
        let scope = plan.scope("preview");
        let (mut own_values, mut warnings) = (Vec::new(), IndexSet::new());
        for task in plan.tasks() {
            warnings.extend(check_groups(plan, task, repository, base).await?);
            let is_sure = task.needs.is_empty() && plan.has_all_inputs();
            // Files are listed as the base has them, though a task's needs may change that.
            let values = match task.expand(&scope) {
                Ok(Expansion::Task(_)) => Ok(Vec::new()),
                Ok(Expansion::Values(values)) => Ok(values),
                // Listing may need a fetch, which must not delay the tasks before it.
                Ok(Expansion::Files(_)) if purpose != Purpose::Check && !is_sure => {
                    own_values.push(None);
                    continue;
                }
                Ok(Expansion::Files(query)) => {
                    let items = fan_out::items(repository, base, &query, &task.permissions).await;
                    // A real run prints these warnings when it expands the task.
                    if let (Ok(items), Purpose::Check) = (&items, purpose) {
                        warnings.extend(items.warnings.iter().cloned());
                    }
                    items.map(|items| items.values).map_err(Error::new)
                }
                Err(error) => Err(Error::new(error)),
            };
            own_values.push(match values {
                Err(error) if is_sure && task.is_wanted(&scope).unwrap_or(true) => {
                    return Err(error);
                }
                values => values.ok(),
            });
        }
        warnings.into_iter().for_each(terminal::warning);
        let values_of = |task: &Task| {
            let mut source = task;
            while let Some(FanOut::Task(next)) = source.fan_out {
                source = plan.task(next);
            }
            own_values[source.id.index()].as_deref()
        };
        let preview = |task| TaskPreview::of(plan, task, &scope, values_of(task));
        let likely =
            plan.tasks().iter().map(|task| likely_cost(plan, task, &scope, values_of(task)));
        let likely = (purpose == Purpose::Check).then(|| likely.sum::<Option<Likely>>()).flatten();
        let tasks: Vec<_> = plan.tasks().iter().map(preview).collect();
        let sum = tasks.iter().map(|task| task.worst_case_usd_ticks).sum::<Option<Ticks>>();
        let cap = plan.budget().usd.filter(|_| plan.is_capped_in_usd());
        let likely_usd_ticks = likely.map(|likely| likely.within(cap));
        Ok(Self { likely_usd_ticks, worst_case_usd_ticks: sum.into_iter().chain(cap).min(), tasks })
    }
}

impl TaskPreview {
    fn of(plan: &Plan, task: &Task, scope: &Scope, values: Option<&[Value]>) -> Self {
        let (kind, agent, tier, turns) = match &task.kind {
            Kind::Run => ("run", None, None, None),
            Kind::Merge { resolver, .. } => {
                let agent = resolver.as_ref().map(|role| &role.agent);
                ("merge", agent, agent.map(|agent| agent.tier), None)
            }
            // How many children a lead will have cannot be known.
            Kind::Prompt { agent, tier, max_turns, delegates, .. } => {
                ("prompt", Some(agent), Some(*tier), delegates.is_empty().then_some(*max_turns))
            }
        };
        let fixed = task.fixed_model().into_iter().chain(task.fixed_ladder());
        let mut models: BTreeSet<_> = fixed
            .chain(task.roles().iter().map(|role| &role.model))
            .map(|it| it.id.clone())
            .collect();
        let mut worst_case = |scope: Scope| {
            let (ladder, cap) = terms(plan, task, &scope);
            models.extend(ladder.iter().map(|model| model.id.clone()));
            let attempts =
                ladder.iter().chain(ladder.last().into_iter().cycle()).take(task.attempts as usize);
            let cost = attempts.map(|model| dearest_session(model, turns?)).sum::<Option<Ticks>>();
            cost.filter(|_| !ladder.is_empty()).into_iter().chain(cap.usd).min()
        };
        let id = |key| format!("{}[{key}]", task.name);
        let (items, costs) = match (&task.fan_out, values) {
            (None, _) => (Some(vec![task.name.clone()]), vec![worst_case(scope.clone())]),
            (Some(_), None) => (None, vec![None]),
            (Some(_), Some(values)) => (
                Some(item_keys(values).into_iter().map(id).collect()),
                values.iter().map(|value| worst_case(scope.with_item(value))).collect(),
            ),
        };
        Self {
            name: task.name.clone(),
            kind,
            needs: task.needs.iter().map(|need| plan.task(*need).name.clone()).collect(),
            agent: agent.map(|agent| agent.name.clone()),
            tier,
            models,
            engines: task.engines().flat_map(EngineLadder::names).map(Into::into).collect(),
            items,
            worst_case_usd_ticks: if task.calls_models() {
                costs.into_iter().sum()
            } else {
                Some(Ticks::ZERO)
            },
        }
    }
}

/// It counts first attempts only, and neither children nor a merge's resolver.
fn likely_cost(
    plan: &Plan,
    task: &Task,
    scope: &Scope,
    values: Option<&[Value]>,
) -> Option<Likely> {
    let Kind::Prompt { max_turns, .. } = task.kind else { return Some(Likely::default()) };
    let of_item = |scope: Scope| {
        // A prompt that reads earlier results cannot be rendered yet.
        let (model, bytes, cap) = match task.render(plan, &scope) {
            Ok(it) => (it.model?, it.text.len(), it.budget),
            Err(_) => (
                task.fixed_model()?.clone(),
                task.wording()?.len(),
                task.fixed_budget().unwrap_or_default(),
            ),
        };
        let likely = Likely::of_session(&model, bytes, max_turns)?.within(cap.usd);
        Some(match task.is_wanted(&scope) {
            Ok(true) => likely,
            Ok(false) => Likely::default(),
            Err(_) => likely.or_nothing(),
        })
    };
    match task.fan_out {
        None => of_item(scope.clone()),
        Some(_) => values?.iter().map(|value| of_item(scope.with_item(value))).sum(),
    }
}

/// Checks a merge's `group_by` now, since the merge itself runs after the money is spent.
async fn check_groups(
    plan: &Plan,
    task: &Task,
    repository: &Repository,
    base: &CommitId,
) -> Result<Vec<String>, Error> {
    let Kind::Merge { group_by: Some(by), .. } = task.kind else { return Ok(Vec::new()) };
    let starts_at_base = matches!(task.needs[..], [source] if plan.task(source).needs.is_empty());
    match Grouping::new(repository, base, by).await {
        Ok(grouping) => Ok(grouping.warnings().to_vec()),
        Err(failure) if starts_at_base => Err(Error::new(failure)),
        Err(failure) => {
            Ok(vec![format!("`{}` will fail unless a task fixes this: {failure}", task.name)])
        }
    }
}

/// An item's models and cap, as far as they can be known yet.
fn terms(plan: &Plan, task: &Task, scope: &Scope) -> (Vec<Model>, Cap) {
    let is_routed = task.routed_models().next().is_some();
    let is_fixed = task.fixed_model().is_some() && task.fixed_budget().is_some() && !is_routed;
    match (task.calls_models() && !is_fixed).then(|| task.render(plan, scope)) {
        Some(Ok(it)) => (it.model.into_iter().chain(it.ladder).collect(), it.budget),
        _ => {
            let models = task.fixed_model().into_iter().chain(task.fixed_ladder());
            (models.cloned().collect(), task.fixed_budget().unwrap_or_default())
        }
    }
}

/// The cost of `turns` at a full window, without retries and compactions.
fn dearest_session(model: &Model, turns: u32) -> Option<Ticks> {
    let over_all_turns = |tokens: u32| u64::from(tokens) * u64::from(turns);
    model.with_fallbacks().try_fold(Ticks::ZERO, |most, model| {
        let ceiling =
            model.price.as_ref()?.ceiling(model.context_window.into(), model.service_tier);
        Some(most.max(cost_of([
            (over_all_turns(model.context_window), ceiling.input),
            (over_all_turns(model.max_output_tokens), ceiling.output),
        ])))
    })
}
