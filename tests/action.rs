//! The GitHub action and the CI recipes. Their shell runs for real, on scripted replies.

pub(crate) mod gitlab;
pub(crate) mod releases;
pub(crate) mod runner;

use std::collections::BTreeMap;
use std::path::Path;

use self::releases::{COMMIT, Releases, calls};
use self::runner::{Action, Job, TOKEN, saved};
use crate::support::*;

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");
const TAG: &str = concat!("v", env!("CARGO_PKG_VERSION"));

const CONFIG: &str = "
model: scripted/model
providers: {scripted: {api: script, file: replies.yaml}}
models: {scripted/model: {context_window: 200000, price: {input: 1, output: 5}}}
";
const REPLIES: &str = "
sessions:
  - when: Write the summary
    replies: [calls: [submit_result: {summary: Scripted summary., output: {findings: []}}]]
  - when: 'Your file: a.txt'
    replies:
      - calls: [read_file: {path: a.txt}]
      - calls: [write_file: {path: a.txt, content: refactored}]
      - calls: [submit_result: {summary: Refactor a.txt}]
  - replies:
      - calls: [read_file: {path: a.txt}]
      - calls:
          - submit_result:
              summary: Scripted review.
              output:
                findings:
                  - {path: a.txt, line: 2, quote: gamma, severity: high, title: Wrong, body: It is.}
";

type Variables = BTreeMap<String, String>;

fn variables(pairs: &[(&str, &str)]) -> Variables {
    pairs.iter().map(|&(name, value)| (name.into(), value.into())).collect()
}

/// A checkout one commit ahead of `origin/main`, in which the scripted review finds one fault.
fn checkout() -> (Project, Releases) {
    let project = Project::new();
    project.git(&["update-ref", "refs/remotes/origin/main", "HEAD"]);
    project.git(&["checkout", "-q", "--detach"]);
    project.commit(&[("a.txt", "alpha\ngamma\n")]);
    script_the_model(&project);
    let releases = Releases::serve(&project);
    (project, releases)
}

/// A review finds fault with the line `gamma` of `a.txt`, and a refactor rewrites that file.
pub(crate) fn script_the_model(project: &Project) {
    project.write("home/.config/orch/config.yaml", CONFIG);
    project.write("home/.config/orch/replies.yaml", REPLIES);
}

/// A job whose action is a crate of one line, which real cargo builds in a moment.
fn with_small_sources<'a>(project: &'a Project, releases: &Releases) -> Job<'a> {
    let package = format!("name = \"orch\"\nversion = \"{}\"\n", &TAG[1..]);
    for (path, content) in [
        ("Cargo.toml", format!("[package]\n{package}edition = \"2024\"\n")),
        ("Cargo.lock", format!("version = 4\n\n[[package]]\n{package}")),
        ("src/main.rs", "fn main() { println!(\"the small orch ran\") }".into()),
    ] {
        project.write(&format!("action/orchestrator/{path}"), content);
    }
    let layout = format!(
        "cd ../action; cp -r '{ROOT}/action' .; mkdir -p base agents workflows worker
         printf '[workspace]\\nexclude = [\"orchestrator\"]\\n[workspace.package]\\n' >Cargo.toml
         echo 'version = \"{}\"' >>Cargo.toml",
        &TAG[1..]
    );
    project.bash(&layout, &Variables::new()).exits(0);
    let toolchain = Path::new(env!("CARGO")).parent().unwrap().display();
    let path = format!("{toolchain}:{}", std::env::var("PATH").unwrap());
    Job::new(project, releases).with_env(&[
        ("GITHUB_ACTION_PATH", &project.path("action")),
        ("PATH", &path),
        ("CARGO_NET_OFFLINE", "true"),
    ])
}

