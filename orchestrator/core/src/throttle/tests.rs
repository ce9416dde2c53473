#![expect(clippy::disallowed_methods, reason = "an `Instant` has no other source")]

use orch_agents::provider::Api;
use std::num::NonZeroU32;

use super::*;

const SECOND: Duration = Duration::from_secs(1);

fn provider() -> Provider {
    Provider::custom("mock", Api::OpenaiChat, "http://127.0.0.1:1/v1")
}

fn throttle() -> Throttle {
    Throttle::new(&provider(), ServiceTier::Standard, fastrand::Rng::with_seed(1))
}

/// As many permits as it gives, up to `wanted`.
fn permits(throttle: &mut Throttle, wanted: u64, now: Instant) -> Vec<Permit> {
    let permit = |caller| throttle.check(now).ok().map(|()| throttle.acquire(Caller(caller), None));
    (0..wanted).map_while(permit).collect()
}

fn unavailable() -> ProviderHealth {
    ProviderHealth::Unavailable { cause: "503".into(), retry_after: None }
}

#[test]
fn stated_limits_are_shared_by_all_callers() {
    let count = |provider| {
        let now = Instant::now();
        let mut limits = RateLimits::new(&provider, now);
        (0..50).take_while(|_| limits.acquire(100, now).is_ok()).count()
    };
    assert_eq!(count(Provider { max_concurrent: NonZeroU32::new(3), ..provider() }), 3);
    assert_eq!(count(Provider { requests_per_minute: NonZeroU32::new(2), ..provider() }), 1);
    assert_eq!(count(Provider { tokens_per_minute: NonZeroU32::new(420), ..provider() }), 4);
}

#[test]
fn refusals_shrink_the_window_to_what_was_accepted_and_pause_everyone() {
    let (mut throttle, now) = (throttle(), Instant::now());
    let mut accepted = permits(&mut throttle, 32, now);
    for refused in accepted.split_off(4) {
        throttle.release(
            refused,
            &ProviderHealth::RateLimited { cause: "429".into(), retry_after: Some(SECOND) },
            now,
        );
    }
    assert_eq!(throttle.check(now).err(), Some(Blocked::Until(now + SECOND)));
    assert!(permits(&mut throttle, 32, now + SECOND).is_empty());
    throttle.release(accepted.remove(0), &ProviderHealth::Abandoned, now);
    assert_eq!(permits(&mut throttle, 32, now + SECOND).len(), 1);
}

#[test]
fn an_outage_of_half_an_hour_is_probed_sparingly_and_survived() {
    let (mut throttle, start) = (throttle(), Instant::now());
    let mut first = permits(&mut throttle, 9, start);
    throttle.release(first.remove(0), &ProviderHealth::Answered, start);
    let fail = |permit| throttle.release(permit, &unavailable(), start);
    let news: Vec<_> = first.into_iter().filter_map(fail).collect();
    assert_eq!(news, [Transition::Paused { cause: "503".into() }]);

    let mut probes = 0;
    for now in (1..1800).map(|seconds| start + SECOND * seconds) {
        for permit in permits(&mut throttle, 8, now) {
            assert_eq!(throttle.release(permit, &unavailable(), now), None);
            probes += 1;
        }
    }
    assert!((30..55).contains(&probes), "{probes} probes");

    let later = start + SECOND * 1900;
    let probe = permits(&mut throttle, 8, later).remove(0);
    assert_eq!(
        throttle.release(probe, &ProviderHealth::Answered, later),
        Some(Transition::Resumed)
    );
    assert_eq!(permits(&mut throttle, 8, later).len(), 2);
}

#[test]
fn a_provider_that_never_answered_gets_a_minute() {
    let (mut throttle, start) = (throttle(), Instant::now());
    let gave_up = (0..200).find(|seconds| {
        let now = start + SECOND * *seconds;
        let permit = permits(&mut throttle, 1, now).pop();
        let news = permit.and_then(|permit| throttle.release(permit, &unavailable(), now));
        matches!(news, Some(Transition::GaveUp { .. }))
    });
    assert_eq!(gave_up, Some(60));
}

#[test]
fn with_a_fallback_a_night_of_outage_is_probed_rarely_and_never_given_up() {
    let (mut throttle, start, patience) = (throttle(), Instant::now(), SECOND * 30);
    let mut probes = 0;
    for now in (0..8 * 3600).map(|seconds| start + SECOND * seconds) {
        if throttle.check(now).is_ok() {
            let permit = throttle.acquire(Caller(0), Some(patience));
            let news = throttle.release(permit, &unavailable(), now);
            assert!(!matches!(news, Some(Transition::GaveUp { .. })));
            probes += 1;
        }
    }
    assert!((96..130).contains(&probes), "{probes} probes");
    assert_eq!(throttle.failing(patience), Some((start, "503")));
}
