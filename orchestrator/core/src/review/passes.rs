//! Follows each finding from the pass that reports it through those that check it.

use std::collections::HashMap;

use orch_agents::finding::{Duplicate, Finding, Findings, Unplaced};
use orch_workflows::Filter;
use serde::{Deserialize, Serialize};

use super::coverage::is_undone;
use super::likeness::anchor;
use crate::completion::Completion;
use crate::run::RETIRED;
use crate::state::{Item, RunState};
use crate::status::Status;

#[derive(Default)]
pub(super) struct Passes<'a> {
    pub(super) standing: Vec<Report<'a>>,
    pub(super) duplicates: Vec<Duplicate>,
    pub(super) refuted: Vec<Refuted>,
    pub(super) unplaced: Vec<Unplaced>,
}

pub(super) struct Report<'a> {
    pub(super) item: &'a str,
    pub(super) finding: Finding,
    pub(super) is_unchecked: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Refuted {
    #[serde(flatten)]
    pub finding: Finding,
    pub reason: String,
}

/// An item of a task that reports findings.
struct Reviewer<'a> {
    item: &'a Item,
    summary: Option<&'a str>,
    /// Empty unless it succeeded.
    output: Findings,
}

enum Verdict {
    /// The next pass has it, or was told to skip it.
    Passed,
    Unchecked,
    Refuted(String),
}

/// What later passes of the same run call a finding. It does not change when lines move.
pub(crate) fn id_of(finding: &Finding) -> String {
    let text = format!("{}\0{}\0{}", finding.path, anchor(&finding.quote), finding.title);
    // The letter keeps a model from writing it as a number.
    format!("f{}", &blake3::hash(text.as_bytes()).to_hex()[..6])
}

impl<'a> Passes<'a> {
    pub(super) fn of(state: &'a RunState) -> Self {
        let (reported, filters) = (&state.info.findings_tasks, &state.info.review.filters);
        let mut tasks = HashMap::<&str, Vec<Reviewer>>::new();
        let mut passes = Self::default();
        for item in state.ordered_items() {
            let is_reported = reported.contains(&item.task);
            let is_pass = is_reported || filters.iter().any(|it| it.source == item.task);
            if !is_pass || item.parent.is_some() || item.position.1 == RETIRED {
                continue;
            }
            let reviewer = Reviewer::of(state, item);
            let Findings { findings, unplaced, duplicates, .. } = reviewer.output.clone();
            passes.duplicates.extend(duplicates);
            passes.unplaced.extend(unplaced);
            let report = |finding| Report { item: &item.id, finding, is_unchecked: false };
            passes.standing.extend(findings.into_iter().filter(|_| is_reported).map(report));
            tasks.entry(&item.task).or_default().push(reviewer);
        }
        filters.iter().for_each(|filter| passes.follow(filter, &tasks));

        let Self { standing, unplaced, .. } = &mut passes;
        let is_placed = |it: &Unplaced| {
            standing.iter().any(|own| own.finding.title == it.title && own.finding.path == it.path)
        };
        unplaced.retain(|it| !is_placed(it));
        unplaced.sort_by(|a, b| (&a.path, &a.title).cmp(&(&b.path, &b.title)));
        unplaced.dedup_by(|a, b| (&a.path, &a.title) == (&b.path, &b.title));
        passes
    }

    fn follow(&mut self, filter: &Filter, tasks: &HashMap<&str, Vec<Reviewer<'a>>>) {
        let items_of = |task: &str| tasks.get(task).map_or(&[][..], Vec::as_slice);
        let checkers = items_of(&filter.task);
        for (index, Reviewer { item, output, .. }) in items_of(&filter.source).iter().enumerate() {
            // A task that was never expanded has one item, under its plain name.
            let is_expanded = checkers.first().is_some_and(|it| it.item.id != filter.task);
            let checkers = match filter.is_per_item && is_expanded {
                true => checkers.get(index..=index).unwrap_or_default(),
                false => checkers,
            };
            for finding in output.findings.iter().cloned() {
                match verdict(&finding, checkers) {
                    Verdict::Passed => self.pass_on_identity(finding),
                    Verdict::Unchecked => {
                        self.standing.push(Report { item: &item.id, finding, is_unchecked: true })
                    }
                    Verdict::Refuted(reason) => self.refuted.push(Refuted { finding, reason }),
                }
            }
        }
    }

    /// A checker may forget to copy `same_as`.
    fn pass_on_identity(&mut self, Finding { same_as, path, title, .. }: Finding) {
        let Some(same_as) = same_as else { return };
        let all = self.standing.iter_mut().map(|it| &mut it.finding);
        for finding in all.filter(|it| it.path == path && it.title == title) {
            finding.same_as.get_or_insert_with(|| same_as.clone());
        }
    }
}

impl<'a> Reviewer<'a> {
    fn of(state: &'a RunState, item: &'a Item) -> Self {
        let Completion { summary, output, .. } = Completion::of(state, item);
        let output = output.filter(|_| item.status == Status::Succeeded).map(Findings::deserialize);
        let output = output.transpose().unwrap_or_else(|error| {
            // The worker has checked it, so the store must be damaged.
            tracing::warn!(item.id, %error, "stored findings are malformed");
            None
        });
        Self { item, summary, output: output.unwrap_or_default() }
    }
}

fn verdict(finding: &Finding, checkers: &[Reviewer<'_>]) -> Verdict {
    let outputs = || checkers.iter().map(|it| &it.output);
    let kept = || outputs().flat_map(|it| &it.findings);
    let id = id_of(finding);
    if kept().any(|it| it.path == finding.path && it.title == finding.title) {
        return Verdict::Passed;
    }
    if let Some(refutation) = outputs().flat_map(|it| &it.refuted).find(|it| it.id.trim() == id) {
        return Verdict::Refuted(refutation.reason.clone());
    }
    // The checker agreed with it, and then misquoted the code.
    let is_misquoted = outputs().flat_map(|it| &it.unplaced).any(|it| it.title == finding.title);
    // An id that is left over names no finding, so it may have been meant for this one.
    let is_mistyped = outputs().any(|it| !it.confirmed.is_empty());
    if is_misquoted || is_mistyped || checkers.iter().any(|it| is_undone(it.item)) {
        return Verdict::Unchecked;
    }
    let finished: Vec<_> =
        checkers.iter().filter(|it| it.item.status == Status::Succeeded).collect();
    match finished[..] {
        [] => Verdict::Passed,
        _ if kept().any(|it| it.overlaps(finding)) => Verdict::Passed,
        [Reviewer { summary: Some(summary), .. }] => Verdict::Refuted((*summary).to_owned()),
        _ => Verdict::Refuted("A later pass left it out, and gave no reason.".to_owned()),
    }
}
