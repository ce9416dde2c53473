//! A cgroup for each command, where orch has been delegated a part of the cgroup v2 tree.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use super::{Excess, Limits, read_number};
use crate::Doing;

const MOUNT: &str = "/sys/fs/cgroup";

/// Removed when dropped, which must be after its processes have ended.
pub(crate) struct Cgroup(PathBuf);

impl Cgroup {
    pub(crate) fn create(limits: &Limits) -> io::Result<Option<Self>> {
        let Some(parent) = delegated() else { return Ok(None) };
        let cgroup = Self(parent.join(format!("command-{:016x}", fastrand::u64(..))));
        fs_err::create_dir(&cgroup.0)?;
        let set = |name, value: u64| fs_err::write(cgroup.0.join(name), value.to_string());
        set("memory.max", limits.memory.0)?;
        set("memory.oom.group", 1)?;
        // The kernel refuses more than its own maximum.
        set("pids.max", limits.processes.min(1 << 22))?;
        // A kernel without swap accounting has no such file.
        if cgroup.0.join("memory.swap.max").exists() {
            set("memory.swap.max", 0)?;
        }
        Ok(Some(cgroup))
    }

    pub(crate) fn path(&self) -> &Path {
        &self.0
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        if let Err(error) = fs_err::remove_dir(&self.0) {
            tracing::debug!(%error, "a command's cgroup was left behind");
        }
    }
}

/// A process joins the cgroup by writing `0` to this file.
pub(super) fn entrance(cgroup: &Path) -> io::Result<File> {
    File::options().write(true).open(cgroup.join("cgroup.procs")).doing("open the command's cgroup")
}

/// The limit that the kernel has had to enforce.
pub(super) fn excess(cgroup: &Path, limits: &Limits) -> Option<Excess> {
    let has_happened = |file, event| {
        let events = fs::read_to_string(cgroup.join(file)).unwrap_or_default();
        events
            .lines()
            .filter_map(|line| line.split_once(' '))
            .any(|it| it.0 == event && it.1 != "0")
    };
    let memory = has_happened("memory.events", "oom").then_some(Excess::Memory(limits.memory));
    memory.or(has_happened("pids.events", "max").then_some(Excess::Processes(limits.processes)))
}

/// The cgroup that orch started in, if it may create others there.
pub(super) fn delegated() -> Option<&'static Path> {
    static FOLDER: LazyLock<Option<PathBuf>> = LazyLock::new(|| {
        let folder = Path::new(MOUNT).join(own_path("")?);
        // This is how systemd says that it will leave the subtree alone.
        let is_marked = |name| rustix::fs::getxattr(&folder, name, &mut [0; 8][..]).is_ok();
        ["user.delegate", "trusted.delegate"].into_iter().any(is_marked).then_some(())?;
        let taken = take_over(&folder);
        taken.inspect_err(|error| tracing::debug!(%error, "cgroups cannot be used")).ok()?;
        Some(folder)
    });
    FOLDER.as_deref()
}

/// A cgroup that limits its children may hold no process itself, so orch moves into a child.
fn take_over(folder: &Path) -> io::Result<()> {
    let leaf = Cgroup(folder.join(format!("orch-{}", std::process::id())));
    fs_err::create_dir(leaf.path())?;
    fs_err::write(leaf.path().join("cgroup.procs"), "0")?;
    match fs_err::write(folder.join("cgroup.subtree_control"), "+memory +pids") {
        Ok(()) => std::mem::forget(leaf),
        Err(error) => return fs_err::write(folder.join("cgroup.procs"), "0").and(Err(error)),
    }
    Ok(())
}

/// The limits in `files` of orch's own cgroup and those above it, as a container has them.
pub(super) fn ceilings(controller: &str, files: &[&str]) -> impl Iterator<Item = u64> {
    let mut limits = Vec::new();
    // Version 2 has one tree with no name, and version 1 a tree for each controller.
    for tree in ["", controller] {
        for cgroup in own_path(tree).iter().flat_map(|path| path.ancestors()) {
            let folder = Path::new(MOUNT).join(tree).join(cgroup);
            limits.extend(files.iter().filter_map(|file| read_number(&folder.join(file))));
        }
    }
    limits.into_iter()
}

fn own_path(tree: &str) -> Option<PathBuf> {
    let lines = fs::read_to_string("/proc/self/cgroup").ok()?;
    let mut entries = lines.lines().filter_map(|line| line.split_once(':')?.1.split_once(":/"));
    entries.find(|(name, _)| *name == tree).map(|(_, path)| path.into())
}
