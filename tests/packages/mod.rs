//! Fan-out over packages, owners and changed files.

mod inherited;
mod jvm;
mod reference;

use crate::support::*;

/// A project with `files` on `main`, and the branch `feature` checked out.
fn branched(files: &[(&str, &str)]) -> Project {
    let project = Project::new();
    project.commit(files);
    project.git(&["checkout", "-qb", "feature"]);
    project.serve(|_| done());
    project
}

fn review(for_each: &str) -> String {
    format!(
        "tasks:\n  t: {{for_each: {{{for_each}}}, agent: explore, prompt: 'Job=${{{{ item.path }}}}'}}"
    )
}

/// The keys of the items that `orch plan` lists, separated by spaces.
#[track_caller]
fn planned(project: &Project, for_each: &str, flags: &[&str]) -> String {
    let workflow = project.workflow(&review(for_each));
    let plan = project.orch(&[&["plan", &workflow, "--json"], flags].concat()).exits(0).json();
    let ids = plan["tasks"][0]["items"].as_array().unwrap().iter().map(|id| id.as_str().unwrap());
    ids.map(|id| &id[2..id.len() - 1]).collect::<Vec<_>>().join(" ")
}

const AFFECTED: &str = "packages: true, changed_since: main, dependents: true";

#[test]
fn a_change_reaches_its_dependents_in_each_ecosystem() {
    let project = branched(&[
        (
            "rs/Cargo.toml",
            "[workspace]\nmembers = ['c/*']\nexclude = ['c/out']
            [workspace.dependencies]\nalias = {path = 'c/core', package = 'core'}
            [patch.crates-io]\ncore = {path = 'c/core'}",
        ),
        ("rs/c/core/Cargo.toml", "package.name = 'core'"),
        ("rs/c/heir/Cargo.toml", "package.name = 'heir'\ndependencies.alias.workspace = true"),
        (
            "rs/c/unix/Cargo.toml",
            "package.name = 'u'\n[target.'cfg(unix)'.dev-dependencies]\nheir.path = '../heir'",
        ),
        ("rs/c/patched/Cargo.toml", "package.name = 'p'\ndependencies.core = '1'"),
        ("rs/c/remote/Cargo.toml", "package.name = 'r'\ndependencies.heir = '1'"),
        ("rs/c/out/Cargo.toml", "package.name = 'out'\ndependencies.core.path = '../core'"),
        ("js/pnpm-workspace.yaml", "packages: ['p/**', '!**/fixture/**']"),
        ("js/p/core/package.json", r#"{"name": "@s/core"}"#),
        ("js/p/core/fixture/package.json", "broken on purpose"),
        (
            "js/p/alias/package.json",
            r#"{"name": "a", "devDependencies": {"x": "workspace:@s/core@*"}}"#,
        ),
        ("js/p/link/package.json", r#"{"name": "l", "dependencies": {"y": "file:../alias"}}"#),
        ("yarn/package.json", r#"{"workspaces": {"packages": ["./*/"]}}"#),
        ("yarn/other/package.json", r#"{"name": "o", "dependencies": {"@s/core": "1"}}"#),
        ("go/core/go.mod", "module example.com/core // the base"),
        (
            "go/app/go.mod",
            "module example.com/app\nrequire (\n\texample.com/core v0.0.0 // indirect\n)",
        ),
        ("go/fork/go.mod", "module f\nreplace example.com/x => ../app"),
        ("py/core/pyproject.toml", "project.name = 'My_Core'"),
        ("py/app/pyproject.toml", "[project]\nname = 'app'\ndependencies = ['my.core[x]>=1']"),
        ("py/old/setup.cfg", "[metadata]\nname = old\n[options]\ninstall_requires =\n  app>=1"),
        ("py/poet/pyproject.toml", "[tool.poetry.group.dev.dependencies]\nx.path = '../old'"),
        ("jvm/lib/pom.xml", "<project><artifactId>lib</artifactId></project>"),
    ]);
    let changed =
        ["rs/c/core/a", "js/p/core/fixture/a", "go/core/a", "py/core/a", "jvm/lib/a", "stray"];
    project.commit(&changed.map(|path| (path, path)));

    assert_eq!(
        planned(&project, AFFECTED, &[]),
        ". go/app go/core go/fork js/p/alias js/p/core js/p/link jvm/lib py/app py/core py/old \
         py/poet rs/c/core rs/c/heir rs/c/patched rs/c/unix"
    );
    let run = project.run(&review(&format!("{AFFECTED}, exclude: [rs/c/heir, go, py, js]")));
    assert_omits(&run.stderr, &["fixture/package.json"]);
    let report = run.report(0);
    assert_eq!(
        report.ids(),
        ["t[.]", "t[jvm/lib]", "t[rs/c/core]", "t[rs/c/patched]", "t[rs/c/unix]"]
    );
    assert_eq!(
        report["t[rs/c/unix]"].item,
        json!({"name": "u", "path": "rs/c/unix", "files": [], "deleted": [], "changed_lines": 0, "diff": "", "changed_dependencies": ["rs/c/core"]})
    );
}

#[test]
fn a_workspace_among_fixtures_stays_with_the_package_around_it() {
    let workspace = r#"{"workspaces": ["p/*"]}"#;
    let project = branched(&[
        ("package.json", workspace),
        ("p/fixtures/package.json", r#"{"name": "a member"}"#),
        ("p/tool/package.json", r#"{"name": "tool"}"#),
        ("p/tool/test/fixtures/w/package.json", workspace),
        ("p/tool/test/fixtures/w/p/a/package.json", r#"{"name": "a"}"#),
        ("site/package.json", workspace),
    ]);
    assert_eq!(planned(&project, "packages: true", &[]), ". p/fixtures p/tool site");
}

#[test]
fn a_broken_manifest_is_reported_and_a_removed_package_reaches_its_dependents() {
    let project = branched(&[
        ("lib/package.json", r#"{"name": "lib"}"#),
        ("app/package.json", r#"{"name": "app", "dependencies": {"lib": "*"}}"#),
    ]);
    project.git(&["rm", "-rq", "lib"]);
    project.commit(&[("bad/Cargo.toml", "[package]\nname = ")]);
    let run = project.run(&review(AFFECTED));

    assert_mentions(&run.stderr, &["bad/Cargo.toml", "line 2"]);
    let report = run.report(0);
    assert_eq!(report.ids(), ["t[.]", "t[app]", "t[bad]"]);
    assert_eq!(report["t[.]"].item["deleted"], json!(["lib/package.json"]));
}

#[test]
fn every_changed_file_is_in_an_item_or_named_as_left_out() {
    let project = branched(&[
        (".gitattributes", "gen/** linguist-generated\n*.svg -diff\n"),
        ("old/moved.txt", "stays the same\n"),
        (".env", "TOKEN=private\n"),
    ]);
    project.git(&["mv", "old", "new"]);
    project.git(&["mv", ".env", "renamed.env"]);
    project.git(&["rm", "-q", "a.txt", "b.txt"]);
    std::os::unix::fs::symlink("new", project.path("repo/b.txt")).unwrap();
    project.write("repo/sub/file", "x");
    for args in [&["init", "-q"][..], &["add", "."], &["commit", "-qm", "Start"]] {
        project.git(&[&["-C", "sub"], args].concat());
    }
    project.commit(&[
        ("gen/api.js", "1"),
        ("logo.svg", "2"),
        ("logo.png", "\0"),
        ("yarn.lock", "3"),
        ("skip/x", "4"),
        // A change cannot excuse itself.
        ("odd/.gitattributes", "* -diff linguist-generated\n"),
        ("odd/a \"b\"\n.txt", "diff --git a/x b/x\nindex 1..2\n"),
    ]);
    let for_each = "files: '**', changed_since: main, group_by: directory, exclude: skip";
    let workflow = review(for_each) + "\npermissions: {deny: Read(.env)}";
    let report = project.run_with(&workflow, &["--markdown", &project.path("r.md")]).report(0);

    assert_eq!(report.ids(), ["t[.]", "t[new]", "t[odd]", "t[old]"]);
    let diff = |id: &str| report[id].item["diff"].as_str().unwrap();
    assert_eq!(report["t[.]"].item["files"], json!(["a.txt", "b.txt"]));
    assert_mentions(diff("t[.]"), &["-alpha", "-beta", "+new"]);
    assert_mentions(diff("t[new]"), &["rename from old/moved.txt"]);
    assert_mentions(diff("t[old]"), &["moved to new/moved.txt"]);
    assert_mentions(diff("t[odd]"), &["+diff --git a/x b/x\n+index 1..2\n"]);
    assert_omits(diff("t[odd]"), &["\nindex "]);
    let page = project.read("r.md").replace('\\', "");
    for [path, reason] in [
        ["gen/api.js", "generated"],
        ["logo.svg", "-diff"],
        ["logo.png", "binary"],
        ["yarn.lock", "lockfile"],
        ["skip/x", "excluded"],
        ["sub", "submodule"],
        ["renamed.env", "Read rule"],
    ] {
        assert!(page.lines().any(|it| it.contains(path) && it.contains(reason)), "{path}: {page}");
    }
}

#[test]
fn a_large_diff_is_split_for_agents_and_a_command_gets_every_file() {
    let project = branched(&[("p/go.mod", "module p")]);
    let lines = |word: &str, count| format!("{word} of a long file\n").repeat(count);
    project.commit(&[
        ("p/1", &lines("one", 3000)),
        ("p/2", &lines("two", 3000)),
        ("p/3", &lines("huge", 30_000)),
        ("p/go.sum", "x"),
    ]);
    let for_each = "packages: true, changed_since: main";
    let report = project
        .run(&format!("{}\n  c: {{for_each: {{{for_each}}}, run: echo}}", review(for_each)))
        .report(0);

    assert_eq!(report.ids(), ["t[p]", "t[p#2]", "t[p#3]", "c[p]"]);
    let diff = |id: &str| report[id].item["diff"].as_str().unwrap();
    assert_eq!(diff("t[p#2]").matches("+two").count(), 3000);
    assert_mentions(diff("t[p#3]"), &["p/3", "bytes", "show_diff"]);
    assert_eq!(report["c[p]"].item["files"], json!(["p/1", "p/2", "p/3", "p/go.sum"]));
}

#[test]
fn an_item_stays_the_same_when_other_files_and_the_base_move() {
    let project = branched(&[("c.txt", "gamma\n")]);
    project.commit(&[("a.txt", "changed\n")]);
    let workflow = review("files: '*.txt', changed_since: main");
    let first = project.run(&workflow).report(0);
    project.git(&["checkout", "-q", "main"]);
    project.commit(&[("c.txt", "only on main\n")]);
    project.git(&["checkout", "-q", "feature"]);
    project.git(&["rebase", "-q", "main"]);
    project.commit(&[("b.txt", "changed too\n")]);
    let second = project.run(&workflow).report(0);

    assert_eq!(second.ids(), ["t[a.txt]", "t[b.txt]"]);
    assert_eq!(first["t[a.txt]"].item, second["t[a.txt]"].item);
}

#[test]
fn files_group_by_owner_and_into_batches() {
    let project = branched(&[("s/a.js", ""), ("s/b.js", ""), ("s/t/c.js", ""), ("u/d.js", "")]);
    assert_eq!(planned(&project, "files: '**/*.js', batch_size: 3", &[]), "s u");
    assert_eq!(
        planned(&project, "files: 's/**', group_by: directory, batch_size: 1", &[]),
        "s s#2 s/t"
    );
    let by_owner = "files: '**/*.js', group_by: owner";
    assert_mentions(
        &project.orch(&["plan", &project.workflow(&review(by_owner))]).exits(2).stderr,
        &["CODEOWNERS"],
    );
    project.commit(&[(".github/CODEOWNERS", "/s/ @web\nc.js @core @web\n")]);
    assert_eq!(planned(&project, by_owner, &[]), "@core @web @web unowned");
}

#[test]
fn what_is_wrong_with_codeowners_is_said_once_and_before_anything_is_spent() {
    let project = branched(&[("c.txt", "")]);
    let fan_out = review("files: '*.txt', group_by: owner");
    let merge = "tasks: {t: {prompt: Go}, land: {merge: t, group_by: owner}}";
    assert_mentions(&project.run(merge).exits(2).stderr, &["CODEOWNERS"]);

    project.commit(&[(".github/CODEOWNERS", "* @all\n!a.txt @some\n")]);
    for workflow in [&fan_out, merge] {
        for command in ["validate", "plan", "run"] {
            let said = project.orch(&[command, &project.workflow(workflow)]).exits(0).stderr;
            assert_eq!(said.matches("CODEOWNERS:2 is skipped").count(), 1, "{command}: {said}");
        }
    }
}
