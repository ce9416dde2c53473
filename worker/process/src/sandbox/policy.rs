//! Which paths a command may read and write.
//!
//! The rule nearest to a path decides: a grant inside a hidden folder holds, and so does a hidden
//! folder inside a grant.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::{env, fs, io};

use serde::{Deserialize, Serialize};

use super::Protection;
use super::home::UserHome;
use crate::environment::{CERTIFICATES, TOOLCHAIN_FOLDERS, Variables};
use crate::network::Reach;
use crate::{Doing, SandboxConfig};

#[rustfmt::skip]
const SYSTEM: &[&str] = &[
    "/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/etc", "/opt", "/proc", "/sys",
    "/nix/store", "/snap", "/home/linuxbrew/.linuxbrew", "/var/lib/dpkg", "/var/cache/fontconfig",
    // Often a link into /run.
    "/etc/resolv.conf",
    // macOS.
    "/System/Library", "/System/Cryptexes", "/System/Volumes/Preboot/Cryptexes", "/Library/Apple",
    "/Library/Developer", "/Library/Frameworks", "/Library/Java", "/Applications/Xcode.app",
    "/private/var/db/timezone", "/private/var/select",
];

/// Denied explicitly: root owns these, so it can read them even without capabilities.
#[rustfmt::skip]
const SYSTEM_SECRETS: &[&str] = &[
    "/etc/shadow", "/etc/shadow-", "/etc/gshadow", "/etc/gshadow-", "/etc/security/opasswd",
    "/etc/ssh", "/etc/ssl/private", "/etc/pki/tls/private", "/etc/letsencrypt", "/etc/krb5.keytab",
    "/etc/kubernetes", "/etc/rancher", "/etc/docker", "/etc/wireguard", "/etc/NetworkManager",
    "/etc/apt/auth.conf", "/etc/apt/auth.conf.d", "/etc/credstore", "/etc/environment",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) enum Access {
    Read,
    Write,
    /// Write, and connect to the sockets there, which only this session can have made.
    Own,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct Grant {
    pub path: PathBuf,
    pub access: Access,
}

/// All of its paths are free of links.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Policy {
    pub protection: Protection,
    pub reach: Reach,
    pub(super) grants: Vec<Grant>,
    pub(super) hidden: Vec<PathBuf>,
    /// Hidden too, but the names in them may be listed.
    pub(super) secrets: Vec<PathBuf>,
    /// The folder to show as `/tmp`, unless that would cover something that commands need.
    pub(super) own_tmp: Option<PathBuf>,
    /// Folders, and the granted paths to show them at.
    pub(super) mounts: Vec<(PathBuf, PathBuf)>,
}

impl Policy {
    pub(super) fn new(
        protection: Protection,
        reach: Reach,
        sandbox_config: &SandboxConfig,
        temp_dir: &Path,
        user: &UserHome,
        variables: &Variables,
    ) -> io::Result<Self> {
        let SandboxConfig { sandbox, worktree, git_dir, borrowed_dirs, hidden, .. } =
            sandbox_config;
        let secrets = SYSTEM_SECRETS.iter().map(PathBuf::from).chain(user.credentials());
        let mut policy = Self {
            hidden: existing(hidden.iter().cloned()).collect(),
            secrets: existing(secrets).collect(),
            ..Self::closed_to_all(protection, reach)
        };

        // Default grants never expose a hidden folder, the home folder or its ancestors. But if the
        // hidden folder holds the home folder (a dotfiles checkout), toolchains stay readable.
        let home = existing(user.path().map(Path::to_owned)).next();
        let holds_home = |path: &Path| home.as_ref().is_some_and(|home| home.starts_with(path));
        let system = SYSTEM.iter().map(PathBuf::from);
        let named = named_by(variables).chain(libraries(variables)).chain(distributions(variables));
        for path in existing(system.chain(named).chain(user.toolchains())) {
            let is_at_home = home.as_ref().is_some_and(|home| path.starts_with(home));
            let closes = |it: &PathBuf| path.starts_with(it) && !(is_at_home && holds_home(it));
            let is_closed = policy.closed().any(closes);
            let is_too_wide = holds_home(&path) && !SYSTEM.iter().any(|it| path == Path::new(it));
            if !is_closed && !is_too_wide && !Path::new("/tmp").starts_with(&path) {
                policy.grants.push(Grant { path, access: Access::Read });
            }
        }
        policy.hidden.extend(home);

        for path in existing(borrowed_dirs.iter().cloned()) {
            policy.grants.push(Grant { path, access: Access::Read });
        }
        let (tree, home) = (sandbox_config.worktree_inside(), sandbox_config.home_inside());
        let access = if sandbox_config.is_read_only { Access::Read } else { Access::Own };
        policy.grants.push(Grant { path: resolve(&tree)?, access });
        for path in [&home, git_dir, temp_dir] {
            policy.grants.push(Grant { path: resolve(path)?, access: Access::Own });
        }
        if sandbox_config.alias.is_some() {
            let mounts = [(worktree, resolve(&tree)?), (&sandbox_config.home, resolve(&home)?)];
            policy.mounts = mounts.map(|(real, shown)| (real.clone(), shown)).into();
        }
        for path in &sandbox.readable {
            // A workflow runs on many machines, and a missing path has nothing to read.
            let found = existing([user.expand(path)?]);
            policy.grants.extend(found.map(|path| Grant { path, access: Access::Read }));
        }
        for path in &sandbox.writable {
            let path = user.expand(path)?;
            if !path.exists() {
                let what = format_args!("create {} for `sandbox.writable`", path.display());
                fs::create_dir_all(&path).doing(what)?;
            }
            policy.grants.push(Grant { path: resolve(&path)?, access: Access::Write });
        }
        policy.grants.sort();
        policy.grants.dedup();

        if protection.has_namespaces() && policy.may_cover(Path::new("/tmp")) {
            policy.own_tmp = Some(resolve(temp_dir)?);
        }
        Ok(policy)
    }

