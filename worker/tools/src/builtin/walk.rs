//! Walks the worktree in name order, the same on every machine.
//!
//! It obeys only the repository's `.gitignore` files. It descends through open folder handles,
//! while `ignore`'s own walker uses paths and would read a `.gitignore` that links elsewhere.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use globset::{GlobBuilder, GlobSet};
use ignore::gitignore::{Gitignore, GitignoreBuilder};
use orch_base::text::{decode, plural};
use rustix::fs::FileType;

use super::error::{ToolError, shown};
use super::files::Files;
use super::root::{Folder, Location};

const IGNORE_FILE: &str = ".gitignore";
const MAX_IGNORE_BYTES: u64 = 1 << 20;

pub(super) struct Entry {
    pub(super) path: PathBuf,
    pub(super) kind: FileType,
    folder: Arc<Folder>,
}

impl Entry {
    pub(super) fn open(&self) -> io::Result<File> {
        self.folder.file(self.path.file_name().unwrap_or_default())
    }

    /// A digest of its metadata, which differs after any change to it.
    pub(super) fn stamp(&self) -> io::Result<u64> {
        self.folder.stamp(self.path.file_name().unwrap_or_default())
    }
}

/// What a walk could not show. Results report it, so that the model does not assume it is absent.
#[derive(Default)]
pub(super) struct Omissions {
    pub(super) by_rules: usize,
    pub(super) unreadable: Vec<PathBuf>,
}

impl Omissions {
    pub(super) fn notes(&self) -> String {
        let mut notes = String::new();
        if self.by_rules > 0 {
            notes += &format!("\n[Permission rules hide {}.]", plural(self.by_rules, "path"));
        }
        if let Some(first) = self.unreadable.iter().min() {
            let count = plural(self.unreadable.len(), "path");
            notes += &format!("\n[{count} could not be read, such as `{}`.]", shown(first));
        }
        notes
    }
}

struct Level {
    path: PathBuf,
    folder: Arc<Folder>,
    ignores: Option<Gitignore>,
    /// It is ignored, and is walked only for its tracked files.
    is_ignored: bool,
    entries: std::vec::IntoIter<(OsString, FileType)>,
}

impl Level {
    fn open(path: PathBuf, folder: Folder) -> io::Result<Self> {
        let entries = folder.entries()?;
        let has_ignores = entries.iter().any(|(name, kind)| name == IGNORE_FILE && kind.is_file());
        let ignores = has_ignores.then(|| read_ignores(&folder)).transpose()?;
        Ok(Self {
            path,
            folder: Arc::new(folder),
            ignores,
            is_ignored: false,
            entries: entries.into_iter(),
        })
    }
}

/// Yields all that is not a folder, below where it starts. Links are not followed.
pub(super) struct Walk<'a> {
    files: &'a Files,
    start: &'a Location,
    /// From the root down. Those above the start are there for their ignore files.
    levels: Vec<Level>,
    heeds_rules: bool,
    pub(super) omissions: Omissions,
}

impl<'a> Walk<'a> {
    /// The start is walked even if it is ignored, since it was asked for by name.
    pub(super) fn new(files: &'a Files, start: &'a Location) -> io::Result<Self> {
        let mut levels = Vec::new();
        let mut level = Level::open(PathBuf::new(), files.root.folder(Path::new(""))?)?;
        for name in &start.real {
            let below = Level::open(level.path.join(name), level.folder.folder(name)?)?;
            level.entries = Vec::new().into_iter();
            levels.push(std::mem::replace(&mut level, below));
        }
        levels.push(level);
        Ok(Self { files, start, levels, heeds_rules: true, omissions: Omissions::default() })
    }

    /// For a walk whose paths the model does not get to see.
    pub(super) fn despite_rules(self) -> Self {
        Self { heeds_rules: false, ..self }
    }

    /// What the start itself holds that rules permit, each with whether it is ignored.
    pub(super) fn children(&mut self) -> Vec<(Entry, bool)> {
        let mut children = Vec::new();
        while let Some(entry) = self.next_in_level() {
            if self.passes_rules(&entry) {
                let is_ignored = self.is_ignored(&entry);
                children.push((entry, is_ignored));
            }
        }
        children
    }

    fn next_in_level(&mut self) -> Option<Entry> {
        let level = self.levels.last_mut()?;
        let (name, kind) = level.entries.next()?;
        Some(Entry { path: level.path.join(name), kind, folder: Arc::clone(&level.folder) })
    }

    fn is_ignored(&self, entry: &Entry) -> bool {
        self.matches_ignores(entry) && !self.files.is_tracked(&entry.path)
    }

    fn matches_ignores(&self, entry: &Entry) -> bool {
        self.files.heeds_ignores
            && (self.levels.last().is_some_and(|level| level.is_ignored)
                || ignores_match(&self.levels, &entry.path, entry.kind.is_dir()))
    }

