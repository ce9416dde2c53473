//! Runs an engine, in a sandbox that allows no more than the task's tier.

use orch_agents::engine::Engine;
use orch_agents::failure::Failure;
use orch_agents::settings::{OutputSpec, Sandbox};
use orch_agents::tool::{Group, Tier};
use orch_base::git::CommitId;
use orch_engine::EngineContext;
use orch_git::pool::Worktree;
use orch_protocol::assignment::SessionSpec;
use orch_protocol::outcome::Conclusion;
use orch_protocol::transcript::Entry;

use super::TaskContext;

/// As [`builtin::run`](super::builtin::run).
pub(super) async fn run(
    task: &TaskContext<'_>,
    (engine, spec): (&Engine, &SessionSpec),
    output: Option<&OutputSpec>,
    start: &CommitId,
    worktree: &mut Worktree,
    history: &mut Vec<Entry>,
) -> Result<Conclusion, Failure> {
    let mut sandbox_config = task.sandbox_config(worktree);
    sandbox_config.is_read_only = spec.tier == Tier::ReadOnly;
    if !spec.tier.allows(Group::Shell) {
        // In this tier, what the workflow grants to commands is meant for `verify` alone.
        let Sandbox { readable, memory, processes, disk, .. } = sandbox_config.sandbox;
        sandbox_config.sandbox =
            Sandbox { readable, memory, processes, disk, ..Sandbox::default() };
        sandbox_config.env.clear();
    }
    orch_engine::run(EngineContext {
        engine,
        item_id: &task.assignment.id,
        session_id: &task.assignment.session_id,
        spec,
        output,
        state_dir: task.conversation_dir("engine", history, start),
        history,
        repository: task.repository(),
        start,
        change: task.change(start).as_ref(),
        worktree,
        sandbox_config,
        link: task.link,
        client: &task.worker.client,
        masker: task.masker(),
        cancel: task.cancel,
    })
    .await
}
