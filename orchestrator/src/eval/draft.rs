//! Drafts cases from a repository's bug fixes, by the SZZ method: the commit that last wrote the
//! lines which a fix replaces is taken to have brought the bug.

use std::sync::LazyLock;

use indexmap::IndexMap;
use orch_base::diff::{self, Side};
use orch_base::git::CommitId;
use orch_base::text::{clip, plural};
use orch_git::Repository;
use orch_git::history::{FileChange, FileKind, Origin, Patch};
use regex::Regex;

use super::suite::{self, Defect};
use crate::error::Error;
use crate::terminal;

const COMMITS_SEARCHED: usize = 2_000;
/// In changed lines of code. In a larger fix, most lines are not the bug.
const LARGEST_FIX: usize = 30;
const LARGEST_CASE: usize = 1_000;
const PATCH_BYTES: usize = 100_000;
const LONGEST_NOTE: usize = 600;

const ABOUT: &str = "A draft. Each case is a commit whose lines a later fix replaced, and its note is that fix's\n\
    message. The bug may be older than the commit, so read each case, and delete the wrong ones.";

static FIX: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"\b(fix(e[sd])?|bug(fix)?|hotfix|regression)\b"));
static NO_BUG: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"\b(typos?|lint\w*|clippy|format\w*|spacing|docs?|comments?|tests?|ci|warnings?|review|conflicts?)\b",
    )
});
static NO_CODE: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"(^|[/_.-])(tests?|spec|docs?|examples?|changelog)([/_.-]|$)|\.(md|rst|txt|lock|sum|mod|json|toml|ya?ml)$",
    )
});

fn pattern(text: &str) -> Regex {
    Regex::new(&format!("(?i){text}")).expect("the pattern is a valid constant")
}

/// A suite of at most `limit` cases, from the latest fixes.
pub(crate) async fn draft(repository: &Repository, limit: usize) -> Result<String, Error> {
    let head = repository.resolve("HEAD").await?;
    let commits = repository.recent_commits(None, &head, COMMITS_SEARCHED).await?;
    let mut cases = IndexMap::<CommitId, (CommitId, Vec<Defect>)>::new();
    for (fix, message) in &commits {
        if cases.len() == limit {
            break;
        }
        let subject = message.lines().next().unwrap_or_default();
        if !FIX.is_match(subject) || NO_BUG.is_match(subject) {
            continue;
        }
        let Some((origin, last)) = culprit(repository, fix).await? else { continue };
        let Some((parent, changes)) = changes_of(repository, &origin.commit).await? else {
            continue;
        };
        if changes.iter().map(|it| it.changed_lines).sum::<usize>() <= LARGEST_CASE {
            let note = format!("Fixed in {}: {}", fix.short(), clip(message, LONGEST_NOTE));
            let defect = Defect {
                path: origin.path,
                side: Side::New,
                line: Some(origin.line),
                end_line: Some(last),
                note,
            };
            cases.entry(origin.commit).or_insert((parent, Vec::new())).1.push(defect);
        }
    }
    let searched = plural(commits.len(), "commit");
    if cases.is_empty() {
        return Err(Error::new(format!(
            "no small fix among the last {searched} leads to the commit that brought its bug"
        ))
        .hint(
            "in a shallow clone, run `git fetch --unshallow`; otherwise write the cases by hand",
        ));
    }
    terminal::note(format!(
        "Drafted {}. Read each before you trust it.",
        plural(cases.len(), "case")
    ));
    let entry = |(commit, (parent, defects)): (&CommitId, &(CommitId, Vec<Defect>))| {
        suite::entry(commit.short(), repository.root(), [parent.as_str(), commit.as_str()], defects)
    };
    Ok(suite::text_of(ABOUT, &Vec::from_iter(cases.iter().map(entry))))
}

/// `None` for a merge or a first commit.
async fn changes_of(
    repository: &Repository,
    commit: &CommitId,
) -> Result<Option<(CommitId, Vec<FileChange>)>, Error> {
    let Ok([parent]) = <[_; 1]>::try_from(repository.parents(commit).await?) else {
        return Ok(None);
    };
    let changes = repository.file_changes(&parent, commit, PATCH_BYTES).await?;
    Ok(Some((parent, changes)))
}

/// The longest run of lines with one origin among those that `fix` replaces: its first line's
/// origin, and its last line there.
async fn culprit(repository: &Repository, fix: &CommitId) -> Result<Option<(Origin, u32)>, Error> {
    let Some((parent, mut changes)) = changes_of(repository, fix).await? else { return Ok(None) };
    changes.retain(|it| it.kind == FileKind::Text && !NO_CODE.is_match(&it.path));
    if changes.iter().map(|it| it.changed_lines).sum::<usize>() > LARGEST_FIX {
        return Ok(None);
    }
    let mut origins = Vec::new();
    for change in &changes {
        let Patch::Text(patch) = &change.patch else { continue };
        let is_code = |text: &str| {
            text.contains(char::is_alphanumeric) && !text.trim_start().starts_with(['/', '#', '*'])
        };
        let removed =
            diff::hunks(patch).concat().into_iter().filter(|it| it.sign == '-' && is_code(it.text));
        let lines: Vec<_> = removed.filter_map(|it| it.number(Side::Old)).collect();
        origins.extend(
            repository
                .blame(&parent, change.moved_from.as_ref().unwrap_or(&change.path), &lines)
                .await?,
        );
    }
    let follows = |a: &Origin, b: &Origin| {
        (&a.commit, &a.path) == (&b.commit, &b.path)
            && (1..=3).contains(&b.line.wrapping_sub(a.line))
    };
    let longest = origins.chunk_by(follows).max_by_key(|run| run.len());
    Ok(longest.map(|run| (run[0].clone(), run[run.len() - 1].line)))
}
