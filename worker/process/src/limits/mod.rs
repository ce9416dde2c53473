//! Limits on memory, processes and disk, so that a runaway command fails alone.
//!
//! A cgroup enforces the first two where one is delegated. Otherwise the supervisor measures them.

mod cgroup;
mod disk;
mod meter;
#[cfg(test)]
mod tests;

use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::{fmt, fs, thread};

use orch_agents::settings::Sandbox;
use orch_agents::size::Size;
use serde::{Deserialize, Serialize};

pub(crate) use self::cgroup::Cgroup;
pub(crate) use self::disk::DiskUse;
pub(crate) use self::meter::Meter;
use crate::table;

/// With less room than this, a full disk is the machine's fault and not a task's.
const LEAST_DISK: u64 = 1 << 30;
const PROCESSES_FOR_EACH_CORE: u64 = 1024;
const LEAST_PROCESSES: u64 = 4096;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Limits {
    pub memory: Size,
    /// Threads count too, as they do in a cgroup.
    pub processes: u64,
    pub disk: Size,
}

impl Limits {
    /// For commands that work in `folder`. What `sandbox` leaves open is most of what the machine
    /// has, with enough left for orch to save the other tasks' work.
    pub fn of(sandbox: &Sandbox, folder: &Path) -> Self {
        static MEMORY: LazyLock<u64> = LazyLock::new(|| {
            let files = ["memory.max", "memory.limit_in_bytes"];
            cgroup::ceilings("memory", &files).fold(table::total_memory(), u64::min) / 4 * 3
        });
        static PROCESSES: LazyLock<u64> = LazyLock::new(|| {
            let cores = thread::available_parallelism().map_or(1, usize::from) as u64;
            let user = rustix::process::getrlimit(rustix::process::Resource::Nproc).current;
            let kernel = read_number(Path::new("/proc/sys/kernel/pid_max"));
            let all = cgroup::ceilings("pids", &["pids.max"]).chain(user).chain(kernel);
            let usual = (cores * PROCESSES_FOR_EACH_CORE).max(LEAST_PROCESSES);
            all.map(|most| most / 4 * 3).fold(usual, u64::min)
        });
        let most_of_disk = || Size((disk::free_space(folder) / 4 * 3).max(LEAST_DISK));
        Self {
            memory: sandbox.memory.unwrap_or_else(|| Size(*MEMORY)),
            processes: sandbox.processes.unwrap_or_else(|| *PROCESSES),
            disk: sandbox.disk.unwrap_or_else(most_of_disk),
        }
    }

    /// Whether the kernel enforces the limits on memory and processes.
    pub fn have_cgroup() -> bool {
        cgroup::delegated().is_some()
    }
}

/// The limit that a command was killed for passing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Excess {
    Memory(Size),
    Processes(u64),
    Disk(Size),
}

/// Worded to follow "killed for".
impl fmt::Display for Excess {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (what, key) = match self {
            Self::Memory(most) => (format!("using more than {most} of memory"), "memory"),
            Self::Processes(most) => {
                (format!("running more than {most} processes and threads"), "processes")
            }
            Self::Disk(most) => (format!("filling more than {most} of disk"), "disk"),
        };
        write!(f, "{what}, the limit that `sandbox.{key}` sets")
    }
}

/// What a supervisor needs to hold one command to the limits.
#[derive(Serialize, Deserialize)]
pub(crate) struct Quota {
    pub limits: Limits,
    pub cgroup: Option<PathBuf>,
    /// What the session's earlier commands filled.
    pub disk: DiskUse,
}

fn read_number(file: &Path) -> Option<u64> {
    fs::read_to_string(file).ok()?.trim().parse().ok()
}
