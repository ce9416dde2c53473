//! The proxy's rules and the unhappy paths, with a small ACP agent.

use super::Engine::Stub;
use super::STUB;
use crate::support::Status::*;
use crate::support::*;

/// A call that sends the proxy a request of its own, with these further fields.
fn post(path: &str, fields: Value, key: &str) -> Reply {
    let mut body = json!({"model": "small", "stream": true,
                          "messages": [{"role": "user", "content": "Job=side"}]});
    body.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    bash(&format!("/usr/bin/python3 agent.py post {path} '{body}' {key}"))
}

#[test]
#[ignore = "needs python3"]
fn the_proxy_refuses_what_the_cap_cannot_bound_and_meters_side_requests() {
    let chat = "/chat/completions";
    let cases = [
        (post("/embeddings", json!({}), ""), "404"),
        (post(chat, json!({}), KEY), "401"),
        (post(chat, json!({"model": "unpriced"}), ""), "no price for `test/unpriced`"),
        (post(chat, json!({"model": "unlisted"}), ""), "no price for `test/unlisted`"),
        (post(chat, json!({"tools": [{"type": "web_search"}]}), ""), "the tool `web_search`"),
        (post(chat, json!({"n": 4}), ""), "this `n`"),
        (post(chat, json!({"model": "large", "max_tokens": 1_000_000}), ""), "aside"),
    ];
    let calls = cases.iter().map(|it| it.0.clone()).reduce(Reply::and).unwrap();
    let (project, server) = Stub.project(move |request| match (request.job(), request.step()) {
        ("side", _) => say("aside     "),
        (_, 0) => calls.clone(),
        _ => say("Done."),
    });
    let report = project.run(&single("", &Stub.top(""))).report(0);

    for (result, (_, expected)) in server.last_request().results().into_iter().zip(cases) {
        assert_mentions(result, &[expected]);
    }
    assert_eq!(report.usage.by_model["test/large"].requests, 1);
    report.assert_matches_bill(&server);
}

#[test]
#[ignore = "needs python3"]
fn an_agent_that_reports_an_error_as_success_does_not_succeed() {
    let rejection = Fault::Status(400, "invalid_request_error", "No such parameter.");
    for (task, fault, kind, cause) in [
        ("", Some(rejection), "engine", "No such parameter"),
        ("max_turns: 1", None, "max_turns", "all 1 turns"),
        ("", Some(Fault::NoCredit), "provider_refused", "credit"),
    ] {
        let (project, _server) =
            Stub.project(steps([bash("touch kept"), say("Done.").with(fault)]));
        let report = project.run(&single(task, &Stub.top(""))).report(1);
        assert_eq!(report["t"].ending().1, kind);
        assert_mentions(report["t"].message(), &[cause]);
        assert_eq!(report["t"].changed_files, ["kept"]);
    }
}

#[test]
#[ignore = "needs python3"]
fn a_broken_or_cut_off_reply_is_never_the_result() {
    let mut replies = [say("Lost.").with(Fault::Cut), say(&"long ".repeat(2000))].into_iter();
    let (project, server) = Stub.project(move |_| replies.next().unwrap_or(say("Short.")));
    let report = project.run(&single("", &Stub.top(""))).report(0);
    assert_eq!(report["t"].summary.as_deref(), Some("Short."));
    assert_mentions(&server.last_request().text(), &["cut off"]);
    assert_omits(&server.last_request().raw, &["Lost"]);
    report.assert_bounds_bill(&server);
}

#[test]
#[ignore = "needs python3"]
fn a_result_is_corrected_three_times_at_most_and_a_blocked_agent_fails() {
    let task = "output: {type: object, required: [n]}";
    for (reply, kind, requests) in [("{}", "invalid_output", 4), ("BLOCKED: no key", "blocked", 1)]
    {
        let (project, server) = Stub.project(move |_| say(reply));
        assert_eq!(project.run(&single(task, &Stub.top(""))).report(1)["t"].ending().1, kind);
        assert_eq!(server.bill().requests, requests);
    }
}

#[test]
#[ignore = "needs python3"]
fn an_agent_that_cannot_continue_keeps_its_files_and_is_told() {
    let (project, server) = Stub.project(|request| match request.step() {
        0 => bash("echo try >> a.txt"),
        _ => say("Done."),
    });
    let top = Stub.top("").replace("state:", "env: {FORGETFUL: yes}, state:");
    let run = project.run(&single("verify: 'grep -c try a.txt | grep 2'", &top));
    assert_mentions(
        &run.stderr,
        &["t keeps its files but begins a new conversation", "session/load"],
    );
    assert_eq!(project.file_of(&run.report(0)["t"], "a.txt"), "alpha\ntry\ntry");
    assert_mentions(
        &server.last_request().text(),
        &["Job=t", "work on this task has begun", "grep 2"],
    );
}

