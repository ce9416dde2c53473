//! One try at one HTTP request, from sending it to computing its charge.

use std::collections::HashSet;
use std::iter::repeat_with;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use orch_agents::message::{AssistantTurn, Message, NativeTurn, Stop};
use orch_agents::model::{Model, ModelId};
use orch_agents::price::ServiceTier;
use orch_agents::provider::{Dialect, Provider};
use orch_agents::usage::Charge;
use parking_lot::Mutex;
use reqwest::header::{HeaderMap, HeaderValue};
use reqwest::{Response, Url};
use serde_json::Value;
use tokio::time::timeout;

use super::billing::Terms;
use super::credentials::Credential;
use super::endpoint::{Endpoint, Post, SendGuard};
use super::errors::{ApiError, ErrorContext};
use super::history::is_blank;
use super::stream::{Interruption, StreamReader, error_body};
use super::wire::{Outgoing, PartialReply, Protocol};
use super::{Exchange, Fault, Machine, RawReply, Reply};
use crate::forward::{Adjusted, Extras};
use crate::quirks::{Quirks, Rejection, alternate_roles};
use crate::{Purpose, embeddings, vertex, window};

const SESSION_HEADER: &str = "x-orch-session";
const PURPOSE_HEADER: &str = "x-orch-purpose";
const ERROR_BODY_TIMEOUT: Duration = Duration::from_secs(5);
/// A request at the flex tier may wait in the provider's queue.
const FLEX_IDLE_TIMEOUT: Duration = Duration::from_secs(900);

#[derive(Debug)]
pub(super) struct Remote {
    provider: Arc<Provider>,
    protocol: &'static Protocol,
    pub endpoint: Endpoint,
    quirks: Mutex<Quirks>,
}

impl Remote {
    pub(super) fn new(
        provider: Arc<Provider>,
        protocol: &'static Protocol,
        machine: &Machine,
    ) -> Result<Self, String> {
        let endpoint = Endpoint::new(&provider, protocol.path, machine)?;
        Ok(Self { provider, protocol, endpoint, quirks: Mutex::default() })
    }

    pub(super) async fn context_window(&self, model: &str) -> Option<u32> {
        window::ask(&self.endpoint, self.protocol, self.provider.dialect, model).await
    }
}

#[derive(Debug)]
pub(super) struct Encoded {
    remote: Arc<Remote>,
    model: ModelId,
    keeps_to_output_limit: bool,
    idle_timeout: Duration,
    url: Url,
    headers: HeaderMap,
    /// A JSON object without its closing brace.
    open_body: Bytes,
    alternates_roles: bool,
    call_ids: HashSet<String>,
    /// Set for another program's request.
    forwarded: Option<Extras>,
    pub keeps_raw_reply: bool,
    is_embedding: bool,
}

impl Encoded {
    pub(super) fn new(remote: &Arc<Remote>, outgoing: &Outgoing<'_>) -> Self {
        let Outgoing { model, request, .. } = outgoing;
        let mut body = (remote.protocol.encode)(outgoing);
        let alternates_roles = remote.quirks.lock().alternates_roles;
        if alternates_roles {
            alternate_roles(&mut body);
        }

        let mut headers = HeaderMap::new();
        let mut set = |name, value: &str| set_header(&mut headers, name, value);
        set(SESSION_HEADER, request.session_id);
        set(PURPOSE_HEADER, request.purpose.name());
        if outgoing.dialect() == Dialect::Xai {
            set("x-grok-conv-id", &outgoing.cache_key());
        }

        let calls = request.messages.iter().flat_map(|message| match message {
            Message::Assistant(turn) => turn.calls.as_slice(),
            _ => &[],
        });
        let call_ids = calls.map(|call| call.id.clone()).collect();
        Self { alternates_roles, call_ids, ..Self::of(remote, model, headers, body, None) }
    }

