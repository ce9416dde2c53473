//! A provider's URL and key. Posts requests, and keeps the key out of error messages.

use std::io;
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use orch_agents::provider::{Api, Dialect, Env, Provider, variable, variables_in};
use reqwest::header::{CONTENT_LENGTH, HeaderMap, HeaderName, HeaderValue};
use reqwest::{Body, Method, RequestBuilder, Response, Url};
use secrecy::{ExposeSecret, SecretString};

use super::network::{causes, client_for};
use super::{Exchange, Fault};

const ANTHROPIC_VERSION: &str = "2026-10-21";
/// The version that compatible servers implement.
const COMPATIBLE_ANTHROPIC_VERSION: &str = "2023-06-01";

const MAX_QUOTED_CHARS: usize = 600;
/// A shorter header value is no secret, and hiding it would garble messages.
const MIN_SECRET_LENGTH: usize = 8;

#[derive(Debug)]
pub(super) struct Endpoint {
    http: reqwest::Client,
    url: Url,
    /// The ways to send the key, best first, each with the other headers.
    header_sets: Vec<HeaderMap>,
    secrets: Vec<SecretString>,
    /// The provider's name and host, for messages.
    pub label: String,
}

/// Decides once whether a request's body is sent, so that "never sent" is certain.
#[derive(Clone, Default)]
pub(super) struct SendGuard(Arc<OnceLock<bool>>);

impl SendGuard {
    fn begin(&self) -> bool {
        *self.0.get_or_init(|| true)
    }

    /// The outcome of a request that got no response. A body not yet sent is now never sent.
    pub(super) fn abandon(&self, fault: Fault) -> Exchange {
        if *self.0.get_or_init(|| false) { Exchange::lost(fault) } else { Exchange::free(fault) }
    }
}

impl Endpoint {
    pub(super) fn new(provider: &Provider, path: &[&str], env: Env<'_>) -> Result<Self, String> {
        let bad_url = "its base URL is not an http or https address, like https://example.com/v1";
        let mut url = Url::parse(&provider.base_url).map_err(|_| bad_url)?;
        if !matches!(url.scheme(), "http" | "https") {
            return Err(bad_url.into());
        }
        url.path_segments_mut().map_err(|()| bad_url)?.pop_if_empty().extend(path);

        let key = provider.api_key_env.as_deref().map(|name| read_key(name, env)).transpose()?;
        let own =
            provider.headers.iter().map(|(name, it)| Ok((name.as_str(), expand(name, it, env)?)));
        let own: Vec<_> = own.collect::<Result<_, String>>()?;
        let key_headers = key.as_deref().map_or(vec![None], |key| key_headers(provider, key));
        let header_sets = key_headers.into_iter().map(|key| headers(provider, key, &own));
        let header_sets = header_sets.collect::<Result<_, _>>()?;
        let others = own.iter().flat_map(|(_, value)| value.split_whitespace());
        let others = others.chain(url.password()).filter(|word| word.len() >= MIN_SECRET_LENGTH);
        let secrets = key.as_deref().into_iter().chain(others).map(SecretString::from).collect();
        let label =
            format!("provider `{}` at {}", provider.name, url.origin().ascii_serialization());
        Ok(Self { http: client_for(&url, env)?, url, header_sets, secrets, label })
    }

    pub(super) fn key_styles(&self) -> usize {
        self.header_sets.len()
    }

    /// A request for `path`, which is relative to the endpoint's address, with the key.
    pub(super) fn request(&self, method: Method, path: &str) -> Option<RequestBuilder> {
        let request = self.http.request(method, self.url.join(path).ok()?);
        Some(request.headers(self.header_sets.last()?.clone()))
    }

    /// Sends `parts` as one body, and waits for the head of the response.
    pub(super) async fn post(
        &self,
        key_style: usize,
        (query, headers): (Option<&str>, &HeaderMap),
        parts: [Bytes; 2],
        guard: &SendGuard,
    ) -> Result<Response, Exchange> {
        let length: usize = parts.iter().map(Bytes::len).sum();
        let body_guard = guard.clone();
        let body = stream::iter(parts).map(move |part| {
            if body_guard.begin() {
                Ok(part)
            } else {
                Err(io::Error::other("the request was withdrawn"))
            }
        });
        let (mut url, mut all) = (self.url.clone(), headers.clone());
        url.set_query(self.url.query().or(query));
        for (name, value) in &self.header_sets[key_style] {
            // A forwarded body is written for its own version and betas.
            match name.as_str() {
                "anthropic-version" => _ = all.entry(name).or_insert(value.clone()),
                "anthropic-beta" => _ = all.append(name, value.clone()),
                _ => _ = all.insert(name, value.clone()),
            }
        }
        let request = (self.http.post(url))
            .headers(all)
            .header(CONTENT_LENGTH, length)
            .body(Body::wrap_stream(body));
        request.send().await.map_err(|error| guard.abandon(self.unreachable(&error)))
    }

