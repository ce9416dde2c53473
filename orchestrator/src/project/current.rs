//! Finds a stored run's workflow again, as it now is.

use std::path::{Path, PathBuf};

use orch_core::state::RunInfo;
use orch_git::Repository;
use orch_workflows::{SourceFile, shipped};

use super::files::place_in;
use super::{Captured, Files};
use crate::error::{Error, OrError};

/// The path to store, which holds in another clone too. `None` for a shipped workflow.
pub(crate) fn remembered(
    repository: &Repository,
    workflow: &SourceFile,
) -> Result<Option<PathBuf>, Error> {
    let path = Path::new(&workflow.path);
    let find = || place_in(repository.root(), path)?.map_or_else(|| std::path::absolute(path), Ok);
    shipped::name_of(workflow)
        .is_none()
        .then(find)
        .transpose()
        .or_error(|| format!("cannot reach {}", path.display()))
}

/// Its file, or the name of a shipped one. A run of an earlier release has only the path as typed.
pub(crate) fn path(info: &RunInfo, stored: &Captured) -> PathBuf {
    let typed = &stored.sources.workflow;
    match shipped::name_of(typed) {
        Some(name) => name.into(),
        None => {
            info.checkout.join(info.revision.workflow.as_deref().unwrap_or(Path::new(&typed.path)))
        }
    }
}

/// The first of the workflow and the files that it names to differ in the checkout.
pub(crate) fn edited(
    repository: &Repository,
    info: &RunInfo,
    stored: &Captured,
) -> Option<PathBuf> {
    let workflow =
        Some(path(info, stored)).filter(|it| it.is_absolute() && !info.has_trusted_config)?;
    let named =
        stored.named.iter().map(|file| (workflow.with_file_name("").join(&file.path), file));
    let agents =
        stored.sources.agent_files.iter().map(|file| (info.checkout.join(&file.path), file));
    let mut all =
        [(workflow.clone(), &stored.sources.workflow)].into_iter().chain(named).chain(agents);
    // One that has been moved away since is no edit to apply.
    let differs = |(path, file): &(PathBuf, &SourceFile)| {
        Files::Checkout(repository).read(path).is_ok_and(|bytes| bytes != file.bytes)
    };
    all.find(differs).map(|(path, _)| path)
}
