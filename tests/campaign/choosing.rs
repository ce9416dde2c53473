//! Which items there are, in which order, and what their commits are called.

use super::*;

#[test]
fn containing_keeps_the_files_that_match_however_they_were_saved() {
    let project = Project::new();
    let utf16: Vec<u8> =
        "\u{feff}use enzyme\r\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
    project.write("repo/wide.js", utf16);
    project.commit(&[("crlf.js", "// a\r\nuse enzyme\r\n"), ("other.js", "// use enzyme\n")]);
    let workflow = |pattern: &str| {
        format!(
            "tasks: {{t: {{for_each: {{files: '*.js', containing: '{pattern}'}}, run: 'true'}}}}"
        )
    };
    assert_eq!(
        project.run(&workflow("^use enzyme$")).report(0).ids(),
        ["t[crlf.js]", "t[wide.js]"]
    );
    assert_mentions(
        &project.run(&workflow("mount(")).exits(2).stderr,
        &["not a regular expression", "unclosed group"],
    );
}

#[test]
fn a_sample_is_spread_and_the_same_each_time() {
    let project = Project::new();
    (0..30).for_each(|n| {
        project.write(&format!("repo/{}/{n:02}.js", n / 10), "x".repeat(n * 7 % 30 + 1))
    });
    project.commit(&[]);
    let sample = || {
        let workflow =
            "tasks: {t: {for_each: {files: '*/*.js'}, if: \"item.name != '05.js'\", run: 'true'}}";
        project.run_with(workflow, &["--sample", "3"]).report(3).having(Status::Succeeded).join(" ")
    };
    assert_mentions(&sample(), &["t[0/", "t[1/", "t[2/"]);
    assert_eq!((sample().split(' ').count(), sample()), (3, sample()));
}

/// `app` uses `left` and `right`, which both use `core`.
fn diamond() -> Project {
    let project = Project::new();
    project.write("repo/package.json", r#"{"private": true, "workspaces": ["*"]}"#);
    for (name, uses) in [
        ("app", vec!["left", "right"]),
        ("left", vec!["core"]),
        ("right", vec!["core"]),
        ("core", vec![]),
        ("solo", vec![]),
    ] {
        let dependencies = Value::from_iter(uses.into_iter().map(|it| (it, "*")));
        project.write(
            &format!("repo/{name}/package.json"),
            json!({"name": name, "dependencies": dependencies}).to_string(),
        );
    }
    project.commit(&[]);
    project
}

fn in_order(task: &str, merge: &str) -> String {
    format!(
        "tasks:\n  t: {{for_each: {{packages: true, files: '*/*', order: dependencies}}, prompt: 'Job=${{{{ item.path }}}}', attempts: 1, {task}}}\n  \
         land: {{merge: t, branch: result, {merge}}}"
    )
}

fn listing_what_is_done(request: &Request) -> Reply {
    steps([
        bash(&format!(
            "cd {}; touch done; ls ../*/done | cut -d/ -f2 | xargs > done",
            request.job()
        )),
        done(),
    ])(request)
}

#[test]
fn each_package_starts_from_the_results_of_its_dependencies() {
    let project = diamond();
    let server = project.serve(listing_what_is_done);
    project.run(&in_order("", "batch_size: 2")).exits(0);
    let seen =
        ["core", "left", "app"].map(|name| project.git(&["show", &format!("result:{name}/done")]));
    assert_eq!(seen, ["core", "core left", "app core left right"]);
    assert_eq!(project.git(&["diff", "--name-only", "result~", "result"]), "app/done");
    assert_eq!(project.git(&["diff", "--name-only", "main", "result-2"]), "solo/done");

    project.commit(&[("later", "")]);
    let paid = paid_for(&server, || {
        project.resume(&[]).exits(0);
        project.resume(&["--onto", "main"]).exits(0);
    });
    assert_eq!((&*paid, &*project.git(&["rev-list", "--count", "main..result"])), ("", "4"));
}

#[test]
fn a_dependency_that_fails_or_is_rejected_takes_its_dependents_along() {
    let project = diamond();
    project.serve(listing_what_is_done);
    let report = project.run(&in_order("verify: 'test ${{ item.path }} != left'", "")).report(1);
    assert_eq!(
        (report.having(Status::Failed), report.having(Status::Skipped)),
        (vec!["t[left]"], vec!["t[app]"])
    );

    project.git(&["branch", "-D", "result"]);
    let report = project.run(&in_order("", "verify: 'test ! -e left/done'")).report(1);
    assert_mentions(
        &report["land"].output["rejected"][1].to_string(),
        &["t[app]", "builds on t[left]"],
    );
}

#[test]
fn a_commits_subject_follows_its_template() {
    let project = with_files("a");
    project.serve(steps([
        write("src/a.txt", "new"),
        call("submit_result", json!({"summary": "Use new.\n\nWhy."})),
    ]));
    project
        .run(&migration("", "subject: 'refactor(${{ item.name }}): ${{ upstream.subject }}'"))
        .exits(0);
    let message = project.git(&["log", "-1", "--format=%B", "result"]);
    let expected = "refactor(a.txt): Use new\n\nWhy.\n\nOrch-Item: t[src/a.txt]\nOrch-Change: ";
    assert!(message.starts_with(expected), "{message}");
}
