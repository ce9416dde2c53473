//! The machine's processes: from `/proc` on Linux, and from the kernel's own list elsewhere.

#[cfg(target_os = "linux")]
#[path = "linux.rs"]
mod platform;
#[cfg(not(target_os = "linux"))]
#[path = "portable.rs"]
mod platform;

use std::collections::HashMap;

use rustix::process::Pid;

pub(crate) use self::platform::{all_ids, total_memory};

/// One process, as it was when it was read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Entry {
    pub pid: Pid,
    parent: Option<Pid>,
    /// Only for comparing with another's.
    started: u64,
    pub is_dead: bool,
    pub threads: u64,
    /// In bytes, with the pages that it shares.
    pub resident: u64,
}

impl Entry {
    /// Differs between two processes that had the same id.
    pub(crate) fn identity(&self) -> (Pid, u64) {
        (self.pid, self.started)
    }

    fn still_runs(&self) -> bool {
        Self::read(self.pid).is_some_and(|now| now.identity() == self.identity())
    }
}

/// The descendants of `roots`.
pub(crate) fn below(table: &[Entry], roots: impl IntoIterator<Item = Pid>) -> Vec<Entry> {
    let started: HashMap<_, _> = table.iter().map(Entry::identity).collect();
    let mut children = HashMap::<_, Vec<_>>::new();
    for entry in table {
        // The table is not read in an instant: a "parent" younger than its child has a reused id.
        let is_older = |parent: &Pid| started.get(parent).is_some_and(|&at| at <= entry.started);
        if let Some(parent) = entry.parent.filter(is_older) {
            children.entry(parent).or_default().push(*entry);
        }
    }
    let mut found = Vec::new();
    let mut parents: Vec<_> = roots.into_iter().collect();
    while let Some(parent) = parents.pop() {
        for child in children.remove(&parent).unwrap_or_default() {
            parents.push(child.pid);
            found.push(child);
        }
    }
    found
}
