//! Merges, ladders, forks, leads and what runs beside the tasks.

use std::time::Duration;

use insta::assert_snapshot;
use orch_agents::hook::{HookEvent, OnError};
use orch_agents::settings::{EditFormat, McpTransport};
use orch_agents::tool::Tier;
use orch_workflows::{Kind, Plan, Role};
use serde_json::json;

use crate::{Case, assert_says, lines, needs, task};

fn models(plan: &Plan) -> Vec<String> {
    plan.models().map(|model| model.id.to_string()).collect()
}

fn delegates<'a>(plan: &'a Plan, name: &str) -> &'a [Role] {
    let Kind::Prompt { delegates, .. } = &task(plan, name).kind else { panic!("not a session") };
    delegates
}

#[test]
fn attempts_cover_verification_and_the_ladder() {
    let plan = Case::new(
        "inputs: {ladder: {type: list, default: [mock/small, mock/large]}}
tasks:
  plain: {prompt: x}
  checked: {prompt: x, verify: make}
  ladder: {prompt: x, model: '${{ inputs.ladder }}'}
  short: {prompt: x, model: [mock/small, mock/large], attempts: 1}",
    )
    .plan();
    assert_eq!(plan.tasks().iter().map(|it| it.attempts).collect::<Vec<_>>(), [1, 3, 2, 2]);
    assert_eq!(task(&plan, "ladder").fixed_ladder()[0].id.name(), "large");
    assert_eq!(models(&plan), ["mock/small", "mock/large"]);
    assert_says(plan.warnings(), "its ladder makes 2 attempts");
}

#[test]
fn verify_has_a_time_limit_and_inputs_can_set_it_and_the_protection_of_tests() {
    let plan = Case::new(
        "inputs: {limit: {default: 2h}, protect: {type: boolean, default: true}}
tasks:
  plain: {run: x, verify: y}
  set: {run: x, verify: y, verify_timeout: '${{ inputs.limit }}', protect_tests: '${{ inputs.protect }}'}",
    )
    .plan();
    let settings =
        |name| (task(&plan, name).verify_timeout.as_secs(), task(&plan, name).protects_tests);
    assert_eq!([settings("plain"), settings("set")], [(1800, false), (7200, true)]);

    for (keys, words) in [
        ("run: x, verify_timeout: 1h", "this task has none"),
        ("run: x, verify: y, verify_timeout: 0s", "above zero"),
        ("run: x, verify: y, verify_each: '**'", "is for merges"),
        ("run: x, protect_tests: maybe", "`true` or `false`"),
        ("prompt: x, agent: explore, protect_tests: true", "keeps no changes"),
    ] {
        assert_says(Case::new(format!("tasks: {{t: {{{keys}}}}}")).errors(), words);
    }
}

#[test]
fn paths_exclude_with_a_sign_that_an_item_cannot_bring() {
    let plan = Case::new(
        "tasks: {t: {for_each: [x], prompt: x, paths: ['${{ item }}', '!./**/*.md', '!${{ item }}/tests/']}}",
    )
    .plan();
    let paths = |item| {
        let scope = plan.scope("r").with_item(&json!(item));
        plan.tasks()[0].render(&plan, &scope).map(|rendered| rendered.paths)
    };
    assert_eq!(paths("src").unwrap(), ["src", "!**/*.md", "!src/tests"]);
    assert_says(paths("!src").unwrap_err(), "not a usable glob");
}

#[test]
fn an_items_path_is_literal_in_verify_and_paths() {
    let plan = Case::new(
        "tasks: {t: {for_each: {files: '**'}, prompt: x, verify: ['ls ${{ item.path }}'], paths: ['${{ item.path }}', docs/]}}",
    )
    .plan();
    let scope = plan.scope("r").with_item(&json!({"path": "app/[id] a.js"}));
    let rendered = plan.tasks()[0].render(&plan, &scope).unwrap();
    assert_says(&rendered.verify[0], "'app/[id] a.js'");
    assert_eq!(rendered.paths, ["app/[[]id[]] a.js", "app/[id] a.js", "docs"]);
}

#[test]
fn a_merge_needs_its_judge_and_takes_only_what_it_needs() {
    let plan = Case::new(
        "tasks:
  other: {run: x}
  try: {for_each: [1, 2], prompt: x}
  again: {for_each: {task: try}, fork: try, prompt: x}
  judge: {needs: try, agent: explore, prompt: x}
  land: {merge: '${{ tasks.judge.output.winner }}', branch: 'best/${{ run.id }}', resolve: general-purpose, model: mock/large}",
    )
    .plan();
    let land = |winner| {
        let scope = plan.scope("r").with_task("judge", json!({"output": {"winner": winner}}));
        task(&plan, "land").render(&plan, &scope)
    };
    assert_eq!(needs(&plan, "land"), ["judge"]);
    let rendered = land("try[2]").unwrap();
    assert_eq!((rendered.merge, rendered.branch), (vec!["try[2]".into()], Some("best/r".into())));
    assert_says(land("other").unwrap_err(), "does not need");
    assert_eq!(models(&plan), ["mock/small", "mock/large"]);
    let twin = plan.scope("r").with_item(&json!(1)).with_upstream(&json!({"id": "try[1]"}));
    assert_eq!(task(&plan, "again").render(&plan, &twin).unwrap().fork.unwrap(), "try[1]");
}

