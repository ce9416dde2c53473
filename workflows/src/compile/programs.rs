//! Reads the command, arguments and environment of a program that a workflow starts.

use orch_agents::tool::Tier;

use super::settings;
use crate::diagnostic::Read;
use crate::yaml::{Entry, Node};

pub(super) fn command(node: &Node, max_tier: Option<Tier>) -> Read<String> {
    check_tier(node, max_tier)?;
    node.string()
}

pub(super) fn check_tier(node: &Node, max_tier: Option<Tier>) -> Read<()> {
    match max_tier.filter(|max| !max.covers(Tier::Execute)) {
        None => Ok(()),
        Some(max) => Err(node
            .span
            .error(format!("this command needs the tier `execute`, but --max-tier is `{max}`"))
            .hint("remove it, or raise --max-tier")),
    }
}

pub(super) fn variable(Entry { name, key, value }: &Entry) -> Read<(String, String)> {
    Ok((settings::variable_name(name, key)?, literal(value)?))
}

/// Text without templates, kept exactly, even if it is empty.
pub(super) fn literal(node: &Node) -> Read<String> {
    let text = node.text()?;
    if !text.trim().is_empty() {
        node.word()?;
    }
    Ok(text.into())
}
