//! Gitea, and Forgejo, which has the same API. It follows GitHub's in its outline.

use orch_base::diff::Side;
use orch_base::git::CommitId;
use reqwest::{Method, Url};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::diff::{FileDiff, Position};
use super::forge::{
    Account, Comment, Forge, Inline, NewRequest, Project, Request, Revision, Thread, User,
};
use super::github::{Commit, Pull};
use super::http::{Api, Fault, with_query};
use super::kind::below;
use super::marker;
use super::target::ForgeTarget;

pub(super) struct Gitea {
    api: Api,
    repository: Url,
    user: Url,
}

#[derive(Deserialize)]
struct ReviewComment {
    #[serde(flatten)]
    comment: Comment,
    resolver: Option<User>,
    path: String,
    /// The line on the new side, or 0.
    position: u64,
    original_position: u64,
}

#[derive(Deserialize)]
struct ListedPull {
    head: Branch,
    base: Branch,
    number: u64,
}

#[derive(Deserialize)]
struct Branch {
    /// Its name, which `ref` no longer has once it is deleted.
    label: String,
    repo_id: i64,
}

impl Gitea {
    pub(super) fn new(api: Api, target: &ForgeTarget) -> Self {
        let repository = below(&target.api, ["repos"].into_iter().chain(target.project.split('/')));
        Self { api, repository, user: below(&target.api, ["user"]) }
    }

    fn at(&self, path: &str) -> Url {
        below(&self.repository, path.split('/'))
    }

    async fn write(&self, method: Method, path: &str, body: Option<Value>) -> Result<(), Fault> {
        self.api.write::<IgnoredAny>(method, &self.at(path), body.as_ref()).await.map(drop)
    }

    async fn pull(&self, number: u64) -> Result<Pull, Fault> {
        self.api.get(&self.at(&format!("pulls/{number}"))).await
    }
}

impl Forge for Gitea {
    const COMMENTS_AT_ONCE: usize = 30;

    fn suggestion_fence(_: &Position) -> Option<String> {
        None
    }

    async fn account(&self) -> Result<Account, Fault> {
        self.api.get(&self.user).await
    }

    async fn default_branch(&self) -> Result<String, Fault> {
        Ok(self.api.get::<Project>(&self.repository).await?.default_branch)
    }

    async fn parents(&self, commit: &CommitId) -> Result<Vec<CommitId>, Fault> {
        Ok(self.api.get::<Commit>(&self.at(&format!("git/commits/{commit}"))).await?.parent_ids())
    }

    async fn file(&self, commit: &CommitId, path: &str) -> Result<Vec<u8>, Fault> {
        let url = with_query(self.at(&format!("raw/{path}")), [("ref", commit.as_str())]);
        self.api.bytes(&url, "*/*").await
    }

    async fn is_ancestor(&self, older: &CommitId, newer: &CommitId) -> Result<bool, Fault> {
        let comparison: Value =
            self.api.get(&self.at(&format!("compare/{newer}...{older}"))).await?;
        Ok(comparison["total_commits"] == 0)
    }

    /// The diff comes from the request's own ref, which follows a push only after a moment.
    async fn revision(&self, number: u64) -> Result<Option<Revision>, Fault> {
        let revision = Revision::from(self.pull(number).await?);
        let refs: Value = self.api.get(&self.at(&format!("git/refs/pull/{number}/head"))).await?;
        let tip = &refs.get(0).unwrap_or(&refs)["object"]["sha"];
        Ok((tip == revision.head.as_str()).then_some(revision))
    }

    async fn diff(&self, number: u64) -> Result<Vec<FileDiff>, Fault> {
        let bytes = self.api.bytes(&self.at(&format!("pulls/{number}.diff")), "*/*").await?;
        Ok(FileDiff::parse_all(&String::from_utf8_lossy(&bytes)))
    }

