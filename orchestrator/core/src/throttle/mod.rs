//! Paces the requests of all sessions to one provider, or to one of its models.
//!
//! It learns unstated limits from 429s, and in an outage lets a single probe through at growing
//! intervals while everyone else waits.

mod limits;

use std::collections::HashSet;
use std::time::{Duration, Instant};

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use orch_agents::price::ServiceTier;
use orch_agents::provider::Provider;
use orch_protocol::link::{Caller, ProviderHealth};

pub(crate) use self::limits::RateLimits;

/// Faults in a row, with no answer between them, that count as an outage.
const OUTAGE_FAULTS: u32 = 3;
/// Jitter adds up to as much again, so a pause lasts at most a minute.
const BACKOFF: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(250))
    .with_max_delay(Duration::from_secs(30))
    .with_jitter()
    .without_max_times();
/// A provider that has never answered is more likely misconfigured than down.
const FIRST_CONTACT_TIMEOUT: Duration = Duration::from_secs(60);
/// A probe may cost money and delay its task, so they are rarer while a fallback does the work.
const LONGEST_PAUSE_WITH_FALLBACK: Duration = Duration::from_secs(300);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Blocked {
    UntilOneSettles,
    Until(Instant),
}

/// The right to have one request in flight.
#[derive(Debug)]
pub(crate) struct Permit {
    caller: Caller,
    /// A failure of a request sent before the last pause does not slow the rate again.
    epoch: u32,
    /// How long failures may last before its request takes another route, if it has one.
    patience: Option<Duration>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Transition {
    Paused {
        cause: String,
    },
    Resumed,
    /// The provider refused permanently, or stayed down too long.
    GaveUp {
        cause: String,
    },
}

/// Faults since the provider last answered.
#[derive(Debug)]
struct FaultStreak {
    since: Instant,
    pauses: ExponentialBackoff,
    faults: u32,
    cause: String,
    /// The callers that failed. Their requests may be the cause, so others probe first.
    suspects: HashSet<Caller>,
}

/// The congestion window, in concurrent requests: doubles up to `threshold`, then grows slowly.
#[derive(Debug)]
struct Window {
    size: usize,
    threshold: usize,
    most: usize,
    answers: usize,
}

impl Window {
    fn grow(&mut self) {
        self.answers += 1;
        if self.size < self.threshold || self.answers >= self.size.saturating_mul(2) {
            self.size = self.size.saturating_add(1).min(self.most);
            self.answers = 0;
        }
    }
}

pub(crate) struct Throttle {
    name: String,
    service_tier: ServiceTier,
    outage_timeout: Duration,
    rng: fastrand::Rng,
    window: Window,
    in_flight: usize,
    epoch: u32,
    paused_until: Option<Instant>,
    streak: Option<FaultStreak>,
    has_answered: bool,
}

impl Throttle {
    pub(crate) fn new(provider: &Provider, service_tier: ServiceTier, rng: fastrand::Rng) -> Self {
        let most = provider.max_concurrent.map_or(usize::MAX, |most| most.get() as usize);
        Self {
            name: provider.name.clone(),
            service_tier,
            outage_timeout: provider.outage_timeout,
            rng,
            window: Window { size: most, threshold: 0, most, answers: 0 },
            in_flight: 0,
            epoch: 0,
            paused_until: None,
            streak: None,
            has_answered: false,
        }
    }

    /// When it will have failed for `patience`, and why. That is at once if a pause ends later.
    pub(crate) fn failing(&self, patience: Duration) -> Option<(Instant, &str)> {
        let FaultStreak { since, cause, .. } = self.streak.as_ref()?;
        let end = since.checked_add(patience)?;
        Some((if self.paused_until >= Some(end) { *since } else { end }, cause))
    }

    pub(crate) fn has_answered(&self) -> bool {
        self.has_answered
    }

    /// Gives an outage the whole `outage_timeout`, since the run has worked before.
    pub(crate) fn skip_first_contact(&mut self) {
        self.has_answered = true;
    }

    pub(crate) fn is_down(&self) -> bool {
        self.streak.as_ref().is_some_and(|streak| streak.faults >= OUTAGE_FAULTS)
    }

    pub(crate) fn suspects(&self, caller: Caller) -> bool {
        self.is_down() && self.streak.as_ref().is_some_and(|it| it.suspects.contains(&caller))
    }

    /// Whether a request may be sent now.
    pub(crate) fn check(&self, now: Instant) -> Result<(), Blocked> {
        if let Some(until) = self.paused_until.filter(|until| *until > now) {
            return Err(Blocked::Until(until));
        }
        if self.in_flight >= if self.is_down() { 1 } else { self.window.size } {
            return Err(Blocked::UntilOneSettles);
        }
        Ok(())
    }

