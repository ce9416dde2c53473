//! A server's definition, completed from the environment of the machine that connects.

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use orch_agents::checkout;
use orch_agents::settings::{McpServer, McpTransport};
use orch_base::secrets::{Masker, secrets_in};
use reqwest::Url;
use reqwest::header::{HeaderName, HeaderValue};

use crate::variables::{expand, header, http_url};

/// Each names the variable that overrides it, in milliseconds as for Claude Code.
const START_TIMEOUT: (&str, Duration) = ("MCP_TIMEOUT", Duration::from_secs(60));
const CALL_TIMEOUT: (&str, Duration) = ("MCP_TOOL_TIMEOUT", Duration::from_secs(300));

/// A shorter key is a placeholder for a local server, and may equal anything.
const SHORTEST_KEY: usize = 8;

#[derive(Clone)]
pub(super) struct Host {
    pub(super) project_dir: PathBuf,
    pub(super) key_variables: Vec<String>,
    pub(super) variables: BTreeMap<String, String>,
}

pub(super) struct Settings {
    pub(super) host: Arc<Host>,
    pub(super) address: Address,
    /// For starting, and for listing tools.
    pub(super) start_timeout: Duration,
    pub(super) call_timeout: Duration,
    /// Masks what was expanded, and the environment's other secrets.
    pub(super) masker: Masker,
}

pub(super) enum Address {
    Program(Program),
    Http { url: Url, headers: HashMap<HeaderName, HeaderValue> },
}

pub(super) struct Program {
    pub(super) command: String,
    pub(super) args: Vec<String>,
    /// All of its environment.
    pub(super) env: BTreeMap<String, String>,
}

impl Settings {
    pub(super) fn new(transport: &McpTransport, host: &Arc<Host>) -> Result<Self, String> {
        let mut secrets = Vec::new();
        let mut expand = |text: &String| expand(text, &host.variables, &mut secrets);
        let address = match transport {
            McpTransport::Stdio { command, args, env: own } => {
                let mut env = host.inherited();
                for (name, value) in own {
                    env.insert(name.clone(), expand(value)?);
                }
                let command = expand(command)?;
                let args = args.iter().map(expand).collect::<Result<_, _>>()?;
                Address::Program(Program { command, args, env })
            }
            McpTransport::Http { url, headers } => {
                let url = http_url(&expand(url)?)?;
                let headers = headers.iter().map(|(name, value)| header(name, &expand(value)?));
                Address::Http { url, headers: headers.collect::<Result<_, _>>()? }
            }
        };
        secrets.extend(secrets_in(&host.variables, &host.key_variables));
        Ok(Self {
            host: Arc::clone(host),
            address,
            start_timeout: host.timeout(START_TIMEOUT)?,
            call_timeout: host.timeout(CALL_TIMEOUT)?,
            masker: Masker::new(secrets),
        })
    }
}

impl Host {
    /// With no variable that leads into a checkout that `server` must not trust.
    pub(super) fn for_server(&self, server: &McpServer) -> Self {
        let (mut host, untrusted) = (self.clone(), server.untrusted_checkout.as_ref());
        let changed = checkout::variables(untrusted, &self.project_dir, self.variables.clone());
        host.variables.extend(changed);
        host
    }

    /// All but the providers' keys, which may also be exported under a second name.
    fn inherited(&self) -> BTreeMap<String, String> {
        let keys = self.key_variables.iter().filter_map(|name| self.variables.get(name));
        let keys: Vec<_> = keys.filter(|key| key.len() >= SHORTEST_KEY).collect();
        let mut env = self.variables.clone();
        env.retain(|name, value| !self.key_variables.contains(name) && !keys.contains(&&*value));
        env.insert("PWD".into(), self.project_dir.to_string_lossy().into());
        env
    }

    fn timeout(&self, (name, default): (&str, Duration)) -> Result<Duration, String> {
        let Some(text) = self.variables.get(name).filter(|text| !text.is_empty()) else {
            return Ok(default);
        };
        match text.trim().parse::<u32>() {
            Ok(milliseconds @ 1..) => Ok(Duration::from_millis(milliseconds.into())),
            _ => Err(format!("{name} is `{text}`; set it to a number of milliseconds")),
        }
    }
}
