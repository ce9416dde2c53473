//! Gives the coordinator a clock and I/O: carries out its effects, and feeds it inputs.
//!
//! Only the store is used on the loop itself. Everything else runs as a job, so that a slow `git
//! fetch` or hook delays no other task, timeout or signal.

mod calls;
mod execute;
mod git;
mod memory;
mod standalone;

use orch_agents::model::Model;
use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use orch_agents::failure::{Failure, FailureKind};
use orch_core::Coordinator;
use orch_core::effect::{Batch, Effect, Input, RunHook};
use orch_git::Repository;
use orch_tools::hooks::{self, HookInput};
use tokio::task::{JoinError, JoinSet};
use tokio::time::MissedTickBehavior;
use tokio_util::sync::CancellationToken;

use self::calls::Calls;
pub(crate) use self::execute::Executor;
pub(crate) use self::standalone::serve_alone;
use crate::cache::Cache;
use crate::events::EventFile;
use crate::fan_out;
use crate::memory::Memory;
use crate::progress::Progress;
use crate::signals::Signals;
use crate::store::{RunFolder, Writer};
use crate::telemetry::Telemetry;

/// How often the display is redrawn and requests from `orch cancel` are looked for.
const TICK: Duration = Duration::from_millis(100);

/// The resources that effects use.
pub(crate) struct Services {
    pub(crate) repository: Repository,
    pub(crate) executor: Executor,
    pub(crate) cache: Cache,
    pub(crate) memory: Option<Memory>,
    pub(crate) embedding_model: Option<Model>,
    pub(crate) hooks: hooks::Runner,
    pub(crate) folder: RunFolder,
}

pub(crate) struct EventLoop<'a> {
    coordinator: &'a mut Coordinator,
    services: Arc<Services>,
    store: &'a mut Writer,
    /// For the coordinator's next step.
    inputs: Vec<Input>,
    calls: Calls,
    jobs: JoinSet<Vec<Input>>,
    /// The root cancellation token. Those of items and commands are its children.
    cancel: CancellationToken,
    item_tokens: HashMap<String, CancellationToken>,
    progress: Progress,
    event_file: Option<EventFile>,
    telemetry: Option<&'a mut Telemetry>,
}

impl<'a> EventLoop<'a> {
    pub(crate) fn new(
        coordinator: &'a mut Coordinator,
        services: Arc<Services>,
        store: &'a mut Writer,
        event_file: Option<EventFile>,
        telemetry: Option<&'a mut Telemetry>,
    ) -> Self {
        Self {
            coordinator,
            services,
            store,
            inputs: Vec::new(),
            calls: Calls::new(),
            jobs: JoinSet::new(),
            cancel: CancellationToken::new(),
            item_tokens: HashMap::new(),
            progress: Progress::new(),
            event_file,
            telemetry,
        }
    }

    /// Runs until the coordinator exits. `warnings` are its first inputs.
    pub(crate) async fn run(mut self, mut signals: Signals, warnings: Vec<String>) {
        let mut ticks = tokio::time::interval(TICK);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        self.inputs.extend(warnings.into_iter().map(Input::Warning));
        loop {
            let inputs = std::mem::take(&mut self.inputs);
            self.telemetry.iter_mut().for_each(|it| it.on_inputs(&inputs));
            for effect in self.coordinator.step(Instant::now(), inputs) {
                match effect {
                    Effect::Exit => return self.progress.finish(),
                    // Jobs kill their processes as they are dropped.
                    Effect::AbortAll => self.jobs.shutdown().await,
                    effect => self.perform(effect),
                }
            }
            if !self.inputs.is_empty() {
                continue;
            }
            tokio::select! {
                biased;
                signal = signals.next() => self.inputs.push(Input::Signal(signal)),
                _ = ticks.tick() => self.on_tick(),
                () = self.calls.arrival() => {}
                Some(done) = self.jobs.join_next() => self.on_job_done(done),
                () = sleep_until(self.coordinator.next_wakeup()) => {}
            }
            // A job's calls must reach the coordinator before its end, so collect the ends first
            // and put the calls in front of them.
            let mut done = std::mem::take(&mut self.inputs);
            while let Some(job) = self.jobs.try_join_next() {
                self.on_job_done(job);
            }
            done.append(&mut self.inputs);
            self.inputs = self.calls.take(|lookup| {
                self.jobs.spawn(memory::look_up(self.services.clone(), lookup));
            });
            self.inputs.append(&mut done);
        }
    }

