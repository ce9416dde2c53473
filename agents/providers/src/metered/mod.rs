//! Every model call goes through here: reserve, send, settle.
//!
//! Nothing is sent without a grant, and every grant is settled: a failed try here, a reply by the
//! caller, in the same record as the reply itself. The coordinator throttles across sessions, from
//! the provider health that this client reports for each try.

mod warmup;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use backon::{BackoffBuilder, ExponentialBuilder};
use orch_agents::failure::{Failure, FailureKind};
use orch_agents::model::{Model, ModelId};
use orch_agents::provider::{Api, Provider};
use orch_agents::usage::{Charge, CostBound};
use orch_protocol::link::{Link, ProviderHealth, Record, Reserve, Settlement};
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use self::warmup::Warmups;
use crate::forward::Forwarded;
use crate::tokens::TokenEstimate;
use crate::{Client, Exchange, Fault, Prepared, Reply, Request, SetupError};

/// How often one request may fail, not counting rate limits and outages.
const MAX_FAULTS: u32 = 5;

/// Jitter adds up to as much again, so that sessions that failed together do not return together.
const BACKOFF: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(250))
    .with_max_delay(Duration::from_secs(4))
    .with_jitter()
    .without_max_times();

/// No provider caches a prompt under 512 tokens.
const SMALLEST_CACHED_BYTES: u64 = 2_048;

/// One for the whole process, and cheap to clone.
#[derive(Clone)]
pub struct MeteredClient(Arc<Shared>);

type Env = dyn Fn(&str) -> Option<String> + Send + Sync;

struct Shared {
    env: Box<Env>,
    /// By provider name.
    clients: Mutex<HashMap<String, Client>>,
    warmups: Warmups,
}

pub struct ModelCall<'a> {
    pub model: &'a Model,
    pub prepared: &'a Prepared,
    pub prompt_tokens: TokenEstimate,
    pub output_limit: u32,
    pub output_floor: u32,
    /// Identifies the start of the request that other sessions send too.
    pub prefix: Option<blake3::Hash>,
}

/// A reply that is paid for and not yet recorded.
#[must_use = "the settlement has to be recorded"]
pub struct BilledReply {
    pub reply: Reply,
    pub settlement: Settlement,
    /// As granted.
    pub output_limit: u32,
}

/// Why there is no reply. Every try has been settled.
#[derive(Debug)]
pub enum CallError {
    Overflow(String),
    StaleReasoning(String),
    /// The provider finds this request invalid.
    Rejected(String),
    Failed(Failure),
}

impl CallError {
    /// For a caller that has nothing else to try with `model`.
    pub fn into_failure(self, model: &ModelId) -> Failure {
        match self {
            Self::Overflow(cause) | Self::StaleReasoning(cause) | Self::Rejected(cause) => {
                Failure::new(
                    FailureKind::Provider,
                    format!("{model} rejected the request: {cause}"),
                )
            }
            Self::Failed(failure) => failure,
        }
    }
}

impl From<Failure> for CallError {
    fn from(failure: Failure) -> Self {
        Self::Failed(failure)
    }
}

impl MeteredClient {
    /// `env` looks up environment variables: keys, proxies and certificates.
    pub fn new(env: impl Fn(&str) -> Option<String> + Send + Sync + 'static) -> Self {
        let (clients, warmups) = Default::default();
        Self(Arc::new(Shared { env: Box::new(env), clients, warmups }))
    }

    /// Finds what would keep `provider` from being called, without calling it.
    pub fn check(&self, provider: &Arc<Provider>) -> Result<(), SetupError> {
        self.client(provider).map(drop)
    }

    /// The context window that the server reports for `model`, if any.
    pub async fn context_window(&self, model: &Model) -> Option<u32> {
        self.client(&model.provider).ok()?.context_window(model).await
    }

    fn client(&self, provider: &Arc<Provider>) -> Result<Client, SetupError> {
        let mut clients = self.0.clients.lock();
        if let Some(client) = clients.get(&provider.name) {
            return Ok(client.clone());
        }
        let client = Client::new(Arc::clone(provider), &self.0.env)?;
        clients.insert(provider.name.clone(), client.clone());
        Ok(client)
    }

    fn client_for(&self, model: &Model) -> Result<Client, Failure> {
        self.client(&model.provider).map_err(|why| Failure::new(FailureKind::ProviderRefused, why))
    }

    pub fn prepare(&self, model: &Model, request: Request<'_>) -> Result<Prepared, Failure> {
        Ok(self.client_for(model)?.prepare(model, request))
    }

    pub fn prepare_forwarded(
        &self,
        model: &Model,
        request: Forwarded,
        session_id: &str,
    ) -> Result<Prepared, Failure> {
        self.client_for(model)?.prepare_forwarded(model, request, session_id).ok_or_else(|| {
            let message = format!("{} is scripted, and cannot answer an engine", model.id);
            Failure::new(FailureKind::Provider, message)
        })
    }

