//! GitHub and GitHub Enterprise.

use std::collections::HashMap;

use orch_base::diff::Side;
use orch_base::git::CommitId;
use reqwest::{Method, Url};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::diff::{FileDiff, Position};
use super::forge::{
    Account, Comment, Forge, Inline, NewRequest, Project, Request, Revision, State, Thread, User,
};
use super::http::{Api, Fault, if_visible, with_query};
use super::kind::{Kind, below};
use super::target::ForgeTarget;
use crate::error::Error;

pub(super) struct GitHub {
    api: Api,
    repository: Url,
    graphql: Url,
    owner: String,
    name: String,
}

#[derive(Deserialize)]
pub(super) struct Pull {
    number: u64,
    html_url: String,
    state: String,
    merged_at: Option<String>,
    user: Option<Account>,
    title: Option<String>,
    body: Option<String>,
    head: Sha,
}

#[derive(Deserialize)]
struct Sha {
    sha: CommitId,
}

#[derive(Deserialize)]
pub(super) struct Commit {
    parents: Vec<Sha>,
}

impl Commit {
    pub(super) fn parent_ids(self) -> Vec<CommitId> {
        self.parents.into_iter().map(|parent| parent.sha).collect()
    }
}

impl From<Pull> for Request {
    fn from(pull: Pull) -> Self {
        let state = match (pull.state.as_str(), pull.merged_at) {
            ("open", _) => State::Open,
            (_, Some(_)) => State::Merged,
            (_, None) => State::Closed,
        };
        let description = pull.body.unwrap_or_default();
        Self { number: pull.number, url: pull.html_url, state, author: pull.user, description }
    }
}

impl From<Pull> for Revision {
    fn from(Pull { number, html_url: url, title, body, head, .. }: Pull) -> Self {
        let (title, description) = (title.unwrap_or_default(), body.unwrap_or_default());
        Self { number, url, title, description, head: head.sha, bases: None }
    }
}

#[derive(Deserialize)]
struct ReviewComment {
    #[serde(flatten)]
    comment: Comment,
    node_id: String,
    path: Option<String>,
    in_reply_to_id: Option<u64>,
}

/// Only GraphQL says who resolved a thread.
const THREADS: &str = "query($owner: String!, $name: String!, $number: Int!, $after: String) { \
    repository(owner: $owner, name: $name) { pullRequest(number: $number) { \
    reviewThreads(first: 100, after: $after) { pageInfo { hasNextPage endCursor } \
    nodes { id isResolved resolvedBy { id: databaseId login } comments(first: 1) { nodes { id } } } \
    } } } }";
const RESOLVE: &str =
    "mutation($id: ID!) { resolveReviewThread(input: {threadId: $id}) { thread { isResolved } } }";

impl GitHub {
    pub(super) fn new(api: Api, target: &ForgeTarget) -> Self {
        let repository = below(&target.api, ["repos"].into_iter().chain(target.project.split('/')));
        let mut root = target.api.clone();
        root.set_path(target.api.path().trim_end_matches('/').trim_end_matches("/v3"));
        let (owner, name) = target.project.split_once('/').unwrap_or_default();
        let (owner, name) = (owner.to_owned(), name.to_owned());
        Self { api, repository, graphql: below(&root, ["graphql"]), owner, name }
    }

    fn at(&self, path: &str) -> Url {
        below(&self.repository, path.split('/'))
    }

    /// GraphQL reports a refusal inside a success.
    async fn graphql(&self, query: &str, variables: Value) -> Result<Value, Fault> {
        let body = json!({"query": query, "variables": variables});
        let mut answer = self.api.query(&self.graphql, &body).await?;
        let Some(first) = answer["errors"].get(0) else { return Ok(answer["data"].take()) };
        let why = first["message"].as_str().unwrap_or("no reason was given");
        let error = Error::new(format!("GitHub refused a GraphQL call: {why}"));
        Err(match first["type"] == "FORBIDDEN" {
            true => Fault::Hidden(error.hint(Kind::GitHub.facts().rights)),
            false => Fault::Other(error),
        })
    }

