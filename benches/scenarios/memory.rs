//! Memory for each session, while all of them wait for their last reply.

use anyhow::Result;

use crate::support::grok::{self, Grok};
use crate::support::measure::peak_memory;
use crate::support::model::Model;
use crate::support::project::FanOut;
use crate::support::table::{Row, Target, size};
use crate::support::{Setup, reads};

const SESSIONS: usize = 1000;
/// A thousand would not fit. This many share the pages of their binary nearly as well.
const PEER_SESSIONS: usize = 32;

pub(super) fn run(setup: &Setup) -> Result<Vec<Row>> {
    let project = reads::project(setup, reads::SHORT_FILE_LINES)?;
    let model = Model::serve(reads::script("path").gather(SESSIONS))?;
    let (_, peak) = peak_memory(|| project.run(&model, &FanOut::readers(SESSIONS, SESSIONS), &[]))?;
    let ours = peak / SESSIONS as u64;
    let row = Row::new("Memory for each session, at 1,000 at once", size(ours));

    let Some(binary) = &setup.grok else { return Ok(vec![row]) };
    let grok = Grok::new(binary, &project)?;
    let script = || reads::script(grok::PATH_ARGUMENT);
    // Its first session fills the home folder, which the others need not do.
    grok.run(&Model::serve(script())?, 1, 1)?;
    let model = Model::serve(script().gather(PEER_SESSIONS))?;
    let (_, peak) = peak_memory(|| grok.run(&model, PEER_SESSIONS, PEER_SESSIONS))?;
    let theirs = peak / PEER_SESSIONS as u64;
    let baseline = format!("{} {}", grok.name()?, size(theirs));
    Ok(vec![row.against(&baseline, theirs as f64 / ours as f64, Target::AtLeast(200.0))])
}
