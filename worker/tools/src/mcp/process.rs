//! The process of a stdio server. Like any command it has a supervisor, so it cannot outlive orch.

use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::time::Duration;

use orch_process::{Exit, Launch, Launcher, Pipe, SandboxConfig, SpawnError, StderrTail, Streams};
use tokio::net::unix::pipe::Sender;
use tokio::sync::watch;

use super::settings::{Host, Program};

/// How long a server has to end by itself once its input has closed, or it has failed.
const LINGER: Duration = Duration::from_millis(400);

/// Dropping it stops the server.
pub(super) struct Process {
    stderr: StderrTail,
    exit: watch::Receiver<Option<Exit>>,
}

impl Process {
    pub(super) async fn start(
        program: &Program,
        host: &Host,
    ) -> Result<(Self, (Pipe, Sender)), SpawnError> {
        let Host { project_dir, key_variables, .. } = host;
        let private = Permissions::from_mode(0o700);
        let folder = tempfile::Builder::new().prefix("orch-mcp-").permissions(private).tempdir()?;
        let (private_dir, env) = (folder.path().to_owned(), program.env.clone());
        let config =
            SandboxConfig::unconfined(private_dir, "mcp".into(), key_variables.clone(), env);
        let (launcher, command) = (Launcher::new(config), &program.command);
        let launch = Launch {
            program: if command.contains('/') {
                project_dir.join(command).into()
            } else {
                command.into()
            },
            args: program.args.iter().map(Into::into).collect(),
            cwd: project_dir.clone(),
            stdin: None,
            streams: Streams::Separate,
        };
        let (mut process, stdin) = launcher.spawn_with_pipe(launch).await?;
        let stdout = process.take_stdout().ok_or(SpawnError::Closed)?;
        let errors = process.take_stderr().ok_or(SpawnError::Closed)?;

        let stderr = StderrTail::default();
        let (tail, (announce, exit)) = (stderr.clone(), watch::channel(None));
        tokio::spawn(async move {
            let dropped = async {
                announce.closed().await;
                tokio::time::sleep(LINGER).await;
            };
            tokio::select! {
                (exit, ()) = async { tokio::join!(process.wait(), tail.follow(errors)) } => {
                    announce.send_replace(Some(exit));
                }
                () = dropped => {}
            }
            launcher.close().await;
            drop(folder);
        });
        Ok((Self { stderr, exit }, (stdout, stdin)))
    }

    pub(super) fn has_exited(&self) -> bool {
        self.exit.borrow().is_some()
    }

    pub(super) async fn exited(&self) {
        // An error means that the runtime is stopping, which ends the wait as well.
        self.exit.clone().wait_for(Option::is_some).await.ok();
    }

    /// What is known of why it failed, as sentences that each start with a space.
    pub(super) async fn evidence(&self) -> String {
        tokio::time::timeout(LINGER, self.exited()).await.ok();
        let mut text = (self.exit.borrow().as_ref())
            .map_or_else(String::new, |status| format!(" Its process ended ({status})."));
        let tail = self.stderr.text();
        if !tail.is_empty() {
            text += &format!(" Its standard error ends:\n{tail}");
        }
        text
    }
}
