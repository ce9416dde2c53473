//! Chooses which of a request's routes it takes, and paces each of them.
//!
//! A provider's models share one throttle. A route that has a fallback, or that is at the flex
//! tier, has its own, so that its failures hold up no other.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Instant;

use orch_agents::model::ModelId;
use orch_agents::price::ServiceTier;
use orch_agents::provider::Provider;
use orch_protocol::link::{Caller, ProviderHealth, Route};

use crate::event::RunEvent;
use crate::journal::Journal;
use crate::throttle::{Blocked, Permit, RateLimits, Throttle, Transition};

type RouteKey = (ModelId, ServiceTier);

pub(super) struct Routes {
    providers: BTreeMap<String, ProviderState>,
    rng: fastrand::Rng,
}

struct ProviderState {
    provider: Arc<Provider>,
    limits: RateLimits,
    /// The shared one is under `None`.
    throttles: BTreeMap<Option<RouteKey>, Throttle>,
    /// The routes whose work has gone to a fallback.
    replaced: BTreeSet<RouteKey>,
    /// The callers that got a 403 since its last successful reply, and the latest 403's message.
    forbidden: (BTreeSet<Caller>, String),
}

/// The right to send one request on a route.
pub(super) struct RoutePermit {
    route: RouteKey,
    has_own_throttle: bool,
    has_fallback: bool,
    permit: Permit,
}

/// What holds up the waiting requests. Later ones must not overtake them.
#[derive(Debug, Default)]
pub(crate) struct Backlog {
    /// When one of them can next be granted.
    pub(crate) eases_at: Option<Instant>,
    full_providers: Vec<String>,
    throttled: Vec<RouteKey>,
}

impl Backlog {
    fn wait(&mut self, blocked: Blocked) {
        if let Blocked::Until(time) = blocked {
            self.eases_at = Some(self.eases_at.map_or(time, |it| it.min(time)));
        }
    }

    pub(super) fn holds_up(&self, Route { model, service_tier, .. }: &Route) -> bool {
        self.full_providers.iter().any(|name| name == model.provider())
            || self.throttled.iter().any(|(id, tier)| id == model && tier == service_tier)
    }
}

impl Routes {
    pub(super) fn new(rng: fastrand::Rng) -> Self {
        Self { providers: BTreeMap::new(), rng }
    }

    pub(super) fn add_provider(&mut self, provider: &Arc<Provider>, now: Instant) {
        self.providers.entry(provider.name.clone()).or_insert_with(|| ProviderState {
            provider: Arc::clone(provider),
            limits: RateLimits::new(provider, now),
            throttles: BTreeMap::new(),
            replaced: BTreeSet::new(),
            forbidden: Default::default(),
        });
    }

    pub(super) fn throttles(&self) -> impl Iterator<Item = &Throttle> {
        self.providers.values().flat_map(|provider| provider.throttles.values())
    }

    /// The message of a provider that has given `items` items a 403 since its last reply.
    pub(super) fn repeated_refusal(&self, items: usize) -> Option<&str> {
        let mut refusals = self.providers.values().map(|provider| &provider.forbidden);
        refusals.find(|(callers, _)| callers.len() >= items).map(|(_, cause)| cause.as_str())
    }

    /// The first route that has not failed for too long, or that is due a probe. So work returns
    /// to a model with the first probe that it answers.
    pub(super) fn choose(&self, routes: &[Route], now: Instant, backlog: &mut Backlog) -> usize {
        let is_passed_over = |route: &&Route| {
            let Some((throttle, (limit, _))) = self.failing(route) else { return false };
            let Err(blocked) = throttle.check(now) else { return false };
            backlog.wait(if limit > now { Blocked::Until(limit) } else { blocked });
            limit <= now
        };
        routes.iter().take_while(is_passed_over).count()
    }

    fn failing(&self, route: &Route) -> Option<(&Throttle, (Instant, &str))> {
        let (patience, provider) = (route.patience?, self.providers.get(route.model.provider())?);
        let throttle = provider.throttles.get(&Some(key_of(route)))?;
        Some((throttle, throttle.failing(patience)?))
    }

