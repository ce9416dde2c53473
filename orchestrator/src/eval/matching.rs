//! Pairs findings with known defects by their place.

use orch_agents::finding::Finding;
use orch_core::review::RunFinding;
use petgraph::algo::maximum_matching;
use petgraph::graph::UnGraph;

use super::suite::Defect;

/// Indices into a trial's findings and its case's defects.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Pair {
    pub(super) finding: usize,
    pub(super) defect: usize,
}

/// Every finding with every defect that is at most `tolerance` lines away from it.
pub(super) fn nearby(found: &[RunFinding], defects: &[Defect], tolerance: u32) -> Vec<Pair> {
    let is_near = |it: &Finding, defect: &Defect| {
        let overlaps = |first: u32| {
            let last = defect.end_line.unwrap_or(first);
            let (first, last) = (first.min(last), first.max(last));
            let reaches = it.line <= last.saturating_add(tolerance)
                && first <= it.last_line().saturating_add(tolerance);
            reaches && it.side == defect.side && !it.is_whole_file()
        };
        it.path == defect.path && defect.line.is_none_or(overlaps)
    };
    let pairs = (0..found.len())
        .flat_map(|finding| (0..defects.len()).map(move |defect| Pair { finding, defect }));
    let is_pair =
        |pair: &Pair| found[pair.finding].reports().any(|it| is_near(it, &defects[pair.defect]));
    pairs.filter(is_pair).collect()
}

/// As many of `pairs` as possible with no finding and no defect in two, so that neither repeating
/// a finding nor stretching it over a file raises a score.
pub(super) fn one_to_one(pairs: &[Pair]) -> Vec<Pair> {
    let nodes = |pair: &Pair| (2 * pair.finding as u32, 2 * pair.defect as u32 + 1);
    let graph = UnGraph::<(), ()>::from_edges(pairs.iter().map(nodes));
    let matching = maximum_matching(&graph);
    let is_chosen =
        |pair: &Pair| matching.contains_edge(nodes(pair).0.into(), nodes(pair).1.into());
    pairs.iter().copied().filter(is_chosen).collect()
}

#[cfg(test)]
mod tests {
    use orch_agents::finding::Side;

    use super::*;

    fn matched(findings: &[[u32; 2]], defects: &[Option<u32>]) -> usize {
        let found = findings.iter().map(|&[line, last]| {
            let finding =
                Finding { line, end_line: Some(last), quote: "x".into(), ..Finding::default() };
            RunFinding { finding, ..RunFinding::default() }
        });
        let defect = |&line| Defect {
            path: String::new(),
            side: Side::New,
            line,
            end_line: None,
            note: String::new(),
        };
        one_to_one(&nearby(&Vec::from_iter(found), &Vec::from_iter(defects.iter().map(defect)), 3))
            .len()
    }

    #[test]
    fn each_finding_and_each_defect_counts_once_and_no_possible_match_is_lost() {
        assert_eq!(matched(&[[10, 10], [11, 11]], &[Some(10)]), 1);
        assert_eq!(matched(&[[1, 900]], &[Some(10), Some(500)]), 1);
        assert_eq!(matched(&[[12, 12], [7, 7]], &[Some(10), Some(15)]), 2);
        assert_eq!(matched(&[[14, 14]], &[Some(10)]), 0);
        assert_eq!(matched(&[[14, 14]], &[None]), 1);
    }
}
