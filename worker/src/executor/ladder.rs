//! Decides what follows a failed attempt. It is a function of the recorded entries alone, so a
//! resumed task decides as the first invocation would have.

use std::sync::LazyLock;

use orch_agents::failure::FailureKind;
use orch_agents::model::ModelId;
use orch_base::git::CommitId;
use orch_protocol::revision::REDO;
use orch_protocol::transcript::Entry;
use regex::Regex;

use super::checks::{CheckFailure, SILENCE};

/// What differs between two runs of a command that fails for one reason, in the order removed.
static NOISE: LazyLock<[Regex; 5]> = LazyLock::new(|| {
    [
        r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d\S*|\b\d\d?:\d\d:\d\d(?:[.,]\d+)?",
        r"\b\d+(?:[.,]\d+)? ?(?:[nµum]?s|secs?|seconds?|m|mins?|minutes?)\b|\b\d+m[\d.]+s\b",
        r"\b(?i:duration(?:_ms)?|elapsed|time|seed|pid)[ \t:=]+\d[\d.]*",
        r"/\S*/(?:[0-9a-f]{10}|sandbox)/tree\b|(?:/[^\s/]+)*/(?:tmp|var/folders)/\S+",
        r"\b0x[0-9a-f]{6,}\b|\b(?:cmd|out)_[0-9a-f]{12}\b|' \(\d+\) panicked",
    ]
    .map(|kind| Regex::new(kind).expect("the pattern is a valid constant"))
});

/// Opens the last line of the feedback for a further attempt.
pub(super) const ATTEMPTS_LEFT: &str = "Attempts left: ";

/// Who makes an attempt.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Rung<'a> {
    pub model: &'a ModelId,
    /// `None` for orch's own agent.
    pub engine: Option<&'a str>,
}

impl Rung<'_> {
    pub(super) fn restart(self, told: String, start: Option<CommitId>) -> Entry {
        let (model, engine) = (self.model.clone(), self.engine.map(Into::into));
        Entry::Restarted { model, engine, told, start }
    }
}

/// A task's progress through its attempts and its ladder.
pub(super) struct AttemptState<'a> {
    /// One for each attempt, and the last repeats. A command has none.
    rungs: &'a [Rung<'a>],
    /// The place in `rungs` of the attempt under way.
    pub rung: usize,
    /// The attempts before it.
    pub failed: u32,
    /// How the last of them failed, if that was in this conversation.
    last: Option<String>,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Next {
    /// The same conversation goes on; a command runs again.
    Retry,
    /// A fresh conversation begins, at this rung.
    Restart(usize),
    OutOfAttempts,
    /// Attempts are left, but they would only fail in the same way.
    Futile,
}

impl<'a> AttemptState<'a> {
    pub(super) fn of(rungs: &'a [Rung<'a>], history: &[Entry]) -> Self {
        let mut state = Self { rungs, rung: 0, failed: 0, last: None };
        for entry in history {
            match entry {
                Entry::AttemptFailed { failure, feedback, snapshot } => {
                    state.failed += 1;
                    state.rung = state.next_rung();
                    state.last = Some(signature(failure.kind, feedback, snapshot.as_ref()));
                }
                Entry::Restarted { model, engine, .. } => {
                    let restarted = Rung { model, engine: engine.as_deref() };
                    let ahead = rungs.iter().skip(state.rung).position(|rung| *rung == restarted);
                    state.rung += ahead.unwrap_or(0);
                    state.last = None;
                }
                Entry::Step { name, .. } if name == REDO => state = Self::of(rungs, &[]),
                _ => {}
            }
        }
        state
    }

    pub(super) fn after(
        &self,
        failed_check: &CheckFailure,
        snapshot: Option<&CommitId>,
        attempts: u32,
    ) -> Next {
        if self.failed + 1 >= attempts {
            return Next::OutOfAttempts;
        }
        // A command is retried even after the same failure, since it may be flaky.
        let Some(current) = self.rungs.get(self.rung) else { return Next::Retry };
        let (kind, next) = (failed_check.failure.kind, self.next_rung());
        let other = (next..self.rungs.len()).find(|rung| self.rungs[*rung] != *current);
        if kind == FailureKind::Blocked {
            // The same agent could only be told what it has just said.
            other.map_or(Next::OutOfAttempts, Next::Restart)
        } else if self.last == Some(signature(kind, &failed_check.feedback, snapshot)) {
            other.map_or(Next::Futile, Next::Restart)
        } else if self.rungs[next] != *current || kind == FailureKind::Context {
            Next::Restart(next)
        } else {
            Next::Retry
        }
    }

    fn next_rung(&self) -> usize {
        (self.rung + 1).min(self.rungs.len().saturating_sub(1))
    }
}

