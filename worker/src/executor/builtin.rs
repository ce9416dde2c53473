//! Runs orch's own agent: gives a session its tools, and stops what it leaves running.

use orch_agents::failure::Failure;
use orch_agents::settings::OutputSpec;
use orch_agents::tool::{Group, Tool};
use orch_base::git::CommitId;
use orch_git::pool::{Touched, Worktree};
use orch_process::Launcher;
use orch_process::shell::Shell;
use orch_protocol::assignment::SessionSpec;
use orch_protocol::outcome::Conclusion;
use orch_protocol::transcript::Entry;
use orch_session::SessionContext;
use orch_tools::builtin::{Setup, Toolbox};
use orch_tools::lsp;
use orch_tools::web::Web;

use super::TaskContext;

/// Runs a session until it ends, on a worktree that was leased at `start`. None of its
/// processes is left afterwards, but for language servers, which cannot write to the worktree.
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
    let toolbox = toolbox(task, spec, start, worktree, shell)?.with_languages(lsp::Access {
        servers: task.worker.lsp.clone(),
        definitions: spec.lsp.clone(),
        place: lsp::Place {
            sandbox_config: task.sandbox_config(worktree),
            setup_home: worktree.setup_home(),
        },
    });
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
    let warnings = toolbox.close().await;
    let has_free_server =
        task.assignment.sandbox.disabled && !spec.lsp.is_empty() && toolbox.shell().is_some();
    if task.has_session_hooks() || has_free_server {
        worktree.touch(Touched::Unknown);
    }
    // The conclusion is paid for, and stands even if the coordinator cannot be told.
    let warnings = warnings.iter().map(|text| task.masker().mask(text).into_owned()).collect();
    if let Err(failure) = task.warn(warnings).await {
        tracing::warn!("a language server's warning was lost: {failure}");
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
    let (network, variables) = (&task.assignment.sandbox.network, &task.worker.variables);
    let search = spec.web_search.as_ref().filter(|_| spec.agent.lists(Tool::WebSearch));
    let web = Web::new(network.clone(), search, variables.clone())?;
    let toolbox =
        toolbox.with_edit_format(spec.agent.edit_format).with_history(history).with_web(web);
    Ok(toolbox.with_mcp(mcp.ok_or_else(Failure::cancelled)??))
}
