//! Which variables a command gets. A provider's key is passed only if the workflow names it.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::io;
use std::sync::{Arc, LazyLock};

use orch_agents::network::Network;

use super::SandboxConfig;
use crate::role::ROLE_VARIABLE;

pub(super) type Variables = BTreeMap<OsString, OsString>;

#[rustfmt::skip]
const ALLOWED: &[&str] = &[
    "PATH", "USER", "LOGNAME", "SHELL", "LANG", "LANGUAGE", "TZ", "CI", "NO_COLOR",
    "LC_ALL", "LC_COLLATE", "LC_CTYPE", "LC_MESSAGES", "LC_MONETARY", "LC_NUMERIC", "LC_TIME",
    "CC", "CXX", "LD_LIBRARY_PATH", "PKG_CONFIG_PATH",
    "RUSTUP_TOOLCHAIN", "PYENV_VERSION", "RBENV_VERSION", "GOTOOLCHAIN",
];

/// Variables that name the folder of a toolchain, which the sandbox then lets commands read.
#[rustfmt::skip]
pub(super) const TOOLCHAIN_FOLDERS: &[&str] = &[
    "RUSTUP_HOME", "PYENV_ROOT", "VIRTUAL_ENV", "CONDA_PREFIX", "NVM_DIR", "VOLTA_HOME", "GOROOT",
    "JAVA_HOME", "SDKMAN_DIR", "RBENV_ROOT", "ASDF_DATA_DIR", "MISE_DATA_DIR", "DOTNET_ROOT",
];

/// With the network, these are passed and the certificates that they name can be read.
#[rustfmt::skip]
pub(super) const CERTIFICATES: &[&str] = &[
    "SSL_CERT_FILE", "SSL_CERT_DIR", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE", "PIP_CERT",
    "NODE_EXTRA_CA_CERTS", "GIT_SSL_CAINFO", "CARGO_HTTP_CAINFO", "NIX_SSL_CERT_FILE",
];

/// With the network, these are passed unless they hold a login.
#[rustfmt::skip]
const MIRRORS: &[&str] = &[
    "npm_config_registry", "NPM_CONFIG_REGISTRY", "COREPACK_NPM_REGISTRY", "YARN_NPM_REGISTRY_SERVER",
    "PIP_INDEX_URL", "UV_DEFAULT_INDEX", "UV_INDEX_URL", "GOPROXY", "GOSUMDB", "RUSTUP_DIST_SERVER",
];

#[rustfmt::skip]
pub(super) const PROXIES: &[&str] = &[
    "HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY",
    "http_proxy", "https_proxy", "all_proxy", "no_proxy",
];

/// Set when orch runs in a git hook. They would point a command's git at the user's repository.
#[rustfmt::skip]
const GIT_LOCATIONS: &[&str] = &[
    "GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_PREFIX",
    "GIT_OBJECT_DIRECTORY", "GIT_ALTERNATE_OBJECT_DIRECTORIES", "GIT_NAMESPACE",
];

const JAVA_OPTIONS: [&str; 2] = ["MAVEN_OPTS", "GRADLE_OPTS"];

pub(super) fn of_orch() -> Arc<Variables> {
    static VARIABLES: LazyLock<Arc<Variables>> =
        LazyLock::new(|| Arc::new(std::env::vars_os().collect()));
    Arc::clone(&VARIABLES)
}

/// Variables inherited by default: an allow-list in the sandbox, all but the keys without it.
pub(super) fn inherited(host: &Variables, sandbox_config: &SandboxConfig) -> Variables {
    let SandboxConfig { sandbox, key_variables, .. } = sandbox_config;
    let is_allowed = |name: &OsStr, value: &OsStr| {
        let is_in = |lists: &[&[&str]]| lists.iter().copied().flatten().any(|&item| name == item);
        if sandbox.disabled {
            !is_in(&[GIT_LOCATIONS, &["PWD", "OLDPWD"]])
        } else {
            let is_mirror = is_in(&[MIRRORS]) && !value.as_encoded_bytes().contains(&b'@');
            is_in(&[ALLOWED, TOOLCHAIN_FOLDERS])
                || (sandbox.network != Network::Closed && (is_mirror || is_in(&[CERTIFICATES])))
                || (sandbox.network == Network::Open && is_in(&[PROXIES]))
        }
    };
    // A key may also be exported under a second name. A short one is a placeholder for a local
    // server, and may equal anything.
    let keys = key_variables.iter().filter_map(|name| host.get(OsStr::new(name)));
    let keys: Vec<_> = keys.filter(|key| key.len() >= 8).collect();
    let is_key = |name: &OsStr, value: &OsString| {
        key_variables.iter().any(|key| name == key.as_str()) || keys.contains(&value)
    };

    let passed =
        host.iter().filter(|(name, value)| is_allowed(name, value) && !is_key(name, value));
    let mut variables: Variables = passed.map(|(k, v)| (k.clone(), v.clone())).collect();
    // As in a CI job. `TERM` is unset, since some programs treat `TERM=dumb` as a quirky terminal.
    variables.remove(OsStr::new("TERM"));
    variables.entry("CI".into()).or_insert("true".into());
    variables.insert("GIT_TERMINAL_PROMPT".into(), "0".into());
    variables
}

/// Tells programs that someone can answer them, unless the task's `env` says otherwise.
pub(super) fn add_terminal(variables: &mut Variables, sandbox_config: &SandboxConfig) {
    if !sandbox_config.env.contains_key("CI") {
        variables.remove(OsStr::new("CI"));
    }
    // The emulator lacks xterm's repeat sequence, and the character set for drawing lines.
    for (name, value) in [("TERM", "screen-256color"), ("NCURSES_NO_UTF8_ACS", "1")] {
        variables.entry(name.into()).or_insert(value.into());
    }
}

/// For Maven and Gradle, since Java reads neither `HOME` nor the proxy variables. With
/// `JAVA_TOOL_OPTIONS`, every Java program would print a notice.
pub(super) fn add_java_options(variables: &mut Variables, options: &str) {
    for name in JAVA_OPTIONS {
        variables.entry(name.into()).or_default().push(format!(" {options}"));
    }
}

/// Adds `sandbox.env` and the task's `env`, which win over everything else.
pub(super) fn add_named(
    variables: &mut Variables,
    host: &Variables,
    sandbox_config: &SandboxConfig,
) -> io::Result<()> {
    let is_sandboxed = !sandbox_config.sandbox.disabled;
    let mut set = |name: &OsStr, value: &OsStr| match variables.get_mut(name) {
        // Of two values for one option, Java takes the later.
        Some(ours) if is_sandboxed && JAVA_OPTIONS.iter().any(|it| name == *it) => {
            ours.extend([OsStr::new(" "), value]);
        }
        _ => drop(variables.insert(name.into(), value.into())),
    };
    let named = sandbox_config.sandbox.env.iter().filter_map(|n| host.get_key_value(OsStr::new(n)));
    named.for_each(|(name, value)| set(name, value));
    for (name, value) in &sandbox_config.env {
        let problem = if name.is_empty() || name.contains(['=', '\0']) || name == ROLE_VARIABLE {
            "choose another name"
        } else if value.contains('\0') {
            "its value holds a NUL byte"
        } else {
            set(name.as_ref(), value.as_ref());
            continue;
        };
        return Err(io::Error::other(format!("cannot set {name:?} from `env`: {problem}")));
    }
    Ok(())
}
