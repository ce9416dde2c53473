//! A target for `scripts/fuzz.sh`: a patch, and after a line of `===` the file that it updates.

use super::parse::{Action, parse};
use super::place::splices;
use crate::builtin::splice::lines;

#[test]
fn fuzz_patches() {
    bolero::check!().with_iterations(100).for_each(|bytes| {
        let text = String::from_utf8_lossy(bytes);
        let (patch, file) = text.split_once("\n===\n").unwrap_or((&text, ""));
        for section in parse(patch).unwrap_or_default() {
            let Action::Update { hunks, .. } = section.action else { continue };
            let mut end = 0;
            for (_, splice) in splices(file, &hunks).unwrap_or_default() {
                assert!(end <= splice.lines.start && splice.lines.start <= splice.lines.end);
                assert!(splice.new.iter().all(|line| patch.contains(line)));
                end = splice.lines.end;
            }
            assert!(end <= lines(file).len());
        }
    });
}
