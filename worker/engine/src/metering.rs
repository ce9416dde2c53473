//! Answers the program's requests one at a time, by the same path as orch's own.
//!
//! The program gets a reply only once it is whole and recorded. So it never sees a retry, and it
//! never acts on a reply that a crash could lose.

use std::borrow::Cow;
use std::time::Duration;

use orch_agents::failure::{Failure, FailureKind};
use orch_agents::message::ToolResult;
use orch_agents::model::Model;
use orch_protocol::assignment::SessionSpec;
use orch_protocol::link::Record;
use orch_protocol::transcript::{Answer, Count, Effect, Entry, Reply, Size, mask_turn};
use orch_providers::RawReply;
use orch_providers::forward::{Forwarded, Refusal};
use orch_providers::metered::{BilledReply, CallError, ModelCall};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use crate::program::USUAL_OUTPUT_LIMIT;
use crate::run::Run;
use crate::server::Incoming;
use crate::{EngineContext, engine_failure};

/// Programs cope badly with a reply that is cut off, so a request is not sent with less.
const OUTPUT_FLOOR: u32 = 4_000;
/// Programs answer a rejection by dropping a feature or by compacting, a few times at most.
const MOST_REJECTIONS: u32 = 8;
/// Time for a program that was told to stop to save its conversation and exit.
const GRACE: Duration = Duration::from_secs(2);
const LONGEST_START: Duration = Duration::from_secs(300);
const LONGEST_SILENCE: Duration = Duration::from_secs(3600);

/// `Err` ends the attempt.
type Served = Result<Result<RawReply, Refusal>, Failure>;

