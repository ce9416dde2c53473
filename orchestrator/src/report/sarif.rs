//! SARIF 2.1.0, within what GitHub's code scanning takes.

use orch_agents::finding::Severity;
use orch_core::review::RunFinding;
use serde_json::{Value, json};

use super::digest::{Digest, SCRIPTED, clipped};
use super::findings::{asides, current_lines};
use super::markdown;

const SCHEMA: &str =
    "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json";
/// GitHub refuses a run with more.
const MOST_RESULTS: usize = 25_000;
const LONGEST_TEXT: usize = 8_000;

pub(super) fn log(run: &Digest) -> Value {
    let results: Vec<_> =
        run.review.open.iter().take(MOST_RESULTS).map(|it| result(run, it)).collect();
    let mut invocation = json!({
        "executionSuccessful": run.is_complete,
        "startTimeUtc": format!("{:.3}", run.created),
        "toolExecutionNotifications": notifications(run),
    });
    if let Some(exit) = run.exit {
        invocation["exitCode"] = json!(exit as u8);
    }
    json!({
        "$schema": SCHEMA,
        "version": "2.1.0",
        "runs": [{
            "tool": {"driver": {
                "name": "orch",
                "semanticVersion": env!("CARGO_PKG_VERSION"),
                "rules": Severity::EVERY.map(rule),
            }},
            // The part before the last slash keeps two workflows' uploads for a commit apart.
            "automationDetails": {"id": format!("orch/{}/{}", run.name, run.id)},
            "invocations": [invocation],
            "results": results,
            "properties": {"scripted": run.is_scripted, "commit": run.base},
        }],
    })
}

/// A model's findings have no fixed kinds, so there is one rule for each severity.
pub(super) fn rule_id(severity: Severity) -> String {
    format!("orch/{severity}")
}

fn rule(severity: Severity) -> Value {
    let description = format!("A problem of {severity} severity that a model reported.");
    json!({
        "id": rule_id(severity),
        "shortDescription": {"text": format!("Review finding ({severity})")},
        "fullDescription": {"text": description},
        "help": {"text": "The quoted code is in the file. The judgement is a model's: check it."},
        "defaultConfiguration": {"level": level(severity)},
    })
}

fn level(severity: Severity) -> &'static str {
    match severity {
        Severity::Low => "note",
        Severity::Medium => "warning",
        Severity::High | Severity::Critical => "error",
    }
}

fn result(run: &Digest, found: &RunFinding) -> Value {
    let RunFinding { finding: it, fingerprint, tasks, .. } = found;
    let file = json!({"uri": uri(&it.path), "uriBaseId": "%SRCROOT%"});
    let (first, last) = current_lines(it);
    let words = clipped(&format!("{}\n\n{}", run.title_of(found), it.body), LONGEST_TEXT);
    let mut result = json!({
        "ruleId": rule_id(it.severity),
        "level": level(it.severity),
        "message": message(&words),
        "locations": [{"physicalLocation": {
            "artifactLocation": file,
            "region": {"startLine": first, "endLine": last, "snippet": {"text": it.quote}},
        }}],
        // GitHub's uploader adds `primaryLocationLineHash`, and warns if it finds another value.
        "partialFingerprints": {"orch/v1": fingerprint},
        "properties": {"severity": it.severity, "tasks": tasks},
    });
    if let Some(suggestion) = &it.suggestion {
        // A region without columns leaves out its last line end.
        let replacement = json!({
            "deletedRegion": {"startLine": first, "endLine": last},
            "insertedContent": {"text": suggestion.strip_suffix('\n').unwrap_or(suggestion)},
        });
        let change = json!({"artifactLocation": file, "replacements": [replacement]});
        result["fixes"] = json!([{"artifactChanges": [change]}]);
    }
    result
}

fn notifications(run: &Digest) -> Vec<Value> {
    let note = |level: &str, text: &str| json!({"level": level, "message": message(text)});
    let mut notes = Vec::from_iter(run.shortfall().map(|text| note("error", &text)));
    notes.extend(run.is_scripted.then(|| note("warning", SCRIPTED)));
    for (title, list) in asides(&run.review) {
        notes.extend(
            list.iter().map(|it| note("note", &format!("{title}: {}: {}", it.place, it.title))),
        );
    }
    if let Some(extra @ 1..) = run.review.open.len().checked_sub(MOST_RESULTS) {
        notes.push(note("warning", &format!("The {extra} least severe findings are left out.")));
    }
    for file in &run.unreviewed {
        notes.push(note("warning", &format!("Not reviewed: {}: {}", file.path, file.reason)));
    }
    notes
}

/// Even in plain text, SARIF reads `[a](b)` as a link and `{0}` as a placeholder.
fn message(foreign: &str) -> Value {
    let text = crate::terminal::sanitize(foreign).replace('\\', r"\\");
    let text = text.replace('[', r"\[").replace(']', r"\]");
    let braced = |text: String| text.replace('{', "{{").replace('}', "}}");
    json!({"text": braced(text), "markdown": braced(markdown::prose(foreign))})
}

fn uri(path: &str) -> String {
    let encode = |byte: u8| match byte.is_ascii_alphanumeric() || b"/-._~".contains(&byte) {
        true => char::from(byte).to_string(),
        false => format!("%{byte:02X}"),
    };
    path.bytes().map(encode).collect()
}
