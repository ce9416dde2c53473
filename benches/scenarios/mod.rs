//! One file for each scenario.

mod commands;
mod cpu;
mod grep;
mod latency;
mod memory;
pub(crate) mod proxy;
mod queue;
mod readers;
mod scale;
mod writers;

use anyhow::Result;

use crate::support::Setup;
use crate::support::table::Row;

pub(crate) struct Scenario {
    pub(crate) name: &'static str,
    pub(crate) run: fn(&Setup) -> Result<Vec<Row>>,
}

/// Those that make and delete large trees come last, since the disk stays busy after them.
pub(crate) const ALL: &[Scenario] = &[
    Scenario { name: "cpu", run: cpu::run },
    Scenario { name: "memory", run: memory::run },
    Scenario { name: "latency", run: latency::run },
    Scenario { name: "scale", run: scale::run },
    Scenario { name: "proxy", run: proxy::run },
    Scenario { name: "queue", run: queue::run },
    Scenario { name: "readers", run: readers::run },
    Scenario { name: "writers", run: writers::run },
    Scenario { name: "commands", run: commands::run },
    Scenario { name: "grep", run: grep::run },
    Scenario { name: "large", run: scale::run_large },
];
