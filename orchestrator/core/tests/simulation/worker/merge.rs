//! A model of a merge: it applies each source, pays for its conflict, or rejects it.

use orch_agents::failure::{Failure, FailureKind};
use orch_core::status::Status;
use orch_protocol::assignment::{Assignment, MergeSpec};
use orch_protocol::merge::{BUILDS_ON, Group, MergeOutput, MergedBranch, Rejection, Source};
use orch_protocol::outcome::{Conclusion, Outcome};
use serde_json::json;

use super::transcript::{Progress, Tool};
use super::{Next, check_of};
use crate::coverage::Rare;
use crate::git::{Flaw, Git, Patch};
use crate::world::World;

pub(super) fn next(
    world: &mut World,
    assignment: &Assignment,
    spec: &MergeSpec,
    progress: &Progress,
) -> Next {
    match spec.resolver.as_ref().zip(next_conflict(&world.git, spec, progress)) {
        Some((resolver, _)) => Next::Ask(resolver.model.clone()),
        None => Next::Finish(merge(world, assignment, &spec.groups, progress, None)),
    }
}

pub(super) fn reply(world: &mut World, spec: &MergeSpec, progress: &Progress) -> Vec<Tool> {
    world.coverage.reach(Rare::Resolved);
    Vec::from_iter(next_conflict(&world.git, spec, progress).map(Tool::Resolve))
}

/// Without money it merges all that needs none. Otherwise it has got no further than one group.
pub(super) fn stopped(
    world: &mut World,
    assignment: &Assignment,
    spec: &MergeSpec,
    progress: &Progress,
    failure: Failure,
) -> Outcome {
    let done = match Status::of(failure.kind) {
        Status::Unfunded => spec.groups.len(),
        _ => spec.groups.len().saturating_sub(1).min(1),
    };
    merge(world, assignment, &spec.groups[..done], progress, Some(failure))
}

fn next_conflict(git: &Git, spec: &MergeSpec, progress: &Progress) -> Option<Patch> {
    spec.groups.iter().flat_map(|it| &it.sources).find_map(|it| conflict(git, it, progress))
}

fn conflict(git: &Git, source: &Source, progress: &Progress) -> Option<Patch> {
    let patch = git.get(&source.commit).patch.filter(|_| source.start != source.commit);
    patch.filter(|it| it.flaw == Some(Flaw::Conflict) && !progress.resolved.contains(it))
}

fn merge(
    world: &mut World,
    assignment: &Assignment,
    groups: &[Group],
    progress: &Progress,
    stop: Option<Failure>,
) -> Outcome {
    let (git, mut output) = (&mut world.git, MergeOutput::default());
    let breaks = check_of(assignment).map(Flaw::Merged);
    for Group { branch, sources } in groups {
        let (mut merged, mut patches, mut left_out) = (Vec::new(), Vec::new(), Vec::new());
        for source in sources {
            let own = git.get(&source.commit).patch.filter(|_| source.start != source.commit);
            let reason = if source.builds_on().any(|it| left_out.contains(&it)) {
                BUILDS_ON
            } else if conflict(git, source, progress).is_some() {
                "it conflicts"
            } else if breaks.is_some() && own.and_then(|it| it.flaw) == breaks {
                "it fails `verify`"
            } else {
                merged.push(source.id.clone());
                patches.extend(git.delta(&source.start, &source.commit));
                continue;
            };
            left_out.push(&source.commit);
            output.rejected.push(Rejection { id: source.id.clone(), reason: reason.into() });
        }
        if !merged.is_empty() {
            let taken = sources.iter().filter(|it| merged.contains(&it.id));
            let trailers = taken.filter_map(|it| it.change_id.clone()).collect();
            let commit = git.apply(&assignment.start, patches, trailers);
            output.branches.push(MergedBranch { branch: branch.clone(), commit, merged });
        }
    }
    world.coverage.reach_if(!output.rejected.is_empty(), Rare::Rejected);
    let rejection = output.rejected.first().map(|it| format!("it rejected {}", it.id));
    let failure = stop.or(rejection.map(|message| Failure::new(FailureKind::Merge, message)));
    let conclusion = Conclusion { failure, output: Some(json!(output)), ..Conclusion::default() };
    Outcome { conclusion, ..Outcome::default() }
}
