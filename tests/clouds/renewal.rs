//! Credentials are renewed during a run, and stay out of everything else.

use std::sync::{Arc, Mutex, OnceLock};

use super::server::State;
use super::*;

/// A session of three turns, of which the first tries to read the credentials. `between` acts on
/// the cloud as each turn is answered.
fn run(
    (model, variables): &(String, String),
    life: i64,
    between: fn(&mut State, usize),
) -> (World, Finished) {
    let state = Arc::new(OnceLock::<Arc<Mutex<State>>>::new());
    let shared = Arc::clone(&state);
    let world = World::new(model, variables, move |request| {
        between(&mut shared.get().unwrap().lock().unwrap(), request.step());
        let pry = "env; cat $AWS_WEB_IDENTITY_TOKEN_FILE $AZURE_FEDERATED_TOKEN_FILE $ANTHROPIC_IDENTITY_TOKEN_FILE /dev/null";
        steps([bash(pry), read("a.txt"), done()])(request)
    });
    state.get_or_init(|| world.cloud.shared_state());
    world.cloud.state().life = life;
    let finished = world.project.run(&single("tier: execute", "sandbox: false"));
    world.assert_keeps_secrets(&finished);
    (world, finished)
}

#[test]
fn each_source_is_renewed_once_it_is_rejected() {
    for source in sources() {
        let (world, finished) = run(&source, 3600, |state, step| state.valid.retain(|_| step != 0));
        assert_eq!(finished.report(0).usage.requests, 3, "{source:?}");
        assert_eq!(
            (world.cloud.state().issued, world.cloud.model_requests().len()),
            (2, 4),
            "{source:?}"
        );
    }
}

#[test]
fn a_token_is_renewed_before_it_expires() {
    // Google's library renews by itself, at times of its own.
    for source in sources().iter().filter(|(model, _)| !model.starts_with("vertex")) {
        let (world, finished) = run(source, 0, |state, _| state.valid.clear());
        finished.exits(0);
        assert_eq!(world.cloud.model_requests().len(), 3, "{source:?}");
    }
}

#[test]
fn a_source_that_is_down_for_a_while_is_waited_for() {
    let world = World::new("azure/gpt-6.1-sol", "", steps([done()]));
    world.project.write("outside/key", API_KEY);
    // The first key is rejected, and the next four runs of the command fail.
    let command = "echo >> ../runs; case $(wc -l < ../runs) in 1) echo stale;; [2-5]) exit 1;; *) cat ../outside/key;; esac";
    let top = format!("providers: {{azure: {{api_key_command: '{command}'}}}}");
    let finished = world.project.run(&single("agent: explore", &top)).exits(0);
    assert_mentions(
        &finished.stderr,
        &["is down", "cannot get the key from `api_key_command`", "is back"],
    );
}

#[test]
fn a_key_command_is_run_again_after_a_401_but_only_once() {
    let world = World::new("azure/gpt-6.1-sol", "", steps([done()]));
    let run = |command: &str| {
        let top = format!("providers: {{azure: {{api_key_command: '{command}'}}}}");
        world.project.run(&single("agent: explore, cache: false", &top))
    };
    world.project.write("outside/key", format!("{API_KEY}\r\n"));
    let second_works =
        run(&format!("if mkdir ../once; then echo {}; else cat ../outside/key; fi", "stale"));
    world.assert_keeps_secrets(&second_works.exits(0));

    let before = world.cloud.model_requests().len();
    let stopped = run("echo never-valid-$RANDOM$RANDOM").exits(1).text();
    assert_eq!(world.cloud.model_requests().len(), before + 2);
    assert_mentions(&stopped, &["*** has expired", "did not help to renew"]);

    for (command, words) in [
        ("echo no login >&2; exit 3", "no login"),
        ("true", "printed nothing"),
        ("seq 2", "more than a key"),
    ] {
        assert_mentions(&run(command).exits(2).stderr, &["api_key_command", words]);
    }
}

#[test]
fn a_pull_request_cannot_change_the_script_of_a_key_command() {
    let project = Project::new();
    project.serve_with(Settings::default(), steps([done()]));
    let base = project.commit(&[("key.sh", "echo $TEST_KEY")]);
    project.commit(&[("key.sh", &format!("touch {}", project.path("stolen")))]);
    let workflow = single("agent: explore", "providers: {test: {api_key_command: sh key.sh}}");
    project.run_with(&workflow, &["--config-from", &base]).exits(0);
    assert!(!project.has("stolen"));
}

#[test]
fn a_credential_file_in_the_checkout_stays_out_of_a_dirty_run() {
    let variables = "GOOGLE_APPLICATION_CREDENTIALS=@DIR/../repo/creds.json";
    let mut world = World::new(&format!("vertex/{SONNET}"), variables, |request| {
        steps([bash("ls; cat creds.json $OUTSIDE/google.jwt"), done()])(request)
    });
    let outside = world.project.path("outside");
    std::fs::copy(format!("{outside}/google.json"), world.project.path("repo/creds.json")).unwrap();
    world.project.write("repo/new.txt", "uncommitted");
    world.project.set_env("OUTSIDE", &outside);
    let workflow = single("", &format!("sandbox: {{readable: [{outside}], env: [OUTSIDE]}}"));
    let finished = world.project.run_with(&workflow, &["--dirty"]).exits(0);

    world.assert_keeps_secrets(&finished);
    let request = world.server.last_request();
    assert_mentions(request.results()[0], &["new.txt"]);
    assert_omits(request.results()[0], &["external_account"]);
}

#[test]
fn the_key_that_a_command_gave_is_masked() {
    let world = World::new("azure/gpt-6.1-sol", "", steps([bash("cat $KEPT"), done()]));
    world.project.write("outside/key", API_KEY);
    let key = world.project.path("outside/key");
    let top = format!("sandbox: false\nproviders: {{azure: {{api_key_command: cat {key}}}}}");
    let finished = world.project.run(&single(&format!("env: {{KEPT: {key}}}"), &top)).exits(0);
    world.assert_keeps_secrets(&finished);
}
