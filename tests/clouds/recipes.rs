//! The CI recipes for the clouds, with the variables and scripts that they show.

use std::collections::BTreeMap;

use orch_workflows::{SourceFile, read_yaml};

use super::*;

fn recipe(name: &str) -> Value {
    let bytes = std::fs::read(source_root().join("examples/ci").join(name)).unwrap();
    read_yaml(&SourceFile { path: name.into(), bytes }).unwrap()
}

fn variables(map: &Value) -> String {
    let pairs = map
        .as_object()
        .unwrap()
        .iter()
        .map(|(name, it)| format!("{name}={} ", it.as_str().unwrap()));
    pairs.collect()
}

#[test]
fn each_github_job_gets_in_with_its_oidc_token() {
    for (name, job) in recipe("github-clouds.yml")["jobs"].as_object().unwrap() {
        let step = job["steps"].as_array().unwrap().last().unwrap();
        assert_eq!(job["permissions"]["id-token"], "write");
        let runner = match name.as_str() {
            "vertex" => "GOOGLE_APPLICATION_CREDENTIALS=@DIR/google.json".into(),
            _ => format!(
                "ACTIONS_ID_TOKEN_REQUEST_URL=@URL/oidc?v=2 ACTIONS_ID_TOKEN_REQUEST_TOKEN={JOB_SECRET}"
            ),
        };
        let world = World::new(
            step["with"]["model"].as_str().unwrap(),
            &(variables(&step["env"]) + &runner),
            steps([done()]),
        );
        world.project.run(&single("agent: explore", "")).exits(0);
        assert_eq!(world.cloud.state().issued, 1, "{name}");
    }
}

#[test]
fn each_gitlab_job_gets_in_with_its_oidc_token() {
    let recipe = recipe("gitlab-clouds.yml");
    for (name, job) in recipe.as_object().unwrap().iter().filter(|(name, _)| !name.starts_with('.'))
    {
        let [prepare, doctor] = [0, 1].map(|index| job["script"][index].as_str().unwrap());
        let world = World::new(
            doctor.rsplit(' ').next().unwrap(),
            &variables(&job["variables"]),
            crate::doctor::obedient,
        );
        let audience = job["id_tokens"]["ID_TOKEN"]["aud"].as_str().unwrap();
        let token = format!(
            "job-token-for-{}",
            if audience.contains("google") { "google" } else { audience }
        );
        let prepare = prepare.replace(
            "https://sts.googleapis.com/v1/token",
            &format!("{}/google", world.cloud.http.url()),
        );
        let script =
            format!("{prepare}\n{}", doctor.replacen("orch", env!("CARGO_BIN_EXE_orch"), 1));
        let said = world
            .project
            .bash(&script, &BTreeMap::from([("ID_TOKEN".into(), token)]))
            .exits(0)
            .stdout;
        assert_mentions(&said, &["ok    tool call"]);
        assert_eq!(world.cloud.state().issued, 1, "{name}");
    }
}
