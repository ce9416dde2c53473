//! Reads reviewers' comments on a run's open requests, and finds the items that each is about.
//!
//! A note makes orch spend money and steers an agent, so only people who may push can give one.

use std::collections::HashMap;

use orch_base::text::clip;
use orch_core::state::RunState;
use orch_protocol::merge::MergedBranch;
use serde::{Deserialize, Serialize};

use super::forge::{Comment, Forge, State};
use super::http::Fault;
use super::marker;
use crate::report::result_branches;

/// Opens a comment on a whole request that is meant for its agents. "Looks good" is not.
const ADDRESS: &str = "orch:";
const LONGEST_NOTE: usize = 8_000;

/// What `orch notes` prints, and `orch retry --notes` reads.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct NotesFile {
    pub(crate) notes: Vec<Note>,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Note {
    /// By which a run knows that it has had this comment.
    pub(crate) id: String,
    pub(crate) items: Vec<String>,
    pub(crate) text: String,
}

pub(super) async fn read(forge: &impl Forge, state: &RunState) -> Result<NotesFile, Fault> {
    let (mut notes, mut writers) = (Vec::new(), HashMap::new());
    for (.., branch) in result_branches(state) {
        let requests = forge.requests_from(&branch.branch).await?;
        let Some(request) = requests.iter().find(|it| it.state == State::Open) else { continue };
        let mut comments = Vec::new();
        for thread in forge.threads(request.number).await?.into_iter().filter(|it| !it.is_resolved)
        {
            let Some(path) = thread.path else { continue };
            comments.extend(
                [thread.first].into_iter().chain(thread.replies).map(|it| (Some(path.clone()), it)),
            );
        }
        let is_addressed = |it: &Comment| {
            let start = it.body.as_deref().and_then(|body| body.trim_start().get(..ADDRESS.len()));
            start.is_some_and(|start| start.eq_ignore_ascii_case(ADDRESS))
        };
        let inline: Vec<_> = comments.iter().map(|(_, it)| (it.id, it.body.clone())).collect();
        let is_general =
            |it: &Comment| is_addressed(it) && !inline.contains(&(it.id, it.body.clone()));
        comments.extend(
            forge
                .comments(request.number)
                .await?
                .into_iter()
                .filter(is_general)
                .map(|it| (None, it)),
        );

        for (path, Comment { id, author, body }) in comments {
            let Some((user, body)) = author.zip(body.filter(|it| !marker::starts(it))) else {
                continue;
            };
            let can_write = match writers.get(&user.id) {
                Some(known) => *known,
                None => forge.can_write(&user).await?,
            };
            writers.insert(user.id, can_write);
            let items = items_of(state, branch, path.as_deref(), &body);
            if can_write && !items.is_empty() {
                let (kind, subject) =
                    path.as_deref().map_or(("comment", "the request"), |path| ("thread", path));
                let text = format!(
                    "A reviewer, {}, wrote about {subject}:\n{}",
                    user.name(),
                    clip(body.trim(), LONGEST_NOTE)
                );
                notes.push(Note { id: format!("{}/{kind}/{id}", request.number), items, text });
            }
        }
    }
    Ok(NotesFile { notes })
}

/// The branch's agents that changed `path`. Without one, those whose files `body` names, or else all.
fn items_of(
    state: &RunState,
    branch: &MergedBranch,
    path: Option<&str>,
    body: &str,
) -> Vec<String> {
    let agents =
        || branch.merged.iter().filter(|id| state.items.get(*id).is_some_and(|item| item.may_edit));
    let is_meant = |id: &&String| {
        let change = state.sessions.get(*id).and_then(|it| it.outcome.as_ref()?.change.as_ref());
        let mut files = change.iter().flat_map(|it| &it.files);
        files.any(|file| path.map_or_else(|| body.contains(file), |path| path == file))
    };
    match agents().filter(is_meant).cloned().collect::<Vec<_>>() {
        none if none.is_empty() && path.is_none() => agents().cloned().collect(),
        meant => meant,
    }
}
