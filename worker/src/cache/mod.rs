//! Reuses a read-only session's result for as long as all that it read stays the same.
//!
//! What a session knows from the start is in its [`key`]. All else that it can learn comes from
//! its calls, which a [`Trace`] lists with a digest of each result. A session that could have
//! learned anything in another way has no trace.

mod key;

use std::collections::HashSet;

use orch_agents::hook::HookEvent;
use orch_agents::message::{ToolCall, ToolResult};
use orch_agents::tool::{Group, Tier, Tool};
use orch_process::output::{Handle, TEXT_LIMIT};
use orch_protocol::assignment::{Assignment, SessionSpec};
use orch_protocol::outcome::Conclusion;
use orch_protocol::trace::{Read, Trace};
use orch_protocol::transcript::{Entry, Topic};
use orch_tools::builtin::{Called, Toolbox};
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

pub use self::key::key;

/// Whether an assignment's result depends on nothing but its key and its reads.
pub fn applies(assignment: &Assignment, spec: &SessionSpec) -> bool {
    use HookEvent::{
        PermissionDenied, PostCompact, PostToolUse, PreCompact, PreToolUse, SessionStart, Stop,
    };
    let can_alter = |event| {
        matches!(
            event,
            SessionStart
                | PreToolUse
                | PostToolUse
                | PreCompact
                | PostCompact
                | Stop
                | PermissionDenied
        )
    };
    spec.cached.is_some()
        && spec.tier == Tier::ReadOnly
        && spec.delegates.is_empty()
        && spec.follow_ups.is_empty()
        && spec.fork.is_none()
        && !spec.engines.has_engine()
        && assignment.checks.verify.is_empty()
        && !assignment.hooks.iter().any(|hook| can_alter(hook.event))
}

/// Repeats a session's reads on the toolbox's commit.
pub struct Reader<'a> {
    pub spec: &'a SessionSpec,
    pub toolbox: &'a Toolbox,
    pub cancel: &'a CancellationToken,
}

impl Reader<'_> {
    /// The trace of a session that has just succeeded, if it may be reused.
    ///
    /// How much of a result a model is shown depends on the other calls of its turn. So the digests
    /// come from reading again at the widest limit, which covers whatever was shown. The web may
    /// have changed since, so its digests come from what the session saw.
    pub async fn trace(
        &self,
        run_id: &str,
        history: &[Entry],
        conclusion: &Conclusion,
    ) -> Option<Trace> {
        let mut reads = Vec::new();
        for (call, result) in reads_of(history)? {
            let (digest, fails) = match is_from_web(call) {
                true => (digest(&page(result)), result.is_error),
                false => self.read(&call.name, &call.arguments).await?,
            };
            // The session got a transient error, and answered without what it asked for.
            if result.is_error && !fails {
                return None;
            }
            reads.push(Read { tool: call.name.clone(), arguments: call.arguments.clone(), digest });
        }
        Some(Trace {
            run_id: run_id.to_owned(),
            reads,
            summary: conclusion.summary.clone(),
            output: conclusion.output.clone(),
            dropped_findings: conclusion.activity.dropped_findings,
        })
    }

    pub(crate) async fn confirms(&self, trace: &Trace) -> bool {
        for Read { tool, arguments, digest } in &trace.reads {
            if self.read(tool, arguments).await.is_none_or(|(now, _)| now != *digest) {
                return false;
            }
        }
        true
    }

    /// The digest of a call's result, and whether that is an error.
    async fn read(&self, name: &str, arguments: &str) -> Option<(String, bool)> {
        let guidance = &self.spec.guidance;
        let (seen, is_error) = match Tool::named(name.trim())? {
            Tool::LoadSkill => {
                let arguments: Value = serde_json::from_str(arguments).unwrap_or_default();
                let skill = arguments["name"].as_str().and_then(|name| guidance.skill(name.trim()));
                (json!(skill), skill.is_none())
            }
            tool if tool.group().only_reads() => {
                let call =
                    ToolCall { id: String::new(), name: name.into(), arguments: arguments.into() };
                let Called { result, visited, .. } =
                    self.toolbox.call(&call, TEXT_LIMIT, self.cancel).await;
                let rules: Vec<_> = guidance.rules_for(&visited).collect();
                let seen =
                    if tool.group().is_web() { page(&result) } else { json!([result, rules]) };
                (seen, result.is_error)
            }
            _ => return None,
        };
        (!self.cancel.is_cancelled()).then(|| (digest(&seen), is_error))
    }
}

fn digest(seen: &Value) -> String {
    blake3::hash(seen.to_string().as_bytes()).to_hex()[..32].to_owned()
}

/// A page's handle is a digest of all of it, however much was shown. An error has none.
fn page(result: &ToolResult) -> Value {
    Handle::of_web_page(&result.text).map_or_else(|| json!(result.text), |handle| json!(handle))
}

fn is_from_web(call: &ToolCall) -> bool {
    Tool::named(call.name.trim()).is_some_and(|tool| tool.group().is_web())
}

/// The distinct calls by which a session read the repository and the web, with their results.
/// `None` if anything else shaped its result.
fn reads_of(history: &[Entry]) -> Option<Vec<(&ToolCall, &ToolResult)>> {
    let (mut reads, mut seen) = (Vec::new(), HashSet::new());
    let mut calls: &[ToolCall] = &[];
    for entry in history {
        match entry {
            Entry::Reply(reply) if reply.masked_calls.is_empty() && reply.fallback.is_none() => {
                calls = &reply.turn.calls
            }
            // Masked calls cannot be repeated. A fallback, feedback or a budget warning affects
            // the result.
            Entry::Reply(_)
            | Entry::AttemptFailed { .. }
            | Entry::Reminder { topic: Topic::BudgetLow, .. } => return None,
            Entry::Results(results) => {
                for result in results.answers.iter().map(|answer| &answer.result) {
                    let call = calls.iter().find(|call| call.id == result.call_id)?;
                    let outcome =
                        (result.is_error, is_from_web(call).then(|| digest(&page(result))));
                    if is_a_read(call)? && seen.insert((&call.name, &call.arguments, outcome)) {
                        reads.push((call, result));
                    }
                }
            }
            _ => {}
        }
    }
    Some(reads)
}

/// `None` for a call whose answer cannot be asked for again.
fn is_a_read(call: &ToolCall) -> Option<bool> {
    let Some(tool) = Tool::named(call.name.trim()) else { return Some(false) };
    match (tool, tool.group()) {
        // A handle is a digest of its text, and appears in the prompt or in another read's result.
        (Tool::ReadOutput | Tool::SubmitResult | Tool::UpdateTodos, _) => Some(false),
        (Tool::LoadSkill, _) | (_, Group::Read | Group::WebFetch | Group::WebSearch) => Some(true),
        // The tier refused it.
        (_, Group::Edit | Group::Shell | Group::Lead) => Some(false),
        (_, Group::Session | Group::Mcp) => None,
    }
}
