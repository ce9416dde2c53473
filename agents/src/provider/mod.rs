//! A provider's address, API and limits. Nothing here holds a key.

pub mod cloud;

use std::collections::BTreeMap;
use std::num::NonZeroU32;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use url::Url;

use self::cloud::{Cloud, Identity};
use crate::script::Script;

/// Reads an environment variable.
pub type Env<'a> = &'a dyn Fn(&str) -> Option<String>;

/// A model may think for minutes without sending a byte.
const IDLE_TIMEOUT: Duration = Duration::from_secs(600);
const XAI_IDLE_TIMEOUT: Duration = Duration::from_secs(900);
const OUTAGE_TIMEOUT: Duration = Duration::from_secs(3600);
const OLLAMA_PORT: u16 = 11434;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Api {
    /// OpenAI Chat Completions, which most servers speak.
    OpenaiChat,
    /// OpenAI Responses.
    OpenaiResponses,
    /// Anthropic Messages.
    AnthropicMessages,
    /// Replies from a file, to try a workflow for free.
    Script,
}

/// The vendor whose variant of an API a server implements. It also selects the catalog's prices.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Dialect {
    Anthropic,
    Openai,
    Azure,
    Bedrock,
    Vertex,
    Xai,
    Openrouter,
    Gemini,
    Deepseek,
    Ollama,
    /// An unknown server, which gets no vendor's extensions.
    Compatible,
    Script,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Provider {
    pub name: String,
    pub api: Api,
    pub dialect: Dialect,
    /// Ends with the API's version. Change it with [`Provider::set_base_url`].
    pub base_url: String,
    /// If it is set, [`Cloud::serving`] gives each model's `api` and `base_url`.
    pub cloud: Option<Cloud>,
    /// Credentials come from the first of these three that is set. With none, none is sent.
    pub api_key_command: Option<String>,
    pub api_key_env: Option<String>,
    pub identity: Option<Identity>,
    /// `${NAME}` in a value expands to a variable of the machine that makes the request.
    pub headers: BTreeMap<String, String>,
    pub requests_per_minute: Option<NonZeroU32>,
    pub tokens_per_minute: Option<NonZeroU32>,
    pub max_concurrent: Option<NonZeroU32>,
    /// How long a request may go without a byte from the server.
    pub idle_timeout: Duration,
    /// How long the coordinator waits out an outage.
    pub outage_timeout: Duration,
    pub script: Option<Script>,
    /// The run accepts a soft cap, so a request reserves no more than its output limit.
    #[serde(default)]
    pub soft_cap: bool,
}

/// A provider that needs no configuration. The clouds are built in too.
#[derive(Debug)]
pub struct BuiltIn {
    pub name: &'static str,
    pub key_variable: Option<&'static str>,
    /// The model's name, without the provider's.
    pub default_model: Option<&'static str>,
    pub api: Api,
    dialect: Dialect,
    base_url: &'static str,
    base_url_variable: &'static str,
}

pub const BUILT_IN: &[BuiltIn] = &[
    BuiltIn {
        name: "anthropic",
        key_variable: Some("ANTHROPIC_API_KEY"),
        default_model: Some("claude-sonnet-5-5"),
        api: Api::AnthropicMessages,
        dialect: Dialect::Anthropic,
        base_url: "https://api.anthropic.com/v1",
        base_url_variable: "ANTHROPIC_BASE_URL",
    },
    BuiltIn {
        name: "openai",
        key_variable: Some("OPENAI_API_KEY"),
        default_model: Some("gpt-6.1-sol"),
        api: Api::OpenaiResponses,
        dialect: Dialect::Openai,
        base_url: "https://api.openai.com/v1",
        base_url_variable: "OPENAI_BASE_URL",
    },
    BuiltIn {
        name: "xai",
        key_variable: Some("XAI_API_KEY"),
        default_model: Some("grok-4.7"),
        api: Api::OpenaiResponses,
        dialect: Dialect::Xai,
        base_url: "https://api.x.ai/v1",
        base_url_variable: "XAI_BASE_URL",
    },
    BuiltIn {
        name: "openrouter",
        key_variable: Some("OPENROUTER_API_KEY"),
        default_model: Some("anthropic/claude-sonnet-5.5"),
        api: Api::OpenaiChat,
        dialect: Dialect::Openrouter,
        base_url: "https://openrouter.ai/api/v1",
        base_url_variable: "OPENROUTER_BASE_URL",
    },
    BuiltIn {
        name: "gemini",
        key_variable: Some("GEMINI_API_KEY"),
        default_model: Some("gemini-3.8-flash"),
        api: Api::OpenaiChat,
        dialect: Dialect::Gemini,
        base_url: "https://generativelanguage.googleapis.com/v1beta/openai",
        base_url_variable: "GEMINI_BASE_URL",
    },
    BuiltIn {
        name: "deepseek",
        key_variable: Some("DEEPSEEK_API_KEY"),
        default_model: Some("deepseek-v4-pro"),
        api: Api::OpenaiChat,
        dialect: Dialect::Deepseek,
        base_url: "https://api.deepseek.com",
        base_url_variable: "DEEPSEEK_BASE_URL",
    },
    BuiltIn {
        name: "ollama",
        key_variable: None,
        default_model: None,
        api: Api::OpenaiChat,
        dialect: Dialect::Ollama,
        base_url: "http://localhost:11434/v1",
        base_url_variable: "OLLAMA_HOST",
    },
];

