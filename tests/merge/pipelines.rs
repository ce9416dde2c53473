//! Merges among other tasks: of items that build on each other, before dependents, and run again.

use super::{branches, has_branch, items_on, reasons, rejected};
use crate::support::Status::*;
use crate::support::*;

fn files_on(project: &Project, branch: &str) -> String {
    project.git(&["diff", "--name-only", "main", branch]).replace('\n', " ")
}

#[test]
fn several_branches_can_be_merged_again_but_are_no_commit_to_start_from() {
    let project = Project::new();
    let workflow = "
        tasks:
          t: {for_each: [x, y], run: 'touch ${{ item }}'}
          parts: {merge: t, batch_size: 1}
          lost: {needs: parts, run: 'true'}
          told: {needs: parts, from: base, run: 'true'}
          land: {merge: parts, branch: all, verify: test -e x -a -e y}
          after: {needs: land, run: test -e x -a -e y}";
    let report = project.run(workflow).report(1);

    assert_eq!(report["lost"].ending(), (Failed, "no_starting_commit"));
    assert_mentions(report["lost"].message(), &["several branches", "from: base"]);
    assert_eq!(report.having(Failed), ["lost"]);
    assert_eq!(files_on(&project, "all"), "x y");
    assert_mentions(&project.orch(&["show"]).stdout, &["log --patch all ^"]);
}

#[test]
fn an_item_lands_after_the_one_that_it_builds_on_and_never_without_it() {
    let project = Project::new();
    let workflow = "
        tasks:
          api: {for_each: [good, bad], run: 'mkdir src; touch src/${{ item }}'}
          caller: {for_each: {task: api}, run: 'mkdir app; touch app/${{ item }}'}
          land: {merge: [caller, api], branch: up, group_by: directory, verify: test ! -e src/bad}";
    let finished = project.run(workflow);
    assert_mentions(&finished.stderr, &["merging land: the start", "passed"]);
    let report = finished.report(1);

    assert_eq!(branches(&report), ["up-src"]);
    assert_eq!(items_on(&project, "up-src"), "api[good] caller[good]");
    assert_eq!(rejected(&report), ["api[bad]", "caller[bad]"]);
    assert_mentions(reasons(&report)[1], &["builds on api[bad]"]);
}

#[test]
fn a_merge_brings_what_its_items_started_from_once_and_nothing_else() {
    let project = Project::new();
    let workflow = "
        tasks:
          make: {for_each: [x], run: seq 20 > new}
          other: {run: touch other}
          top: {for_each: {task: make}, needs: other, run: sed -i 1s/.*/top/ new}
          bottom: {for_each: {task: make}, run: sed -i 20s/.*/bottom/ new}
          land: {merge: [top, bottom], branch: both}
          check: {needs: other, run: test -e other}
          checked: {merge: check, branch: checked}";
    project.run(workflow).report(0);

    assert_eq!(items_on(&project, "both"), "make[x] top[x] bottom[x]");
    assert_eq!(files_on(&project, "both"), "new");
    assert_eq!(files_on(&project, "checked"), "other");
    assert_eq!(project.git(&["branch", "--list", "orch/*"]), "");
}

#[test]
fn failed_work_is_not_passed_on_by_a_merge_and_cannot_be_picked() {
    let project = Project::new();
    let workflow = "
        tasks:
          one: {run: touch broken; false, allow_failure: true}
          nothing: {merge: one}
          after: {needs: nothing, run: test ! -e broken}
          t: {for_each: [0, 1], run: 'touch x; exit ${{ item }}', allow_failure: true}
          land: {merge: 't[1]', branch: winner}";
    let report = project.run(workflow).report(1);

    assert_eq!(report["after"].status, Succeeded);
    assert_mentions(report["land"].message(), &["t[1]", "did not succeed"]);
    assert!(!has_branch(&project, "winner"));
}

#[test]
fn tidying_branches_makes_no_reader_pay_again() {
    let project = Project::new();
    let server = project.serve(steps([done()]));
    let workflow = "
        tasks:
          t: {for_each: [x, y], run: 'touch ${{ item }}'}
          summary: {needs: t, prompt: '${{ tasks.t.results }}'}
          land: {merge: t}";
    project.run(workflow).report(0);
    project.resume(&[]).report(0);
    assert_eq!(server.bill().requests, 1);
}

#[test]
fn a_resolution_outlasts_gc_while_a_failure_can_be_retried() {
    let project = Project::new();
    let server = project.serve(steps([write("a.txt", "both\n"), done()]));
    let workflow = format!(
        "sandbox: false
tasks:
  t: {{for_each: [x, y], run: 'echo ${{{{ item }}}} > a.txt'}}
  late: {{run: 'test -e {}; touch late', allow_failure: true}}
  land: {{merge: [t, late], branch: result, resolve: general-purpose}}",
        project.path("outside/ready")
    );
    project.run(&workflow).report(0);
    project.git(&["reflog", "expire", "--expire=now", "--all"]);
    project.git(&["gc", "-q", "--prune=now"]);

    project.write("outside/ready", "");
    project.resume(&["--retry-failed"]).report(0);
    assert_eq!(items_on(&project, "result"), "t[x] t[y] late");
    assert_eq!(server.bill().requests, 2);
}

#[test]
fn a_second_merge_that_is_cancelled_reports_the_branch_as_it_stands() {
    let project = Project::new();
    let workflow = format!(
        "tasks:
           t: {{for_each: [x, y, z], run: 'touch ${{{{ item }}}}'}}
           land: {{merge: t, branch: out, batch_size: 2, verify: 'test ! -e z || {}'}}",
        project.sleep()
    );
    let first = project.run_with(&workflow, &["--sample", "1"]).report(3);
    let mut orch = project.spawn(&["resume", "--json"]);
    orch.until("the last batch", || project.sleepers() == 1);
    orch.signal(Signal::INT);

    assert_eq!(orch.wait().report(130)["land"].output, first["land"].output);
    assert_eq!(items_on(&project, "out"), "t[x]");
}

#[test]
fn a_branch_that_a_later_merge_no_longer_makes_is_pointed_out() {
    let project = Project::new();
    let workflow = "
        sandbox: false
        tasks:
          scan: {for_each: [p, q], run: 'test ${{ item }} = p -o -e READY'}
          t:
            needs: scan
            for_each: ${{ ['new'] if tasks.scan.outputs | length == 2 else ['x', 'y'] }}
            run: touch ${{ item }}
          land: {merge: t, branch: out, batch_size: 1}";
    let workflow = workflow.replace("READY", &project.path("outside/ready"));
    assert_eq!(branches(&project.run(&workflow).report(1)), ["out", "out-2"]);

    project.write("outside/ready", "");
    assert_mentions(&project.resume(&["--retry-failed"]).exits(0).stderr, &["no longer", "out-2"]);
}

#[test]
fn a_merge_of_an_empty_merge_does_not_take_the_work_that_failed() {
    let project = Project::new();
    let workflow = "
        tasks:
          work: {run: 'echo wrong > a.txt; false', allow_failure: true}
          inner: {merge: work}
          outer: {merge: inner, branch: result}";
    project.run(workflow).exits(0);
    assert_eq!(project.git(&["branch", "--list", "result"]), "");
}
