//! The texts that are posted. Text from a model or a repository is escaped in all of them.

use std::borrow::Cow;
use std::collections::HashSet;
use std::sync::LazyLock;

use orch_base::git::CommitId;
use orch_base::script::readable;
use orch_base::text::plural;
use orch_core::review::coverage::is_undone;
use orch_core::review::{Review, RunFinding};
use orch_core::state::{LeftOut, Session};
use orch_core::status::Exit;
use orch_protocol::merge::{MergeOutput, MergedBranch};
use regex::Regex;

use super::{Run, marker};
use crate::report::markdown::{self, Page, code, code_block, prose, text};
use crate::report::{Digest, clipped};
use crate::terminal::{headline, sanitize};

// In bytes. GitHub takes 65,536 characters, and GitLab more.
const SUMMARY: usize = 32_000;
const INDEX: usize = 8_000;
const RECORD: usize = 24_000;
const DESCRIPTION: usize = 48_000;
/// Escaping can make a text seven times as long.
const BODY: usize = 5_000;
const SUGGESTION: usize = 8_000;
const MOST_PLACES: usize = 5;

/// An invisible character. Inside a command or a mention, it keeps the forge from acting on it.
const JOINER: char = '\u{2060}';

/// A line such as `/merge`. Bots, and older versions of GitLab, obey it even in a code block.
static COMMAND: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?m)^(/[A-Za-z][A-Za-z0-9_-]*(?:[ \t]|$))").expect("the pattern is fixed")
});

fn without_commands(markdown: &str) -> Cow<'_, str> {
    COMMAND.replace_all(markdown, format!("{JOINER}$1"))
}

/// `found` is masked. `fence` opens a suggestion for exactly its lines, if there can be one.
pub(super) fn comment(found: &RunFinding, fence: Option<&str>, is_scripted: bool) -> String {
    let it = &found.finding;
    let mut blocks = vec![
        marker::finding(&found.fingerprint),
        format!("**{}:** {}", it.severity, text(&headline(&it.title, 200))),
        prose(&clipped(&it.body, BODY)),
    ];
    let others =
        found.duplicates.iter().take(MOST_PLACES).map(|it| code(&clipped(&it.place(), 200)));
    let others = others.collect::<Vec<_>>().join(", ");
    blocks.extend((!others.is_empty()).then(|| format!("The same fault shows at {others}.")));
    let remarks = [
        (it.is_whole_file(), "_This is about the whole file._"),
        (found.is_unchecked, "_Unchecked: the second check of this finding did not finish._"),
    ];
    blocks
        .extend(remarks.iter().filter(|(applies, _)| *applies).map(|(_, text)| (*text).to_owned()));
    blocks.extend(it.suggestion.as_deref().map(|new| match fence.filter(|_| survives(new)) {
        Some(fence) => code_block(fence, new),
        None => format!("Suggested:\n\n{}", code_block("", &clipped(new, SUGGESTION))),
    }));
    blocks.extend(is_scripted.then(|| "_Scripted: this came from a file, not a model._".into()));
    without_commands(&blocks.join("\n\n")).into_owned()
}

/// Whether `code` is posted unchanged, so that applying it gives what was meant.
fn survives(code: &str) -> bool {
    let code = code.replace("\r\n", "\n");
    code.len() <= SUGGESTION && !COMMAND.is_match(&code) && code_block("", &code).contains(&code)
}

pub(super) fn review_heading(run: &Run, comments: usize) -> String {
    let (name, findings) = (name(run), plural(comments, "new finding"));
    format!("orch {}: {findings}. Its summary comment has the whole result.", text(&name))
}

/// The comment that orch posted as `said`, once its finding is gone.
pub(super) fn fixed(fingerprint: &str, said: &str, commit: &CommitId) -> String {
    let (marker, commit) = (marker::fixed(fingerprint), code(commit.short()));
    let said = said.split_once('\n').map_or("", |(_, rest)| rest.trim());
    format!("{marker}\n\n**Fixed.** The review of {commit} no longer reports this.\n\n{said}")
}

