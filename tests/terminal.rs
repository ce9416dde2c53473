//! Jobs on a pseudo-terminal, with real interactive programs. The model's replies are scripted.

use crate::support::*;

fn on_terminal(command: &str) -> Reply {
    call("bash", json!({"command": command, "background": true, "tty": true}))
}

/// Starts `command`. Then, for each step, waits until a result has the text and types the keys.
fn dialogue(
    command: &str,
    steps: &'static [(&str, &str)],
) -> impl FnMut(&Request) -> Reply + Send + 'static {
    let (start, mut steps) = (on_terminal(command), steps.iter().peekable());
    move |request| {
        let Some(&handle) = request.handles().first() else { return start.clone() };
        match steps.next_if(|(awaited, _)| request.last_result().contains(awaited)) {
            Some((_, "")) => done(),
            Some((_, text)) => call("send_input", json!({"handle": handle, "text": text})),
            None => call("read_output", json!({"handle": handle, "screen": true, "wait": 1})),
        }
    }
}

#[test]
#[ignore = "needs Python 3"]
fn pythons_repl_is_used_and_interrupted() {
    let project = Project::new();
    let steps = &[
        (">>>", "6 * 7\n"),
        ("42", "import time; print('a' + 'sleep'); time.sleep(600)\n"),
        ("asleep", "<C-c>"),
        ("KeyboardInterrupt", "open('made.txt', 'w').write('typed') + 100\n"),
        ("105", "\u{4}"),
        ("ended: exit code 0", ""),
    ];
    // A version manager's shim finds no Python under the test's own home folder.
    project.serve(dialogue("PATH=/usr/bin:$PATH python3 -q", steps));
    let report = project.run(&single("", "")).report(0);
    assert_eq!(project.file_of(&report["t"], "made.txt"), "typed");
}

#[test]
#[ignore = "needs vim"]
fn a_full_screen_editor_is_seen_and_driven() {
    let project = Project::new();
    project.commit(&[("list.txt", "first\nsecond\nthird\n")]);
    let steps = &[
        ("first\nsecond\nthird\n~", "<Down>ddGofourth<Esc>"),
        ("first\nthird\nfourth\n~", ":wq<Enter>"),
        ("ended: exit code 0", ""),
    ];
    let server = project.serve(dialogue("vim --clean -n list.txt", steps));
    let report = project.run(&single("", "")).report(0);

    assert_eq!(project.file_of(&report["t"], "list.txt"), "first\nthird\nfourth");
    assert_mentions(
        &server.last_request().text(),
        &["120 columns by 40 rows", "cursor is in row 3"],
    );
}

#[test]
fn a_program_that_asks_where_the_cursor_is_gets_an_answer() {
    let command = r"printf 'ab\e[6n'; IFS=[ read -rsd R _ place; printf '\n\e[7mat-%s\e[0m' $place";
    let results = Project::new().results(&single("", ""), move |request| match request.step() {
        0 => on_terminal(command),
        1 => {
            call("read_output", json!({"handle": request.handles()[0], "screen": true, "wait": 60}))
        }
        _ => done(),
    });
    assert_mentions(&results[1], &["at-1;3", "Highlighted rows: 2.", "exit code 0"]);
}

#[test]
fn a_secret_stays_masked_across_rows_and_past_the_top() {
    const SECRET: &str = "made-up-0123456789-abcdefghij";
    // Each secret starts 10 columns before the end of a row, and the first row scrolls away.
    let command = r#"line() { printf '%110s%s\n' x "$DEPLOY_TOKEN"; }; line; line; seq 36"#;
    let workflow = single(&format!("env: {{DEPLOY_TOKEN: {SECRET}}}"), "");
    let results = Project::new().results(&workflow, move |request| match request.step() {
        0 => on_terminal(command),
        1 => {
            call("read_output", json!({"handle": request.handles()[0], "screen": true, "wait": 60}))
        }
        _ => done(),
    });
    assert_eq!(results[1].matches("[masked by orch]").count(), 3, "{}", results[1]);
    assert_omits(&results.concat(), &["made-up-01", "abcdefghij"]);
}

#[test]
fn mistakes_are_explained_and_rules_hold() {
    let workflow = single("permissions: {deny: ['Bash(rm *)']}", "");
    let project = Project::new();
    let sleep = project.sleep();
    let results = project.results(&workflow, move |request| {
        let send = |job: usize, text: &str| {
            call("send_input", json!({"handle": request.handles()[job], "text": text}))
        };
        match request.step() {
            0 => {
                call("bash", json!({"command": sleep, "background": true})).and(on_terminal("cat"))
            }
            2 => send(0, "a")
                .and(send(1, &"a".repeat(5_000)))
                .and(send(1, "[masked by orch]"))
                .and(on_terminal("bash"))
                .and(on_terminal("bash -i"))
                .and(call("stop_job", json!({"handle": request.handles()[1]})))
                .and(send(1, "late")),
            _ => done(),
        }
    });
    let expected = [
        "`tty: true`",
        "in parts",
        "stands for a secret",
        "Denied",
        "Denied",
        "stopped",
        "Nothing",
    ];
    for (result, words) in results[2..].iter().zip(expected) {
        assert_mentions(result, &[words]);
    }
    assert_eq!((results.len(), project.processes().len()), (9, 0));
}

#[test]
fn a_resumed_session_learns_that_its_terminal_is_gone() {
    let (project, latch) = (Project::new(), Latch::default());
    let held = latch.clone();
    let server = project.serve(move |request| match request.step() {
        0 => on_terminal("cat"),
        1 => call("send_input", json!({"handle": request.handles()[0], "text": "a\n"}))
            .held_by(&held),
        _ => done(),
    });
    let mut orch = project.start(&single("", ""), &[]);
    orch.until("the second request", || server.bill().requests == 2);
    orch.kill();
    latch.open();
    project.resume(&[]).exits(0);

    assert_mentions(&server.last_request().text(), &["jobs are gone", "has no job"]);
    assert_eq!(project.processes(), []);
}

#[test]
fn only_a_session_with_a_shell_is_told_of_terminals() {
    for (task, top, is_told) in [
        ("tier: execute", "", true),
        ("tier: read-write", "", false),
        ("agent: a", "agents: {a: {tier: all, disallowedTools: send_input}}", false),
    ] {
        let project = Project::new();
        let server = project.serve(steps([on_terminal("true"), done()]));
        project.run(&single(task, top)).exits(0);
        let request = server.last_request();
        assert_eq!(request.tools().contains(&"send_input"), is_told, "{task}");
        assert_eq!(request.last_result().contains("Its handle"), is_told, "{task}");
    }
}

#[test]
fn wide_characters_neither_unmask_a_wrapped_secret_nor_survive_a_backspace() {
    let mut project = Project::new();
    project.set_env("MY_TOKEN", "madeup_Value_93kd0s8x");
    let command =
        r#"printf '✅ %0105d%s\n' 0 "$MY_TOKEN"; read x; printf %s "$x" > typed; echo over"#;
    let steps = &[("That is the screen", "é<BS>a\n"), ("over", "")];
    let server = project.serve(dialogue(command, steps));
    let report = project.run(&single("", "sandbox: {env: [MY_TOKEN]}")).report(0);

    assert_omits(&server.last_request().results().concat(), &["madeup", "93kd0s8x"]);
    assert_eq!(project.file_of(&report["t"], "typed"), "a");
}
