//! Turns a policy into a Seatbelt profile, in which the last rule that matches decides.

use std::ffi::OsString;
use std::path::Path;

use super::policy::{Access, Policy};
use crate::network::Reach;

/// What any program needs. `kern.procargs2` is left out, since it shows another's environment.
const BASE: &str = r#"(version 1)
(deny default)
(allow process-fork process-exec)
(allow signal process-info* (target same-sandbox))
(allow ipc-posix-sem)
(allow sysctl-read
  (sysctl-name-prefix "hw.") (sysctl-name-prefix "machdep.cpu.") (sysctl-name-prefix "kern.os")
  (sysctl-name "kern.argmax" "kern.hostname" "kern.maxfilesperproc" "kern.secure_kernel"
    "kern.usrstack64" "kern.version" "sysctl.proc_translated" "vm.loadavg"))
(allow mach-lookup (global-name "com.apple.system.opendirectoryd.libinfo"))
(allow file-read* (literal "/" "/dev/random" "/dev/urandom"))
(allow file-read* file-write-data (literal "/dev/null" "/dev/zero") (subpath "/dev/fd"))
"#;

/// TLS is checked by a system service.
const CERTIFICATES: &str = r#"(allow mach-lookup (global-name "com.apple.trustd.agent"))
"#;

const OPEN_NETWORK: &str = r#"(allow network-outbound (remote ip) (literal "/private/var/run/mDNSResponder"))
(allow network-bind network-inbound (local ip))
(allow system-socket (socket-domain AF_ROUTE))
(allow mach-lookup (global-name "com.apple.SystemConfiguration.configd"
  "com.apple.SystemConfiguration.DNSConfiguration"))
"#;

/// The options of `sandbox-exec`. Paths are parameters, so none can be read as a part of a rule.
pub(super) fn arguments(policy: &Policy) -> Vec<OsString> {
    let closed = policy.closed().map(|path| (path.as_path(), None));
    let granted = policy.grants.iter().map(|grant| (grant.path.as_path(), Some(grant.access)));
    let mut rules: Vec<(&Path, _)> = closed.chain(granted).collect();
    // The rule nearest to a path must come last, and a grant after a denial of the same path.
    rules.sort_by_key(|(path, access)| (path.components().count(), *access));

    let (mut profile, mut arguments) = (BASE.to_owned(), Vec::new());
    for (index, (path, access)) in rules.into_iter().enumerate() {
        let mut parameter = OsString::from(format!("P{index}="));
        parameter.push(path);
        arguments.extend(["-D".into(), parameter]);
        let rule = match access {
            None => "deny file-read* file-write*",
            Some(Access::Read) => "allow file-read*",
            Some(Access::Write) => "allow file-read* file-write*",
            // With a path, the network operations concern Unix sockets.
            Some(Access::Own) => "allow file-read* file-write* network-bind network-outbound",
        };
        profile += &format!("({rule} (subpath (param \"P{index}\")))\n");
    }
    // Resolving a path looks at every folder above it.
    profile += "(allow file-read-metadata)\n";
    if policy.reach != Reach::Nothing {
        profile += CERTIFICATES;
    }
    if policy.reach == Reach::Everything {
        profile += OPEN_NETWORK;
    }
    for port in policy.ports() {
        profile += &format!("(allow network-outbound (remote tcp \"localhost:{port}\"))\n");
    }
    arguments.extend(["-p".into(), profile.into()]);
    arguments
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Protection;
    use crate::sandbox::policy::Grant;

    fn policy(reach: Reach) -> Policy {
        let grants = [
            ("/u/cache/slot\") (allow default", Access::Own),
            ("/u", Access::Read),
            ("/u/repo/objects", Access::Read),
            ("/u/shared", Access::Write),
        ];
        Policy {
            grants: grants.map(|(path, access)| Grant { path: path.into(), access }).into(),
            hidden: ["/u", "/u/cache", "/u/repo"].map(Into::into).into(),
            secrets: vec!["/u/shared/.ssh".into()],
            ..Policy::closed_to_all(Protection::Seatbelt, reach)
        }
    }

    /// Applies the profile's rules for paths as Seatbelt does.
    fn allows(arguments: &[OsString], operation: &str, path: &Path) -> bool {
        let arguments: Vec<_> = arguments.iter().map(|it| it.to_str().unwrap()).collect();
        let matches = |rule: &&str| {
            let Some((_, name)) = rule.split_once("(param \"") else { return false };
            let prefix = format!("{}=", name.trim_end_matches(['"', ')']));
            let folder = arguments.iter().find_map(|it| it.strip_prefix(&prefix)).unwrap();
            rule.contains(operation) && path.starts_with(folder)
        };
        arguments.last().unwrap().lines().rfind(matches).is_some_and(|it| it.starts_with("(allow"))
    }

    #[test]
    fn the_profile_decides_as_the_policy_does() {
        let policy = policy(Reach::Nothing);
        let arguments = arguments(&policy);
        let named = policy.closed().chain(policy.grants.iter().map(|grant| &grant.path));
        for path in named.map(|folder| folder.join("file")).chain(["/elsewhere".into()]) {
            let access = policy.access(&path);
            assert_eq!(allows(&arguments, "file-read*", &path), access.is_some(), "{path:?}");
            let may_write = access >= Some(Access::Write);
            assert_eq!(allows(&arguments, "file-write*", &path), may_write, "{path:?}");
        }
        assert!(!arguments.last().unwrap().to_str().unwrap().contains("allow default"));
    }

    #[test]
    fn the_network_opens_only_as_far_as_the_policy_says() {
        let remotes = |reach| {
            let profile = arguments(&policy(reach)).pop().unwrap().into_string().unwrap();
            assert_eq!(profile.matches('(').count(), profile.matches(')').count());
            let remotes = profile.split("(remote ").skip(1);
            remotes.map(|rest| rest.split(')').next().unwrap().to_owned()).collect::<Vec<_>>()
        };
        assert!(remotes(Reach::Nothing).is_empty());
        assert_eq!(remotes(Reach::Ports(vec![81])), ["tcp \"localhost:81\""]);
        assert_eq!(remotes(Reach::Everything), ["ip"]);
    }
}
