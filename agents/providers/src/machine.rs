//! What a client takes from the machine that sends its requests.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use orch_agents::provider::variable;
use reqwest::Url;

use crate::network::client_for;

type Env = dyn Fn(&str) -> Option<String> + Send + Sync;

/// Cheap to clone.
#[derive(Clone)]
pub struct Machine {
    pub(crate) env: Arc<Env>,
    pub(crate) command_context: Option<Arc<CommandContext>>,
}

/// Where an `api_key_command` runs. It is outside the sandbox, so the folder must be trusted.
pub(crate) struct CommandContext {
    pub folder: PathBuf,
    pub variables: BTreeMap<String, String>,
}

impl Machine {
    /// `env` looks up environment variables: keys, proxies and certificates.
    pub fn new(env: impl Fn(&str) -> Option<String> + Send + Sync + 'static) -> Self {
        Self { env: Arc::new(env), command_context: None }
    }

    /// Lets an `api_key_command` run in `folder`, with `variables` set over orch's own.
    pub fn with_commands_in(self, folder: PathBuf, variables: BTreeMap<String, String>) -> Self {
        Self { command_context: Some(Arc::new(CommandContext { folder, variables })), ..self }
    }

    pub(crate) fn variable(&self, name: &str) -> Option<String> {
        variable(&*self.env, name)
    }

    pub(crate) fn http(&self, url: &Url) -> Result<reqwest::Client, String> {
        client_for(url, &*self.env)
    }
}

impl fmt::Debug for Machine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Machine").finish_non_exhaustive()
    }
}
