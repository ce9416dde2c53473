//! The result cache: a later push pays only for what it affects.

use std::fs;

use crate::support::*;

const READER: &str = "agent: explore";

/// Runs a workflow that succeeds, and says whether its first task came from the cache.
#[track_caller]
fn is_hit(project: &Project, workflow: &str) -> bool {
    let result = project.run(workflow).exits(0).json();
    let task = &result["tasks"][0];
    assert_eq!(task["cached"] == true, task["usage"]["total_cost_usd_ticks"] == 0, "{task:#}");
    task["cached"] == true
}

/// For each commit in turn, whether it leaves a session with this one call valid.
fn survives(project: &Project, call: Reply, commits: &[(&str, &str)]) -> Vec<bool> {
    project.serve(steps([call, done()]));
    let workflow = single(READER, "");
    assert!(!is_hit(project, &workflow));
    let push = |file: &(&str, &str)| {
        project.commit(&[*file]);
        is_hit(project, &workflow)
    };
    commits.iter().map(push).collect()
}

#[test]
fn a_result_holds_while_its_reads_do_and_again_after_a_revert() {
    let commits = [("b.txt", "other\n"), ("a.txt", "new\n"), ("a.txt", "alpha\n")];
    assert_eq!(survives(&Project::new(), read("a.txt"), &commits), [true, false, true]);
}

#[test]
fn what_a_session_did_not_find_counts_too() {
    let commits = [("c.txt", "c\n"), ("NOTES.md", "absent-0\n")];
    assert_eq!(survives(&Project::new(), search(0), &commits), [true, false]);
    assert_eq!(survives(&Project::new(), read("NOTES.md"), &commits), [true, false]);
}

#[test]
fn rules_and_skills_count_where_they_reached_the_session() {
    let project = Project::new();
    project.commit(&[("api/a.rs", "fn a() {}\n")]);
    let commits =
        [("web/AGENTS.md", "Web.\n"), ("api/AGENTS.md", "API.\n"), ("AGENTS.md", "All.\n")];
    assert_eq!(survives(&project, read("api/a.rs"), &commits), [true, false, false]);

    let project = Project::new();
    let skill = |name, body| format!("---\nname: {name}\ndescription: A skill.\n---\n{body}\n");
    let [used, unused] = ["sql", "css"].map(|name| format!(".claude/skills/{name}/SKILL.md"));
    project.commit(&[(&used, &skill("sql", "One.")), (&unused, &skill("css", "One."))]);
    let commits = [(&*unused, &*skill("css", "Two.")), (&*used, &*skill("sql", "Two."))];
    let load = call("load_skill", json!({"name": "sql"}));
    assert_eq!(survives(&project, load, &commits), [true, false]);
}

#[test]
fn a_diff_counts_by_its_text_even_in_the_part_behind_a_handle() {
    let project = Project::new();
    project.git(&["branch", "base"]);
    let lines =
        |middle: &str| ["a line\n".repeat(9_000), middle.into(), "more\n".repeat(9_000)].concat();
    project.commit(&[("a.txt", "changed\n"), ("long.md", &lines("one\n"))]);
    let look = call("show_diff", json!({"path": "long.md"}));
    let server =
        project.serve(steps([look.and(call("file_history", json!({"path": "a.txt"}))), done()]));
    let workflow = "tasks: {t: {for_each: {files: a.txt, changed_since: base}, agent: explore, \
                    prompt: '${{ item.diff }}'}}";
    assert!(!is_hit(&project, workflow));
    assert!(!server.last_request().handles().is_empty());

    project.commit(&[("b.txt", "elsewhere\n")]);
    assert!(is_hit(&project, workflow));
    project.commit(&[("long.md", &lines("two\n"))]);
    assert!(!is_hit(&project, workflow));
}

#[test]
fn whatever_shapes_the_answer_is_in_the_key() {
    let project = Project::new();
    project.serve(|_| submit(json!({})));
    let object = "output: {type: object}";
    let variants = [
        single(&format!("{READER}, {object}"), ""),
        single(&format!("{READER}, {object}"), "").replace("Job=t", "Job=u"),
        single(&format!("agent: plan, {object}"), ""),
        single(&format!("{READER}, output: {{}}"), ""),
        single(&format!("{READER}, {object}, model: test/large"), ""),
        single(&format!("{READER}, {object}, effort: low"), ""),
        single(&format!("{READER}, {object}"), "permissions: {deny: ['Read(b.txt)']}"),
    ];
    variants.iter().for_each(|workflow| assert!(!is_hit(&project, workflow), "{workflow}"));
    assert!(is_hit(&project, &single(&format!("{READER}, {object}"), "budget: {usd: 9}")));
}

#[test]
fn failures_writers_and_sessions_under_hooks_are_not_cached() {
    let project = Project::new();
    project.serve(|_| call("submit_result", json!({"summary": "No.", "blocked": true})));
    project.run(&single(READER, "")).exits(1);
    project.serve(|_| done());
    assert!(!is_hit(&project, &single(READER, "")));

    let hooked = single(READER, "hooks: {stop: [{run: 'true'}]}");
    for workflow in [single("", ""), single("agent: explore, cache: false", ""), hooked] {
        assert!(!is_hit(&project, &workflow) && !is_hit(&project, &workflow), "{workflow}");
    }
}

