//! Finds a finding's lines in the forge's diff, the only place for an inline comment.
//!
//! The run may have seen another commit than the request's head: a trial merge, or an earlier push.
//! A line is then matched by its text and its neighbours. An ambiguous line is not matched, since a
//! suggestion on the wrong line does harm, and the summary lists the finding anyway.

use orch_agents::finding::Finding;
use orch_base::diff::{self, Line, Side};
use orch_base::secrets::Masker;

/// How many lines on each side help to tell equal lines apart.
const REACH: usize = 20;

#[derive(Debug)]
pub(super) struct FileDiff {
    pub(super) path: String,
    old_path: String,
    hunks: Vec<Hunk>,
    /// By their numbers on the old side.
    removed: Vec<(u32, String)>,
}

/// The new side of a hunk.
#[derive(Debug)]
struct Hunk {
    start: u32,
    lines: Vec<String>,
    /// For each line that is unchanged, its number on the old side.
    old_numbers: Vec<Option<u32>>,
}

/// Lines of one hunk, numbered as on their side of the request's diff.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Position {
    pub(super) path: String,
    pub(super) old_path: String,
    pub(super) side: Side,
    pub(super) first: u32,
    /// `None` for an added line.
    pub(super) old_first: Option<u32>,
    pub(super) last: u32,
    /// Whether these are all of the finding's lines, unchanged. Otherwise it is only the first.
    pub(super) is_whole: bool,
}

/// Whether the run saw the request's head, or else the lines of the file that it saw.
#[derive(Clone, Copy)]
pub(super) enum Seen<'a> {
    AtHead,
    Elsewhere(&'a [&'a str]),
}

impl FileDiff {
    pub(super) fn parse(path: String, old_path: Option<String>, patch: &str) -> Self {
        let (mut hunks, mut removed) = (Vec::new(), Vec::new());
        for lines in diff::hunks(patch) {
            let text = |line: &Line<'_>| line.text.trim_end_matches('\r').to_owned();
            let (gone, kept): (Vec<&Line<'_>>, Vec<_>) =
                lines.iter().partition(|line| line.sign == '-');
            removed
                .extend(gone.iter().filter_map(|line| Some((line.number(Side::Old)?, text(line)))));
            hunks.extend(kept.first().and_then(|line| line.number(Side::New)).map(|start| Hunk {
                start,
                lines: kept.iter().map(|line| text(line)).collect(),
                old_numbers: kept.iter().map(|line| line.number(Side::Old)).collect(),
            }));
        }
        Self { old_path: old_path.unwrap_or_else(|| path.clone()), path, hunks, removed }
    }

    /// From the output of `git diff`. A file whose name git puts in quotes is left out.
    pub(super) fn parse_all(patch: &str) -> Vec<Self> {
        let file = |section: &str| {
            let header = || section.lines().take_while(|line| !line.starts_with("@@"));
            let name = |start| header().find_map(|line| line.strip_prefix(start));
            let [old, new] =
                ["--- a/", "+++ b/"].map(|it| Some(name(it)?.trim_end_matches('\t').to_owned()));
            Some(Self::parse(new.or(old.clone())?, old, section))
        };
        patch.split("\ndiff --git ").filter_map(file).collect()
    }

    pub(super) fn locate(&self, finding: &Finding, seen: Seen<'_>) -> Option<Position> {
        match finding.side {
            _ if finding.is_whole_file() => self.top(),
            Side::Old => self.locate_removed(finding),
            Side::New => self.locate_present(finding, seen),
        }
    }

    fn line(&self, side: Side, line: u32, old_first: Option<u32>) -> Position {
        let (path, old_path) = (self.path.clone(), self.old_path.clone());
        Position { path, old_path, side, first: line, old_first, last: line, is_whole: false }
    }

    /// The first line that the diff shows, since not every forge takes a comment on a whole file.
    fn top(&self) -> Option<Position> {
        let present =
            self.hunks.first().map(|it| self.line(Side::New, it.start, it.old_numbers[0]));
        present.or_else(|| self.removed.first().map(|(at, _)| self.line(Side::Old, *at, Some(*at))))
    }

    /// The first of its lines that is removed. The forge may count from another merge base.
    fn locate_removed(&self, finding: &Finding) -> Option<Position> {
        let (at, _) =
            (finding.line..).zip(finding.quote.lines()).find_map(|(number, quoted)| {
                let is_quoted = |(_, line): &&(u32, String)| {
                    !quoted.trim().is_empty() && begins_quote(line, quoted)
                };
                let alike: Vec<_> = self.removed.iter().filter(is_quoted).collect();
                let only = alike
                    .first()
                    .filter(|_| alike.len() == 1 && finding.quote.lines().count() == 1);
                alike.iter().find(|(at, _)| *at == number).or(only).copied()
            })?;
        Some(self.line(Side::Old, *at, Some(*at)))
    }

    fn locate_present(&self, finding: &Finding, seen: Seen<'_>) -> Option<Position> {
        let own = (finding.line as usize).checked_sub(1)?;
        let further = finding.last_line() - finding.line;
        let numbered = self.hunks.iter().find_map(|hunk| {
            let index = finding.line.checked_sub(hunk.start)? as usize;
            (index < hunk.lines.len()).then_some((hunk, index))
        });
        let (hunk, index) = match seen {
            Seen::AtHead => numbered?,
            Seen::Elsewhere(file) => {
                let unmoved = numbered.filter(|(hunk, index)| hunk.is_at(file, own - index));
                unmoved.or_else(|| self.recognize(file, own))?
            }
        };
        if !begins_quote(&hunk.lines[index], &finding.quote) {
            return None;
        }
        let is_whole =
            hunk.lines.get(index..=index + further as usize).is_some_and(|lines| match seen {
                Seen::AtHead => true,
                Seen::Elsewhere(file) => {
                    file.get(own..own + lines.len()).is_some_and(|it| it == lines)
                }
            });
        let first = hunk.start.checked_add(u32::try_from(index).ok()?)?;
        let last = first.checked_add(if is_whole { further } else { 0 })?;
        Some(Position { last, is_whole, ..self.line(Side::New, first, hunk.old_numbers[index]) })
    }

    /// The line of the diff that resembles line `own` of `file` more than any other line does, and
    /// more than it resembles any other line of `file`.
    fn recognize(&self, file: &[&str], own: usize) -> Option<(&Hunk, usize)> {
        let text = *file.get(own)?;
        let places = self.hunks.iter().flat_map(|it| (0..it.lines.len()).map(move |at| (it, at)));
        let mut scored: Vec<_> = (places.filter(|(hunk, index)| hunk.lines[*index] == text))
            .map(|(hunk, index)| (hunk.likeness(index, file, own), hunk, index))
            .collect();
        scored.sort_by_key(|(score, ..)| *score);
        let (best, hunk, index) = scored.pop()?;
        let twins = (0..file.len()).filter(|&other| other != own && file[other] == text);
        let rivals = twins.map(|twin| hunk.likeness(index, file, twin));
        let runner_up = rivals.chain(scored.pop().map(|(score, ..)| score)).max().unwrap_or(0);
        (best > runner_up).then_some((hunk, index))
    }
}

impl Hunk {
    fn is_at(&self, file: &[&str], start: usize) -> bool {
        file.get(start..start + self.lines.len()).is_some_and(|lines| lines == self.lines)
    }

