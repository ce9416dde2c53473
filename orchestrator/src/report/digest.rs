//! The data that the report files show. Secrets are masked here, before any format escapes them.

use std::collections::BTreeMap;

use jiff::Timestamp;
use orch_agents::failure::Failure;
use orch_agents::finding::Severity;
use orch_agents::money::Ticks;
use orch_base::git::CommitId;
use orch_base::secrets::Masker;
use orch_base::text::plural;
use orch_core::completion::Completion;
use orch_core::nights::nights;
use orch_core::review::coverage::{is_complete, undone, unreviewed};
use orch_core::review::{Review, RunFinding};
use orch_core::state::{DiffBase, Item, LeftOut, Night, RunState};
use orch_core::status::{Exit, Status};
use orch_core::usage::Cost;
use orch_protocol::merge::MergeOutput;

use super::findings::{Verdict, title_of};

pub(crate) const SCRIPTED: &str =
    "Replies from a `script` provider are scripted, and nobody bills them.";

#[derive(Debug)]
pub(crate) struct Digest {
    pub(super) id: String,
    pub(super) name: String,
    pub(super) created: Timestamp,
    pub(super) base: CommitId,
    /// What the change was compared with, if anything.
    pub(super) against: Option<String>,
    pub(super) status: Status,
    /// `None` while it runs.
    pub(super) exit: Option<Exit>,
    /// What stopped the run as a whole.
    pub(super) cause: Option<String>,
    pub(crate) is_scripted: bool,
    pub(super) cost: Cost,
    pub(super) spending: String,
    /// Whether any task could have had findings.
    pub(super) is_review: bool,
    pub(super) fail_on: Option<Severity>,
    pub(crate) review: Review,
    pub(super) verdict: Verdict,
    pub(super) unreviewed: Vec<LeftOut>,
    /// Whether all the work was done, so that a finding that is absent was not found.
    pub(super) is_complete: bool,
    pub(super) nights: Vec<[String; 6]>,
    pub(super) items: Vec<Row>,
}

#[derive(Debug)]
pub(super) struct Row {
    pub(super) id: String,
    pub(super) task: String,
    pub(super) status: Status,
    pub(super) is_undone: bool,
    pub(super) is_cached: bool,
    pub(super) error: Option<Failure>,
    pub(super) summary: Option<String>,
    pub(super) duration_ms: u64,
    /// `None` if it made no request.
    pub(super) cost: Option<Cost>,
    pub(super) merged: Option<MergeOutput>,
    /// Whether its summary is the workflow's final answer.
    pub(super) is_last_word: bool,
}

impl Digest {
    pub(crate) fn of(state: &RunState, masker: &Masker) -> Self {
        Self::with_review(state, Review::of(state), masker)
    }

    pub(crate) fn with_review(state: &RunState, review: Review, masker: &Masker) -> Self {
        let (info, ending) = (&state.info, state.info.ending.as_ref());
        let mask = |text: &str| masker.mask(text).into_owned();
        let left_out = |it: LeftOut| LeftOut { path: mask(&it.path), reason: mask(&it.reason) };
        let (items, final_summary) =
            (state.ordered_items(), final_summary(state).map(|(id, _)| id));
        let undone = undone(state);
        let row =
            |item: &Item| Row::of(state, item, undone.contains(&*item.id), final_summary, masker);
        Self {
            id: info.id.clone(),
            name: mask(&info.name),
            created: info.created,
            base: info.base.clone(),
            against: against(state).map(|base| mask(&base)),
            status: state.status(),
            exit: ending.map(|ending| ending.exit),
            cause: ending.and_then(|it| it.cause.as_ref()).map(|cause| mask(&cause.message)),
            is_scripted: info.is_scripted,
            cost: state.usage.totals.cost(),
            spending: spending(state),
            is_review: !info.findings_tasks.is_empty(),
            fail_on: info.fail_on,
            verdict: Verdict::of(state, &review),
            review: review.masked(masker),
            unreviewed: unreviewed(state).into_iter().map(left_out).collect(),
            is_complete: is_complete(state),
            nights: night_rows(state),
            items: items.into_iter().map(row).collect(),
        }
    }

    pub(super) fn tally(&self) -> String {
        tally(self.items.iter().map(|item| (item.status, item.is_cached)))
    }

    /// One sentence for a run that is not complete.
    pub(super) fn shortfall(&self) -> Option<String> {
        let cause = self.cause.as_ref().map(|cause| format!(" Stopped: {cause}"));
        let sentence = format!("The run is incomplete: {}.", self.tally());
        (!self.is_complete).then(|| sentence + &cause.unwrap_or_default())
    }

    /// A finding's title, for the formats that show it apart from the rest of the report.
    pub(super) fn title_of(&self, found: &RunFinding) -> String {
        format!("{}{}", if self.is_scripted { "[scripted] " } else { "" }, title_of(found))
    }
}

