//! Sums up the trials of each variant, and shows them as JSON or as a table.

use std::time::Duration;

use orch_agents::money::Ticks;
use orch_base::text::plural;
use orch_core::status::Status;
use serde::Serialize;

use super::statistics::{Estimate, Proportion, mean};
use super::suite::Suite;
use super::trial::{Outcome, Score};
use crate::report::SCRIPTED;
use crate::terminal::{self, DIM, WARY, headline, styled};

const TICKS_PER_USD: f64 = 1e10;

/// Keys are public: add, never rename.
#[derive(Serialize)]
pub(crate) struct Results {
    version: u32,
    /// How many cases every variant has finished. Only those are summed up.
    pub(super) cases: usize,
    pub(super) cases_left: usize,
    pub(super) judged: bool,
    pub(super) scripted: bool,
    limit_usd_ticks: Ticks,
    /// The judge's requests included. An upper bound, if it is not exact.
    spent_usd_ticks: Ticks,
    spent_is_exact: bool,
    pub(super) variants: Vec<Summary>,
    trials: Vec<Score>,
}

#[derive(Serialize)]
pub(super) struct Summary {
    pub(super) name: String,
    pub(super) precision: Option<Proportion>,
    pub(super) recall: Option<Proportion>,
    pub(super) pass_rate: Option<Proportion>,
    /// The mean for one case, as is `seconds`.
    pub(super) cost_usd: Option<Estimate>,
    cost_is_exact: bool,
    seconds: Option<Estimate>,
    /// Runs that did not succeed. They are scored by what they gave.
    failed_runs: usize,
}

impl Results {
    pub(super) fn of(
        suite: &Suite,
        trials: Vec<Score>,
        cap: Ticks,
        (spent, is_exact): (Ticks, bool),
    ) -> Self {
        let trials_per_case = suite.variants.len() * suite.repeats as usize;
        let by_case = suite
            .cases
            .iter()
            .map(|case| Vec::from_iter(trials.iter().filter(|it| it.case == case.name)));
        let finished: Vec<_> = by_case.filter(|scores| scores.len() == trials_per_case).collect();
        Self {
            version: 1,
            cases: finished.len(),
            cases_left: suite.cases.len() - finished.len(),
            judged: suite.judge.is_some(),
            scripted: trials.iter().any(|it| it.scripted),
            limit_usd_ticks: cap,
            spent_usd_ticks: spent,
            spent_is_exact: is_exact,
            variants: suite
                .variants
                .keys()
                .map(|name| Summary::of(name, &finished, suite.repeats))
                .collect(),
            trials,
        }
    }

    pub(crate) fn is_complete(&self) -> bool {
        self.cases_left == 0
    }

    pub(crate) fn table(&self) -> String {
        let header = [
            "VARIANT",
            "PRECISION",
            "RECALL",
            "PASSED",
            "COST A CASE",
            "TIME A CASE",
            "FAILED RUNS",
        ];
        let mut lines = vec![
            terminal::table(header, self.variants.iter().map(Summary::row).collect()),
            String::new(),
        ];
        let method = if self.judged { "by place and by the judge" } else { "by place alone" };
        lines.push(styled(
            DIM,
            format!(
                "On {}, with findings matched {method}. Ranges are 95% intervals.\n\
             A finding that matches no known defect lowers precision, though it may be true.",
                plural(self.cases, "case")
            ),
        ));
        if !self.is_complete() {
            let left = plural(self.cases_left, "case");
            lines.push(styled(
                WARY,
                format!("Not finished by every variant, and so left out: {left}."),
            ));
        }
        let bound = if self.spent_is_exact { "" } else { "at most " };
        lines.push(format!("Spent {bound}{} of {}.", self.spent_usd_ticks, self.limit_usd_ticks));
        lines.extend(self.scripted.then(|| SCRIPTED.to_owned()));
        lines.join("\n")
    }
}

impl Summary {
    fn of(name: &str, cases: &[Vec<&Score>], repeats: u32) -> Self {
        let cases = cases
            .iter()
            .map(|scores| Vec::from_iter(scores.iter().copied().filter(|it| it.variant == name)));
        let cases: Vec<_> = cases.collect();
        let [mut known, mut reported, mut matched, mut commands, mut passes] = [0; 5];
        for score in cases.iter().flatten() {
            match &score.outcome {
                Outcome::Review { defects, findings } => {
                    known += defects;
                    reported += findings.len();
                    matched += findings.iter().filter(|it| it.defect.is_some()).count();
                }
                Outcome::Command { passed, .. } => {
                    (commands, passes) = (commands + 1, passes + usize::from(*passed))
                }
            }
        }
        let per_case = |measure: fn(&Score) -> f64| {
            let of_case = |scores: &Vec<&Score>| {
                scores.iter().map(|it| measure(it)).sum::<f64>() / f64::from(repeats)
            };
            mean(&Vec::from_iter(cases.iter().map(of_case)))
        };
        Self {
            name: name.to_owned(),
            precision: Proportion::new(matched, reported, repeats),
            recall: Proportion::new(matched, known, repeats),
            pass_rate: Proportion::new(passes, commands, repeats),
            cost_usd: per_case(|it| it.cost_usd_ticks.get() as f64 / TICKS_PER_USD),
            cost_is_exact: cases.iter().flatten().all(|it| it.cost_is_exact),
            seconds: per_case(|it| it.duration_ms as f64 / 1000.0),
            failed_runs: cases.iter().flatten().filter(|it| it.status != Status::Succeeded).count(),
        }
    }

    fn row(&self) -> [String; 7] {
        let cell = |estimate: Option<Estimate>, show: &dyn Fn(f64) -> String| match estimate {
            None => "-".to_owned(),
            Some(Estimate { value, interval }) => {
                let range = interval
                    .map(|[low, high]| styled(DIM, format!(" ({} to {})", show(low), show(high))));
                show(value) + &range.unwrap_or_default()
            }
        };
        let share = |it: Option<Proportion>| {
            let counts = it.map(|it| format!("{}/{} = ", it.count, it.of)).unwrap_or_default();
            counts + &cell(it.map(|it| it.estimate), &|share| format!("{:.0}%", share * 100.0))
        };
        let bound = if self.cost_is_exact { "" } else { "at most " };
        [
            headline(&self.name, 40),
            share(self.precision),
            share(self.recall),
            share(self.pass_rate),
            format!("{bound}{}", cell(self.cost_usd, &dollars)),
            cell(self.seconds, &|seconds| terminal::duration(Duration::from_secs_f64(seconds))),
            self.failed_runs.to_string(),
        ]
    }
}

pub(super) fn dollars(amount: f64) -> String {
    format!("${amount:.*}", if amount < 0.1 && amount > 0.0 { 3 } else { 2 })
}
