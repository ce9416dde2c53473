//! `orch eval`.

use crate::support::*;

/// `main` has a change to review, with defects at lines 1 and 20 of `app.py`.
fn reviewed() -> Project {
    let project = Project::new();
    project.commit(&[("app.py", &(1..=40).map(|n| format!("step({n})\n")).collect::<String>())]);
    let workflow =
        "inputs: {base: {}}\ntasks: {t: {agent: reviewer, output: findings, prompt: Job=t}}";
    project.write("mine.yaml", workflow);
    project
}

fn suite(project: &Project, top: &str, cases: usize) -> String {
    let defects = "[{path: app.py, line: 1, note: 'Too early ${{ x }}'}, {path: app.py, line: 20, note: Too late}]";
    let case =
        |n| format!("  - {{name: {n}, repo: repo, base: HEAD~, head: HEAD, defects: {defects}}}\n");
    let variants = "variants:\n  small: {workflow: mine.yaml}\n  <large>: {workflow: mine.yaml, model: test/large}";
    project.write(
        "suite.yaml",
        format!("{top}\n{variants}\ncases:\n{}", (0..cases).map(case).collect::<String>()),
    );
    project.path("suite.yaml")
}

/// The small model finds the first defect and a false one, and the large model finds both.
fn reviewer(request: &Request) -> Reply {
    if request.text().contains("the same problem") {
        return submit(json!({"same": request.text().contains("Too early")}));
    }
    let lines = if request.model == "large" { [2, 21] } else { [1, 35] };
    let finding = |n| json!({"path": "app.py", "line": n, "quote": format!("step({n})"), "severity": "low", "title": "A", "body": "B"});
    submit(json!({"findings": lines.map(finding)})).costing(1000)
}

fn shares(results: &Value, measure: &str) -> Vec<f64> {
    results["variants"]
        .as_array()
        .unwrap()
        .iter()
        .map(|it| it[measure]["value"].as_f64().unwrap())
        .collect()
}

#[test]
fn variants_are_scored_once_and_a_judge_can_be_added_later() {
    let project = reviewed();
    let server = project.serve(reviewer);
    let path = suite(&project, "budget: {usd: 5}", 2);
    let results = project
        .orch(&["eval", &path, "--json", "-j", "3", "--plot", "../plot.svg"])
        .exits(0)
        .json();
    assert_eq!(
        (shares(&results, "precision"), shares(&results, "recall")),
        (vec![0.5, 1.0], vec![0.5, 1.0])
    );
    assert_eq!(results["spent_usd_ticks"], server.bill().ticks());
    assert_eq!(project.read("plot.svg").matches("<circle").count(), 4);
    assert_mentions(&project.read("plot.svg"), &["&lt;large&gt;"]);

    let table = project.orch(&["eval", &path]).exits(0).stdout;
    assert_mentions(&table, &["2/4 = 50% (15% to 85%)", "by place alone"]);
    assert_eq!(server.requests().len(), 4, "no run is repeated, and none reuses another's result");

    let path = suite(&project, "budget: {usd: 5}\njudge: test/small", 2);
    let results = project.orch(&["eval", &path, "--json"]).exits(0).json();
    assert_eq!((shares(&results, "recall"), server.requests().len()), (vec![0.5, 0.5], 4 + 6));
    assert_eq!(results["spent_usd_ticks"], server.bill().ticks());
}

#[test]
fn one_cap_holds_over_all_runs_and_a_higher_one_goes_on() {
    let project = reviewed();
    let server = project.serve(reviewer);
    let path = suite(&project, "", 6);
    assert_mentions(&project.orch(&["eval", &path]).exits(2).stderr, &["needs a cap"]);

    let short =
        project.orch(&["eval", &path, "--json", "-j", "4", "--budget-usd", "0.07"]).exits(3).json();
    assert!(server.bill().ticks() <= USD * 7 / 100);
    assert!((1..6).contains(&short["cases"].as_u64().unwrap()), "{short:#}");
    let whole = project.orch(&["eval", &path, "--json", "--budget-usd", "5"]).exits(0).json();
    assert_eq!((&whole["cases"], server.bill().requests), (&json!(6), 12));
}

#[test]
fn a_signal_stops_the_runs_and_they_are_resumed() {
    let (project, latch) = (reviewed(), Latch::default());
    let gate = latch.clone();
    let server = project.serve(move |request| match request.step() {
        0 => read("a.txt"),
        _ => reviewer(request).held_by(&gate),
    });
    let path = suite(&project, "budget: {usd: 5}", 1);
    let mut running = project.spawn(&["eval", &path]);
    running.until("a run waits for its second reply", || server.requests().len() == 2);
    assert_mentions(&project.orch(&["eval", &path]).exits(2).stderr, &["still running"]);
    running.signal(Signal::TERM);
    running.wait().exits(143);

    latch.open();
    let results = project.orch(&["eval", &path, "--json"]).exits(0).json();
    assert_eq!(server.requests().iter().filter(|it| it.step() == 0).count(), 2);
    assert_eq!(results["spent_is_exact"], false);
}

#[test]
fn a_command_decides_a_case_that_has_no_defects() {
    let project = Project::new();
    project.serve(|request| {
        let content = if request.model == "large" { "fixed well\n" } else { "fixed\n" };
        steps([write("a.txt", content), done()])(request)
    });
    let suite = "variants: {small: {workflow: fix}, large: {workflow: fix, model: test/large}}\n\
                 cases: [{name: a, repo: repo, head: main, inputs: {command: grep fixed a.txt}, verify: grep well a.txt}]";
    project.write("suite.yaml", suite);
    let results =
        project.orch(&["eval", "../suite.yaml", "--json", "--budget-usd", "5"]).exits(0).json();
    assert_eq!(shares(&results, "pass_rate"), [0.0, 1.0]);
}