    pub(super) fn forwarding(
        remote: &Arc<Remote>,
        model: &Model,
        Adjusted { body, mut headers, extras }: Adjusted,
        session_id: &str,
    ) -> Self {
        set_header(&mut headers, SESSION_HEADER, session_id);
        Self::of(remote, model, headers, body, Some(extras))
    }

    pub(super) fn embedding(remote: &Arc<Remote>, model: &Model, texts: &[&str]) -> Self {
        let mut headers = HeaderMap::new();
        set_header(&mut headers, PURPOSE_HEADER, Purpose::Memory.name());
        let mut encoded = Self::of(remote, model, headers, embeddings::encode(model, texts), None);
        if let Ok(mut path) = encoded.url.path_segments_mut() {
            remote.protocol.path.iter().for_each(|_| _ = path.pop());
            path.push(embeddings::PATH);
        }
        Self { is_embedding: true, ..encoded }
    }

    fn of(
        remote: &Arc<Remote>,
        model: &Model,
        mut headers: HeaderMap,
        mut body: Value,
        forwarded: Option<Extras>,
    ) -> Self {
        let (provider, mut url) = (&remote.provider, remote.endpoint.url.clone());
        url.set_query(remote.endpoint.url.query().or(forwarded.as_ref().and_then(|it| it.query)));
        if provider.dialect == Dialect::Vertex {
            vertex::adapt(provider.api, model.id.name(), &mut url, &mut headers, &mut body);
        }
        Self {
            remote: Arc::clone(remote),
            model: model.id.clone(),
            keeps_to_output_limit: model.keeps_to_output_limit(),
            idle_timeout: match model.service_tier {
                ServiceTier::Standard => provider.idle_timeout,
                ServiceTier::Flex => provider.idle_timeout.max(FLEX_IDLE_TIMEOUT),
            },
            url,
            headers,
            open_body: without_closing_brace(&body),
            // The order of a forwarded request's messages is its program's own business.
            alternates_roles: true,
            call_ids: HashSet::new(),
            keeps_raw_reply: forwarded.is_some(),
            forwarded,
            is_embedding: false,
        }
    }

    pub(super) fn len(&self) -> usize {
        self.open_body.len()
    }

    pub(super) fn dialect(&self) -> Dialect {
        self.remote.provider.dialect
    }

    pub(super) async fn send(
        &self,
        output_limit: u32,
        terms: Terms<'_>,
        on_first_token: impl FnOnce(),
        mut cancel: Pin<&mut impl Future<Output = ()>>,
    ) -> Exchange {
        let response = match self.open(output_limit, cancel.as_mut()).await {
            Ok(response) => response,
            Err(exchange) => return exchange,
        };
        let Remote { provider, protocol, .. } = &*self.remote;
        let assembler = match self.is_embedding {
            true => Box::<embeddings::Rows>::default(),
            false => (protocol.assembler)(provider.dialect, output_limit),
        };
        let mut reader = StreamReader {
            assembler,
            stated_cost: None,
            dialect: provider.dialect,
            has_output: false,
            raw: self.keeps_raw_reply.then(RawReply::default),
        };
        let headers = response.headers().clone();
        let read = reader.read(response, self.idle_timeout, output_limit, on_first_token);
        let ending = unless(cancel, read).await.unwrap_or(Err(Interruption::Cancelled));

        let (mut usage, partial) = (reader.assembler.usage(), reader.assembler.finish());
        if let (Some(usage), Some(PartialReply { text, calls, .. })) = (&mut usage, &partial) {
            // Zero output tokens for a reply with content means that the usage is unknown.
            usage.is_final &= usage.tokens.output > 0 || text.is_empty() && calls.is_empty();
        }
        let has_begun = reader.has_output || usage.as_ref().is_some_and(|it| it.tokens.total() > 0);
        let charge = terms.charge(usage, reader.stated_cost);
        if let Charge::Reported { tokens, .. } = charge
            && tokens.output > output_limit.into()
            && self.keeps_to_output_limit
        {
            let (model, output) = (&self.model, tokens.output);
            tracing::warn!("{model} billed {output} output tokens over a limit of {output_limit}");
        }
        let interruption = match (ending, partial) {
            (Err(error @ Interruption::Error(_)), _) | (Err(error), None) => error,
            // A complete reply is paid for, so keep it even if the stream then broke.
            (_, Some(partial)) => {
                return Exchange { charge, result: Ok(self.reply(partial, reader.raw)) };
            }
            (Ok(()), None) => Interruption::Cut("it ended too soon".into()),
        };
        match self.fault(interruption, &headers) {
            // A rejection before any output is free, even when it comes inside a 200.
            fault
            @ (Fault::RateLimited { .. } | Fault::Overflow { .. } | Fault::Refused { .. })
                if !has_begun =>
            {
                Exchange::free(fault)
            }
            fault => Exchange { charge, result: Err(fault) },
        }
    }

