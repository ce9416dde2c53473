//! Reads a waiting system call's arguments, and opens the file that they name.

use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use libc::{AT_EMPTY_PATH, AT_FDCWD, AT_SYMLINK_FOLLOW, AT_SYMLINK_NOFOLLOW, c_long};
use rustix::fs::{Gid, Mode, OFlags, Timespec, Timestamps, UTIME_NOW, Uid};
use rustix::io::Errno;

const SYS_FCHMODAT2: c_long = 452;

pub(super) const LINKS: &[c_long] = &[
    libc::SYS_linkat,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_link,
];

#[rustfmt::skip]
pub(super) const METADATA: &[c_long] = &[
    libc::SYS_fchmod, libc::SYS_fchmodat, SYS_FCHMODAT2,
    libc::SYS_fchown, libc::SYS_fchownat, libc::SYS_utimensat,
    #[cfg(target_arch = "x86_64")] libc::SYS_chmod,
    #[cfg(target_arch = "x86_64")] libc::SYS_chown,
    #[cfg(target_arch = "x86_64")] libc::SYS_lchown,
    #[cfg(target_arch = "x86_64")] libc::SYS_utime,
    #[cfg(target_arch = "x86_64")] libc::SYS_utimes,
    #[cfg(target_arch = "x86_64")] libc::SYS_futimesat,
];

pub(super) enum Change {
    Link,
    Mode(u32),
    Owner(Option<Uid>, Option<Gid>),
    Times(Timestamps),
}

pub(super) struct Call(pub(super) libc::seccomp_notif);

impl Call {
    pub(super) fn number(&self) -> c_long {
        self.0.data.nr.into()
    }

    pub(super) fn decode(&self) -> io::Result<(OwnedFd, Change)> {
        const HERE: u64 = AT_FDCWD as u64;
        const NO_FOLLOW: u64 = AT_SYMLINK_NOFOLLOW as u64;
        let [a, b, c, d, e, _] = self.0.data.args;
        let mode = |mode: u64| Change::Mode(mode as u32 & 0o7777);
        let id = |id: u64| Some(id as u32).filter(|id| *id != u32::MAX);
        let owner =
            |user, group| Change::Owner(id(user).map(Uid::from_raw), id(group).map(Gid::from_raw));
        let (folder, path, flags, change) = match self.number() {
            libc::SYS_linkat if e & AT_SYMLINK_FOLLOW as u64 != 0 => (a, b, e, Change::Link),
            libc::SYS_linkat => (a, b, e | NO_FOLLOW, Change::Link),
            libc::SYS_fchmod => (a, 0, 0, mode(b)),
            libc::SYS_fchmodat => (a, b, 0, mode(c)),
            SYS_FCHMODAT2 => (a, b, d, mode(c)),
            libc::SYS_fchown => (a, 0, 0, owner(b, c)),
            libc::SYS_fchownat => (a, b, e, owner(c, d)),
            libc::SYS_utimensat => (a, b, d, self.times(c, Some(1))?),
            #[cfg(target_arch = "x86_64")]
            libc::SYS_link => (HERE, a, NO_FOLLOW, Change::Link),
            #[cfg(target_arch = "x86_64")]
            libc::SYS_chmod => (HERE, a, 0, mode(b)),
            #[cfg(target_arch = "x86_64")]
            libc::SYS_chown => (HERE, a, 0, owner(b, c)),
            #[cfg(target_arch = "x86_64")]
            libc::SYS_lchown => (HERE, a, NO_FOLLOW, owner(b, c)),
            #[cfg(target_arch = "x86_64")]
            libc::SYS_utime => (HERE, a, 0, self.times(b, None)?),
            #[cfg(target_arch = "x86_64")]
            libc::SYS_utimes => (HERE, a, 0, self.times(b, Some(1000))?),
            #[cfg(target_arch = "x86_64")]
            libc::SYS_futimesat => (a, b, 0, self.times(c, Some(1000))?),
            _ => return Err(Errno::NOSYS.into()),
        };
        if path == 0 && folder == HERE {
            return Err(Errno::FAULT.into());
        }
        Ok((self.open(folder as i32, path, flags as i32)?, change))
    }

    /// Opens the file as the caller would find it. With no `path`, that is `folder` itself.
    fn open(&self, folder: i32, path: u64, flags: i32) -> io::Result<OwnedFd> {
        let caller = PathBuf::from(format!("/proc/{}", self.0.pid));
        let start = match folder {
            AT_FDCWD => caller.join("cwd"),
            folder => caller.join(format!("fd/{folder}")),
        };
        let name = if path == 0 { Vec::new() } else { self.text(path)? };
        let mut how = OFlags::PATH | OFlags::CLOEXEC;
        if name.is_empty() {
            if path != 0 && flags & AT_EMPTY_PATH == 0 {
                return Err(Errno::NOENT.into());
            }
            let is_closed = |errno| if errno == Errno::NOENT { Errno::BADF } else { errno };
            return Ok(rustix::fs::open(start, how, Mode::empty()).map_err(is_closed)?);
        }
        how.set(OFlags::NOFOLLOW, flags & AT_SYMLINK_NOFOLLOW != 0);
        let name = Path::new(OsStr::from_bytes(&name));
        // The C library names an open file in these ways.
        let own = name.strip_prefix("/proc/self").or(name.strip_prefix("/proc/thread-self"));
        let full = own.map_or_else(|_| start.join(name), |rest| caller.join(rest));
        Ok(rustix::fs::open(full, how, Mode::empty())?)
    }

    /// Two times, each as seconds and, with a `scale` to nanoseconds, a fraction.
    fn times(&self, address: u64, scale: Option<i64>) -> io::Result<Change> {
        let mut times = [Timespec { tv_sec: 0, tv_nsec: UTIME_NOW }; 2];
        if address != 0 {
            let mut bytes = vec![0; if scale.is_some() { 32 } else { 16 }];
            self.memory()?.read_exact_at(&mut bytes, address).map_err(|_| Errno::FAULT)?;
            let mut numbers = bytes.as_chunks().0.iter().copied().map(i64::from_ne_bytes);
            let mut next = || numbers.next().unwrap_or_default();
            for time in &mut times {
                *time = Timespec {
                    tv_sec: next(),
                    tv_nsec: scale.map_or(0, |it| next().saturating_mul(it)),
                };
            }
        }
        Ok(Change::Times(Timestamps { last_access: times[0], last_modification: times[1] }))
    }

    fn text(&self, address: u64) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; libc::PATH_MAX as usize];
        // The read is short where the caller's memory ends.
        let count = self.memory()?.read_at(&mut bytes, address).map_err(|_| Errno::FAULT)?;
        let end = bytes[..count].iter().position(|byte| *byte == 0).ok_or(Errno::NAMETOOLONG)?;
        bytes.truncate(end);
        Ok(bytes)
    }

    fn memory(&self) -> io::Result<File> {
        File::open(format!("/proc/{}/mem", self.0.pid))
    }
}

/// A path that leads to this very file, whatever becomes of its name.
pub(super) fn path_of(file: &OwnedFd) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_raw_fd()).into()
}
