//! The publishing step of the action, and the publishing jobs of the GitLab recipes.

use super::*;
use crate::action::gitlab::{Pipeline, REFACTOR, REVIEW};
use crate::action::releases::{Releases, calls};
use crate::action::runner::Job;
use crate::action::script_the_model;

impl World {
    /// Takes the token out of the job's environment: a recipe has to hand it to the right step.
    fn for_recipes(mut self) -> (Self, Releases) {
        self.project.unset_env(self.pick("GITHUB_TOKEN", "GITLAB_TOKEN"));
        script_the_model(&self.project);
        let releases = Releases::serve(&self.project);
        (self, releases)
    }

    #[track_caller]
    fn assert_the_run_lacked_the_token(&self) {
        let mut calls = calls(&self.project);
        calls.retain(|call| call != "--version");
        calls.retain(|call| *call != format!("threads {TOKEN}"));
        assert_eq!(calls, ["run".to_owned(), format!("publish {TOKEN}")]);
        assert_eq!(self.forge.state().broken_rules, [""; 0]);
    }

    #[track_caller]
    fn assert_refactored_on(&self, branch: &str) {
        let file = self.remote.ask(&["show", &format!("{branch}:a.txt")]);
        assert_eq!(file.as_deref(), Some("refactored"));
        let branches: Vec<_> =
            self.forge.state().requests.iter().map(|it| it.branch.clone()).collect();
        assert_eq!(branches, [branch]);
    }
}

#[test]
fn the_action_comments_on_a_failing_finding_and_passes_once_it_is_dismissed() {
    let (world, releases) = World::with_request(Kind::GitHub).for_recipes();
    world.push(&[("a.txt", "alpha\ngamma\n")]);
    let job = || {
        Job::new(&world.project, &releases)
            .with_env(&[("GITHUB_BASE_REF", "main"), ("GH_TOKEN", "made-up-and-unknown")])
            .with_context("github.token", TOKEN)
            .with_context("github.event.pull_request.number", "1")
            .run(&[("fail-on", "high"), ("publish-args", "--max-comments\n5\n--key\nbackend")])
    };
    job().exits(4);

    assert_eq!(world.places().len(), 1);
    assert_mentions(&world.summary().body, &["Wrong", "scripted"]);
    world.assert_the_run_lacked_the_token();

    world.forge.state().thread("Wrong").resolved_by = Some(PERSON);
    job().exits(0);
}

#[test]
fn the_action_opens_a_request_for_a_refactor() {
    let (world, releases) = World::new(Kind::GitHub).for_recipes();
    let path = format!("{}:{}", world.project.path("bin"), std::env::var("PATH").unwrap());
    let server = format!("http://{}", world.forge.address);
    Job::new(&world.project, &releases)
        .with_env(&[("PATH", &path), ("GITHUB_SERVER_URL", &server)])
        .run(&[
            ("install", "skip"),
            ("workflow", "refactor"),
            ("inputs", "instruction=Do it.\nglob=a.*\nverify=grep refactored a.txt"),
            ("publish", "branches"),
            ("token", TOKEN),
        ])
        .exits(0);

    world.assert_refactored_on("orch-refactor");
    world.assert_the_run_lacked_the_token();
}

#[test]
fn gitlabs_second_job_comments_from_the_firsts_artifacts() {
    let (world, releases) = World::with_request(Kind::GitLab).for_recipes();
    world.push(&[("a.txt", "alpha\ngamma\n")]);
    let env = [("CI_MERGE_REQUEST_TARGET_BRANCH_NAME", "main"), ("GITLAB_TOKEN", TOKEN)];
    let pipeline = Pipeline::new(&world.project, &releases, REVIEW, &env);
    let artifacts = &pipeline.recipe["orch-review"]["artifacts"]["paths"];

    let alone = pipeline.job("orch-review-publish", "alone", None).exits(1);
    assert_mentions(&alone.stdout, &["No run started"]);
    pipeline.job("orch-review-threads", "before", None).exits(0);
    let threads = &pipeline.recipe["orch-review-threads"]["artifacts"]["paths"];
    pipeline.job("orch-review", "first", Some(("before", threads))).exits(4);
    pipeline.job("orch-review-publish", "second", Some(("first", artifacts))).exits(0);

    assert_eq!(world.places().len(), 1);
    world.assert_the_run_lacked_the_token();
}

