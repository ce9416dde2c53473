//! Obtains a provider's credential, and renews it before it expires or after it is rejected.
//!
//! A credential stays in this process. Nothing is looked for until a provider is used.

mod anthropic;
mod aws;
mod command;
mod entra;
mod github;
mod google;

use std::collections::VecDeque;
use std::error::Error;
use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use futures_util::future::BoxFuture;
use orch_agents::provider::cloud::Identity;
use orch_agents::provider::{Api, Provider};
use orch_base::secrets::Masker;
use orch_base::text::one_line;
use parking_lot::Mutex;
use reqwest::header::{AUTHORIZATION, HeaderMap, HeaderValue};
use secrecy::{ExposeSecret, SecretString};

pub(crate) use self::aws::Signer;
use crate::{Fault, Machine};

const TIMEOUT: Duration = Duration::from_secs(60);
/// How long before its expiry a credential is renewed, unless that is over half of its life.
const MARGIN: Duration = Duration::from_secs(300);
/// How long a credential that is still valid is used after its renewal has failed.
const RETRY: Duration = Duration::from_secs(15);
/// A request in flight may echo a secret that has since been replaced.
const REMEMBERED_SECRETS: usize = 16;

pub(crate) enum Credential {
    /// The provider's API decides which header it goes in.
    Key(SecretString),
    /// `Authorization`, and any header that goes with it.
    Token(HeaderMap),
    Aws(Signer),
}

/// What a source gives. The clock is the system's, which also runs while the machine sleeps.
struct Issued {
    credential: Credential,
    /// `None` if the source does not say.
    expires: Option<SystemTime>,
}

enum Source {
    Variable(String, SecretString),
    Command(String),
    Aws { region: String, service: String },
    Google(google::Source),
    Entra(Api),
    Anthropic { base_url: String },
}

pub(crate) struct Credentials {
    source: Source,
    machine: Machine,
    /// Held during a renewal, so that one serves all who wait.
    state: tokio::sync::Mutex<State>,
    secrets: Mutex<VecDeque<SecretString>>,
}

#[derive(Default)]
struct State {
    held: Option<Held>,
    /// The last renewal, if it failed, and when.
    failure: Option<(Instant, String)>,
}

struct Held {
    credential: Arc<Credential>,
    renew_at: SystemTime,
    expires: Option<SystemTime>,
}

impl Credentials {
    /// `None` for a provider that sends none. It uses no network, and starts no program.
    pub(crate) fn of(provider: &Provider, machine: &Machine) -> Result<Option<Self>, String> {
        let identity = provider.identity_on(&*machine.env);
        let is_wanted = |name: &&String| identity.is_none() || machine.variable(name).is_some();
        let variable = provider.api_key_env.as_ref().filter(is_wanted);
        let source = match (&provider.api_key_command, variable, identity.cloned()) {
            (Some(command), ..) => Source::Command(command.clone()),
            (_, Some(name), _) => Source::Variable(name.clone(), read_key(name, machine)?),
            (.., Some(Identity::Aws { region, service })) => Source::Aws { region, service },
            (.., Some(Identity::Google)) => Source::Google(google::Source::default()),
            (.., Some(Identity::Entra)) => Source::Entra(provider.api),
            (.., Some(Identity::Anthropic)) => {
                Source::Anthropic { base_url: provider.base_url.clone() }
            }
            (None, None, None) => return Ok(None),
        };
        let (state, secrets) = Default::default();
        Ok(Some(Self { source, machine: machine.clone(), state, secrets }))
    }

    /// The variable that holds the key, if that is the source. Such a key cannot be renewed.
    pub(crate) fn variable(&self) -> Option<&str> {
        match &self.source {
            Source::Variable(name, _) => Some(name),
            _ => None,
        }
    }

    /// A credential that is not about to expire, and that is newer than the one `rejected`.
    pub(crate) async fn get(
        &self,
        rejected: Option<&Credential>,
    ) -> Result<Arc<Credential>, Fault> {
        let asked = Instant::now();
        let mut state = self.state.lock().await;
        let is_rejected =
            |held: &Held| rejected.is_some_and(|it| it.secrets() == held.credential.secrets());
        let is_forced = state.held.as_ref().is_some_and(is_rejected);
        if let Some(held) =
            state.held.as_ref().filter(|it| !is_forced && it.renew_at > SystemTime::now())
        {
            return Ok(Arc::clone(&held.credential));
        }
        let cause = match state.failure.as_ref().filter(|(at, _)| *at > asked) {
            Some((_, cause)) => cause.clone(),
            None => match self.obtain(is_forced).await {
                Ok(held) => {
                    state.failure = None;
                    return Ok(Arc::clone(&state.held.insert(held).credential));
                }
                Err(cause) => state.failure.insert((Instant::now(), cause)).1.clone(),
            },
        };
        let now = SystemTime::now();
        match &mut state.held {
            None => Err(Fault::Refused { message: cause }),
            Some(held) if !is_forced && held.expires.is_none_or(|end| end > now + RETRY) => {
                tracing::warn!("{cause}; the earlier credential stays in use");
                held.renew_at = now + RETRY;
                Ok(Arc::clone(&held.credential))
            }
            // It has worked before, so its source is more likely down than misconfigured.
            Some(_) => Err(Fault::Unavailable { retry_after: None, message: cause }),
        }
    }

