//! The messages of recent commits, and the commits that wrote a file's lines.

use orch_base::git::CommitId;

use crate::{Error, Repository, Result};

/// Where a line first appeared.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Origin {
    pub commit: CommitId,
    pub path: String,
    pub line: u32,
}

impl Repository {
    /// The last `limit` commits up to `tip` and after `base`, with their messages. Newest first,
    /// and without merges.
    pub async fn recent_commits(
        &self,
        base: Option<&CommitId>,
        tip: &CommitId,
        limit: usize,
    ) -> Result<Vec<(CommitId, String)>> {
        let mut arguments = vec![format!("--max-count={limit}"), tip.to_string()];
        arguments.extend(base.map(|base| format!("^{base}")));
        self.work(move |repository| {
            let git = repository.git(
                "log -z --no-merges --no-show-signature --no-notes --no-color --encoding=UTF-8 --format=%H%n%B",
            );
            let output = git.args(&arguments).run()?;
            let commit = |record: &str| {
                let parsed = record.split_once('\n').and_then(|(id, text)| Some((id.to_owned().try_into().ok()?, text.trim().to_owned())));
                parsed.ok_or_else(|| Error::unexpected_output("log", record.as_bytes()))
            };
            String::from_utf8_lossy(&output).split_terminator('\0').map(commit).collect()
        })
        .await
    }

    /// The origin of each of these lines of `path` at `commit`. Changes of spacing do not count.
    pub async fn blame(&self, commit: &CommitId, path: &str, lines: &[u32]) -> Result<Vec<Origin>> {
        if lines.is_empty() {
            return Ok(Vec::new());
        }
        let mut arguments: Vec<_> = lines.iter().map(|line| format!("-L{line},{line}")).collect();
        arguments.extend([commit.to_string(), "--".to_owned(), path.to_owned()]);
        self.work(move |repository| {
            let git = repository.git("blame --line-porcelain -w --no-textconv --ignore-revs-file=");
            let output = git.settings(["core.quotePath=false"]).args(&arguments).run()?;
            let output = String::from_utf8_lossy(&output);
            // Each record ends with the line itself, after a tab.
            let lines: Vec<_> = output.split_terminator('\n').collect();
            let origin = |record: &[&str]| {
                let mut header = record.first()?.split(' ');
                let path =
                    record.iter().find_map(|line| line.strip_prefix("filename "))?.to_owned();
                Some(Origin {
                    commit: header.next()?.to_owned().try_into().ok()?,
                    line: header.next()?.parse().ok()?,
                    path,
                })
            };
            let origins: Option<_> =
                lines.split_inclusive(|line| line.starts_with('\t')).map(origin).collect();
            origins.ok_or_else(|| Error::unexpected_output("blame", output.as_bytes()))
        })
        .await
    }
}
