//! A run's findings as people are shown them: checked, merged, and compared with the last push.
//!
//! All of it is computed from the run's state, so the exit code and every report agree.

pub(crate) mod background;
pub mod coverage;
mod duplicates;
mod identity;
mod likeness;
mod passes;

use std::cmp::Reverse;
use std::collections::HashSet;

use orch_agents::finding::{Finding, Severity, Unplaced};
use orch_base::secrets::Masker;
use serde::{Serialize, Serializer};

use self::passes::Passes;
pub use self::passes::Refuted;
pub(crate) use self::passes::id_of;
use crate::state::RunState;
use crate::threads::{Dismissal, Threads, Tracked};

/// Each list has the most severe first.
#[derive(Clone, Debug, Default)]
pub struct Review {
    /// Those that can fail the gate.
    pub open: Vec<RunFinding>,
    pub dismissed: Vec<RunFinding>,
    pub refuted: Vec<Refuted>,
    pub unplaced: Vec<Unplaced>,
    /// Of earlier pushes, and no longer reported.
    pub fixed: Vec<RunFinding>,
    /// Of earlier pushes, and about code that this run did not get to.
    pub not_rechecked: Vec<RunFinding>,
    /// How many `min_severity` leaves out.
    pub minor: usize,
    /// Whether an earlier push had findings.
    pub has_history: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct RunFinding {
    #[serde(flatten)]
    pub finding: Finding,
    /// Unique in the run, and the same as long as the finding lasts.
    pub fingerprint: String,
    /// The ids of the items that reported it.
    pub tasks: Vec<String>,
    /// Reports of the same fault from other places.
    #[serde(rename = "also_at", serialize_with = "places")]
    pub duplicates: Vec<Finding>,
    /// Whether the pass that should have checked it did not finish.
    #[serde(rename = "unchecked")]
    pub is_unchecked: bool,
    #[serde(rename = "new")]
    pub is_new: bool,
    pub dismissal: Option<Dismissal>,
    /// The commit at which it was first reported.
    #[serde(skip)]
    pub found_at: String,
}

impl Review {
    pub fn of(state: &RunState) -> Self {
        Self::after(state, &state.info.review.threads)
    }

    /// With `threads` in place of what the run knew of earlier pushes.
    pub fn after(state: &RunState, threads: &Threads) -> Self {
        if state.info.findings_tasks.is_empty() {
            return Self::default();
        }
        let Passes { standing, duplicates, mut refuted, mut unplaced } = Passes::of(state);
        let least = state.info.review.min_severity;
        let (mut found, minor): (Vec<_>, Vec<_>) = (duplicates::merged(standing, &duplicates)
            .into_iter())
        .partition(|it| it.finding.severity >= least);
        let bare =
            |it: &Refuted| RunFinding { finding: it.finding.clone(), ..RunFinding::default() };
        let mut not_shown: Vec<_> = minor.iter().cloned().chain(refuted.iter().map(bare)).collect();
        refuted.retain(|it| it.finding.severity >= least);
        unplaced.retain(|it| it.severity >= least);

        let commit = state.info.base.short();
        let is_current = |it: &&Tracked| it.fixed_at.as_ref().is_none_or(|at| at == commit);
        let earlier: Vec<_> = threads.findings.iter().filter(is_current).collect();
        let has_history = earlier.iter().any(|it| it.found_at != commit);
        let files = changed_files(state);
        let mut absent = identity::assign(&mut found, &earlier, threads, &files, commit);
        // What is now refuted or too minor was not fixed.
        let gone = identity::assign(&mut not_shown, &absent, threads, &files, commit);
        absent.retain(|it| gone.contains(it) || threads.dismissals.contains_key(&it.fingerprint));
        for it in &mut found {
            let marker = it.reports().find_map(|it| Dismissal::of_marker(it.ignore.as_ref()?));
            it.dismissal = marker.or_else(|| threads.dismissals.get(&it.fingerprint).cloned());
            it.is_new = it.found_at == commit;
        }
        let (dismissed, open) = found.into_iter().partition(|it| it.dismissal.is_some());
        let mut review = Self {
            open,
            dismissed,
            refuted,
            unplaced,
            minor: minor.len(),
            has_history,
            ..Self::default()
        };
        review.add_absent(absent, state, threads);

        for list in
            [&mut review.open, &mut review.dismissed, &mut review.fixed, &mut review.not_rechecked]
        {
            list.sort_by_key(|it| Reverse(it.finding.severity));
        }
        review.refuted.sort_by_key(|it| Reverse(it.finding.severity));
        review.unplaced.sort_by_key(|it| Reverse(it.severity));
        review
    }

