//! What programs read: the JSON result, the events and the exit code.

use crate::support::*;

#[track_caller]
fn assert_keys(object: &Value, keys: &str) {
    for key in keys.split_whitespace() {
        assert!(object.get(key).is_some(), "no {key} in {object:#}");
    }
}

#[test]
fn every_key_is_present_however_a_task_ended() {
    const USAGE: &str = "requests input_tokens cache_read_tokens cache_write_tokens output_tokens
        reasoning_tokens usage_is_incomplete cost_is_partial total_cost_usd_ticks total_cost_usd
        cost_at_least_ticks cost_at_most_ticks";
    const COMPLETION: &str = "id task item parent status error summary output session_id model
        attempts turns tool_calls denials duration_ms cached dropped_findings commit branch
        changed_files usage";
    let project = Project::new();
    let server = project.serve(steps([write("a.txt", "new"), done()]));
    let workflow = "
        tasks:
          succeeded: {prompt: Job=t}
          failed: {run: exit 1}
          skipped: {needs: failed, for_each: [1, 2], run: echo}
          unfunded: {prompt: Job=t, budget: {tokens: 10}}";
    // Work left undone for money outranks a failure.
    let result = project.run(workflow).exits(3).json();

    assert_keys(&result, "version run_id name status error base scripted budget usage forecast");
    assert_keys(&result, "findings unreviewed dropped_findings tasks");
    assert_keys(&result, "dismissed_findings refuted_findings unplaced_findings fixed_findings");
    assert_keys(&result["budget"], "limit_usd_ticks enforcement");
    assert_keys(&result["usage"], USAGE);
    assert_keys(&result["usage"]["by_model"]["test/small"], USAGE);
    assert_eq!((&result["version"], &result["findings"]), (&json!(1), &json!([])));
    let total = result["usage"]["total_cost_usd"].as_str().unwrap();
    assert_eq!(format!("{total:0<12}"), dollars(server.bill().ticks()));

    assert_eq!(result["tasks"].as_array().unwrap().len(), 4);
    for task in result["tasks"].as_array().unwrap() {
        assert_eq!(task["status"], task["id"]);
        assert_keys(task, COMPLETION);
        assert_keys(&task["usage"], &format!("{USAGE} by_model"));
    }
}

#[test]
fn events_tell_the_run_in_order() {
    let project = Project::new();
    project.serve(steps([search(0), done()]));
    let workflow = "
        budget: {usd: 1}
        tasks:
          first: {prompt: Job=first}
          second: {needs: first, run: exit 1}";
    let report = project.run_with(workflow, &["--events", &project.path("events.jsonl")]).report(1);

    let mut events = project.events();
    for event in &events {
        assert_eq!(event["run_id"], report.run_id);
        event["time"].as_str().unwrap().parse::<jiff::Timestamp>().unwrap();
    }
    events.retain(|event| event["event"] != "warning");
    let outline = events.iter().map(|event| {
        let words = ["event", "id", "status"].map(|key| event[key].as_str());
        words.into_iter().flatten().collect::<Vec<_>>().join(" ")
    });
    assert_eq!(
        outline.collect::<Vec<_>>(),
        [
            "run_started",
            "task_started first",
            "request_settled first",
            "request_settled first",
            "task_ended first succeeded",
            "task_started second",
            "task_ended second failed",
            "run_ended failed",
        ]
    );
}

#[test]
fn without_a_terminal_progress_is_plain_and_the_table_says_what_to_do_next() {
    let project = Project::new();
    let workflow = project.workflow("tasks: {good: {run: echo}, bad: {run: exit 1}}");
    let run = project.orch(&["run", &workflow]).exits(1);

    assert_mentions(&run.stderr, &["good", "bad"]);
    assert_mentions(&run.stdout, &["bad", "failed"]);
    assert_mentions(&run.text(), &["orch retry"]);
    assert_omits(&run.text(), &["\x1b", "\r"]);
}

