//! Expands a task into its items.

use std::collections::{HashMap, HashSet};

use orch_agents::failure::{Failure, FailureKind};
use orch_base::git::CommitId;
use orch_workflows::{Expansion, FileQuery, Kind, Scope, item_keys};
use serde_json::Value;

use crate::effect::{Diffs, Effect, FanOutItems, Reader};
use crate::run::{Expanded, RETIRED, Run, skipped_by_if, template_failure};
use crate::sample::{self, Candidate};
use crate::scheduler::{Event, ItemKey};
use crate::start::{fix_start, start_of_task};
use crate::state::{Change, DiffBase, Item, RunState};
use crate::status::Status;
use crate::{dependencies, scope};

/// The tasks that wait for a list of files.
#[derive(Default)]
pub(crate) struct Expansions(HashMap<usize, Listing>);

struct Listing {
    scope: Scope,
    changed_since: Option<String>,
}

impl Expansions {
    pub(crate) fn begin(&mut self, run: &mut Run, task: usize) {
        match scope::diffs_needed(run, Reader::Task(task)) {
            Some(effect) => run.journal.schedule(effect),
            None => self.on_diffs(run, task, Ok(Diffs::new())),
        }
    }

    pub(crate) fn on_diffs(&mut self, run: &mut Run, task: usize, diffs: Result<Diffs, Failure>) {
        let scope = match diffs {
            _ if run.scheduler.has_ended(task) => return,
            Ok(diffs) => scope::of_task(run, task, &diffs),
            Err(failure) => return run.notify(Event::Expanded(task, Err(failure))),
        };
        let from = run.task(task).common_from(&run.plan, &scope);
        fix_start(run, task, from.as_deref());
        if run.task(task).fan_out.is_none() {
            let only_item = (run.task(task).name.clone(), None);
            return set_items(run, task, scope, None, None, vec![only_item]);
        }
        let found = match run.task(task).expand(&scope).map_err(template_failure) {
            Ok(Expansion::Values(values)) => Ok(FanOutItems { values, ..FanOutItems::default() }),
            Ok(Expansion::Task(source)) => Ok(followed(run, source.index())),
            Ok(Expansion::Files(query)) => match start_of_task(run, task) {
                Ok(commit) => return self.list_files(run, task, scope, commit, *query),
                Err(failure) => Err(failure),
            },
            Err(failure) => Err(failure),
        };
        fan_out(run, task, scope, found);
    }

    /// A resume compares with the same commit as the run did, even if the branch has since moved.
    fn list_files(
        &mut self,
        run: &mut Run,
        task: usize,
        scope: Scope,
        commit: CommitId,
        mut query: FileQuery,
    ) {
        let changed_since = query.changed_since.clone();
        let pinned = run.state().info.diff_bases.get(&run.task(task).name);
        if let Some(pinned) = pinned.filter(|it| Some(&it.since) == changed_since.as_ref()) {
            query.changed_since = Some(pinned.commit.to_string());
        }
        query.is_sampled = run.state().info.sample.is_some();
        query.may_be_empty = run.state().info.revision.number > 0;
        self.0.insert(task, Listing { scope, changed_since });
        let permissions = run.task(task).permissions.clone();
        run.journal.schedule(Effect::ListFiles { task, commit, query, permissions });
    }

    pub(crate) fn on_files(
        &mut self,
        run: &mut Run,
        task: usize,
        mut found: Result<FanOutItems, Failure>,
    ) {
        let listing = self.0.remove(&task).filter(|_| !run.scheduler.has_ended(task));
        let Some(Listing { scope, changed_since }) = listing else { return };
        if let (Some(since), Ok(FanOutItems { diff_base: Some(commit), messages, .. })) =
            (changed_since, &mut found)
        {
            let base =
                DiffBase { since, commit: commit.clone(), messages: std::mem::take(messages) };
            let name = run.task(task).name.clone();
            run.journal.update_info(|info| drop(info.diff_bases.insert(name, base)));
        }
        fan_out(run, task, scope, found);
    }
}

/// Lists every task in the result from the start, under its plain name until it is expanded.
pub(crate) fn list_tasks(run: &mut Run) {
    let listed: HashSet<_> = run.state().items.values().map(|item| item.position.0).collect();
    for task in (0..run.plan.tasks().len()).filter(|task| !listed.contains(task)) {
        list_item(run, ItemKey { task, index: 0 }, run.task(task).name.clone(), None);
    }
}

/// Ends a task that will not be expanded, with whatever items an earlier invocation gave it.
pub(crate) fn abandon_task(run: &mut Run, task: usize, failure: &Failure) {
    let first = ItemKey { task, index: 0 };
    run.requests.budget.close(first);
    fix_start(run, task, None);
    if run.items_of(task).is_empty() {
        list_item(run, first, run.task(task).name.clone(), None);
    }
    let ended = |item: &Item| item.ended(Some(failure.clone()));
    for item in run.items_of(task).into_iter().map(ended).collect::<Vec<_>>() {
        run.journal.end_item(item, false);
    }
}

/// The items of a task whose `for_each` is the task `source`.
fn followed(run: &Run, source: usize) -> FanOutItems {
    let items = run.items_of(source).into_iter();
    FanOutItems {
        values: items.map(|item| item.value.clone().unwrap_or_default()).collect(),
        diff_base: run.expanded[&source].diff_base.clone(),
        ..FanOutItems::default()
    }
}

