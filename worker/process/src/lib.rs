//! Starts commands, confines them and ends them.
//!
//! Every command runs under a supervisor of its own, which adopts whatever the command starts.
//! The whole tree ends when the command exits, when it is stopped or dropped, when its launcher
//! closes, and when orch dies. So a command's pipes always close, and nothing writes to a
//! worktree after [`Launcher::close`].
//!
//! A command that should be sandboxed and cannot be is refused.

mod environment;
#[cfg(any(test, feature = "testing"))]
pub mod fixture;
mod launcher;
mod limits;
pub mod machine;
mod network;
pub mod output;
mod probe;
mod pty;
mod request;
mod role;
mod sandbox;
mod session;
pub mod shell;
mod supervisor;
mod sys;
mod table;
mod tail;
#[cfg(test)]
mod tests;
mod tree;
mod wire;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::OnceLock;
use std::{fmt, io};

use orch_agents::failure::{Failure, FailureKind};
use orch_agents::settings::Sandbox;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde::{Deserialize, Serialize};

pub use self::launcher::{Launcher, Process};
pub use self::limits::{Excess, Limits};
pub use self::network::{ConnectError, Proxy};
pub use self::probe::sandbox_support;
pub use self::sandbox::{Kernel, Protection, Unavailable};
pub use self::session::Pipe;
pub use self::sys::ignores_hangup;
pub use self::tail::StderrTail;
pub use self::tree::stop_leftovers;

/// What the commands of one session may see and do.
#[derive(Clone, Debug)]
pub struct SandboxConfig {
    pub worktree: PathBuf,
    pub git_dir: PathBuf,
    /// The home folder of sandboxed commands. It may hold what other commands left.
    pub home: PathBuf,
    /// Where commands see the worktree, whichever slot it is in. They see their home beside it.
    /// It needs [`Protection::has_namespaces`].
    pub alias: Option<PathBuf>,
    /// Further paths to read: git's object stores, and the files of an engine.
    pub borrowed_dirs: Vec<PathBuf>,
    /// This session's own folder. The launcher owns `tmp` below it.
    pub private_dir: PathBuf,
    /// Unreadable even below a readable folder: the user's checkout, the state and the cache.
    pub hidden: Vec<PathBuf>,
    /// The variables that hold provider keys.
    pub key_variables: Vec<String>,
    pub session_id: String,
    pub sandbox: Sandbox,
    /// Sends even an open network through the proxy, for [`Launcher::hosts_used`].
    pub records_hosts: bool,
    /// A port of the machine's loopback that commands may reach, whatever `sandbox.network` says.
    pub service_port: Option<u16>,
    /// Whether commands may only read the worktree.
    pub is_read_only: bool,
    /// The task's `env`.
    pub env: BTreeMap<String, String>,
}

impl SandboxConfig {
    /// For the user's own programs, hooks and MCP servers, which run outside the sandbox.
    pub fn unconfined(
        private_dir: PathBuf,
        session_id: String,
        key_variables: Vec<String>,
        env: BTreeMap<String, String>,
    ) -> Self {
        Self {
            worktree: PathBuf::new(),
            git_dir: PathBuf::new(),
            home: PathBuf::new(),
            alias: None,
            records_hosts: false,
            service_port: None,
            is_read_only: false,
            borrowed_dirs: Vec::new(),
            private_dir,
            hidden: Vec::new(),
            key_variables,
            session_id,
            sandbox: Sandbox { disabled: true, ..Sandbox::default() },
            env,
        }
    }

    /// The worktree's path as commands see it.
    pub fn worktree_inside(&self) -> PathBuf {
        self.alias.as_ref().unwrap_or(&self.worktree).clone()
    }

    pub fn temp_dir(&self) -> PathBuf {
        self.private_dir.join("tmp")
    }

    pub fn home_inside(&self) -> PathBuf {
        self.alias.as_ref().map_or_else(|| self.home.clone(), |it| it.with_file_name("home"))
    }
}

/// One command.
#[derive(Clone, Debug)]
pub struct Launch {
    /// A path, or a name to look up in the command's `PATH`.
    pub program: OsString,
    pub args: Vec<OsString>,
    /// As commands see it.
    pub cwd: PathBuf,
    /// A file or a named pipe. Without one, the command reads from `/dev/null`.
    pub stdin: Option<PathBuf>,
    pub streams: Streams,
}

/// Where a command's output goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Streams {
    Separate,
    /// Standard error goes down the pipe of standard output, which keeps their order.
    Merged,
    /// To a pseudo-terminal. That pipe gets what is written to it, and `stdin` is typed into it.
    Terminal,
}

/// How a command's first process ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Exit {
    Code(i32),
    Signal(i32),
    OverLimit(Excess),
    /// Its supervisor was killed, or the command could not be stopped.
    Unknown,
}

impl Exit {
    pub fn success(self) -> bool {
        self == Self::Code(0)
    }
}

impl fmt::Display for Exit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Code(code) => write!(f, "exit code {code}"),
            Self::Signal(signal) => write!(f, "killed by signal {signal}"),
            Self::OverLimit(excess) => write!(f, "killed for {excess}"),
            Self::Unknown => f.write_str("exit status unknown"),
        }
    }
}

/// Why a command did not start.
#[derive(Debug, thiserror::Error)]
pub enum SpawnError {
    #[error(transparent)]
    NoSandbox(#[from] Unavailable),
    #[error("cannot start a command: its task has ended")]
    Closed,
    #[error("{0}")]
    Failed(#[from] io::Error),
}

impl From<SpawnError> for Failure {
    fn from(error: SpawnError) -> Self {
        Self::new(FailureKind::Workspace, error)
    }
}

/// The soft limit that orch started with, once it has been raised.
static ORIGINAL_OPEN_FILES: OnceLock<u64> = OnceLock::new();

/// Lets orch open as many files as the hard limit allows.
///
/// Commands keep the original limit, since programs that use `select` break above it.
pub fn raise_open_file_limit() -> io::Result<()> {
    // macOS reports no hard limit, yet refuses more than this.
    const OPEN_MAX: u64 = 10_240;

    let limit = getrlimit(Resource::Nofile);
    let Some(current) = limit.current else { return Ok(()) };
    ORIGINAL_OPEN_FILES.get_or_init(|| current);
    let raised = limit.maximum.unwrap_or(OPEN_MAX).max(current);
    setrlimit(Resource::Nofile, Rlimit { current: Some(raised), ..limit })
        .doing("raise the limit on open files")
}

/// Adds `cannot <what>` to an I/O error.
trait Doing<T> {
    fn doing(self, what: impl fmt::Display) -> io::Result<T>;
}

impl<T, E: Into<io::Error>> Doing<T> for Result<T, E> {
    fn doing(self, what: impl fmt::Display) -> io::Result<T> {
        self.map_err(|error| {
            let error = error.into();
            io::Error::new(error.kind(), format!("cannot {what}: {error}"))
        })
    }
}
