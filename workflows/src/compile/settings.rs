//! Settings that both a workflow and a task may have. A task's extend or override the workflow's.

use orch_agents::network::Network;
use orch_agents::permission::Permissions;
use orch_agents::settings::Sandbox;
use orch_agents::size::Size;
use orch_agents::usage::Cap;

use super::below;
use crate::diagnostic::{Diagnostics, Read};
use crate::keys;
use crate::reader::Fields;
use crate::span::Span;
use crate::task::Budget;
use crate::template::{Scope, Template};
use crate::yaml::{Content, Node};

pub(super) fn description(fields: Fields<'_>, report: &mut Diagnostics) -> Option<String> {
    let node = fields.get("description").filter(|node| !matches!(node.content, Content::Null))?;
    report.keep(node.text()).map(|text| text.trim().into())
}

pub(super) fn sandbox(
    owner: Fields<'_>,
    mut sandbox: Sandbox,
    report: &mut Diagnostics,
) -> Sandbox {
    let Some(node) = owner.get("sandbox") else { return sandbox };
    if let Content::Scalar { .. } = node.content {
        let enabled = node.boolean().map_err(|_| node.expected("a map, `true` or `false`"));
        return Sandbox { disabled: report.keep(enabled) == Some(false), ..sandbox };
    }
    let Some(fields) = Fields::of(node, &keys::SANDBOX, report) else { return sandbox };
    sandbox.disabled = false;
    sandbox.network = network(fields, sandbox.network, report);
    sandbox.memory = fields.read("memory", report, size).or(sandbox.memory);
    sandbox.processes = fields.read("processes", report, Node::count).or(sandbox.processes);
    sandbox.disk = fields.read("disk", report, size).or(sandbox.disk);
    add(
        &mut sandbox.env,
        fields.read_each("env", report, |node| variable_name(node.word()?, &node.span)),
    );
    add(&mut sandbox.readable, fields.read_each("readable", report, outside_path));
    add(&mut sandbox.writable, fields.read_each("writable", report, outside_path));
    sandbox
}

/// A list adds to the workflow's list, and takes the place of its `true`.
fn network(fields: Fields<'_>, inherited: Network, report: &mut Diagnostics) -> Network {
    let Some(node) = fields.get("network") else { return inherited };
    match node.boolean() {
        Ok(true) => Network::Open,
        Ok(false) => Network::Closed,
        // A lone word, such as `yes` or `none`, is more likely a mistake than a host.
        Err(_) if node.word().is_ok_and(|word| !word.contains(['.', ':'])) => {
            report.push(node.expected("`true`, `false` or a list of hosts"));
            inherited
        }
        Err(_) => {
            let listed = if inherited == Network::Open { Network::Closed } else { inherited };
            listed.with(fields.read_each("network", report, Node::parsed))
        }
    }
}

/// A bare number, such as 512, is hardly ever meant as bytes.
fn size(node: &Node) -> Read<Size> {
    match node.parsed()? {
        Size(..0x10_0000) => Err(node.expected("at least 1MB").hint("give a unit, as in 512MB")),
        size => Ok(size),
    }
}

fn outside_path(node: &Node) -> Read<String> {
    match node.word()? {
        path if path.contains(['*', '$']) => Err(node
            .expected("a path without globs or variables")
            .hint("name a folder; `~/` is the home folder")),
        path if path.starts_with('/') || path.starts_with("~/") => Ok(path.into()),
        _ => Err(node
            .expected("a path that starts with `/` or `~/`")
            .hint("the worktree needs no entry")),
    }
}

/// The message leaves the text out, since it may be a key that was pasted in place of its name.
pub(super) fn variable_name(name: &str, span: &Span) -> Read<String> {
    let is_name = name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    if is_name && name.starts_with(|c: char| !c.is_ascii_digit()) {
        return Ok(name.into());
    }
    Err(span
        .error("expected the name of an environment variable")
        .hint("use letters, digits and `_`, with no `$`; for several, write a list"))
}

pub(super) fn permissions(
    owner: Fields<'_>,
    mut rules: Permissions,
    report: &mut Diagnostics,
) -> Permissions {
    if let Some(fields) = below(owner, "permissions", &keys::PERMISSIONS, report) {
        add(&mut rules.allow, fields.read_each("allow", report, Node::parsed));
        add(&mut rules.deny, fields.read_each("deny", report, Node::parsed));
    }
    rules
}

pub(super) fn add<T: PartialEq>(list: &mut Vec<T>, more: impl IntoIterator<Item = T>) {
    for element in more {
        if !list.contains(&element) {
            list.push(element);
        }
    }
}

pub(super) fn budget(
    owner: Fields<'_>,
    report: &mut Diagnostics,
    template: &mut dyn FnMut(&Node, &mut Diagnostics) -> Option<Template>,
) -> Budget {
    let Some(node) = owner.get("budget") else { return Budget::default() };
    if !matches!(node.entries(), Ok([_, ..])) {
        report.push(node.expected("`usd` or `tokens`").hint("write it like `budget: {usd: 5}`"));
        return Budget::default();
    }
    let fields = Fields::of(node, &keys::BUDGET, report);
    let [usd, tokens] = ["usd", "tokens"].map(|name| template(fields?.get(name)?, report));
    Budget { usd, tokens }
}

/// The parts of a budget that are known at load.
pub(super) fn known_cap(budget: &Budget, scope: &Scope, report: &mut Diagnostics) -> Cap {
    let known = |part: &Option<Template>| part.clone().filter(|part| part.is_fixed(scope));
    let budget = Budget { usd: known(&budget.usd), tokens: known(&budget.tokens) };
    Cap {
        usd: report.keep(budget.usd(scope)).flatten(),
        tokens: report.keep(budget.tokens(scope)).flatten(),
    }
}
