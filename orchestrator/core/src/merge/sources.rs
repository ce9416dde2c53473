//! Finds the commits that a merge combines, and the commit that it builds on.

use std::collections::{HashMap, HashSet};

use indexmap::IndexMap;
use orch_agents::failure::{Failure, FailureKind};
use orch_base::git::CommitId;
use orch_protocol::merge::Source;
use orch_workflows::{Kind, Rendered};

use crate::run::{Run, template_failure};
use crate::scheduler::ItemKey;
use crate::scope;
use crate::start::{newest, start_of_item, start_of_task, tip_of_item};
use crate::status::Status;

/// The commits to merge, each with its item and the id that it is reported under.
type SourceCommits = IndexMap<CommitId, (ItemKey, String)>;

/// The commit that the merge builds on, and what it combines.
pub(super) fn select(
    run: &Run,
    key: ItemKey,
    rendered: &Rendered,
) -> Result<(CommitId, Vec<Source>), Failure> {
    let named = items_named(run, key, &rendered.merge)?;
    let (mut tips, mut has_result) = (SourceCommits::new(), false);
    for &item in &named {
        for (id, tip) in results_of(run, item)? {
            has_result = true;
            if tip != origin_of(run, item.task, &tip) && run.lineage.parts_of(&tip).is_empty() {
                tips.entry(tip).or_insert((item, id));
            }
        }
    }
    let start = match rendered.from.as_deref() {
        None if !named.is_empty() => common_start(run, &tips, &named)?,
        from => start_of_item(run, key, from)?,
    };
    let sources = match run.lineage.maker_of(&start) {
        // If no item changed anything, the result is the commit that they started from.
        Some(maker) if tips.is_empty() && has_result => {
            vec![source(run, maker, &run.item(maker).id, &start, &start)]
        }
        _ => in_order(run, tips, &start),
    };
    let with_subject = |source: Source| {
        let item = run.state().items.get(&source.id);
        let subject =
            item.map(|item| run.task(key.task).subject(|| scope::of_source(run, key, item)));
        Ok(Source { subject: subject.transpose().map_err(template_failure)?.flatten(), ..source })
    };
    Ok((start, sources.into_iter().map(with_subject).collect::<Result<_, Failure>>()?))
}

fn items_named(run: &Run, merge: ItemKey, names: &[String]) -> Result<Vec<ItemKey>, Failure> {
    let refusal = |name: &str, why: &str| {
        Failure::new(FailureKind::Merge, format!("`merge` names `{name}`, which {why}"))
    };
    let mut items = Vec::new();
    for name in names {
        if let Some(task) = run.plan.find(name).map(|task| task.index()) {
            let count = run.expanded.get(&task).map_or(0, |it| it.ids.len());
            items.extend((0..count).map(|index| ItemKey { task, index }));
        } else {
            items.push(run.key_of(name).ok_or_else(|| refusal(name, "is no item of this run"))?);
        }
    }
    // If only single items are named, one must have succeeded, even with `allow_failure`.
    let is_picked = names.iter().all(|name| run.plan.find(name).is_none());
    let is_lost = |item: &ItemKey| run.item(*item).status != Status::Succeeded;
    match items.first().filter(|_| is_picked && items.iter().all(is_lost)) {
        None => Ok(items),
        Some(&item) => {
            let id = &run.item(item).id;
            let obstacle = run.scheduler.obstacle_in_item(merge.task, item, &format!("`{id}`"));
            Err(obstacle.unwrap_or_else(|| refusal(id, "did not succeed")))
        }
    }
}

/// The commit of an item that succeeded, or the branches of a merge, each with its id.
fn results_of(run: &Run, key: ItemKey) -> Result<Vec<(String, CommitId)>, Failure> {
    let item = run.item(key);
    let merged = run.state().session_of(item).and_then(|it| it.merged.as_ref());
    let merged = merged.filter(|_| item.status != Status::Cancelled);
    Ok(match merged.map(|it| it.branches.as_slice()).unwrap_or_default() {
        [] if item.status == Status::Succeeded => {
            vec![(item.id.clone(), tip_of_item(run, key)?)]
        }
        [one] => vec![(item.id.clone(), one.commit.clone())],
        several => several.iter().map(|it| (it.branch.clone(), it.commit.clone())).collect(),
    })
}

