//! Runs one hook's process, outside the sandbox and without provider keys, and ends its whole tree.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use orch_agents::checkout;
use orch_agents::hook::Hook;
use orch_base::text::decode;
use tempfile::TempDir;
use tokio::io::AsyncReadExt;
use tokio::task::spawn_blocking;
use tokio_util::sync::CancellationToken;

use super::Context;
use super::payload::PAYLOAD_BYTES;
#[cfg(test)]
use super::tests::launcher;
use orch_base::secrets::Masker;
use orch_process::{Exit, Launch, Launcher, Pipe, SandboxConfig, Streams};

/// Enough for a reply that rewrites the largest call.
const STDOUT_BYTES: usize = 2 * PAYLOAD_BYTES;
const STDERR_BYTES: usize = 64 << 10;
const PAYLOAD_FILE: &str = "payload.json";

pub(super) struct Ended {
    pub exit: Exit,
    pub stdout: Captured,
    pub stderr: Captured,
}

#[derive(Default)]
pub(super) struct Captured {
    pub text: String,
    pub is_cut: bool,
}

/// An error completes the sentence "the hook ...".
pub(super) async fn run(
    hook: &Hook,
    context: &Context,
    payload: String,
    stop: &CancellationToken,
) -> Result<Ended, String> {
    if stop.is_cancelled() {
        return Err("was not run, as the run was stopping".to_owned());
    }
    let folder = spawn_blocking(move || folder_with(&payload)).await.map_err(io::Error::other);
    let folder = folder.flatten().map_err(|error| format!("could not get its input: {error}"))?;
    let launcher = launcher(sandbox_config(hook, context, folder.path().to_owned()));
    let launch = Launch {
        program: "bash".into(),
        args: ["-c", &hook.run, "hook"].map(Into::into).into(),
        stdin: Some(folder.path().join(PAYLOAD_FILE)),
        cwd: context.project_dir.clone(),
        streams: Streams::Separate,
    };
    let ended = run_to_end(&launcher, launch, hook, &context.masker, stop).await;
    launcher.close().await;
    if let Ok(Err(error)) = spawn_blocking(move || folder.close()).await {
        tracing::warn!("a hook's temporary folder was left behind: {error}");
    }
    ended
}

#[cfg(not(test))]
fn launcher(sandbox_config: SandboxConfig) -> Launcher {
    Launcher::new(sandbox_config)
}

async fn run_to_end(
    launcher: &Launcher,
    launch: Launch,
    hook: &Hook,
    masker: &Masker,
    stop: &CancellationToken,
) -> Result<Ended, String> {
    let mut process =
        launcher.spawn(launch).await.map_err(|error| format!("could not start: {error}"))?;
    let stdout = capture(process.take_stdout(), STDOUT_BYTES, masker);
    let stderr = capture(process.take_stderr(), STDERR_BYTES, masker);
    let ended = async {
        let (stdout, stderr, exit) = tokio::join!(stdout, stderr, process.wait());
        io::Result::Ok(Ended { exit, stdout: stdout?, stderr: stderr? })
    };
    match stop.run_until_cancelled(tokio::time::timeout(hook.timeout, ended)).await {
        Some(Ok(ended)) => ended.map_err(|error| format!("could not be heard: {error}")),
        Some(Err(_)) => Err(format!("timed out after {:?}", hook.timeout)),
        None => Err("was ended early, as the run was stopping".to_owned()),
    }
}

/// Reads to the end, so that the hook never waits on a full pipe.
async fn capture(pipe: Option<Pipe>, limit: usize, masker: &Masker) -> io::Result<Captured> {
    let Some(mut pipe) = pipe else { return Ok(Captured::default()) };
    let mut kept = Vec::new();
    (&mut pipe).take(limit as u64).read_to_end(&mut kept).await?;
    let is_cut = tokio::io::copy(&mut pipe, &mut tokio::io::sink()).await? > 0;
    if is_cut {
        // Half of a secret would escape the mask.
        let last_word = kept.iter().rposition(u8::is_ascii_whitespace);
        kept.truncate(last_word.unwrap_or(1));
    }
    Ok(Captured { text: masker.mask(&decode(&kept).text).into_owned(), is_cut })
}

fn folder_with(payload: &str) -> io::Result<TempDir> {
    let private = Permissions::from_mode(0o700);
    let folder = tempfile::Builder::new().prefix("orch-hook-").permissions(private).tempdir()?;
    fs::write(folder.path().join(PAYLOAD_FILE), payload)?;
    Ok(folder)
}

fn sandbox_config(hook: &Hook, context: &Context, private_dir: PathBuf) -> SandboxConfig {
    let project_dir = context.project_dir.to_string_lossy();
    let inherited = std::env::vars_os()
        .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)));
    let mut env =
        checkout::variables(hook.untrusted_checkout.as_ref(), &context.project_dir, inherited);
    let folders = [
        ("CLAUDE_PROJECT_DIR", project_dir.as_ref()),
        ("ORCH_PROJECT_DIR", project_dir.as_ref()),
        ("ORCH_WORKTREE", &context.cwd().to_string_lossy()),
    ]
    .map(|(name, value)| (name.to_owned(), value.to_owned()));
    env.extend(folders);
    let session_id = context.session_id.as_ref().unwrap_or(&context.run_id).clone();
    SandboxConfig::unconfined(private_dir, session_id, context.key_variables.clone(), env)
}
