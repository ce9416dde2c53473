//! A session's state: a pure fold over its entries.

use std::sync::Arc;

use orch_agents::effort::Effort;
use orch_agents::failure::{Failure, FailureKind};
use orch_agents::message::{AssistantTurn, Message, Stop};
use orch_agents::tool::Tool;
use orch_base::git::CommitId;
use orch_base::text::abridge;
use orch_protocol::frame::frame;
use orch_protocol::outcome::Conclusion;
use orch_protocol::transcript::{
    Answer, Attempt, Effect, Entry, Inheritance, Part, Pass, Reply, Results, Role, SharedPrompt,
    Tally, TaskPrompt, Topic,
};

use super::loop_guard::{BadReply, LoopGuard};
use crate::context::facts::{Facts, LoadedSkill};
use crate::context::meter::Meter;
use crate::context::prompt;
use crate::context::view::{Digest, Item, View};
use crate::context::window::{USEFUL_OUTPUT, first_output_limit};
use crate::text_calls;

const FORKED: &str = "That task is over, and you continue from it with a new one. Your \
    instructions and tools may have changed: use only the tools that you have now. No job, agent \
    or shell state of the earlier task is left.";

#[derive(Debug, Default)]
pub(super) struct State {
    pub is_open: bool,
    pub shared_prompt: Arc<SharedPrompt>,
    /// A digest of the prompt prefix that sibling items send too.
    pub prefix: Option<blake3::Hash>,
    /// The prompt that opens the conversation. A fork's is that of its source.
    pub task_prompt: TaskPrompt,
    /// The sessions that this one is a fork of, nearest first.
    pub ancestors: Vec<String>,
    pub follow_ups: usize,
    /// The number of this conversation's newest turn. A fork counts on from its source's.
    pub last_turn: u32,
    /// The files as the conversation found them, unless they are the starting commit's.
    pub first_snapshot: Option<CommitId>,
    /// The last recorded snapshot, likewise.
    pub snapshot: Option<CommitId>,
    pub view: View,
    pub facts: Facts,
    pub meter: Meter,
    pub loop_guard: LoopGuard,
    pub tally: Tally,
    /// The turns that no longer count towards `max_turns`.
    earlier_turns: u32,
    pub batch: Batch,
    /// The background jobs that were running when results were last recorded.
    pub jobs: Vec<String>,
    pub warned: Warned,
    /// The highest output limit that has cut a reply off.
    cut_off_at: u32,
    /// The output tokens of the longest reply.
    longest_output: u64,
    pub compacting: Compacting,
    pub ending: Option<Conclusion>,
    /// The `stop` hooks have accepted the ending.
    pub is_released: bool,
}

/// How the last reply's calls are going.
#[derive(Debug, Default)]
pub(super) struct Batch {
    /// No call ran, because the output limit cut the reply off.
    pub was_cut_off: bool,
    pub masked: Vec<usize>,
    /// The commands that may have run.
    pub started: Vec<String>,
    pub effects: Vec<Effect>,
}

#[derive(Debug, Default)]
pub(super) struct Warned {
    pub budget: bool,
    pub turns: bool,
}

/// The progress of the current compaction.
#[derive(Debug, Default)]
pub(super) struct Compacting {
    /// The provider's error, if it rejected the current view as too large.
    pub overflow: Option<String>,
    /// There has been a compaction since the last reply.
    pub was_just_compacted: bool,
    /// Notes for the memory have been asked for since the last compaction.
    pub is_noted: bool,
    /// Since the last compaction.
    pub attempts: Vec<Attempt>,
    pub draft: Option<Attempt>,
}

