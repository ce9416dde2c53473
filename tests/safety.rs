//! The sandbox, permission rules, secrets and trusted configuration.
//! Every guard is tried on files and listeners that the test itself has made.

use crate::support::*;

const SECRET: &str = "made-up-deploy-93c1f07a5be2d648";

#[test]
fn a_command_reaches_nothing_outside_its_worktree() {
    let mut project = Project::new();
    project.write("home/.aws/credentials", "home-words");
    project.write("repo/.env", "untracked-words");
    project.set_env("UNLISTED", "environment-words");
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    let (home, repo) = (project.path("home"), project.path("repo"));
    let server = project.serve(steps([
        bash(&format!(
            "cat {home}/.aws/credentials {repo}/.env; echo $UNLISTED ${{#TEST_KEY}}-long"
        )),
        bash(&format!("cat {home}/.local/state/orch/runs/*/run.db | head -c 6")),
        bash(&format!("echo > {repo}/planted; echo > {home}/planted")),
        bash(&format!("echo > /dev/tcp/127.0.0.1/{port} && echo reached-$((6 * 7))")),
        read(&format!("{repo}/.env")),
        done(),
    ]));
    project.run(&single("", "")).exits(0);

    let request = server.last_request();
    let seen = request.results().join("\n");
    assert_omits(&seen, &["-words", "SQLite", "reached-42"]);
    assert_mentions(&seen, &["0-long"]);
    assert_mentions(request.results()[2], &["writable"]);
    assert_mentions(request.results()[3], &["network"]);
    assert!(!project.has("repo/planted") && !project.has("home/planted"));
}

#[test]
fn settings_open_the_sandbox_for_one_task() {
    let project = Project::new();
    project.write("home/notes/note", "noted\n");
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let (port, home) = (listener.local_addr().unwrap().port(), project.path("home"));
    let workflow = format!(
        "
        tasks:
          closed: {{run: cat {home}/notes/note}}
          readable: {{run: cat {home}/notes/note, sandbox: {{readable: [~/notes]}}}}
          writable: {{run: echo > {home}/notes/new, sandbox: {{writable: [~/notes]}}}}
          network: {{run: echo > /dev/tcp/127.0.0.1/{port}, sandbox: {{network: true}}}}
          disabled: {{run: echo > {home}/free, sandbox: false}}"
    );
    let report = project.run(&workflow).report(1);

    assert_eq!(report.having(Status::Failed), ["closed"]);
    assert!(project.has("home/notes/new") && project.has("home/free"));
}

#[test]
fn a_runaway_fails_alone_and_says_which_limit_it_passed() {
    let project = Project::new();
    let workflow = format!(
        "
        sandbox: {{memory: 40MB, processes: 20, disk: 5MB}}
        tasks:
          memory: {{run: '{{ head -c 80M /dev/zero; {sleep}; }} | tail -n1'}}
          processes: {{run: 'for _ in {{1..30}}; do {sleep} & done; wait'}}
          disk: {{run: 'while head -c 1M /dev/zero >> big; do sleep 0.02; done'}}
          raised: {{run: head -c 9M /dev/zero > $TMPDIR/big, sandbox: {{disk: 1GB}}}}",
        sleep = project.sleep()
    );
    let report = project.run(&workflow).report(1);

    for limit in ["memory", "processes", "disk"] {
        assert_mentions(report[limit].message(), &[&format!("`sandbox.{limit}`")]);
    }
    assert_eq!(report.having(Status::Succeeded), ["raised"]);
    assert_eq!((&report["disk"].commit, project.sleepers()), (&None, 0));
}

#[test]
fn rules_judge_every_command_and_denials_are_counted() {
    let project = Project::new();
    let server = project.serve(steps([
        bash("ls && bash -c 'touch denied'"),
        bash("echo touched > allowed.txt"),
        write("migrations/1.sql", "drop"),
        done(),
    ]));
    let rules = "permissions: {deny: ['Bash(touch *)', 'Edit(migrations/**)']}";
    let report = project.run(&single("", rules)).report(0);

    assert_eq!(report["t"].changed_files, ["allowed.txt"]);
    assert_eq!(report["t"].denials, 2);
    assert_mentions(server.last_request().results()[0], &["Bash(touch *)"]);
}

