//! Other models answer while the first is down, if the workflow lists them.

use std::time::Duration;

use crate::clouds::server::{Cloud, ISSUED};
use crate::engines::Engine;
use crate::support::*;

const FALLBACK: &str = "models: {test/small: {fallback: test/large, fallback_after: 1s}}";

#[test]
fn work_goes_to_the_fallback_and_returns_when_the_first_model_does() {
    let project = Project::new();
    let mut answered_by_large = 0;
    let server = project.serve(move |request| match request.model.as_str() {
        "small" if answered_by_large < 3 => done().with(Fault::Overloaded),
        "small" => done(),
        _ => {
            answered_by_large += 1;
            search(request.step()).thinking("Once more.").after(Duration::from_millis(100))
        }
    });
    let finished = project.run_with(
        &single("agent: explore, max_turns: 500", FALLBACK),
        &["--events", "../events.jsonl"],
    );
    assert_mentions(
        &finished.stderr,
        &[
            "`test/small` keeps failing, so its work goes to `test/large`",
            "Overloaded",
            "work returns",
        ],
    );
    let report = finished.report(0);

    report.assert_matches_bill(&server);
    assert_eq!(report.usage.by_model["test/small"].requests, 1);
    assert!(report.usage.by_model["test/large"].requests >= 3);
    let events = project.events();
    let names =
        events.iter().filter_map(|it| it["event"].as_str()).filter(|it| it.starts_with("fallback"));
    assert_eq!(names.collect::<Vec<_>>(), ["fallback_started", "fallback_ended"]);
    assert_mentions(&project.orch(&["show", "t"]).stdout, &["turn 1, by test/large"]);
}

#[test]
fn a_long_rate_limit_falls_back_at_once_and_the_result_is_not_cached() {
    let project = Project::new();
    let server = project.serve(|request| {
        done().with(
            (request.model == "small").then_some(Fault::RateLimited(Duration::from_secs(7200))),
        )
    });
    let workflow =
        single("agent: explore, cache: true", "models: {test/small: {fallback: test/large}}");
    for _ in 0..2 {
        assert_eq!(project.run(&workflow).report(0).usage.by_model["test/large"].requests, 1);
    }
    assert_eq!(server.requests().len(), 4);
}

#[test]
fn nothing_falls_back_unasked_or_for_a_fault_that_needs_a_person() {
    for (top, fault) in [
        ("providers: {test: {outage_timeout: 1s}}", Fault::Overloaded),
        (FALLBACK, Fault::BadKey),
        (FALLBACK, Fault::NoCredit),
    ] {
        let project = Project::new();
        let server = project.serve(move |_| done().with(fault));
        project.run(&single("agent: explore", top)).exits(1);
        assert!(server.requests().iter().all(|request| request.model == "small"));
    }
}

#[test]
fn a_fallback_that_cannot_hold_the_conversation_is_passed_over() {
    let project = Project::new();
    let server = project
        .serve(|request| done().with((request.model == "small").then_some(Fault::Overloaded)));
    let top = "models:
  test/small: {fallback: [test/tiny, test/large], fallback_after: 1s}
  test/tiny: {context_window: 1000, price: {input: 1, output: 1}}";
    project.run(&single("agent: explore", top)).exits(0);
    assert!(server.requests().iter().all(|request| request.model != "tiny"));
}

#[test]
fn mistakes_are_found_at_load() {
    let project = Project::new();
    project.serve(steps([done()]));
    for (entry, words) in [
        ("fallback: test/unpriced", "`test/unpriced` has no known price"),
        ("fallback: tset/large", "unknown provider `tset`"),
        ("fallback: [test/large, test/small]", "has been tried by then"),
        ("fallback: openai/gpt-6.1-sol", "OPENAI_API_KEY is not set"),
        ("service_tier: flex", "has no flex tier"),
        ("step_up_after: 5m", "only to the flex tier"),
    ] {
        let top = format!("budget: {{usd: 1}}\nmodels: {{test/small: {{{entry}}}}}");
        assert_mentions(&project.run(&single("agent: explore", &top)).exits(2).stderr, &[words]);
    }
}

