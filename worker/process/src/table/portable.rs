//! Reads processes where there is no `/proc`, as on macOS.

use std::io;

use rustix::process::{self, Pid, Signal};
use sysinfo::{ProcessRefreshKind, ProcessStatus, ProcessesToUpdate, System, UpdateKind};

use super::Entry;

impl Entry {
    pub(crate) fn all() -> io::Result<Vec<Self>> {
        let system = load(ProcessesToUpdate::All, ProcessRefreshKind::nothing().with_memory());
        Ok(system.processes().values().filter_map(Self::of).collect())
    }

    pub(super) fn read(pid: Pid) -> Option<Self> {
        Self::of(load_one(pid, ProcessRefreshKind::nothing()).processes().values().next()?)
    }

    fn of(process: &sysinfo::Process) -> Option<Self> {
        let id = |pid: sysinfo::Pid| Pid::from_raw(pid.as_u32().try_into().ok()?);
        Some(Self {
            pid: id(process.pid())?,
            parent: process.parent().and_then(id),
            started: process.start_time(),
            is_dead: process.status() == ProcessStatus::Zombie,
            threads: 1,
            resident: process.memory(),
        })
    }

    /// Whether an entry of its environment starts with `prefix`.
    pub(crate) fn has(&self, prefix: &str) -> bool {
        let system =
            load_one(self.pid, ProcessRefreshKind::nothing().with_environ(UpdateKind::Always));
        let mut entries = system.processes().values().flat_map(sysinfo::Process::environ);
        entries.any(|entry| entry.as_encoded_bytes().starts_with(prefix.as_bytes()))
    }

    pub(crate) fn own_memory(&self) -> u64 {
        self.resident
    }

    /// Failures are not reported, since callers look again for what is still running.
    pub(crate) fn signal(&self, signal: Signal) {
        if self.still_runs() {
            let _ = process::kill_process(self.pid, signal);
        }
    }
}

pub(crate) fn all_ids() -> io::Result<Vec<Pid>> {
    Ok(Entry::all()?.iter().map(|entry| entry.pid).collect())
}

pub(crate) fn total_memory() -> u64 {
    let mut system = System::new();
    system.refresh_memory();
    system.total_memory()
}

fn load_one(pid: Pid, what: ProcessRefreshKind) -> System {
    load(ProcessesToUpdate::Some(&[sysinfo::Pid::from_u32(pid.as_raw_pid().unsigned_abs())]), what)
}

fn load(which: ProcessesToUpdate<'_>, what: ProcessRefreshKind) -> System {
    let mut system = System::new();
    system.refresh_processes_specifics(which, true, what);
    system
}
