//! Gives a merge the worker's worktrees, sandbox and agent.

use std::path::PathBuf;

use orch_agents::failure::Failure;
use orch_base::git::CommitId;
use orch_protocol::assignment::SessionSpec;
use orch_protocol::transcript::{self, Entry};

use super::runner::run_agent;
use crate::executor::TaskContext;
use crate::merge::{Case, MergeBackend, Verdict};

impl MergeBackend for TaskContext<'_> {
    async fn verify(
        &self,
        commit: &CommitId,
        files: Option<&[PathBuf]>,
    ) -> Result<Verdict, Failure> {
        let failed_check = self.verify_commit(commit, files).await?;
        Ok(failed_check
            .map_or(Verdict::Passed, |failed_check| Verdict::Failed(failed_check.failure.message)))
    }

    async fn resolve(
        &self,
        spec: &SessionSpec,
        Case { onto, marked, .. }: &Case,
        conversation: &mut Vec<Entry>,
    ) -> Result<CommitId, Failure> {
        // As in a merge by hand, the item and its markers are uncommitted changes.
        let files = transcript::last_snapshot(conversation).unwrap_or(marked);
        let mut worktree = self.worktree(spec, onto, Some(files)).await?;
        let resolved = async {
            let conclusion = run_agent(
                self,
                (spec.engines.at(0), spec),
                None,
                onto,
                &mut worktree,
                conversation,
            )
            .await?;
            conclusion.failure.map_or(Ok(()), Err)?;
            let change = worktree.commit("Resolve conflicts").await?;
            self.check_secrets(&worktree.omissions()).map_or(Ok(()), |it| Err(it.failure))?;
            Ok(change.map_or_else(|| onto.clone(), |change| change.commit))
        };
        let resolved = resolved.await;
        worktree.release().await;
        resolved
    }
}