    /// How many non-blank lines match around the two, up to the first difference on each side.
    fn likeness(&self, index: usize, file: &[&str], at: usize) -> usize {
        fn run<'a>(pairs: impl Iterator<Item = (&'a String, &'a &'a str)>) -> usize {
            let same = pairs.take(REACH).take_while(|(ours, theirs)| ours == *theirs);
            same.filter(|(line, _)| !line.trim().is_empty()).count()
        }
        run(self.lines[..index].iter().rev().zip(file[..at].iter().rev()))
            + run(self.lines[index + 1..].iter().zip(&file[at + 1..]))
    }
}

/// Catches a finding about a change by an earlier task, which is in no commit of the request.
fn begins_quote(line: &str, quote: &str) -> bool {
    let squeezed = |text: &str| text.split_whitespace().collect::<String>();
    let first = quote.lines().next().unwrap_or_default();
    Masker::holds_mask(first) || squeezed(line).contains(&squeezed(first))
}

#[cfg(test)]
mod tests {
    use super::*;

    const PATCH: &str = "@@ -3,3 +3,4 @@ def f():\n a\n-b\n+B\n+x\n c\n\\ No newline at end of file\n\
        @@ -20 +21,2 @@\n+x\n z";

    /// The first line, its old number and the last line.
    fn locate(lines: [u32; 2], quote: &str, file: Option<&str>) -> Option<(u32, Option<u32>, u32)> {
        let finding = Finding {
            path: "f".into(),
            line: lines[0],
            end_line: Some(lines[1]),
            quote: quote.into(),
            ..Finding::default()
        };
        let file: Option<Vec<_>> = file.map(|file| file.split(' ').collect());
        let seen = file.as_deref().map_or(Seen::AtHead, Seen::Elsewhere);
        let spot = FileDiff::parse("f".into(), None, PATCH).locate(&finding, seen)?;
        assert_eq!(spot.is_whole, spot.last - spot.first == lines[1] - lines[0]);
        Some((spot.first, spot.old_first, spot.last))
    }

    #[test]
    fn at_the_head_a_line_is_known_by_its_number() {
        assert_eq!(locate([4, 6], "B", None), Some((4, None, 6)));
        assert_eq!(locate([6, 6], "c", None), Some((6, Some(5), 6)));
        assert_eq!(locate([22, 22], "z", None), Some((22, Some(20), 22)));
        assert_eq!(locate([6, 21], "c", None), Some((6, Some(5), 6)), "across two hunks");
        assert_eq!(locate([7, 7], "d", None), None);
        assert_eq!(locate([4, 4], "other code", None), None);
    }

    #[test]
    fn elsewhere_it_is_known_by_its_neighbours() {
        let file = Some("a B x c d x z e x f");
        assert_eq!(locate([3, 4], "x", file), Some((5, None, 6)));
        assert_eq!(locate([6, 6], "x", file), Some((21, None, 21)));
        assert_eq!(locate([9, 9], "x", file), None, "an equal line outside the diff");
        assert_eq!(locate([2, 3], "B", Some("a B y c")), Some((4, None, 4)), "changed since");
        assert_eq!(locate([1, 1], "x", Some("x z q x z")), None, "either could be meant");
        assert_eq!(locate([9, 9], "x", Some("x")), None);
    }
}
