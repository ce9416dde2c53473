//! A run's findings, and the reports that carry them.

mod page;

use crate::support::*;

const CALC: &str = "def add(a, b):\n    return a - b\n\ndef half(a):\n    return a // 0\n";
/// Acts in HTML, in Markdown, in a terminal and in a CI runner, if it is let.
const HOSTILE: &str = "</script><img src=x onerror=document.title='owned'> @team [a](http://e.example) {0}\n\
                       ::error::forged\n/close \x1b[2J ##[group] ]]> \u{ffff}";
const FILES: [&str; 5] = ["sarif", "junit", "codequality", "markdown", "html"];
const REVIEW: &str = "
    tasks:
      review:
        for_each: {files: '*.py'}
        agent: reviewer
        output: findings
        prompt: Job=${{ item.name }}";

fn finding(line: usize, severity: &str, title: &str) -> Value {
    let quote = CALC.lines().nth(line - 1).unwrap();
    json!({
        "path": "calc.py", "line": line, "quote": quote,
        "severity": severity, "title": title, "body": "It is wrong.",
    })
}

fn hostile() -> Value {
    let mut it = finding(2, "high", HOSTILE);
    (it["body"], it["suggestion"]) = (json!(HOSTILE), json!("    return a + b\n"));
    it
}

/// The review of `calc.py` hands in `findings`, and that of `other.py` is `other`.
fn reviewed(findings: Value, other: Reply) -> Project {
    let project = Project::new();
    project.commit(&[("calc.py", CALC), ("other.py", "pass\n")]);
    project.serve(move |request| match request.job().starts_with("calc") {
        true => submit(json!({"findings": findings})),
        false => other.clone(),
    });
    project
}

fn clean() -> Reply {
    submit(json!({"findings": []}))
}

fn blocked() -> Reply {
    call("submit_result", json!({"summary": HOSTILE, "output": {"findings": []}, "blocked": true}))
}

/// The flags for every report, each going to `out/` under its own name.
fn every_report(project: &Project) -> Vec<String> {
    FILES.map(|name| format!("--{name}={}", project.path(&format!("out/{name}")))).into()
}

fn start(project: &Project, workflow: &str, flags: &[&str]) -> Running {
    let reports = every_report(project);
    let reports: Vec<_> = reports.iter().map(String::as_str).collect();
    project.start(workflow, &[flags, &reports].concat())
}

fn json_of(project: &Project, name: &str) -> Value {
    serde_json::from_str(&project.read(&format!("out/{name}"))).unwrap()
}

/// The one run of the SARIF report, which must be valid.
#[track_caller]
fn sarif(project: &Project) -> Value {
    // The pattern for a language's code has a stray bracket, which makes it no valid pattern.
    let schema = include_str!("sarif/schema.json").replace("{2}]?$", "{2}$");
    let schema = serde_json::from_str(&schema).unwrap();
    let validator = jsonschema::options().should_validate_formats(true).build(&schema).unwrap();
    let mut log = json_of(project, "sarif");
    let errors: Vec<_> = validator.iter_errors(&log).map(|error| error.to_string()).collect();
    assert_eq!(errors, [""; 0]);
    log["runs"][0].take()
}

fn on_github(project: &mut Project) {
    project.set_env("GITHUB_ACTIONS", "true");
    project.set_env("GITHUB_STEP_SUMMARY", &project.path("step.md"));
    project.set_env("GITHUB_OUTPUT", &project.path("outputs"));
}

