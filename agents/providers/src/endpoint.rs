//! A provider's URL and credentials. Posts requests, and keeps secrets out of error messages.

use std::io;
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use orch_agents::provider::{Api, Dialect, Provider, variables_in};
use reqwest::header::{CONTENT_LENGTH, HeaderMap, HeaderName, HeaderValue};
use reqwest::{Body, Method, RequestBuilder, Response, Url};
use secrecy::{ExposeSecret, SecretString};

use super::credentials::{Credential, Credentials};
use super::network::causes;
use super::{Exchange, Fault, Machine};

pub(super) const ANTHROPIC_VERSION: &str = "2026-10-21";
/// The version that compatible servers implement.
pub(super) const COMPATIBLE_ANTHROPIC_VERSION: &str = "2023-06-01";

const MAX_QUOTED_CHARS: usize = 600;
/// A shorter header value is no secret, and hiding it would garble messages.
const MIN_SECRET_LENGTH: usize = 8;

#[derive(Debug)]
pub(super) struct Endpoint {
    http: reqwest::Client,
    pub url: Url,
    headers: HeaderMap,
    pub credentials: Option<Credentials>,
    /// The ways to send a key, best first.
    key_styles: &'static [KeyStyle],
    /// Those of the headers and of the URL.
    secrets: Vec<SecretString>,
    /// The provider's name and host, for messages.
    pub label: String,
}

