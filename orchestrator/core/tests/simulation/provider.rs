//! A model of the providers. They bill up to what a request allows, and fail in every known way.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use orch_agents::failure::FailureKind;
use orch_agents::model::Model;
use orch_agents::money::Ticks;
use orch_agents::usage::{Charge, CostBound, Tokens};
use orch_core::budget::Amount;
use orch_protocol::link::{Grant, ProviderHealth, Reserve, Route};

use crate::choices::{Choices, Topic};

const OUTPUT_LIMIT: u32 = 8_000;
const OUTPUT_FLOOR: u32 = 1_000;

#[derive(Default)]
pub(crate) struct Provider {
    /// By provider, a fault that every request meets until this time.
    lasting: BTreeMap<String, (Fault, Instant)>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Fault {
    RateLimited,
    ServerError,
    /// A 502, which may have been billed.
    BadGateway,
    Cut,
    NoUsage,
    Rejected,
    Forbidden,
    NoCredit,
}

/// One try of a request.
pub(crate) struct Exchange {
    pub(crate) fault: Option<Fault>,
    /// What the provider bills, whatever it reports.
    pub(crate) billed: Amount,
    pub(crate) charge: Charge,
    pub(crate) health: ProviderHealth,
}

pub(crate) fn reserve(choices: &mut Choices, model: &Model) -> Reserve {
    let input_bound = choices.pick(Topic::Usage, &[20_000, 4_000, 45_000]);
    let route = |(index, own): (usize, &Model)| {
        let (whole, service_tier) = (own.reserved_output(), own.service_tier);
        let bound = CostBound {
            input_bound,
            output_limit: whole.unwrap_or(OUTPUT_LIMIT),
            output_floor: whole.unwrap_or(OUTPUT_FLOOR),
            ceiling: own.price.as_ref().map(|price| price.ceiling(input_bound, service_tier)),
        };
        let patience = model.fallback.get(index).map(|next| next.after);
        Route { model: own.id.clone(), service_tier, bound, patience }
    };
    let routes = model.with_fallbacks().enumerate().map(route).collect();
    Reserve { routes, input_estimate: input_bound }
}

impl Provider {
    pub(crate) fn send(
        &mut self,
        choices: &mut Choices,
        now: Instant,
        model: &Model,
        bound: &CostBound,
        grant: Grant,
    ) -> Exchange {
        use Fault::*;
        let share = choices.pick(Topic::Usage, &[1, 2, 8]);
        let most = model.reserved_output().unwrap_or(grant.output_limit);
        let (input, output) = (bound.input_bound / share, u64::from(most) / share);
        let tokens = Tokens { input, output, ..Tokens::default() };
        let cost = model.estimate(&tokens);
        let billed = Amount { usd: cost.unwrap_or(Ticks::ZERO), tokens: tokens.total() };

        let fault = self.fault(choices, now, model.id.provider());
        let (billed, charge) = match fault {
            None => (billed, Charge::Reported { tokens, cost }),
            Some(BadGateway | NoUsage) => (billed, Charge::unknown()),
            Some(Cut) => {
                let seen = Tokens { output: 0, ..tokens };
                let at_least = model.estimate(&seen).unwrap_or_default();
                (billed, Charge::Unreported { seen, at_least })
            }
            Some(_) => (Amount::default(), Charge::Free),
        };
        let cause = fault.map(|it| format!("{it:?}")).unwrap_or_default();
        let health = match fault {
            Some(RateLimited) => {
                let seconds = choices.pick(Topic::Provider, &[None, Some(1), Some(0), Some(9_999)]);
                ProviderHealth::RateLimited { cause, retry_after: seconds.map(Duration::from_secs) }
            }
            Some(ServerError | BadGateway) => {
                ProviderHealth::Unavailable { cause, retry_after: None }
            }
            Some(Forbidden) => ProviderHealth::Forbidden { cause },
            Some(NoCredit) => ProviderHealth::Refused { cause },
            None | Some(Cut | NoUsage | Rejected) => ProviderHealth::Answered,
        };
        Exchange { fault, billed, charge, health }
    }

    fn fault(&mut self, choices: &mut Choices, now: Instant, name: &str) -> Option<Fault> {
        use Fault::*;
        if let Some((fault, _)) =
            self.lasting.get(name).filter(|(_, until)| now < *until && !choices.is_calm)
        {
            return Some(*fault);
        }
        let all =
            [RateLimited, ServerError, BadGateway, Cut, NoUsage, Rejected, Forbidden, NoCredit];
        let fault =
            choices.fault(Topic::Provider, 10).then(|| choices.pick(Topic::Provider, &all))?;
        let seconds = choices.pick(Topic::Provider, &[0, 0, 0, 2, 10, 90]);
        self.lasting.insert(name.to_owned(), (fault, now + Duration::from_secs(seconds)));
        Some(fault)
    }
}

impl Fault {
    /// How it ends a task at once, if it does.
    pub(crate) fn failure(self) -> Option<FailureKind> {
        match self {
            Self::Rejected | Self::Forbidden => Some(FailureKind::Provider),
            Self::NoCredit => Some(FailureKind::ProviderRefused),
            _ => None,
        }
    }
}
