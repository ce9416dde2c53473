//! One invocation of a run, fresh or resumed: the last checks, the run itself, and the reports.

use futures_util::future::OptionFuture;
use orch_agents::checkout::UntrustedCheckout;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

use clap::Args;
use jiff::Timestamp;
use orch_agents::catalog;
use orch_agents::engine::EngineLadder;
use orch_agents::guidance::Guidance;
use orch_agents::model::Model;
use orch_agents::price::Price;
use orch_agents::tool::Group;
use orch_base::git::CommitId;
use orch_base::secrets::Masker;
use orch_core::state::{RunInfo, RunState};
use orch_core::status::Exit;
use orch_core::{Coordinator, Invocation, Mode};
use orch_git::Repository;
use orch_git::pool::{Lease, Pool, Worktree};
use orch_process::sandbox_support;
use orch_providers::metered::MeteredClient;
use orch_queue::Dispatcher;
use orch_tools::hooks;
use orch_worker::executor::{Worker, WorkerConfig};
use orch_workflows::{Kind, Plan, Purpose, Task};

use super::worker::QueueArgs;
use super::{Place, dollars};
use crate::cache::Cache;
use crate::dirs::Dirs;
use crate::error::Error;
use crate::event_loop::{EventLoop, Executor, Services};
use crate::events::EventFile;
use crate::memory::Memory;
use crate::report::{self, Reports, RunResult};
use crate::signals::Signals;
use crate::store::{RunFolder, Writer};
use crate::telemetry::Telemetry;
use crate::{project, terminal};
use orch_agents::money::Ticks;

/// What `run`, `resume` and `retry` share.
#[derive(Debug, Args)]
pub(super) struct InvokeArgs {
    /// Spend at most this many US dollars this time, within the run's cap
    #[arg(long, value_name = "N", value_parser = dollars)]
    nightly_usd: Option<Ticks>,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
    /// Append events to this file as they happen, one JSON object a line
    #[arg(long, value_name = "FILE")]
    events: Option<PathBuf>,
    #[command(flatten, next_help_heading = "Reports")]
    reports: Reports,
    #[command(flatten, next_help_heading = "Many machines")]
    queue: QueueArgs,
}

impl InvokeArgs {
    /// With a queue, only the workers need API keys.
    pub(super) fn purpose(&self, stored_queue: Option<&str>) -> Purpose {
        match self.queue.queue.as_deref().or(stored_queue) {
            Some(_) => Purpose::Dispatch,
            None => Purpose::Run,
        }
    }
}

/// What an invocation needs besides its run's store. Creating one spends and stores nothing.
pub(super) struct Setup {
    invocation: Invocation,
    pub(super) services: Arc<Services>,
    /// Shown as the run starts.
    pub(super) warnings: Vec<String>,
    args: InvokeArgs,
    events: Option<EventFile>,
    /// The checkout of the trusted commit, which hooks, MCP servers and key commands run in.
    _trusted: Option<Worktree>,
}

