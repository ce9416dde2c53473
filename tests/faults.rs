//! Providers that fail, limit or refuse.

use std::time::Duration;

use crate::support::Status::*;
use crate::support::*;

/// A model that meets `faults` one by one, and then hands in.
fn failing(faults: Vec<Fault>) -> impl FnMut(&Request) -> Reply {
    let mut faults = faults.into_iter();
    move |_| done().costing(500).with(faults.next())
}

/// Meets each fault in a session of its own, so that their backoffs pass side by side.
fn one_each<const N: usize>(faults: [Fault; N]) -> impl FnMut(&Request) -> Reply {
    let mut faults = faults.map(Some);
    move |request| done().costing(500).with(faults[request.job().parse::<usize>().unwrap()].take())
}

#[test]
fn an_error_status_is_retried_and_costs_nothing_on_each_api() {
    for api in Api::ALL {
        let project = Project::new();
        let faults = [Fault::ServerError, Fault::Overloaded, Fault::RateLimited(Duration::ZERO)];
        let server = project.serve_with(Settings::on(api), one_each(faults));
        let report = project.run(&fan_out(3, "agent: explore", "")).report(0);

        assert_eq!(server.requests().len(), 6);
        report.assert_matches_bill(&server);
    }
}

#[test]
fn a_request_that_may_have_been_billed_is_flagged_and_bounded_on_each_api() {
    let faults = [Fault::Cut, Fault::ErrorInStream, Fault::BadGateway, Fault::NoUsage];
    for api in Api::ALL {
        let project = Project::new();
        let server = project.serve_with(Settings::on(api), one_each(faults));
        let report = project.run(&fan_out(4, "agent: explore", "")).report(0);

        for (task, fault) in report.tasks.iter().zip(faults) {
            assert!(task.usage.usage_is_incomplete, "{api:?} {fault:?}");
            let retried = fault != Fault::NoUsage;
            assert_eq!(task.usage.requests, 1 + u64::from(retried), "{api:?} {fault:?}");
        }
        report.assert_bounds_bill(&server);
    }
}

#[test]
fn a_stalled_stream_is_given_up_and_retried() {
    let project = Project::new();
    let settings = Settings { provider: "idle_timeout: 1s", ..Settings::default() };
    let server = project.serve_with(settings, failing(vec![Fault::Stall]));
    let report = project.run(&single("", "")).report(0);

    assert!(report.usage.usage_is_incomplete);
    report.assert_bounds_bill(&server);
}

#[test]
fn requests_without_usage_use_up_the_cap() {
    let project = Project::new();
    let server = project.serve(|r| search(r.step()).costing(u64::MAX).with(Fault::NoUsage));
    let report = project.run(&fan_out(4, "agent: explore", "budget: {usd: 0.3}")).report(3);

    report.assert_bounds_bill(&server);
    assert!(report.usage.cost_at_most_ticks.unwrap() <= 3 * USD / 10);
}

#[test]
fn retry_after_is_obeyed() {
    let (project, wait) = (Project::new(), Duration::from_millis(1200));
    let server = project.serve(failing(vec![Fault::RateLimited(wait)]));
    project.run(&single("", "")).exits(0);

    let requests = server.requests();
    assert!(requests[1].arrived - requests[0].arrived >= wait);
}

#[test]
fn a_tasks_timeout_ends_its_wait_for_the_provider_at_no_cost() {
    let project = Project::new();
    let server = project.serve(failing(vec![Fault::RateLimited(Duration::from_secs(1_800))]));
    let report = project.run(&single("agent: explore, timeout: 2s", "")).report(1);

    assert_eq!(report["t"].ending(), (Failed, "timeout"));
    report.assert_matches_bill(&server);
}

#[test]
fn concurrency_adapts_to_429s_and_no_item_is_dropped() {
    let project = Project::new();
    let server = project.serve(|request| match request.in_flight {
        ..4 => done().after(Duration::from_millis(40)),
        _ => done().with(Fault::RateLimited(Duration::from_millis(100))),
    });
    let report = project.run(&fan_out(40, "agent: explore", "concurrency: 32")).report(0);

    let refused = server.requests().len() - 40;
    assert!(refused <= 80, "a storm of {refused} refusals");
    report.assert_matches_bill(&server);
}

#[test]
fn max_concurrent_is_shared_by_all_sessions() {
    let project = Project::new();
    let settings = Settings { provider: "max_concurrent: 2", ..Settings::default() };
    let server = project.serve_with(settings, steps([done().after(Duration::from_millis(20))]));
    project.run(&fan_out(8, "agent: explore", "")).exits(0);

    assert!(server.requests().iter().all(|request| request.in_flight < 2));
}

#[test]
fn limits_for_a_minute_are_shared_by_all_sessions() {
    type Measure = fn(&Server) -> u64;
    let limits: [(_, _, Measure); 2] = [
        ("requests_per_minute: 2", 2, |server| server.bill().requests),
        ("tokens_per_minute: 4000", 4000, |server| server.bill().prompt()),
    ];
    for (provider, limit, used) in limits {
        let project = Project::new();
        let settings = Settings { provider, caching: false, ..Settings::default() };
        let server = project.serve_with(settings, steps([done()]));
        let report = project.run(&fan_out(8, "agent: explore", "timeout: 1s")).report(1);

        assert!(used(&server) <= limit, "{provider}: {:?}", server.bill());
        assert!(report.having(Failed).is_empty());
    }
}

#[test]
fn an_outage_pauses_the_run_and_fails_no_task() {
    let (project, repaired) = (Project::new(), Latch::default());
    let state = repaired.clone();
    let server =
        project.serve(move |_| done().with((!state.is_open()).then_some(Fault::Overloaded)));
    let flags = ["--events", &project.path("events.jsonl")];
    let saw = |name: &str| project.events().iter().any(|event| event["event"] == name);
    let mut orch = project.start(&fan_out(8, "agent: explore", ""), &flags);
    orch.until("the pause", || saw("provider_paused"));
    repaired.open();

    orch.wait().report(0).assert_matches_bill(&server);
    assert!(saw("provider_resumed"));
}

#[test]
fn a_refusal_stops_the_run_once_with_its_cause_and_resume_finishes_it() {
    for (api, fault, cause) in [
        (Api::Messages, Fault::BadKey, "TEST_KEY"),
        (Api::Chat, Fault::NoCredit, "credit"),
        (Api::Messages, Fault::NoCredit, "credit"),
        (Api::Responses, Fault::UnknownModel, "model"),
    ] {
        let (project, repaired) = (Project::new(), Latch::default());
        let state = repaired.clone();
        let model = move |_: &Request| done().with((!state.is_open()).then_some(fault));
        let server = project.serve_with(Settings::on(api), model);
        let run = project.run(&fan_out(12, "agent: explore", "concurrency: 3"));
        assert_mentions(&run.stderr, &[cause, "orch resume"]);
        let report = run.report(1);

        // After a 401, a session tries the key in the API's other header.
        let most = if fault == Fault::BadKey { 6 } else { 3 };
        assert!(server.requests().len() <= most, "{fault:?}: {}", server.requests().len());
        assert!(report.tasks.iter().all(|task| task.ending().1 == "provider_refused"));
        repaired.open();
        project.resume(&[]).report(0).assert_matches_bill(&server);
    }
}
