//! Turns a policy into Landlock rules.

use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::{fs, io};

use landlock::{
    ABI, Access as _, AccessFs, AccessNet, BitFlags, CompatLevel, Compatible, NetPort, PathBeneath,
    Ruleset, RulesetAttr, RulesetCreated, RulesetCreatedAttr, Scope,
};
use rustix::fs::{CWD, FileType, Mode, OFlags, ResolveFlags};
use rustix::io::Errno;

use crate::Doing;
use crate::sandbox::Kernel;
use crate::sandbox::policy::{Access, Grant, Policy};

/// The newest ABI that these rules cover. Rights added later are left to the other layers.
const NEWEST_ABI: i32 = 9;

const DEVICES: &[&str] =
    &["/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/tty"];

/// A policy as a pure allow-list.
#[derive(Default)]
pub(super) struct AllowedPaths {
    pub grants: Vec<Grant>,
    /// Folders that hold secrets, and can only be listed.
    listable: Vec<PathBuf>,
}

/// Landlock can only allow, so a folder that contains a denied path is granted entry by entry.
pub(super) fn allowed_paths(policy: &Policy) -> AllowedPaths {
    let mut allowed_paths = AllowedPaths::default();
    let mut pending = policy.grants.clone();
    while let Some(Grant { path, access }) = pending.pop() {
        let is_inside = |closed: &PathBuf| closed.starts_with(&path) && *closed != path;
        if !policy.closed().any(is_inside) {
            allowed_paths.grants.push(Grant { path, access });
            continue;
        }
        // Unlistable folders and sockets stay denied. A link has the rights of its target.
        for entry in fs::read_dir(&path).into_iter().flatten().flatten() {
            let path = entry.path();
            let is_plain = entry.file_type().is_ok_and(|kind| kind.is_dir() || kind.is_file());
            if is_plain && !policy.closed().any(|closed| *closed == path) {
                pending.push(Grant { path, access });
            }
        }
        if !policy.hidden.iter().any(is_inside) {
            allowed_paths.listable.push(path);
        }
    }
    allowed_paths.grants.sort();
    allowed_paths
}

pub(super) fn ruleset(
    policy: &Policy,
    kernel: Kernel,
    allowed_paths: &AllowedPaths,
) -> io::Result<OwnedFd> {
    let abi = ABI::from(kernel.landlock_abi.min(NEWEST_ABI));
    let all = AccessFs::from_all(abi);
    let ruleset = Ruleset::default().set_compatibility(CompatLevel::HardRequirement);
    let mut ruleset = ruleset.handle_access(all).map_err(io::Error::other)?;
    if policy.protection.scopes_signals() {
        ruleset = ruleset.scope(Scope::from_all(abi)).map_err(io::Error::other)?;
    }
    // A network namespace has no other way out. Without one, the proxy's ports are singled out.
    let ports = if kernel.namespaces { &[] } else { policy.ports() };
    if !ports.is_empty() {
        ruleset = ruleset.handle_access(AccessNet::from_all(ABI::V4)).map_err(io::Error::other)?;
    }
    let mut rules = Rules { ruleset: ruleset.create().map_err(io::Error::other)?, abi };
    for &port in ports {
        let rule = NetPort::new(port, AccessNet::ConnectTcp);
        (&mut rules.ruleset).add_rule(rule).map_err(io::Error::other)?;
    }

    let own = all & !(AccessFs::MakeChar | AccessFs::MakeBlock);
    for Grant { path, access } in &allowed_paths.grants {
        rules.allow(path, |kind| match access {
            Access::Read => AccessFs::from_read(abi),
            // A daemon's socket is allowed only if granted by name, never through its folder.
            Access::Write if kind != FileType::Socket => own & !AccessFs::ResolveUnix,
            Access::Write | Access::Own => own,
        })?;
    }
    for path in &allowed_paths.listable {
        rules.allow(path, |_| AccessFs::ReadDir.into())?;
    }
    for path in DEVICES {
        rules.allow(Path::new(path), |_| own)?;
    }
    Option::from(rules.ruleset).ok_or_else(|| io::Error::other("Landlock made no ruleset"))
}

struct Rules {
    ruleset: RulesetCreated,
    abi: ABI,
}

impl Rules {
    fn allow(
        &mut self,
        path: &Path,
        rights: impl FnOnce(FileType) -> BitFlags<AccessFs>,
    ) -> io::Result<()> {
        // The path had no links when it was granted, so any link now was made by a command.
        let (flags, resolve) = (OFlags::PATH | OFlags::CLOEXEC, ResolveFlags::NO_SYMLINKS);
        let file = match rustix::fs::openat2(CWD, path, flags, Mode::empty(), resolve) {
            Err(Errno::NOENT | Errno::NOTDIR | Errno::ACCESS | Errno::LOOP) => return Ok(()),
            opened => opened.doing(format_args!("open {}", path.display()))?,
        };
        let kind = FileType::from_raw_mode(rustix::fs::fstat(&file)?.st_mode);
        let mut rights = rights(kind);
        if kind != FileType::Directory {
            rights &= AccessFs::from_file(self.abi);
        }
        let added = (&mut self.ruleset).add_rule(PathBeneath::new(file, rights));
        added.map(drop).map_err(io::Error::other).doing(format_args!("allow {}", path.display()))
    }
}
