//! Picks the lines of a failed command's output that say what failed.
//!
//! Test runners end with counts, timings and coverage, so the last lines seldom do.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use regex::RegexSet;

const MOST_LINES: usize = 10;
/// How many lines after one that names a failure may explain it.
const CONTEXT: usize = 2;
const LINE_CHARS: usize = 300;

static FAILURE: LazyLock<RegexSet> = LazyLock::new(|| {
    RegexSet::new([
        r"(?:^|[\s:\[])(?:error|fatal)(?:\[\w+\]| TS\d+)?:",
        r"^\s*(?:[\w.]+\.)?\w*(?:Error|Exception)\b(?: \[\w+\])?(?::|$)",
        r"^\s*(?:(?:--- )?FAIL(?:ED)?\b|\[?ERROR\b|not ok\b|[●✕✖✗×] |E {2,}\S|panic: )",
        r"\.\.\. FAILED$|' (?:\(\d+\) )?panicked at |^\s+\d+:\d+\s+error\s|^\S+\.\w+:\d+:\d+: ",
        r": (?:command )?not found$",
    ])
    .expect("the patterns are valid constants")
});

/// At most ten lines, with the last one among them. Without a known form of failure, the last ten.
pub(super) fn of(output: &str) -> Vec<String> {
    let lines: Vec<_> = output.trim_end().lines().collect();
    let filled = |from: usize| (from..lines.len()).filter(|index| !lines[*index].trim().is_empty());
    let named = (0..lines.len()).filter(|index| FAILURE.is_match(lines[*index]));
    let mut chosen = BTreeSet::new();
    for index in named.flat_map(|index| filled(index).take(1 + CONTEXT)) {
        if chosen.len() == MOST_LINES - 1 || lines.len() <= MOST_LINES {
            break;
        }
        chosen.insert(index);
    }
    let last = if chosen.is_empty() { MOST_LINES } else { 1 };
    chosen.extend(lines.len().saturating_sub(last)..lines.len());
    chosen.into_iter().map(|index| lines[index].chars().take(LINE_CHARS).collect()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_lines_that_name_the_failure_are_shown_and_then_the_last() {
        let noise = "ok some_test (0 errors)\n".repeat(20);
        for failure in [
            "error[E0308]: mismatched types",
            "src/a.ts(3,1): error TS2322: Type 'string' is not assignable",
            "  ● sum › adds",
            "E       assert 1 == 2",
            "AssertionError: 1 != 2",
            "--- FAIL: TestSum (0.00s)",
            "./sum.go:4:2: undefined: total",
            "thread 'adds' (7) panicked at src/lib.rs:3:5:",
            "[ERROR] SumTest.adds:12 expected: <3>",
        ] {
            let output = format!("{noise}{failure}\n\nwhy\nwhere\n{noise}Time: 3s\n");
            assert_eq!(of(&output), [failure, "why", "where", "Time: 3s"]);
        }
        assert_eq!(of(&noise).len(), MOST_LINES);
    }
}
