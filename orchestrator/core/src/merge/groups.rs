//! Divides a merge's sources among its branches.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::num::NonZeroUsize;

use indexmap::IndexMap;
use orch_protocol::merge::{Group, Source};
use petgraph::unionfind::UnionFind;

/// `name_of` gives the folder, package or owner that a source belongs to, if it is grouped. An
/// item stays on its `earlier` branch, and such a branch takes no other, since it may be under review.
pub(super) fn divide<'a>(
    branch: &str,
    sources: Vec<Source>,
    batch_size: Option<NonZeroUsize>,
    earlier: Option<&BTreeMap<String, String>>,
    name_of: impl Fn(&Source) -> Option<&'a String>,
) -> Vec<Group> {
    let mut by_name = BTreeMap::<_, Vec<_>>::new();
    let mut kept = BTreeMap::<&String, Vec<Source>>::new();
    let is_own = |name: &&String| {
        name.strip_prefix(branch).is_some_and(|rest| rest.is_empty() || rest.starts_with('-'))
    };
    for chain in chains(sources) {
        match chain.iter().find_map(|it| earlier?.get(&it.id).filter(is_own)) {
            Some(name) => kept.entry(name).or_default().extend(chain),
            None => by_name.entry(name_of(&chain[0])).or_default().push(chain),
        }
    }
    let mut groups: Vec<_> =
        kept.into_iter().map(|(name, sources)| Group { branch: name.clone(), sources }).collect();
    groups.sort_by_key(|it| it.branch.len());
    let mut taken: HashSet<_> = earlier.into_iter().flat_map(BTreeMap::values).cloned().collect();
    for (name, chains) in by_name {
        let stem = name.map_or(branch.to_owned(), |name| format!("{branch}-{}", slug(name)));
        for sources in batches(chains, batch_size) {
            let numbered = (2..).map(|number| format!("{stem}-{number}"));
            let mut names = [stem.clone()].into_iter().chain(numbered);
            let branch = names.find(|name| taken.insert(name.clone())).unwrap_or_default();
            groups.push(Group { branch, sources });
        }
    }
    groups
}

/// The sets of sources that build on each other, each in its order. They share a branch.
fn chains(sources: Vec<Source>) -> Vec<Vec<Source>> {
    let positions: HashMap<_, _> =
        sources.iter().enumerate().map(|(index, it)| (&it.commit, index)).collect();
    let mut sets = UnionFind::new(sources.len());
    for (index, source) in sources.iter().enumerate() {
        source
            .builds_on()
            .filter_map(|it| positions.get(it))
            .for_each(|other| _ = sets.union(index, *other));
    }
    let mut chains = IndexMap::<_, Vec<_>>::new();
    for (source, set) in sources.into_iter().zip(sets.into_labeling()) {
        chains.entry(set).or_default().push(source);
    }
    chains.into_values().collect()
}

fn batches(chains: Vec<Vec<Source>>, most: Option<NonZeroUsize>) -> Vec<Vec<Source>> {
    let mut batches = Vec::<Vec<Source>>::new();
    for chain in chains {
        match batches.last_mut() {
            Some(last) if most.is_none_or(|most| last.len() + chain.len() <= most.get()) => {
                last.extend(chain);
            }
            _ => batches.push(chain),
        }
    }
    batches
}

/// `@acme/Web UI` is `acme-web-ui`.
fn slug(name: &str) -> String {
    let words: Vec<_> =
        name.split(|c: char| !c.is_alphanumeric()).filter(|it| !it.is_empty()).collect();
    let slug: String = words.join("-").to_lowercase().chars().take(60).collect();
    if slug.is_empty() { "root".to_owned() } else { slug.trim_end_matches('-').to_owned() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_name_makes_a_part_of_a_branch() {
        assert_eq!(
            ["@acme/Web UI", ".", "a..b.lock"].map(slug),
            ["acme-web-ui", "root", "a-b-lock"]
        );
    }
}