    fn unreachable(&self, error: &reqwest::Error) -> Fault {
        let causes = causes(error);
        let what = if error.is_connect() { "cannot be reached" } else { "did not answer" };
        let message = format!("{} {what}: {}", self.label, self.quote(&causes));
        let next_step = if causes.contains("certificate") {
            "If a company's own authority signed it, name that certificate in SSL_CERT_FILE"
        } else if causes.contains("proxy authorization required") {
            "Put the proxy's user and password in HTTPS_PROXY"
        } else if ["Invalid Server Name", "invalid dns name"].iter().any(|it| causes.contains(it)) {
            "No certificate can be for that host; correct it in `base_url` or in the proxy's URL"
        } else if error.is_connect() && causes.contains("corrupt message") {
            "The server does not speak TLS; check whether `base_url` should start with http://"
        } else {
            return Fault::Unavailable { retry_after: None, message };
        };
        Fault::Refused { message: format!("{message}. {next_step}") }
    }

    /// A server's message as one truncated line, with any secret that it echoed masked.
    pub(super) fn quote(&self, said: &str) -> String {
        let hide =
            |text: String, secret: &SecretString| text.replace(secret.expose_secret(), "***");
        let said = self.secrets.iter().fold(said.to_owned(), hide);
        let words = said.split(|c: char| c.is_whitespace() || c.is_control());
        let mut line = words.filter(|word| !word.is_empty()).collect::<Vec<_>>().join(" ");
        if let Some((end, _)) = line.char_indices().nth(MAX_QUOTED_CHARS) {
            line.replace_range(end.., "…");
        }
        line
    }
}

fn read_key(name: &str, env: Env<'_>) -> Result<String, String> {
    let is_random = |part: &str| part.len() > 20 && part.contains(|c: char| c.is_ascii_digit());
    let is_name = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
        && !name.split('_').any(is_random);
    match variable(env, name) {
        // It may well be the key itself, so it is not repeated.
        None if !is_name => Err("`api_key_env` must name a variable, not hold the key".into()),
        None => Err(format!("{name} is not set; put the provider's key in it")),
        Some(key) if key.bytes().all(|byte| byte.is_ascii_graphic()) => Ok(key),
        Some(_) => {
            Err(format!("{name} holds a space or a character that no key has; set it again"))
        }
    }
}

fn expand(header: &str, value: &str, env: Env<'_>) -> Result<String, String> {
    variables_in(value).try_fold(value.to_owned(), |text, name| match variable(env, name) {
        Some(found) => Ok(text.replace(&format!("${{{name}}}"), &found)),
        None => Err(format!("{name} is not set; the header `{header}` needs it")),
    })
}

type Header = (&'static str, String);

/// A request carries the key in one header only, since Bedrock refuses two.
fn key_headers(provider: &Provider, key: &str) -> Vec<Option<Header>> {
    let bearer = Some(("authorization", format!("Bearer {key}")));
    let is_gateway = Dialect::of(&provider.base_url).is_none();
    let is_entra_token = key.starts_with("eyJ");
    match (provider.dialect, provider.api == Api::AnthropicMessages) {
        (Dialect::Azure, _) if is_entra_token => vec![bearer],
        (Dialect::Azure, false) => vec![Some(("api-key", key.into()))],
        (Dialect::Anthropic | Dialect::Azure, true) if !is_gateway => {
            vec![Some(("x-api-key", key.into()))]
        }
        // Other servers of this API differ in which one they read.
        (_, true) => vec![Some(("x-api-key", key.into())), bearer],
        (_, false) => vec![bearer],
    }
}

fn headers(
    provider: &Provider,
    key: Option<Header>,
    own: &[(&str, String)],
) -> Result<HeaderMap, String> {
    let mut pairs = vec![
        ("content-type", "application/json".to_owned()),
        ("accept", "text/event-stream, application/json".to_owned()),
    ];
    if provider.api == Api::AnthropicMessages {
        let is_vendor = provider.dialect == Dialect::Anthropic;
        let version = if is_vendor { ANTHROPIC_VERSION } else { COMPATIBLE_ANTHROPIC_VERSION };
        pairs.push(("anthropic-version", version.into()));
    }
    pairs.extend(key);
    pairs.extend_from_slice(own);

    let mut headers = HeaderMap::new();
    for (name, value) in pairs {
        let field = HeaderName::try_from(name)
            .map_err(|_| format!("`{name}` in `headers` is not a header's name"))?;
        if matches!(field.as_str(), "content-length" | "transfer-encoding" | "accept-encoding") {
            return Err(format!("`{name}` cannot be set; remove it from `headers`"));
        }
        let mut value = HeaderValue::try_from(value.trim())
            .map_err(|_| format!("the header `{name}` holds a line break or control character"))?;
        value.set_sensitive(true);
        headers.insert(field, value);
    }
    Ok(headers)
}