impl Run<'_> {
    /// Serves requests and takes checkpoints until `work`, a step of the program, is done.
    pub(crate) async fn serve_during<T>(
        &mut self,
        work: impl Future<Output = Result<T, Failure>>,
    ) -> Result<T, Failure> {
        let (done, stop) = (CancellationToken::new(), self.context.cancel.child_token());
        let work = async {
            let _done = done.drop_guard_ref();
            stop.run_until_cancelled(work).await
        };
        let serve = async {
            let served = self.serve(&done).await;
            if served.is_err() && timeout(GRACE, done.cancelled()).await.is_err() {
                stop.cancel();
            }
            served
        };
        let (result, served) = tokio::join!(work, serve);
        served.and(result.ok_or_else(Failure::cancelled).flatten())
    }

    async fn serve(&mut self, done: &CancellationToken) -> Result<(), Failure> {
        let mut silence = Duration::ZERO;
        loop {
            let pause = self.home.pause();
            match done.run_until_cancelled(timeout(pause, self.server.next())).await {
                None => return Ok(()),
                Some(Ok(incoming)) => {
                    (silence, self.has_asked) = (Duration::ZERO, true);
                    Box::pin(self.answer(incoming)).await?;
                }
                Some(Err(_)) if !self.has_asked && silence >= LONGEST_START => {
                    let what = "has sent no request in five minutes; check that it is set up to use \
                                `ORCH_BASE_URL` and `ORCH_MODEL`, and to download nothing";
                    return Err(engine_failure(self.context.engine, what));
                }
                Some(Err(_)) if silence < LONGEST_SILENCE => {
                    silence += pause;
                    self.checkpoint_between_requests().await?;
                }
                Some(Err(_)) => {
                    let what = "has sent no request for an hour, so it was stopped";
                    return Err(engine_failure(self.context.engine, what));
                }
            }
        }
    }

    async fn answer(&mut self, incoming: Incoming) -> Result<(), Failure> {
        let Incoming { request, digest, answer, gone } = incoming;
        let served = match self.paid_reply(&request, digest) {
            Some(reply) => Ok(Ok(reply)),
            None => self.forward(request, &gone).await,
        };
        let (response, ending) = match served {
            Ok(response) => (response, Ok(())),
            Err(failure) => (Err(Refusal::Stopped(failure.message.clone())), Err(failure)),
        };
        self.replies += u32::from(response.is_ok());
        self.server.note(response.as_ref().err());
        if let Err(Ok(reply)) = answer.send(response) {
            self.undelivered = Some((digest, reply));
        }
        ending
    }

    /// A reply that is paid for, and that the request shows the program not to have.
    fn paid_reply(&mut self, request: &Forwarded, digest: blake3::Hash) -> Option<RawReply> {
        if let Some((_, reply)) = self.undelivered.take_if(|(earlier, _)| *earlier == digest) {
            return Some(reply);
        }
        let calls = self.state.unsaved_calls();
        let is_due = !calls.is_empty()
            && calls
                .iter()
                .all(|call| request.has_string(&call.name) && !request.has_string(&call.id));
        self.replay.take().filter(|_| is_due).map(RawReply::without_reasoning)
    }

    async fn forward(&mut self, mut request: Forwarded, gone: &CancellationToken) -> Served {
        let EngineContext { spec, session_id, masker, link, client, cancel, .. } = self.context;
        let model = match priced_model(spec, request.model()) {
            Ok(model) => model,
            Err(refusal) => return Ok(Err(refusal)),
        };
        for text in request.texts_mut() {
            let digest = blake3::hash(text.as_bytes());
            if !self.clean_texts.contains(&digest) {
                match masker.mask(text) {
                    Cow::Owned(masked) => *text = masked,
                    Cow::Borrowed(_) => _ = self.clean_texts.insert(digest),
                }
            }
        }
        self.note_results(&request);
        if self.state.turns >= spec.max_turns {
            let message = format!(
                "the agent used all {} turns without a result; raise `max_turns` or split the task",
                spec.max_turns
            );
            return Err(Failure::new(FailureKind::MaxTurns, message));
        }
        let measured = self.meter.measure(&request, model);
        let wanted = request.output_limit().unwrap_or(USUAL_OUTPUT_LIMIT);
        let (prefix, prepared) =
            (request.prefix(), client.prepare_forwarded(model, request, session_id)?);
        let call = ModelCall {
            model,
            prepared: &prepared,
            prompt_tokens: measured.tokens,
            output_limit: wanted.min(model.max_output_tokens),
            output_floor: OUTPUT_FLOOR,
            prefix,
        };

        // A request that is already sent is paid for, so only one that waits is dropped.
        let (give_up, answered) = (cancel.child_token(), CancellationToken::new());
        let ask = async {
            let _answered = answered.drop_guard_ref();
            client.ask(link, call, cancel, &give_up).await
        };
        let watch = async {
            answered.run_until_cancelled(gone.cancelled()).await;
            give_up.cancel();
        };
        let (asked, (), saved) = tokio::join!(ask, watch, self.checkpoints_until(&answered));
        let refusal = match asked {
            Ok(billed) => {
                // Another model counts other tokens, and its reasoning is not passed on.
                if billed.fallback.is_none() {
                    self.meter.count(measured, billed.settlement.charge);
                }
                let size = Size {
                    bytes: prepared.bytes(),
                    images: prepared.images(),
                    image_tokens: prepared.image_tokens(),
                };
                return self.record_reply(billed, size, saved).await.map(Ok);
            }
            Err(CallError::Failed(failure))
                if failure.kind == FailureKind::Cancelled && gone.is_cancelled() =>
            {
                return saved.map(|()| Err(Refusal::Invalid("the request was withdrawn".into())));
            }
            Err(CallError::Overflow(cause)) if self.rejections < MOST_REJECTIONS => {
                Refusal::Overflow(cause)
            }
            Err(CallError::Rejected(cause) | CallError::StaleReasoning(cause))
                if self.rejections < MOST_REJECTIONS =>
            {
                Refusal::Invalid(cause)
            }
            Err(error) => return Err(error.into_failure(&model.id)),
        };
        self.rejections += 1;
        self.has_overflowed = matches!(refusal, Refusal::Overflow(_));
        saved.map(|()| Err(refusal))
    }

    /// A request holds the results of the last reply's calls, and shows that they have ended.
    fn note_results(&mut self, request: &Forwarded) {
        let results = self.state.open_calls.iter().filter_map(|call| request.result_of(&call.id));
        let answer = |mut result: ToolResult| {
            result.text = self.context.masker.mask(&result.text).into_owned();
            Answer { result, effect: Effect::None }
        };
        self.answers = results.map(answer).collect();
        self.is_checkpoint_due = true;
    }

    /// The reply is settled even if what came before it, whose outcome is `saved`, was not stored.
    async fn record_reply(
        &mut self,
        BilledReply { reply, settlement, output_limit, fallback }: BilledReply,
        size: Size,
        saved: Result<(), Failure>,
    ) -> Result<RawReply, Failure> {
        let (mut turn, raw) = (reply.turn, reply.raw.unwrap_or_default());
        // The program would send it back to the first model, which would reject it.
        let raw = if fallback.is_some() { raw.without_reasoning() } else { raw };
        let masked_calls = mask_turn(&mut turn, self.context.masker);
        // The engine keeps the native turn itself. Masking drops one that holds a secret.
        let may_be_stored = turn.native.take().is_some() && !turn.calls.is_empty();
        let saved = saved.and(self.checkpoint_before_reply().await);
        let stored = if may_be_stored { self.home.store_reply(&raw).await } else { Ok(()) };
        let count = Count::of(size, settlement.charge);
        let reply = Reply { turn, stop: reply.stop, output_limit, count, masked_calls, fallback };
        let (settlement, entries) = (Some(settlement), vec![Entry::Reply(reply)]);
        self.record(Record { settlement, entries, ..Record::default() }).await?;
        (self.rejections, self.has_overflowed) = (0, false);
        saved.and(stored).map(|()| raw)
    }
}

/// The task's model, or another of its provider that the workflow lists.
fn priced_model<'a>(spec: &'a SessionSpec, name: &str) -> Result<&'a Model, Refusal> {
    let provider = spec.model.id.provider();
    let mut models = [&spec.model].into_iter().chain(&*spec.side_models);
    let found = models.find(|it| it.id.provider() == provider && it.id.name() == name);
    found.filter(|model| model.price.is_some()).ok_or_else(|| {
        Refusal::Invalid(format!(
            "this task has no price for `{provider}/{name}`; have the engine use `{}`, or list \
             that model with its price under `models`",
            spec.model.id.name()
        ))
    })
}
