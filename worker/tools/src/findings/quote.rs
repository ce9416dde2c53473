//! Finds a quote in a file, whatever a model did to its spacing or copied along with it.

use std::sync::LazyLock;

use orch_base::diff::Side;
use orch_base::text::one_line;
use regex::Regex;

/// A line that is this much longer than its quote is generated, and no use to a reader.
const MOST_SURPLUS_BYTES: usize = 400;

/// What tools and editors put before a line: `12<tab>`, `12: `, `12 |`, `12#ab|`, `a.rs:12:`.
static LINE_NUMBER: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"^\s*(?:[^\s:]+:)?\d+(?:[#:][0-9A-Za-z]{2,4}[|:\t]|\t|\s*[:|→]|\s*$)")
        .expect("the pattern is a valid constant")
});

pub(super) struct Text {
    whole: String,
    /// The file's words, with one space between them.
    words: String,
    /// For each line, where its words begin in `words`.
    starts: Vec<usize>,
}

/// Lines are counted from 1.
pub(super) struct Found {
    pub first: u32,
    pub last: u32,
    /// Those lines, as the file has them.
    pub code: String,
}

impl Text {
    pub(super) fn new(whole: String) -> Self {
        let (mut words, mut starts) = (String::new(), Vec::new());
        for line in whole.lines() {
            starts.push(words.len());
            line.split_whitespace().for_each(|word| words.extend([word, " "]));
        }
        Self { whole, words, starts }
    }

    pub(super) fn lines(&self) -> u32 {
        count(self.starts.len())
    }

    /// Of the occurrences of `quote` whose first and last lines `fit`, the one that is nearest to
    /// the line `near`; of two, the earlier. `side` is the side of a diff that this text is.
    pub(super) fn find(
        &self,
        quote: &str,
        side: Side,
        near: u32,
        fit: impl Fn(u32, u32) -> bool,
    ) -> Option<Found> {
        readings(quote, side).iter().find_map(|quote| self.find_exactly(quote, near, &fit))
    }

    fn find_exactly(
        &self,
        quote: &str,
        near: u32,
        fit: impl Fn(u32, u32) -> bool,
    ) -> Option<Found> {
        let wanted = one_line(quote);
        let step = wanted.chars().next()?.len_utf8();
        // Occurrences may overlap, as in a run of equal lines.
        let from = |start: usize| Some(start + self.words[start..].find(&wanted)?);
        let (first, last) = std::iter::successors(from(0), |at| from(at + step))
            .filter(|at| !self.splits_a_word(*at) && !self.splits_a_word(at + wanted.len()))
            .map(|at| (self.line_at(at), self.line_at(at + wanted.len() - 1)))
            .filter(|(first, last)| fit(count(*first), count(*last)))
            .min_by_key(|(first, _)| count(*first).abs_diff(near))?;
        let lines: Vec<_> = self.whole.lines().take(last).skip(first - 1).collect();
        let code = match lines.as_slice() {
            [line] => line.trim().to_owned(),
            _ => lines.join("\n"),
        };
        let code = if code.len() > quote.len() + MOST_SURPLUS_BYTES { wanted } else { code };
        Some(Found { first: count(first), last: count(last), code })
    }

    fn line_at(&self, offset: usize) -> usize {
        self.starts.partition_point(|start| *start <= offset)
    }

    fn splits_a_word(&self, offset: usize) -> bool {
        let is_letter = |c: char| c.is_ascii_alphanumeric() || c == '_';
        self.words[..offset].ends_with(is_letter) && self.words[offset..].starts_with(is_letter)
    }
}

fn count(lines: usize) -> u32 {
    u32::try_from(lines).unwrap_or(u32::MAX)
}

/// Ways to read a quote, the most literal first: without fences, line numbers or diff signs.
fn readings(quote: &str, side: Side) -> [String; 5] {
    let lines: Vec<_> =
        quote.lines().filter(|line| !line.trim_start().starts_with("```")).collect();
    let unnumbered =
        lines.iter().map(|line| &line[LINE_NUMBER.find(line).map_or(0, |it| it.end())..]);
    let unnumbered: Vec<_> = unnumbered.collect();
    let (own, other) = if side == Side::New { ('+', '-') } else { ('-', '+') };
    let of_diff = |lines: &[&str]| {
        let kept = lines.iter().filter(|line| !line.starts_with(other) && !line.starts_with("@@"));
        Vec::from_iter(kept.map(|line| line.strip_prefix(own).unwrap_or(line))).join("\n")
    };
    [
        quote.to_owned(),
        lines.join("\n").trim().trim_matches('`').to_owned(),
        unnumbered.join("\n"),
        of_diff(&lines),
        of_diff(&unnumbered),
    ]
}
