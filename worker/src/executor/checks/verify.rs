//! Runs a task's `verify` commands.

use std::path::{Path, PathBuf};

use orch_agents::failure::{Failure, FailureKind};
use orch_base::git::CommitId;
use orch_git::pool::{Changes, Worktree, WorktreeUse};
use orch_process::Launcher;
use orch_process::shell::run_script;

use super::{CheckFailure, missing};
use crate::executor::TaskContext;
use orch_base::script::readable;
use orch_protocol::link::Phase;
use orch_protocol::outcome::Conclusion;
use orch_tools::scope::partition;

/// The variable that names the file under `verify_each`.
const FILE: &str = "FILE";

impl TaskContext<'_> {
    /// As [`TaskContext::verify`], in a worktree with only the commit and what `setup` makes of it.
    pub(crate) async fn verify_commit(
        &self,
        commit: &CommitId,
        files: Option<&[PathBuf]>,
    ) -> Result<Option<CheckFailure>, Failure> {
        if self.assignment.checks.verify.is_empty() {
            return Ok(None);
        }
        let mut worktree = self.exclusive(commit, None, Some(WorktreeUse::Checks)).await?;
        let verdict = async {
            worktree.freeze(Changes::Discarded).await?;
            self.verify(&mut worktree, files).await
        };
        let verdict = verdict.await;
        worktree.release().await;
        verdict
    }

    /// The summary says how the start fails `verify`, if it does. `Err` means that there is no verdict.
    pub(in crate::executor) async fn verify_start(&self) -> Result<Conclusion, Failure> {
        let (start, each) = (&self.assignment.start, &self.assignment.checks.verify_each);
        let mut file = None;
        if !each.is_empty() {
            let all: Vec<_> =
                self.repository().files(start).await?.into_iter().map(PathBuf::from).collect();
            file = Some(Vec::from_iter(partition(each, &all).0.first().copied().cloned()));
        }
        let failed_check = self.verify_commit(start, file.as_deref()).await?;
        // A check of one file is meant to fail until the file has been changed.
        let failed_check = failed_check.filter(|it| each.is_empty() || it.lacks_a_program());
        Ok(Conclusion {
            summary: failed_check.map(|it| it.failure.message),
            ..Conclusion::default()
        })
    }

    /// Runs `verify` on a frozen worktree: once, or for each of `files` that `verify_each` matches.
    /// `None` means that it passed. `Err` means that there is no verdict on these files.
    pub(super) async fn verify(
        &self,
        worktree: &mut Worktree,
        files: Option<&[PathBuf]>,
    ) -> Result<Option<CheckFailure>, Failure> {
        let checks = &self.assignment.checks;
        if checks.verify.is_empty() {
            return Ok(None);
        }
        if let Some(failed_check) = self.set_up(worktree).await? {
            return Ok(Some(failed_check));
        }
        let commands = async {
            let Some(files) = files else { return self.run_commands(worktree, None).await };
            for file in partition(&checks.verify_each, files).0 {
                if let Some(failed_check) = self.run_commands(worktree, Some(file)).await? {
                    return Ok(Some(failed_check));
                }
            }
            Ok(None)
        };
        self.during(Phase::Verify, commands).await?
    }

    /// Runs the commands in order, until one fails.
    async fn run_commands(
        &self,
        worktree: &Worktree,
        file: Option<&Path>,
    ) -> Result<Option<CheckFailure>, Failure> {
        let mut sandbox_config = self.isolated_sandbox_config(worktree);
        let file = file.map(Path::to_string_lossy);
        sandbox_config.env.extend(file.iter().map(|file| (FILE.to_owned(), file.to_string())));
        let launcher = Launcher::new(sandbox_config);
        let mut verdict = Ok(None);
        for command in &self.assignment.checks.verify {
            let label = match &file {
                Some(file) => format!("{FILE}={file} {}", readable(command)),
                None => readable(command),
            };
            verdict = self.run_command(&launcher, command, &label).await;
            if !matches!(verdict, Ok(None)) {
                break;
            }
        }
        launcher.close().await;
        verdict
    }

    /// `label` names the command in a failure.
    async fn run_command(
        &self,
        launcher: &Launcher,
        command: &str,
        label: &str,
    ) -> Result<Option<CheckFailure>, Failure> {
        let (limit, stop) = (self.assignment.checks.verify_timeout, self.cancel.child_token());
        let mut running = Box::pin(run_script(launcher, &self.outputs, command, false, &stop));
        let ran = match tokio::time::timeout(limit, &mut running).await {
            Ok(ran) => ran?,
            Err(_) => {
                stop.cancel();
                running.await?
            }
        };
        let (kind, label) = (FailureKind::Verify, self.masker().mask(label));
        if self.cancel.is_cancelled() {
            return Err(Failure::cancelled());
        } else if ran.exit.success() && !stop.is_cancelled() {
            return Ok(None);
        }
        self.record_log(&label, &ran).await?;
        if stop.is_cancelled() {
            let how = format!("did not finish within its `verify_timeout` of {limit:?}");
            return Ok(Some(CheckFailure::ended(kind, &label, &how, &ran)));
        }
        let mut failed_check = CheckFailure::of_command(kind, &label, &ran);
        if missing::program(&ran) {
            failed_check.failure = missing::report("the verify command", failed_check.failure);
            if missing::whatever_the_files(command, &self.assignment.env, &ran.shown) {
                return Err(Failure { kind: FailureKind::Setup, ..failed_check.failure });
            }
        }
        Ok(Some(failed_check))
    }
}
