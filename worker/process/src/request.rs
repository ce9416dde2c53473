//! What orch asks of a supervisor.
//!
//! Orch sends a [`SpawnRequest`]. The supervisor answers twice: whether the program started, and
//! its [`Ending`]. If the socket closes for any reason, the supervisor stops the command.

use std::ffi::OsString;
use std::io;
use std::io::ErrorKind::{UnexpectedEof, WouldBlock};
use std::net::TcpListener;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::Command;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::limits::{DiskUse, Quota};
use crate::network::Reach;
use crate::role::Role;
use crate::sandbox::{self, Policy};
use crate::wire::{read_answer, write};
use crate::{Doing, Exit};

/// Starting takes milliseconds. This is for a supervisor that is stopped, or a disk that hangs.
const START_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Serialize, Deserialize)]
pub(super) struct SpawnRequest {
    pub program: OsString,
    pub args: Vec<OsString>,
    pub cwd: OsString,
    pub stdin: Option<OsString>,
    pub has_terminal: bool,
    pub variables: Vec<(OsString, OsString)>,
    pub open_files: Option<u64>,
    pub policy: Option<Policy>,
    pub quota: Option<Quota>,
}

impl SpawnRequest {
    fn first_role(&self) -> Role {
        match &self.policy {
            Some(policy) if policy.protection.has_namespaces() => {
                Role::NamespaceInit { own_network: policy.reach != Reach::Everything }
            }
            _ => Role::Supervisor,
        }
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Ending {
    pub exit: Exit,
    pub left_behind: bool,
    pub disk: Option<DiskUse>,
}

impl Ending {
    pub(super) const UNKNOWN: Self = Self { exit: Exit::Unknown, left_behind: false, disk: None };
}

/// The command that starts a supervisor, and orch's end of the socket to it.
pub(super) fn supervisor_for(request: &SpawnRequest) -> io::Result<(Command, UnixStream)> {
    let (ours, theirs) = UnixStream::pair().doing("make a socket for a supervisor")?;
    ours.set_read_timeout(Some(START_TIMEOUT))?;
    let mut command = request.first_role().command()?;
    command.stdin(OwnedFd::from(theirs));
    Ok((command, ours))
}

/// Sends a supervisor its request and waits until the program runs.
///
/// The command joins `namespaces`. If there are none yet, they become those that it made, and the
/// listeners on the policy's ports there are returned.
pub(super) fn send(
    socket: &UnixStream,
    request: &SpawnRequest,
    namespaces: &mut Vec<OwnedFd>,
) -> io::Result<Vec<TcpListener>> {
    let mut listeners = Vec::new();
    if let Some(policy) = request.policy.as_ref().filter(|it| it.protection.has_namespaces()) {
        listeners = sandbox::share_namespaces(socket, namespaces, policy.ports())?;
    }
    write(socket, request).doing("reach the command's supervisor")?;
    match read_answer(socket) {
        // The program may be running, so treat it as started: it must be awaited and stopped.
        Err(error) if matches!(error.kind(), UnexpectedEof | WouldBlock) => Ok(listeners),
        Err(error) => {
            // The listeners go with this error, so the next command needs new ones.
            if !listeners.is_empty() {
                namespaces.clear();
            }
            Err(error)
        }
        Ok(()) => Ok(listeners),
    }
}
