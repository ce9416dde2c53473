//! The terminal summary of a run: a table of its items, what it cost, and what to do next.

use std::collections::BTreeMap;
use std::time::Duration;

use orch_agents::failure::FailureKind;
use orch_agents::finding::Severity;
use orch_base::text::plural;
use orch_core::causes::{Cause, causes};
use orch_core::completion::Completion;
use orch_core::review::Review;
use orch_core::review::coverage::unreviewed;
use orch_core::state::{Item, RunState};
use orch_core::usage::Cost;

use super::Forecast;
use super::digest::{
    NIGHT_COLUMNS, SCRIPTED, against, column_cost, final_summary, night_rows, spending, tally,
};
use super::findings::{self, Aside, Verdict};
use super::next_steps::next_steps;
use crate::terminal::{self, BAD, BOLD, DIM, WARY, headline, indented, sanitize, style_of, styled};

/// A task with more items than this shows only so many of each status.
const ROWS_PER_STATUS: usize = 12;
const FAILURES_IN_FULL: usize = 5;
const FINDINGS_IN_FULL: usize = 5;
/// The limit for findings, for a merge's branches and for its rejections.
const LONGEST_LIST: usize = 30;
const UNREVIEWED_SHOWN: usize = 8;

/// `git` is how the reader must call git to reach this run's repository.
pub(crate) fn summary(state: &RunState, git: &str) -> String {
    let completions = completions(state);
    let mut parts = vec![table(&completions)];
    let mut causes = causes(state);
    causes.retain(|cause| !has_rejected(&Completion::of(state, cause.items[0])));
    parts.extend(causes.iter().take(FAILURES_IN_FULL).map(cause));
    if let Some(rest) = causes.get(FAILURES_IN_FULL..).filter(|rest| !rest.is_empty()) {
        let items = plural(rest.iter().map(|it| it.items.len()).sum(), "more item");
        parts.push(styled(
            DIM,
            format!("{items} failed, for {}.", plural(rest.len(), "other cause")),
        ));
    }
    parts.extend(completions.iter().filter_map(merge));
    let review = Review::of(state);
    parts.extend(list_findings(&review));
    parts.extend(findings::asides(&review).into_iter().map(list_asides));
    let final_summary = final_summary(state);
    parts.extend(
        final_summary.map(|(id, text)| format!("{}:\n{}", styled(BOLD, id), indented(text))),
    );
    let nights = night_rows(state);
    parts.extend((!nights.is_empty()).then(|| terminal::table(NIGHT_COLUMNS, nights)));
    parts.push(closing(state, git));
    parts.join("\n\n")
}

fn cause(Cause { example, items }: &Cause<'_>) -> String {
    let first = styled(BOLD, sanitize(&items[0].id));
    let heading = match items.len() {
        1 => format!("{first} failed"),
        count => format!("{count} items failed like {first}"),
    };
    format!("{heading}:\n{}", indented(&example.message))
}

fn completions(state: &RunState) -> Vec<Completion<'_>> {
    state.ordered_items().into_iter().map(|item| Completion::of(state, item)).collect()
}

fn table(completions: &[Completion]) -> String {
    let (mut rows, mut costs) = (Vec::new(), Vec::new());
    for task in completions.chunk_by(|a, b| a.task == b.task) {
        let (mut shown, mut hidden) = (BTreeMap::<_, usize>::new(), BTreeMap::<_, usize>::new());
        let mut is_lead_shown = false;
        for it in task {
            let count = shown.entry((it.parent, it.status)).or_default();
            *count += 1;
            let is_shown = *count <= ROWS_PER_STATUS && (it.parent.is_none() || is_lead_shown);
            if it.parent.is_none() {
                is_lead_shown = is_shown;
            }
            if is_shown {
                rows.push(row(it));
                costs.push(it.cost());
            } else {
                *hidden.entry(it.status).or_default() += 1;
            }
        }
        for (status, count) in hidden {
            let more = styled(DIM, format!("{}[{count} more]", task[0].task));
            let status = styled(style_of(status), status);
            rows.push([more, status, String::new(), String::new(), String::new()]);
            costs.push(None);
        }
    }
    rows.iter_mut().zip(aligned(&costs)).for_each(|(row, cost)| row[2] = cost);
    terminal::table(["TASK", "STATUS", "COST", "FILES", "RESULT"], rows)
}

