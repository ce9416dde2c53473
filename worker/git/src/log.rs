//! What a change did to each file, and the commit history of a file.
//!
//! Neither depends on the user's git settings, or on attributes that a change could set to hide
//! itself.

use std::collections::HashSet;
use std::io::{self, BufRead, Read};
use std::ops::ControlFlow;
use std::path::Path;

use orch_base::git::CommitId;

use super::{At, Error, Git, Repository, Result};
use crate::RawChange;

/// A file whose two versions take more than this together is not compared.
const MAX_COMPARED_BYTES: usize = 8 << 20;
/// More context than such a file can have lines.
const ALL_CONTEXT: &str = "--unified=10000000";
/// With more earlier names than this, every file is compared, as they may not fit a command line.
const MAX_NAMES: usize = 100;

/// A diff with full context: every line of both versions, prefixed by ` `, `-`, `+` or `\`.
pub enum Comparison {
    Lines(String),
    Binary,
    TooLarge,
}

pub struct Log {
    /// Newest first.
    pub commits: Vec<Logged>,
    pub is_shallow: bool,
}

pub struct Logged {
    /// The author date, which a rebase keeps.
    pub date: String,
    pub author: String,
    pub message: String,
}

impl Repository {
    /// Folds over the changed files that have or had a name at or below `path`, one in memory at
    /// a time. Once `visit` breaks, it gets the remaining files with no comparison.
    pub async fn compare<S: Send + 'static>(
        &self,
        (from, to): (&CommitId, &CommitId),
        path: &Path,
        mut state: S,
        visit: fn(&mut S, &RawChange, Option<Comparison>) -> ControlFlow<()>,
    ) -> Result<S> {
        let (pair, path) = ([from.to_string(), to.to_string()], path.to_owned());
        self.work(move |repository| {
            let changes = || {
                let git =
                    repository.git("diff-tree -r -z --raw -M -l1000 --no-ext-diff --no-textconv");
                git.settings(["diff.suppressBlankEmpty=false"]).args(&pair)
            };
            // A rename is only seen if both of its names are asked for.
            let all =
                changes().stream(|output| RawChange::read_all(output).at("compare", &path))?;
            let is_under = |change: &RawChange| change.paths().any(|own| own.starts_with(&path));
            let wanted: Vec<_> = all.iter().filter(|change| is_under(change)).collect();
            if wanted.is_empty() {
                return Ok(state);
            }
            let names = wanted.iter().flat_map(|change| change.paths());
            let mut names: Vec<_> = names.filter(|name| !name.starts_with(&path)).collect();
            names.push(&path);
            if names.len() > MAX_NAMES {
                names.clear();
            }
            limited_to(changes().args(["--patch", "--text", ALL_CONTEXT]), &names).stream(
                |output| {
                    let mut is_wanted = true;
                    let changes = RawChange::read_all(output).at("compare", &path)?;
                    output.skip_until(0).at("compare", &path)?;
                    read_section(output).at("compare", &path)?;
                    for change in changes {
                        let lines = read_sections(output, &change).at("compare", &path)?;
                        if is_under(&change) {
                            let compare = || repository.comparison(&change, lines);
                            let comparison = is_wanted.then(compare).transpose()?;
                            is_wanted &= visit(&mut state, &change, comparison).is_continue();
                        }
                    }
                    Ok(())
                },
            )?;
            Ok(state)
        })
        .await
    }

    /// The change to the one file that has or had this name. `None` if there is none.
    pub async fn compare_file(
        &self,
        range: (&CommitId, &CommitId),
        path: &Path,
    ) -> Result<Option<(RawChange, Comparison)>> {
        let compared =
            self.compare(range, path, (path.to_owned(), None), |state, change, lines| {
                let (path, found) = state;
                // One file may have left the name that another took.
                if change.path() == path || found.is_none() && change.paths().any(|own| own == path)
                {
                    *found = lines.map(|lines| (change.clone(), lines));
                }
                ControlFlow::Continue(())
            });
        Ok(compared.await?.1)
    }

    fn comparison(&self, change: &RawChange, lines: Vec<u8>) -> Result<Comparison> {
        let lines = match String::from_utf8(lines) {
            Ok(text) if !text.contains('\0') => text,
            _ => match self.decoded_diff(change, MAX_COMPARED_BYTES)? {
                Some(diff) => diff.hunks.split_inclusive('\n').skip(1).collect(),
                None => return Ok(Comparison::Binary),
            },
        };
        Ok(if lines.len() > MAX_COMPARED_BYTES {
            Comparison::TooLarge
        } else {
            Comparison::Lines(lines)
        })
    }

    /// At most `limit` commits up to `base` that changed what is `path` at `tip`, through renames
    /// and without merges.
    pub async fn log(
        &self,
        (base, tip): (&CommitId, &CommitId),
        path: &Path,
        limit: usize,
    ) -> Result<Log> {
        let (range, tip, path) = (format!("{base}..{tip}"), tip.to_string(), path.to_owned());
        self.work(move |repository| {
            let file = repository.common_dir().join("shallow");
            let boundary = match std::fs::read_to_string(&file) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => String::new(),
                read => read.at("read", &file)?,
            };
            let after_base = repository.git("rev-list").arg(range).text()?;
            let after_base: HashSet<_> = after_base.lines().collect();
            let git = repository.git(
                "log -z --no-merges --author-date-order --no-show-signature --no-notes \
                 --no-color --encoding=UTF-8 --format=%H%n%as%n%an%n%B",
            );
            let follow = if path.as_os_str().is_empty() { "--no-follow" } else { "--follow" };
            let most =
                format!("--max-count={}", limit + boundary.lines().count() + after_base.len());
            let output = limited_to(git.args([follow, &most, &tip]), &[&path]).run()?;

            let mut commits = Vec::new();
            for record in String::from_utf8_lossy(&output).split_terminator('\0') {
                let [id, date, author, message] = record.splitn(4, '\n').collect::<Vec<_>>()[..]
                else {
                    return Err(Error::unexpected_output("log", record.as_bytes()));
                };
                // A commit at a shallow clone's boundary appears to add every file.
                if !boundary.contains(id) && !after_base.contains(id) && commits.len() < limit {
                    let [date, author, message] = [date, author, message].map(str::to_owned);
                    commits.push(Logged { date, author, message });
                }
            }
            Ok(Log { commits, is_shallow: !boundary.is_empty() })
        })
        .await
    }
}