impl Row {
    fn of(
        state: &RunState,
        item: &Item,
        is_undone: bool,
        final_summary: Option<&str>,
        masker: &Masker,
    ) -> Self {
        let it = Completion::of(state, item);
        let mask = |text: &str| masker.mask(text).into_owned();
        let mut merged = it.merged.cloned();
        for rejection in merged.iter_mut().flat_map(|merged| &mut merged.rejected) {
            (rejection.id, rejection.reason) = (mask(&rejection.id), mask(&rejection.reason));
        }
        Self {
            id: mask(it.id),
            task: item.task.clone(),
            status: it.status,
            is_undone,
            is_cached: it.cached,
            error: it.error.map(|error| Failure::new(error.kind, mask(&error.message))),
            summary: it.summary.map(mask),
            duration_ms: it.duration_ms,
            cost: it.cost(),
            merged,
            is_last_word: final_summary == Some(it.id),
        }
    }

    /// Why it did not succeed, or else what it did.
    pub(super) fn result(&self) -> &str {
        let error = self.error.as_ref().map(|error| error.message.as_str());
        error.or(self.summary.as_deref()).unwrap_or_default()
    }
}

/// Such as "origin/main (1a2b3c4d5e6f)", with the merge base.
pub(super) fn against(state: &RunState) -> Option<String> {
    let DiffBase { since, commit, .. } = state.info.diff_bases.values().next()?;
    let is_commit = since.len() >= 7 && commit.as_str().starts_with(since);
    Some(if is_commit {
        commit.short().to_owned()
    } else {
        format!("{since} ({})", commit.short())
    })
}

/// The id and summary of the workflow's last task, if that is a single agent that succeeded.
pub(super) fn final_summary(state: &RunState) -> Option<(&str, &str)> {
    let tasks = state.items.values().filter(|item| item.parent.is_none());
    let last = tasks.max_by_key(|item| item.position)?;
    let is_agent = last.id == last.task && last.uses_model && last.status == Status::Succeeded;
    let it = Completion::of(state, last);
    Some((it.id, it.summary.filter(|_| is_agent && it.merged.is_none())?))
}

/// Such as "3 succeeded (2 cached), 1 failed", from each item's status and whether it was cached.
pub(super) fn tally(items: impl Iterator<Item = (Status, bool)>) -> String {
    let mut counts = BTreeMap::<Status, (usize, usize)>::new();
    for (status, is_cached) in items {
        let (all, cached) = counts.entry(status).or_default();
        *all += 1;
        *cached += usize::from(is_cached);
    }
    let words = |(status, counts)| match counts {
        (all, 0) => format!("{all} {status}"),
        (all, cached) => format!("{all} {status} ({cached} cached)"),
    };
    let counts: Vec<_> = counts.into_iter().map(words).collect();
    if counts.is_empty() { "no items".to_owned() } else { counts.join(", ") }
}

pub(super) fn spending(state: &RunState) -> String {
    let totals = &state.usage.totals;
    let requests = plural(usize::try_from(totals.requests).unwrap_or(usize::MAX), "request");
    let caveats: String = totals.caveats().map(|caveat| format!("; {caveat}")).collect();
    format!("Spent {} on {requests}{caveats}.", spent_of_cap(state))
}

/// A cost for a table: always four decimal places, rounded up so that none shows as free.
pub(super) fn column_cost(cost: Cost) -> String {
    const TICKS_PER_STEP: u64 = 1_000_000;
    let amount = |ticks: Ticks| {
        let steps = ticks.get().div_ceil(TICKS_PER_STEP);
        format!("${}.{:04}", steps / 10_000, steps % 10_000)
    };
    match cost {
        Cost::Exact(cost) => amount(cost),
        Cost::Between(least, most) => format!("{} to {}", amount(least), amount(most)),
        Cost::AtLeast(Ticks::ZERO) => cost.to_string(),
        Cost::AtLeast(least) => format!("{} or more", amount(least)),
    }
}

/// At most `limit` bytes of `text`, ending in `…` if that is not all.
pub(crate) fn clipped(text: &str, limit: usize) -> String {
    match text.len() <= limit {
        true => text.to_owned(),
        false => format!("{}…", &text[..text.floor_char_boundary(limit - '…'.len_utf8())]),
    }
}

pub(crate) fn spent_of_cap(state: &RunState) -> String {
    let (totals, cap) = (&state.usage.totals, state.info.cap);
    let usd = cap.usd.map(|cap| format!(" of {cap}")).unwrap_or_default();
    let tokens = cap.tokens.map(|cap| format!(" and {} of {cap} tokens", totals.taken.tokens));
    format!("{}{usd}{}", totals.cost(), tokens.unwrap_or_default())
}

pub(super) const NIGHT_COLUMNS: [&str; 6] =
    ["Started (UTC)", "Base", "Done", "Failed", "Remaining", "Spent"];

/// Empty unless a fan-out has been worked on more than once, or under a nightly cap.
pub(super) fn night_rows(state: &RunState) -> Vec<[String; 6]> {
    let all = nights(state);
    let has_items = all.iter().any(|it| it.done + it.failed + it.remaining > 0);
    let row = |it: &Night| {
        let cost = column_cost(Cost::Exact(it.spent_usd_ticks));
        let [done, failed, remaining] =
            [it.done, it.failed, it.remaining].map(|count| count.to_string());
        let spent = if it.spent_is_exact { cost } else { format!("{cost} (not exact)") };
        [
            it.started.strftime("%F %R").to_string(),
            it.base.short().to_owned(),
            done,
            failed,
            remaining,
            spent,
        ]
    };
    all.iter()
        .filter(|_| has_items && (all.len() > 1 || state.info.nights.cap.is_some()))
        .map(row)
        .collect()
}
