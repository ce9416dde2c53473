//! Takes a run's commits to another clone, in a bundle that git itself can read.

use std::collections::HashSet;
use std::path::PathBuf;

use orch_base::git::{CommitId, branch_component};

use super::{Repository, Result, SNAPSHOTS};

impl Repository {
    /// Writes the snapshots of `sessions` to `file`, with each of `results` as one more of its
    /// session. The history that `base` shares with `HEAD` is left out. Returns whether there was
    /// anything to write.
    pub async fn export(
        &self,
        sessions: Vec<String>,
        results: Vec<(String, CommitId)>,
        base: &CommitId,
        file: PathBuf,
    ) -> Result<bool> {
        let present: HashSet<_> = self
            .commits_among(results.iter().map(|it| it.1.clone()).collect())
            .await?
            .into_iter()
            .collect();
        let base = base.clone();
        self.work(move |repository| {
            let kept = results.iter().filter(|(_, commit)| present.contains(commit));
            let updates = kept.map(|(session, commit)| {
                format!("update {SNAPSHOTS}{}/{commit} {commit}\n", branch_component(session))
            });
            repository
                .git("update-ref --stdin")
                .input(updates.collect::<String>().into())
                .run_with_lock_retries()?;

            let folders: HashSet<_> = sessions.iter().map(|id| branch_component(id)).collect();
            let refs = repository.git("for-each-ref --format=%(refname)").arg(SNAPSHOTS).text()?;
            let own = refs
                .lines()
                .filter(|name| name.rsplit('/').nth(1).is_some_and(|id| folders.contains(id)));
            let shared = repository.git("merge-base HEAD").arg(base.as_str()).ask()?;
            let shared = shared.map(|id| format!("^{}", String::from_utf8_lossy(&id)));
            let revisions =
                own.map(|name| format!("{name}\n")).chain(shared).collect::<String>().into_bytes();
            // Git refuses to write an empty bundle.
            if repository
                .git("rev-list --max-count=1 --stdin")
                .input(revisions.clone())
                .run()?
                .is_empty()
            {
                return Ok(false);
            }
            repository
                .git("bundle create --quiet")
                .arg(&file)
                .arg("--stdin")
                .input(revisions)
                .run()
                .map(|_| true)
        })
        .await
    }

    /// Takes in what [`Repository::export`] wrote. It changes no ref but snapshots.
    pub async fn import_bundle(&self, file: PathBuf) -> Result<()> {
        self.work(move |repository| {
            let git = repository
                .git("fetch --quiet --no-tags --no-write-fetch-head --no-recurse-submodules --");
            git.arg(file)
                .arg(format!("+{SNAPSHOTS}*:{SNAPSHOTS}*"))
                .run_with_lock_retries()
                .map(drop)
        })
        .await
    }
}