#[test]
fn it_installs_the_release_reviews_and_passes_every_output_on() {
    let (project, releases) = checkout();
    let job = Job::new(&project, &releases).run(&[("fail-on", "high")]).exits(4);

    assert_mentions(
        &job.log,
        &["checksum checked", "::error file=a.txt,line=2", "no pull request"],
    );
    assert_eq!(job.output("findings"), "1");
    assert_eq!(job.output("exit-code"), "4");
    let given = job.context.iter().filter_map(|(path, value)| {
        path.strip_prefix("steps.run.outputs.").map(|name| (name, value))
    });
    for (name, value) in given {
        assert_eq!(&job.output(name), value);
    }
    for name in Action::read().outputs.keys() {
        assert_ne!(job.output(name), "", "{name}");
    }
    for report in ["report.html", "summary.md", "orch.sarif", "junit.xml"] {
        assert!(Path::new(&job.output("reports")).join(report).is_file(), "{report}");
    }
    assert_mentions(&project.read("runner/summary"), &["Wrong"]);
    assert_eq!(project.git(&["status", "--porcelain"]), "");
    // A later step of the job finds the program and the run.
    assert_mentions(&project.bash("orch runs", &job.env).exits(0).stdout, &[&job.output("run-id")]);
}

#[test]
fn a_second_job_pays_nothing_even_after_the_first_failed() {
    let (project, releases) = checkout();
    let cost = |with: &[(&str, &str)], code| -> f64 {
        Job::new(&project, &releases).run(with).exits(code).output("cost-usd").parse().unwrap()
    };

    assert!(cost(&[("fail-on", "high")], 4) > 0.0);
    assert_eq!(cost(&[], 0), 0.0);
    assert!(cost(&[("cache", "false")], 0) > 0.0);
    assert_eq!(saved(&project).len(), 2);
}

#[test]
fn a_job_that_a_fork_can_steer_saves_nothing() {
    let (project, releases) = checkout();
    let job = with_small_sources(&project, &releases);
    job.with_env(&[("GITHUB_EVENT_NAME", "workflow_run")]).run(&[("install", "source")]).exits(0);
    let job = Job::new(&project, &releases);
    job.with_env(&[("GITHUB_EVENT_NAME", "pull_request_target")]).run(&[]).exits(0);

    assert_eq!(saved(&project), [""; 0]);
}

#[test]
fn inputs_arrive_as_text() {
    let (project, releases) = checkout();
    let workflow = project.workflow(
        "inputs: {a: {}, b: {}}\n\
         tasks: {t: {prompt: 'Write the summary ${{ inputs.a }}|${{ inputs.b }}'}, u: {prompt: x}}",
    );
    let text = r#"$(touch made) `touch made` "; * \n ${{ github.token }}"#;
    let inputs = format!("a={text}\n\n  b=--no-cache\n");
    let with = [("workflow", workflow.as_str()), ("inputs", &inputs), ("args", "--only\nt")];
    let job = Job::new(&project, &releases).run(&with).exits(0);

    let transcript = project.bash("orch show t", &job.env).exits(0).stdout;
    assert_mentions(&transcript, &[&format!("{text}|--no-cache")]);
    assert!(!project.has("repo/made"));
    assert!(Action::read().runs.steps.iter().all(|step| !step.run.contains("${{")));
}

#[test]
fn a_bad_input_stops_the_job_before_anything_runs() {
    let (project, releases) = checkout();
    let job = Job::new(&project, &releases).run(&[("publish", "yes\n::notice::x")]).exits(2);
    assert_mentions(&job.log, &["'publish' is 'yes%0A::notice::x'", "findings branches none"]);
    assert_eq!(calls(&project), [""; 0]);

    let job = Job::new(&project, &releases).run(&[("budget-usd", "lots")]).exits(2);
    assert_mentions(&job.log, &["--budget-usd"]);
    assert_eq!((job.output("run-id"), saved(&project)), (String::new(), vec![]));
}

