//! The GitLab recipes. Each job gets a fresh clone at its own path, and only its artifacts and cache.

use super::releases::{REPOSITORY, Releases, calls};
use super::{Variables, checkout, variables};
use crate::support::*;

pub(crate) const REVIEW: &str = include_str!("../../examples/ci/gitlab-review.yml");
pub(crate) const REFACTOR: &str = include_str!("../../examples/ci/gitlab-refactor.yml");

pub(crate) struct Pipeline<'a> {
    project: &'a Project,
    pub(crate) recipe: Value,
    env: Variables,
}

impl<'a> Pipeline<'a> {
    pub(crate) fn new(
        project: &'a Project,
        releases: &Releases,
        recipe: &str,
        env: &[(&str, &str)],
    ) -> Self {
        let recipe = recipe.replace("_ORCH_URL_", &format!("{}/{REPOSITORY}", releases.url));
        Self { project, recipe: serde_saphyr::from_str(&recipe).unwrap(), env: variables(env) }
    }

    /// Runs a job in the new folder `clone`, with what the job in the folder `after` handed on.
    pub(crate) fn job(&self, name: &str, clone: &str, after: Option<(&str, &Value)>) -> Finished {
        let (project, job) = (self.project, &self.recipe[name]);
        let shared = &self.recipe[job["extends"].as_str().unwrap()];
        let folder = project.path(clone);
        project.git(&["clone", "-q", ".", &folder]);
        let mut env = self.env.clone();
        for (name, value) in shared["variables"].as_object().unwrap() {
            env.insert(name.clone(), value.as_str().unwrap().replace("$CI_PROJECT_DIR", &folder));
        }
        if let Some((earlier, paths)) = after {
            let paths = strings(paths).join(" ");
            project
                .bash(&format!("cd ../{earlier}; cp -a --parents {paths} ../{clone}"), &env)
                .exits(0);
        }
        let run =
            |lines: Vec<&str>| project.bash(&format!("cd '{folder}'\n{}", lines.join("\n")), &env);
        let finished = run([strings(&shared["before_script"]), strings(&job["script"])].concat());
        run(strings(&job["after_script"])).exits(0);
        finished
    }
}

fn strings(list: &Value) -> Vec<&str> {
    list.as_array().into_iter().flatten().map(|it| it.as_str().unwrap()).collect()
}

#[test]
fn the_review_leaves_its_artifacts_and_a_cache_that_makes_the_next_one_free() {
    let (project, releases) = checkout();
    let env = [("CI_MERGE_REQUEST_TARGET_BRANCH_NAME", "main"), ("GITLAB_TOKEN", "made-up")];
    // There is no forge here.
    let recipe = REVIEW.replace(" --threads .orch-ci/threads.json", "");
    let pipeline = Pipeline::new(&project, &releases, &recipe, &env);
    let job = &pipeline.recipe["orch-review"];

    assert_omits(&pipeline.job("orch-review", "first", None).exits(4).stderr, &["warning"]);
    let reports = job["artifacts"]["reports"].as_object().unwrap().values();
    for path in reports.flat_map(Value::as_str).chain(strings(&job["artifacts"]["paths"])) {
        assert!(project.has(&format!("first/{path}")), "{path}");
    }
    assert_mentions(&project.read("first/.orch-ci/codequality.json"), &["a.txt", "major"]);

    pipeline.job("orch-review", "second", Some(("first", &job["cache"]["paths"]))).exits(4);
    let show = "cd ../second; export ORCH_STATE_DIR=.orch-ci/state";
    let result = project.spawn_after(show, &["show", "--json"]).wait().json();
    assert_eq!(result["usage"]["requests"], 0);
    assert_eq!(calls(&project), ["run", "run"]);
}

#[test]
fn a_download_that_does_not_match_its_checksum_is_never_run() {
    let (project, releases) = checkout();
    project.write(&releases.archive, "damaged");
    for (recipe, name) in [(REVIEW, "orch-review"), (REFACTOR, "orch-refactor")] {
        let failed = Pipeline::new(&project, &releases, recipe, &[]).job(name, name, None).exits(1);
        assert_mentions(&failed.text(), &["FAILED"]);
    }
}

#[test]
fn the_refactors_artifacts_carry_its_branch_and_its_run_to_another_clone() {
    let (project, releases) = checkout();
    let recipe = REFACTOR.replace("npm test", "grep refactored a.txt").replace("npm ci", "true");
    let env = [
        ("REFACTOR_INSTRUCTION", "Do it."),
        ("REFACTOR_GLOB", "a.*"),
        ("REFACTOR_BRANCH", "renewal"),
    ];
    Pipeline::new(&project, &releases, &recipe, &env).job("orch-refactor", "job", None).exits(0);

    project.orch(&["import", "../job/.orch-ci/run.tar"]).exits(0);
    assert_eq!(project.git(&["show", "renewal:a.txt"]), "refactored");
    project.resume(&[]).exits(0);
}
