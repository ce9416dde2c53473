//! Checks at load that the names in a template exist, as far as that can be known.

use super::Template;
use super::references::is_function;
use crate::diagnostic::{Diagnostic, Diagnostics, Read};
use crate::template::syntax::Reference;

const ROOTS: &[&str] = &["inputs", "item", "tasks", "upstream", "run"];
const FILE_ITEM: &[&str] = &["name", "path", "files", "diff", "deleted", "changed_lines"];
const PACKAGE_ITEM: &[&str] = &[
    "name",
    "path",
    "files",
    "diff",
    "deleted",
    "changed_lines",
    "changed_dependencies",
    "dependencies",
];
const OF_CHANGES: &[&str] = &["diff", "deleted", "changed_lines", "changed_dependencies"];
const FAN_OUT: &[&str] = &["status", "results", "outputs", "findings"];
const COMPLETION: &[&str] = &[
    "status",
    "summary",
    "subject",
    "output",
    "error",
    "commit",
    "branch",
    "changed_files",
    "diff",
    "id",
    "item",
    "task",
    "parent",
    "session_id",
    "model",
    "attempts",
    "turns",
    "tool_calls",
    "duration_ms",
    "cached",
    "usage",
    "denials",
    "findings",
    "dropped_findings",
];

/// What the templates in one place may name.
#[derive(Clone, Copy, Default)]
pub(crate) struct Names<'a> {
    pub(crate) inputs: &'a [String],
    /// Every task of the workflow; `None` outside a task, where only inputs are known.
    pub(crate) tasks: Option<&'a dyn Tasks>,
    pub(crate) item: Item,
    pub(crate) upstream: bool,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) enum Item {
    #[default]
    Absent,
    Any,
    /// From `files` or `packages`.
    Files {
        has_diff: bool,
        is_package: bool,
    },
}

/// The other tasks, as one task sees them.
pub(crate) trait Tasks {
    fn names(&self) -> Vec<&str>;
    fn relation(&self, name: &str) -> Option<Relation>;
}

pub(crate) struct Relation {
    pub(crate) is_needed: bool,
    pub(crate) is_fan_out: bool,
}

impl Names<'_> {
    /// Reports each name in `template` that cannot exist. Returns whether all can.
    pub(crate) fn check(&self, template: &Template, report: &mut Diagnostics) -> bool {
        let mut sound = true;
        let mut skip_until = 0;
        for reference in template.references() {
            if report.is_full() {
                return false;
            }
            if reference.range.start < skip_until {
                continue;
            }
            let checked = match self.hyphenated(template, reference) {
                Some((error, end)) => {
                    skip_until = end;
                    Err(error)
                }
                None => self.check_one(reference),
            };
            let at = |error: Diagnostic| error.at(&template.locate(reference.range.clone()));
            sound &= report.keep(checked.map_err(at)).is_some();
        }
        sound
    }

    /// Catches `tasks.fix-errors`, which is a subtraction, and says where the name ends.
    fn hyphenated(
        &self,
        template: &Template,
        reference: &Reference,
    ) -> Option<(Diagnostic, usize)> {
        let root = &reference.root;
        let written = template.source.get(reference.range.start..)?.strip_prefix(root)?;
        let mut words =
            written.strip_prefix('.')?.split(|c: char| !c.is_alphanumeric() && !"_-".contains(c));
        let name = words.next().filter(|name| name.contains('-'))?;
        let exists = match root.as_str() {
            "inputs" => self.inputs.iter().any(|input| input == name),
            "tasks" => self.tasks?.relation(name).is_some(),
            _ => false,
        };
        let error = Diagnostic::general(format!("`{root}.{name}` reads as a subtraction"));
        let end = reference.range.start + root.len() + 1 + name.len();
        exists.then(|| (error.hint(format!("write `{root}['{name}']`")), end))
    }

    fn check_one(&self, Reference { root, steps, .. }: &Reference) -> Read<()> {
        let refuse = |message: &str, hint: &str| Err(Diagnostic::general(message).hint(hint));
        match (root.as_str(), self.tasks) {
            ("inputs", _) => match steps.first() {
                Some(name) if !self.inputs.contains(name) => {
                    Err(Diagnostic::general(format!("unknown input `{name}`"))
                        .hint("declare it under `inputs`")
                        .suggest(name, self.inputs.iter().map(String::as_str)))
                }
                _ => Ok(()),
            },
            (name, _) if is_function(name) => Ok(()),
            (name, None) => {
                refuse(&format!("`{name}` is not known here"), "this key can use only `inputs`")
            }
            ("run", _) => field("`run`", steps.first(), &["id"]),
            ("item", _) => match self.item {
                Item::Any => Ok(()),
                Item::Files { has_diff, is_package } => match steps.first() {
                    Some(step) if !has_diff && OF_CHANGES.contains(&step.as_str()) => refuse(
                        &format!("this item has no `{step}`"),
                        "add `changed_since` to `for_each`",
                    ),
                    step if is_package => field("a package item", step, PACKAGE_ITEM),
                    step => field("a file item", step, FILE_ITEM),
                },
                Item::Absent => refuse(
                    "there is no `item` here",
                    "it exists in the other keys of a task with `for_each`",
                ),
            },
            ("upstream", _) if self.upstream => field("a task's result", steps.first(), COMPLETION),
            ("upstream", _) => refuse(
                "there is no `upstream` here",
                "it exists in a task with `for_each: {task: NAME}`",
            ),
            ("tasks", Some(tasks)) => {
                steps.first().map_or(Ok(()), |name| task(tasks, name, steps.get(1)))
            }
            (name, _) => {
                let input = self.inputs.iter().any(|input| input == name);
                let error = Diagnostic::general(format!("unknown name `{name}`"));
                Err(if input {
                    error.hint(format!("did you mean `inputs.{name}`?"))
                } else {
                    error.suggest(name, ROOTS.iter().copied())
                })
            }
        }
    }
}

fn task(tasks: &dyn Tasks, name: &str, step: Option<&String>) -> Read<()> {
    match tasks.relation(name) {
        None => {
            Err(Diagnostic::general(format!("unknown task `{name}`")).suggest(name, tasks.names()))
        }
        Some(Relation { is_needed: false, .. }) => Err(Diagnostic::general(format!(
            "this task does not need `{name}`, so it cannot read its result"
        ))
        .hint(format!("add `{name}` to its `needs`"))),
        Some(Relation { is_fan_out: true, .. }) => {
            field(&format!("the fan-out `{name}`"), step, FAN_OUT)
        }
        Some(_) => field(&format!("the single task `{name}`"), step, COMPLETION),
    }
}

fn field(owner: &str, step: Option<&String>, fields: &[&str]) -> Read<()> {
    match step {
        Some(name) if !fields.contains(&name.as_str()) => {
            Err(Diagnostic::general(format!("{owner} has no `{name}`"))
                .suggest(name, fields.iter().copied()))
        }
        _ => Ok(()),
    }
}
