//! A model of the repository. A tree is a set of patches, and a patch says which checks it fails.

use std::collections::{BTreeMap, BTreeSet};

use orch_base::git::CommitId;
use orch_core::effect::{BranchMove, MoveResult};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::choices::{Choices, Topic};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Patch {
    pub(crate) id: u32,
    pub(crate) flaw: Option<Flaw>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Flaw {
    /// It fails its own item's `verify`, if that has this number.
    Alone(u32),
    /// The same, for a merge's.
    Merged(u32),
    Conflict,
}

#[derive(Clone, Default, PartialEq)]
pub(crate) struct Commit {
    parent: Option<CommitId>,
    pub(crate) tree: BTreeSet<Patch>,
    /// If it is one item's commit, that item's patch.
    pub(crate) patch: Option<Patch>,
    /// If a merge made it, the changes that its trailers name.
    pub(crate) trailers: Vec<String>,
}

pub(crate) struct Git {
    commits: Vec<Commit>,
    patches: u32,
    pub(crate) branches: BTreeMap<String, CommitId>,
    pub(crate) base: CommitId,
    /// The folders of the base, each with its number of files.
    pub(crate) folders: BTreeMap<String, u32>,
}

impl Git {
    pub(crate) fn new(choices: &mut Choices) -> Self {
        let folders = (0..=choices.below(Topic::Workflow, 3)).map(|it| (format!("p{it}"), 1));
        let (commits, branches) = (vec![Commit::default()], BTreeMap::new());
        Self { commits, patches: 0, branches, base: id_of(0), folders: folders.collect() }
    }

    pub(crate) fn get(&self, id: &CommitId) -> &Commit {
        &self.commits[id.short().parse::<usize>().unwrap()]
    }

    /// No result is ever this commit.
    pub(crate) fn root(&self) -> CommitId {
        id_of(0)
    }

    pub(crate) fn new_patch(&mut self, flaw: Option<Flaw>) -> Patch {
        self.patches += 1;
        Patch { id: self.patches, flaw }
    }

    /// An item's commit has the time in it, so it is new each time.
    pub(crate) fn commit(&mut self, parent: &CommitId, patch: Patch) -> CommitId {
        let commit = Commit { patch: Some(patch), ..self.child(parent, [patch]) };
        self.commits.push(commit);
        id_of(self.commits.len() - 1)
    }

    /// The same patches on the same parent give the same commit.
    pub(crate) fn apply(
        &mut self,
        parent: &CommitId,
        patches: impl IntoIterator<Item = Patch>,
        trailers: Vec<String>,
    ) -> CommitId {
        let commit = Commit { trailers, ..self.child(parent, patches) };
        if commit.tree == self.get(parent).tree {
            return parent.clone();
        }
        id_of(self.commits.iter().position(|it| *it == commit).unwrap_or_else(|| {
            self.commits.push(commit);
            self.commits.len() - 1
        }))
    }

    fn child(&self, parent: &CommitId, patches: impl IntoIterator<Item = Patch>) -> Commit {
        let tree = self.get(parent).tree.iter().copied().chain(patches).collect();
        Commit { parent: Some(parent.clone()), tree, ..Commit::default() }
    }

    pub(crate) fn delta(&self, start: &CommitId, commit: &CommitId) -> Vec<Patch> {
        self.get(commit).tree.difference(&self.get(start).tree).copied().collect()
    }

    pub(crate) fn has(&self, commit: &CommitId, patch: Patch) -> bool {
        self.get(commit).tree.contains(&patch)
    }

    pub(crate) fn builds_on(&self, commit: &CommitId, ancestor: &CommitId) -> bool {
        std::iter::successors(Some(commit), |it| self.get(it).parent.as_ref())
            .any(|it| it == ancestor)
    }

    /// The items of a fan-out over files or packages. `p2` depends on all before it.
    pub(crate) fn items(&self, is_ordered: bool) -> Vec<Value> {
        let item = |(path, files): (&String, &u32)| {
            let files = Vec::from_iter((0..*files).map(|file| format!("{path}/{file}")));
            let earlier = self.folders.keys().filter(|it| is_ordered && path == "p2" && *it < path);
            json!({"path": path, "files": files, "dependencies": Vec::from_iter(earlier)})
        };
        self.folders.iter().map(item).collect()
    }

    pub(crate) fn move_branch(&mut self, asked: &BranchMove) -> MoveResult {
        let BranchMove { branch, left_at, commit, fallback, .. } = asked;
        if left_at.as_ref() == Some(commit) || self.swap(branch, left_at.as_ref(), commit) {
            MoveResult::Done
        } else if self.swap(fallback, None, commit) {
            MoveResult::Displaced("it has moved".into())
        } else {
            MoveResult::Failed("both names are taken".into())
        }
    }

    pub(crate) fn delete_branch(&mut self, name: &str, expected: &CommitId) {
        if self.branches.get(name) == Some(expected) {
            self.branches.remove(name);
        }
    }

    fn swap(&mut self, name: &str, expected: Option<&CommitId>, to: &CommitId) -> bool {
        let is_allowed = [expected, Some(to)].contains(&self.branches.get(name));
        if is_allowed {
            self.branches.insert(name.to_owned(), to.clone());
        }
        is_allowed
    }
}

fn id_of(index: usize) -> CommitId {
    format!("{index:012}{:028}", 0).try_into().unwrap()
}
