//! Chooses the findings that get an inline comment, and finds their lines in a diff.

use std::collections::HashMap;

use orch_base::diff::Side;
use orch_core::review::RunFinding;

use super::diff::{FileDiff, Position, Seen};
use super::forge::Inline;
use super::wording;
use crate::error::Error;
use crate::report::Digest;

pub(super) struct Placement<'a> {
    pub(super) run: &'a Digest,
    pub(super) diff: &'a [FileDiff],
    pub(super) most: usize,
    /// The info string of a fence that replaces these lines, if the forge has one.
    pub(super) fence: fn(&Position) -> Option<String>,
}

impl Placement<'_> {
    /// Comments by fingerprint. `text_seen` gives a file as the run saw it, or `None` if that is as
    /// the diff has it.
    pub(super) async fn of<'f>(
        &self,
        findings: impl Iterator<Item = &'f RunFinding>,
        text_seen: impl AsyncFn(&str) -> Result<Option<String>, Error>,
    ) -> Result<Vec<(&'f str, Inline)>, Error> {
        let diff: HashMap<_, _> = self.diff.iter().map(|file| (file.path.as_str(), file)).collect();
        let (mut new, mut texts) = (Vec::new(), HashMap::new());
        for found @ RunFinding { finding, .. } in findings {
            if new.len() >= self.most {
                break;
            }
            let path = finding.path.as_str();
            let Some(file) = diff.get(path) else { continue };
            let needs_text = finding.side == Side::New && !finding.is_whole_file();
            if needs_text && !texts.contains_key(path) {
                texts.insert(path, text_seen(path).await?);
            }
            let text = texts.get(path).and_then(Option::as_ref);
            let lines: Option<Vec<_>> = text.map(|text| text.lines().collect());
            let seen = lines.as_deref().map_or(Seen::AtHead, Seen::Elsewhere);
            let Some(spot) = file.locate(finding, seen) else { continue };
            let fence = (self.fence)(&spot).filter(|_| spot.is_whole);
            let body = wording::comment(found, fence.as_deref(), self.run.is_scripted);
            new.push((found.fingerprint.as_str(), Inline { spot, body }));
        }
        Ok(new)
    }
}
