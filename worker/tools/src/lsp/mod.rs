//! Clients of language servers, and the pool that keeps them running between tasks.
//!
//! A server belongs to one slot, and serves one session at a time. It runs in the sandbox and may
//! only read the worktree, so it can outlive its task without changing the next one's files.

mod connection;
mod diagnostics;
mod events;
pub(crate) mod position;
mod process;
mod requests;
mod server;

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use orch_agents::language_server::LanguageServer;
use orch_git::pool::SetupHome;
use orch_process::SandboxConfig;
use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio_util::task::TaskTracker;

use self::connection::Connection;
pub(crate) use self::connection::Fault;
pub(crate) use self::requests::Symbol;
pub(crate) use self::server::{Server, Stamps};

/// The servers of one worker. Cheap to clone.
#[derive(Clone)]
pub struct Servers(Arc<Shared>);

struct Shared {
    /// Holds each server's home and temporary folder.
    temp_dir: PathBuf,
    pool: Mutex<Pool>,
    processes: TaskTracker,
}

#[derive(Default)]
struct Pool {
    /// The longest unused comes first.
    idle: Vec<(Identity, Server)>,
    /// By name.
    counts: HashMap<String, Count>,
}

struct Count {
    leased: usize,
    /// A permit for each process, so that a new one waits until the one that it replaces is gone.
    running: Arc<Semaphore>,
}

/// Where a session's servers run.
#[derive(Clone)]
pub struct Place {
    /// That of the session's commands.
    pub sandbox_config: SandboxConfig,
    pub setup_home: Option<SetupHome>,
}

/// Sessions can use each other's server if this is equal.
#[derive(PartialEq)]
struct Identity {
    definition: LanguageServer,
    place: Place,
}

/// What one session may start.
pub struct Access {
    pub servers: Servers,
    pub definitions: Arc<[LanguageServer]>,
    pub place: Place,
}

/// A session's hold on a server. Dropping it returns the server to the pool.
pub(crate) struct Lease {
    servers: Servers,
    held: Option<(Identity, Server)>,
}

impl Place {
    /// Outside the sandbox, nothing would keep a server from writing to the next task's files.
    fn is_confined(&self) -> bool {
        !self.sandbox_config.sandbox.disabled
    }
}

impl PartialEq for Place {
    fn eq(&self, other: &Self) -> bool {
        let (a, b) = (&self.sandbox_config, &other.sandbox_config);
        (&a.worktree, &a.alias, &a.sandbox, &a.env) == (&b.worktree, &b.alias, &b.sandbox, &b.env)
            && self.setup_home == other.setup_home
    }
}

impl Servers {
    /// Does no I/O.
    pub fn new(temp_dir: &Path) -> Self {
        let (pool, processes) = Default::default();
        Self(Arc::new(Shared { temp_dir: temp_dir.into(), pool, processes }))
    }

    /// Stops them, and waits until they are gone. Call it once no task is running.
    pub async fn close(&self) {
        self.0.pool.lock().idle.clear();
        self.0.processes.close();
        self.0.processes.wait().await;
    }

    /// The slot's own server, or else a new one. `None` if `max_running` of them are in use.
    pub(crate) fn lease(&self, definition: &LanguageServer, place: &Place) -> Option<Lease> {
        let (name, most) = (&definition.name, definition.max_running.get());
        let identity = Identity { definition: definition.clone(), place: place.clone() };
        let Pool { idle, counts } = &mut *self.0.pool.lock();
        let count = counts.entry(name.clone()).or_insert_with(|| Count {
            leased: 0,
            running: Arc::new(Semaphore::new(most.min(Semaphore::MAX_PERMITS))),
        });
        if count.leased >= most {
            return None;
        }
        count.leased += 1;

        let is_named = |it: &Identity| it.definition.name == *name;
        let worktree = &place.sandbox_config.worktree;
        let in_slot = |it: &Identity| is_named(it) && it.place.sandbox_config.worktree == *worktree;
        let warm = idle.iter().position(|(it, _)| in_slot(it)).map(|at| idle.remove(at));
        let warm = warm.filter(|(it, server)| *it == identity && !server.has_ended());
        let held = warm.unwrap_or_else(|| {
            let unused: Vec<_> = (0..idle.len()).filter(|at| is_named(&idle[*at].0)).collect();
            if unused.len() + count.leased > most {
                idle.remove(unused[0]);
            }
            let server = self.start(definition, place, Arc::clone(&count.running));
            (identity, server)
        });
        Some(Lease { servers: self.clone(), held: Some(held) })
    }

    /// Returns at once. What is sent to the server waits until it runs.
    fn start(&self, definition: &LanguageServer, place: &Place, running: Arc<Semaphore>) -> Server {
        let (connection, peer) = Connection::new(definition.settings.clone());
        let folder = self.0.temp_dir.join(format!("lsp-{:08x}", fastrand::u32(..)));
        let process = process::run(definition.clone(), place.clone(), folder, peer);
        self.0.processes.spawn(async move {
            let _permit = running.acquire().await;
            process.await;
        });
        Server::new(connection, definition.clone(), place.sandbox_config.worktree_inside())
    }
}

impl Lease {
    pub(crate) fn server(&mut self) -> &mut Server {
        &mut self.held.as_mut().expect("it is taken only on drop").1
    }

    /// Once this returns, the server can no longer change the worktree.
    pub(crate) async fn release(mut self) {
        let ended = self.server().connection.ended();
        let is_confined = self.held.as_ref().is_some_and(|(it, _)| it.place.is_confined());
        drop(self);
        if !is_confined {
            ended.await;
        }
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let Some((identity, server)) = self.held.take() else { return };
        let mut pool = self.servers.0.pool.lock();
        if let Some(count) = pool.counts.get_mut(&identity.definition.name) {
            count.leased -= 1;
        }
        if identity.place.is_confined()
            && !server.has_ended()
            && !self.servers.0.processes.is_closed()
        {
            pool.idle.push((identity, server));
        }
    }
}
