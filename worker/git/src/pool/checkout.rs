//! A slot checked out at one commit, and how to reset it to that commit.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use orch_base::git::CommitId;

use super::kept::Kept;
use super::private::Template;
use super::scan::{Scan, Stamp, digest, scan};
use super::slot::{HOME, LockedSlot, Mark, TREE};
use super::watch::{Events, Paths, Watch, Watcher, everything, outermost};
use super::{disk, index};
use crate::{Edit, Git, Listing, Object, Repository, Result, is_attributes, join_paths};

/// Overrides the user's settings: a slot is never sparse, and has symbolic links and file modes.
const SETTINGS: [&str; 8] = [
    "core.checkStat=default",
    "core.fileMode=true",
    "core.ignoreStat=false",
    "core.sparseCheckout=false",
    "core.symlinks=true",
    "core.trustctime=true",
    "index.sparse=false",
    "index.version=2",
];

/// The parts of a checkout that a task can read without taking a lock.
pub(super) struct CheckoutPaths {
    pub(super) tree: PathBuf,
    pub(super) git_dir: PathBuf,
    pub(super) home: PathBuf,
    pub(super) template: Arc<Template>,
    pub(super) listing: Arc<Listing>,
}

pub(super) struct Checkout {
    pub(super) claim: LockedSlot,
    pub(super) repository: Repository,
    pub(super) listing: Arc<Listing>,
    pub(super) places: Arc<CheckoutPaths>,
    pub(super) kept: Kept,
    /// The stamp of each entry of the listing when orch wrote it.
    stamps: Vec<Stamp>,
    /// A time on the file system's clock that no stamp is newer than.
    stamped_at: (i64, i64),
    /// On the commit's folders, from the first task that runs commands here.
    watch: Option<Watch>,
    /// The files that were restored since the index recorded them.
    stale_in_index: Paths,
    /// Of the private git directory as orch wrote it.
    git_dir_digest: Option<[u64; 2]>,
    /// How the commit differs from the run's base.
    since_base: Option<(CommitId, Arc<[Edit]>)>,
}

impl Checkout {
    /// Checks out the listing's commit in a new or ready slot. On failure, removes the slot.
    pub(super) fn fill(
        (claim, kept): (LockedSlot, Kept),
        repository: &Repository,
        listing: &Arc<Listing>,
        template: &Arc<Template>,
    ) -> Result<Self> {
        let (tree, git_dir) = (claim.path.join(TREE), claim.path.join("git"));
        let home = claim.path.join(HOME);
        let mut checkout = Self {
            claim,
            kept,
            repository: repository.clone(),
            listing: listing.clone(),
            places: Arc::new(CheckoutPaths {
                tree,
                git_dir,
                home,
                template: template.clone(),
                listing: listing.clone(),
            }),
            stamps: Vec::new(),
            stamped_at: (0, 0),
            watch: None,
            stale_in_index: Paths::new(),
            git_dir_digest: None,
            since_base: None,
        };
        match checkout.switch() {
            Ok(()) => Ok(checkout),
            Err(error) => {
                checkout.claim.discard();
                Err(error)
            }
        }
    }

    fn switch(&mut self) -> Result<()> {
        self.claim.set_mark(Mark::Busy)?;
        // Git does not rewrite a file when only its line ends, filter or submodule have changed.
        let conversions = self.conversions_digest();
        if self.claim.note()? != conversions.as_bytes() {
            disk::remove(self.tree())?;
            disk::remove(&self.index())?;
            self.claim.set_note(&conversions)?;
        }
        disk::make_folder(self.tree())?;
        let git = self.git("read-tree --reset -u").settings(["checkout.workers=0"]);
        git.arg(self.listing.commit.as_str()).run()?;
        let found = self.scan(&everything())?;
        self.tidy(&found)?;
        self.stamps = (0..found.stamps.len()).map(|position| found.stamps[&position]).collect();
        let entries = self.listing.entries().iter().zip(&self.stamps);
        let absent = entries.filter(|(_, stamp)| **stamp == Stamp::ABSENT);
        // `read-tree` leaves the files of submodules out.
        let absent: Vec<_> = absent.map(|((path, _), _)| path.clone()).collect();
        self.restore(&absent)?;
        self.stamped_at = self.claim.record_use()?;
        self.renew_git_dir()?;
        self.claim.set_mark(Mark::Ready)
    }

    fn conversions_digest(&self) -> String {
        let mut hasher = blake3::Hasher::new();
        hasher.update(&self.places.template.conversions).update(SETTINGS.concat().as_bytes());
        for (path, object) in self.listing.attribute_files().chain(self.listing.submodules()) {
            hasher.update(path.as_os_str().as_bytes()).update(object.id.as_bytes());
        }
        hasher.finalize().to_string()
    }

