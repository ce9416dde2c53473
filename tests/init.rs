//! `orch init`, `orch completions` and `--help`: what a new user meets first.

use std::collections::BTreeMap;

use crate::support::*;

const GITHUB: &str = "repo/.github/workflows/orch-review.yml";
const GITLAB: &str = "repo/.gitlab/orch-review.yml";

#[test]
fn the_starter_fits_its_schema_and_runs_by_the_commands_that_init_prints() {
    let project = Project::new();
    project.commit(&[("web/package.json", r#"{"name": "web"}"#)]);
    let server = project.serve(|_| say("Scripted."));
    let said = project.orch(&["init", "--workflow"]).exits(0).stdout;

    let starter = project.read("repo/.orch/workflow.yaml");
    assert!(starter.starts_with("# yaml-language-server: $schema=schema.json\n"));
    let schema: Value = serde_json::from_str(&project.read("repo/.orch/schema.json")).unwrap();
    assert_eq!(schema, project.orch(&["schema"]).json());
    jsonschema::validate(&schema, &serde_saphyr::from_str(&starter).unwrap()).unwrap();

    assert_mentions(&said, &["orch plan .orch/workflow.yaml", "orch run .orch/workflow.yaml"]);
    assert_omits(&project.orch(&["plan", ".orch/workflow.yaml"]).exits(0).stderr, &["warning"]);
    let report = project.orch(&["run", ".orch/workflow.yaml", "--json"]).report(0);
    assert_eq!(report["ask[web]"].status, Status::Succeeded);
    assert_eq!(report["answer"].status, Status::Succeeded);
    report.assert_matches_bill(&server);
}

#[test]
fn by_default_it_sets_up_the_review_alone_and_each_commented_setting_is_valid() {
    let project = Project::new();
    project.serve(|_| done());
    let said = project.orch(&["init", "--ci", "none"]).exits(0).stdout;
    assert_mentions(&said, &["orch plan review"]);
    assert_eq!(project.git(&["status", "--porcelain", "-uall"]), "?? .orch/review.inputs.yaml");

    let settings = project.read("repo/.orch/review.inputs.yaml");
    let settings = regex::Regex::new(r"(?m)^# (\w+:|  -)").unwrap().replace_all(&settings, "$1");
    project.commit(&[(".orch/review.inputs.yaml", &settings), ("src/a", ""), ("migrations/a", "")]);
    project.orch(&["validate", "review"]).exits(0);
}

#[test]
fn the_tasks_in_the_starters_comment_are_valid() {
    let project = Project::new();
    project.serve(|_| done());
    project.orch(&["init", "--workflow"]).exits(0);
    let starter = project.read("repo/.orch/workflow.yaml");
    let (active, commented) = starter.split_once("  #\n").unwrap();
    let workflow = project.workflow(&format!("{active}{}", commented.replace("  # ", "  ")));

    assert_mentions(&project.orch(&["plan", &workflow]).exits(0).stdout, &["edit", "land"]);
}

#[test]
fn the_ci_is_told_by_the_flag_then_the_files_then_the_origin() {
    let written = |files: &[(&str, &str)], origin: &str, flags: &[&str]| {
        let project = Project::new();
        project.commit(&[files, &[("c.txt", "")]].concat());
        project.git(&["remote", "add", "origin", origin]);
        let said = project.orch(&[&["init"], flags].concat()).exits(0).stdout;
        (project.has(GITHUB), project.has(GITLAB), said.contains("orch init --ci"))
    };
    let (github, gitlab) = ("git@github.example:shop/app.git", "https://gitlab.example/shop/app");

    assert_eq!(written(&[], github, &[]), (true, false, false));
    assert_eq!(written(&[], gitlab, &[]), (false, true, false));
    assert_eq!(written(&[(".gitlab-ci.yml", "")], github, &[]), (false, true, false));
    assert_eq!(written(&[(".github/workflows/ci.yml", "")], gitlab, &[]), (true, false, false));
    assert_eq!(written(&[], github, &["--ci", "gitlab"]), (false, true, false));
    assert_eq!(written(&[], github, &["--ci", "none"]), (false, false, false));
    assert_eq!(written(&[], "https://forge.example/shop/app", &[]), (false, false, true));
}

#[test]
fn it_writes_the_recipes_of_the_examples() {
    let project = Project::new();
    assert_mentions(&project.orch(&["init", "--ci", "github"]).exits(0).stdout, &["_OWNER_"]);
    assert_mentions(&project.orch(&["init", "--ci", "gitlab"]).exits(0).stdout, &["_ORCH_URL_"]);

    project.orch(&["init", "--ci", "forgejo"]).exits(0);

    let forgejo = project.read("repo/.forgejo/workflows/orch-review.yml");
    assert_eq!(forgejo, include_str!("../examples/ci/gitea-review.yml"));
    assert_eq!(project.read(GITHUB), include_str!("../examples/ci/github-review.yml"));
    assert_eq!(project.read(GITLAB), include_str!("../examples/ci/gitlab-review.yml"));
    assert_eq!(
        project.read("repo/.gitlab-ci.yml"),
        "include:\n  - local: .gitlab/orch-review.yml\n"
    );
}

#[test]
fn only_force_replaces_a_file_and_never_the_pipeline() {
    let project = Project::new();
    project.commit(&[(".orch/workflow.yaml", "mine"), (".gitlab-ci.yml", "mine")]);

    let said = project.orch(&["init", "--workflow"]).exits(0).stdout;
    assert_mentions(&said, &["Kept your .orch/workflow.yaml", "--force", "under `include:`"]);
    assert_eq!(project.read("repo/.orch/workflow.yaml"), "mine");

    let said = project.orch(&["init", "--workflow", "--force"]).exits(0).stdout;
    assert_mentions(&said, &["Replaced .orch/workflow.yaml", "schema.json is up to date"]);
    assert_mentions(&project.read("repo/.orch/workflow.yaml"), &["tasks:"]);
    assert_eq!(project.read("repo/.gitlab-ci.yml"), "mine");
}

#[test]
fn a_link_is_never_written_through() {
    let project = Project::new();
    project.write("repo/.orch/keep", "");
    let link = project.path("repo/.orch/workflow.yaml");
    std::os::unix::fs::symlink(project.path("outside/target"), link).unwrap();

    assert_mentions(&project.orch(&["init", "--workflow"]).exits(0).stdout, &["Kept"]);
    project.orch(&["init", "--workflow", "--force"]).exits(0);
    assert!(!project.has("outside/target"));
}

#[test]
fn from_a_subfolder_it_writes_at_the_root_and_prints_commands_that_work_there() {
    let project = Project::new();
    project.serve(|_| done());
    project.write("repo/deep/file", "");
    let said = project.spawn_after("cd deep", &["init", "--workflow"]).wait().exits(0).stdout;

    assert!(project.has("repo/.orch/workflow.yaml"));
    let command = said.lines().find_map(|line| line.split_once("for free: orch ")).unwrap().1;
    project.spawn_after("cd deep", &command.split(' ').collect::<Vec<_>>()).wait().exits(0);
}

#[test]
fn it_names_what_keeps_it_from_writing() {
    let project = Project::new();
    let outside = project.orch(&["init", "-C", &project.path("outside")]).exits(2);
    assert_mentions(&outside.stderr, &["git", "repository"]);

    project.write("repo/.orch", "a file");
    assert_mentions(&project.orch(&["init"]).exits(2).stderr, &["cannot write", ".orch"]);
}

#[test]
fn bash_completes_commands_and_flags() {
    let project = Project::new();
    project.write("repo/orch.bash", project.orch(&["completions", "bash"]).exits(0).stdout);
    let complete = |words: &str| {
        let script = format!(
            r#"source orch.bash; COMP_WORDS=({words}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))
            _orch orch "${{COMP_WORDS[-1]}}" "${{COMP_WORDS[-2]}}"; echo "${{COMPREPLY[@]}}""#
        );
        project.bash(&script, &BTreeMap::new()).exits(0).stdout
    };

    assert_eq!(complete("orch val"), "validate\n");
    assert_eq!(complete("orch run --fail"), "--fail-on\n");
    assert_eq!(complete("orch init --ci git"), "github gitlab gitea\n");
}

#[test]
fn completions_name_the_shells_that_they_know() {
    let project = Project::new();
    assert!(project.orch(&["completions", "zsh"]).exits(0).stdout.starts_with("#compdef orch"));
    assert_mentions(&project.orch(&["completions", "csh"]).exits(2).stderr, &["bash", "fish"]);
}

#[test]
fn help_shows_the_examples_of_its_command() {
    let help = Project::new().orch(&["resume", "--help"]).exits(0).stdout;
    assert_mentions(&help, &["Examples:", "orch resume --onto"]);
    assert_omits(&help, &["orch run ", "\x1b"]);
}