pub(super) fn record(run: &Run, digest: &Digest) -> String {
    let workflow = run.masker.mask(&run.state.info.name).into_owned();
    marker::Record { workflow, findings: digest.review.tracked(&run.state) }.line(RECORD)
}

/// The findings whose fingerprints are `posted` are only named. `moved_to` is the request's head,
/// if the run saw another commit.
pub(super) fn summary(
    run: &Run,
    digest: &Digest,
    posted: &HashSet<String>,
    moved_to: Option<&CommitId>,
) -> String {
    let review = &digest.review;
    let (inline, listed): (Vec<_>, Vec<_>) =
        review.open.iter().cloned().partition(|it| posted.contains(&it.fingerprint));
    let mut page = Page { text: String::new(), limit: 0 };
    if let Some(head) = moved_to {
        page.text += &format!(
            "> **Out of date.** This run looked at {}, and the request is at {}.\n\n",
            code(run.state.info.base.short()),
            code(head.short()),
        );
    }
    let has_failed = run.state.info.ending.as_ref().is_some_and(|it| it.exit == Exit::Findings);
    if has_failed && review.failing(run.state.info.fail_on) == 0 {
        page.text += "> **The job failed on findings that are dismissed.** Run it again, with \
                      `--threads` if it lacks that.\n\n";
    }
    page.text += &markdown::page(digest, &listed, SUMMARY);
    if !inline.is_empty() {
        page.limit = page.text.len() + INDEX;
        page.fold(&format!("Commented on their lines ({})", inline.len()));
        page.list(1, inline.iter().map(|it| index_entry(review, it)), "finding");
        page.text += "\n</details>\n";
    }
    without_commands(page.text.trim_end()).into_owned()
}

fn index_entry(review: &Review, found: &RunFinding) -> String {
    let (severity, title) = (found.finding.severity, text(&headline(&found.finding.title, 120)));
    format!("- **{severity}:** {title} ({})\n", markdown::place_and_remarks(review, found))
}

fn name(run: &Run) -> String {
    headline(&run.masker.mask(&run.state.info.name), 60)
}

/// A title is not Markdown, yet sites find mentions and references in it. It leaves out counts,
/// so that it stays true and need never be set again.
pub(super) fn title(run: &Run, branch: &str) -> String {
    let title = headline(&format!("orch {}: {}", name(run), sanitize(branch)), 120);
    let split = |c: char| [Some(c), "@#!%&~$:".contains(c).then_some(JOINER)];
    title.chars().flat_map(split).flatten().collect::<String>().replace("\u{2060} ", " ")
}

