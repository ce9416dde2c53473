//! Which kind of sandbox a machine can give, and what that kind lacks.

use std::path::Path;
use std::{fmt, fs};

use serde::{Deserialize, Serialize};

/// Each is a kernel setting, the value with which it forbids user namespaces, and one that allows.
const NAMESPACE_SETTINGS: [(&str, &str, &str); 3] = [
    ("kernel.apparmor_restrict_unprivileged_userns", "1", "0"),
    ("kernel.unprivileged_userns_clone", "0", "1"),
    ("user.max_user_namespaces", "0", "15000"),
];

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "commands cannot be sandboxed here: {reason}. \
     To run them with your own rights, set `sandbox: false` in the workflow"
)]
pub struct Unavailable {
    pub(crate) reason: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Protection {
    Linux(Kernel),
    Seatbelt,
}

/// The features of Linux that a sandbox is made of.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Kernel {
    pub(crate) landlock_abi: i32,
    pub(crate) namespaces: bool,
    /// Whether the supervisor can answer system calls, which only one program at a time may do.
    pub(crate) notifies: bool,
}

impl Protection {
    pub fn has_namespaces(self) -> bool {
        matches!(self, Self::Linux(kernel) if kernel.namespaces)
    }

    /// Whether watching a folder shows that a command made a hard link to a file in it.
    pub fn reveals_links(self) -> bool {
        matches!(self, Self::Linux(kernel) if kernel.notifies)
    }

    /// Whether the proxy can be made the only way out.
    pub fn can_list_hosts(self) -> bool {
        self.has_namespaces() || self.has_landlock(4)
    }

    pub(crate) fn scopes_signals(self) -> bool {
        self.has_landlock(6)
    }

    pub(crate) fn scopes_unix_sockets(self) -> bool {
        self.has_landlock(9)
    }

    /// Seatbelt can do all that is asked of any Landlock ABI here.
    fn has_landlock(self, abi: i32) -> bool {
        match self {
            Self::Linux(kernel) => kernel.landlock_abi >= abi,
            Self::Seatbelt => true,
        }
    }

    /// What this sandbox cannot give and what would help, in sentences.
    pub fn shortcomings(self) -> Vec<String> {
        let is_bare = !self.has_namespaces();
        let all = [
            (self == Self::Seatbelt, "Orch has never been tried on macOS."),
            (is_bare, "A test cannot open a server on loopback unless `sandbox.network` is true."),
            (is_bare, "`workspace.setup` runs once for each worktree."),
            (!self.can_list_hosts(), "`sandbox.network` cannot be a list of hosts."),
            (
                is_bare && !self.scopes_signals(),
                "Commands can signal this user's other processes, and orch through its threads.",
            ),
            (!self.reveals_links(), "Orch reads the whole worktree after each command."),
            (
                !self.scopes_unix_sockets(),
                "Commands cannot use named unix sockets, even their own.",
            ),
        ];
        let applying = all.into_iter().filter(|(applies, _)| *applies).map(|it| it.1.to_owned());
        let advice =
            (is_bare && self != Self::Seatbelt).then(|| how_to_allow_namespaces(Path::new("/")));
        applying.chain(advice).collect()
    }
}

fn how_to_allow_namespaces(root: &Path) -> String {
    let forbids = |(name, forbidding, _): &(&str, &str, &str)| {
        let file = root.join("proc/sys").join(name.replace('.', "/"));
        fs::read_to_string(file).is_ok_and(|value| value.trim() == *forbidding)
    };
    let is_container = [".dockerenv", "run/.containerenv"].iter().any(|it| root.join(it).exists());
    match NAMESPACE_SETTINGS.into_iter().find(forbids) {
        Some((name, _, allowing)) if !is_container => {
            format!("To allow user namespaces, run `sudo sysctl {name}={allowing}`.")
        }
        _ => "To allow user namespaces in a container, start it with `--security-opt` and each of \
              `seccomp=unconfined`, `apparmor=unconfined` and `systempaths=unconfined`."
            .into(),
    }
}

impl fmt::Display for Protection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self::Linux(kernel) = self else { return f.write_str("Seatbelt") };
        let with = if kernel.namespaces { "with" } else { "without" };
        write!(f, "Landlock ABI {} and seccomp, {with} user namespaces", kernel.landlock_abi)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_advice_names_what_forbids_namespaces() {
        let root = tempfile::tempdir().unwrap();
        let kernel = root.path().join("proc/sys/kernel");
        fs::create_dir_all(&kernel).unwrap();
        fs::write(kernel.join("apparmor_restrict_unprivileged_userns"), "1\n").unwrap();
        assert!(how_to_allow_namespaces(root.path()).contains("unprivileged_userns=0"));
        fs::write(root.path().join(".dockerenv"), "").unwrap();
        assert!(how_to_allow_namespaces(root.path()).contains("seccomp=unconfined"));
    }
}
