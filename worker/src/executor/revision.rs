//! Carries a session's work over to a revised run: onto its new start, and through its new checks.
//!
//! Each step is recorded with the revision's number, so after a crash none is repeated.

use std::collections::HashSet;

use orch_agents::failure::Failure;
use orch_base::git::CommitId;
use orch_base::text::abridge;
use orch_git::blocking;
use orch_git::merge::{Merged, Patch, Series};
use orch_protocol::outcome::Conclusion;
use orch_protocol::revision::{Mark, REDO, REVISED, Revision};
use orch_protocol::transcript::{Entry, last_snapshot};
use orch_tools::permissions::hides;
use serde::Deserialize;
use serde_json::json;

use super::TaskContext;
use super::runner::Runner;

const KEPT: &str = "The files hold earlier work on this task. Look at it, and keep what is right.";
const LONGEST_DIFF: usize = 20_000;

/// The session's files on its new start.
struct Carried {
    files: CommitId,
    /// The start already has all of its change.
    has_landed: bool,
    /// What the agent must do again, since it could not be carried over.
    lost: Option<String>,
}

/// Records the assignment's revision, if it is new. Returns the conclusion of an item that has landed,
/// or that stays failed.
pub(super) async fn apply(
    task: &TaskContext<'_>,
    runner: Runner<'_>,
    history: &mut Vec<Entry>,
) -> Result<Option<Conclusion>, Failure> {
    let Some(revision) = task.assignment.revision.as_deref() else { return Ok(None) };
    let last = last_mark(history, REVISED);
    if last.as_ref().is_some_and(|it| it.number == revision.number) {
        return Ok(None);
    }
    let (from, start) =
        (last.map_or(revision.first_start.clone(), |it| it.start), &task.assignment.start);
    let Carried { files, has_landed, lost } =
        carry(task, revision, last_snapshot(history), &from).await?;
    let unchecked = unchecked(task, history);
    if let Some(result) = unchecked.as_ref().filter(|_| has_landed && revision.has_passed) {
        return Ok(Some(Conclusion { has_landed, ..result.clone() }));
    }
    if let Some((result, failure)) = unchecked.clone().zip(revision.last_failure.clone())
        && lost.is_some()
    {
        return Ok(Some(Conclusion { failure: Some(failure), ..result }));
    }
    let text = match from == *start {
        true => "The run was revised.".to_owned(),
        false => format!("The work was moved from {} onto {}.", from.short(), start.short()),
    };
    let mut entries = vec![step(task, REVISED, text, Some(files.clone()))];
    let is_asked = unchecked.is_none() && revision.redo.is_some() && !is_redone(revision, history);
    if is_asked || lost.is_some() {
        entries.extend(redo(task, runner, Some(files), lost));
    }
    task.record(history, entries).await.map(|()| None)
}

/// Has a merge forget its failed verdicts and refused resolutions, if the revision asks for that.
pub(super) async fn apply_to_merge(
    task: &TaskContext<'_>,
    history: &mut Vec<Entry>,
) -> Result<(), Failure> {
    match &task.assignment.revision {
        Some(revision) if revision.redo.is_some() && !is_redone(revision, history) => {
            task.record(history, vec![step(task, REDO, "What failed is tried again.".into(), None)])
                .await
        }
        _ => Ok(()),
    }
}

/// The earlier result, for as long as no agent has been set to work again.
pub(super) fn unchecked(task: &TaskContext<'_>, history: &[Entry]) -> Option<Conclusion> {
    let revision = task.assignment.revision.as_ref()?;
    revision.result.clone().filter(|_| !is_redone(revision, history))
}

/// The entries that begin a fresh conversation on `files`.
pub(super) fn redo(
    task: &TaskContext<'_>,
    runner: Runner<'_>,
    files: Option<CommitId>,
    why: Option<String>,
) -> Vec<Entry> {
    let files = files.filter(|it| *it != task.assignment.start);
    let asked = task.assignment.revision.as_ref().and_then(|it| it.redo.clone());
    let parts = [files.as_ref().map(|_| KEPT.to_owned()), why, asked].into_iter().flatten();
    let told = task.masker().mask(parts.collect::<Vec<_>>().join("\n\n").trim()).into_owned();
    let restart = runner.rungs().first().map(|rung| rung.restart(told, files));
    [step(task, REDO, "An agent takes the task up again.".into(), None)]
        .into_iter()
        .chain(restart)
        .collect()
}

