//! Whether this machine has the keys, the engines and the sandbox that a task needs.
//!
//! A run in one process checks the same before it spends anything.

use orch_agents::failure::{Failure, FailureKind};
use orch_process::sandbox_support;
use orch_protocol::assignment::Assignment;
use orch_providers::metered::MeteredClient;

use crate::error::Doing;

pub(super) async fn check(client: &MeteredClient, assignment: &Assignment) -> Result<(), Failure> {
    for model in assignment.work.models() {
        let checked = client.check(&model.provider).await;
        checked.map_err(|why| Failure::new(FailureKind::ProviderRefused, why))?;
    }
    assignment.work.engines().try_for_each(|engine| orch_engine::locate(engine).map(drop))?;
    let runs_commands = assignment.work.starts_programs() || !assignment.checks.verify.is_empty();
    if runs_commands && !assignment.sandbox.disabled {
        let support =
            tokio::task::spawn_blocking(sandbox_support).await.doing("try the sandbox")?;
        support.map_err(|why| Failure::new(FailureKind::Workspace, why))?;
    }
    Ok(())
}
