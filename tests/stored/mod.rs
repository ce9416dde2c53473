//! What each released format stored still opens whole. `docs/testing.md` says how to add a format.

mod fixture;

use std::fs;

use self::fixture::Fixture;
use crate::support::*;

const NOTE: &str = "The linter needs `make tools` first.";
const READER: &str = "tasks: {t: {prompt: Job=reader, agent: explore}}";
const LEARNER: &str = "memory: true\ntasks: {t: {prompt: Job=learner}}";

/// Something of every kind that a run records. It is killed while `slow` waits for its last reply.
const NIGHT: &str = "
    budget: {usd: 5}
    concurrency: 1
    tasks:
      make: {for_each: [x, y], run: 'echo made > ${{ item }}.txt'}
      land: {merge: make, branch: landed, verify: test -e a.txt}
      lead: {needs: land, prompt: Job=lead, delegates: [explore]}
      slow: {needs: lead, prompt: Job=slow, verify: test -s both.txt}";

fn model(latch: &Latch) -> impl Fn(&Request) -> Reply + Send + 'static {
    let slow = steps([
        write("by-tool.txt", "one\n").thinking("Files first."),
        bash("echo two > by-shell.txt; export KEPT=three"),
        bash("cat by-*.txt > both.txt; echo $KEPT >> both.txt").held_by(latch),
        done(),
    ]);
    move |request| match (request.job(), request.step()) {
        _ if request.header("x-orch-purpose") == Some("memory") => say(&format!("- {NOTE}")),
        ("slow", _) => slow(request),
        ("lead", 0) => call("spawn_agent", json!({"agent": "explore", "prompt": "Job=child"})),
        ("reader" | "child", 0) => read("a.txt"),
        _ => done(),
    }
}

fn for_each_format(check: impl Fn(&Project, &Server)) {
    let formats = Fixture::all();
    assert!(!formats.is_empty());
    for format in formats {
        let (project, latch) = (Project::without_commits(), Latch::default());
        latch.open();
        let server = project.serve(model(&latch));
        format.restore(&project, &server);
        check(&project, &server);
    }
}

#[test]
fn a_stored_run_is_shown_and_resumed_without_paying_twice() {
    for_each_format(|project, server| {
        let before = project.orch(&["show", "--json"]).exits(0).json();
        let run = before["run_id"].as_str().unwrap();
        assert_mentions(&project.orch(&["show", run, "lead/1"]).exits(0).stdout, &["alpha"]);
        let report = project.resume(&[]).report(0);

        assert_eq!(report.ids(), ["make[x]", "make[y]", "land", "lead", "lead/1", "slow"]);
        assert_eq!(project.git(&["show", "landed:y.txt"]), "made");
        assert_eq!(project.file_of(&report["slow"], "both.txt"), "two\none\nthree");
        assert_eq!(server.requests().len(), 2, "the request in flight, and the one after it");
        assert_eq!(server.last_request().reasoning(), ["Files first."]);
        assert!(report["slow"].usage.usage_is_incomplete);
        let paid = before["usage"]["cost_at_least_ticks"].as_u64().unwrap();
        assert_eq!(report.usage.cost_at_least_ticks, paid + server.bill().ticks());
    });
}

#[test]
fn a_stored_cache_still_hits() {
    for_each_format(|project, server| {
        assert_eq!(project.run(READER).exits(0).json()["tasks"][0]["cached"], true);
        assert!(server.requests().is_empty());
    });
}

#[test]
fn stored_memory_is_still_told() {
    for_each_format(|project, server| {
        project.run(LEARNER).exits(0);
        assert_mentions(&server.requests_of("learner")[0].text(), &[NOTE]);
    });
}

#[test]
fn the_present_format_is_kept() {
    let project = Project::new();
    project.run("tasks: {t: {run: echo}}").exits(0);
    let folder = Fixture::for_format_of(&project).folder;
    assert!(folder.exists(), "write {} as docs/testing.md says", folder.display());
}

#[test]
#[ignore = "writes to the source tree"]
fn write_the_present_format() {
    let (project, latch) = (Project::new(), Latch::default());
    let server = project.serve(model(&latch));
    project.run(READER).exits(0);
    project.run(LEARNER).exits(0);
    fs::remove_dir_all(project.path(&format!("{}/runs", fixture::STATE))).unwrap();
    let mut orch = project.start(NIGHT, &[]);
    orch.until("the third turn", || server.requests_of("slow").len() == 3);
    orch.kill();
    Fixture::for_format_of(&project).save(&project, &server);
}
