//! A slot's copy of a setup's result, which commands may change and orch can restore.
//!
//! It is restored while it is out of the worktree, in a folder that has the same names as the
//! result's own. Its watch follows the folders as they move in and out.

use std::collections::HashMap;
use std::fs::Metadata;
use std::hash::{BuildHasher, Hash};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::disk::{self, is_behind_link};
use super::scan::Stamp;
use super::setup_store::SetupResult;
use super::slot::TREE;
use super::watch::{Events, Paths, Watch, Watcher, is_everything, outermost};
use crate::Result;

pub(super) const SETUP: &str = "setup";

pub(super) struct SetupCopy {
    pub(super) result: Arc<SetupResult>,
    slot: PathBuf,
    /// The result's paths, and then those that running the setup again has added.
    paths: Vec<PathBuf>,
    /// Those that are in place, in the worktree's terms, with their stamps from when they came.
    moved_in: HashMap<PathBuf, Stamp>,
    pristine: Pristine,
    watch: Option<Watch>,
}

impl SetupCopy {
    /// It is empty until it is first restored. Without a `watcher`, restoring looks at every file.
    pub(super) fn new(
        result: Arc<SetupResult>,
        slot: &Path,
        watcher: Option<&Watcher>,
    ) -> Result<Self> {
        let folder = slot.join(SETUP);
        disk::remove(&folder)?;
        disk::make_folder(&folder)?;
        Ok(Self {
            paths: result.manifest.paths.iter().map(PathBuf::from).collect(),
            result,
            slot: slot.into(),
            moved_in: HashMap::new(),
            pristine: Pristine::default(),
            watch: watcher.map(|watcher| watcher.watch(&folder)),
        })
    }

    /// Whether the untracked `path` is no part of a task's change: it is one of the setup's
    /// folders, or one of its files that the task has left alone.
    pub(super) fn owns(&self, path: &Path) -> bool {
        let now = || self.slot.join(TREE).join(path).symlink_metadata().ok();
        self.moved_in
            .get(path)
            .is_some_and(|stamp| now().is_some_and(|it| Stamp::of(&it) == *stamp))
    }

    pub(super) fn has(&self, path: &Path) -> bool {
        self.moved_in.contains_key(path)
    }

    /// Takes paths of the worktree as its own, until it is next restored.
    pub(super) fn adopt(&mut self, paths: Vec<PathBuf>) {
        self.paths.extend(paths.iter().map(|path| Path::new(TREE).join(path)));
        self.moved_in.extend(paths.into_iter().map(|path| (path, Stamp::ABSENT)));
    }

    /// A path that the commit has taken stays out.
    pub(super) fn move_in(&mut self) -> Result<()> {
        for (position, path) in self.paths.clone().iter().enumerate() {
            let (name, place) = (name(position), self.slot.join(path));
            let from = self.slot.join(SETUP).join(&name);
            let Some(before) = disk::metadata(&from)? else { continue };
            if disk::move_in(&from, &self.slot, path)? {
                let stamp = self.note_move(&name, &before, &place)?;
                self.moved_in.extend(path.strip_prefix(TREE).map(|path| (path.into(), stamp)));
            }
        }
        let tree = self.slot.join(TREE);
        let folders = self.result.manifest.empty_folders.iter().map(Path::new);
        for folder in folders.filter(|folder| !is_behind_link(&tree, folder)) {
            // It fails if the commit has a file there, which wins.
            disk::make_folder(&tree.join(folder)).ok();
        }
        Ok(())
    }

    /// What cannot be moved is left for the reset, and copied again.
    pub(super) fn move_out(&mut self) -> Result<()> {
        let moved_in = std::mem::take(&mut self.moved_in);
        for (position, path) in self.paths.clone().iter().enumerate() {
            let (name, is_in) = (
                name(position),
                path.strip_prefix(TREE).map_or(true, |it| moved_in.contains_key(it)),
            );
            let to = self.slot.join(SETUP).join(&name);
            if let Ok(before) = self.slot.join(path).symlink_metadata()
                && is_in
                && disk::move_out(&self.slot, path, &to)
            {
                self.note_move(&name, &before, &to)?;
            }
        }
        Ok(())
    }

    /// Moving a file changes its stamp. Returns the new one.
    fn note_move(&mut self, name: &Path, before: &Metadata, now_at: &Path) -> Result<Stamp> {
        let Some(now) = disk::metadata(now_at)? else { return Ok(Stamp::ABSENT) };
        if self.pristine.has(name, before) {
            self.pristine.set(name, &now);
        }
        Ok(Stamp::of(&now))
    }