#[test]
#[ignore = "needs python3"]
fn a_reply_that_the_agent_had_not_stored_is_given_again_for_free() {
    // A command that can act outside the worktree is not run again unasked.
    for (network, requests) in [(false, 2), (true, 3)] {
        let project = Project::new();
        let wait = format!("test -e {} || {}", project.path("outside/go"), project.sleep());
        let replies = steps([bash(&format!("echo once >> log; {wait}")), say("Done.")]);
        let (project, server) = Stub.prepare(project, replies);
        let sandbox =
            format!("sandbox: {{network: {network}, readable: ['{}']}}", project.path("outside"));
        let mut orch = project.start(&single("", &Stub.top(&sandbox)), &[]);
        orch.until("the command", || project.sleepers() == 1);
        orch.kill();
        project.write("outside/go", "");

        let report = project.resume(&[]).report(0);
        assert_eq!(project.file_of(&report["t"], "log"), "once");
        assert_eq!(server.bill().requests, requests);
        report.assert_matches_bill(&server);
    }
}

#[test]
#[ignore = "needs python3"]
fn a_client_that_gives_up_and_asks_again_pays_once() {
    let (answered, project) = (Latch::default(), Project::new());
    let (latch, mark) = (answered.clone(), project.path("outside/sent"));
    let body =
        r#"{"model":"small","stream":true,"messages":[{"role":"user","content":"Job=side"}]}"#;
    let ask = format!("/usr/bin/python3 agent.py post /chat/completions '{body}'");
    let command = format!(
        "{ask} & until test -e {mark}; do sleep 0.01; done; kill $!; wait; {} & {ask}",
        project.sleep() + " >&- 2>&-"
    );
    let (project, server) =
        Stub.prepare(project, move |request| match (request.job(), request.step()) {
            ("side", _) => say("aside     ").held_by(&latch),
            (_, 0) => bash(&command),
            _ => say("Done."),
        });
    let sandbox = format!("sandbox: {{readable: ['{}']}}", project.path("outside"));
    let mut orch = project.start(&single("", &Stub.top(&sandbox)), &[]);
    orch.until("the side request", || server.requests_of("side").len() == 1);
    project.write("outside/sent", "");
    orch.until("its client to go", || project.sleepers() == 1);
    answered.open();

    orch.wait().report(0).assert_matches_bill(&server);
    assert_eq!(server.requests_of("side").len(), 1);
    assert_mentions(server.last_request().last_result(), &["aside"]);
}

#[test]
#[ignore = "needs python3"]
fn cancelling_ends_the_whole_tree_and_commits_its_files() {
    let project = Project::new();
    let command = format!("touch kept; setsid {0} & {0}", project.sleep());
    let (project, _server) = Stub.prepare(project, move |_| bash(&command));
    let mut orch = project.start(&single("", &Stub.top("")), &[]);
    orch.until("both commands", || project.sleepers() == 2);
    orch.signal(Signal::INT);
    let report = orch.wait().report(130);
    assert_eq!((report["t"].status, project.sleepers()), (Cancelled, 0));
    assert_eq!(report["t"].changed_files, ["kept"]);
}

#[test]
#[ignore = "needs python3"]
fn tiers_hold_by_the_sandbox_and_by_what_is_committed() {
    for (tier, may_write, is_kept, is_granted) in [
        ("read-only", false, false, false),
        ("read-write", true, true, false),
        ("execute", true, false, true),
    ] {
        let site = Website::of("/nonexistent");
        let address = site.url().replace("http://", "").replace(':', "/");
        let command = format!("echo new > a.txt; cat a.txt; echo $WORD; echo > /dev/tcp/{address}");
        let (project, server) = Stub.project(steps([bash(&command), say("Done.")]));
        let task = format!("tier: {tier}, env: {{WORD: granted}}, sandbox: {{network: true}}");
        let report = project.run(&single(&task, &Stub.top(""))).report(0);
        let result = server.last_request().last_result().to_owned();
        assert_eq!(result.starts_with("new"), may_write, "{tier}: {result}");
        assert_eq!(result.contains("granted"), is_granted, "{tier}: {result}");
        assert_eq!(result.contains("/dev/tcp"), !is_granted, "{tier}: {result}");
        assert_eq!(report["t"].commit.is_some(), is_kept, "{tier}");
    }
}

