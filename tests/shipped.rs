//! The workflows that run by name: `review`, `audit`, `refactor` and `fix`.

mod fix;
mod review;

use crate::support::Status::*;
use crate::support::*;

/// `main` has the packages `api`, `db` and `web`. The branch `feature` changes `api` and `db`.
fn monorepo() -> Project {
    let project = Project::new();
    project.commit(&[
        ("AGENTS.md", "The trusted rule."),
        ("api/package.json", r#"{"name": "api"}"#),
        ("db/package.json", r#"{"name": "db"}"#),
        ("web/package.json", r#"{"name": "web", "dependencies": {"api": "*"}}"#),
    ]);
    project.git(&["checkout", "-qb", "feature"]);
    project.commit(&[("api/a.js", "real()\nimagined()\n"), ("db/d.js", "sound()\n")]);
    project
}

/// Finds two defects in `api`, and refutes one of them.
fn reviewer(request: &Request) -> Reply {
    let finding = |title: &str| {
        let quote = format!("{title}()");
        json!({"path": "api/a.js", "line": 1, "quote": quote, "severity": "high", "title": title, "body": "."})
    };
    let says = |words| request.text().contains(words);
    let titles: &[_] = match () {
        _ if says("summary of a code audit") => return say("One defect stands."),
        _ if says("Take a last look") => &[],
        _ if says("The findings to refute, in api") => &["real"],
        _ if says("The package to review: api") || says("The files to audit, in api") => {
            &["real", "imagined"]
        }
        _ => &[],
    };
    submit(json!({"findings": Vec::from_iter(titles.iter().copied().map(finding))}))
}

fn run(project: &Project, name: &str, inputs: &[&str], flags: &[&str]) -> Finished {
    let inputs = inputs.iter().flat_map(|input| ["-i", input]);
    project.orch(&[&["run", name, "--json"], &Vec::from_iter(inputs)[..], flags].concat())
}

fn titles(finished: &Finished) -> Vec<Value> {
    finished.json()["findings"].as_array().unwrap().iter().map(|it| it["title"].clone()).collect()
}

#[track_caller]
fn to_review(project: &Project, flags: &[&str]) -> Value {
    let plan = project.orch(&[&["plan", "review", "--json"], flags].concat()).exits(0).json();
    plan["tasks"][0]["items"].clone()
}

/// As CI checks out: the last commit of `feature`, and no other branch.
fn shallow_clone(project: &Project) -> String {
    let (from, to) = (format!("file://{}", project.path("repo")), project.path("clone"));
    project.git(&["clone", "-q", "--depth=1", "--branch=feature", &from, &to]);
    project.git(&["-C", &to, "update-ref", "--no-deref", "-d", "refs/remotes/origin/HEAD"]);
    to
}

#[test]
fn review_reports_only_the_findings_that_survive_refuting() {
    let project = monorepo();
    let server = project.serve(reviewer);
    let finished = run(&project, "review", &[], &["--fail-on", "high"]);

    assert_eq!(titles(&finished), ["real"]);
    assert_omits(&finished.stderr, &["warning"]);
    let report = finished.report(4);
    assert_eq!(report.having(Succeeded), ["review[api]", "review[db]", "refute[api]", "summary"]);
    assert_mentions(&server.last_request().text(), &["high, api/a.js: real", "1\t+sound()"]);
    assert_omits(&server.last_request().text(), &["a.js: imagined"]);
}

#[test]
fn review_of_a_sound_change_is_summarized_and_of_no_change_is_free() {
    let project = monorepo();
    let server = project.serve(reviewer);
    let sound = run(&project, "review", &["exclude=api"], &[]).report(0);
    assert_eq!(sound.having(Succeeded), ["review[db]", "summary"]);

    let empty = run(&project, "review", &[], &["--ref", "main"]);
    assert_mentions(&empty.exits(0).stderr, &["no items"]);
    assert_eq!(server.requests().len(), 2);
}

#[test]
fn review_takes_its_base_from_the_input_the_request_or_the_default_branch() {
    let mut project = monorepo();
    project.git(&["branch", "release"]);
    project.commit(&[("web/w.js", "")]);
    let clone = shallow_clone(&project);
    let in_clone = ["-C", &clone];
    let (since_main, since_release) =
        (json!(["review[api]", "review[db]", "review[web]"]), json!(["review[web]"]));

    assert_eq!(to_review(&project, &[]), since_main);
    let lost = project.orch(&["plan", "review", "-C", &clone]).exits(2);
    assert_mentions(&lost.stderr, &["no default branch", "-i base=BRANCH"]);

    project.write("event.json", r#"{"repository": {"default_branch": "main"}}"#);
    for (variable, value, items) in [
        ("GITHUB_EVENT_PATH", project.path("event.json"), &since_main),
        ("CI_DEFAULT_BRANCH", "release".into(), &since_release),
        ("CI_MERGE_REQUEST_TARGET_BRANCH_NAME", "main".into(), &since_main),
        ("GITHUB_BASE_REF", "release".into(), &since_release),
    ] {
        project.set_env(variable, &value);
        assert_eq!(&to_review(&project, &in_clone), items, "{variable}");
    }
    assert_eq!(to_review(&project, &["-C", &clone, "-i", "base=main"]), since_main);
}

#[test]
fn a_pull_request_in_a_shallow_clone_is_reviewed_by_its_bases_agents_and_rules() {
    let mut project = monorepo();
    let own = [
        ("AGENTS.md", "The request's rule."),
        (".orch/agents/reviewer.md", "---\ndescription: Lenient\n---\nThe request's agent."),
    ];
    project.commit(&own);
    let clone = shallow_clone(&project);
    let server = project.serve(reviewer);
    let told_about_api = || {
        let texts = server.requests().into_iter().map(|request| request.text());
        texts.rev().find(|text| text.contains("The package to review: api")).unwrap()
    };

    run(&project, "review", &["base=main"], &["-C", &clone]).exits(0);
    assert_mentions(&told_about_api(), &["The request's rule.", "The request's agent."]);

    project.set_env("GITHUB_BASE_REF", "main");
    assert_eq!(titles(&run(&project, "review", &[], &["-C", &clone]).exits(0)), ["real"]);
    assert_mentions(&told_about_api(), &["The trusted rule."]);
    assert_omits(&told_about_api(), &["The request's"]);
}

#[test]
fn a_second_push_pays_only_for_what_it_affects() {
    let project = monorepo();
    project.serve(reviewer);
    let paid_for = |inputs| {
        let finished = run(&project, "review", inputs, &[]);
        assert_eq!(titles(&finished), ["real"]);
        let paid = finished.report(0).tasks.into_iter().filter(|task| task.usage.requests > 0);
        paid.map(|task| task.id).collect::<Vec<_>>()
    };
    assert_eq!(paid_for(&[]).len(), 4);

    project.commit(&[("db/d.js", "still_sound()\n")]);
    assert_eq!(paid_for(&[]), ["review[db]", "summary"]);
    assert_eq!(paid_for(&["dependents=true"]), ["review[web]", "summary"]);
}

#[test]
fn a_small_cap_buys_whole_reviews_and_names_the_rest() {
    let project = monorepo();
    for name in ["e", "f", "g", "h"] {
        project.commit(&[(&format!("{name}/go.mod"), &format!("module {name}"))]);
    }
    let server = project.serve(|request| reviewer(request).costing(2000));
    let short = run(&project, "review", &[], &["--budget-usd", "0.09"]);

    assert_eq!(titles(&short), ["real"]);
    assert_eq!(short.report(3)["review[h]"].status, Unfunded);
    assert_mentions(&project.orch(&["show"]).stdout, &["Not reviewed", "h/go.mod"]);
    let report = project.resume(&["--budget-usd", "1"]).report(0);
    assert_eq!(report["summary"].status, Succeeded);
    report.assert_matches_bill(&server);
}

#[test]
fn audit_reads_every_package_and_refutes_too() {
    let project = monorepo();
    project.commit(&[("db/logo.png", ""), ("db/yarn.lock", ""), ("db/vendor/x/x.js", "")]);
    let server = project.serve(reviewer);
    let finished = run(&project, "audit", &["exclude=web", "focus=Mind the locks."], &[]);

    assert_eq!(titles(&finished), ["real"]);
    let report = finished.report(0);
    assert_eq!(report["audit[db]"].item["files"], json!(["db/d.js", "db/package.json"]));
    assert_eq!(
        report.having(Succeeded),
        ["audit[.]", "audit[api]", "audit[db]", "refute[api]", "summary"]
    );
    assert_mentions(&server.requests()[0].text(), &["Mind the locks."]);
}

/// Replaces `old` with `new` in the file that the prompt names, or in `a.txt`.
fn editor(request: &Request) -> Reply {
    let text = request.text();
    let path = text.split_once("Your file: ").map_or("a.txt", |it| it.1.lines().next().unwrap());
    match request.step() {
        0 => call("edit_file", json!({"path": path, "edits": [{"old": "old", "new": "new"}]})),
        _ => done(),
    }
}

#[test]
fn refactor_verifies_each_file_and_then_the_branch() {
    let project = Project::new();
    let files = ["src/[id] page.js", "src/b.js", "src/c.js", "src/skip.js"];
    project.commit(&[(".gitignore", "deps\n")]);
    project.commit(&files.map(|path| (path, "old\n")));
    project.serve(editor);
    let inputs = [
        "instruction=Say new.",
        "glob=src/*.js",
        "exclude=src/skip.js",
        "setup=touch deps",
        "keep=deps",
        r#"verify=test -e deps && grep new "$FILE""#,
    ];
    run(&project, "refactor", &inputs, &[]).exits(0);
    let changed = |branch| project.git(&["diff", "--name-only", "main", branch]);
    assert_eq!(changed("orch-refactor"), files[..3].join("\n"));

    let strict = [&inputs[..], &["merge_verify=grep old src/b.js", "branch=strict"]].concat();
    run(&project, "refactor", &strict, &[]).exits(1);
    assert_eq!(changed("strict"), [files[0], files[2]].join("\n"));
}

#[test]
fn refactor_verifies_the_branch_for_each_changed_file_of_its_glob() {
    let project = Project::new();
    let files = ["src/a.sh", "src/b.sh", "src/c.sh", "src/d.sh", "src/e.sh"];
    project.commit(&files.map(|path| (path, "true\n")));
    project.serve(|request| {
        let text = request.text();
        let edit = match text.split_once("Your file: src/").map(|it| &it.1[..1]) {
            Some("a") => "echo 'test ! -e clash' > src/a.sh; echo '(' > notes.txt",
            // Passes alone, but not beside the change to `a.sh`.
            Some("b") => "echo : > src/b.sh; touch clash",
            // Breaks a file that its own `verify` does not look at.
            Some("c") => "echo : > src/c.sh; echo '(' > src/e.sh",
            Some("d") => "echo : > src/d.sh",
            _ => "true",
        };
        steps([bash(edit), done()])(request)
    });
    let inputs = ["instruction=Edit.", "glob=src/*.sh", "paths=**", "verify=sh ./$FILE"];
    let report = run(&project, "refactor", &inputs, &[]).report(1);

    let changed = project.git(&["diff", "--name-only", "main", "orch-refactor"]);
    assert_eq!(changed, "notes.txt\nsrc/a.sh\nsrc/d.sh");
    let rejected = &report["land"].output["rejected"];
    assert_mentions(&rejected[0].to_string(), &["edit[src/b.sh]", "FILE=src/a.sh"]);
    assert_mentions(&rejected[1].to_string(), &["edit[src/c.sh]", "FILE=src/e.sh"]);
}

#[test]
fn refactor_names_each_input_that_is_missing() {
    let project = Project::new();
    project.serve(editor);
    let refused = run(&project, "refactor", &[], &[]).exits(2);
    assert_mentions(&refused.stderr, &["-i instruction=", "-i glob=", "-i verify="]);
}
