//! Checks an attempt, and decides what follows one that failed.
//!
//! A failed attempt and the decision about the next are one record. So after a crash the worst
//! that happens is that `verify` runs again on the same files.

use orch_agents::failure::{Failure, FailureKind};
use orch_git::pool::{Changes, Worktree};
use orch_protocol::transcript::Entry;
use serde_json::Value;

use super::checks::CheckFailure;
use super::ladder::{ATTEMPTS_LEFT, AttemptState, Next, spends_an_attempt};
use super::runner::Runner;
use super::{TaskContext, revision};

const VERIFIED: &str = "verified";
const UNCHANGED: &str = "No file was changed.";

/// An attempt whose runner has ended.
pub(super) struct Attempt<'a> {
    pub task: &'a TaskContext<'a>,
    pub runner: Runner<'a>,
    pub worktree: &'a mut Worktree,
    pub history: &'a mut Vec<Entry>,
}

pub(super) struct Failed {
    cause: CheckFailure,
    /// The checks failed, not the runner, so the worktree is frozen.
    is_checked: bool,
}

impl Attempt<'_> {
    /// `failure` is the runner's own. Returns `None` if the attempt succeeded, and `Err` for a
    /// failure that no further attempt could fix.
    pub(super) async fn check(
        &mut self,
        failure: Option<Failure>,
    ) -> Result<Option<Failed>, Failure> {
        match failure {
            None => Ok(self.run_checks().await?.map(|cause| Failed { cause, is_checked: true })),
            Some(failure) if spends_an_attempt(failure.kind) => {
                let feedback = format!("The attempt ended without a result: {failure}");
                Ok(Some(Failed { cause: CheckFailure { failure, feedback }, is_checked: false }))
            }
            Some(failure) => Err(failure),
        }
    }

    /// Prepares the worktree for the next attempt, or fails if there will be none.
    pub(super) async fn retry(
        &mut self,
        Failed { cause, is_checked }: Failed,
    ) -> Result<(), Failure> {
        let (assignment, rungs) = (self.task.assignment, self.runner.rungs());
        let mut snapshot = self.worktree.current_snapshot().await?;
        let state = AttemptState::of(&rungs, self.history);
        let next = state.after(&cause, snapshot.as_ref(), assignment.checks.attempts);
        let CheckFailure { failure, mut feedback } = cause;
        if matches!(next, Next::Retry | Next::Restart(_)) {
            feedback +=
                &format!("\n\n{ATTEMPTS_LEFT}{}.", assignment.checks.attempts - state.failed - 1);
        }
        let mut restart = None;
        match next {
            Next::OutOfAttempts | Next::Futile => {
                if is_checked {
                    self.note("rejected", feedback).await?;
                }
                return Err(if next == Next::Futile { futile(failure) } else { failure });
            }
            Next::Restart(rung) => {
                let told = format!(
                    "An earlier attempt at this task failed, and its changes were discarded. \
                     What it was told:\n\n{feedback}"
                );
                restart = Some(rungs[rung].restart(told, None));
            }
            Next::Retry if self.runner.is_agent() => {}
            Next::Retry => snapshot = Some(assignment.start.clone()),
        }
        let keeps_files = restart.is_none() && self.runner.is_agent();
        let failed = Entry::AttemptFailed { failure, feedback, snapshot };
        self.task.record(self.history, [failed].into_iter().chain(restart).collect()).await?;
        if !keeps_files {
            self.worktree.start_over().await?;
            self.task.prepare(self.worktree).await?;
        } else if is_checked {
            self.worktree.thaw().await?;
        }
        Ok(())
    }

    /// Gives an earlier result that has failed its checks to an agent, if one may have it. That
    /// spends no attempt.
    pub(super) async fn hand_back(&mut self, Failed { cause, .. }: Failed) -> Result<(), Failure> {
        if self.task.assignment.revision.as_ref().is_some_and(|it| it.last_failure.is_some()) {
            return Err(cause.failure);
        }
        let files = self.worktree.current_snapshot().await?;
        let entries = revision::redo(self.task, self.runner, files, Some(cause.feedback));
        self.task.record(self.history, entries).await?;
        Ok(self.worktree.thaw().await?)
    }

    async fn run_checks(&mut self) -> Result<Option<CheckFailure>, Failure> {
        let assignment = self.task.assignment;
        let checks = &assignment.checks;
        let keeps_changes = assignment.work.tier().keeps_changes();
        let has_secret = self.task.check_secrets(&self.worktree.omissions()).is_some();
        let limits_changes = !checks.paths.is_empty() || checks.protects_tests || has_secret;
        let is_due = !checks.verify.is_empty() || (keeps_changes && limits_changes);
        let has_passed =
            matches!(self.history.last(), Some(Entry::Step { name, .. }) if name == VERIFIED);
        if !is_due || has_passed {
            return Ok(None);
        }
        let changes = if keeps_changes { Changes::Kept } else { Changes::Discarded };
        let changed = self.worktree.freeze(changes).await?;
        let is_idle = keeps_changes && changed.is_empty() && self.runner.is_agent();
        let Some(mut failed_check) = self.task.check(self.worktree, &changed).await? else {
            let mut text = "The result passed its checks.".to_owned();
            if is_idle {
                text = format!("{text} {UNCHANGED}");
                let warning =
                    format!("{} passed its checks without changing a file", assignment.id);
                self.task.warn(vec![warning]).await?;
            }
            self.note(VERIFIED, text).await?;
            return Ok(None);
        };
        if is_idle {
            if !failed_check.lacks_a_program() {
                failed_check.failure.message.insert_str(0, "the agent changed nothing, and ");
            }
            failed_check.feedback = format!("{UNCHANGED} {}", failed_check.feedback);
        }
        if failed_check.failure.kind != FailureKind::OutOfScope {
            failed_check.feedback += "\n\nIt ran on what would be committed: without ignored files, \
                                 variables or background jobs of yours.";
        }
        Ok(Some(failed_check))
    }

    async fn note(&mut self, name: &str, text: String) -> Result<(), Failure> {
        let snapshot = self.worktree.current_snapshot().await?;
        let step = Entry::Step { name: name.to_owned(), text, data: Value::Null, snapshot };
        self.task.record(self.history, vec![step]).await
    }
}

fn futile(Failure { kind, message }: Failure) -> Failure {
    let note = "It failed in the same way twice in a row, so its other attempts were not used.";
    Failure::new(kind, format!("{message}\n{note}"))
}
