//! Automatic reporting to GitHub Actions: annotations, a step summary and outputs.

use std::fs::{self, OpenOptions};
use std::io::Write;
use std::path::{Path, PathBuf};

use orch_agents::finding::Severity;
use orch_core::review::RunFinding;
use orch_core::status::Status;
use orch_core::usage::Cost;

use super::digest::{Digest, clipped};
use super::findings::{added_markers, current_lines, title_of};
use super::markdown;
use crate::error::{Error, OrError};
use crate::terminal::{self, headline, sanitize};

/// GitHub's limit for one step.
const ANNOTATIONS_PER_LEVEL: usize = 10;
const LONGEST_MESSAGE: usize = 4_000;
/// For the whole step. Over it, GitHub shows none of the summary.
const SUMMARY_BYTES: u64 = 1 << 20;
const SHORTEST_SUMMARY: u64 = 4_000;

#[derive(Debug)]
pub(super) struct Actions {
    summary: Option<PathBuf>,
    outputs: Option<PathBuf>,
}

impl Actions {
    pub(super) fn from_env() -> Option<Self> {
        let variable = |name| std::env::var_os(name).filter(|value| !value.is_empty());
        (variable("GITHUB_ACTIONS")? == "true").then(|| Self {
            summary: variable("GITHUB_STEP_SUMMARY").map(PathBuf::from),
            outputs: variable("GITHUB_OUTPUT").map(PathBuf::from),
        })
    }

    pub(super) fn tell(&self, run: &Digest) -> Vec<Error> {
        // The runner reads commands from both streams, and standard output may hold JSON.
        annotations(run).into_iter().for_each(terminal::note);
        let outputs = self.outputs.as_ref().map(|path| append(path, &outputs(run)));
        let summary = self.summary.as_ref().map(|path| add_summary(path, run));
        outputs.into_iter().chain(summary).filter_map(Result::err).collect()
    }
}

fn add_summary(path: &Path, run: &Digest) -> Result<(), Error> {
    let room = SUMMARY_BYTES.saturating_sub(fs::metadata(path).map_or(0, |file| file.len()));
    if room < SHORTEST_SUMMARY {
        terminal::warning("the step's summary is full, so the run is not in it");
        return Ok(());
    }
    append(path, &format!("\n{}", markdown::page(run, &run.review.open, room as usize - 1)))
}

fn append(path: &Path, text: &str) -> Result<(), Error> {
    let file = OpenOptions::new().create(true).append(true).open(path);
    file.and_then(|mut file| file.write_all(text.as_bytes()))
        .or_error(|| format!("cannot write to {} for GitHub Actions", path.display()))
}

/// No value is untrusted text, so none can hold a line break.
fn outputs(run: &Digest) -> String {
    let exact = if let Cost::Exact(cost) = run.cost { Some(cost.to_usd()) } else { None };
    let worst = run.review.open.first().map(|it| it.finding.severity.to_string());
    let outputs = [
        ("run-id", run.id.clone()),
        ("status", run.status.to_string()),
        ("exit-code", run.exit.map(|exit| (exit as u8).to_string()).unwrap_or_default()),
        ("complete", run.is_complete.to_string()),
        ("findings", run.review.open.len().to_string()),
        ("max-severity", worst.unwrap_or_default()),
        ("unreviewed", run.unreviewed.len().to_string()),
        ("cost-usd", exact.unwrap_or_default()),
        ("scripted", run.is_scripted.to_string()),
    ];
    outputs.map(|(name, value)| format!("{name}={value}\n")).concat()
}

fn annotations(run: &Digest) -> Vec<String> {
    let label = if run.is_scripted { "[scripted] " } else { "" };
    let titled = |title: &str| format!("title={}", property(&format!("{label}{title}")));
    let mut all = Vec::from_iter(run.shortfall().map(|text| ("warning", titled("orch"), text)));
    all.extend(added_markers(&run.review).map(|text| ("warning", titled("orch"), text)));
    for found @ RunFinding { finding: it, .. } in &run.review.open {
        let level = match it.severity {
            Severity::Low => "notice",
            Severity::Medium => "warning",
            Severity::High | Severity::Critical => "error",
        };
        let (file, title) = (property(&it.path), titled(&headline(&title_of(found), 200)));
        let (first, last) = current_lines(it);
        let place = format!("file={file},line={first},endLine={last},{title}");
        let body = if it.body.trim().is_empty() { &it.title } else { &it.body };
        all.push((level, place, body.clone()));
    }
    for item in run.items.iter().filter(|item| item.status == Status::Failed && item.is_undone) {
        let title = titled(&format!("{} failed", headline(&item.id, 200)));
        all.push(("error", title, item.result().to_owned()));
    }

    let (mut commands, mut unshown) = (Vec::new(), 0);
    for level in ["error", "warning", "notice"] {
        let wanted = all.iter().filter(|(own, ..)| *own == level);
        let count = wanted.clone().count();
        let needs_notice = level == "notice" && (unshown > 0 || count > ANNOTATIONS_PER_LEVEL);
        let room = ANNOTATIONS_PER_LEVEL - usize::from(needs_notice);
        unshown += count.saturating_sub(room);
        commands.extend(wanted.take(room).map(|(_, properties, message)| {
            format!("::{level} {properties}::{}", data(&clipped(message, LONGEST_MESSAGE)))
        }));
    }
    if unshown > 0 {
        commands.push(format!("::notice title=orch::{unshown} more are in the step's summary."));
    }
    commands
}

fn data(foreign: &str) -> String {
    sanitize(foreign).replace('%', "%25").replace('\n', "%0A")
}

fn property(foreign: &str) -> String {
    data(foreign).replace(':', "%3A").replace(',', "%2C")
}
