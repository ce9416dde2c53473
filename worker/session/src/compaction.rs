//! Replaces the start of the view with a summary, followed by the facts that orch tracks itself.

use std::time::Instant;

use orch_agents::failure::{Failure, FailureKind};
use orch_agents::message::Message;
use orch_agents::model::Model;
use orch_agents::tool::Tool;
use orch_protocol::frame::frame;
use orch_protocol::transcript::{
    Attempt, Compaction, Coverage, Entry, Fit, Pass, Problem, SummaryInput, Trigger,
};
use orch_providers::Purpose;
use tokio_util::sync::CancellationToken;

use super::{Session, storage_failure};
use crate::context::summary::{Job, Summarizer, instructions, millis_since};
use crate::context::view::Item;

const MAX_ATTEMPTS: usize = 3;

// In percent of the window.
const MOST_KEPT: u8 = 20;
const RESTORED_SKILLS: u8 = 15;
const RESTORED_DIRECTIVES: u8 = 10;
const RESTORED_LIST: u8 = 6;

impl Session<'_> {
    pub(super) async fn compact(
        &mut self,
        trigger: Trigger,
        tokens_before: u64,
    ) -> Result<(), Failure> {
        self.before_compaction().await?;
        let clock = Instant::now();
        self.join_draft().await?;
        self.take_notes(trigger, tokens_before).await?;
        self.discard_stale_draft();
        let state = self.journal.state();
        let draft = state.compacting.draft.as_ref().filter(|draft| draft.problem.is_none());
        let (summary, cut, drafted_ms): (String, _, _) = match draft {
            Some(draft) => (draft.summary().into(), draft.coverage.items, Some(draft.duration_ms)),
            None => {
                let (summary, covered) = self.summarize(trigger, tokens_before).await?;
                let cut = self.journal.state().view.tail_start(self.tail_bytes(trigger));
                (summary, cut.min(covered), None)
            }
        };
        let waited_ms = millis_since(clock);
        let saved_ms = drafted_ms.map(|drafted_ms| drafted_ms.saturating_sub(waited_ms));
        let restored = self.restore(cut).await?;
        let compaction = Compaction {
            trigger,
            cut,
            summary: summary.clone(),
            restored,
            tokens_before,
            waited_ms,
            saved_ms,
        };
        self.journal.append(Entry::Compacted(compaction));
        self.outputs.forget_reads();
        self.journal.flush().await?;
        self.after_compaction(&summary).await
    }

    /// How much of the newest conversation is kept verbatim. Zero if this request has been
    /// compacted already.
    fn tail_bytes(&self, trigger: Trigger) -> usize {
        let state = self.journal.state();
        if state.compacting.was_just_compacted {
            return 0;
        }
        let prompt = state
            .shared_prompt
            .parts
            .iter()
            .chain(&state.task_prompt.preamble)
            .chain(&state.facts.rules);
        let prompt: usize =
            prompt.chain([&state.task_prompt.task]).map(|part| part.text.len()).sum();
        let directives = state.facts.lost_directives(&[], self.window.bytes(RESTORED_DIRECTIVES));
        let prompt = prompt + directives.iter().map(String::len).sum::<usize>();
        let free = match trigger {
            Trigger::Threshold => {
                self.window.bytes(self.spec.context.compact_at).saturating_sub(prompt)
            }
            // The real limit is unknown, but it is less than this.
            Trigger::Overflow => state.view.items().iter().map(Item::bytes).sum(),
        };
        self.window.bytes(MOST_KEPT).min(free / 4)
    }

    /// A summary, and how many of the view's items it covers.
    async fn summarize(
        &mut self,
        trigger: Trigger,
        tokens: u64,
    ) -> Result<(String, usize), Failure> {
        loop {
            let state = self.journal.state();
            // Provider errors do not count as tries, so a resumed session still has them all.
            let is_judged = |it: &&Attempt| !matches!(it.problem, Some(Problem::Provider(_)));
            let tries: Vec<_> = state.compacting.attempts.iter().filter(is_judged).collect();
            match tries.last().map(|attempt| (attempt, &attempt.problem)) {
                Some((attempt, None)) if self.still_covers(attempt) => {
                    return Ok((attempt.summary().into(), attempt.coverage.items));
                }
                Some((_, Some(problem))) if tries.len() >= MAX_ATTEMPTS => {
                    let message = format!(
                        "the conversation outgrew its window and could not be summarized (try {}: \
                         {problem}); set `context.model` to another model, or split the task",
                        tries.len()
                    );
                    return Err(Failure::new(FailureKind::Context, message));
                }
                _ => {}
            }
            let items = state.view.items().len();
            let mut summarizer = self.summarizer(self.cancel.clone());
            let input = self.summary_input(items, &summarizer);
            if tries.iter().any(|attempt| attempt.problem == Some(Problem::Unfinished)) {
                // Reasoning may have used up the limit. The requested length stays the same.
                summarizer.output_limit *= 4;
            }
            let job = match tries.last() {
                None => self.job_after(trigger, tokens, input, &summarizer)?,
                Some(last) => summarizer.retry_job(input, last)?,
            };
            let (attempt, settlement) =
                summarizer.attempt(job, Pass::Foreground, self.coverage(items)).await?;
            let problem = attempt.problem.clone();
            self.journal.append_paid(Entry::SummaryAttempt(Box::new(attempt)), settlement);
            self.journal.settle().await?;
            if let Some(Problem::Provider(cause)) = problem {
                let message = format!("the conversation could not be summarized: {cause}");
                return Err(Failure::new(FailureKind::Provider, message));
            }
        }
    }

    fn summarizing_model(&self) -> &Model {
        self.spec.context.model.as_ref().unwrap_or(&self.spec.model)
    }

    pub(super) fn summarizer(&self, give_up: CancellationToken) -> Summarizer {
        let model = self.summarizing_model().clone();
        Summarizer {
            client: self.client.clone(),
            link: self.journal.link().clone(),
            masker: self.masker.clone(),
            effort: self.spec.effort.filter(|_| model.id == self.spec.model.id),
            session_id: self.id.into(),
            purpose: Purpose::Compaction,
            output_limit: self.window.summary_limit().min(model.max_output_tokens),
            cancel: self.cancel.clone(),
            model,
            give_up,
        }
    }

    pub(super) fn summary_input(&self, items: usize, summarizer: &Summarizer) -> SummaryInput {
        let state = self.journal.state();
        let conversation = state.messages(items);
        SummaryInput {
            fit: Fit::Verbatim,
            system: state.shared_prompt.system(),
            tools: state.shared_prompt.tools.clone(),
            opening: conversation.iter().take_while(|m| matches!(m, Message::User { .. })).count(),
            conversation,
            shared_messages: state.shared_prompt_messages(),
            instructions: instructions(summarizer.output_limit),
        }
    }

    /// The first attempt to summarize the whole conversation, of about `tokens`.
    pub(super) fn job_after(
        &self,
        trigger: Trigger,
        tokens: u64,
        input: SummaryInput,
        summarizer: &Summarizer,
    ) -> Result<Job, Failure> {
        match trigger {
            Trigger::Threshold => self.first_job(input, summarizer, false),
            // The provider has just refused this much.
            Trigger::Overflow => {
                summarizer.text_job(&input, self.journal.state().meter.bytes_in(tokens) * 3 / 4)
            }
        }
    }

    /// The session's own model gets the messages unchanged, to reuse its prompt cache.
    pub(super) fn first_job(
        &self,
        input: SummaryInput,
        summarizer: &Summarizer,
        is_partial: bool,
    ) -> Result<Job, Failure> {
        if summarizer.model.id != self.spec.model.id {
            return summarizer.text_job(&input, usize::MAX);
        }
        let state = self.journal.state();
        let rewritten = state.meter.rewritten(state.view.reasoning_tokens());
        summarizer.job(input, if is_partial { rewritten } else { state.meter })
    }

    pub(super) fn coverage(&self, items: usize) -> Coverage {
        let fingerprint =
            self.journal.state().view.fingerprint(&self.summarizing_model().id, items);
        Coverage { items, fingerprint }
    }

    pub(super) fn still_covers(&self, attempt: &Attempt) -> bool {
        attempt.coverage == self.coverage(attempt.coverage.items)
    }

    /// Archives the first `cut` items. Returns the rules and facts that a summary might lose.
    async fn restore(&self, cut: usize) -> Result<String, Failure> {
        let state = self.journal.state();
        let kept = &state.view.items()[cut..];
        let (title, text) = state.segment(cut);
        let archive = self.outputs.archive(&title, &text).await.map_err(storage_failure)?;

        let read = Tool::ReadOutput;
        let mut facts = format!(
            "Earlier turns were replaced by the summary above. They are kept in full: search them \
             with {read}, under handle {archive}. Carry on with the task."
        );
        let changed = match &state.snapshot {
            Some(now) => {
                let first = state.first_snapshot.as_ref().unwrap_or(self.start);
                self.repository.changed_files(first, now).await?
            }
            None => Vec::new(),
        };
        let jobs = self.jobs().iter().map(ToString::to_string).collect();
        for list in state.facts.lists(changed, jobs) {
            let fitting = list.fitting(self.window.bytes(RESTORED_LIST));
            facts += &format!("\n\n{}:\n{}", list.heading, list.lines[..fitting].join("\n"));
            if fitting < list.lines.len() {
                let whole = self.outputs.store(&list.lines.join("\n")).await;
                let (more, handle) = (list.lines.len() - fitting, whole.map_err(storage_failure)?);
                facts += &format!("\n…and {more} more; {read} has all under handle {handle}.");
            }
        }
        let kept_from = kept.iter().find_map(Item::as_turn).map_or(u32::MAX, |turn| turn.number);
        let mut restored = state.facts.instructions(kept_from, self.window.bytes(RESTORED_SKILLS));
        restored.extend(state.facts.lost_directives(kept, self.window.bytes(RESTORED_DIRECTIVES)));
        restored.push(frame("reminder", &self.masker.mask(&facts)));
        Ok(restored.join("\n\n"))
    }
}
