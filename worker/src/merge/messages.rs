//! What a merge writes: commit messages, reasons and the resolver's prompt.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::path::PathBuf;

use orch_base::git::CommitId;
use orch_base::script::readable;
use orch_base::text::{abridge, one_line};
use orch_git::merge::Conflict;
use orch_git::message::sanitize;
use orch_protocol::frame::frame;
use orch_protocol::merge::{CHANGE_TRAILER, Group, Source, TRAILER, split_summary};

const SUMMARY_CHARS: usize = 4_000;
/// How many names a sentence lists, and how many merged items the resolver is told of.
const SHOWN: usize = 5;
/// How many files the resolver's prompt lists in one place.
const PROMPT_FILES: usize = 200;

pub(super) fn list(names: impl ExactSizeIterator<Item: Display>) -> String {
    join(names, SHOWN, ", ")
}

fn join(names: impl ExactSizeIterator<Item: Display>, most: usize, separator: &str) -> String {
    let more = (names.len() > most).then(|| format!("and {} more", names.len() - most));
    names.take(most).map(|name| name.to_string()).chain(more).collect::<Vec<_>>().join(separator)
}

/// `resolved` holds the conflicts that an agent resolved.
pub(super) fn commit_message(source: &Source, resolved: &[Conflict]) -> String {
    let id = source.id.replace(char::is_control, " ");
    let summary = sanitize(source.summary.as_deref().unwrap_or_default());
    let summary = abridge(summary.trim(), SUMMARY_CHARS);
    let (subject, body) = split_summary(&id, &summary);
    let safe_line = |text: &String| sanitize(&one_line(text));
    let subject =
        source.subject.as_ref().map(safe_line).filter(|it| !it.is_empty()).unwrap_or(subject);
    let note = (!resolved.is_empty()).then(|| {
        let files = list(resolved.iter().map(|it| it.path.display()));
        format!("An agent resolved conflicts in {}.", sanitize(&files.replace('\n', " ")))
    });
    let change = source.change_id.as_ref().map(|it| format!("\n{CHANGE_TRAILER} {it}"));
    let trailers = format!("{TRAILER} {id}{}", change.unwrap_or_default());
    let parts = [subject, body.to_owned(), note.unwrap_or_default(), trailers];
    parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join("\n\n")
}

pub(super) fn marked_message(source: &Source) -> String {
    format!("Mark the conflicts of {}", source.id.replace(char::is_control, " "))
}

pub(super) fn conflict(conflicting: &[&Source], conflicts: &[Conflict]) -> String {
    let conflicting = match conflicting {
        [] => "the merge's starting commit".to_owned(),
        _ => list(conflicting.iter().map(|other| &other.id)),
    };
    format!("it conflicts with {conflicting} in {}", list(conflicts.iter()))
}

pub(super) fn breaks(was_resolved: bool, failure: &str) -> String {
    let resolved = if was_resolved { ", with its conflicts resolved," } else { "" };
    format!("once it{resolved} joins the items before it, {failure}")
}

/// Describes the commit that `verify` ran on.
pub(super) fn verified(group: &Group, items: usize, commit: &CommitId) -> String {
    let what = match items {
        0 => "the start".to_owned(),
        _ => format!("{} up to item {items} of {}", group.branch, group.sources.len()),
    };
    format!("{what} ({})", commit.short())
}

pub(super) fn flaky(merge: &str, subject: &str, failure: &str) -> String {
    format!(
        "the `verify` of {merge} is flaky: {subject} failed it and then passed it, which counts as \
         a pass. The first time, {failure}"
    )
}

pub(super) fn prompt(
    source: &Source,
    conflicting: &[&Source],
    conflicts: &[Conflict],
    scope: &BTreeSet<PathBuf>,
    verify: &[String],
) -> String {
    let describe = |source: &Source| {
        let summary = source.summary.as_deref().unwrap_or("It has no summary.");
        frame("summary", &format!("{}: {}", source.id, abridge(summary.trim(), SUMMARY_CHARS)))
    };
    let merged = match conflicting {
        [] => "The files changed after the incoming change was begun.".to_owned(),
        _ => join(conflicting.iter().rev().map(|other| describe(other)), SHOWN, "\n"),
    };
    let mut prompt = format!(
        "Resolve a merge conflict. Changes that were made separately are being combined, and the \
         incoming one conflicts with what is already merged. Your worktree holds both, with the \
         conflicts left open. Keep what each side meant to do.\n\n\
         The incoming change, as its author summed it up:\n{}\n\n\
         Already merged:\n{merged}\n\n\
         The conflicts, where \"this change\" is the incoming one:\n- {}\n\n\
         Conflicting lines stand between markers: after `<<<<<<<` what is already merged, after \
         `|||||||` the common ancestor, and from `=======` to `>>>>>>>` the incoming change. Leave \
         no marker behind. A file that one side deleted is still there, and one that they moved to \
         different places is in both: delete what should go. A file that one side added to a folder \
         which the other moved has been moved along: make it fit its new place.\n\n\
         Change no file but these:\n- {}\n\n\
         If the two sides cannot both stay, submit your result with `blocked: true` and say why.",
        describe(source),
        join(conflicts.iter(), PROMPT_FILES, "\n- "),
        join(scope.iter().map(|path| path.display()), PROMPT_FILES, "\n- "),
    );
    if !verify.is_empty() {
        let commands: Vec<_> = verify.iter().map(|command| readable(command)).collect();
        prompt += &format!("\n\nThe merged files will be checked with:\n{}", commands.join("\n"));
    }
    prompt
}

#[cfg(test)]
mod tests {
    use super::*;

    fn message(summary: Option<&str>) -> String {
        let commit = CommitId::try_from("a".repeat(40)).unwrap();
        let (id, summary) = ("t[a\nb]".to_owned(), summary.map(str::to_owned));
        commit_message(&Source { summary, ..Source::new(id, commit.clone(), commit) }, &[])
    }

    #[test]
    fn a_commit_has_a_short_subject_the_rest_of_the_summary_and_the_id() {
        assert_eq!(message(None), "Apply t[a b]\n\nOrch-Item: t[a b]");
        assert_eq!(
            message(Some("\n## Use \x07hooks.\r\n\nThey are shorter.\n")),
            "Use hooks\n\nThey are shorter.\n\nOrch-Item: t[a b]"
        );
        assert!(!message(Some("Fixes #12")).contains("#12"));
        let words = "wörd ".repeat(30);
        let long = message(Some(&words));
        assert!(long.starts_with(&format!("{}wörd...\n\n{}", "wörd ".repeat(12), words.trim())));
        assert!(
            message(Some(&format!("Use hooks. {words}"))).starts_with("Use hooks\n\nUse hooks. ")
        );
    }
}
