//! `workspace.setup` and `keep`: paid for once, and never the cause of a false green.

use crate::support::Status::*;
use crate::support::*;

/// A project whose setup installs `deps.lock` as `deps/lib`, and the top of its workflow.
fn installing() -> (Project, String) {
    let project = Project::new();
    project.commit(&[(".gitignore", "deps\n"), ("deps.lock", "v1\n")]);
    let outside = project.path("outside");
    let top = format!(
        "concurrency: 1\nsandbox: {{writable: ['{outside}']}}\nworkspace:\n  keep: [deps]\n  \
         setup: echo >> {outside}/setups; mkdir deps; grep ^v *.lock > deps/lib"
    );
    (project, top)
}

fn setups(project: &Project) -> usize {
    if project.has("outside/setups") { project.read("outside/setups").len() } else { 0 }
}

#[test]
fn setup_runs_once_in_each_run_and_only_for_commands() {
    let (project, top) = installing();
    project.serve(steps([write("new.txt", "x"), done()]));
    project.run(&fan_out(2, "tier: read-write", &top)).exits(0);
    assert_eq!(setups(&project), 0);

    for runs in 1..=2 {
        let report = project.run(&fan_out(4, "verify: grep v1 deps/lib", &top)).report(0);
        assert_eq!(setups(&project), runs);
        assert!(report.tasks.iter().all(|task| task.changed_files == ["new.txt"]));
    }
}

#[test]
fn an_agent_without_a_shell_never_sees_the_kept_paths_that_its_verify_uses() {
    let (project, top) = installing();
    let server = project.serve(steps([call("grep", json!({"pattern": "v1"})), done()]));
    project.run(&fan_out(3, "tier: read-write, verify: test -e deps/lib", &top)).exits(0);

    assert_eq!(setups(&project), 1);
    assert_mentions(server.last_request().last_result(), &["deps.lock"]);
    server.requests().iter().for_each(|request| assert_omits(request.last_result(), &["deps/lib"]));
}

#[test]
fn a_changed_lockfile_is_installed_before_verify_and_undone_for_the_next_item() {
    let (project, top) = installing();
    let upgrade = steps([write("deps.lock", "v2\n"), done()]);
    project.serve(move |r| if r.job() == "0" { upgrade(r) } else { done() });
    project.run(&fan_out(3, "attempts: 1, verify: cmp deps.lock deps/lib", &top)).exits(0);
    assert_eq!(setups(&project), 2);
}

#[test]
fn an_agent_that_breaks_the_setup_hears_of_it_and_can_mend_it() {
    let (project, top) = installing();
    let server = project.serve(steps([
        write("deps.lock", "?\n"),
        done(),
        write("deps.lock", "v3\n"),
        done(),
    ]));
    project.run(&single("verify: grep v3 deps/lib", &top)).exits(0);
    assert_mentions(&server.last_request().text(), &["The setup command exited"]);
}

#[test]
fn a_failing_setup_is_reported_before_anything_is_spent() {
    let project = Project::new();
    let server = project.serve(|_| done());
    let top = "workspace: {setup: 'touch half; echo no registry $((6*7)); exit 3'}";
    let report = project.run(&single("verify: 'true'", top)).report(1);

    assert_eq!((report["t"].ending(), server.requests().len()), ((Failed, "setup"), 0));
    assert_mentions(report["t"].message(), &["status 3", "no registry 42"]);
    assert_eq!(report["t"].commit, None);
}

#[test]
fn what_a_setup_writes_is_not_the_tasks_change() {
    let project = Project::new();
    let finished = project.run(
        "
        workspace: {setup: echo setup > a.txt; touch generated}
        tasks: {t: {run: test -e generated && touch own, verify: test -e generated}}
        ",
    );
    assert_mentions(&finished.stderr, &["tracked files", "a.txt"]);
    assert_eq!(finished.report(0)["t"].changed_files, ["own"]);
}

#[test]
fn a_setup_that_a_kill_interrupted_is_not_trusted() {
    let project = Project::new();
    project.commit(&[(".gitignore", "deps\n")]);
    let (outside, sleep) = (project.path("outside"), project.sleep());
    let mut orch = project.start(
        &format!(
            "
            sandbox: {{writable: ['{outside}']}}
            workspace:
              keep: [deps]
              setup: mkdir deps; test -e {outside}/quick || {sleep}; touch deps/whole
            tasks: {{t: {{run: test -e deps/whole}}}}
            "
        ),
        &[],
    );
    orch.until("the setup", || project.sleepers() == 1);
    orch.kill();
    project.write("outside/quick", "");
    project.resume(&[]).exits(0);
}

