//! Gives workers access to the run's repository and session folders.

use std::path::PathBuf;

use orch_base::git::{Change, CommitId};
use orch_git::bundle::{Bundle, Contents};
use orch_protocol::assignment::Assignment;
use orch_protocol::transcript;
use parking_lot::Mutex;
use tokio::sync::OnceCell;

use super::Run;
use crate::commits::{KnownCommits, Named};
use crate::error::Result;
use crate::payload::Bucket;
use crate::protocol::{Attachments, Origin, PackedCommits};

pub(super) struct Source {
    pub(super) run: Run,
    pub(super) bucket: Bucket,
    origin: OnceCell<Origin>,
    /// Commits whose objects are all present here. Workers may fetch these and no others.
    whole: Mutex<KnownCommits>,
}

impl Source {
    pub(super) fn new(run: Run, bucket: Bucket) -> Self {
        let mut whole = KnownCommits::default();
        whole.add([run.base.clone(), run.trusted.clone()]);
        Self { run, bucket, origin: OnceCell::new(), whole: Mutex::new(whole) }
    }

    pub(super) fn session_dir(&self, session_id: &str) -> PathBuf {
        self.run.sessions_dir.join(session_id)
    }

    /// Bundled and stored once, when the first worker asks.
    pub(super) async fn origin(&self) -> Result<&Origin> {
        let Run { repository, base, trusted, key_variables, .. } = &self.run;
        let make = || async {
            let mut wants = vec![base.clone(), trusted.clone()];
            wants.dedup();
            let contents = Contents { wants, haves: Vec::new(), names_within: Some(base.clone()) };
            Ok(Origin {
                replica_config: repository.replica_config().await?,
                base: base.clone(),
                trusted: trusted.clone(),
                packed: self.ship(contents).await?,
                key_variables: key_variables.clone(),
                untrusted_checkout: self.run.untrusted_checkout.clone(),
            })
        };
        self.origin.get_or_try_init(make).await
    }

    /// Returns the named commits that exist here, and lets workers fetch them. An old snapshot may
    /// be gone, which matters only to a task that needs it.
    pub(super) async fn offer(&self, named: Named) -> Result<Vec<CommitId>> {
        let mut commits = [named.certain, named.possible].concat();
        commits.retain(|id| id.as_str().len() == self.run.base.as_str().len());
        let unchecked = self.whole.lock().lacks(commits.clone());
        let found = self.run.repository.commits_among(unchecked).await?;
        let mut whole = self.whole.lock();
        whole.add(found);
        commits.retain(|commit| whole.has(commit));
        Ok(commits)
    }

    pub(super) async fn fetch(
        &self,
        mut wants: Vec<CommitId>,
        mut haves: Vec<CommitId>,
    ) -> Result<PackedCommits> {
        for commits in [&mut wants, &mut haves] {
            commits.retain(|commit| self.whole.lock().has(commit));
        }
        self.ship(Contents { wants, haves, names_within: None }).await
    }

    async fn ship(&self, contents: Contents) -> Result<PackedCommits> {
        let Bundle { file, shallow } =
            self.run.repository.bundle(contents, &self.run.sessions_dir).await?;
        Ok(PackedCommits { bundle: self.bucket.pack(file.into()).await?, shallow })
    }

    /// Imports the commits that a message names, and protects them from `git gc`.
    pub(super) async fn admit(
        &self,
        task: &Assignment,
        named: Named,
        attachments: &Attachments,
    ) -> Result<()> {
        // Two tasks may make the very same commit, and each needs its own ref to it.
        let mut commits = self.whole.lock().lacks(named.certain);
        commits.retain(|commit| !attachments.commits.contains(commit));
        commits.extend(attachments.commits.iter().cloned());
        if commits.is_empty() {
            return Ok(());
        }
        let bundle = match &attachments.bundle {
            Some(payload) => Some(self.bucket.unpack(payload).await?),
            None => None,
        };
        let mut known = vec![task.start.clone(), self.run.base.clone()];
        known.extend(attachments.haves.iter().filter(|it| self.whole.lock().has(it)).cloned());
        self.run.repository.admit(bundle, commits.clone(), known, &task.session_id).await?;
        self.whole.lock().add(commits);
        Ok(())
    }

    /// Commits a task's last snapshot as its change, when no worker is left to do so.
    pub(super) async fn salvage(
        &self,
        task: &Assignment,
        history: &[transcript::Entry],
    ) -> Result<Option<Change>> {
        let Some(snapshot) = transcript::last_snapshot(history) else { return Ok(None) };
        let repository = &self.run.repository;
        let files = repository.changed_files(&task.start, snapshot).await?;
        if files.is_empty() {
            return Ok(None);
        }
        let message = format!("{} (unfinished)", task.id.replace(char::is_control, " "));
        let commit = repository.commit_snapshot(snapshot, &task.start, message, &task.session_id);
        Ok(Some(Change { commit: commit.await?, files }))
    }
}
