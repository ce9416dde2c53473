//! The coordinator as a whole, on a made-up clock and with nothing behind its effects.

#![expect(clippy::disallowed_methods, reason = "an `Instant` has no other source")]

mod revisions;

use std::collections::VecDeque;
use std::io::ErrorKind;
use std::sync::Arc;
use std::time::{Duration, Instant};

use orch_agents::failure::{Failure, FailureKind};
use orch_base::git::{Change, CommitId};
use orch_protocol::outcome::Outcome;
use orch_workflows::{Host, Overrides, Plan, Purpose, SourceFile, Sources, compile};
use serde_json::json;

use crate::effect::{BranchMove, Effect, Input, MoveResult, Moved, Written};
use crate::state::RunState;
use crate::status::{Exit, StopSignal};
use crate::{Coordinator, Invocation, Mode};

struct Rig {
    coordinator: Coordinator,
    plan: Plan,
    now: Instant,
    /// What a resume would read.
    stored: RunState,
    is_disk_full: bool,
    /// What the `run_start` hook answers.
    block: Option<String>,
    /// Every effect so far, as text.
    log: Vec<String>,
    /// The effects that [`Self::step`] has left.
    left: Vec<Effect>,
}

fn commit(digit: char) -> CommitId {
    String::from_iter([digit; 40]).try_into().unwrap()
}

fn done(moves: Vec<BranchMove>) -> Vec<Moved> {
    moves.into_iter().map(|asked| Moved { asked, result: MoveResult::Done }).collect()
}

fn copy(state: &RunState) -> RunState {
    let mut copy = RunState::new(state.info.clone());
    (copy.items, copy.sessions) = (state.items.clone(), state.sessions.clone());
    copy.open_items = state.open_items;
    copy
}

impl Rig {
    fn new(workflow: &str) -> Self {
        Self::sampled(workflow, None)
    }

    fn sampled(workflow: &str, sample: Option<usize>) -> Self {
        let workflow = SourceFile { path: "workflow.yaml".into(), bytes: workflow.into() };
        let sources =
            Sources { workflow, user_config: None, agent_files: Vec::new(), inputs: None };
        let read = &mut |_: &str| Err(ErrorKind::NotFound.into());
        let host = Host { read, env: &|_| None, purpose: Purpose::Dispatch };
        let plan = compile(&sources, &Overrides::default(), host).unwrap();
        let info = json!({
            "id": "run", "name": "test", "created": "2030-01-01T00:00:00Z", "checkout": "/",
            "base": commit('a'), "guidance_commit": commit('a'), "has_trusted_config": false,
            "overrides": Overrides::default(), "cap": plan.budget(), "is_soft": false,
            "is_scripted": false, "findings_tasks": [], "left_out": {}, "reads_cache": false,
            "merge_branches": {}, "sample": sample,
        });
        Self::start(plan, RunState::new(serde_json::from_value(info).unwrap()), Mode::Fresh)
    }

    fn start(plan: Plan, stored: RunState, mode: Mode) -> Self {
        let seed = stored.info.revision.number.into();
        let invocation = Invocation { plan: plan.clone(), guidance: Arc::default(), mode, seed };
        let (now, (is_disk_full, block, log, left)) = (Instant::now(), Default::default());
        let coordinator = Coordinator::new(invocation, copy(&stored), now);
        Self { coordinator, plan, now, stored, is_disk_full, block, log, left }
    }

    /// Answers writes, hooks and branches at once, and names the effects that are left.
    fn step(&mut self, inputs: Vec<Input>) -> Vec<String> {
        let (first, mut pending) = (self.left.len(), VecDeque::from([inputs]));
        while let Some(inputs) = pending.pop_front() {
            for effect in self.coordinator.step(self.now, inputs) {
                self.log.push(format!("{effect:?}"));
                pending.extend(self.answer(effect).map(|input| vec![input]));
            }
        }
        let name = |effect: &Effect| match effect {
            Effect::Execute(job) => format!("execute {}", job.assignment.id),
            Effect::ReadDiffs { .. } => "read diffs".into(),
            Effect::ListFiles { .. } => "list files".into(),
            Effect::Land { .. } => "land".into(),
            effect => format!("{effect:?}"),
        };
        self.left[first..].iter().map(name).collect()
    }

    fn answer(&mut self, effect: Effect) -> Option<Input> {
        Some(match effect {
            Effect::Write(_) if self.is_disk_full => {
                Input::Written(Written::Failed(Failure::new(FailureKind::Storage, "no space")))
            }
            Effect::Write(batch) => {
                batch.changes.iter().for_each(|change| self.stored.apply(change));
                Input::Written(Written::Stored)
            }
            Effect::RunHooks(_) => Input::HooksRan(self.block.take()),
            Effect::CleanUp { .. } => Input::CleanedUp,
            Effect::UpdateBranches(update) => {
                let (reason, moved) = (update.reason, done(update.moves));
                Input::BranchesUpdated { reason, moved, delete_errors: Vec::new() }
            }
            effect => {
                self.left.push(effect);
                return None;
            }
        })
    }

