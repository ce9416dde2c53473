//! The tools that act on the conversation alone: the to-do list and skills.

use std::io;

use orch_agents::guidance::Guidance;
use orch_agents::message::{ToolCall, ToolSpec};
use orch_agents::tool::Tool;
use orch_base::secrets::Masker;
use orch_base::text::abridge;
use orch_process::output::Outputs;
use orch_protocol::frame::frame_from;
use orch_protocol::transcript::{Answer, Effect, Todo, TodoStatus};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};

use crate::context::view::{error, success};

pub(super) fn specs(guidance: &Guidance) -> impl Iterator<Item = ToolSpec> {
    let todo = json!({
        "type": "object",
        "properties": {
            "text": {"type": "string"},
            "status": {"type": "string", "enum": ["pending", "in_progress", "done"]},
        },
        "required": ["text", "status"],
    });
    let todos = spec(
        Tool::UpdateTodos,
        "Replaces your to-do list, which is kept when the conversation is summarized. Use it for \
         long tasks, alongside other calls.",
        "todos",
        &json!({"type": "array", "items": todo}),
    );
    let skill = (!guidance.skills.is_empty()).then(|| {
        let description = "Gives the instructions of one of the listed skills.";
        spec(Tool::LoadSkill, description, "name", &json!({"type": "string"}))
    });
    [todos].into_iter().chain(skill)
}

/// A tool with one argument.
pub(super) fn spec(tool: Tool, description: &str, argument: &str, schema: &Value) -> ToolSpec {
    ToolSpec {
        name: tool.name().into(),
        description: description.into(),
        parameters:
            json!({"type": "object", "properties": {argument: schema}, "required": [argument]})
                .into(),
    }
}

/// A call's arguments, or the answer that says what is wrong with them.
pub(super) fn arguments<T: DeserializeOwned>(
    call: &ToolCall,
    shape: &str,
    masker: &Masker,
) -> Result<T, Box<Answer>> {
    let text = if call.arguments.trim().is_empty() { "{}" } else { &call.arguments };
    // Serde alone would also fill a struct from a list, which hooks could not read.
    let fields = serde_json::from_str::<Map<_, _>>(text);
    fields.and_then(|fields| serde_json::from_value(fields.into())).map_err(|problem| {
        let problem = problem.to_string();
        let problem = masker.mask(&problem);
        let text =
            format!("Bad arguments: {}. {} takes {shape}.", abridge(&problem, 300), call.name);
        Box::new(Answer { result: error(call, text), effect: Effect::Malformed })
    })
}

pub(super) fn update_todos(call: &ToolCall, masker: &Masker) -> Answer {
    #[derive(Deserialize)]
    struct Arguments {
        todos: Vec<Todo>,
    }
    let shape = "{todos: [{text: string, status: pending | in_progress | done}]}";
    let mut todos = match arguments::<Arguments>(call, shape, masker) {
        Ok(arguments) => arguments.todos,
        Err(answer) => return *answer,
    };
    todos.iter_mut().for_each(|todo| todo.text = masker.mask(&todo.text).into_owned());
    let done = todos.iter().filter(|todo| todo.status == TodoStatus::Done).count();
    let result = success(call, format!("{done} of {} done.", todos.len()));
    Answer { result, effect: Effect::Todos(todos) }
}

pub(super) async fn load_skill(
    call: &ToolCall,
    guidance: &Guidance,
    outputs: &Outputs,
    limit_chars: usize,
) -> io::Result<Answer> {
    #[derive(Deserialize)]
    struct Arguments {
        name: String,
    }
    let name = match arguments::<Arguments>(call, "{name: string}", outputs.masker()) {
        Ok(arguments) => arguments.name,
        Err(answer) => return Ok(*answer),
    };
    let Some(skill) = guidance.skill(name.trim()) else {
        let names: Vec<_> = guidance.skills.iter().map(|skill| skill.name.as_str()).collect();
        let text = format!("There is no skill `{name}`. The skills are:\n{}", names.join("\n"));
        let result = error(call, outputs.show(text, limit_chars).await?);
        return Ok(Answer { result, effect: Effect::None });
    };
    let body = outputs.show(skill.body.clone(), limit_chars).await?;
    let result = success(call, frame_from("skill", &skill.source, &body));
    Ok(Answer { result, effect: Effect::SkillLoaded(skill.name.clone()) })
}
