//! Grants model requests and records their results.
//!
//! Nothing more is granted once a write has failed or a provider has refused permanently.

mod grant;
mod routes;
mod settle;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::time::Instant;

use orch_agents::failure::Failure;
use orch_agents::model::{Model, ModelId};
use orch_agents::provider::Api;
use orch_agents::usage::Charge;
use orch_protocol::link::{Caller, RequestId, Reserve};

use self::routes::{RoutePermit, Routes};
use crate::budget::{Admission, Amount, Budget};
use crate::effect::{Answer, CallId, Effect, Written};
use crate::journal::Journal;
use crate::scheduler::ItemKey;
use crate::state::RunState;

pub(crate) struct Requests {
    pub(crate) budget: Budget,
    pub(crate) admission: Admission,
    routes: Routes,
    /// For each model in use, whether a reservation bounds its bill.
    bounds_output: HashMap<ModelId, bool>,
    /// The models whose requests reserve a whole context window of output.
    reserves_window: HashSet<ModelId>,
    clients: HashMap<Caller, Client>,
    callers: u64,
    /// Callers are numbered as they start, so this is oldest task first.
    waiting: BTreeMap<(Caller, CallId), Reserve>,
    in_flight: BTreeMap<RequestId, InFlight>,
    halt: Option<Failure>,
    has_overrun: bool,
}

/// A running item.
struct Client {
    /// Whose budget it spends from: its own, or its lead's.
    key: ItemKey,
    item: String,
    session: String,
    /// Once set, it is granted nothing more.
    stopped: Option<Failure>,
    child_endings: u32,
    is_waiting_for_budget: bool,
}

struct InFlight {
    caller: Caller,
    permit: RoutePermit,
    /// Its worst-case cost at its lowest useful output limit.
    least: Amount,
}

impl Requests {
    pub(crate) fn new(state: &RunState, rng: fastrand::Rng) -> Self {
        Self {
            budget: Budget::new(
                state.info.cap_after(state.usage.totals.taken.usd),
                state.usage.totals.taken,
            ),
            admission: Admission::default(),
            routes: Routes::new(rng),
            bounds_output: HashMap::new(),
            reserves_window: HashSet::new(),
            clients: HashMap::new(),
            callers: 0,
            waiting: BTreeMap::new(),
            in_flight: BTreeMap::new(),
            halt: None,
            has_overrun: false,
        }
    }

    /// Allows requests to `model` and its fallbacks, and warns if the cap cannot be guaranteed for it.
    pub(crate) fn add_model(&mut self, journal: &mut Journal, now: Instant, model: &Model) {
        let Model { id, provider, fallback, .. } = model;
        fallback.iter().for_each(|fallback| self.add_model(journal, now, &fallback.model));
        if self.bounds_output.contains_key(id) {
            return;
        }
        let bounds_output = model.bounds_output();
        self.bounds_output.insert(id.clone(), bounds_output);
        self.reserves_window.extend(model.reserved_output().map(|_| id.clone()));
        self.routes.add_provider(provider, now);
        journal.update_info(|info| {
            info.is_soft |= !bounds_output;
            info.is_scripted |= provider.api == Api::Script;
        });
        if !bounds_output && !journal.state().info.cap.is_open() {
            journal.warn(format!(
                "the cap is soft: {id} can bill past a request's output limit, so requests that \
                 are in flight when the money runs out may pass it"
            ));
        }
    }

    pub(crate) fn connect(&mut self, key: ItemKey, item: &str, session: &str) -> Caller {
        self.callers += 1;
        let (caller, item, session) = (Caller(self.callers), item.into(), session.into());
        self.clients.insert(
            caller,
            Client {
                key,
                item,
                session,
                stopped: None,
                child_endings: 0,
                is_waiting_for_budget: false,
            },
        );
        caller
    }

    /// A request that the caller never settled may have been sent, so it stays charged.
    pub(crate) fn disconnect(&mut self, journal: &mut Journal, now: Instant, caller: Caller) {
        for request in self.in_flight_for(caller).collect::<Vec<_>>() {
            self.abandon(journal, now, request, Charge::unknown());
        }
        self.clients.remove(&caller);
    }

    /// Grants nothing more to `caller`, and refuses what it is waiting for.
    pub(crate) fn stop(&mut self, caller: Caller, cause: Failure) {
        if let Some(client) = self.clients.get_mut(&caller) {
            client.stopped.get_or_insert(cause);
        }
    }

    pub(crate) fn count_child_ending(&mut self, lead: Caller) {
        self.clients.entry(lead).and_modify(|client| client.child_endings += 1);
    }

    pub(crate) fn in_flight_for(&self, caller: Caller) -> impl Iterator<Item = RequestId> {
        self.in_flight.iter().filter(move |(_, it)| it.caller == caller).map(|(id, _)| *id)
    }

    /// Why no request can be granted any more, if that is so.
    pub(crate) fn halt(&self) -> Option<&Failure> {
        self.halt.as_ref()
    }

    /// The message of a provider that has given `items` items a 403 since its last reply.
    pub(crate) fn repeated_refusal(&self, items: usize) -> Option<&str> {
        self.routes.repeated_refusal(items)
    }

    /// The effects that waited for a write. If it failed, the answers among them become refusals.
    pub(crate) fn release(
        &mut self,
        journal: &mut Journal,
        now: Instant,
        written: &Written,
    ) -> Vec<Effect> {
        let mut effects = journal.release();
        let (Written::StoredInReserve(cause) | Written::Failed(cause)) = written else {
            return effects;
        };
        // It replaces a provider's refusal, which need not fail the run as this must.
        self.halt = Some(cause.clone());
        for effect in &mut effects {
            let Effect::Answer(_, answer) = effect else { continue };
            match (&*answer, written) {
                (Answer::Grant(grant), _) => {
                    self.abandon(journal, now, grant.request, Charge::Free)
                }
                (Answer::Receipt(_) | Answer::Children(_), Written::Failed(_)) => {}
                _ => continue,
            }
            *answer = Answer::Refusal(cause.clone());
        }
        effects
    }
}
