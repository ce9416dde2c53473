//! A session's commands share a user and a network namespace, so that one can reach a server that
//! another runs. Each has its own mount, PID and IPC namespaces.

use std::fs::{self, File};
use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::net::{Ipv4Addr, TcpListener};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::Path;

use rustix::io::retry_on_intr;
use rustix::mount::{self, MountFlags, MountPropagationFlags};
use rustix::net::{
    self, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags,
};
use rustix::process;
use rustix::thread::{self, CapabilitySet, CapabilitySets, UnshareFlags};

use super::sys;
use crate::network::MOST_PORTS;
use crate::role::Role;
use crate::sandbox::policy::{Access, Grant, Policy};
use crate::{Doing, wire};

/// Room for the handles of the two shared namespaces, or for the listeners in them.
const HANDLES: usize = rustix::cmsg_space!(ScmRights(MOST_PORTS));

/// Orch's side: offers the session's namespaces, if any, and keeps those that the command gets.
/// If they are new, returns listeners on `ports` of their loopback.
pub(crate) fn share_namespaces(
    socket: &UnixStream,
    namespaces: &mut Vec<OwnedFd>,
    ports: &[u16],
) -> io::Result<Vec<TcpListener>> {
    send_handles(socket, namespaces)?;
    wire::write(socket, &if namespaces.is_empty() { ports } else { &[] })?;
    wire::read_answer(socket)?;
    let (shared, listeners) = (receive_handles(socket)?, receive_handles(socket)?);
    *namespaces = shared;
    Ok(listeners.into_iter().map(Into::into).collect())
}

/// Enters the namespaces and runs a supervisor in them, since only a child can enter a PID one.
pub(crate) fn enter_namespaces(socket: &UnixStream, own_network: bool) -> io::Result<()> {
    let entered = receive_handles(socket).and_then(|offered| {
        let ports: Vec<u16> = wire::read(socket)?;
        let shared = enter(offered, own_network)?;
        let listen = |port| TcpListener::bind((Ipv4Addr::LOCALHOST, port)).map(OwnedFd::from);
        let listeners: io::Result<_> = ports.into_iter().map(listen).collect();
        Ok([shared, listeners.doing("listen for the proxy")?])
    });
    wire::answer(socket, &entered)?;
    let Ok(handles) = entered else { return Ok(()) };
    handles.into_iter().try_for_each(|handles| send_handles(socket, &handles))?;
    // This returns only when the kernel has ended every process in the namespace.
    Role::Supervisor.command()?.status().doing("start a supervisor")?;
    Ok(())
}

fn enter(offered: Vec<OwnedFd>, own_network: bool) -> io::Result<Vec<OwnedFd>> {
    for namespace in &offered {
        thread::move_into_link_name_space(namespace.as_fd(), None).doing("join a namespace")?;
    }
    let shared = if offered.is_empty() { create_shared(own_network)? } else { offered };
    sys::unshare(UnshareFlags::NEWNS | UnshareFlags::NEWPID | UnshareFlags::NEWIPC)
        .doing("create namespaces")?;

    // The supervisor has to mount, and only an ambient capability survives its `exec`.
    let admin = CapabilitySet::SYS_ADMIN;
    let sets = CapabilitySets { inheritable: admin, ..thread::capabilities(None)? };
    thread::set_capabilities(None, sets)
        .and_then(|()| thread::configure_capability_in_ambient_set(admin, true))
        .doing("keep the right to mount")?;
    Ok(shared)
}

fn create_shared(own_network: bool) -> io::Result<Vec<OwnedFd>> {
    let (user, group) = (process::geteuid().as_raw(), process::getegid().as_raw());
    sys::unshare(UnshareFlags::NEWUSER).doing("create a user namespace")?;
    fs::write("/proc/self/setgroups", "deny")
        .and_then(|()| fs::write("/proc/self/uid_map", format!("{user} {user} 1")))
        .and_then(|()| fs::write("/proc/self/gid_map", format!("{group} {group} 1")))
        .doing("map the user into its namespace")?;
    let mut shared = vec![File::open("/proc/self/ns/user")?.into()];
    if own_network {
        sys::unshare(UnshareFlags::NEWNET).doing("create a network namespace")?;
        sys::bring_up_loopback().doing("bring up the loopback")?;
        shared.push(File::open("/proc/self/ns/net")?.into());
    }
    Ok(shared)
}

