//! Keeps the view inside the window: first by trimming, then by summarizing.
//!
//! This never runs a tool and never loops: each step leaves less in the view, and a request that
//! is too large with no turn left in it ends the task.

use orch_agents::failure::{Failure, FailureKind};
use orch_agents::model::Model;
use orch_protocol::transcript::{Entry, Trigger, Trim};
use orch_providers::tokens::TokenEstimate;

use super::{Session, storage_failure};
use crate::context::prune::{self, Candidate};

/// A draft summary starts this many percent of the window before the compaction threshold.
const DRAFT_LEAD: u8 = 10;

/// A request that was just compacted is sent if it is below this percentage of the window.
const FULL_AFTER_COMPACTION: u8 = 88;

impl Session<'_> {
    /// Returns whether the view changed, so that the request must be measured again.
    pub(super) async fn fit_window(
        &mut self,
        prompt_tokens: TokenEstimate,
    ) -> Result<bool, Failure> {
        let tokens = prompt_tokens.estimate;
        let state = self.journal.state();
        let (compacting, settings) = (&state.compacting, &self.spec.context);
        let has_turns = state.view.turns().next().is_some();
        if let Some(cause) = &compacting.overflow {
            if !has_turns {
                return Err(self.too_large(cause));
            }
            Box::pin(self.compact(Trigger::Overflow, tokens)).await?;
            return Ok(true);
        }
        let threshold = self.window.tokens(match compacting.was_just_compacted {
            true => settings.compact_at.max(FULL_AFTER_COMPACTION),
            false => settings.compact_at,
        });
        let is_filling = tokens >= self.window.tokens(settings.prune_at);
        // A reply that was cut off for lack of room would be cut off again.
        let needed = state.output_floor().min(self.spec.model.max_output_tokens);
        let is_cramped = state.batch.was_cut_off
            && !compacting.was_just_compacted
            && self.window.room_beside(tokens) < needed;
        if is_filling && self.trim(tokens).await? {
            return Ok(true);
        }
        if has_turns && (tokens >= threshold || is_filling && is_cramped) {
            Box::pin(self.compact(Trigger::Threshold, tokens)).await?;
            return Ok(true);
        }
        let state = self.journal.state();
        // Until a provider has counted the prompt, the estimate may be a third too high.
        let most =
            if state.compacting.was_just_compacted { threshold } else { self.window.tokens(133) };
        if !has_turns && tokens > most {
            return Err(self.too_large(&format!("it is about {tokens} tokens")));
        }
        if settings.two_pass {
            self.update_draft(tokens + self.window.tokens(DRAFT_LEAD) >= threshold).await?;
        }
        Ok(false)
    }

    fn too_large(&self, cause: &str) -> Failure {
        let Model { id, context_window, .. } = &self.spec.model;
        let message = format!(
            "the request is too large for {id}, and nothing more can be summarized ({cause}); \
             shorten the prompt or the rules, use a larger model, or correct its `context_window` \
             of {context_window}"
        );
        Failure::new(FailureKind::Context, message)
    }

    async fn trim(&mut self, tokens: u64) -> Result<bool, Failure> {
        let state = self.journal.state();
        let high = self.window.tokens(self.spec.context.prune_at);
        let batch = prune::batch_tokens(high);
        let bytes = |tokens| state.meter.bytes_in(tokens);
        let batch = prune::plan(&state.view, bytes(tokens - high + batch), bytes(batch));
        if batch.is_empty() {
            return Ok(false);
        }
        let entry = self.trimmed(batch).await?;
        self.journal.append(entry);
        self.outputs.forget_reads();
        Ok(true)
    }

    pub(super) async fn withdraw_images(&mut self) -> Result<(), Failure> {
        let entry = self.trimmed(prune::refused_images(&self.journal.state().view)).await?;
        self.journal.append(entry);
        let model = &self.spec.model.id;
        self.journal
            .warn([format!("{model} rejected a request with images, so they are left out")]);
        Ok(())
    }

    /// Stores the whole of each result that is to be trimmed.
    async fn trimmed(&self, batch: Vec<Candidate<'_>>) -> Result<Entry, Failure> {
        let mut trims = Vec::new();
        for Candidate { turn, call, depth, slot } in batch {
            let handle = self.outputs.store(&slot.result.text).await.map_err(storage_failure)?;
            trims.push(Trim { turn, call, depth, handle: handle.to_string() });
        }
        Ok(Entry::Trimmed { trims })
    }
}
