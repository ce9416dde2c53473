//! The results of earlier items, as templates see them.

use orch_agents::finding::{Finding, Findings};
use orch_protocol::merge::split_summary;
use orch_workflows::Scope;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::completion::Completion;
use crate::effect::{Diffs, Effect, ItemChange, Reader};
use crate::review::id_of;
use crate::run::Run;
use crate::scheduler::ItemKey;
use crate::state::Item;
use crate::status::Status;

/// The items whose results the templates of `reader` can read.
fn items_read(run: &Run, reader: Reader) -> Vec<&Item> {
    match reader {
        Reader::Task(task) => {
            run.task(task).reads().iter().flat_map(|read| run.items_of(read.index())).collect()
        }
        Reader::Item(key) => {
            Vec::from_iter(run.upstream_of(key.task).map(|task| run.item(ItemKey { task, ..key })))
        }
    }
}

/// The effect that reads the diffs which the templates of `reader` name, if there are any.
pub(crate) fn diffs_needed(run: &Run, reader: Reader) -> Option<Effect> {
    let (Reader::Task(task) | Reader::Item(ItemKey { task, .. })) = reader;
    let task = Some(run.task(task)).filter(|task| task.reads_diff())?;
    let change_of = |item: &Item| {
        let session = run.state().session_of(item)?;
        let change = session.outcome.as_ref()?.change.clone()?;
        Some(ItemChange { item: item.id.clone(), start: session.start.clone(), change })
    };
    let changes: Vec<_> = items_read(run, reader).into_iter().filter_map(change_of).collect();
    let permissions = task.permissions.clone();
    (!changes.is_empty()).then_some(Effect::ReadDiffs { reader, changes, permissions })
}

/// A hash of the results that `reader` can read. It leaves out costs, times and the messages of
/// items that did not fail, since those change even on a resume that does nothing.
pub(crate) fn stable_hash(run: &Run, reader: Reader) -> String {
    let mut hasher = blake3::Hasher::new();
    for item in items_read(run, reader) {
        let Completion { id, status, error, summary, output, commit, .. } =
            Completion::of(run.state(), item);
        let error = error.filter(|_| status == Status::Failed);
        let result = json!([id, item.value, status, error, summary, output, commit]);
        hasher.update(result.to_string().as_bytes());
    }
    hasher.finalize().to_string()
}

/// As [`stable_hash`], but the same when a result has only been moved onto another commit.
pub(crate) fn content_hash(run: &Run, reader: Reader) -> String {
    let mut hasher = blake3::Hasher::new();
    for item in items_read(run, reader) {
        let Completion { id, status, summary, output, turns, merged, .. } =
            Completion::of(run.state(), item);
        let output = output.filter(|_| merged.is_none());
        hasher.update(json!([id, status, summary, output, turns]).to_string().as_bytes());
    }
    hasher.finalize().to_string()
}

/// What a merge's `subject` can name, for the source `item`.
pub(crate) fn of_source(run: &Run, merge: ItemKey, item: &Item) -> Scope {
    let scope =
        run.expanded[&merge.task].scope.with_item(item.value.as_ref().unwrap_or(&Value::Null));
    scope.with_upstream(&completion(run, merge.task, item, &Diffs::new()))
}

pub(crate) fn of_task(run: &Run, reader: usize, diffs: &Diffs) -> Scope {
    let mut scope = run.plan.scope(&run.state().info.id);
    for read in run.task(reader).reads() {
        let (task, items) = (run.plan.task(*read), run.items_of(read.index()).into_iter());
        let mut results: Vec<_> = items.map(|item| completion(run, reader, item, diffs)).collect();
        let result = match task.fan_out {
            None => results.pop().unwrap_or_default(),
            Some(_) => {
                let succeeded = results.iter().filter(|it| it["status"] == "succeeded");
                let outputs: Vec<_> = succeeded.map(|it| &it["output"]).collect();
                let findings = results.iter().filter_map(|it| it["findings"].as_array());
                let findings: Vec<_> = findings.flatten().collect();
                let status = run.scheduler.status_of(read.index());
                json!({"status": status, "outputs": outputs, "findings": findings, "results": results})
            }
        };
        scope = scope.with_task(&task.name, result);
    }
    scope
}

pub(crate) fn of_item(run: &Run, key: ItemKey, diffs: &Diffs) -> Scope {
    let mut scope = run.expanded[&key.task].scope.clone();
    if let Some(value) = &run.item(key).value {
        scope = scope.with_item(value);
    }
    for upstream in items_read(run, Reader::Item(key)) {
        scope = scope.with_upstream(&completion(run, key.task, upstream, diffs));
    }
    scope
}

fn completion(run: &Run, reader: usize, item: &Item, diffs: &Diffs) -> Value {
    let state = run.state();
    let mut completion = json!(Completion::of(state, item));
    // A merge changes its items' branch. Hide that, or a resume would pay for the reader again.
    if let Some(session) = state.session_of(item).filter(|it| state.is_merged(it)) {
        completion["branch"] = session.own_branch(&state.info.id).into();
    }
    let summary = completion["summary"].as_str().filter(|_| item.uses_model).unwrap_or_default();
    completion["subject"] = split_summary(&item.id, summary).0.into();
    completion["findings"] = findings_of(run, item).iter().map(for_later_pass).collect();
    if run.task(reader).reads_diff() {
        completion["diff"] = diffs.get(&item.id).map_or("", String::as_str).into();
    }
    completion
}

/// With its id, and without its `orch:ignore` comment, which must not sway a check.
fn for_later_pass(stored: &Value) -> Value {
    let Ok(finding) = Finding::deserialize(stored) else { return stored.clone() };
    let id = id_of(&finding);
    let mut shown = json!(Finding { ignore: None, ..finding });
    shown["id"] = id.into();
    shown
}

fn findings_of<'a>(run: &'a Run, item: &'a Item) -> &'a [Value] {
    let has_findings =
        run.task(item.position.0).reports_findings() && item.status == Status::Succeeded;
    let output = Completion::of(run.state(), item).output.filter(|_| has_findings);
    output.and_then(|it| it["findings"].as_array()).map_or(&[], Vec::as_slice)
}

/// Replaces the ids that a checking pass confirmed by their findings, as if it had copied them.
pub(crate) fn copy_confirmed(run: &Run, key: ItemKey, output: &mut Value) {
    let task = run.task(key.task);
    let own = Some(&*output).filter(|it| task.reports_findings() && it["confirmed"].is_array());
    let Some(mut own) = own.and_then(|it| Findings::deserialize(it).ok()) else { return };
    let mut checked = items_read(run, Reader::Item(key));
    if checked.is_empty() {
        checked = items_read(run, Reader::Task(key.task));
    }
    let stored = checked.into_iter().flat_map(|item| findings_of(run, item));
    for finding in stored.filter_map(|it| Finding::deserialize(it).ok()) {
        let id = id_of(&finding);
        let is_confirmed = own.confirmed.extract_if(.., |it| it.trim() == id).count() > 0;
        let is_copied =
            own.findings.iter().any(|it| it.path == finding.path && it.title == finding.title);
        if is_confirmed && !is_copied {
            own.findings.push(finding);
        }
    }
    *output = json!(own);
}