    /// Sends the request until the status is a success. It adjusts the request to the server's
    /// quirks, and renews a rejected credential once.
    async fn open(
        &self,
        output_limit: u32,
        mut cancel: Pin<&mut impl Future<Output = ()>>,
    ) -> Result<Response, Exchange> {
        let Remote { provider, protocol, endpoint, .. } = &*self.remote;
        let limit_styles = (protocol.limit_fields)(provider.dialect);
        let (mut quirks, mut has_learned) = (self.remote.quirks.lock().clone(), false);
        let mut credential = self.credential(None, cancel.as_mut()).await?;
        let mut may_renew = endpoint.credentials.as_ref().is_some_and(|it| it.variable().is_none());
        loop {
            let output_limit =
                output_limit.min(*quirks.max_output.get(&self.model).unwrap_or(&u32::MAX));
            let fields = limit_styles[quirks.limit_style].iter().filter(|_| !self.is_embedding);
            let limits: String =
                fields.map(|field| format!(",\"{field}\":{output_limit}")).collect();
            let thinking = self.forwarded.as_ref().and_then(|it| it.thinking_within(output_limit));
            let end = format!("{limits}{}}}", thinking.unwrap_or_default());
            let post = Post {
                url: &self.url,
                headers: &self.headers,
                body: [self.open_body_for(&quirks), end.into()],
                credential: credential.as_deref(),
                key_style: quirks.key_style,
            };
            let guard = SendGuard::default();
            let response =
                unless(cancel.as_mut(), timeout(self.idle_timeout, endpoint.post(post, &guard)))
                    .await
                    .ok_or_else(|| guard.abandon(Fault::Cancelled))?
                    .map_err(|_| self.timed_out(&guard))??;
            if response.status().is_success() {
                if has_learned {
                    *self.remote.quirks.lock() = quirks;
                }
                return Ok(response);
            }

            let (status, headers) = (response.status().as_u16(), response.headers().clone());
            let body = error_body(response, ERROR_BODY_TIMEOUT.min(provider.idle_timeout));
            let Some(body) = unless(cancel.as_mut(), body).await else {
                return Err(Exchange {
                    charge: ApiError::default().charge(status),
                    result: Err(Fault::Cancelled),
                });
            };
            let error = ApiError::from_body(&body).named_by(&headers);
            if error.rejects_credential(status) && std::mem::take(&mut may_renew) {
                credential = self.credential(credential.as_deref(), cancel.as_mut()).await?;
                continue;
            }
            let context = self.context(&format!("answered {status}"), error.words());
            let (fault, charge) = (error.fault(status, &headers, context), error.charge(status));
            let rejection = Rejection {
                status,
                error: &error,
                model: &self.model,
                output_limit,
                key_styles: endpoint.key_styles(credential.as_deref()),
                limit_styles,
            };
            let may_be_a_quirk = charge == Charge::Free
                && !self.is_embedding
                && !matches!(
                    fault,
                    Fault::Overflow { .. } | Fault::Blocked { .. } | Fault::Forbidden { .. }
                );
            has_learned = may_be_a_quirk && quirks.learn(&rejection);
            if !has_learned {
                return Err(Exchange { charge, result: Err(fault) });
            }
        }
    }

