//! The results of setups, as they were when each ended. No command can reach them.
//!
//! Each has a folder like a slot's, with the same lock and marker, so `orch clean` covers it:
//!
//! ```text
//! manifest.json   what it was made from, and where its paths belong
//! files/N         the Nth of those paths
//! ```

use std::collections::{BTreeSet, HashMap, HashSet};
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};
use std::{fs, io};

use orch_agents::network::HostRule;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::OwnedMutexGuard;

use super::disk;
use super::slot::{HOME, LockedSlot, Mark};
use super::spec::WorkspaceSpec;
use crate::{At, Result};

const MANIFEST: &str = "manifest.json";
/// How many unused results stay: of this run's for changed files, and of other runs'.
const SPARE_RESULTS: usize = 2;

/// How a worktree's files differ from the run's base: paths, with their new modes and object ids.
pub(super) type Differences = BTreeSet<(OsString, Option<(u32, Box<str>)>)>;

/// Its paths are `OsString`s, which JSON can hold whatever their bytes.
#[derive(Serialize, Deserialize)]
pub(super) struct Manifest {
    pub(super) run_id: String,
    pub(super) key: String,
    /// The only slot that it works in, if commands saw that slot's real path.
    pub(super) slot: Option<OsString>,
    pub(super) differences: Differences,
    /// The worktree's files that the setup opened, if that is known.
    pub(super) opened: Option<BTreeSet<OsString>>,
    /// What it made, relative to the slot.
    pub(super) paths: Vec<OsString>,
    /// Folders that it left empty, in which a task may put files of its own.
    pub(super) empty_folders: Vec<OsString>,
    pub(super) hosts: Vec<HostRule>,
}

pub(super) struct SetupResult {
    claim: LockedSlot,
    pub(super) manifest: Manifest,
}

/// How well a result suits a worktree's files.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Fit {
    /// A file that the setup opened has changed since.
    Outdated,
    Current,
}

impl SetupResult {
    pub(super) fn files(&self) -> PathBuf {
        self.claim.path.join("files")
    }

    pub(super) fn home(&self) -> Option<PathBuf> {
        let position = self.manifest.paths.iter().position(|path| path == HOME)?;
        Some(self.files().join(position.to_string()))
    }

    /// Whether it was made from files that no task had changed.
    pub(super) fn is_original(&self) -> bool {
        self.manifest.differences.is_empty()
    }

    /// It never suits files that lack a change which the setup saw, since an agent made that.
    pub(super) fn fit(
        &self,
        spec: &WorkspaceSpec,
        slot: &Path,
        files: &Differences,
    ) -> Option<Fit> {
        let Manifest { differences, opened, .. } = &self.manifest;
        let is_input = |path: &OsStr| spec.is_input(path.as_ref());
        let was_opened = |path: &OsStr| opened.as_ref().is_none_or(|all| all.contains(path));
        let is_unfit = self.manifest.slot.as_ref().is_some_and(|own| own != slot)
            || differences.difference(files).any(|(path, _)| is_input(path) || was_opened(path))
            || files.difference(differences).any(|(path, _)| is_input(path));
        let is_outdated = files.difference(differences).any(|(path, _)| was_opened(path));
        (!is_unfit).then_some(if is_outdated { Fit::Outdated } else { Fit::Current })
    }
}

/// While a task holds this, others that need the same setup wait for its result.
pub struct SetupTurn(#[expect(dead_code, reason = "it is held for its drop")] OwnedMutexGuard<()>);

pub(super) struct SetupStore {
    folder: PathBuf,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// Oldest first.
    results: Vec<Arc<SetupResult>>,
    /// The keys whose results from earlier invocations are among `results`.
    loaded: HashSet<String>,
    turns: HashMap<blake3::Hash, Weak<tokio::sync::Mutex<()>>>,
}

impl SetupStore {
    pub(super) fn new(folder: PathBuf) -> Self {
        Self { folder, state: Mutex::default() }
    }

    pub(super) fn results(&self, spec: &WorkspaceSpec) -> Result<Vec<Arc<SetupResult>>> {
        let mut state = self.state.lock();
        if state.loaded.insert(spec.key.clone()) {
            let own = self.unused()?.into_iter().filter(|it| it.manifest.key == spec.key);
            state.results.extend(own.map(Arc::new));
        }
        Ok(state.results.iter().filter(|it| it.manifest.key == spec.key).cloned().collect())
    }

    pub(super) async fn turn(&self, name: blake3::Hash) -> SetupTurn {
        let lock = {
            let turns = &mut self.state.lock().turns;
            turns.retain(|_, lock| lock.strong_count() > 0);
            let lock = turns.get(&name).and_then(Weak::upgrade).unwrap_or_default();
            turns.insert(name, Arc::downgrade(&lock));
            lock
        };
        SetupTurn(lock.lock_owned().await)
    }

    /// Moves the manifest's paths out of `slot`.
    pub(super) fn add(&self, slot: &Path, manifest: Manifest) -> Result<Arc<SetupResult>> {
        self.prune(&manifest.run_id)?;
        let result = SetupResult { claim: LockedSlot::create(&self.folder)?, manifest };
        disk::make_folder(&result.files())?;
        for (position, path) in result.manifest.paths.iter().enumerate() {
            let from = slot.join(path);
            from.ancestors().take(2).try_for_each(disk::make_writable)?;
            fs::rename(&from, result.files().join(position.to_string())).at("store", &from)?;
        }
        let file = result.claim.path.join(MANIFEST);
        disk::write(
            &file,
            serde_json::to_vec(&result.manifest).map_err(io::Error::from).at("write", &file)?,
        )?;
        result.claim.set_mark(Mark::Ready)?;
        let result = Arc::new(result);
        self.state.lock().results.push(result.clone());
        Ok(result)
    }

    /// Each result may take gigabytes.
    fn prune(&self, run_id: &str) -> Result<()> {
        let mut state = self.state.lock();
        let mut spent = self.unused()?;
        spent.retain(|it| it.manifest.run_id != run_id);
        spent.truncate(spent.len().saturating_sub(SPARE_RESULTS));
        let is_spare = |it: &Arc<SetupResult>| !it.is_original() && Arc::strong_count(it) == 1;
        let surplus =
            state.results.iter().filter(|it| is_spare(it)).count().saturating_sub(SPARE_RESULTS);
        let own = state.results.extract_if(.., |it| is_spare(it)).take(surplus);
        spent.extend(own.filter_map(Arc::into_inner));
        drop(state);
        spent.into_iter().for_each(|result| result.claim.discard());
        Ok(())
    }

    /// The complete results that no process holds, oldest first. It removes the incomplete ones.
    fn unused(&self) -> Result<Vec<SetupResult>> {
        let mut results = Vec::new();
        for path in disk::folders_in(&self.folder)? {
            let Some(claim) = LockedSlot::take(&path)? else { continue };
            let manifest =
                fs::read(path.join(MANIFEST)).ok().and_then(|it| serde_json::from_slice(&it).ok());
            match manifest {
                Some(manifest) if claim.mark()? == Mark::Ready => {
                    results.push(SetupResult { claim, manifest })
                }
                _ => claim.discard(),
            }
        }
        results.sort_by_cached_key(|it| {
            it.claim.lock.metadata().and_then(|lock| lock.modified()).ok()
        });
        Ok(results)
    }
}
