//! Ties each finding to the code that it quotes.
//!
//! A finding that comes out names a file that the task may read, by its real path in the
//! repository, and the lines that hold its quote. Files are seen as the model sees them, masked, so
//! no quote can test a guess at a secret. Grounding twice changes nothing.

mod placement;
mod quote;
mod source;
#[cfg(test)]
mod tests;

use std::path::Path;

use indexmap::IndexMap;
use orch_agents::failure::{Failure, FailureKind};
use orch_agents::finding::{Finding, Findings, Severity, Unplaced};
use orch_agents::permission::Permissions;
use orch_base::secrets::Masker;
use orch_base::text::abridge;
use orch_git::pool::Worktree;
use serde::Deserialize;
use serde_json::{Value, json};

use self::placement::MaskedFile;
use self::source::{Source, Unusable};
use crate::builtin::History;

const PROBLEMS_SHOWN: usize = 20;

/// Feedback for a model that may submit its findings again. `None` if all quotes were found.
pub fn complaint(Findings { unplaced, .. }: &Findings) -> Option<String> {
    let problem = |it: &Unplaced| format!("- {}: {}", one_line(&it.title), it.reason);
    let mut problems: Vec<_> = unplaced.iter().take(PROBLEMS_SHOWN).map(problem).collect();
    if unplaced.len() > PROBLEMS_SHOWN {
        problems.push(format!("- and {} more", unplaced.len() - PROBLEMS_SHOWN));
    }
    (!unplaced.is_empty()).then(|| {
        format!(
            "Some findings do not point at real code:\n{}\n\
             Copy each `quote` exactly from its file or from the diff, and submit all of your \
             findings again. One that still does not match is set aside.",
            problems.join("\n")
        )
    })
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
            "side": {"type": "string", "enum": ["new", "old"], "description": "`old` for lines that the change removes."},
            "quote": text("The code at that line, copied exactly. Empty for a file as a whole."),
            "severity": {"type": "string", "enum": Severity::EVERY.map(Severity::name)},
            "title": text("The defect, in one line."),
            "body": text("What goes wrong, when, and how you know."),
            "suggestion": text("Code to replace the whole lines from `line` to `end_line`."),
            "same_as": text("If it was reported on an earlier push, the id that it has there."),
        },
        "required": ["path", "line", "quote", "severity", "title", "body"],
    });
    let about_others = |description: &str, key: &str| {
        let properties = json!({"id": {"type": "string"}, key: {"type": "string"}});
        let entry = json!({"type": "object", "properties": properties, "required": ["id", key]});
        json!({"type": "array", "items": entry, "description": description})
    };
    json!({
        "type": "object",
        "properties": {
            "findings": {"type": "array", "items": finding},
            "confirmed": {"type": "array", "items": {"type": "string"}, "description": "Ids of findings that you were asked to check, and that stand."},
            "refuted": about_others("Findings that you were asked to check, and that are false.", "reason"),
            "duplicates": about_others("Findings that you were given, and that repeat another.", "of"),
        },
        "required": ["findings"],
    })
}

/// `output` with each field that is null taken as not given.
pub(crate) fn without_nulls(output: &Value) -> Value {
    match output {
        Value::Array(list) => list.iter().map(without_nulls).collect(),
        Value::Object(fields) => {
            let given = fields.iter().filter(|(_, value)| !value.is_null());
            given.map(|(name, value)| (name, without_nulls(value))).collect()
        }
        other => other.clone(),
    }
}

/// What findings are checked against.
#[derive(Clone, Copy)]
pub struct Grounding<'a> {
    root: &'a Path,
    /// Where commands see the root, and so what the paths that they print start with.
    alias: Option<&'a Path>,
    /// The change under review, if there is one.
    history: Option<&'a History>,
    masker: &'a Masker,
    permissions: &'a Permissions,
}

impl<'a> Grounding<'a> {
    pub fn new(
        worktree: &'a Worktree,
        history: Option<&'a History>,
        masker: &'a Masker,
        permissions: &'a Permissions,
    ) -> Self {
        Self { root: worktree.path(), alias: worktree.alias(), history, masker, permissions }
    }