/// With no paths, or only the root, git covers every file.
fn limited_to<'a>(git: Git<'a>, paths: &[&Path]) -> Git<'a> {
    let paths = paths.iter().filter(|path| !path.as_os_str().is_empty());
    git.env("GIT_LITERAL_PATHSPECS", "1").arg("--").args(paths)
}

fn read_sections(output: &mut dyn BufRead, change: &RawChange) -> io::Result<Vec<u8>> {
    let sections = (0..change.sections()).map(|_| read_section(output));
    Ok(sections.collect::<io::Result<Vec<_>>>()?.concat())
}

/// Reads past the next `diff --git`, and returns the lines of the hunk before it. Lines after
/// [`MAX_COMPARED_BYTES`] is exceeded are dropped.
fn read_section(output: &mut dyn BufRead) -> io::Result<Vec<u8>> {
    let (mut kept, mut line, mut is_in_hunk) = (Vec::new(), Vec::new(), false);
    loop {
        line.clear();
        output.take(MAX_COMPARED_BYTES as u64 + 1).read_until(b'\n', &mut line)?;
        if line.is_empty() || line.starts_with(b"diff --git ") {
            return Ok(kept);
        }
        if !line.ends_with(b"\n") {
            output.skip_until(b'\n')?;
        }
        if line.starts_with(b"@@") {
            is_in_hunk = true;
        } else if is_in_hunk && kept.len() <= MAX_COMPARED_BYTES {
            kept.append(&mut line);
        }
    }
}
