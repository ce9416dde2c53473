//! The limits that the user has stated for a provider, which all of its models share.

use std::num::NonZeroU32;
use std::time::{Duration, Instant};

use governor::clock::{Clock, FakeRelativeClock};
use governor::middleware::NoOpMiddleware;
use governor::nanos::Nanos;
use governor::state::{InMemoryState, NotKeyed};
use governor::{Quota, RateLimiter};
use orch_agents::provider::Provider;

use super::Blocked;

/// A rate limiter whose clock is advanced by hand, since the core has no clock.
type Limiter = RateLimiter<NotKeyed, InMemoryState, FakeRelativeClock, NoOpMiddleware<Nanos>>;

pub(crate) struct RateLimits {
    clock: FakeRelativeClock,
    /// The time that `clock` shows.
    now: Instant,
    requests: Option<Limiter>,
    tokens: Option<(Limiter, NonZeroU32)>,
    /// Taken from `requests` for a request that `tokens` then held back.
    has_spare_request: bool,
    /// Output tokens are known only afterwards, so they are counted against the next request.
    token_debt: u64,
    free_places: u32,
}

impl RateLimits {
    pub(crate) fn new(provider: &Provider, now: Instant) -> Self {
        let clock = FakeRelativeClock::default();
        let limiter = |quota| RateLimiter::direct_with_clock(quota, clock.clone());
        // Providers enforce per-minute limits each second, so the burst is one second's share.
        let requests = provider.requests_per_minute.map(|limit| {
            let burst = NonZeroU32::new(limit.get() / 60).unwrap_or(NonZeroU32::MIN);
            limiter(Quota::per_minute(limit).allow_burst(burst))
        });
        let tokens = provider.tokens_per_minute;
        Self {
            requests,
            tokens: tokens.map(|limit| (limiter(Quota::per_minute(limit)), limit)),
            clock,
            now,
            has_spare_request: false,
            token_debt: 0,
            free_places: provider.max_concurrent.map_or(u32::MAX, NonZeroU32::get),
        }
    }

    pub(crate) fn acquire(&mut self, input_tokens: u64, now: Instant) -> Result<(), Blocked> {
        let left = self.free_places.checked_sub(1).ok_or(Blocked::UntilOneSettles)?;
        self.clock.advance(now - std::mem::replace(&mut self.now, now));
        self.take_quota(input_tokens).map_err(|wait| Blocked::Until(now + wait))?;
        self.free_places = left;
        Ok(())
    }

    pub(crate) fn release(&mut self, output_tokens: u64) {
        self.free_places += 1;
        self.token_debt = self.token_debt.saturating_add(output_tokens);
    }

    fn take_quota(&mut self, input_tokens: u64) -> Result<(), Duration> {
        if let Some(limiter) = self.requests.as_ref().filter(|_| !self.has_spare_request) {
            limiter.check().map_err(|until| until.wait_time_from(limiter.clock().now()))?;
            self.has_spare_request = true;
        }
        if let Some((limiter, limit)) = &self.tokens {
            // A request larger than the per-minute limit is sent once the bucket is full.
            let wanted = input_tokens.saturating_add(self.token_debt);
            let taken = u32::try_from(wanted).unwrap_or(u32::MAX).min(limit.get());
            if let Some(Ok(Err(until))) = NonZeroU32::new(taken).map(|n| limiter.check_n(n)) {
                return Err(until.wait_time_from(limiter.clock().now()));
            }
            self.token_debt = wanted - u64::from(taken);
        }
        self.has_spare_request = false;
        Ok(())
    }
}
