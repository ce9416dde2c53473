//! The coordinator as a whole, on a made-up clock and with nothing behind its effects.

#![expect(clippy::disallowed_methods, reason = "an `Instant` has no other source")]

use std::collections::VecDeque;
use std::io::ErrorKind;
use std::sync::Arc;
use std::time::{Duration, Instant};

use orch_agents::failure::{Failure, FailureKind};
use orch_base::git::{Change, CommitId};
use orch_protocol::outcome::Outcome;
use orch_workflows::{Host, Overrides, Purpose, SourceFile, Sources, compile};
use serde_json::json;

use crate::effect::{Effect, Input, Reader, Written};
use crate::state::RunState;
use crate::status::{Exit, StopSignal};
use crate::{Coordinator, Invocation, Mode};

struct Rig {
    coordinator: Coordinator,
    now: Instant,
    /// Every effect so far, as text.
    log: Vec<String>,
    /// Who last asked for diffs.
    reader: Option<Reader>,
}

impl Rig {
    fn new(workflow: &str) -> Self {
        let workflow = SourceFile { path: "workflow.yaml".into(), bytes: workflow.into() };
        let sources =
            Sources { workflow, user_config: None, agent_files: Vec::new(), inputs: None };
        let read = &mut |_: &str| Err(ErrorKind::NotFound.into());
        let host = Host { read, env: &|_| None, purpose: Purpose::Run };
        let plan = compile(&sources, &Overrides::default(), host).unwrap();
        let commit = "a".repeat(40);
        let info = json!({
            "id": "run", "name": "test", "created": "2030-01-01T00:00:00Z", "checkout": "/",
            "base": commit, "guidance_commit": commit, "has_trusted_config": false,
            "overrides": Overrides::default(), "cap": plan.budget(), "is_soft": false,
            "is_scripted": false, "findings_tasks": [], "left_out": {}, "reads_cache": false,
            "merge_branches": {},
        });
        let state = RunState::new(serde_json::from_value(info).unwrap());
        let mode = Mode::Fresh;
        let (invocation, now) =
            (Invocation { plan, guidance: Arc::default(), mode, seed: 1 }, Instant::now());
        Self {
            coordinator: Coordinator::new(invocation, state, now),
            now,
            log: Vec::new(),
            reader: None,
        }
    }

    /// Answers writes, hooks and branches at once, and names the effects that are left.
    fn step(&mut self, inputs: Vec<Input>) -> Vec<String> {
        let (mut left, mut pending) = (Vec::new(), VecDeque::from([inputs]));
        while let Some(inputs) = pending.pop_front() {
            for effect in self.coordinator.step(self.now, inputs) {
                self.log.push(format!("{effect:?}"));
                match effect {
                    Effect::Write(_) => pending.push_back(vec![Input::Written(Written::Stored)]),
                    Effect::RunHooks(_) => pending.push_back(vec![Input::HooksRan(None)]),
                    Effect::CleanUp { .. } => pending.push_back(vec![Input::CleanedUp]),
                    Effect::UpdateBranches(update) => {
                        pending.push_back(vec![Input::BranchesUpdated {
                            reason: update.reason,
                            moved: Vec::new(),
                            delete_errors: Vec::new(),
                        }])
                    }
                    Effect::Execute(job) => left.push(format!("execute {}", job.assignment.id)),
                    Effect::ReadDiffs { reader, .. } => {
                        left.push("read diffs".into());
                        self.reader = Some(reader);
                    }
                    Effect::ListFiles { .. } => left.push("list files".into()),
                    effect => left.push(format!("{effect:?}")),
                }
            }
        }
        left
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
    let commit = CommitId::try_from("b".repeat(40)).unwrap();
    let change = Some(Change { commit, files: vec!["file".into()] });
    let finished = Input::Finished("a[x]".into(), Outcome { change, ..Outcome::default() }.into());
    assert_eq!(rig.step(vec![finished]), ["read diffs"]);
    let diffs = Input::Diffs(rig.reader.unwrap(), Ok([("a[x]".into(), "+line".into())].into()));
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
