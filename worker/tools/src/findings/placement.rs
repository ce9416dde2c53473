//! Puts a finding on the lines that it quotes, on either side of its file's diff.

use std::sync::LazyLock;

use orch_agents::finding::{Finding, Ignore};
use orch_base::diff::{self, CONTEXT_LINES, Line, Side};
use orch_base::secrets::Masker;
use orch_base::text::clip;
use regex::Regex;

use super::quote::Text;
use super::source::Source;
use crate::comparison::{self, version};

const MOST_HUNK_LINES: usize = 40;
const LONGEST_LINE: usize = 300;

/// The marker after the start of a comment in any common language, and its reason.
static IGNORE: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?:#|//|--|[;%*])\s*orch:ignore(?:[\s:]+(.*?))??\s*(?:\*/\}?|\*\)|-->)?\s*$")
        .expect("the pattern is a valid constant")
});

/// A file as the model sees it, which is masked.
pub(super) struct MaskedFile<'a> {
    path: String,
    exists: bool,
    lines: Vec<Line<'a>>,
    new: Text,
    old: Text,
}

impl MaskedFile<'_> {
    pub(super) fn with<T>(
        source: &Source,
        masker: &Masker,
        work: impl FnOnce(&MaskedFile<'_>) -> T,
    ) -> T {
        let lines = diff::whole(source.comparison.as_deref().unwrap_or_default());
        let texts = comparison::masked(&lines, masker);
        let lines = comparison::with_texts(&lines, &texts);
        let [new, old] = [Side::New, Side::Old].map(|side| Text::new(version(&lines, side)));
        let path = masker.mask(&source.path.to_string_lossy()).into_owned();
        work(&MaskedFile { path, exists: source.exists, lines, new, old })
    }

    /// `None` if neither side has its quote.
    pub(super) fn place(&self, claim: &Finding) -> Option<Finding> {
        let claim = Finding { path: self.path.clone(), ..claim.clone() };
        if claim.is_whole_file() {
            let side = if self.exists { Side::New } else { Side::Old };
            let (line, end_line, quote, suggestion) = (1, None, String::new(), None);
            return Some(Finding { side, line, end_line, quote, suggestion, ..claim });
        }
        let other = if claim.side == Side::New { Side::Old } else { Side::New };
        self.place_on(claim.side, &claim).or_else(|| self.place_on(other, &claim))
    }

    fn place_on(&self, side: Side, claim: &Finding) -> Option<Finding> {
        let own: Vec<_> =
            (0..self.lines.len()).filter(|at| self.lines[*at].number(side).is_some()).collect();
        let indices = |first: u32, last: u32| &own[first as usize - 1..last as usize];
        // Lines that remain belong to the new side.
        let fits = |first, last| {
            side == Side::New || indices(first, last).iter().any(|at| self.lines[*at].sign == '-')
        };
        let text = if side == Side::New { &self.new } else { &self.old };
        let found = text.find(&claim.quote, side, claim.line, fits)?;
        let end_line = match claim.end_line.and_then(|end| end.checked_sub(claim.line)) {
            Some(further) => Some(found.first.saturating_add(further).min(text.lines())),
            None => (found.last > found.first).then_some(found.last),
        };
        let covered = indices(found.first, end_line.unwrap_or(found.first).max(found.last));
        let is_new = side == Side::New;
        let above = (found.first > 1).then(|| indices(found.first - 1, found.first - 1)[0]);
        Some(Finding {
            side,
            line: found.first,
            end_line,
            suggestion: claim.suggestion.clone().filter(|_| is_new),
            hunk: Some(self.hunk(covered)),
            ignore: self.ignore(indices(found.first, found.last), above).filter(|_| is_new),
            quote: found.code,
            ..claim.clone()
        })
    }

    fn hunk(&self, covered: &[usize]) -> String {
        let start = covered[0].saturating_sub(CONTEXT_LINES);
        let end = self.lines.len().min(covered[covered.len() - 1] + CONTEXT_LINES + 1);
        let lines = &self.lines[start..end.min(start + MOST_HUNK_LINES)];
        let texts: Vec<_> = lines.iter().map(|it| clip(it.text.trim_end(), LONGEST_LINE)).collect();
        diff::hunk_text(&comparison::with_texts(lines, &texts))
    }

    /// A marker on one of the quoted lines, or alone on the line `above` them.
    fn ignore(&self, quoted: &[usize], above: Option<usize>) -> Option<Ignore> {
        let marker = |at: usize, must_be_alone: bool| {
            let Line { sign, text, .. } = self.lines[at];
            let found = IGNORE.captures(text)?;
            let is_alone = !text[..found.get(0)?.start()].contains(char::is_alphanumeric);
            let reason = clip(found.get(1).map_or("", |it| it.as_str()), LONGEST_LINE);
            (is_alone || !must_be_alone).then_some(Ignore { reason, is_added: sign == '+' })
        };
        quoted.iter().find_map(|at| marker(*at, false)).or_else(|| marker(above?, true))
    }
}
