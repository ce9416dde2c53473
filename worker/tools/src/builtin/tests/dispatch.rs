use super::*;

fn names(toolbox: &Toolbox) -> Vec<String> {
    toolbox.specs().into_iter().map(|spec| spec.name).collect()
}

#[tokio::test]
async fn the_tier_and_the_agents_list_hold_at_dispatch() {
    let mut fixture = Fixture::new(&[("a", "alpha")]);
    let none = Permissions::default();
    let only = Some(vec![Tool::ReadFile, Tool::WriteFile]);
    fixture.toolbox =
        Toolbox::new(Setup { tier: Tier::ReadOnly, only, ..setup(&fixture.dir, &none) }).unwrap();
    assert_eq!(names(&fixture.toolbox), ["read_file", "read_output"]);
    for tool in [Tool::WriteFile, Tool::Grep, Tool::Bash] {
        let text =
            fixture.refused(Verdict::Malformed, tool, json!({"path": "a", "content": ""})).await;
        assert_has(&text, "Its tools include: read_file, read_output, submit_result.");
    }
    assert_eq!(fixture.call_within("cat", "{}", 1_000).await.verdict, Verdict::Malformed);
    assert_eq!(fixture.text("a"), "alpha");
}

#[tokio::test]
async fn a_group_that_is_denied_whole_is_not_offered() {
    let fixture = Fixture::new(&[]).with_rules(&[], &["Edit"]);
    assert_eq!(names(&fixture.toolbox), ["read_file", "list_dir", "grep", "read_output"]);
    fixture.refused(Verdict::Denied, Tool::WriteFile, json!({"path": "a", "content": ""})).await;
}

#[test]
fn the_schemas_are_small_and_name_only_what_is_offered() {
    use Tool::*;
    let usual = [
        ReadFile, ListDir, Grep, ReadOutput, EditFile, WriteFile, DeleteFile, Bash, StopJob,
        SendInput,
    ];
    let offer = ToolOptions {
        tools: &usual,
        edit_format: EditFormat::Replace,
        servers: &[],
        network: &Network::Closed,
        extensions: "",
    };
    let bytes = serde_json::to_string(&usual.map(|tool| specs::spec(tool, &offer))).unwrap().len();
    assert!(bytes < 3_670, "{bytes} bytes");
    for edit_format in [EditFormat::Replace, EditFormat::Hashline, EditFormat::Patch] {
        for tool in Tool::EVERY {
            let tools = [tool, ReadOutput, if tool == UseTool { SearchTool } else { tool }];
            let description =
                specs::spec(tool, &ToolOptions { tools: &tools, edit_format, ..offer }).description;
            let mut absent = Tool::EVERY.into_iter().filter(|other| !tools.contains(other));
            assert_eq!(absent.find(|other| description.contains(other.name())), None, "{tool}");
        }
    }
}

#[tokio::test]
async fn slips_with_one_meaning_are_mended() {
    let fixture = Fixture::new(&[]);
    for arguments in [
        r#"{"file_path": "a", "old_string": "x", "new_string": "", "replace_all": "True"}"#,
        r#"{"path": "a", "edits": {"old": "xx", "new": "", "all": null}, "description": "tidy"}"#,
        r#"{"path": "a", "edits": "[{\"old\": \"xx\", \"new\": \"\"}]"}"#,
        r#""{\"path\": \"a\", \"old\": \"xx\", \"new\": \"\"}""#,
    ] {
        fixture.put("a", "1xx\n2\n3\n");
        let called = fixture.call_within("edit_file", arguments, 1_000).await;
        assert_eq!(fixture.text("a"), "1\n2\n3\n", "{}", called.result.text);
    }
    let page = fixture.ok(Tool::ReadFile, json!({"path": "a", "offset": "3", "limit": 1.0})).await;
    assert_eq!(page, "3\t3");
    assert_eq!(fixture.call_within("list_dir", "", 1_000).await.result.text, "a");
    assert_eq!(fixture.ok(Tool::ListDir, json!({"path": "", "glob": ""})).await, "a");
}

