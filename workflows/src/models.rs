//! The providers and models that a workflow can name.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use indexmap::IndexMap;
use orch_agents::catalog::{self, Listing};
use orch_agents::model::{Fallback, Model, ModelId};
use orch_agents::price::{Price, ServiceTier};
use orch_agents::provider::cloud::MissingSetting;
use orch_agents::provider::{Api, Dialect, Provider};

use crate::diagnostic::{Diagnostic, Read};

/// Low enough for nearly any model. Too small a window only causes early compaction.
pub(crate) const DEFAULT_WINDOW: u32 = 32_768;
const SCRIPT_WINDOW: u32 = 200_000;
/// Safe to overestimate: requests start lower, and a server's lower limit is learned.
const DEFAULT_MAX_OUTPUT: u32 = 64_000;
/// Longer than most rate limits last. A change of model loses the prompt cache.
const FALLBACK_AFTER: Duration = Duration::from_secs(30);
/// The flex tier often has no capacity for minutes.
const FLEX_FALLBACK_AFTER: Duration = Duration::from_secs(900);

/// Why a model cannot be used, and what to do about it.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct ModelError(pub(crate) Diagnostic);

#[derive(Clone, Debug)]
pub(crate) struct Registry {
    pub(crate) providers: IndexMap<String, Arc<Provider>>,
    /// The entries of `models`, which override the catalog.
    pub(crate) listings: BTreeMap<ModelId, Listing>,
    pub(crate) routing: BTreeMap<ModelId, Routing>,
    /// The `api` that a cloud's provider states for all of its models.
    pub(crate) cloud_apis: BTreeMap<String, Api>,
    /// The providers whose identity is set up here, or may be on a queue's workers.
    pub(crate) federated: BTreeSet<String>,
    /// The providers that have an entry under `providers`.
    pub(crate) declared: BTreeSet<String>,
    /// Providers whose key variable is not set, and that have no other credentials.
    pub(crate) keyless: BTreeSet<String>,
    pub(crate) requires_keys: bool,
}

/// Where a model's requests go, from its entries under `models`.
#[derive(Clone, Debug, Default)]
pub(crate) struct Routing {
    pub(crate) service_tier: ServiceTier,
    pub(crate) flex_price: Option<Price>,
    pub(crate) step_up_after: Option<Duration>,
    pub(crate) fallback: Vec<ModelId>,
    pub(crate) fallback_after: Option<Duration>,
}

impl Registry {
    pub(crate) fn usable(&self, id: &ModelId, is_capped: bool) -> Result<Model, ModelError> {
        let model = self.resolve(id).map_err(ModelError)?;
        let problem = |model| {
            let no_key = self.missing_key(model).filter(|_| self.requires_keys);
            no_key.or(missing_price(model).filter(|_| is_capped))
        };
        let problem = model.with_fallbacks().find_map(problem);
        problem.map_or(Ok(model), |error| Err(ModelError(error)))
    }

    /// The model with its fallbacks. Their own fallbacks are not followed.
    pub(crate) fn resolve(&self, id: &ModelId) -> Read<Model> {
        let unstated = Routing::default();
        let routing = |id| self.routing.get(id).unwrap_or(&unstated);
        let Routing { fallback: others, fallback_after, .. } = routing(id);
        let (mut model, mut after) = (self.single(id)?, Duration::ZERO);
        let mut chain = Vec::new();
        for id in [id].into_iter().chain(others) {
            let (model, Routing { step_up_after, .. }) = (self.single(id)?, routing(id));
            let standard = Model { service_tier: ServiceTier::Standard, ..model.clone() };
            let is_flex = model.service_tier == ServiceTier::Flex;
            chain.push(Fallback { after, model });
            after = fallback_after.unwrap_or(FALLBACK_AFTER);
            match step_up_after {
                _ if !is_flex => {}
                Some(after) => chain.push(Fallback { after: *after, model: standard }),
                None => after = fallback_after.unwrap_or(FLEX_FALLBACK_AFTER),
            }
        }
        model.fallback = chain.split_off(1);
        Ok(model)
    }

