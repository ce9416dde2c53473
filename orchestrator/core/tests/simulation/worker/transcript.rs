//! What a simulated task records. As in a real one, its whole state is a fold over that.

use std::collections::VecDeque;

use orch_base::git::CommitId;
use orch_protocol::transcript::Entry;
use serde::{Deserialize, Serialize};

use crate::git::Patch;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Step {
    Reply {
        /// How many replies came before, as far as its session knew.
        after: u32,
        /// What a revision had told the conversation.
        told: String,
        edit: Option<Patch>,
        tools: Vec<Tool>,
    },
    /// The first pending tool has returned, with the lead's children.
    Returned(Vec<String>),
    AttemptFailed,
    /// The files are now `patch` on `start`.
    Revised {
        number: u32,
        start: CommitId,
        patch: Option<Patch>,
    },
    /// A fresh conversation begins.
    Redo {
        number: u32,
        told: String,
    },
    CommandStarted,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Tool {
    Spawn {
        call: u32,
        continues: bool,
    },
    Wait {
        seconds: u64,
    },
    Cancel,
    /// Accepts the conflict of this patch as resolved.
    Resolve(Patch),
    Submit,
    GiveUp,
}

#[derive(Clone, Default)]
pub(crate) struct Progress {
    pub(crate) replies: u32,
    pub(super) patch: Option<Patch>,
    pub(super) pending: VecDeque<Tool>,
    pub(super) children: Vec<String>,
    pub(super) resolved: Vec<Patch>,
    pub(super) submissions: usize,
    pub(super) failed_attempts: u32,
    pub(super) revised: Option<(u32, CommitId)>,
    pub(super) redone: Option<u32>,
    pub(super) told: String,
    pub(super) has_started: bool,
}

impl Step {
    pub(super) fn entry(&self) -> Entry {
        let text = serde_json::to_string(self).unwrap();
        Entry::Step { name: String::new(), text, data: Default::default(), snapshot: None }
    }

    pub(crate) fn of(entry: &Entry) -> Self {
        let Entry::Step { text, .. } = entry else { panic!("no task has recorded {entry:?}") };
        serde_json::from_str(text).unwrap()
    }
}

impl Progress {
    pub(crate) fn apply(&mut self, step: &Step) {
        match step {
            Step::Reply { edit, tools, .. } => {
                (self.replies, self.patch) = (self.replies + 1, edit.or(self.patch));
                self.pending = tools.iter().cloned().collect();
                self.submissions += usize::from(matches!(tools.last(), Some(Tool::Submit)));
                if let [Tool::Resolve(patch)] = tools[..] {
                    self.resolved.push(patch);
                }
            }
            Step::Returned(children) => {
                self.pending.pop_front();
                self.children.clone_from(children);
            }
            Step::AttemptFailed => {
                self.pending.clear();
                self.failed_attempts += 1;
            }
            Step::Revised { number, start, patch } => {
                (self.revised, self.patch) = (Some((*number, start.clone())), *patch);
            }
            Step::Redo { number, told } => {
                self.pending.clear();
                (self.redone, self.told, self.failed_attempts) = (Some(*number), told.clone(), 0);
            }
            Step::CommandStarted => self.has_started = true,
        }
    }
}
