//! Resolves or rejects an item that conflicts with those before it.
//!
//! A resolution is kept as a change to the files with their markers. When the conflict comes up
//! again, that change is merged into the new marked files, as `git rerere` would do it.

use std::collections::BTreeSet;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use orch_agents::failure::{Failure, FailureKind};
use orch_base::git::CommitId;
use orch_git::merge::{Conflict, ConflictKind, Merged, Patch};
use orch_git::{Edit, Repository, blocking};
use orch_protocol::assignment::SessionSpec;
use orch_protocol::merge::Source;

use super::backend::MergeBackend;
use super::journal::{Case, Concluded, Step};
use super::messages;
use super::queue::Queue;
use super::stack::{Disposition, Stack};

/// One item's conflicts with the stack as it is now.
struct ConflictedItem<'a> {
    source: &'a Source,
    /// The merged items that it conflicts with.
    conflicting: Vec<&'a Source>,
    conflicts: Vec<Conflict>,
    /// The item's edits, with conflict markers.
    marking: Patch,
    /// What the resolver may change.
    scope: BTreeSet<PathBuf>,
}

enum Resolution {
    /// The item's edits to the stack.
    Resolved(Vec<Edit>),
    Refused(String),
    Unfunded(Failure),
}

impl<W: MergeBackend> Queue<'_, W> {
    pub(super) async fn apply_conflicting(
        &mut self,
        stack: &mut Stack<'_>,
        merged: Merged,
    ) -> Result<(), Failure> {
        let conflicted_item = ConflictedItem::new(stack, merged);
        let conflict = messages::conflict(&conflicted_item.conflicting, &conflicted_item.conflicts);
        let ruling = match self.resolver {
            _ if !conflicted_item.conflicts.iter().all(Conflict::is_editable) => {
                Resolution::Refused(
                    "no agent can settle this by editing, so merge it by hand".into(),
                )
            }
            None => Resolution::Refused("merge it by hand, or name an agent in `resolve`".into()),
            Some(resolver) => self.find_resolution(stack, &conflicted_item, resolver).await?,
        };
        let disposition = match ruling {
            Resolution::Resolved(edits) if !edits.is_empty() => {
                let message =
                    messages::commit_message(conflicted_item.source, &conflicted_item.conflicts);
                return Ok(stack.merge(stack.patch(edits, message), true).await?);
            }
            // Counting it as merged would lose its work, and then its branch.
            Resolution::Resolved(_) => Disposition::Rejected(format!(
                "{conflict}; the resolver kept nothing of its change"
            )),
            Resolution::Refused(why) => Disposition::Rejected(format!("{conflict}; {why}")),
            Resolution::Unfunded(refusal) => Disposition::Unfunded(format!(
                "{conflict}; the budget could not pay for the resolver: {refusal}"
            )),
        };
        stack.pass_over(disposition);
        Ok(())
    }

    /// Runs the resolver only if no recorded resolution can be reused.
    async fn find_resolution(
        &mut self,
        stack: &Stack<'_>,
        conflicted_item: &ConflictedItem<'_>,
        resolver: &SessionSpec,
    ) -> Result<Resolution, Failure> {
        let conflict = conflicted_item.digest();
        // Each round ends a conversation, and one on the current files ends the loop.
        loop {
            let (mut refusal, mut unfinished) = (None, None);
            for conversation_for in self.journal.conversations_about(&conflict) {
                match &conversation_for.resolution {
                    Some(Ok(resolved)) => {
                        if let Some(edits) =
                            conflicted_item.reuse(stack, &conversation_for.case, resolved).await?
                        {
                            return Ok(Resolution::Resolved(edits));
                        }
                    }
                    Some(Err(why)) => refusal = Some(why.clone()),
                    None => unfinished = Some(conversation_for.case.clone()),
                }
            }
            let case = match (refusal, &self.out_of_money, unfinished) {
                (Some(why), ..) => return Ok(Resolution::Refused(why)),
                (_, Some(refusal), _) => return Ok(Resolution::Unfunded(refusal.clone())),
                (.., Some(case)) => case,
                _ => Case {
                    conflict: conflict.clone(),
                    onto: stack.commit(stack.height()).await?,
                    marked: conflicted_item.mark(stack).await?,
                },
            };
            self.run_resolver(case, conflicted_item, resolver).await?;
        }
    }

    /// Begins or continues a conversation, until it has concluded or the money has run out.
    async fn run_resolver(
        &mut self,
        case: Case,
        conflicted_item: &ConflictedItem<'_>,
        resolver: &SessionSpec,
    ) -> Result<(), Failure> {
        let ConflictedItem { source, conflicting, conflicts, scope, .. } = conflicted_item;
        let text = format!("{}: {}", source.id, messages::conflict(conflicting, conflicts));
        let spec = SessionSpec {
            prompt: messages::prompt(
                source,
                conflicting,
                conflicts,
                scope,
                &self.assignment.checks.verify,
            ),
            focus: conflicts.iter().map(|it| it.path.to_string_lossy().into_owned()).collect(),
            ..resolver.clone()
        };
        let conversation = self.journal.open(&case, resolver, text).await?;
        let resolution = match self.backend.resolve(&spec, &case, conversation).await {
            Ok(commit) => {
                match conflicted_item.objection(self.repository, &case.marked, &commit).await? {
                    None => Ok(commit),
                    Some(objection) => Err(objection),
                }
            }
            Err(failure) if is_final(failure.kind) => {
                Err(format!("the resolver failed: {failure}"))
            }
            Err(failure)
                if matches!(failure.kind, FailureKind::Budget | FailureKind::TaskBudget) =>
            {
                self.out_of_money = Some(failure);
                return Ok(());
            }
            Err(failure) => return Err(failure),
        };
        let text = match &resolution {
            Ok(commit) => format!("{}: resolved in {}", source.id, commit.short()),
            Err(why) => format!("{}: {why}", source.id),
        };
        self.journal.record(Step::Concluded(Concluded { case, resolution }), text).await
    }
}

