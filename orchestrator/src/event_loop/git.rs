//! The coordinator's effects on the repository.

use futures_util::future::join_all;
use orch_agents::failure::{Failure, FailureKind};
use orch_agents::permission::Permissions;
use orch_agents::settings::GroupBy;
use orch_base::git::CommitId;
use orch_core::effect::{
    BranchMove, BranchUpdate, Diffs, Input, ItemChange, Landed, MoveResult, Moved, PathGroups,
};
use orch_git::merge::{Merged, Patch, Series};
use orch_git::{Repository, blocking};
use orch_protocol::merge::Source;
use orch_tools::permissions;
use tokio_util::sync::CancellationToken;

use crate::fan_out::Grouping;

pub(super) async fn diffs(
    repository: Repository,
    changes: Vec<ItemChange>,
    permissions: Permissions,
) -> Result<Diffs, Failure> {
    let mut diffs = Diffs::new();
    for ItemChange { item, start, change } in changes {
        let is_hidden = |path: &String| permissions::hides(&permissions, path);
        let (hidden, shown): (Vec<_>, Vec<_>) = change.files.into_iter().partition(is_hidden);
        let mut diff = match (!hidden.is_empty()).then_some(shown.as_slice()) {
            Some([]) => String::new(),
            paths => repository.diff(&start, &change.commit, paths).await?,
        };
        if !hidden.is_empty() {
            diff += &format!("(changed files withheld by a Read rule: {})\n", hidden.len());
        }
        diffs.insert(item, diff);
    }
    Ok(diffs)
}

pub(super) async fn group_paths(
    repository: Repository,
    commit: CommitId,
    by: GroupBy,
    paths: Vec<String>,
) -> Result<PathGroups, Failure> {
    let grouping = Grouping::new(&repository, &commit, by).await?;
    Ok(paths.into_iter().map(|path| (path.clone(), grouping.group_of(&path))).collect())
}

/// The same parts give the same commit.
pub(super) async fn combine(
    repository: Repository,
    start: CommitId,
    parts: Vec<Source>,
    session_id: String,
) -> Result<CommitId, Failure> {
    blocking(move || {
        let deltas = repository.deltas(&Vec::from_iter(parts.iter().map(|it| (&it.start, &it.commit))))?;
        let time = repository.commit_times(parts.iter().map(|it| &it.commit))?.into_values().max().unwrap_or_default();
        let mut series = Series::new(repository, start, &session_id)?;
        for (Source { id, .. }, delta) in parts.iter().zip(&deltas) {
            let Merged { edits, conflicts } = series.merge(delta)?;
            if let Some(conflict) = conflicts.first() {
                let message = format!(
                    "of its dependencies, {id} conflicts with another in {conflict}; keep each to its \
                     own package with `paths`, and redo that one with `orch retry`"
                );
                return Ok(Err(Failure::new(FailureKind::NoStartingCommit, message)));
            }
            series.push(Patch { edits, message: format!("Apply {}", id.replace(char::is_control, " ")), time });
        }
        series.commit(series.height()).map(Ok)
    })
    .await?
}

pub(super) async fn update_branches(
    repository: Repository,
    BranchUpdate { reason, moves, deletions }: BranchUpdate,
    cancel: CancellationToken,
) -> Vec<Input> {
    let moved = move_branches(&repository, moves).await;
    let deletions = deletions.iter().map(|(name, commit)| repository.delete_branch(name, commit));
    let results = cancel.run_until_cancelled(join_all(deletions)).await.unwrap_or_default();
    let errors = results.into_iter().filter_map(Result::err).map(|error| error.to_string());
    vec![Input::BranchesUpdated { reason, moved, delete_errors: errors.collect() }]
}

pub(super) async fn land(
    repository: Repository,
    start: CommitId,
    moves: Vec<BranchMove>,
) -> Result<Landed, String> {
    let files = match &moves[..] {
        [only] => repository.changed_files(&start, &only.commit).await,
        _ => Ok(Vec::new()),
    };
    let files = files.map_err(|error| error.to_string())?;
    Ok(Landed { files, moved: move_branches(&repository, moves).await })
}

async fn move_branches(repository: &Repository, moves: Vec<BranchMove>) -> Vec<Moved> {
    let mut moved = Vec::new();
    for asked in moves {
        moved.push(Moved { result: move_branch(repository, &asked).await, asked });
    }
    moved
}

async fn move_branch(repository: &Repository, asked: &BranchMove) -> MoveResult {
    let BranchMove { branch, left_at, commit, fallback, .. } = asked;
    if left_at.as_ref() == Some(commit) {
        return MoveResult::Done;
    }
    let Err(why) = repository.move_branch(branch, commit, left_at.as_ref()).await else {
        return MoveResult::Done;
    };
    match repository.move_branch(fallback, commit, None).await {
        Ok(()) => MoveResult::Displaced(why.to_string()),
        Err(error) => MoveResult::Failed(error.to_string()),
    }
}