/// Where the work on `tip` began: at the start of its task, or of an upstream task.
fn origin_of(run: &Run, task: usize, tip: &CommitId) -> CommitId {
    let tasks = std::iter::successors(Some(task), |task| run.upstream_of(*task));
    let mut starts = tasks.filter_map(|task| start_of_task(run, task).ok());
    let origin = starts.find(|start| run.lineage.contains(tip, start));
    origin.unwrap_or_else(|| run.state().info.base.clone())
}

fn common_start(run: &Run, tips: &SourceCommits, named: &[ItemKey]) -> Result<CommitId, Failure> {
    // A merge starts where its sources did. Its task's start may be the commit of one that failed.
    let start_of = |item: ItemKey| match run.task(item.task).kind {
        Kind::Merge { .. } => run.lineage.tip(item).cloned(),
        _ => start_of_task(run, item.task).ok(),
    };
    let mut starts: Vec<_> = match tips.is_empty() {
        false => {
            tips.iter().map(|(tip, (it, _))| (it.task, origin_of(run, it.task, tip))).collect()
        }
        true => named.iter().filter_map(|it| Some((it.task, start_of(*it)?))).collect(),
    };
    starts.dedup();
    // One source may build on another, and then brings only what it adds.
    starts.retain(|(_, start)| !run.lineage.ancestors(start).any(|it| tips.contains_key(it)));
    newest(run, starts)
}

/// In item order, but each after the one that it builds on.
fn in_order(run: &Run, mut tips: SourceCommits, start: &CommitId) -> Vec<Source> {
    tips.extend(forks_below(run, &tips, start));
    let is_combined = |it: &CommitId| !run.lineage.parts_of(it).is_empty();
    let is_known = |it: &&CommitId| {
        tips.contains_key(*it) || run.lineage.contains(start, it) || is_combined(it)
    };
    // The first source that brings each commit.
    let mut bringers = HashMap::new();
    let (mut sources, mut seen) = (Vec::new(), HashSet::new());
    for tip in tips.keys() {
        let line: Vec<_> = run.lineage.ancestors(tip).filter(is_known).collect();
        for pair in line.windows(2).rev() {
            if let Some((item, id)) = tips.get(pair[0]).filter(|_| seen.insert(pair[0])) {
                let parts = run.lineage.parts_of(pair[1]).iter();
                let needs = parts.filter_map(|part| bringers.get(part).copied()).cloned().collect();
                sources.push(Source { needs, ..source(run, *item, id, pair[1], pair[0]) });
                for commit in run.lineage.ancestors(pair[0]).take_while(|it| *it != pair[1]) {
                    bringers.entry(commit).or_insert(pair[0]);
                }
            }
        }
    }
    sources
}

/// Ancestors that several tips share. Each is merged once, as a source of its own.
fn forks_below(run: &Run, tips: &SourceCommits, start: &CommitId) -> SourceCommits {
    let is_unknown = |it: &&CommitId| !tips.contains_key(*it) && !run.lineage.contains(start, it);
    let (mut visited, mut forks) = (HashSet::new(), SourceCommits::new());
    for tip in tips.keys() {
        let mut below = run.lineage.ancestors(tip).skip(1).take_while(is_unknown);
        let shared = below.find(|it| !visited.insert(*it));
        if let Some((commit, maker)) = shared.and_then(|it| Some((it, run.lineage.maker_of(it)?))) {
            forks.insert(commit.clone(), (maker, run.item(maker).id.clone()));
        }
    }
    forks
}

fn source(run: &Run, item: ItemKey, id: &str, start: &CommitId, commit: &CommitId) -> Source {
    let item = run.item(item);
    let session = run.state().session_of(item);
    let summary = session.and_then(|it| it.outcome.as_ref()?.conclusion.summary.clone());
    Source {
        summary: summary.filter(|_| item.uses_model),
        change_id: session.and_then(|it| it.change_id()),
        origin: session.and_then(|it| it.origin.clone()),
        ..Source::new(id.to_owned(), start.clone(), commit.clone())
    }
}
