//! Gives a frozen worktree the result of a setup, and stores the result of a new one.

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use orch_agents::network::HostRule;

use super::disk;
use super::setup_copy::{SETUP, SetupCopy, copy_all};
use super::setup_store::{Differences, Fit, Manifest, SetupResult};
use super::slot::{HOME, TREE};
use super::spec::WorkspaceSpec;
use super::watch::{Events, Paths, Watch, is_everything};
use super::working_copy::{Stage, WorkingCopy};
use crate::{Edit, Result};

/// Where package managers keep downloads that work under any path. A new setup starts with the
/// original's, and not with its whole home, which may hold virtual environments.
#[rustfmt::skip]
const DOWNLOADS: &[&str] = &[
    ".npm/_cacache", ".cache/node/corepack", ".cache/pnpm", ".local/share/pnpm/store",
    ".cache/yarn", ".yarn/berry", ".bun/install/cache", ".cache/ms-playwright",
    ".cache/pip", ".cache/uv", ".cache/pypoetry/cache", ".cache/pypoetry/artifacts",
    "go/pkg/mod", ".cargo/registry", ".cargo/git",
    ".m2/repository", ".gradle/caches/modules-2", ".gradle/wrapper/dists",
    "Library/Caches/pip", "Library/Caches/Yarn", "Library/pnpm/store",
];

/// What a setup left in the worktree.
#[derive(Default)]
struct Output {
    paths: Vec<PathBuf>,
    empty_folders: Vec<PathBuf>,
    /// The files of the commit or the task that it changed.
    rewritten: Vec<PathBuf>,
}

impl WorkingCopy {
    fn setup_spec(&self) -> Option<Arc<WorkspaceSpec>> {
        self.spec.clone().filter(|spec| spec.has_setup)
    }

    fn differences(&mut self, spec: &WorkspaceSpec, edits: &[Edit]) -> Result<Differences> {
        let committed = self.checkout.edits_since(&spec.base)?;
        let latest: BTreeMap<_, _> =
            committed.iter().chain(edits).map(|it| (&it.path, &it.object)).collect();
        let entries = latest
            .into_iter()
            .map(|(path, it)| (path.into(), it.clone().map(|it| (it.mode, it.id))));
        Ok(entries.collect())
    }

    /// Of the files as they were frozen, or else as they were last saved.
    fn present_differences(&mut self, spec: &WorkspaceSpec) -> Result<Differences> {
        let edits = self.frozen.as_ref().unwrap_or(&self.snapshot.edits).clone();
        self.differences(spec, &edits)
    }

    pub(super) fn is_set_up(&mut self) -> Result<bool> {
        let Some(spec) = self.setup_spec() else { return Ok(true) };
        let (files, slot) = (self.present_differences(&spec)?, &self.checkout.claim.path);
        let fit =
            self.checkout.kept.setup.as_ref().and_then(|it| it.result.fit(&spec, slot, &files));
        Ok(fit == Some(Fit::Current))
    }

    pub(super) fn is_at_base(&mut self) -> Result<bool> {
        self.spec.clone().map_or(Ok(false), |spec| Ok(self.present_differences(&spec)?.is_empty()))
    }

    pub(super) fn original_setup(&self) -> Result<Option<Arc<SetupResult>>> {
        let Some(spec) = self.setup_spec() else { return Ok(None) };
        Ok(self.shared.setups.results(&spec)?.into_iter().find(|result| result.is_original()))
    }

    /// Installs the result that fits best. If none does, names the turn to wait for.
    pub(super) fn install_setup(&mut self) -> Result<Result<Fit, blake3::Hash>> {
        let Some(spec) = self.setup_spec() else { return Ok(Ok(Fit::Current)) };
        let (files, results) =
            (self.present_differences(&spec)?, self.shared.setups.results(&spec)?);
        let (slot, installed) = (&self.checkout.claim.path, self.checkout.kept.setup.as_ref());
        let ranked = results.iter().filter_map(|result| {
            let is_installed = installed.is_some_and(|copy| Arc::ptr_eq(&copy.result, result));
            Some(((result.fit(&spec, slot, &files)?, is_installed), result))
        });
        if let Some(((fit, is_installed), result)) = ranked.max_by_key(|(rank, _)| *rank) {
            if !is_installed {
                self.copy_setup(&spec, result.clone())?;
            }
            return Ok(Ok(fit));
        }
        // The first goes alone, so that all the others have its downloads.
        let inputs: Vec<_> =
            files.iter().filter(|(path, _)| spec.is_input(path.as_ref())).collect();
        let own = (inputs, (!spec.confinement.has_alias).then_some(slot));
        let own = results.iter().any(|result| result.is_original()).then_some(own);
        Ok(Err(blake3::hash(format!("{} {own:?}", spec.key).as_bytes())))
    }

