//! Finds what a task changed, and puts those files in the object store.
//!
//! Reported paths, a watch and a full scan differ only in how they find candidate paths. The remaining steps
//! are shared, so both give the same tree.

use std::collections::{BTreeSet, HashSet};
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use super::disk::{self, is_behind_link};
use super::omissions::{Omission, Omissions, Screened};
use super::scan;
use super::watch::{Paths, Watch, everything};
use super::working_copy::{Touches, WorkingCopy};
use crate::{Edit, Error, Object, Result, join_paths, split_paths};

/// A background job may change files under a snapshot, which is then tried again.
const TRIES_AFTER_COMMANDS: u32 = 3;

impl WorkingCopy {
    /// Records the reported paths, and sets `needs_scan` if they may not cover every change.
    pub(super) fn absorb(&mut self, touches: &Touches) -> Result<()> {
        let (tree, listing) = (self.checkout.tree(), &self.checkout.listing);
        self.needs_scan |= touches.ran_commands;
        for reported in &touches.written {
            let reported = tree.join(reported);
            // A write through a symbolic link changes its target.
            let target = fs::canonicalize(&reported).ok();
            for path in target.iter().chain([&reported]) {
                match plain_path(tree, path) {
                    Some(path) => _ = self.written.insert(path),
                    None => self.needs_scan = true,
                }
            }
        }
        for path in &self.written {
            self.needs_scan = self.needs_scan
                || listing.has_folder(path)
                || path.ancestors().skip(1).any(|folder| listing.get(folder).is_some())
                || disk::metadata(&tree.join(path))?.is_some_and(|found| found.is_dir());
        }
        Ok(())
    }

    /// How the worktree differs from the start, sorted by path.
    pub(super) fn edits(&mut self, touches: &Touches) -> Result<Vec<Edit>> {
        self.absorb(touches)?;
        let attempt = || self.store(self.candidates()?);
        let retries = if touches.ran_commands { TRIES_AFTER_COMMANDS - 1 } else { 0 };
        let stored = (0..retries).find_map(|_| attempt().ok()).map_or_else(attempt, Ok);
        let (edits, omissions) = stored?;
        // Freezing removes such a file, and the user must still hear of it.
        let is_stored = |path: &PathBuf| edits.iter().any(|edit| edit.path == *path);
        self.omissions.retain(|path, why| *why == Omission::TooLarge && !is_stored(path));
        self.omissions.extend(omissions);
        Ok(edits)
    }

    /// Everything that has changed is at or below one of these.
    pub(super) fn suspects(&self) -> Paths {
        let mut suspects = self.written.clone();
        if self.needs_scan {
            suspects.extend(self.checkout.watch().map_or_else(everything, Watch::changed));
            if !self.spec.as_ref().is_some_and(|spec| spec.confinement.is_watchable) {
                suspects.extend(everything());
            }
        }
        suspects
    }

    /// The files that may have changed.
    fn candidates(&self) -> Result<BTreeSet<PathBuf>> {
        let mut paths = self.written.clone();
        if !self.needs_scan {
            return Ok(paths);
        }
        let (tree, listing) = (self.checkout.tree(), &self.checkout.listing);
        let suspects = self.suspects();
        let found = self.checkout.scan(&suspects)?;
        paths.extend(self.checkout.changed_paths(&found, &suspects));
        // One level at a time, so that ignored folders are skipped. One that holds an edited file
        // is still entered, which makes it readable for git.
        let edited: HashSet<_> = self.written.iter().flat_map(|path| path.ancestors()).collect();
        let mut level = found.untracked;
        level.retain(|path| !listing.is_inside_submodule(path));
        while !level.is_empty() {
            // A nested repository is saved as its files.
            level.retain(|path| !path.ends_with(".git"));
            level.retain(|path| !self.checkout.kept.setup.as_ref().is_some_and(|it| it.owns(path)));
            let ignored = self.ignored(level.iter())?;
            level.retain(|path| !ignored.contains(path) || edited.contains(path.as_path()));
            for path in std::mem::take(&mut level) {
                match disk::metadata(&tree.join(&path))? {
                    Some(folder) if folder.is_dir() => {
                        level.extend(scan::children(tree, &path, &folder)?.into_iter().map(|c| c.0))
                    }
                    _ => _ = paths.insert(path),
                }
            }
        }
        Ok(paths)
    }

