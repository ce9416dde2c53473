//! GitLab, hosted or not.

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
use super::kind::below;
use super::target::ForgeTarget;

/// How far below its comment a suggestion can reach.
const LONGEST_SUGGESTION: u32 = 100;
/// The lowest access level that may push.
const DEVELOPER: u64 = 30;

pub(super) struct GitLab {
    api: Api,
    project: Url,
    root: Url,
}

#[derive(Deserialize)]
struct MergeRequest {
    iid: u64,
    web_url: String,
    state: String,
    author: Option<Account>,
    title: Option<String>,
    description: Option<String>,
    source_project_id: Option<u64>,
    target_project_id: u64,
    diff_refs: Option<DiffRefs>,
}

#[derive(Deserialize)]
struct DiffRefs {
    base_sha: Option<CommitId>,
    start_sha: Option<CommitId>,
    head_sha: Option<CommitId>,
}

#[derive(Deserialize)]
struct Discussion {
    id: String,
    notes: Vec<Note>,
}

#[derive(Deserialize)]
struct Note {
    #[serde(flatten)]
    comment: Comment,
    system: bool,
    resolved: Option<bool>,
    resolved_by: Option<User>,
    #[serde(default)]
    position: Value,
}

impl From<MergeRequest> for Request {
    fn from(it: MergeRequest) -> Self {
        let state = match it.state.as_str() {
            "merged" => State::Merged,
            "closed" => State::Closed,
            _ => State::Open,
        };
        let description = it.description.unwrap_or_default();
        Self { number: it.iid, url: it.web_url, state, author: it.author, description }
    }
}

impl GitLab {
    pub(super) fn new(api: Api, target: &ForgeTarget) -> Self {
        let project = below(&target.api, ["projects", &target.project]);
        Self { api, project, root: target.api.clone() }
    }

    fn at(&self, path: &str) -> Url {
        below(&self.project, path.split('/'))
    }

    fn of_request(&self, number: u64, path: &str) -> Url {
        self.at(format!("merge_requests/{number}/{path}").trim_end_matches('/'))
    }

    async fn write(&self, method: Method, url: Url, body: Option<Value>) -> Result<(), Fault> {
        self.api.write::<IgnoredAny>(method, &url, body.as_ref()).await.map(drop)
    }
}

impl Forge for GitLab {
    /// Publishing drafts in bulk would also publish any that the token's owner is still writing.
    const COMMENTS_AT_ONCE: usize = 1;

    fn suggestion_fence(spot: &Position) -> Option<String> {
        let below = spot.last - spot.first;
        (below <= LONGEST_SUGGESTION).then(|| format!("suggestion:-0+{below}"))
    }

    async fn account(&self) -> Result<Account, Fault> {
        self.api.get(&below(&self.root, ["user"])).await
    }

    async fn default_branch(&self) -> Result<String, Fault> {
        Ok(self.api.get::<Project>(&self.project).await?.default_branch)
    }

    async fn parents(&self, commit: &CommitId) -> Result<Vec<CommitId>, Fault> {
        #[derive(Deserialize)]
        struct Commit {
            parent_ids: Vec<CommitId>,
        }
        let url = self.at(&format!("repository/commits/{commit}"));
        Ok(self.api.get::<Commit>(&url).await?.parent_ids)
    }

    async fn file(&self, commit: &CommitId, path: &str) -> Result<Vec<u8>, Fault> {
        let url = below(&self.project, ["repository", "files", path, "raw"]);
        self.api.bytes(&with_query(url, [("ref", commit.as_str())]), "*/*").await
    }

    async fn is_ancestor(&self, older: &CommitId, newer: &CommitId) -> Result<bool, Fault> {
        let pair = [("refs[]", older.as_str()), ("refs[]", newer.as_str())];
        let base: Value = self.api.get(&with_query(self.at("repository/merge_base"), pair)).await?;
        Ok(base["id"] == older.as_str())
    }

    async fn revision(&self, number: u64) -> Result<Option<Revision>, Fault> {
        let request: MergeRequest = self.api.get(&self.of_request(number, "")).await?;
        Ok(request.diff_refs.and_then(|refs| {
            let bases = Some([refs.base_sha?, refs.start_sha?]);
            let [title, description] =
                [request.title, request.description].map(Option::unwrap_or_default);
            Some(Revision {
                number,
                url: request.web_url,
                title,
                description,
                head: refs.head_sha?,
                bases,
            })
        }))
    }

