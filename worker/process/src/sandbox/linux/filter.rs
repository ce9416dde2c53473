//! The system calls that would get around the other layers.

use std::collections::BTreeMap;
use std::io;

use rustix::process;
use seccompiler::SeccompCmpOp::{self, Eq, MaskedEq, Ne};
use seccompiler::{
    BackendError, BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCondition, SeccompFilter,
    SeccompRule, sock_filter,
};

use crate::Doing;
use crate::network::Reach;
use crate::sandbox::{Kernel, Policy};

#[rustfmt::skip]
const ALWAYS: &[libc::c_long] = &[
    // io_uring opens sockets without a system call that a filter could see.
    libc::SYS_io_uring_setup, libc::SYS_io_uring_enter, libc::SYS_io_uring_register,
    // The kernel's keyrings hold the user's credentials.
    libc::SYS_keyctl, libc::SYS_add_key, libc::SYS_request_key,
    libc::SYS_mount_setattr, libc::SYS_open_tree, libc::SYS_fsopen, libc::SYS_fspick,
    libc::SYS_setns, libc::SYS_open_by_handle_at,
    libc::SYS_bpf, libc::SYS_perf_event_open, libc::SYS_userfaultfd, libc::SYS_syslog,
];

/// Without an IPC namespace these reach other programs' memory and queues.
#[rustfmt::skip]
const SHARED_IPC: &[libc::c_long] = &[
    libc::SYS_shmget, libc::SYS_shmat, libc::SYS_shmctl,
    libc::SYS_semget, libc::SYS_semop, libc::SYS_semtimedop, libc::SYS_semctl,
    libc::SYS_msgget, libc::SYS_msgsnd, libc::SYS_msgrcv, libc::SYS_msgctl,
    libc::SYS_mq_open, libc::SYS_mq_unlink,
];

/// An argument's index, a comparison, and the value that its low 32 bits are compared with.
type Test = (u8, SeccompCmpOp, i32);

pub(super) fn filters(policy: &Policy, kernel: Kernel) -> io::Result<Vec<BpfProgram>> {
    build(policy, kernel).map_err(io::Error::other).doing("build the seccomp filter")
}

fn build(policy: &Policy, kernel: Kernel) -> Result<Vec<BpfProgram>, BackendError> {
    let mut refused = Refusals::default();
    refused.always(ALWAYS);
    for request in [libc::TIOCSTI, libc::TIOCLINUX] {
        refused.when(libc::SYS_ioctl, [(1, Eq, request as i32)])?;
    }
    refuse_sockets(&mut refused, policy)?;
    let mut filters = Vec::new();
    if !kernel.namespaces {
        stand_in_for_namespaces(&mut refused, policy, kernel)?;
        filters.push(refuse_attributes()?);
        if policy.reach != Reach::Everything {
            filters.push(refuse_network(policy)?);
        }
    }
    filters.push(refused.with(libc::EPERM)?);
    if cfg!(target_arch = "x86_64") {
        filters.push(refuse_x32());
    }
    Ok(filters)
}

fn refuse_sockets(refused: &mut Refusals, policy: &Policy) -> Result<(), BackendError> {
    // Other families, such as vsock, pass through network namespaces.
    let mut families = vec![libc::AF_INET, libc::AF_INET6, libc::AF_NETLINK];
    if policy.protection.scopes_unix_sockets() {
        families.push(libc::AF_UNIX);
    } else {
        // One end of a datagram pair can still send to any address. Raw means datagram here.
        for kind in [libc::SOCK_DGRAM, libc::SOCK_RAW] {
            refused.when(libc::SYS_socketpair, [(1, MaskedEq(0xf), kind)])?;
        }
    }
    refused.when(libc::SYS_socket, families.into_iter().map(|family| (0, Ne, family)))?;
    refused.when(libc::SYS_socketpair, [(0, Ne, libc::AF_UNIX)])?;
    refused.when(libc::SYS_socket, [(0, Eq, libc::AF_NETLINK), (2, Ne, libc::NETLINK_ROUTE)])
}

/// With a proxy, plain TCP remains, which the supervisor and Landlock confine to its ports.
fn refuse_network(policy: &Policy) -> Result<BpfProgram, BackendError> {
    let mut refused = Refusals::default();
    for family in [libc::AF_INET, libc::AF_INET6].map(|family| (0, Eq, family)) {
        if policy.reach == Reach::Nothing {
            refused.when(libc::SYS_socket, [family])?;
            continue;
        }
        for kind in (0..16).filter(|kind| *kind != libc::SOCK_STREAM) {
            refused.when(libc::SYS_socket, [family.clone(), (1, MaskedEq(0xf), kind)])?;
        }
        refused.when(libc::SYS_socket, [family, (2, Ne, 0), (2, Ne, libc::IPPROTO_TCP)])?;
    }
    // TCP Fast Open connects without `connect`, where Landlock does not see it.
    for (call, index) in [(libc::SYS_sendto, 3), (libc::SYS_sendmsg, 2), (libc::SYS_sendmmsg, 3)] {
        refused.when(call, [(index, MaskedEq(libc::MSG_FASTOPEN as u64), libc::MSG_FASTOPEN)])?;
    }
    refused.with(libc::ENETUNREACH)
}

