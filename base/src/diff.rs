//! Reads and writes the hunks of unified diffs.

use std::fmt::Write;
use std::ops::Range;

use serde::{Deserialize, Serialize};

pub const CONTEXT_LINES: usize = 3;

/// A version of a changed file.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Side {
    #[default]
    New,
    Old,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Line<'a> {
    /// A space, `-` or `+`.
    pub sign: char,
    pub text: &'a str,
    /// Its number in each version. In one that lacks the line, that of the next line.
    old: u32,
    new: u32,
    lacks_newline: bool,
}

impl Line<'_> {
    /// `None` if that version lacks the line.
    pub fn number(&self, side: Side) -> Option<u32> {
        match side {
            Side::New => (self.sign != '-').then_some(self.new),
            Side::Old => (self.sign != '+').then_some(self.old),
        }
    }
}

/// The lines of a diff that has the whole file as context, and no header.
pub fn whole(comparison: &str) -> Vec<Line<'_>> {
    body(&mut comparison.split_terminator('\n').peekable(), 1..u32::MAX, 1..u32::MAX)
}

/// The lines of each hunk, of one file or several.
pub fn hunks(patch: &str) -> Vec<Vec<Line<'_>>> {
    parts(patch).map(|(_, hunk)| hunk).filter(|hunk| !hunk.is_empty()).collect()
}

/// `patch` with a number and a tab before each line of its hunks: the line's number in the new
/// version, or for a removed line in the old one.
pub fn numbered(patch: &str) -> String {
    let mut text = String::new();
    for (header, hunk) in parts(patch) {
        text.extend([header, "\n"]);
        for line in hunk {
            let _ = write!(text, "{}\t", line.number(Side::New).unwrap_or(line.old));
            push_line(&mut text, &line);
        }
    }
    text
}

/// One hunk with its header. `lines` follow each other in their file.
pub fn hunk_text(lines: &[Line<'_>]) -> String {
    let Some(first) = lines.first() else { return String::new() };
    let [old, new] = [(Side::Old, first.old), (Side::New, first.new)].map(|(side, start)| {
        let count = lines.iter().filter(|line| line.number(side).is_some()).count();
        format!("{},{count}", start - u32::from(count == 0))
    });
    let mut text = format!("@@ -{old} +{new} @@\n");
    lines.iter().for_each(|line| push_line(&mut text, line));
    text
}

/// The hunks that show the lines at the ascending indices `shown`, with their context.
pub fn hunks_around(lines: &[Line<'_>], shown: impl IntoIterator<Item = usize>) -> String {
    let mut spans: Vec<Range<usize>> = Vec::new();
    for at in shown {
        let span = at.saturating_sub(CONTEXT_LINES)..lines.len().min(at + CONTEXT_LINES + 1);
        match spans.last_mut() {
            Some(last) if span.start <= last.end => last.end = span.end,
            _ => spans.push(span),
        }
    }
    spans.into_iter().map(|span| hunk_text(&lines[span])).collect()
}

fn push_line(text: &mut String, line: &Line<'_>) {
    let _ = writeln!(text, "{}{}", line.sign, line.text);
    if line.lacks_newline {
        *text += "\\ No newline at end of file\n";
    }
}

/// Each line outside the hunks, with the hunk that it opens if it is a hunk's header.
fn parts(patch: &str) -> impl Iterator<Item = (&str, Vec<Line<'_>>)> {
    let mut rest = patch.split_terminator('\n').peekable();
    std::iter::from_fn(move || {
        let header = rest.next()?;
        Some((header, ranges(header).map_or(Vec::new(), |(old, new)| body(&mut rest, old, new))))
    })
}

/// Counts the lines, since the next file's `--- a/path` also looks like a removed one.
fn body<'a>(
    rest: &mut std::iter::Peekable<impl Iterator<Item = &'a str>>,
    mut old: Range<u32>,
    mut new: Range<u32>,
) -> Vec<Line<'a>> {
    let mut lines = Vec::new();
    let is_body = |line: &&str| line.is_empty() || line.starts_with([' ', '-', '+']);
    while let Some(raw) = rest.next_if(|it| is_body(it) && !(old.is_empty() && new.is_empty())) {
        let (sign, text) = (raw.chars().next().unwrap_or(' '), raw.get(1..).unwrap_or_default());
        let lacks_newline = rest.next_if(|line| line.starts_with('\\')).is_some();
        lines.push(Line { sign, text, old: old.start, new: new.start, lacks_newline });
        old.start = old.start.saturating_add((sign != '+').into());
        new.start = new.start.saturating_add((sign != '-').into());
    }
    lines
}

/// The line numbers that a header such as `@@ -3,7 +3,8 @@` covers.
fn ranges(header: &str) -> Option<(Range<u32>, Range<u32>)> {
    let (old, new) = header.strip_prefix("@@ -")?.split_once(" @@")?.0.split_once(" +")?;
    let range = |text: &str| {
        let (start, count) = text.split_once(',').unwrap_or((text, "1"));
        let (start, count) = (start.parse::<u32>().ok()?, count.parse::<u32>().ok()?);
        // An empty range names the line before it.
        let start = start.checked_add((count == 0).into())?;
        Some(start..start.checked_add(count)?)
    };
    Some((range(old)?, range(new)?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_are_numbered_as_the_version_that_has_them() {
        let patch = "--- a/f\n+++ b/f\n@@ -3,2 +7,2 @@ fn f()\n a\n--- b\n+c\n\\ No newline at end \
                     of file\n--- a/g\n+++ /dev/null\n@@ -1 +0,0 @@\n-d\n(a note)\n";
        let expected = "--- a/f\n+++ b/f\n@@ -3,2 +7,2 @@ fn f()\n7\t a\n4\t--- b\n8\t+c\n\\ No \
                        newline at end of file\n--- a/g\n+++ /dev/null\n@@ -1 +0,0 @@\n1\t-d\n(a note)\n";
        assert_eq!(numbered(patch), expected);
    }

    #[test]
    fn hunks_that_are_cut_from_a_whole_file_read_back_the_same() {
        let comparison = format!("+a\n{}-z\n", " m\n".repeat(9));
        let lines = whole(&comparison);
        let patch = hunks_around(&lines, [0, 10]);
        assert!(patch.starts_with("@@ -1,3 +1,4 @@\n+a\n"), "{patch}");
        assert_eq!(hunks(&patch), [&lines[..4], &lines[7..]]);
        assert_eq!(hunk_text(&whole("+a\n")), "@@ -0,0 +1,1 @@\n+a\n");
    }
}
