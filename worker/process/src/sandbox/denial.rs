//! Recognizes sandbox denials in a command's error messages.
//!
//! The kernel tells only the command about a denial, so this reads what the command printed, and
//! checks it against the policy to avoid blaming the sandbox for ordinary errors.

use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use super::policy::{Access, Grant, Policy};
use crate::network::Reach;

const REFUSED: &[&str] = &["permission denied", "operation not permitted", "eacces", "eperm"];
const READ_ONLY: &[&str] = &["read-only file system", "erofs"];
const WRITING: &[&str] = &["creat", "writ", "mkdir", "touch", "remove", "rename", "unlink"];
#[rustfmt::skip]
const OFFLINE: &[&str] = &[
    "network is unreachable", "enetunreach", "eai_again", "could not resolve", "couldn't resolve",
    "failure in name resolution", "failed to lookup address", "offline mode", "--offline",
];
const NOBODY_LISTENS: &[&str] = &["connection refused", "econnrefused", "failed to connect to"];

const WRITES_ARE_CONFINED: &str = "The sandbox lets commands write only in the worktree and \
    $TMPDIR. `sandbox: {writable: [PATH]}` allows another folder";

const NO_NETWORK: &str = "The sandbox has no network. `sandbox: {network: [HOST]}` allows a \
    host, and `network: true` all of them";
const ONLY_THE_PROXY: &str = "The sandbox reaches hosts only through the proxy in $HTTPS_PROXY. \
    `sandbox: {network: true}` allows direct connections";
const ONLY_OWN_SERVERS: &str = "The sandbox reaches only servers that this task is running. \
    `sandbox: {network: [localhost:PORT]}` allows another, and `network: true` all of them";

/// How many lines above its cause an error may name the path.
const LOOK_BACK: usize = 3;

impl Policy {
    pub(crate) fn explain_denial(&self, output: &str) -> Option<String> {
        let lines: Vec<_> = output.lines().collect();
        (0..lines.len()).find_map(|at| {
            let line = lines[at].to_lowercase();
            let says = |phrases: &[&str]| phrases.iter().any(|phrase| line.contains(phrase));
            if self.reach == Reach::Nothing && says(OFFLINE) {
                Some(NO_NETWORK.into())
            } else if self.reach != Reach::Everything && says(OFFLINE) {
                Some(ONLY_THE_PROXY.into())
            } else if self.reach != Reach::Everything && says(NOBODY_LISTENS) {
                Some(ONLY_OWN_SERVERS.into())
            } else if says(REFUSED) || says(READ_ONLY) {
                // A line that is only a cause follows the one that names the path.
                let is_only_a_cause = !line.contains(':');
                let first = if is_only_a_cause { at.saturating_sub(LOOK_BACK) } else { at };
                let named = (lines[first..=at].iter().rev())
                    .find_map(|line| Some((last_path(line)?, line.to_lowercase())));
                let Some((path, named)) = named else {
                    // Where a relative path leads is unknown, but the worktree is never read-only.
                    let climbs = line.contains("../") && says(WRITING);
                    return (says(READ_ONLY) || climbs).then(|| WRITES_ARE_CONFINED.into());
                };
                let is_write = says(READ_ONLY) || WRITING.iter().any(|word| named.contains(word));
                self.explain_path(path, is_write)
            } else {
                None
            }
        })
    }

