//! The ancestry of a run's commits. Orch made every commit after the base, so this needs no git.

use std::collections::{HashMap, HashSet};

use orch_agents::failure::Failure;
use orch_base::git::CommitId;

use crate::scheduler::ItemKey;
use crate::state::Session;

pub(crate) struct Lineage {
    base: CommitId,
    /// For each commit of the run, the item that made it and the commit that it started from.
    origins: HashMap<CommitId, (ItemKey, CommitId)>,
    /// For each commit that combines several items' changes, what they were applied to and their commits.
    combinations: HashMap<CommitId, (CommitId, Vec<CommitId>)>,
    by_parts: HashMap<Vec<CommitId>, CommitId>,
    /// For each resolved item, its own commit, or else the one it started from.
    tips: HashMap<ItemKey, CommitId>,
    /// The merges that made several branches, and so have no single tip.
    divided: HashSet<ItemKey>,
    /// Where each task starts, unless an item says otherwise.
    starts: HashMap<usize, Result<CommitId, Failure>>,
}

impl Lineage {
    pub(crate) fn new(base: CommitId) -> Self {
        let (origins, combinations, by_parts, tips, divided, starts) = Default::default();
        Self { base, origins, combinations, by_parts, tips, divided, starts }
    }

    pub(crate) fn add(&mut self, item: ItemKey, session: &Session) {
        // A result that was kept from an earlier base is nothing to build on.
        let is_current = match self.tips.get(&item) {
            Some(start) => *start == session.start,
            None => self.contains(&session.start, &self.base),
        };
        if !is_current {
            return;
        }
        let branches = session.merged.iter().flat_map(|merged| &merged.branches);
        if branches.clone().count() > 1 {
            self.divided.insert(item);
        }
        let commits = session.commit().into_iter().chain(branches.map(|branch| &branch.commit));
        for commit in commits.filter(|commit| **commit != session.start) {
            self.origins.entry(commit.clone()).or_insert((item, session.start.clone()));
        }
        self.tips.extend(session.commit().map(|commit| (item, commit.clone())));
    }

    pub(crate) fn maker_of(&self, commit: &CommitId) -> Option<ItemKey> {
        self.origins.get(commit).map(|(item, _)| *item)
    }

    /// From `commit` itself back to the base.
    pub(crate) fn ancestors<'a>(
        &'a self,
        commit: &'a CommitId,
    ) -> impl Iterator<Item = &'a CommitId> {
        std::iter::successors(Some(commit), |it| {
            let combined = || self.combinations.get(it).map(|(start, _)| start);
            self.origins.get(it).map(|(_, start)| start).or_else(combined)
        })
    }

    pub(crate) fn add_combination(
        &mut self,
        commit: CommitId,
        start: CommitId,
        parts: Vec<CommitId>,
    ) {
        self.by_parts.insert(parts.clone(), commit.clone());
        if commit != start {
            self.combinations.insert(commit, (start, parts));
        }
    }

    pub(crate) fn combination_of(&self, parts: &[CommitId]) -> Option<&CommitId> {
        self.by_parts.get(parts)
    }

    /// The commits that `commit` combines. Empty for any other commit.
    pub(crate) fn parts_of(&self, commit: &CommitId) -> &[CommitId] {
        self.combinations.get(commit).map_or(&[], |(_, parts)| parts)
    }

    pub(crate) fn contains(&self, commit: &CommitId, ancestor: &CommitId) -> bool {
        self.ancestors(commit).any(|it| it == ancestor)
    }

    /// Records `commit` as the tip of `item` until the item has a commit of its own.
    pub(crate) fn begin(&mut self, item: ItemKey, commit: CommitId) {
        self.tips.insert(item, commit);
    }

    pub(crate) fn base(&self) -> &CommitId {
        &self.base
    }

    pub(crate) fn tip(&self, item: ItemKey) -> Option<&CommitId> {
        self.tips.get(&item)
    }

    pub(crate) fn is_divided(&self, item: ItemKey) -> bool {
        self.divided.contains(&item)
    }

    /// Only the first call for a task has an effect.
    pub(crate) fn set_start(&mut self, task: usize, start: Result<CommitId, Failure>) {
        self.starts.entry(task).or_insert(start);
    }

    pub(crate) fn start(&self, task: usize) -> Option<&Result<CommitId, Failure>> {
        self.starts.get(&task)
    }
}
