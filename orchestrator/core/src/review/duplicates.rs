//! Merges the reports of one fault.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};

use orch_agents::finding::{Duplicate, Finding};

use super::RunFinding;
use super::likeness::{RELATED_TITLE, SAME_TITLE, likeness};
use super::passes::{Report, id_of};

const RELATED_BODY: f64 = 0.4;

/// By place. `declared` are the duplicates that a model has pointed out.
pub(super) fn merged(mut reports: Vec<Report<'_>>, declared: &[Duplicate]) -> Vec<RunFinding> {
    // Of duplicates the first is kept: checked, the most severe, and with a suggestion.
    reports.sort_by_key(|Report { finding: it, is_unchecked, .. }| {
        (*is_unchecked, Reverse(it.severity), it.suggestion.is_none())
    });
    let mut by_path = BTreeMap::<String, Vec<RunFinding>>::new();
    for Report { item, finding, is_unchecked } in reports {
        let kept = by_path.entry(finding.path.clone()).or_default();
        match kept.iter_mut().find(|kept| kept.is_repeated_by(item, &finding)) {
            Some(kept) if kept.is_from(item) => {}
            Some(kept) => kept.tasks.push(item.to_owned()),
            None => {
                let tasks = vec![item.to_owned()];
                kept.push(RunFinding { finding, tasks, is_unchecked, ..RunFinding::default() });
            }
        }
    }
    let mut all: Vec<_> = by_path.into_values().flatten().collect();
    all.sort_by_cached_key(|RunFinding { finding: it, .. }| {
        (it.path.clone(), it.line, Reverse(it.severity), it.title.to_lowercase())
    });
    fold(all, declared)
}

/// A finding is only ever folded into one that remains, so none can be lost.
fn fold(all: Vec<RunFinding>, declared: &[Duplicate]) -> Vec<RunFinding> {
    let mut holders: HashMap<_, _> = all.iter().map(|it| id_of(&it.finding)).zip(0..).collect();
    let mut all: Vec<_> = all.into_iter().map(Some).collect();
    for Duplicate { id, of } in declared {
        let Some((&from, &to)) = holders.get(id).zip(holders.get(of)).filter(|(a, b)| a != b)
        else {
            continue;
        };
        if let (Some(folded), Some(kept)) = (Option::take(&mut all[from]), &mut all[to]) {
            kept.absorb(folded);
        }
        holders.values_mut().filter(|holder| **holder == from).for_each(|holder| *holder = to);
    }
    all.into_iter().flatten().collect()
}

impl RunFinding {
    fn absorb(&mut self, other: Self) {
        self.finding.severity = self.finding.severity.max(other.finding.severity);
        self.is_unchecked &= other.is_unchecked;
        let tasks: Vec<_> = other.tasks.into_iter().filter(|task| !self.is_from(task)).collect();
        self.tasks.extend(tasks);
        self.duplicates.extend([other.finding].into_iter().chain(other.duplicates));
    }

    fn is_from(&self, item: &str) -> bool {
        self.tasks.iter().any(|task| task == item)
    }

    /// Errs toward `false`: a duplicate does less harm than a lost finding.
    fn is_repeated_by(&self, item: &str, other: &Finding) -> bool {
        let own = &self.finding;
        if !own.overlaps(other) {
            return false;
        }
        let has_same_title = own.title.trim().eq_ignore_ascii_case(other.title.trim());
        // Two findings of one reviewer are distinct, unless title and line are the same.
        if self.is_from(item) {
            return has_same_title && own.line == other.line;
        }
        let titles = likeness(&own.title, &other.title);
        let fix = |it: &Finding| Some((it.line, it.last_line(), it.suggestion.clone()?));
        has_same_title
            || titles >= SAME_TITLE
            || titles >= RELATED_TITLE && likeness(&own.body, &other.body) >= RELATED_BODY
            || fix(own).is_some_and(|own| !own.2.trim().is_empty() && Some(own) == fix(other))
    }
}

#[cfg(test)]
mod tests {
    use orch_agents::finding::Severity;

    use super::*;

    fn at(line: u32, title: &str, body: &str) -> Finding {
        let (path, quote) = ("calc.py".into(), "return a - b".into());
        Finding { path, line, quote, title: title.into(), body: body.into(), ..Finding::default() }
    }

    fn merge(reports: &[(&str, Finding)], declared: &[Duplicate]) -> Vec<RunFinding> {
        let report = |(item, finding)| Report { item, finding, is_unchecked: false };
        merged(reports.iter().cloned().map(report).collect(), declared)
    }

    #[test]
    fn two_reviewers_of_one_problem_give_one_finding_at_its_worst() {
        let mild = at(2, "add subtracts its operands", "It returns the difference, not the sum.");
        let grave = at(2, "Subtraction in add", "Returns a difference where a sum is expected.");
        let grave = Finding { severity: Severity::High, end_line: Some(3), ..grave };
        let all = merge(&[("t[1]", mild), ("t[2]", grave.clone())], &[]);
        assert_eq!(all.len(), 1);
        assert_eq!(all[0].finding, grave);
        assert_eq!(all[0].tasks, ["t[2]", "t[1]"]);
    }

    #[test]
    fn different_findings_stay_apart_in_one_order() {
        let mut reports = [
            ("t[1]", at(2, "Missing null check", "`b` may be None when the form is empty.")),
            ("t[2]", at(2, "Missing bounds check", "Large values overflow the column.")),
            ("t[1]", at(2, "Missing null check of a", "`a` may be None when the form is empty.")),
            ("t[2]", at(9, "Missing null check", "`b` may be None when the form is empty.")),
            ("t[2]", Finding { path: "other.py".into(), ..at(2, "Missing null check", "") }),
        ];
        let forwards = merge(&reports, &[]);
        assert_eq!(forwards.len(), 5);
        reports.reverse();
        assert_eq!(merge(&reports, &[]), forwards);
    }

    #[test]
    fn declared_duplicates_lose_no_finding_and_no_severity() {
        let grave = Finding { severity: Severity::High, ..at(9, "b", "") };
        let reports = [("t[1]", at(2, "a", "")), ("t[2]", grave), ("t[2]", at(20, "c", ""))];
        let [a, b, c] = reports.each_ref().map(|(_, finding)| id_of(finding));
        let pairs = [(&b, &a), (&a, &b), (&c, &c), (&c, &"unknown".to_owned())];
        let all =
            merge(&reports, &pairs.map(|(id, of)| Duplicate { id: id.clone(), of: of.clone() }));
        let shown =
            all.iter().map(|it| (&*it.finding.title, it.finding.severity, it.duplicates.len()));
        assert_eq!(Vec::from_iter(shown), [("a", Severity::High, 1), ("c", Severity::Low, 0)]);
    }
}