impl State {
    pub(super) fn apply(&mut self, entry: Entry) {
        self.tally.add(&entry);
        if let Some(files) = entry.files() {
            self.snapshot = files.cloned();
        }
        match entry {
            Entry::SharedPrompt(shared_prompt) => {
                (self.prefix, self.shared_prompt) =
                    (Some(prompt::digest(&shared_prompt)), shared_prompt)
            }
            Entry::Forked(source) => self.inherit(&source),
            Entry::TaskPrompt(task_prompt) => {
                self.is_open = true;
                if self.ancestors.is_empty() {
                    self.task_prompt = task_prompt
                } else {
                    self.assign(task_prompt)
                }
            }
            Entry::FollowUp(task_prompt) => {
                self.follow_ups += 1;
                self.renew_turns();
                self.reopen();
                self.assign(task_prompt);
            }
            Entry::Reply(reply) => self.apply_reply(reply),
            Entry::CallStarted { call_id } => self.batch.started.push(call_id),
            Entry::Results(results) => self.apply_results(results),
            Entry::Reminder { topic, text } => self.remind(topic, text),
            Entry::Trimmed { trims } => {
                let keeps_reasoning = self.shared_prompt.keeps_reasoning;
                self.rewrite(|view| view.trim(&trims, keeps_reasoning));
            }
            Entry::ReasoningDropped { .. } => self.rewrite(View::drop_reasoning),
            Entry::Overflowed { cause } => self.compacting.overflow = Some(cause),
            Entry::SummaryAttempt(attempt) => match attempt.pass {
                Pass::Foreground => self.compacting.attempts.push(*attempt),
                Pass::Background => self.compacting.draft = Some(*attempt),
            },
            Entry::DraftWasted(_) => self.compacting.draft = None,
            Entry::Compacted(compaction) => {
                let preface = [frame("summary", &compaction.summary), compaction.restored];
                self.rewrite(|view| view.compact(compaction.cut, preface.join("\n\n")));
                self.compacting = Compacting { was_just_compacted: true, ..Compacting::default() };
            }
            Entry::AttemptFailed { failure, feedback, .. } => {
                if failure.kind == FailureKind::MaxTurns {
                    self.renew_turns();
                }
                self.reopen();
                self.remind(Topic::Feedback, feedback);
            }
            Entry::Restarted { told, start, .. } => {
                *self = Self {
                    tally: std::mem::take(&mut self.tally),
                    first_snapshot: start.clone(),
                    snapshot: start,
                    ..Self::default()
                };
                self.renew_turns();
                self.remind(Topic::Feedback, told);
            }
            Entry::Released => self.is_released = true,
            Entry::Noted { .. } => self.compacting.is_noted = true,
            Entry::EngineStarted(_)
            | Entry::Submitted(_)
            | Entry::Step { .. }
            | Entry::CommandStarted { .. }
            | Entry::CommandEnded { .. } => {}
        }
    }

    /// The turns that count towards `max_turns`.
    pub(super) fn turns_used(&self) -> u32 {
        self.tally.activity.turns - self.earlier_turns
    }

    fn renew_turns(&mut self) {
        self.earlier_turns = self.tally.activity.turns;
        self.warned.turns = false;
    }

    /// Clears the conversation's ending and its counts of bad replies, so that it can continue.
    fn reopen(&mut self) {
        (self.ending, self.is_released) = (None, false);
        self.loop_guard = LoopGuard::default();
        self.compacting.attempts.clear();
        self.view.close_calls();
    }

    /// Adds a prompt to a conversation that has begun.
    fn assign(&mut self, task_prompt: TaskPrompt) {
        let (background, rules): (Vec<_>, _) =
            task_prompt.preamble.into_iter().partition(|part| part.role == Role::Background);
        for Part { source, text, .. } in rules {
            if !self.has_rules(&source) {
                self.remind(Topic::Rules(source), text);
            }
        }
        // A reminder escapes tags, so the background is set apart by a heading alone.
        let texts = background.into_iter().chain([task_prompt.task]).map(|part| part.text);
        self.remind(Topic::Task, texts.collect::<Vec<_>>().join("\n\n--- The task ---\n"));
    }

    /// Copies the conversation of `source`, without its counters, jobs or ending.
    fn inherit(&mut self, source: &Inheritance) {
        let mut old = Self::default();
        source.entries.iter().for_each(|entry| old.apply(entry.clone()));
        old.view.close_calls();
        // It was signed over another system prompt and other tools.
        old.view.drop_reasoning();
        old.view.push_reminder(Topic::Fork, FORKED.into());
        old.view.mark_inherited();

        let told = std::mem::replace(&mut self.facts, old.facts.for_fork()).directives;
        (self.task_prompt, self.view, self.meter) =
            (old.task_prompt, old.view, old.meter.rewritten(0));
        told.into_iter().for_each(|(topic, text)| self.remind(topic, text));
        self.last_turn = old.last_turn;
        self.ancestors = [vec![source.session_id.clone()], old.ancestors].concat();
        self.prefix = self.prefix.map(|shared_prompt| {
            let mut digest = Digest::default();
            digest.add(&format!("{shared_prompt} {}", source.session_id));
            digest.finish()
        });
    }

