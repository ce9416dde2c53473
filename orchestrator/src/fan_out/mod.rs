//! The items of a `for_each` over files or packages.
//!
//! With `changed_since`, every changed file is in an item or is left out with a reason, and no diff
//! is cut without saying so. An item depends only on its own files and their changes, never on a
//! commit's id, so a push that does not touch it leaves its prompt, and so its cache entry, as is.

mod entries;
mod grouping;
mod lockfiles;
mod owners;
mod packages;
mod paths;

use std::collections::{BTreeMap, BTreeSet, HashSet};

use orch_agents::failure::{Failure, FailureKind};
use orch_agents::permission::Permissions;
use orch_base::git::CommitId;
use orch_base::text::{clip, decode};
use orch_core::effect::FanOutItems;
use orch_git::Repository;
use orch_git::history::FileChange;
use orch_workflows::{FileQuery, RenderError};
use regex::Regex;
use serde_json::{Value, json};

use self::entries::{Entry, Sorter};
pub(crate) use self::grouping::Grouping;
use self::packages::Packages;

/// The largest diff in one agent's item: about 25,000 tokens.
const MAX_DIFF_BYTES: usize = 100_000;
const FILES_READ_AT_ONCE: usize = 1_000;
const MOST_MESSAGES: usize = 20;
const LONGEST_MESSAGE: usize = 500;

/// `permissions` keep the files that `Read` rules hide out of the diffs.
pub(crate) async fn items(
    repository: &Repository,
    commit: &CommitId,
    query: &FileQuery,
    permissions: &Permissions,
) -> Result<FanOutItems, Failure> {
    let tracked = repository.files(commit).await?;
    let (diff_base, changes, messages) = match &query.changed_since {
        None => (None, Vec::new(), Vec::new()),
        Some(name) => {
            let base = repository.merge_base_with(name, commit).await?;
            let mut changes = repository.file_changes(&base, commit, MAX_DIFF_BYTES).await?;
            for change in changes.iter_mut().filter(|_| query.is_for_agent) {
                lockfiles::keep_new_sources(repository, (&base, commit), change).await?;
            }
            let commits = repository.recent_commits(Some(&base), commit, MOST_MESSAGES).await?;
            let messages = commits.iter().rev().map(|(_, message)| clip(message, LONGEST_MESSAGE));
            (Some(base), changes, messages.collect())
        }
    };
    let former = |change: &FileChange| {
        change.moved_from.clone().or_else(|| change.is_deleted.then(|| change.path.clone()))
    };
    let removed: Vec<_> = changes.iter().filter_map(former).collect();
    let grouping = match query.group_by {
        None => None,
        Some(by) => {
            let now = Tree { commit, paths: &tracked };
            let gone = diff_base.as_ref().map(|commit| Tree { commit, paths: &removed });
            Some(Grouping::read(repository, by, now, gone).await?)
        }
    };
    let (mut query, permissions, is_sampled) =
        (query.clone(), permissions.clone(), query.is_sampled);
    if let Some(pattern) = &query.containing {
        let changed: HashSet<_> = changes.iter().map(|change| &change.path).collect();
        let offered = tracked
            .iter()
            .filter(|path| query.admits(path) && (diff_base.is_none() || changed.contains(path)));
        query.matching = Some(containing(repository, commit, pattern, offered.collect()).await?);
    }
    let found = compute(move || {
        let selected = query.select(&[tracked, removed].concat()).map_err(template_failure)?;
        let mut sorter = Sorter::new(&query, grouping.as_ref(), &permissions);
        match diff_base {
            Some(_) => changes.into_iter().for_each(|change| sorter.add_change(change)),
            None => selected.iter().for_each(|path| sorter.add_file(path)),
        }
        let Sorter { groups, touched, left_out, .. } = sorter;
        let warnings = grouping.as_ref().map_or(&[][..], Grouping::warnings).to_vec();
        let values = match &grouping {
            Some(Grouping::Package(packages)) if query.packages => {
                package_items(&query, packages, groups, &touched, &selected)
            }
            grouping => file_items(&query, grouping.as_ref(), groups),
        };
        let values = query.limit(values).map_err(template_failure)?;
        Ok::<_, Failure>(FanOutItems {
            values,
            diff_base,
            messages,
            sizes: Vec::new(),
            left_out,
            warnings,
        })
    });
    let mut found = found.await??;
    if is_sampled {
        let files = |item: &Value| {
            Vec::from_iter(
                item["files"]
                    .as_array()
                    .into_iter()
                    .flatten()
                    .filter_map(|it| Some(it.as_str()?.to_owned())),
            )
        };
        let mut sizes = repository
            .file_sizes(commit, found.values.iter().flat_map(files).collect())
            .await?
            .into_iter();
        found.sizes =
            found.values.iter().map(|item| sizes.by_ref().take(files(item).len()).sum()).collect();
    }
    Ok(found)
}

