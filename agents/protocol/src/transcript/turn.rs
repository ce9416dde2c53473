//! The record of one turn: a reply, and the results of its calls.

use orch_agents::model::ModelId;
use std::fmt;

use orch_agents::failure::{Failure, FailureKind};
use orch_agents::message::{AssistantTurn, Stop, ToolResult};
use orch_agents::usage::Charge;
use orch_base::git::CommitId;
use orch_base::secrets::Masker;
use orch_base::text::abridge;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::outcome::Conclusion;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Reply {
    pub turn: AssistantTurn,
    pub stop: Stop,
    pub output_limit: u32,
    /// `None` if the provider sent no usage.
    pub count: Option<Count>,
    /// The calls whose arguments held a secret, and so were recorded masked.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub masked_calls: Vec<usize>,
    /// The model that answered, if it is not the session's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fallback: Option<ModelId>,
}

/// A request's size as it is sent.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Size {
    /// Without image data.
    pub bytes: u64,
    #[serde(default)]
    pub images: u64,
    /// The most that the images can count for.
    pub image_tokens: u64,
}

/// What a provider counted for a request of a known size.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Count {
    pub size: Size,
    pub prompt: u64,
    pub output: u64,
    pub reasoning: u64,
}

impl Count {
    pub fn of(size: Size, charge: Charge) -> Option<Self> {
        let Charge::Reported { tokens, .. } = charge else { return None };
        let (prompt, output, reasoning) = (tokens.prompt(), tokens.output, tokens.reasoning);
        (prompt > 0).then_some(Self { size, prompt, output, reasoning })
    }
}

/// Answers to some or all of the last reply's calls, with the files as those calls left them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Results {
    pub answers: Vec<Answer>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub snapshot: Option<CommitId>,
    /// The handles of the background jobs that were still running.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub jobs: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Answer {
    pub result: ToolResult,
    pub effect: Effect,
}

/// What a call means for the session, beyond the text that answers it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Effect {
    None,
    /// Broken JSON, an unknown tool or wrong arguments.
    Malformed,
    /// A permission rule or a hook refused it.
    Denied,
    Edited(Vec<String>),
    Todos(Vec<Todo>),
    SkillLoaded(String),
    Submitted(Submission),
    /// A result that does not match the task's `output`.
    InvalidOutput,
    /// A result with findings whose quotes are not in their files.
    Ungrounded,
    /// What the model was told of its children.
    Children(Vec<Child>),
    /// The lead's files now hold this child's change, up to `commit`.
    Applied {
        child: String,
        commit: CommitId,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Submission {
    pub summary: String,
    /// Null for a task without `output`.
    pub output: Value,
    pub blocked: bool,
    /// Findings that were left out of `output` because their quote is not in their file.
    #[serde(default)]
    pub dropped_findings: u32,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Child {
    pub id: String,
    pub agent: String,
    pub has_ended: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Todo {
    pub text: String,
    pub status: TodoStatus,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TodoStatus {
    Pending,
    InProgress,
    #[serde(alias = "completed")]
    Done,
}

impl fmt::Display for Todo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let status = match self.status {
            TodoStatus::Pending => "pending",
            TodoStatus::InProgress => "in progress",
            TodoStatus::Done => "done",
        };
        write!(f, "[{status}] {}", self.text)
    }
}

/// Returns the indices of the calls that it masked. A native turn cannot be edited, so one that
/// holds a secret is dropped.
pub fn mask_turn(turn: &mut AssistantTurn, masker: &Masker) -> Vec<usize> {
    let mut masked_calls = Vec::new();
    for (index, call) in turn.calls.iter_mut().enumerate() {
        let masked = match serde_json::from_str(&call.arguments) {
            Ok(arguments) => masked_json(&arguments, masker).map(|masked| masked.to_string()),
            Err(_) => Some(masker.mask(&call.arguments).into_owned()),
        };
        if let Some(masked) = masked.filter(|masked| *masked != call.arguments) {
            call.arguments = masked;
            masked_calls.push(index);
        }
    }
    let has_secret = masker.holds_secret(&turn.text) || !masked_calls.is_empty();
    turn.native.take_if(|native| has_secret || masked_json(&native.wire, masker).is_some());
    if has_secret {
        turn.text = masker.mask(&turn.text).into_owned();
    }
    masked_calls
}

/// `None` if there is nothing to mask.
fn masked_json(value: &Value, masker: &Masker) -> Option<Value> {
    let mut masked = value.clone();
    masker.mask_json(&mut masked);
    (masked != *value).then_some(masked)
}

impl From<Submission> for Conclusion {
    fn from(Submission { summary, output, blocked, .. }: Submission) -> Self {
        let failure = blocked.then(|| {
            Failure::new(
                FailureKind::Blocked,
                format!("the agent is blocked: {}", abridge(&summary, 500)),
            )
        });
        let output = Some(output).filter(|output| !output.is_null());
        Self { failure, summary: Some(summary), output, ..Self::default() }
    }
}
