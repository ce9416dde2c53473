//! Plans a merge. The worker does the merging.

mod groups;
mod sources;

use orch_agents::failure::Failure;
use orch_base::git::{CommitId, branch_component};
use orch_protocol::merge::{Group, Source};
use orch_workflows::{Kind, Rendered};

use crate::effect::{Effect, PathGroups};
use crate::run::Run;
use crate::scheduler::ItemKey;

pub(crate) enum Planned {
    /// The commit that the merge builds on, and its branches.
    Ready(CommitId, Vec<Group>),
    /// Planning must wait for this effect, which groups the changed paths.
    Needs(Box<Effect>),
}

pub(crate) fn plan(
    run: &Run,
    key: ItemKey,
    rendered: &Rendered,
    names: Option<&PathGroups>,
) -> Result<Planned, Failure> {
    let (start, sources) = sources::select(run, key, rendered)?;
    let default =
        || format!("orch/{}/{}", run.state().info.id, branch_component(&run.item(key).id));
    let branch = rendered.branch.clone().unwrap_or_else(default);
    let (group_by, batch_size) = match run.task(key.task).kind {
        Kind::Merge { group_by, batch_size, .. } => (group_by, batch_size),
        _ => (None, None),
    };
    let groups = match (group_by, batch_size, names) {
        _ if sources.is_empty() => Vec::new(),
        (None, None, _) => vec![Group { branch, sources }],
        (Some(by), _, None) => {
            let paths = sources.iter().filter_map(|source| first_path(run, source));
            let paths = paths.map(str::to_owned).collect();
            return Ok(Planned::Needs(Box::new(Effect::GroupPaths {
                merge: key,
                commit: start,
                by,
                paths,
            })));
        }
        _ => {
            let earlier = run.state().info.revision.branches.get(&run.item(key).id);
            let earlier = earlier.filter(|_| batch_size.is_some());
            groups::divide(&branch, sources, batch_size, earlier, |it| {
                names?.get(first_path(run, it)?)
            })
        }
    };
    Ok(Planned::Ready(start, groups))
}

fn first_path<'a>(run: &'a Run, source: &Source) -> Option<&'a str> {
    let commits = run.lineage.ancestors(&source.commit).take_while(|it| **it != source.start);
    let makers = commits.filter_map(|commit| run.lineage.maker_of(commit));
    let outcomes =
        makers.filter_map(|item| run.state().session_of(run.item(item))?.outcome.as_ref());
    outcomes.filter_map(|outcome| outcome.change.as_ref()?.files.first()).min().map(String::as_str)
}
