//! Reads a repository's own values for the inputs of the shipped review.

use orch_base::git::CommitId;
use orch_git::Repository;
use orch_workflows::SourceFile;
use orch_workflows::shipped::REVIEW_INPUTS;

use super::files::{Files, is_absent};
use crate::error::{Error, OrError};
use crate::terminal;

pub(crate) enum InputsSource<'a> {
    Commit(&'a CommitId),
    Checkout,
    /// The tip of the branch `target`, so that the change at `head` cannot loosen its own review.
    Base {
        target: &'a str,
        head: &'a CommitId,
    },
}

/// `None` if there is no such file.
pub(crate) async fn review_inputs(
    repository: &Repository,
    source: InputsSource<'_>,
) -> Result<Option<SourceFile>, Error> {
    let read = |files: Files<'_>| match files.read(&repository.root().join(REVIEW_INPUTS)) {
        Err(error) if is_absent(&error) => Ok(None),
        bytes => bytes.map(Some).or_error(|| format!("cannot read {REVIEW_INPUTS}")),
    };
    let bytes = match source {
        InputsSource::Commit(commit) => read(Files::Trusted(repository, commit))?,
        InputsSource::Checkout => read(Files::Checkout(repository))?,
        InputsSource::Base { target, head } => {
            // This also fetches the branch. If there is none, listing the change says so.
            let Ok(merge_base) = repository.merge_base_with(target, head).await else {
                return Ok(None);
            };
            let tip = match repository.resolve(target).await {
                Ok(tip) => tip,
                Err(_) => {
                    repository.resolve(&format!("origin/{target}")).await.unwrap_or(merge_base)
                }
            };
            let bytes = read(Files::Trusted(repository, &tip))?;
            let without_cr = |bytes: &Option<Vec<u8>>| {
                Some(bytes.as_ref()?.iter().filter(|it| **it != b'\r').copied().collect::<Vec<_>>())
            };
            if without_cr(&read(Files::Checkout(repository))?) != without_cr(&bytes) {
                terminal::note(format!(
                    "{REVIEW_INPUTS} is read from {}, where it differs from yours. `--config-from .` tries yours.",
                    terminal::sanitize(target)
                ));
            }
            bytes
        }
    };
    Ok(bytes.map(|bytes| SourceFile { path: REVIEW_INPUTS.to_owned(), bytes }))
}
