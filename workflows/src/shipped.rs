//! The workflows that can be run by name, with no file.

use crate::source::SourceFile;

/// The command line fills in its `base` input, from the CI or the default branch.
pub const REVIEW: &str = "review";
pub const BASE_INPUT: &str = "base";
/// Where a repository keeps its values for the inputs of `review`.
pub const REVIEW_INPUTS: &str = ".orch/review.inputs.yaml";
/// The command line sets its `uncommitted` input if the checkout has changes that the run lacks.
pub const FIX: &str = "fix";

const WORKFLOWS: [(&str, &str); 4] = [
    (REVIEW, include_str!("../shipped/review.yaml")),
    ("audit", include_str!("../shipped/audit.yaml")),
    ("refactor", include_str!("../shipped/refactor.yaml")),
    (FIX, include_str!("../shipped/fix.yaml")),
];

pub fn names() -> impl Iterator<Item = &'static str> {
    WORKFLOWS.into_iter().map(|(name, _)| name)
}

pub fn named(name: &str) -> Option<SourceFile> {
    let (name, text) = WORKFLOWS.into_iter().find(|(known, _)| *known == name)?;
    Some(SourceFile { path: format!("{name} (shipped)"), bytes: text.into() })
}

/// The name of the shipped workflow that `file` is a version of.
pub fn name_of(file: &SourceFile) -> Option<&'static str> {
    names().find(|name| named(name).is_some_and(|own| own.path == file.path))
}
