//! Which engine a task gets, and what an engine cannot honour.

use orch_agents::engine::EngineLadder;

use super::*;

const ENGINES: &str = "engines: {a: {acp: [a]}, b: {acp: [b, acp]}, c: {acp: [/opt/c]}}";

fn names(plan: &Plan, name: &str) -> String {
    task(plan, name).engines().flat_map(EngineLadder::names).collect::<Vec<_>>().join(" ")
}

#[test]
fn a_task_has_its_own_engine_then_its_agents_then_the_flags_then_the_workflows() {
    let case = Case::new(format!(
        "{ENGINES}
engine: a
agents: {{x: {{engine: b}}}}
tasks:
  plain: {{prompt: Go}}
  agent: {{prompt: Go, agent: x}}
  own: {{prompt: Go, agent: x, engine: orch}}
  ladder: {{prompt: Go, engine: [orch, b]}}
  land: {{merge: plain, resolve: general-purpose}}"
    ));
    let all = |plan: &Plan| ["plain", "agent", "own", "ladder", "land"].map(|it| names(plan, it));
    assert_eq!(all(&case.plan()), ["a", "b", "", "orch b", "a"]);
    assert_eq!(task(&case.plan(), "ladder").attempts, 2);
    let flagged = case.with(|case| case.overrides.engine = Some("c".into()));
    assert_eq!(all(&flagged.plan()), ["c", "b", "", "orch b", "c"]);
}

#[test]
fn a_setting_that_an_engine_cannot_honour_is_an_error() {
    for (keys, top, words) in [
        ("permissions: {deny: Bash(rm *)}", "", "cannot honour `permissions`"),
        ("agent: x", "agents: {x: {tools: Read}}", "list of tools"),
        ("agent: x", "agents: {x: {edit_format: patch}}", "`edit_format`"),
        ("effort: high", "", "`effort`"),
        ("delegates: explore", "", "`delegates`"),
        ("agent: explore, cache: true", "", "uses an engine cannot be cached"),
        ("", "  u: {prompt: Go, fork: t}", "another task's `fork`"),
        ("fork: u", "  u: {prompt: Go}", "cannot honour `fork`"),
        ("", "context: {compact_at: 50}", "`context`"),
        ("", "memory: true", "`memory`"),
        ("", "mcp: {s: {command: s}}", "`mcp`"),
        ("", "lsp: [pyright]", "`lsp`"),
        ("", "web_search: https://search.test", "`web_search`"),
        ("", "hooks: {pre_tool_use: {run: guard}}", "hooks inside a session"),
        ("sandbox: false", "", "only in the sandbox"),
        ("sandbox: {env: OPENAI_API_KEY}", "", "past the cap with OPENAI_API_KEY"),
        ("model: mock/free", "budget: none", "needs a price"),
    ] {
        let workflow = |engine| {
            Case::new(format!(
                "{ENGINES}\ntasks:\n  t: {{prompt: Go, engine: {engine}, {keys}}}\n{top}"
            ))
        };
        assert_says(lines(&workflow("a").errors()), words);
        workflow("orch").plan();
    }
    let reader =
        Case::new(format!("{ENGINES}\ntasks: {{t: {{prompt: Go, agent: explore, engine: a}}}}"));
    let capped =
        reader.with(|case| case.overrides.max_tier = Some(orch_agents::tool::Tier::ReadOnly));
    assert_says(lines(&capped.errors()), "can always run commands");
}

#[test]
fn a_mistake_in_an_engine_is_named() {
    for (top, words) in [
        ("engine: claude", "claude-code"),
        ("engine: opencode", "define it under `engines`"),
        ("engine: [codex]", "expected one engine"),
        ("engine: codex", "does not speak the API of `mock/small`"),
        ("engines: {x: {acp: opencode acp}}", "like `acp: [opencode, acp]`"),
        ("engines: {x: {env: {A: b}}}", "has no `acp`"),
        ("engines: {codex: {acp: [x]}}", "is a built-in engine"),
        ("engines: {x: {acp: [x], env: {KEY: '${MY_KEY}'}}}", "cannot name `${MY_KEY}`"),
        ("engines: {x: {acp: [x], state: ../x}}", "below the home folder"),
    ] {
        assert_says(Case::new(format!("{top}\ntasks: {{t: {{prompt: Go}}}}")).errors(), words);
    }
}

#[test]
fn every_shipped_workflow_takes_each_built_in_engine() {
    for (engine, model) in
        [("claude-code", "anthropic/claude-sonnet-5-5"), ("codex", "openai/gpt-6.1-sol")]
    {
        for name in orch_workflows::shipped::names() {
            let case =
                Case::new(orch_workflows::shipped::named(name).unwrap().bytes).with(|case| {
                    (case.overrides.engine, case.overrides.model) =
                        (Some(engine.into()), model.parse().ok());
                    case.purpose = Purpose::Check;
                });
            assert!(
                case.plan().tasks().iter().flat_map(Task::engines).all(EngineLadder::has_engine)
            );
        }
    }
}