#[test]
fn no_verify_sees_what_an_agent_did_to_kept_paths_or_its_home() {
    let (project, top) = installing();
    project
        .serve(steps([bash("echo ok | tee deps/lib deps/new ~/.flag; mkdir -p x/deps"), done()]));
    let verify =
        "attempts: 1, verify: 'grep ok deps/lib || ls deps/new || ls ~/.flag || ls x/deps'";
    let report = project.run(&fan_out(2, verify, &top)).report(1);
    assert_eq!((report.having(Failed).len(), setups(&project)), (2, 1));
}

#[test]
fn one_setup_serves_all_slots_a_resume_and_a_merge_at_one_path() {
    let project = Project::new();
    project.commit(&[(".gitignore", "deps\n")]);
    let outside = project.path("outside");
    let workflow = format!(
        r#"
        concurrency: 3
        sandbox: {{writable: ['{outside}']}}
        workspace:
          setup: echo >> {outside}/setups; mkdir -p deps ~/.cache; pwd | tee deps/where ~/.cache/where
        tasks:
          t:
            for_each: [1, 2, 3, 4]
            run: touch f${{{{ item }}}}
            verify: &here test "$(cat deps/where)" -ef . -a "$(cat ~/.cache/where)" -ef .
          land: {{merge: t, branch: all, verify: *here}}"#
    );
    project.run_with(&workflow, &["--sample", "3"]).exits(3);
    project.resume(&[]).exits(0);
    let has_namespaces = orch_process::sandbox_support().unwrap().has_namespaces();
    assert!(setups(&project) == 1 || !has_namespaces, "{} setups", setups(&project));
}

#[test]
fn the_file_tools_take_a_path_as_a_command_printed_it() {
    let project = Project::new();
    let server = project.serve(|request| match request.step() {
        0 => bash("mkdir -p ~/d; realpath a.txt; cd ~/d"),
        1 => read(request.last_result().lines().next().unwrap()),
        2 => bash("basename $PWD"),
        _ => done(),
    });
    project.run(&single("", "")).exits(0);
    let request = server.last_request();
    assert_mentions(request.results()[1], &["alpha"]);
    assert_eq!(request.results()[2], "d\n");
}

#[test]
fn what_setup_generates_follows_the_sources_of_each_verify() {
    let project = Project::new();
    project.commit(&[(".gitignore", "dist\n")]);
    for setup in ["mkdir -p dist; cat *.txt > dist/all", "mkdir dist; cat *.txt > dist/all"] {
        let workflow = format!(
            "
            workspace: {{setup: '{setup}'}}
            tasks:
              t: {{for_each: [a, b], run: 'echo new > ${{{{ item }}}}.txt', verify: &fresh cat *.txt | cmp - dist/all}}
              land: {{merge: t, verify: *fresh}}
              after: {{needs: land, run: *fresh}}"
        );
        project.run(&workflow).exits(0);
    }
}

#[test]
#[ignore = "needs curl"]
fn a_changed_setup_reaches_only_the_hosts_that_the_untouched_one_used() {
    let project = Project::new();
    let (registry, other) = (Website::of(project.path("repo")), Website::of(project.path("repo")));
    let get = |site: &Website| format!("curl -fsS --noproxy '' {}/a.txt\n", site.url());
    project.commit(&[("install.sh", &get(&registry))]);
    let scripts =
        [get(&registry) + "true", get(&other), format!("curl -fsS --noproxy '*' {}", other.url())];
    project.serve(move |request| {
        steps([write("install.sh", &scripts[request.job().parse::<usize>().unwrap()]), done()])(
            request,
        )
    });
    let top = "workspace: {setup: sh install.sh}";
    let report = project.run(&fan_out(3, "attempts: 1, verify: 'true'", top)).report(1);

    assert_eq!(report.having(Failed), ["t[1]", "t[2]"]);
    assert_mentions(
        report["t[1]"].message(),
        &[&other.url()["http://".len()..], "sandbox.network", "unchanged"],
    );
    assert!(other.requests() == 0 && registry.requests() >= 2);
}

#[test]
fn no_run_of_a_merges_verify_sees_what_another_left_in_kept_paths() {
    let (project, top) = installing();
    project.commit(&[("build.sh", "true\n")]);
    let report = project
        .run(&format!(
            "{top}
tasks:
  bad: {{run: \"echo 'touch deps/stamp; false' > build.sh\"}}
  good: {{run: touch good}}
  worse: {{run: touch worse}}
  land: {{merge: [bad, good, worse], verify: [sh build.sh, test -e deps/stamp -o ! -e worse]}}"
        ))
        .report(1);
    assert_eq!(report["land"].output["branches"][0]["merged"], json!(["good"]));
}