#[test]
fn gitlabs_jobs_open_a_request_and_go_on_the_next_night() {
    let (world, releases) = World::new(Kind::GitLab).for_recipes();
    let recipe = REFACTOR.replace("npm test", "grep refactored a.txt").replace("npm ci", "true");
    let pipeline = |source| {
        let env = [
            ("REFACTOR_INSTRUCTION", "Do it."),
            ("REFACTOR_GLOB", "a.*"),
            ("REFACTOR_BRANCH", "renewal"),
            ("CI_PIPELINE_SOURCE", source),
            ("GITLAB_TOKEN", TOKEN),
        ];
        Pipeline::new(&world.project, &releases, &recipe, &env)
    };
    let (by_hand, nightly) = (pipeline("web"), pipeline("schedule"));
    let (job, notes) =
        (&by_hand.recipe["orch-refactor"], json!([".orch-ci/notes.json", ".orch-ci/run.tar"]));
    assert_mentions(
        &nightly.job("orch-refactor", "early", None).exits(1).text(),
        &["no saved run"],
    );

    by_hand.job("orch-refactor", "first", None).exits(0);
    by_hand
        .job("orch-refactor-publish", "second", Some(("first", &job["artifacts"]["paths"])))
        .exits(0);
    world.assert_refactored_on("renewal");

    world.push(&[("later.txt", "")]);
    nightly.job("orch-refactor-notes", "third", Some(("first", &job["cache"]["paths"]))).exits(0);
    let said = nightly.job("orch-refactor", "fourth", Some(("third", &notes))).exits(0).text();
    assert_mentions(&said, &["Moving the run", "on 3 requests"]);
    nightly
        .job("orch-refactor-publish", "fifth", Some(("fourth", &job["artifacts"]["paths"])))
        .exits(0);
    world.assert_refactored_on("renewal");
    assert!(world.remote.ask(&["show", "renewal:later.txt"]).is_some());
    assert!(
        ["run", "retry"].iter().all(|call| calls(&world.project).contains(&(*call).to_owned())),
        "they get no token"
    );
}

#[test]
fn the_action_goes_on_with_a_campaign_under_its_two_caps() {
    let (world, releases) = World::new(Kind::GitHub).for_recipes();
    let path = format!("{}:{}", world.project.path("bin"), std::env::var("PATH").unwrap());
    let server = format!("http://{}", world.forge.address);
    let night = |event, nightly_usd| {
        let inputs = [
            ("install", "skip"),
            ("workflow", "refactor"),
            ("inputs", "instruction=Do it.\nglob=a.*\nverify=grep refactored a.txt"),
            ("campaign", "renewal"),
            ("budget-usd", "5"),
            ("nightly-usd", nightly_usd),
            ("publish", "branches"),
        ];
        Job::new(&world.project, &releases)
            .with_env(&[
                ("GITHUB_EVENT_NAME", event),
                ("PATH", &path),
                ("GITHUB_SERVER_URL", &server),
            ])
            .with_context("github.token", TOKEN)
            .run(&inputs)
    };
    night("schedule", "1").exits(2);
    night("workflow_dispatch", "0.0001").exits(3);
    world.push(&[("later.txt", "")]);
    night("schedule", "1").exits(0);
    world.assert_refactored_on("orch-refactor");
    assert_mentions(
        &world.project.read("runner/summary"),
        &["### Progress", "| 0 | 0 | 1 |", "| 1 | 0 | 0 |"],
    );
    assert!(calls(&world.project).contains(&"retry".to_owned()), "it gets no token");
}
