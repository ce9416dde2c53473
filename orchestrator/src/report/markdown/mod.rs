//! Markdown for GitHub and GitLab: escaping of untrusted text, and a run's summary.

mod escape;

use std::fmt::Write;

use orch_base::text::plural;
use orch_core::review::{Review, RunFinding};
use orch_core::state::LeftOut;
use orch_core::status::Status;

pub(crate) use self::escape::{code, code_block, prose, text};
use super::digest::{Digest, NIGHT_COLUMNS, Row, SCRIPTED, clipped, column_cost};
use super::findings::{self, Aside};
use crate::terminal::headline;

/// Kept free for each section's heading and its count of what did not fit.
const RESERVE: usize = 2_000;
/// The limit for one body, quote, suggestion or summary.
const LONGEST_TEXT: usize = 8_000;

/// The run in at most `limit` bytes, from 4,000 up. All findings are counted, and those in
/// `listed` are written out. What does not fit is counted too.
pub(crate) fn page(run: &Digest, listed: &[RunFinding], limit: usize) -> String {
    let mut page = Page { text: opening(run), limit: limit.saturating_sub(RESERVE) };
    for item in run.items.iter().filter(|item| item.is_last_word) {
        let words = prose(&clipped(item.result(), LONGEST_TEXT));
        page.list(4, [format!("\n{words}\n")].into_iter(), "summary");
    }
    // Findings get half of the room, so that they cannot crowd out what was not reviewed.
    let asides = findings::asides(&run.review);
    let share =
        if run.unreviewed.is_empty() && run.is_complete && asides.is_empty() { 1 } else { 2 };
    if !listed.is_empty() {
        page.text += "\n### Findings\n";
        page.list(share, listed.iter().map(|it| finding(&run.review, it)), "finding");
    }
    for (title, list) in asides {
        page.fold(&format!("{title} ({})", list.len()));
        page.list(3, list.iter().map(aside), "finding");
        page.text += "\n</details>\n";
    }
    if !run.unreviewed.is_empty() {
        let title = if run.is_review { "Not reviewed" } else { "Left out" };
        page.fold(&format!("{title} ({})", run.unreviewed.len()));
        let row = |it: &LeftOut| format!("- {}: {}\n", code(&it.path), text(&it.reason));
        page.list(2, run.unreviewed.iter().map(row), "file");
        page.text += "\n</details>\n";
    }
    if !run.nights.is_empty() {
        page.text += &format!(
            "\n### Progress\n\n| {} |\n|---|---|--:|--:|--:|--:|\n",
            NIGHT_COLUMNS.join(" | ")
        );
        page.list(
            4,
            run.nights.iter().map(|row| format!("| {} |\n", row.join(" | ").replace('$', "\\$"))),
            "night",
        );
    }
    let merges: Vec<_> = run.items.iter().flat_map(merge).collect();
    if !merges.is_empty() {
        page.text += "\n### Merges\n\n";
        page.list(2, merges.into_iter(), "line");
    }
    if !run.items.is_empty() {
        let mut items: Vec<_> = run.items.iter().collect();
        items.sort_by_key(|item| item.status == Status::Succeeded);
        page.fold(&format!("Tasks ({})", items.len()));
        page.text += "| Task | Status | Cost | Result |\n|---|---|--:|---|\n";
        page.list(1, items.into_iter().map(task), "task");
        page.text += "\n</details>\n";
    }
    page.text
}

