//! Finds out which sandbox this machine can give, by having one deny a command three things.

use std::io;
use std::net::{Ipv4Addr, TcpListener};
use std::process::Stdio;
use std::sync::LazyLock;

use crate::request::{self, Ending, SpawnRequest};
use crate::sandbox::{self, Policy, Protection, Unavailable};
use crate::{Doing, Exit, Limits, environment, wire};

/// Its arguments are a file and a port of loopback, which both exist.
const TRIAL: &str = r#"true >> "$1" && exit 11; true < "$1" && exit 12
    true > "/dev/tcp/127.0.0.1/$2" && exit 13; exit 10"#;

/// The first call blocks for a few milliseconds.
pub fn sandbox_support() -> Result<Protection, Unavailable> {
    static SUPPORT: LazyLock<Result<Protection, Unavailable>> = LazyLock::new(probe);
    SUPPORT.clone()
}

fn probe() -> Result<Protection, Unavailable> {
    // Orch can take over its cgroup only while no child of its own is in it.
    Limits::have_cgroup();
    let mut reason = String::new();
    for protection in sandbox::candidates()? {
        match try_out(protection) {
            Ok(()) => return Ok(protection),
            Err(error) => reason = error.to_string(),
        }
        tracing::debug!("there is no sandbox of {protection}: {reason}");
    }
    Err(Unavailable { reason })
}

/// Systems refuse namespaces at many different steps, so all are tried.
fn try_out(protection: Protection) -> io::Result<()> {
    let file = tempfile::NamedTempFile::new().doing("make a file for a trial")?;
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).doing("listen on loopback")?;
    let (path, port) = (file.path().canonicalize()?, listener.local_addr()?.port().to_string());
    let mut variables = environment::Variables::clone(&environment::of_orch());
    variables.retain(|name, _| name == "PATH");
    let request = SpawnRequest {
        program: "bash".into(),
        args: vec!["-c".into(), TRIAL.into(), "bash".into(), path.clone().into(), port.into()],
        cwd: "/".into(),
        stdin: None,
        has_terminal: false,
        open_files: None,
        policy: Some(Policy::for_trial(protection, &variables, path)),
        variables: variables.into_iter().collect(),
        quota: None,
    };
    let (mut command, socket) = request::supervisor_for(&request)?;
    let mut supervisor = command.stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
    // It holds the supervisor's end of the socket, which must close if the supervisor dies.
    drop(command);
    let ending = request::send(&socket, &request, &mut Vec::new());
    let ending = ending.and_then(|_| wire::read::<Ending>(&socket));
    drop(socket);
    supervisor.wait()?;
    Err(io::Error::other(match ending?.exit {
        Exit::Code(10) => return Ok(()),
        Exit::Code(11) => "a trial command could write a file outside the sandbox".into(),
        Exit::Code(12) => "a trial command could read a file outside the sandbox".into(),
        Exit::Code(13) => "a trial command could connect out of the sandbox".into(),
        exit => format!("a trial command failed: {exit}"),
    }))
}
