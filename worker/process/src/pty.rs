//! A command's pseudo-terminal. Its supervisor relays it, so orch sees pipes as for any command.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read, Write};
use std::num::NonZeroU16;
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;
use std::process::Command;
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use rustix::fs::{Mode, OFlags};
use rustix::io::{FdFlags, fcntl_setfd};
use rustix::pty::{OpenptFlags, grantpt, openpt, ptsname, unlockpt};
use rustix::termios::{InputModes, OptionalActions, Winsize, tcgetattr, tcsetattr, tcsetwinsize};

use crate::sys;

pub(crate) const ROWS: NonZeroU16 = NonZeroU16::new(40).expect("it is not zero");
pub(crate) const COLUMNS: NonZeroU16 = NonZeroU16::new(120).expect("it is not zero");

/// The terminal closes with the command's tree, unless that has handed it to a daemon.
const LAST_OUTPUT: Duration = Duration::from_secs(2);

pub(crate) struct Pty {
    master: File,
    /// The command's side, such as `/dev/pts/0`.
    pub device: PathBuf,
}

/// Dropping it waits until all that the command wrote has been passed on.
pub(crate) struct Relay(mpsc::Receiver<()>);

impl Pty {
    /// Makes a new terminal the standard streams and the controlling terminal of `command`.
    pub(crate) fn open_for(command: &mut Command) -> io::Result<Self> {
        let master = openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY)?;
        fcntl_setfd(&master, FdFlags::CLOEXEC)?;
        grantpt(&master)?;
        unlockpt(&master)?;
        let device = PathBuf::from(OsString::from_vec(ptsname(&master, [])?.into_bytes()));
        let flags = OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC;
        let slave = rustix::fs::open(&device, flags, Mode::empty())?;
        let (ws_row, ws_col) = (ROWS.get(), COLUMNS.get());
        tcsetwinsize(&slave, Winsize { ws_row, ws_col, ws_xpixel: 0, ws_ypixel: 0 })?;
        // So that Backspace erases a whole character.
        let mut modes = tcgetattr(&slave)?;
        modes.input_modes |= InputModes::IUTF8;
        tcsetattr(&slave, OptionalActions::Now, &modes)?;
        command.stdin(slave.try_clone()?).stdout(slave.try_clone()?).stderr(slave);
        sys::take_terminal_before_exec(command);
        Ok(Self { master: master.into(), device })
    }

    /// Types `input` into the terminal, and copies what it shows to standard output.
    pub(crate) fn relay(self, input: Option<File>) -> io::Result<Relay> {
        if let Some(input) = input {
            let master = self.master.try_clone()?;
            thread::Builder::new().spawn(move || copy(input, master))?;
        }
        let output = File::from(io::stdout().as_fd().try_clone_to_owned()?);
        let (copying, copied) = mpsc::channel();
        thread::Builder::new().spawn(move || {
            let _copying = copying;
            copy(self.master, output)
        })?;
        Ok(Relay(copied))
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        // Nothing is ever sent: the channel closes when the copy ends.
        let _ = self.0.recv_timeout(LAST_OUTPUT);
    }
}

/// A terminal that has closed gives an error, so that is the usual end. `io::copy` would splice,
/// which locks the pipe for as long as it waits for the terminal.
fn copy(mut from: File, mut to: File) -> io::Result<()> {
    let mut buffer = [0; 8192];
    loop {
        match from.read(&mut buffer) {
            Ok(0) => return Ok(()),
            Ok(count) => to.write_all(&buffer[..count])?,
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
}
