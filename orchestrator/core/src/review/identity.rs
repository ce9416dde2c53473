//! Recognizes the findings of an earlier push, and gives every finding its fingerprint.

use std::cmp::Reverse;
use std::collections::HashSet;

use orch_agents::finding::{Finding, Side};

use super::RunFinding;
use super::likeness::{RELATED_TITLE, SAME_TITLE, anchor, has_line_of, likeness};
use crate::threads::{Threads, Tracked};

/// Why two findings are taken for one. The later variants are the stronger.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Evidence {
    /// Related words about nearby code, or the same words.
    Words,
    SharedLine,
    SameFirstLine,
    ReviewerSaysSo,
}

/// Gives each finding the fingerprint and the age of the earlier one that it is, or new ones.
/// Returns the earlier findings that are not among them. `files` are those that the run saw.
pub(super) fn assign<'a>(
    found: &mut [RunFinding],
    earlier: &[&'a Tracked],
    threads: &Threads,
    files: &HashSet<&str>,
    commit: &str,
) -> Vec<&'a Tracked> {
    let mut pairs = Vec::new();
    for (then, old) in earlier.iter().enumerate() {
        let is_dismissed = threads.dismissals.contains_key(&old.fingerprint);
        for (now, new) in found.iter().enumerate() {
            let strength = |it| strength(it, old, files, is_dismissed);
            pairs.extend(
                new.reports().filter_map(strength).max().map(|it| (Reverse(it), now, then)),
            );
        }
    }
    pairs.sort();
    let mut absent: Vec<_> = earlier.iter().copied().map(Some).collect();
    for (_, now, then) in pairs {
        let new = &mut found[now];
        if let Some(old) = absent[then].take_if(|_| new.fingerprint.is_empty()) {
            (new.fingerprint, new.found_at) = (old.fingerprint.clone(), old.found_at.clone());
        }
    }

    let mut taken: HashSet<_> = earlier.iter().map(|it| it.fingerprint.clone()).collect();
    for new in found.iter_mut().filter(|it| it.fingerprint.is_empty()) {
        let mut candidates = (0..).map(|rank| fingerprint(&new.finding, rank));
        new.fingerprint = candidates.find(|it| taken.insert(it.clone())).unwrap_or_default();
        new.found_at = commit.to_owned();
    }
    absent.into_iter().flatten().collect()
}

/// Findings of one file that quote the same code are told apart by `rank`.
fn fingerprint(finding: &Finding, rank: u32) -> String {
    let side = if finding.side == Side::Old { "\0old" } else { "" };
    let text = format!("{}\0{}\0{rank}{side}", finding.path, anchor(&finding.quote));
    blake3::hash(text.as_bytes()).to_hex()[..32].to_owned()
}

/// The evidence, whether the path is the same, and the likeness of the titles in hundredths.
fn strength(
    new: &Finding,
    old: &Tracked,
    files: &HashSet<&str>,
    is_dismissed: bool,
) -> Option<(Evidence, bool, u8)> {
    let is_named = new.same_as.as_deref().is_some_and(|id| id.trim() == old.id());
    let has_same_path = new.path == old.path;
    // A file that the run no longer has may have been renamed.
    if !is_named && !has_same_path && files.contains(old.path.as_str()) {
        return None;
    }
    let titles = likeness(&new.title, &old.title);
    let is_related = titles >= RELATED_TITLE || new.title == old.title;
    let is_nearby = || new.hunk.as_ref().is_some_and(|hunk| has_line_of(hunk, &old.quote));
    let evidence = if is_named {
        Evidence::ReviewerSaysSo
    } else if !is_related && (is_dismissed || new.is_whole_file()) {
        // A new fault must not inherit the dismissal of another on the same line.
        return None;
    } else if new.side == old.side && anchor(&new.quote) == anchor(&old.quote) {
        Evidence::SameFirstLine
    } else if new.side == old.side && has_line_of(&new.quote, &old.quote) {
        Evidence::SharedLine
    } else if is_related && is_nearby() || titles >= SAME_TITLE && !is_dismissed {
        Evidence::Words
    } else {
        return None;
    };
    Some((evidence, has_same_path, (titles * 100.0) as u8))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::threads::Dismissal;

    fn finding(path: &str, quote: &str, title: &str) -> Finding {
        Finding {
            path: path.into(),
            quote: quote.into(),
            title: title.into(),
            ..Finding::default()
        }
    }

    fn fingerprints(findings: &[Finding], earlier: &[&Tracked], threads: &Threads) -> Vec<String> {
        let found =
            findings.iter().map(|it| RunFinding { finding: it.clone(), ..RunFinding::default() });
        let mut found: Vec<_> = found.collect();
        let files = findings.iter().map(|it| it.path.as_str()).collect();
        assign(&mut found, earlier, threads, &files, "second");
        found.into_iter().map(|it| it.fingerprint).collect()
    }

    fn first() -> Tracked {
        let first = finding("calc.py", "total = a - b\nreturn round(total)", "add subtracts");
        Tracked::of(&first, fingerprint(&first, 0), "first".into(), None)
    }

    #[test]
    fn without_history_a_fingerprint_follows_the_first_quoted_line() {
        let alone =
            |quote| fingerprints(&[finding("calc.py", quote, "")], &[], &Threads::default());
        assert_eq!(alone("\ttotal = a-b\n\ndef next():"), [first().fingerprint]);
        assert_ne!(alone("total = a * b"), [first().fingerprint]);
    }

    #[test]
    fn a_finding_outlasts_a_rename_a_shifted_quote_and_new_wording() {
        let (old, none) = (first(), Threads::default());
        let is_same = |it: Finding| fingerprints(&[it], &[&old], &none) == [&*old.fingerprint];
        assert!(is_same(finding("math/sum.py", "return round(total)", "Wrong sign")));
        let hunk = Some("+def add(a, b):\n+    total = a - b\n".into());
        assert!(is_same(Finding { hunk, ..finding("calc.py", "def add(a, b):", "add is wrong") }));
        let same_as = Some(old.id().into());
        assert!(is_same(Finding { same_as, ..finding("lib.py", "x", "Wrong sign") }));
        assert!(!is_same(finding("calc.py", "return a * b", "Overflow")));
    }

    #[test]
    fn of_two_on_one_line_the_closer_in_words_keeps_the_fingerprint() {
        let old = first();
        let both =
            ["a may be None", "add subtracts b"].map(|it| finding("calc.py", "total = a - b", it));
        let given = fingerprints(&both, &[&old], &Threads::default());
        assert!(given[1] == old.fingerprint && given[0] != old.fingerprint);
    }

    #[test]
    fn another_fault_does_not_inherit_a_dismissal() {
        let old = first();
        let dismissals =
            [(old.fingerprint.clone(), Dismissal::Resolved { by: "owner".into() })].into();
        let threads = Threads { dismissals, ..Threads::default() };
        for other in [
            finding("calc.py", "total = a - b", "a may be None"),
            finding("calc.py", "count = c - d", "add subtracts"),
        ] {
            assert_ne!(fingerprints(&[other], &[&old], &threads), [&*old.fingerprint]);
        }
    }
}
