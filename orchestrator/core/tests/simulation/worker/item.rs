//! A model of an agent or a command: its turns, its attempts, and what a revision asks of it.

use std::time::Duration;

use orch_agents::failure::{Failure, FailureKind};
use orch_base::git::Change;
use orch_protocol::assignment::{Assignment, SessionSpec};
use orch_protocol::link::{Delegate, Spawn};
use orch_protocol::outcome::{Activity, Conclusion, Outcome};
use orch_protocol::revision::Revision;

use super::transcript::{Progress, Step, Tool};
use super::{Next, check_of};
use crate::choices::Topic;
use crate::coverage::Rare;
use crate::git::{Flaw, Patch};
use crate::workflow::HOPELESS;
use crate::world::World;

pub(super) fn next(
    world: &mut World,
    assignment: &Assignment,
    spec: &SessionSpec,
    progress: &Progress,
) -> Next {
    let revision = assignment.revision.as_deref();
    if let Some(next) = revision.and_then(|it| revise(world, assignment, it, progress)) {
        return next;
    }
    let (first, last) = (progress.children.first().cloned(), progress.children.last().cloned());
    let failure = match progress.pending.front() {
        Some(Tool::Spawn { call, continues }) => {
            let (call, start) = (call.to_string(), assignment.start.clone());
            let (agent, resume) = (spec.delegates[0].name.clone(), first.filter(|_| *continues));
            return Next::Delegate(Delegate::Spawn(Spawn {
                call,
                agent,
                prompt: "Look".into(),
                start,
                resume,
            }));
        }
        Some(Tool::Wait { seconds }) => {
            let (ids, at_most) = (progress.children.clone(), Duration::from_secs(*seconds));
            return Next::Delegate(Delegate::Wait { ids, at_most });
        }
        Some(Tool::Cancel) => {
            return Next::Delegate(last.map_or(Delegate::Report, |id| Delegate::Cancel { id }));
        }
        Some(Tool::GiveUp) => Some(Failure::new(FailureKind::Blocked, "it cannot be done")),
        Some(Tool::Submit) if progress.submissions > spec.follow_ups.len() => {
            verify(assignment, progress.patch)
        }
        _ => {
            let rung = (progress.failed_attempts as usize).min(spec.ladder.len());
            world.coverage.reach_if(rung > 0, Rare::Escalated);
            world.coverage.reach_if(!spec.follow_ups.is_empty(), Rare::ChildContinued);
            return Next::Ask(
                rung.checked_sub(1).map_or(&spec.model, |it| &spec.ladder[it]).clone(),
            );
        }
    };
    let may_retry = progress.failed_attempts + 1 < assignment.checks.attempts;
    if may_retry && failure.as_ref().is_some_and(|it| it.kind == FailureKind::Verify) {
        return Next::Record(vec![Step::AttemptFailed]);
    }
    let summary = Some(format!("Done in {} turns", progress.replies));
    let conclusion =
        Conclusion { failure, summary, activity: activity(progress), ..Conclusion::default() };
    Next::Finish(commit(world, assignment, progress.patch, conclusion))
}

/// Carries the files onto the new start, and checks an earlier result. `None` once an agent is due.
fn revise(
    world: &mut World,
    assignment: &Assignment,
    revision: &Revision,
    progress: &Progress,
) -> Option<Next> {
    let (number, start) = (revision.number, assignment.start.clone());
    let is_redone = progress.redone.is_some_and(|it| it >= revision.since);
    let unchecked = revision.result.clone().filter(|_| !is_redone);
    let redo = Step::Redo { number, told: revision.redo.clone().unwrap_or_default() };
    if progress.revised.as_ref().is_some_and(|(it, _)| *it == number) {
        let result = Conclusion { activity: activity(progress), ..unchecked? };
        if let failure @ Some(_) = verify(assignment, progress.patch) {
            if revision.last_failure.is_some() {
                let result = Conclusion { failure, ..result };
                return Some(Next::Finish(commit(world, assignment, progress.patch, result)));
            }
            world.coverage.reach(Rare::HandedBack);
            return Some(Next::Record(vec![redo]));
        }
        world.coverage.reach(Rare::Rechecked);
        return Some(Next::Finish(commit(world, assignment, progress.patch, result)));
    }
    world.coverage.reach_if(revision.since < number, Rare::RevisedTwice);
    let from = progress.revised.as_ref().map_or(&revision.first_start, |(_, start)| start);
    let moved = progress.patch.filter(|_| *from != start);
    let has_landed = moved.is_some_and(|patch| world.git.has(&start, patch));
    if let Some(result) = unchecked.clone().filter(|_| has_landed && revision.has_passed) {
        let conclusion = Conclusion { has_landed, ..result };
        return Some(Next::Finish(Outcome { conclusion, ..Outcome::default() }));
    }
    let conflicts = moved.is_some() && !has_landed && world.choices.fault(Topic::Git, 10);
    world.coverage.reach_if(conflicts, Rare::CarryConflict);
    if let Some(result) = unchecked.clone().filter(|_| conflicts && revision.last_failure.is_some())
    {
        let conclusion = Conclusion { failure: revision.last_failure.clone(), ..result };
        return Some(Next::Finish(Outcome { conclusion, ..Outcome::default() }));
    }
    let patch = progress.patch.filter(|_| !has_landed && !conflicts);
    let is_asked = unchecked.is_none() && revision.redo.is_some() && !is_redone;
    let redo = (is_asked || conflicts).then_some(redo);
    Some(Next::Record([Step::Revised { number, start, patch }].into_iter().chain(redo).collect()))
}