/// Whether the failure is this conversation's own, and not the run's or the machine's.
fn is_final(kind: FailureKind) -> bool {
    use FailureKind::{
        BadReply, Blocked, Context, Engine, Hook, InvalidOutput, MaxTurns, ModelRefused, Provider,
        Setup, Stuck,
    };
    [
        BadReply,
        Blocked,
        Context,
        Engine,
        Hook,
        InvalidOutput,
        MaxTurns,
        ModelRefused,
        Provider,
        Setup,
        Stuck,
    ]
    .contains(&kind)
}

impl<'a> ConflictedItem<'a> {
    fn new(stack: &Stack<'a>, Merged { edits, conflicts }: Merged) -> Self {
        let item = stack.next_item();
        let conflicted: Vec<&Path> = conflicts.iter().map(|it| it.path.as_path()).collect();
        let touched: Vec<&Path> = item.delta.differences.keys().map(PathBuf::as_path).collect();
        // A file that this item moves was changed under its old name.
        let mut conflicting =
            stack.authors_of(&Vec::from_iter(conflicts.iter().flat_map(Conflict::paths)));
        if conflicting.is_empty() {
            conflicting = stack.authors_of(&touched);
        }
        let edited = edits.iter().map(|edit| edit.path.as_path());
        let scope =
            conflicted.into_iter().chain(touched).chain(edited).map(Path::to_owned).collect();
        let marking = stack.patch(edits, messages::marked_message(item.source));
        Self { source: item.source, conflicting, conflicts, marking, scope }
    }

    /// Leaves out the lines around the conflicts, which other items may have changed.
    fn digest(&self) -> String {
        let mut hasher = blake3::Hasher::new();
        let mut add =
            |bytes: &[u8]| _ = hasher.update(&(bytes.len() as u64).to_le_bytes()).update(bytes);
        add(self.source.origin.as_ref().unwrap_or(&self.source.commit).as_str().as_bytes());
        for Conflict { path, kind } in &self.conflicts {
            add(path.as_os_str().as_bytes());
            match kind {
                ConflictKind::Lines(regions) => add(&regions.concat()),
                ConflictKind::DeletedByUs(kept)
                | ConflictKind::DeletedByThem(kept)
                | ConflictKind::Renamed { ours: kept, .. } => add(kept.id.as_bytes()),
                ConflictKind::FolderMoved { added } => add(added.as_os_str().as_bytes()),
                ConflictKind::Opaque | ConflictKind::Folder => {}
            }
        }
        hasher.finalize().to_string()
    }

    async fn mark(&self, stack: &Stack<'_>) -> orch_git::Result<CommitId> {
        let marking = self.marking.clone();
        stack.with_series(|series| series.commit_aside(marking)).await
    }

    /// The item's edits under an earlier resolution, unless that no longer fits the files.
    async fn reuse(
        &self,
        stack: &Stack<'_>,
        case: &Case,
        resolved: &CommitId,
    ) -> orch_git::Result<Option<Vec<Edit>>> {
        let (marking, from, to) = (self.marking.clone(), case.marked.clone(), resolved.clone());
        let merged = stack.with_series(move |series| {
            let resolution = series.repository().delta(&from, &to)?;
            series.merge_after(marking, &resolution)
        });
        let Merged { edits, conflicts } = merged.await?;
        Ok(conflicts.is_empty().then_some(edits))
    }

    /// Why the resolver's commit is rejected, if it is.
    async fn objection(
        &self,
        repository: &Repository,
        marked: &CommitId,
        resolved: &CommitId,
    ) -> orch_git::Result<Option<String>> {
        let (repository, marked, resolved) = (repository.clone(), marked.clone(), resolved.clone());
        let (scope, conflicts) = (self.scope.clone(), self.conflicts.clone());
        blocking(move || {
            let changes = repository.delta(&marked, &resolved)?.differences;
            let strays: Vec<_> = changes.keys().filter(|path| !scope.contains(*path)).collect();
            if !strays.is_empty() {
                let files = messages::list(strays.iter().map(|path| path.display()));
                return Ok(Some(format!(
                    "the resolver changed files outside the conflict: {files}"
                )));
            }
            let mut unclean = Vec::new();
            for path in &scope {
                let regions = conflicts.iter().filter(|it| it.path == *path).map(Conflict::regions);
                let regions: usize = regions.sum();
                let has_markers = match changes.get(path) {
                    None => regions > 0,
                    Some(change) => {
                        // A file may have such lines of its own, such as `=======` under a heading.
                        let before = repository.count_markers(change.before.as_ref())?;
                        let after = repository.count_markers(change.after.as_ref())?;
                        before.iter().zip(after).any(|(was, is)| is > was.saturating_sub(regions))
                    }
                };
                unclean.extend(has_markers.then(|| path.display()));
            }
            let files = (!unclean.is_empty()).then(|| messages::list(unclean.iter()));
            Ok(files.map(|files| format!("the resolver left conflict markers in {files}")))
        })
        .await
    }
}