/// Those of `paths` whose text matches.
async fn containing(
    repository: &Repository,
    commit: &CommitId,
    pattern: &Regex,
    paths: Vec<&String>,
) -> Result<HashSet<String>, Failure> {
    let mut matching = HashSet::new();
    for paths in paths.chunks(FILES_READ_AT_ONCE) {
        let unreadable = |error| {
            Failure::new(
                FailureKind::Workspace,
                format!("`containing` cannot read a file: {error}; leave it out with `exclude`"),
            )
        };
        let (contents, pattern) =
            (repository.read_files(commit, paths).await.map_err(unreadable)?, pattern.clone());
        let matches = move |bytes: Option<Vec<u8>>| {
            bytes.is_some_and(|bytes| pattern.is_match(&decode(&bytes).text))
        };
        let verdicts: Vec<_> = compute(move || contents.into_iter().map(matches).collect()).await?;
        matching.extend(
            paths
                .iter()
                .zip(verdicts)
                .filter(|(_, matches)| *matches)
                .map(|(path, _)| (*path).clone()),
        );
    }
    Ok(matching)
}

/// Some of a commit's files, sorted or not.
#[derive(Clone, Copy)]
struct Tree<'a> {
    commit: &'a CommitId,
    paths: &'a [String],
}

fn file_items(
    query: &FileQuery,
    grouping: Option<&Grouping>,
    groups: BTreeMap<String, Vec<Entry>>,
) -> Vec<Value> {
    let mut items = Vec::new();
    for (group, entries) in &groups {
        for batch in entries::batches(entries, query) {
            let folder = || paths::common_folder(batch.iter().map(|entry| entry.path.as_str()));
            let head = match grouping {
                Some(Grouping::Owner(_)) => json!({"id": group, "name": group, "path": folder()}),
                Some(Grouping::Package(packages)) => {
                    json!({"name": packages.name_of(group), "path": group})
                }
                None if query.batch_size.is_some() => {
                    json!({"name": paths::name(folder()), "path": folder()})
                }
                _ => json!({"name": paths::name(group), "path": group}),
            };
            items.push(item(head, batch, query));
        }
    }
    items
}

fn package_items(
    query: &FileQuery,
    packages: &Packages,
    mut groups: BTreeMap<String, Vec<Entry>>,
    touched: &BTreeSet<String>,
    selected: &[String],
) -> Vec<Value> {
    let reached = packages.changed_dependencies(touched);
    if query.dependents {
        // A package with every file excluded is excluded itself.
        let admitted: BTreeSet<_> = selected.iter().map(|path| packages.holder_of(path)).collect();
        for dependent in reached.keys().filter(|path| admitted.contains(**path)) {
            groups.entry((*dependent).into()).or_default();
        }
    }
    let chosen = if query.is_ordered { groups.keys().cloned().collect() } else { BTreeSet::new() };
    let dependencies = packages.changed_dependencies(&chosen);
    let dependencies_of = |path: &str| {
        dependencies.get(path).into_iter().flatten().copied().filter(|it| chosen.contains(*it))
    };
    // A package has more dependencies than any of them has, unless they form a cycle.
    let mut groups: Vec<_> = groups.iter().collect();
    groups.sort_by_cached_key(|(path, _)| dependencies_of(path).count());
    let mut items = Vec::new();
    for (path, entries) in groups {
        for batch in entries::batches(entries, query) {
            let mut item =
                item(json!({"name": packages.name_of(path), "path": path}), batch, query);
            if query.changed_since.is_some() {
                let changed = reached.get(path.as_str()).into_iter().flatten();
                item["changed_dependencies"] = changed.copied().collect();
            }
            if query.is_ordered {
                item["dependencies"] = dependencies_of(path).collect();
            }
            items.push(item);
        }
    }
    items
}

fn item(mut item: Value, entries: &[Entry], query: &FileQuery) -> Value {
    item["files"] = entries.iter().map(|entry| entry.path.as_str()).collect();
    if query.changed_since.is_some() {
        let deleted = entries.iter().filter(|entry| entry.is_deleted);
        item["deleted"] = deleted.map(|entry| entry.path.as_str()).collect();
        item["changed_lines"] =
            entries.iter().map(|entry| entry.changed_lines).sum::<usize>().into();
        item["diff"] = entries.iter().map(|entry| entry.diff.as_str()).collect::<String>().into();
    }
    item
}

fn template_failure(error: RenderError) -> Failure {
    Failure::new(FailureKind::Template, error)
}

/// A large repository takes too long to sort on an async thread.
async fn compute<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T, Failure> {
    let result = tokio::task::spawn_blocking(work).await;
    result.map_err(|error| Failure::new(FailureKind::Workspace, error))
}
