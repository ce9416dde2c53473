//! Takes one assignment from its starting commit to its result. Start reading at `item`.
//!
//! However the work ends, teardown has one order: stop the processes, save the files, release the
//! worktree. Files that cannot be saved are set aside, never deleted.

mod attempts;
mod builtin;
mod checks;
mod command;
mod commit;
mod context;
mod engine;
mod item;
mod ladder;
mod lifecycle_hooks;
mod merge_backend;
mod reuse;
mod revision;
mod runner;
mod setup;
mod timeout;

use orch_agents::checkout::{self, UntrustedCheckout};
use orch_providers::Machine;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::PathBuf;
use std::sync::Arc;

use orch_agents::failure::{Failure, FailureKind};
use orch_agents::network::HostRule;
use orch_base::git::CommitId;
use orch_base::secrets::{Masker, secrets_in};
use orch_git::pool::Pool;
use orch_process::machine::is_machine_fault;
use orch_protocol::assignment::{Assignment, SessionSpec, Work};
use orch_protocol::link::Link;
use orch_protocol::outcome::{Conclusion, Outcome};
use orch_protocol::transcript::{self, Entry};
use orch_providers::metered::MeteredClient;
use orch_tools::{lsp, mcp};
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use self::commit::commit;
pub(crate) use self::context::TaskContext;
use self::runner::Runner;
use crate::merge;

/// The folders and key variables of the machine that a worker runs on.
#[derive(Clone, Debug)]
pub struct WorkerConfig {
    /// Holds each session's stored outputs, which must outlast a crash.
    pub sessions_dir: PathBuf,
    /// Holds each session's temporary folder.
    pub temp_dir: PathBuf,
    /// What commands may not read.
    pub hidden: Vec<PathBuf>,
    pub key_variables: Vec<String>,
    /// Where hooks, MCP servers and key commands run: a checkout that no task can write to.
    pub project_dir: PathBuf,
    pub untrusted_checkout: Option<UntrustedCheckout>,
}

pub struct Worker {
    config: WorkerConfig,
    pool: Pool,
    client: MeteredClient,
    base: CommitId,
    masker: Masker,
    /// Whether each secret-looking value of a task's `env` occurs in `base`.
    is_public: Mutex<HashMap<String, bool>>,
    /// Held while a task with changed files sets up the base, so that only one takes a slot for it.
    base_setup: tokio::sync::Mutex<()>,
    /// Where `workspace.setup` has connected on the base, even if it failed.
    setup_hosts: Mutex<BTreeSet<HostRule>>,
    /// `None` once the worker is closed.
    mcp: Mutex<Option<mcp::Servers>>,
    lsp: lsp::Servers,
    /// Orch's environment.
    variables: Arc<BTreeMap<String, String>>,
}

impl Worker {
    /// Of `variables`, the values of keys and of names that suggest a secret are masked everywhere,
    /// unless they already occur in the commit `base`.
    pub async fn new(
        mut config: WorkerConfig,
        pool: Pool,
        variables: Vec<(String, String)>,
        base: &CommitId,
    ) -> Result<Self, orch_git::Error> {
        config.hidden.extend(crate::credential_files(&variables, &config.key_variables));
        let WorkerConfig { project_dir, untrusted_checkout, .. } = &config;
        let for_commands =
            checkout::variables(untrusted_checkout.as_ref(), project_dir, variables.clone());
        let machine = Machine::new(|name| std::env::var(name).ok());
        let client =
            MeteredClient::new(machine.with_commands_in(project_dir.clone(), for_commands));
        let masker = Masker::of_environment(&variables, &config.key_variables);
        let candidates = masker.exemptible().into_iter().map(str::to_owned).collect();
        let masker = masker.except(pool.find_texts(base, candidates).await?);
        let mcp = mcp::Servers::new(
            config.project_dir.clone(),
            config.key_variables.clone(),
            variables.clone(),
        );
        let (lsp, variables) =
            (lsp::Servers::new(&config.temp_dir), Arc::new(variables.into_iter().collect()));
        let (mcp, base) = (Mutex::new(Some(mcp)), base.clone());
        let (is_public, base_setup, setup_hosts) = Default::default();
        Ok(Self {
            config,
            pool,
            client,
            base,
            masker,
            is_public,
            base_setup,
            setup_hosts,
            mcp,
            lsp,
            variables,
        })
    }

    pub fn masker(&self) -> &Masker {
        &self.masker
    }

    pub fn client(&self) -> &MeteredClient {
        &self.client
    }

    /// Stops the MCP and language servers. Call it once no task is running.
    pub async fn close(&self) {
        self.mcp.lock().take();
        self.lsp.close().await;
    }

