//! What `orch retry`, `--onto` and a resume keep, after an invocation that went wrong.

use std::collections::HashSet;

use orch_protocol::merge::{MergeOutput, MergedBranch};

use super::*;
use crate::effect::Landed;
use crate::revise::{self, Retry};

const AGENT: &str = "{model: anthropic/claude-haiku-5-5, tasks: {a: {prompt: Work}}}";
const MERGE: &str = "{model: anthropic/claude-haiku-5-5, tasks: {
    a: {prompt: Work}, land: {merge: a, branch: result}
}}";

impl Rig {
    fn resumed(self) -> Self {
        Self::start(self.plan, self.stored, Mode::Resume { retry_failed: false })
    }

    fn revised(mut self, retry: &Retry) -> Self {
        let mut info = self.stored.info.clone();
        revise::begin(&self.stored, &mut info);
        revise::retry(&self.stored, &self.plan, retry).iter().for_each(|it| self.stored.apply(it));
        self.stored.info = info;
        self.resumed()
    }

    fn retried(self) -> Self {
        self.revised(&Retry { redoes_failed: true, ..Retry::default() })
    }

    fn noted(self, note: &str) -> Self {
        self.revised(&Retry { items: [("a".into(), Some(note.into()))].into(), ..Retry::default() })
    }

    fn blocked(self) -> Self {
        let mut rig = Self { block: Some("not today".into()), ..self.resumed() };
        rig.step(Vec::new());
        assert_eq!(rig.exit(), Exit::Failed);
        rig
    }

    /// Starts `a`, and returns what a fresh conversation would be told.
    fn told(&mut self) -> String {
        assert_eq!(self.step(Vec::new()), ["execute a"]);
        let Some(Effect::Execute(job)) = self.left.pop() else { unreachable!() };
        job.assignment.revision.and_then(|it| it.redo).unwrap_or_default()
    }

    /// Runs `a`, and then the merge up to the move of its branch.
    fn merge(&mut self, item: char, result: char) -> Vec<String> {
        self.step(Vec::new());
        let change = Some(Change { commit: commit(item), files: vec!["file".into()] });
        self.step(vec![Input::Finished(
            "a".into(),
            Outcome { change, ..Outcome::default() }.into(),
        )]);
        self.step(vec![merged(result)])
    }

    fn landed(&mut self) -> Input {
        let Some(Effect::Land { merge, moves, .. }) = self.left.pop() else { unreachable!() };
        Input::Landed(merge, Ok(Landed { moved: done(moves), files: Vec::new() }))
    }
}

fn merged(result: char) -> Input {
    let branch =
        MergedBranch { branch: "result".into(), commit: commit(result), merged: vec!["a".into()] };
    let mut outcome = Outcome::default();
    outcome.conclusion.output =
        Some(json!(MergeOutput { branches: vec![branch], ..Default::default() }));
    Input::Finished("land".into(), outcome.into())
}

#[test]
fn a_retry_keeps_finished_work_after_a_hook_has_blocked_the_run() {
    let mut rig = Rig::new(AGENT);
    rig.step(Vec::new());
    rig.finish("a", None);
    let mut rig = rig.blocked().retried();
    assert_eq!(rig.step(Vec::new()), ["AbortAll", "Exit"]);
    assert_eq!(rig.exit(), Exit::Success);
}

#[test]
fn a_retry_redoes_a_failure_that_the_last_invocation_did_not_reach() {
    let mut rig = Rig::new(AGENT);
    rig.step(Vec::new());
    rig.finish("a", Some(Failure::new(FailureKind::Blocked, "stuck")));
    let mut rig = rig.resumed();
    rig.step(vec![Input::Signal(StopSignal::Interrupt)]);
    assert_eq!(rig.exit(), Exit::Interrupted);
    assert_eq!(rig.retried().step(Vec::new()), ["execute a"]);
}

#[test]
fn a_retry_stays_within_the_sample_after_a_failure_that_began_no_item() {
    let mut rig = Rig::sampled("tasks: {t: {for_each: [x, y, z], run: x}}", Some(1));
    assert_eq!(rig.step(Vec::new()), ["execute t[x]"]);
    rig.finish("t[x]", None);
    let mut rig = rig.blocked().retried();
    assert_eq!(rig.step(Vec::new()), ["AbortAll", "Exit"]);
    assert_eq!(rig.exit(), Exit::Unfunded);
}

#[test]
fn a_note_holds_until_its_item_has_succeeded() {
    let mut rig = Rig::new(AGENT);
    rig.step(Vec::new());
    rig.finish("a", None);
    let mut rig = rig.noted("First.");
    assert_eq!(rig.told(), "First.");
    rig.finish("a", Some(Failure::new(FailureKind::Budget, "no money")));

    let mut rig = rig.noted("Second.");
    assert_eq!(rig.told(), "First.\n\nSecond.");
    rig.finish("a", Some(Failure::new(FailureKind::Blocked, "stuck")));

    let mut rig = rig.retried();
    assert_eq!(rig.told(), "First.\n\nSecond.");
    rig.finish("a", None);
    assert_eq!(rig.noted("Third.").told(), "Third.");
}

#[test]
fn an_item_that_has_landed_is_not_done_while_it_is_being_redone() {
    let mut rig = Rig::new(MERGE);
    rig.merge('b', 'c');
    let landed = rig.landed();
    rig.step(vec![landed]);
    let mut info = rig.stored.info.clone();
    let changes = revise::move_onto(&rig.stored, &mut info, commit('d'), &HashSet::from(["a"]));
    changes.iter().for_each(|change| rig.stored.apply(change));
    rig.stored.info = info;

    let mut killed = rig.noted("Once more.");
    assert_eq!(killed.told(), "Once more.");
    assert_eq!(killed.retried().told(), "Once more.");
}

#[test]
fn a_merge_knows_its_branch_after_a_crash_between_the_move_and_its_record() {
    let mut killed = Rig::new(MERGE);
    assert_eq!(killed.merge('b', 'c'), ["land"]);

    let mut rig = killed.noted("Once more.");
    assert_eq!(rig.merge('d', 'e'), ["land"]);
    let Some(Effect::Land { moves, .. }) = rig.left.pop() else { unreachable!() };
    assert_eq!((&*moves[0].branch, &moves[0].left_at), ("result", &Some(commit('c'))));
}

#[test]
fn a_merge_whose_result_cannot_be_stored_does_not_take_its_branch() {
    let mut rig = Rig::new(MERGE);
    rig.step(Vec::new());
    let change = Some(Change { commit: commit('b'), files: vec!["file".into()] });
    rig.step(vec![Input::Finished("a".into(), Outcome { change, ..Outcome::default() }.into())]);
    rig.is_disk_full = true;
    assert!(!rig.step(vec![merged('c')]).contains(&"land".into()));
    assert_eq!(rig.exit(), Exit::Failed);
}

#[test]
fn no_branch_is_deleted_unless_the_store_knows_where_its_work_went() {
    let deletes = |is_disk_full| {
        let mut rig = Rig::new(MERGE);
        rig.merge('b', 'c');
        let landed = rig.landed();
        rig.is_disk_full = is_disk_full;
        rig.step(vec![landed]);
        rig.log.iter().any(|effect| effect.contains(r#"deletions: [("orch/run/a""#))
    };
    assert_eq!([false, true].map(deletes), [true, false]);
}