/// Whether a failure counts as an attempt. Budget, timeouts, refusals and machine faults do not.
pub(super) fn spends_an_attempt(kind: FailureKind) -> bool {
    use FailureKind::{BadReply, Blocked, CommandFailed, Context, InvalidOutput, MaxTurns, Stuck};
    matches!(kind, BadReply | Blocked | CommandFailed | Context | InvalidOutput | MaxTurns | Stuck)
}

/// Equal for failures that are the same.
fn signature(kind: FailureKind, feedback: &str, snapshot: Option<&CommitId>) -> String {
    if spends_an_attempt(kind) {
        return format!("{kind:?}");
    }
    let feedback =
        feedback.rsplit_once(&format!("\n\n{ATTEMPTS_LEFT}")).map_or(feedback, |it| it.0);
    // A command that prints nothing can fail for any reason, so only equal files make it the same.
    let files = snapshot.filter(|_| feedback.lines().any(|line| line == SILENCE));
    let quiet = NOISE.iter().fold(feedback.to_owned(), |text, it| it.replace_all(&text, "").into());
    // Tests that run in parallel report in any order.
    let mut lines: Vec<_> =
        quiet.lines().map(|line| line.split_whitespace().collect::<String>()).collect();
    lines.sort_unstable();
    format!("{kind:?} {files:?} {}", lines.join("\n"))
}

#[cfg(test)]
mod tests {
    use orch_agents::failure::Failure;

    use super::*;

    /// Which model makes each attempt, when they fail with these outputs, and why it ends.
    fn climb(ladder: &str, attempts: u32, outputs: &[&str]) -> String {
        let id = |name: char| format!("p/{name}").parse::<ModelId>().unwrap();
        let ids: Vec<_> = ladder.chars().map(id).collect();
        let rungs: Vec<_> = ids.iter().map(|model| Rung { model, engine: None }).collect();
        let (mut history, mut story) = (Vec::new(), String::new());
        for output in outputs {
            let state = AttemptState::of(&rungs, &history);
            story += rungs[state.rung].model.name();
            let failure = Failure::new(FailureKind::Verify, "red");
            let failed_check =
                CheckFailure { failure: failure.clone(), feedback: (*output).to_owned() };
            let next = state.after(&failed_check, None, attempts);
            history.push(Entry::AttemptFailed {
                failure,
                feedback: failed_check.feedback,
                snapshot: None,
            });
            match next {
                Next::Retry => {}
                Next::Restart(rung) => {
                    story.push('|');
                    history.push(rungs[rung].restart(String::new(), None));
                }
                end => return format!("{story} {end:?}"),
            }
        }
        story
    }

    #[test]
    fn each_attempt_has_its_model_and_the_last_repeats() {
        assert_eq!(climb("s", 3, &["a", "b", "c", "d"]), "sss OutOfAttempts");
        assert_eq!(climb("ssl", 5, &["a", "b", "c", "d", "e"]), "ss|lll OutOfAttempts");
        assert_eq!(climb("sls", 3, &["a", "b", "c"]), "s|l|s OutOfAttempts");
    }

    #[test]
    fn a_repeated_failure_moves_up_the_ladder_or_ends_the_task() {
        assert_eq!(climb("s", 9, &["a", "b", "b", "c"]), "sss Futile");
        assert_eq!(climb("ssssl", 9, &["a", "a", "a", "a", "a"]), "ss|ll Futile");
    }

    #[test]
    fn timings_places_and_order_do_not_make_a_failure_new() {
        let same = |a, b| {
            signature(FailureKind::Verify, a, None) == signature(FailureKind::Verify, b, None)
        };
        for (a, b) in [
            ("1 failed in 0.52s", "1 failed in 11.03s"),
            ("Time:   1.2 s\n✕ adds (3 ms)", "Time: 0.9 s\n✕ adds (14 ms)"),
            ("2026-01-02T03:04:05Z no /tmp/x1/a", "2026-01-02T03:04:59Z no /tmp/y22/a"),
            ("at /c/r-1/00aa11bb22/tree/a.js:3", "at /c/r-1/ffee33dd44/tree/a.js:3"),
            ("a ... FAILED\nb ... ok", "b ... ok\na ... FAILED"),
            ("thread 'a' (41) panicked", "thread 'a' (977) panicked"),
        ] {
            assert!(same(a, b), "{a}");
        }
        for (a, b) in [
            ("3 failed in 0.5s", "2 failed in 0.5s"),
            ("a.js:3:1 expected 4", "a.js:3:1 expected 5"),
            ("/tmp/c/00aa11bb22/tree/a.js fails", "/tmp/c/00aa11bb22/tree/b.js fails"),
        ] {
            assert!(!same(a, b), "{a}");
        }
    }
}