impl Provider {
    pub fn built_in(name: &str, env: Env<'_>) -> Option<Self> {
        let Some(known) = BUILT_IN.iter().find(|known| known.name == name) else {
            return Cloud::provider(name, name, env);
        };
        let mut provider = Self::custom(name, known.api, known.base_url);
        provider.dialect = known.dialect;
        provider.api_key_env = known.key_variable.map(Into::into);
        provider.identity = (known.dialect == Dialect::Anthropic).then_some(Identity::Anthropic);
        if let Some(value) = variable(env, known.base_url_variable) {
            provider.set_base_url(known.base_url_from(&value));
        }
        Some(provider)
    }

    /// A provider without a key or limits. A known host gets its vendor's dialect.
    pub fn custom(name: impl Into<String>, api: Api, base_url: impl Into<String>) -> Self {
        let mut provider = Self {
            name: name.into(),
            api,
            dialect: if api == Api::Script { Dialect::Script } else { Dialect::Compatible },
            base_url: String::new(),
            cloud: None,
            api_key_command: None,
            api_key_env: None,
            identity: None,
            headers: BTreeMap::new(),
            requests_per_minute: None,
            tokens_per_minute: None,
            max_concurrent: None,
            idle_timeout: IDLE_TIMEOUT,
            outage_timeout: OUTAGE_TIMEOUT,
            script: None,
            soft_cap: false,
        };
        provider.set_base_url(base_url);
        if provider.dialect == Dialect::Xai {
            provider.idle_timeout = XAI_IDLE_TIMEOUT;
        }
        provider
    }

    pub fn scripted(name: impl Into<String>, script: Script) -> Self {
        Self { script: Some(script), ..Self::custom(name, Api::Script, "") }
    }

    /// The variables that hold its key and the values of its headers.
    pub fn secret_variables(&self) -> impl Iterator<Item = &str> {
        self.api_key_env
            .as_deref()
            .into_iter()
            .chain(self.headers.values().flat_map(|it| variables_in(it)))
    }

    /// Its identity, unless that is an opt-in that this machine has not set up.
    pub fn identity_on(&self, env: Env<'_>) -> Option<&Identity> {
        let is_federated = || variable(env, Identity::ANTHROPIC_RULE_VARIABLE).is_some();
        self.identity.as_ref().filter(|it| **it != Identity::Anthropic || is_federated())
    }

    /// The first setting that could hold a secret in plain text, which must not cross a queue.
    pub fn literal_secret(&self) -> Option<String> {
        let header = self.headers.iter().find(|(_, value)| variables_in(value).next().is_none());
        let has_login = Url::parse(&self.base_url).is_ok_and(|url| url.password().is_some());
        let login = has_login.then(|| "a password in its `base_url`".to_owned());
        header.map(|(name, _)| format!("a literal value for the header `{name}`")).or(login)
    }

    /// A known host sets the dialect. Any other is assumed to be a gateway to the same vendor.
    pub fn set_base_url(&mut self, base_url: impl Into<String>) {
        self.base_url = base_url.into().trim().trim_end_matches('/').into();
        if self.api != Api::Script && self.cloud.is_none() {
            self.dialect = Dialect::of(&self.base_url).unwrap_or(self.dialect);
        }
    }
}

impl BuiltIn {
    /// Reads the base URL's variable as the vendor's own tools do.
    fn base_url_from(&self, value: &str) -> String {
        let mut url = value.trim_end_matches('/').to_owned();
        if self.dialect == Dialect::Ollama && !url.contains("://") {
            let has_port =
                url.rsplit_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_ok());
            let host = if url.starts_with(':') { "localhost" } else { "" };
            let port = if has_port { String::new() } else { format!(":{OLLAMA_PORT}") };
            url = format!("http://{host}{url}{port}");
        }
        if matches!(self.dialect, Dialect::Anthropic | Dialect::Ollama) && !url.ends_with("/v1") {
            url.push_str("/v1");
        }
        url
    }
}

impl Dialect {
    pub fn of(base_url: &str) -> Option<Self> {
        const DOMAINS: &[(&str, Dialect)] = &[
            ("api.anthropic.com", Dialect::Anthropic),
            ("api.openai.com", Dialect::Openai),
            ("openai.azure.com", Dialect::Azure),
            ("cognitiveservices.azure.com", Dialect::Azure),
            ("services.ai.azure.com", Dialect::Azure),
            ("api.x.ai", Dialect::Xai),
            ("openrouter.ai", Dialect::Openrouter),
            ("generativelanguage.googleapis.com", Dialect::Gemini),
            ("api.deepseek.com", Dialect::Deepseek),
        ];
        let url = Url::parse(base_url).ok()?;
        let host = url.host_str()?;
        let within = |domain: &str| {
            host.strip_suffix(domain).is_some_and(|rest| rest.is_empty() || rest.ends_with('.'))
        };
        let known = DOMAINS.iter().find(|(domain, _)| within(domain)).map(|(_, dialect)| *dialect);
        known.or((url.port() == Some(OLLAMA_PORT)).then_some(Self::Ollama))
    }
}

/// A variable's trimmed value. Empty counts as unset, which is how CI passes a missing secret.
pub fn variable(env: Env<'_>, name: &str) -> Option<String> {
    env(name).map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
}

/// The `NAME` of each `${NAME}`.
pub fn variables_in(value: &str) -> impl Iterator<Item = &str> {
    value.split("${").skip(1).filter_map(|rest| Some(rest.split_once('}')?.0))
}
