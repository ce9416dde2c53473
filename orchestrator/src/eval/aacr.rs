//! Turns a copy of AACR-Bench (alibaba/aacr-bench) into a suite.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use orch_agents::finding::Side;
use orch_base::text::plural;
use orch_git::Repository;
use serde::Deserialize;

use super::suite::{self, Defect};
use crate::error::{Error, OrError};
use crate::terminal::{self, quoted};

const DATASET: &str = "dataset/positive_samples.json";
const ABOUT: &str =
    "The cases and notes are from AACR-Bench (alibaba/aacr-bench), under the Apache License 2.0.";

#[derive(Deserialize)]
struct Request {
    #[serde(rename = "githubPrUrl")]
    url: String,
    /// The branch that the request goes into, despite its name.
    source_commit: String,
    target_commit: String,
    comments: Vec<Comment>,
}

#[derive(Deserialize)]
struct Comment {
    path: String,
    side: Option<String>,
    from_line: Option<u32>,
    to_line: Option<u32>,
    note: String,
}

/// The suite of the requests whose repositories are in `clones`, as `NAME` or `OWNER/NAME`.
pub(crate) async fn import(copy: &Path, clones: &Path) -> Result<String, Error> {
    let path = if copy.is_dir() { copy.join(DATASET) } else { copy.to_owned() };
    let reading = || format!("cannot read {} as AACR-Bench", path.display());
    let requests = std::fs::read(&path)
        .or_error(reading)
        .and_then(|bytes| serde_json::from_slice(&bytes).or_error(reading));
    let requests: Vec<Request> =
        requests.map_err(|error| error.hint("name a clone of alibaba/aacr-bench"))?;

    let (mut entries, mut lacking) = (Vec::new(), BTreeMap::<_, usize>::new());
    for request in requests {
        let [number, _, name, owner, ..] = request.url.rsplit('/').collect::<Vec<_>>()[..] else {
            return Err(Error::new(format!("{}: `{}` is no pull request", reading(), request.url)));
        };
        let folders: [PathBuf; 2] = [clones.join(owner).join(name), clones.join(name)];
        let Some(folder) = folders.iter().find(|folder| folder.join(".git").exists()) else {
            *lacking.entry(format!("{owner}/{name}")).or_default() += 1;
            continue;
        };
        let (repository, name) =
            (Repository::open(folder).await?, format!("{owner}/{name}#{number}"));
        let commits = [&*request.source_commit, &*request.target_commit];
        if repository.resolve(commits[0]).await.is_err()
            || repository.resolve(commits[1]).await.is_err()
        {
            let (folder, commits) =
                (quoted(&folder.to_string_lossy()), commits.map(quoted).join(" "));
            terminal::warning(format!(
                "{name} is left out, as its commits are missing; try `git -C {folder} fetch origin {commits}`"
            ));
            continue;
        }
        let defects: Vec<_> = request.comments.into_iter().map(Defect::from).collect();
        entries.push(suite::entry(&name, repository.root(), commits, &defects));
    }
    let left_out = plural(lacking.values().sum(), "case");
    if entries.is_empty() {
        let names = Vec::from_iter(lacking.keys().map(String::as_str)).join(", ");
        return Err(Error::new(format!(
            "{} has no repository with the commits of a case",
            clones.display()
        ))
        .hint(format!("clone any of these into it: {names}")));
    }
    terminal::note(format!(
        "Imported {}. Left out for lack of a clone: {left_out}.",
        plural(entries.len(), "case")
    ));
    Ok(suite::text_of(ABOUT, &entries))
}

impl From<Comment> for Defect {
    fn from(Comment { path, side, from_line, to_line, note }: Comment) -> Self {
        let side = if side.is_some_and(|it| it.eq_ignore_ascii_case("left")) {
            Side::Old
        } else {
            Side::New
        };
        Self { path, side, line: from_line.or(to_line), end_line: to_line, note }
    }
}