    /// Calls `visit` with each untracked path and whether it is ignored. `true` enters a folder.
    pub(super) fn walk_untracked(
        &self,
        mut level: Vec<PathBuf>,
        mut visit: impl FnMut(&Path, bool) -> Result<bool>,
    ) -> Result<()> {
        let (tree, listing) = (self.checkout.tree(), &self.checkout.listing);
        level.retain(|path| listing.get(path).is_none());
        while !level.is_empty() {
            let is_askable = |path: &&PathBuf| !listing.is_inside_submodule(path);
            let ignored = self.ignored(level.iter().filter(is_askable))?;
            for path in std::mem::take(&mut level) {
                if visit(&path, ignored.contains(&path) || !is_askable(&&path))?
                    && let Some(folder) = disk::metadata(&tree.join(&path))?
                    && folder.is_dir()
                {
                    level.extend(scan::children(tree, &path, &folder)?.into_iter().map(|c| c.0));
                }
            }
        }
        Ok(())
    }

    pub(super) fn ignored<'a>(
        &self,
        paths: impl Iterator<Item = &'a PathBuf>,
    ) -> Result<HashSet<PathBuf>> {
        // The prefix keeps a name that starts with a colon from being read as a pattern.
        let input = join_paths(paths.map(|path| Path::new(".").join(path)));
        if input.is_empty() {
            return Ok(HashSet::new());
        }
        let git = self.checkout.git("check-ignore --no-index -z --stdin");
        let output = git.input(input).ask()?.unwrap_or_default();
        Ok(split_paths(&output).map(|path| path.strip_prefix(".").unwrap_or(path).into()).collect())
    }

    /// Puts the files among `paths` in the object store, as `git add` would.
    pub(super) fn store(&self, paths: BTreeSet<PathBuf>) -> Result<(Vec<Edit>, Omissions)> {
        let (tree, listing) = (self.checkout.tree(), &self.checkout.listing);
        let (mut files, mut edits, mut omissions) = (Vec::new(), Vec::new(), Omissions::new());
        for path in paths {
            let full = tree.join(&path);
            let found = if is_behind_link(tree, &path) { None } else { disk::metadata(&full)? };
            let before = listing.get(&path);
            match found {
                Some(found) if found.is_file() || found.is_symlink() => {
                    disk::allow(&full, &found, 0o400)?;
                    match self.screen(&path, &found)? {
                        Screened::Whole => files.push(path),
                        Screened::LeftOut(why) => _ = omissions.insert(path, why),
                        Screened::WithoutSecrets(object) => {
                            omissions.insert(path.clone(), Omission::Secret);
                            edits.push(Edit { path, object: Some(object) });
                        }
                    }
                }
                Some(found) if found.is_dir() && before.is_some_and(Object::is_submodule) => {}
                _ if listing.is_inside_submodule(&path) => {
                    omissions.extend(before.map(|_| (path, Omission::InSubmodule)));
                }
                _ => edits.extend(before.map(|_| Edit { path, object: None })),
            }
        }
        let mut stored = self.checkout.hash(&files, !self.needs_scan)?;
        for path in files {
            match stored.remove(&path) {
                None => return Err(Error::UnstorablePath(path)),
                object if object.as_ref() == listing.get(&path) => {}
                object => edits.push(Edit { path, object }),
            }
        }
        edits.sort_by(|a, b| a.path.as_os_str().as_bytes().cmp(b.path.as_os_str().as_bytes()));
        Ok((edits, omissions))
    }
}

/// `path` relative to `tree`, if git could track it under that name.
fn plain_path(tree: &Path, path: &Path) -> Option<PathBuf> {
    let path: PathBuf = path.strip_prefix(tree).ok()?.components().collect();
    let is_plain = |part| matches!(part, Component::Normal(name) if name != ".git");
    let is_trackable = path.parent().is_some() && path.components().all(is_plain);
    (is_trackable && !is_behind_link(tree, &path)).then_some(path)
}