    fn finish(&mut self, id: &str, failure: Option<Failure>) -> Vec<String> {
        let mut outcome = Outcome::default();
        outcome.conclusion.failure = failure;
        self.step(vec![Input::Finished(id.into(), outcome.into())])
    }

    fn exit(&self) -> Exit {
        self.coordinator.state().info.ending.as_ref().unwrap().exit
    }
}

const CHAIN: &str = "tasks: {a: {run: x}, b: {needs: a, run: x}}";

#[test]
fn a_task_starts_when_its_need_has_succeeded_and_not_after_a_failure() {
    let mut rig = Rig::new(CHAIN);
    assert_eq!(rig.step(Vec::new()), ["execute a"]);
    assert_eq!(rig.finish("a", None), ["execute b"]);
    assert_eq!(rig.finish("b", None), ["AbortAll", "Exit"]);
    assert_eq!(rig.exit(), Exit::Success);

    let mut rig = Rig::new(CHAIN);
    rig.step(Vec::new());
    assert_eq!(
        rig.finish("a", Some(Failure::new(FailureKind::CommandFailed, "red"))),
        ["AbortAll", "Exit"]
    );
    assert_eq!(rig.exit(), Exit::Failed);
}

#[test]
fn nothing_starts_before_the_result_that_allows_it_is_stored() {
    let mut rig = Rig::new(CHAIN);
    rig.step(Vec::new());
    let effects = rig.coordinator.step(rig.now, vec![Input::Finished("a".into(), Box::default())]);
    assert!(matches!(effects[..], [Effect::Write(_)]), "{effects:?}");
    assert_eq!(rig.step(vec![Input::Written(Written::Stored)]), ["execute b"]);
}

#[test]
fn a_query_that_never_returns_holds_up_neither_other_tasks_nor_the_timeout() {
    let mut rig =
        Rig::new("timeout: 1h\ntasks: {slow: {for_each: {files: '*'}, run: x}, a: {run: x}}");
    assert_eq!(rig.step(Vec::new()), ["list files", "execute a"]);
    assert!(rig.finish("a", None).is_empty());

    assert_eq!(rig.coordinator.next_wakeup(), Some(rig.now + Duration::from_secs(3600)));
    rig.now += Duration::from_secs(3600);
    assert_eq!(rig.step(Vec::new()).last().unwrap(), "Exit");
    assert_eq!(rig.exit(), Exit::Failed);
}

#[test]
fn an_item_that_waits_for_its_upstreams_diff_goes_before_a_new_one() {
    let mut rig = Rig::new(
        "{concurrency: 1, tasks: {
            a: {for_each: [x, y], run: x},
            b: {for_each: {task: a}, run: 'echo ${{ upstream.diff }}'}
        }}",
    );
    assert_eq!(rig.step(Vec::new()), ["execute a[x]"]);
    let change = Some(Change { commit: commit('b'), files: vec!["file".into()] });
    let finished = Input::Finished("a[x]".into(), Outcome { change, ..Outcome::default() }.into());
    assert_eq!(rig.step(vec![finished]), ["read diffs"]);
    let Some(Effect::ReadDiffs { reader, .. }) = rig.left.pop() else { unreachable!() };
    let diffs = Input::Diffs(reader, Ok([("a[x]".into(), "+line".into())].into()));
    assert_eq!(rig.step(vec![diffs]), ["execute b[x]"]);
}

#[test]
fn a_signal_waits_for_a_task_to_save_its_work() {
    let mut rig = Rig::new(CHAIN);
    rig.step(Vec::new());
    let effects = rig.step(vec![Input::Signal(StopSignal::Interrupt)]);
    assert!(effects.contains(&"CancelAll".into()) && !effects.contains(&"Exit".into()));
    assert_eq!(rig.finish("a", Some(Failure::cancelled())).last().unwrap(), "Exit");
    assert_eq!(rig.exit(), Exit::Interrupted);
}

#[test]
fn the_same_inputs_give_the_same_effects() {
    let run = || {
        let mut rig =
            Rig::new("concurrency: 3\ntasks: {t: {for_each: [0, 1, 2, 3, 4, 5], run: x}}");
        rig.step(Vec::new());
        for item in [2, 0, 3, 1, 5, 4] {
            rig.now += Duration::from_secs(1);
            rig.finish(&format!("t[{item}]"), None);
        }
        assert_eq!(rig.exit(), Exit::Success);
        rig.log
    };
    assert_eq!(run(), run());
}