/// An access control list is an extended attribute, and changes a file's mode. Programs go on
/// without them when told that the file system has none.
fn refuse_attributes() -> Result<BpfProgram, BackendError> {
    const SYS_SETXATTRAT: libc::c_long = 463;
    const SYS_REMOVEXATTRAT: libc::c_long = 466;
    const SYS_FILE_SETATTR: libc::c_long = 469;
    const FS_IOC_FSSETXATTR: i32 = 0x401c_5820;
    let mut refused = Refusals::default();
    refused.always(&[libc::SYS_setxattr, libc::SYS_lsetxattr, libc::SYS_fsetxattr, SYS_SETXATTRAT]);
    refused.always(&[libc::SYS_removexattr, libc::SYS_lremovexattr, libc::SYS_fremovexattr]);
    refused.always(&[SYS_REMOVEXATTRAT, SYS_FILE_SETATTR]);
    for request in [libc::FS_IOC_SETFLAGS as i32, FS_IOC_FSSETXATTR] {
        refused.when(libc::SYS_ioctl, [(1, Eq, request)])?;
    }
    refused.with(libc::EOPNOTSUPP)
}

fn stand_in_for_namespaces(
    refused: &mut Refusals,
    policy: &Policy,
    kernel: Kernel,
) -> Result<(), BackendError> {
    refused.always(SHARED_IPC);
    // Lowering another process's limits can kill it.
    refused.when(libc::SYS_prlimit64, [(0, Ne, 0)])?;

    // Before ABI 3 Landlock guards writing a file, but not emptying it.
    if kernel.landlock_abi < 3 {
        let mask = (libc::O_ACCMODE | libc::O_TRUNC) as u64;
        for mode in [libc::O_RDONLY, libc::O_ACCMODE] {
            let empties = |index| [(index, MaskedEq(mask), mode | libc::O_TRUNC)];
            refused.when(libc::SYS_openat, empties(2))?;
            #[cfg(target_arch = "x86_64")]
            refused.when(libc::SYS_open, empties(1))?;
        }
        refused.always(&[libc::SYS_truncate, libc::SYS_openat2]);
    }

    if !policy.protection.scopes_signals() {
        let orch = process::getppid();
        let group = orch.and_then(|orch| process::getpgid(Some(orch)).ok());
        let processes = [Some(process::getpid()), orch, group].into_iter().flatten();
        // A negative id names a process group, and -1 every process.
        for id in processes.flat_map(|pid| [pid.as_raw_pid(), -pid.as_raw_pid()]).chain([-1]) {
            for call in [libc::SYS_kill, libc::SYS_tkill, libc::SYS_tgkill] {
                refused.when(call, [(0, Eq, id)])?;
            }
        }
        refused.always(&[libc::SYS_rt_sigqueueinfo, libc::SYS_rt_tgsigqueueinfo]);
        refused.always(&[libc::SYS_pidfd_send_signal]);
    }
    Ok(())
}

/// The x32 interface has every call again under another number, with the same architecture code.
fn refuse_x32() -> BpfProgram {
    const X32: u32 = 0x4000_0000;
    vec![
        instruction(LOAD, 0, 0, 0),
        instruction(libc::BPF_JMP | libc::BPF_JGE | libc::BPF_K, X32, 0, 1),
        instruction(RETURN, libc::SECCOMP_RET_ERRNO | libc::ENOSYS as u32, 0, 0),
        instruction(RETURN, libc::SECCOMP_RET_ALLOW, 0, 0),
    ]
}

/// Holds `calls` for the supervisor, unless another filter refuses them.
pub(super) fn notifying(calls: &[libc::c_long]) -> BpfProgram {
    let mut program = vec![instruction(LOAD, 0, 0, 0)];
    for (index, &call) in calls.iter().enumerate() {
        let to_the_end = (calls.len() - index) as u8;
        program.push(instruction(
            libc::BPF_JMP | libc::BPF_JEQ | libc::BPF_K,
            call as u32,
            to_the_end,
            0,
        ));
    }
    let actions = [libc::SECCOMP_RET_ALLOW, libc::SECCOMP_RET_USER_NOTIF];
    program.extend(actions.map(|action| instruction(RETURN, action, 0, 0)));
    program
}

/// With 0 as its operand, it loads the call's number.
const LOAD: u32 = libc::BPF_LD | libc::BPF_W | libc::BPF_ABS;
const RETURN: u32 = libc::BPF_RET | libc::BPF_K;

fn instruction(code: u32, operand: u32, skip_if_true: u8, skip_if_false: u8) -> sock_filter {
    sock_filter { code: code as u16, jt: skip_if_true, jf: skip_if_false, k: operand }
}

#[derive(Default)]
struct Refusals(BTreeMap<i64, Vec<SeccompRule>>);

impl Refusals {
    fn always(&mut self, calls: &[libc::c_long]) {
        self.0.extend(calls.iter().map(|&call| (call, Vec::new())));
    }

    /// Refuses `call` if all the tests hold.
    fn when(
        &mut self,
        call: libc::c_long,
        tests: impl IntoIterator<Item = Test>,
    ) -> Result<(), BackendError> {
        let conditions = tests.into_iter().map(|(index, comparison, value)| {
            let value = value.cast_unsigned().into();
            SeccompCondition::new(index, SeccompCmpArgLen::Dword, comparison, value)
        });
        let rule = SeccompRule::new(conditions.collect::<Result<_, _>>()?)?;
        self.0.entry(call).or_default().push(rule);
        Ok(())
    }

    fn with(self, errno: i32) -> Result<BpfProgram, BackendError> {
        let refusal = SeccompAction::Errno(errno.cast_unsigned());
        let architecture = std::env::consts::ARCH.try_into()?;
        SeccompFilter::new(self.0, SeccompAction::Allow, refusal, architecture)?.try_into()
    }
}
