//! Starts an engine's program in the sandbox, and talks to it in its own protocol.

mod acp;
mod child;
mod claude_code;
mod codex;
mod headless;

use std::collections::BTreeMap;

use orch_agents::engine::{BASE_URL_VARIABLE, Engine, Interface, MODEL_VARIABLE, TOKEN_VARIABLE};
use orch_agents::failure::Failure;
use orch_agents::provider::Api;
use orch_process::{Exit, Launcher, SandboxConfig};
use orch_protocol::assignment::SessionSpec;
use orch_protocol::transcript::EngineConversation;

use self::acp::Acp;
use self::child::Child;
use self::headless::Headless;
use crate::home::HomeFile;
use crate::installation::{files_of, locate};
use crate::server::Server;

/// For a program that states no limit, or lets orch choose. All of it is reserved for each request.
pub(crate) const USUAL_OUTPUT_LIMIT: u32 = 32_000;

/// Orch has timeouts of its own, and a request may wait for hours for money or a provider.
const NEVER_MS: u32 = 7 * 24 * 3600 * 1000;

pub(crate) struct Program<'a> {
    spec: &'a SessionSpec,
    base_url: String,
    child: Child<'a>,
    client: Client,
}

enum Client {
    /// A process for each message.
    Headless(Headless),
    Acp(Acp),
}

impl<'a> Program<'a> {
    /// Starts nothing yet.
    pub(crate) fn new(
        engine: &'a Engine,
        spec: &'a SessionSpec,
        mut config: SandboxConfig,
        proxy: &Server,
    ) -> Result<Self, Failure> {
        let (origin, token) = (format!("http://127.0.0.1:{}", proxy.port), proxy.token());
        let base_url = format!("{origin}/v1");
        let own = [
            (MODEL_VARIABLE, spec.model.id.name()),
            (BASE_URL_VARIABLE, &base_url),
            (TOKEN_VARIABLE, token),
        ];
        let usual = match spec.model.provider.api {
            Api::AnthropicMessages => {
                [("ANTHROPIC_BASE_URL", &*origin), ("ANTHROPIC_API_KEY", token)]
            }
            _ => [("OPENAI_BASE_URL", &*base_url), ("OPENAI_API_KEY", token)],
        };
        let expand = |text: &String| {
            own.iter()
                .fold(text.clone(), |text, (name, it)| text.replace(&format!("${{{name}}}"), it))
        };
        let (mut env, args, client) = match engine.interface {
            Interface::ClaudeCode => (
                claude_code::variables(spec, &config),
                claude_code::arguments(spec, &config),
                Client::Headless(Headless::new(&claude_code::PROTOCOL)),
            ),
            Interface::Codex => (
                BTreeMap::new(),
                codex::arguments(&config),
                Client::Headless(Headless::new(&codex::PROTOCOL)),
            ),
            Interface::Acp => (
                BTreeMap::new(),
                engine.args.iter().map(expand).collect(),
                Client::Acp(Acp::default()),
            ),
        };
        env.append(&mut config.env);
        env.extend(engine.env.iter().map(|(name, value)| (name.clone(), expand(value))));
        env.extend(own.into_iter().chain(usual).map(|(name, value)| (name.into(), value.into())));
        config.borrowed_dirs.extend(locate(engine)?.as_deref().and_then(files_of));
        let launcher =
            Launcher::new(SandboxConfig { env, service_port: Some(proxy.port), ..config });
        Ok(Self { spec, base_url, child: Child::new(engine, launcher, args), client })
    }

    /// The files that its home folder needs.
    pub(crate) fn settings(&self, system_prompt: &str) -> Option<HomeFile> {
        match self.child.engine.interface {
            Interface::ClaudeCode => {
                Some((claude_code::SYSTEM_PROMPT.into(), system_prompt.into()))
            }
            Interface::Codex => Some(codex::config(self.spec, &self.base_url, system_prompt)),
            Interface::Acp => None,
        }
    }

    pub(crate) fn takes_system_prompt(&self) -> bool {
        matches!(self.client, Client::Headless(_))
    }

    /// Whether a new process could take up the conversation. Ask after [`Self::send`].
    pub(crate) fn can_continue(&self) -> bool {
        match &self.client {
            Client::Headless(_) => true,
            Client::Acp(acp) => acp.can_load,
        }
    }

    /// Sends a message in a new or an `earlier` conversation, and returns that conversation's id.
    pub(crate) async fn send(
        &mut self,
        earlier: Option<&EngineConversation>,
        message: &str,
    ) -> Result<String, Failure> {
        match &mut self.client {
            Client::Headless(client) => client.send(&mut self.child, earlier, message).await,
            Client::Acp(client) => client.send(&mut self.child, earlier, message).await,
        }
    }

    /// Waits for the end of the turn, and returns the agent's last message.
    pub(crate) async fn answer(&mut self) -> Result<String, Failure> {
        match &mut self.client {
            Client::Headless(client) => client.answer(&mut self.child).await,
            Client::Acp(client) => client.answer(&mut self.child).await,
        }
    }

    /// Ends all of its processes, and says how the last one ended.
    pub(crate) async fn stop(self) -> Option<Exit> {
        self.child.close().await
    }
}
