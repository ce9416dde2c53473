//! Orch's side of a command: one task per command owns its supervisor.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use orch_agents::network::HostRule;
use orch_base::fs::create_private_dir;
use tokio::net::unix::pipe::{OpenOptions, Sender};
use tokio::sync::{oneshot, watch};
use tokio::task::spawn_blocking;
use tokio_util::sync::{CancellationToken, DropGuard};
use tokio_util::task::TaskTracker;

use super::{Exit, Launch, SandboxConfig, SpawnError, environment};
use crate::request::Ending;
use crate::session::{Host, Pipe, Pipes, Session};
use crate::sys;

/// Starts the commands of one session. Dropping it stops them.
pub struct Launcher {
    session: Arc<Session>,
    commands: TaskTracker,
}

impl Launcher {
    /// Does no I/O until the first command.
    pub fn new(sandbox_config: SandboxConfig) -> Self {
        Self::on(Host { variables: environment::of_orch(), protection: None }, sandbox_config)
    }

    pub(super) fn on(host: Host, sandbox_config: SandboxConfig) -> Self {
        Self { session: Arc::new(Session::new(host, sandbox_config)), commands: TaskTracker::new() }
    }

    /// The worktree's path as commands see it.
    pub fn worktree_inside(&self) -> PathBuf {
        self.session.sandbox_config.worktree_inside()
    }

    pub(crate) fn worktree(&self) -> &Path {
        &self.session.sandbox_config.worktree
    }

    /// A folder that commands can write, under this same path. The first command creates it.
    pub fn temp_dir(&self) -> &Path {
        &self.session.temp_dir
    }

    /// Returns once the program is running. If the future is dropped, the command is stopped.
    pub async fn spawn(&self, launch: Launch) -> Result<Process, SpawnError> {
        // Taken before the check, so that a `close` that comes after it waits for this command.
        let tracked = self.commands.token();
        if self.session.closing.is_cancelled() {
            return Err(SpawnError::Closed);
        }
        let stop = self.session.closing.child_token();
        let stop_on_drop = stop.clone().drop_guard();
        let (started, start) = oneshot::channel();
        let (ended, ending) = watch::channel(None);

        let (session, stopped) = (Arc::clone(&self.session), stop.clone());
        tokio::spawn(async move {
            let _tracked = tracked;
            let starter = Arc::clone(&session);
            let start = spawn_blocking(move || starter.start(launch)).await;
            // A send fails only if the caller has gone, and then the command is being stopped.
            match start.unwrap_or_else(|panic| Err(io::Error::other(panic).into())) {
                Ok((supervisor, pipes)) => {
                    let _ = started.send(Ok(pipes));
                    let mut ending = supervisor.wait(&stopped).await;
                    if let Some((sandbox, disk)) = session.sandbox().zip(ending.disk.take()) {
                        *sandbox.disk.lock() = disk;
                    }
                    ended.send_replace(Some(ending));
                }
                Err(error) => drop(started.send(Err(error))),
            }
        });

        let Pipes { stdout, stderr } = start.await.map_err(|_| SpawnError::Closed)??;
        Ok(Process { stdout: Some(stdout), stderr, ending, stop, _stop_on_drop: stop_on_drop })
    }

    /// As [`Self::spawn`], with a pipe to the command's standard input.
    pub async fn spawn_with_pipe(&self, launch: Launch) -> Result<(Process, Sender), SpawnError> {
        // The supervisor's own input is its socket, so it opens this pipe by name.
        let path =
            self.session.sandbox_config.private_dir.join(format!("stdin-{:x}", fastrand::u64(..)));
        create_private_dir(&self.session.sandbox_config.private_dir)?;
        sys::make_fifo(&path)?;
        // A named pipe can be opened for writing only while it has a reader.
        let _reader = OpenOptions::new().open_receiver(&path)?;
        let stdin = OpenOptions::new().open_sender(&path)?;
        let process = self.spawn(Launch { stdin: Some(path.clone()), ..launch }).await;
        fs_err::remove_file(path)?;
        Ok((process?, stdin))
    }

    /// If the sandbox denied a failed command something, names the setting that would allow it.
    pub(crate) fn explain_denial(&self, output: &str) -> Option<String> {
        let sandbox = self.session.sandbox()?;
        let refusals = sandbox.egress.iter().flat_map(|egress| egress.gate.take_refusals());
        let denial = refusals.reduce(|all, next| format!("{all}. {next}"));
        let denial = denial.or_else(|| sandbox.policy.explain_denial(output))?;
        Some(format!("{denial}; only the workflow can set that."))
    }

    /// Drops what a command that succeeded was refused, so that no later failure is blamed on it.
    pub(crate) fn forget_denials(&self) {
        self.session.egress().map(|egress| egress.gate.take_refusals());
    }

    /// With [`SandboxConfig::records_hosts`], where commands have connected through the proxy.
    pub fn hosts_used(&self) -> Vec<HostRule> {
        self.session.egress().map(|egress| egress.gate.used()).unwrap_or_default()
    }

    /// Stops every command, refuses new ones and removes the temporary folder.
    pub async fn close(&self) {
        self.session.closing.cancel();
        self.commands.close();
        self.commands.wait().await;
        if !self.session.has_started() {
            return;
        }
        let session = Arc::clone(&self.session);
        let removed = spawn_blocking(move || session.clean_up()).await;
        if let Err(error) = removed.unwrap_or_else(|panic| Err(io::Error::other(panic))) {
            tracing::warn!("{error}");
        }
    }
}

impl Drop for Launcher {
    fn drop(&mut self) {
        self.session.closing.cancel();
    }
}

/// A running command. Dropping it stops the command's tree without waiting.
pub struct Process {
    stdout: Option<Pipe>,
    stderr: Option<Pipe>,
    ending: watch::Receiver<Option<Ending>>,
    stop: CancellationToken,
    _stop_on_drop: DropGuard,
}

impl Process {
    pub fn take_stdout(&mut self) -> Option<Pipe> {
        self.stdout.take()
    }

    /// `None` if stderr was merged into stdout.
    pub fn take_stderr(&mut self) -> Option<Pipe> {
        self.stderr.take()
    }

    /// Waits for the command to exit and for what it left behind to be stopped.
    ///
    /// Safe to cancel and to call again.
    pub async fn wait(&mut self) -> Exit {
        let ending = self.ending.wait_for(Option::is_some).await;
        ending.ok().and_then(|ending| Some(ending.as_ref()?.exit)).unwrap_or(Exit::Unknown)
    }

    /// Ends the whole tree: SIGTERM, a second's grace, SIGKILL.
    pub async fn stop(&mut self) -> Exit {
        self.stop.cancel();
        self.wait().await
    }

    /// Whether the command exited with processes still running (`server &`), which were stopped.
    pub(crate) fn left_processes_behind(&self) -> bool {
        self.ending.borrow().as_ref().is_some_and(|ending| ending.left_behind)
    }
}