    pub(super) fn closed_to_all(protection: Protection, reach: Reach) -> Self {
        let (grants, hidden, secrets, mounts) = Default::default();
        Self { protection, reach, grants, hidden, secrets, own_tmp: None, mounts }
    }

    /// Lets a command run the programs on its `PATH`, but not read `secret`.
    pub(crate) fn for_trial(
        protection: Protection,
        variables: &Variables,
        secret: PathBuf,
    ) -> Self {
        let system = SYSTEM.iter().map(PathBuf::from);
        let paths = existing(system.chain(named_by(variables)).chain(libraries(variables)));
        let grants = paths.map(|path| Grant { path, access: Access::Read }).collect();
        Self { grants, secrets: vec![secret], ..Self::closed_to_all(protection, Reach::Nothing) }
    }

    pub(crate) fn ports(&self) -> &[u16] {
        if let Reach::Ports(ports) = &self.reach { ports } else { &[] }
    }

    /// The folders that only this session writes to, as its commands see them.
    pub(crate) fn own_folders(&self) -> Vec<PathBuf> {
        let own = self.grants.iter().filter(|grant| grant.access == Access::Own);
        own.map(|grant| grant.path.clone()).collect()
    }

    pub(super) fn closed(&self) -> impl Iterator<Item = &PathBuf> {
        self.hidden.iter().chain(&self.secrets)
    }

    /// Whether a folder can be replaced by a private one without losing a grant.
    pub(super) fn may_cover(&self, folder: &Path) -> bool {
        folder.canonicalize().is_ok_and(|real| real == folder)
            && !self.grants.iter().any(|grant| grant.path.starts_with(folder))
    }

    /// What a command may do with a path that is free of links.
    pub(super) fn access(&self, path: &Path) -> Option<Access> {
        let reaches = |grant: &&Grant| {
            let is_between = |closed: &PathBuf| {
                path.starts_with(closed) && closed.starts_with(&grant.path) && *closed != grant.path
            };
            path.starts_with(&grant.path) && !self.closed().any(is_between)
        };
        self.grants.iter().filter(reaches).map(|grant| grant.access).max()
    }
}

/// The programs, libraries, toolchains and certificates that a command's variables point to.
fn named_by(variables: &Variables) -> impl Iterator<Item = PathBuf> {
    let names = ["PATH", "LD_LIBRARY_PATH"].iter().chain(TOOLCHAIN_FOLDERS).chain(CERTIFICATES);
    names.filter_map(|name| variables.get(OsStr::new(name))).flat_map(env::split_paths)
}

/// The libraries of the interpreters on `PATH`, such as those of a virtual environment that was
/// never activated. Not their whole prefix, which after `python -m venv .` is a project.
fn libraries(variables: &Variables) -> impl Iterator<Item = PathBuf> {
    let folders = variables.get(OsStr::new("PATH")).into_iter().flat_map(env::split_paths);
    folders
        .filter(|folder| {
            ["python", "python3", "node", "ruby", "../pyvenv.cfg"]
                .iter()
                .any(|it| folder.join(it).exists())
        })
        .flat_map(|folder| ["pyvenv.cfg", "lib", "lib64"].map(|name| folder.with_file_name(name)))
}

/// The toolchains on `PATH` that are unpacked into a folder of their own, wherever that is.
fn distributions(variables: &Variables) -> impl Iterator<Item = PathBuf> {
    /// A program, and a path that only its own distribution has beside `bin`.
    const KINDS: [(&str, &str); 4] = [
        ("go", "pkg/tool"),
        ("java", "lib/modules"),
        ("mvn", "bin/m2.conf"),
        ("gradle", "lib/plugins"),
    ];
    KINDS.into_iter().filter_map(|(program, mark)| {
        let mut folders = variables.get(OsStr::new("PATH")).into_iter().flat_map(env::split_paths);
        let program = folders.find_map(|folder| existing([folder.join(program)]).next())?;
        Some(program.parent()?.parent()?.to_owned()).filter(|prefix| prefix.join(mark).exists())
    })
}

fn existing(paths: impl IntoIterator<Item = PathBuf>) -> impl Iterator<Item = PathBuf> {
    paths.into_iter().filter(|path| path.is_absolute()).filter_map(|path| path.canonicalize().ok())
}

fn resolve(path: &Path) -> io::Result<PathBuf> {
    path.canonicalize().doing(format_args!("find {}", path.display()))
}
