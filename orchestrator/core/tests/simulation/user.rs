//! The person or the nightly job: runs the workflow, then resumes, edits, retries and moves it.
//!
//! This takes the place of the command line. It prepares each invocation with the same calls to
//! [`revise`] and [`nights`]. At the end the faults stop, and the run must then succeed.

use std::collections::HashSet;
use std::sync::Arc;

use orch_agents::money::Ticks;
use orch_agents::usage::Cap;
use orch_core::nights::nights;
use orch_core::revise::{self, Retry};
use orch_core::state::{Change, RunInfo, RunState};
use orch_core::status::{Exit, Status};
use orch_core::{Coordinator, Invocation, Mode};
use orch_workflows::{Overrides, Plan};
use serde_json::json;

use crate::choices::Topic;
use crate::event_loop::EventLoop;
use crate::invariants::{self, Invariant, ensure};
use crate::workflow::NAMED_BRANCH;
use crate::world::World;

const TOPIC: Topic = Topic::User;
const CENT: u64 = 100_000_000;
/// Each retry can uncover a flaw at the next merge, or with the next `verify`.
const RETRIES: usize = 6;

/// A stored run that is about to go on.
struct Reopened {
    state: RunState,
    info: RunInfo,
    changes: Vec<Change>,
}

pub(crate) fn act(world: &mut World) {
    let mut plan = compile(world);
    let mut exit = run(world, &plan);
    for _ in 0..world.choices.below(TOPIC, 4) {
        exit = go_on(world, &mut plan);
    }

    world.trace(format_args!("The faults stop."));
    world.choices.is_calm = true;
    free_branches(world);
    for round in 0..RETRIES {
        if exit == Some(Exit::Success) {
            break;
        }
        let mut run = Reopened::open(world);
        (run.info.cap, run.info.sample) = (Cap::default(), None);
        if round > 0 || exit == Some(Exit::Failed) {
            let before = world.workflow.clone();
            world.workflow.lift_limits();
            if world.workflow != before {
                plan = compile(world);
            }
            run.retry(world, &plan, &Retry { redoes_failed: true, ..Retry::default() });
        }
        exit = run.invoke(world, &plan, false);
    }
    ensure!(exit == Some(Exit::Success), Invariant::Ends, "no retry gets beyond {exit:?}");
    // An allowed failure that came before its session is tried again by any resume.
    let state = world.store.state();
    let mut failed = state.items.values().filter(|it| it.status == Status::Failed);
    let is_final = failed.all(|item| {
        let outcome = state.session_of(item).and_then(|it| it.outcome.as_ref());
        outcome.is_some_and(|it| it.conclusion.failure == item.error)
    });
    if world.choices.one_in(TOPIC, 4) && plan.timeout().is_none() && is_final {
        let exit = Reopened::open(world).invoke(world, &plan, false);
        ensure!(
            exit == Some(Exit::Success),
            Invariant::Ends,
            "a resume turns success into {exit:?}"
        );
    }
}

fn compile(world: &mut World) -> Plan {
    let workflow = world.workflow.clone();
    world.trace(format_args!(
        "The workflow is:\n{}",
        std::fmt::from_fn(|f| f.write_str(&workflow.text()))
    ));
    workflow.compile()
}

fn run(world: &mut World, plan: &Plan) -> Option<Exit> {
    let base = &world.git.base;
    let info = json!({
        "id": "run", "name": "test", "created": "2030-01-01T00:00:00Z", "checkout": "/",
        "base": base, "guidance_commit": base, "has_trusted_config": false,
        "overrides": Overrides::default(), "cap": plan.budget(), "is_soft": false,
        "is_scripted": false, "findings_tasks": [], "left_out": {}, "reads_cache": false,
        "merge_branches": {}, "sample": world.choices.one_in(TOPIC, 10).then_some(1),
    });
    let mut info: RunInfo = serde_json::from_value(info).unwrap();
    limit_night(world, &mut info);
    world.store.write(Change::Info(info.clone().into()));
    invoke(world, plan, RunState::new(info), Mode::Fresh)
}

fn go_on(world: &mut World, plan: &mut Plan) -> Option<Exit> {
    let mut run = Reopened::open(world);
    if world.choices.one_in(TOPIC, 2) {
        // The new total may be less than what is spent.
        let percent = world.choices.pick(TOPIC, &[200, 130, 400, 70]);
        let Cap { usd, tokens } = &mut run.info.cap;
        *usd = usd.map(|it| Ticks::new(it.get() * percent / 100));
        *tokens = tokens.map(|it| it * percent / 100);
    }
    limit_night(world, &mut run.info);
    if world.choices.fault(Topic::Git, 12) {
        take_branch(world);
    }
    if world.choices.one_in(TOPIC, 3) {
        run.move_base(world);
    }
    if !world.choices.one_in(TOPIC, 2) {
        run.info.sample = None;
        let retry_failed = world.choices.one_in(TOPIC, 3);
        return run.invoke(world, plan, retry_failed);
    }
    if world.choices.one_in(TOPIC, 2) {
        world.workflow.edit(&mut world.choices);
        *plan = compile(world);
    }
    let mut retry = Retry { redoes_failed: !world.choices.one_in(TOPIC, 3), ..Retry::default() };
    let items = run.state.ordered_items().into_iter().filter(|it| it.parent.is_none());
    if let Some(item) = world.choices.any(TOPIC, items).filter(|_| world.choices.one_in(TOPIC, 2)) {
        let note = format!("Note {}.", run.info.revision.number);
        retry.items.insert(item.id.clone(), world.choices.one_in(TOPIC, 2).then_some(note));
    }
    run.retry(world, plan, &retry);
    run.invoke(world, plan, false)
}

