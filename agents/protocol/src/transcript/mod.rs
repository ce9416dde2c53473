//! The lossless record of a task.
//!
//! Entries are only ever appended, and hold no secret. A session's whole state is a fold over
//! them, so resuming is replaying. Trims and compactions are entries too: they change what the
//! model sees, never what is stored.

mod compaction;
mod prompt;
mod render;
mod turn;

use std::path::PathBuf;
use std::sync::Arc;

use orch_agents::failure::Failure;
use orch_agents::model::ModelId;
use orch_base::git::CommitId;
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub use self::compaction::{
    Attempt, Compaction, Coverage, Depth, Fit, Pass, Problem, SHORTEST_SUMMARY_CHARS, SummaryInput,
    Trigger, Trim, WastedDraft,
};
pub use self::prompt::{MEMORY_CAVEAT, Part, Role, SharedPrompt, TaskPrompt};
pub use self::render::{render, render_compactions, render_prompt};
pub use self::turn::{
    Answer, Child, Count, Effect, Reply, Results, Size, Submission, Todo, TodoStatus, mask_turn,
};
use crate::outcome::{Activity, Conclusion};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Entry {
    /// The part of the prompt that all items of a task share.
    #[serde(rename = "preamble")]
    SharedPrompt(Arc<SharedPrompt>),
    /// The conversation that this one continues. Its own prompt follows.
    Forked(Arc<Inheritance>),
    /// The part of the prompt that is this item's own.
    #[serde(rename = "brief")]
    TaskPrompt(TaskPrompt),
    /// A further prompt, from a lead that continues this child.
    FollowUp(TaskPrompt),
    Reply(Reply),
    /// A command is about to run. Without a result, its outcome is unknown.
    CallStarted {
        call_id: String,
    },
    Results(Results),
    /// What orch told the model between turns.
    Reminder {
        topic: Topic,
        text: String,
    },
    Trimmed {
        trims: Vec<Trim>,
    },
    /// The provider refused the signed reasoning in the history, so it is no longer sent.
    ReasoningDropped {
        cause: String,
    },
    /// The provider refused a request for its size.
    Overflowed {
        cause: String,
    },
    SummaryAttempt(Box<Attempt>),
    DraftWasted(WastedDraft),
    Compacted(Compaction),
    /// The `stop` hooks accepted the result.
    Released,
    /// What the model thought worth remembering, asked before a compaction.
    Noted {
        notes: Vec<String>,
    },

    /// An engine has begun a conversation, or has taken one up again.
    EngineStarted(EngineConversation),
    /// An engine's last message was accepted as its result.
    Submitted(Submission),

    /// An attempt failed its checks. The conversation continues with `feedback`. Its count of bad
    /// replies is reset, and so is its count of turns if it ran out of them.
    AttemptFailed {
        failure: Failure,
        feedback: String,
        snapshot: Option<CommitId>,
    },
    /// A fresh conversation begins, on the files of `start` or else of the task's starting commit.
    /// Unless it is empty, `told` follows its prompt.
    Restarted {
        model: ModelId,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        engine: Option<String>,
        told: String,
        start: Option<CommitId>,
    },
    /// Progress of the work outside the conversation, such as a merge. The model never sees it.
    Step {
        name: String,
        /// For people.
        text: String,
        data: Value,
        snapshot: Option<CommitId>,
    },

    /// A `run` task's command is about to run.
    CommandStarted {
        command: String,
    },
    CommandEnded {
        shown: String,
        snapshot: Option<CommitId>,
        conclusion: Conclusion,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct EngineConversation {
    pub engine: String,
    /// The engine's own id for it.
    pub id: String,
    /// Where the engine saw the worktree.
    pub folder: PathBuf,
}

/// The entries that make up another session's conversation.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Inheritance {
    pub session_id: String,
    pub entries: Vec<Entry>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Topic {
    /// The last reply was unusable, or repeated itself.
    Correction,
    /// Why the last attempt failed.
    Feedback,
    /// A prompt that does not open the conversation.
    Task,
    /// What changed when the conversation was forked.
    Fork,
    /// What a hook wants the model to know.
    Hook,
    /// A `stop` hook's reason for sending the agent back to work.
    SentBack,
    /// These children have ended.
    Children(Vec<Child>),
    /// The rule file with this source now applies.
    Rules(String),
    Job,
    JobsLost,
    /// Errors that a language server found after an edit had been answered.
    NewErrors,
    BudgetLow,
    BudgetRaised,
    TurnsLow,
}

impl Entry {
    /// Whether the items of a fan-out record this entry byte for byte alike, so that a store
    /// should keep one copy of it.
    pub fn is_shared(&self) -> bool {
        matches!(self, Self::SharedPrompt(_) | Self::Forked(_))
    }

    /// The commit with the files as of this entry, if any. `Some(None)` is the starting commit.
    pub fn files(&self) -> Option<Option<&CommitId>> {
        match self {
            Self::Restarted { start, .. } => Some(start.as_ref()),
            Self::Results(Results { snapshot, .. })
            | Self::CommandEnded { snapshot, .. }
            | Self::AttemptFailed { snapshot, .. }
            | Self::Step { snapshot, .. } => snapshot.as_ref().map(Some),
            _ => None,
        }
    }
}

/// The files that match the recorded conversation, if they differ from the starting commit's.
pub fn last_snapshot(entries: &[Entry]) -> Option<&CommitId> {
    entries.iter().rev().find_map(Entry::files).flatten()
}

/// The entries from the last restart on.
pub fn last_conversation(entries: &[Entry]) -> &[Entry] {
    let restart = entries.iter().rposition(|entry| matches!(entry, Entry::Restarted { .. }));
    &entries[restart.unwrap_or(0)..]
}

/// The name of the step whose `data` is the output of a `setup` or `verify` command that failed.
pub const LOG: &str = "log";

/// The output of the last command that the task itself ran, or that failed in its checks.
pub fn last_log(entries: &[Entry]) -> Option<&str> {
    entries.iter().rev().find_map(|entry| match entry {
        Entry::Step { name, data, .. } if name == LOG => data.as_str(),
        Entry::CommandEnded { shown, .. } => Some(shown),
        _ => None,
    })
}

pub fn activity(entries: &[Entry]) -> Activity {
    let mut tally = Tally::default();
    entries.iter().for_each(|entry| tally.add(entry));
    tally.activity
}

#[derive(Debug, Default)]
pub struct Tally {
    pub activity: Activity,
    /// The attempt under way has been counted.
    is_trying: bool,
}

impl Tally {
    pub fn add(&mut self, entry: &Entry) {
        let activity = &mut self.activity;
        match entry {
            Entry::TaskPrompt(_) | Entry::CommandStarted { .. } => self.count_attempt(),
            Entry::Reply(_) => {
                activity.turns += 1;
                self.count_attempt();
            }
            Entry::Results(results) => {
                for Answer { effect, .. } in &results.answers {
                    activity.tool_calls += 1;
                    activity.denials += u32::from(*effect == Effect::Denied);
                    if let Effect::Submitted(submission) = effect {
                        activity.dropped_findings = submission.dropped_findings;
                    }
                }
            }
            Entry::Submitted(submission) => activity.dropped_findings = submission.dropped_findings,
            Entry::AttemptFailed { .. } => {
                self.count_attempt();
                self.is_trying = false;
            }
            Entry::Restarted { .. } => self.is_trying = false,
            _ => {}
        }
    }

    fn count_attempt(&mut self) {
        self.activity.attempts += u32::from(!std::mem::replace(&mut self.is_trying, true));
    }
}
