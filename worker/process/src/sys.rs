//! The system calls that have no safe wrapper.

#![allow(unsafe_code)]

use std::ffi::CString;
use std::os::fd::{BorrowedFd, IntoRawFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;
use std::sync::atomic::{AtomicI32, Ordering};
use std::{fs, io};

use super::Doing;

/// Closes all but the standard streams: what orch itself inherited must not reach a command.
///
/// Only for a supervisor that has not yet opened anything.
pub(super) fn close_inherited_files() -> io::Result<()> {
    let listing = if cfg!(target_os = "linux") { "/proc/self/fd" } else { "/dev/fd" };
    let files = fs::read_dir(listing).doing("list open files")?;
    let open: Vec<RawFd> =
        files.flatten().filter_map(|file| file.file_name().to_str()?.parse().ok()).collect();
    for fd in open.into_iter().filter(|&fd| fd > 2) {
        // SAFETY: `main` has not run, so nothing owns these. The listing's own is closed already,
        // and closing it again only fails.
        unsafe { libc::close(fd) };
    }
    Ok(())
}

pub(super) fn make_fifo(path: &Path) -> io::Result<()> {
    let name = CString::new(path.as_os_str().as_bytes())?;
    // SAFETY: the call only reads the name, which outlives it.
    match unsafe { libc::mkfifo(name.as_ptr(), 0o600) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()).doing("make a pipe"),
    }
}

/// Returns a stream that gets the signal's number as a byte on each child exit or stop request.
///
/// A caught signal is back at its default after `exec`, even if orch was started ignoring it.
pub(super) fn catch_signals() -> io::Result<UnixStream> {
    static WRITER: AtomicI32 = AtomicI32::new(-1);

    extern "C" fn note(signal: libc::c_int) {
        // SAFETY: the descriptor is stored before this handler is installed, and never closed.
        let writer = unsafe { BorrowedFd::borrow_raw(WRITER.load(Ordering::Relaxed)) };
        // If the stream is full, its reader has been woken already.
        let _ = rustix::io::write(writer, &[signal as u8]);
    }

    let (reader, writer) = UnixStream::pair()?;
    writer.set_nonblocking(true)?;
    WRITER.store(writer.into_raw_fd(), Ordering::Relaxed);
    for signal in
        [libc::SIGCHLD, libc::SIGTERM, libc::SIGINT, libc::SIGHUP, libc::SIGQUIT, libc::SIGPIPE]
    {
        // SAFETY: the handler makes one async-signal-safe call.
        if unsafe { libc::signal(signal, note as *const () as libc::sighandler_t) } == libc::SIG_ERR
        {
            return Err(io::Error::last_os_error()).doing("catch signals");
        }
    }
    Ok(reader)
}

/// Makes `command` write `text` to `file` just before it executes.
pub(super) fn write_before_exec(command: &mut Command, file: fs::File, text: &'static [u8]) {
    // SAFETY: the closure makes one system call; it neither allocates nor locks.
    unsafe { command.pre_exec(move || Ok(rustix::io::write(&file, text).map(drop)?)) };
}

/// Makes `command` lead a session, whose controlling terminal is its standard input.
pub(super) fn take_terminal_before_exec(command: &mut Command) {
    let take = || {
        rustix::process::setsid()?;
        // SAFETY: standard input is open for as long as the process lives.
        Ok(rustix::process::ioctl_tiocsctty(unsafe { BorrowedFd::borrow_raw(0) })?)
    };
    // SAFETY: the closure makes two system calls; it neither allocates nor locks.
    unsafe { command.pre_exec(take) };
}

/// Whether this process was started with SIGHUP ignored, as `nohup` does it.
pub fn ignores_hangup() -> bool {
    // SAFETY: all zeros are a valid `sigaction`, and without a new action the call only fills it.
    unsafe {
        let mut current: libc::sigaction = std::mem::zeroed();
        libc::sigaction(libc::SIGHUP, std::ptr::null(), &mut current) == 0
            && current.sa_sigaction == libc::SIG_IGN
    }
}
