//! Agent definitions, and the agents that every workflow has.

use serde::{Deserialize, Serialize};

use crate::effort::Effort;
use crate::settings::EditFormat;
use crate::tool::{Tier, Tool};

/// The names that [`Agent::built_in`] knows. The first is a task's default.
pub const BUILT_IN: &[&str] = &["general-purpose", "explore", "plan", "reviewer"];

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Agent {
    pub name: String,
    pub description: String,
    /// Its system prompt.
    pub prompt: String,
    pub tier: Tier,
    /// The tools that it is limited to, within its tier.
    pub tools: Option<Vec<Tool>>,
    pub effort: Option<Effort>,
    pub max_turns: Option<u32>,
    pub edit_format: EditFormat,
}

impl Agent {
    pub fn built_in(name: &str) -> Option<Self> {
        let (tier, description, template) = match name {
            "general-purpose" => (
                Tier::All,
                "Reads, edits and runs commands to carry out a task.",
                include_str!("../prompts/general-purpose.md"),
            ),
            "explore" => (
                Tier::ReadOnly,
                "Finds code and answers questions about it.",
                include_str!("../prompts/explore.md"),
            ),
            "plan" => (
                Tier::ReadOnly,
                "Works out the steps of a change without making it.",
                include_str!("../prompts/plan.md"),
            ),
            "reviewer" => (
                Tier::ReadOnly,
                "Reviews code for defects and checks each before reporting it.",
                include_str!("../prompts/reviewer.md"),
            ),
            _ => return None,
        };
        Some(Self {
            edit_format: Default::default(),
            name: name.to_owned(),
            description: description.to_owned(),
            prompt: name_tools(template),
            tier,
            tools: None,
            effort: None,
            max_turns: None,
        })
    }

    /// Whether its list of tools, if it has one, includes `tool`.
    pub fn lists(&self, tool: Tool) -> bool {
        self.tools.as_ref().is_none_or(|tools| tools.contains(&tool))
    }
}

/// Turns each `{tool}` into that tool's name. Any other placeholder stays, and fails a test.
fn name_tools(template: &str) -> String {
    Tool::EVERY.into_iter().fold(template.trim_end().to_owned(), |prompt, tool| {
        prompt.replace(&format!("{{{tool}}}"), tool.name())
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tool::Group;

    fn built_in_agents() -> impl Iterator<Item = Agent> {
        BUILT_IN.iter().map(|name| Agent::built_in(name).unwrap())
    }

    #[test]
    fn only_the_general_agent_can_change_anything() {
        let tiers: Vec<_> = built_in_agents().map(|agent| agent.tier).collect();
        assert_eq!(tiers, [Tier::All, Tier::ReadOnly, Tier::ReadOnly, Tier::ReadOnly]);
        assert_eq!(Agent::built_in("reveiwer"), None);
    }

    /// A task may narrow any agent to `read-only`.
    #[test]
    fn prompts_name_only_tools_that_every_tier_has() {
        for Agent { name, prompt, .. } in built_in_agents() {
            assert!(!prompt.contains(['{', '}']), "{name} names a tool that does not exist");
            for tool in Tool::EVERY.into_iter().filter(|tool| tool.group() != Group::Read) {
                assert!(!prompt.contains(tool.name()), "{name} names {tool}");
            }
        }
    }
}
