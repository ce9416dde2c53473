//! Asks a model for a summary, and records the attempt.
//!
//! Each attempt goes through the metered client onto the ledger, and is kept with its exact input.

use std::time::Instant;

use jiff::Timestamp;
use orch_agents::effort::Effort;
use orch_agents::failure::{Failure, FailureKind};
use orch_agents::message::Stop;
use orch_agents::model::Model;
use orch_agents::usage::Charge;
use orch_base::secrets::Masker;
use orch_protocol::link::{Link, Settlement};
use orch_protocol::transcript::{
    Attempt, Coverage, Pass, Problem, SHORTEST_SUMMARY_CHARS, SummaryInput,
};
use orch_providers::metered::{BilledReply, CallError, MeteredClient, ModelCall};
use orch_providers::tokens::{BYTES_PER_TOKEN, TokenEstimate};
use orch_providers::{Prepared, Purpose, Reply, Request};
use tokio_util::sync::CancellationToken;

use super::fit::as_text;
use super::meter::Meter;
use super::window::{USEFUL_OUTPUT, Window};
use crate::context::meter::request_size;

/// What to ask for, when the answer may take `output_limit` tokens.
pub(crate) fn instructions(output_limit: u32) -> String {
    format!(
        "The conversation so far is about to be replaced by notes that you write now. The work \
         will go on from them, so keep whatever it needs. Call no tool. Write 150 to {} words \
         under these headings:\n\
         Request: what was asked, and how far it has come.\n\
         Constraints: every requirement and decision that still binds.\n\
         Files: those that matter, with what was learned or changed in each.\n\
         Errors: their exact text, and whether they are fixed.\n\
         Failed approaches: what was tried, and why it should not be tried again.\n\
         Next step: exactly what to do now.\n\
         Carry over what still matters from earlier notes. Keep names, paths, numbers and handles \
         exact. The task, the rules and the to-do list are kept for you; do not copy them.",
        (output_limit / 4).clamp(250, 1_200)
    )
}

/// All that it takes to ask for a summary. It owns its parts, so it can work in the background.
#[derive(Clone)]
pub(crate) struct Summarizer {
    pub client: MeteredClient,
    pub link: Link,
    pub masker: Masker,
    pub model: Model,
    pub effort: Option<Effort>,
    pub session_id: String,
    pub purpose: Purpose,
    pub output_limit: u32,
    pub cancel: CancellationToken,
    /// Lets a request in flight finish, so that its cost is known, and starts no other.
    pub give_up: CancellationToken,
}

/// An input that is ready to send.
pub(crate) struct Job {
    input: SummaryInput,
    prepared: Prepared,
    prompt_tokens: TokenEstimate,
}

impl Summarizer {
    /// Sends `input` as it is if it fits, which reads the session's prompt cache, else as text.
    pub(crate) fn job(&self, input: SummaryInput, meter: Meter) -> Result<Job, Failure> {
        let job = self.prepare(input, meter)?;
        let room = Window::of(&self.model).room_beside(job.prompt_tokens.estimate);
        if room >= self.output_limit / 2 { Ok(job) } else { self.text_job(&job.input, usize::MAX) }
    }

    /// Sends `input` as text of at most `bytes`, and less if the window requires it.
    pub(crate) fn text_job(&self, input: &SummaryInput, bytes: usize) -> Result<Job, Failure> {
        let window = Window::of(&self.model);
        let output = u64::from(self.output_limit).min(window.tokens(25));
        let room = (window.tokens(90) - output) * BYTES_PER_TOKEN;
        let bytes = bytes.min(usize::try_from(room).unwrap_or(usize::MAX));
        self.prepare(as_text(input, bytes), Meter::default())
    }

    /// Sends `input` as text, adjusted for why the `last` try failed.
    pub(crate) fn retry_job(
        &self,
        mut input: SummaryInput,
        last: &Attempt,
    ) -> Result<Job, Failure> {
        let mut bytes = usize::try_from(last.input_bytes).unwrap_or(usize::MAX);
        match &last.problem {
            Some(Problem::Overflow(_)) => bytes /= 2,
            Some(problem @ (Problem::TooShort | Problem::Unfinished)) => {
                input.instructions += &format!("\nAn earlier try failed: {problem}.");
            }
            _ => {}
        }
        self.text_job(&input, bytes)
    }

    fn prepare(&self, input: SummaryInput, meter: Meter) -> Result<Job, Failure> {
        let request = Request {
            system: &input.system,
            tools: &input.tools,
            messages: &input.messages(),
            shared_messages: input.shared_messages,
            effort: self.effort,
            session_id: &self.session_id,
            purpose: self.purpose,
        };
        let prepared = self.client.prepare(&self.model, request)?;
        Ok(Job { prompt_tokens: meter.read(request_size(&prepared)), input, prepared })
    }

    /// The caller records the attempt together with the settlement. `Err` means that no retry can
    /// help: the budget is spent, the task is cancelled, or the provider refuses for good.
    pub(crate) async fn attempt(
        &self,
        Job { input, prepared, prompt_tokens }: Job,
        pass: Pass,
        coverage: Coverage,
    ) -> Result<(Attempt, Option<Settlement>), Failure> {
        let (started, clock) = (Timestamp::now(), Instant::now());
        let output_limit =
            Window::of(&self.model).output_limit(self.output_limit, prompt_tokens.estimate);
        let ask = ModelCall {
            model: &self.model,
            prepared: &prepared,
            prompt_tokens,
            output_limit,
            output_floor: (output_limit / 2).max(USEFUL_OUTPUT),
            prefix: None,
        };
        let masked = |text: &str| self.masker.mask(text).into_owned();
        let answer = self.client.ask(&self.link, ask, &self.cancel, &self.give_up).await;
        let (output, problem, settlement) = match answer {
            Ok(BilledReply { reply: Reply { turn, stop, .. }, settlement, .. }) => {
                let problem = (stop != Stop::Done).then_some(Problem::Unfinished);
                (masked(&turn.text), problem, Some(settlement))
            }
            Err(error) => {
                let problem = match error {
                    CallError::Overflow(cause) => Problem::Overflow(masked(&cause)),
                    CallError::StaleReasoning(cause) => Problem::StaleReasoning(masked(&cause)),
                    CallError::Rejected(message)
                    | CallError::Failed(Failure { kind: FailureKind::Provider, message }) => {
                        Problem::Provider(masked(&message))
                    }
                    CallError::Failed(failure) => return Err(failure),
                };
                (String::new(), Some(problem), None)
            }
        };
        let charge = match (&settlement, &problem) {
            (Some(settlement), _) => settlement.charge,
            // Its tries are on the ledger, and any of them may have been billed.
            (None, Some(Problem::Provider(_))) => Charge::unknown(),
            (None, _) => Charge::Free,
        };
        let mut attempt = Attempt {
            pass,
            model: self.model.id.clone(),
            coverage,
            input,
            input_bytes: prepared.bytes(),
            output,
            problem,
            charge,
            started,
            duration_ms: millis_since(clock),
        };
        if attempt.summary().chars().count() < SHORTEST_SUMMARY_CHARS {
            attempt.problem.get_or_insert(Problem::TooShort);
        }
        Ok((attempt, settlement))
    }
}

pub(crate) fn millis_since(start: Instant) -> u64 {
    u64::try_from(start.elapsed().as_millis()).unwrap_or(u64::MAX)
}
