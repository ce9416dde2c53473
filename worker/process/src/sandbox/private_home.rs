//! The home folder that commands get in place of the user's.
//!
//! It links to whatever may be read in the user's. So tools find their toolchains where they always
//! look, find no credentials, and have somewhere to put their caches. It may already hold what
//! `setup` made, which stays as it is.

use std::ffi::OsStr;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::{fs, io};

use orch_agents::network::Network;

use super::home::{
    CARGO_CONFIGS, PACKAGE_CACHES, PROGRAM_FOLDERS, TOOLCHAINS, UserHome, WORKING_FILES,
};
use crate::environment::{Variables, add_java_options};
use crate::sandbox::policy::{Access, Policy};
use crate::{Doing, SandboxConfig};

/// Commits that commands make stay in the private git directory, so any identity will do.
const GIT_CONFIG: &str = "[user]\n\tname = orch\n\temail = orch@localhost\n";

/// Without these, tools wait for the network before they use what they have downloaded.
const OFFLINE: [(&str, &str); 3] =
    [("CARGO_NET_OFFLINE", "true"), ("UV_OFFLINE", "1"), ("npm_config_update_notifier", "false")];

impl UserHome {
    /// Adds what the private home lacks, and makes it the home in `variables`.
    pub(super) fn fill_private_home(
        &self,
        config: &SandboxConfig,
        policy: &Policy,
        variables: &mut Variables,
    ) -> io::Result<()> {
        let home = PrivateHome { path: &config.home, policy };
        let is_online = config.sandbox.network != Network::Closed;
        let what = format_args!("fill the commands' home folder {}", config.home.display());

        let mut links = Vec::new();
        for entry in config.sandbox.readable.iter().chain(&config.sandbox.writable) {
            let target = self.expand(entry)?;
            let name = self.path().and_then(|user| target.strip_prefix(user).ok());
            links.extend(name.map(|name| (name.to_owned(), 0)));
        }
        let depth = |depth: u8| if is_online { depth } else { 0 };
        links.extend(TOOLCHAINS.iter().map(|it| (it.0.into(), depth(it.1))));
        links.extend(PACKAGE_CACHES.iter().filter(|_| !is_online).map(|it| (it.into(), 0)));
        // A folder's link goes first, since it covers all that is below it.
        links.sort();
        for (name, depth) in links {
            self.path()
                .map(|user| home.link(&name, &user.join(&name), depth))
                .transpose()
                .doing(what)?;
        }

        if let Some(cargo) = self.cargo.as_ref().filter(|cargo| cargo.is_dir()) {
            let is_shared = home.access(&cargo.join("registry")) >= Some(Access::Write);
            if is_shared || (!is_online && !config.home.join(".cargo/registry").is_dir()) {
                // Under any other path, cargo would build every dependency again.
                variables.insert("CARGO_HOME".into(), cargo.into());
            } else {
                for name in CARGO_CONFIGS {
                    home.link(&Path::new(".cargo").join(name), &cargo.join(name), 0).doing(what)?;
                }
            }
        }
        if home.is_free(Path::new(".gitconfig")) {
            fs::write(config.home.join(".gitconfig"), GIT_CONFIG).doing(what)?;
        }
        announce(&config.home_inside(), is_online, variables);
        Ok(())
    }
}

fn announce(home: &Path, is_online: bool, variables: &mut Variables) {
    variables.insert("HOME".into(), home.into());
    variables.insert("GRADLE_USER_HOME".into(), home.join(".gradle").into());
    if let Some(path) = variables.get_mut(OsStr::new("PATH")) {
        for folder in PROGRAM_FOLDERS {
            path.extend([OsStr::new(":"), home.join(folder).as_os_str()]);
        }
    }
    for (option, variable) in [("user.home", "HOME"), ("java.io.tmpdir", "TMPDIR")] {
        // Maven's launcher splits its options at spaces, whatever the quoting.
        let folder = variables[OsStr::new(variable)].to_str().filter(|it| !it.contains(' '));
        if let Some(option) = folder.map(|folder| format!("-D{option}={folder}")) {
            add_java_options(variables, &option);
        }
    }
    let offline = OFFLINE.iter().filter(|_| !is_online);
    variables.extend(offline.map(|(name, value)| (name.into(), value.into())));
}

struct PrivateHome<'a> {
    path: &'a Path,
    policy: &'a Policy,
}

impl PrivateHome<'_> {
    fn access(&self, path: &Path) -> Option<Access> {
        self.policy.access(&path.canonicalize().ok()?)
    }

    /// Links `name` to `target`, or with a `depth`, to the entries that far below it.
    fn link(&self, name: &Path, target: &Path, depth: u8) -> io::Result<()> {
        let Some(access) = self.access(target) else { return Ok(()) };
        if depth > 0 && access == Access::Read && target.is_dir() {
            for entry in fs::read_dir(target).into_iter().flatten().flatten() {
                if !WORKING_FILES.iter().any(|it| entry.file_name() == *it) {
                    self.link(&name.join(entry.file_name()), &entry.path(), depth - 1)?;
                }
            }
        } else if self.is_free(name) {
            let link = self.path.join(name);
            fs::create_dir_all(link.parent().unwrap_or(self.path))?;
            symlink(target, link)?;
        }
        Ok(())
    }

    /// Whether orch can create `name` without following a link that a command made.
    fn is_free(&self, name: &Path) -> bool {
        let kind = |name: &Path| PathBuf::from_iter([self.path, name]).symlink_metadata().ok();
        let is_plain = name.file_name().is_some() && name.iter().all(|part| part != "..");
        let mut folders = name.ancestors().skip(1).filter_map(kind);
        is_plain && kind(name).is_none() && folders.all(|folder| folder.is_dir())
    }
}
