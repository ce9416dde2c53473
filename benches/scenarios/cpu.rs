//! CPU for a session of five reads, on a model that answers at once.

use std::time::Duration;

use anyhow::Result;

use crate::support::grok::{self, Grok};
use crate::support::model::Model;
use crate::support::project::FanOut;
use crate::support::table::{Row, Target};
use crate::support::{Setup, reads};

/// Orch's default.
const AT_ONCE: usize = 8;
const SESSIONS: usize = 200;
const PEER_SESSIONS: usize = 32;
const LONE_RUNS: u32 = 20;

pub(super) fn run(setup: &Setup) -> Result<Vec<Row>> {
    let project = || reads::project(setup, reads::SHORT_FILE_LINES);
    let model = Model::serve(reads::script("path"))?;
    let batch = project()?.run(&model, &FanOut::readers(SESSIONS, AT_ONCE), &[])?;
    let ours = batch.cost.cpu / SESSIONS as u32;
    let mut row = Row::new("CPU for a session of five reads", format!("{ours:.1?}"));

    if let Some(binary) = &setup.grok {
        let (project, model) = (project()?, Model::serve(reads::script(grok::PATH_ARGUMENT))?);
        let grok = Grok::new(binary, &project)?;
        // Its first session fills the home folder, which the others need not do.
        grok.run(&model, 1, 1)?;
        let theirs = grok.run(&model, PEER_SESSIONS, AT_ONCE)?.cpu / PEER_SESSIONS as u32;
        let baseline = format!("{} {theirs:.0?}", grok.name()?);
        row = row.against(&baseline, theirs.div_duration_f64(ours), Target::AtLeast(100.0));
    }

    let (mut cpu, mut wall) = (Duration::ZERO, Duration::ZERO);
    for _ in 0..LONE_RUNS {
        let cost = project()?.run(&model, &FanOut::readers(1, 1), &[])?.cost;
        (cpu, wall) = (cpu + cost.cpu / LONE_RUNS, wall + cost.wall / LONE_RUNS);
    }
    let alone = format!("{wall:.0?}, with {cpu:.0?} of CPU");
    Ok(vec![row, Row::new("A whole run of one such session", alone)])
}
