//! The cap holds, and numbers are exact or flagged.

use std::collections::{BTreeMap, BTreeSet};

use orch_agents::failure::FailureKind;
use orch_agents::money::Ticks;
use orch_agents::usage::{Cap, Charge, CostBound};
use orch_core::budget::Amount;
use orch_core::nights::nights;
use orch_core::state::{Change, Request, RunState};
use orch_core::usage::Cost;
use orch_protocol::assignment::Assignment;
use orch_protocol::link::{Grant, RequestId, Route};

use super::{Invariant, ensure};
use crate::provider::{Exchange, Fault};
use crate::world::World;

/// What the providers have billed.
#[derive(Default)]
pub(crate) struct Bill {
    cap: Cap,
    nightly_cap: Cap,
    total: Amount,
    tonight: Amount,
    /// What the ledger had when this invocation began.
    before_tonight: Amount,
    /// The requests that are recorded as lost in an outage.
    pub(crate) outages: BTreeSet<RequestId>,
    requests: BTreeMap<RequestId, Amount>,
    /// What counts against each item's own budget.
    pub(super) items: BTreeMap<String, Amount>,
}

fn fits(amount: Amount, cap: Cap) -> bool {
    cap.usd.is_none_or(|it| amount.usd <= it) && cap.tokens.is_none_or(|it| amount.tokens <= it)
}

/// The most that a request can have cost, as far as its row in the ledger says.
fn at_most((request, charge): &(Request, Option<Charge>)) -> Amount {
    match charge {
        Some(Charge::Free) => Amount::default(),
        Some(Charge::Reported { tokens, cost }) => {
            Amount { usd: cost.unwrap_or_default(), tokens: tokens.total() }
        }
        Some(Charge::Unreported { .. }) | None => request.reservation.held,
    }
}

pub(super) fn on_invoke(world: &mut World, state: &RunState) {
    after_step(world, state);
    let (bill, info) = (&mut world.bill, &state.info);
    let ledger: Amount = world.store.requests.values().map(at_most).sum();
    let by_night: Ticks = nights(state).iter().map(|night| night.spent_usd_ticks).sum();
    ensure!(
        by_night == ledger.usd,
        Invariant::Ledger,
        "the nights add up to {by_night}, not {}",
        ledger.usd
    );
    (bill.cap, bill.nightly_cap) = (info.cap, Cap { usd: info.nights.cap, tokens: None });
    (bill.tonight, bill.before_tonight) = (Amount::default(), ledger);
}

pub(crate) fn on_send(
    world: &mut World,
    assignment: Option<&Assignment>,
    bound: &CostBound,
    Grant { request, output_limit, .. }: Grant,
    &Exchange { billed, fault, .. }: &Exchange,
) {
    let item = assignment.map_or("memory", |it| &it.id);
    world.trace(format_args!(
        "{item} sends {request:?}, billed {} and {} tokens, fault: {fault:?}",
        billed.usd, billed.tokens
    ));
    world.coverage.requests += 1;
    let (bill, row) = (&mut world.bill, world.store.requests.get(&request));
    ensure!(
        row.is_some_and(|it| billed.fits(at_most(it))),
        Invariant::Cap,
        "the ledger does not cover {request:?}: {row:?}"
    );
    let is_useful = (bound.output_floor..=bound.output_limit).contains(&output_limit);
    ensure!(is_useful, Invariant::Cap, "{request:?} has an output limit of {output_limit}");
    ensure!(
        bill.requests.insert(request, billed).is_none(),
        Invariant::Cap,
        "{request:?} is granted twice"
    );

    bill.total += billed;
    bill.tonight += billed;
    ensure!(fits(bill.total, bill.cap), Invariant::Cap, "the bill is {:?}", bill.total);
    ensure!(
        fits(bill.tonight, bill.nightly_cap),
        Invariant::Cap,
        "tonight's bill is {:?}",
        bill.tonight
    );
    // A request that is lost in an outage does not count against its item.
    if let Some(job) = assignment.filter(|_| fault != Some(Fault::BadGateway)) {
        let owner = job.parent.as_ref().unwrap_or(&job.id);
        let own = bill.items.entry(owner.clone()).or_default();
        *own += billed;
        let cap = world.workflow.task(&job.task).unwrap().budget;
        ensure!(fits(*own, cap), Invariant::Cap, "the bill of {owner} is {own:?}");
    }
}

