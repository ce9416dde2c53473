//! Runs `workspace.setup` when no stored result fits a worktree's files.
//!
//! Only on the run's base does it get the open network. Any other files may hold a script that an
//! agent wrote, so there it gets just the hosts that it used on the base.

use std::collections::BTreeMap;
use std::path::PathBuf;

use orch_agents::failure::{Failure, FailureKind};
use orch_agents::network::{HostRule, Network};
use orch_base::script::readable;
use orch_git::pool::{Changes, SetupState, Worktree, WorktreeUse};
use orch_process::shell::run_script;
use orch_process::{Launcher, sandbox_support};
use orch_protocol::link::{Phase, Record};
use orch_protocol::transcript::Entry;
use serde_json::Value;

use super::TaskContext;
use super::checks::{CheckFailure, listed};

const ONLY_ITS_HOSTS: &str = "A task has changed these files, so the setup could reach only the \
    hosts that it used on the unchanged ones, and those in `sandbox.network`.";

/// Whose files the setup runs on.
enum Files {
    Base,
    /// With the hosts that it used on the base.
    Changed(Vec<HostRule>),
}

impl TaskContext<'_> {
    /// Sets up a worktree that was just leased or reset, if it needs that.
    pub(super) async fn prepare(&self, worktree: &mut Worktree) -> Result<(), Failure> {
        let has_setup = self.assignment.workspace.setup.is_some() && !worktree.is_shared();
        if !has_setup || worktree.is_set_up().await? {
            return Ok(());
        }
        // First without the changes of a resumed task, which would cost it the open network.
        worktree.freeze(Changes::Discarded).await?;
        let failed_check = self.set_up(worktree).await?;
        worktree.thaw().await?;
        if !worktree.has_saved_changes().await? {
            return failed_check.map_or(Ok(()), |failed_check| Err(failed_check.failure));
        }
        worktree.freeze(Changes::Kept).await?;
        // The cause may be the task's changes or a merge's conflicts, which it can still fix.
        if let Some(CheckFailure { failure, .. }) = self.set_up(worktree).await? {
            let cause = failure.message.lines().next().unwrap_or_default();
            let warning = format!(
                "`workspace.setup` failed for {}: {cause}. The task continues, because its own \
                 changes may be the cause",
                self.assignment.id
            );
            self.warn(vec![warning]).await?;
        }
        Ok(worktree.thaw().await?)
    }

    /// Gives a frozen worktree what the setup makes of its files.
    pub(super) async fn set_up(
        &self,
        worktree: &mut Worktree,
    ) -> Result<Option<CheckFailure>, Failure> {
        if worktree.is_set_up().await? {
            return Ok(None);
        }
        let files = match worktree.is_at_base().await? {
            true => Files::Base,
            false => Files::Changed(Box::pin(self.hosts_used_on_base(worktree)).await?),
        };
        let state = self.cancel.run_until_cancelled(worktree.install_setup()).await;
        let _turn = match state.ok_or_else(Failure::cancelled)?? {
            SetupState::Current => return Ok(None),
            SetupState::Missing(turn) => Some(turn),
            SetupState::Outdated if self.run_setup(worktree, &files).await?.0.is_none() => {
                let rewritten = worktree.accept_update().await?;
                return self
                    .record_setup("again, since a file that it read has changed", &rewritten)
                    .await;
            }
            // Some setups cannot run on top of their own result.
            SetupState::Outdated => None,
        };
        worktree.begin_setup().await?;
        let (failed_check, hosts) = self.run_setup(worktree, &files).await?;
        if failed_check.is_some() {
            return Ok(failed_check);
        }
        let rewritten = worktree.accept_setup(hosts).await?;
        let reason = match files {
            Files::Base => "on the run's base",
            Files::Changed(_) => "from scratch, on files that tasks have changed",
        };
        self.record_setup(reason, &rewritten).await
    }

    /// Runs the setup on the base first, if no task has. It may fail there, for a task to fix.
    async fn hosts_used_on_base(&self, worktree: &Worktree) -> Result<Vec<HostRule>, Failure> {
        let lock = self.cancel.run_until_cancelled(self.worker.base_setup.lock()).await;
        let _alone = lock.ok_or_else(Failure::cancelled)?;
        if let Some(hosts) = worktree.original_setup_hosts().await? {
            return Ok(hosts);
        }
        let mut base = self.exclusive(&self.worker.base, None, Some(WorktreeUse::Checks)).await?;
        let attempt = async {
            base.freeze(Changes::Discarded).await?;
            self.set_up(&mut base).await
        };
        let attempt = attempt.await;
        base.release().await;
        attempt.map(|_| self.worker.setup_hosts.lock().iter().cloned().collect())
    }

    /// Returns its failure, if any, and on the base, the hosts that it used.
    async fn run_setup(
        &self,
        worktree: &Worktree,
        files: &Files,
    ) -> Result<(Option<CheckFailure>, Vec<HostRule>), Failure> {
        let command = self.assignment.workspace.setup.as_deref().unwrap_or_default();
        let mut config = self.isolated_sandbox_config(worktree);
        // Its result serves other tasks, so it must not depend on this one's `env`.
        config.env = BTreeMap::new();
        config.records_hosts = matches!(files, Files::Base);
        config.sandbox.network = match files {
            Files::Base => Network::Open,
            Files::Changed(hosts) if sandbox_support().is_ok_and(|it| it.can_list_hosts()) => {
                config.sandbox.network.with(hosts.iter().cloned())
            }
            Files::Changed(_) => config.sandbox.network,
        };
        let launcher = Launcher::new(config);
        let running = run_script(&launcher, &self.outputs, command, false, self.cancel);
        let ran = self.during(Phase::Setup, running).await;
        launcher.close().await;
        let (ran, hosts) = (ran??, launcher.hosts_used());
        if self.cancel.is_cancelled() {
            return Err(Failure::cancelled());
        }
        self.worker.setup_hosts.lock().extend(hosts.iter().cloned());
        if ran.exit.success() {
            return Ok((None, hosts));
        }
        let command = self.masker().mask(&readable(command)).into_owned();
        self.record_log(&command, &ran).await?;
        let mut failed_check = CheckFailure::of_command(FailureKind::Setup, &command, &ran);
        if matches!(files, Files::Changed(_))
            && ran.denial.as_ref().is_some_and(|it| it.contains("network"))
        {
            failed_check.failure.message += &format!("\n{ONLY_ITS_HOSTS}");
            failed_check.feedback += &format!("\n{ONLY_ITS_HOSTS}");
        }
        Ok((Some(failed_check), hosts))
    }

    async fn record_setup(
        &self,
        how: &str,
        rewritten: &[PathBuf],
    ) -> Result<Option<CheckFailure>, Failure> {
        let warning = format!(
            "`workspace.setup` wrote to tracked files, which were put back: {}; commit what tasks \
             need of that",
            listed(rewritten)
        );
        let warnings =
            Vec::from_iter((!rewritten.is_empty()).then(|| self.masker().mask(&warning).into()));
        let text = format!("The setup ran {how}.");
        let step = Entry::Step { name: "setup".into(), text, data: Value::Null, snapshot: None };
        self.link.record(Record { entries: vec![step], warnings, ..Record::default() }).await?;
        Ok(None)
    }
}
