//! Each example, run as `examples/README.md` says, with its scripted replies.

use crate::support::Status::*;
use crate::support::*;

fn run(example: &str) -> (Project, Report) {
    let project = Project::without_commits();
    let folder = source_root().join("examples").join(example);
    project.commit_copy_of(&folder.join("repo"));
    let workflow = folder.join("workflow.yaml");
    let finished = project.orch(&["run", workflow.to_str().unwrap(), "--json"]);

    // The build is broken at the start, and orch says so.
    let expected = "warning: the `verify` of `land` already fails";
    let stderr = match example {
        "build-errors" => finished.stderr.replace(expected, ""),
        _ => finished.stderr.clone(),
    };
    assert_omits(&stderr, &["warning"]);
    (project, finished.report(0))
}

fn subjects(project: &Project, branch: &str) -> Vec<String> {
    let log = project.git(&["log", "--reverse", "--format=%s", &format!("main..{branch}")]);
    log.lines().map(Into::into).collect()
}

#[test]
fn migration_escalates_only_the_hard_file() {
    let (project, report) = run("migration");

    let models = report.tasks.iter().filter_map(|task| task.model.as_deref());
    assert_eq!(Vec::from_iter(models), ["scripted/cheap", "scripted/strong", "scripted/cheap"]);
    assert_eq!(project.git(&["grep", "-l", "snprintf(out, size,", "snprintf"]).lines().count(), 3);
}

#[test]
fn build_errors_fixes_each_broken_file_and_builds_again() {
    let (project, report) = run("build-errors");

    assert_eq!(
        report.ids(),
        ["errors", "fix[src/area.c]", "fix[src/perimeter.c]", "land", "build"]
    );
    assert_mentions(report["build"].summary.as_ref().unwrap(), &["area 12, perimeter 14"]);
    assert_eq!(subjects(&project, "builds-again").len(), 2);
}

#[test]
fn plan_lands_its_steps_and_their_docs_on_one_branch() {
    let (project, _) = run("plan");

    assert_eq!(
        subjects(&project, "more-units"),
        ["Convert miles to kilometres", "Convert pounds to kilograms", "List the new units"]
    );
    assert_mentions(&project.git(&["show", "more-units:README.md"]), &["miles", "pounds"]);
}

#[test]
fn best_of_three_lands_only_the_judges_pick() {
    let (project, report) = run("best-of-three");

    assert_eq!(report.having(Failed), ["solve[tr]"]);
    assert_eq!(subjects(&project, "slug"), ["Make slugs with sed"]);
}

#[test]
fn lead_lands_what_its_children_changed() {
    let (project, report) = run("lead");

    assert_eq!(report.having(Succeeded), ["fix", "fix/1", "fix/2", "fix/3", "land"]);
    let changed = project.git(&["diff", "--name-only", "main", "tests-pass"]);
    assert_eq!(changed, "lib/dates.sh\nlib/names.sh");
}