    /// Checks each finding's quote. `output` must match [`schema`].
    pub async fn check(self, output: &Value) -> Result<Findings, Failure> {
        let mut submitted = read(output, self.masker)?;
        let mut by_path = IndexMap::<_, Vec<_>>::new();
        for (index, claim) in std::mem::take(&mut submitted.findings).into_iter().enumerate() {
            by_path.entry(claim.path.clone()).or_default().push((index, claim));
        }
        let mut outcomes = Vec::new();
        for (path, claims) in by_path {
            let (source, masker) = (self.source(&path).await?, self.masker.clone());
            outcomes.extend(blocking(move || place_all(source, claims, &masker)).await);
        }
        outcomes.sort_by_key(|(index, _)| *index);
        for (_, outcome) in outcomes {
            match outcome {
                Ok(finding) => submitted.findings.push(finding),
                Err(unplaced) => submitted.unplaced.push(unplaced),
            }
        }
        Ok(submitted)
    }

    async fn source(self, given: &str) -> Result<Result<Source, Unusable>, Failure> {
        let relative = self.alias.and_then(|alias| Path::new(given).strip_prefix(alias).ok());
        let given = relative.and_then(Path::to_str).unwrap_or(given);
        // A diff writes `a/` or `b/` before each path.
        match (self.read(given).await?, given.strip_prefix("a/").or(given.strip_prefix("b/"))) {
            (Err(Unusable::Missing), Some(rest)) => self.read(rest).await,
            (source, _) => Ok(source),
        }
    }

    async fn read(self, path: &str) -> Result<Result<Source, Unusable>, Failure> {
        let (root, path, rules) = (self.root.to_owned(), path.to_owned(), self.permissions.clone());
        let source = blocking(move || Source::read(&root, &path, &rules)).await;
        let change = match (&source, self.history) {
            (Ok(source), Some(it)) => it.repository.compare_file(it.range(), &source.path).await?,
            _ => None,
        };
        Ok(source.and_then(|source| source.with_change(change, self.permissions)))
    }
}

/// What was submitted, masked, and without the keys that only orch may set.
fn read(output: &Value, masker: &Masker) -> Result<Findings, Failure> {
    let mut output = without_nulls(output);
    masker.mask_json(&mut output);
    output["unplaced"] = json!([]);
    for claim in output["findings"].as_array_mut().into_iter().flatten() {
        (claim["hunk"], claim["ignore"]) = (Value::Null, Value::Null);
        // The schema takes any whole number, such as `3.0`, and the quote decides anyway.
        for key in ["line", "end_line"] {
            claim[key] = json!(claim[key].as_f64().map(|line| line as u32));
        }
    }
    Findings::deserialize(output).map_err(|error| Failure::new(FailureKind::InvalidOutput, error))
}

fn place_all(
    source: Result<Source, Unusable>,
    claims: Vec<(usize, Finding)>,
    masker: &Masker,
) -> Vec<(usize, Result<Finding, Unplaced>)> {
    let each = |place: &dyn Fn(&Finding) -> Result<Finding, String>| {
        let outcome = |claim: Finding| {
            place(&claim).map_err(|why| {
                let reason = format!("`{}` {why}", one_line(&claim.path));
                let Finding { path, severity, title, body, .. } = claim;
                Unplaced { path, severity, title, body, reason }
            })
        };
        claims.into_iter().map(|(index, claim)| (index, outcome(claim))).collect()
    };
    match source {
        Err(why) => each(&|_| Err(why.to_string())),
        Ok(source) => {
            let why = match source.comparison {
                Some(_) => "does not have its quote".to_owned(),
                None => Unusable::NotText.to_string(),
            };
            MaskedFile::with(&source, masker, |file| each(&|it| file.place(it).ok_or(why.clone())))
        }
    }
}

/// A bug here must fail the task, not pass for a review without findings.
async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    let ended = tokio::task::spawn_blocking(work).await;
    ended.unwrap_or_else(|crash| std::panic::resume_unwind(crash.into_panic()))
}

fn one_line(text: &str) -> String {
    abridge(text, 200).replace(char::is_control, " ")
}