#[test]
#[ignore = "needs python3"]
fn a_secret_reaches_neither_the_model_nor_the_store() {
    const SECRET: &str = "made-up-token-93c1f07a5be2";
    let (mut project, server) = Stub.project(steps([bash("echo is $MY_TOKEN"), say("Done.")]));
    project.set_env("MY_TOKEN", SECRET);
    let workflow = single("sandbox: {env: MY_TOKEN}", &Stub.top(""));
    project.run_with(&workflow, &["--html", &project.path("home/page.html")]).exits(0);

    assert!(server.last_request().last_result().starts_with("is "));
    assert_omits(&server.last_request().raw, &[SECRET]);
    assert_mentions(&project.read("home/page.html"), &["stub runs its conversation", "echo is"]);
    for file in project.files_under("home") {
        assert_omits(&String::from_utf8_lossy(&std::fs::read(file).unwrap()), &[SECRET, KEY]);
    }
}

#[test]
#[ignore = "needs python3"]
fn a_ladder_goes_from_one_engine_to_another() {
    for ladder in ["[orch, stub]", "[stub, orch]"] {
        let (project, server) = Stub.project(|request| match request.step() {
            0 if request.text().contains("earlier attempt") => bash("echo right >> a.txt"),
            0 => bash("echo wrong >> a.txt"),
            _ => say("Done."),
        });
        let task = format!("engine: {ladder}, verify: grep right a.txt");
        let report = project.run(&single(&task, STUB)).report(0);
        assert_eq!(project.file_of(&report["t"], "a.txt"), "alpha\nright");
        let is_own = |request: &Request| request.tools().contains(&"submit_result");
        let own: Vec<_> = server.requests().iter().map(|request| is_own(request)).collect();
        assert_eq!(own, [true, true, false, false].map(|it| it == ladder.starts_with("[orch")));
    }
}

#[test]
#[ignore = "needs python3"]
fn an_engine_can_be_a_child_and_resolve_a_conflict() {
    let spawn = |more: Value| {
        let mut arguments = json!({"agent": "helper", "prompt": "Job=child"});
        arguments.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
        call("spawn_agent", arguments)
    };
    let (project, server) = Stub.project(move |request| match (request.job(), request.step()) {
        ("lead", 0) => spawn(json!({})),
        ("lead", 1) => spawn(json!({"resume": "lead/1", "prompt": "And more."})),
        ("child", 0) => bash("true"),
        ("", 0) => bash("echo both > a.txt"),
        _ => say("Done."),
    });
    let workflow = format!(
        "{STUB}
agents: {{helper: {{engine: stub, tier: all}}}}
tasks:
  lead: {{prompt: Job=lead, delegates: helper}}
  edit: {{for_each: [x, y], run: 'echo ${{{{ item }}}} > a.txt'}}
  land: {{merge: edit, branch: all, resolve: helper}}"
    );
    project.run(&workflow).report(0).assert_matches_bill(&server);
    let child = server.requests_of("child").pop().unwrap();
    assert_eq!(
        (child.tools(), child.step(), child.text().contains("And more.")),
        (vec!["bash"], 1, true)
    );
    assert_eq!(server.requests_of("")[0].tools(), ["bash"]);
    assert_eq!(project.git(&["show", "all:a.txt"]), "both");
}

#[test]
fn a_program_that_is_missing_or_speaks_no_acp_is_named() {
    let (project, server) = Stub.project(|_| done());
    let run =
        |acp: &str| project.run(&single("engine: x", &format!("engines: {{x: {{acp: {acp}}}}}")));
    assert_mentions(&run("[no-such-agent]").exits(2).stderr, &["`no-such-agent`", "not found"]);
    for (acp, words) in [
        ("[./no-such-agent]", ["did not start", "./no-such-agent"]),
        ("[bash, -c, 'echo Usage; echo no $((6*7)) >&2; exit 7']", ["exit code 7", "no 42"]),
    ] {
        let report = run(acp).report(1);
        assert_eq!(report["t"].ending(), (Failed, "engine"));
        assert_mentions(report["t"].message(), &words);
    }
    assert!(server.requests().is_empty());
}

#[test]
fn plan_and_doctor_name_the_engines() {
    let (mut project, _server) = Stub.project(|_| done());
    let workflow = project.workflow(&format!(
        "{STUB}\ntasks: {{a: {{prompt: A}}, b: {{prompt: B, engine: [orch, stub]}}}}"
    ));
    let plan = project.orch(&["plan", &workflow, "--json"]).json();
    assert_eq!(
        [0, 1].map(|it| &plan["tasks"][it]["engines"]),
        [&json!([]), &json!(["orch", "stub"])]
    );
    assert_mentions(
        &project.orch(&["plan", &workflow, "--engine", "stub"]).stdout,
        &["(all) in stub"],
    );

    project.write("bin/codex", "#!/bin/sh\necho codex-cli 9.8.7 $TEST_KEY\n");
    project.bash("chmod +x ../bin/codex", &Default::default()).exits(0);
    project.set_env("PATH", &format!("{}:/usr/bin:/bin", project.path("bin")));
    assert_mentions(&project.orch(&["doctor"]).stdout, &["codex: codex-cli 9.8.7, at"]);
}
