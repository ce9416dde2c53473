//! Reusable worktrees, since making one costs far more than most tasks do.
//!
//! Readers of one commit share a slot; any other task has its own. Whatever the last user did,
//! and however it ended, a slot is handed out holding exactly the tree that was asked for. Orch
//! trusts nothing in the folders that a command can write: the worktree, its git directory and its
//! home.

mod apply;
mod blobs;
mod changes;
mod checkout;
mod disk;
mod freeze;
mod index;
mod kept;
mod omissions;
mod private;
mod reset;
mod scan;
mod screen;
mod setup;
mod setup_copy;
mod setup_store;
mod slot;
mod spec;
mod survey;
#[cfg(test)]
mod tests;
mod watch;
mod working_copy;
mod worktree;

use std::collections::HashMap;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};

use orch_base::git::{CommitId, branch_component};
use orch_base::secrets::Masker;
use parking_lot::Mutex;
use tokio::sync::OnceCell;

pub use self::apply::{Applied, apply};
use self::checkout::{Checkout, CheckoutPaths};
pub use self::freeze::Changes;
use self::kept::Kept;
pub use self::omissions::{MAX_NEW_FILE_BYTES, Omission, Omissions};
use self::private::Template;
pub use self::setup_copy::SetupHome;
use self::setup_store::SetupStore;
pub use self::setup_store::SetupTurn;
use self::slot::{LockedSlot, Mark};
pub use self::spec::{Confinement, WorkspaceSpec, WorktreeUse};
pub use self::survey::{Slot, SlotState};
use self::watch::Watcher;
use self::working_copy::{Shared, WorkingCopy};
pub use self::worktree::{SetupState, Touched, Worktree};
use crate::{At, Repository, Result, blocking, join_paths};

/// The folder in the cache directory that holds every repository's slots.
const WORKTREES: &str = "worktrees";
/// In the cache directory too. It is empty, except inside a sandbox.
const ALIAS: &str = "sandbox/tree";

/// Cheap to clone. Its slots stay locked against other processes until it is dropped.
#[derive(Clone)]
pub struct Pool(Arc<Inner>);

struct Inner {
    repository: Repository,
    cache_dir: PathBuf,
    folder: PathBuf,
    shared: Arc<Shared>,
    template: OnceCell<Arc<Template>>,
    /// Clean, and ready for the next task.
    idle: Mutex<Vec<Checkout>>,
    readers: Mutex<HashMap<CommitId, Weak<Readers>>>,
}

pub struct Lease<'a> {
    /// The parent of the task's commit, and `HEAD` in its worktree.
    pub start: &'a CommitId,
    /// A snapshot whose files the worktree should hold.
    pub resume_from: Option<&'a CommitId>,
    pub session_id: &'a str,
    /// Identifies the secrets that must not reach a snapshot or commit.
    pub masker: &'a Masker,
}

/// The slot that the readers of one commit share. Dropping it returns the slot to the pool.
struct Readers {
    pool: Pool,
    checkout: OnceCell<Result<Checkout>>,
}

impl Pool {
    /// Does no I/O until the first worktree is asked for.
    pub fn new(repository: Repository, cache_dir: &Path) -> Self {
        Self::within(repository, cache_dir, cache_dir)
    }

    /// Keeps its slots in `own_dir`. Commands see them at the same path as those of any other pool.
    pub fn within(repository: Repository, cache_dir: &Path, own_dir: &Path) -> Self {
        let hash = blake3::hash(repository.common_dir().as_os_str().as_bytes()).to_hex();
        let name = repository.common_dir().parent().and_then(Path::file_name).unwrap_or_default();
        let name = branch_component(&name.to_string_lossy().to_ascii_lowercase());
        let folder = |end| own_dir.join(WORKTREES).join(format!("{name}-{}{end}", &hash[..12]));
        let shared =
            Shared { watcher: Watcher::default(), setups: SetupStore::new(folder("-setups")) };
        Self(Arc::new(Inner {
            cache_dir: cache_dir.into(),
            folder: folder(""),
            shared: Arc::new(shared),
            repository,
            template: OnceCell::new(),
            idle: Mutex::default(),
            readers: Mutex::default(),
        }))
    }

    pub fn repository(&self) -> &Repository {
        &self.0.repository
    }

    /// A worktree at `commit` for a task that neither edits nor runs commands.
    pub async fn shared(&self, commit: &CommitId) -> Result<Worktree> {
        let (readers, places) = self.check_out_for_readers(commit).await?;
        Ok(Worktree::shared(places, readers))
    }

    async fn check_out_for_readers(
        &self,
        commit: &CommitId,
    ) -> Result<(Arc<Readers>, Arc<CheckoutPaths>)> {
        let readers = self.readers_of(commit);
        let (pool, commit) = (self.clone(), commit.clone());
        let check_out = || async move {
            let template = pool.template().await?;
            blocking(move || pool.check_out(&commit, &template, None)).await
        };
        let checkout = readers.checkout.get_or_init(check_out).await;
        let places = checkout.as_ref().map_err(Clone::clone)?.places.clone();
        Ok((readers, places))
    }

