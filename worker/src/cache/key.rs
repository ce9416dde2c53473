//! The cache key: a digest of everything that a session is given before its first call.

use orch_agents::model::Model;
use orch_protocol::assignment::{Assignment, SessionSpec, Work};
use serde_json::{Value, json};

/// Equal for assignments that begin with the same conversation, whatever their commit, run or
/// machine. It is 64 hexadecimal digits.
pub fn key(assignment: &Assignment) -> String {
    let work = match &assignment.work {
        Work::Session(spec) => session(spec, assignment.diff_base.is_some()),
        other => json!(other),
    };
    // Orch's version is left out, so that an upgrade keeps the cache.
    let all = json!([work, assignment.output]);
    blake3::hash(all.to_string().as_bytes()).to_string()
}

fn session(spec: &SessionSpec, has_diff: bool) -> Value {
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
    json!({
        "agent": agent,
        "tier": tier,
        "model": model(first_model),
        "effort": effort,
        "prompt": prompt,
        "rules": rules,
        "skills": skills,
        "max_turns": max_turns,
        "permissions": permissions,
        "context": [context.prune_at, context.compact_at, context.model.as_ref().map(model), context.two_pass],
        "has_diff": has_diff,
        "mcp": servers,
        "memory": memory,
    })
}

/// Leaves out what does not affect an answer: prices, rate limits, headers and the port.
fn model(model: &Model) -> Value {
    let provider = &model.provider;
    let url = url::Url::parse(&provider.base_url).ok();
    let server = url.as_ref().map(|url| (url.host_str(), url.path()));
    let sizes = [model.context_window, model.max_output_tokens];
    json!([model.id, sizes, provider.api, server, provider.script])
}
