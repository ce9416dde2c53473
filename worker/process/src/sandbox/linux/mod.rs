//! The sandbox on Linux, in three layers.
//!
//! Landlock decides which files can be opened. Namespaces, where they can be had, hide other
//! processes and the network, and make the rest of the disk read-only. Seccomp refuses the system
//! calls that would get around whichever of these the kernel has, and hands the supervisor those
//! that it must judge one by one.

mod filter;
mod namespaces;
mod notify;
mod rules;
mod sys;

use std::ffi::OsStr;
use std::io;
use std::path::PathBuf;
use std::process::Command;

pub(crate) use self::namespaces::{enter_namespaces, share_namespaces};
use super::policy::{Access, Grant, Policy};
use super::{Kernel, Protection, Unavailable};

/// The first ABI that lets a file be moved to another folder, as git and compilers do.
const OLDEST_ABI: i32 = 2;

/// The sandboxes that the kernel may be able to give, best first.
pub(crate) fn candidates() -> Result<Vec<Protection>, Unavailable> {
    let unavailable = |reason: String| Unavailable { reason };
    let landlock_abi = sys::landlock_abi().map_err(|error| {
        unavailable(match error.raw_os_error() {
            Some(libc::EOPNOTSUPP) => "Landlock is not in the kernel's `lsm=` list".into(),
            _ => format!("the kernel lacks Landlock, or the container forbids it ({error})"),
        })
    })?;
    if landlock_abi < OLDEST_ABI {
        return Err(unavailable("Landlock is too old; it takes Linux 5.19 or later".into()));
    }
    let kinds = [(true, true), (true, false), (false, true)];
    let kernels = kinds.map(|(namespaces, notifies)| Kernel { landlock_abi, namespaces, notifies });
    Ok(kernels.map(Protection::Linux).into())
}

pub(crate) fn command(program: &OsStr, _: &Policy) -> Command {
    Command::new(program)
}

/// Makes `command` start inside the sandbox. Only a supervisor may call this.
///
/// `attach` gives the command its streams once `/dev` is as it will see it, and names any device
/// among them.
pub(crate) fn confine(
    command: &mut Command,
    policy: &Policy,
    attach: impl FnOnce(&mut Command) -> io::Result<Option<PathBuf>>,
) -> io::Result<()> {
    let Protection::Linux(kernel) = policy.protection else {
        return Err(io::ErrorKind::Unsupported.into());
    };
    let mut allowed_paths = rules::allowed_paths(policy);
    if kernel.namespaces {
        let private = namespaces::arrange_mounts(policy, &allowed_paths.grants)?;
        allowed_paths.grants.extend(private);
    }
    allowed_paths.grants.extend(attach(command)?.map(|path| Grant { path, access: Access::Own }));
    let ruleset = rules::ruleset(policy, kernel, &allowed_paths)?;
    sys::restrict(command, ruleset, filter::filters(policy, kernel)?);
    if kernel.notifies {
        notify::start(policy)?;
    }
    Ok(())
}