    fn explain_path(&self, shown: &Path, is_write: bool) -> Option<String> {
        let path = without_links(shown);
        let access = self.access(&path);
        let is_own = self.own_tmp.is_some() && path.starts_with("/tmp");
        let is_socket = path.metadata().is_ok_and(|file| file.file_type().is_socket())
            || path.extension().is_some_and(|it| it == "sock" || it == "socket");
        let is_open = if is_socket {
            let is_named = |grant: &Grant| grant.path == path && grant.access == Access::Write;
            self.protection.scopes_unix_sockets()
                && (is_own || access == Some(Access::Own) || self.grants.iter().any(is_named))
        } else {
            is_own || access >= Some(Access::Write)
        };
        if is_open {
            return None;
        }
        let name = path.display();
        Some(
            if path.starts_with("/proc") || (is_socket && !self.protection.scopes_unix_sockets()) {
                format!("The sandbox closes {name}. Only `sandbox: false` allows it")
            } else if is_socket {
                format!("The sandbox closes {name}. `sandbox: {{writable: [{name}]}}` allows it")
            } else if is_write || access.is_some() || !path.exists() {
                // A file that is yet to be made needs the right to write its folder.
                let name = path.ancestors().find(|it| it.exists()).unwrap_or(&path).display();
                format!(
                    "The sandbox lets commands write in the worktree and $TMPDIR, but not in {name}. \
                 `sandbox: {{writable: [{name}]}}` allows it"
                )
            } else {
                format!(
                    "The sandbox closes {name}. `sandbox: {{readable: [{name}]}}` allows reading it"
                )
            },
        )
    }
}

/// The last absolute path in a message, other than the name of the program that printed it.
fn last_path(line: &str) -> Option<&Path> {
    let message = match line.split_once(": ") {
        Some((program, rest)) if !program.contains(' ') && rest.contains(": ") => rest,
        _ => line,
    };
    let words = message.rsplit(|c: char| c.is_whitespace() || "'\"`‘’:,()[]".contains(c));
    words.map(Path::new).find(|word| word.is_absolute() && word.parent().is_some())
}

/// Resolves the links in as much of `path` as exists.
fn without_links(path: &Path) -> PathBuf {
    let resolve = |start: &Path| {
        let mut real = start.canonicalize().ok()?;
        real.extend(path.strip_prefix(start).ok()?);
        Some(real)
    };
    // Links in `/proc` resolve differently for each process.
    let resolved = path.ancestors().filter(|_| !path.starts_with("/proc")).find_map(resolve);
    resolved.unwrap_or_else(|| path.to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Kernel, Protection};

    #[test]
    fn errors_are_blamed_on_the_sandbox_only_if_it_can_have_caused_them() {
        let folder = tempfile::tempdir().unwrap();
        let root = folder.path().canonicalize().unwrap();
        std::fs::write(root.join("a"), "").unwrap();
        let kernel = Kernel { landlock_abi: 6, namespaces: false, notifies: true };
        let policy = Policy {
            grants: vec![Grant { path: root.join("tree"), access: Access::Own }],
            ..Policy::closed_to_all(Protection::Linux(kernel), Reach::Nothing)
        };
        let cases = [
            ("PermissionError: [Errno 13] Permission denied: '@/a'", Some("readable: [@/a]")),
            ("Error: EACCES: permission denied, mkdir '@/new/b'", Some("writable: [@]")),
            (
                "error: cannot read `@/a`\n\nCaused by:\n  Permission denied",
                Some("readable: [@/a]"),
            ),
            ("dial unix @/daemon.sock: connect: operation not permitted", Some("sandbox: false")),
            ("curl: (6) Could not resolve host: example.invalid", Some("network: true")),
            ("touch: cannot touch '../x': Read-only file system", Some("writable: [PATH]")),
            ("mkdir: cannot create directory ‘../x’: Permission denied", Some("writable: [PATH]")),
            ("bash: line 1: x: Read-only file system", Some("writable: [PATH]")),
            ("touch: cannot touch 'locked/x': Permission denied", None),
            ("/bin/bash: line 1: ./plain: Permission denied", None),
            ("bash: @/tree/plain: Permission denied", None),
            ("cat: @/b: No such file or directory", None),
        ];
        let at_root = |text: &str| text.replace('@', root.to_str().unwrap());
        for (output, setting) in cases {
            match (policy.explain_denial(&at_root(output)), setting) {
                (Some(hint), Some(setting)) => assert!(hint.contains(&at_root(setting)), "{hint}"),
                (hint, setting) => assert_eq!(hint.as_deref(), setting, "{output}"),
            }
        }
    }
}
