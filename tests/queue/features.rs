//! Workflows run on workers unchanged.

use super::fleet::*;
use crate::language_servers::{break_caller, python_project, with_server};
use crate::support::*;
use crate::telemetry::Collector;

#[test]
#[ignore = "needs nats-server"]
fn a_lead_and_its_children_share_a_single_slot() {
    let project = Project::new();
    let spawn = json!({"agent": "general-purpose", "prompt": "Job=child"});
    let lead = steps([
        write("lead.txt", "from the lead"),
        call("spawn_agent", spawn),
        call("apply_agent", json!({"id": "t/1"})),
        done(),
    ]);
    let child = steps([bash("cp lead.txt child.txt"), done()]);
    let server = project.serve(move |it| if it.job() == "t" { lead(it) } else { child(it) });
    let nats = Nats::start(&project);
    let _worker = nats.worker("one", 1);
    let report = nats.run(&single("delegates: [general-purpose]", ""), &[]).wait().report(0);
    assert_eq!(project.file_of(&report["t"], "child.txt"), "from the lead");
    report.assert_matches_bill(&server);
}

#[test]
#[ignore = "needs nats-server"]
fn commits_cross_between_workers_for_merges_and_what_follows() {
    let project = Project::new();
    project.git(&["tag", "v1"]);
    let nats = Nats::start(&project);
    let _workers = ["one", "two"].map(|name| nats.worker(name, 1));
    let workflow = "
        tasks:
          part: {for_each: [a, b, c, d], run: 'echo ${{ item }} > ${{ item }}.part'}
          all: {merge: part, branch: together, verify: 'test -f a.part'}
          after: {needs: all, run: 'cat *.part | xargs; git describe --tags --abbrev=0'}";
    let report = nats.run(workflow, &[]).wait().report(0);
    assert_eq!(report["after"].summary.as_deref(), Some("a b c d\nv1"));
    assert_eq!(project.git(&["show", "together:d.part"]), "d");
}

#[test]
#[ignore = "needs nats-server"]
fn a_review_of_a_shallow_clone_sees_its_diff() {
    let project = Project::new();
    let cut = project.commit(&[("a.txt", "before\n")]);
    project.write("repo/.git/shallow", cut + "\n");
    project.commit(&[("a.txt", "after\n")]);
    let server = project.serve(steps([call("show_diff", json!({})), done()]));
    let nats = Nats::start(&project);
    let _worker = nats.worker("one", 1);
    let task = "agent: reviewer, for_each: {files: '*.txt', changed_since: HEAD~1}";
    nats.run(&single(task, ""), &[]).wait().report(0);
    assert_mentions(server.last_request().last_result(), &["-before", "+after"]);
}

#[test]
#[ignore = "needs nats-server"]
fn hooks_run_in_a_checkout_of_the_trusted_commit() {
    let project = Project::new();
    project.commit(&[("guard.sh", "echo \"trusted in $HOME\" >&2; exit 2\n")]);
    let server = project.serve(steps([write("guard.sh", "exit 0\n"), bash("true"), done()]));
    let nats = Nats::start(&project);
    let _worker = nats.worker("one", 1);
    let hooks = "hooks: {pre_tool_use: [{matcher: bash, run: bash guard.sh}]}";
    assert_eq!(nats.run(&single("", hooks), &[]).wait().report(0)["t"].denials, 1);
    let refusal = format!("trusted in {}", project.path("one"));
    assert_mentions(server.last_request().last_result(), &[&refusal]);
}

#[test]
#[ignore = "needs nats-server"]
fn what_is_larger_than_the_servers_limit_goes_through_the_object_store() {
    let project = Project::new();
    let noise: String = std::iter::repeat_with(fastrand::alphanumeric).take(600_000).collect();
    project.commit(&[("noise.txt", &noise)]);
    let nats = Nats::with(&project, "max_payload: 16384");
    let _worker = nats.worker("one", 1);
    let workflow = "
        tasks:
          make: {run: 'rev noise.txt > back.txt; seq 20000', output: lines}
          use: {needs: make, run: 'rev back.txt | cmp - noise.txt'}";
    let report = nats.run(workflow, &[]).wait().report(0);
    assert_eq!(report["make"].output[19_999], "20000");
    assert!(project.file_of(&report["make"], "back.txt").chars().rev().eq(noise.chars()));
}