fn limit_night(world: &mut World, info: &mut RunInfo) {
    let cents = world.choices.pick(TOPIC, &[None, None, None, Some(6), Some(15)]);
    info.nights.cap = cents.filter(|_| info.cap.usd.is_some()).map(|it| Ticks::new(it * CENT));
}

/// Someone creates the branch that a merge asks for.
fn take_branch(world: &mut World) {
    for task in world.workflow.tasks.iter().filter(|it| !it.sources().is_empty()) {
        let name = format!("{NAMED_BRANCH}{}", task.name);
        let root = world.git.root();
        world.git.branches.entry(name).or_insert(root);
    }
    world.trace(format_args!("The branches that merges name are taken."));
}

/// Does what the error of a displaced merge asks for.
fn free_branches(world: &mut World) {
    let root = world.git.root();
    world.git.branches.retain(|_, commit| *commit != root);
}

impl Reopened {
    fn open(world: &World) -> Self {
        let state = world.store.state();
        let mut info = state.info.clone();
        (info.nights.earlier, info.nights.began) = (nights(&state), Some(info.created));
        info.nights.cap = None;
        Self { state, info, changes: Vec::new() }
    }

    fn change(&mut self, changes: Vec<Change>) {
        changes.iter().for_each(|change| self.state.apply(change));
        self.changes.extend(changes);
    }

    /// The main branch moves on, and may take in a merge's branch, with or without its trailers.
    fn move_base(&mut self, world: &mut World) {
        let (choices, git) = (&mut world.choices, &mut world.git);
        let made = self
            .info
            .merge_branches
            .iter()
            .filter(|(name, (_, at))| git.branches.get(*name) == Some(at));
        let taken = choices.any(TOPIC, made).filter(|_| !choices.one_in(TOPIC, 3));
        let mut taken = taken.map(|(_, (_, commit))| git.get(commit).clone()).unwrap_or_default();
        taken.tree.insert(git.new_patch(None));
        git.base = git.apply(&git.base.clone(), taken.tree, Vec::new());
        let keeps_trailers = !choices.one_in(TOPIC, 3);
        let trailers = taken.trailers.iter().filter(|_| keeps_trailers);
        let landed: HashSet<_> = trailers.map(|it| &**it).collect();
        let folder = format!("p{}", choices.below(TOPIC, 4));
        match choices.below(TOPIC, 4) {
            2 => *git.folders.entry(folder.clone()).or_default() += 1,
            3 => drop(git.folders.remove(&folder)),
            _ => {}
        }
        revise::begin(&self.state, &mut self.info);
        let changes = revise::move_onto(&self.state, &mut self.info, git.base.clone(), &landed);
        self.change(changes);
        let (base, folders) = (git.base.clone(), git.folders.clone());
        world.trace(format_args!(
            "--onto {}, with {folders:?} and {:?}, trailers: {keeps_trailers}",
            base.short(),
            taken.trailers
        ));
        world.work.on_revision(&self.state, &Retry::default());
    }

    fn retry(&mut self, world: &mut World, plan: &Plan, retry: &Retry) {
        world.trace(format_args!("{retry:?}"));
        world.work.on_revision(&self.state, retry);
        revise::begin(&self.state, &mut self.info);
        self.change(revise::retry(&self.state, plan, retry));
    }

    fn invoke(self, world: &mut World, plan: &Plan, retry_failed: bool) -> Option<Exit> {
        let Self { mut state, info, changes } = self;
        if info.revision.number != state.info.revision.number {
            changes.into_iter().for_each(|change| world.store.write(change));
            world.store.write(Change::Info(RunInfo { ending: None, ..info.clone() }.into()));
        }
        state.info = info;
        invoke(world, plan, state, Mode::Resume { retry_failed })
    }
}

/// `None` if it crashes.
fn invoke(world: &mut World, plan: &Plan, state: RunState, mode: Mode) -> Option<Exit> {
    let (has_queue, RunInfo { cap, nights, .. }) = (world.choices.one_in(TOPIC, 4), &state.info);
    world.trace(format_args!(
        "== {mode:?} under {cap}, nightly: {:?}, queue: {has_queue}",
        nights.cap
    ));
    invariants::on_invoke(world, &state, mode);
    world.coverage.invocations += 1;
    let (plan, seed) = (plan.clone(), world.coverage.invocations);
    let invocation = Invocation { plan, guidance: Arc::default(), mode, seed };
    let coordinator = Coordinator::new(invocation, state, world.now);
    let exit = EventLoop::new(world, coordinator, has_queue).run().ok();
    world.trace(format_args!("== {}", exit.map_or("A crash".into(), |it| format!("{it:?}"))));
    exit
}