#[test]
#[ignore = "needs python3"]
fn an_engine_falls_back_through_the_proxy() {
    let (project, server) =
        Engine::Stub.project(|request| match (request.model.as_str(), request.step()) {
            ("small", _) => done().with(Fault::Overloaded),
            (_, 0) => bash("echo new > a.txt"),
            _ => say("Done."),
        });
    let report = project.run(&single("", &Engine::Stub.top(FALLBACK))).report(0);
    report.assert_matches_bill(&server);
    assert_eq!(project.file_of(&report["t"], "a.txt"), "new");
}

/// Each seed has two models that fail in spells, a key that keeps expiring, and a short budget.
#[test]
fn outages_expiring_keys_and_fallbacks_never_pass_the_cap() {
    for seed in seeds(4) {
        let (project, mut rng) = (Project::new(), fastrand::Rng::with_seed(seed));
        let (api, cap) = (Api::ALL[rng.usize(..3)], rng.u64(USD / 20..USD / 2));
        let rotation =
            std::sync::Arc::new(std::sync::OnceLock::<Box<dyn Fn() + Send + Sync>>::new());
        let (rotate, mut count, mut spells) = (rotation.clone(), 0, [0, 0]);
        let server = project.serve_with(Settings::on(api), move |request| {
            count += 1;
            if count % 8 == 0 {
                rotate.get().unwrap()();
            }
            let is_first = request.model == "small";
            let left = &mut spells[usize::from(is_first)];
            if *left == 0 && rng.u8(..if is_first { 4 } else { 16 }) == 0 {
                *left = rng.u32(1..if is_first { 12 } else { 4 });
            }
            let faults = [
                Fault::Overloaded,
                Fault::BadGateway,
                Fault::Cut,
                Fault::RateLimited(Duration::from_millis(400)),
            ];
            let fault = (*left > 0).then(|| faults[rng.usize(..faults.len())]);
            *left = left.saturating_sub(1);
            steps([search(0), search(1), done()])(request).costing(rng.u64(..1500)).with(fault)
        });
        let cloud = Cloud::before(&server, api);
        let (state, file) = (cloud.shared_state(), project.path("outside/key"));
        rotation.get_or_init(|| {
            Box::new(move || {
                let mut state = state.lock().unwrap();
                let last = state.valid.pop();
                state.valid = Vec::from_iter(last);
                std::fs::write(format!("{file}.new"), state.issue()).unwrap();
                std::fs::rename(format!("{file}.new"), &file).unwrap();
            })
        })();
        project.reach(&server, &format!("{}/v1", cloud.http.url()));
        let top = format!(
            "budget: {{usd: {}}}\nproviders: {{test: {{api_key_command: cat ../outside/key}}}}\n{}",
            dollars(cap),
            FALLBACK.replace("1s", "200ms")
        );
        let finished = project.run_with(&fan_out(12, "agent: explore", &top), &["-j", "3"]);
        println!("seed {seed}:\n{}", finished.stderr);
        assert_omits(&finished.text(), &[ISSUED, "provider_refused"]);
        let code = match finished.json()["status"].as_str().unwrap() {
            "succeeded" => 0,
            "unfunded" => 3,
            _ => 1,
        };
        finished.report(code).assert_bounds_bill(&server);
        assert!(server.bill().ticks() <= cap, "seed {seed}");
    }
}

#[test]
fn failures_that_cost_money_are_not_waited_out() {
    let project = Project::new();
    let server = project.serve(|it| done().with((it.model == "small").then_some(Fault::Cut)));
    let top = "models: {test/small: {fallback: test/large, fallback_after: 1h}}";
    project.run(&single("agent: explore", top)).exits(0);
    assert!(server.requests().len() <= 7);
}

#[test]
fn an_engine_cannot_fall_back_to_a_model_that_would_reject_its_requests() {
    let project = Project::new();
    let workflow = project.workflow(&single(
        "engine: claude-code, model: anthropic/claude-sonnet-5-5",
        "models: {anthropic/claude-sonnet-5-5: {fallback: anthropic/claude-haiku-4-5}}",
    ));
    assert_mentions(&project.orch(&["validate", &workflow]).exits(2).stderr, &["for reasoning"]);
}