#[test]
fn a_mistake_in_the_suite_is_named_before_anything_is_spent() {
    let project = reviewed();
    let server = project.serve(reviewer);
    suite(&project, "budget: {usd: 5}", 2);
    let right = project.read("suite.yaml");
    for (from, to, exit, words) in [
        ("line: 20", "lines: 20", 2, &["case 1", "`lines`"][..]),
        ("path: app.py", "path: ap.py", 2, &["case 1", "no file `ap.py`"]),
        ("base: HEAD~, head: HEAD", "base: HEAD, head: HEAD~", 2, &["swapped"]),
        ("name: 1", "name: 0", 2, &["case 2", "named `0` too"]),
        ("mine.yaml", "mien.yaml", 2, &["cannot read", "mien.yaml"]),
        ("small: {", "small: {inputs: {focsu: a}, ", 2, &["variant `small`", "no such input"]),
        ("line: 20", "line: 41", 2, &["case 1", "no line 41"]),
        ("line: 20", "line: '20'", 2, &["case 1", "defects[1].line"]),
        ("base: HEAD~, ", "", 2, &["no `base`"]),
        ("{usd: 5}", "5", 2, &["budget", "{usd: 25}"]),
        ("{usd: 5}", "{usd: 5}\njudge: tset/small", 2, &["`judge`", "tset"]),
    ] {
        project.write("suite.yaml", right.replace(from, to));
        assert_mentions(&project.orch(&["eval", "../suite.yaml"]).exits(exit).stderr, words);
    }
    assert!(server.requests().is_empty());
}

#[test]
fn a_draft_leads_from_a_fix_to_the_commit_that_brought_the_bug() {
    let project = Project::new();
    assert_mentions(&project.orch(&["eval", "draft"]).exits(2).stderr, &["no small fix"]);
    let guilty = project.commit(&[("calc.py", "def add(a, b):\n    return a - b\n")]);
    project.git(&["mv", "calc.py", "sums.py"]);
    project.commit(&[("sums.py", "import os\ndef add(a, b):\n    return a - b\n")]);
    project.commit(&[("sums.py", "import os\ndef add(a, b):\n    return a + b\n")]);
    project.git(&["commit", "-q", "--amend", "-m", "Fix \"add\": it subtracted"]);

    let draft = project.orch(&["eval", "draft"]).exits(0).stdout;
    let case = serde_saphyr::from_str::<Value>(&draft).unwrap()["cases"][0].clone();
    assert_eq!(
        (&case["head"], &case["defects"][0]["path"], &case["defects"][0]["line"]),
        (&json!(guilty), &json!("calc.py"), &json!(2))
    );
    project.write("suite.yaml", draft);
    let finding = json!({"path": "calc.py", "line": 2, "quote": "a - b", "severity": "high", "title": "A", "body": "B"});
    let server = project.serve(move |_| submit(json!({"findings": [finding]})));
    assert_eq!(
        shares(&project.orch(&["eval", "../suite.yaml", "--json"]).exits(0).json(), "recall"),
        [1.0]
    );
    assert!(server.requests().iter().all(|it| !it.text().contains("it subtracted")));
}

#[test]
fn an_import_takes_the_cases_whose_commits_are_there() {
    let project = reviewed();
    let [base, head] = ["HEAD~", "HEAD"].map(|it| project.git(&["rev-parse", it]));
    let comment = json!({"path": "app.py", "side": "right", "from_line": 3, "to_line": 4, "note": "Made up.", "category": "Code Defect"});
    let request = |name: &str, head: &str| json!({"githubPrUrl": format!("https://github.com/o/{name}"), "source_commit": base, "target_commit": head, "comments": [comment]});
    let requests = json!([
        request("repo/pull/1", &head),
        request("repo/pull/2", &"1".repeat(40)),
        request("other/pull/3", &head)
    ]);
    project.write("copy/dataset/positive_samples.json", requests.to_string());

    let imported = project.orch(&["eval", "import", "../copy", "--repos", ".."]).exits(0);
    assert_mentions(&imported.stderr, &["o/repo#2 is left out", "fetch origin", "Imported 1 case"]);
    assert_mentions(&imported.stdout, &["Apache License", "o/repo#1", "end_line: 4"]);
    let none = project.orch(&["eval", "import", "../copy", "--repos", "../outside"]).exits(2);
    assert_mentions(&none.stderr, &["o/other, o/repo"]);
}

#[test]
fn an_edited_agent_is_measured_anew_and_a_failed_run_says_why() {
    let project = reviewed();
    project.serve(|request| match request.text().contains("Give up.") {
        true => call("submit_result", json!({"summary": "Told to stop.", "blocked": true})),
        false => reviewer(request),
    });
    let path = suite(&project, "budget: {usd: 5}", 1);
    assert_eq!(
        shares(&project.orch(&["eval", &path, "--json"]).exits(0).json(), "recall"),
        [0.5, 1.0]
    );
    project.write(
        "repo/.orch/agents/reviewer.md",
        "---\nname: reviewer\ndescription: Ours.\n---\nGive up.\n",
    );
    let again = project.orch(&["eval", &path, "--json"]).exits(0);
    assert_eq!(shares(&again.json(), "recall"), [0.0, 0.0]);
    assert_mentions(&again.stderr, &["The run failed", "Told to stop."]);
}
