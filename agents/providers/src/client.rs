//! One client for every kind of provider.

use std::pin::pin;
use std::sync::Arc;

use jiff::Timestamp;
use orch_agents::catalog;
use orch_agents::model::Model;
use orch_agents::price::{Price, ServiceTier};
use orch_agents::provider::{Api, Dialect, Provider};
use orch_agents::script::Script;
use orch_agents::usage::Ceiling;

use super::billing::Terms;
use super::endpoint::Endpoint;
use super::forward::Forwarded;
use super::remote::{Encoded, Remote, unless};
use super::script::Scripted;
use super::wire::Outgoing;
use super::{Exchange, Fault, Machine, Request, chat, messages, responses};
use crate::tokens::tokens_per_image;

/// Room for the output limit, which is added to a body as it is sent.
const LIMIT_BYTES: u64 = 64;

/// Why a provider cannot be used, with the next step.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("provider `{provider}`: {problem}")]
pub struct SetupError {
    pub(crate) provider: String,
    pub(crate) problem: String,
}

/// Cheap to clone, and clones share their connections.
#[derive(Clone, Debug)]
pub struct Client(Backend);

#[derive(Clone, Debug)]
enum Backend {
    Remote(Arc<Remote>),
    Script(Arc<Script>),
}

/// A request that lacks only its output limit. It can be sent any number of times.
#[derive(Debug)]
pub struct Prepared {
    price: Option<Price>,
    /// An Anthropic workspace can tie requests to a region, which only the reply reveals.
    regional_price: Option<Price>,
    service_tier: ServiceTier,
    /// The same request for each of the model's fallbacks.
    pub(crate) fallback: Vec<Prepared>,
    bytes: u64,
    images: u64,
    image_tokens: u64,
    payload: Payload,
}

#[derive(Debug)]
enum Payload {
    Remote(Box<Encoded>),
    Script(Scripted),
}

impl Client {
    /// Checks the key, the headers, the proxy and the certificates. It uses no network.
    pub fn new(provider: Arc<Provider>, machine: &Machine) -> Result<Self, SetupError> {
        let error = |problem| SetupError { provider: provider.name.clone(), problem };
        let protocol = match provider.api {
            Api::OpenaiChat => &chat::PROTOCOL,
            Api::OpenaiResponses => &responses::PROTOCOL,
            Api::AnthropicMessages => &messages::PROTOCOL,
            Api::Script => {
                let missing = || error("it has no script; name one in `file`".into());
                let script = provider.script.clone().ok_or_else(missing)?;
                return Ok(Self(Backend::Script(Arc::new(script))));
            }
        };
        let remote = Remote::new(Arc::clone(&provider), protocol, machine).map_err(error)?;
        Ok(Self(Backend::Remote(Arc::new(remote))))
    }

    /// Obtains its credential, which may use the network. Only the first attempt can fail here,
    /// since a source that has worked once is waited for like a provider.
    pub async fn sign_in(&self) -> Result<(), String> {
        let Some(endpoint) = self.endpoint() else { return Ok(()) };
        match endpoint.credential(None).await {
            Err(Fault::Refused { message }) => Err(message),
            _ => Ok(()),
        }
    }

    pub(crate) fn endpoint(&self) -> Option<&Endpoint> {
        match &self.0 {
            Backend::Remote(remote) => Some(&remote.endpoint),
            Backend::Script(_) => None,
        }
    }

    /// The context window that the server reports for `model`, if any.
    pub async fn context_window(&self, model: &Model) -> Option<u32> {
        match &self.0 {
            Backend::Remote(remote) => remote.context_window(model.id.name()).await,
            Backend::Script(_) => None,
        }
    }

    pub fn prepare(&self, model: &Model, request: Request<'_>) -> Prepared {
        match &self.0 {
            Backend::Remote(remote) => Prepared::for_remote(remote, model, request),
            Backend::Script(script) => {
                let scripted = Scripted::new(script, &request);
                Prepared {
                    price: model.price.clone(),
                    regional_price: None,
                    service_tier: model.service_tier,
                    fallback: Vec::new(),
                    bytes: scripted.bytes,
                    images: 0,
                    image_tokens: 0,
                    payload: Payload::Script(scripted),
                }
            }
        }
    }