    fn passes_rules(&mut self, entry: &Entry) -> bool {
        let rules = &self.files.policy.read;
        let permits = |path: &Path| match entry.kind {
            FileType::Directory => rules.check_folder(path).is_ok(),
            _ => rules.permits(path),
        };
        let Location { named, real } = self.start;
        let permits_as_named =
            || entry.path.strip_prefix(real).is_ok_and(|rest| permits(&named.join(rest)));
        let passes = permits(&entry.path) && (named == real || permits_as_named());
        self.omissions.by_rules += usize::from(!passes);
        passes
    }
}

impl Iterator for Walk<'_> {
    type Item = Entry;

    fn next(&mut self) -> Option<Entry> {
        loop {
            let Some(entry) = self.next_in_level() else {
                self.levels.pop()?;
                continue;
            };
            if self.is_ignored(&entry) || self.heeds_rules && !self.passes_rules(&entry) {
                continue;
            }
            if !entry.kind.is_dir() {
                return Some(entry);
            }
            let folder = entry.folder.folder(entry.path.file_name().unwrap_or_default());
            match folder.and_then(|folder| Level::open(entry.path.clone(), folder)) {
                Ok(level) => {
                    self.levels.push(Level { is_ignored: self.matches_ignores(&entry), ..level })
                }
                Err(_) => self.omissions.unreadable.push(entry.path),
            }
        }
    }
}

/// Whether a `.gitignore` matches the file at `path`, or a folder above it.
fn is_ignored(files: &Files, path: &Path) -> bool {
    let folder = path.parent().unwrap_or(path);
    let start = Location { named: folder.into(), real: folder.into() };
    let Ok(Walk { levels, .. }) = Walk::new(files, &start) else { return false };
    let is_folder_ignored =
        |depth: usize| ignores_match(&levels[..depth], &levels[depth].path, true);
    (1..levels.len()).any(is_folder_ignored) || ignores_match(&levels, path, false)
}

/// The deepest `.gitignore` that has a pattern for `path` decides.
fn ignores_match(levels: &[Level], path: &Path, is_folder: bool) -> bool {
    let mut verdicts = levels.iter().rev().filter_map(|level| {
        Some(level.ignores.as_ref()?.matched(path.strip_prefix(&level.path).ok()?, is_folder))
    });
    verdicts.find(|verdict| !verdict.is_none()).is_some_and(|verdict| verdict.is_ignore())
}

fn read_ignores(folder: &Folder) -> io::Result<Gitignore> {
    let mut bytes = Vec::new();
    folder.file(IGNORE_FILE.as_ref())?.take(MAX_IGNORE_BYTES).read_to_end(&mut bytes)?;
    let mut builder = GitignoreBuilder::new(".");
    for line in decode(&bytes).text.lines() {
        // As in git, a broken pattern matches nothing.
        if let Err(error) = builder.add_line(None, line) {
            tracing::debug!("skipped a line of {IGNORE_FILE}: {error}");
        }
    }
    builder.build().map_err(io::Error::other)
}

/// The `glob` argument. Without a `/` it matches a name at any depth; with one, a path from the
/// root or from the start of the walk. A leading `!` turns it around.
pub(super) struct PathFilter {
    matcher: GlobSet,
    is_negated: bool,
}

impl PathFilter {
    pub(super) fn new(text: &str) -> Result<Self, ToolError> {
        let glob = text.trim_start_matches('!');
        let folder_content = if glob.ends_with('/') { "**" } else { "" };
        let any_depth = if glob.contains('/') { "" } else { "**/" };
        let glob = glob.trim_start_matches("./").trim_start_matches('/');
        let matcher = GlobBuilder::new(&format!("{any_depth}{glob}{folder_content}"))
            .literal_separator(true)
            .build()
            .and_then(|glob| GlobSet::new([glob]))
            .map_err(|error| {
                let cause = error.kind();
                ToolError::Failed(format!("Bad glob: {cause}. One looks like `src/**/*.{{c,h}}`."))
            })?;
        Ok(Self { matcher, is_negated: text.starts_with('!') })
    }

    pub(super) fn keeps(&self, path: &Path, start: &Location) -> bool {
        let from_start = || path.strip_prefix(&start.real).is_ok_and(|p| self.matcher.is_match(p));
        (self.matcher.is_match(path) || from_start()) != self.is_negated
    }
}

impl Files {
    /// Whether a file is there that git would not commit.
    pub(super) fn is_ignored(&self, path: &Path) -> bool {
        self.root.kind(path).is_ok() && self.would_be_ignored(path)
    }

    /// The same for a file that need not exist yet.
    pub(super) fn would_be_ignored(&self, path: &Path) -> bool {
        !self.is_tracked(path) && is_ignored(self, path)
    }
}