impl Setup {
    /// Completes `info` with what is fixed at a run's first invocation.
    pub(super) async fn new(
        place: &Place,
        mut plan: Plan,
        repository: Repository,
        info: &mut RunInfo,
        mode: Mode,
        args: InvokeArgs,
    ) -> Result<Self, Error> {
        let (dirs, folder) = (&place.dirs, place.runs().folder(&info.id));
        if args.nightly_usd.is_some() && info.cap.usd.is_none() {
            return Err(Error::new(
                "--nightly-usd is a part of the run's cap in dollars, and it has none",
            )
            .hint("pass --budget-usd too"));
        }
        info.nights.cap = args.nightly_usd;
        let mut warnings = repository.check(&info.base).await?;
        if plan.models().any(has_catalog_price) {
            warnings.extend(catalog::age_warning(Timestamp::now()));
        }
        if info.guidance_commit != info.base {
            repository.check(&info.guidance_commit).await?;
        }
        args.reports.check()?;
        if info.has_trusted_config {
            project::trust::distrust_checkout(&mut plan, &repository, dirs).await?;
        }
        if args.purpose(info.queue.as_deref()) == Purpose::Dispatch {
            plan.models().try_for_each(check_fit_for_queue)?;
        }
        let connection = args.queue.connect(info.queue.as_deref()).await?;
        info.queue = connection.as_ref().map(|connection| connection.url().to_owned());

        let pool = Pool::new(repository.clone(), &dirs.cache);
        let (worker_config, trusted) =
            worker_config(dirs, &folder, &plan, &pool, &repository, info).await?;
        let WorkerConfig { project_dir, key_variables, untrusted_checkout, .. } =
            worker_config.clone();
        let worker = worker(worker_config, pool, &info.base).await?;
        if connection.is_none() {
            check_machine(&plan, worker.client()).await?;
        }
        let guidance = match project::uses_models(&plan) {
            true => project::guidance(&repository, &info.guidance_commit).await?,
            false => Guidance::default(),
        };
        let masker = worker.masker().clone();
        let memory = plan.memory().then(|| Memory::open(&dirs.state, &repository, masker.clone()));
        let memory = memory.transpose()?;
        if let Some(memory) = memory.as_ref().filter(|_| info.briefing.is_none()) {
            info.briefing = Some(memory.briefing(&topic(&plan))?.into());
        }
        let events = args.events.as_deref().map(EventFile::open).transpose()?;

        let queued_run = orch_queue::Run {
            id: info.id.clone(),
            repository: repository.clone(),
            base: info.base.clone(),
            trusted: info.guidance_commit.clone(),
            sessions_dir: folder.sessions(),
            key_variables: key_variables.clone(),
            untrusted_checkout,
        };
        let queue = match connection {
            Some(connection) => {
                Some(Dispatcher::start(connection, queued_run).await.map_err(Error::new)?)
            }
            None => None,
        };
        let run_id = info.id.clone();
        let context =
            hooks::Context { project_dir, run_id, key_variables, masker, ..Default::default() };
        let services = Arc::new(Services {
            hooks: hooks::Runner::new(plan.hooks().clone(), context),
            executor: Executor { worker, queue },
            cache: Cache::new(&dirs.state),
            repository,
            memory,
            embedding_model: plan.embedding_model().cloned(),
            folder,
        });
        let invocation =
            Invocation { plan, guidance: Arc::new(guidance), mode, seed: fastrand::u64(..) };
        Ok(Self { invocation, services, warnings, args, events, _trusted: trusted })
    }

    /// From here on money may be spent, so no error leads to exit code 2.
    pub(super) async fn run(
        self,
        place: &Place,
        state: RunState,
        mut store: Writer,
        signals: Signals,
    ) -> Exit {
        let mut coordinator = Coordinator::new(self.invocation, state, Instant::now());
        let mut telemetry =
            Telemetry::start(coordinator.state(), self.services.executor.worker.masker());
        EventLoop::new(
            &mut coordinator,
            self.services.clone(),
            &mut store,
            self.events,
            telemetry.as_mut(),
        )
        .run(signals, self.warnings)
        .await;

        let Services { executor, repository, folder, .. } = &*self.services;
        let (state, git) = (coordinator.state(), place.git_for(coordinator.state()));
        terminal::note("");
        let printed = if self.args.json {
            terminal::note(report::closing(state, &git));
            terminal::print_json(&RunResult::of(state))
        } else {
            terminal::print(report::summary(state, &git))
        };
        let again = format!("`orch show {} --json` prints the result", state.info.id);
        let reports = self.args.reports.write(state, folder, repository, executor.worker.masker());
        let export = OptionFuture::from(telemetry.map(|telemetry| telemetry.finish(state)));
        let (mut errors, (), _) = tokio::join!(reports, executor.close(), export);
        errors.extend(printed.err().map(|error| error.hint(again)));
        errors.iter().for_each(terminal::error);

        match state.info.ending.as_ref().map(|ending| ending.exit) {
            // A run whose result could not be written must not exit 0.
            Some(Exit::Success) if !errors.is_empty() => Exit::Failed,
            exit => exit.unwrap_or(Exit::Failed),
        }
    }
}

