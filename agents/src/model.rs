//! A model with all that is needed to call it and to price the call.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::catalog;
use crate::money::Ticks;
use crate::price::{Price, ServiceTier};
use crate::provider::{Api, Dialect, Provider};
use crate::usage::Tokens;

/// `provider/model`, split at the first slash.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct ModelId {
    provider: String,
    name: String,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("`{0}` is not a model; write it as provider/model")]
pub struct BadModelId(String);

impl ModelId {
    pub fn provider(&self) -> &str {
        &self.provider
    }

    pub fn name(&self) -> &str {
        &self.name
    }
}

impl FromStr for ModelId {
    type Err = BadModelId;

    fn from_str(text: &str) -> Result<Self, BadModelId> {
        match text.trim().split_once('/') {
            Some((provider, name)) if !provider.is_empty() && !name.is_empty() => {
                Ok(Self { provider: provider.into(), name: name.into() })
            }
            _ => Err(BadModelId(text.into())),
        }
    }
}

impl TryFrom<String> for ModelId {
    type Error = BadModelId;

    fn try_from(text: String) -> Result<Self, BadModelId> {
        text.parse()
    }
}

impl From<ModelId> for String {
    fn from(id: ModelId) -> Self {
        id.to_string()
    }
}

impl fmt::Display for ModelId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.provider, self.name)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Model {
    pub id: ModelId,
    pub provider: Arc<Provider>,
    pub context_window: u32,
    pub max_output_tokens: u32,
    pub price: Option<Price>,
    pub service_tier: ServiceTier,
    /// What answers in its place when it keeps failing, in order. These have none of their own.
    pub fallback: Vec<Fallback>,
}

/// Another model, or the same one at the standard tier.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Fallback {
    /// How long the one before it may fail.
    pub after: Duration,
    pub model: Model,
}

impl Model {
    pub fn new(
        id: ModelId,
        provider: Arc<Provider>,
        context_window: u32,
        max_output_tokens: u32,
        price: Option<Price>,
    ) -> Self {
        let (service_tier, fallback) = Default::default();
        Self { id, provider, context_window, max_output_tokens, price, service_tier, fallback }
    }

    /// Itself, and then what may answer in its place.
    pub fn with_fallbacks(&self) -> impl Iterator<Item = &Self> {
        [self].into_iter().chain(self.fallback.iter().map(|fallback| &fallback.model))
    }

    /// The likely cost, for forecasts. `tokens` may be the sum of many requests.
    pub fn estimate(&self, tokens: &Tokens) -> Option<Ticks> {
        Some(self.price.as_ref()?.estimate(tokens, self.service_tier))
    }

    /// Whether a request's output limit applies to all the output that is billed.
    pub fn keeps_to_output_limit(&self) -> bool {
        // xAI leaves reasoning and calls out of the limit, also behind a router or a gateway.
        let is_grok = self.provider.dialect == Dialect::Xai || self.is_named("grok");
        !is_grok || self.provider.api == Api::Script
    }

    /// The output tokens that each request reserves in place of its output limit, if it does.
    /// A model that does not keep to that limit stops only at the end of its context window.
    pub fn reserved_output(&self) -> Option<u32> {
        // Each agent of a multi-agent model has a window of its own, so nothing bounds their sum.
        if self.keeps_to_output_limit() || self.provider.soft_cap || self.is_named("multi-agent") {
            return None;
        }
        // A workflow may state a smaller window to compact sooner, but the model uses the full one.
        let listed = catalog::lookup(&self.provider, self.id.name());
        Some(listed.and_then(|it| it.context_window).unwrap_or(0).max(self.context_window))
    }

    /// Whether what a request reserves bounds its bill. If not, a cap is only soft.
    pub fn bounds_output(&self) -> bool {
        self.keeps_to_output_limit() || self.reserved_output().is_some()
    }

    fn is_named(&self, word: &str) -> bool {
        self.id.name.to_ascii_lowercase().contains(word)
    }

    /// Whether this model's reasoning is bound to all that came before it. If so, a change to the
    /// system prompt, the tools or a message calls for dropping `native` from every later turn.
    pub fn rewriting_voids_reasoning(&self) -> bool {
        match self.provider.api {
            Api::AnthropicMessages | Api::OpenaiResponses => {
                self.provider.dialect != Dialect::Deepseek
            }
            // Gemini and DeepSeek want their reasoning back, whatever came before it.
            Api::OpenaiChat => self.is_named("claude"),
            Api::Script => false,
        }
    }
}
