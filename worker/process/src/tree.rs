//! Finds a command's processes by a mark in their environment, and kills none but those.

use std::collections::HashSet;
use std::ffi::OsString;
use std::io;
use std::time::{Duration, Instant};

use rustix::process::{self, Signal};

use crate::role::ROLE_VARIABLE;
use crate::table::{Entry, below};

const MARK_VARIABLE: &str = "ORCH_COMMAND_ID";

/// Names one command in the environment of its processes and its supervisor.
pub(super) struct Mark(String);

impl Mark {
    pub(super) fn new(session_id: &str) -> Self {
        Self(format!("{session_id}/{:016x}", fastrand::u64(..)))
    }

    pub(super) fn variable(&self) -> (OsString, OsString) {
        (MARK_VARIABLE.into(), self.0.as_str().into())
    }
}

/// Kills what an earlier orch left running for this session.
///
/// Supervisors end their commands when orch dies, so there is something to find only if they were
/// killed too. Processes are recognized by their environment and ancestry, never by a stored id.
pub async fn stop_leftovers(session_id: &str) {
    stop_marked(Mark(format!("{session_id}/"))).await;
}

/// Kills the processes whose mark starts with `mark`, and their descendants.
pub(super) async fn stop_marked(mark: Mark) {
    let swept = tokio::task::spawn_blocking(move || sweep(&mark)).await;
    if let Err(error) = swept.unwrap_or_else(|panic| Err(io::Error::other(panic))) {
        tracing::warn!("leftover processes may still be running: {error}");
    }
}

/// Without a subreaper, a supervisor has to search for what left the command's process group.
#[cfg(not(target_os = "linux"))]
pub(super) fn stop_own_command() -> io::Result<()> {
    std::env::var(MARK_VARIABLE).map_or(Ok(()), |mark| sweep(&Mark(mark)))
}

fn sweep(mark: &Mark) -> io::Result<()> {
    let (mark, role) = (format!("{MARK_VARIABLE}={}", mark.0), format!("{ROLE_VARIABLE}="));
    let deadline = Instant::now() + Duration::from_secs(2);
    // Remembered across rounds, since a process loses its ancestry when its parent is killed.
    let mut known = HashSet::new();
    loop {
        let mut table = Entry::all()?;
        table.retain(|entry| entry.pid != process::getpid());
        let is_root = |entry: &&Entry| known.contains(&entry.identity()) || entry.has(&mark);
        let roots: Vec<_> = table.iter().filter(is_root).copied().collect();
        let mut found = below(&table, roots.iter().map(|root| root.pid));
        found.extend(roots);
        found.retain(|entry| !entry.is_dead);
        if found.is_empty() {
            return Ok(());
        }
        if Instant::now() > deadline {
            return Err(io::Error::other(format!("process {} survives SIGKILL", found[0].pid)));
        }
        known.extend(found.iter().map(Entry::identity));
        // Supervisors are killed last, since they adopt any orphans until then.
        let (supervisors, others): (Vec<_>, Vec<_>) =
            found.into_iter().partition(|entry| entry.has(&role));
        for entry in if others.is_empty() { supervisors } else { others } {
            entry.signal(Signal::KILL);
        }
        std::thread::sleep(Duration::from_millis(10));
    }
}