    /// For moving the slot to another commit.
    pub(super) fn into_parts(self) -> (LockedSlot, Kept) {
        (self.claim, self.kept)
    }

    pub(super) fn tree(&self) -> &Path {
        &self.places.tree
    }

    pub(super) fn index(&self) -> PathBuf {
        self.claim.path.join("index")
    }

    /// Marks the slot as one that a task may write to.
    pub(super) fn open_for_writing(&self) -> Result<()> {
        /// The coarsest file systems count in steps of two seconds.
        const MAX_WAIT_MS: u32 = 2_000;
        self.claim.set_mark(Mark::Busy)?;
        // A file that changed in the tick in which it was stamped would look unchanged.
        for _ in 0..MAX_WAIT_MS {
            if self.claim.record_use()? != self.stamped_at {
                break;
            }
            std::thread::sleep(Duration::from_millis(1));
        }
        Ok(())
    }

    /// Records that stamps were just taken, so that `open_for_writing` waits for the next tick.
    pub(super) fn note_stamping(&mut self) -> Result<()> {
        self.stamped_at = self.claim.record_use()?;
        Ok(())
    }

    /// Call it while the worktree is clean.
    pub(super) fn start_watching(&mut self, watcher: &Watcher) {
        if self.watch.is_none() {
            self.watch = Some(watcher.watch(self.tree()));
            self.watch_for(Events::Changes, []);
        }
    }