/// What the model says: its edit, and its other calls.
pub(super) fn reply(
    world: &mut World,
    spec: &SessionSpec,
    progress: &Progress,
) -> (Option<Patch>, Vec<Tool>) {
    let edit = spec.tier.keeps_changes().then(|| edit(world)).flatten();
    let choices = &mut world.choices;
    if spec.prompt.starts_with(HOPELESS) && !choices.is_calm || choices.fault(Topic::Agent, 25) {
        return (edit, vec![Tool::GiveUp]);
    }
    let mut tools = Vec::new();
    if !spec.delegates.is_empty() && progress.children.len() < 3 && !choices.one_in(Topic::Agent, 4)
    {
        for call in progress.replies * 2..=progress.replies * 2 + choices.below(Topic::Agent, 2) {
            tools.push(Tool::Spawn { call, continues: choices.one_in(Topic::Agent, 3) });
        }
        let [long, short] = [600, 0].map(|seconds| Some(Tool::Wait { seconds }));
        tools.extend(
            choices.pick(Topic::Agent, &[long.clone(), long, short, Some(Tool::Cancel), None]),
        );
    }
    tools.extend((!choices.one_in(Topic::Agent, 4)).then_some(Tool::Submit));
    (edit, tools)
}

fn edit(world: &mut World) -> Option<Patch> {
    use Flaw::{Alone, Conflict, Merged};
    let (choices, flaws) = (
        &mut world.choices,
        [Alone(0), Alone(0), Alone(1), Merged(0), Merged(1), Conflict, Conflict],
    );
    let flaw = choices.fault(Topic::Agent, 3).then(|| choices.pick(Topic::Agent, &flaws));
    (!choices.fault(Topic::Agent, 15)).then(|| world.git.new_patch(flaw))
}

pub(super) fn next_of_command(
    world: &mut World,
    assignment: &Assignment,
    progress: &Progress,
) -> Next {
    if !progress.has_started {
        return Next::Record(vec![Step::CommandStarted]);
    }
    let patch = edit(world);
    let has_failed = world.choices.fault(Topic::Agent, 12);
    let failure = has_failed.then(|| Failure::new(FailureKind::CommandFailed, "it exited with 1"));
    let conclusion =
        Conclusion { failure: failure.or(verify(assignment, patch)), ..Conclusion::default() };
    Next::Finish(commit(world, assignment, patch, conclusion))
}

pub(super) fn stopped(
    world: &mut World,
    assignment: &Assignment,
    progress: &Progress,
    failure: Failure,
) -> Outcome {
    // It has no worktree before its revision is recorded, or if that could not be made.
    let revised = progress.revised.as_ref().map(|(number, _)| *number);
    let has_files = assignment.revision.as_ref().is_none_or(|it| Some(it.number) == revised)
        && failure.kind != FailureKind::Workspace;
    let conclusion = Conclusion { activity: activity(progress), ..failure.into() };
    commit(world, assignment, progress.patch.filter(|_| has_files), conclusion)
}

fn verify(assignment: &Assignment, patch: Option<Patch>) -> Option<Failure> {
    let fails = patch?.flaw? == Flaw::Alone(check_of(assignment)?);
    fails.then(|| Failure::new(FailureKind::Verify, "`verify` failed"))
}

fn activity(progress: &Progress) -> Activity {
    Activity { turns: progress.replies, ..Activity::default() }
}

fn commit(
    world: &mut World,
    assignment: &Assignment,
    patch: Option<Patch>,
    conclusion: Conclusion,
) -> Outcome {
    let change = patch.map(|patch| Change {
        commit: world.git.commit(&assignment.start, patch),
        files: vec![format!("folder{}", patch.id % 2)],
    });
    Outcome { conclusion, change, trace: None }
}