    /// By the node id of each thread's first comment.
    async fn thread_states(&self, number: u64) -> Result<HashMap<String, Value>, Fault> {
        let (mut states, mut after) = (HashMap::new(), Value::Null);
        loop {
            let variables =
                json!({"owner": self.owner, "name": self.name, "number": number, "after": after});
            let data = self.graphql(THREADS, variables).await?;
            let page = &data["repository"]["pullRequest"]["reviewThreads"];
            for thread in page["nodes"].as_array().into_iter().flatten() {
                let first = thread["comments"]["nodes"][0]["id"].as_str().unwrap_or_default();
                states.insert(first.to_owned(), thread.clone());
            }
            if page["pageInfo"]["hasNextPage"] != true || page["pageInfo"]["endCursor"] == after {
                return Ok(states);
            }
            after = page["pageInfo"]["endCursor"].clone();
        }
    }

    async fn write(&self, method: Method, path: &str, body: Option<Value>) -> Result<(), Fault> {
        self.api.write::<IgnoredAny>(method, &self.at(path), body.as_ref()).await.map(drop)
    }
}

impl Forge for GitHub {
    /// Larger reviews time out, or trip the secondary rate limit.
    const COMMENTS_AT_ONCE: usize = 30;

    fn suggestion_fence(_: &Position) -> Option<String> {
        Some("suggestion".to_owned())
    }

    /// Uses GraphQL, since tokens of Actions and of apps may not call `GET /user`.
    async fn account(&self) -> Result<Account, Fault> {
        let data = self.graphql("{ viewer { databaseId } }", json!({})).await?;
        let unknown = || Fault::Other(Error::new("GitHub does not say whose token this is"));
        let id = data["viewer"]["databaseId"].as_i64().ok_or_else(unknown)?;
        Ok(Account { id })
    }

    async fn default_branch(&self) -> Result<String, Fault> {
        Ok(self.api.get::<Project>(&self.repository).await?.default_branch)
    }

    async fn parents(&self, commit: &CommitId) -> Result<Vec<CommitId>, Fault> {
        Ok(self.api.get::<Commit>(&self.at(&format!("git/commits/{commit}"))).await?.parent_ids())
    }

    async fn file(&self, commit: &CommitId, path: &str) -> Result<Vec<u8>, Fault> {
        let url = with_query(self.at(&format!("contents/{path}")), [("ref", commit.as_str())]);
        self.api.bytes(&url, "application/vnd.github.raw+json").await
    }

    async fn is_ancestor(&self, older: &CommitId, newer: &CommitId) -> Result<bool, Fault> {
        // This way round, the usual answer has no commits and no files to list.
        let comparison: Value =
            self.api.get(&self.at(&format!("compare/{newer}...{older}"))).await?;
        Ok(matches!(comparison["status"].as_str(), Some("behind" | "identical")))
    }

    async fn revision(&self, number: u64) -> Result<Option<Revision>, Fault> {
        let pull: Pull = self.api.get(&self.at(&format!("pulls/{number}"))).await?;
        Ok(Some(pull.into()))
    }

    async fn diff(&self, number: u64) -> Result<Vec<FileDiff>, Fault> {
        #[derive(Deserialize)]
        struct File {
            filename: String,
            previous_filename: Option<String>,
            /// Absent if it is binary or too large.
            patch: Option<String>,
        }
        let files: Vec<File> = self.api.list(&self.at(&format!("pulls/{number}/files"))).await?;
        let diff = |it: File| {
            FileDiff::parse(it.filename, it.previous_filename, &it.patch.unwrap_or_default())
        };
        Ok(files.into_iter().map(diff).collect())
    }