/// What is on `branch`, how it was checked, and what the run did not get onto any branch.
/// `commit` is the one that is pushed, and `instruction` the id and the prompt of one item.
pub(super) fn description(
    run: &Run,
    (merge, output, branch): (&Session, &MergeOutput, &MergedBranch),
    commit: &CommitId,
    instruction: Option<(&str, String)>,
) -> String {
    let state = &run.state;
    let brief = |foreign: &str, width| headline(&run.masker.mask(foreign), width);
    let entry = |id: &str, words: &str| {
        format!("- {}: {}\n", code(&brief(id, 160)), text(&brief(words, 200)))
    };
    let mut page =
        Page { text: markdown::opening(&Digest::of(state, &run.masker)), limit: DESCRIPTION };
    if output.branches.len() > 1 {
        let count = output.branches.len();
        page.text += &format!("\nThis is one of {count} branches; the cost is the whole run's.\n");
    }

    let block = |foreign: &str| {
        format!("\n{}\n", code_block("", &clipped(run.masker.mask(foreign).trim(), 4_000)))
    };
    if let Some((id, prompt)) = &instruction {
        page.text += &format!(
            "\n### Instruction\n\nAs {} was given it:\n{}",
            code(&brief(id, 160)),
            block(prompt)
        );
    }
    let command = |script: &String| block(&readable(script));
    if merge.verify.is_empty() {
        page.text +=
            "\n### Not verified\n\nThe merge has no `verify`, so nothing was run on this branch.\n";
    } else {
        page.text +=
            &format!("\n### Verified\n\nThe last commit, {}, passed:\n", code(commit.short()));
        page.list(4, merge.verify.iter().map(command), "command");
    }
    let first = branch
        .merged
        .iter()
        .find_map(|id| state.sessions.get(id).filter(|it| !it.verify.is_empty()));
    if let Some(item) = first.filter(|it| it.verify != merge.verify) {
        page.text += &format!(
            "\nEach item passed its own `verify`. That of {} was:\n",
            code(&brief(&item.item, 160))
        );
        page.list(4, item.verify.iter().map(command), "command");
    }

    let rejected =
        output.rejected.iter().map(|it| entry(&it.id, &format!("rejected: {}", it.reason)));
    let undone =
        state.ordered_items().into_iter().filter(|it| is_undone(it) && it.id != merge.item);
    let undone = undone.map(|it| {
        let why = it.error.as_ref().map(|error| format!(": {}", error.message));
        entry(&it.id, &format!("{}{}", it.status, why.unwrap_or_default()))
    });
    let files = state.info.left_out.values().flatten();
    let files = files.map(|LeftOut { path, reason }| entry(path, reason));
    let left_out: Vec<_> = rejected.chain(undone).chain(files).collect();

    page.text += &format!("\n### Done ({})\n\n", branch.merged.len());
    let done = branch.merged.iter().map(|id| {
        let is_agent = state.items.get(id).is_some_and(|item| item.uses_model);
        let outcome =
            state.sessions.get(id).and_then(|it| it.outcome.as_ref()).filter(|_| is_agent);
        entry(id, outcome.and_then(|it| it.conclusion.summary.as_deref()).unwrap_or("merged"))
    });
    page.list(if left_out.is_empty() { 1 } else { 2 }, done, "item");
    if !left_out.is_empty() {
        page.text += &format!("\n### Left out of the run's branches ({})\n\n", left_out.len());
        page.list(1, left_out.into_iter(), "item");
    }
    marker::Section::around(&without_commands(&page.text), &state.info.id, commit)
}

/// Whether `stored` equals `new`, apart from the line ends and trimming that a forge changes.
pub(super) fn is_same(stored: &str, new: &str) -> bool {
    stored.trim().lines().eq(new.trim().lines())
}

#[cfg(test)]
mod tests {
    use orch_agents::finding::Finding;

    use super::*;

    fn posted(body: &str, suggestion: &str) -> String {
        let finding = Finding {
            quote: "q".into(),
            title: body.into(),
            body: body.into(),
            suggestion: Some(suggestion.into()),
            ..Finding::default()
        };
        let found = RunFinding { finding, fingerprint: "0".repeat(32), ..RunFinding::default() };
        comment(&found, Some("suggestion"), true)
    }

    #[test]
    fn only_code_that_arrives_unchanged_can_be_applied() {
        for code in ["", "// a\r\n/* b */\n/usr/bin/env", "```\na\n```"] {
            assert!(posted("", code).contains("`suggestion\n"), "{code:?}");
        }
        for code in ["```\n/merge", "a\x1b[0m", "a\u{202e}b", &"a".repeat(9_000)] {
            let comment = posted("", code);
            assert!(!comment.contains("`suggestion") && !comment.contains("\n/merge"), "{comment}");
        }
    }

    #[test]
    fn the_worst_comment_fits_the_smaller_limit() {
        for unit in
            ["|", "&a", "`<` ", "\n|", "\x01", "`", "```\n", "> - > - > - `<`\n", "1. ```\n\n\n"]
        {
            let long = unit.repeat(70_000);
            assert!(posted(&long, &long).chars().count() < 65_536, "{unit:?}");
        }
    }
}
