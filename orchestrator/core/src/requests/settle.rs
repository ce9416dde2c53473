//! Records what a task reports, and replaces each reservation by its charge.

use std::time::Instant;

use orch_agents::failure::{Failure, FailureKind};
use orch_agents::usage::Charge;
use orch_protocol::link::{Caller, ProviderHealth, Receipt, Record, RequestId, Settlement};
use orch_protocol::merge;

use super::{Client, InFlight, Requests};
use crate::budget::Amount;
use crate::effect::{Answer, CallId, Effect};
use crate::event::RunEvent;
use crate::journal::Journal;
use crate::scheduler::ItemKey;
use crate::state::Change;
use crate::usage::Reservation;

impl Requests {
    pub(crate) fn record(
        &mut self,
        journal: &mut Journal,
        now: Instant,
        (call, caller): (CallId, Caller),
        Record { settlement, entries, warnings, phase, .. }: Record,
    ) {
        warnings.into_iter().for_each(|warning| journal.warn(warning));
        let receipt = settlement.and_then(|settlement| self.settle(journal, now, settlement));
        let Some(Client { session, item, child_endings, .. }) = self.clients.get(&caller) else {
            let ended = Failure::new(FailureKind::Unfinished, "the task has already ended");
            return journal.schedule(Effect::Answer(call, Answer::Refusal(ended)));
        };
        if let Some(phase) = phase {
            journal.emit(RunEvent::TaskPhase { id: item.clone(), phase });
        }
        for entry in entries {
            if let Some(message) = merge::news(&entry) {
                journal.emit(RunEvent::MergeAdvanced { id: item.clone(), message: message.into() });
            }
            journal.push(Change::Entry { session: session.clone(), entry: Box::new(entry) });
        }
        let receipt = Receipt { child_endings: *child_endings, ..receipt.unwrap_or_default() };
        journal.schedule(Effect::Answer(call, Answer::Receipt(receipt)));
    }

    /// Settles a request on behalf of a caller that no longer will.
    pub(crate) fn abandon(
        &mut self,
        journal: &mut Journal,
        now: Instant,
        request: RequestId,
        charge: Charge,
    ) {
        self.settle(
            journal,
            now,
            Settlement { request, charge, health: ProviderHealth::Abandoned },
        );
    }

    /// `None` for a request that is settled already.
    fn settle(
        &mut self,
        journal: &mut Journal,
        now: Instant,
        settlement: Settlement,
    ) -> Option<Receipt> {
        let Settlement { request, charge, .. } = settlement;
        let InFlight { caller, permit, least } = self.in_flight.remove(&request)?;
        let Reservation { model, held, .. } =
            journal.state().unsettled.get(&request)?.reservation.clone();
        let Client { key, item, .. } = self.clients.get(&caller)?;
        let (key, id) = (*key, item.clone());

        let taken = self.budget.settle(request, &charge);
        journal.push(Change::Settled(request, charge));
        if matches!(settlement.health, ProviderHealth::Unavailable { .. }) {
            self.exempt(journal, key, &id, taken);
        } else {
            self.admission.spend(key, taken, held);
        }
        journal.emit(RunEvent::RequestSettled { id, model: model.clone(), charge });
        if !taken.fits(held) && !journal.state().info.cap.is_open() && !self.has_overrun {
            self.has_overrun = true;
            journal.warn(format!(
                "{model} billed a request for more than its worst case, so the cap can be passed \
                 by that much; check the model's price, and that the server keeps to output limits"
            ));
        }
        let output = match charge {
            Charge::Free => 0,
            Charge::Reported { tokens, .. } | Charge::Unreported { seen: tokens, .. } => {
                tokens.output
            }
        };
        let paced =
            self.routes.release(journal, now, (caller, permit), (&settlement.health, output));
        if let Err(cause) = &paced {
            self.halt.get_or_insert(Failure::new(FailureKind::ProviderRefused, cause));
        }
        Some(Receipt {
            provider_is_down: paced.unwrap_or(true),
            budget_is_low: self.budget.is_low(key, least, taken),
            child_endings: 0,
        })
    }

    /// Exempts a request lost in an outage from the item's budget, which cannot be raised. It may
    /// have been billed, so the run's cap still counts it.
    fn exempt(&mut self, journal: &mut Journal, key: ItemKey, item: &str, taken: Amount) {
        if taken != Amount::default() {
            self.budget.exempt(key, taken);
            let lead = journal.state().items.get(item).and_then(|it| it.parent.clone());
            journal.update_session(lead.as_deref().unwrap_or(item), |it| it.exempt += taken);
        }
    }
}