#[tokio::test]
async fn bad_arguments_are_answered_with_what_is_expected() {
    let fixture = Fixture::new(&[("a", "")]);
    for (arguments, problem) in [
        (r#"{"path": "a.t"#, "not valid JSON"),
        ("[1]", "not a JSON object"),
        ("{}", "`path` is missing"),
        (r#"{"path": 1}"#, "`path` must be a string"),
        (r#"{"path": "a", "file": "b"}"#, "`path` is given twice"),
        (r#"{"path": "a", "offset": -1}"#, "`offset` must be a whole number"),
        (r#"{"path": "a", "end_line": 9}"#, "there is no `end_line`"),
    ] {
        let called = fixture.call_within("read_file", arguments, 1_000).await;
        assert_eq!(called.verdict, Verdict::Malformed);
        assert_has(&called.result.text, problem);
        assert_has(&called.result.text, "takes {path: string, offset?: integer, limit?: integer}");
    }
    let half = json!({"path": "a", "edits": [{"old": "a"}]});
    let text = fixture.refused(Verdict::Malformed, Tool::EditFile, half).await;
    assert_has(&text, "in item 1 of `edits`, `new` is missing");
}

#[tokio::test]
async fn stored_output_is_read_by_its_handle() {
    let fixture = Fixture::new(&[]);
    let handle = fixture.toolbox.outputs.store("one\ntwo\n").await.unwrap();
    let arguments = json!({"handle": handle.as_str(), "offset": 0, "search": "tw", "wait": 1});
    assert_has(&fixture.ok(Tool::ReadOutput, arguments).await, "two");
    fixture.fails(Tool::ReadOutput, json!({"handle": "nothing"})).await;
}

#[tokio::test]
async fn a_cancelled_call_changes_nothing() {
    let fixture = Fixture::new(&[]);
    let arguments = json!({"path": "a", "content": ""}).to_string();
    let call = ToolCall { id: "1".into(), name: "write_file".into(), arguments };
    let cancel = CancellationToken::new();
    cancel.cancel();
    assert!(fixture.toolbox.call(&call, 1_000, &cancel).await.result.is_error);
    assert!(!fixture.path("a").exists());
}

#[tokio::test]
async fn commands_run_only_if_the_rules_permit_all_of_them() {
    let machine = orch_process::fixture::Fixture::new();
    let dir = TempDir::new().unwrap();
    let rules = permissions(&[], &["Bash(touch *)", "Edit(locked)"]);
    let base = Setup { root: machine.worktree().into(), ..setup(&dir, &rules) };
    let state = dir.path().join("shell");
    let shell = Shell::new(machine.launcher(), base.outputs.clone(), state);
    let toolbox = Toolbox::new(Setup { shell: Some(shell), ..base }).unwrap();
    let fixture = Fixture { dir, toolbox };

    for command in ["echo > made && touch denied", "echo > made; echo > locked"] {
        fixture.refused(Verdict::Denied, Tool::Bash, json!({"command": command})).await;
    }
    assert!(!machine.worktree().join("made").exists());

    let failing = json!({"command": "echo > made; seq 100000; exit 3", "timeout": "600"});
    let Called { result, verdict, touched, .. } = fixture.call(Tool::Bash, failing).await;
    assert_eq!((result.is_error, verdict, touched), (true, Verdict::Ran, Touched::Unknown));
    assert!(result.text.chars().count() <= COMMAND_LIMIT && result.text.contains("100000"));
    assert!(machine.worktree().join("made").exists());

    fixture.ok(Tool::Bash, json!({"command": "sleep 600", "background": true, "watch": "x"})).await;
    let shell = fixture.toolbox.shell().unwrap();
    fixture.ok(Tool::StopJob, json!({"handle": shell.jobs()[0].handle})).await;
    assert_eq!(shell.jobs(), []);
    shell.close().await;
}