fn fan_out(run: &mut Run, task: usize, scope: Scope, found: Result<FanOutItems, Failure>) {
    let FanOutItems { values, diff_base, sizes, left_out, warnings, .. } = match found {
        Ok(found) => found,
        Err(failure) => {
            // A false `if` may be guarding the `for_each`, so skip the task instead of failing it.
            let is_skipped = run.task(task).is_wanted(&scope).is_ok_and(|wanted| !wanted);
            let failure = if is_skipped { skipped_by_if() } else { failure };
            return run.notify(Event::Expanded(task, Err(failure)));
        }
    };
    let name = run.task(task).name.clone();
    warnings.into_iter().for_each(|warning| run.journal.warn(warning));
    if !left_out.is_empty() {
        run.journal.update_info(|info| drop(info.left_out.insert(name.clone(), left_out)));
    }
    if values.is_empty() {
        run.journal.warn(format!("`{name}` has no items, so there is nothing for it to do"));
    }
    let ids = item_keys(&values).into_iter().map(|key| format!("{name}[{key}]"));
    let ids: Vec<_> = ids.collect();
    let sample = sample_of(run, task, &scope, (&ids, &values), &sizes);
    set_items(
        run,
        task,
        scope,
        diff_base,
        sample,
        ids.into_iter().zip(values.into_iter().map(Some)).collect(),
    );
}

/// `None` where the first items are the sample: in a list, and where later items need them.
fn sample_of(
    run: &Run,
    task: usize,
    scope: &Scope,
    (ids, values): (&[String], &[Value]),
    sizes: &[u64],
) -> Option<HashSet<usize>> {
    let task = run.task(task);
    let count = run.state().info.sample.filter(|_| !sizes.is_empty() && !task.is_ordered())?;
    let is_wanted = |value| task.is_wanted(&scope.with_item(value)).unwrap_or(false);
    let wanted = values.iter().zip(sizes).enumerate().filter(|(_, (value, _))| is_wanted(value));
    let all = wanted.map(|(index, (value, &bytes))| Candidate {
        index,
        path: value["path"].as_str().unwrap_or_default(),
        bytes,
    });
    // On another base the choice would differ, so the items that were begun keep their places.
    let (begun, others): (Vec<_>, Vec<_>) =
        all.partition(|it| run.state().sessions.contains_key(&ids[it.index]));
    let more = sample::choose(others, count.saturating_sub(begun.len()));
    Some(begun.iter().map(|it| it.index).chain(more).collect())
}

fn set_items(
    run: &mut Run,
    task: usize,
    scope: Scope,
    diff_base: Option<CommitId>,
    sample: Option<HashSet<usize>>,
    items: Vec<(String, Option<Value>)>,
) {
    let diff_base = diff_base.or_else(|| inherited_diff_base(run, task));
    let ids: Vec<_> = items.iter().map(|(id, _)| id.clone()).collect();
    let mut dependencies = Vec::new();
    if run.task(task).is_ordered() {
        dependencies = dependencies::among(items.iter().filter_map(|(_, value)| value.as_ref()));
        run.notify(Event::Ordered(task, dependencies.clone()));
    }
    retire_all_but(run, task, &ids);
    for (index, (id, value)) in items.into_iter().enumerate() {
        list_item(run, ItemKey { task, index }, id, value);
    }
    let (count, scope_hash) = (ids.len(), scope::stable_hash(run, Reader::Task(task)));
    let content_hash = scope::content_hash(run, Reader::Task(task));
    run.expanded.insert(
        task,
        Expanded { scope, scope_hash, content_hash, ids, diff_base, sample, dependencies },
    );
    run.notify(Event::Expanded(task, Ok(count)));
}

/// A task that reports findings reviews the same change as the tasks that it needs.
fn inherited_diff_base(run: &Run, task: usize) -> Option<CommitId> {
    let task = Some(run.task(task)).filter(|task| task.reports_findings())?;
    run.plan.ancestors(task).find_map(|it| run.expanded.get(&it.id.index())?.diff_base.clone())
}

fn list_item(run: &mut Run, key: ItemKey, id: String, value: Option<Value>) {
    let task = run.task(key.task);
    let item = Item {
        task: task.name.clone(),
        position: (key.task, key.index),
        value,
        parent: None,
        child: None,
        uses_model: matches!(task.kind, Kind::Prompt { .. }),
        may_edit: matches!(task.kind, Kind::Prompt { tier, .. } if tier.keeps_changes()),
        status: Status::Pending,
        error: None,
        is_excused: false,
        has_session: run.state().items.get(&id).is_some_and(|item| item.has_session),
        redo: run.state().items.get(&id).and_then(|item| item.redo.clone()),
        id,
    };
    run.journal.push(Change::Item(item));
}

/// Removes earlier items that are not in `ids`. Those with a session stay listed, for their cost.
fn retire_all_but(run: &mut Run, task: usize, ids: &[String]) {
    let kept: HashSet<_> = ids.iter().collect();
    let gone = run.items_of(task).into_iter().filter(|item| !kept.contains(&item.id));
    run.journal.extend(gone.map(|item| retire(run.state(), item, task)).collect());
}

/// `task` is the position at which it stays listed, if it does.
pub(crate) fn retire(state: &RunState, item: &Item, task: usize) -> Change {
    let message = match state.sessions.get(&item.id) {
        None => return Change::RemoveItem(item.id.clone()),
        Some(session) if session.has_landed() => {
            "it has landed, and is no longer among the task's items"
        }
        Some(_) => "it is no longer among the task's items",
    };
    let item = item.ended(Some(Failure::new(FailureKind::Superseded, message)));
    Change::Item(Item { position: (task, RETIRED), ..item })
}