    /// For a request that has passed [`Self::check`].
    pub(crate) fn acquire(&mut self, caller: Caller, patience: Option<Duration>) -> Permit {
        self.in_flight += 1;
        Permit { caller, epoch: self.epoch, patience }
    }

    pub(crate) fn release(
        &mut self,
        permit: Permit,
        health: &ProviderHealth,
        now: Instant,
    ) -> Option<Transition> {
        self.in_flight -= 1;
        let was_down = self.is_down();
        match health {
            ProviderHealth::Abandoned | ProviderHealth::Forbidden { .. } => None,
            ProviderHealth::Refused { cause } => Some(Transition::GaveUp { cause: cause.clone() }),
            ProviderHealth::Answered => {
                (self.streak, self.has_answered) = (None, true);
                self.window.grow();
                was_down.then_some(Transition::Resumed)
            }
            ProviderHealth::RateLimited { cause, retry_after } => {
                self.has_answered = true;
                if permit.epoch == self.epoch {
                    self.window.threshold = self.window.size.min(self.in_flight + 1) / 2;
                }
                // The requests still in flight show how many the provider accepts.
                self.window.size = self.window.size.min(self.in_flight).max(1);
                self.window.answers = 0;
                self.pause(&permit, *retry_after, cause, now)
            }
            ProviderHealth::Unavailable { cause, retry_after } => {
                let streak = self.streak(now, cause);
                streak.faults += 1;
                streak.suspects.insert(permit.caller);
                if !self.is_down() && retry_after.is_none() {
                    return None;
                }
                let has_gone_down = self.is_down() && !was_down;
                if has_gone_down {
                    // Ramp up after an outage, or all waiting requests would be sent at once.
                    (self.window.threshold, self.window.size) = (self.window.size, 1);
                }
                let paused = has_gone_down.then(|| Transition::Paused { cause: cause.clone() });
                self.pause(&permit, *retry_after, cause, now).or(paused)
            }
        }
    }

    fn streak(&mut self, now: Instant, cause: &str) -> &mut FaultStreak {
        let streak = self.streak.get_or_insert_with(|| FaultStreak {
            since: now,
            pauses: BACKOFF.with_jitter_seed(self.rng.u64(..)).build(),
            faults: 0,
            cause: String::new(),
            suspects: HashSet::new(),
        });
        cause.clone_into(&mut streak.cause);
        streak
    }

    fn pause(
        &mut self,
        permit: &Permit,
        retry_after: Option<Duration>,
        cause: &str,
        now: Instant,
    ) -> Option<Transition> {
        let is_current = permit.epoch == self.epoch;
        self.epoch += u32::from(is_current);
        let timeout = match self.has_answered {
            true => self.outage_timeout,
            false => self.outage_timeout.min(FIRST_CONTACT_TIMEOUT),
        };
        let streak = self.streak(now, cause);
        let backoff = is_current.then(|| streak.pauses.next()).flatten().unwrap_or_default();
        let (waited, faults) = (now - streak.since, streak.faults);
        let asked = retry_after.unwrap_or_default();
        if let Some(patience) = permit.patience {
            let rare = (waited.saturating_sub(patience) / 4).min(LONGEST_PAUSE_WITH_FALLBACK);
            let wait = if asked.is_zero() { backoff } else { asked }.max(rare);
            self.paused_until = self.paused_until.max(now.checked_add(wait));
            return None;
        }
        let what = if waited >= timeout {
            format!("has been unavailable for {} s", waited.as_secs())
        } else if asked > self.outage_timeout {
            format!("asks for a wait of {} s", asked.as_secs())
        } else {
            let wait = retry_after.filter(|wait| !wait.is_zero());
            let wait = wait.unwrap_or(backoff.min(timeout - waited));
            self.paused_until = self.paused_until.max(now.checked_add(wait));
            return None;
        };
        let advice = match faults {
            0 if self.service_tier == ServiceTier::Flex => {
                "Set the model's `step_up_after` to use the standard tier when flex has no capacity"
            }
            0 => "Raise the account's rate limits, or lower `concurrency`",
            _ => "Check its `base_url` and its status",
        };
        let (name, cause) = (&self.name, cause.trim_end_matches('.'));
        let cause = format!(
            "provider `{name}` {what}: {cause}. {advice}; `outage_timeout` sets how long orch waits"
        );
        Some(Transition::GaveUp { cause })
    }
}

#[cfg(test)]
mod tests;
