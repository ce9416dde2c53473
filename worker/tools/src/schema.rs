//! The JSON Schema of a task's `output`: how it is shown to a model, and how results are checked.

use std::borrow::Cow;

use jsonschema::error::{TypeKind, ValidationErrorKind};
use jsonschema::{JsonType, ValidationError};
use orch_agents::settings::OutputSpec;
use orch_base::secrets::Masker;
use orch_base::text::abridge;
use serde_json::{Map, Value, json};

use crate::findings;

const MISMATCHES_SHOWN: usize = 8;
const MENDING_ROUNDS: usize = 8;

/// JSON is read to 128 levels, and an output is stored and reported inside several more.
const MAX_DEPTH: usize = 48;

/// Keywords that hold schemas by name. They move to the root, where providers look for them.
const DEFINITIONS: [&str; 2] = ["$defs", "definitions"];

pub fn of(output: &OutputSpec) -> Cow<'_, Value> {
    match output {
        OutputSpec::Schema(schema) => Cow::Borrowed(schema),
        OutputSpec::Findings => Cow::Owned(findings::schema()),
        OutputSpec::Json => Cow::Owned(json!({})),
        OutputSpec::Lines => Cow::Owned(json!({"type": "array", "items": {"type": "string"}})),
    }
}

/// Fails with a list of the ways in which `output` does not match `expected`.
pub fn check(output: &Value, expected: &OutputSpec, masker: &Masker) -> Result<(), String> {
    if depth(output) > MAX_DEPTH {
        return Err(format!("- output: it is nested more than {MAX_DEPTH} levels deep"));
    }
    let validator = jsonschema::validator_for(&of(expected))
        .map_err(|problem| format!("The schema itself is invalid: {problem}"))?;
    let output = match expected {
        OutputSpec::Findings => Cow::Owned(findings::without_nulls(output)),
        _ => Cow::Borrowed(output),
    };
    let mismatches = validator.iter_errors(&output).take(MISMATCHES_SHOWN).map(|mismatch| {
        let line = format!("- output{}: {mismatch}", mismatch.instance_path());
        abridge(&masker.mask(&line), 300).into_owned()
    });
    let mismatches: Vec<_> = mismatches.collect();
    if mismatches.is_empty() { Ok(()) } else { Err(mismatches.join("\n")) }
}

/// Corrects the mistakes in `value` that have one meaning under `schema`: JSON or a boolean in
/// quotes, a word in the wrong case, one object for a list, and a bare list for its only field.
pub fn coerce(value: &mut Value, schema: &Value) {
    let Ok(validator) = jsonschema::validator_for(schema) else { return };
    // A correction can reveal more mistakes further down.
    for _ in 0..MENDING_ROUNDS {
        let errors = validator.iter_errors(value);
        let coerce = |error: ValidationError| {
            Some((error.instance_path().to_string(), coerced(&error, schema)?))
        };
        let fixes: Vec<_> = errors.filter_map(coerce).collect();
        if fixes.is_empty() {
            return;
        }
        for (place, fixed) in fixes {
            if let Some(slip) = value.pointer_mut(&place) {
                *slip = fixed;
            }
        }
    }
}

fn coerced(error: &ValidationError, root: &Value) -> Option<Value> {
    use ValidationErrorKind::{AnyOf, Enum, OneOfNotValid, Type};
    let wants =
        |wanted| matches!(error.kind(), Type { kind: TypeKind::Single(it) } if *it == wanted);
    match (error.kind(), error.instance().as_ref()) {
        (Enum { options }, Value::String(word)) => {
            let is_same = |it: &&Value| it.as_str().is_some_and(|it| it.eq_ignore_ascii_case(word));
            options.as_array()?.iter().find(is_same).cloned()
        }
        (Type { .. } | AnyOf { .. } | OneOfNotValid { .. }, Value::String(text)) => {
            let flag = text.to_ascii_lowercase().parse::<bool>().map(Value::from);
            flag.ok().or_else(|| text.parse().ok())
        }
        (_, item @ Value::Object(_)) if wants(JsonType::Array) => Some(json!([item])),
        (_, list @ Value::Array(_)) if wants(JsonType::Object) => {
            let object = root.pointer(error.schema_path().as_str().strip_suffix("/type")?)?;
            let [(name, _)] = Vec::from_iter(object["properties"].as_object()?)[..] else {
                return None;
            };
            Some(json!({name: list}))
        }
        _ => None,
    }
}

