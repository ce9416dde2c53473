//! Ties each finding to the code that it quotes.
//!
//! A finding that comes out names a file that the task may read, by its real path in the
//! repository, and the lines that hold its quote. Files are seen as the model sees them, masked, so
//! no quote can test a guess at a secret. Grounding twice changes nothing.

mod quote;
mod source;
#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::path::Path;

use orch_agents::finding::{Finding, Severity};
use orch_agents::permission::Permissions;
use orch_base::secrets::Masker;
use orch_base::text::abridge;
use orch_git::pool::Worktree;
use serde::Deserialize;
use serde_json::{Value, json};

use self::source::{Source, Unusable};

const PROBLEMS_SHOWN: usize = 20;

#[derive(Debug, PartialEq)]
pub struct Grounded {
    /// `{findings: [..]}`, with those whose quotes were found.
    pub output: Value,
    /// One line for each finding that was left out.
    pub ungrounded: Vec<String>,
}

impl Grounded {
    /// Feedback for a model that may submit its findings again. `None` if all quotes were found.
    pub fn complaint(&self) -> Option<String> {
        if self.ungrounded.is_empty() {
            return None;
        }
        let mut problems: Vec<_> =
            self.ungrounded.iter().take(PROBLEMS_SHOWN).map(|line| format!("- {line}")).collect();
        if self.ungrounded.len() > PROBLEMS_SHOWN {
            problems.push(format!("- and {} more", self.ungrounded.len() - PROBLEMS_SHOWN));
        }
        Some(format!(
            "Some findings do not point at real code:\n{}\n\
             Copy each `quote` from the file as it is now. For code that a change removed, quote a \
             line that remains: the one next to the gap, or one that relied on it. Then submit \
             again with all of your findings, leaving out any that you cannot place. One that \
             still does not match is dropped.",
            problems.join("\n")
        ))
    }
}

/// The JSON Schema of `output: findings`. Gemini refuses a list of types, so null is in none of
/// them: see [`without_nulls`].
pub fn schema() -> Value {
    let text = |description: &str| json!({"type": "string", "description": description});
    let finding = json!({
        "type": "object",
        "properties": {
            "path": text("Relative to the repository's root."),
            "line": {"type": "integer", "minimum": 1, "description": "Where `quote` starts."},
            "end_line": {"type": "integer", "minimum": 1},
            "quote": text("The code at that line, copied from the file as it is now."),
            "severity": {"type": "string", "enum": Severity::EVERY.map(Severity::name)},
            "title": text("The defect, in one line."),
            "body": text("What goes wrong, when, and how you know."),
            "suggestion": text("Code to replace the whole lines from `line` to `end_line`."),
        },
        "required": ["path", "line", "quote", "severity", "title", "body"],
    });
    json!({
        "type": "object",
        "properties": {"findings": {"type": "array", "items": finding}},
        "required": ["findings"],
    })
}

/// `output` with each field that a finding leaves null taken as not given.
pub(crate) fn without_nulls(output: &Value) -> Value {
    let mut output = output.clone();
    let findings = output.get_mut("findings").and_then(Value::as_array_mut).into_iter().flatten();
    findings.filter_map(Value::as_object_mut).for_each(|it| it.retain(|_, value| !value.is_null()));
    output
}

/// Checks each finding's quote against the worktree. `output` must match [`schema`].
pub async fn ground(
    output: &Value,
    worktree: &Worktree,
    masker: &Masker,
    permissions: &Permissions,
) -> Grounded {
    let mut claims = output["findings"].as_array().cloned().unwrap_or_default();
    // A command prints absolute paths as its sandbox shows them.
    for path in claims.iter_mut().filter_map(|claim| claim.get_mut("path")) {
        let given = path.as_str().map(Path::new).zip(worktree.alias());
        if let Some(relative) = given.and_then(|(path, alias)| path.strip_prefix(alias).ok()) {
            *path = relative.to_string_lossy().into();
        }
    }
    let (root, masker, permissions) =
        (worktree.path().to_owned(), masker.clone(), permissions.clone());
    let work = move || ground_all(&claims, &root, &masker, &permissions);
    // A bug here must fail the task, not pass for a review without findings.
    let grounded = tokio::task::spawn_blocking(work).await;
    grounded.unwrap_or_else(|crash| std::panic::resume_unwind(crash.into_panic()))
}

fn ground_all(
    claims: &[Value],
    root: &Path,
    masker: &Masker,
    permissions: &Permissions,
) -> Grounded {
    let mut sources: HashMap<String, Result<Source, Unusable>> = HashMap::new();
    let (mut findings, mut ungrounded) = (Vec::new(), Vec::new());
    for (index, claim) in claims.iter().enumerate() {
        let mut claim = claim.clone();
        masker.mask_json(&mut claim);
        let placed = Finding::deserialize(&claim).map_err(|error| error.to_string());
        let placed = placed.and_then(|finding| {
            let source = sources
                .entry(finding.path.clone())
                .or_insert_with(|| Source::read(root, &finding.path, masker, permissions));
            let path = one_line(&finding.path);
            let source = source.as_ref().map_err(|why| format!("`{path}` {why}"))?;
            place(finding, source).ok_or_else(|| format!("its quote is not in `{path}`"))
        });
        match placed {
            Ok(finding) => findings.push(finding),
            Err(why) => {
                let title = one_line(claim["title"].as_str().unwrap_or_default());
                ungrounded.push(format!("finding {} ({title}): {why}", index + 1));
            }
        }
    }
    Grounded { output: json!({"findings": findings}), ungrounded }
}

fn place(finding: Finding, source: &Source) -> Option<Finding> {
    let found = source.text.find(&finding.quote, finding.line)?;
    let further_lines = finding.end_line.and_then(|end| end.checked_sub(finding.line));
    let end_line = match further_lines {
        Some(lines) => Some(found.first.saturating_add(lines).min(source.text.lines())),
        None => (found.last > found.first).then_some(found.last),
    };
    let path = source.path.clone();
    Some(Finding { path, line: found.first, end_line, quote: found.code, ..finding })
}

fn one_line(text: &str) -> String {
    abridge(text, 200).replace(char::is_control, " ")
}
