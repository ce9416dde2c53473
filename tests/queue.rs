//! Runs on workers, through a real `nats-server` that each test starts on loopback.
//!
//! `cargo test --test e2e queue:: -- --ignored` runs those that need the server.

mod access;
mod engines;
mod faults;
mod features;
mod fleet;
mod keys;
mod lifecycle;

use crate::support::*;

#[test]
fn a_queue_that_is_not_there_is_an_error_before_anything_is_stored() {
    let project = Project::new();
    let closed = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let url = format!("nats://ci:hunter2@{closed}");
    let workflow = project.workflow("tasks: {t: {run: 'true'}}");
    for command in [&["run", &workflow][..], &["worker"]] {
        let said = project.orch(&[command, &["--queue", &url]].concat()).exits(2).text();
        assert_mentions(&said, &["cannot connect", &closed.to_string(), "nats-server"]);
        assert_omits(&said, &["hunter2"]);
    }
    assert_eq!(project.orch(&["runs", "--json"]).exits(0).json(), json!([]));
}

#[test]
fn flags_that_do_not_fit_together_are_named() {
    let project = Project::new();
    let workflow = project.workflow("tasks: {t: {run: 'true'}}");
    let refusal = |args: &[&str]| project.orch(args).exits(2).stderr;
    assert_mentions(&refusal(&["worker"]), &["--queue <URL>"]);
    assert_mentions(&refusal(&["worker", "--queue", "http://127.0.0.1"]), &["nats://HOST:PORT"]);
    assert_mentions(&refusal(&["run", &workflow, "--queue-ca", "ca.pem"]), &["no --queue URL"]);
    let half = ["worker", "--queue", "tls://127.0.0.1", "--queue-cert", "me.pem"];
    assert_mentions(&refusal(&half), &["--queue-key"]);
}