fn depth(value: &Value) -> usize {
    let deepest = match value {
        Value::Array(items) => items.iter().map(depth).max(),
        Value::Object(fields) => fields.values().map(depth).max(),
        _ => return 0,
    };
    1 + deepest.unwrap_or(0)
}

/// Makes the schema the `output` property of a tool's `parameters`, with its references still
/// resolving.
pub fn embed(expected: &OutputSpec, parameters: &mut Value) {
    let mut schema = of(expected).into_owned();
    if let Some(root) = schema.as_object_mut() {
        root.shift_remove("$schema");
        let id = root.shift_remove("$id");
        repoint(root, id.as_ref().and_then(Value::as_str).unwrap_or_default());
        for keyword in DEFINITIONS {
            if let Some(definitions) = root.shift_remove(keyword) {
                parameters[keyword] = definitions;
            }
        }
    }
    parameters["properties"]["output"] = if schema == true { json!({}) } else { schema };
}

fn repoint(schema: &mut Map<String, Value>, root_id: &str) {
    // A schema with an id of its own is the root of its own references.
    if schema.get("$id").and_then(Value::as_str).is_some_and(|id| !id.starts_with('#')) {
        return;
    }
    for (keyword, value) in schema {
        let children: Vec<&mut Value> = match (keyword.as_str(), value) {
            ("$ref", Value::String(target)) => {
                *target = repointed(target, root_id);
                continue;
            }
            ("const" | "enum" | "default" | "examples", _) => continue,
            (
                "properties" | "patternProperties" | "dependentSchemas" | "dependencies" | "$defs"
                | "definitions",
                Value::Object(named),
            ) => named.values_mut().collect(),
            (_, Value::Array(schemas)) => schemas.iter_mut().collect(),
            (_, child) => vec![child],
        };
        children
            .into_iter()
            .filter_map(Value::as_object_mut)
            .for_each(|child| repoint(child, root_id));
    }
}

fn repointed(target: &str, root_id: &str) -> String {
    let (document, fragment) = target.split_once('#').unwrap_or((target, ""));
    let is_anchor = !fragment.is_empty() && !fragment.starts_with('/');
    let is_definition = fragment.split('/').nth(1).is_some_and(|key| DEFINITIONS.contains(&key));
    if !document.is_empty() && document != root_id.trim_end_matches('#') {
        target.into()
    } else if is_anchor || is_definition {
        format!("#{fragment}")
    } else {
        format!("#/properties/output{fragment}")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_finding_may_leave_null_only_what_is_optional() {
        let finding = json!({"path": "a", "line": 1, "quote": "a", "severity": "low", "title": "A",
                             "body": "A.", "end_line": 1, "suggestion": "b"});
        for (field, is_optional) in [("end_line", true), ("suggestion", true), ("line", false)] {
            let mut output = json!({"findings": [finding]});
            output["findings"][0][field] = Value::Null;
            let checked = check(&output, &OutputSpec::Findings, &Masker::new([]));
            assert_eq!(checked.is_ok(), is_optional, "{field}");
        }
    }

    #[test]
    fn an_embedded_schema_accepts_what_the_original_does() {
        let schema = json!({
            "$schema": "https://json-schema.org/draft/2020-12/schema",
            "$id": "https://example.com/tree",
            "type": "object",
            "properties": {
                "name": {"$ref": "#/$defs/name"},
                "default": {"$ref": "#/properties/name"},
                "children": {"type": "array", "items": {"$ref": "#"}},
                "twin": {"anyOf": [{"$ref": "https://example.com/tree#/$defs/twin"}]},
                "literal": {"const": {"$ref": "#"}},
            },
            "$defs": {"name": {"type": "string"}, "twin": {"$ref": "#"}},
        });
        let mut parameters = json!({"type": "object"});
        embed(&OutputSpec::Schema(schema.clone()), &mut parameters);
        for (output, is_valid) in [
            (json!({"name": "a", "children": [{"default": "b"}], "twin": {"name": "c"}}), true),
            (json!({"literal": {"$ref": "#"}}), true),
            (json!({"children": [{"name": 1}]}), false),
            (json!({"default": 1}), false),
            (json!({"twin": {"children": 1}}), false),
        ] {
            assert_eq!(jsonschema::is_valid(&schema, &output), is_valid, "{output}");
            let arguments = json!({"summary": "", "output": output});
            assert_eq!(jsonschema::is_valid(&parameters, &arguments), is_valid, "{output}");
        }
    }
}
