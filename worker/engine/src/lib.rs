//! Runs another agent program on a task: Claude Code, Codex or one that speaks ACP.
//!
//! The program works in the task's sandbox, and reaches models only through a metering proxy. The
//! transcript is built from what passes that proxy, so it is the same for every engine.

mod attempt;
mod checkpoint;
mod home;
mod installation;
mod metering;
mod program;
mod prompt;
mod result;
mod run;
mod server;
mod state;

use std::path::PathBuf;

use orch_agents::engine::Engine;
use orch_agents::failure::{Failure, FailureKind};
use orch_agents::settings::OutputSpec;
use orch_base::git::CommitId;
use orch_base::secrets::Masker;
use orch_git::Repository;
use orch_git::pool::Worktree;
use orch_process::SandboxConfig;
use orch_protocol::assignment::SessionSpec;
use orch_protocol::link::Link;
use orch_protocol::transcript::Entry;
use orch_providers::metered::MeteredClient;
use orch_tools::builtin::History;
use tokio_util::sync::CancellationToken;

pub use self::attempt::run;
pub use self::installation::locate;

pub struct EngineContext<'a> {
    pub engine: &'a Engine,
    pub item_id: &'a str,
    pub session_id: &'a str,
    pub spec: &'a SessionSpec,
    pub output: Option<&'a OutputSpec>,
    /// All that has been recorded. The worktree holds the last snapshot.
    pub history: &'a mut Vec<Entry>,
    pub repository: &'a Repository,
    /// The commit that the worktree was leased at.
    pub start: &'a CommitId,
    /// The change under review, if there is one.
    pub change: Option<&'a History>,
    pub worktree: &'a mut Worktree,
    pub sandbox_config: SandboxConfig,
    /// Holds this conversation's own files, which must outlast a crash.
    pub state_dir: PathBuf,
    pub link: &'a Link,
    pub client: &'a MeteredClient,
    pub masker: &'a Masker,
    pub cancel: &'a CancellationToken,
}

fn engine_failure(engine: &Engine, what: impl std::fmt::Display) -> Failure {
    Failure::new(FailureKind::Engine, format!("the engine `{}` {what}", engine.name))
}
