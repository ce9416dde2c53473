//! A throwaway machine for tests that run real commands.
#![allow(clippy::new_without_default, reason = "making one writes files")]
#![allow(clippy::unwrap_used, reason = "a fixture that cannot be made fails its test")]

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use orch_agents::settings::Sandbox;
use tempfile::TempDir;

use super::environment::Variables;
use super::session::Host;
use super::{Launch, Launcher, Protection, SandboxConfig, Streams, sandbox_support};

/// The made-up provider key in the fixture's environment, as `MOCK_KEY`.
pub const KEY: &str = "made-up-key-7c1f09be";

/// A home, a checkout, a state folder and an empty worktree. Keep it alive while commands run.
pub struct Fixture {
    /// Change it before calling [`Fixture::launcher`].
    pub sandbox_config: SandboxConfig,
    /// Stands in for orch's own environment.
    pub(super) variables: Variables,
    pub(super) protection: Option<Protection>,
    root: PathBuf,
    _folder: TempDir,
}

impl Fixture {
    /// Commands are sandboxed if this machine can do that.
    pub fn new() -> Self {
        Self::below(&std::env::temp_dir())
    }

    /// One without a sandbox, then one for each kind of sandbox that this machine can give.
    #[cfg(test)]
    pub(super) fn at_every_level() -> impl Iterator<Item = Self> {
        let mut open = Self::new();
        open.sandbox_config.sandbox.disabled = true;
        [open].into_iter().chain(Self::sandboxed())
    }

    /// The best sandbox here, and those of older kernels and of machines without namespaces.
    #[cfg(test)]
    pub(super) fn sandboxed() -> impl Iterator<Item = Self> {
        use crate::sandbox::Kernel;

        let best = sandbox_support().inspect_err(|why| eprintln!("not tested: {why}"));
        let levels = best.into_iter().flat_map(|best| {
            let Protection::Linux(best) = best else { return vec![best] };
            let older = [6, 2].into_iter().filter(|&abi| abi < best.landlock_abi);
            let abis = [best.landlock_abi].into_iter().chain(older);
            let levels = abis.flat_map(|landlock_abi| {
                [true, false].map(|namespaces| Kernel { landlock_abi, namespaces, ..best })
            });
            let is_possible =
                |it: &Kernel| if it.namespaces { best.namespaces } else { best.notifies };
            levels.filter(is_possible).map(Protection::Linux).collect()
        });
        levels.map(|level| Self { protection: Some(level), ..Self::new() })
    }

    /// The first two of [`Fixture::sandboxed`], for what does not depend on Landlock.
    #[cfg(test)]
    pub(super) fn with_and_without_namespaces() -> impl Iterator<Item = Self> {
        Self::sandboxed().take(2)
    }

    pub(super) fn below(parent: &Path) -> Self {
        let folder = TempDir::new_in(parent).unwrap();
        let root = folder.path().canonicalize().unwrap();
        for name in ["home", "checkout/.git/objects", "state", "cache/slot/tree", "cache/slot/git"]
        {
            fs::create_dir_all(root.join(name)).unwrap();
        }
        let sandbox_config = SandboxConfig {
            worktree: root.join("cache/slot/tree"),
            git_dir: root.join("cache/slot/git"),
            home: root.join("cache/slot/home"),
            alias: None,
            records_hosts: false,
            service_port: None,
            is_read_only: false,
            borrowed_dirs: vec![root.join("checkout/.git/objects")],
            private_dir: root.join("state/session"),
            hidden: ["checkout", "state", "cache"].map(|name| root.join(name)).into(),
            key_variables: vec!["MOCK_KEY".into()],
            session_id: format!("test-{:016x}", fastrand::u64(..)),
            sandbox: Sandbox { disabled: sandbox_support().is_err(), ..Sandbox::default() },
            env: BTreeMap::new(),
        };
        let variables = Variables::from([
            ("PATH".into(), std::env::var_os("PATH").unwrap()),
            ("HOME".into(), root.join("home").into()),
            ("MOCK_KEY".into(), KEY.into()),
        ]);
        Self { sandbox_config, variables, protection: None, root, _folder: folder }
    }

    pub fn launcher(&self) -> Launcher {
        let host =
            Host { variables: Arc::new(self.variables.clone()), protection: self.protection };
        Launcher::on(host, self.sandbox_config.clone())
    }

    /// The folder that holds all the others. Commands cannot read it.
    pub fn root(&self) -> &Path {
        &self.root
    }

    pub fn worktree(&self) -> &Path {
        &self.sandbox_config.worktree
    }

    /// `bash -c script` in the worktree, with stderr merged.
    pub fn bash(&self, script: &str) -> Launch {
        Launch {
            program: "bash".into(),
            args: vec!["-c".into(), script.into()],
            cwd: self.sandbox_config.worktree_inside(),
            stdin: None,
            streams: Streams::Merged,
        }
    }
}

#[cfg(test)]
impl Launcher {
    /// Runs a command to its end, and returns what it printed.
    pub(super) async fn run(&self, launch: Launch) -> (crate::Exit, String) {
        use tokio::io::AsyncReadExt;

        let mut process = self.spawn(launch).await.unwrap();
        let mut output = String::new();
        process.take_stdout().unwrap().read_to_string(&mut output).await.unwrap();
        (process.wait().await, output)
    }
}
