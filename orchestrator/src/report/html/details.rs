//! The page's data beyond the run's state, from the store and from git.
//!
//! All of it is masked. What cannot be read is left out and listed in `gaps`.

use std::collections::HashMap;

use orch_base::secrets::Masker;
use orch_core::completion::Completion;
use orch_core::state::{Item, RunState};
use orch_git::Repository;
use orch_protocol::transcript;
use serde::Serialize;
use tokio::time::Instant;

use super::Sources;
use crate::error::{Error, OrError};
use crate::store::RunFolder;
use crate::store::timeline::Timeline;

/// The byte budget for all transcripts together, and likewise for diffs and for outputs.
const ROOM: usize = 24 << 20;
const LEAST_SHARE: usize = 1 << 10;
const GREATEST_SHARE: usize = 1 << 20;

pub(super) struct Details {
    pub(super) timeline: Timeline,
    /// One for each of the run's ordered items.
    pub(super) tasks: Vec<Task>,
    pub(super) gaps: Vec<String>,
}

#[derive(Serialize)]
pub(super) struct Task {
    transcript: Option<String>,
    diff: Option<String>,
    output: Option<String>,
}

impl Details {
    pub(super) async fn gather(state: &RunState, sources: Sources<'_>) -> Self {
        let Sources { folder, repository, masker, deadline } = sources;
        let items = state.ordered_items();
        let repository = || repository.map_err(Error::new);
        let session = |item: &&Item| Some(state.session_of(item)?.id.clone());
        let sessions = items.iter().map(session).collect();
        let (folder, own_masker) = (folder.clone(), masker.clone());
        let stored =
            tokio::task::spawn_blocking(move || stored(&folder, sessions, &own_masker, deadline));
        let diffs = by(deadline, async { diffs(state, &items, repository()?, masker).await }).await;
        let stored = stored.await.or_error(|| "cannot read the store".into()).flatten();

        let mut gaps = Vec::new();
        let (timeline, transcripts) = or_gap(stored, "The timeline and transcripts", &mut gaps);
        if (1..items.len()).contains(&transcripts.len()) {
            or_gap::<()>(Err(late()), "Some transcripts", &mut gaps);
        }
        let mut diffs = or_gap(diffs, "The diffs", &mut gaps);

        let mut transcripts = transcripts.into_iter();
        let task = |item: &&Item| {
            let output = Completion::of(state, item).output.filter(|output| !output.is_null());
            let output = output.cloned().map(|mut output| {
                masker.mask_json(&mut output);
                abridged(format!("{output:#}"), share(items.len()))
            });
            Task { transcript: transcripts.next().flatten(), diff: diffs.remove(&item.id), output }
        };
        Self { timeline, tasks: items.iter().map(task).collect(), gaps }
    }
}

fn or_gap<T: Default>(result: Result<T, Error>, what: &str, gaps: &mut Vec<String>) -> T {
    result.unwrap_or_else(|error| {
        let gap = format!("{what} are not in the HTML report: {error}");
        crate::terminal::warning(&gap);
        gaps.push(gap);
        T::default()
    })
}

fn late() -> Error {
    Error::new("orch had to stop at once").hint("`orch report --html FILE` writes the whole page")
}

async fn by<T>(
    deadline: Option<Instant>,
    work: impl Future<Output = Result<T, Error>>,
) -> Result<T, Error> {
    match deadline {
        Some(deadline) => tokio::time::timeout_at(deadline, work).await.map_err(|_| late())?,
        None => work.await,
    }
}

fn share(among: usize) -> usize {
    (ROOM / among.max(1)).clamp(LEAST_SHARE, GREATEST_SHARE)
}

/// At the deadline it stops reading transcripts, but reads at least one.
fn stored(
    folder: &RunFolder,
    sessions: Vec<Option<String>>,
    masker: &Masker,
    deadline: Option<Instant>,
) -> Result<(Timeline, Vec<Option<String>>), Error> {
    let store = folder.open()?;
    let (timeline, limit) = (store.timeline()?, share(sessions.iter().flatten().count()));
    let mut transcripts = Vec::new();
    for session in sessions {
        let entries = session.map(|session| store.entries(&session)).transpose()?;
        let text = entries.map(|entries| abridged(transcript::render(&entries), limit));
        transcripts.push(text.map(|text| masker.mask(&text).into_owned()));
        if deadline.is_some_and(|deadline| Instant::now() > deadline) {
            break;
        }
    }
    Ok((timeline, transcripts))
}

/// The first and last lines of `text`, in about `limit` bytes.
fn abridged(text: String, limit: usize) -> String {
    if text.len() <= limit {
        return text;
    }
    let head = &text[..text.floor_char_boundary(limit / 2)];
    let head = &head[..head.rfind('\n').map_or(0, |end| end + 1)];
    let tail = &text[text.ceil_char_boundary(text.len() - limit / 2)..];
    let tail = tail.split_once('\n').map_or("", |(_, lines)| lines);
    let bytes = text.len() - head.len() - tail.len();
    format!("{head}[{bytes} bytes are left out here; `orch show` has them]\n{tail}")
}

/// By item.
async fn diffs(
    state: &RunState,
    items: &[&Item],
    repository: &Repository,
    masker: &Masker,
) -> Result<HashMap<String, String>, Error> {
    let change = |item: &&Item| {
        let session = state.session_of(item)?;
        Some((item.id.clone(), (session.start.clone(), session.commit()?.clone())))
    };
    let (ids, changes): (Vec<_>, Vec<_>) = items.iter().filter_map(change).unzip();
    let patches = repository.patches(changes, share(ids.len())).await?;
    let masker = masker.clone();
    let texts = patches.into_iter().map(move |patch| {
        let Some(patch) = patch else { return "[git no longer has this commit]".to_owned() };
        let rest = format!("[{} more lines are on the task's branch]", patch.lines_left_out);
        masker.mask(&patch.text).into_owned() + if patch.lines_left_out > 0 { &rest } else { "" }
    });
    let masked = tokio::task::spawn_blocking(|| ids.into_iter().zip(texts).collect());
    masked.await.or_error(|| "cannot mask the diffs".into())
}