    /// Retries until there is a reply or a reason to stop. `cancel` aborts a request in flight.
    /// `give_up` only prevents the next try, and must be cancelled whenever `cancel` is.
    pub async fn ask(
        &self,
        link: &Link,
        ask: ModelCall<'_>,
        cancel: &CancellationToken,
        give_up: &CancellationToken,
    ) -> Result<BilledReply, CallError> {
        let client = self.client_for(ask.model)?;
        let mut warmup = match ask.prefix.filter(|_| ask.can_be_cached()) {
            Some(prefix) => {
                let turn = self.0.warmups.take_turn(&ask.model.id, prefix);
                give_up.run_until_cancelled(turn).await.flatten()
            }
            None => None,
        };
        let (mut pauses, mut faults) = (BACKOFF.build(), 0);
        while !give_up.is_cancelled() {
            let grant = link.reserve(ask.reserve(), give_up).await?;
            let output_limit = grant.output_limit.min(ask.output_limit);
            let clock = Instant::now();
            let Exchange { charge, result } = if give_up.is_cancelled() {
                Exchange { charge: Charge::Free, result: Err(Fault::Cancelled) }
            } else {
                let warmup = warmup.take();
                let release = move || drop(warmup);
                client.send(ask.prepared, output_limit, release, cancel.cancelled()).await
            };
            tracing::info!(
                model = %ask.model.id,
                request = grant.request.0,
                ms = clock.elapsed().as_millis(),
                outcome = result.as_ref().map_or_else(name_of, |_| "answered"),
                ?charge,
                "model request"
            );
            let health = result.as_ref().err().map_or(ProviderHealth::Answered, health_after);
            let settlement = Settlement { request: grant.request, charge, health };
            let fault = match result {
                Ok(reply) => return Ok(BilledReply { reply, settlement, output_limit }),
                Err(fault) => fault,
            };
            let record = Record { settlement: Some(settlement), ..Record::default() };
            let receipt = link.record(record).await?;
            let model = &ask.model.id;
            let failed = |kind, message: String| Err(Failure::new(kind, message).into());
            match &fault {
                Fault::Cancelled => break,
                Fault::RateLimited { .. } => {}
                Fault::Unavailable { .. } => faults += u32::from(!receipt.provider_is_down),
                Fault::Broken { .. } => faults += 1,
                Fault::Overflow { message } => return Err(CallError::Overflow(message.clone())),
                Fault::StaleReasoning { message } => {
                    return Err(CallError::StaleReasoning(message.clone()));
                }
                Fault::Rejected { message } => return Err(CallError::Rejected(message.clone())),
                Fault::Blocked { message } => {
                    let message = format!("a safety system stopped the request: {message}");
                    return failed(FailureKind::ModelRefused, message);
                }
                Fault::Forbidden { message } => {
                    return failed(FailureKind::Provider, message.clone());
                }
                Fault::Refused { message } => {
                    return failed(FailureKind::ProviderRefused, message.clone());
                }
            }
            if faults == MAX_FAULTS {
                let message = format!(
                    "a request to {model} failed {MAX_FAULTS} times, last with: {fault}; \
                     `orch resume --retry-failed` tries the task again"
                );
                return failed(FailureKind::Provider, message);
            }
            tracing::debug!(%model, faults, "retrying a request");
            give_up
                .run_until_cancelled(tokio::time::sleep(pauses.next().unwrap_or_default()))
                .await;
        }
        Err(Failure::cancelled().into())
    }
}

impl ModelCall<'_> {
    fn reserve(&self) -> Reserve {
        // Where the limit does not bound the bill, a lower one would save nothing.
        let reserved = self.model.reserved_output();
        let bound = CostBound {
            input_bound: self.prompt_tokens.bound,
            output_limit: reserved.unwrap_or(self.output_limit),
            output_floor: reserved.unwrap_or(self.output_floor.min(self.output_limit)),
            ceiling: self.prepared.ceiling(self.prompt_tokens.bound),
        };
        Reserve { model: self.model.id.clone(), bound, input_estimate: self.prompt_tokens.estimate }
    }

    fn can_be_cached(&self) -> bool {
        self.model.provider.api != Api::Script && self.prepared.bytes() >= SMALLEST_CACHED_BYTES
    }
}

/// For logs. A fault's own text may quote the request.
fn name_of(fault: &Fault) -> &'static str {
    match fault {
        Fault::Cancelled => "cancelled",
        Fault::RateLimited { .. } => "rate limited",
        Fault::Unavailable { .. } => "unavailable",
        Fault::Broken { .. } => "broken",
        Fault::Overflow { .. } => "too large",
        Fault::StaleReasoning { .. } => "stale reasoning",
        Fault::Rejected { .. } => "rejected",
        Fault::Blocked { .. } => "blocked",
        Fault::Forbidden { .. } => "forbidden",
        Fault::Refused { .. } => "refused",
    }
}

fn health_after(fault: &Fault) -> ProviderHealth {
    match fault.clone() {
        Fault::Cancelled => ProviderHealth::Abandoned,
        Fault::RateLimited { retry_after, message } => {
            ProviderHealth::RateLimited { cause: message, retry_after }
        }
        Fault::Forbidden { message } => ProviderHealth::Forbidden { cause: message },
        Fault::Unavailable { retry_after, message } => {
            ProviderHealth::Unavailable { cause: message, retry_after }
        }
        Fault::Refused { message } => ProviderHealth::Refused { cause: message },
        Fault::Broken { .. }
        | Fault::Blocked { .. }
        | Fault::Overflow { .. }
        | Fault::StaleReasoning { .. }
        | Fault::Rejected { .. } => ProviderHealth::Answered,
    }
}
