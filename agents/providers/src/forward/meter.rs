//! Bounds the prompt of a forwarded request: the provider's last count, plus all that is new.
//!
//! A token is at least a byte, so new parts count a token for each byte.

use std::collections::HashMap;

use orch_agents::catalog;
use orch_agents::model::Model;
use orch_agents::usage::Charge;
use serde_json::Value;

use super::{Forwarded, blocks, for_each_block, images_in};
use crate::json::{take, text};
use crate::tokens::{BYTES_PER_TOKEN, REQUEST_FRAMING, TokenEstimate, tokens_per_image};

/// The size of such a block says nothing about its tokens.
const OPAQUE: &[&str] =
    &["document", "file", "input_file", "input_audio", "container_upload", "item_reference"];

/// One for each conversation.
#[derive(Default)]
pub struct PromptMeter {
    last: Option<Counted>,
    /// Reasoning that later requests send back, and that their size may not show.
    reasoning: u64,
}

struct Counted {
    model: String,
    parts: HashMap<blake3::Hash, usize>,
    /// Its prompt and its reply.
    tokens: u64,
}

pub struct Measured {
    pub tokens: TokenEstimate,
    model: String,
    /// How often the request has each tool, message and other field.
    parts: HashMap<blake3::Hash, usize>,
}

impl PromptMeter {
    /// `reasoning` is the tokens of it in the conversation so far.
    pub fn new(reasoning: u64) -> Self {
        Self { last: None, reasoning }
    }

    pub fn measure(&self, request: &Forwarded, model: &Model) -> Measured {
        let last = self.last.as_ref().filter(|last| last.model == request.model());
        let (mut parts, mut all, mut new) = (HashMap::new(), 0, 0);
        for part in parts_of(&request.body) {
            // Markers move from one request to the next.
            let mut part = part.clone();
            for_each_block(&mut part, &mut |block| drop(take(block, "cache_control")));
            let encoded = part.to_string();
            let most = images_in(&part).fold(encoded.len() as u64, |most, data| {
                most.saturating_sub(data as u64) + tokens_per_image(model)
            });
            let digest = blake3::hash(encoded.as_bytes());
            let count = *parts.entry(digest).and_modify(|count| *count += 1).or_insert(1);
            let is_counted = last.is_some_and(|last| last.parts.get(&digest) >= Some(&count));
            all += most;
            new += if is_counted { 0 } else { most };
        }
        let measure = |known: u64, bytes: u64| TokenEstimate {
            estimate: known.saturating_add(bytes / BYTES_PER_TOKEN),
            bound: known.saturating_add(bytes + REQUEST_FRAMING),
            hidden: 0,
        };
        let (whole, grown) = (measure(self.reasoning, all), last.map(|it| measure(it.tokens, new)));
        let mut tokens = grown.filter(|grown| grown.bound < whole.bound).unwrap_or(whole);
        if blocks(&request.body).any(|block| OPAQUE.contains(&text(&block["type"]))) {
            let listed = catalog::lookup(&model.provider, model.id.name());
            let window = listed.and_then(|it| it.context_window).max(Some(model.context_window));
            tokens.hidden = window.unwrap_or_default().into();
            tokens.bound = tokens.bound.max(tokens.hidden);
        }
        Measured { tokens, model: request.model().into(), parts }
    }

    pub fn count(&mut self, Measured { model, parts, .. }: Measured, charge: Charge) {
        if let Charge::Reported { tokens, .. } = charge {
            self.reasoning = self.reasoning.saturating_add(tokens.reasoning);
            self.last = Some(Counted { model, parts, tokens: tokens.total() });
        } else {
            self.last = None;
        }
    }
}

fn parts_of(body: &Value) -> impl Iterator<Item = &Value> {
    let fields = body.as_object().into_iter().flat_map(|fields| fields.values());
    fields.flat_map(|field| field.as_array().map_or(std::slice::from_ref(field), Vec::as_slice))
}
