//! `orch`: runs coding agents across git worktrees, under a spending cap that holds.
//!
//! The command line, workflow format and JSON are public. The Rust API is internal to orch and may
//! change in any release. `docs/architecture.md` has the map.

// Proving a task's future `Send` walks all of its nested calls.
#![recursion_limit = "256"]

mod cache;
mod cli;
mod dirs;
mod error;
mod eval;
mod event_loop;
mod events;
mod fan_out;
mod memory;
mod progress;
mod project;
mod publish;
mod report;
mod signals;
mod store;
mod telemetry;
mod terminal;

use std::process::ExitCode;

use clap::Parser;
use orch_core::status::Exit;
use tracing_subscriber::EnvFilter;

use crate::cli::Cli;
use crate::error::{Error, OrError};

fn main() -> ExitCode {
    let exit = run(Cli::parse()).unwrap_or_else(|error| {
        terminal::error(&error);
        Exit::Usage
    });
    ExitCode::from(exit as u8)
}

fn run(cli: Cli) -> Result<Exit, Error> {
    start_logging(cli.verbose);
    if let Err(error) = orch_process::raise_open_file_limit() {
        terminal::warning(format!("the limit on open files could not be raised: {error}"));
    }
    let runtime = tokio::runtime::Runtime::new().or_error(|| "cannot start threads".into())?;
    let exit = runtime.block_on(cli.execute());
    // After a second signal, do not wait for the remaining blocking work.
    runtime.shutdown_background();
    exit
}

fn start_logging(verbosity: u8) {
    let level = ["warn", "info", "debug", "trace"][usize::from(verbosity.min(3))];
    let asked = std::env::var("RUST_LOG").ok().filter(|_| verbosity == 0);
    tracing_subscriber::fmt()
        .with_env_filter(EnvFilter::new(asked.unwrap_or_else(|| format!("orch={level}"))))
        .with_writer(|| terminal::Log)
        .log_internal_errors(false)
        .init();
}
