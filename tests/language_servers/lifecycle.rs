//! When servers start and stop, and what happens if one is slow, missing or broken.

use super::*;

/// Pyright, started once `script` has run. `$0` is a folder outside the sandbox that it may write.
fn pyright_after(project: &Project, script: &str, keys: &str) -> String {
    let (script, folder) =
        (format!("{script}; exec pyright-langserver --stdio"), project.path("outside"));
    let keys = format!("command: bash, args: {}, {keys}", json!(["-c", script, folder]));
    with_server("pyright", &keys).replace("readable:", &format!("writable: {folder}, readable:"))
}

const COUNT_STARTS: &str = "echo started >> $0/starts";

fn starts(project: &Project) -> usize {
    project.read("outside/starts").lines().count()
}

#[test]
#[ignore = "needs Pyright"]
fn one_server_serves_the_tasks_of_a_slot_and_sees_each_ones_files() {
    let project = python_project();
    let server = project.serve(|request| match request.step() {
        0 => bash(&format!("cp main.py user{}.py", request.job())),
        1 => break_caller(),
        _ => done(),
    });
    let top = pyright_after(&project, COUNT_STARTS, "");
    project.run(&fan_out(3, "concurrency: 1, verify: 'true'", &top)).exits(0);

    for job in ["0", "1", "2"] {
        let request = server.requests_of(job).pop().unwrap();
        assert_mentions(request.last_result(), &["2 new errors", &format!("user{job}.py:3")]);
    }
    assert_eq!((starts(&project), project.processes().len()), (1, 0));
}

#[test]
#[ignore = "needs Pyright"]
fn a_server_is_not_kept_for_another_sandbox_or_for_none() {
    for (first, second) in [("env: {A: 1}", "env: {A: 2}"), ("sandbox: false", "sandbox: false")] {
        let project = python_project();
        let server = project.serve(steps([break_caller(), done()]));
        let top = pyright_after(&project, COUNT_STARTS, "max_running: 1");
        let tasks = format!("{{a: {{prompt: A, {first}}}, b: {{prompt: B, {second}}}}}");
        project.run(&format!("{top}concurrency: 1\ntasks: {tasks}")).exits(0);

        assert_mentions(server.last_request().last_result(), &["1 new error"]);
        assert_eq!((starts(&project), project.processes().len()), (2, 0));
    }
}

#[test]
#[ignore = "needs Pyright"]
fn no_more_run_than_max_running() {
    let (project, latch) = (python_project(), Latch::default());
    let held = latch.clone();
    let server = project.serve(move |request| match request.step() {
        0 => break_caller(),
        _ => done().held_by(&held),
    });
    let mut orch = project
        .start(&fan_out(2, "", &pyright_after(&project, COUNT_STARTS, "max_running: 1")), &[]);
    orch.until("both edits", || server.bill().requests == 4);
    latch.open();
    let finished = orch.wait().exits(0);

    let results = ["0", "1"].map(|job| server.requests_of(job)[1].last_result().to_owned());
    assert_mentions(&results.concat(), &["1 new error", "in use by other tasks"]);
    assert_mentions(&finished.text(), &["raise its `max_running`"]);
    assert_eq!(starts(&project), 1);
}

#[test]
#[ignore = "needs Pyright"]
fn errors_from_a_slow_server_come_as_a_reminder_about_the_latest_files() {
    let project = python_project();
    let server = project.serve(|request| match request.step() {
        0 => write("main.py", &format!("{MAIN}print(soon_fixed)\n")),
        1 => write("main.py", MAIN).and(break_caller()),
        3 => write("go.txt", ""),
        _ if request.text().contains("1 new error") => done(),
        step => bash(&format!("sleep 1 # {step}")),
    });
    let gate = "until [ -e go.txt ]; do sleep 0.1; done";
    project.run(&single("", &pyright_after(&project, gate, "wait: 1s, timeout: 100s"))).exits(0);

    let request = server.last_request();
    assert_mentions(request.results()[0], &["still checking"]);
    assert_mentions(&request.text(), &["main.py:3:"]);
    assert_omits(&request.results().concat(), &["main.py:3:"]);
    assert_omits(&request.text(), &["soon_fixed"]);
}

#[test]
#[ignore = "needs Pyright"]
fn a_resumed_session_gets_a_new_server_that_knows_its_edits() {
    let (project, latch) = (python_project(), Latch::default());
    let renaming = rename("shapes.py", 1, "area", "surface");
    let server = project.serve(steps([renaming, break_caller().held_by(&latch), done()]));
    let mut orch = project.start(&single("", &with_server("pyright", "")), &[]);
    orch.until("the second request", || server.bill().requests == 2);
    orch.kill();
    wait_until("the server's end", || project.processes().is_empty());
    latch.open();
    project.resume(&[]).exits(0);
    assert_mentions(server.last_request().last_result(), &["1 new error", "main.py:3", "surface"]);
}

#[test]
fn a_server_that_fails_is_reported_once_and_edits_go_on() {
    for (server, words) in [
        ("command: no-such-server", "Install it on PATH"),
        ("command: bash, args: [-c, 'echo broken >&2; exit 3']", "exit code 3"),
        ("command: bash, args: [-c, 'echo Usage: serve --stdio; cat']", "printed `Usage"),
    ] {
        let project = python_project();
        let model = project.serve(steps([
            break_caller(),
            write("new.py", ""),
            ask("definition", "main.py", 3, "area"),
            done(),
        ]));
        let top = format!("lsp: {{pyright: {{wait: 100s, {server}}}}}");
        let finished = project.run(&single("", &top)).exits(0);

        let request = model.last_request();
        assert_mentions(request.results()[0], &["Edited", "not checked", words]);
        assert_omits(request.results()[1], &["pyright"]);
        assert_mentions(request.results()[2], &[words]);
        assert_mentions(&finished.text(), &["the language server `pyright`", words]);
    }
}

#[test]
fn a_server_that_never_answers_holds_nothing_up() {
    let project = python_project();
    let server =
        json!({"command": "bash", "args": ["-c", project.sleep()], "wait": 1, "timeout": 3});
    let model = steps([break_caller(), ask("definition", "main.py", 3, "area"), done()]);
    let results = project.results(&single("", &format!("lsp: {{pyright: {server}}}")), model);
    assert_mentions(&results[0], &["still checking"]);
    assert_mentions(&results[1], &["no answer in 3 s"]);
    assert_eq!(project.processes(), []);
}
