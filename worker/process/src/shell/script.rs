//! Runs a workflow's own command, which has no state to carry over and never becomes a job.

use std::io;

use orch_agents::failure::{Failure, FailureKind};
use tokio_util::sync::CancellationToken;

use super::capture::{Capture, Observer};
use super::scratch::Scratch;
use crate::output::{COMMAND_LIMIT, Outputs};
use crate::{Exit, Launch, Launcher, Streams};

const LARGEST_STDOUT: usize = 16 << 20;
const DRIVER: &str = r#"__orch_script=$(<"$1"); shift; eval "$__orch_script""#;

#[derive(Debug)]
pub struct ScriptResult {
    /// After a cancellation, whatever the script did on being stopped: it may be 0.
    pub exit: Exit,
    /// Both streams: cleaned, masked and bounded.
    pub shown: String,
    /// If it failed on a denial by the sandbox, the setting that would allow it.
    pub denial: Option<String>,
    /// Masked but otherwise as printed. Empty unless it was asked for.
    pub stdout: Result<String, StdoutTooLarge>,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "the command printed more than {} MiB on standard output; write large results to a file",
    LARGEST_STDOUT >> 20
)]
pub struct StdoutTooLarge;

/// Standard output, for as long as it is small enough.
struct Collected(Option<Vec<u8>>);

impl Observer for Collected {
    fn observe(&mut self, bytes: &[u8], _: &str) {
        self.0.take_if(|all| all.len() + bytes.len() > LARGEST_STDOUT);
        if let Some(all) = &mut self.0 {
            all.extend_from_slice(bytes);
        }
    }
}

/// Runs `script` in the worktree with `bash -eo pipefail`. A cancelled one gives its output so far.
pub async fn run_script(
    launcher: &Launcher,
    outputs: &Outputs,
    script: &str,
    want_stdout: bool,
    cancel: &CancellationToken,
) -> Result<ScriptResult, Failure> {
    if script.contains('\0') {
        let message = "the command holds a NUL character, which bash would drop";
        return Err(Failure::new(FailureKind::CommandFailed, message));
    }
    let scratch = Scratch::create(launcher.temp_dir(), script.to_owned()).await.map_err(storage)?;
    let log = outputs.record().await.map_err(storage)?;
    let result = if want_stdout { Some(outputs.record().await.map_err(storage)?) } else { None };
    let lives: Vec<_> = result.iter().chain([&log]).map(|stream| stream.live().clone()).collect();

    let options = ["--noprofile", "--norc", "-eo", "pipefail", "-c", DRIVER, "bash"];
    let args = options.map(Into::into).into_iter().chain([scratch.script().into()]).collect();
    let launch = Launch {
        program: "bash".into(),
        args,
        cwd: launcher.worktree_inside(),
        stdin: None,
        streams: if want_stdout { Streams::Separate } else { Streams::Merged },
    };
    let mut process = launcher.spawn(launch).await?;
    let log_pipe = process.take_stderr().or_else(|| process.take_stdout());
    let result_pipe = process.take_stdout();

    let (stop, ended) = (cancel.child_token(), CancellationToken::new());
    let run = async {
        stop.run_until_cancelled(process.wait()).await;
        let exit = process.stop().await;
        ended.cancel();
        exit
    };
    let log = async {
        Capture::new(log, ()).drain(log_pipe, &ended).await.inspect_err(|_| stop.cancel())
    };
    let result = async {
        let Some(result) = result else { return Ok((Collected(Some(Vec::new())), None)) };
        let capture = Capture::new(result, Collected(Some(Vec::new())));
        capture.drain(result_pipe, &ended).await.inspect_err(|_| stop.cancel())?.finish(None).await
    };
    let (exit, log, result) = tokio::join!(run, log, result);
    let failed_in = (!exit.success()).then_some(launcher);
    let ((), denial) = log.map_err(storage)?.finish(failed_in).await.map_err(storage)?;
    launcher.forget_denials();
    let (Collected(stdout), _) = result.map_err(storage)?;

    let mut shown = String::new();
    for live in &lives {
        if !shown.is_empty() && !shown.ends_with('\n') {
            shown.push('\n');
        }
        shown += &outputs.conclude(live, COMMAND_LIMIT / lives.len() - 1).await.map_err(storage)?;
    }
    crate::machine::check_space(launcher.worktree(), &shown)?;
    let masker = outputs.masker().clone();
    let stdout = tokio::task::spawn_blocking(move || {
        let stdout = stdout.ok_or(StdoutTooLarge)?;
        Ok(masker.mask(&orch_base::text::decode(&stdout).text).into_owned())
    });
    Ok(ScriptResult {
        exit,
        shown,
        denial,
        stdout: stdout.await.map_err(|panic| storage(panic.into()))?,
    })
}

fn storage(error: io::Error) -> Failure {
    Failure::new(FailureKind::Storage, error)
}
