//! Every model call goes through here: reserve, send, settle.
//!
//! Nothing is sent without a grant, and every grant is settled: a failed try here, a reply by the
//! caller, in the same record as the reply itself. The coordinator throttles across sessions, from
//! the provider health that this client reports for each try.

mod embed;
mod routes;
mod warmup;

use std::sync::Arc;
use std::time::{Duration, Instant};

use backon::{BackoffBuilder, ExponentialBuilder};
use orch_agents::failure::{Failure, FailureKind};
use orch_agents::model::{Fallback, Model, ModelId};
use orch_agents::provider::{Api, Provider};
use orch_agents::usage::Charge;
use orch_protocol::link::{Link, ProviderHealth, Record, Reserve, Settlement};
use parking_lot::Mutex;
use secrecy::SecretString;
use tokio_util::sync::CancellationToken;

use self::routes::Candidate;
use self::warmup::Warmups;
use crate::forward::Forwarded;
use crate::tokens::TokenEstimate;
use crate::{Client, Exchange, Fault, Machine, Prepared, Reply, Request, SetupError};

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

struct Shared {
    machine: Machine,
    /// A cloud is several providers with one name.
    clients: Mutex<Vec<(Arc<Provider>, Client)>>,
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
    /// The model that answered, if it is not the one that was asked for.
    pub fallback: Option<ModelId>,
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
    pub fn new(machine: Machine) -> Self {
        let (clients, warmups) = Default::default();
        Self(Arc::new(Shared { machine, clients, warmups }))
    }

    /// Finds what would keep `provider` from being called, without calling it.
    pub async fn check(&self, provider: &Arc<Provider>) -> Result<(), SetupError> {
        let signed_in = self.client(provider)?.sign_in().await;
        signed_in.map_err(|problem| SetupError { provider: provider.name.clone(), problem })
    }

    /// The keys and tokens that were lately obtained from a command or a cloud.
    pub fn obtained_secrets(&self) -> Vec<SecretString> {
        let clients = self.0.clients.lock();
        let all = clients.iter().filter_map(|(_, client)| client.endpoint()?.credentials.as_ref());
        all.filter(|it| it.variable().is_none()).flat_map(|it| it.secrets()).collect()
    }

    /// The context window that the server reports for `model`, if any.
    pub async fn context_window(&self, model: &Model) -> Option<u32> {
        self.client(&model.provider).ok()?.context_window(model).await
    }

    fn client(&self, provider: &Arc<Provider>) -> Result<Client, SetupError> {
        let mut clients = self.0.clients.lock();
        let is_it = |known: &Arc<_>| Arc::ptr_eq(known, provider) || known == provider;
        if let Some((_, client)) = clients.iter().find(|(known, _)| is_it(known)) {
            return Ok(client.clone());
        }
        let client = Client::new(Arc::clone(provider), &self.0.machine)?;
        clients.push((Arc::clone(provider), client.clone()));
        Ok(client)
    }

    fn client_for(&self, model: &Model) -> Result<Client, Failure> {
        self.client(&model.provider).map_err(|why| Failure::new(FailureKind::ProviderRefused, why))
    }

    pub fn prepare(&self, model: &Model, request: Request<'_>) -> Result<Prepared, Failure> {
        let mut prepared = self.client_for(model)?.prepare(model, request);
        for Fallback { model, .. } in &model.fallback {
            prepared.fallback.push(self.prepare(model, request)?);
        }
        Ok(prepared)
    }

