//! `output: findings`: each points at real code.

use crate::support::Status::*;
use crate::support::*;

const REVIEW: &str = "agent: reviewer, output: findings";

fn finding(path: &str, quote: &str) -> Value {
    json!({"path": path, "line": 1, "quote": quote, "severity": "high", "title": quote, "body": "."})
}

fn calculator() -> Project {
    let project = Project::new();
    project.commit(&[("calc.py", "def add(a, b):\n    return a - b\n"), (".env", "MODE=test\n")]);
    project
}

/// The first task's findings as `path:line`, and how many were dropped.
fn places(finished: Finished) -> (Vec<String>, u64) {
    let task = finished.exits(0).json()["tasks"][0].clone();
    let findings = task["output"]["findings"].as_array().unwrap().iter();
    let places = findings.map(|it| format!("{}:{}", it["path"].as_str().unwrap(), it["line"]));
    (places.collect(), task["dropped_findings"].as_u64().unwrap())
}

#[test]
fn a_misplaced_finding_is_moved_without_another_request() {
    let project = calculator();
    let server = project.serve(|_| submit(json!({"findings": [finding("./calc.py", "2\ta - b")]})));
    assert_eq!(places(project.run(&single(REVIEW, ""))), (vec!["calc.py:2".into()], 0));
    assert_eq!(server.requests().len(), 1);
}

#[test]
fn an_invented_quote_goes_back_once_and_can_be_corrected() {
    let project = calculator();
    let server = project.serve(steps(
        ["a * b", "a - b"].map(|quote| submit(json!({"findings": [finding("calc.py", quote)]}))),
    ));
    assert_eq!(places(project.run(&single(REVIEW, ""))), (vec!["calc.py:2".into()], 0));
    assert_mentions(server.last_request().last_result(), &["`calc.py` does not have its quote"]);
}

#[test]
fn what_stays_invented_or_is_closed_to_the_task_is_dropped_and_counted() {
    let project = calculator();
    let all = [("calc.py", "a - b"), ("calc.py", "eval(a)"), (".env", "MODE=test")];
    let all = all.map(|(path, quote)| finding(path, quote));
    let server = project.serve(move |_| submit(json!({"findings": all})));
    let workflow = single(REVIEW, "permissions: {deny: ['Read(.env)']}");
    assert_eq!(places(project.run(&workflow)), (vec!["calc.py:2".into()], 2));
    assert_eq!(server.requests().len(), 2);
}

#[test]
fn a_commands_findings_are_checked_and_grounded_at_once() {
    let project = calculator();
    let workflow = "tasks: {lint: {run: cat lint.json, output: findings}}";
    let all = json!({"findings": [finding("calc.py", "a - b"), finding("gone.py", "a - b")]});
    project.commit(&[("lint.json", &all.to_string())]);
    assert_eq!(places(project.run(workflow)), (vec!["calc.py:2".into()], 1));

    project.commit(&[("lint.json", r#"{"findings": [{"path": "calc.py"}]}"#)]);
    let report = project.run(workflow).report(1);
    assert_eq!(report["lint"].ending(), (Failed, "invalid_output"));
    assert_mentions(report["lint"].message(), &["/findings/0"]);
}