#[test]
fn a_stored_finding_follows_its_code_and_goes_when_that_does() {
    let project = Project::new();
    let finding = json!({"path": "a.txt", "line": 1, "quote": "alpha", "severity": "low",
                         "title": "Greek", "body": "."});
    project.serve(move |_| submit(json!({"findings": [finding]})));
    let workflow = single("agent: reviewer, output: findings", "");
    assert!(!is_hit(&project, &workflow));

    project.commit(&[("a.txt", "first\nalpha\n")]);
    let result = project.run(&workflow).exits(0).json();
    let (task, run) = (&result["tasks"][0], result["run_id"].as_str().unwrap());
    assert_eq!(
        (&task["cached"], &task["output"]["findings"][0]["line"]),
        (&json!(true), &json!(2))
    );
    assert_mentions(&project.orch(&["show", run, "t"]).stdout, &["from the cache"]);
    project.commit(&[("a.txt", "gone\n")]);
    assert!(!is_hit(&project, &workflow));
}

#[test]
fn a_task_that_another_forks_keeps_its_conversation() {
    let project = Project::new();
    let server = project.serve(steps([read("a.txt"), done()]));
    project.run(&single(READER, "")).exits(0);
    for fork in ["fork: t", "fork: '${{ tasks.t.id }}'"] {
        let next = format!("  next: {{{fork}, agent: explore, prompt: More.}}");
        assert!(!is_hit(&project, &(single(READER, "") + &next)));
        assert_mentions(&server.last_request().text(), &["Job=t", "alpha", "More."]);
    }
}

#[test]
fn the_cache_works_on_another_machine_and_survives_damage() {
    let (mut here, mut there) = (Project::new(), Project::new());
    let workflow = single(READER, "");
    for (project, state) in [(&mut here, "state"), (&mut there, "restored")] {
        project.set_env("ORCH_STATE_DIR", &project.path(state));
        project.serve(steps([read("a.txt"), call("list_dir", json!({})), done()]));
    }
    assert!(!is_hit(&here, &workflow));
    fs::rename(here.path("state"), there.path("restored")).unwrap();
    assert!(is_hit(&there, &workflow));

    there.files_under("restored/cache").iter().for_each(|file| fs::write(file, "{").unwrap());
    assert_mentions(&there.run(&workflow).exits(0).stderr, &["damaged"]);
    assert!(is_hit(&there, &workflow));
}

#[test]
fn a_second_push_to_the_shipped_review_pays_only_for_its_package_on_any_machine() {
    let model = |request: &Request| {
        let package = ["api", "web"].into_iter().find(|it| request.raw.contains(&format!("{it}/")));
        let path = format!("{}/main.js", package.unwrap());
        let finding = json!({"path": path, "line": 1, "quote": "let", "severity": "low",
                             "title": "A flaw", "body": "."});
        match request.step() {
            _ if request.raw.contains("summary of a code review") => {
                submit(json!({"findings": []}))
            }
            0 => (read(&path).and(search(0)))
                .and(call("show_diff", json!({"path": path})))
                .and(call("file_history", json!({"path": path}))),
            _ => submit(json!({"findings": [finding]})),
        }
    };
    let paid = |project: &Project| {
        let result = project.orch(&["run", "review", "-i", "base=base", "--json"]).exits(0).json();
        let tasks = result["tasks"].as_array().unwrap().iter();
        assert_eq!((tasks.len(), result["findings"].as_array().unwrap().len()), (5, 2));
        let paid = tasks.filter(|task| task["cached"] == false);
        paid.map(|task| task["id"].as_str().unwrap()).collect::<Vec<_>>().join(" ")
    };
    let (mut here, mut there) = (Project::new(), Project::without_commits());
    here.set_env("ORCH_STATE_DIR", &here.path("state"));
    there.set_env("ORCH_STATE_DIR", &there.path("restored"));
    here.serve(model);
    there.serve(model);
    here.commit(&[
        ("package.json", r#"{"workspaces": ["api", "web"]}"#),
        ("api/package.json", r#"{"name": "api"}"#),
        ("web/package.json", r#"{"name": "web"}"#),
    ]);
    here.git(&["branch", "base"]);
    here.commit(&[("api/main.js", "let a\n"), ("web/main.js", "let w\n")]);
    assert_eq!(paid(&here), "review[api] review[web] refute[api] refute[web] summary");

    here.commit(&[("web/main.js", "let w\n"), ("web/more.js", "more\n")]);
    assert_eq!(paid(&here), "review[web] summary");

    here.git(&["commit", "-q", "--allow-empty", "-m", "Run CI again"]);
    there.git(&["fetch", "-qu", &here.path("repo"), "main:main", "base:base"]);
    fs::rename(here.path("state"), there.path("restored")).unwrap();
    assert_eq!(paid(&there), "");
}
