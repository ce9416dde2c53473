//! Decides what an item keeps of its latest session.

use orch_agents::failure::{Failure, FailureKind};
use orch_base::git::CommitId;
use orch_protocol::outcome::Conclusion;
use orch_protocol::revision::Revision;
use orch_workflows::{Kind, Task};

use crate::state::{Basis, Item, Redo, Session};
use crate::status::Status;

const TASK_CHANGED: &str = "The task has changed since then, so follow it as it is above.";

pub(crate) enum Reuse {
    Result(Option<Failure>),
    Conversation,
    /// The session goes on with another start, other checks or a note.
    Revised(Box<Revision>),
    /// A new session, for the same inputs.
    Nothing,
}

/// What an item would run with now.
pub(crate) struct Inputs {
    pub(crate) start: CommitId,
    pub(crate) fingerprint: String,
    pub(crate) stable_fingerprint: String,
    pub(crate) basis: Basis,
    /// Whether it is a merge with something to merge.
    pub(crate) has_sources: bool,
}

/// `None` if the session is of no use.
pub(crate) fn decide(
    task: &Task,
    item: &Item,
    session: &Session,
    now: &Inputs,
    retry_failed: bool,
) -> Option<Reuse> {
    if session.basis.revision == now.basis.revision {
        return on_resume(session, now, retry_failed);
    }
    let has_failed = session.status() == Some(Status::Failed);
    let redo =
        item.redo.as_deref().cloned().or_else(|| (has_failed && retry_failed).then(Redo::default));
    let is_same = session.fingerprint == now.fingerprint
        && redo.is_none()
        && !differs(&session.basis.checks, &now.basis.checks);
    match task.kind {
        Kind::Prompt { .. } => of_agent(task, item, session, now, redo),
        _ if is_same => on_resume(session, now, false),
        Kind::Merge { .. } if now.has_sources => {
            let revision =
                Revision { redo: redo.map(|_| String::new()), ..revision(now, Some(session)) };
            Some(Reuse::Revised(Box::new(revision)))
        }
        Kind::Merge { .. } | Kind::Run => None,
    }
}

/// For an item that is done again from its start, if `orch retry` has asked anything of it.
pub(crate) fn afresh(item: &Item, latest: Option<&Session>, now: &Inputs) -> Option<Box<Revision>> {
    let redo = note(item, latest).or(item.redo.as_ref().map(|_| String::new()));
    (redo.is_some() && item.uses_model).then(|| Box::new(Revision { redo, ..revision(now, None) }))
}

/// The notes for `item`. One is passed on only once, so it holds until the item has succeeded.
pub(crate) fn note(item: &Item, latest: Option<&Session>) -> Option<String> {
    paragraphs([latest.and_then(unmet_note), item.redo.as_ref().and_then(|it| it.note.clone())])
}

fn unmet_note(session: &Session) -> Option<String> {
    session.note.clone().filter(|_| session.status() != Some(Status::Succeeded))
}

pub(crate) fn paragraphs<const N: usize>(parts: [Option<String>; N]) -> Option<String> {
    parts.into_iter().flatten().reduce(|first, second| format!("{first}\n\n{second}"))
}

fn on_resume(session: &Session, now: &Inputs, retry_failed: bool) -> Option<Reuse> {
    if session.fingerprint != now.fingerprint
        && session.stable_fingerprint != now.stable_fingerprint
    {
        // A merge whose sources changed can still reuse its conflict resolutions and checks.
        return (now.has_sources && session.start == now.start).then_some(Reuse::Conversation);
    }
    Some(match (session.status(), session.failure()) {
        (Some(Status::Succeeded), _) => Reuse::Result(None),
        (Some(Status::Failed), failure) if !retry_failed => Reuse::Result(failure.cloned()),
        (Some(Status::Failed), _) if !was_cut_off(session) => Reuse::Nothing,
        _ => Reuse::Conversation,
    })
}

/// Whether its conversation, which is paid for, did not cause its failure.
fn was_cut_off(session: &Session) -> bool {
    use FailureKind::{Engine, Provider, Setup, Timeout, Workspace};
    session.model.is_some()
        && session
            .failure()
            .is_some_and(|it| matches!(it.kind, Engine | Provider | Setup | Timeout | Workspace))
}

