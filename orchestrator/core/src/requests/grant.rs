//! Serves the requests that wait for money or for a provider's permit, oldest task first.
//!
//! A request takes both at once or neither, so one that waits holds nothing that another could use.

use std::time::Instant;

use orch_agents::failure::{Failure, FailureKind};
use orch_agents::usage::Cap;
use orch_protocol::link::{Caller, Grant, Phase, Reserve, Route};

use super::routes::Backlog;
use super::{InFlight, Requests};
use crate::budget::{Amount, Decision, Scope};
use crate::effect::{Answer, CallId, Effect};
use crate::event::RunEvent;
use crate::journal::Journal;
use crate::scheduler::ItemKey;
use crate::state::{Change, Request};
use crate::throttle::Throttle;
use crate::usage::Reservation;

/// What keeps the remaining requests waiting.
#[derive(Debug, Default)]
pub(crate) struct Congestion {
    /// A running task waits for the run's budget, so later tasks must not take it.
    pub(crate) is_short_of_money: bool,
    pub(crate) backlog: Backlog,
}

impl Requests {
    pub(crate) fn enqueue(&mut self, call: CallId, caller: Caller, reserve: Reserve) {
        self.waiting.insert((caller, call), reserve);
    }

    pub(crate) fn withdraw(&mut self, call: CallId) {
        self.waiting.retain(|(_, waiting), _| *waiting != call);
    }

    pub(crate) fn serve(&mut self, journal: &mut Journal, now: Instant) -> Congestion {
        let mut congestion = Congestion::default();
        let mut order: Vec<_> = self.waiting.keys().copied().collect();
        let throttles = || self.routes.throttles();
        if throttles().any(Throttle::is_down) {
            order.sort_by_key(|(caller, _)| throttles().any(|it| it.suspects(*caller)));
        }
        for (caller, call) in order {
            let Some(reserve) = self.waiting.remove(&(caller, call)) else { continue };
            match self.consider(journal, now, caller, &reserve, &mut congestion).transpose() {
                None => drop(self.waiting.insert((caller, call), reserve)),
                Some(granted) => {
                    let answer = granted.map_or_else(Answer::Refusal, Answer::Grant);
                    journal.schedule(Effect::Answer(call, answer));
                }
            }
        }
        congestion
    }

    /// `None` if the request has to wait.
    fn consider(
        &mut self,
        journal: &mut Journal,
        now: Instant,
        caller: Caller,
        Reserve { routes, input_estimate }: &Reserve,
        congestion: &mut Congestion,
    ) -> Result<Option<Grant>, Failure> {
        let unknown =
            || Failure::new(FailureKind::Provider, "the request's model is not in this run");
        let client = self.clients.get(&caller).ok_or_else(unknown)?;
        if let Some(cause) = client.stopped.as_ref().or(self.halt.as_ref()) {
            return Err(cause.clone());
        }
        let key = client.key;
        let index = self.routes.choose(routes, now, &mut congestion.backlog);
        let route @ Route { model, bound, .. } = routes.get(index).ok_or_else(unknown)?;
        let bounds_output = *self.bounds_output.get(model).ok_or_else(unknown)?;
        if congestion.backlog.holds_up(route) {
            return Ok(None);
        }
        let least = Amount::worst_case(bound, bound.output_floor);
        let decision = match congestion.is_short_of_money && !self.budget.is_assured(key) {
            true => Decision::Wait(Scope::Run),
            false => self.budget.ask(key, bound),
        };
        let (item, session) = (client.item.clone(), client.session.clone());
        self.report_wait(journal, caller, matches!(decision, Decision::Wait(_)));
        let output_limit = match decision {
            Decision::Grant(limit) => limit,
            Decision::Wait(scope) => {
                congestion.is_short_of_money |= scope == Scope::Run;
                return Ok(None);
            }
            Decision::Deny(scope) => {
                let mut refusal = self.deny(key, scope, least);
                if self.reserves_window.contains(model) {
                    refusal.message += &format!(
                        ". {model} can bill past its output limit, so each request reserves its \
                         whole window; `budget: {{soft: true}}` reserves less, and may overrun"
                    );
                }
                return Err(refusal);
            }
        };
        let permit = self.routes.acquire(
            &routes[..=index],
            (caller, *input_estimate),
            now,
            &mut congestion.backlog,
        );
        let Some(permit) = permit else { return Ok(None) };
        self.routes.announce(journal, &routes[..index], route);
        let request = journal.state().next_request();
        let held = Amount::worst_case(bound, output_limit);
        let is_bound = bounds_output && bound.ceiling.is_some();
        let reservation = Reservation { model: model.clone(), held, is_bound };
        journal.push(Change::Reserved(request, Request { item, session, reservation }));
        self.budget.hold(request, key, held);
        self.in_flight.insert(request, InFlight { caller, permit, least });
        Ok(Some(Grant { request, route: index, output_limit }))
    }

    fn report_wait(&mut self, journal: &mut Journal, caller: Caller, is_waiting: bool) {
        let Some(client) = self.clients.get_mut(&caller) else { return };
        if std::mem::replace(&mut client.is_waiting_for_budget, is_waiting) != is_waiting {
            let phase = if is_waiting { Phase::WaitingForBudget } else { Phase::Work };
            journal.emit(RunEvent::TaskPhase { id: client.item.clone(), phase });
        }
    }

    fn deny(&mut self, key: ItemKey, scope: Scope, least: Amount) -> Failure {
        let (kind, whose, next) = match scope {
            Scope::Run => {
                self.admission.deny(key, self.budget.unspent(key));
                (FailureKind::Budget, "the run's", "resume with a larger one")
            }
            Scope::Item => (
                FailureKind::TaskBudget,
                "its own",
                "raise the task's `budget`, and run `orch retry`",
            ),
        };
        let cap = self.budget.cap_of(scope, key);
        let least =
            Cap { usd: cap.usd.map(|_| least.usd), tokens: cap.tokens.map(|_| least.tokens) };
        let message = format!(
            "what is left of {whose} budget of {cap} cannot cover its next request, \
             which could take {least}; {next}"
        );
        Failure::new(kind, message)
    }
}
