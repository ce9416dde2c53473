//! Keeps the schema, the reader and the manual in step.

use orch_workflows::{Purpose, schema};
use serde_json::{Value, json};

use crate::{Case, assert_says};

/// The path to each key that the schema describes. `n` stands for a name of the writer's own.
fn keys(schema: &Value, path: &[String]) -> Vec<Vec<String>> {
    let below = |name: &str| [path, &[name.into()]].concat();
    let mut found = Vec::new();
    for (name, property) in schema["properties"].as_object().into_iter().flatten() {
        assert!(property["description"].is_string(), "{name} has no description");
        found.push(below(name));
        found.extend(keys(property, &below(name)));
    }
    if schema["additionalProperties"].is_object() {
        found.extend(keys(&schema["additionalProperties"], &below("n")));
    }
    found.extend(schema["anyOf"].as_array().into_iter().flatten().flat_map(|it| keys(it, path)));
    found
}

/// The other direction holds by construction: the reader refuses what the tables lack.
#[test]
fn the_reader_looks_at_every_key_of_the_schema() {
    for path in keys(&schema(), &[]) {
        let mut workflow = json!({"tasks": {"n": {}}});
        if path.len() == 3 && ["resolve", "group_by", "batch_size"].contains(&&*path[2]) {
            workflow["tasks"]["n"]["merge"] = json!("other");
        }
        if path.len() == 3 && path[0] == "providers" {
            let has_resource = ["resource", "data_zone"].contains(&&*path[2]);
            if has_resource || ["region", "project"].contains(&&*path[2]) {
                workflow["providers"]["n"]["cloud"] =
                    json!(if has_resource { "azure" } else { "vertex" });
            }
        }
        if path.last().is_some_and(|it| it == "fallback_after") {
            workflow["models"]["n"]["fallback"] = json!("openai/other");
        }
        *path.iter().fold(&mut workflow, |value, step| &mut value[step]) = json!("HERE");
        // No key takes this, so a key that is read has an error on the second line.
        let text = workflow.to_string().replace("\"HERE\"", "\n [[{a: '${{'}]]");
        let text = text.replace("\"file\":", "\"api\": script, \"file\":");
        assert_says(format!("{path:?} {}", Case::new(text).errors()), "workflow.yaml:2:");
    }
}

const MANUAL: &str = concat!(
    include_str!("../../../docs/reference/workflows.md"),
    include_str!("../../../docs/reference/monorepos.md"),
    include_str!("../../../docs/reference/agents.md")
);

#[test]
fn the_manual_names_every_key() {
    for name in keys(&schema(), &[]).iter().filter_map(|path| path.last()) {
        assert!(MANUAL.contains(&format!("`{name}`")), "the manual lacks `{name}`");
    }
}

#[test]
fn the_manuals_workflows_compile() {
    let blocks = MANUAL.split("```yaml\n").skip(1).filter_map(|rest| rest.split("```").next());
    let workflows: Vec<_> = blocks.filter(|block| block.contains("tasks:")).collect();
    assert!(!workflows.is_empty());
    for workflow in workflows {
        Case::new(workflow).with(|case| case.purpose = Purpose::Check).plan();
    }
}

#[test]
fn the_schema_and_the_reader_agree_on_whole_workflows() {
    let validator = jsonschema::validator_for(&schema()).unwrap();
    for (task, is_valid) in [
        (
            json!({"run": "x", "for_each": {"files": ["*"]}, "timeout": 5, "sandbox": false, "env": {"A": 1}}),
            true,
        ),
        (
            json!({"prompt": "x", "budget": {"usd": "$2"}, "output": {"type": "array"}, "if": true}),
            true,
        ),
        (json!({"prompt": "x", "verify": ["y", true], "model": ["mock/small"]}), true),
        (json!({"prompt": "x", "verfy": "y"}), false),
        (json!({"prompt": "x", "tier": "most"}), false),
    ] {
        let workflow = json!({"x-note": 1, "tasks": {"t": task}});
        assert_eq!(validator.is_valid(&workflow), is_valid, "{workflow}");
        assert_eq!(Case::new(workflow.to_string()).compile().is_ok(), is_valid, "{workflow}");
    }
}