/// The start of a [`page`]: the verdict and the spending.
pub(crate) fn opening(run: &Digest) -> String {
    let (name, id, base) = (text(&headline(&run.name, 60)), code(&run.id), code(run.base.short()));
    let mut blocks = vec![format!("## orch {name}: {}", run.verdict)];
    blocks.extend(run.is_scripted.then(|| format!("> **Scripted.** {SCRIPTED}")));
    let warnings = run.shortfall().into_iter().chain(findings::added_markers(&run.review));
    blocks.extend(warnings.map(|it| format!("> **Warning.** {}", text(&clipped(&it, 250)))));
    if run.is_review {
        let mut sentences = vec![format!("**{}.**", findings::tally(&run.review))];
        sentences.extend(findings::notes(&run.review));
        if !run.unreviewed.is_empty() {
            sentences.push(format!("Not reviewed: {}.", run.unreviewed.len()));
        }
        blocks.push(sentences.join(" "));
    }
    let against = run.against.as_ref().map(|it| format!(" against {}", code(&headline(it, 120))));
    // Two dollar signs in a line would be set as a formula.
    let (against, spending) = (against.unwrap_or_default(), run.spending.replace('$', "\\$"));
    blocks.push(format!("Run {id} on {base}{against}: {}. {spending}", run.tally()));
    blocks.join("\n\n") + "\n"
}

fn finding(review: &Review, found: &RunFinding) -> String {
    let it = &found.finding;
    let block = |info, code: &str| code_block(info, &clipped(code, LONGEST_TEXT));
    let mut blocks = vec![
        format!("#### {}: {}", it.severity, text(&headline(&it.title, 200))),
        place_and_remarks(review, found),
    ];
    match &it.hunk {
        Some(hunk) => blocks.push(block("diff", hunk)),
        None => blocks.extend((!it.is_whole_file()).then(|| block("", &it.quote))),
    }
    blocks.push(prose(&clipped(&it.body, LONGEST_TEXT)));
    blocks.extend(it.suggestion.as_deref().map(|it| format!("Suggested:\n\n{}", block("", it))));
    format!("\n{}\n", blocks.join("\n\n"))
}

pub(crate) fn place_and_remarks(review: &Review, found: &RunFinding) -> String {
    let remarks = findings::remarks(review, found).into_iter().map(|it| text(&headline(&it, 200)));
    [code(&found.finding.place())].into_iter().chain(remarks).collect::<Vec<_>>().join(", ")
}

fn aside(Aside { severity, title, place, why }: &Aside<'_>) -> String {
    let why = if why.trim().is_empty() {
        String::new()
    } else {
        format!("<br>{}", text(&clipped(why, 600)))
    };
    format!("- **{severity}:** {} ({}){why}\n", text(&headline(title, 200)), code(place))
}

fn merge(item: &Row) -> Vec<String> {
    let Some(merged) = &item.merged else { return Vec::new() };
    let branches = (merged.branches.iter())
        .map(|it| format!("- {} has {}\n", code(&it.branch), plural(it.merged.len(), "item")));
    let rejected = (merged.rejected.iter())
        .map(|it| format!("- Rejected {}: {}\n", code(&it.id), text(&headline(&it.reason, 200))));
    branches.chain(rejected).collect()
}

fn task(item: &Row) -> String {
    let cached = if item.is_cached { " (cached)" } else { "" };
    let cost = item.cost.map(|cost| column_cost(cost).replace('$', "\\$")).unwrap_or_default();
    let (id, result) = (code(&headline(&item.id, 120)), text(&headline(item.result(), 160)));
    format!("| {id} | {}{cached} | {cost} | {result} |\n", item.status)
}

/// Grows by whole entries, so that no cut can leave a code block open.
pub(crate) struct Page {
    pub(crate) text: String,
    pub(crate) limit: usize,
}

impl Page {
    pub(crate) fn fold(&mut self, title: &str) {
        let _ = write!(self.text, "\n<details><summary>{title}</summary>\n\n");
    }

    /// Adds the entries that fit in one `share`th of the room that is left.
    pub(crate) fn list(
        &mut self,
        share: usize,
        entries: impl ExactSizeIterator<Item = String>,
        noun: &str,
    ) {
        let mut room = self.limit.saturating_sub(self.text.len()) / share;
        let mut left = entries.len();
        for entry in entries {
            let Some(rest) = room.checked_sub(entry.len()) else { break };
            self.text += &entry;
            (room, left) = (rest, left - 1);
        }
        if left > 0 {
            let more = plural(left, &format!("more {noun}"));
            let _ = write!(self.text, "\n_No room here for {more}; `orch report` has all._\n");
        }
    }
}
