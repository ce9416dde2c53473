//! Turns what a task leaves in its worktree into a commit, however the task ended.

use orch_agents::failure::{Failure, FailureKind};
use orch_git::message::sanitize;
use orch_git::pool::{MAX_NEW_FILE_BYTES, Omission, Omissions, Worktree};
use orch_protocol::assignment::{Assignment, Work};
use orch_protocol::outcome::{Conclusion, Outcome};

use super::TaskContext;

const SUBJECT_CHARS: usize = 72;

/// Commits and releases the worktree. If the commit fails, its files stay on disk for the user.
pub(super) async fn commit(
    task: &TaskContext<'_>,
    mut worktree: Worktree,
    mut conclusion: Conclusion,
) -> Outcome {
    let assignment = task.assignment;
    let saved = match assignment.work.tier().keeps_changes() {
        true => worktree.commit(&commit_message(assignment, &conclusion)).await,
        false => Ok(None),
    };
    match saved {
        Ok(change) => {
            if assignment.work.tier().keeps_changes() {
                let omissions = worktree.omissions();
                let secret = task.check_secrets(&omissions).map(|failed| failed.failure);
                let warned = task.warn(warnings(task, &omissions)).await;
                conclusion.failure = conclusion.failure.or(secret).or(warned.err());
            }
            worktree.release().await;
            Outcome { conclusion, change, trace: None }
        }
        Err(error) => {
            let folder = worktree.keep_unsaved().await;
            let message = format!(
                "its changes could not be committed: {error}. They are in {}",
                folder.display()
            );
            let failure = Some(Failure::new(FailureKind::Workspace, message));
            Outcome { conclusion: Conclusion { failure, ..conclusion }, ..Outcome::default() }
        }
    }
}

fn warnings(task: &TaskContext<'_>, omissions: &Omissions) -> Vec<String> {
    let reasons = [
        (Omission::Ignored, "git ignores them; change `.gitignore` to keep them".to_owned()),
        (
            Omission::InSubmodule,
            "they are in a submodule; run orch in that to change it".to_owned(),
        ),
        (
            Omission::TooLarge,
            format!(
                "they are over {} MiB; track them with Git LFS to keep them",
                MAX_NEW_FILE_BYTES >> 20
            ),
        ),
    ];
    let warning = |(kind, why): (Omission, String)| {
        let paths: Vec<_> =
            omissions.iter().filter(|(_, it)| **it == kind).map(|it| it.0).collect();
        let (id, files) = (&task.assignment.id, task.masked_list(&paths));
        (!paths.is_empty()).then(|| format!("the commit of {id} leaves out {files}, because {why}"))
    };
    reasons.into_iter().filter_map(warning).collect()
}

fn commit_message(assignment: &Assignment, conclusion: &Conclusion) -> String {
    let summary = match assignment.work {
        Work::Session(_) => conclusion.summary.as_deref().unwrap_or_default().trim(),
        Work::Command(_) | Work::Merge(_) | Work::Baseline => "",
    };
    let id = assignment.id.replace(char::is_control, " ");
    let headline = summary.lines().next().unwrap_or_default();
    let (subject, body) = match &conclusion.failure {
        Some(failure) => (format!("{id} (unfinished)"), failure.message.as_str()),
        None if headline.is_empty() || id.len() + headline.len() + 2 > SUBJECT_CHARS => {
            (id, summary)
        }
        None => (format!("{id}: {headline}"), summary[headline.len()..].trim()),
    };
    let (subject, body) = (sanitize(&subject), sanitize(body));
    if body.is_empty() { format!("{subject}\n") } else { format!("{subject}\n\n{body}\n") }
}
