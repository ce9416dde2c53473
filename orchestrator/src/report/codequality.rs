//! GitLab's Code Quality report: one array of issues.

use orch_agents::finding::Severity;
use orch_core::review::RunFinding;
use serde_json::{Value, json};

use super::digest::Digest;
use super::findings::current_lines;
use super::markdown::prose;
use super::sarif::rule_id;
use crate::terminal::headline;

pub(super) fn issues(run: &Digest) -> Value {
    let found =
        run.review.open.iter().map(|found @ RunFinding { finding: it, fingerprint, .. }| {
            let (begin, end) = current_lines(it);
            json!({
                "description": headline(&run.title_of(found), 300),
                "content": {"body": prose(&it.body)},
                "check_name": rule_id(it.severity),
                "fingerprint": fingerprint,
                "severity": severity(it.severity),
                "location": {"path": it.path, "lines": {"begin": begin, "end": end}},
            })
        });
    // The format has no place for a run's state, and an empty array would read as a clean review.
    let shortfall = run.shortfall().map(|text| {
        let scripted = if run.is_scripted { "[scripted] " } else { "" };
        json!({
            "description": headline(&format!("{scripted}{text}"), 300),
            "check_name": "orch/incomplete",
            "fingerprint": blake3::hash(run.id.as_bytes()).to_hex()[..32],
            "severity": "info",
            "location": {"path": ".", "lines": {"begin": 1}},
        })
    });
    found.chain(shortfall).collect()
}

fn severity(severity: Severity) -> &'static str {
    match severity {
        Severity::Low => "info",
        Severity::Medium => "minor",
        Severity::High => "major",
        Severity::Critical => "critical",
    }
}