    fn copy_setup(&mut self, spec: &WorkspaceSpec, result: Arc<SetupResult>) -> Result<()> {
        self.clear()?;
        // The setup's build output must be older than any file that it was not built from.
        let committed = self.differences(spec, &[])?;
        let others = committed.symmetric_difference(&result.manifest.differences);
        let listing = self.checkout.listing.clone();
        let is_file = |path: &PathBuf| listing.get(path).is_some_and(|it| !it.is_submodule());
        let others: Paths = others.map(|(path, _)| path.into()).filter(is_file).collect();
        self.checkout.restore(&Vec::from_iter(others))?;

        let watcher = spec.confinement.is_watchable.then_some(&self.shared.watcher);
        self.checkout.kept.setup = None;
        self.checkout.kept.setup =
            Some(SetupCopy::new(result, &self.checkout.claim.path, watcher)?);
        self.restore_setup()?;
        self.fill(&self.frozen.clone().unwrap_or_default(), Stage::Check)
    }

    /// Leaves nothing of an earlier setup but its downloads, and records which files are opened.
    pub(super) fn begin_setup(&mut self) -> Result<()> {
        self.clear()?;
        self.checkout.kept.setup = None;
        disk::remove(&self.checkout.claim.path.join(SETUP))?;
        let edits = self.frozen.clone().unwrap_or_default();
        self.fill(&edits, Stage::Check)?;
        if let Some(home) = self.original_setup()?.and_then(|original| original.home()) {
            copy_all(
                &home,
                &self.checkout.places.home,
                DOWNLOADS.iter().map(PathBuf::from).collect(),
            )?;
        }
        self.checkout
            .watch_for(Events::ChangesAndOpens, edits.iter().filter_map(|it| it.path.parent()));
        Ok(())
    }

    /// Stores what a setup made. Undoes its writes to other files, and returns their paths.
    pub(super) fn accept_setup(&mut self, hosts: Vec<HostRule>) -> Result<Vec<PathBuf>> {
        let Some(spec) = self.setup_spec() else { return Ok(Vec::new()) };
        let opened = self.checkout.watch().map(Watch::opened).filter(|it| !is_everything(it));
        self.checkout.watch_for(Events::Changes, []);
        let Output { paths, empty_folders, rewritten } = self.setup_output(&spec)?;
        let home = self.checkout.places.home.is_dir().then(|| HOME.into());
        let manifest = Manifest {
            run_id: spec.run_id.clone(),
            key: spec.key.clone(),
            slot: (!spec.confinement.has_alias).then(|| self.checkout.claim.path.clone().into()),
            differences: self.present_differences(&spec)?,
            opened: opened.map(|paths| paths.into_iter().map(Into::into).collect()),
            paths: paths.iter().map(|path| Path::new(TREE).join(path).into()).chain(home).collect(),
            empty_folders: empty_folders.into_iter().map(Into::into).collect(),
            hosts,
        };
        // The slot gets a copy like any other, in which no two files are hard links of each other.
        let result = self.shared.setups.add(&self.checkout.claim.path, manifest)?;
        self.copy_setup(&spec, result).map(|()| rewritten)
    }

    /// As [`Self::accept_setup`], after a run on top of an outdated result. Nothing is stored.
    pub(super) fn accept_update(&mut self) -> Result<Vec<PathBuf>> {
        let Some(spec) = self.setup_spec() else { return Ok(Vec::new()) };
        let Output { paths, rewritten, .. } = self.setup_output(&spec)?;
        if let Some(copy) = &mut self.checkout.kept.setup {
            copy.adopt(paths);
        }
        if !rewritten.is_empty() {
            self.clear()?;
            self.fill(&self.frozen.clone().unwrap_or_default(), Stage::Check)?;
        }
        Ok(rewritten)
    }

    fn setup_output(&self, spec: &WorkspaceSpec) -> Result<Output> {
        let edits = self.frozen.as_deref().unwrap_or_default();
        let own: HashSet<_> = edits.iter().flat_map(|edit| edit.path.ancestors()).collect();
        let suspects = self.suspects();
        let found = self.checkout.scan(&suspects)?;
        let touched = self.checkout.changed_paths(&found, &suspects).into_iter();
        let now = self.store(touched.chain(edits.iter().map(|it| it.path.clone())).collect())?.0;
        let differing = now
            .iter()
            .filter(|it| !edits.contains(it))
            .chain(edits.iter().filter(|it| !now.contains(it)));
        let rewritten = differing.map(|edit| edit.path.clone()).collect::<Paths>();

        let mut output = Output { rewritten: Vec::from_iter(rewritten), ..Output::default() };
        self.walk_untracked(found.untracked, |path, is_ignored| {
            let full = self.checkout.tree().join(path);
            // A task may add a file of its own to any folder that is not ignored.
            let is_open = (!is_ignored && !path.ends_with(".git")) || spec.keeps_below(path);
            if self.checkout.kept.setup.as_ref().is_some_and(|copy| copy.has(path)) {
                return Ok(false);
            } else if own.contains(path) {
                return Ok(true);
            } else if spec.keeps(path) || !is_open || full.is_symlink() || !full.is_dir() {
                output.paths.push(path.into());
                return Ok(false);
            }
            disk::make_writable(&full)?;
            output.empty_folders.extend(disk::entries(&full)?.is_empty().then(|| path.into()));
            Ok(true)
        })?;
        Ok(output)
    }
}
