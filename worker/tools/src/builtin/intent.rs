//! What a call would do, for hooks to check before it runs.
//!
//! Arguments are parsed by the tools' own code, so a hook and the tool cannot read one call
//! differently.

use std::path::{Path, PathBuf};

use orch_agents::settings::EditFormat;
use orch_agents::tool::Tool;
use serde_json::{Map, Value};

use super::arguments;
use super::patch::parse::{Action, Hunk, Section, Sign, parse};
use super::root::{LastLink, Root};
use super::specs::{self, Extras};

/// What a patch does to one file.
pub(crate) enum FileChange<'a> {
    Add { path: &'a str, content: String },
    Update { path: &'a str, old: String, new: String },
    Delete { path: &'a str },
}

/// A call's arguments as its schema spells them, or `None` if the tool will refuse them.
pub(crate) fn arguments(tool: Tool, text: &str) -> Option<Map<String, Value>> {
    // Trying both is unambiguous: no arguments are valid for both forms of `edit_file`.
    let formats = [EditFormat::Replace, EditFormat::Hashline];
    formats.into_iter().find_map(|format| match specs::parameters(tool, format, Extras::ALL) {
        // The session's own tools take their schema's spelling only.
        [] if text.trim().is_empty() => Some(Map::new()),
        [] => serde_json::from_str(text).ok(),
        parameters => serde_json::from_value(arguments::read(text, parameters).ok()?).ok(),
    })
}

/// A move is a deletion and an update. A patch that cannot be read changes nothing.
pub(crate) fn patched_files(patch: &str) -> Vec<FileChange<'_>> {
    let mut changes = Vec::new();
    for Section { path, action } in parse(patch).unwrap_or_default() {
        match action {
            Action::Add(lines) => changes.push(FileChange::Add { path, content: joined(lines) }),
            Action::Delete => changes.push(FileChange::Delete { path }),
            Action::Update { move_to, hunks } => {
                changes.extend(move_to.map(|_| FileChange::Delete { path }));
                let (old, new) = (without(Sign::Add, &hunks), without(Sign::Remove, &hunks));
                changes.push(FileChange::Update { path: move_to.unwrap_or(path), old, new });
            }
        }
    }
    changes
}

/// The files that a call of an edit tool names.
pub(super) fn edited_files(tool: Tool, arguments: &Value) -> Vec<String> {
    use FileChange::{Add, Delete, Update};
    let text = |key: &str| arguments[key].as_str().unwrap_or_default();
    if tool != Tool::ApplyPatch {
        return vec![text("path").to_owned()];
    }
    let changes = patched_files(text("input")).into_iter();
    changes.map(|(Add { path, .. } | Update { path, .. } | Delete { path })| path.into()).collect()
}

/// The absolute path as named, and with links followed. Never empty. Blocks.
pub(crate) fn places(worktree: &Path, given: &str) -> Vec<PathBuf> {
    let root = Root::new(worktree.to_owned(), None);
    let found = [LastLink::Keep, LastLink::Follow].map(|last| root.locate(given.as_ref(), last));
    let mut places = Vec::new();
    for path in found.into_iter().flatten().flat_map(|location| [location.named, location.real]) {
        let place = worktree.components().chain(path.components()).collect();
        if !places.contains(&place) {
            places.push(place);
        }
    }
    // The tools refuse such a path, and hooks are told of that too.
    if places.is_empty() { vec![worktree.join(given)] } else { places }
}

fn without(sign: Sign, hunks: &[Hunk]) -> String {
    let lines = hunks.iter().flat_map(|hunk| &hunk.lines);
    joined(lines.filter(|line| line.0 != sign).map(|line| line.1))
}

fn joined<'a>(lines: impl IntoIterator<Item = &'a str>) -> String {
    lines.into_iter().flat_map(|line| [line, "\n"]).collect()
}
