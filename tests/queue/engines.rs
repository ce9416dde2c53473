//! Engines on workers.

use super::fleet::*;
use crate::engines::Engine;
use crate::support::*;

fn a_conversation_moves_to_another_worker(engine: Engine) {
    let mut stalls = [Fault::Stall].into_iter();
    let (project, server) = engine.project(move |request| match request.step() {
        0 => engine.shell("echo one >> log"),
        1 => engine.shell("echo two >> log").with(stalls.next()),
        _ => say("Done."),
    });
    let nats = Nats::start(&project);
    // An ACP agent continues only in the folder that it began in, which is in the cache.
    let cache = format!("export XDG_CACHE_HOME={}", project.path("cache"));
    let prelude = if engine == Engine::Opencode { &cache } else { "true" };
    let worker = |name| ready(start_worker(&project, name, prelude, &["--queue", &nats.url()]));
    let first = worker("one");
    let mut orch = nats.run(&single("", &engine.top("")), &[]);
    orch.until("the second request", || server.requests().len() == 2);
    hand_back(first);
    let _second = worker("two");

    let run = orch.wait();
    assert_omits(&run.stderr, &["new conversation"]);
    let report = run.report(0);
    assert_eq!(project.file_of(&report["t"], "log"), "one\ntwo");
    let steps: Vec<_> = server.requests().iter().map(|request| request.step()).collect();
    assert_eq!(steps, [0, 1, 1, 2]);
    report.assert_bounds_bill(&server);
}

#[test]
#[ignore = "needs nats-server and Claude Code"]
fn claude_code_moves_to_another_worker() {
    a_conversation_moves_to_another_worker(Engine::ClaudeCode);
}

#[test]
#[ignore = "needs nats-server and Codex"]
fn codex_moves_to_another_worker() {
    a_conversation_moves_to_another_worker(Engine::Codex);
}

#[test]
#[ignore = "needs nats-server and opencode"]
fn opencode_moves_to_another_worker() {
    a_conversation_moves_to_another_worker(Engine::Opencode);
}
