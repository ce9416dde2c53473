//! `orch doctor`: what this machine offers a run. It calls no provider and shows no key.

use std::path::Path;

use jiff::Timestamp;
use orch_agents::catalog;
use orch_agents::provider::BUILT_IN;
use orch_agents::settings::Sandbox;
use orch_core::status::Exit;
use orch_process::{Limits, sandbox_support};

use super::Place;
use crate::error::{Error, OrError};
use crate::memory::Memory;
use crate::project;
use crate::terminal::{self, BAD, GOOD, WARY, size, styled};

const LOW_DISK_BYTES: u64 = 1 << 30;

#[derive(PartialEq)]
enum Health {
    Fine,
    /// Some workflows will not run.
    Limited,
    /// No workflow will run.
    Broken,
}

pub(super) async fn doctor(place: &Place) -> Result<Exit, Error> {
    let mut checks = vec![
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
        ("sandbox", sandbox()),
        ("limits", limits(&place.dirs.cache)),
        ("disk (state)", disk(&place.dirs.state)),
        ("disk (worktrees)", disk(&place.dirs.cache)),
    ];
    checks.extend(memory(place).await.map(|folder| ("memory", (Health::Fine, folder))));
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
    Ok(if is_broken { Exit::Usage } else { Exit::Success })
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
    let (set, unset): (Vec<_>, Vec<_>) =
        BUILT_IN.iter().filter_map(|it| it.key_variable).partition(is_set);
    match set.is_empty() {
        true => (
            Health::Limited,
            format!("none is set; a hosted model needs one of {}", unset.join(", ")),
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
