//! Reads `workspace`.

use orch_agents::settings::Workspace;
use orch_agents::tool::Tier;

use super::below;
use super::inputs::Inputs;
use super::programs::check_tier;
use crate::diagnostic::{Diagnostics, Read};
use crate::fan_out::Values;
use crate::keys;
use crate::reader::Fields;
use crate::template::Data;
use crate::yaml::Node;

/// Its templates may use only inputs, since one worktree serves many tasks.
pub(super) fn read(
    top: Fields<'_>,
    inputs: &Inputs,
    max_tier: Option<Tier>,
    report: &mut Diagnostics,
) -> Workspace {
    let mut workspace = Workspace::default();
    let Some(fields) = below(top, "workspace", &keys::WORKSPACE, report) else { return workspace };
    // With `Purpose::Check` an input may be missing, and then the template is skipped.
    let template = |node, report: &mut Diagnostics| {
        inputs.template(node, inputs.names(), report).filter(|it| it.is_fixed(&inputs.scope))
    };
    if let Some(node) = fields.get("setup")
        && let Some(setup) = template(node, report)
    {
        workspace.setup =
            report.keep(setup.command(&inputs.scope)).filter(|it| !it.trim().is_empty());
        if workspace.setup.is_some() {
            report.keep(check_tier(node, max_tier));
        }
    }
    for node in fields.get("keep").map(Node::one_or_many).unwrap_or_default() {
        let Some(template) = template(node, report) else { continue };
        let values = Values { data: Data::Template(template), span: node.span.clone() };
        let paths = report.keep(values.texts("a path", &inputs.scope)).unwrap_or_default();
        workspace.keep.extend(paths.iter().filter_map(|path| report.keep(kept_path(path, node))));
    }
    workspace
}

fn kept_path(path: &str, node: &Node) -> Read<String> {
    let path = path.trim_start_matches("./").trim_end_matches('/');
    let is_outside = path.split('/').any(|part| matches!(part, "" | "." | ".." | ".git"));
    if is_outside || path.starts_with(['~', '$', '!']) {
        let hint = "write it like `node_modules`; for a folder elsewhere, use `sandbox.writable`";
        return Err(node.expected("a path in the worktree").hint(hint));
    }
    Ok(path.into())
}