    /// Once `cancel` fires, saves the work so far and returns promptly.
    pub async fn execute(
        &self,
        mut assignment: Assignment,
        link: Link,
        cancel: CancellationToken,
    ) -> Outcome {
        let mut history = std::mem::take(&mut assignment.history);
        let Assignment { session_id, work, checks, .. } = &assignment;
        if !history.is_empty() && (work.starts_programs() || !checks.verify.is_empty()) {
            orch_process::stop_leftovers(session_id).await;
        }
        let cancel = cancel.child_token();
        let masker = match Box::pin(self.masker_with(&assignment.env)).await {
            Ok(masker) => masker,
            Err(failure) => return Outcome { conclusion: failure.into(), ..Outcome::default() },
        };
        let task = TaskContext::new(self, &assignment, &link, &cancel, masker);
        let mut outcome = match perform(&task, &mut history).await {
            Ok(outcome) => outcome,
            Err(failure) => {
                let activity = transcript::activity(&history);
                let conclusion = Conclusion { activity, ..failure.into() };
                Outcome { conclusion, ..Outcome::default() }
            }
        };
        if let Some(failure) = &mut outcome.conclusion.failure {
            failure.message = task.masker().mask(&failure.message).into_owned();
            if failure.kind == FailureKind::Workspace && is_machine_fault(&failure.message) {
                failure.kind = FailureKind::Storage;
            }
        }
        lifecycle_hooks::end(&task, &outcome.conclusion).await;
        outcome
    }

    fn session_dir(&self, assignment: &Assignment) -> PathBuf {
        self.config.sessions_dir.join(&assignment.session_id)
    }

    async fn masker_with(&self, env: &BTreeMap<String, String>) -> Result<Masker, Failure> {
        let own = Masker::new(secrets_in(env, &[]));
        let candidates: Vec<_> = own.exemptible().into_iter().map(str::to_owned).collect();
        let is_new = |text: &&String| !self.is_public.lock().contains_key(*text);
        let unknown: Vec<_> = candidates.iter().filter(is_new).cloned().collect();
        let found = self.pool.find_texts(&self.base, unknown.clone()).await?;
        let mut is_public = self.is_public.lock();
        is_public.extend(unknown.into_iter().map(|text| (text.clone(), found.contains(&text))));
        let public = candidates.into_iter().filter(|text| is_public[text]).collect();
        Ok(self
            .masker
            .with(secrets_in(env, &[]))
            .except(public)
            .with(self.client.obtained_secrets()))
    }
}

/// An error means that the work did not begin.
async fn perform(task: &TaskContext<'_>, history: &mut Vec<Entry>) -> Result<Outcome, Failure> {
    let TaskContext { assignment, link, cancel, .. } = *task;
    let briefing = match lifecycle_hooks::start(task).await {
        Ok(briefing) => briefing,
        Err(failure) => return Box::pin(abandon(task, history, failure)).await,
    };
    let briefed;
    let runner = match (&assignment.work, briefing) {
        (Work::Merge(spec), _) => {
            revision::apply_to_merge(task, history).await?;
            let (repository, history) = (task.repository(), std::mem::take(history));
            let merge = merge::run(task, repository, spec, assignment, history, link, cancel);
            let conclusion = timeout::within(task, Box::pin(merge), |it| it.failure.as_mut()).await;
            return Ok(Outcome { conclusion, ..Outcome::default() });
        }
        (Work::Baseline, _) => {
            return Ok(Outcome {
                conclusion: Box::pin(task.verify_start()).await?,
                ..Outcome::default()
            });
        }
        (Work::Command(script), _) => Runner::Command(script),
        (Work::Session(spec), None) => Runner::Agent(spec),
        (Work::Session(spec), Some(briefing)) => {
            let prompt = format!("{}\n\nA hook adds:\n{briefing}", spec.prompt);
            briefed = Box::new(SessionSpec { prompt, cached: None, ..SessionSpec::clone(spec) });
            Runner::Agent(&briefed)
        }
    };
    item::run(task, runner, history).await
}

/// Ends an assignment that a start hook stopped, and commits the files of earlier invocations.
async fn abandon(
    task: &TaskContext<'_>,
    history: &[Entry],
    failure: Failure,
) -> Result<Outcome, Failure> {
    let is_merge = matches!(task.assignment.work, Work::Merge(_));
    let Some(snapshot) = transcript::last_snapshot(history).filter(|_| !is_merge) else {
        return Err(failure);
    };
    let conclusion = Conclusion { activity: transcript::activity(history), ..failure.into() };
    Ok(commit(task, task.lease(Some(snapshot)).await?, conclusion).await)
}