/// Leaves the cost cell empty, for [`aligned`] to fill.
fn row(it: &Completion) -> [String; 5] {
    let result = it.error.map(|error| error.message.as_str()).or(it.summary).unwrap_or_default();
    let files = (!it.changed_files.is_empty()).then(|| format!("{:5}", it.changed_files.len()));
    let notes: String = it.notes().iter().map(|note| format!("({note}) ")).collect();
    let result = headline(result, 56 - notes.len().min(30));
    [
        format!("{}{}", if it.parent.is_some() { "  " } else { "" }, headline(it.id, 60)),
        styled(style_of(it.status), it.status),
        String::new(),
        files.unwrap_or_default(),
        if notes.is_empty() { result } else { styled(DIM, notes) + &result },
    ]
}

/// A column of costs, aligned on the decimal point.
fn aligned(costs: &[Option<Cost>]) -> Vec<String> {
    let cells: Vec<_> = costs.iter().map(|it| it.map(column_cost).unwrap_or_default()).collect();
    let lead = |cell: &String| cell.find(' ').unwrap_or(cell.len());
    let width = cells.iter().map(lead).max().unwrap_or(0);
    cells.iter().map(|cell| " ".repeat(width - lead(cell)) + cell).collect()
}

/// The first `limit` of `lines`, and how many more there are.
fn shortened(lines: impl ExactSizeIterator<Item = String>, limit: usize) -> Vec<String> {
    let more = lines.len().saturating_sub(limit);
    let more = (more > 0).then(|| styled(DIM, format!("    and {more} more")));
    lines.take(limit).chain(more).collect()
}

fn has_rejected(it: &Completion) -> bool {
    let is_for_that = it.error.is_some_and(|error| error.kind == FailureKind::Merge);
    is_for_that && it.merged.is_some_and(|merged| !merged.rejected.is_empty())
}

fn merge(it: &Completion) -> Option<String> {
    let merged = it.merged.filter(|it| !it.branches.is_empty() || !it.rejected.is_empty())?;
    let branches = merged.branches.iter().map(|it| {
        let (branch, items) = (headline(&it.branch, 200), plural(it.merged.len(), "item"));
        format!("    merged {items} into {branch} ({})", it.commit.short())
    });
    let rejected = merged.rejected.iter().map(|it| {
        let (id, reason) = (headline(&it.id, 200), headline(&it.reason, 200));
        format!("    {} {id}: {reason}", styled(BAD, "rejected"))
    });
    let lines = [shortened(branches, LONGEST_LIST), shortened(rejected, LONGEST_LIST)].concat();
    Some(format!("{}:\n{}", styled(BOLD, sanitize(it.id)), lines.join("\n")))
}

fn list_findings(review: &Review) -> Option<String> {
    let entries = review.open.iter().enumerate().map(|(index, found)| {
        let it = &found.finding;
        let style = match it.severity {
            Severity::Low => DIM,
            Severity::Medium => WARY,
            Severity::High | Severity::Critical => BAD,
        };
        let (place, title) = (headline(&it.place(), 200), styled(BOLD, headline(&it.title, 160)));
        let mut line = format!("{}: {place}: {title}", styled(style, it.severity));
        for remark in findings::remarks(review, found) {
            line += &styled(DIM, format!(" ({})", headline(&remark, 200)));
        }
        match index < FINDINGS_IN_FULL && !it.body.trim().is_empty() {
            true => format!("{line}\n{}\n", indented(it.body.trim())),
            false => line,
        }
    });
    (!review.open.is_empty()).then(|| shortened(entries, LONGEST_LIST).join("\n").trim_end().into())
}

