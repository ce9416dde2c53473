//! Finds the errors that edits caused: those that the files have now, less those they had before.
//!
//! The server is shown the old texts and then the new, so the edit never has to wait for it.

use std::collections::BTreeSet;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::time::Duration;

use lsp_types::Position;
use orch_base::text::{clip, one_line, plural};
use similar::{DiffTag, TextDiff};

use super::error::ServerError;
use super::sources::{Sources, Texts};
use crate::builtin::error::shown;
use crate::lsp::position::line_at;
use crate::lsp::{Fault, Server, Symbol};

const MOST_FILES: usize = 24;
/// How many changed declarations are followed to the files that use them.
const MOST_SYMBOLS: usize = 8;
/// After this, the diff makes do with larger hunks.
const DIFF_TIME: Duration = Duration::from_millis(50);
const MOST_SHOWN: usize = 10;
const MESSAGE_CHARS: usize = 300;

struct Problem {
    path: PathBuf,
    position: Position,
    message: String,
    /// The text of its line, which tells it from others of its kind wherever that line has moved.
    line: String,
}

/// `None` if there are no new errors.
pub(super) async fn report(
    name: &str,
    server: &mut Server,
    sources: &Sources,
    before: &Texts,
) -> Result<Option<String>, ServerError> {
    let now = sources.texts(before.keys().cloned().collect()).await?;
    show(server, before);
    server.loaded().await?;
    let mut users = users_of_changes(server, before, &now).await?;
    users.retain(|path| !before.contains_key(path) && server.serves(path));
    let all: Vec<_> = before.keys().cloned().chain(users).collect();
    let (checked, unchecked) = all.split_at(all.len().min(MOST_FILES));
    sources.show(server, checked.iter().skip(before.len()).cloned().collect()).await?;

    let old = problems(server, checked).await?;
    show(server, &now);
    let new = without(problems(server, checked).await?, old);
    let mut lines = Vec::new();
    if !new.is_empty() {
        lines.push(format!("[`{name}` finds {}:]", plural(new.len(), "new error")));
    }
    lines.extend(new.iter().take(MOST_SHOWN).map(|Problem { path, position, message, .. }| {
        format!("{}:{}: {}", shown(path), position.line + 1, clip(message, MESSAGE_CHARS))
    }));
    if !unchecked.is_empty() {
        let count = plural(unchecked.len(), "more file");
        lines.push(format!("[`{name}` checked {MOST_FILES} files, and left out {count}.]"));
    }
    if before.iter().any(|(path, old)| old.is_some() && now[path].is_none()) {
        lines.push(format!("[`{name}` may miss errors in files that imported what is gone.]"));
    }
    Ok((!lines.is_empty()).then(|| lines.join("\n")))
}

fn show(server: &mut Server, texts: &Texts) {
    texts.iter().for_each(|(path, text)| server.show(path, text.as_deref()));
}

/// The files that referred to a declaration that has changed. Few servers check a closed file.
async fn users_of_changes(
    server: &Server,
    before: &Texts,
    now: &Texts,
) -> Result<BTreeSet<PathBuf>, Fault> {
    let mut changed: Vec<(&Path, Symbol)> = Vec::new();
    for (path, old) in before.iter().take(MOST_FILES) {
        let Some(old) = old else { continue };
        let lines = changed_lines(old, now[path].as_deref().unwrap_or_default());
        let is_changed = |Symbol { range, .. }: &Symbol| {
            let (first, last) = (range.start.line as usize, range.end.line as usize);
            lines.iter().any(|lines| lines.start <= last && lines.end > first)
        };
        let symbols = unless_refused(server.outline(path).await)?.into_iter().filter(is_changed);
        changed.extend(symbols.map(|symbol| (path.as_path(), symbol)));
    }
    changed.sort_by_key(|(_, symbol)| symbol.depth);
    let mut users = BTreeSet::new();
    for (path, symbol) in changed.iter().take(MOST_SYMBOLS) {
        let found = unless_refused(server.references(path, symbol.position).await)?;
        users.extend(found.iter().filter_map(|location| server.path(&location.uri)));
    }
    Ok(users)
}

/// Counted in `old`, from 0. An insertion is an empty range.
fn changed_lines(old: &str, new: &str) -> Vec<Range<usize>> {
    let diff = TextDiff::configure().timeout(DIFF_TIME).diff_lines(old, new);
    diff.ops().iter().filter(|op| op.tag() != DiffTag::Equal).map(|op| op.old_range()).collect()
}

/// Some servers give errors and nothing else, and not every declaration has references.
fn unless_refused<T>(answer: Result<Vec<T>, Fault>) -> Result<Vec<T>, Fault> {
    if let Err(Fault::Refused(_)) = answer { Ok(Vec::new()) } else { answer }
}

async fn problems(server: &mut Server, paths: &[PathBuf]) -> Result<Vec<Problem>, Fault> {
    let mut problems = Vec::new();
    for path in paths {
        let Some(text) = server.text(path).map(str::to_owned) else { continue };
        let mut errors = server.errors(path).await?;
        errors.sort_by_key(|error| error.range.start);
        problems.extend(errors.iter().map(|error| Problem {
            path: path.clone(),
            position: error.range.start,
            message: one_line(&server.relative(&error.message)),
            line: line_at(&text, error.range.start).to_owned(),
        }));
    }
    Ok(problems)
}

/// Each old problem accounts for one new one: on an unchanged line if it can, or else on any.
fn without(mut new: Vec<Problem>, mut old: Vec<Problem>) -> Vec<Problem> {
    for on_any_line in [false, true] {
        new.retain(|new| {
            let is_same = |old: &Problem| {
                old.path == new.path
                    && old.message == new.message
                    && (on_any_line || old.line == new.line)
            };
            old.iter().position(is_same).map(|at| old.swap_remove(at)).is_none()
        });
    }
    new
}
