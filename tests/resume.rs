//! `orch resume`: paid work is neither lost nor paid for twice.

use crate::support::Status::*;
use crate::support::*;

#[test]
fn a_killed_session_goes_on_from_its_last_turn_with_its_files_on_each_api() {
    for api in Api::ALL {
        let (project, latch) = (Project::new(), Latch::default());
        let long = steps([
            write("by-tool.txt", "one\n").thinking("Files first."),
            bash("echo two > by-shell.txt"),
            bash("cat by-tool.txt by-shell.txt > both.txt").held_by(&latch),
            done(),
        ]);
        let model = move |r: &Request| if r.job() == "0" { done() } else { long(r) };
        let server = project.serve_with(Settings::on(api), model);
        let mut orch = project.start(&fan_out(2, "", "concurrency: 1\nbudget: {usd: 5}"), &[]);
        orch.until("the third turn", || server.requests_of("1").len() == 3);
        orch.kill();
        latch.open();
        project.workflow("The run keeps the workflow that it started with.");
        let report = project.resume(&[]).report(0);

        assert_eq!(project.file_of(&report["t[1]"], "both.txt"), "one\ntwo");
        let asked: Vec<_> = server.requests_of("1").iter().map(|request| request.step()).collect();
        assert_eq!(asked, [0, 1, 2, 2, 3], "only the request in flight is repeated");
        assert_eq!(server.last_request().reasoning(), ["Files first."]);
        assert_eq!(server.requests_of("0").len(), 1);
        assert!(
            report["t[1]"].usage.usage_is_incomplete && !report["t[0]"].usage.usage_is_incomplete
        );
        report.assert_bounds_bill(&server);
    }
}

/// A command that counts its starts outside the worktree and hangs the first time, and the
/// setting that lets it.
fn counted_command(project: &Project) -> (String, String) {
    let (outside, sleep) = (project.path("outside"), project.sleep());
    (
        format!("echo >> {outside}/starts; test $(wc -l < {outside}/starts) -gt 1 || {sleep}"),
        format!("sandbox: {{writable: ['{outside}']}}"),
    )
}

#[test]
fn an_interrupted_command_is_stopped_and_reported_to_the_model_not_run_again() {
    let project = Project::new();
    let (command, sandbox) = counted_command(&project);
    let server = project.serve(steps([bash(&command), done()]));
    let mut orch = project.start(&single("", &sandbox), &[]);
    orch.until("the command", || project.sleepers() == 1);
    orch.kill();
    let report = project.resume(&[]).report(0);

    assert_eq!(project.read("outside/starts"), "\n");
    assert_mentions(server.last_request().last_result(), &["unknown"]);
    assert_eq!(project.processes(), []);
    report.assert_matches_bill(&server);
}

#[test]
fn an_interrupted_run_task_runs_again_only_when_asked() {
    let project = Project::new();
    let (command, sandbox) = counted_command(&project);
    let mut orch = project.start(&format!("{sandbox}\ntasks: {{t: {{run: '{command}'}}}}"), &[]);
    orch.until("the command", || project.sleepers() == 1);
    orch.kill();

    let report = project.resume(&[]).report(1);
    assert_mentions(report["t"].message(), &["orch retry"]);
    assert_eq!(project.read("outside/starts"), "\n");
    assert_eq!(project.processes(), []);

    project.resume(&["--retry-failed"]).exits(0);
    assert_eq!(project.read("outside/starts"), "\n\n");
}

#[test]
fn retry_failed_runs_the_failure_again_and_what_it_changes() {
    let (project, unblocked) = (Project::new(), Latch::default());
    let state = unblocked.clone();
    let server = project.serve(move |request| match request.job() {
        "b" if !state.is_open() => {
            call("submit_result", json!({"summary": "No.", "blocked": true}))
        }
        _ => done(),
    });
    let workflow = "
        tasks:
          t: {for_each: [a, b], prompt: 'Job=${{ item }}'}
          twin: {for_each: {task: t}, prompt: 'Job=twin-${{ item }}'}
          count: {needs: t, run: 'echo ${{ tasks.t.outputs | length }}', output: json}";
    assert_eq!(project.run(workflow).report(1)["count"].output, 1);
    unblocked.open();
    assert_eq!(project.resume(&[]).report(1).having(Failed), ["t[b]"]);
    assert_eq!(server.bill().requests, 3);

    let report = project.resume(&["--retry-failed"]).report(0);
    assert_eq!(report["count"].output, 2);
    let asked = ["a", "b", "twin-a", "twin-b"].map(|job| server.requests_of(job).len());
    assert_eq!(asked, [1, 2, 1, 1]);
    report.assert_matches_bill(&server);
}

#[test]
fn resume_runs_again_a_task_whose_inputs_changed() {
    let project = Project::new();
    let server = project.serve(steps([done()]));
    let workflow = "
        tasks:
          t: {for_each: [1, 2, 3], prompt: 'Job=${{ item }}'}
          sum: {needs: t, prompt: 'Job=sum of ${{ tasks.t.outputs | length }} results'}
          aside: {prompt: Job=aside}";
    assert_eq!(project.run_with(workflow, &["--sample", "1"]).report(3)["sum"].status, Succeeded);
    let report = project.resume(&[]).report(0);

    let sums = server.requests_of("sum");
    assert_eq!((sums.len(), server.requests_of("aside").len()), (2, 1));
    assert_mentions(&sums[1].text(), &["of 3 results"]);
    report.assert_matches_bill(&server);
}

#[test]
fn resuming_a_finished_run_spends_nothing() {
    let project = Project::new();
    let server = project.serve(steps([write("a.txt", "new"), done()]));
    let first = project.run(&single("", "")).report(0);
    let again = project.orch(&["resume", &first.run_id, "--json"]).report(0);

    assert_eq!((&again.usage, &again["t"].commit), (&first.usage, &first["t"].commit));
    assert_eq!(server.requests().len(), 2);
}

#[test]
fn a_second_orch_cannot_drive_the_same_run() {
    let (project, latch) = (Project::new(), Latch::default());
    let server = project.serve(steps([done().held_by(&latch)]));
    let mut orch = project.start(&single("", ""), &[]);
    orch.until("the request", || server.in_flight() == 1);
    assert_mentions(&project.resume(&[]).exits(2).stderr, &["another"]);

    latch.open();
    orch.wait().report(0).assert_matches_bill(&server);
}

#[test]
fn a_resume_with_nothing_new_does_not_pay_for_a_summary_again() {
    let project = Project::new();
    let server = project.serve(|request| {
        done().with((request.job() == "1").then_some(Fault::Status(400, "bad", "No.")))
    });
    let summary =
        "  sum: {needs: t, if: always(), agent: explore, prompt: 'Job=sum ${{ tasks.t }}'}";
    project.run(&(fan_out(2, "agent: explore", "") + summary)).exits(1);
    let requests = server.requests().len();

    project.resume(&[]).exits(1);
    assert_eq!((server.requests_of("sum").len(), server.requests().len()), (1, requests));
}

#[test]
fn a_resume_keeps_its_items_when_the_base_branch_has_moved() {
    let project = Project::new();
    project.git(&["checkout", "-qb", "feature"]);
    project.commit(&[("new.txt", "new")]);
    project
        .run("tasks: {t: {for_each: {files: '**', changed_since: main}, run: 'false'}}")
        .exits(1);
    project.git(&["branch", "-f", "main", "feature"]);

    assert_eq!(project.resume(&[]).report(1).ids(), ["t[new.txt]"]);
}
