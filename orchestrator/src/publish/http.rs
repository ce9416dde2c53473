//! Calls to a forge's API, one at a time: paging, rate limits and retries.
//!
//! No redirect is followed and no URL in an answer is used, so the token reaches one host only.

use std::cell::Cell;
use std::time::Duration;

use jiff::Timestamp;
use jiff::fmt::rfc2822::DateTimeParser;
use orch_base::secrets::Masker;
use orch_providers::{causes, client_for, retry_after};
use reqwest::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE, HeaderMap, HeaderValue};
use reqwest::{Method, StatusCode, Url};
use secrecy::ExposeSecret;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::time::sleep;

use super::kind::{Kind, Token};
use super::target::ForgeTarget;
use crate::error::Error;
use crate::project::variable;
use crate::terminal::{self, headline};

const TIMEOUT: Duration = Duration::from_secs(90);
/// The pauses between retries.
const PAUSES: [Duration; 3] = [seconds(1), seconds(3), seconds(9)];
/// The wait that GitHub recommends when a rate limit states none.
const BLIND_WAIT: Duration = seconds(60);
/// After this many writes there is one a second, which keeps under GitHub's and GitLab's limits.
const BURST: u32 = 10;
const MAX_PAGES: u32 = 1_000;

const fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

#[derive(Debug)]
pub(super) enum Fault {
    /// The forge rejects this content.
    Invalid(Error),
    /// It does not exist, or this token has no access to it.
    Hidden(Error),
    /// A write may have happened or not.
    Uncertain(Error),
    /// A rate limit lasts longer than `--max-wait`. No further call may be made.
    Limited(Error),
    Other(Error),
}

impl From<Fault> for Error {
    fn from(fault: Fault) -> Self {
        let (Fault::Invalid(error)
        | Fault::Hidden(error)
        | Fault::Uncertain(error)
        | Fault::Limited(error)
        | Fault::Other(error)) = fault;
        error
    }
}

pub(super) struct Api {
    client: reqwest::Client,
    kind: Kind,
    authorization: HeaderValue,
    token_variable: &'static str,
    masker: Masker,
    /// What is left of the time to wait for rate limits.
    wait_left: Cell<Duration>,
    writes: Cell<u32>,
}

struct Call<'a> {
    method: Method,
    url: &'a Url,
    body: Option<&'a Value>,
    accept: &'static str,
    /// Whether it is idempotent.
    is_repeatable: bool,
}

impl<'a> Call<'a> {
    fn new(method: Method, url: &'a Url, body: Option<&'a Value>) -> Self {
        let is_repeatable = method != Method::POST;
        Self { method, url, body, accept: "application/json", is_repeatable }
    }
}

struct Answer {
    status: StatusCode,
    headers: HeaderMap,
    body: Vec<u8>,
}

impl Api {
    pub(super) fn new(
        target: &ForgeTarget,
        token: &Token,
        wait_left: Duration,
    ) -> Result<Self, Error> {
        let bearer = format!("Bearer {}", token.value.expose_secret());
        let mut authorization = HeaderValue::from_str(&bearer).map_err(|_| {
            Error::new(format!("{} holds a character that no token has", token.variable))
                .hint("set it to the token alone")
        })?;
        authorization.set_sensitive(true);
        Ok(Self {
            client: client_for(&target.api, &variable).map_err(Error::new)?,
            kind: target.kind,
            authorization,
            token_variable: token.variable,
            masker: Masker::new([token.value.clone()]),
            wait_left: Cell::new(wait_left),
            writes: Cell::new(0),
        })
    }

    pub(super) async fn get<T: DeserializeOwned>(&self, url: &Url) -> Result<T, Fault> {
        self.send(Call::new(Method::GET, url, None)).await?.json(url)
    }

    pub(super) async fn bytes(&self, url: &Url, accept: &'static str) -> Result<Vec<u8>, Fault> {
        Ok(self.send(Call { accept, ..Call::new(Method::GET, url, None) }).await?.body)
    }

    /// A POST that only reads.
    pub(super) async fn query(&self, url: &Url, body: &Value) -> Result<Value, Fault> {
        let call = Call { is_repeatable: true, ..Call::new(Method::POST, url, Some(body)) };
        self.send(call).await?.json(url)
    }

    /// Every page of a list.
    pub(super) async fn list<T: DeserializeOwned>(&self, url: &Url) -> Result<Vec<T>, Fault> {
        self.list_by(url, "100").await
    }

