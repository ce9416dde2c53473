//! The sandbox on macOS: `sandbox-exec` with a Seatbelt profile. Other systems have none.

use std::ffi::OsStr;
use std::io;
use std::net::TcpListener;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::process::Command;

use super::{Policy, Protection, Unavailable, seatbelt};

pub(crate) fn candidates() -> Result<Vec<Protection>, Unavailable> {
    if !cfg!(target_os = "macos") {
        return Err(Unavailable { reason: "the sandbox needs Linux or macOS".into() });
    }
    Ok(vec![Protection::Seatbelt])
}

pub(crate) fn command(program: &OsStr, policy: &Policy) -> Command {
    let mut command = Command::new("/usr/bin/sandbox-exec");
    command.args(seatbelt::arguments(policy)).arg("--").arg(program);
    command
}

/// [`command`] has done all but attach the streams.
pub(crate) fn confine(
    command: &mut Command,
    _: &Policy,
    attach: impl FnOnce(&mut Command) -> io::Result<Option<PathBuf>>,
) -> io::Result<()> {
    attach(command).map(drop)
}

pub(crate) fn share_namespaces(
    _: &UnixStream,
    _: &mut Vec<OwnedFd>,
    _: &[u16],
) -> io::Result<Vec<TcpListener>> {
    Err(io::ErrorKind::Unsupported.into())
}

pub(crate) fn enter_namespaces(_: &UnixStream, _: bool) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}