    async fn diff(&self, number: u64) -> Result<Vec<FileDiff>, Fault> {
        #[derive(Deserialize)]
        struct File {
            new_path: String,
            old_path: Option<String>,
            /// Empty if it is too large.
            diff: Option<String>,
        }
        // Some versions answer a page of more than 30 with a 500.
        let files: Vec<File> = self.api.list_by(&self.of_request(number, "diffs"), "25").await?;
        let diff =
            |it: File| FileDiff::parse(it.new_path, it.old_path, &it.diff.unwrap_or_default());
        Ok(files.into_iter().map(diff).collect())
    }

    async fn threads(&self, number: u64) -> Result<Vec<Thread>, Fault> {
        let all: Vec<Discussion> = self.api.list(&self.of_request(number, "discussions")).await?;
        let thread = |Discussion { id, notes }| {
            // GitLab adds a note in the pusher's name when the line changes.
            let mut notes = notes.into_iter().filter(|note: &Note| !note.system);
            let Note { comment: first, resolved, resolved_by: resolver, position, .. } =
                notes.next()?;
            let replies = notes.map(|note| note.comment).collect();
            let path = position["new_path"].as_str().map(str::to_owned);
            Some(Thread { id, path, first, replies, is_resolved: resolved == Some(true), resolver })
        };
        Ok(all.into_iter().filter_map(thread).collect())
    }

    async fn can_write(&self, user: &User) -> Result<bool, Fault> {
        let member = self.api.get::<Value>(&self.at(&format!("members/all/{}", user.id))).await;
        if if_visible(member)?.and_then(|it| it["access_level"].as_u64()) < Some(DEVELOPER) {
            return Ok(false);
        }
        let profile: Value =
            self.api.get(&below(&self.root, ["users", &user.id.to_string()])).await?;
        Ok(profile["bot"] != true)
    }

    async fn resolve(&self, number: u64, thread: &Thread) -> Result<(), Fault> {
        let url = below(&self.of_request(number, "discussions"), [thread.id.as_str()]);
        self.write(Method::PUT, url, Some(json!({"resolved": true}))).await
    }

    async fn review(&self, at: &Revision, _: &str, all: &[&Inline]) -> Result<(), Fault> {
        let [base, start] = at.bases.as_ref().map_or([&at.head; 2], <[_; 2]>::each_ref);
        for Inline { spot, body } in all {
            let mut position = json!({
                "position_type": "text", "base_sha": base, "start_sha": start, "head_sha": at.head,
                "old_path": spot.old_path, "new_path": spot.path,
            });
            if spot.side == Side::New {
                position["new_line"] = json!(spot.first);
            }
            if let Some(line) = spot.old_first {
                position["old_line"] = json!(line);
            }
            let thread = json!({"body": body, "position": position});
            self.write(Method::POST, self.of_request(at.number, "discussions"), Some(thread))
                .await?;
        }
        Ok(())
    }

    async fn comments(&self, number: u64) -> Result<Vec<Comment>, Fault> {
        let order = [("order_by", "created_at"), ("sort", "asc")];
        self.api.list(&with_query(self.of_request(number, "notes"), order)).await
    }

    async fn add_comment(&self, number: u64, body: &str) -> Result<(), Fault> {
        self.write(Method::POST, self.of_request(number, "notes"), Some(json!({"body": body})))
            .await
    }

    async fn edit_comment(&self, number: u64, id: u64, body: &str) -> Result<(), Fault> {
        let url = self.of_request(number, &format!("notes/{id}"));
        self.write(Method::PUT, url, Some(json!({"body": body}))).await
    }

    async fn delete_comment(&self, number: u64, id: u64) -> Result<(), Fault> {
        self.write(Method::DELETE, self.of_request(number, &format!("notes/{id}")), None).await
    }

    async fn requests_from(&self, branch: &str) -> Result<Vec<Request>, Fault> {
        let filter = [("state", "all"), ("source_branch", branch)];
        let mut all: Vec<MergeRequest> =
            self.api.list(&with_query(self.at("merge_requests"), filter)).await?;
        all.retain(|it| it.source_project_id == Some(it.target_project_id));
        Ok(all.into_iter().map(Request::from).collect())
    }

    async fn open_request(&self, new: &NewRequest<'_>) -> Result<Request, Fault> {
        let request = json!({
            "source_branch": new.branch, "target_branch": new.target,
            "title": new.title, "description": new.description,
        });
        let url = self.at("merge_requests");
        self.api.write::<MergeRequest>(Method::POST, &url, Some(&request)).await.map(Request::from)
    }

    async fn describe_request(&self, number: u64, description: &str) -> Result<(), Fault> {
        let change = json!({"description": description});
        self.write(Method::PUT, self.of_request(number, ""), Some(change)).await
    }
}
