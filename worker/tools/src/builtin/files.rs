//! Shared by the file tools: resolves a model's path to a file that the rules permit.

use std::fs::File;
use std::path::Path;
use std::sync::Arc;

use orch_base::secrets::Masker;
use orch_git::Listing;
use rustix::fs::FileType;
use tokio_util::sync::CancellationToken;

use super::error::{ToolError, shown};
use super::root::{LastLink, Location, Root};
use crate::permissions::{Denial, Policy, Redirection};
use crate::scope::partition;

/// Its methods block.
pub(super) struct Files {
    pub(super) root: Root,
    pub(super) tracked: Option<Arc<Listing>>,
    pub(super) policy: Policy,
    pub(super) paths: Vec<String>,
    pub(super) masker: Masker,
    /// Whether commands can leave build products here. If not, every file is tracked or the
    /// model's own, and a `.gitignore` could only hide source from a search.
    pub(super) heeds_ignores: bool,
}

/// The limits on one call.
pub(super) struct Bounds {
    pub(super) chars: usize,
    pub(super) cancel: CancellationToken,
}

impl Bounds {
    /// The characters left for content, so that the notes after it are not truncated.
    pub(super) fn room(&self) -> usize {
        self.chars - (self.chars / 2).min(1_500)
    }

    pub(super) fn check(&self) -> Result<(), ToolError> {
        if self.cancel.is_cancelled() { Err(ToolError::cancelled()) } else { Ok(()) }
    }

    /// For work that is safe to drop. It is boxed to keep the futures of other calls small.
    pub(super) fn unless_cancelled<T>(
        &self,
        work: impl Future<Output = Result<T, ToolError>>,
    ) -> impl Future<Output = Result<T, ToolError>> {
        let work = self.cancel.run_until_cancelled(Box::pin(work));
        async { work.await.ok_or_else(ToolError::cancelled)? }
    }
}

impl Files {
    /// Runs `work` where it may block.
    pub(super) async fn blocking<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Self) -> Result<T, ToolError> + Send + 'static,
    ) -> Result<T, ToolError> {
        let files = Arc::clone(self);
        let ended = tokio::task::spawn_blocking(move || work(&files)).await;
        ended.map_err(|error| ToolError::Failed(format!("The tool broke: {error}.")))?
    }

    /// An existing file or folder that the `Read` rules permit, as named and with links followed.
    pub(super) fn readable(&self, path: &str) -> Result<(Location, FileType), ToolError> {
        let location = self.root.locate(path.as_ref(), LastLink::Follow)?;
        let kind = self.root.kind(&location.real);
        let rules = &self.policy.read;
        for path in [&location.named, &location.real] {
            match kind {
                Ok(FileType::Directory) => rules.check_folder(path)?,
                _ => rules.check(path)?,
            }
        }
        let kind = kind.map_err(|error| self.unreachable(&location, error))?;
        Ok((location, kind))
    }

    /// A path that may be changed. `Read` rules apply too, since an edit's errors show the file.
    pub(super) fn editable(&self, path: &str, last: LastLink) -> Result<Location, ToolError> {
        let location = self.permitted(path, last)?;
        self.check_paths(&location).map(|()| location)
    }

    /// A file that git ignores is no part of the result, so it may be anywhere.
    fn check_paths(&self, Location { named, real }: &Location) -> Result<(), ToolError> {
        if partition(&self.paths, std::slice::from_ref(real)).1.is_empty()
            || self.would_be_ignored(real)
        {
            return Ok(());
        }
        let (path, paths) = (shown(named), self.paths.join(", "));
        Err(ToolError::Failed(format!(
            "`{path}` was not changed: this task may change only {paths}."
        )))
    }

    fn permitted(&self, path: &str, last: LastLink) -> Result<Location, ToolError> {
        let location = self.root.locate(path.as_ref(), last)?;
        self.check_access(&location, true)?;
        if self.tracked.as_ref().is_some_and(|it| it.is_inside_submodule(&location.real)) {
            let path = shown(&location.named);
            return Err(ToolError::Failed(format!(
                "`{path}` is in a submodule, which is read-only."
            )));
        }
        Ok(location)
    }

    /// Whether the starting commit has this file or folder, so that `.gitignore` does not apply.
    pub(super) fn is_tracked(&self, path: &Path) -> bool {
        self.tracked.as_ref().is_some_and(|it| it.get(path).is_some() || it.has_folder(path))
    }

    /// An existing file that may be deleted or moved. A final link is not followed.
    pub(super) fn removable(&self, path: &str) -> Result<Location, ToolError> {
        let location = self.permitted(path, LastLink::Keep)?;
        // Deleting what a command has left behind only brings the files back within `paths`.
        if self.is_tracked(&location.real) {
            self.check_paths(&location)?;
        }
        let kind = self.root.kind(&location.real);
        if kind.map_err(|error| self.unreachable(&location, error))?.is_dir() {
            return Err(ToolError::Failed(format!(
                "`{}` is a folder. Name its files one by one; git keeps no empty folder.",
                shown(&location.named)
            )));
        }
        Ok(location)
    }

    pub(super) fn check_command(&self, command: &str) -> Result<(), ToolError> {
        for Redirection { path, writes } in self.policy.check_script(command)? {
            // Paths outside the worktree are left to the sandbox.
            if let Ok(location) = self.root.locate(&path, LastLink::Follow) {
                self.check_access(&location, writes)?;
            }
        }
        Ok(())
    }

    fn check_access(&self, location: &Location, writes: bool) -> Result<(), Denial> {
        for path in [&location.named, &location.real] {
            if writes {
                self.policy.edit.check(path)?;
            }
            self.policy.read.check(path)?;
        }
        Ok(())
    }

    pub(super) fn open(&self, location: &Location, kind: FileType) -> Result<File, ToolError> {
        let path = shown(&location.named);
        match kind {
            FileType::RegularFile => (self.root.parent(&location.real))
                .and_then(|(folder, name)| folder.file(name))
                .map_err(|error| self.unreachable(location, error)),
            FileType::Directory => {
                Err(ToolError::Failed(format!("`{path}` is a folder. Name a file in it.")))
            }
            _ => Err(ToolError::Failed(format!("`{path}` is not a regular file."))),
        }
    }
}
