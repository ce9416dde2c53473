//! Whether time grows in step with the items, and whether finished sessions stay in memory.

use std::time::Duration;

use anyhow::Result;

use crate::support::measure::{Cost, median, peak_memory};
use crate::support::model::Model;
use crate::support::project::FanOut;
use crate::support::table::{Row, Target, size};
use crate::support::{Setup, reads};

const AT_ONCE: usize = 100;
const SHORT_RUNS: usize = 10;
/// Five such files make a transcript far larger than an item's record.
const LONG_FILE_LINES: usize = 1000;

pub(super) fn run(setup: &Setup) -> Result<Vec<Row>> {
    let model = Model::serve(reads::script("path"))?;
    let mut rows = time(setup, &model, 1)?;
    rows.push(memory(setup, &model)?);
    Ok(rows)
}

pub(super) fn run_large(setup: &Setup) -> Result<Vec<Row>> {
    time(setup, &Model::serve(reads::script("path"))?, 10)
}

/// Compares a run of so many `thousands` of items with one of ten times as many.
fn time(setup: &Setup, model: &Model, thousands: usize) -> Result<Vec<Row>> {
    // Nothing is deleted until the end: on ext4, making files is slower for a while afterwards.
    let mut projects = Vec::new();
    let mut cost = |items| -> Result<Cost> {
        let project = reads::project(setup, reads::SHORT_FILE_LINES)?;
        let cost = project.run(model, &FanOut::readers(items, AT_ONCE), &[])?.cost;
        projects.push(project);
        Ok(cost)
    };
    // A shared host slows under sustained load, so the short runs add up to as much as the long one.
    let mut few =
        (0..SHORT_RUNS / 2).map(|_| cost(thousands * 1000)).collect::<Result<Vec<_>>>()?;
    let many = cost(thousands * 10_000)?;
    few.extend((0..SHORT_RUNS / 2).map(|_| cost(thousands * 1000)).collect::<Result<Vec<_>>>()?);

    let compare = |work: &str, part: fn(&Cost) -> Duration, most| {
        let (many, few) = (part(&many), median(few.iter().map(part).collect()));
        let (row, baseline) =
            (Row::new(work, format!("{many:.1?}")), format!("{thousands},000 items {few:.2?}"));
        row.against(&baseline, many.div_duration_f64(few), Target::AtMost(most))
    };
    Ok(vec![
        compare(&format!("{thousands}0,000 items, `-j 100`"), |cost| cost.wall, 11.0),
        compare("CPU for those", |cost| cost.cpu, 10.5),
    ])
}

fn memory(setup: &Setup, model: &Model) -> Result<Row> {
    const FEW: usize = 500;
    const MANY: usize = 2500;
    let peak = |items| -> Result<u64> {
        let project = reads::project(setup, LONG_FILE_LINES)?;
        Ok(peak_memory(|| project.run(model, &FanOut::readers(items, 8), &[]))?.1)
    };
    let growth = peak(MANY)?.saturating_sub(peak(FEW)?) / (MANY - FEW) as u64;
    let read = reads::bytes(LONG_FILE_LINES);
    let row = Row::new("Memory for each finished item", size(growth));
    let baseline = format!("it read {}", size(read));
    Ok(row.against(&baseline, growth as f64 / read as f64, Target::AtMost(0.2)))
}