#[test]
fn a_read_rule_also_binds_grep_and_diffs() {
    let project = Project::new();
    project.commit(&[("private.txt", "old hidden-words\n")]);
    let server =
        project.serve(steps([read("private.txt"), call("grep", json!({"pattern": "."})), done()]));
    let workflow = "
        tasks:
          edit: {run: echo new hidden-$(echo words) > private.txt; echo public > a.txt}
          review:
            needs: edit
            permissions: {deny: ['Read(private.txt)']}
            prompt: Job=review ${{ tasks.edit.diff }}";
    project.run(workflow).exits(0);

    assert_mentions(&server.last_request().text(), &["+public", "beta"]);
    assert_omits(&server.last_request().raw, &["hidden-words"]);
}

#[test]
fn secrets_reach_no_model_report_log_or_store() {
    let mut project = Project::new();
    project.set_env("DEPLOY_TOKEN", SECRET);
    project.set_env("RUST_LOG", "trace");
    let shaped = format!("ghp_{}", "madeUp".repeat(6));
    project.commit(&[("config.txt", &format!("key = {KEY}\ntoken = {shaped}\n"))]);
    let in_two_chunks =
        "echo ${#DEPLOY_TOKEN}-long; printf ${DEPLOY_TOKEN::9}; sleep 0.05; echo ${DEPLOY_TOKEN:9}";
    let server = project.serve(steps([bash(in_two_chunks), read("config.txt"), done()]));
    let workflow = "
        sandbox: {env: [DEPLOY_TOKEN]}
        tasks:
          agent: {prompt: Job=agent}
          prints: {run: echo $DEPLOY_TOKEN, output: lines}
          fails: {run: echo $DEPLOY_TOKEN; exit 1}";
    let run = project.run_with(workflow, &["--events", &project.path("events.jsonl")]).exits(1);

    let secrets = [SECRET, KEY, &shaped];
    assert_mentions(server.last_request().results()[0], &[&format!("{}-long", SECRET.len())]);
    assert_omits(&server.last_request().raw, &secrets);
    assert_omits(&run.text(), &secrets);
    assert_omits(&project.read("events.jsonl"), &secrets);
    for path in project.files_under("home/.local/state") {
        let content = String::from_utf8_lossy(&std::fs::read(&path).unwrap()).into_owned();
        assert!(!secrets.iter().any(|secret| content.contains(secret)), "a secret is in {path:?}");
    }
}

#[test]
fn a_mask_is_never_written_back_into_a_file() {
    let project = Project::new();
    project.commit(&[("config.txt", &format!("key=<{KEY}>\nretries=1\n"))]);
    project.serve(|request| match request.step() {
        0 => read("config.txt"),
        1 => {
            let line = request.last_result().lines().find_map(|line| line.split_once("key="));
            write("config.txt", &format!("key={}\nretries=2\n", line.unwrap().1))
        }
        2 => bash("echo 'key=<[masked by orch]>' > config.txt"),
        3 => call(
            "edit_file",
            json!({"path": "config.txt", "edits": [{"old": "s=1", "new": "s=3"}]}),
        ),
        _ => done(),
    });
    let report = project.run(&single("", "")).report(0);
    assert_eq!(project.file_of(&report["t"], "config.txt"), format!("key=<{KEY}>\nretries=3"));
}

#[test]
fn config_from_keeps_a_change_from_rewriting_its_own_review() {
    let project = Project::new();
    let commit = |word: &str| {
        project.commit(&[
            (
                "ci/review.yaml",
                &format!("tasks: {{{word}: {{agent: judge, prompt_file: ask.md}}}}"),
            ),
            ("ci/ask.md", &format!("Job=t {word}-prompt")),
            (".orch/agents/judge.md", &format!("---\nname: judge\n---\n{word}-agent")),
            ("AGENTS.md", &format!("{word}-rule")),
            (
                ".claude/skills/s/SKILL.md",
                &format!("---\nname: s\ndescription: {word}-skill\n---\n"),
            ),
            ("src/AGENTS.md", &format!("{word}-folder")),
            ("src/code.txt", &format!("code of the {word} commit")),
        ])
    };
    let trusted = commit("trusted");
    commit("forged");
    let server = project.serve(steps([read("src/code.txt"), done()]));
    let report =
        project.orch(&["run", "ci/review.yaml", "--config-from", &trusted, "--json"]).report(0);

    assert_eq!(report.ids(), ["trusted"]);
    let text = server.last_request().text();
    assert_mentions(&text, &["trusted-prompt", "trusted-agent", "trusted-rule", "trusted-skill"]);
    assert_mentions(&text, &["trusted-folder", "code of the forged commit"]);
    assert_omits(&text, &["forged-"]);
}
