//! `orch doctor`: what this machine offers a run. It shows no key.

mod live;

use clap::Args;
use orch_agents::model::ModelId;
use orch_agents::provider::Provider;
use orch_agents::provider::cloud::{Cloud, Identity};
use std::io;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use jiff::Timestamp;
use orch_agents::catalog;
use orch_agents::engine::{self, Engine};
use orch_agents::provider::BUILT_IN;
use orch_agents::settings::Sandbox;
use orch_core::status::Exit;
use orch_process::{Limits, sandbox_support};
use tokio::process::Command;

use super::Place;
use crate::error::{Error, OrError};
use crate::memory::Memory;
use crate::project;
use crate::terminal::{self, BAD, GOOD, WARY, size, styled};

const LOW_DISK_BYTES: u64 = 1 << 30;
/// Programs that a workflow can list under `engines`.
const ACP_AGENTS: [&str; 3] = ["opencode", "gemini", "goose"];
const VERSION_TIMEOUT: Duration = Duration::from_secs(20);

#[derive(Debug, Args)]
pub(super) struct DoctorArgs {
    /// Also try each configured model, for under a cent each
    #[arg(long)]
    live: bool,
    /// Try this workflow's models too
    #[arg(requires = "live")]
    workflow: Option<PathBuf>,
    /// Try only this model, as provider/model
    #[arg(long, requires = "live")]
    model: Option<ModelId>,
}

#[derive(PartialEq)]
enum Health {
    Fine,
    /// Some workflows will not run.
    Limited,
    /// No workflow will run.
    Broken,
}

pub(super) async fn doctor(place: &Place, args: DoctorArgs) -> Result<Exit, Error> {
    let system = format!(
        "{} on {} {}",
        env!("CARGO_PKG_VERSION"),
        std::env::consts::OS,
        std::env::consts::ARCH
    );
    let mut checks = vec![
        ("orch", (Health::Fine, system)),
        (
            "git",
            orch_git::version().await.map_or_else(
                |it| (Health::Broken, it.to_string()),
                |it| (Health::Fine, it.to_string()),
            ),
        ),
        ("repository", repository(place).await),
        ("keys", keys()),
        ("prices", prices()),
        ("engines", engines().await),
        ("sandbox", sandbox()),
        ("limits", limits(&place.dirs.cache)),
        ("disk (state)", disk(&place.dirs.state)),
        ("disk (worktrees)", disk(&place.dirs.cache)),
    ];
    checks.extend(memory(place).await.map(|folder| ("memory", (Health::Fine, folder))));
    let is_broken = print(checks)?;
    Ok(match args.live && !live::try_models(place, args).await? {
        _ if is_broken => Exit::Usage,
        true => Exit::Failed,
        false => Exit::Success,
    })
}

/// Returns whether any is broken.
fn print(checks: Vec<(&str, (Health, String))>) -> Result<bool, Error> {
    let is_broken = checks.iter().any(|(_, (health, _))| *health == Health::Broken);
    for (name, (health, text)) in checks {
        let mark = match health {
            Health::Fine => styled(GOOD, "ok   "),
            Health::Limited => styled(WARY, "note "),
            Health::Broken => styled(BAD, "error"),
        };
        terminal::print(format!(
            "{mark} {name:16}  {}",
            text.replace('\n', &format!("\n{:24}", ""))
        ))?;
    }
    Ok(is_broken)
}

async fn repository(place: &Place) -> (Health, String) {
    let check = async {
        let repository = place.repository().await?;
        let warnings = repository.check(&repository.resolve("HEAD").await?).await?;
        Ok::<_, Error>((repository.root().display().to_string(), warnings))
    };
    match check.await {
        Ok((root, warnings)) if warnings.is_empty() => (Health::Fine, root),
        Ok((root, warnings)) => (Health::Limited, format!("{root}\n{}", warnings.join("\n"))),
        Err(error) => (Health::Limited, error.to_string()),
    }
}

/// Where this repository's notes are, if it has any.
async fn memory(place: &Place) -> Option<String> {
    let folder = Memory::folder(&place.dirs.state, &place.repository().await.ok()?).ok()?;
    folder.exists().then(|| folder.display().to_string())
}

