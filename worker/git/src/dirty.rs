//! Commits the user's uncommitted changes without moving a branch, for `--dirty`.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use orch_base::git::CommitId;

use super::{At, Repository, Result, Version};

const SUBJECT: &str = "Uncommitted changes";

fn reference(commit: &CommitId) -> String {
    format!("refs/orch/dirty/{commit}")
}

impl Repository {
    /// A commit on `HEAD` of what `git add --all` would stage, or `HEAD` if that is nothing.
    ///
    /// Changes to the files at the real paths `secret` are left out.
    /// The checkout and its index stay as they are. The commit is safe from gc until
    /// [`Repository::drop_dirty`].
    pub async fn commit_dirty(&self, secret: Vec<PathBuf>) -> Result<CommitId> {
        self.work(move |repository| {
            let head = repository.commit_named("HEAD")?;
            let tree = repository.write_checkout(&head, &secret)?;
            let head_tree = repository.git("rev-parse").arg(format!("{head}^{{tree}}")).run()?;
            if head_tree.trim_ascii() == tree.as_bytes() {
                return Ok(head);
            }
            let commit = repository.commit_tree(&tree, Some(&head), SUBJECT)?;
            repository.keep(&reference(&commit), &commit)?;
            Ok(commit)
        })
        .await
    }

    /// Deletes the ref of a commit that [`Repository::commit_dirty`] made. Ignores other commits.
    pub async fn drop_dirty(&self, commit: &CommitId) -> Result<()> {
        let name = reference(commit);
        self.work(|this| this.git("update-ref -d").arg(name).run_with_lock_retries().map(drop))
            .await
    }

    /// The parent of `commit` if [`Repository::commit_dirty`] made it, or else `commit`. Such a
    /// commit is recognized by its subject, since a worker's replica lacks the ref.
    pub(crate) async fn without_dirty(&self, commit: &CommitId) -> Result<CommitId> {
        let commit = commit.clone();
        self.work(move |repository| {
            let subject =
                repository.git("show --no-patch --format=%s").arg(commit.as_str()).text()?;
            match subject == SUBJECT {
                true => repository.commit_named(&format!("{commit}^")),
                false => Ok(commit),
            }
        })
        .await
    }

    /// Stores the checkout as a tree. It starts from a copy of the user's index, which records what
    /// is unchanged, what a sparse checkout leaves out and which ignored files were added by force.
    fn write_checkout(&self, head: &CommitId, secret: &[PathBuf]) -> Result<String> {
        let scratch = tempfile::tempdir().at("make a folder in", &std::env::temp_dir())?;
        let (original, index) = (self.0.git_dir.join("index"), scratch.path().join("index"));
        let git = |command| self.git(command).env("GIT_INDEX_FILE", &index);
        if fs::exists(&original).at("read", &original)? {
            Self::copy_index(&original, &index)?;
        } else {
            git("read-tree").arg(head.as_str()).run()?;
        }
        let outside_cone = (self.git_version() >= Version(2, 34, 0)).then_some("--sparse");
        let root = fs::canonicalize(self.root()).at("resolve", self.root())?;
        let mut add = git("add --all").args(outside_cone).args(["--", "."]);
        for path in secret.iter().filter_map(|path| path.strip_prefix(&root).ok()) {
            let pathspec = |magic: &str| OsString::from_iter([OsStr::new(magic), path.as_os_str()]);
            // Git refuses to exclude an ignored file.
            let listed = git("ls-files --cached --others --exclude-standard --");
            if !listed.arg(pathspec(":(literal)")).run()?.is_empty() {
                git("reset --quiet")
                    .args([head.as_str(), "--"])
                    .arg(pathspec(":(literal)"))
                    .run()?;
                add = add.arg(pathspec(":(exclude,literal)"));
            }
        }
        add.run()?;
        git("write-tree").text()
    }

    /// Preserves the index's mtime, which git uses to detect racily clean entries.
    pub(crate) fn copy_index(from: &Path, to: &Path) -> Result<()> {
        let copy = || {
            let (mut original, mut copy) = (File::open(from)?, File::create(to)?);
            io::copy(&mut original, &mut copy)?;
            copy.set_modified(original.metadata()?.modified()?)
        };
        copy().at("copy the index to", to)
    }
}
