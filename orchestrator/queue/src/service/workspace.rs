//! All that a worker holds for one run: a replica of its repository, a pool and its sessions.
//!
//! It is made for the run's first task here, and removed when the run ends or its coordinator dies.

use std::collections::HashMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};

use orch_base::git::CommitId;
use orch_core::remote::LEASE;
use orch_git::Repository;
use orch_git::pool::Pool;
use orch_worker::executor::{Worker, WorkerConfig};
use parking_lot::Mutex;
use tokio::sync::{OnceCell, OwnedMutexGuard};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::folder::Folder;
use super::{PAUSE, Service};
use crate::commits::KnownCommits;
use crate::error::{Doing, Result};
use crate::payload::Bucket;
use crate::protocol::{Origin, PackedCommits, Reply, Topic};
use crate::service::coordinator::{Coordinator, Response};

const SESSIONS: &str = "sessions";

pub(super) struct RunWorkspace {
    pub(super) coordinator: Coordinator,
    pub(super) bucket: Bucket,
    /// Cancelled when the run has ended, its coordinator is gone, or this worker stops.
    pub(super) over: CancellationToken,
    tasks: TaskTracker,
    pub(super) folder: OnceCell<Folder>,
    pub(super) replica: OnceCell<Replica>,
    sessions: Mutex<HashMap<String, Weak<tokio::sync::Mutex<()>>>>,
}

pub(super) struct Replica {
    pub(super) worker: Worker,
    pub(super) repository: Repository,
    pub(super) folder: PathBuf,
    trusted: CommitId,
    checked_out: OnceCell<()>,
    pub(super) held: Mutex<KnownCommits>,
    /// Held during a fetch, so that tasks which start from one commit fetch it once.
    pub(super) fetching: tokio::sync::Mutex<()>,
}

impl RunWorkspace {
    /// The workspace's files stay for as long as the token lives.
    pub(super) fn join(
        service: &Arc<Service>,
        coordinator: Coordinator,
    ) -> (Arc<Self>, TaskTrackerToken) {
        let mut workspaces = service.workspaces.lock();
        let workspace = workspaces.entry(coordinator.invocation).or_insert_with(|| {
            let workspace = Arc::new(Self {
                bucket: Bucket::of(&service.connection, &coordinator.run),
                coordinator,
                over: service.ended.child_token(),
                tasks: TaskTracker::new(),
                folder: OnceCell::new(),
                replica: OnceCell::new(),
                sessions: Mutex::default(),
            });
            service.cleanups.spawn(workspace.clone().remove_when_over(service.clone()));
            workspace
        });
        (workspace.clone(), workspace.tasks.token())
    }

    async fn remove_when_over(self: Arc<Self>, service: Arc<Service>) {
        if let Some(how) = self.over.run_until_cancelled(self.watch()).await {
            service.say(&format!("run {} {how}", self.coordinator.run));
        }
        service.workspaces.lock().remove(&self.coordinator.invocation);
        self.over.cancel();
        self.tasks.close();
        self.tasks.wait().await;
        if let Some(replica) = self.replica.get() {
            replica.worker.close().await;
        }
        if let Some(folder) = self.folder.get() {
            folder.remove().await;
        }
    }

    /// Counts only "no responders" from the server, so a slow coordinator is not taken for dead.
    async fn watch(&self) -> &'static str {
        let mut absences = 0;
        while PAUSE * absences < LEASE {
            match self.coordinator.ask(&Topic::Watch).await {
                Response::NoResponders => absences += 1,
                Response::None | Response::Reply(Reply::Pending) => absences = 0,
                Response::Reply(_) => return "has ended",
            }
        }
        "has lost its coordinator"
    }

    /// Waits for any earlier epoch of the session to wind down here, as it uses the same folders.
    pub(super) async fn lock_session(&self, session_id: &str) -> OwnedMutexGuard<()> {
        let lock = {
            let mut sessions = self.sessions.lock();
            sessions.retain(|_, lock| lock.strong_count() > 0);
            let lock = sessions.get(session_id).and_then(Weak::upgrade).unwrap_or_default();
            sessions.insert(session_id.to_owned(), Arc::downgrade(&lock));
            lock
        };
        lock.lock_owned().await
    }
}

impl Replica {
    pub(super) async fn new(
        service: &Service,
        bucket: &Bucket,
        folder: PathBuf,
        origin: Origin,
    ) -> Result<Self> {
        let Origin { replica_config, base, trusted, packed, mut key_variables, untrusted_checkout } =
            origin;
        key_variables.extend_from_slice(&service.machine.key_variables);
        let environment: Vec<_> = std::env::vars_os().collect();
        let text = |(name, value): (OsString, OsString)| {
            Some((name.into_string().ok()?, value.into_string().ok()?))
        };
        let variables = environment.clone().into_iter().filter_map(text);
        let project_dir = folder.join("project");
        let repository = Repository::replica(&project_dir, replica_config, environment).await?;
        let mut hidden = service.machine.hidden.clone();
        hidden.extend([project_dir.clone(), service.machine.folder.clone()]);
        let worker_config = WorkerConfig {
            sessions_dir: folder.join(SESSIONS),
            temp_dir: folder.join("tmp"),
            hidden,
            key_variables,
            project_dir,
            untrusted_checkout,
        };
        Self::unbundle(&repository, &folder, bucket, packed).await?;
        let pool = Pool::within(repository.clone(), &service.machine.cache_dir, &folder);
        let replica = Self {
            worker: Worker::new(worker_config, pool, variables.collect(), &base).await?,
            repository,
            folder,
            trusted: trusted.clone(),
            checked_out: OnceCell::new(),
            held: Mutex::default(),
            fetching: tokio::sync::Mutex::default(),
        };
        replica.note([base, trusted]);
        Ok(replica)
    }

    pub(super) fn session_dir(&self, session_id: &str) -> PathBuf {
        self.folder.join(SESSIONS).join(session_id)
    }

    /// Puts the trusted commit's files where hooks, MCP servers and key commands run.
    pub(super) async fn check_out(&self) -> Result<()> {
        let check_out = || self.repository.check_out_replica(&self.trusted);
        Ok(self.checked_out.get_or_try_init(check_out).await.map(drop)?)
    }

    /// Records that both the worker and the coordinator have these commits.
    pub(super) fn note(&self, commits: impl IntoIterator<Item = CommitId>) {
        self.held.lock().add(commits);
    }

    pub(super) async fn unbundle(
        repository: &Repository,
        folder: &Path,
        bucket: &Bucket,
        packed: PackedCommits,
    ) -> Result<()> {
        let path = folder.join(format!("{:016x}.bundle", fastrand::u64(..)));
        bucket.unpack_to(&packed.bundle, &path).await?;
        repository.unbundle(&path, packed.shallow).await?;
        tokio::fs::remove_file(&path).await.doing(format_args!("remove {}", path.display()))
    }
}