    /// Gitea shows the comments on one line as one conversation, and has no other link between them.
    async fn threads(&self, number: u64) -> Result<Vec<Thread>, Fault> {
        let reviews: Vec<Value> =
            self.api.list(&self.at(&format!("pulls/{number}/reviews"))).await?;
        let mut all = Vec::<ReviewComment>::new();
        for review in
            reviews.iter().filter(|it| it["state"] != "PENDING" && it["comments_count"] != 0)
        {
            let url = self.at(&format!("pulls/{number}/reviews/{}/comments", review["id"]));
            all.extend(self.api.get::<Vec<_>>(&url).await?);
        }
        all.sort_by_key(|it| it.comment.id);
        let mut threads = Vec::<(_, Thread)>::new();
        for ReviewComment { comment, resolver, path, position, original_position } in all {
            let line = (path.clone(), position, original_position);
            let starts_thread = comment.body.as_deref().is_some_and(marker::starts);
            match threads.iter_mut().rfind(|(own, _)| *own == line).filter(|_| !starts_thread) {
                Some((_, thread)) => thread.replies.push(comment),
                None => {
                    let (id, is_resolved) = (comment.id.to_string(), resolver.is_some());
                    threads.push((
                        line,
                        Thread {
                            id,
                            path: Some(path),
                            first: comment,
                            replies: Vec::new(),
                            is_resolved,
                            resolver,
                        },
                    ));
                }
            }
        }
        Ok(threads.into_iter().map(|(_, thread)| thread).collect())
    }

    /// Only an administrator may ask for another user's permission, but anyone may list those who
    /// can be assigned, which takes write access.
    async fn can_write(&self, user: &User) -> Result<bool, Fault> {
        let writers: Vec<Account> = self.api.get(&self.at("assignees")).await?;
        Ok(writers.iter().any(|it| it.id == user.id))
    }

    async fn resolve(&self, _: u64, thread: &Thread) -> Result<(), Fault> {
        self.write(Method::POST, &format!("pulls/comments/{}/resolve", thread.id), None).await
    }

    async fn review(&self, at: &Revision, heading: &str, all: &[&Inline]) -> Result<(), Fault> {
        let comment = |Inline { spot, body }: &Inline| {
            let side = if spot.side == Side::New { "new_position" } else { "old_position" };
            json!({"path": spot.path, "body": body, side: spot.last})
        };
        let comments: Vec<_> = all.iter().copied().map(comment).collect();
        let review = json!({"commit_id": at.head, "event": "COMMENT", "body": heading, "comments": comments});
        self.write(Method::POST, &format!("pulls/{}/reviews", at.number), Some(review)).await
    }

    /// This list has no pages.
    async fn comments(&self, number: u64) -> Result<Vec<Comment>, Fault> {
        self.api.get(&self.at(&format!("issues/{number}/comments"))).await
    }

    async fn add_comment(&self, number: u64, body: &str) -> Result<(), Fault> {
        self.write(Method::POST, &format!("issues/{number}/comments"), Some(json!({"body": body})))
            .await
    }

    async fn edit_comment(&self, _: u64, id: u64, body: &str) -> Result<(), Fault> {
        self.write(Method::PATCH, &format!("issues/comments/{id}"), Some(json!({"body": body})))
            .await
    }

    async fn delete_comment(&self, _: u64, id: u64) -> Result<(), Fault> {
        self.write(Method::DELETE, &format!("issues/comments/{id}"), None).await
    }

    /// The list cannot be filtered by branch.
    async fn requests_from(&self, branch: &str) -> Result<Vec<Request>, Fault> {
        let url = with_query(self.at("pulls"), [("state", "all")]);
        let mut all: Vec<ListedPull> = self.api.list(&url).await?;
        all.retain(|it| it.head.label == branch && it.head.repo_id == it.base.repo_id);
        all.sort_by_key(|it| std::cmp::Reverse(it.number));
        let mut requests = Vec::new();
        for ListedPull { number, .. } in all {
            requests.push(self.pull(number).await?.into());
        }
        Ok(requests)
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
        self.write(Method::PATCH, &format!("pulls/{number}"), Some(json!({"body": description})))
            .await
    }
}
