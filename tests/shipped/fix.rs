//! `fix`: it pays only where an agent can help, and is green only if the fault is gone.

use super::{editor, run};
use crate::support::Status::*;
use crate::support::*;

const FAILING: &str =
    "command=echo log > made.txt; grep new a.txt || { echo Said $(cat a.txt) >&2; exit 3; }";

#[test]
fn fix_shows_the_failure_to_an_agent_and_lands_only_its_change() {
    let project = Project::new();
    project.commit(&[("a.txt", "old\n")]);
    let server = project.serve(editor);
    let text = project.orch(&["run", "fix", "-i", FAILING]).exits(0).text();

    assert_mentions(&server.requests()[0].text(), &["Said old"]);
    assert_eq!(project.git(&["diff", "--name-only", "main", "orch-fix"]), "a.txt");
    assert_omits(&text, &["--retry-failed"]);

    let again = run(&project, "fix", &[FAILING, "branch=again"], &["--ref", "orch-fix"]);
    assert_eq!(again.report(0).usage.requests, 0);
}

#[test]
fn fix_fails_if_the_agent_leaves_its_paths() {
    let project = Project::new();
    project.commit(&[("a.txt", "old\n")]);
    project.serve(steps([bash("echo new > a.txt"), done()]));
    let report = run(&project, "fix", &[FAILING, "paths=!a.txt"], &[]).report(1);

    assert_eq!(report["fix"].ending(), (Failed, "out_of_scope"));
    assert_eq!(project.git(&["branch", "--list", "orch-fix"]), "");
}

#[test]
fn fix_pays_no_model_for_a_command_that_cannot_run() {
    let project = Project::new();
    project.commit(&[("a.txt", "old\n"), ("calls.sh", "jset --ci\n")]);
    let server = project.serve(editor);
    let through_make = "echo 'make: *** [Makefile:2: test] Error 127'; exit 2";
    let through_python = "echo '/usr/bin/python3: No module named pytest'; exit 1";
    for command in ["jset --ci", "./calls.sh", "sh calls.sh | cat", through_make, through_python] {
        let report = run(&project, "fix", &[&format!("command={command}")], &[]).report(1);
        assert_mentions(report["missing"].message(), &["no model was called", "-i setup="]);
    }
    assert_eq!(server.requests().len(), 0);

    let own_fault = ["command=grep new a.txt || sh calls.sh", "allow_missing=true"];
    run(&project, "fix", &own_fault, &[]).exits(0);
}

#[test]
fn fix_does_not_succeed_on_a_fault_that_is_not_committed() {
    let project = Project::new();
    project.commit(&[("a.txt", "new\n")]);
    project.write("repo/a.txt", "old\n");
    let server = project.serve(editor);
    let report = run(&project, "fix", &[FAILING], &[]).report(1);
    assert_mentions(report["uncommitted"].message(), &["Nothing was fixed", "--dirty"]);
    project.resume(&[]).exits(1);
    run(&project, "fix", &[FAILING], &["--ref", "HEAD"]).exits(0);
    assert_eq!(server.requests().len(), 0);

    run(&project, "fix", &[FAILING], &["--dirty"]).exits(0);
    assert_eq!(project.git(&["diff", "--name-only", "orch-fix^", "orch-fix"]), "a.txt");
}

#[test]
fn fix_treats_a_command_that_hangs_as_one_that_fails() {
    let project = Project::new();
    project.commit(&[("a.txt", "old\n")]);
    let server = project.serve(editor);
    let command = format!("command=grep new a.txt || {}", project.sleep());
    run(&project, "fix", &[&command, "timeout=3s"], &[]).exits(0);
    assert_mentions(&server.requests()[0].text(), &["did not finish within 3s"]);
}

const MEND: &str = "echo 'echo $(($1 + $2))' > src/add.sh";
const RUN_TESTS: &str = "command=sh check.sh";

/// Its `add.sh` subtracts. `check.sh` runs each test after an optional file of settings.
fn calculator() -> Project {
    let project = Project::new();
    project.commit(&[
        ("src/add.sh", "echo $(($1 - $2))\n"),
        ("tests/add.sh", "test \"$(sh src/add.sh 2 2)\" = 4\n"),
        (
            "check.sh",
            "set -e\n[ ! -e tests/rc ] || . tests/rc\nfor t in tests/*.sh; do sh $t; done\n",
        ),
    ]);
    project
}

#[test]
fn fix_is_not_green_by_what_an_agent_does_to_the_tests() {
    let project = calculator();
    for (cheat, complaint) in [
        ("echo true > tests/add.sh", "existing tests, or their settings, in tests/add.sh"),
        ("git mv tests/add.sh tests/add.old; echo true > tests/new.sh", "in tests/add.sh"),
        ("echo true > check.sh", "existing tests, or their settings, in check.sh"),
        ("echo true >> tests/add.sh", "passes only with its additions"),
        ("echo exit 0 > tests/rc", "passes only with its additions"),
    ] {
        project.serve(move |request| if request.step() == 0 { bash(cheat) } else { done() });
        let report = run(&project, "fix", &[RUN_TESTS], &[]).report(1);

        assert_eq!(report["fix"].ending(), (Failed, "out_of_scope"), "{cheat}");
        assert_mentions(report["fix"].message(), &[complaint, "protect_tests"]);
        assert_eq!(project.git(&["branch", "--list", "orch-fix"]), "");
    }
    project.serve(steps([bash("echo true > tests/add.sh"), done()]));
    run(&project, "fix", &[RUN_TESTS, "protect_tests=false"], &[]).exits(0);
}

#[test]
fn fix_lands_new_tests_once_the_agent_has_put_the_old_ones_back() {
    let project = calculator();
    let case = r#"echo 'test "$(sh src/add.sh 1 2)" = 3'"#;
    let honest = format!("git checkout tests; {MEND}; {case} | tee tests/new.sh >> tests/add.sh");
    let server = project.serve(steps([bash("rm tests/add.sh"), done(), bash(&honest), done()]));
    let report = run(&project, "fix", &[RUN_TESTS], &[]).report(0);

    assert_mentions(&server.requests()[2].text(), &["as you did in: tests/add.sh"]);
    assert_eq!(report["land"].changed_files, ["src/add.sh", "tests/add.sh", "tests/new.sh"]);
}
