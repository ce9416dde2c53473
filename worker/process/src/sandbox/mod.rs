//! What a command may access, and how that is enforced. See `docs/reference/sandbox.md`.
//!
//! Orch works out a [`Policy`] once per session, and each command's supervisor applies it.

mod denial;
mod home;
#[cfg(target_os = "linux")]
mod linux;
#[cfg(not(target_os = "linux"))]
mod macos;
mod policy;
mod private_home;
mod protection;
#[cfg(any(test, not(target_os = "linux")))]
mod seatbelt;
#[cfg(test)]
#[cfg(target_os = "linux")]
mod tests;

use std::io;
use std::path::Path;

use orch_base::fs::create_private_dir;

#[cfg(target_os = "linux")]
use self::linux as platform;
#[cfg(not(target_os = "linux"))]
use self::macos as platform;
pub(super) use self::platform::{candidates, command, confine, enter_namespaces, share_namespaces};
pub(super) use self::policy::Policy;
pub use self::protection::{Kernel, Protection, Unavailable};
use super::SandboxConfig;
use super::environment::Variables;
use crate::network::Reach;

/// Works out a session's policy, fills its home folder and points `variables` at it.
pub(super) fn prepare(
    protection: Protection,
    reach: Reach,
    sandbox_config: &SandboxConfig,
    temp_dir: &Path,
    host: &Variables,
    variables: &mut Variables,
) -> io::Result<Policy> {
    if matches!(reach, Reach::Ports(_)) && !protection.can_list_hosts() {
        return Err(io::Error::other(
            "a list of hosts needs user namespaces or Linux 6.7; `orch doctor` says how to allow \
             the first, or set `sandbox: {network: true}`",
        ));
    }
    let homes = [sandbox_config.home.clone(), sandbox_config.home_inside()];
    for folder in homes.iter().chain(&sandbox_config.alias) {
        create_private_dir(folder)?;
    }
    let user = home::UserHome::of(host);
    let policy = Policy::new(protection, reach, sandbox_config, temp_dir, &user, variables)?;
    if policy.own_tmp.is_some() {
        // A short path, since that of a socket is limited to about 100 bytes.
        variables.insert("TMPDIR".into(), "/tmp".into());
    }
    user.fill_private_home(sandbox_config, &policy, variables)?;
    Ok(policy)
}
