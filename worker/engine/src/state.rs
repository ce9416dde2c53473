//! Where a conversation stands, as a fold over its recorded entries.

use std::sync::Arc;

use orch_agents::failure::FailureKind;
use orch_agents::message::{Stop, ToolCall};
use orch_base::git::CommitId;
use orch_base::secrets::Masker;
use orch_protocol::transcript::{
    EngineConversation, Entry, SharedPrompt, Submission, TaskPrompt, last_conversation,
};

#[derive(Default)]
pub(crate) struct State {
    pub shared_prompt: Arc<SharedPrompt>,
    pub task_prompt: Option<TaskPrompt>,
    pub follow_ups: usize,
    /// The last thing that orch told the agent after its task.
    pub instruction: Option<String>,
    /// No reply has come since the last prompt or instruction.
    pub is_unanswered: bool,
    pub conversation: Option<EngineConversation>,
    /// How the last reply ended. `None` before the first.
    pub stop: Option<Stop>,
    /// Whether that reply called tools, so that the agent had more to ask.
    pub has_called_tools: bool,
    /// The text of that reply.
    pub last_text: String,
    /// Whether that text goes on from a reply that was cut off.
    pub is_continuation: bool,
    /// Whether a call has held the mask of a secret, and so may have written it into a file.
    pub has_used_mask: bool,
    /// The last reply's calls that have no recorded result.
    pub open_calls: Vec<ToolCall>,
    /// The last snapshot is from before those calls.
    pub are_calls_unsaved: bool,
    pub snapshot: Option<CommitId>,
    pub checkpoints: u64,
    /// What counts against `max_turns`.
    pub turns: u32,
    pub corrections: u32,
    pub reasoning_tokens: u64,
    pub submission: Option<Submission>,
}

impl State {
    pub(crate) fn of(history: &[Entry]) -> Self {
        let mut state = Self::default();
        last_conversation(history).iter().for_each(|entry| state.apply(entry));
        let is_follow_up = |entry: &&Entry| matches!(entry, Entry::FollowUp(_));
        Self { follow_ups: history.iter().filter(is_follow_up).count(), ..state }
    }

    pub(crate) fn apply(&mut self, entry: &Entry) {
        if let Some(snapshot) = entry.files() {
            self.snapshot = snapshot.cloned();
        }
        match entry {
            Entry::Restarted { told, .. } if !told.is_empty() => self.instruct(told),
            Entry::SharedPrompt(prompt) => self.shared_prompt = Arc::clone(prompt),
            Entry::TaskPrompt(prompt) => self.task_prompt = Some(prompt.clone()),
            Entry::FollowUp(prompt) => {
                (self.turns, self.corrections) = (0, 0);
                self.follow_ups += 1;
                self.instruct(&prompt.task.framed());
            }
            Entry::Reminder { text, .. } => {
                self.corrections += 1;
                self.instruct(text);
            }
            Entry::AttemptFailed { failure, feedback, .. } => {
                if failure.kind == FailureKind::MaxTurns {
                    self.turns = 0;
                }
                self.corrections = 0;
                self.instruct(feedback);
            }
            Entry::EngineStarted(conversation) => self.conversation = Some(conversation.clone()),
            Entry::Reply(reply) => {
                self.turns += 1;
                self.reasoning_tokens += reply.count.map_or(0, |count| count.reasoning);
                let was_cut = matches!(self.stop, Some(Stop::Truncated | Stop::WindowFull))
                    && (self.is_continuation || !self.last_text.trim().is_empty());
                self.is_continuation = was_cut && !self.is_unanswered && !self.has_called_tools;
                self.last_text.clone_from(&reply.turn.text);
                self.has_used_mask |=
                    reply.turn.calls.iter().any(|it| Masker::holds_mask(&it.arguments));
                (self.is_unanswered, self.stop) = (false, Some(reply.stop));
                self.open_calls.clone_from(&reply.turn.calls);
                self.has_called_tools = !self.open_calls.is_empty();
                self.are_calls_unsaved = self.has_called_tools;
            }
            Entry::Results(results) => {
                let is_answered =
                    |id: &str| results.answers.iter().any(|it| it.result.call_id == id);
                self.open_calls.retain(|call| !is_answered(&call.id));
                self.are_calls_unsaved = false;
                self.checkpoints += 1;
            }
            Entry::Submitted(submission) => self.submission = Some(submission.clone()),
            _ => {}
        }
    }

    /// The calls of the last reply, if the saved files hold none of their effects.
    pub(crate) fn unsaved_calls(&self) -> &[ToolCall] {
        if self.are_calls_unsaved { &self.open_calls } else { &[] }
    }

    fn instruct(&mut self, text: &str) {
        (self.instruction, self.is_unanswered) = (Some(text.to_owned()), true);
        (self.submission, self.are_calls_unsaved) = (None, false);
    }
}
