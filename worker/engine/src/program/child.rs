//! The program's process, which writes one JSON value on each line.

use std::fmt::Display;

use orch_agents::engine::Engine;
use orch_agents::failure::Failure;
use orch_process::{Exit, Launch, Launcher, Pipe, Process, SpawnError, StderrTail, Streams};
use serde_json::Value;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::unix::pipe::Sender;
use tokio_util::task::AbortOnDropHandle;

use crate::engine_failure;

/// A longer line is read in pieces, none of which is JSON.
const MOST_LINE_BYTES: u64 = 64 << 20;

/// At most one process runs at a time.
pub(super) struct Child<'a> {
    pub engine: &'a Engine,
    pub launcher: Launcher,
    args: Vec<String>,
    running: Option<Running>,
    exit: Option<Exit>,
}

struct Running {
    process: Process,
    stdin: Option<Sender>,
    stdout: BufReader<Pipe>,
    stderr: (StderrTail, AbortOnDropHandle<()>),
}

impl<'a> Child<'a> {
    pub(super) fn new(engine: &'a Engine, launcher: Launcher, args: Vec<String>) -> Self {
        Self { engine, launcher, args, running: None, exit: None }
    }

    pub(super) fn is_running(&self) -> bool {
        self.running.is_some()
    }

    /// Starts it with its usual arguments and then `more`.
    pub(super) async fn start(&mut self, more: &[&str]) -> Result<(), Failure> {
        let args = self.args.iter().map(String::as_str).chain(more.iter().copied());
        let launch = Launch {
            program: self.engine.program.as_str().into(),
            args: args.map(Into::into).collect(),
            cwd: self.launcher.worktree_inside(),
            stdin: None,
            streams: Streams::Separate,
        };
        let (mut process, stdin) = match self.launcher.spawn_with_pipe(launch).await {
            Err(SpawnError::Failed(error)) => {
                return Err(engine_failure(self.engine, format!("did not start: {error}")));
            }
            started => started?,
        };
        let pipes = process.take_stdout().zip(process.take_stderr());
        let ((stdout, stderr), tail) = (pipes.ok_or(SpawnError::Closed)?, StderrTail::default());
        let follower = AbortOnDropHandle::new(tokio::spawn(tail.clone().follow(stderr)));
        let (stdin, stdout) = (Some(stdin), BufReader::new(stdout));
        self.running = Some(Running { process, stdin, stdout, stderr: (tail, follower) });
        Ok(())
    }

    /// If it has stopped reading, the end of its output says why.
    pub(super) async fn write(&mut self, text: &str) {
        if let Some(stdin) = self.running.as_mut().and_then(|it| it.stdin.as_mut())
            && let Err(error) = stdin.write_all(text.as_bytes()).await
        {
            tracing::debug!(%error, "an engine did not read its input");
        }
    }

    pub(super) fn close_input(&mut self) {
        self.running.as_mut().map(|running| running.stdin.take());
    }

    /// Skips lines that are no JSON object. `None` at the end of its output.
    pub(super) async fn next(&mut self) -> Option<Value> {
        let (stdout, mut line) = (&mut self.running.as_mut()?.stdout, Vec::new());
        while let Ok(1..) = stdout.take(MOST_LINE_BYTES).read_until(b'\n', &mut line).await {
            match serde_json::from_slice(&line) {
                Ok(event @ Value::Object(_)) => return Some(event),
                _ => line.clear(),
            }
        }
        None
    }

    /// Stops it, and returns the end of its standard error.
    pub(super) async fn stop(&mut self) -> String {
        let Some(Running { mut process, stderr: (tail, follower), .. }) = self.running.take()
        else {
            return String::new();
        };
        self.exit = Some(process.stop().await);
        // It fails only if the runtime is stopping.
        follower.await.ok();
        tail.text()
    }

    /// Stops it, and describes its failure, of which `what` is the start.
    pub(super) async fn fail(&mut self, what: impl Display) -> Failure {
        let stderr = self.stop().await;
        let heading = if stderr.is_empty() { "" } else { "\nIts standard error ends:\n" };
        engine_failure(self.engine, format!("{what}{heading}{stderr}"))
    }

    /// For a program whose output has ended too soon.
    pub(super) async fn died(&mut self) -> Failure {
        let stderr = self.stop().await;
        let exit = self.exit.unwrap_or(Exit::Unknown);
        let colon = if stderr.is_empty() { "" } else { ": " };
        engine_failure(self.engine, format!("ended before it had answered ({exit}){colon}{stderr}"))
    }

    pub(super) async fn close(mut self) -> Option<Exit> {
        self.stop().await;
        self.launcher.close().await;
        self.exit
    }
}
