//! Finds the branch that a change goes into, and what its request says.

use std::fs;

use orch_git::Repository;
use serde_json::Value;

use super::variable;
use crate::error::Error;

/// Each is set only for a pull or merge request: by GitHub Actions, GitLab (for its own and for
/// GitHub's), Buildkite, Jenkins, Bitbucket, Azure Pipelines, CodeBuild and Woodpecker.
const REQUEST_TARGETS: [&str; 9] = [
    "GITHUB_BASE_REF",
    "CI_MERGE_REQUEST_TARGET_BRANCH_NAME",
    "CI_EXTERNAL_PULL_REQUEST_TARGET_BRANCH_NAME",
    "BUILDKITE_PULL_REQUEST_BASE_BRANCH",
    "CHANGE_TARGET",
    "BITBUCKET_PR_DESTINATION_BRANCH",
    "SYSTEM_PULLREQUEST_TARGETBRANCH",
    "CODEBUILD_WEBHOOK_BASE_REF",
    "CI_COMMIT_TARGET_BRANCH",
];
const USUAL_DEFAULTS: [&str; 5] = ["origin/HEAD", "origin/main", "origin/master", "main", "master"];

/// The target of the pull or merge request that this CI job is for, if it is for one.
pub(crate) fn of_request() -> Option<String> {
    REQUEST_TARGETS.into_iter().find_map(remote_branch)
}

pub(crate) async fn default_branch(repository: &Repository) -> Result<String, Error> {
    if let Some(branch) = remote_branch("CI_DEFAULT_BRANCH") {
        return Ok(branch);
    }
    if let Some(branch) = default_on_github() {
        return Ok(format!("origin/{branch}"));
    }
    for name in USUAL_DEFAULTS {
        if repository.resolve(name).await.is_ok() {
            return Ok(name.to_owned());
        }
    }
    Err(Error::new(format!(
        "there is no default branch to review against: none of {}",
        USUAL_DEFAULTS.join(", ")
    ))
    .hint("name the branch that the change goes into with `-i base=BRANCH`"))
}

/// Reads the event's payload, since the checkout of a push has only the pushed branch.
fn default_on_github() -> Option<String> {
    of_event("/repository/default_branch")
}

/// Of the request that this CI job is for. Each is empty if the job does not tell it.
pub(crate) fn title_and_description() -> [String; 2] {
    [("title", "CI_MERGE_REQUEST_TITLE"), ("body", "CI_MERGE_REQUEST_DESCRIPTION")].map(
        |(key, name)| {
            of_event(&format!("/pull_request/{key}")).or(variable(name)).unwrap_or_default()
        },
    )
}

fn of_event(pointer: &str) -> Option<String> {
    let event: Value =
        serde_json::from_slice(&fs::read(variable("GITHUB_EVENT_PATH")?).ok()?).ok()?;
    event.pointer(pointer)?.as_str().map(String::from)
}

/// A local branch of that name may be stale, or the request's own.
fn remote_branch(name: &str) -> Option<String> {
    let branch = variable(name).filter(|branch| !branch.is_empty())?;
    Some(format!("origin/{}", branch.strip_prefix("refs/heads/").unwrap_or(&branch)))
}
