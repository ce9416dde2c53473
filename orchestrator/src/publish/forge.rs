//! What publishing needs of a forge. A request is a pull request or a merge request.

use orch_base::git::CommitId;
use serde::Deserialize;

use super::diff::{FileDiff, Position};
use super::http::Fault;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
pub(super) struct Account {
    /// Gitea's own accounts have negative ones.
    pub(super) id: i64,
}

#[derive(Clone, Debug, Deserialize)]
pub(super) struct User {
    pub(super) id: i64,
    /// GitLab has `username` in its place, and Gitea has both.
    login: Option<String>,
    username: Option<String>,
}

impl User {
    pub(super) fn name(&self) -> &str {
        self.login.as_ref().or(self.username.as_ref()).map_or("", String::as_str)
    }
}

/// The state of a request that comments are tied to.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Revision {
    pub(super) number: u64,
    pub(super) url: String,
    pub(super) title: String,
    pub(super) description: String,
    pub(super) head: CommitId,
    /// GitLab's `base_sha` and `start_sha`.
    pub(super) bases: Option<[CommitId; 2]>,
}

#[derive(Debug, Deserialize)]
pub(super) struct Comment {
    pub(super) id: u64,
    /// `None` if the account was deleted.
    #[serde(alias = "user")]
    pub(super) author: Option<User>,
    pub(super) body: Option<String>,
}

impl Comment {
    /// Anyone can copy a marker, so a text counts only with its author.
    pub(super) fn text_by(&self, account: Account) -> Option<&str> {
        self.body.as_deref().filter(|_| self.author.as_ref().is_some_and(|it| it.id == account.id))
    }
}

/// An inline comment and its replies.
#[derive(Debug)]
pub(super) struct Thread {
    /// What the forge resolves it by.
    pub(super) id: String,
    /// `None` for a discussion that is about no file.
    pub(super) path: Option<String>,
    pub(super) first: Comment,
    pub(super) replies: Vec<Comment>,
    pub(super) is_resolved: bool,
    pub(super) resolver: Option<User>,
}

#[derive(Debug)]
pub(super) struct Inline {
    pub(super) spot: Position,
    pub(super) body: String,
}

#[derive(Debug)]
pub(super) struct Request {
    pub(super) number: u64,
    pub(super) url: String,
    pub(super) state: State,
    pub(super) author: Option<Account>,
    pub(super) description: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum State {
    Open,
    Merged,
    Closed,
}

#[derive(Debug)]
pub(super) struct NewRequest<'a> {
    pub(super) branch: &'a str,
    pub(super) target: &'a str,
    pub(super) title: &'a str,
    pub(super) description: &'a str,
}

/// Methods that create something try only once. Wrap them in [`super::http::once`] to retry.
pub(super) trait Forge {
    /// How many inline comments one call takes.
    const COMMENTS_AT_ONCE: usize;

    /// The info string of a fence that replaces the lines of `spot`, if the forge can.
    fn suggestion_fence(spot: &Position) -> Option<String>;

    /// The account that the token belongs to.
    async fn account(&self) -> Result<Account, Fault>;
    async fn default_branch(&self) -> Result<String, Fault>;
    async fn parents(&self, commit: &CommitId) -> Result<Vec<CommitId>, Fault>;
    async fn file(&self, commit: &CommitId, path: &str) -> Result<Vec<u8>, Fault>;
    async fn is_ancestor(&self, older: &CommitId, newer: &CommitId) -> Result<bool, Fault>;

    /// `None` while the forge is still working out the diff.
    async fn revision(&self, number: u64) -> Result<Option<Revision>, Fault>;
    async fn diff(&self, number: u64) -> Result<Vec<FileDiff>, Fault>;
    async fn threads(&self, number: u64) -> Result<Vec<Thread>, Fault>;
    /// Whether the user is a person who may push to the project.
    async fn can_write(&self, user: &User) -> Result<bool, Fault>;
    async fn resolve(&self, number: u64, thread: &Thread) -> Result<(), Fault>;
    async fn edit_inline(&self, number: u64, id: u64, body: &str) -> Result<(), Fault> {
        self.edit_comment(number, id, body).await
    }
    /// Posts all comments or none. `heading` introduces them, on a forge that supports it.
    async fn review(&self, at: &Revision, heading: &str, all: &[&Inline]) -> Result<(), Fault>;

    /// Oldest first.
    async fn comments(&self, number: u64) -> Result<Vec<Comment>, Fault>;
    async fn add_comment(&self, number: u64, body: &str) -> Result<(), Fault>;
    async fn edit_comment(&self, number: u64, id: u64, body: &str) -> Result<(), Fault>;
    async fn delete_comment(&self, number: u64, id: u64) -> Result<(), Fault>;

    /// Those from a branch of the project itself, in any state, newest first.
    async fn requests_from(&self, branch: &str) -> Result<Vec<Request>, Fault>;
    async fn open_request(&self, new: &NewRequest<'_>) -> Result<Request, Fault>;
    async fn describe_request(&self, number: u64, description: &str) -> Result<(), Fault>;
}

/// A project, as the forges' APIs return it.
#[derive(Deserialize)]
pub(super) struct Project {
    pub(super) default_branch: String,
}