    fn perform(&mut self, effect: Effect) {
        let (services, cancel) = (self.services.clone(), self.cancel.clone());
        let repository = || services.repository.clone();
        match effect {
            Effect::Write(batch) => self.write(batch),
            Effect::Answer(call, answer) => self.inputs.extend(self.calls.answer(call, answer)),
            Effect::Execute(job) => {
                self.telemetry.iter_mut().for_each(|it| it.on_job(&job));
                let (cancel, link) = (cancel.child_token(), self.calls.link(job.caller));
                self.item_tokens.insert(job.assignment.id.clone(), cancel.clone());
                self.jobs.spawn(execute::start(services, self.store.store(), *job, link, cancel));
            }
            Effect::Cancel(item) => {
                self.item_tokens.get(&item).into_iter().for_each(|it| it.cancel())
            }
            Effect::CancelAll => cancel.cancel(),
            Effect::ReadDiffs { reader, changes, permissions } => {
                let diffs = git::diffs(repository(), changes, permissions);
                self.query(async move { Input::Diffs(reader, diffs.await) });
            }
            Effect::ListFiles { task, commit, query, permissions } => self.query(async move {
                let found = fan_out::items(&services.repository, &commit, &query, &permissions);
                Input::Files(task, found.await)
            }),
            Effect::GroupPaths { merge, commit, by, paths } => {
                let groups = git::group_paths(repository(), commit, by, paths);
                self.query(async move { Input::Groups(merge, groups.await) });
            }
            Effect::Combine { item, start, parts, session_id } => {
                let commit = git::combine(repository(), start, parts, session_id);
                self.query(async move { Input::Combined(item, commit.await) });
            }
            Effect::UpdateBranches(update) => {
                self.jobs.spawn(git::update_branches(repository(), update, cancel));
            }
            Effect::Land { merge, start, moves } => {
                let landed = git::land(repository(), start, moves);
                self.jobs.spawn(async move { vec![Input::Landed(merge, landed.await)] });
            }
            Effect::RunHooks(hook) => {
                let workflow = self.coordinator.state().info.name.clone();
                self.jobs.spawn(run_hooks(services, workflow, hook, cancel));
            }
            Effect::UpdateMemory { caller, model, finished } => {
                let (info, link) = (&self.coordinator.state().info, self.calls.link(caller));
                let store = self.store.store();
                self.jobs
                    .spawn(memory::update(services, store, info, model, finished, link, cancel));
            }
            Effect::CleanUp { sessions } => drop(self.jobs.spawn(clean_up(services, sessions))),
            Effect::AbortAll | Effect::Exit => {}
        }
    }

    /// Spawns a read of the repository, which a cancelled run does not wait for.
    fn query(&mut self, query: impl Future<Output = Input> + Send + 'static) {
        let query = self.cancel.clone().run_until_cancelled_owned(query);
        self.jobs.spawn(async { Vec::from_iter(query.await) });
    }

    fn write(&mut self, batch: Batch) {
        self.telemetry.iter_mut().for_each(|it| it.on_batch(&batch));
        let state = self.coordinator.state();
        let (written, events) = self.store.write(&state.info.id, batch);
        self.inputs.push(Input::Written(written));
        self.progress.show(&events, state);
        if let Some(Err(error)) = self.event_file.as_mut().map(|file| file.append(&events)) {
            self.event_file = None;
            let warning = format!("{error}; later events are in the run's store only");
            self.inputs.push(Input::Warning(warning));
        }
    }

    fn on_tick(&mut self) {
        let folder = &self.services.folder;
        match folder.take_cancel_requests() {
            Ok(requests) => self.inputs.extend(requests.into_iter().map(Input::CancelRequest)),
            Err(error) => {
                let message = format!("cannot use {}: {error}", folder.path.display());
                self.inputs.push(Input::Fault(Failure::new(FailureKind::Storage, message)));
            }
        }
        self.progress.tick(self.coordinator.state());
    }

    /// A task's panic is caught in `execute`. Any other job's panic is a bug, and propagates.
    fn on_job_done(&mut self, done: Result<Vec<Input>, JoinError>) {
        let inputs = done.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()));
        for input in inputs {
            if let Input::Finished(item, _) = &input {
                self.item_tokens.remove(item);
            }
            self.inputs.push(input);
        }
    }
}

async fn run_hooks(
    services: Arc<Services>,
    workflow: String,
    hook: RunHook,
    cancel: CancellationToken,
) -> Vec<Input> {
    let status;
    let hook_input = match hook {
        RunHook::Start { is_resume } => HookInput::RunStart { workflow: &workflow, is_resume },
        RunHook::End(ended) => {
            status = ended.to_string();
            HookInput::RunEnd { workflow: &workflow, status: &status }
        }
    };
    let fired = services.hooks.fire(hook_input, &cancel).await;
    fired.warnings.into_iter().map(Input::Warning).chain([Input::HooksRan(fired.blocked)]).collect()
}

async fn clean_up(services: Arc<Services>, sessions: Vec<String>) -> Vec<Input> {
    let mut warnings = Vec::from_iter(services.cache.trim().err().map(|error| error.to_string()));
    if let Err(error) = services.repository.drop_snapshots(&sessions).await {
        warnings.push(format!("snapshots under refs/orch stay until `orch clean`: {error}"));
    }
    warnings.into_iter().map(Input::Warning).chain([Input::CleanedUp]).collect()
}

/// Without a time, it never wakes.
async fn sleep_until(time: Option<Instant>) {
    match time {
        Some(time) => tokio::time::sleep_until(time.into()).await,
        None => std::future::pending().await,
    }
}
