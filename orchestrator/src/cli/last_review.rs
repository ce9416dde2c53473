//! Finds what a review knows before it starts: its request's words, and the last review's findings.

use std::path::Path;

use orch_base::text::decode;
use orch_core::review::Review;
use orch_core::state::{RunInfo, RunState};
use orch_core::threads::Threads;
use orch_git::Repository;

use super::Place;
use crate::error::{Error, OrError};
use crate::project::target;
use crate::publish::ThreadsFile;

/// How many of the repository's runs are opened in search of the last review.
const RUNS_SEARCHED: usize = 20;

/// From the file of `--threads`, or else from this machine's last review of the branch.
pub(super) fn threads(
    place: &Place,
    repository: &Repository,
    info: &RunInfo,
    file: Option<&Path>,
) -> Result<Threads, Error> {
    let mut threads = match file {
        Some(path) => read(path)?.of_workflow(&info.name),
        None => last_review(place, repository, info)?.map_or_else(Threads::default, |state| {
            Threads { findings: Review::of(&state).tracked(&state), ..Threads::default() }
        }),
    };
    if threads.title.is_empty() {
        [threads.title, threads.description] = target::title_and_description();
    }
    Ok(threads)
}

fn read(path: &Path) -> Result<ThreadsFile, Error> {
    let doing = || format!("cannot read {}, which --threads names", path.display());
    let read = std::fs::read(path).or_error(doing);
    read.and_then(|bytes| serde_json::from_str(&decode(&bytes).text).or_error(doing))
        .map_err(|error| error.hint("write it with `orch threads > FILE`"))
}

/// With other inputs, a finding that is absent may only be out of scope.
fn last_review(
    place: &Place,
    repository: &Repository,
    info: &RunInfo,
) -> Result<Option<RunState>, Error> {
    if !info.reads_cache || info.review.branch.is_none() {
        return Ok(None);
    }
    let is_alike = |RunState { info: it, .. }: &RunState| {
        (&it.name, &it.review.branch, &it.overrides.inputs)
            == (&info.name, &info.review.branch, &info.overrides.inputs)
            && !it.diff_bases.is_empty()
    };
    let folders = place.runs().of(repository.common_dir())?.into_iter().take(RUNS_SEARCHED);
    // `orch runs` reports a run that cannot be read.
    Ok(folders.filter_map(|folder| Some(folder.read().ok()?.1)).find(is_alike))
}