    /// The prompt and the first `items` of the view.
    pub(super) fn messages(&self, items: usize) -> Vec<Message> {
        let prompt = self.shared_prompt.message().into_iter().chain([self.task_prompt.message()]);
        prompt.chain(self.view.messages(items)).collect()
    }

    /// How many of the first messages siblings send too.
    pub(super) fn shared_messages(&self) -> usize {
        match self.view.inherited() {
            0 => self.shared_prompt_messages(),
            items => self.messages(items).len(),
        }
    }

    pub(super) fn shared_prompt_messages(&self) -> usize {
        usize::from(self.shared_prompt.parts.iter().any(|part| part.role != Role::System))
    }

    /// The title and the text under which the first `cut` items go into the archive.
    pub(super) fn segment(&self, cut: usize) -> (String, String) {
        let archived = || self.view.items().iter().take(cut);
        let mut numbers = archived().filter_map(Item::as_turn).map(|turn| turn.number);
        let first = numbers.next().unwrap_or(self.last_turn);
        let title = format!("turns {first}-{}", numbers.next_back().unwrap_or(first));
        (title, archived().map(Item::narrated).collect())
    }

    /// A cut-off reply is paid for twice, so the limit stays well above the longest reply.
    pub(super) fn output_limit(&self, effort: Option<Effort>) -> u32 {
        let twice_longest =
            u32::try_from(self.longest_output.saturating_mul(2)).unwrap_or(u32::MAX);
        first_output_limit(effort).max(twice_longest).max(self.cut_off_at.saturating_mul(4))
    }

    /// The lowest output limit at which the next request is worth sending.
    pub(super) fn output_floor(&self) -> u32 {
        let outgrown = if self.batch.was_cut_off { self.cut_off_at } else { 0 };
        USEFUL_OUTPUT.max(outgrown.saturating_mul(2))
    }

    pub(super) fn has_rules(&self, source: &str) -> bool {
        self.task_prompt.preamble.iter().chain(&self.facts.rules).any(|part| part.source == source)
    }

    fn rewrite(&mut self, change: impl FnOnce(&mut View)) {
        change(&mut self.view);
        self.meter = self.meter.rewritten(self.view.reasoning_tokens());
    }

    fn apply_reply(&mut self, reply: Reply) {
        let Reply { turn, stop, output_limit, count, masked_calls, fallback } = reply;
        self.last_turn += 1;
        self.batch = Batch { masked: masked_calls, ..Batch::default() };
        self.compacting.was_just_compacted = false;
        self.longest_output = self.longest_output.max(count.map_or(0, |count| count.output));
        let has_calls = !turn.calls.is_empty();
        let bad_reply = match stop {
            Stop::Refused => {
                let said = abridge(turn.text.trim(), 500);
                let reason = if said.is_empty() { "it gave no reason" } else { &said };
                let message = format!("the model or its provider's filter declined: {reason}");
                self.ending = Some(Failure::new(FailureKind::ModelRefused, message).into());
                return;
            }
            Stop::Truncated => {
                self.batch.was_cut_off = true;
                self.cut_off_at = self.cut_off_at.max(output_limit);
                Some(BadReply::CutOff(output_limit))
            }
            Stop::WindowFull => {
                self.compacting.overflow = Some("a reply ran into the end of the window".into());
                Some(BadReply::CutOff(output_limit))
            }
            Stop::Discard => Some(BadReply::Withdrawn),
            Stop::Done if self.has_unparsed_call(&turn) => Some(BadReply::CallAsText),
            Stop::Done | Stop::Paused if has_calls => None,
            Stop::Done | Stop::Paused if turn.answer().is_empty() => Some(BadReply::Empty),
            Stop::Paused => Some(BadReply::Paused),
            Stop::Done if self.shared_prompt.needs_output => Some(BadReply::NoResult),
            Stop::Done => {
                let summary = Some(turn.answer().to_owned());
                self.ending = Some(Conclusion { summary, ..Conclusion::default() });
                None
            }
        };
        // An unusable reply stays out of the view, which is also why its calls never run.
        if matches!(bad_reply, None | Some(BadReply::Paused | BadReply::NoResult)) {
            let reasoning = count.map_or(output_limit.into(), |count| count.reasoning);
            self.view.push_turn(self.last_turn, turn, reasoning);
        }
        // Another model counts other tokens.
        self.meter.counted(count.filter(|_| fallback.is_none()), self.view.reasoning_tokens());
        if let Some(bad_reply) = bad_reply {
            self.ending = self.loop_guard.bad_reply(&bad_reply).err().map(Conclusion::from);
        }
    }