fn of_agent(
    task: &Task,
    item: &Item,
    session: &Session,
    now: &Inputs,
    redo: Option<Redo>,
) -> Option<Reuse> {
    let (was, is) = (&session.basis, &now.basis);
    let (is_moved, is_reworded) =
        (session.start != now.start, differs(&was.instructions, &is.instructions));
    let has_landed = session.has_landed() && redo.is_none();
    if has_landed && !is_moved {
        return Some(Reuse::Result(None));
    }
    // On another base, `verify` can say whether a change still fits what it was made from.
    let is_stale = differs(&was.inputs, &is.inputs)
        && !(has_landed || is_moved && item.may_edit && task.verifies());
    if is_stale || session.model.is_none() || is_moved && task.reports_findings() {
        return None;
    }
    let is_rechecked = is_moved || was.checks != is.checks;
    let new_files: Vec<_> = is
        .paths
        .iter()
        .filter(|path| !was.paths.is_empty() && !was.paths.contains(path))
        .cloned()
        .collect();
    let new_files = (!new_files.is_empty())
        .then(|| format!("These files are new since then: {}", new_files.join(", ")));
    let needs_an_agent = new_files.is_some() || redo.as_ref().is_some_and(|it| it.is_addressed);
    let note = paragraphs([redo.as_ref().and_then(|it| it.note.clone()), new_files]);
    let handed_in = session.outcome.as_ref().map(|it| Conclusion {
        failure: None,
        has_landed: false,
        ..it.conclusion.clone()
    });
    let fresh = revision(now, Some(session));

    let revision = match (session.status(), session.failure()) {
        (Some(Status::Succeeded), _) if note.is_some() => Revision { redo: note, ..fresh },
        (Some(Status::Succeeded), _) if redo.is_some() => return None,
        (Some(Status::Succeeded), _) if is_rechecked => {
            Revision { result: handed_in, has_passed: true, ..fresh }
        }
        (Some(Status::Succeeded), _) => return Some(Reuse::Result(None)),
        (Some(Status::Failed), Some(failure)) => {
            // Otherwise a hopeless item would be paid for on every night.
            let gets_a_chance = was.checks != is.checks || is_moved && !session.has_failed_before;
            let is_checkable = matches!(
                failure.kind,
                FailureKind::Verify | FailureKind::OutOfScope | FailureKind::Setup
            );
            let handed_in = handed_in.filter(|it| is_checkable && it.summary.is_some());
            match handed_in {
                Some(result) if redo.is_none() && !gets_a_chance && is_moved => {
                    Revision { result: Some(result), last_failure: Some(failure.clone()), ..fresh }
                }
                _ if redo.is_none() && !gets_a_chance => {
                    return Some(Reuse::Result(Some(failure.clone())));
                }
                Some(_) if is_rechecked && needs_an_agent => Revision { redo: note, ..fresh },
                Some(result) if is_rechecked || was_cut_off(session) => {
                    Revision { result: Some(result), redo: note, ..fresh }
                }
                _ if was_cut_off(session) && !is_reworded && note.is_none() => {
                    unfinished(session, fresh)
                }
                _ if redo.is_some() && note.is_none() => return None,
                _ => Revision {
                    redo: Some(format!("It failed: {failure}\n\n{}", note.unwrap_or_default())),
                    ..fresh
                },
            }
        }
        _ if note.is_some() => Revision { redo: note, ..fresh },
        _ => match unfinished(session, fresh.clone()) {
            Revision { result: None, redo, .. } if is_reworded => {
                Revision { redo: redo.or(Some(TASK_CHANGED.into())), ..fresh }
            }
            unfinished => unfinished,
        },
    };
    // A revision that is carried on from before already has the earlier notes.
    let earlier = unmet_note(session).filter(|_| revision.since == revision.number);
    let last_failure = revision.last_failure.filter(|_| redo.is_none());
    let redo = paragraphs([earlier, revision.redo]);
    Some(Reuse::Revised(Box::new(Revision { redo, last_failure, ..revision })))
}

/// What an earlier revision asked for may not have been done yet.
fn unfinished(session: &Session, fresh: Revision) -> Revision {
    match session.revision.as_deref().cloned() {
        Some(earlier) => Revision { number: fresh.number, commit: fresh.commit, ..earlier },
        None => fresh,
    }
}

/// One that asks for nothing but to go on.
fn revision(now: &Inputs, session: Option<&Session>) -> Revision {
    let earlier = session.and_then(|it| it.revision.as_deref());
    let start = session.map_or(&now.start, |it| &it.start);
    Revision {
        number: now.basis.revision,
        since: now.basis.revision,
        first_start: earlier.map_or(start, |it| &it.first_start).clone(),
        commit: session
            .and_then(Session::commit)
            .or(earlier.and_then(|it| it.commit.as_ref()))
            .cloned(),
        result: None,
        has_passed: false,
        has_landed: session.is_some_and(Session::has_landed),
        last_failure: None,
        redo: None,
    }
}

/// A session of an earlier release has no hashes to compare.
fn differs(was: &str, is: &str) -> bool {
    !was.is_empty() && was != is
}
