//! What a worker returns for one item.

use orch_agents::failure::Failure;
use orch_agents::model::ModelId;
use orch_base::git::Change;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::trace::Trace;

/// How a session or a command ended.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Conclusion {
    pub failure: Option<Failure>,
    pub summary: Option<String>,
    pub output: Option<Value>,
    pub activity: Activity,
    /// The model of the last attempt, if that is not the task's first model.
    pub model: Option<ModelId>,
    /// Whether it came from the result cache.
    pub is_cached: bool,
    /// Whether the base has taken in its change since.
    #[serde(default)]
    pub has_landed: bool,
}

/// Counted over the whole session, earlier invocations included.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Activity {
    pub turns: u32,
    pub tool_calls: u32,
    /// Calls that a permission rule or a hook refused.
    pub denials: u32,
    pub attempts: u32,
    /// Findings whose quote was not in their file.
    pub dropped_findings: u32,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Outcome {
    pub conclusion: Conclusion,
    /// What the task changed, also when it failed.
    pub change: Option<Change>,
    /// What to store in the result cache.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub trace: Option<Trace>,
}

impl From<Failure> for Conclusion {
    fn from(failure: Failure) -> Self {
        Self { failure: Some(failure), ..Self::default() }
    }
}
