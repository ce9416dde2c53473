//! One turn: a request to the model, and its reply.

use orch_agents::failure::Failure;
use orch_agents::provider::Api;
use orch_protocol::transcript::{Count, Entry, Reply, mask_turn};
use orch_providers::metered::{BilledReply, CallError, ModelCall};
use orch_providers::tokens::TokenEstimate;
use orch_providers::{Prepared, Purpose, Request};

use super::Session;
use crate::context::meter::request_size;

impl Session<'_> {
    /// Appends the reply, or an entry (such as an overflow) that changes the next request.
    pub(super) async fn take_turn(&mut self) -> Result<(), Failure> {
        self.journal.settle().await?;
        self.remind().await?;
        let (prepared, prompt_tokens) = loop {
            let (prepared, prompt_tokens) = self.prepare()?;
            if !self.fit_window(prompt_tokens).await? {
                break (prepared, prompt_tokens);
            }
        };

        let state = self.journal.state();
        let ask = ModelCall {
            model: &self.spec.model,
            prepared: &prepared,
            prompt_tokens,
            output_limit: self
                .window
                .output_limit(state.output_limit(self.spec.effort), prompt_tokens.estimate),
            output_floor: state.output_floor(),
            prefix: state.prefix,
        };
        let masked = |cause: &str| self.masker.mask(cause).into_owned();
        match self.client.ask(self.journal.link(), ask, self.cancel, self.cancel).await {
            Ok(BilledReply { reply, settlement, output_limit, fallback }) => {
                let mut turn = reply.turn;
                let unmasked_calls = turn.calls.clone();
                let masked_calls = mask_turn(&mut turn, self.masker);
                self.unmasked_calls = if masked_calls.is_empty() { vec![] } else { unmasked_calls };
                let count = Count::of(request_size(&prepared), settlement.charge);
                let reply =
                    Reply { turn, stop: reply.stop, output_limit, count, masked_calls, fallback };
                self.journal.append_paid(Entry::Reply(reply), Some(settlement));
            }
            Err(CallError::Overflow(cause)) => {
                self.journal.append(Entry::Overflowed { cause: masked(&cause) });
            }
            Err(CallError::StaleReasoning(cause)) if state.view.has_reasoning() => {
                self.journal.append(Entry::ReasoningDropped { cause: masked(&cause) });
            }
            // Few servers state whether their model accepts images, or which formats.
            Err(CallError::Rejected(_)) if prepared.images() > 0 => self.withdraw_images().await?,
            // Servers word a full window in many ways. If the cause is something else, the request
            // after the compaction is rejected too, and that ends the task.
            Err(CallError::Rejected(cause)) if self.may_have_overflowed(&prepared) => {
                self.journal.append(Entry::Overflowed { cause: masked(&cause) });
            }
            Err(error) => return Err(error.into_failure(&self.spec.model.id)),
        }
        Ok(())
    }

    fn may_have_overflowed(&self, prepared: &Prepared) -> bool {
        let state = self.journal.state();
        self.spec.model.provider.api != Api::Script
            && !state.compacting.was_just_compacted
            && state.view.turns().next().is_some()
            && state.meter.has_grown_to(request_size(prepared))
    }

    fn prepare(&self) -> Result<(Prepared, TokenEstimate), Failure> {
        let state = self.journal.state();
        let request = Request {
            system: &state.shared_prompt.system(),
            tools: &state.shared_prompt.tools,
            messages: &state.messages(usize::MAX),
            shared_messages: state.shared_messages(),
            effort: self.spec.effort,
            session_id: self.id,
            purpose: Purpose::Turn,
        };
        let prepared = self.client.prepare(&self.spec.model, request)?;
        let prompt_tokens = state.meter.read(request_size(&prepared));
        Ok((prepared, prompt_tokens))
    }
}