    /// For the last of `routes`. `None` if the request has to wait.
    pub(super) fn acquire(
        &mut self,
        routes: &[Route],
        (caller, input_tokens): (Caller, u64),
        now: Instant,
        backlog: &mut Backlog,
    ) -> Option<RoutePermit> {
        let providers = routes.iter().filter_map(|it| self.providers.get(it.model.provider()));
        let has_worked = providers.flat_map(|it| it.throttles.values()).any(Throttle::has_answered);
        let route = routes.last()?;
        let ProviderState { provider, limits, throttles, .. } =
            self.providers.get_mut(route.model.provider())?;
        let has_fallback = route.patience.is_some();
        let has_own_throttle = has_fallback || route.service_tier != ServiceTier::Standard;
        let throttle = throttles
            .entry(has_own_throttle.then(|| key_of(route)))
            .or_insert_with(|| Throttle::new(provider, route.service_tier, self.rng.fork()));
        if has_worked {
            throttle.skip_first_contact();
        }
        if let Err(blocked) = throttle.check(now) {
            backlog.throttled.push(key_of(route));
            backlog.wait(blocked);
            return None;
        }
        if let Err(blocked) = limits.acquire(input_tokens, now) {
            backlog.full_providers.push(provider.name.clone());
            backlog.wait(blocked);
            return None;
        }
        let permit = throttle.acquire(caller, route.patience);
        Some(RoutePermit { route: key_of(route), has_own_throttle, has_fallback, permit })
    }

    /// Tells the user, once for each outage, that work goes from the routes `passed` to `taken`.
    pub(super) fn announce(&mut self, journal: &mut Journal, passed: &[Route], taken: &Route) {
        for route in passed {
            let cause = self.failing(route).map_or("", |(_, (_, cause))| cause).to_owned();
            let provider = self.providers.get_mut(route.model.provider());
            if provider.is_some_and(|provider| provider.replaced.insert(key_of(route))) {
                let ((model, service_tier), (fallback, fallback_tier)) =
                    (key_of(route), key_of(taken));
                journal.emit(RunEvent::FallbackStarted {
                    model,
                    service_tier,
                    fallback,
                    fallback_tier,
                    cause,
                });
            }
        }
    }

    /// Returns the permit with the result. `Ok` says whether the route is down, and `Err` why no
    /// more can be sent.
    pub(super) fn release(
        &mut self,
        journal: &mut Journal,
        now: Instant,
        (caller, permit): (Caller, RoutePermit),
        (health, output_tokens): (&ProviderHealth, u64),
    ) -> Result<bool, String> {
        let RoutePermit { route, has_own_throttle, has_fallback, permit } = permit;
        let provider = route.0.provider().to_owned();
        let Some(state) = self.providers.get_mut(&provider) else { return Ok(false) };
        state.limits.release(output_tokens);
        match health {
            ProviderHealth::Answered => {
                state.forbidden.0.clear();
                if let Some((model, service_tier)) = state.replaced.take(&route) {
                    journal.emit(RunEvent::FallbackEnded { model, service_tier });
                }
            }
            ProviderHealth::Forbidden { cause } => {
                state.forbidden.0.insert(caller);
                state.forbidden.1.clone_from(cause);
            }
            _ => {}
        }
        let Some(throttle) = state.throttles.get_mut(&has_own_throttle.then_some(route)) else {
            return Ok(false);
        };
        match throttle.release(permit, health, now) {
            Some(Transition::GaveUp { cause }) => return Err(cause),
            _ if has_fallback => {}
            Some(Transition::Paused { cause }) => {
                journal.emit(RunEvent::ProviderPaused { provider, cause })
            }
            Some(Transition::Resumed) => journal.emit(RunEvent::ProviderResumed { provider }),
            None => {}
        }
        Ok(throttle.is_down())
    }
}

fn key_of(route: &Route) -> RouteKey {
    (route.model.clone(), route.service_tier)
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use orch_agents::provider::Api;
    use orch_agents::usage::CostBound;

    use super::*;

    #[test]
    #[expect(clippy::disallowed_methods, reason = "for the origin of the clock")]
    fn a_fallback_is_waited_for_as_long_as_the_model_that_has_answered() {
        let (mut routes, now) = (Routes::new(fastrand::Rng::with_seed(0)), Instant::now());
        let bound = CostBound { input_bound: 1, output_limit: 1, output_floor: 1, ceiling: None };
        let both = [("a", Some(Duration::ZERO)), ("b", None)].map(|(name, patience)| {
            routes.add_provider(&Arc::new(Provider::custom(name, Api::OpenaiChat, "")), now);
            let model = format!("{name}/m").parse().unwrap();
            Route { model, service_tier: ServiceTier::Standard, bound, patience }
        });
        let mut send = |route: usize, seconds, health: &ProviderHealth| {
            let now = now + Duration::from_secs(seconds);
            let taken =
                routes.acquire(&both[..=route], (Caller(1), 1), now, &mut Backlog::default());
            let throttles =
                &mut routes.providers.get_mut(both[route].model.provider()).unwrap().throttles;
            throttles.values_mut().next().unwrap().release(taken.unwrap().permit, health, now)
        };
        send(0, 0, &ProviderHealth::Answered);
        let down = ProviderHealth::Unavailable { cause: String::new(), retry_after: None };
        let gives_up =
            |seconds: &u64| matches!(send(1, *seconds, &down), Some(Transition::GaveUp { .. }));
        assert_eq!((0..100).map(|minutes| minutes * 60).find(gives_up), Some(3_600));
    }
}
