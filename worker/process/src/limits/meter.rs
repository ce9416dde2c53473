//! The supervisor's side: measures its command while that runs.

use std::io;
use std::process::Command;
use std::time::{Duration, Instant};

use rustix::process;

use super::{DiskUse, Excess, Quota, cgroup};
use crate::sys;
use crate::table::{Entry, below};

const SHORTEST_PAUSE: Duration = Duration::from_millis(100);
/// A pause is this many times as long as the measurement before it, which bounds the CPU spent.
const PAUSE_FACTOR: u32 = 20;
/// However slow measuring becomes, since that is just what a runaway makes it.
const LONGEST_PAUSE: Duration = Duration::from_secs(2);

pub(crate) struct Meter {
    quota: Quota,
    processes_due: Instant,
    disk_due: Instant,
}

impl Meter {
    /// Call it before the sandbox's mounts are made, which hide the cgroup.
    pub(crate) fn new(quota: Quota, command: &mut Command) -> io::Result<Self> {
        if let Some(cgroup) = &quota.cgroup {
            sys::write_before_exec(command, cgroup::entrance(cgroup)?, b"0");
        }
        // If the machine runs out of memory all the same, the kernel kills a command and not orch.
        if let Ok(score) = std::fs::File::options().write(true).open("/proc/self/oom_score_adj") {
            // It fails only where the score is already fixed at a higher value.
            let _ = rustix::io::write(score, b"500");
        }
        let due = Instant::now() + SHORTEST_PAUSE;
        Ok(Self { quota, processes_due: due, disk_due: due })
    }

    /// Call it once the sandbox's mounts are made.
    pub(crate) fn start(&mut self) {
        self.quota.disk.note_free_space();
    }

    /// How long until the next measurement.
    pub(crate) fn pause(&self) -> Duration {
        self.processes_due.saturating_duration_since(Instant::now())
    }

    /// Takes the measurements that are due.
    pub(crate) fn check(&mut self) -> io::Result<Option<Excess>> {
        let start = Instant::now();
        if start < self.processes_due {
            return Ok(None);
        }
        let excess = self.check_processes()?;
        self.processes_due = due_after(start);
        self.quota.disk.note_free_space();
        let start = Instant::now();
        if excess.is_some() || start < self.disk_due {
            return Ok(excess);
        }
        let excess = self.check_disk();
        self.disk_due = due_after(start);
        Ok(excess)
    }

    /// The last check, once the command has ended.
    pub(crate) fn finish(mut self) -> (Option<Excess>, DiskUse) {
        self.quota.disk.note_free_space();
        let Quota { cgroup, limits, .. } = &self.quota;
        let enforced = cgroup.as_ref().and_then(|cgroup| cgroup::excess(cgroup, limits));
        (enforced.or(self.check_disk()), self.quota.disk)
    }

    fn check_processes(&self) -> io::Result<Option<Excess>> {
        let Quota { cgroup, limits, .. } = &self.quota;
        if let Some(cgroup) = cgroup {
            return Ok(cgroup::excess(cgroup, limits));
        }
        let tree = below(&Entry::all()?, [process::getpid()]);
        let exceeds =
            |measure: fn(&Entry) -> u64, most| tree.iter().map(measure).sum::<u64>() > most;
        let memory = limits.memory.0;
        Ok(if exceeds(|it| it.threads, limits.processes) {
            Some(Excess::Processes(limits.processes))
        } else if exceeds(|it| it.resident, memory) && exceeds(Entry::own_memory, memory) {
            Some(Excess::Memory(limits.memory))
        } else {
            None
        })
    }

    fn check_disk(&mut self) -> Option<Excess> {
        let limit = self.quota.limits.disk;
        self.quota.disk.has_grown_past(limit.0).then_some(Excess::Disk(limit))
    }
}

fn due_after(start: Instant) -> Instant {
    Instant::now() + (start.elapsed() * PAUSE_FACTOR).clamp(SHORTEST_PAUSE, LONGEST_PAUSE)
}