    /// Sets what is reported for all of the commit's folders, and for `others`.
    pub(super) fn watch_for<'a>(
        &'a self,
        events: Events,
        others: impl IntoIterator<Item = &'a Path>,
    ) {
        let folders = self.listing.folders_from(Path::new("")).into_iter().chain(others);
        self.watch.as_ref().inspect(|watch| watch.add(folders, events));
    }

    pub(super) fn watch(&self) -> Option<&Watch> {
        self.watch.as_ref()
    }

    pub(super) fn edits_since(&mut self, base: &CommitId) -> Result<Arc<[Edit]>> {
        match &self.since_base {
            _ if *base == self.listing.commit => Ok(Arc::default()),
            Some((known, edits)) if known == base => Ok(edits.clone()),
            _ => {
                let edits = self.repository.edits_between(base, &self.listing.commit)?;
                Ok(self.since_base.insert((base.clone(), edits.into())).1.clone())
            }
        }
    }

    pub(super) fn scan(&self, suspects: &Paths) -> Result<Scan> {
        scan(self.tree(), &self.listing, suspects)
    }

    /// The commit's paths that were written, replaced or removed. A file among `suspects` counts
    /// whatever its stamp, which a write through `mmap` may leave as it was.
    pub(super) fn changed_paths(&self, found: &Scan, suspects: &Paths) -> Vec<PathBuf> {
        let changed = found.stamps.iter().filter_map(|(&position, stamp)| {
            let (path, object) = &self.listing.entries()[position];
            let is_written = suspects.contains(path) && !object.is_submodule();
            (is_written || *stamp != self.stamps[position]).then(|| path.clone())
        });
        changed.collect::<Paths>().into_iter().collect()
    }

    /// Undoes the changes at and below `suspects`, which must be all, and any in the git directory.
    pub(super) fn reset(&mut self, suspects: &Paths) -> Result<()> {
        let found = self.scan(suspects)?;
        self.tidy(&found)?;
        self.restore(&self.changed_paths(&found, suspects))?;
        if self.git_dir_digest.is_none() || self.git_dir_digest != self.digest_git_dir().ok() {
            self.renew_git_dir()?;
        }
        if let Some(watch) = &self.watch {
            // A folder that was made anew has no watch, and one that was moved has its old path.
            for top in outermost(&watch.changed()) {
                watch.add(self.listing.folders_from(top), Events::Changes);
            }
            watch.clear();
        }
        Ok(())
    }

    /// Call it on a clean worktree, before commands run there.
    pub(super) fn refresh_index(&mut self) -> Result<()> {
        if !self.stale_in_index.is_empty() {
            let (copy, id_bytes) =
                (self.places.git_dir.join("index"), self.listing.commit.as_str().len() / 2);
            index::refresh(&self.index(), &copy, id_bytes, self.tree(), &self.stale_in_index)?;
            self.stale_in_index.clear();
            self.git_dir_digest = Some(self.digest_git_dir()?);
            self.note_stamping()?;
        }
        Ok(())
    }

    /// Removes untracked files, and resets the permissions of folders.
    fn tidy(&self, found: &Scan) -> Result<()> {
        let usual = disk::metadata(&self.claim.path)?.as_ref().map_or(0o755, disk::mode);
        for (folder, _) in found.folders.iter().filter(|(_, mode)| *mode != usual) {
            disk::set_mode(&self.tree().join(folder), usual)?;
        }
        found.untracked.iter().try_for_each(|stray| disk::remove(&self.tree().join(stray)))
    }

    /// Writes these entries of the listing anew.
    pub(super) fn restore(&mut self, paths: &[PathBuf]) -> Result<()> {
        if paths.is_empty() {
            return Ok(());
        }
        paths.iter().try_for_each(|path| disk::remove(&self.tree().join(path)))?;
        // An index cannot hold both a submodule and its files, which make its folder anyway.
        let entries = paths.iter().filter(|path| !self.listing.has_folder(path));
        let entries = entries.filter_map(|path| Some((path.as_path(), self.listing.get(path)?)));
        let (inner, own): (Vec<_>, Vec<_>) =
            entries.partition(|it| self.listing.is_inside_submodule(it.0));
        self.write(own, |git| git)?;
        // Their LFS objects are not in this repository.
        self.write(inner, |git| git.env("GIT_LFS_SKIP_SMUDGE", "1"))?;
        self.stale_in_index.extend(paths.iter().cloned());
        for path in paths {
            let found = disk::metadata(&self.tree().join(path))?;
            if let Some(position) = self.listing.position(path) {
                self.stamps[position] = found.as_ref().map_or(Stamp::ABSENT, Stamp::of);
            }
        }
        self.note_stamping()
    }

    /// Writes files with `git checkout-index`. Attribute files go first, as they affect the others.
    pub(super) fn write(
        &self,
        entries: Vec<(&Path, &Object)>,
        adjust: fn(Git<'_>) -> Git<'_>,
    ) -> Result<()> {
        if entries.is_empty() {
            return Ok(());
        }
        let git = self.small_index(entries.iter().copied())?;
        let paths = entries.iter().map(|(path, _)| *path);
        let (attributes, others): (Vec<_>, Vec<_>) = paths.partition(|path| is_attributes(path));
        for group in [attributes, others].into_iter().filter(|group| !group.is_empty()) {
            adjust(git("checkout-index --force -z --stdin")).input(join_paths(group)).run()?;
        }
        Ok(())
    }

    fn renew_git_dir(&mut self) -> Result<()> {
        let CheckoutPaths { tree, git_dir, template, .. } = &*self.places;
        template.install(git_dir, tree, &self.listing.commit, &self.index())?;
        self.git_dir_digest = Some(self.digest_git_dir()?);
        self.note_stamping()
    }

    fn digest_git_dir(&self) -> Result<[u64; 2]> {
        Ok([digest(&self.places.git_dir)?, digest(&self.tree().join(".git"))?])
    }

    /// Git on this worktree, with the user's git directory and orch's index: nothing that a
    /// command can write decides what it does.
    pub(super) fn git(&self, command: &'static str) -> Git<'_> {
        // A filter such as `./tools/strip` must not run the worktree's copy, outside the sandbox.
        let filters = self.repository.config().conversions().filter(|(name, command)| {
            let is_command =
                [".clean", ".smudge", ".process"].iter().any(|key| name.ends_with(key));
            is_command && !command.is_empty() && !command.starts_with("git-lfs ")
        });
        let filters =
            filters.map(|(name, run)| format!("{name}=cd \"$ORCH_CHECKOUT\" || exit; {run}"));
        (self.repository.git(command).in_tree(self.tree()).holding(&self.claim.lock))
            .settings(SETTINGS)
            .settings(filters)
            .env("ORCH_CHECKOUT", self.repository.root())
            .env("GIT_INDEX_FILE", self.index())
    }

    /// Makes an index of just these entries, and returns a builder of git commands that use it.
    pub(super) fn small_index<'a, 'e>(
        &'a self,
        entries: impl Iterator<Item = (&'e Path, &'e Object)>,
    ) -> Result<impl Fn(&'static str) -> Git<'a>> {
        let index = self.claim.path.join("small-index");
        disk::remove(&index)?;
        disk::remove(&index.with_extension("lock"))?;
        let git = move |command| self.git(command).env("GIT_INDEX_FILE", &index);
        let mut input = Vec::new();
        for (path, Object { mode, id }) in entries {
            input.extend(format!("{mode:o} {id}\t").into_bytes());
            input.extend(join_paths([path]));
        }
        if !input.is_empty() {
            git("update-index -z --index-info").input(input).run()?;
        }
        Ok(git)
    }
}
