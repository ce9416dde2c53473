//! One item's result, as the JSON output, the reports and later templates see it.

use std::borrow::Cow;

use orch_agents::failure::Failure;
use orch_agents::model::ModelId;
use orch_base::git::CommitId;
use orch_protocol::merge::MergeOutput;
use serde::Serialize;
use serde_json::Value;

use crate::state::{Item, RunState};
use crate::status::Status;
use crate::usage::{Cost, Usage};

#[derive(Debug, Serialize)]
pub struct Completion<'a> {
    pub id: &'a str,
    pub task: &'a str,
    item: Option<&'a Value>,
    pub parent: Option<&'a str>,
    pub status: Status,
    pub error: Option<&'a Failure>,
    pub summary: Option<&'a str>,
    pub output: Option<&'a Value>,
    session_id: Option<&'a str>,
    pub model: Option<&'a ModelId>,
    pub attempts: u32,
    pub turns: u32,
    pub tool_calls: u32,
    pub denials: u32,
    pub duration_ms: u64,
    pub cached: bool,
    pub landed: bool,
    pub dropped_findings: u32,
    pub commit: Option<&'a CommitId>,
    pub branch: Option<&'a str>,
    pub changed_files: &'a [String],
    pub usage: Cow<'a, Usage>,
    #[serde(skip)]
    pub merged: Option<&'a MergeOutput>,
    #[serde(skip)]
    may_edit: bool,
    #[serde(skip)]
    is_excused: bool,
}

impl<'a> Completion<'a> {
    pub fn of(state: &'a RunState, item: &'a Item) -> Self {
        let session = state.session_of(item);
        let outcome = session.and_then(|session| session.outcome.as_ref());
        let conclusion = outcome.map(|outcome| &outcome.conclusion);
        let change = outcome.and_then(|outcome| outcome.change.as_ref());
        let activity = conclusion.map(|conclusion| conclusion.activity).unwrap_or_default();
        let last_model = conclusion.and_then(|conclusion| conclusion.model.as_ref());
        let branch = session.and_then(|session| session.branch.as_ref());
        Self {
            id: &item.id,
            task: &item.task,
            item: item.value.as_ref(),
            parent: item.parent.as_deref(),
            status: item.status,
            error: item.error.as_ref(),
            summary: conclusion.and_then(|conclusion| conclusion.summary.as_deref()),
            output: conclusion.and_then(|conclusion| conclusion.output.as_ref()),
            session_id: session.map(|session| session.id.as_str()),
            model: last_model.or_else(|| session?.model.as_ref()),
            attempts: session.map_or(0, |_| activity.attempts.max(1)),
            turns: activity.turns,
            tool_calls: activity.tool_calls,
            denials: activity.denials,
            duration_ms: session.map_or(0, |session| session.duration_ms),
            cached: conclusion.is_some_and(|conclusion| conclusion.is_cached),
            landed: conclusion.is_some_and(|conclusion| conclusion.has_landed),
            dropped_findings: activity.dropped_findings,
            commit: change.map(|change| &change.commit),
            branch: change.and(branch).map(|(name, _)| name.as_str()),
            changed_files: change.map_or(&[], |change| &change.files),
            usage: state.usage_of(&item.id).map(Cow::Borrowed).unwrap_or_default(),
            merged: session.and_then(|session| session.merged.as_ref()),
            may_edit: item.may_edit,
            is_excused: item.is_excused,
        }
    }

    /// Labels to show beside its status, such as "cached".
    pub fn notes(&self) -> Vec<String> {
        let is_idle = self.may_edit && self.status == Status::Succeeded && self.commit.is_none();
        let notes = [
            self.cached.then(|| "cached".to_owned()),
            self.is_excused.then(|| "allowed".to_owned()),
            is_idle.then(|| if self.landed { "landed" } else { "no change" }.to_owned()),
            (self.attempts > 1).then(|| format!("{} attempts", self.attempts)),
        ];
        notes.into_iter().flatten().collect()
    }

    /// Whether it failed and that is not allowed. A child's failure is left to its lead.
    pub fn fails_the_run(&self) -> bool {
        self.status == Status::Failed && !self.is_excused && self.parent.is_none()
    }

    /// `None` if it made no request.
    pub fn cost(&self) -> Option<Cost> {
        (self.usage.totals.requests > 0).then(|| self.usage.totals.cost())
    }
}
