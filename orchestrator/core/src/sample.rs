//! Chooses the items of `--sample`, so that they are spread over sizes and folders.

use std::collections::{HashMap, HashSet};
use std::path::Path;

pub(crate) struct Candidate<'a> {
    pub(crate) index: usize,
    pub(crate) path: &'a str,
    pub(crate) bytes: u64,
}

/// A stratified sample: one item from each of `count` ranges of size. Of those in a range, it takes
/// the one that shares the fewest folders with the items so far, and then the most typical.
pub(crate) fn choose(mut all: Vec<Candidate<'_>>, count: usize) -> HashSet<usize> {
    all.sort_by_key(|it| (it.bytes, it.index));
    let (count, mut taken) = (count.min(all.len()), HashMap::<&Path, usize>::new());
    let pick = |stratum: usize| {
        let range = &all[stratum * all.len() / count..(stratum + 1) * all.len() / count];
        let shared = |it: &Candidate<'_>| {
            Path::new(it.path).ancestors().filter_map(|it| taken.get(it)).sum::<usize>()
        };
        let (_, chosen) = range
            .iter()
            .enumerate()
            .min_by_key(|(at, it)| (shared(it), at.abs_diff(range.len() / 2)))?;
        Path::new(chosen.path)
            .ancestors()
            .for_each(|folder| *taken.entry(folder).or_default() += 1);
        Some(chosen.index)
    };
    (0..count).filter_map(pick).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_folder_and_each_range_of_size_has_an_item() {
        let paths: Vec<_> = (0..90).map(|index| format!("src/{}/{index}.js", index / 30)).collect();
        let bytes = |index: usize| (index * 7 % 90) as u64;
        let all = || {
            paths
                .iter()
                .enumerate()
                .map(|(index, path)| Candidate { index, path, bytes: bytes(index) })
                .collect()
        };
        let chosen = choose(all(), 3);
        assert_eq!(chosen.iter().map(|index| index / 30).collect::<HashSet<_>>().len(), 3);
        assert_eq!(chosen.iter().map(|index| bytes(*index) / 30).collect::<HashSet<_>>().len(), 3);
        assert_eq!(choose(all(), 500).len(), 90);
    }
}
