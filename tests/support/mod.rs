//! What the tests stand on: a scratch project, the `orch` process, its result and a model server.

mod network;
mod process;
mod project;
mod recorder;
mod report;
mod server;

use std::ops::Range;
use std::path::Path;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

pub(crate) use network::{Authority, Relay, Website, as_remote};
pub(crate) use process::{Finished, Running, Signal};
pub(crate) use project::{KEY, Project};
pub(crate) use recorder::{Received, Recorder};
pub(crate) use report::{Report, Status};
pub(crate) use serde_json::{Value, json};
pub(crate) use server::models::{SUMMARY, by_turn, steps, summary};
pub(crate) use server::reply::{
    Fault, Latch, Reply, bash, call, done, read, say, search, submit, write,
};
pub(crate) use server::request::{Api, Request};
pub(crate) use server::{Server, Settings};

/// Ticks in one US dollar.
pub(crate) const USD: u64 = 10_000_000_000;

/// How long a test waits before it calls something hung. No passing test comes near it.
const HANG_TIMEOUT: Duration = Duration::from_secs(120);

pub(crate) static RUNTIME: LazyLock<tokio::runtime::Runtime> =
    LazyLock::new(|| tokio::runtime::Runtime::new().unwrap());

/// The folder of orch's own README.
pub(crate) fn source_root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

#[track_caller]
pub(crate) fn wait_until(what: &str, condition: impl FnMut() -> bool) {
    assert!(eventually(condition), "gave up waiting for {what}");
}

fn eventually(mut condition: impl FnMut() -> bool) -> bool {
    let deadline = Instant::now() + HANG_TIMEOUT;
    while !condition() {
        if Instant::now() > deadline {
            return false;
        }
        std::thread::sleep(Duration::from_millis(5));
    }
    true
}

/// Asserts that `text` holds each of `words`, whatever their case.
#[track_caller]
pub(crate) fn assert_mentions(text: &str, words: &[&str]) {
    let lower = text.to_lowercase();
    for word in words {
        assert!(lower.contains(&word.to_lowercase()), "expected {word:?} in:\n{text}");
    }
}

#[track_caller]
pub(crate) fn assert_omits(text: &str, words: &[&str]) {
    for word in words {
        assert!(!text.contains(word), "did not expect {word:?} in:\n{text}");
    }
}

/// A workflow whose one task `t` runs the jobs `0..items`. `task` holds further keys of the task,
/// separated by commas, and `top` further lines of the workflow.
pub(crate) fn fan_out(items: usize, task: &str, top: &str) -> String {
    let items: Vec<_> = (0..items).collect();
    format!("{top}\ntasks:\n  t: {{for_each: {items:?}, prompt: 'Job=${{{{ item }}}}', {task}}}\n")
}

/// A workflow with the one task and job `t`. The arguments are those of [`fan_out`].
pub(crate) fn single(task: &str, top: &str) -> String {
    format!("{top}\ntasks:\n  t: {{prompt: Job=t, {task}}}\n")
}

/// An amount as it is written in a workflow or a flag.
pub(crate) fn dollars(ticks: u64) -> String {
    format!("{}.{:010}", ticks / USD, ticks % USD)
}

/// What `ORCH_TEST_SEEDS` names, or else the first `usual` seeds.
pub(crate) fn seeds(usual: u64) -> Range<u64> {
    let Ok(text) = std::env::var("ORCH_TEST_SEEDS") else { return 0..usual };
    let (first, end) = text.split_once("..").unwrap_or(("0", &text));
    let number = |text: &str| text.parse().expect("ORCH_TEST_SEEDS is a count, or FIRST..END");
    number(first)..number(end)
}
