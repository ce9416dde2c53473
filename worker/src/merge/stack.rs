//! The items of a group that have been applied to the start so far, one layer for each.

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use orch_base::git::CommitId;
use orch_git::merge::{Delta, Patch, Series};
use orch_git::{Edit, Repository, blocking};
use orch_protocol::merge::{BUILDS_ON, Source};
use parking_lot::Mutex;

#[derive(Clone, Debug)]
pub(super) enum Disposition {
    Merged {
        was_resolved: bool,
    },
    Rejected(String),
    /// It conflicts, and the budget could not pay for the resolver.
    Unfunded(String),
}

pub(super) struct Item<'a> {
    pub(super) source: &'a Source,
    pub(super) delta: Arc<Delta>,
    /// The file that the item's key names, if the merge's start has it.
    file: Option<PathBuf>,
    /// The positions of the items that it builds on.
    parents: Vec<usize>,
    /// The newest commit time so far. Its commit uses it, so that a rebuilt one has the same id.
    time: i64,
}

struct Layer {
    disposition: Disposition,
    edits: Vec<Edit>,
    /// The length of the series with this layer.
    commits: usize,
}

pub(super) struct Stack<'a> {
    items: Vec<Item<'a>>,
    layers: Vec<Layer>,
    series: Arc<Mutex<Series>>,
}

impl<'a> Stack<'a> {
    pub(super) async fn new(
        repository: &Repository,
        start: &CommitId,
        session_id: &str,
        sources: &'a [Source],
    ) -> orch_git::Result<Self> {
        let (repository, first, session_id) =
            (repository.clone(), start.clone(), session_id.to_owned());
        let ends: Vec<_> = sources.iter().map(|it| (it.start.clone(), it.commit.clone())).collect();
        let (deltas, times, listing, series): (_, HashMap<_, _>, _, _) = blocking(move || {
            let pairs: Vec<_> = ends.iter().map(|(from, to)| (from, to)).collect();
            let deltas = repository.deltas(&pairs)?;
            let times = repository.commit_times(ends.iter().map(|(_, to)| to).chain([&first]))?;
            let listing = repository.listing(&first)?;
            Ok((deltas, times, listing, Series::new(repository, first, &session_id)?))
        })
        .await?;
        let time_of = |commit| times.get(commit).copied().unwrap_or_default();
        let mut time = time_of(start);
        let mut positions = HashMap::new();
        let items = sources.iter().zip(deltas).enumerate().map(|(position, (source, delta))| {
            time = time.max(time_of(&source.commit));
            let parents = source.builds_on().filter_map(|it| positions.get(it).copied()).collect();
            positions.insert(&source.commit, position);
            let file = source.key().map(PathBuf::from).filter(|path| listing.get(path).is_some());
            Item { source, delta: Arc::new(delta), file, parents, time }
        });
        Ok(Self {
            items: items.collect(),
            layers: Vec::new(),
            series: Arc::new(Mutex::new(series)),
        })
    }

    pub(super) fn height(&self) -> usize {
        self.layers.len()
    }

    /// The item that the next layer is for.
    pub(super) fn next_item(&self) -> &Item<'a> {
        &self.items[self.height()]
    }

    /// What becomes of the next item, if one that it builds on was left out.
    pub(super) fn orphaned(&self) -> Option<Disposition> {
        self.next_item().parents.iter().find_map(|&parent| {
            let reason =
                || format!("{BUILDS_ON} {}, which is left out", self.items[parent].source.id);
            match self.layers[parent].disposition {
                Disposition::Merged { .. } => None,
                Disposition::Rejected(_) => Some(Disposition::Rejected(reason())),
                Disposition::Unfunded(_) => Some(Disposition::Unfunded(reason())),
            }
        })
    }

    pub(super) fn dispositions(&self) -> impl Iterator<Item = (&'a Source, &Disposition)> {
        self.items.iter().zip(&self.layers).map(|(item, layer)| (item.source, &layer.disposition))
    }

    /// The merged items that changed one of these paths, or something above or below one.
    pub(super) fn authors_of(&self, paths: &[&Path]) -> Vec<&'a Source> {
        let is_near = |a: &PathBuf| paths.iter().any(|b| a.starts_with(b) || b.starts_with(a));
        let applied = self.items.iter().zip(&self.layers);
        let near = applied.filter(|(_, layer)| layer.edits.iter().any(|edit| is_near(&edit.path)));
        near.map(|(item, _)| item.source).collect()
    }

    /// The files that the first `height` layers add or change, and the file that each merged item
    /// was for, since its changes to others may be checked only through that one.
    pub(super) fn files_to_verify(&self, height: usize) -> Vec<PathBuf> {
        let (mut changed, mut own) = (BTreeSet::new(), Vec::new());
        for (item, layer) in self.items.iter().zip(&self.layers[..height]) {
            if matches!(layer.disposition, Disposition::Merged { .. }) {
                own.extend(item.file.clone());
            }
            for Edit { path, object } in &layer.edits {
                match object {
                    Some(_) => changed.insert(path.clone()),
                    None => changed.remove(path),
                };
            }
        }
        changed.extend(own);
        changed.into_iter().collect()
    }

    /// A commit of the next item.
    pub(super) fn patch(&self, edits: Vec<Edit>, message: String) -> Patch {
        Patch { edits, message, time: self.next_item().time }
    }

    /// Applies the next item. A patch with no edits makes no commit.
    pub(super) async fn merge(&mut self, patch: Patch, was_resolved: bool) -> orch_git::Result<()> {
        let edits = patch.edits.clone();
        let commits = self.with_series(move |series| {
            if !patch.edits.is_empty() {
                series.push(patch);
            }
            Ok(series.height())
        });
        let commits = commits.await?;
        self.layers.push(Layer {
            disposition: Disposition::Merged { was_resolved },
            edits,
            commits,
        });
        Ok(())
    }

    /// Leaves the next item out.
    pub(super) fn pass_over(&mut self, disposition: Disposition) {
        let commits = self.commits_in(self.height());
        self.layers.push(Layer { disposition, edits: Vec::new(), commits });
    }

    pub(super) async fn truncate(&mut self, height: usize) -> orch_git::Result<()> {
        self.layers.truncate(height);
        let commits = self.commits_in(height);
        self.with_series(move |series| {
            series.truncate(commits);
            Ok(())
        })
        .await
    }

    /// The commit that holds the first `height` layers.
    pub(super) async fn commit(&self, height: usize) -> orch_git::Result<CommitId> {
        let commits = self.commits_in(height);
        self.with_series(move |series| series.commit(commits)).await
    }

    /// Outside this type, `work` must not change the length of the series.
    pub(super) async fn with_series<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Series) -> orch_git::Result<T> + Send + 'static,
    ) -> orch_git::Result<T> {
        let series = self.series.clone();
        blocking(move || work(&mut series.lock())).await
    }

    fn commits_in(&self, height: usize) -> usize {
        self.layers[..height].last().map_or(0, |layer| layer.commits)
    }
}
