use orch_agents::agent::Agent;
use orch_agents::tool::{Tier, Tool};
use orch_workflows::{Kind, Plan};

use crate::{Case, assert_says};

const USES_MINE: &str = "budget: {tokens: 1000}\ntasks: {t: {prompt: x, agent: mine}}";

fn claude(front_matter: &str) -> Case {
    Case::new(USES_MINE).agent(
        ".claude/agents/file.md",
        &format!("---\nname: mine\n{front_matter}\n---\n\nBe brief.\n"),
    )
}

fn agent(plan: &Plan) -> &Agent {
    let Kind::Prompt { agent, .. } = &plan.tasks()[0].kind else { panic!("not a session") };
    agent
}

#[test]
fn an_ordinary_claude_code_file_loads() {
    let description =
        "Use when: code changed. <example>\nContext: a review\nuser: \"Look\" again\n</example>";
    let plan = claude(&format!(
        "description: {description}\ntools: Read, Grep, Bash, WebFetch, NotebookRead, LSP\nmodel: sonnet\ncolor: red\nmaxTurns: 7"
    ))
    .plan();
    let agent = agent(&plan);
    assert_eq!((&*agent.description, &*agent.prompt), (description, "Be brief."));
    assert_eq!((agent.tier, agent.max_turns), (Tier::Execute, Some(7)));
    assert_eq!(plan.tasks()[0].fixed_model().unwrap().id.to_string(), "mock/small");
    assert_says(plan.warnings(), "does not have these tools: NotebookRead");
    assert_says(plan.warnings(), "does not use Anthropic");
}

#[test]
fn aliases_name_priced_models_when_the_run_uses_anthropic() {
    for alias in ["haiku", "sonnet", "opus"] {
        let case = claude(&format!("model: {alias}")).with(|case| {
            case.sources.user_config = None;
            case.keys = &["ANTHROPIC_API_KEY"];
        });
        let plan = case.plan();
        let model = plan.tasks()[0].fixed_model().unwrap();
        assert!(model.id.name().contains(alias) && model.price.is_some(), "{model:?}");
    }
}

#[test]
fn the_tier_is_the_lowest_that_covers_the_tools() {
    for (front_matter, tier) in [
        ("", Tier::ReadOnly),
        ("tools:\n  - Read\n  - write_file", Tier::ReadWrite),
        ("tools: *", Tier::All),
        ("tools: [Bash, Edit]\ndisallowedTools: Edit", Tier::Execute),
        ("disallowedTools: Bash", Tier::ReadOnly),
    ] {
        assert_eq!(agent(&claude(front_matter).plan()).tier, tier, "{front_matter}");
    }
    let plan = claude("tier: all\ndisallowedTools: Write").plan();
    let tools = agent(&plan).tools.as_ref().unwrap();
    assert!(tools.contains(&Tool::EditFile) && !tools.contains(&Tool::WriteFile));
}

#[test]
fn a_pattern_on_a_tool_becomes_a_rule() {
    let plan = claude("tools: Read, Bash(cut -d, *)").plan();
    assert_eq!(plan.tasks()[0].permissions.allow[0].to_string(), "Bash(cut -d, *)");
}

#[test]
fn a_broken_file_stops_only_a_run_that_uses_it() {
    let unused = claude("").agent(".claude/agents/other.md", "---\ntier: most\n---").plan();
    assert_says(unused.warnings(), "unused agent `other`");
    assert_says(claude("tools: [Read").errors(), "file.md:3");
    assert_says(
        claude("").agent(".claude/agents/mine.md", "---\n---").errors(),
        "both named `mine`",
    );
}

#[test]
fn the_earlier_file_wins() {
    let case = Case::new(USES_MINE).agent(".orch/agents/mine.md", "---\n---\nfirst");
    assert_eq!(agent(&case.agent(".claude/agents/mine.md", "broken").plan()).prompt, "first");
}

#[test]
fn an_agent_file_may_name_any_claude_family_beside_loose_keys_of_other_tools() {
    for (alias, model) in [
        ("Fable[1m]", "claude-fable-5-1"),
        ("mythos", "claude-mythos-5-1"),
        ("best", "claude-fable-5-1"),
        ("opusplan", "claude-sonnet-5-5"),
    ] {
        let agent =
            format!("---\nmodel: {alias}\ncolor: [red] [bold]\nvibe: Calm: mostly\n---\nGo.");
        let case = Case::new(USES_MINE).agent(".claude/agents/mine.md", &agent).with(|case| {
            (case.sources.user_config, case.keys) = (None, &["ANTHROPIC_API_KEY"]);
        });
        assert_eq!(case.plan().tasks()[0].fixed_model().unwrap().id.name(), model);
    }
}