    /// Those of `texts` that occur in a file or a path of `commit`.
    pub async fn find_texts(&self, commit: &CommitId, texts: Vec<String>) -> Result<Vec<String>> {
        if texts.is_empty() {
            return Ok(texts);
        }
        // An untracked `.env` does not make its values public.
        let commit = &self.repository().without_dirty(commit).await?;
        let (readers, _) = self.check_out_for_readers(commit).await?;
        blocking(move || {
            let Some(Ok(checkout)) = readers.checkout.get() else { return Ok(Vec::new()) };
            // On standard input, since any user can read a command line.
            let git = checkout
                .repository
                .git("grep --no-color -h -o -I -F -f -")
                .in_tree(checkout.tree());
            let git = git.env("GIT_INDEX_FILE", checkout.index()).input(texts.join("\n").into());
            let mut found = git.ask()?.unwrap_or_default();
            found.extend(join_paths(checkout.listing.entries().iter().map(|(path, _)| path)));
            let is_found = |text: &String| memchr::memmem::find(&found, text.as_bytes()).is_some();
            Ok(texts.into_iter().filter(is_found).collect())
        })
        .await
    }

    /// A worktree of the task's own.
    pub async fn exclusive(&self, lease: Lease<'_>) -> Result<Worktree> {
        self.exclusive_for(lease, None).await
    }

    /// As [`Pool::exclusive`]. A task that runs commands gives a `spec`.
    pub async fn exclusive_for(
        &self,
        lease: Lease<'_>,
        spec: Option<WorkspaceSpec>,
    ) -> Result<Worktree> {
        let template = self.template().await?;
        let (pool, start) = (self.clone(), lease.start.clone());
        let (resume_from, session_id) = (lease.resume_from.cloned(), lease.session_id.to_owned());
        let masker = lease.masker.clone();
        blocking(move || {
            let checkout = pool.check_out(&start, &template, spec.as_ref())?;
            let (places, Inner { cache_dir, shared, .. }) = (checkout.places.clone(), &*pool.0);
            let has_alias = spec.as_ref().is_some_and(|spec| spec.confinement.has_alias);
            let alias =
                has_alias.then(|| cache_dir.canonicalize().at("open", cache_dir)).transpose()?;
            let (shared, spec) = (shared.clone(), spec.map(Arc::new));
            let working_copy =
                WorkingCopy::begin(checkout, shared, session_id, resume_from, spec, masker)?;
            Ok(Worktree::exclusive(places, alias.map(|it| it.join(ALIAS)), pool, working_copy))
        })
        .await
    }

    fn readers_of(&self, commit: &CommitId) -> Arc<Readers> {
        let mut all = self.0.readers.lock();
        all.get(commit).and_then(Weak::upgrade).unwrap_or_else(|| {
            let readers = Arc::new(Readers { pool: self.clone(), checkout: OnceCell::new() });
            all.retain(|_, readers| readers.strong_count() > 0);
            all.insert(commit.clone(), Arc::downgrade(&readers));
            readers
        })
    }

    async fn template(&self) -> Result<Arc<Template>> {
        let repository = self.0.repository.clone();
        let read = || blocking(move || Template::read(&repository).map(Arc::new));
        self.0.template.get_or_try_init(read).await.cloned()
    }

    /// Takes the cheapest slot: an idle one, an earlier run's, or a new one. For a task that runs
    /// commands, what a slot keeps counts most, since that costs more than switching commits.
    fn check_out(
        &self,
        commit: &CommitId,
        template: &Arc<Template>,
        spec: Option<&WorkspaceSpec>,
    ) -> Result<Checkout> {
        let Inner { repository, folder, idle, .. } = &*self.0;
        let is_at_commit = |slot: &Checkout| slot.listing.commit == *commit;
        let take_best = |must_be_at_commit: bool| {
            let mut idle = idle.lock();
            let worth = |slot: &Checkout| match spec {
                Some(_) => (slot.kept.worth_to(spec), u8::from(is_at_commit(slot))),
                None => (u8::from(is_at_commit(slot)), slot.kept.worth_to(None)),
            };
            let (at, best) = idle.iter().enumerate().max_by_key(|(_, slot)| worth(slot))?;
            (is_at_commit(best) || !must_be_at_commit).then(|| idle.remove(at))
        };
        if let Some(checkout) = take_best(true) {
            return Ok(checkout);
        }
        repository.check_lfs(&*repository.listing(commit)?)?;
        let listing = repository.worktree_listing(commit)?;
        let fill = |parts| Checkout::fill(parts, repository, &listing, template);
        let bare = |claim| (claim, Kept::default());
        let ours = take_best(false).map(Checkout::into_parts);
        if let Some(claim) =
            ours.map_or_else(|| Ok(self.adopt()?.map(bare)), |it| Ok::<_, crate::Error>(Some(it)))?
        {
            match fill(claim) {
                Ok(checkout) => return Ok(checkout),
                Err(error) => tracing::debug!(%error, "replacing a worktree that cannot be reused"),
            }
        }
        fill(bare(LockedSlot::create(folder)?))
    }

    /// Locks a clean slot from an earlier run, removing any that a crash left behind.
    ///
    /// Those are not repaired: a command of the dead run may still be writing to them.
    fn adopt(&self) -> Result<Option<LockedSlot>> {
        for path in disk::folders_in(&self.0.folder)? {
            let Some(claim) = LockedSlot::take(&path)? else { continue };
            match claim.mark()? {
                Mark::Ready => return Ok(Some(claim)),
                Mark::Unsaved => {}
                Mark::Busy => claim.discard(),
            }
        }
        Ok(None)
    }

    fn put_back(&self, checkout: Checkout) {
        self.0.idle.lock().push(checkout);
    }
}

impl Drop for Readers {
    fn drop(&mut self) {
        if let Some(Ok(checkout)) = self.checkout.take() {
            self.pool.put_back(checkout);
        }
    }
}
