//! What a task that runs a command costs in a large tree, once its slot exists.

use std::time::Duration;

use anyhow::Result;

use super::writers::{self, FILE};
use crate::support::measure::{self, median, output};
use crate::support::project::{FanOut, Project};
use crate::support::table::{Row, Target};
use crate::support::{Setup, linux};

const TASKS: usize = 101;
const ROUNDS: usize = 5;

pub(super) fn run(setup: &Setup) -> Result<Vec<Row>> {
    let large = linux::project(setup)?;
    let tiny = Project::new(setup, [(FILE.into(), "int main();\n".into())])?;
    let theirs = status_and_clean(&large)?;
    let (in_tiny, ours) = (for_each_task(&tiny)?, for_each_task(&large)?);
    let row = || Row::new("A task that runs a command on the Linux tree", format!("{ours:.0?}"));
    let ratio = |other| ours.div_duration_f64(other);
    Ok(vec![
        row().against(
            &format!("in a tree of one file {in_tiny:.0?}"),
            ratio(in_tiny),
            Target::AtMost(2.0),
        ),
        row().against(
            &format!("`git status` and `git clean` {theirs:.0?}"),
            ratio(theirs),
            Target::AtMost(0.2),
        ),
    ])
}

/// The mean from one task's first request to the next one's, in one slot.
fn for_each_task(project: &Project) -> Result<Duration> {
    let work = FanOut { items: TASKS, at_once: 1, tier: "all" };
    let arrivals = writers::edit_with_commands(project, &work)?.arrivals;
    let requests = arrivals.len() / TASKS;
    Ok((arrivals[arrivals.len() - requests] - arrivals[0]) / (TASKS - 1) as u32)
}

/// In a checkout whose index is fresh, and whose files are in the page cache.
fn status_and_clean(project: &Project) -> Result<Duration> {
    let both = || {
        output(project.command("git").args(["status", "--porcelain"]))?;
        output(project.command("git").args(["clean", "-dx", "--dry-run"]))
    };
    both()?;
    Ok(median((0..ROUNDS).map(|_| Ok(measure::cost(both)?.1.wall)).collect::<Result<_>>()?))
}