    fn single(&self, id: &ModelId) -> Read<Model> {
        let mut provider = self.provider(id)?.clone();
        if let Some(cloud) = &provider.cloud {
            let api = self.cloud_apis.get(&provider.name).copied();
            provider = Arc::new(cloud.serving(&provider, api, id.name()));
        }
        let listing = self.listing(&provider, id);
        let default_window =
            if provider.api == Api::Script { SCRIPT_WINDOW } else { DEFAULT_WINDOW };
        let context_window = listing.context_window.unwrap_or(default_window);
        let max_output_tokens = match listing.max_output_tokens {
            Some(stated) if stated < context_window => stated,
            Some(_) => context_window.div_ceil(2),
            None => DEFAULT_MAX_OUTPUT.min(context_window.div_ceil(4)),
        };
        let model =
            Model::new(id.clone(), provider, context_window, max_output_tokens, listing.price);
        match self.routing.get(id).filter(|routing| routing.service_tier == ServiceTier::Flex) {
            Some(routing) => at_flex_tier(model, routing.flex_price.as_ref()),
            None => Ok(model),
        }
    }

    pub(crate) fn provider(&self, id: &ModelId) -> Read<&Arc<Provider>> {
        let name = id.provider();
        self.providers.get(name).ok_or_else(|| {
            Diagnostic::general(format!("unknown provider `{name}`"))
                .suggest(name, self.providers.keys().map(String::as_str))
        })
    }

    pub(crate) fn missing_key(&self, Model { provider, .. }: &Model) -> Option<Diagnostic> {
        let name = &provider.name;
        let has_base_url = self.providers.get(name).is_some_and(|it| !it.base_url.is_empty());
        let setting = provider.cloud.as_ref().and_then(|cloud| cloud.missing_setting(has_base_url));
        if let Some(MissingSetting { key, variable }) = setting {
            let error = Diagnostic::general(format!("the provider `{name}` has no valid `{key}`"));
            return Some(
                error.hint(format!(
                    "set {variable}, or add `{name}: {{{key}: …}}` under `providers`"
                )),
            );
        }
        let variable = provider.api_key_env.as_ref().filter(|_| self.keyless.contains(name))?;
        let error = Diagnostic::general(format!(
            "the provider `{name}` needs a key, but {variable} is not set"
        ));
        Some(error.hint(format!("set {variable}, or choose another provider's model")))
    }

    pub(crate) fn guesses_window(&self, Model { id, provider, .. }: &Model) -> bool {
        provider.api != Api::Script && self.listing(provider, id).context_window.is_none()
    }

    /// Whether its window is unknown, and its server may report it.
    pub(crate) fn may_ask_for_window(&self, Model { id, provider, .. }: &Model) -> bool {
        matches!(provider.dialect, Dialect::Compatible | Dialect::Ollama)
            && self.listings.get(id).is_none_or(|listing| listing.context_window.is_none())
    }

    fn listing(&self, provider: &Provider, id: &ModelId) -> Listing {
        let layers =
            self.listings.get(id).cloned().into_iter().chain(catalog::lookup(provider, id.name()));
        layers.fold(UNLISTED, over)
    }
}

fn at_flex_tier(mut model: Model, flex_price: Option<&Price>) -> Read<Model> {
    use Dialect::{Azure, Bedrock, Compatible, Openai};
    let (id, tier) = (&model.id, ServiceTier::Flex);
    let is_offered = model.provider.api != Api::AnthropicMessages
        && matches!(model.provider.dialect, Openai | Azure | Bedrock | Compatible);
    if !is_offered {
        let hint = "remove `service_tier`; only the OpenAI APIs of OpenAI, Azure, Bedrock and gateways take it";
        return Err(Diagnostic::general(format!("`{id}` has no flex tier")).hint(hint));
    }
    model.price = match (model.price, flex_price) {
        (Some(price), Some(flex)) => Some(price.with_tier(tier, flex)),
        (Some(price), None) if !tier.rates().is_some_and(|name| price.has_tier(name)) => {
            let hint = "check that it has that tier, and add its `flex_price` under `models`";
            return Err(Diagnostic::general(format!("`{id}` has no known price at the flex tier"))
                .hint(hint));
        }
        (price, _) => price,
    };
    Ok(Model { service_tier: tier, ..model })
}

pub(crate) const UNLISTED: Listing =
    Listing { context_window: None, max_output_tokens: None, price: None };

/// `upper`, with its gaps filled from `lower`.
pub(crate) fn over(upper: Listing, lower: Listing) -> Listing {
    Listing {
        context_window: upper.context_window.or(lower.context_window),
        max_output_tokens: upper.max_output_tokens.or(lower.max_output_tokens),
        price: upper.price.or(lower.price),
    }
}

pub(crate) fn missing_price(Model { id, price, .. }: &Model) -> Option<Diagnostic> {
    price.is_none().then(|| {
        Diagnostic::general(format!("`{id}` has no known price, so a cap in USD cannot hold")).hint(
            format!(
                "check its name, or add `{id}: {{price: {{input: …, output: …}}}}` under `models`"
            ),
        )
    })
}
