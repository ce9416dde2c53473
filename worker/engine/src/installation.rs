//! Finds an engine's program on this machine. Orch installs none.

use std::path::{Path, PathBuf};

use orch_agents::engine::{Engine, Interface};
use orch_agents::failure::Failure;

use crate::engine_failure;

/// The program's path. `None` for a program in the repository, which only its worktree has.
pub fn locate(engine: &Engine) -> Result<Option<PathBuf>, Failure> {
    let program = &engine.program;
    if program.contains('/') && Path::new(program).is_relative() {
        return Ok(None);
    }
    let next_step = match engine.interface {
        Interface::ClaudeCode => "install it with `npm install -g @anthropic-ai/claude-code`",
        Interface::Codex => "install it with `npm install -g @openai/codex`",
        Interface::Acp => "install it, or correct the engine's `acp`",
    };
    which::which(program).map(Some).map_err(|_| {
        engine_failure(
            engine,
            format!("needs the program `{program}`, which was not found; {next_step}"),
        )
    })
}

/// What the sandbox must let a program read: its packages, its distribution, or just itself.
pub(crate) fn files_of(program: &Path) -> Option<PathBuf> {
    let real = program.canonicalize().ok()?;
    let packages = real.ancestors().filter(|folder| folder.ends_with("node_modules")).last();
    let distribution = real.ancestors().nth(2).filter(|it| it.join("codex-package.json").exists());
    Some(packages.or(distribution).unwrap_or(&real).to_owned())
}