    /// Only a review that looked again can say that a finding is fixed. A dismissal is kept, since
    /// a later reviewer may report the same again.
    fn add_absent(&mut self, absent: Vec<&Tracked>, state: &RunState, threads: &Threads) {
        let is_complete = coverage::is_complete(state);
        let left_out = state.info.left_out.values().flatten().map(|it| &it.path);
        let in_doubt: HashSet<_> =
            left_out.chain(self.unplaced.iter().map(|it| &it.path)).collect();
        for earlier in absent {
            let dismissal = threads.dismissals.get(&earlier.fingerprint).cloned();
            let list = match dismissal {
                Some(_) => &mut self.dismissed,
                None if is_complete && !in_doubt.contains(&earlier.path) => &mut self.fixed,
                None => &mut self.not_rechecked,
            };
            list.push(RunFinding {
                finding: earlier.finding(),
                fingerprint: earlier.fingerprint.clone(),
                found_at: earlier.found_at.clone(),
                dismissal,
                ..RunFinding::default()
            });
        }
    }

    /// How many findings fail a gate of this severity.
    pub fn failing(&self, gate: Option<Severity>) -> usize {
        let fails = |it: &&RunFinding| gate.is_some_and(|least| it.finding.severity >= least);
        self.open.iter().filter(fails).count()
    }

    /// What the review of the next push needs to know, with the most needed first.
    pub fn tracked(&self, state: &RunState) -> Vec<Tracked> {
        let track = |it: &RunFinding, fixed_at| {
            Tracked::of(&it.finding, it.fingerprint.clone(), it.found_at.clone(), fixed_at)
        };
        let lasting = self.dismissed.iter().chain(&self.open).chain(&self.not_rechecked);
        let fixed = self.fixed.iter().map(|it| track(it, Some(state.info.base.short().to_owned())));
        lasting.map(|it| track(it, None)).chain(fixed).collect()
    }

    pub fn masked(mut self, masker: &Masker) -> Self {
        let mask = |text: &mut String| *text = masker.mask(text).into_owned();
        let mask_finding = |it: &mut Finding| {
            let reason = it.ignore.as_mut().map(|ignore| &mut ignore.reason);
            let optional = [it.suggestion.as_mut(), it.hunk.as_mut(), reason].into_iter().flatten();
            [&mut it.path, &mut it.quote, &mut it.title, &mut it.body]
                .into_iter()
                .chain(optional)
                .for_each(mask);
            // Applied with a mask in it, a suggestion would destroy the code that it replaces.
            it.suggestion.take_if(|text| Masker::holds_mask(text));
        };
        let lists = [&mut self.open, &mut self.dismissed, &mut self.fixed, &mut self.not_rechecked];
        for it in lists.into_iter().flatten() {
            it.duplicates.iter_mut().chain([&mut it.finding]).for_each(mask_finding);
            it.tasks
                .iter_mut()
                .chain(it.dismissal.as_mut().and_then(Dismissal::reason_mut))
                .for_each(mask);
        }
        for Refuted { finding, reason } in &mut self.refuted {
            mask_finding(finding);
            mask(reason);
        }
        for Unplaced { path, title, body, reason, .. } in &mut self.unplaced {
            [path, title, body, reason].into_iter().for_each(mask);
        }
        self
    }
}

impl RunFinding {
    /// Itself, then its duplicates.
    pub fn reports(&self) -> impl Iterator<Item = &Finding> {
        [&self.finding].into_iter().chain(&self.duplicates)
    }
}

/// The files of the run's items, without those that the change deletes.
fn changed_files(state: &RunState) -> HashSet<&str> {
    let mut files = HashSet::new();
    for value in state.items.values().filter_map(|item| item.value.as_ref()) {
        let paths =
            |key: &str| value[key].as_array().into_iter().flatten().filter_map(|it| it.as_str());
        let deleted: HashSet<_> = paths("deleted").collect();
        files.extend(paths("files").filter(|path| !deleted.contains(path)));
    }
    files
}

fn places<S: Serializer>(findings: &[Finding], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(findings.iter().map(Finding::place))
}