    pub(super) async fn list_by<T: DeserializeOwned>(
        &self,
        url: &Url,
        per_page: &str,
    ) -> Result<Vec<T>, Fault> {
        let mut all = Vec::new();
        for page in 1..=MAX_PAGES {
            let url = with_query(
                url.clone(),
                [(self.kind.facts().page_size, per_page), ("page", &page.to_string())],
            );
            let answer = self.send(Call::new(Method::GET, &url, None)).await?;
            let entries = answer.json::<Option<Vec<T>>>(&url)?.unwrap_or_default();
            let is_empty = entries.is_empty();
            all.extend(entries);
            // Some of Gitea's lists give only their length.
            let total = answer.header("x-total-count").and_then(|count| count.parse().ok());
            if !answer.has_next_page()
                && (is_empty || total.is_none_or(|it: usize| all.len() >= it))
            {
                return Ok(all);
            }
        }
        Err(Fault::Other(Error::new(format!("{url} goes on for more than {MAX_PAGES} pages"))))
    }

    /// A POST that may have arrived is not retried here; use [`once`] for that.
    pub(super) async fn write<T: DeserializeOwned>(
        &self,
        method: Method,
        url: &Url,
        body: Option<&Value>,
    ) -> Result<T, Fault> {
        self.pace().await;
        self.send(Call::new(method, url, body)).await?.json(url)
    }

    /// Call it before each write.
    pub(super) async fn pace(&self) {
        if self.writes.replace(self.writes.get() + 1) >= BURST && self.kind != Kind::Gitea {
            sleep(seconds(1)).await;
        }
    }

    async fn send(&self, call: Call<'_>) -> Result<Answer, Fault> {
        let what = format!("{} {}", call.method, call.url);
        let (mut pauses, mut blind_wait) = (PAUSES.into_iter(), BLIND_WAIT);
        loop {
            tracing::info!("{what}");
            let (cause, may_have_landed) = match self.exchange(&call).await {
                Ok(answer) if answer.is_rate_limited() => {
                    self.sit_out(answer.time_to_wait().unwrap_or(blind_wait)).await?;
                    blind_wait = blind_wait.saturating_mul(2);
                    continue;
                }
                Ok(answer) if answer.status.is_success() => return Ok(answer),
                Ok(answer) if answer.status.is_server_error() => (answer.status.to_string(), true),
                Ok(answer) => return Err(self.refusal(&what, &call.method, &answer)),
                Err(error) => (causes(&error), !error.is_connect()),
            };
            let error = Error::new(format!("{what} failed: {cause}"))
                .hint("publish again when the server answers; nothing will be posted twice");
            match pauses.next() {
                _ if may_have_landed && !call.is_repeatable => return Err(Fault::Uncertain(error)),
                Some(pause) => sleep(pause).await,
                None => return Err(Fault::Other(error)),
            }
        }
    }

    async fn exchange(&self, call: &Call<'_>) -> reqwest::Result<Answer> {
        let mut request = (self.client.request(call.method.clone(), call.url.clone()))
            .timeout(TIMEOUT)
            .header(AUTHORIZATION, self.authorization.clone())
            .header(ACCEPT, call.accept);
        if let Some(body) = call.body {
            request = request.header(CONTENT_TYPE, "application/json").body(body.to_string());
        }
        let response = request.send().await?;
        let (status, headers) = (response.status(), response.headers().clone());
        Ok(Answer { status, headers, body: response.bytes().await?.into() })
    }

    async fn sit_out(&self, wait: Duration) -> Result<(), Fault> {
        let wait = wait.max(seconds(1));
        let news = format!(
            "{}'s rate limit asks for a wait of {}",
            self.kind.facts().name,
            terminal::duration(wait)
        );
        let Some(left) = self.wait_left.get().checked_sub(wait) else {
            let hint = "publish again then, or raise --max-wait; nothing will be posted twice";
            return Err(Fault::Limited(Error::new(news).hint(hint)));
        };
        self.wait_left.set(left);
        terminal::note(news);
        sleep(wait).await;
        Ok(())
    }

