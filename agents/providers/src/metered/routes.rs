//! The ways to have one request answered: its model, and those of its fallbacks that can hold it.

use std::time::Duration;

use orch_agents::model::Model;
use orch_agents::usage::CostBound;
use orch_protocol::link::Route;

use super::ModelCall;
use crate::Prepared;
use crate::tokens::REQUEST_FRAMING;

pub(super) struct Candidate<'a> {
    pub model: &'a Model,
    pub prepared: &'a Prepared,
    pub output_limit: u32,
    pub route: Route,
    /// Its failures so far, not counting rate limits and outages.
    pub faults: u32,
    /// Its failures that may have cost money.
    pub billed: u32,
}

impl<'a> ModelCall<'a> {
    pub(super) fn candidates(&self) -> Vec<Candidate<'a>> {
        let mut all = vec![self.candidate(
            self.model,
            self.prepared,
            self.prompt_tokens.bound,
            self.output_limit,
        )];
        let mut patience: Option<Duration> = None;
        for (fallback, prepared) in self.model.fallback.iter().zip(&self.prepared.fallback) {
            let (model, after) = (&fallback.model, *patience.get_or_insert(fallback.after));
            let (input_bound, output_limit) = if model.id == self.model.id {
                (self.prompt_tokens.bound, self.output_limit)
            } else {
                let room =
                    u64::from(model.context_window).saturating_sub(self.prompt_tokens.estimate);
                let limit = self
                    .output_limit
                    .min(model.max_output_tokens)
                    .min(room.try_into().unwrap_or(u32::MAX));
                if limit < self.output_floor.min(self.output_limit) {
                    continue;
                }
                // What another model has counted says nothing about this one's tokens.
                let shown = prepared.bytes() + prepared.image_tokens() + REQUEST_FRAMING;
                (shown.saturating_add(self.prompt_tokens.hidden), limit)
            };
            all.last_mut().into_iter().for_each(|last| last.route.patience = Some(after));
            all.push(self.candidate(model, prepared, input_bound, output_limit));
            patience = None;
        }
        all
    }

    fn candidate(
        &self,
        model: &'a Model,
        prepared: &'a Prepared,
        input_bound: u64,
        output_limit: u32,
    ) -> Candidate<'a> {
        // Where the limit does not bound the bill, a lower one would save nothing.
        let reserved = model.reserved_output();
        let bound = CostBound {
            input_bound,
            output_limit: reserved.unwrap_or(output_limit),
            output_floor: reserved.unwrap_or(self.output_floor.min(output_limit)),
            ceiling: prepared.ceiling(input_bound),
        };
        let route = Route {
            model: model.id.clone(),
            service_tier: model.service_tier,
            bound,
            patience: None,
        };
        Candidate { model, prepared, output_limit, route, faults: 0, billed: 0 }
    }
}