#[test]
fn a_child_has_its_own_model_and_rules_within_its_leads() {
    let case = Case::new(
        "agents: {git: {tools: 'Bash(git log *)', model: mock/large, edit_format: patch}}
tasks: {lead: {prompt: x, delegates: [git, explore], permissions: {deny: Read(.env)}}}",
    );
    let plan = case.plan();
    let [git, explore] = delegates(&plan, "lead") else { panic!("not two delegates") };
    assert_eq!([git.model.id.name(), explore.model.id.name()], ["large", "small"]);
    assert_eq!((git.permissions.allow.len(), git.permissions.deny.len()), (1, 1));
    assert_eq!(git.agent.edit_format, EditFormat::Patch);
    assert_eq!(models(&plan), ["mock/small", "mock/large"]);

    let plan = Case::new("tasks: {lead: {prompt: x, model: ollama/m, delegates: explore}}")
        .with(|case| case.sources.user_config = None)
        .plan();
    assert_eq!(delegates(&plan, "lead")[0].model.id.name(), "m");
}

#[test]
fn readers_are_cached_and_the_last_findings_are_the_runs() {
    let plan = Case::new(
        "tasks:
  find: {agent: reviewer, prompt: x, output: findings}
  lint: {run: x, output: findings}
  between: {needs: find, agent: explore, prompt: '${{ tasks.find.findings }}', cache: false}
  refute: {needs: between, agent: reviewer, prompt: x, output: findings, delegates: explore}
  study: {agent: explore, prompt: x}
  edit: {prompt: x, fork: study, needs: find}",
    )
    .plan();
    let cached =
        plan.tasks().iter().filter(|it| matches!(it.kind, Kind::Prompt { cache: true, .. }));
    assert_eq!(cached.map(|it| &it.name).collect::<Vec<_>>(), ["find"]);
    assert_eq!(plan.findings_tasks(), ["lint", "refute"]);
}

const EXTENDED: &str = "workspace: {setup: npm ci, keep: ./node_modules/}
memory: true
hooks:
  PreToolUse: [{run: ./guard, matcher: '*'}]
  run_end: {run: ./tell, timeout: 5}
mcp: {db: {command: db, args: ['', 1], env: {KEY: '${DB_KEY}'}, tier: read-only}}
tasks:
  edit: {prompt: x, tier: read-write, verify: make}
  land: {merge: edit}";

#[test]
fn extensions_have_their_defaults() {
    let plan = Case::new(EXTENDED).plan();
    assert!(plan.memory() && plan.workspace().keep == ["node_modules"]);
    let hooks =
        plan.hooks().iter().map(|it| (it.event, it.on_error, it.timeout, it.matcher.is_some()));
    assert_eq!(
        hooks.collect::<Vec<_>>(),
        [
            (HookEvent::PreToolUse, OnError::Deny, Duration::from_secs(60), false),
            (HookEvent::RunEnd, OnError::Continue, Duration::from_secs(5), false)
        ]
    );
    let (args, env) =
        (vec![String::new(), "1".into()], [("KEY".into(), "${DB_KEY}".into())].into());
    assert_eq!(plan.mcp()[0].transport, McpTransport::Stdio { command: "db".into(), args, env });
}

#[test]
fn max_tier_covers_everything_that_runs_a_command() {
    let case = Case::new(EXTENDED).with(|case| case.overrides.max_tier = Some(Tier::ReadOnly));
    assert_snapshot!(lines(&case.errors()));
}

#[test]
fn each_misuse_is_found_at_load() {
    let case = Case::new(
        "budget: {usd: 1}
model: [mock/small, mock/large]
workspace: {keep: ../x}
hooks:
  pre_tool: [{run: x}]
  stop: [{matcher: '(', run: x}, {timeout: 1}]
  run_end: {run: x, matcher: y, on_error: deny}
mcp: {a b: {url: nowhere, args: [x]}, both: {}}
tasks:
  make: {run: x, cache: true, branch: b}
  many: {prompt: x, for_each: [1], cache: true, paths: [], verify: ''}
  look: {prompt: x, agent: explore, paths: src, delegates: [general-purpose, explor]}
  fork: {prompt: x, fork: make, from: base}
  forks: {prompt: x, fork: many, model: []}
  land: {merge: [mnay, 'make[1]'], branch: 'a..b', budget: {usd: 1}, agent: plan}
  one: {merge: make, branch: x, resolve: explore, model: mock/unpriced}
  two: {merge: make, branch: x/y, for_each: [1], group_by: team}
  all: {run: '${{ item.diff }}', for_each: {packages: true, dependents: true, group_by: owner}}
  range: {run: x, for_each: {files: '*', changed_since: a..b, batch_size: 0}}",
    );
    assert_snapshot!(lines(&case.errors()));
}