    /// `None` for a script, which cannot answer another program.
    pub(crate) fn prepare_forwarded(
        &self,
        model: &Model,
        request: Forwarded,
        session_id: &str,
    ) -> Option<Prepared> {
        let Backend::Remote(remote) = &self.0 else { return None };
        let images = request.images();
        let encoded = Encoded::forwarding(remote, model, request.adjust(model), session_id);
        Some(Prepared::of(model, encoded, images))
    }

    /// `None` for a script.
    pub(crate) fn prepare_embedding(&self, model: &Model, texts: &[&str]) -> Option<Prepared> {
        let Backend::Remote(remote) = &self.0 else { return None };
        Some(Prepared::of(model, Encoded::embedding(remote, model, texts), Vec::new()))
    }

    /// Makes one try. When `cancel` completes, it returns at once with what is known of the charge,
    /// or with the reply if that is already complete.
    pub async fn send(
        &self,
        prepared: &Prepared,
        output_limit: u32,
        on_first_token: impl FnOnce() + Send,
        cancel: impl Future<Output = ()> + Send,
    ) -> Exchange {
        let mut cancel = pin!(cancel);
        if unless(cancel.as_mut(), async {}).await.is_none() {
            return Exchange::free(Fault::Cancelled);
        }
        let terms = |dialect| Terms {
            dialect,
            price: prepared.price.as_ref(),
            regional_price: prepared.regional_price.as_ref(),
            at: Timestamp::now(),
        };
        match &prepared.payload {
            Payload::Script(scripted) => {
                on_first_token();
                scripted.exchange(output_limit, &terms(Dialect::Script))
            }
            Payload::Remote(encoded) => {
                let terms = terms(encoded.dialect());
                // Boxed, so that a session that is not sending does not carry this state.
                Box::pin(encoded.send(output_limit, terms, on_first_token, cancel)).await
            }
        }
    }
}

impl Prepared {
    fn for_remote(remote: &Arc<Remote>, model: &Model, request: Request<'_>) -> Self {
        let outgoing = Outgoing::new(model, request);
        let images = outgoing.history.images().map(|image| image.base64.len()).collect();
        Self::of(model, Encoded::new(remote, &outgoing), images)
    }

    /// `images` has the length of each image's data.
    fn of(model: &Model, encoded: Encoded, images: Vec<usize>) -> Self {
        let (image_bytes, images) = (images.iter().sum(), images.len() as u64);
        let dialect = model.provider.dialect;
        let may_be_regional = dialect == Dialect::Anthropic
            && catalog::abilities(dialect, model.id.name()).is_some_and(|model| model.regional);
        Self {
            price: model.price.clone(),
            regional_price: model.price.clone().filter(|_| may_be_regional).map(Price::regional),
            service_tier: model.service_tier,
            fallback: Vec::new(),
            bytes: encoded.len().saturating_sub(image_bytes) as u64 + LIMIT_BYTES,
            images,
            image_tokens: images * tokens_per_image(model),
            payload: Payload::Remote(Box::new(encoded)),
        }
    }

    /// Has its reply also returned as the server sent it.
    pub(crate) fn with_raw_reply(mut self) -> Self {
        if let Payload::Remote(encoded) = &mut self.payload {
            encoded.keeps_raw_reply = true;
        }
        self
    }

    /// The size of the body, without the data of its images.
    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    pub fn images(&self) -> u64 {
        self.images
    }

    /// An upper bound on the tokens of its images, for reservations. It is far above the usual.
    pub fn image_tokens(&self) -> u64 {
        self.image_tokens
    }

    /// `None` for a model without a price.
    pub fn ceiling(&self, input_bound: u64) -> Option<Ceiling> {
        let dearest = self.regional_price.as_ref().or(self.price.as_ref());
        dearest.map(|price| price.ceiling(input_bound, self.service_tier))
    }
}