    fn refusal(&self, what: &str, method: &Method, answer: &Answer) -> Fault {
        let words = headline(&self.masker.mask(&answer.complaint()), 400);
        let error = Error::new(format!("{what} was answered with {}: {words}", answer.status));
        let token = self.token_variable;
        match answer.status.as_u16() {
            300..400 => Fault::Other(error.hint(
                "a token does not follow a redirect; if the project or the server has moved, \
                 give its new place with --repo or --api-url",
            )),
            401 => Fault::Other(error.hint(format!("{token} is wrong or has expired; renew it"))),
            404 if method == Method::GET => Fault::Hidden(error.hint(format!(
                "check the project and the request's number, and that {token} may read them"
            ))),
            403..=405 => Fault::Hidden(error.hint(self.kind.facts().rights)),
            400 | 409 | 413 | 422 => Fault::Invalid(error),
            _ => Fault::Other(error),
        }
    }
}

impl Answer {
    fn json<T: DeserializeOwned>(&self, url: &Url) -> Result<T, Fault> {
        let body = if self.body.is_empty() { b"null" } else { &self.body[..] };
        serde_json::from_slice(body).map_err(|error| {
            let cause = format!("{url} did not answer as a forge does: {error}");
            Fault::Other(Error::new(cause).hint("check --forge and --api-url"))
        })
    }

    fn header(&self, name: &str) -> Option<&str> {
        Some(self.headers.get(name)?.to_str().ok()?.trim()).filter(|value| !value.is_empty())
    }

    fn has_next_page(&self) -> bool {
        self.header("x-next-page").is_some()
            || self.header("link").is_some_and(|links| links.contains("rel=\"next\""))
    }

    /// The message in an error's body, in any forge's format.
    fn complaint(&self) -> String {
        let body: Value = serde_json::from_slice(&self.body).unwrap_or_default();
        let text = |part: &Value| part.as_str().map_or_else(|| part.to_string(), str::to_owned);
        let keys = ["message", "errors", "error", "error_description"];
        let parts: Vec<_> = keys.iter().filter_map(|key| body.get(key)).map(text).collect();
        if parts.is_empty() { "no reason was given".to_owned() } else { parts.join(" ") }
    }

    fn is_used_up(&self) -> bool {
        self.header("x-ratelimit-remaining").or(self.header("ratelimit-remaining")) == Some("0")
    }

    fn is_rate_limited(&self) -> bool {
        let says = |words| self.complaint().to_lowercase().contains(words);
        match self.status.as_u16() {
            429 => true,
            403 => self.is_used_up() || self.header("retry-after").is_some() || says("rate limit"),
            422 => says("submitted too quickly"),
            // GraphQL reports it inside a success.
            200 => self.is_used_up() && says("rate limit"),
            _ => false,
        }
    }

    fn time_to_wait(&self) -> Option<Duration> {
        let date =
            self.header("date").and_then(|it| DateTimeParser::new().parse_timestamp(it).ok());
        let now = date.unwrap_or_else(Timestamp::now);
        retry_after(&self.headers, now).or_else(|| {
            let reset = self.header("x-ratelimit-reset").or(self.header("ratelimit-reset"));
            let reset: i64 = reset.filter(|_| self.is_used_up())?.parse().ok()?;
            Some(seconds(u64::try_from(reset.saturating_sub(now.as_second())).unwrap_or(0) + 1))
        })
    }
}

/// Creates something exactly once: after an uncertain failure, tries `find` before `make` again.
pub(super) async fn once<T>(
    make: impl AsyncFn() -> Result<T, Fault>,
    find: impl AsyncFn() -> Result<Option<T>, Fault>,
) -> Result<T, Fault> {
    let mut made = make().await;
    for (index, pause) in PAUSES.into_iter().enumerate() {
        let Err(Fault::Uncertain(_)) = made else { break };
        // A server that timed out may still be processing the write.
        sleep(pause * 2).await;
        if let Some(found) = find().await? {
            return Ok(found);
        }
        if index + 1 < PAUSES.len() {
            made = make().await;
        }
    }
    made
}

pub(super) fn with_query<const N: usize>(mut url: Url, pairs: [(&str, &str); N]) -> Url {
    url.query_pairs_mut().extend_pairs(pairs);
    url
}

/// `None` for what the forge does not have or show.
pub(super) fn if_visible<T>(result: Result<T, Fault>) -> Result<Option<T>, Fault> {
    match result {
        Err(Fault::Hidden(_) | Fault::Invalid(_)) => Ok(None),
        result => result.map(Some),
    }
}
