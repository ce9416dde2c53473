//! The request and reply types that the three APIs share.

use std::hash::{DefaultHasher, Hash, Hasher};

use orch_agents::catalog::{self, Abilities};
use orch_agents::effort::Effort;
use orch_agents::message::{Image, Stop, ToolCall};
use orch_agents::model::Model;
use orch_agents::price::ServiceTier;
use orch_agents::provider::{Api, Dialect};
use serde_json::{Value, json};

use super::billing::Usage;
use super::errors::ApiError;
use super::history::{History, Turn};
use super::{Purpose, Request};

/// One of the APIs.
#[derive(Debug)]
pub(super) struct Protocol {
    /// Below the base URL.
    pub path: &'static [&'static str],
    /// A request's body, a JSON object, without its output limit.
    pub encode: fn(&Outgoing<'_>) -> Value,
    /// The ways to state the output limit, each a set of fields, best first.
    pub limit_fields: fn(Dialect) -> &'static [&'static [&'static str]],
    pub assembler: fn(Dialect, output_limit: u32) -> Box<dyn Assembler>,
}

/// A request to be encoded for one model.
pub(super) struct Outgoing<'a> {
    pub model: &'a Model,
    pub request: Request<'a>,
    pub history: History<'a>,
    /// `None` for a model that the catalog does not know.
    pub abilities: Option<Abilities>,
}

impl<'a> Outgoing<'a> {
    pub(super) fn new(model: &'a Model, request: Request<'a>) -> Self {
        let abilities = catalog::abilities(model.provider.dialect, model.id.name());
        let sees_images = abilities.as_ref().is_none_or(|model| !model.blind);
        Self { model, request, history: History::of(&request, model, sees_images), abilities }
    }

    pub(super) fn dialect(&self) -> Dialect {
        self.model.provider.dialect
    }

    pub(super) fn is_openai(&self) -> bool {
        matches!(self.dialect(), Dialect::Openai | Dialect::Azure)
    }

    pub(super) fn is_known_to(&self, ability: impl FnOnce(&Abilities) -> bool) -> bool {
        self.abilities.as_ref().is_some_and(ability)
    }

    /// The effort asked for, or the highest below it that the model has.
    pub(super) fn effort(&self) -> Option<Effort> {
        let wanted = self.request.effort?;
        match (self.dialect(), &self.abilities) {
            // These map every level themselves.
            (Dialect::Openrouter | Dialect::Deepseek, _) => Some(wanted),
            (_, Some(model)) => model.efforts.iter().copied().rfind(|effort| *effort <= wanted),
            (Dialect::Vertex, None) if self.model.provider.api == Api::AnthropicMessages => {
                Some(wanted)
            }
            (Dialect::Gemini | Dialect::Vertex | Dialect::Ollama, None) => {
                Some(wanted.min(Effort::High))
            }
            (_, None) => Some(wanted),
        }
    }

    /// Routes requests with the same prefix to one cache. It is a hash of that prefix.
    pub(super) fn cache_key(&self) -> String {
        let mut hasher = DefaultHasher::new();
        self.request.system.hash(&mut hasher);
        self.request.tools.iter().for_each(|tool| tool.name.hash(&mut hasher));
        for turn in &self.history.turns[..self.history.shared] {
            match turn {
                Turn::User { text } => text.hash(&mut hasher),
                Turn::Assistant(answer) => answer.text.hash(&mut hasher),
            }
        }
        format!("orch-{:016x}", hasher.finish())
    }

    /// Whether turn `index` is the last of the shared prefix.
    pub(super) fn ends_shared_prefix(&self, index: usize) -> bool {
        index + 1 == self.history.shared
    }

    /// The turns whose ends get a `cache_control` marker; the system prompt takes the fourth.
    ///
    /// A marker finds entries only 20 blocks back, so the end of the previous request has its own.
    /// Nothing continues a compaction request, so writing its end to the cache would be wasted.
    pub(super) fn cache_marks(&self) -> [Option<usize>; 3] {
        let turns = &self.history.turns;
        let last_answer = turns.iter().rposition(|turn| matches!(turn, Turn::Assistant(_)));
        [
            self.history.shared.checked_sub(1),
            last_answer.and_then(|index| index.checked_sub(1)),
            turns.len().checked_sub(1).filter(|_| self.request.purpose == Purpose::Turn),
        ]
    }

    /// Options for both OpenAI APIs.
    pub(super) fn add_openai_options(&self, body: &mut Value) {
        pin_price(self.model, body);
        body["prompt_cache_key"] = json!(self.cache_key());
    }

    pub(super) fn add_openrouter_options(&self, body: &mut Value) {
        body["session_id"] = json!(self.cache_key());
        pin_price(self.model, body);
    }
}

/// Keeps a request at the rates that its reservation assumes. An account's default service tier
/// may cost more, and so may the upstream that OpenRouter would choose.
pub(super) fn pin_price(model: &Model, body: &mut Value) {
    let is_messages = model.provider.api == Api::AnthropicMessages;
    match (model.provider.dialect, &model.price) {
        _ if model.service_tier == ServiceTier::Flex => body["service_tier"] = json!("flex"),
        (Dialect::Anthropic, _) if is_messages => body["service_tier"] = json!("standard_only"),
        (Dialect::Openai | Dialect::Azure, _) if !is_messages => {
            body["service_tier"] = json!("default");
        }
        (Dialect::Openrouter, Some(price)) => {
            let most = price.ceiling(0, model.service_tier);
            let (prompt, completion) = (most.input.0.to_usd(), most.output.0.to_usd());
            body["provider"] = json!({"max_price": {"prompt": prompt, "completion": completion}});
        }
        _ => {}
    }
}

pub(super) fn data_url(image: &Image) -> String {
    format!("data:{};base64,{}", image.media_type, image.base64)
}

/// Builds a reply from the events of its stream.
pub(super) trait Assembler: Send {
    fn event(&mut self, event: Value) -> Result<Progress, ApiError>;

    /// Takes the reply of a server that did not stream.
    fn whole(&mut self, body: Value) -> Result<Progress, ApiError>;

    fn usage(&self) -> Option<Usage>;

    /// `None` unless the whole reply has arrived.
    fn finish(self: Box<Self>) -> Option<PartialReply>;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Progress {
    /// A keep-alive, or another event without output.
    Waiting,
    Output,
    End,
    /// The reply has failed, and a later event may say why.
    Failed,
}

/// A reply whose calls may still lack ids.
#[derive(Debug)]
pub(super) struct PartialReply {
    pub text: String,
    pub calls: Vec<ToolCall>,
    pub wire: Value,
    pub stop: Stop,
}