fn list_asides((heading, list): (&str, Vec<Aside<'_>>)) -> String {
    let entries = list.iter().map(|Aside { severity, title, place, why }| {
        let line = format!("    {severity}: {}: {}", headline(place, 200), headline(title, 160));
        match headline(why, 200) {
            why if why.is_empty() => line,
            why => format!("{line}\n        {}", styled(DIM, why)),
        }
    });
    format!("{}:\n{}", styled(BOLD, heading), shortened(entries, LONGEST_LIST).join("\n"))
}

/// What the run found, and what it did not look at.
fn verdict(state: &RunState, review: &Review) -> Vec<String> {
    let is_review = !state.info.findings_tasks.is_empty();
    let against = against(state).map(|base| format!(", against {}", headline(&base, 120)));
    let tally = format!("{}{}.", findings::tally(review), against.unwrap_or_default());
    let mut lines = Vec::from_iter(is_review.then_some(tally));
    lines.extend(findings::notes(review));
    lines.extend(findings::added_markers(review).map(|warning| styled(WARY, warning)));
    let unreviewed = unreviewed(state);
    if !unreviewed.is_empty() {
        lines.push(styled(WARY, if is_review { "Not reviewed:" } else { "Left out:" }));
        let files = (unreviewed.iter())
            .map(|it| format!("    {}: {}", headline(&it.path, 200), headline(&it.reason, 200)));
        lines.extend(shortened(files, UNREVIEWED_SHOWN));
    }
    lines
}

/// The run's status and cost, and the commands to run next.
pub(crate) fn closing(state: &RunState, git: &str) -> String {
    let (completions, review) = (completions(state), Review::of(state));
    let counts = tally(completions.iter().map(|it| (it.status, it.cached)));
    let ending = match Verdict::of(state, &review) {
        // The next line counts the findings.
        Verdict::Found(_) => Verdict::Run(state.status()),
        verdict => verdict,
    };
    let ending = styled(style_of(ending.tone()).bold(), ending);
    let mut lines = vec![format!("Run {} {ending}: {counts}.", state.info.id)];
    if let Some(cause) = state.info.ending.as_ref().and_then(|ending| ending.cause.as_ref()) {
        lines.push(format!("Stopped: {}", sanitize(&cause.message)));
    }
    lines.extend(verdict(state, &review));

    lines.push(spending(state));
    if state.usage.by_model.len() > 1 {
        let shares = state.usage.by_model.iter();
        let (models, costs): (Vec<_>, Vec<_>) =
            shares.map(|(model, totals)| (model.to_string(), Some(totals.cost()))).unzip();
        let width = models.iter().map(|model| model.chars().count()).max().unwrap_or(0);
        let shares = models.iter().zip(aligned(&costs));
        lines.extend(shares.map(|(model, cost)| format!("    {model:width$}  {cost}")));
    }
    lines.extend(state.info.is_scripted.then(|| SCRIPTED.to_owned()));
    let forecast = Forecast::of(state);
    if let Some(forecast) = &forecast {
        lines.push(format!("Forecast for the whole run: {forecast}."));
    }

    let mut steps = next_steps(state, &completions, forecast.as_ref(), git);
    if !review.open.is_empty() {
        let id = &state.info.id;
        steps.push((format!("orch report {id} --html report.html"), "see findings in their code"));
        steps.push((format!("orch publish {id}"), "post them to the pull or merge request"));
    }
    let width = steps.iter().map(|(command, _)| command.chars().count()).max().unwrap_or(0).min(64);
    lines.extend((!steps.is_empty()).then(|| "\nNext:".to_owned()));
    for (command, why) in steps {
        lines.push(format!("  {command:width$}  {}", styled(DIM, format!("# {why}"))));
    }
    lines.join("\n")
}

/// The heading of one item's transcript.
pub(crate) fn task_details(state: &RunState, item: &Item) -> String {
    let it = Completion::of(state, item);
    let mut lines = vec![format!(
        "{} {}",
        styled(BOLD, sanitize(it.id)),
        styled(style_of(it.status), it.status)
    )];
    let mut field = |name: &str, text: String| {
        lines.push(format!("{} {text}", styled(DIM, format!("{name:8}"))))
    };
    if !it.notes().is_empty() {
        field("notes", it.notes().join(", "));
    }
    if let Some(model) = it.model {
        let Completion { turns, tool_calls, denials, .. } = it;
        field("model", model.to_string());
        field("work", format!("{turns} turns, {tool_calls} tool calls, {denials} denied"));
        field("cost", it.usage.totals.cost().to_string());
    }
    field("time", terminal::duration(Duration::from_millis(it.duration_ms)));
    if let Some(branch) = it.branch {
        field("branch", branch.to_owned());
        field("changed", sanitize(&it.changed_files.join(", ")));
    }
    if let Some(output) = it.output {
        field("output", sanitize(&output.to_string()));
    }
    if let Some(error) = it.error {
        field("error", sanitize(&error.message));
    }
    lines.join("\n")
}
