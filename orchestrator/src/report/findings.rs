//! The words that every report uses for a review. They are plain text, and not yet escaped.

use std::fmt;

use orch_agents::finding::{Finding, Severity};
use orch_base::diff::{self, Side};
use orch_base::text::plural;
use orch_core::review::{Review, RunFinding, coverage};
use orch_core::state::RunState;
use orch_core::status::Status;
use orch_core::threads::Dismissal;

/// What a report is headed with.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Verdict {
    /// Of a run that is no review, or that did not succeed.
    Run(Status),
    /// So many findings are at least this severe.
    Blocked(usize, Severity),
    /// A review that `allow_failure` excuses still did not look at everything.
    Incomplete,
    Passed,
    /// There is no gate, and so many findings.
    Found(usize),
}

impl Verdict {
    pub(super) fn of(state: &RunState, review: &Review) -> Self {
        let (status, gate) = (state.status(), state.info.fail_on);
        match (gate, review.failing(gate)) {
            _ if state.info.findings_tasks.is_empty() || status != Status::Succeeded => {
                Self::Run(status)
            }
            (Some(least), failing @ 1..) => Self::Blocked(failing, least),
            _ if !coverage::is_complete(state) => Self::Incomplete,
            (Some(_), _) => Self::Passed,
            (None, _) => Self::Found(review.open.len()),
        }
    }

    /// The status whose colour it has.
    pub(super) fn tone(self) -> Status {
        match self {
            Self::Run(status) => status,
            Self::Blocked(..) => Status::Failed,
            Self::Incomplete | Self::Found(1..) => Status::Unfunded,
            Self::Passed | Self::Found(0) => Status::Succeeded,
        }
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Run(status) => status.fmt(f),
            Self::Blocked(count, least) => {
                write!(f, "failed, with {} at {least} or above", plural(count, "finding"))
            }
            Self::Incomplete => f.write_str("incomplete"),
            Self::Passed => f.write_str("passed"),
            Self::Found(0) => f.write_str("no findings"),
            Self::Found(count) => f.write_str(&plural(count, "finding")),
        }
    }
}

/// Such as "3 findings: 1 high, 2 low".
pub(super) fn tally(Review { open, .. }: &Review) -> String {
    let count = |severity| open.iter().filter(|it| it.finding.severity == severity).count();
    let counts =
        Severity::EVERY.into_iter().rev().map(|severity| (count(severity), severity.name()));
    match open.len() {
        0 => "No findings".to_owned(),
        all => format!("{}: {}", plural(all, "finding"), listed(counts)),
    }
}

/// Sentences to follow the [`tally`]: what has changed since the last push, and what is set aside.
pub(super) fn notes(review: &Review) -> Vec<String> {
    let count = |is: fn(&RunFinding) -> bool| review.open.iter().filter(|it| is(it)).count();
    let mut notes = Vec::new();
    if review.has_history || !review.fixed.is_empty() {
        let (new, fixed) = (count(|it| it.is_new), review.fixed.len());
        let open = review.open.len() - new;
        notes.push(format!("Since the last review: {new} new, {open} still open, {fixed} fixed."));
    }
    if let unchecked @ 1.. = count(|it| it.is_unchecked) {
        notes.push(format!("The second check of {} did not finish.", plural(unchecked, "finding")));
    }
    let aside = listed([
        (review.dismissed.len(), "dismissed"),
        (review.refuted.len(), "refuted"),
        (review.unplaced.len(), "with a quote that was not found"),
        (review.not_rechecked.len(), "from an earlier review and not checked again"),
        (review.minor, "below `min_severity`"),
    ]);
    notes.extend((!aside.is_empty()).then(|| format!("Not counted: {aside}.")));
    notes
}

/// A warning if the change dismisses findings about itself.
pub(super) fn added_markers(review: &Review) -> Option<String> {
    let dismissals = review.dismissed.iter().filter_map(|it| it.dismissal.as_ref());
    let count = dismissals.filter(|it| Dismissal::is_added(it)).count();
    (count > 0).then(|| {
        format!(
            "This change adds `orch:ignore` comments that dismiss {}.",
            plural(count, "finding")
        )
    })
}

fn listed<'a>(counts: impl IntoIterator<Item = (usize, &'a str)>) -> String {
    let counts = counts.into_iter().filter(|(count, _)| *count > 0);
    counts.map(|(count, what)| format!("{count} {what}")).collect::<Vec<_>>().join(", ")
}

/// Short labels for an open finding, such as "new" and "unchecked".
pub(super) fn remarks(review: &Review, it: &RunFinding) -> Vec<String> {
    let age = review.has_history.then_some(if it.is_new { "new" } else { "still open" });
    let lacks_reason = it.finding.ignore.as_ref().map(|_| "its `orch:ignore` needs a reason");
    let labels = [age, it.is_unchecked.then_some("unchecked"), lacks_reason].into_iter().flatten();
    let places = it.duplicates.iter().map(|other| format!("also at {}", other.place()));
    labels.map(str::to_owned).chain(places).collect()
}

/// A finding's title, for the formats that have no other place for its remarks.
pub(super) fn title_of(RunFinding { finding, is_unchecked, .. }: &RunFinding) -> String {
    let removed = if finding.side == Side::Old { "[removed code] " } else { "" };
    format!("{}{removed}{}", if *is_unchecked { "[unchecked] " } else { "" }, finding.title)
}

/// The first and last line to mark, for the formats that know only the file as it is now. Removed
/// lines are marked where they were.
pub(super) fn current_lines(it: &Finding) -> (u32, u32) {
    if it.side == Side::New {
        return (it.line.max(1), it.last_line().max(1));
    }
    let hunk = diff::hunks(it.hunk.as_deref().unwrap_or_default()).concat();
    let before = hunk.iter().take_while(|line| line.number(Side::Old) != Some(it.line));
    let line = before.filter_map(|line| line.number(Side::New)).last().unwrap_or(1);
    (line, line)
}

/// A finding that does not count, in one line.
#[derive(serde::Serialize)]
pub(super) struct Aside<'a> {
    pub(super) severity: Severity,
    pub(super) title: &'a str,
    pub(super) place: String,
    /// Why it does not count. It may be empty.
    pub(super) why: String,
}

/// The lists of findings that do not count, with their titles. None is empty.
pub(super) fn asides(review: &Review) -> Vec<(&'static str, Vec<Aside<'_>>)> {
    fn aside(it: &Finding, why: String) -> Aside<'_> {
        Aside { severity: it.severity, title: &it.title, place: it.place(), why }
    }
    fn earlier(list: &[RunFinding]) -> Vec<Aside<'_>> {
        let why =
            |it: &RunFinding| it.dismissal.as_ref().map(ToString::to_string).unwrap_or_default();
        list.iter().map(|it| aside(&it.finding, why(it))).collect()
    }
    let unplaced = review.unplaced.iter().map(|it| Aside {
        severity: it.severity,
        title: &it.title,
        place: it.path.clone(),
        why: it.body.clone(),
    });
    let refuted = review.refuted.iter().map(|it| aside(&it.finding, it.reason.clone()));
    let lists = [
        ("Dismissed", earlier(&review.dismissed)),
        ("Quote not found", unplaced.collect()),
        ("Not checked again", earlier(&review.not_rechecked)),
        ("Fixed", earlier(&review.fixed)),
        ("Refuted", refuted.collect()),
    ];
    lists.into_iter().filter(|(_, list)| !list.is_empty()).collect()
}
