//! Puts each file in its group or leaves it out, and cuts groups into batches.

use std::collections::{BTreeMap, BTreeSet};

use orch_agents::permission::Permissions;
use orch_agents::tool::{Group, Tool};
use orch_core::state::LeftOut;
use orch_git::history::{FileChange, FileKind, Patch};
use orch_tools::permissions;
use orch_workflows::FileQuery;

use super::{Grouping, MAX_DIFF_BYTES, lockfiles, paths};

/// One file of an item.
#[derive(Default)]
pub(super) struct Entry {
    pub(super) path: String,
    pub(super) is_deleted: bool,
    /// Its diff, or a note in its place.
    pub(super) diff: String,
    pub(super) changed_lines: usize,
    /// The size of its whole diff.
    bytes: usize,
}

pub(super) struct Sorter<'a> {
    query: &'a FileQuery,
    grouping: Option<&'a Grouping>,
    /// `None` if there is no `Read` rule.
    permissions: Option<&'a Permissions>,
    pub(super) groups: BTreeMap<String, Vec<Entry>>,
    /// The groups with a change that the query matches, even if no agent can read it.
    pub(super) touched: BTreeSet<String>,
    pub(super) left_out: Vec<LeftOut>,
}

impl<'a> Sorter<'a> {
    pub(super) fn new(
        query: &'a FileQuery,
        grouping: Option<&'a Grouping>,
        permissions: &'a Permissions,
    ) -> Self {
        let mut rules = permissions.allow.iter().chain(&permissions.deny);
        Self {
            query,
            grouping,
            permissions: rules.any(|rule| rule.group == Group::Read).then_some(permissions),
            groups: BTreeMap::new(),
            touched: BTreeSet::new(),
            left_out: Vec::new(),
        }
    }

    pub(super) fn add_file(&mut self, path: &str) {
        self.place(Entry { path: path.into(), ..Entry::default() });
    }

    pub(super) fn add_change(&mut self, change: FileChange) {
        let names = || change.moved_from.iter().chain([&change.path]);
        let is_hidden =
            self.permissions.is_some_and(|rules| names().any(|it| permissions::hides(rules, it)));
        let obstacle = if is_hidden { Some("hidden by a Read rule") } else { unreadable(&change) };
        let FileChange { path, moved_from, is_deleted, patch, changed_lines, .. } = change;
        // A file that moves away is a change to the group that loses it.
        if let Some(old) = moved_from.filter(|old| self.is_left_behind(old, &path)) {
            let diff = format!("({old} was moved to {path})\n");
            let entry =
                Entry { path: old, is_deleted: true, bytes: diff.len(), diff, changed_lines };
            self.offer(entry, obstacle);
        }
        let (bytes, diff) = match patch {
            _ if is_hidden => (0, format!("(the diff of {path} is withheld by a Read rule)\n")),
            Patch::Text(text) => (text.len(), text),
            Patch::TooLarge { bytes } => {
                let tool = Tool::ShowDiff;
                (
                    bytes,
                    format!(
                        "(the diff of {path} has {bytes} bytes, too many to show here; read it with {tool})\n"
                    ),
                )
            }
        };
        self.offer(Entry { path, is_deleted, diff, changed_lines, bytes }, obstacle);
    }

    fn is_left_behind(&self, old: &str, new: &str) -> bool {
        let parts = self.grouping.is_some_and(|it| it.group_of(old) != it.group_of(new));
        self.query.admits(old) && (parts || !self.query.admits(new))
    }

    /// Adds the entry or leaves it out. `obstacle` applies only to agents, not to commands.
    fn offer(&mut self, entry: Entry, obstacle: Option<&str>) {
        let reason = if self.query.excludes(&entry.path) {
            Some("excluded")
        } else if !self.query.includes(&entry.path) {
            Some("not matched by `files`")
        } else if !self.query.admits(&entry.path) {
            Some("not matched by `containing`")
        } else {
            self.touched.insert(self.group_of(&entry.path));
            obstacle.filter(|_| self.query.is_for_agent)
        };
        match reason {
            Some(reason) => self.left_out.push(LeftOut { path: entry.path, reason: reason.into() }),
            None => self.place(entry),
        }
    }

    fn place(&mut self, entry: Entry) {
        self.groups.entry(self.group_of(&entry.path)).or_default().push(entry);
    }

    /// Without `group_by`, each file is its own group. With `batch_size`, all are in one.
    fn group_of(&self, path: &str) -> String {
        match (self.grouping, self.query.batch_size) {
            (Some(grouping), _) => grouping.group_of(path),
            (None, Some(_)) => paths::ROOT.into(),
            (None, None) => path.into(),
        }
    }
}

/// Why an agent should not be given this change, if there is a reason.
fn unreadable(change: &FileChange) -> Option<&'static str> {
    match (change.kind, change.is_generated) {
        (FileKind::Submodule, _) => Some("submodule"),
        (_, Some(true)) => Some("generated"),
        (FileKind::NotDiffed, _) => Some("marked -diff in .gitattributes"),
        (FileKind::Binary, _) => Some("binary"),
        (FileKind::Text, None) if lockfiles::is_one(&change.path) => Some("lockfile"),
        (FileKind::Text, _) => None,
    }
}

/// Splits entries by `batch_size` and, for an agent, [`MAX_DIFF_BYTES`]. Returns at least one.
pub(super) fn batches<'a>(entries: &'a [Entry], query: &FileQuery) -> Vec<&'a [Entry]> {
    let max_files = query.batch_size.map_or(usize::MAX, usize::from);
    let (mut batches, mut start, mut bytes) = (Vec::new(), 0, 0);
    for (index, entry) in entries.iter().enumerate() {
        let is_too_long = query.is_for_agent && bytes + entry.bytes > MAX_DIFF_BYTES;
        if index > start && (is_too_long || index - start == max_files) {
            batches.push(&entries[start..index]);
            (start, bytes) = (index, 0);
        }
        bytes += entry.bytes;
    }
    batches.push(&entries[start..]);
    batches
}
