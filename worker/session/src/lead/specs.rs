//! The tools of a lead, as its model sees them.

use orch_agents::message::ToolSpec;
use orch_agents::tool::{Group, Tool};
use orch_base::text::one_line;
use orch_protocol::assignment::SessionSpec;
use orch_tools::permissions::Policy;
use serde_json::{Value, json};

use super::{FOREGROUND, LONGEST_WAIT};

/// None, unless the session may delegate.
pub(crate) fn specs(session: &SessionSpec) -> Vec<ToolSpec> {
    if session.delegates.is_empty() {
        return Vec::new();
    }
    let names: Vec<_> = session.delegates.iter().map(|agent| &agent.name).collect();
    let mut spawning = format!(
        "Gives a task to another agent, and returns its result. It works on a copy of your files \
         as they are now and sees nothing of this conversation, so the prompt must say all that it \
         needs and what to report. It spends your budget. Calls that follow each other in one \
         reply run side by side. After {} minutes it goes on in the background. The agents:",
        FOREGROUND.as_secs() / 60
    );
    for agent in &session.delegates {
        let description = one_line(&agent.description);
        spawning += &format!("\n- {} ({}): {description}", agent.name, agent.tier);
    }
    let id = json!({"id": {"type": "string"}});
    let mut specs = vec![
        spec(
            Tool::SpawnAgent,
            spawning,
            &json!({
                "agent": {"type": "string", "enum": names},
                "prompt": {"type": "string"},
                "background": {
                    "type": "boolean",
                    "description": "Return at once. You are told when it ends.",
                },
                "resume": {
                    "type": "string",
                    "description": "The id of an agent that has ended, to continue it with its \
                        own conversation and files.",
                },
            }),
            &["agent", "prompt"],
        ),
        spec(
            Tool::WaitAgents,
            "Waits until agents have ended, and gives their results. Those still running when you \
             end your task are cancelled.",
            &json!({
                "ids": {
                    "type": "array",
                    "items": {"type": "string"},
                    "description": "Default: all that are running.",
                },
                "timeout": {
                    "type": "number",
                    "description": format!(
                        "Seconds. Default {}, at most {}.",
                        FOREGROUND.as_secs(),
                        LONGEST_WAIT.as_secs()
                    ),
                },
            }),
            &[],
        ),
        spec(Tool::CancelAgent, "Stops an agent that is running.", &id, &["id"]),
    ];
    let policy = Policy::new(&session.permissions);
    if session.tier.allows(Group::Edit)
        && policy.is_ok_and(|it| it.check_group(Group::Edit).is_ok())
    {
        let description = "Merges the changes of an agent that has ended into your files, all or \
            none. Changes that you do not apply are no part of your result.";
        specs.push(spec(Tool::ApplyAgent, description, &id, &["id"]));
    }
    specs
}

fn spec(
    tool: Tool,
    description: impl Into<String>,
    properties: &Value,
    required: &[&str],
) -> ToolSpec {
    ToolSpec {
        name: tool.name().into(),
        description: description.into(),
        parameters: json!({"type": "object", "properties": properties, "required": required})
            .into(),
    }
}