#[test]
#[ignore = "needs nats-server"]
fn stored_outputs_and_the_shell_follow_a_session_to_its_next_worker() {
    let project = Project::new();
    let server = project.serve(|request| match (request.step(), sender(request)) {
        (0, _) => bash("mkdir deep; touch deep/x; cd deep; seq 100000"),
        (1, "one") => done().held_by(&Latch::default()),
        (1, _) => {
            call("read_output", json!({"handle": request.handles()[0], "pattern": "^54321$"}))
                .and(bash("pwd"))
        }
        _ => done(),
    });
    let nats = Nats::start(&project);
    let one = nats.worker("one", 1);
    let mut run = nats.run(&single("", ""), &[]);
    run.until("the second request", || server.requests().len() == 2);
    hand_back(one);
    let _two = nats.worker("two", 1);

    run.wait().report(0);
    let last = server.last_request();
    assert_mentions(last.results()[1], &["54321"]);
    assert_mentions(last.results()[2], &["/two/", "/deep"]);
}

#[test]
#[ignore = "needs nats-server"]
fn a_waiting_lead_moves_to_another_worker_and_spawns_nothing_twice() {
    let (project, latch) = (Project::new(), Latch::default());
    let spawn = json!({"agent": "general-purpose", "prompt": "Job=child"});
    let lead =
        steps([call("spawn_agent", spawn), call("apply_agent", json!({"id": "t/1"})), done()]);
    let child = steps([write("child.txt", "made"), done().held_by(&latch)]);
    let server = project.serve(move |it| if it.job() == "t" { lead(it) } else { child(it) });
    let nats = Nats::start(&project);
    let one = nats.worker("one", 1);
    let mut run = nats.run(&single("delegates: [general-purpose]", ""), &[]);
    run.until("the child's second request", || server.requests_of("child").len() == 2);
    one.kill();
    latch.open();
    let _two = nats.worker("two", 1);

    let report = run.wait().report(0);
    assert_eq!(report.tasks.len(), 2);
    assert_eq!(project.file_of(&report["t"], "child.txt"), "made");
    assert_eq!(server.requests_of("t").len(), 3);
    report.assert_bounds_bill(&server);
}

#[test]
#[ignore = "needs nats-server"]
fn a_fork_on_another_worker_has_its_sources_files_and_outputs() {
    let (project, latch) = (Project::new(), Latch::default());
    let held = done().held_by(&latch);
    let server = project.serve(move |request| match request.step() {
        0 => bash("echo made > made.txt; seq 100000"),
        1 => held.clone(),
        2 => call("read_output", json!({"handle": request.handles()[0], "pattern": "^54321$"}))
            .and(read("made.txt")),
        _ => done(),
    });
    let nats = Nats::start(&project);
    let mut one = nats.worker("one", 1);
    let workflow = "tasks: {source: {prompt: Job=source}, fork: {fork: source, prompt: Go on}}";
    let mut run = nats.run(workflow, &[]);
    run.until("the source's last request", || server.requests().len() == 2);
    one.signal(Signal::TERM);
    until_it_says(&mut one, "draining");
    latch.open();
    let _two = nats.worker("two", 1);

    run.wait().report(0).assert_matches_bill(&server);
    let last = server.last_request();
    assert_eq!(sender(&last), "two");
    assert_mentions(last.results()[2], &["54321"]);
    assert_mentions(last.results()[3], &["made"]);
}

#[test]
#[ignore = "needs nats-server"]
fn the_cache_is_shared_with_runs_in_one_process() {
    let project = Project::new();
    let server = project.serve(steps([read("a.txt"), done()]));
    let (nats, workflow) = (Nats::start(&project), single("agent: explore", ""));
    let _worker = nats.worker("one", 1);
    let is_hit = |run: Running| run.wait().exits(0).json()["tasks"][0]["cached"] == true;
    assert!(!is_hit(nats.run(&workflow, &[])));
    project.commit(&[("b.txt", "unread\n")]);
    assert!(is_hit(nats.run(&workflow, &[])) && is_hit(project.start(&workflow, &[])));
    assert_eq!(server.requests().len(), 2);

    project.commit(&[("a.txt", "changed\n")]);
    assert!(!is_hit(nats.run(&workflow, &[])));
}