/// Makes all that is not writable read-only, which stops what Landlock does not: `chmod`,
/// `utimes` and the like. Returns grants for the private folders that it adds.
pub(super) fn arrange_mounts(policy: &Policy, grants: &[Grant]) -> io::Result<Vec<Grant>> {
    mount::mount_change("/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC)
        .doing("make mounts private")?;
    let flags = MountFlags::NOSUID | MountFlags::NODEV | MountFlags::NOEXEC;
    mount::mount("proc", "/proc", "proc", flags, None).doing("mount /proc")?;

    let writable = grants.iter().filter(|grant| grant.access >= Access::Write);
    let mut writable: Vec<_> = writable.map(|grant| grant.path.as_path()).collect();
    // Files cannot be renamed across mounts, so nested folders share the outer one's mount.
    let is_elsewhere = |path: &Path| policy.mounts.iter().any(|(_, shown)| shown == path);
    writable.dedup_by(|inner, outer| inner.starts_with(outer) && !is_elsewhere(inner));
    // Writing to a device or a socket needs no writable mount.
    writable.retain(|path| {
        path.canonicalize().is_ok_and(|real| real == *path) && (path.is_dir() || path.is_file())
    });
    let read_only = policy.mounts.iter().map(|(_, shown)| shown.as_path());
    let read_only: Vec<_> = read_only.filter(|shown| !writable.contains(shown)).collect();
    for path in writable.iter().chain(&read_only) {
        let shown_here = policy.mounts.iter().find(|(_, shown)| shown == path);
        mount::mount_bind_recursive(shown_here.map_or(*path, |(real, _)| real), *path)
            .doing(format_args!("mount {}", path.display()))?;
    }
    sys::make_all_mounts_read_only().doing("make mounts read-only")?;
    for path in writable {
        sys::make_mount_writable(path).doing(format_args!("make {} writable", path.display()))?;
    }

    if let Some(temp_dir) = &policy.own_tmp {
        mount::mount_bind(temp_dir, "/tmp").doing("mount /tmp")?;
    }
    let mut private = Vec::new();
    if policy.may_cover(Path::new("/dev/shm")) {
        let flags = MountFlags::NOSUID | MountFlags::NODEV;
        mount::mount("tmpfs", "/dev/shm", "tmpfs", flags, None).doing("mount /dev/shm")?;
        private.push("/dev/shm");
    }
    if policy.may_cover(Path::new("/dev/pts")) {
        let (flags, options) = (MountFlags::NOSUID | MountFlags::NOEXEC, c"ptmxmode=0666");
        mount::mount("devpts", "/dev/pts", "devpts", flags, options).doing("mount /dev/pts")?;
        private.extend(["/dev/pts", "/dev/ptmx"]);
    }
    Ok(private.into_iter().map(|path| Grant { path: path.into(), access: Access::Own }).collect())
}

fn send_handles(socket: &UnixStream, handles: &[OwnedFd]) -> io::Result<()> {
    let handles: Vec<_> = handles.iter().map(AsFd::as_fd).collect();
    let mut space = [MaybeUninit::uninit(); HANDLES];
    let mut control = SendAncillaryBuffer::new(&mut space);
    control.push(SendAncillaryMessage::ScmRights(&handles));
    let count = [handles.len() as u8];
    retry_on_intr(|| {
        net::sendmsg(socket, &[IoSlice::new(&count)], &mut control, SendFlags::NOSIGNAL)
    })
    .map(drop)
    .doing("pass on namespaces")
}

fn receive_handles(socket: &UnixStream) -> io::Result<Vec<OwnedFd>> {
    let mut space = [MaybeUninit::uninit(); HANDLES];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let mut count = [u8::MAX];
    retry_on_intr(|| {
        net::recvmsg(
            socket,
            &mut [IoSliceMut::new(&mut count)],
            &mut control,
            RecvFlags::CMSG_CLOEXEC,
        )
    })
    .doing("receive namespaces")?;
    let mut handles = Vec::new();
    for message in control.drain() {
        if let RecvAncillaryMessage::ScmRights(received) = message {
            handles.extend(received);
        }
    }
    // With too many files open the kernel drops handles, and a command must not run without them.
    if handles.len() != usize::from(count[0]) {
        return Err(io::Error::other("cannot receive namespaces: some went missing"));
    }
    Ok(handles)
}
