//! Converts a provider's usage to a charge.

use jiff::Timestamp;
use orch_agents::money::Ticks;
use orch_agents::price::{Bill, Price};
use orch_agents::provider::Dialect;
use orch_agents::usage::{Charge, Tokens};
use rust_decimal::{Decimal, RoundingStrategy};
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

// The names that providers give each count, in `usage` or in its prompt details.
const CACHE_READ: &[&str] = &[
    "/cached_tokens",
    "/cache_read_tokens",
    "/cache_read_input_tokens",
    "/cached_prompt_tokens",
    "/num_cached_tokens",
    "/prompt_cache_hit_tokens",
];
const CACHE_WRITE: &[&str] = &[
    "/cache_write_tokens",
    "/cache_write_input_tokens",
    "/cache_creation_tokens",
    "/cache_creation_input_tokens",
];
const LONG_CACHE_WRITE: &[&str] = &[
    "/cache_write_tokens_details/ttl_12h_tokens",
    "/cache_creation/ephemeral_1h_input_tokens",
    "/cache_creation_token_details/ephemeral_1h_input_tokens",
    "/cache_creation_token_details/ephemeral_12h_input_tokens",
];

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Usage {
    pub tokens: Tokens,
    /// The part of `tokens.cache_write` that is kept for longer than the default.
    pub long_cache_write: u64,
    pub service_tier: Option<String>,
    pub regional: bool,
    /// If not, the counts are only those seen so far.
    pub is_final: bool,
}

impl Usage {
    /// Reads OpenAI's convention, in which the prompt count includes cached tokens. `prompt` and
    /// `output` are the API's field names. A prompt count of zero means that usage is unknown.
    pub(super) fn inclusive(usage: &Value, prompt: &str, output: &str) -> Option<Self> {
        let places = [&usage[format!("{prompt}_details")], usage];
        let reasoning = count(&usage[format!("{output}_details")]["reasoning_tokens"]);
        let mut prompt = usage[prompt].as_u64().filter(|tokens| *tokens > 0)?;
        let (stated, total) = (usage[output].as_u64(), count(&usage["total_tokens"]));

        let [cache_read, cache_write, long_cache_write] =
            [CACHE_READ, CACHE_WRITE, LONG_CACHE_WRITE].map(|names| highest(&places, names));
        let cached = cache_read.saturating_add(cache_write);
        // A gateway to Anthropic may leave the cached part out of the prompt, but not of the total.
        if stated.is_some_and(|it| total.checked_sub(it) == prompt.checked_add(cached)) {
            prompt += cached;
        }
        // Counts that contradict each other, or that cannot be read, give no exact cost.
        let is_clear = cached <= prompt && (cached > 0 || !places.into_iter().any(mentions_cache));
        // xAI and Gemini leave reasoning out of the stated output, but not out of the total.
        let output = stated.unwrap_or(0).max(total.saturating_sub(prompt));
        let hidden = stated.map_or(0, |stated| output - stated);
        Some(Self {
            tokens: Tokens {
                input: prompt.saturating_sub(cached),
                cache_read,
                cache_write,
                output: output.max(reasoning),
                reasoning: reasoning.max(hidden),
            },
            long_cache_write,
            is_final: is_clear && (stated.is_some() || output > 0),
            ..Self::default()
        })
    }
}

/// The highest count under any of `names`. Gateways state one count under several, some as zero.
fn highest(places: &[&Value], names: &[&str]) -> u64 {
    let counts = places.iter().flat_map(|place| names.iter().filter_map(|it| place.pointer(it)));
    counts.map(count).max().unwrap_or(0)
}

fn mentions_cache(place: &Value) -> bool {
    let is_about_hits = |name: &str| {
        name.contains("cach") && !["miss", "uncached", "cost"].iter().any(|it| name.contains(it))
    };
    place.as_object().into_iter().flatten().any(|(name, it)| is_about_hits(name) && count(it) > 0)
}

pub(super) fn count(value: &Value) -> u64 {
    value.as_u64().unwrap_or(0)
}

/// The prices that apply to one request.
pub(super) struct Terms<'a> {
    pub dialect: Dialect,
    pub price: Option<&'a Price>,
    /// For a model that costs more when its provider ties the request to a region.
    pub regional_price: Option<&'a Price>,
    pub at: Timestamp,
}

impl Terms<'_> {
    /// A cost that the provider states takes precedence over the computed one.
    pub(super) fn charge(&self, usage: Option<Usage>, stated: Option<Ticks>) -> Charge {
        let usage = usage.unwrap_or_default();
        let cost = stated.or_else(|| self.cost(&usage));
        if usage.is_final {
            Charge::Reported { tokens: usage.tokens, cost }
        } else {
            Charge::Unreported { seen: usage.tokens, at_least: cost.unwrap_or(Ticks::ZERO) }
        }
    }

    fn cost(&self, usage: &Usage) -> Option<Ticks> {
        // Other servers name tiers too, but have one price.
        let has_tiers = !matches!(self.dialect, Dialect::Compatible | Dialect::Ollama);
        let price = self.regional_price.filter(|_| usage.regional).or(self.price)?;
        let is_special = |tier: &&str| {
            price.has_tier(tier)
                || has_tiers && !matches!(*tier, "" | "auto" | "default" | "standard")
        };
        price.cost(Bill {
            tokens: usage.tokens,
            long_cache_write: usage.long_cache_write,
            service_tier: usage.service_tier.as_deref().filter(is_special),
            at: self.at,
        })
    }
}

/// The cost that an event states. It is read from the event's text, so that it is never a float.
pub(super) fn stated_cost(event: &str, dialect: Dialect) -> Option<Ticks> {
    #[derive(Deserialize)]
    struct Event {
        usage: Option<Costs>,
        response: Option<Box<Event>>,
    }
    #[derive(Deserialize)]
    struct Costs {
        cost_in_usd_ticks: Option<u64>,
        cost: Option<Box<RawValue>>,
        is_byok: Option<bool>,
        cost_details: Option<Details>,
    }
    #[derive(Deserialize)]
    struct Details {
        upstream_inference_cost: Option<Box<RawValue>>,
    }

    if !event.contains("\"cost") {
        return None;
    }
    let event: Event = serde_json::from_str(event).ok()?;
    let costs = event.usage.or_else(|| event.response?.usage)?;
    if let Some(ticks) = costs.cost_in_usd_ticks {
        return Some(Ticks::new(ticks));
    }
    let mut usd = decimal(&costs.cost?)?;
    // With the user's own upstream key, `cost` is only the router's fee.
    if costs.is_byok == Some(true) {
        usd = usd.checked_add(decimal(&costs.cost_details?.upstream_inference_cost?)?)?;
    }
    // A router's float leaves noise in the last places, which must not round up to a tick.
    let usd = usd.round_dp(14).round_dp_with_strategy(10, RoundingStrategy::AwayFromZero);
    let cost = Ticks::from_usd(&usd.to_string()).ok()?;
    // Gateways state zero for a model whose price they do not know.
    (cost > Ticks::ZERO || dialect == Dialect::Openrouter).then_some(cost)
}

fn decimal(number: &RawValue) -> Option<Decimal> {
    let digits = number.get().trim_matches('"');
    digits.parse().or_else(|_| Decimal::from_scientific(digits)).ok()
}
