//! Where toolchains and credentials lie in the user's home folder.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::{fs, io};

use regex::bytes::Regex;

use crate::environment::Variables;

/// Each comes with the depth at which it holds installations. A command that has the network may
/// add its own beside those, in its private home.
#[rustfmt::skip]
pub(super) const TOOLCHAINS: &[(&str, u8)] = &[
    ("bin", 1), (".local/bin", 1), (".local/lib", 3), (".rustup", 2),
    (".pyenv", 0), (".local/pipx", 2), (".local/share/pipx", 2), (".local/share/pypoetry", 1),
    (".local/share/uv/python", 1), (".local/share/uv/tools", 1),
    ("miniconda3", 0), ("anaconda3", 0), ("miniforge3", 0),
    (".nvm", 0), (".volta", 0), (".fnm", 2), (".local/share/fnm", 2), (".local/share/pnpm", 1),
    (".npm-global", 0), (".bun/bin", 1), (".deno/bin", 1), ("go/bin", 1), ("sdk", 1),
    (".sdkman/candidates", 2), (".rbenv", 0), (".ghcup", 0),
    (".asdf", 0), (".tool-versions", 0), (".local/share/mise", 3),
];

/// What tools write to beside their installations, so a private home needs its own.
pub(super) const WORKING_FILES: &[&str] =
    &["store", "downloads", "tmp", "logs", ".cache", ".lock", ".temp", ".tmp", ".tools"];

/// Where installers put programs.
pub(super) const PROGRAM_FOLDERS: &[&str] =
    &[".local/bin", ".cargo/bin", "go/bin", ".bun/bin", ".deno/bin"];

/// Downloaded packages. With the network, tools need a cache that they can write instead.
pub(super) const PACKAGE_CACHES: &[&str] =
    &["go/pkg/mod", ".m2/repository", ".cache/node/corepack"];

/// Unreadable even if `sandbox.readable` names a folder that holds them.
#[rustfmt::skip]
const CREDENTIALS: &[&str] = &[
    ".ssh", ".gnupg", ".aws", ".azure", ".kube", ".docker", ".netrc", ".git-credentials", ".npmrc",
    ".pypirc", ".config/gh", ".config/gcloud", ".config/git/credentials", ".config/orch",
    ".m2/settings.xml", ".gradle/gradle.properties", ".local/share/keyrings",
];

pub(super) const CARGO_CONFIGS: [&str; 2] = ["config.toml", "config"];

pub(super) struct UserHome {
    pub(super) path: Option<PathBuf>,
    pub(super) cargo: Option<PathBuf>,
}

impl UserHome {
    pub(super) fn of(host: &Variables) -> Self {
        let folder = |name: &str| {
            host.get(OsStr::new(name)).map(PathBuf::from).filter(|path| path.is_absolute())
        };
        let path = folder("HOME");
        let cargo = folder("CARGO_HOME").or_else(|| Some(path.as_ref()?.join(".cargo")));
        Self { path, cargo }
    }

    pub(super) fn path(&self) -> Option<&Path> {
        self.path.as_deref()
    }

    pub(super) fn toolchains(&self) -> impl Iterator<Item = PathBuf> {
        let cargo = below(&self.cargo, &["bin", "registry", "git"]);
        let cargo = cargo.chain(below(&self.cargo, &CARGO_CONFIGS));
        let installed =
            self.path.iter().flat_map(|home| TOOLCHAINS.iter().map(|it| home.join(it.0)));
        installed.chain(below(&self.path, PACKAGE_CACHES)).chain(cargo)
    }

    pub(super) fn credentials(&self) -> impl Iterator<Item = PathBuf> {
        let configs = below(&self.cargo, &CARGO_CONFIGS).filter(|config| holds_token(config));
        let cargo = below(&self.cargo, &["credentials.toml", "credentials"]).chain(configs);
        below(&self.path, CREDENTIALS).chain(cargo)
    }

    /// The path that an entry of `sandbox.readable` or `sandbox.writable` names.
    pub(super) fn expand(&self, entry: &str) -> io::Result<PathBuf> {
        let problem = match (Path::new(entry).strip_prefix("~"), &self.path) {
            (Ok(rest), Some(home)) => return Ok(home.join(rest)),
            (Ok(_), None) => "needs the variable HOME, which is not set",
            (Err(_), _) if entry.starts_with('/') => return Ok(entry.into()),
            (Err(_), _) => "must be absolute or start with `~/`",
        };
        Err(io::Error::other(format!("the sandbox path `{entry}` {problem}")))
    }
}

pub(super) fn below(folder: &Option<PathBuf>, names: &[&str]) -> impl Iterator<Item = PathBuf> {
    folder.iter().flat_map(move |folder| names.iter().map(|name| folder.join(name)))
}

/// Whether a configuration file sets a token, or has a URL with a login in it.
fn holds_token(config: &Path) -> bool {
    static TOKEN: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#"(?i-u)(token|secret|password|key)[a-z_"']*\s*=|https?://[^/\s]+@"#)
            .expect("the pattern is valid")
    });
    fs::read(config).is_ok_and(|text| TOKEN.is_match(&text))
}
