//! Builds an item's assignment: everything that a worker on any machine needs to run it.

use std::collections::BTreeMap;
use std::sync::Arc;

use orch_agents::failure::{Failure, FailureKind};
use orch_base::git::CommitId;
use orch_protocol::assignment::{Assignment, Checks, Fork, MergeSpec, SessionSpec, Work};
use orch_workflows::{Kind, Rendered, Role, Task};

use crate::resolve::Queued;
use crate::review::background;
use crate::run::Run;
use crate::scheduler::ItemKey;
use crate::state::Session;

pub(crate) fn for_item(
    run: &Run,
    key: ItemKey,
    session: &Session,
    queued: Queued,
    rendered: Rendered,
) -> Result<Assignment, Failure> {
    let task = run.task(key.task);
    let checks = checks(task, &rendered);
    let work = match &task.kind {
        Kind::Run => Work::Command(rendered.text),
        Kind::Merge { resolver, .. } => {
            let resolver = resolver.as_deref().map(|role| session_spec(run, key, role));
            Work::Merge(Box::new(MergeSpec { groups: queued.groups, resolver }))
        }
        Kind::Prompt { agent, tier, effort, max_turns, engines, delegates, cache } => {
            let no_model = || Failure::new(FailureKind::Template, "the task has no model");
            let role = Role {
                agent: agent.clone(),
                model: rendered.model.ok_or_else(no_model)?,
                engines: engines.clone(),
                effort: *effort,
                max_turns: *max_turns,
                permissions: task.permissions.clone(),
            };
            Work::Session(Box::new(SessionSpec {
                tier: *tier,
                prompt: rendered.text + &checks.brief(),
                background: background::of(run, key),
                ladder: rendered.ladder,
                delegates: delegates.iter().map(|role| role.agent.clone()).collect(),
                fork: queued.fork.map(|session_id| Fork { session_id, entries: Vec::new() }),
                // A note is no part of the cache key.
                cached: (*cache && session.revision.is_none()).then(Vec::new),
                ..session_spec(run, key, &role)
            }))
        }
    };
    let (id, session_id, start) = (session.item.clone(), session.id.clone(), session.start.clone());
    Ok(Assignment {
        diff_base: run.expanded[&key.task].diff_base.clone(),
        revision: session.revision.clone(),
        ..of_task(run, task, [id, session_id], start, work, rendered.env, checks)
    })
}

pub(crate) fn of_task(
    run: &Run,
    task: &Task,
    [id, session_id]: [String; 2],
    start: CommitId,
    work: Work,
    env: BTreeMap<String, String>,
    checks: Checks,
) -> Assignment {
    Assignment {
        id,
        run_id: run.state().info.id.clone(),
        task: task.name.clone(),
        parent: None,
        session_id,
        start,
        diff_base: None,
        work,
        output: task.output.clone(),
        env,
        sandbox: task.sandbox.clone(),
        timeout: task.timeout,
        checks,
        workspace: run.plan.workspace().clone(),
        hooks: run.plan.hooks().clone(),
        revision: None,
        history: Vec::new(),
    }
}

pub(crate) fn checks(task: &Task, rendered: &Rendered) -> Checks {
    Checks {
        verify: rendered.verify.clone(),
        verify_timeout: task.verify_timeout,
        verify_each: rendered.verify_each.clone(),
        protects_tests: task.protects_tests,
        paths: rendered.paths.clone(),
        attempts: task.attempts,
    }
}

/// The session spec for `role` on the item `key`, with an empty prompt.
pub(crate) fn session_spec(run: &Run, key: ItemKey, role: &Role) -> SessionSpec {
    SessionSpec {
        agent: role.agent.clone(),
        tier: role.agent.tier,
        model: role.model.clone(),
        effort: role.effort,
        prompt: String::new(),
        focus: run.item(key).paths(),
        guidance: match run.task(key.task).reports_findings() {
            true => run.review_guidance.clone(),
            false => run.guidance.clone(),
        },
        max_turns: role.max_turns,
        permissions: role.permissions.clone(),
        context: run.plan.context().clone(),
        ladder: Vec::new(),
        engines: role.engines.clone(),
        side_models: if role.engines.has_engine() {
            run.plan.side_models().clone()
        } else {
            Arc::default()
        },
        background: None,
        delegates: Vec::new(),
        follow_ups: Vec::new(),
        fork: None,
        mcp: run.plan.mcp().clone(),
        lsp: run.plan.lsp().clone(),
        web_search: run.plan.web_search().cloned(),
        memory: run.state().info.briefing.clone(),
        cached: None,
    }
}
