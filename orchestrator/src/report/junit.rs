//! JUnit XML: a suite for each task with a case for each item, and a suite of findings.

use std::time::Duration;

use orch_core::review::RunFinding;
use orch_core::status::Status;
use quick_junit::{NonSuccessKind, Report, TestCase, TestCaseStatus, TestSuite};
use serde_json::json;

use super::digest::{Digest, Row, SCRIPTED, clipped};
use super::findings::title_of;
use crate::error::{Error, OrError};
use crate::terminal::{headline, sanitize};

const LONGEST_TEXT: usize = 16_000;

pub(super) fn xml(run: &Digest) -> Result<String, Error> {
    let label = if run.is_scripted { " (scripted)" } else { "" };
    let mut report = Report::new(safe(&format!("orch {}{label}", run.name)));
    let mut add = |name: &str, cases: Vec<TestCase>| {
        let name = format!("{name}{label}");
        let mut suite = TestSuite::new(&name);
        suite.add_property(("run_id", run.id.as_str()));
        suite.set_time(cases.iter().filter_map(|case| case.time).sum());
        if run.is_scripted {
            suite.set_system_out(SCRIPTED);
        }
        for mut case in cases {
            case.set_classname(&name);
            suite.add_test_case(case);
        }
        report.add_test_suite(suite);
    };
    for task in run.items.chunk_by(|a, b| a.task == b.task) {
        add(&task[0].task, task.iter().map(item).collect());
    }
    // No task's name has a dot in it.
    let findings = run.review.open.iter().chain(&run.review.dismissed);
    let cases: Vec<_> = findings.map(|it| finding(run, it)).collect();
    if !cases.is_empty() {
        add("orch.findings", cases);
    }
    if let Some(cause) = &run.cause {
        let status = explained(TestCaseStatus::non_success(NonSuccessKind::Error), cause);
        add("orch.run", vec![TestCase::new("the run came to its end", status)]);
    }
    report.to_string().or_error(|| "cannot make JUnit XML".into())
}

/// Work that the budget or a signal left undone is an error, since a skip would look like a pass.
fn item(item: &Row) -> TestCase {
    let mut status = match item.status {
        Status::Succeeded => TestCaseStatus::success(),
        _ if !item.is_undone => TestCaseStatus::skipped(),
        Status::Skipped => TestCaseStatus::skipped(),
        Status::Failed => TestCaseStatus::non_success(NonSuccessKind::Failure),
        _ => TestCaseStatus::non_success(NonSuccessKind::Error),
    };
    if let Some(error) = &item.error {
        status = explained(status, &error.message);
        status.set_type(json!(error.kind).as_str().unwrap_or_default());
    }
    let mut case = TestCase::new(safe(&item.id.replace('\n', " ")), status);
    case.set_time(Duration::from_millis(item.duration_ms));
    if let Some(summary) = &item.summary {
        case.set_system_out(safe(summary));
    }
    case
}

/// A finding fails if it fails the run. The others are listed as skipped.
fn finding(run: &Digest, found: &RunFinding) -> TestCase {
    let RunFinding { finding: it, fingerprint, dismissal, .. } = found;
    let status = match dismissal.is_none() && run.fail_on.is_some_and(|least| it.severity >= least)
    {
        true => TestCaseStatus::non_success(NonSuccessKind::Failure),
        false => TestCaseStatus::skipped(),
    };
    let label = dismissal.as_ref().map(|why| format!("Dismissed, {why}\n")).unwrap_or_default();
    let text = format!("{label}{}\n\n{}\n\n{}", title_of(found), it.quote, it.body);
    let mut status = explained(status, &text);
    status.set_type(it.severity.name());
    // GitLab drops a case whose name it has seen.
    let name = format!("{}: {} ({})", it.place(), headline(&it.title, 160), &fingerprint[..8]);
    let mut case = TestCase::new(safe(&name), status);
    case.extra.insert("file".into(), safe(&it.path).into());
    case
}

/// Jenkins reads the message and GitLab the text.
fn explained(mut status: TestCaseStatus, text: &str) -> TestCaseStatus {
    status.set_message(safe(&headline(text, 200))).set_description(safe(text));
    status
}

/// XML has no place for two non-characters, and Jenkins and GitLab attach the file that
/// `[[ATTACHMENT|path]]` names.
fn safe(foreign: &str) -> String {
    let text =
        sanitize(&clipped(foreign, LONGEST_TEXT)).replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}");
    text.replace("[[ATTACHMENT|", "[ [ATTACHMENT|").replace('\t', "    ")
}
