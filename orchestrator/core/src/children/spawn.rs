//! Creates a child's item when its lead asks for one, and launches it when a slot is free.

use orch_agents::failure::{Failure, FailureKind};
use orch_protocol::assignment::{Assignment, Checks, Work};
use orch_protocol::link::Spawn;
use orch_workflows::{Kind, Role};

use crate::assignment::session_spec;
use crate::run::Run;
use crate::scheduler::ItemKey;
use crate::state::{Change, Child, Item, Session};
use crate::status::Status;

/// Far above real use. It stops a lead that has no budget from spawning forever.
const MAX_CHILDREN: usize = 200;

/// Adds a child to `children`, or gives one that has ended a further prompt.
pub(super) fn enqueue(
    run: &mut Run,
    key: ItemKey,
    lead: &Assignment,
    children: &mut Vec<String>,
    spawn: Spawn,
) -> Result<(), String> {
    let state = run.state();
    let mut known = children.iter().filter_map(|id| state.items[id].child.as_ref());
    if known.any(|child| child.calls.contains(&spawn.call)) {
        return Ok(());
    }
    let mut item = match &spawn.resume {
        Some(id) if state.items[id].is_open() => {
            return Err(format!("`{id}` is still running; wait for it first"));
        }
        Some(id) => state.items[id].clone(),
        None if children.len() == MAX_CHILDREN => {
            return Err(format!("a lead can have at most {MAX_CHILDREN} agents"));
        }
        None => new_item(run, key, lead, &spawn).inspect(|item| children.push(item.id.clone()))?,
    };
    (item.status, item.error) = (Status::Pending, None);
    if let Some(child) = &mut item.child {
        child.calls.push(spawn.call);
        child.prompts.push(spawn.prompt);
    }
    run.journal.push(Change::Item(item));
    Ok(())
}

pub(super) fn launch(
    run: &mut Run,
    key: ItemKey,
    lead: &Assignment,
    id: &str,
) -> Result<(), Failure> {
    let broken = |why: String| Failure::new(FailureKind::Workspace, why);
    let child = run.state().items[id].child.clone();
    let child = child.ok_or_else(|| broken(format!("{id} is no child")))?;
    let mut spec = session_spec(run, key, role(run, key, &child.agent).map_err(broken)?);
    let mut prompts = child.prompts.into_iter();
    (spec.prompt, spec.follow_ups) = (prompts.next().unwrap_or_default(), prompts.collect());
    let earlier = run.state().sessions.get(id).cloned();
    let continues = earlier.is_some();
    let session = earlier.unwrap_or_else(|| {
        Session::first(id, child.start, Some(spec.model.id.clone()), &mut run.rng)
    });
    let assignment = Assignment {
        id: id.to_owned(),
        parent: Some(lead.id.clone()),
        session_id: session.id.clone(),
        start: session.start.clone(),
        work: Work::Session(Box::new(spec)),
        output: None,
        timeout: None,
        revision: None,
        checks: Checks::default(),
        ..lead.clone()
    };
    run.scheduler.count_child(true);
    run.launch(key, session, assignment, continues);
    Ok(())
}

fn new_item(run: &Run, key: ItemKey, lead: &Assignment, spawn: &Spawn) -> Result<Item, String> {
    let child = Child {
        agent: spawn.agent.clone(),
        lead_session: lead.session_id.clone(),
        start: spawn.start.clone(),
        calls: Vec::new(),
        prompts: Vec::new(),
    };
    Ok(Item {
        id: format!("{}/{}", lead.id, run.state().children_of(&lead.id).len() + 1),
        parent: Some(lead.id.clone()),
        child: Some(child),
        value: None,
        may_edit: role(run, key, &spawn.agent)?.agent.tier.keeps_changes(),
        has_session: false,
        redo: None,
        ..run.item(key).clone()
    })
}

fn role<'a>(run: &'a Run, key: ItemKey, agent: &str) -> Result<&'a Role, String> {
    let roles = match &run.task(key.task).kind {
        Kind::Prompt { delegates, .. } => delegates.as_slice(),
        _ => &[],
    };
    roles.iter().find(|role| role.agent.name == agent).ok_or_else(|| {
        let names: Vec<_> = roles.iter().map(|role| role.agent.name.as_str()).collect();
        format!("there is no agent `{agent}`; use one of: {}", names.join(", "))
    })
}
