use orch_agents::money::Ticks;
use orch_agents::network::Network;
use orch_workflows::{Expansion, FanOut, Purpose, item_keys};
use serde_json::{Value, json};

use crate::{Case, assert_says, file, lines, needs, task};

fn model(case: &Case) -> String {
    case.plan().tasks()[0].fixed_model().expect("a fixed model").id.to_string()
}

const CHAIN: &str = "tasks:
  other: {prompt: x, model: openai/any}
  a: {run: x, for_each: [1, 2]}
  b: {run: x, for_each: {task: a}}
  c: {run: '${{ tasks.a.results[0].diff }}', for_each: [1], from: 'b[${{ item }}]'}
  d: {run: x, from: base, needs: c, if: always()}";

#[test]
fn needs_are_implied_and_only_keeps_them() {
    let plan = Case::new(CHAIN).with(|case| case.overrides.only = Some("d".into())).plan();
    assert_eq!(plan.tasks().len(), 4);
    assert_eq!([needs(&plan, "b"), needs(&plan, "c"), needs(&plan, "d")], [["a"], ["b"], ["c"]]);
    assert!(
        matches!(task(&plan, "b").fan_out, Some(FanOut::Task(id)) if Some(id) == plan.find("a"))
    );
    let c = task(&plan, "c");
    assert_eq!((c.reads(), c.reads_diff(), c.always), (&[task(&plan, "a").id][..], true, false));
    assert!(task(&plan, "d").always);
    let scope =
        plan.scope("r").with_item(&json!(1)).with_task("a", json!({"results": [{"diff": ""}]}));
    assert_eq!(c.render(&plan, &scope).unwrap().from.as_deref(), Some("b[1]"));
}

#[test]
fn a_key_is_needed_to_run_but_not_to_check() {
    assert_says(Case::new(CHAIN).errors(), "OPENAI_API_KEY is not set");
    let checked = Case::new(CHAIN).with(|case| case.purpose = Purpose::Check).plan();
    assert_says(checked.warnings(), "OPENAI_API_KEY is not set");
    assert_says(checked.warnings(), "32768 tokens are assumed");
}

#[test]
fn models_follow_the_order_of_precedence() {
    let case = |top: &str, agent: &str, own: &str| {
        Case::new(format!(
            "{top}\nagents: {{a: {{{agent}}}}}\ntasks: {{t: {{prompt: x, agent: a, {own}}}}}"
        ))
    };
    let flag = |case: &mut Case| case.overrides.model = "mock/flag".parse().ok();
    let (top, agent) = ("model: mock/top", "model: mock/agent");
    assert_eq!(model(&case(top, agent, "model: mock/own").with(flag)), "mock/own");
    assert_eq!(model(&case(top, agent, "").with(flag)), "mock/agent");
    assert_eq!(model(&case(top, "model: inherit", "").with(flag)), "mock/flag");
    assert_eq!(model(&case(top, "", "")), "mock/top");
    assert_eq!(model(&case("", "", "")), "mock/small");

    let bare = case("", "", "").with(|case| case.sources.user_config = None);
    assert_says(bare.errors(), "no provider's key is set");
    let one = bare.with(|case| case.keys = &["XAI_API_KEY"]);
    assert_eq!(one.plan().default_model().unwrap().provider(), "xai");
    assert_says(
        one.with(|case| case.keys = &["XAI_API_KEY", "OPENAI_API_KEY"]).errors(),
        "openai, xai",
    );
}

#[test]
fn a_templated_model_is_held_to_a_templated_cap() {
    let plan = Case::new(
        "tasks: {t: {prompt: x, for_each: [], model: '${{ item.model }}', budget: {usd: '${{ item.usd }}'}}}",
    )
    .plan();
    let render = |item| plan.tasks()[0].render(&plan, &plan.scope("r").with_item(&item));
    let priced = render(json!({"model": "mock/large", "usd": 0.1})).unwrap();
    assert_eq!(priced.budget.usd, Some(Ticks::new(1_000_000_000)));
    assert_says(render(json!({"model": "mock/other", "usd": 1})).unwrap_err(), "no known price");
    assert_says(render(json!({"model": "xai/any", "usd": 1})).unwrap_err(), "XAI_API_KEY");
}

#[test]
fn an_entry_changes_only_the_fields_that_it_gives() {
    let plan = Case::new(
        "providers: {anthropic: {max_concurrent: 2}}
models: {mock/small: {context_window: 9000}}
tasks: {a: {prompt: x}, b: {prompt: x, model: anthropic/any}}",
    )
    .with(|case| case.keys = &["ANTHROPIC_API_KEY"])
    .plan();
    let [small, claude] = plan.models().collect::<Vec<_>>()[..] else { panic!("two models") };
    assert!(small.context_window == 9000 && small.price.is_some());
    assert_eq!(claude.provider.max_concurrent.unwrap().get(), 2);
    assert_eq!(claude.provider.base_url, "https://api.anthropic.com/v1");
}

