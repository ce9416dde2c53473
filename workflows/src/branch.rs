//! Names for the branches that merges make.

use crate::diagnostic::Read;
use crate::template::{Scope, Template};

/// Leaves room in a file name for a group's suffix and git's `.lock`.
const MAX_BYTES: usize = 180;

pub(crate) fn name(prefix: &str, template: &Template, scope: &Scope) -> Read<String> {
    let name = format!("{prefix}{}", template.text(scope)?.trim());
    let Some(fault) = fault(&name) else { return Ok(name) };
    let error = template.span().error(format!("`{name}` cannot be a branch's name: {fault}"));
    Err(error.hint("write it like `upgrade-react` or `team/upgrade-react`"))
}

/// The rules of `git check-ref-format --branch`, and names that git would take for something else.
fn fault(name: &str) -> Option<String> {
    let is_forbidden = |c: &char| c.is_control() || c.is_whitespace() || "~^:?*[\\".contains(*c);
    let is_bad_part =
        |part: &str| part.is_empty() || part.starts_with('.') || part.ends_with(".lock");
    Some(if let Some(c) = name.chars().find(is_forbidden) {
        format!("it contains {c:?}")
    } else if let Some(text) = ["..", "@{"].iter().find(|text| name.contains(**text)) {
        format!("it contains `{text}`")
    } else if let Some(start) = ["-", "refs/"].iter().find(|start| name.starts_with(**start)) {
        format!("it starts with `{start}`")
    } else if name.split('/').any(is_bad_part) || name.ends_with('.') {
        "a part of it is empty, starts with `.`, or ends with `.` or `.lock`".into()
    } else if matches!(name, "HEAD" | "@" | "orch") {
        "that name is reserved".into()
    } else if name.len() > MAX_BYTES {
        format!("it is over {MAX_BYTES} bytes long")
    } else {
        return None;
    })
}

/// Git cannot have both `a` and `a/b`.
pub(crate) fn collide(one: &str, other: &str) -> bool {
    one.split('/').zip(other.split('/')).all(|(one, other)| one == other)
}
