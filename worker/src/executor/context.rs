//! What every kind of work uses: worktrees, the sandbox, hooks and the transcript.

use std::path::PathBuf;
use std::sync::atomic::{AtomicU32, Ordering};

use orch_agents::failure::{Failure, FailureKind};
use orch_agents::settings::Workspace;
use orch_agents::tool::{Group, Tier};
use orch_base::git::CommitId;
use orch_base::secrets::Masker;
use orch_base::text::clip;
use orch_git::Repository;
use orch_git::pool::{Confinement, Lease, WorkspaceSpec, Worktree, WorktreeUse};
use orch_process::output::Outputs;
use orch_process::shell::ScriptResult;
use orch_process::{Protection, SandboxConfig, sandbox_support};
use orch_protocol::assignment::{Assignment, SessionSpec, Work};
use orch_protocol::link::{Link, Phase, Record};
use orch_protocol::transcript::{Entry, LOG};
use orch_tools::builtin::History;
use orch_tools::hooks;
use tokio_util::sync::CancellationToken;

use super::Worker;

/// One for each assignment. Every method stops promptly once `cancel` fires.
pub(crate) struct TaskContext<'a> {
    pub assignment: &'a Assignment,
    pub link: &'a Link,
    pub cancel: &'a CancellationToken,
    pub outputs: Outputs,
    pub worker: &'a Worker,
    /// Numbers the private folders of `setup` and `verify` commands.
    launchers: AtomicU32,
}

impl<'a> TaskContext<'a> {
    pub(super) fn new(
        worker: &'a Worker,
        assignment: &'a Assignment,
        link: &'a Link,
        cancel: &'a CancellationToken,
        masker: Masker,
    ) -> Self {
        let outputs = Outputs::new(worker.session_dir(assignment), masker);
        Self { assignment, link, cancel, outputs, worker, launchers: AtomicU32::new(0) }
    }

