//! The process of a server: its sandbox, its folders and its end.

use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use orch_agents::language_server::LanguageServer;
use orch_base::fs::{create_private_dir, remove_tree};
use orch_process::{Launch, Launcher, SandboxConfig, SpawnError, StderrTail, Streams};
use tokio::task::spawn_blocking;

use super::Place;
use super::connection::Peer;

/// How long a server has to exit by itself once its output has ended.
const LINGER: Duration = Duration::from_secs(2);

/// Runs until the server ends or its connection is dropped. `folder` is the server's own.
pub(super) async fn run(definition: LanguageServer, place: Place, folder: PathBuf, mut peer: Peer) {
    let launcher = Launcher::new(sandbox_config(&definition, &place, &folder));
    let ending = match make_folders(&place, folder.clone()).await {
        Ok(()) => serve(&definition, &launcher, &mut peer).await,
        Err(error) => Err(error.into()),
    };
    peer.end(ending.unwrap_or_else(|error| {
        format!(
            "did not start: {error}. Install it on PATH or give its `command`, and list any \
             unusual folder that it needs in `sandbox.readable`"
        )
    }));
    launcher.close().await;
    if let Err(error) =
        spawn_blocking(move || remove_tree(&folder)).await.map_err(io::Error::from).flatten()
    {
        tracing::warn!("a language server's folder was left on disk: {error}");
    }
}

/// The task's own sandbox, but with nothing writable that the slot resets between tasks.
fn sandbox_config(definition: &LanguageServer, place: &Place, folder: &Path) -> SandboxConfig {
    let mut config = place.sandbox_config.clone();
    config.is_read_only = true;
    config.borrowed_dirs.push(std::mem::replace(&mut config.git_dir, folder.join("home")));
    config.home = folder.join("home");
    config.private_dir = folder.join("private");
    config.session_id = folder.file_name().unwrap_or_default().to_string_lossy().into();
    // Cargo builds macros and build scripts for rust-analyzer, by default in the worktree.
    let target = config.home_inside().join("target").to_string_lossy().into_owned();
    config.env.insert("CARGO_TARGET_DIR".to_owned(), target);
    config.env.extend(definition.env.clone());
    config
}

/// The home starts with what the setup put in that of commands, such as downloaded packages.
async fn make_folders(place: &Place, folder: PathBuf) -> io::Result<()> {
    let setup_home = place.setup_home.clone();
    spawn_blocking(move || {
        let home = folder.join("home");
        create_private_dir(&home)?;
        setup_home.map_or(Ok(()), |it| it.copy_to(&home).map_err(io::Error::other))
    })
    .await?
}

/// Returns how it ended, worded to follow the server's name.
async fn serve(
    definition: &LanguageServer,
    launcher: &Launcher,
    peer: &mut Peer,
) -> Result<String, SpawnError> {
    let launch = Launch {
        program: definition.command.as_str().into(),
        args: definition.args.iter().map(Into::into).collect(),
        cwd: launcher.worktree_inside(),
        stdin: None,
        streams: Streams::Separate,
    };
    let (mut process, input) = launcher.spawn_with_pipe(launch).await?;
    let pipes = process.take_stdout().zip(process.take_stderr());
    let ((output, errors), tail) = (pipes.ok_or(SpawnError::Closed)?, StderrTail::default());
    let talk = async {
        let talked = peer.talk(output, input).await;
        if talked.as_ref().is_err_and(|it| it.kind() != io::ErrorKind::InvalidData) {
            tokio::time::timeout(LINGER, process.wait()).await.ok();
        }
        (talked, process.stop().await)
    };
    let ((talked, exit), ()) = tokio::join!(talk, tail.clone().follow(errors));
    let ending = match talked {
        Err(error) if error.kind() == io::ErrorKind::InvalidData => {
            format!("does not speak the protocol: {error}")
        }
        _ => format!("ended ({exit})"),
    };
    Ok(match tail.text() {
        tail if tail.is_empty() => ending,
        tail => format!("{ending}. Its standard error ends:\n{tail}"),
    })
}
