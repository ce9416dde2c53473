//! The sandbox's system calls that have no safe wrapper.

#![allow(unsafe_code)]

use std::ffi::CString;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;
use std::{io, ptr};

use rustix::net::{AddressFamily, SocketType};
use rustix::thread::{self, CapabilitySet, CapabilitySets, UnshareFlags};
use seccompiler::BpfProgram;

fn checked(result: impl Into<i64>) -> io::Result<i64> {
    Some(result.into()).filter(|&result| result >= 0).ok_or_else(io::Error::last_os_error)
}

pub(crate) fn landlock_abi() -> io::Result<i32> {
    const VERSION: libc::c_uint = 1;
    // SAFETY: with this flag the call reads no memory and only returns a number.
    let abi = unsafe {
        libc::syscall(libc::SYS_landlock_create_ruleset, ptr::null::<u8>(), 0_usize, VERSION)
    };
    checked(abi).map(|abi| abi as i32)
}

pub(crate) fn unshare(namespaces: UnshareFlags) -> io::Result<()> {
    // SAFETY: only unsharing the table of descriptors could break another thread.
    Ok(unsafe { thread::unshare_unsafe(namespaces - UnshareFlags::FILES) }?)
}

pub(crate) fn bring_up_loopback() -> io::Result<()> {
    let socket = rustix::net::socket(AddressFamily::INET, SocketType::DGRAM, None)?;
    // SAFETY: all zeroes is a valid `ifreq`.
    let mut request: libc::ifreq = unsafe { std::mem::zeroed() };
    request.ifr_name[..2].copy_from_slice(&b"lo".map(|byte| byte as libc::c_char));
    request.ifr_ifru.ifru_flags = libc::IFF_UP as libc::c_short;
    // SAFETY: this request reads one `ifreq`, which outlives the call.
    checked(unsafe { libc::ioctl(socket.as_raw_fd(), libc::SIOCSIFFLAGS as _, &request) })?;
    Ok(())
}

pub(crate) fn make_all_mounts_read_only() -> io::Result<()> {
    change_mount(Path::new("/"), libc::AT_RECURSIVE, libc::MOUNT_ATTR_RDONLY, 0)
}

pub(crate) fn make_mount_writable(path: &Path) -> io::Result<()> {
    change_mount(path, 0, 0, libc::MOUNT_ATTR_RDONLY)
}

fn change_mount(path: &Path, flags: libc::c_int, set: u64, clear: u64) -> io::Result<()> {
    let path = CString::new(path.as_os_str().as_bytes())?;
    let change = libc::mount_attr { attr_set: set, attr_clr: clear, propagation: 0, userns_fd: 0 };
    let (call, size) = (libc::SYS_mount_setattr, size_of_val(&change));
    // SAFETY: the call only reads the path and `size` bytes of `change`, which outlive it.
    checked(unsafe { libc::syscall(call, libc::AT_FDCWD, path.as_ptr(), flags, &change, size) })?;
    Ok(())
}

/// Makes `command` give up its capabilities and take on the rules just before it executes.
pub(crate) fn restrict(command: &mut Command, rules: OwnedFd, filters: Vec<BpfProgram>) {
    let restrict = move || {
        drop_capabilities()?;
        // SAFETY: the call takes an open descriptor and flags, and touches no memory.
        checked(unsafe { libc::syscall(libc::SYS_landlock_restrict_self, rules.as_raw_fd(), 0) })?;
        filters
            .iter()
            .try_for_each(|filter| seccompiler::apply_filter(filter))
            .map_err(|_| io::Error::last_os_error())
    };
    // SAFETY: the closure makes only system calls; it neither allocates nor locks.
    unsafe { command.pre_exec(restrict) };
}

/// For the calling thread alone.
pub(crate) fn drop_capabilities() -> io::Result<()> {
    // Also keeps root from getting its capabilities back at `exec`.
    thread::set_no_new_privs(true)?;
    let none = CapabilitySet::empty();
    let sets = CapabilitySets { effective: none, permitted: none, inheritable: none };
    Ok(thread::set_capabilities(None, sets)?)
}

/// Confines an unconnected socket to loopback. Only a capability could undo this.
pub(crate) fn bind_to_loopback(socket: &OwnedFd) -> io::Result<()> {
    let (fd, name) = (socket.as_raw_fd(), c"lo");
    // SAFETY: the call reads the three bytes of the name, which is static.
    checked(unsafe {
        libc::setsockopt(fd, libc::SOL_SOCKET, libc::SO_BINDTODEVICE, name.as_ptr().cast(), 3)
    })
    .map(drop)
}

/// Receives the system calls that a seccomp filter holds for an answer.
pub(crate) struct Listener(OwnedFd);

impl Listener {
    /// Puts the filter on the calling thread, and so on the processes that it starts.
    pub(crate) fn install(filter: &BpfProgram) -> io::Result<Self> {
        thread::set_no_new_privs(true)?;
        let program = libc::sock_fprog {
            len: filter.len() as u16,
            filter: filter.as_ptr().cast_mut().cast(),
        };
        let flags =
            libc::SECCOMP_FILTER_FLAG_NEW_LISTENER | libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV;
        // SAFETY: the call only reads the program, whose instructions have the kernel's layout.
        let fd = checked(unsafe {
            libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, &program)
        })?;
        // SAFETY: the call has just made this descriptor, and nothing else owns it.
        Ok(Self(unsafe { OwnedFd::from_raw_fd(fd as i32) }))
    }

    pub(crate) fn receive(&self) -> io::Result<libc::seccomp_notif> {
        // SAFETY: all zeroes is a valid `seccomp_notif`, and the kernel demands it.
        let mut call: libc::seccomp_notif = unsafe { std::mem::zeroed() };
        // SAFETY: this request fills one `seccomp_notif`.
        checked(unsafe {
            libc::ioctl(self.0.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_RECV, &mut call)
        })?;
        Ok(call)
    }

    /// Fails if the caller has gone, and so its process id may be another's.
    pub(crate) fn check_waiting(&self, id: u64) -> io::Result<()> {
        // SAFETY: this request reads one `u64`.
        checked(unsafe { libc::ioctl(self.0.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_ID_VALID, &id) })
            .map(drop)
    }

    /// With `SECCOMP_USER_NOTIF_FLAG_CONTINUE` in `flags`, the kernel makes the call.
    pub(crate) fn answer(&self, id: u64, errno: i32, flags: libc::c_ulong) -> io::Result<()> {
        let answer = libc::seccomp_notif_resp { id, val: 0, error: -errno, flags: flags as u32 };
        // SAFETY: this request reads one `seccomp_notif_resp`.
        checked(unsafe { libc::ioctl(self.0.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SEND, &answer) })
            .map(drop)
    }

    /// The call returns a copy of `file`.
    pub(crate) fn answer_with(&self, id: u64, file: BorrowedFd<'_>, flags: i32) -> io::Result<()> {
        let answer = libc::seccomp_notif_addfd {
            id,
            flags: libc::SECCOMP_ADDFD_FLAG_SEND as u32,
            srcfd: file.as_raw_fd().cast_unsigned(),
            newfd: 0,
            newfd_flags: flags.cast_unsigned(),
        };
        // SAFETY: this request reads one `seccomp_notif_addfd`.
        checked(unsafe {
            libc::ioctl(self.0.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_ADDFD, &answer)
        })
        .map(drop)
    }
}
