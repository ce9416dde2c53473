//! A task's `for_each`.

use super::graph::Graph;
use super::kinds::Action;
use crate::compile::templates::Templates;
use crate::diagnostic::{Diagnostics, Read};
use crate::fan_out::{FanOut, Files, Values};
use crate::keys;
use crate::reader::Fields;
use crate::template::Data;
use crate::yaml::{Content, Node};

const FILE_OPTIONS: [&str; 7] =
    ["exclude", "changed_since", "dependents", "group_by", "batch_size", "containing", "order"];

pub(super) fn read(
    node: &Node,
    action: Action,
    graph: &Graph<'_>,
    templates: &mut Templates<'_>,
    report: &mut Diagnostics,
) -> Option<FanOut> {
    if !matches!(node.content, Content::Map(_)) {
        return list(node, templates, report).map(FanOut::Values);
    }
    let fields = Fields::of(node, &keys::FOR_EACH, report)?;
    let files = files(node, action, fields, templates, report);
    match ["files", "packages", "task"].map(|key| fields.get(key)) {
        [Some(_), None, None] => {
            let hint = "use `packages: true` in place of `files`";
            fields.forbid(&["dependents", "order"], "is for packages", hint, report);
            return Some(FanOut::Files(files.into()));
        }
        [_, Some(packages), None] => {
            if packages.boolean().ok() != Some(true) {
                report.push(packages.expected("`true`").hint("leave packages out with `exclude`"));
            }
            let hint = "use `files: '**'` in place of `packages`";
            fields.forbid(&["group_by"], "is for files; packages are groups already", hint, report);
            if fields.get("changed_since").is_none() {
                let why = "adds to the changed packages, and this task takes all of them";
                fields.forbid(&["dependents"], why, "add `changed_since`", report);
            }
            return Some(FanOut::Files(files.into()));
        }
        [None, None, Some(task)] => {
            let hint = "move it to the task that this one follows, or skip items with `if`";
            fields.forbid(&FILE_OPTIONS, "is for `files` and `packages`", hint, report);
            return graph.raw_tasks.get(task.word().ok()?)?.id.map(FanOut::Task);
        }
        // An unknown key is reported already, and may be the one that is missing.
        [None, None, None] if fields.unknown_keys().next().is_some() => {}
        _ => {
            let error = node.span.error("expected `files`, `packages` or `task`");
            report.push(error.hint("`task` goes with neither of the others"));
        }
    }
    None
}

fn list(node: &Node, templates: &mut Templates<'_>, report: &mut Diagnostics) -> Option<Values> {
    let (values, scope) = (templates.values(node, report)?, &templates.inputs.scope);
    if let Data::Literal(_) = values.data {
        let hint = "write `[a, b]`, `${{ expression }}`, `{files: GLOB}` or `{task: NAME}`";
        report.push(node.expected("a list of items").hint(hint));
    } else if values.data.is_fixed(scope) {
        report.keep(values.list(scope));
    }
    Some(values)
}

fn files(
    node: &Node,
    action: Action,
    fields: Fields<'_>,
    templates: &mut Templates<'_>,
    report: &mut Diagnostics,
) -> Files {
    let [include, exclude] =
        ["files", "exclude"].map(|key| templates.each(fields.get(key), Values::patterns, report));
    let [changed_since, dependents, group_by, batch_size, containing] =
        ["changed_since", "dependents", "group_by", "batch_size", "containing"]
            .map(|key| templates.of(fields.get(key)?, report));
    let files = Files {
        include: fields.get("files").map(|_| include),
        packages: fields.get("packages").is_some(),
        exclude,
        changed_since,
        dependents,
        group_by,
        batch_size,
        containing,
        is_ordered: fields.read("order", report, order).is_some(),
        is_for_agent: action == Action::Prompt,
        span: node.span.clone(),
    };
    for checked in files.check_at_load(&templates.inputs.scope) {
        report.keep(checked);
    }
    files
}

fn order(node: &Node) -> Read<()> {
    match node.word()? {
        "dependencies" => Ok(()),
        _ => {
            Err(node.expected("`dependencies`").hint("without `order`, packages run side by side"))
        }
    }
}