pub(crate) fn on_refusal(world: &World, job: &Assignment, routes: &[Route], kind: FailureKind) {
    // A lead is also refused once one of its children is.
    if job.parent.is_some() || job.work.session().is_some_and(|it| !it.delegates.is_empty()) {
        return;
    }
    let (bill, rows) = (&world.bill, &world.store.requests);
    let floors = routes.iter().map(|it| Amount::worst_case(&it.bound, it.bound.output_floor));
    let least = floors.max_by_key(|it| it.tokens).unwrap();
    let could_pay = match kind {
        FailureKind::TaskBudget => {
            let own =
                rows.iter().filter(|(id, it)| it.0.item == job.id && !bill.outages.contains(id));
            let cap = world.workflow.task(&job.task).unwrap().budget;
            fits(own.map(|(_, it)| at_most(it)).sum::<Amount>() + least, cap)
        }
        FailureKind::Budget => {
            let others = world
                .workflow
                .tasks
                .iter()
                .filter(|it| it.fan_out.is_none() && it.name != job.task);
            let set_aside = others.map(|it| Amount {
                usd: it.budget.usd.unwrap_or_default(),
                tokens: it.budget.tokens.unwrap_or(0),
            });
            let needed = rows.values().map(at_most).chain(set_aside).sum::<Amount>() + least;
            fits(needed, bill.cap) && fits(needed.less(bill.before_tonight), bill.nightly_cap)
        }
        _ => false,
    };
    ensure!(!could_pay, Invariant::Funded, "{} is refused {least:?} as {kind:?}", job.id);
}

pub(super) fn on_write(world: &World, change: &Change) {
    let (bill, rows) = (&world.bill, &world.store.requests);
    match change {
        Change::Reserved(id, Request { reservation, .. }) => {
            let worst = rows.values().map(at_most).sum::<Amount>() + reservation.held;
            ensure!(
                fits(worst, bill.cap),
                Invariant::Cap,
                "with {id:?}, the bill could be {worst:?}"
            );
            let provider = reservation.model.provider();
            let open = rows.values().filter(|(it, charge)| {
                charge.is_none() && it.reservation.model.provider() == provider
            });
            let has_room = world.workflow.max_concurrent.is_none_or(|most| open.count() < most);
            ensure!(has_room, Invariant::Order, "{id:?} is one too many for `{provider}`");
        }
        Change::Settled(id, charge) => {
            let billed = bill.requests.get(id).copied().unwrap_or_default();
            let is_true = match charge {
                Charge::Unreported { at_least, .. } => *at_least <= billed.usd,
                _ => billed == at_most(&(rows[id].0.clone(), Some(*charge))),
            };
            ensure!(is_true, Invariant::Ledger, "{id:?} was billed {billed:?}, not {charge:?}");
        }
        _ => {}
    }
}

/// The totals that a report would show now must enclose the bill.
pub(crate) fn after_step(world: &World, state: &RunState) {
    let (bill, totals) = (&world.bill, &state.usage.totals);
    let open = state.unsettled.keys().filter_map(|id| bill.requests.get(id));
    let settled = open.fold(bill.total, |rest, open| rest.less(*open));
    let is_enclosed = match totals.cost() {
        Cost::Exact(cost) => cost == settled.usd && totals.tokens.total() == settled.tokens,
        Cost::Between(least, most) => (least..=most).contains(&settled.usd),
        Cost::AtLeast(least) => least <= settled.usd,
    };
    ensure!(
        is_enclosed && settled.fits(totals.taken),
        Invariant::Ledger,
        "the bill is {settled:?}, and the ledger says {totals:?}"
    );
}
