//! The cache key: a digest of everything that a session is given before its first call.

use orch_agents::agent::Agent;
use orch_agents::model::Model;
use orch_agents::network::Network;
use orch_agents::tool::Tool;
use orch_protocol::assignment::{Assignment, SessionSpec, Work};
use serde_json::{Value, json};

/// Equal for assignments that begin with the same conversation, whatever their commit, run or
/// machine. It is 64 hexadecimal digits.
pub fn key(assignment: &Assignment) -> String {
    let work = match &assignment.work {
        Work::Session(spec) => session(spec, assignment),
        other => json!(other),
    };
    // Orch's version is left out, so that an upgrade keeps the cache.
    let all = json!([work, assignment.output]);
    blake3::hash(all.to_string().as_bytes()).to_string()
}

fn session(spec: &SessionSpec, assignment: &Assignment) -> Value {
    // No `..`, so that a new field cannot be overlooked here.
    let SessionSpec {
        agent,
        tier,
        model: first_model,
        effort,
        prompt,
        focus,
        guidance,
        max_turns,
        permissions,
        context,
        mcp,
        memory,
        web_search,
        // No read-only session has one.
        lsp: _,
        // A new commit message, or a change elsewhere, is no reason to review the same code again.
        background: _,
        // A session that has used any of these is not stored.
        ladder: _,
        engines: _,
        side_models: _,
        delegates: _,
        follow_ups: _,
        fork: _,
        cached: _,
    } = spec;
    let rules: Vec<_> = guidance.rules_everywhere().chain(guidance.rules_for(focus)).collect();
    let skills: Vec<_> = guidance.skills.iter().map(|it| [&it.name, &it.description]).collect();
    let servers: Vec<_> = mcp.iter().filter(|it| it.tier == *tier).map(|it| &it.name).collect();
    let mut key = json!({
        "agent": without_optional_tools(agent),
        "tier": tier,
        "model": model(first_model),
        "effort": effort,
        "prompt": prompt,
        "rules": rules,
        "skills": skills,
        "max_turns": max_turns,
        "permissions": permissions,
        "context": [context.prune_at, context.compact_at, context.model.as_ref().map(model), context.two_pass],
        "has_diff": assignment.diff_base.is_some(),
        "mcp": servers,
        "memory": memory,
    });
    let network = &assignment.sandbox.network;
    if *network != Network::Closed && agent.lists(Tool::WebFetch) {
        key["web_fetch"] = json!(network);
    }
    if let Some(endpoint) = web_search.as_ref().filter(|_| agent.lists(Tool::WebSearch)) {
        key["web_search"] = json!(endpoint.url);
    }
    key
}

/// `disallowedTools` leaves a list of all other tools. Those that need a shell or the web are left
/// out here, so that they change the key only of a session that has them.
fn without_optional_tools(agent: &Agent) -> Agent {
    use Tool::{Lsp, SendInput, WebFetch, WebSearch};
    let mut agent = agent.clone();
    if let Some(tools) = &mut agent.tools {
        tools.retain(|tool| !matches!(tool, SendInput | Lsp | WebFetch | WebSearch));
    }
    agent
}

/// Leaves out what does not affect an answer: prices, rate limits, headers and the port.
fn model(model: &Model) -> Value {
    let provider = &model.provider;
    let url = url::Url::parse(&provider.base_url).ok();
    let server = url.as_ref().map(|url| (url.host_str(), url.path()));
    let sizes = [model.context_window, model.max_output_tokens];
    json!([model.id, sizes, provider.api, server, provider.script])
}