#[test]
fn user_namespaces_are_allowed_on_a_hosted_runner_and_asked_for_on_any_other() {
    let (project, releases) = checkout();
    let programs = "sysctl() { echo 1; }\nsudo() { echo \"sudo $*\"; }\n";
    project.write("outside/runner.sh", programs);
    for (runner, said) in
        [("github-hosted", "sudo -n sysctl -q"), ("self-hosted", "run 'sudo sysctl")]
    {
        let env =
            [("BASH_ENV", &*project.path("outside/runner.sh")), ("RUNNER_ENVIRONMENT", runner)];
        let job = Job::new(&project, &releases).with_env(&env).run(&[]).exits(0);
        assert_mentions(
            &job.log,
            &[&format!("{said} kernel.apparmor_restrict_unprivileged_userns=0")],
        );
    }
}

#[test]
fn a_token_that_the_job_or_its_checkout_left_about_is_dropped_or_named() {
    let (project, releases) = checkout();
    project.git(&["config", "http.https://forge.example/.extraheader", "AUTHORIZATION: made-up"]);
    let job = Job::new(&project, &releases).with_env(&[("GITHUB_TOKEN", TOKEN)]).run(&[]).exits(0);

    assert_eq!(calls(&project).last().unwrap(), "run");
    assert_mentions(&job.log, &["::warning title=orch::", "persist-credentials: false"]);
    assert_omits(&job.log, &["made-up"]);
}

#[test]
fn a_broken_download_fails_the_job_and_is_never_run() {
    let (project, releases) = checkout();
    let checksum = format!("{}.sha256", releases.archive);
    let fails_with = |words| {
        let job = Job::new(&project, &releases).run(&[]).exits(2);
        assert_mentions(&job.log, &[words]);
        assert_omits(&job.log, &["Building"]);
    };

    project.write(&checksum, "0".repeat(64));
    fails_with("does not match its checksum");
    std::fs::remove_file(project.path(&checksum)).unwrap();
    fails_with("Cannot download the checksum");
    project.write("www/forbidden", "");
    fails_with("(403)");
    assert_eq!(calls(&project), [""; 0]);
}

#[test]
fn a_pinned_commit_takes_the_release_that_was_built_from_it() {
    let (project, releases) = checkout();
    let job = Job::new(&project, &releases).with_context("github.action_ref", COMMIT);
    assert_mentions(&job.run(&[]).exits(0).log, &["checksum checked"]);
}

#[test]
fn without_a_fitting_release_it_says_why_and_builds_once() {
    let (project, releases) = checkout();
    // Cargo would read this if it ran in the checkout.
    project.write("repo/.cargo/config.toml", "[build]\nrustc = \"false\"");
    let log = |name, value| {
        with_small_sources(&project, &releases).with_context(name, value).run(&[]).exits(0).log
    };
    let other = "f".repeat(40);

    let first = log("github.action_ref", "main");
    assert_mentions(&first, &["'main' is neither", "Building", "the small orch ran"]);
    for (name, value, reason) in [
        ("github.action_ref", other.as_str(), "built from another commit"),
        ("github.action_repository", "tools/fork", "there is no http"),
        ("github.action_repository", "", "local folder"),
    ] {
        assert_mentions(&log(name, value), &[reason, "an earlier job built", "the small orch ran"]);
    }
    assert_eq!(calls(&project), [""; 0]);
}

#[test]
fn asked_for_source_it_ignores_the_release_and_rebuilds_changed_sources() {
    let (project, releases) = checkout();
    for content in ["one", "two"] {
        project.write("action/worker/file", content);
        let job = with_small_sources(&project, &releases).run(&[("install", "source")]).exits(0);
        assert_mentions(&job.log, &["Building", "the small orch ran"]);
    }
}

#[test]
fn every_recipe_names_this_version() {
    for recipe in std::fs::read_dir(format!("{ROOT}/examples/ci")).unwrap() {
        let text = std::fs::read_to_string(recipe.unwrap().path()).unwrap();
        let pins = [format!("_OWNER_/orch@{TAG} "), format!("ORCH_VERSION: {TAG}\n")];
        let is_add_on = text.contains("Include this file beside");
        assert!(is_add_on || pins.iter().any(|pin| text.contains(pin)), "{text}");
    }
}