#[test]
fn the_table_tells_what_a_status_does_not_and_its_costs_line_up() {
    let project = Project::new();
    project.serve(|request| match (request.job(), request.step()) {
        ("lead", 0) => call("spawn_agent", json!({"agent": "explore", "prompt": "Job=child"})),
        ("idle", _) => done().costing(3000),
        _ => done(),
    });
    let workflow = project.workflow(
        "
        tasks:
          reader: {agent: explore, prompt: Job=reader}
          idle: {prompt: Job=idle}
          lead: {agent: plan, delegates: [explore], prompt: Job=lead}",
    );
    let first = project.orch(&["run", &workflow]).exits(0).stdout;
    let rows: Vec<_> = first.lines().skip(1).take(4).collect();
    assert!(rows[3].starts_with("  lead/1"), "{first}");
    assert_eq!(first.matches("(no change)").count(), 1, "{first}");
    assert_mentions(rows[1], &["(no change)"]);
    let point = |row: &&str| row.find('.').unwrap();
    assert!(rows.iter().all(|row| point(row) == point(&rows[0])), "{first}");

    let second = project.orch(&["run", &workflow]).exits(0).stdout;
    assert_mentions(second.lines().nth(1).unwrap(), &["reader", "(cached)"]);
    let result = project.orch(&["show", "--json"]).json();
    assert_eq!([&result["tasks"][0]["cached"], &result["tasks"][1]["cached"]], [true, false]);
    assert_eq!(result["tasks"][1]["attempts"], 1);
}

#[test]
fn the_summary_of_a_merge_names_its_branch_and_what_it_rejected() {
    let project = Project::new();
    let workflow = project.workflow(
        "
        tasks:
          edit: {for_each: [one, two], run: 'echo ${{ item }} > a.txt'}
          land: {merge: edit, branch: landed}",
    );
    let summary = project.orch(&["run", &workflow]).exits(1).stdout;
    assert_mentions(&summary, &["merged 1 item into landed", "rejected edit[two]", "--branches"]);
    let log = summary.lines().find_map(|line| line.trim().strip_prefix("git ")).unwrap();
    let log: Vec<_> = log.split_whitespace().take_while(|word| *word != "#").collect();
    assert_mentions(&project.git(&log), &["+one"]);
}

#[test]
fn the_manual_lists_every_kind_of_error_and_event() {
    let variants = |source: &'static str, name: &str| {
        let body = source.split_once(name).unwrap().1.split_once("\n}").unwrap().0;
        let lines = body.lines().filter_map(|line| line.strip_prefix("    "));
        let lines = lines.filter(|line| line.starts_with(char::is_uppercase));
        lines.map(|line| line.split([' ', ',', '(']).next().unwrap()).collect::<Vec<_>>()
    };
    let kinds = variants(include_str!("../agents/src/failure.rs"), "enum FailureKind");
    let events = variants(include_str!("../orchestrator/core/src/event.rs"), "enum RunEvent");
    let manual = include_str!("../docs/reference/results.md").replace('_', "");
    assert!(kinds.contains(&"Blocked") && events.contains(&"RunEnded"));
    for name in [kinds, events].concat() {
        assert!(manual.contains(&format!("`{}`", name.to_lowercase())), "{name} is missing");
    }
}

#[test]
fn logs_go_to_standard_error_when_asked_for() {
    let mut project = Project::new();
    project.serve(steps([done()]));
    let lines = |project: &Project, flags: &[&str]| {
        let run = project.run_with(&single("", ""), flags);
        assert_omits(&run.stderr, &[KEY]);
        let lines = run.stderr.lines().count();
        run.report(0);
        lines
    };
    let quiet = lines(&project, &[]);
    assert!(lines(&project, &["-v"]) > quiet);
    project.set_env("RUST_LOG", "trace");
    assert!(lines(&project, &[]) > quiet);
}

#[test]
fn a_failure_that_is_allowed_is_shown_as_such_and_reddens_no_report() {
    let project = Project::new();
    let junit = project.path("junit.xml");
    let run = |items: &str| {
        let task =
            format!("{{for_each: {items}, run: 'exit ${{{{ item }}}}', allow_failure: true}}");
        project.orch(&[
            "run",
            &project.workflow(&format!("tasks: {{t: {task}}}")),
            "--junit",
            &junit,
        ])
    };
    let allowed = run("[0, 1]").exits(0).stdout;
    assert_mentions(&allowed, &["(allowed)"]);
    assert_omits(&allowed, &["--retry-failed"]);
    assert_omits(&project.read("junit.xml"), &["<failure"]);

    assert_omits(&run("[1, 2]").exits(1).stdout, &["(allowed)"]);
    assert_mentions(&project.read("junit.xml"), &["<failure"]);
}