    pub(super) fn repository(&self) -> &'a Repository {
        self.worker.pool.repository()
    }

    /// The change under review, for work that starts at `start`.
    pub(super) fn change(&self, start: &CommitId) -> Option<History> {
        let diff_base = self.assignment.diff_base.clone()?;
        Some(History { repository: self.repository().clone(), commit: start.clone(), diff_base })
    }

    pub(super) fn masker(&self) -> &Masker {
        self.outputs.masker()
    }

    /// Makes `entries` durable, all or none, and adds them to `history`.
    pub(super) async fn record(
        &self,
        history: &mut Vec<Entry>,
        entries: Vec<Entry>,
    ) -> Result<(), Failure> {
        self.link.record(Record { entries: entries.clone(), ..Record::default() }).await?;
        history.extend(entries);
        Ok(())
    }

    pub(super) async fn warn(&self, warnings: Vec<String>) -> Result<(), Failure> {
        if !warnings.is_empty() {
            self.link.record(Record { warnings, ..Record::default() }).await?;
        }
        Ok(())
    }

    /// Tells the coordinator what the time of `work` goes to.
    pub(super) async fn during<T>(
        &self,
        phase: Phase,
        work: impl Future<Output = T>,
    ) -> Result<T, Failure> {
        let enter = |phase| self.link.record(Record { phase: Some(phase), ..Record::default() });
        enter(phase).await?;
        let result = Box::pin(work).await;
        enter(Phase::Work).await.map(|_| result)
    }

    /// Keeps the output of a command that failed, for `orch show --log`. `command` is masked.
    pub(super) async fn record_log(
        &self,
        command: &str,
        ran: &ScriptResult,
    ) -> Result<(), Failure> {
        let (name, text) = (LOG.to_owned(), format!("`{}` failed.", clip(command.trim(), 200)));
        let entries =
            vec![Entry::Step { name, text, data: ran.shown.as_str().into(), snapshot: None }];
        self.link.record(Record { entries, ..Record::default() }).await.map(drop)
    }

    /// A folder of the session's that a fresh conversation does not inherit.
    pub(super) fn conversation_dir(
        &self,
        name: &str,
        history: &[Entry],
        start: &CommitId,
    ) -> PathBuf {
        let is_restart = |entry: &&Entry| matches!(entry, Entry::Restarted { .. });
        self.worker.session_dir(self.assignment).join(
            match history.iter().filter(is_restart).count() {
                0 => name.to_owned(),
                restarts => format!("{name}-{restarts}-{}", start.short()),
            },
        )
    }

    /// A worktree for this agent, with its setup done. Release it afterwards.
    pub(crate) async fn worktree(
        &self,
        spec: &SessionSpec,
        start: &CommitId,
        resume_from: Option<&CommitId>,
    ) -> Result<Worktree, Failure> {
        let usage = spec.starts_programs().then_some(WorktreeUse::Commands);
        let mut worktree = self.exclusive(start, resume_from, usage).await?;
        match self.prepare(&mut worktree).await {
            Ok(()) => Ok(worktree),
            Err(failure) => {
                worktree.release().await;
                Err(failure)
            }
        }
    }

    /// The assignment's own worktree, not yet prepared.
    pub(super) async fn lease(&self, resume_from: Option<&CommitId>) -> Result<Worktree, Failure> {
        let Assignment { start, work, checks, .. } = self.assignment;
        let usage = match work.tier() {
            _ if work.starts_programs() => Some(WorktreeUse::Commands),
            _ if !checks.verify.is_empty() => Some(WorktreeUse::Checks),
            // Readers share their files, which a hook could write to.
            Tier::ReadOnly if !self.has_session_hooks() => {
                let leased = self.cancel.run_until_cancelled(self.worker.pool.shared(start)).await;
                return Ok(leased.ok_or_else(Failure::cancelled)??);
            }
            _ => None,
        };
        self.exclusive(start, resume_from, usage).await
    }

    pub(super) fn has_session_hooks(&self) -> bool {
        self.assignment.hooks.iter().any(|hook| hook.event.is_in_session())
    }

    pub(super) async fn exclusive(
        &self,
        start: &CommitId,
        resume_from: Option<&CommitId>,
        usage: Option<WorktreeUse>,
    ) -> Result<Worktree, Failure> {
        let Assignment { run_id, session_id, workspace, sandbox, work, checks, .. } =
            self.assignment;
        // An engine alone is no reason to run the setup.
        let needs_setup = work.tier().allows(Group::Shell) || !checks.verify.is_empty();
        let workspace = if needs_setup { workspace } else { &Workspace::default() };
        let run = (run_id.as_str(), &self.worker.base);
        let spec = usage
            .map(|usage| WorkspaceSpec::new(run, workspace, sandbox, self.confinement(), usage));
        let spec = spec.transpose().map_err(|problem| Failure::new(FailureKind::Setup, problem))?;
        let lease = Lease { start, resume_from, session_id, masker: self.masker() };
        let lease = self.worker.pool.exclusive_for(lease, spec);
        // Files from before a crash must reach a branch even if the task is cancelled now.
        let leased = match resume_from {
            Some(_) => lease.await,
            None => self.cancel.run_until_cancelled(lease).await.ok_or_else(Failure::cancelled)?,
        };
        Ok(leased?)
    }

    /// A hook runs outside the sandbox, on the worktree's real path.
    fn confinement(&self) -> Confinement {
        let is_confined = !self.assignment.sandbox.disabled && !self.has_session_hooks();
        let protection = is_confined.then(sandbox_support).and_then(Result::ok);
        Confinement {
            has_alias: protection.is_some_and(Protection::has_namespaces),
            is_watchable: protection.is_some_and(Protection::reveals_links),
        }
    }

    pub(super) fn hooks(&self, worktree: Option<&Worktree>) -> hooks::Runner {
        let Assignment { hooks, run_id, task, id, session_id, .. } = self.assignment;
        // Hooks are about items.
        if hooks.is_empty() || matches!(self.assignment.work, Work::Baseline) {
            return hooks::Runner::default();
        }
        let context = hooks::Context {
            project_dir: self.worker.config.project_dir.clone(),
            worktree: worktree.map(|worktree| worktree.path().into()),
            run_id: run_id.clone(),
            task: Some(task.clone()),
            item: Some(id.clone()),
            session_id: Some(session_id.clone()),
            key_variables: self.worker.config.key_variables.clone(),
            masker: self.masker().clone(),
        };
        hooks::Runner::new(hooks.clone(), context)
    }

    pub(super) fn sandbox_config(&self, worktree: &Worktree) -> SandboxConfig {
        let Assignment { session_id, sandbox, env, .. } = self.assignment;
        let config = &self.worker.config;
        SandboxConfig {
            worktree: worktree.path().into(),
            git_dir: worktree.git_dir().into(),
            home: worktree.home().into(),
            alias: worktree.alias().map(Into::into),
            records_hosts: false,
            service_port: None,
            is_read_only: false,
            borrowed_dirs: worktree.borrowed_dirs().into(),
            private_dir: config.temp_dir.join(session_id),
            hidden: config.hidden.clone(),
            key_variables: config.key_variables.clone(),
            session_id: session_id.clone(),
            sandbox: sandbox.clone(),
            env: env.clone(),
        }
    }

    /// With a new temporary folder, which the task's own commands have not touched.
    pub(super) fn isolated_sandbox_config(&self, worktree: &Worktree) -> SandboxConfig {
        let number = self.launchers.fetch_add(1, Ordering::Relaxed);
        let name = format!("{}.{number}", self.assignment.session_id);
        let private_dir = self.worker.config.temp_dir.join(name);
        SandboxConfig { private_dir, ..self.sandbox_config(worktree) }
    }
}