/// A request carries its key in one header only, since Bedrock refuses two.
#[derive(Clone, Copy, Debug)]
enum KeyStyle {
    Bearer,
    Header(&'static str),
    /// The same, unless the key is an Entra token.
    Azure(&'static str),
}

pub(super) struct Post<'a> {
    pub url: &'a Url,
    pub headers: &'a HeaderMap,
    /// The body, in two parts.
    pub body: [Bytes; 2],
    pub credential: Option<&'a Credential>,
    pub key_style: usize,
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
    pub(super) fn new(
        provider: &Provider,
        path: &[&str],
        machine: &Machine,
    ) -> Result<Self, String> {
        let bad_url = "its base URL is not an http or https address, like https://example.com/v1";
        let mut url = Url::parse(&provider.base_url).map_err(|_| bad_url)?;
        if !matches!(url.scheme(), "http" | "https") {
            return Err(bad_url.into());
        }
        url.path_segments_mut().map_err(|()| bad_url)?.pop_if_empty().extend(path);

        let own = provider
            .headers
            .iter()
            .map(|(name, it)| Ok((name.as_str(), expand(name, it, machine)?)));
        let own: Vec<_> = own.collect::<Result<_, String>>()?;
        let secrets = own.iter().flat_map(|(_, value)| value.split_whitespace());
        let secrets = secrets.chain(url.password()).filter(|word| word.len() >= MIN_SECRET_LENGTH);
        Ok(Self {
            credentials: Credentials::of(provider, machine)?,
            headers: headers(provider, &own)?,
            key_styles: key_styles(provider),
            secrets: secrets.map(SecretString::from).collect(),
            label: format!(
                "provider `{}` at {}",
                provider.name,
                url.origin().ascii_serialization()
            ),
            http: machine.http(&url)?,
            url,
        })
    }

    /// How many ways there are to send `credential`.
    pub(super) fn key_styles(&self, credential: Option<&Credential>) -> usize {
        if matches!(credential, Some(Credential::Key(_))) { self.key_styles.len() } else { 1 }
    }

    /// What to send now, after the server has perhaps `rejected` an earlier one.
    pub(super) async fn credential(
        &self,
        rejected: Option<&Credential>,
    ) -> Result<Option<Arc<Credential>>, Fault> {
        match &self.credentials {
            Some(credentials) => credentials.get(rejected).await.map(Some),
            None => Ok(None),
        }
    }

    /// A request for `path`, which is relative to the endpoint's address, with the key.
    pub(super) async fn request(&self, method: Method, path: &str) -> Option<RequestBuilder> {
        let (credential, style) = (self.credential(None).await.ok()?, self.key_styles.len() - 1);
        let headers = self.with_own(HeaderMap::new(), credential.as_deref(), style);
        Some(self.http.request(method, self.url.join(path).ok()?).headers(headers))
    }

    /// Adds the credential and the provider's own headers, which take precedence over it.
    fn with_own(
        &self,
        mut all: HeaderMap,
        credential: Option<&Credential>,
        key_style: usize,
    ) -> HeaderMap {
        let access = match credential {
            Some(Credential::Key(key)) => self.key_styles[key_style].header(key.expose_secret()),
            Some(Credential::Token(headers)) => headers.clone(),
            Some(Credential::Aws(_)) | None => HeaderMap::new(),
        };
        for (name, value) in access.iter().chain(&self.headers) {
            // A forwarded body is written for its own version and betas.
            match name.as_str() {
                "anthropic-version" => _ = all.entry(name).or_insert(value.clone()),
                "anthropic-beta" => _ = all.append(name, value.clone()),
                _ => _ = all.insert(name, value.clone()),
            }
        }
        all
    }

    /// Sends the request, and waits for the head of the response.
    pub(super) async fn post(
        &self,
        post: Post<'_>,
        guard: &SendGuard,
    ) -> Result<Response, Exchange> {
        let Post { url, headers, body, credential, key_style } = post;
        let mut headers = self.with_own(headers.clone(), credential, key_style);
        headers.insert(CONTENT_LENGTH, body.iter().map(Bytes::len).sum::<usize>().into());
        if let Some(Credential::Aws(signer)) = credential {
            signer.sign(url, &mut headers, &body).map_err(|error| {
                let message = format!("cannot sign a request to {}: {error}", self.label);
                Exchange::free(Fault::Refused { message })
            })?;
        }
        let body_guard = guard.clone();
        let body = stream::iter(body).map(move |part| {
            if body_guard.begin() {
                Ok(part)
            } else {
                Err(io::Error::other("the request was withdrawn"))
            }
        });
        let request = self.http.post(url.clone()).headers(headers).body(Body::wrap_stream(body));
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
        let said = self.credentials.as_ref().map_or_else(|| said.to_owned(), |it| it.mask(said));
        let said = self.secrets.iter().fold(said, hide);
        let words = said.split(|c: char| c.is_whitespace() || c.is_control());
        let mut line = words.filter(|word| !word.is_empty()).collect::<Vec<_>>().join(" ");
        if let Some((end, _)) = line.char_indices().nth(MAX_QUOTED_CHARS) {
            line.replace_range(end.., "…");
        }
        line
    }
}

fn expand(header: &str, value: &str, machine: &Machine) -> Result<String, String> {
    variables_in(value).try_fold(value.to_owned(), |text, name| match machine.variable(name) {
        Some(found) => Ok(text.replace(&format!("${{{name}}}"), &found)),
        None => Err(format!("{name} is not set; the header `{header}` needs it")),
    })
}

fn key_styles(provider: &Provider) -> &'static [KeyStyle] {
    use KeyStyle::{Azure, Bearer, Header};
    let is_gateway = provider.cloud.is_none() && Dialect::of(&provider.base_url).is_none();
    match (provider.dialect, provider.api == Api::AnthropicMessages) {
        (Dialect::Azure, false) => &[Azure("api-key")],
        (Dialect::Azure, true) if !is_gateway => &[Azure("x-api-key")],
        (Dialect::Anthropic, true) if !is_gateway => &[Header("x-api-key")],
        (Dialect::Bedrock | Dialect::Vertex, _) | (_, false) => &[Bearer],
        // Other servers of this API differ in which one they read.
        (_, true) => &[Header("x-api-key"), Bearer],
    }
}

impl KeyStyle {
    fn header(self, key: &str) -> HeaderMap {
        let (name, value) = match self {
            Self::Azure(name) if !key.starts_with("eyJ") => (name, key.to_owned()),
            Self::Header(name) => (name, key.to_owned()),
            Self::Azure(_) | Self::Bearer => ("authorization", format!("Bearer {key}")),
        };
        let mut value = HeaderValue::try_from(value).expect("a key is checked as it is read");
        value.set_sensitive(true);
        [(HeaderName::from_static(name), value)].into_iter().collect()
    }
}

fn headers(provider: &Provider, own: &[(&str, String)]) -> Result<HeaderMap, String> {
    let mut pairs = vec![
        ("content-type", "application/json".to_owned()),
        ("accept", "text/event-stream, application/json".to_owned()),
    ];
    // Vertex AI has the version in the body.
    if provider.api == Api::AnthropicMessages && provider.dialect != Dialect::Vertex {
        let is_vendor = provider.dialect == Dialect::Anthropic || provider.cloud.is_some();
        let version = if is_vendor { ANTHROPIC_VERSION } else { COMPATIBLE_ANTHROPIC_VERSION };
        pairs.push(("anthropic-version", version.into()));
    }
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