    /// Whether the turn would end the task although its text holds a call that never ran.
    fn has_unparsed_call(&self, turn: &AssistantTurn) -> bool {
        let (text, tools) = (turn.answer(), &self.shared_prompt.tools);
        let calls = |tool: &str| turn.calls.iter().any(|call| call.name == tool);
        match turn.calls.is_empty() {
            true => text_calls::holds_call(text, tools),
            false => {
                calls(Tool::SubmitResult.name())
                    && !text_calls::tools_called(text, tools).into_iter().all(calls)
            }
        }
    }

    fn apply_results(&mut self, Results { answers, jobs, .. }: Results) {
        self.jobs = jobs;
        let was_open = self.view.open_calls().next().is_some();
        for Answer { result, effect } in answers {
            let Some((_, call)) =
                self.view.open_calls().find(|(_, call)| call.id == result.call_id)
            else {
                continue;
            };
            self.facts.note_outputs(call, &result.text);
            match &effect {
                Effect::Edited(paths) => self.facts.edited.extend(paths.iter().cloned()),
                Effect::Todos(todos) => self.facts.todos.clone_from(todos),
                Effect::SkillLoaded(name) => {
                    let (turn, text) = (self.last_turn, result.text.clone());
                    self.facts.skills.retain(|skill| skill.name != *name);
                    self.facts.skills.push(LoadedSkill { name: name.clone(), turn, text });
                }
                Effect::Submitted(submission) => {
                    self.ending = Some(Conclusion::from(submission.clone()))
                }
                Effect::Ungrounded => self.loop_guard.was_sent_ungrounded = true,
                Effect::Children(children) => self.facts.note_children(children),
                Effect::Applied { child, commit } => {
                    self.facts.applied.insert(child.clone(), commit.clone());
                }
                Effect::None | Effect::Malformed | Effect::Denied | Effect::InvalidOutput => {}
            }
            self.view.answer(result, matches!(effect, Effect::SkillLoaded(_)));
            self.batch.effects.push(effect);
        }
        let is_complete = was_open && self.view.open_calls().next().is_none();
        if let Some(turn) = self.view.turns().next_back().filter(|_| is_complete)
            && self.ending.is_none()
        {
            let may_poll = !self.jobs.is_empty() || self.facts.running_children().next().is_some();
            let verdict = self.loop_guard.judge(turn, &self.batch.effects, may_poll);
            self.ending = verdict.err().map(Conclusion::from);
        }
    }

    fn remind(&mut self, topic: Topic, text: String) {
        match &topic {
            Topic::Correction => self.loop_guard.correction = None,
            Topic::Rules(source) => {
                let (source, text) = (source.clone(), text.clone());
                self.facts.rules.push(Part { role: Role::Rules, source, text });
            }
            Topic::Feedback if text.trim().is_empty() => return,
            Topic::Feedback | Topic::Task | Topic::Hook => {
                self.facts.directives.push((topic.clone(), text.clone()));
            }
            Topic::SentBack => {
                self.ending = None;
                self.loop_guard.times_sent_back += 1;
                self.facts.directives.push((topic.clone(), text.clone()));
            }
            Topic::Children(children) => self.facts.note_children(children),
            Topic::Job | Topic::NewErrors | Topic::Fork => {}
            Topic::JobsLost => self.jobs.clear(),
            Topic::BudgetLow => self.warned.budget = true,
            Topic::BudgetRaised => self.warned.budget = false,
            Topic::TurnsLow => self.warned.turns = true,
        }
        self.view.push_reminder(topic, text);
    }
}