    async fn threads(&self, number: u64) -> Result<Vec<Thread>, Fault> {
        let all: Vec<ReviewComment> =
            self.api.list(&self.at(&format!("pulls/{number}/comments"))).await?;
        let states =
            if all.is_empty() { HashMap::new() } else { self.thread_states(number).await? };
        let mut threads = Vec::<Thread>::new();
        for ReviewComment { comment, node_id, path, in_reply_to_id } in all {
            if let Some(first) = in_reply_to_id {
                if let Some(thread) = threads.iter_mut().find(|thread| thread.first.id == first) {
                    thread.replies.push(comment);
                }
                continue;
            }
            let state = states.get(&node_id).unwrap_or(&Value::Null);
            threads.push(Thread {
                id: state["id"].as_str().unwrap_or_default().to_owned(),
                path,
                first: comment,
                replies: Vec::new(),
                is_resolved: state["isResolved"] == true,
                resolver: User::deserialize(&state["resolvedBy"]).ok(),
            });
        }
        Ok(threads)
    }

    async fn can_write(&self, user: &User) -> Result<bool, Fault> {
        if user.name().ends_with("[bot]") {
            return Ok(false);
        }
        let url = below(&self.repository, ["collaborators", user.name(), "permission"]);
        // The roles `maintain` and `triage` appear here as `write` and `read`.
        let answer = if_visible(self.api.get::<Value>(&url).await)?.unwrap_or_default();
        Ok(matches!(answer["permission"].as_str(), Some("write" | "admin")))
    }

    async fn resolve(&self, _: u64, thread: &Thread) -> Result<(), Fault> {
        self.api.pace().await;
        self.graphql(RESOLVE, json!({"id": thread.id})).await.map(drop)
    }

    async fn edit_inline(&self, _: u64, id: u64, body: &str) -> Result<(), Fault> {
        self.write(Method::PATCH, &format!("pulls/comments/{id}"), Some(json!({"body": body})))
            .await
    }

    async fn review(&self, at: &Revision, heading: &str, all: &[&Inline]) -> Result<(), Fault> {
        let comment = |Inline { spot, body }: &Inline| {
            let side = if spot.side == Side::New { "RIGHT" } else { "LEFT" };
            let mut comment =
                json!({"path": spot.path, "body": body, "line": spot.last, "side": side});
            if spot.first < spot.last {
                (comment["start_line"], comment["start_side"]) = (json!(spot.first), json!(side));
            }
            comment
        };
        let comments: Vec<_> = all.iter().copied().map(comment).collect();
        let review = json!({"commit_id": at.head, "event": "COMMENT", "body": heading, "comments": comments});
        self.write(Method::POST, &format!("pulls/{}/reviews", at.number), Some(review)).await
    }

    async fn comments(&self, number: u64) -> Result<Vec<Comment>, Fault> {
        self.api.list(&self.at(&format!("issues/{number}/comments"))).await
    }

    async fn add_comment(&self, number: u64, body: &str) -> Result<(), Fault> {
        let path = format!("issues/{number}/comments");
        self.write(Method::POST, &path, Some(json!({"body": body}))).await
    }

    async fn edit_comment(&self, _: u64, id: u64, body: &str) -> Result<(), Fault> {
        let path = format!("issues/comments/{id}");
        self.write(Method::PATCH, &path, Some(json!({"body": body}))).await
    }

    async fn delete_comment(&self, _: u64, id: u64) -> Result<(), Fault> {
        self.write(Method::DELETE, &format!("issues/comments/{id}"), None).await
    }

    async fn requests_from(&self, branch: &str) -> Result<Vec<Request>, Fault> {
        let head = format!("{}:{branch}", self.owner);
        let url = with_query(self.at("pulls"), [("state", "all"), ("head", &head)]);
        Ok(self.api.list::<Pull>(&url).await?.into_iter().map(Request::from).collect())
    }

    async fn open_request(&self, new: &NewRequest<'_>) -> Result<Request, Fault> {
        let NewRequest { branch, target, title, description } = new;
        let pull = json!({"head": branch, "base": target, "title": title, "body": description});
        self.api
            .write::<Pull>(Method::POST, &self.at("pulls"), Some(&pull))
            .await
            .map(Request::from)
    }

    async fn describe_request(&self, number: u64, description: &str) -> Result<(), Fault> {
        let path = format!("pulls/{number}");
        self.write(Method::PATCH, &path, Some(json!({"body": description}))).await
    }
}
