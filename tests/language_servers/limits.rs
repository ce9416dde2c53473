//! Tiers, `paths`, rules, masks and the sandbox hold for language servers too.

use super::*;

#[test]
fn only_a_session_that_may_run_commands_has_a_server() {
    for (task, has_one) in [
        ("tier: execute", true),
        ("tier: read-write", false),
        ("permissions: {deny: Bash}", false),
        ("agent: editor", false),
    ] {
        let project = python_project();
        let server = project.serve(steps([break_caller(), done()]));
        let top =
            "lsp: {pyright: {command: no-such-server}}\nagents: {editor: {tools: [Edit, Bash]}}";
        project.run(&single(task, top)).exits(0);
        assert_eq!(server.last_request().tools().contains(&"lsp"), has_one, "{task}");
        assert_omits(server.last_request().last_result(), &["pyright"]);
    }
}

#[test]
#[ignore = "needs Pyright"]
fn a_rename_changes_every_file_or_none() {
    for (task, words) in [
        ("paths: shapes.py", "may change only shapes.py"),
        ("permissions: {deny: Edit(main.py)}", "deny rule Edit(main.py)"),
        ("tier: execute", "may not edit"),
    ] {
        let project = python_project();
        let model =
            steps([rename("shapes.py", 1, "area", "surface"), bash("git diff --stat"), done()]);
        let results = project.results(&single(task, &with_server("pyright", "")), model);
        assert_mentions(&results[0], &[words]);
        assert_mentions(&results[1], &["printed nothing"]);
    }
}

#[test]
#[ignore = "needs Pyright"]
fn hidden_files_and_secrets_stay_hidden() {
    let (project, token) = (python_project(), format!("ghp_{}", "made0up".repeat(6)));
    let keys = format!("from shapes import area\nPAIR = ('{token}', area(1, 1))\n");
    project.commit(&[("keys.py", &keys), ("private/plan.py", MAIN)]);
    let model = steps([ask("references", "shapes.py", 1, "area"), break_caller(), done()]);
    let top = with_server("pyright", "");
    let results = project.results(&single("permissions: {deny: Read(private/)}", &top), model);
    assert_mentions(&results[0], &["keys.py:2:PAIR = ('[masked by orch]'", "Left out: 2 places"]);
    assert_mentions(&results[1], &["2 new errors", "keys.py:2", "main.py:3"]);
    assert_omits(&results.concat(), &["private", "made0up"]);

    project.serve(steps([rename("shapes.py", 1, "area", "surface"), done()]));
    let report = project.run(&single("", &top)).report(0);
    assert_eq!(
        project.file_of(&report["t"], "keys.py"),
        keys.trim_end().replace("area", "surface")
    );
}

#[test]
#[ignore = "needs Pyright"]
fn a_mistaken_call_says_what_to_change() {
    let calls = [
        ask("definition", "a.txt", 1, "alpha"),
        ask("definition", "main.py", 2, "area"),
        ask("definition", "main.py", 9, "area"),
        call("lsp", json!({"action": "references", "path": "main.py"})),
        write("twice.py", "def f(x): return x\n"),
        rename("twice.py", 1, "x", "y"),
        rename("main.py", 3, "print", "say"),
    ];
    let model = steps([calls.into_iter().reduce(Reply::and).unwrap(), done()]);
    let results = python_project().results(&single("", &with_server("pyright", "")), model);
    let expected =
        [".py, .pyi", "0 times", "1 to 3", "`line`", "Created", "`occurrence`", "Nothing was"];
    for (result, words) in results.iter().zip(expected) {
        assert_mentions(result, &[words]);
    }
}

#[test]
#[ignore = "needs Pyright"]
fn a_patch_is_checked_in_each_of_its_files() {
    let patch = "*** Begin Patch\n*** Add File: new.py\n+NEW: str = 1\n\
                 *** Update File: main.py\n@@\n+print(unknown)\n*** End Patch";
    let top = with_server("pyright", "") + "agents: {a: {tier: all, edit_format: patch}}";
    let model = steps([call("apply_patch", json!({"input": patch})), done()]);
    let results = python_project().results(&single("agent: a", &top), model);
    assert_mentions(&results[0], &["2 new errors", "main.py:4", "new.py:1"]);
}

#[test]
fn a_server_runs_in_the_sandbox_and_cannot_write_to_the_worktree() {
    let project = python_project();
    project.write("outside/private.txt", "PLUM");
    let script =
        format!("cat {} ~/made main.py >&2; touch new.txt", project.path("outside/private.txt"));
    let server = json!({"command": "bash", "args": ["-c", script], "wait": 100});
    let top =
        format!("workspace: {{setup: echo by-the-setup > ~/made}}\nlsp: {{pyright: {server}}}");
    let results = project.results(&single("", &top), steps([break_caller(), done()]));
    assert_mentions(&results[0], &["by-the-setup", "import area", "cannot touch"]);
    assert_omits(&results[0], &["PLUM"]);
}
