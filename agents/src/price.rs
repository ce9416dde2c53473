//! What a model charges.
//!
//! For a prompt within its bound, no request costs more than
//! [`Price::ceiling`] allows, whatever the hour, the date or the state of the cache.

use jiff::Timestamp;
use jiff::civil::{Date, Time, Weekday};
use jiff::tz::Offset;
use serde::{Deserialize, Serialize};

use crate::money::{Rate, Ticks, cost_of};
use crate::usage::{Ceiling, Tokens};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Price {
    standard: Rates,
    /// The last one that applies takes the place of `standard`, for the whole request.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    exceptions: Vec<Exception>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
struct Rates {
    input: Rate,
    output: Rate,
    cache_read: Option<Rate>,
    cache_write: Option<Rate>,
    /// For entries kept longer than the provider's default, which orch never asks for.
    cache_write_long: Option<Rate>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Exception {
    /// For prompts of more tokens than this.
    above: Option<u64>,
    from: Option<Date>,
    /// From the first up to the second, in UTC. The span may cross midnight.
    hours: Option<(Time, Time)>,
    /// Monday to Friday, in UTC.
    #[serde(default)]
    weekdays_only: bool,
    service_tier: Option<String>,
    rates: Rates,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ServiceTier {
    #[default]
    Standard,
    /// Cheaper and slower, and at times without capacity.
    Flex,
}

impl ServiceTier {
    /// The name of its rates in a price. The standard ones have none.
    pub fn rates(self) -> Option<&'static str> {
        (self == Self::Flex).then_some("flex")
    }
}

/// All that decides the cost of one request.
#[derive(Clone, Copy, Debug)]
pub struct Bill<'a> {
    pub tokens: Tokens,
    /// The part of `tokens.cache_write` that is kept for longer than the default.
    pub long_cache_write: u64,
    /// `None` for the standard tier.
    pub service_tier: Option<&'a str>,
    pub at: Timestamp,
}

impl Price {
    /// One rate for each kind of token. A missing cache rate is the input rate.
    pub fn flat(
        input: Rate,
        output: Rate,
        cache_read: Option<Rate>,
        cache_write: Option<Rate>,
    ) -> Self {
        let standard = Rates { input, output, cache_read, cache_write, cache_write_long: None };
        Self { standard, exceptions: Vec::new() }
    }

    pub fn free() -> Self {
        Self::flat(Rate(Ticks::ZERO), Rate(Ticks::ZERO), None, None)
    }

    /// With the standard rates of `price` as those of `tier`.
    pub fn with_tier(mut self, tier: ServiceTier, price: &Self) -> Self {
        let (service_tier, rates) = (tier.rates().map(Into::into), price.standard);
        let (above, from, hours, weekdays_only) = Default::default();
        self.exceptions.push(Exception { above, from, hours, weekdays_only, service_tier, rates });
        self
    }

    /// Whether it has rates for the service tier that a provider calls `name`.
    pub fn has_tier(&self, name: &str) -> bool {
        self.exceptions.iter().any(|exception| exception.service_tier.as_deref() == Some(name))
    }

    /// The highest rates for a prompt of at most `input_bound` tokens. A request names its tier,
    /// but a server may still answer at the standard one.
    pub fn ceiling(&self, input_bound: u64, tier: ServiceTier) -> Ceiling {
        self.exceptions
            .iter()
            .filter(|exception| [None, tier.rates()].contains(&exception.service_tier.as_deref()))
            .filter(|exception| exception.covers(input_bound))
            .map(|exception| exception.rates.ceiling())
            .fold(self.standard.ceiling(), |a, b| Ceiling {
                input: a.input.max(b.input),
                output: a.output.max(b.output),
            })
    }

    /// The cost at the tier's usual rates.
    pub(crate) fn estimate(&self, tokens: &Tokens, tier: ServiceTier) -> Ticks {
        let is_usual = |it: &&Exception| {
            it.service_tier.is_some() && it.service_tier.as_deref() == tier.rates() && it.covers(0)
        };
        self.exceptions
            .iter()
            .rfind(is_usual)
            .map_or(&self.standard, |it| &it.rates)
            .cost(tokens, 0)
    }

    /// `None` if the request was served at a tier that has rates of its own, and they are unknown.
    pub fn cost(&self, bill: Bill<'_>) -> Option<Ticks> {
        let exception = self.exceptions.iter().rfind(|exception| exception.applies(&bill));
        let priced_tier = exception.and_then(|exception| exception.service_tier.as_deref());
        let rates = exception.map_or(&self.standard, |exception| &exception.rates);
        (priced_tier == bill.service_tier).then(|| rates.cost(&bill.tokens, bill.long_cache_write))
    }

    /// The price where processing is tied to a region, which costs a tenth more.
    pub fn regional(mut self) -> Self {
        let exceptions = self.exceptions.iter_mut().map(|exception| &mut exception.rates);
        for rates in exceptions.chain([&mut self.standard]) {
            let caches =
                [&mut rates.cache_read, &mut rates.cache_write, &mut rates.cache_write_long];
            for rate in caches.into_iter().flatten().chain([&mut rates.input, &mut rates.output]) {
                rate.0 += Ticks::new(rate.0.get().div_ceil(10));
            }
        }
        self
    }
}

impl Rates {
    fn ceiling(&self) -> Ceiling {
        let caches = [self.cache_read, self.cache_write].into_iter().flatten();
        Ceiling { input: caches.fold(self.input, Rate::max), output: self.output }
    }

    fn cost(&self, tokens: &Tokens, long_cache_write: u64) -> Ticks {
        let write = self.cache_write.unwrap_or(self.input);
        let long = long_cache_write.min(tokens.cache_write);
        cost_of([
            (tokens.input, self.input),
            (tokens.cache_read, self.cache_read.unwrap_or(self.input)),
            (tokens.cache_write - long, write),
            (long, self.cache_write_long.unwrap_or(write)),
            (tokens.output, self.output),
        ])
    }
}

impl Exception {
    fn covers(&self, prompt: u64) -> bool {
        self.above.is_none_or(|above| prompt > above)
    }

    fn applies(&self, bill: &Bill<'_>) -> bool {
        let now = Offset::UTC.to_datetime(bill.at);
        let within = |(start, end): (Time, Time)| {
            let (started, ended) = (now.time() >= start, now.time() >= end);
            if start <= end { started && !ended } else { started || !ended }
        };
        self.covers(bill.tokens.prompt())
            && self.from.is_none_or(|from| now.date() >= from)
            && self.hours.is_none_or(within)
            && !(self.weekdays_only && matches!(now.weekday(), Weekday::Saturday | Weekday::Sunday))
            && self.service_tier.as_deref().is_none_or(|tier| Some(tier) == bill.service_tier)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;

    /// Rates in whole ticks per token.
    fn price() -> Price {
        let rates = |input: u64| {
            let million = input * 1_000_000;
            json!({"input": million, "output": 5 * million, "cache_write": 2 * million})
        };
        let exceptions = json!([
            {"above": 1000, "rates": rates(2)},
            {"hours": ["22:00", "02:00"], "rates": rates(3)},
            {"from": "2030-01-01", "rates": rates(4)},
            {"service_tier": "priority", "rates": rates(10)},
        ]);
        serde_json::from_value(json!({"standard": rates(1), "exceptions": exceptions})).unwrap()
    }

    fn cost(input: u64, at: &str, service_tier: Option<&str>) -> Option<u64> {
        let (tokens, at) = (Tokens { input, ..Tokens::default() }, at.parse().unwrap());
        price().cost(Bill { tokens, long_cache_write: 0, service_tier, at }).map(Ticks::get)
    }

    #[test]
    fn an_exception_reprices_the_whole_request() {
        assert_eq!(cost(1000, "2029-01-01T02:00Z", None), Some(1000));
        assert_eq!(cost(1001, "2029-01-01T02:00Z", None), Some(2002));
        assert_eq!(cost(10, "2029-01-01T01:59Z", None), Some(30));
        assert_eq!(cost(10, "2030-01-01T12:00Z", None), Some(40));
        assert_eq!(cost(10, "2029-01-01T12:00Z", Some("priority")), Some(100));
    }

    #[test]
    fn an_unknown_tier_has_no_price() {
        assert_eq!(cost(10, "2029-01-01T12:00Z", Some("ultrafast")), None);
    }

    proptest! {
        #[test]
        fn no_request_passes_its_ceiling(
            [input, cache_read, cache_write, output, slack] in prop::array::uniform5(0..800u64),
            second in 1_800_000_000..2_000_000_000i64,
        ) {
            let tokens = Tokens { input, cache_read, cache_write, output, reasoning: 0 };
            let at = Timestamp::from_second(second).unwrap();
            let cost = price().cost(Bill { tokens, long_cache_write: 0, service_tier: None, at });
            let bound = tokens.prompt() + slack;
            let most = price().ceiling(bound, ServiceTier::Standard);
            prop_assert!(cost.unwrap() <= cost_of([(bound, most.input), (output, most.output)]));
        }
    }
}
