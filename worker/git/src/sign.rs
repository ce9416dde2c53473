//! Signs a chain of commits with the key that git is configured with.

use orch_base::git::{CommitId, branch_component};

use super::{Error, Repository, Result, SNAPSHOTS};
use crate::program::commit_in;

impl Repository {
    /// A signed copy of `base..tip`, with the same files, messages, authors and dates.
    ///
    /// A signature can differ each time, so the copy is kept among the session's snapshots and reused.
    pub async fn signed(
        &self,
        base: &CommitId,
        tip: &CommitId,
        session_id: &str,
    ) -> Result<CommitId> {
        let reference = format!("{SNAPSHOTS}{}/signed-{tip}", branch_component(session_id));
        let (mut parent, range) = (base.clone(), format!("{base}..{tip}"));
        self.work(move |repository| {
            if let Some(id) = repository.git("rev-parse --quiet --verify").arg(&reference).ask()? {
                return commit_in("rev-parse", &id);
            }
            let log = repository
                .git("log -z --reverse --no-show-signature --no-notes --no-mailmap --date=raw");
            let output = log.arg("--format=%T%n%an%n%ae%n%ad%n%B").arg(&range).arg("--").run()?;
            let committer = &repository.config().committer;
            for record in String::from_utf8_lossy(&output).split_terminator('\0') {
                let [tree, name, email, date, message] =
                    record.splitn(5, '\n').collect::<Vec<_>>()[..]
                else {
                    return Err(Error::unexpected_output("log", record.as_bytes()));
                };
                let git = repository.git("commit-tree -S -p").args([parent.as_str(), tree]);
                let git = git
                    .env("GIT_AUTHOR_NAME", name)
                    .env("GIT_AUTHOR_EMAIL", email)
                    .env("GIT_AUTHOR_DATE", date);
                let git = git
                    .env("GIT_COMMITTER_NAME", &committer.name)
                    .env("GIT_COMMITTER_EMAIL", &committer.email);
                parent = commit_in(
                    "commit-tree",
                    &git.env("GIT_COMMITTER_DATE", date).input(message.into()).run()?,
                )?;
            }
            repository.keep(&reference, &parent).map(|()| parent)
        })
        .await
    }
}