    async fn credential(
        &self,
        rejected: Option<&Credential>,
        cancel: Pin<&mut impl Future<Output = ()>>,
    ) -> Result<Option<Arc<Credential>>, Exchange> {
        let obtained = unless(cancel, self.remote.endpoint.credential(rejected)).await;
        obtained.unwrap_or(Err(Fault::Cancelled)).map_err(Exchange::free)
    }

    /// Alternates the roles if that quirk was learned after this request was encoded.
    fn open_body_for(&self, quirks: &Quirks) -> Bytes {
        let is_outdated = quirks.alternates_roles && !self.alternates_roles;
        let parse = || serde_json::from_slice(&[&self.open_body[..], b"}"].concat()).ok();
        let Some(mut body) = is_outdated.then(parse).flatten() else {
            return self.open_body.clone();
        };
        alternate_roles(&mut body);
        without_closing_brace(&body)
    }

    fn timed_out(&self, guard: &SendGuard) -> Exchange {
        let idle = Interruption::Idle(self.idle_timeout);
        match guard.abandon(self.fault(idle, &HeaderMap::new())) {
            Exchange { charge: Charge::Free, .. } => Exchange::free(Fault::Unavailable {
                retry_after: None,
                message: self.context("cannot be reached", "connecting timed out").cause,
            }),
            stalled => stalled,
        }
    }

    fn fault(&self, interruption: Interruption, headers: &HeaderMap) -> Fault {
        let what = interruption.to_string();
        match interruption {
            Interruption::Cancelled => Fault::Cancelled,
            Interruption::Error(error) => {
                error.fault_in_stream(headers, self.context(&what, error.words()))
            }
            Interruption::Unreadable(said) => {
                Fault::Broken { message: self.context(&what, &said).cause }
            }
            _ => Fault::Broken { message: self.context(&what, "").cause },
        }
    }

    fn context(&self, what: &str, said: &str) -> ErrorContext<'_> {
        let endpoint = &self.remote.endpoint;
        let said = endpoint.quote(said);
        let colon = if said.is_empty() { "" } else { ": " };
        ErrorContext {
            cause: format!("{} {what}{colon}{said}", endpoint.label),
            credentials: endpoint.credentials.as_ref().map(|it| (it.to_string(), it.variable())),
            model: self.model.name(),
        }
    }

    fn reply(&self, partial: PartialReply, raw: Option<RawReply>) -> Reply {
        let PartialReply { text, mut calls, wire, stop } = partial;
        let mut seen = HashSet::new();
        // Another program gets the calls as they came.
        for call in calls.iter_mut().filter(|_| raw.is_none()) {
            if call.id.is_empty()
                || self.call_ids.contains(&call.id)
                || !seen.insert(call.id.clone())
            {
                let random: String = repeat_with(fastrand::alphanumeric).take(16).collect();
                call.id = format!("call_{random}");
            }
            // In a truncated reply, no arguments may mean that they were yet to come.
            if is_blank(&call.arguments) && stop == Stop::Done {
                call.arguments = "{}".into();
            }
        }
        let native = Some(NativeTurn { model: self.model.clone(), wire });
        Reply { turn: AssistantTurn { text, calls, native }, stop, raw }
    }
}

fn set_header(headers: &mut HeaderMap, name: &'static str, value: &str) {
    // Escaped, any text is a valid value.
    if let Ok(value) = HeaderValue::try_from(value.escape_default().to_string()) {
        headers.insert(name, value);
    }
}

fn without_closing_brace(body: &Value) -> Bytes {
    let mut text = body.to_string();
    text.pop();
    text.shrink_to_fit();
    text.into()
}

/// The output of `work`, unless `cancel` completes first. Then do not poll `cancel` again.
pub(super) async fn unless<T>(
    cancel: Pin<&mut impl Future<Output = ()>>,
    work: impl Future<Output = T>,
) -> Option<T> {
    tokio::select! {
        biased;
        () = cancel => None,
        outcome = work => Some(outcome),
    }
}