    /// Makes the copy equal to the result again. Call it while the copy is moved out.
    pub(super) fn restore(&mut self) -> Result<()> {
        let folder = self.slot.join(SETUP);
        let written = self.watch.as_ref().map(Watch::changed);
        let is_complete = written.as_ref().is_some_and(|written| !is_everything(written));
        let mut written = written.unwrap_or_default();
        written.remove(Path::new(""));
        let mut suspects = written.clone();
        // No watch is on the folders that these are moved to.
        for name in (0..self.paths.len()).map(name) {
            let found = disk::metadata(&folder.join(&name))?;
            if !is_complete || found.is_none_or(|it| !self.pristine.has(&name, &it)) {
                suspects.insert(name);
            }
        }
        let mut mirror = Mirror {
            from: &self.result.files(),
            to: &folder,
            written: &written,
            pristine: &mut self.pristine,
        };
        let folders = mirror.run(outermost(&suspects).into_iter().map(Path::to_owned).collect())?;
        self.paths.truncate(self.result.manifest.paths.len());
        if let Some(watch) = &self.watch {
            watch.add(folders, Events::Changes);
            watch.clear();
        }
        Ok(())
    }
}

/// Copies `paths` from one folder to another, where they must not be yet.
pub(super) fn copy_all(from: &Path, to: &Path, mut paths: Vec<PathBuf>) -> Result<()> {
    paths.retain(|path| !is_behind_link(from, path) && from.join(path).exists());
    paths
        .iter()
        .filter_map(|path| path.parent())
        .try_for_each(|it| disk::make_folder(&to.join(it)))?;
    Mirror { from, to, written: &Paths::new(), pristine: &mut Pristine::default() }
        .run(paths)
        .map(drop)
}

/// What a setup put in the home folder of commands, as it was before any task used it.
#[derive(Clone)]
pub struct SetupHome(pub(super) Arc<SetupResult>);

impl SetupHome {
    /// Blocks.
    pub fn copy_to(&self, folder: &Path) -> Result<()> {
        let Some(home) = self.0.home() else { return Ok(()) };
        let names = disk::entries(&home)?.into_iter().map(|entry| entry.file_name().into());
        copy_all(&home, folder, names.collect())
    }
}

impl PartialEq for SetupHome {
    fn eq(&self, other: &Self) -> bool {
        self.0.files() == other.0.files()
    }
}

struct Mirror<'a> {
    from: &'a Path,
    to: &'a Path,
    /// Files to copy whatever their stamps.
    written: &'a Paths,
    pristine: &'a mut Pristine,
}

impl Mirror<'_> {
    /// Makes each of `pending` in `to` what it is in `from`. Returns the folders that it met.
    fn run(&mut self, mut pending: Vec<PathBuf>) -> Result<Vec<PathBuf>> {
        // A link here was reported too, and is restored in place of what seemed to be below it.
        pending.retain(|path| !is_behind_link(self.from, path) && !is_behind_link(self.to, path));
        let mut folders = Vec::new();
        while let Some(path) = pending.pop() {
            let (from, to) = (self.from.join(&path), self.to.join(&path));
            let (original, found) = (disk::metadata(&from)?, disk::metadata(&to)?);
            let is_pristine =
                |found: &Metadata| !self.written.contains(&path) && self.pristine.has(&path, found);
            match original {
                Some(original) if original.is_dir() => {
                    if !found.is_some_and(|found| found.is_dir()) {
                        disk::remove(&to)?;
                        disk::make_folder(&to)?;
                    }
                    disk::allow(&from, &original, 0o500)?;
                    // Go makes its folders read-only, and orch must be able to restore them.
                    disk::set_mode(&to, disk::mode(&original) | 0o700)?;
                    let entries = disk::entries(&from)?.into_iter().chain(disk::entries(&to)?);
                    pending.extend(
                        entries.map(|entry| path.join(entry.file_name())).collect::<Paths>(),
                    );
                    folders.push(path.clone());
                }
                Some(_) if found.as_ref().is_some_and(is_pristine) => continue,
                original => {
                    disk::remove(&to)?;
                    original.map(|original| disk::copy(&from, &original, &to)).transpose()?;
                }
            }
            disk::metadata(&to)?.inspect(|copy| self.pristine.set(&path, copy));
        }
        Ok(folders)
    }
}

fn name(position: usize) -> PathBuf {
    position.to_string().into()
}

/// Which file or folder orch last put under each name. It holds hashes, as there may be millions.
#[derive(Default)]
struct Pristine(HashMap<u64, u64>);

impl Pristine {
    fn set(&mut self, name: &Path, found: &Metadata) {
        self.0.insert(self.hash(name), self.hash((found.ino(), Stamp::of(found))));
    }

    fn has(&self, name: &Path, found: &Metadata) -> bool {
        self.0.get(&self.hash(name)) == Some(&self.hash((found.ino(), Stamp::of(found))))
    }

    fn hash(&self, value: impl Hash) -> u64 {
        self.0.hasher().hash_one(value)
    }
}