fn is_redone(revision: &Revision, history: &[Entry]) -> bool {
    last_mark(history, REDO).is_some_and(|it| it.number >= revision.since)
}

fn last_mark(history: &[Entry], wanted: &str) -> Option<Mark> {
    history.iter().rev().find_map(|entry| match entry {
        Entry::Step { name, data, .. } if name == wanted => Mark::deserialize(data).ok(),
        _ => None,
    })
}

fn step(task: &TaskContext<'_>, name: &str, text: String, snapshot: Option<CommitId>) -> Entry {
    let number = task.assignment.revision.as_ref().map_or(0, |it| it.number);
    let data = json!(Mark { number, start: task.assignment.start.clone() });
    Entry::Step { name: name.to_owned(), text, data, snapshot }
}

/// A file that conflicts is left as the new start has it, so that no marker can reach a branch.
async fn carry(
    task: &TaskContext<'_>,
    revision: &Revision,
    snapshot: Option<&CommitId>,
    from: &CommitId,
) -> Result<Carried, Failure> {
    let (assignment, repository) = (task.assignment, task.repository());
    let clean = |files: &CommitId| Carried { files: files.clone(), has_landed: false, lost: None };
    let is_moved = *from != assignment.start;
    let Some(snapshot) = snapshot.filter(|_| !is_moved || assignment.work.tier().keeps_changes())
    else {
        return Ok(clean(&assignment.start));
    };
    let known = [snapshot].into_iter().chain(&revision.commit).cloned().collect();
    let Some(files) = repository.commits_among(known).await?.into_iter().next() else {
        if revision.has_landed {
            return Ok(Carried { has_landed: true, ..clean(&assignment.start) });
        }
        task.warn(vec![format!(
            "git no longer has the earlier work of {}, so it is done again",
            assignment.id
        )])
        .await?;
        return Ok(Carried { lost: Some(String::new()), ..clean(&assignment.start) });
    };
    if !is_moved {
        return Ok(clean(&files));
    }
    let was_taken_in = revision.has_landed;
    let owned = (
        repository.clone(),
        from.clone(),
        files.clone(),
        assignment.start.clone(),
        assignment.session_id.clone(),
    );
    let (moved, has_landed, conflicts) = blocking(move || {
        let (repository, from, files, start, session_id) = owned;
        let delta = repository.delta(&from, &files)?;
        let time =
            repository.commit_times([&files].into_iter())?.into_values().next().unwrap_or_default();
        let mut series = Series::new(repository, start, &session_id)?;
        let Merged { mut edits, conflicts } = series.merge(&delta)?;
        let conflicts: HashSet<_> =
            conflicts.iter().flat_map(|it| it.paths()).map(ToOwned::to_owned).collect();
        edits.retain(|edit| !conflicts.contains(&edit.path));
        // What still applies is carried even so: it was reverted, or this base never had it.
        let conflicts = if was_taken_in { HashSet::new() } else { conflicts };
        let has_landed = edits.is_empty() && conflicts.is_empty() && !delta.differences.is_empty();
        if !edits.is_empty() {
            series.push(Patch { edits, message: "Carry earlier work over".into(), time });
        }
        Ok((series.commit(series.height())?, has_landed, conflicts))
    })
    .await?;
    if conflicts.is_empty() {
        return Ok(Carried { has_landed, ..clean(&moved) });
    }
    let mut paths: Vec<_> =
        conflicts.iter().map(|path| path.to_string_lossy().into_owned()).collect();
    paths.sort();
    let list = task.masked_list(&paths);
    paths.retain(|path| {
        assignment.work.session().is_some_and(|spec| !hides(&spec.permissions, path))
    });
    let diff = if paths.is_empty() {
        String::new()
    } else {
        repository.diff(from, &files, Some(&paths)).await?
    };
    let lost = format!(
        "The base has moved, and earlier work on this task conflicts with it in: {list}\nThose files \
         are as the new base has them, so do the task there again. The earlier change to them was:\n{}",
        abridge(&task.masker().mask(&diff), LONGEST_DIFF)
    );
    Ok(Carried { lost: Some(lost), ..clean(&moved) })
}
