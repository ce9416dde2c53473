//! The system calls that the supervisor answers for a command.
//!
//! - **Modes, owners and times,** where no read-only mount guards them. The supervisor opens the
//!   file, checks where it is and changes it itself, so the command cannot swap it after the check.
//! - **Sockets,** where a proxy is the only way out but there is no network namespace. Landlock
//!   limits a connection's port and not its address, so each socket is confined to loopback.
//! - **Hard links.** A write through a new link raises no event in the folder of the original.
//!   So the supervisor raises one when the link is made, by setting the mode that the file has.

mod call;

use std::fs::{self, Permissions};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::sync::mpsc;
use std::{io, thread};

use rustix::fs::{AtFlags, CWD};
use rustix::io::Errno;
use rustix::net::{AddressFamily, SocketFlags, SocketType, socket_with};

use self::call::{Call, Change, LINKS, METADATA, path_of};
use super::filter;
use super::sys::{self, Listener};
use crate::Doing;
use crate::sandbox::policy::{Access, Policy};

enum Answer {
    Done,
    /// The kernel makes the call as it was asked.
    Continue,
    File(OwnedFd, i32),
}

/// From here on, the processes that this thread starts have their calls answered.
pub(super) fn start(policy: &Policy) -> io::Result<()> {
    let mut calls = LINKS.to_vec();
    if !policy.protection.has_namespaces() {
        calls.extend(METADATA);
        calls.extend(policy.ports().first().map(|_| libc::SYS_socket));
    }
    // The thread starts first, or it would inherit the filter and wait for its own answers.
    let ((sender, receiver), policy) = (mpsc::channel(), policy.clone());
    thread::Builder::new()
        .spawn(move || serve(&receiver.recv().map_err(io::Error::other)?, &policy))?;
    let listener = Listener::install(&filter::notifying(&calls)).doing("watch system calls")?;
    sender.send(listener).map_err(|_| io::Error::other("cannot watch system calls"))
}

/// If this ends, the kernel fails each call that would have waited for it.
fn serve(listener: &Listener, policy: &Policy) -> io::Result<()> {
    // It acts for the command, so it must have no more rights.
    sys::drop_capabilities()?;
    loop {
        let call = match listener.receive() {
            Ok(call) => Call(call),
            Err(error)
                if matches!(Errno::from_io_error(&error), Some(Errno::INTR | Errno::NOENT)) =>
            {
                continue;
            }
            Err(error) => return Err(error),
        };
        let id = call.0.id;
        let answered = decide(&call, listener, policy).and_then(|answer| match answer {
            Answer::Done => listener.answer(id, 0, 0),
            Answer::Continue => listener.answer(id, 0, libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE),
            Answer::File(file, flags) => listener.answer_with(id, file.as_fd(), flags),
        });
        if let Err(error) = answered {
            // This fails only if the caller has gone.
            let _ = listener.answer(id, error.raw_os_error().unwrap_or(libc::EPERM), 0);
        }
    }
}

fn decide(call: &Call, listener: &Listener, policy: &Policy) -> io::Result<Answer> {
    if call.number() == libc::SYS_socket {
        return socket(call);
    }
    let decoded = call.decode();
    listener.check_waiting(call.0.id)?;
    let (file, change) = match decoded {
        // The kernel has the better error for a link that cannot be made.
        Err(error)
            if LINKS.contains(&call.number())
                && error.kind() != io::ErrorKind::PermissionDenied =>
        {
            return Ok(Answer::Continue);
        }
        decoded => decoded?,
    };
    let path = path_of(&file);
    let (place, found) = (fs::read_link(&path)?, fs::metadata(&path)?);
    let has_no_name = place.is_relative() || found.nlink() == 0;
    let is_writable = has_no_name || policy.access(&place) >= Some(Access::Write);
    match change {
        Change::Link => {
            if is_writable && found.is_file() && policy.access(&place) == Some(Access::Own) {
                fs::set_permissions(&path, found.permissions())?;
            }
            return Ok(Answer::Continue);
        }
        _ if !is_writable => return Err(Errno::PERM.into()),
        Change::Mode(_) if found.is_symlink() => return Err(Errno::OPNOTSUPP.into()),
        Change::Mode(mode) => fs::set_permissions(&path, Permissions::from_mode(mode))?,
        Change::Owner(user, group) => {
            rustix::fs::chownat(&file, "", user, group, AtFlags::EMPTY_PATH)?
        }
        Change::Times(times) => rustix::fs::utimensat(CWD, &path, &times, AtFlags::empty())?,
    }
    Ok(Answer::Done)
}

/// The other filters let no internet socket through but one for TCP.
fn socket(call: &Call) -> io::Result<Answer> {
    let [family, kind, ..] = call.0.data.args.map(|argument| argument as i32);
    let family = match family {
        libc::AF_INET => AddressFamily::INET,
        libc::AF_INET6 => AddressFamily::INET6,
        _ => return Ok(Answer::Continue),
    };
    let flags = SocketFlags::from_bits_retain((kind & libc::SOCK_NONBLOCK).cast_unsigned());
    let socket = socket_with(family, SocketType::STREAM, flags | SocketFlags::CLOEXEC, None)?;
    sys::bind_to_loopback(&socket)?;
    Ok(Answer::File(socket, kind & libc::SOCK_CLOEXEC))
}