#[test]
fn findings_are_merged_and_reach_every_report() {
    let invented = json!({
        "path": "calc.py", "line": 1, "quote": "eval(a)", "severity": "low", "title": "t", "body": "b",
    });
    let own = json!([finding(2, "medium", "add subtracts"), finding(5, "low", "Zero"), invented]);
    let project = reviewed(own, submit(json!({"findings": [finding(2, "high", "Add subtracts")]})));
    let result = start(&project, REVIEW, &["--fail-on", "high"]).wait().exits(4).json();

    let [first, second] = &result["findings"].as_array().unwrap()[..] else { panic!("{result:#}") };
    assert_eq!([&first["severity"], &second["severity"]], ["high", "low"]);
    assert_eq!(first["tasks"], json!(["review[other.py]", "review[calc.py]"]));
    assert_eq!((&result["dropped_findings"], &result["unreviewed"]), (&json!(1), &json!([])));

    let run = sarif(&project);
    assert_eq!(run["invocations"][0]["executionSuccessful"], true);
    let found = &run["results"][0];
    assert_eq!(found["level"], "error");
    assert_eq!(found["locations"][0]["physicalLocation"]["region"]["startLine"], 2);
    assert_eq!(found["partialFingerprints"], json!({"orch/v1": first["fingerprint"]}));
    let issues = json_of(&project, "codequality");
    assert_eq!(issues.as_array().unwrap().len(), 2);
    assert_eq!(issues[1]["fingerprint"], second["fingerprint"]);
    assert_eq!(issues[1]["location"], json!({"path": "calc.py", "lines": {"begin": 5, "end": 5}}));
    assert_mentions(&project.read("out/junit"), &[r#"tests="4""#, r#"failures="1""#, "calc.py:2"]);
    let words = ["2 findings: 1 high, 1 low", "calc.py:5", "Quote not found"];
    assert_mentions(&project.read("out/markdown"), &words);
    assert_mentions(&project.orch(&["show"]).exits(0).stdout, &words);

    // The stored run gives the same reports, but for the page's nonce.
    let read =
        || FILES[..4].iter().map(|it| project.read(&format!("out/{it}"))).collect::<Vec<_>>();
    let before = read();
    std::fs::remove_dir_all(project.path("out")).unwrap();
    let flags = every_report(&project);
    let flags: Vec<_> = flags.iter().map(String::as_str).collect();
    project.orch(&[&["report"], &flags[..]].concat()).exits(0);
    assert_eq!(read(), before);
    assert_eq!(project.files_under("out").len(), FILES.len());
}

#[test]
fn a_fingerprint_survives_moved_lines_and_a_new_title() {
    let project = reviewed(json!([finding(2, "high", "add subtracts")]), clean());
    let before = project.run(REVIEW).exits(0).json()["findings"][0].take();
    project.commit(&[("calc.py", &format!("import os\n\n{CALC}"))]);
    project.serve(steps([submit(json!({"findings": [finding(2, "medium", "Wrong operator")]}))]));
    let after = project.run_with(REVIEW, &["--no-cache"]).exits(0).json()["findings"][0].take();

    assert_eq!([&before["line"], &after["line"]], [2, 4]);
    assert_eq!(before["fingerprint"].as_str().unwrap(), after["fingerprint"]);
}

#[test]
fn a_failure_in_the_first_pass_leaves_its_files_unreviewed_in_every_report() {
    let project = reviewed(json!([finding(2, "high", "add subtracts")]), blocked());
    let second =
        "\n      check: {needs: review, agent: reviewer, output: findings, prompt: Job=calc}";
    let result = start(&project, &format!("{REVIEW}{second}"), &[]).wait().exits(1).json();

    assert_eq!(result["findings"][0]["tasks"], json!(["check"]));
    let missed = json!([{"path": "other.py", "reason": "review[other.py] failed"}]);
    assert_eq!(result["unreviewed"], missed);
    let invocation = &sarif(&project)["invocations"][0];
    assert_eq!(invocation["executionSuccessful"], false);
    assert_mentions(&invocation.to_string(), &["incomplete", "not reviewed: other.py"]);
    assert_eq!(json_of(&project, "codequality")[1]["check_name"], "orch/incomplete");
    assert_mentions(&project.read("out/markdown"), &["incomplete", "not reviewed", "other.py"]);
    assert_mentions(&project.orch(&["show"]).stdout, &["not reviewed", "other.py"]);
}

#[test]
fn a_cancelled_run_and_an_unfunded_one_write_their_reports() {
    let project = reviewed(json!([]), clean().held_by(&Latch::default()));
    let mut running = start(&project, REVIEW, &["--events", &project.path("events.jsonl")]);
    running.until("one review", || project.events().iter().any(|it| it["event"] == "task_ended"));
    running.signal(Signal::TERM);
    running.wait().exits(143);
    assert_eq!(sarif(&project)["invocations"][0]["exitCode"], 143);
    assert_mentions(&project.read("out/junit"), &["<error", "cancelled"]);
    assert!(project.read("out/html").ends_with("</html>\n"));

    start(&project, REVIEW, &["--budget-usd", "0", "--no-cache"]).wait().exits(3);
    assert_eq!(sarif(&project)["invocations"][0]["executionSuccessful"], false);
    assert_mentions(&project.read("out/junit"), &[r#"errors="2""#]);
}

#[test]
fn foreign_text_stays_text() {
    let mut project = reviewed(json!([hostile()]), blocked());
    on_github(&mut project);
    let run = start(&project, REVIEW, &[]).wait().exits(1);

    assert_eq!(run.json()["findings"][0]["body"], HOSTILE);
    for log in [run.stderr, project.orch(&["show"]).stdout] {
        assert_omits(&log, &["\x1b", "##["]);
        assert!(!log.lines().any(|line| line.trim_start().starts_with("::error::")), "{log}");
    }
    for markdown in [project.read("out/markdown"), project.read("step.md")] {
        assert_omits(&markdown, &["<img", "@team", "[a](", "http://", "\n/close", "\n::", "\x1b"]);
    }
    assert_omits(&project.read("out/junit"), &["<img", "\x1b", "]]>", "\u{ffff}"]);
    assert_omits(&project.read("out/html"), &["<img", "\x1b"]);
    let message = &sarif(&project)["results"][0]["message"];
    assert_mentions(message["text"].as_str().unwrap(), &[r"\[a\]", "{{0}}"]);
}

#[test]
fn github_actions_is_told_without_flags_and_within_its_limits() {
    let one = |n: usize| {
        let mut it = finding(2, ["high", "low"][n % 2], &format!("a, b: {n}%"));
        it["body"] = json!("word\n".repeat(16));
        it
    };
    let mut project = reviewed((0..24).map(one).collect(), clean());
    on_github(&mut project);
    // Another program of the same step has used most of the summary.
    project.write("step.md", "x".repeat((1 << 20) - 6_000));
    let run = project.run(REVIEW).exits(0);

    assert_eq!(run.json()["findings"].as_array().unwrap().len(), 24);
    let count = |start| run.stderr.lines().filter(|line| line.starts_with(start)).count();
    assert_eq!([count("::error "), count("::notice "), count("::warning ")], [10, 10, 0]);
    let first = "::error file=calc.py,line=2,endLine=2,title=a%2C b%3A 0%25::word%0Aword";
    assert_mentions(&run.stderr, &[first, "::5 more"]);
    let summary = project.read("step.md");
    assert!(summary.len() <= 1 << 20);
    assert_mentions(
        summary.trim_start_matches('x'),
        &["24 findings", "more findings", "</details>"],
    );
    let outputs = ["status=succeeded\n", "findings=24\n", "max-severity=high\n", "complete=true\n"];
    assert_mentions(&project.read("outputs"), &outputs);
}

#[test]
fn secrets_in_code_and_diffs_reach_no_report() {
    let project = Project::new();
    project.commit(&[("calc.py", &CALC.replacen("\n\n", &format!("\nKEY = '{KEY}'\n"), 1))]);
    project.serve(steps([submit(json!({"findings": [finding(2, "high", "add subtracts")]}))]));
    let workflow = format!("{REVIEW}\n      copy: {{run: echo more >> calc.py}}");
    start(&project, &workflow, &[]).wait().exits(0);
    project.orch(&["report", "--html", &project.path("out/later")]).exits(0);

    for name in FILES.into_iter().chain(["later"]) {
        assert_omits(&project.read(&format!("out/{name}")), &[KEY]);
    }
    assert_mentions(&project.read("out/later"), &["+more", "\"KEY = '[masked"]);
}

#[test]
fn scripted_replies_are_labelled_in_every_report() {
    let mut project = Project::new();
    on_github(&mut project);
    project.commit(&[("calc.py", CALC)]);
    let result = json!({"summary": "Done.", "output": {"findings": [finding(2, "high", "Sign")]}});
    let replies = json!([{"calls": [{"submit_result": result}]}]);
    project.write(
        "replies.yaml",
        json!({"sessions": [{"when": "Job", "replies": replies}]}).to_string(),
    );
    let top = "\n    model: canned/m\n    providers: {canned: {api: script, file: replies.yaml}}";
    let run = start(&project, &format!("{top}{REVIEW}"), &[]).wait().exits(0);

    assert_mentions(&run.stderr, &["title=[scripted] Sign"]);
    for name in ["out/sarif", "out/junit", "out/markdown", "out/html", "step.md"] {
        assert_mentions(&project.read(name), &["are scripted"]);
    }
    assert_eq!(json_of(&project, "codequality")[0]["description"], "[scripted] Sign");
}

#[test]
fn a_report_that_cannot_be_written_is_known_before_anything_is_spent() {
    let project = Project::new();
    let server = project.serve(steps([done()]));
    let (folder, under_file) = (project.path("outside"), project.path("repo/a.txt/r.xml"));
    for (flags, word) in [
        (["--html", &folder, "--junit", "j"], "directory"),
        (["--html", "h", "--junit", &under_file], "r.xml"),
        (["--html", "same", "--junit", "./same"], "two reports"),
    ] {
        assert_mentions(&project.run_with(&single("", ""), &flags).exits(2).stderr, &[word]);
    }
    assert_eq!(server.bill().requests, 0);
    assert_eq!(project.git(&["status", "--porcelain"]), "");
    assert_mentions(&project.orch(&["report"]).exits(2).stderr, &["--html"]);
}

#[test]
fn a_page_is_written_without_the_repository_and_says_what_it_lacks() {
    let project = Project::new();
    let id = project.run("tasks: {t: {run: echo new > a.txt}}").report(0).run_id;
    std::fs::remove_dir_all(project.path("repo/.git")).unwrap();
    let page = project.path("out/html");
    let run = project.orch(&["report", &id, "--html", &page, "--markdown", "/dev/stdout"]).exits(0);

    assert_mentions(&run.stdout, &["1 succeeded"]);
    assert_mentions(&project.read("out/html"), &["diffs are not in", "echo new"]);
}