fn keys() -> (Health, String) {
    let is_set = |name: &&str| project::variable(name).is_some_and(|key| !key.trim().is_empty());
    let (mut set, unset): (Vec<_>, Vec<_>) =
        BUILT_IN.iter().filter_map(|it| it.key_variable).partition(is_set);
    let clouds = Cloud::NAMES
        .iter()
        .filter_map(|name| Provider::built_in(name, &project::variable)?.api_key_env);
    let others: Vec<_> = clouds.chain([Identity::ANTHROPIC_RULE_VARIABLE.into()]).collect();
    set.extend(others.iter().map(String::as_str).filter(is_set));
    match set.is_empty() {
        true => (
            Health::Limited,
            format!(
                "none is set; a hosted model needs one of {}, or a cloud's credentials",
                unset.join(", ")
            ),
        ),
        false => (Health::Fine, format!("set: {}", set.join(", "))),
    }
}

fn prices() -> (Health, String) {
    match catalog::age_warning(Timestamp::now()) {
        Some(warning) => (Health::Limited, warning),
        None => (Health::Fine, format!("as of {}", catalog::date())),
    }
}

async fn engines() -> (Health, String) {
    let built_in = engine::BUILT_IN.into_iter().filter_map(Engine::built_in);
    let acp = ACP_AGENTS.map(|name| (format!("{name} (ACP)"), name.to_owned()));
    let (mut health, mut lines) = (Health::Fine, Vec::new());
    for (name, program) in built_in.map(|it| (it.name, it.program)).chain(acp) {
        let Ok(path) = which::which(program) else { continue };
        let version = version_of(&path).await.unwrap_or_else(|error| {
            health = Health::Limited;
            format!("`--version` fails ({error})")
        });
        lines.push(format!("{name}: {version}, at {}", path.display()));
    }
    let none = "none is installed, and orch's own agent needs none";
    (health, if lines.is_empty() { none.into() } else { lines.join("\n") })
}

/// The program gets neither the user's keys nor their home folder.
async fn version_of(program: &Path) -> io::Result<String> {
    let (home, mut command) = (tempfile::tempdir()?, Command::new(program));
    command.arg("--version").env_clear().envs(project::variable("PATH").map(|it| ("PATH", it)));
    command.env("HOME", home.path()).current_dir(&home).stdin(Stdio::null()).kill_on_drop(true);
    let output = tokio::time::timeout(VERSION_TIMEOUT, command.output()).await??;
    match output.status.success() {
        true => Ok(terminal::headline(&String::from_utf8_lossy(&output.stdout), 80)),
        false => Err(io::Error::other(output.status.to_string())),
    }
}

fn sandbox() -> (Health, String) {
    match sandbox_support().map(|protection| (protection.to_string(), protection.shortcomings())) {
        Ok((protection, limits)) if limits.is_empty() => (Health::Fine, protection),
        Ok((protection, limits)) => {
            (Health::Limited, format!("{protection}\n{}", limits.join("\n")))
        }
        Err(why) => (Health::Limited, why.to_string()),
    }
}

fn limits(cache: &Path) -> (Health, String) {
    let Limits { memory, processes, disk } = Limits::of(&Sandbox::default(), cache);
    let how = if Limits::have_cgroup() { "enforced by cgroups" } else { "measured while it runs" };
    (
        Health::Fine,
        format!(
            "a command may use {memory} of memory, {processes} processes and {disk} of disk, {how}"
        ),
    )
}

fn disk(folder: &Path) -> (Health, String) {
    let existing = folder.ancestors().find(|folder| folder.exists()).unwrap_or(folder);
    let free = tempfile::tempfile_in(existing)
        .and_then(|file| Ok(rustix::fs::fstatvfs(file)?))
        .map(|stats| stats.f_bavail.saturating_mul(stats.f_frsize))
        .or_error(|| format!("cannot write to {}", folder.display()));
    match free {
        Err(error) => (Health::Broken, error.to_string()),
        Ok(free) if free < LOW_DISK_BYTES => (
            Health::Limited,
            format!("only {} free for {}; try `orch clean`", size(free), folder.display()),
        ),
        Ok(free) => (Health::Fine, format!("{} free for {}", size(free), folder.display())),
    }
}
