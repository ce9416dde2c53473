//! Masks a comparison of whole files.
//!
//! Each version is masked whole. A hunk from the middle of a private key has no header by which it
//! could be recognized afterwards.

use orch_base::diff::{Line, Side};
use orch_base::secrets::Masker;

/// The text of each line, masked.
pub(crate) fn masked(lines: &[Line<'_>], masker: &Masker) -> Vec<String> {
    let sides = [Side::Old, Side::New];
    let versions = sides.map(|side| masker.mask(&version(lines, side)).into_owned());
    let versions = versions.each_ref().map(|text| text.split('\n').collect::<Vec<_>>());
    let mask = |line: &Line<'_>| {
        // A line that stays may be recognized as a secret in one version only.
        let forms = sides.iter().zip(&versions);
        let mut forms = forms.filter_map(|(side, all)| Some(all[line.number(*side)? as usize - 1]));
        forms.find(|form| *form != line.text).unwrap_or(line.text).to_owned()
    };
    lines.iter().map(mask).collect()
}

/// `lines` with these texts in place of their own.
pub(crate) fn with_texts<'a>(lines: &[Line<'a>], texts: &'a [String]) -> Vec<Line<'a>> {
    let mut lines = lines.to_vec();
    lines.iter_mut().zip(texts).for_each(|(line, text)| line.text = text);
    lines
}

/// The file as one side has it.
pub(crate) fn version(lines: &[Line<'_>], side: Side) -> String {
    let own = lines.iter().filter(|line| line.number(side).is_some());
    own.flat_map(|line| [line.text, "\n"]).collect()
}