    /// Boxed, since the vendors' futures are large and deep.
    fn issue(&self, is_forced: bool) -> BoxFuture<'_, Result<Issued, String>> {
        let machine = &self.machine;
        Box::pin(async move {
            match &self.source {
                Source::Variable(_, key) => {
                    Ok(Issued { credential: Credential::Key(key.clone()), expires: None })
                }
                Source::Command(command) => command::run(command, machine).await,
                Source::Aws { region, service } => aws::obtain(region, service, machine).await,
                Source::Google(source) => source.obtain(is_forced).await,
                Source::Entra(api) => entra::obtain(*api, machine).await,
                Source::Anthropic { base_url } => anthropic::obtain(base_url, machine).await,
            }
        })
    }

    async fn obtain(&self, is_forced: bool) -> Result<Held, String> {
        let late = || format!("there was no answer in {} s", TIMEOUT.as_secs());
        let issued = tokio::time::timeout(TIMEOUT, self.issue(is_forced))
            .await
            .unwrap_or_else(|_| Err(late()));
        let Issued { credential, expires } = issued.map_err(|why| {
            let why = self.mask(&Masker::default().mask(&why));
            format!("cannot get {self}: {}. {}", why.trim_end_matches('.'), self.source.advice())
        })?;

        let mut secrets = self.secrets.lock();
        for secret in credential.secrets() {
            secrets.retain(|known| known.expose_secret() != secret);
            secrets.push_front(secret.into());
        }
        secrets.truncate(REMEMBERED_SECRETS);
        let now = SystemTime::now();
        let life = match (&self.source, expires) {
            // Google's library keeps its token fresh, and does not tell its expiry.
            (Source::Google(_), _) => Duration::ZERO,
            (_, Some(end)) => {
                let life = end.duration_since(now).unwrap_or_default();
                life - MARGIN.min(life / 2)
            }
            (_, None) => MARGIN,
        };
        Ok(Held { credential: Arc::new(credential), renew_at: now + life, expires })
    }

    pub(crate) fn secrets(&self) -> VecDeque<SecretString> {
        self.secrets.lock().clone()
    }

    pub(crate) fn mask(&self, text: &str) -> String {
        let hide =
            |text: String, secret: &SecretString| text.replace(secret.expose_secret(), "***");
        self.secrets.lock().iter().fold(text.to_owned(), hide)
    }
}

/// Names the source, for messages.
impl fmt::Display for Credentials {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match &self.source {
            Source::Variable(name, _) => return write!(f, "the key in {name}"),
            Source::Command(_) => "the key from `api_key_command`",
            Source::Aws { .. } => "the AWS credentials",
            Source::Google(_) => "the application default credentials",
            Source::Entra(_) => "the Entra token",
            Source::Anthropic { .. } => "the workload identity token",
        })
    }
}

impl fmt::Debug for Credentials {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Credentials({self})")
    }
}

impl Source {
    fn advice(&self) -> &'static str {
        match self {
            Self::Variable(..) => "Set the variable again",
            Self::Command(_) => {
                "The command must print the key, and nothing else, on its standard output"
            }
            Self::Aws { .. } => {
                "Set AWS_BEARER_TOKEN_BEDROCK, or check that `aws sts get-caller-identity` works here"
            }
            Self::Google(_) => {
                "Set GOOGLE_APPLICATION_CREDENTIALS, or run `gcloud auth application-default login`"
            }
            Self::Entra(_) => {
                "Set AZURE_OPENAI_API_KEY, or check AZURE_TENANT_ID and AZURE_CLIENT_ID, or run `az login`"
            }
            Self::Anthropic { .. } => {
                "Check the federation rule and its history in the Claude Console, or set ANTHROPIC_API_KEY"
            }
        }
    }
}

impl Credential {
    fn bearer(token: &str) -> Result<HeaderMap, String> {
        let mut value = HeaderValue::try_from(format!("Bearer {token}"))
            .map_err(|_| "the token holds a character that no token has")?;
        value.set_sensitive(true);
        Ok([(AUTHORIZATION, value)].into_iter().collect())
    }

    fn secrets(&self) -> Vec<&str> {
        match self {
            Self::Key(key) => vec![key.expose_secret()],
            Self::Token(headers) => {
                let value = headers.get(AUTHORIZATION).and_then(|value| value.to_str().ok());
                value.and_then(|value| value.rsplit(' ').next()).into_iter().collect()
            }
            Self::Aws(signer) => signer.secrets().collect(),
        }
    }
}

fn read_key(name: &str, machine: &Machine) -> Result<SecretString, String> {
    let is_random = |part: &str| part.len() > 20 && part.contains(|c: char| c.is_ascii_digit());
    let is_name = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
        && !name.split('_').any(is_random);
    match machine.variable(name) {
        // It may well be the key itself, so it is not repeated.
        None if !is_name => Err("`api_key_env` must name a variable, not hold the key".into()),
        None => Err(format!("{name} is not set; put the provider's key in it")),
        Some(key) if key.bytes().all(|byte| byte.is_ascii_graphic()) => Ok(key.into()),
        Some(_) => {
            Err(format!("{name} holds a space or a character that no key has; set it again"))
        }
    }
}

/// A vendor's error with its causes, as one line.
fn explain(error: &(dyn Error + 'static)) -> String {
    let mut text = String::new();
    for cause in std::iter::successors(Some(error), |&error| error.source()) {
        let cause = one_line(&cause.to_string());
        if !text.contains(&cause) {
            text.extend([if text.is_empty() { "" } else { ": " }, &cause]);
        }
    }
    text
}