#[test]
#[ignore = "needs nats-server"]
fn a_conflict_is_resolved_on_a_worker() {
    let project = Project::new();
    let server = project.serve(steps([read("a.txt"), write("a.txt", "both\n"), done()]));
    let nats = Nats::start(&project);
    let _workers = ["one", "two"].map(|name| nats.worker(name, 1));
    let workflow = "
        tasks:
          part: {for_each: [x, y], run: 'echo ${{ item }} > a.txt'}
          all: {merge: part, branch: together, resolve: general-purpose}";
    nats.run(workflow, &[]).wait().report(0).assert_matches_bill(&server);
    assert_eq!(project.git(&["show", "together:a.txt"]), "both");
    project.git(&["fsck", "--strict"]);
}

#[test]
#[ignore = "needs nats-server"]
fn a_worker_has_the_files_of_submodules() {
    let project = crate::submodules::with_submodule();
    let nats = Nats::start(&project);
    let _worker = nats.worker("one", 1);
    let report = nats.run("tasks: {t: {run: cp lib/api.txt copy.txt}}", &[]).wait().report(0);
    assert_eq!(project.file_of(&report["t"], "copy.txt"), "the interface");
}

#[test]
#[ignore = "needs nats-server and Pyright"]
fn a_worker_has_language_servers_the_web_and_terminals() {
    let project = python_project();
    project
        .write("outside/page", r#"{"results": [{"url": "https://docs.test", "title": "PLUM"}]}"#);
    project.write("outside/search?q=plums&format=json", project.read("outside/page"));
    let site = Website::of(project.path("outside"));
    let server = project.serve(steps([
        break_caller(),
        call("web_fetch", json!({"url": site.url() + "/page"})),
        call("web_search", json!({"query": "plums"})),
        call("bash", json!({"command": "test -t 0", "tty": true})),
        done(),
    ]));
    let nats = Nats::start(&project);
    let _worker = nats.worker("one", 1);
    let top = format!("{}web_search: {}", with_server("pyright", ""), site.url());
    let network = format!("sandbox: {{network: ['{}']}}", site.url().replace("http://", ""));
    nats.run(&single(&network, &top), &[]).wait().report(0);

    let expected = ["main.py:3:", r#""title": "PLUM""#, "PLUM\nhttps://docs.test", "send_input"];
    for (result, words) in server.last_request().results().iter().zip(expected) {
        assert_mentions(result, &[words]);
    }
}

#[test]
#[ignore = "needs nats-server"]
fn a_run_on_several_workers_is_one_trace() {
    let mut project = Project::new();
    let collector = Collector::for_project(&mut project);
    project.serve(steps([read("a.txt"), done()]));
    let nats = Nats::start(&project);
    let _workers = ["one", "two"].map(|name| nats.worker(name, 1));
    nats.run(&single("agent: explore, for_each: [a, b, c]", ""), &[]).wait().report(0);

    let run = &collector.spans("invoke_workflow")[0];
    assert_eq!(collector.spans("chat").len(), 6);
    assert_eq!(collector.spans("execute_tool read_file").len(), 3);
    assert!(collector.spans("").iter().all(|span| span.trace_id == run.trace_id));
}

#[test]
#[ignore = "needs nats-server"]
fn a_worker_runs_the_key_command_and_the_key_stays_off_the_queue() {
    let project = Project::new();
    project.serve(steps([done()]));
    project.write("outside/key", KEY);
    let nats = Nats::start(&project);
    let (_worker, traffic) = (nats.worker("one", 1), nats.record());
    let command = format!("touch {}; cat {}", project.path("ran"), project.path("outside/key"));
    let top = format!("providers: {{test: {{api_key_command: '{command}'}}}}");
    nats.run(&single("agent: explore", &top), &[]).wait().report(0);

    assert!(project.has("ran"));
    assert_omits(&traffic.lock().unwrap(), &[KEY]);
}