    pub fn prepare_forwarded(
        &self,
        model: &Model,
        request: Forwarded,
        session_id: &str,
    ) -> Result<Prepared, Failure> {
        let for_fallback = |Fallback { model: other, .. }: &Fallback| {
            let request =
                if other.id == model.id { request.clone() } else { request.for_model(other) };
            self.prepare_forwarded(other, request, session_id)
        };
        let usable =
            model.fallback.iter().take_while(|it| it.model.provider.api == model.provider.api);
        let fallback = usable.map(for_fallback).collect::<Result<_, _>>()?;
        let mut prepared = self
            .client_for(model)?
            .prepare_forwarded(model, request, session_id)
            .ok_or_else(|| {
                let message = format!("{} is scripted, and cannot answer an engine", model.id);
                Failure::new(FailureKind::Provider, message)
            })?;
        prepared.fallback = fallback;
        Ok(prepared)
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
        let mut warmup = match ask.prefix.filter(|_| ask.can_be_cached()) {
            Some(prefix) => {
                let turn = self.0.warmups.take_turn(&ask.model.id, prefix);
                give_up.run_until_cancelled(turn).await.flatten()
            }
            None => None,
        };
        let (mut pauses, mut candidates) = (BACKOFF.build(), ask.candidates());
        let clients = candidates.iter().map(|candidate| self.client_for(candidate.model));
        let clients = clients.collect::<Result<Vec<_>, _>>()?;
        while !give_up.is_cancelled() {
            let routes = candidates.iter().map(|candidate| candidate.route.clone()).collect();
            let reserve = Reserve { routes, input_estimate: ask.prompt_tokens.estimate };
            let grant = link.reserve(reserve, give_up).await?;
            let (client, Candidate { model, prepared, output_limit, route, faults, billed }) =
                (&clients[grant.route], &mut candidates[grant.route]);
            let (model, output_limit) = (&model.id, grant.output_limit.min(*output_limit));
            let clock = Instant::now();
            let Exchange { charge, result } = if give_up.is_cancelled() {
                Exchange { charge: Charge::Free, result: Err(Fault::Cancelled) }
            } else {
                let warmup = warmup.take();
                let release = move || drop(warmup);
                client.send(prepared, output_limit, release, cancel.cancelled()).await
            };
            tracing::info!(
                %model,
                request = grant.request.0,
                ms = clock.elapsed().as_millis(),
                outcome = result.as_ref().map_or_else(name_of, |_| "answered"),
                ?charge,
                "model request"
            );
            // A model whose replies all stall or break is down too.
            let result = result.map_err(|fault| match fault {
                Fault::Broken { message } if route.patience.is_some() => {
                    Fault::Unavailable { retry_after: None, message }
                }
                fault => fault,
            });
            let health = result.as_ref().err().map_or(ProviderHealth::Answered, health_after);
            let settlement = Settlement { request: grant.request, charge, health };
            let fault = match result {
                Ok(reply) => {
                    let fallback = (*model != ask.model.id).then(|| model.clone());
                    return Ok(BilledReply { reply, settlement, output_limit, fallback });
                }
                Err(fault) => fault,
            };
            // Failures that cost money are not waited out if there is another route.
            *billed += u32::from(charge != Charge::Free);
            if *billed >= MAX_FAULTS {
                route.patience = route.patience.map(|_| Duration::ZERO);
            }
            let record = Record { settlement: Some(settlement), ..Record::default() };
            let receipt = link.record(record).await?;
            let failed = |kind, message: String| Err(Failure::new(kind, message).into());
            match &fault {
                Fault::Cancelled => break,
                Fault::RateLimited { .. } => {}
                // The coordinator sets the pace of the probes, and chooses the route.
                Fault::Unavailable { .. }
                    if receipt.provider_is_down && route.patience.is_some() =>
                {
                    continue;
                }
                Fault::Unavailable { .. } => *faults += u32::from(!receipt.provider_is_down),
                Fault::Broken { .. } => *faults += 1,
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
            if *faults == MAX_FAULTS {
                let message = format!(
                    "a request to {model} failed {MAX_FAULTS} times, last with: {fault}; \
                     `orch retry` tries the task again"
                );
                return failed(FailureKind::Provider, message);
            }
            tracing::debug!(%model, faults = *faults, "retrying a request");
            give_up
                .run_until_cancelled(tokio::time::sleep(pauses.next().unwrap_or_default()))
                .await;
        }
        Err(Failure::cancelled().into())
    }
}

impl ModelCall<'_> {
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
