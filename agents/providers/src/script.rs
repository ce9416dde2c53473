//! Replies from a file, to try a workflow for free.
//!
//! A script keeps no state: the next reply follows from the conversation alone, so a resumed or
//! compacted session carries on where it was.

use orch_agents::message::{AssistantTurn, Message, Stop, ToolCall};
use orch_agents::script::Script;
use orch_agents::usage::Tokens;
use serde_json::Value;

use super::billing::{Terms, Usage};
use super::{Exchange, Fault, Purpose, Reply, Request};

const BYTES_PER_TOKEN: u64 = 4;

/// Call ids are this, the reply's number, `_` and the call's number.
const ID_PREFIX: &str = "scripted_reply_";

/// How a session's prompts begin.
const TASK_TAG: &str = "<orch-task>";

const DEFAULT_SUMMARY: &str = "This summary is scripted. No model read the conversation, so it \
    records nothing of the request, the constraints, the files that were read or changed, the \
    errors that were met, the approaches that failed, or the next step. It stands where a model's \
    summary would, so that a workflow can be tried through a compaction at no cost. The facts that \
    orch restores by itself, such as the task, the rules and the list of edited files, are not \
    affected by it. To use a text of your own here, give the script a top-level `summary`.";

/// A script's answer to one request.
#[derive(Debug)]
pub(super) struct Scripted {
    /// The size of the request's text.
    pub bytes: u64,
    answer: Result<AssistantTurn, Fault>,
}

impl Scripted {
    pub(super) fn new(script: &Script, request: &Request<'_>) -> Self {
        let tools = (request.tools.iter()).map(|tool| {
            tool.name.len() + tool.description.len() + tool.parameters.to_string().len()
        });
        let messages = request.messages.iter().map(|message| match message {
            Message::User { text } => text.len(),
            Message::Assistant(turn) => size_of_turn(turn),
            Message::Tool(result) => result.text.len(),
        });
        let bytes = request.system.len() + tools.chain(messages).sum::<usize>();
        Self { bytes: bytes as u64, answer: answer(script, request) }
    }

    /// Tokens are estimated from size, so a price exercises the ledger and the cap.
    pub(super) fn exchange(&self, output_limit: u32, terms: &Terms<'_>) -> Exchange {
        let turn = match self.answer.clone() {
            Ok(turn) => turn,
            Err(fault) => return Exchange::free(fault),
        };
        let tokens = Tokens {
            input: self.bytes.div_ceil(BYTES_PER_TOKEN),
            output: (size_of_turn(&turn) as u64).div_ceil(BYTES_PER_TOKEN).min(output_limit.into()),
            ..Tokens::default()
        };
        let usage = Usage { tokens, is_final: true, ..Usage::default() };
        let reply = Reply { turn, stop: Stop::Done, raw: None };
        Exchange { charge: terms.charge(Some(usage), None), result: Ok(reply) }
    }
}

fn size_of_turn(turn: &AssistantTurn) -> usize {
    let calls = turn.calls.iter().map(|call| call.name.len() + call.arguments.len());
    turn.text.len() + calls.sum::<usize>()
}

/// The messages from the latest prompt, such as a fork's, that a session's `when` matches.
fn present_task<'m>(script: &Script, messages: &'m [Message]) -> &'m [Message] {
    let opening = messages.iter().map_while(user_text).count();
    let is_named = |prompt: &str| {
        script.sessions.iter().any(|session| session.when.is_some() && session.matches(&[prompt]))
    };
    let later = messages[opening..].iter().rposition(|message| {
        user_text(message).is_some_and(|text| text.starts_with(TASK_TAG) && is_named(text))
    });
    &messages[later.map_or(0, |index| opening + index)..]
}

fn answer(script: &Script, request: &Request<'_>) -> Result<AssistantTurn, Fault> {
    let messages = present_task(script, request.messages);
    let given = replies_given(messages);
    if request.purpose != Purpose::Turn {
        let summary = script.summary.as_deref().unwrap_or(DEFAULT_SUMMARY);
        let text = format!("{summary}\n\nPlace in the script: {ID_PREFIX}{given}");
        return Ok(AssistantTurn { text, ..AssistantTurn::default() });
    }
    let opening: Vec<&str> = messages.iter().map_while(user_text).collect();
    let (index, session) = (1..)
        .zip(&script.sessions)
        .find(|(_, session)| session.matches(&opening))
        .ok_or_else(|| Fault::Rejected {
            message: "no session of the script matches this task; add one whose `when` is \
                          part of the prompt, or one without `when`"
                .into(),
        })?;
    let number = given.saturating_add(1);
    let reply = session.replies.get(given).ok_or_else(|| Fault::Rejected {
        message: format!(
            "session {index} of the script has no reply {number}; end it with a call of \
                 submit_result, and look at the transcript for a call that failed"
        ),
    })?;
    let calls = (1..).zip(&reply.calls).map(|(place, call)| ToolCall {
        id: format!("{ID_PREFIX}{number}_{place}"),
        name: call.tool.clone(),
        arguments: match &call.arguments {
            Value::Null => "{}".into(),
            Value::String(verbatim) => verbatim.clone(),
            arguments => arguments.to_string(),
        },
    });
    Ok(AssistantTurn { text: reply.text.clone(), calls: calls.collect(), native: None })
}

fn user_text(message: &Message) -> Option<&str> {
    match message {
        Message::User { text } => Some(text),
        _ => None,
    }
}

/// Compaction drops turns, so the count is read from call ids and summaries.
fn replies_given(messages: &[Message]) -> usize {
    let number_in = |text: &str| {
        let numbers = text.split(ID_PREFIX).skip(1).filter_map(|rest| {
            rest.split(|c: char| !c.is_ascii_digit()).next()?.parse::<usize>().ok()
        });
        numbers.max()
    };
    messages.iter().fold(0, |given, message| match message {
        Message::User { text } => given.max(number_in(text).unwrap_or(0)),
        Message::Assistant(turn) => {
            let numbered = turn.calls.first().and_then(|call| number_in(&call.id));
            numbered.unwrap_or(given.saturating_add(1))
        }
        Message::Tool(_) => given,
    })
}
