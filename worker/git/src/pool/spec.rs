//! How a task that runs commands needs its worktree, and which files are inputs of its setup.

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};

use globset::{Glob, GlobBuilder, GlobSet};
use orch_agents::permission::path_globs;
use orch_agents::settings::{Sandbox, Workspace};
use orch_base::git::CommitId;

/// The files that say which dependencies to install, besides those in [`is_lockfile`]'s patterns.
#[rustfmt::skip]
const LOCKFILES: &[&str] = &[
    "package.json", "package-lock.json", "npm-shrinkwrap.json", "pnpm-lock.yaml",
    "pnpm-workspace.yaml", "bun.lockb", "deno.json", ".npmrc", ".yarnrc", ".yarnrc.yml", ".nvmrc",
    "Cargo.toml", "rust-toolchain", "rust-toolchain.toml", "go.mod", "go.sum", "go.work",
    "pyproject.toml", "pylock.toml", "setup.py", "setup.cfg", "Pipfile", "environment.yml",
    ".python-version", "Gemfile", "composer.json", "mix.exs", "pubspec.yaml", "Package.swift",
    "Package.resolved", "pom.xml", "build.gradle", "build.gradle.kts", "libs.versions.toml",
    "packages.lock.json", "Directory.Packages.props", "MODULE.bazel", "vcpkg.json",
    "conanfile.txt", "conanfile.py", ".tool-versions", ".pnpmfile.cjs", "uv.toml", "poetry.toml",
    "settings.gradle", "settings.gradle.kts", "gradle-wrapper.properties",
];

/// When commands run in the worktree.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WorktreeUse {
    Commands,
    /// Only while it is frozen. At other times it holds the commit's files and the task's edits.
    Checks,
}

/// What follows from the sandbox that a task's commands get.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Confinement {
    /// Commands see every slot at one path, so what a setup made in one works in all.
    pub has_alias: bool,
    /// Nothing can change a file without an event that a watch gets.
    pub is_watchable: bool,
}

pub struct WorkspaceSpec {
    pub(super) usage: WorktreeUse,
    pub(super) confinement: Confinement,
    pub(super) run_id: String,
    /// The run's base, which no agent has changed.
    pub(super) base: CommitId,
    /// Equal for tasks that may share the results of setups, and caches.
    pub(super) key: String,
    pub(super) has_setup: bool,
    /// The words of the setup command, some of which name files.
    named: HashSet<PathBuf>,
    keep: GlobSet,
    /// The ancestor folders of kept paths.
    ways: GlobSet,
}

impl WorkspaceSpec {
    /// An error names the entry of `keep` that is no glob.
    pub fn new(
        (run_id, base): (&str, &CommitId),
        workspace: &Workspace,
        sandbox: &Sandbox,
        confinement: Confinement,
        usage: WorktreeUse,
    ) -> Result<Self, String> {
        let (mut keep, mut ways) = (Vec::new(), Vec::new());
        for pattern in &workspace.keep {
            let globs = path_globs(pattern);
            keep.extend(globs.map_err(|error| format!("`keep` has `{pattern}`: {error}"))?);
            ways.extend(ways_to(pattern));
        }
        let compile = |globs| GlobSet::new(globs).map_err(|error| format!("`keep`: {error}"));
        let is_separator = |c: char| c.is_whitespace() || "\"';&|()<>=".contains(c);
        let words = workspace.setup.iter().flat_map(|setup| setup.split(is_separator));
        // A setup may copy whatever it can read into its result, so that must be the same too.
        let visible = (sandbox.disabled, &sandbox.env, &sandbox.readable, &sandbox.writable);
        // Results are not flushed to disk, so none is trusted after a restart.
        let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
        let key = format!("{:?}", (run_id, base, workspace, visible, confinement, boot));
        Ok(Self {
            usage,
            confinement,
            run_id: run_id.into(),
            base: base.clone(),
            key: blake3::hash(key.as_bytes()).to_string(),
            has_setup: workspace.setup.is_some(),
            named: words.map(|word| word.trim_start_matches("./").into()).collect(),
            keep: compile(keep)?,
            ways: compile(ways)?,
        })
    }

    pub(super) fn keeps_anything(&self) -> bool {
        !self.keep.is_empty()
    }

    pub(super) fn keeps(&self, path: &Path) -> bool {
        self.keep.is_match(path)
    }

    pub(super) fn keeps_below(&self, folder: &Path) -> bool {
        self.ways.is_match(folder)
    }

    /// Whether a change to this file calls for a setup from scratch.
    pub(super) fn is_input(&self, path: &Path) -> bool {
        is_lockfile(path) || self.named.contains(path)
    }
}

fn is_lockfile(path: &Path) -> bool {
    let Some(name) = path.file_name().and_then(|name| name.to_str()) else { return false };
    let is_for_pip = || {
        ["requirements", "constraints"].iter().any(|word| name.contains(word))
            || path.parent().is_some_and(|folder| folder.ends_with("requirements"))
    };
    [".lock", ".lockfile", ".csproj", ".gemspec"].iter().any(|end| name.ends_with(end))
        || LOCKFILES.contains(&name)
        || (name.ends_with(".txt") && is_for_pip())
}

/// `a` and `a/*` for `a/*/c`. Stops at `**`, which would match every ignored folder.
fn ways_to(pattern: &str) -> impl Iterator<Item = Glob> {
    let pattern = pattern.trim_start_matches("./").trim_matches('/');
    let folders = pattern.match_indices('/').map(|(at, _)| &pattern[..at]);
    folders
        .take_while(|folder| !folder.contains("**"))
        .filter_map(|folder| GlobBuilder::new(folder).literal_separator(true).build().ok())
}