#[test]
fn a_tasks_settings_go_on_top_of_the_workflows() {
    let plan = Case::new(
        "sandbox: {network: true, env: A}
permissions: {deny: Bash(git push *)}
tasks: {t: {prompt: x, sandbox: {network: false, env: B}, permissions: {allow: Bash(git *), deny: Read(.env)}}}",
    )
    .plan();
    let task = task(&plan, "t");
    assert_eq!(
        (&task.sandbox.network, task.sandbox.env.join(" ")),
        (&Network::Closed, "A B".into())
    );
    let denied: Vec<_> = task.permissions.deny.iter().map(ToString::to_string).collect();
    assert_eq!(denied, ["Bash(git push *)", "Read(.env)"]);
}

#[test]
fn prompts_and_scripts_come_from_files() {
    let plan = Case::new(
        "providers: {s: {api: script, file: s.yaml}}\ntasks: {t: {prompt_file: p.md, model: s/x}}",
    )
    .with(|case| {
        case.files.push(file("p.md", "\u{feff}Run ${{ run.id }}\r\n"));
        case.files.push(file("s.yaml", "sessions: [{replies: [{calls: [list_dir: {}]}]}]"));
    })
    .plan();
    let rendered = task(&plan, "t").render(&plan, &plan.scope("r1")).unwrap();
    assert_eq!(rendered.text, "Run r1\n");
    assert!(rendered.model.unwrap().provider.script.is_some());
}

fn items(for_each: &str, list: &str) -> Result<Value, String> {
    let workflow =
        format!("inputs: {{l: {{type: list}}}}\ntasks: {{t: {{run: x, for_each: {for_each}}}}}");
    let plan = Case::new(workflow).input("l", list).plan();
    let tracked = ["a.js", "src/b.js", "src/gen/c.js"].map(String::from);
    match plan.tasks()[0].expand(&plan.scope("r")).map_err(|error| error.to_string())? {
        Expansion::Values(values) => Ok(values.into()),
        Expansion::Files(query) => {
            query.select(&tracked).map(Value::from).map_err(|it| it.to_string())
        }
        Expansion::Task(_) => Err("a task".into()),
    }
}

#[test]
fn lists_keep_their_values_as_written() {
    assert_eq!(
        items("[3.10, 3.11, 007, no, {a: '${{ run.id }}'}]", ""),
        Ok(json!(["3.10", 3.11, "007", "no", {"a": "r"}]))
    );
    assert_eq!(items("'${{ inputs.l }}'", "a, b c"), Ok(json!(["a", "b c"])));
    assert_eq!(items("'${{ inputs.l }}'", r#"["a,b", 2]"#), Ok(json!(["a,b", 2])));
}

#[test]
fn files_are_chosen_by_globs_that_must_match() {
    let chosen = items("{files: '${{ inputs.l }}', exclude: src/gen}", "./src/**/*.js");
    assert_eq!(chosen, Ok(json!(["src/b.js"])));
    assert_eq!(items("{files: '*.js', exclude: a.js}", ""), Ok(json!([])));
    assert_says(
        items("{files: ['*.js', '*.ts']}", "").unwrap_err(),
        "`*.ts` matches no tracked file",
    );
}

#[test]
fn item_keys_never_collide() {
    let items =
        [json!("a"), json!("a#2"), json!({"name": "n", "id": "a"}), json!({"path": 1}), json!([])];
    assert_eq!(item_keys(&items), ["a", "a#2", "a#3", "1", "4"]);
}

#[test]
fn the_runs_cap_may_come_from_any_expression_over_inputs() {
    let inputs = "inputs: {size: {default: big}, big: {type: number, default: 2.5}}";
    let plan = Case::new(format!(
        "{inputs}\nbudget: {{usd: '${{{{ inputs[inputs.size] }}}}'}}\ntasks: {{t: {{run: x}}}}"
    ))
    .plan();
    assert_eq!(plan.budget().usd, Ticks::from_usd("2.5").ok());
}

#[test]
fn budgets_that_are_set_aside_and_leave_the_others_nothing_get_a_warning() {
    let warnings = |cap: &str, others: &str| {
        let singles =
            "a: {prompt: Go, budget: {usd: 1}}, b: {prompt: Go, budget: {usd: 2, tokens: 9}}";
        let workflow = format!("budget: {{{cap}}}\ntasks: {{{singles}, c: {{{others}}}}}");
        lines(Case::new(workflow).plan().warnings())
    };
    let fan_out = "prompt: Go, for_each: [1], budget: {usd: 1}";
    assert_says(
        warnings("usd: 3", fan_out),
        "for `a`, `b` takes the run's whole budget of $3.00, so `c`",
    );
    assert_says(warnings("tokens: 9", fan_out), "for `b` takes");
    assert_eq!(warnings("usd: 3.01", fan_out), "");
    assert_eq!(warnings("usd: 3", "run: make"), "");
}
