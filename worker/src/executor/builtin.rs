//! Runs orch's own agent: gives a session its tools, and stops what it leaves running.

use orch_agents::failure::Failure;
use orch_agents::settings::OutputSpec;
use orch_agents::tool::Group;
use orch_base::git::CommitId;
use orch_git::pool::{Touched, Worktree};
use orch_process::Launcher;
use orch_process::shell::Shell;
use orch_protocol::assignment::SessionSpec;
use orch_protocol::outcome::Conclusion;
use orch_protocol::transcript::Entry;
use orch_session::SessionContext;
use orch_tools::builtin::{Setup, Toolbox};

use super::TaskContext;

/// Runs a session until it ends, on a worktree that was leased at `start`. None of its
/// processes is left afterwards.
pub(super) async fn run(
    task: &TaskContext<'_>,
    spec: &SessionSpec,
    output: Option<&OutputSpec>,
    start: &CommitId,
    worktree: &mut Worktree,
    history: &mut Vec<Entry>,
) -> Result<Conclusion, Failure> {
    let shell = spec.tier.allows(Group::Shell).then(|| {
        let state_dir = task.conversation_dir("shell", history, start);
        let launcher = Launcher::new(task.sandbox_config(worktree));
        Shell::new(launcher, task.outputs.clone(), state_dir)
    });
    let toolbox = toolbox(task, spec, start, worktree, shell)?;
    let hooks = task.hooks(Some(worktree));
    task.outputs.forget_reads();
    let conclusion = orch_session::run(SessionContext {
        item_id: &task.assignment.id,
        session_id: &task.assignment.session_id,
        spec,
        output,
        history,
        repository: task.repository(),
        start,
        link: task.link,
        client: &task.worker.client,
        toolbox: &toolbox,
        worktree,
        outputs: &task.outputs,
        masker: task.masker(),
        hooks: &hooks,
        cancel: task.cancel,
    })
    .await;
    if let Some(shell) = toolbox.shell() {
        shell.close().await;
    }
    if task.has_session_hooks() {
        worktree.touch(Touched::Unknown);
    }
    Ok(conclusion)
}

pub(super) fn toolbox(
    task: &TaskContext<'_>,
    spec: &SessionSpec,
    start: &CommitId,
    worktree: &Worktree,
    shell: Option<Shell>,
) -> Result<Toolbox, Failure> {
    let mcp = task.worker.mcp.lock().as_ref().map(|all| all.access(&spec.mcp, spec.tier));
    let history = task.change(start);
    let toolbox = Toolbox::new(Setup {
        root: worktree.path().into(),
        alias: worktree.alias().map(Into::into),
        tracked: Some(worktree.listing().clone()),
        tier: spec.tier,
        only: spec.agent.tools.clone(),
        permissions: &spec.permissions,
        paths: task.assignment.checks.paths.clone(),
        outputs: task.outputs.clone(),
        masker: task.masker().clone(),
        shell,
    })?;
    let toolbox = toolbox.with_edit_format(spec.agent.edit_format).with_history(history);
    Ok(toolbox.with_mcp(mcp.ok_or_else(Failure::cancelled)??))
}