/// Also gives the checkout of the trusted commit, if the workflow's own commands run in one.
pub(super) async fn worker_config(
    dirs: &Dirs,
    folder: &RunFolder,
    plan: &Plan,
    pool: &Pool,
    repository: &Repository,
    info: &RunInfo,
) -> Result<(WorkerConfig, Option<Worktree>), Error> {
    let has_own_commands =
        !plan.hooks().is_empty() || !plan.mcp().is_empty() || plan.key_commands().next().is_some();
    let lease = Lease {
        start: &info.guidance_commit,
        resume_from: None,
        session_id: &info.id,
        masker: &Masker::default(),
    };
    let trusted = match info.has_trusted_config && has_own_commands {
        true => Some(pool.exclusive(lease).await?),
        false => None,
    };
    let own = [repository.root(), repository.common_dir(), &dirs.state, &dirs.cache];
    let config = WorkerConfig {
        sessions_dir: folder.sessions(),
        temp_dir: dirs.temp_of(&folder.id),
        project_dir: trusted.as_ref().map_or(repository.root(), Worktree::path).to_owned(),
        untrusted_checkout: info
            .has_trusted_config
            .then(|| UntrustedCheckout::new(repository.root())),
        hidden: own.map(PathBuf::from).into(),
        key_variables: plan.key_variables().map(str::to_owned).collect(),
    };
    Ok((config, trusted))
}

pub(super) async fn worker(
    config: WorkerConfig,
    pool: Pool,
    base: &CommitId,
) -> Result<Worker, Error> {
    Ok(Worker::new(config, pool, project::variables(), base).await?)
}

async fn check_machine(plan: &Plan, client: &MeteredClient) -> Result<(), Error> {
    if let Some(task) = plan.tasks().iter().find(|task| needs_sandbox(task)) {
        let cause = |why| Error::new(format!("task `{}` runs commands, but {why}", task.name));
        sandbox_support().map_err(cause)?;
    }
    for engine in plan.tasks().iter().flat_map(Task::engines).flat_map(EngineLadder::engines) {
        orch_engine::locate(engine).map_err(Error::new)?;
    }
    for model in plan.models() {
        client.check(&model.provider).await.map_err(Error::new)?;
    }
    Ok(())
}

fn check_fit_for_queue(Model { provider, .. }: &Model) -> Result<(), Error> {
    let Some(literal) = provider.literal_secret() else { return Ok(()) };
    Err(Error::new(format!(
        "provider `{}` has {literal}, which must not cross the queue",
        provider.name
    ))
    .hint("write the value as `${NAME}` under `headers`, and set that variable on the workers"))
}

fn has_catalog_price(Model { id, provider, price, .. }: &Model) -> bool {
    let listed = catalog::lookup(provider, id.name()).and_then(|listing| listing.price);
    listed.is_some_and(|listed| listed != Price::free() && Some(&listed) == price.as_ref())
}

fn needs_sandbox(task: &Task) -> bool {
    let has_shell = match &task.kind {
        Kind::Prompt { tier, .. } => tier.allows(Group::Shell),
        Kind::Merge { resolver, .. } => {
            resolver.iter().any(|it| it.agent.tier.allows(Group::Shell))
        }
        Kind::Run => true,
    };
    let has_engine = task.engines().any(EngineLadder::has_engine);
    (has_shell || has_engine || task.verifies()) && !task.sandbox.disabled
}

/// The search text for choosing the run's memory notes.
fn topic(plan: &Plan) -> String {
    let tasks = plan
        .tasks()
        .iter()
        .flat_map(|task| [Some(task.name.as_str()), task.description.as_deref(), task.wording()]);
    let words = [Some(plan.name()), plan.description()].into_iter().chain(tasks).flatten();
    words.collect::<Vec<_>>().join(" ")
}
