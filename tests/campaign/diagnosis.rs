//! Learning early, and seeing why.

use super::*;

#[test]
fn a_merges_verify_is_tried_on_the_start_while_the_first_items_run() {
    for (verify, words, exit) in [
        ("echo red; false", "already fails on the starting commit", 1),
        ("no-such-tool", "could merge nothing", 1),
    ] {
        let (project, latch) = (with_files("abc"), Latch::default());
        let gate = latch.clone();
        let server = project.serve(move |request| migrating(request).held_by(&gate));
        let running = project.start(&migration("", &format!("verify: '{verify}'")), &["-j", "1"]);
        wait_until("the start has been tried", || running.stderr().contains(words));
        latch.open();
        running.wait().exits(exit);
        assert_eq!(server.requests().len() <= 1, verify == "no-such-tool");

        project.workflow(&migration("", "verify: 'true'"));
        retry(&project, &[]).exits(0);
        assert_eq!(server.requests().len(), 6);
    }
}

#[test]
fn the_agent_knows_its_checks_and_cannot_write_outside_its_paths() {
    let project = Project::new();
    project.commit(&[(".gitignore", "*.log\n")]);
    let server = project.serve(steps([
        write("b.txt", "").and(write("notes.log", "")),
        done(),
        done(),
        write("a.txt", "it's\n"),
        done(),
    ]));
    let workflow = single(
        "paths: [a.txt], verify: 'grep ${{ inputs.word }} a.txt'",
        "inputs: {word: {default: it's}}",
    );
    project.run(&workflow).exits(0);
    let brief =
        ["only these paths: a.txt", r"must pass: grep 'it'\''s' a.txt", "3 attempts in all"];
    assert_mentions(&server.requests()[0].text(), &brief);
    let last = server.last_request();
    assert_mentions(
        &last.results().join("\n"),
        &["`b.txt` was not changed", "Git ignores `notes.log`"],
    );
    assert_mentions(&last.text(), &["Attempts left: 2."]);
    assert_omits(&last.text(), &["Accepted", "_orch"]);
}

#[test]
fn a_blocked_agent_is_not_asked_again() {
    let project = Project::new();
    let server =
        project.serve(|_| call("submit_result", json!({"summary": "No.", "blocked": true})));
    project
        .run(&single("verify: 'true', model: [test/small, test/small, test/large]", ""))
        .exits(1);
    assert_eq!(
        Vec::from_iter(server.requests().iter().map(|it| it.model.clone())),
        ["small", "large"]
    );
}

#[test]
fn failures_are_grouped_with_the_lines_that_name_them_and_the_users_command() {
    let project = with_files("abcd");
    let script = "seq 9000; if [ $FILE = src/d.txt ]; then echo 'TypeError: no'; else echo \"error: $FILE:$RANDOM is old\"; fi; seq 50; exit 1";
    project.commit(&[("check.sh", script)]);
    project.serve(migrating);
    let inputs =
        ["instruction=Do it.", "glob=src/*", "verify=sh check.sh \"$FILE\"", "setup=echo 'set up'"]
            .map(|it| format!("-i{it}"));
    let flags = ["run", "refactor", "--html", "../r.html", "--events", "../events.jsonl"];
    let finished =
        project.orch(&[&flags[..], &inputs.each_ref().map(String::as_str)].concat()).exits(1);

    let words = [
        "3 items failed like edit[src/a.txt]",
        "error: src/a.txt",
        "edit[src/d.txt] failed",
        "`sh check.sh \"$FILE\"`",
        "--log",
        "orch retry",
    ];
    assert_mentions(&finished.stdout, &words);
    assert_mentions(&finished.stderr, &["running setup: ", "verifying: edit[src/a.txt]"]);
    assert_omits(
        &(finished.text() + &project.orch(&["show", "edit[src/a.txt]"]).stdout),
        &["_orch", "pipefail"],
    );
    assert_eq!(
        project.orch(&["show", "edit[src/a.txt]", "--log"]).exits(0).stdout.lines().count(),
        9051
    );
    assert_mentions(&project.read("r.html"), &[r#""count":3"#, r#"["verify","#]);
    assert!(
        project.events().iter().any(|it| it["event"] == "task_phase" && it["phase"] == "setup")
    );
}

#[test]
fn a_wait_for_budget_is_shown() {
    let project = with_files("ab");
    project.serve(migrating);
    let said = project.run_with(&migration("", ""), &["--budget-usd", "0.3"]).exits(0).stderr;
    assert_mentions(&said, &["waiting for budget: t[src/b.txt]"]);
}
