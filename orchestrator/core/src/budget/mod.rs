//! Enforces the spending cap by reservation.
//!
//! A request is sent only while its worst-case cost is reserved, and spent plus reserved never
//! exceeds a cap. A request whose usage never arrives is charged its whole reservation.

mod admission;
mod amount;
mod forecast;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, HashMap};

use orch_agents::usage::{Cap, Charge, CostBound};
use orch_protocol::link::RequestId;

pub(crate) use self::admission::{Admission, Candidate, Verdict, first_guess};
pub use self::amount::Amount;
pub use self::forecast::{CostRange, Sample, student_t_tenths};
use crate::scheduler::ItemKey;

/// A session is warned once the budget pays for fewer than this many requests like its last.
const LOW_WATER_REQUESTS: u64 = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Scope {
    Run,
    Item,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Decision {
    /// It fits with this output limit.
    Grant(u32),
    /// It may fit once requests under that budget have settled.
    Wait(Scope),
    Deny(Scope),
}

#[derive(Clone, Copy, Debug, Default)]
struct Account {
    cap: Cap,
    spent: Amount,
    held: Amount,
    in_flight: usize,
}

impl Account {
    fn room(&self) -> Amount {
        Amount::of_cap(self.cap, u64::MAX).less(self.spent + self.held)
    }
}

#[derive(Debug)]
pub(crate) struct Budget {
    run: Account,
    items: HashMap<ItemKey, Account>,
    /// For each task with a budget and no fan-out, the amount that other tasks may not spend.
    set_aside: BTreeMap<ItemKey, Amount>,
    holds: HashMap<RequestId, (ItemKey, Amount)>,
}

impl Budget {
    /// `spent` is what earlier invocations of the run spent.
    pub(crate) fn new(cap: Cap, spent: Amount) -> Self {
        Self {
            run: Account { cap, spent, ..Account::default() },
            items: HashMap::new(),
            set_aside: BTreeMap::new(),
            holds: HashMap::new(),
        }
    }

    /// Reserves the unspent part of `cap` for `item` until it closes, as far as the run can afford.
    pub(crate) fn set_aside(&mut self, item: ItemKey, cap: Cap) {
        let amount = Amount::of_cap(cap, 0).min(self.room_in_run(item));
        self.open(item, cap, Amount::default());
        self.set_aside.insert(item, amount);
    }

    /// Starts the account of an item, which had `spent` in earlier invocations.
    pub(crate) fn open(&mut self, item: ItemKey, cap: Cap, spent: Amount) {
        self.items.insert(item, Account { cap, spent, ..Account::default() });
    }

    pub(crate) fn close(&mut self, item: ItemKey) {
        self.items.remove(&item);
        self.set_aside.remove(&item);
    }

    pub(crate) fn ask(&self, item: ItemKey, bound: &CostBound) -> Decision {
        let own = self.account(item);
        let scopes =
            [(Scope::Item, own, own.room()), (Scope::Run, self.run, self.room_in_run(item))];
        let mut limit = bound.output_limit;
        for (scope, account, room) in scopes {
            // Without a price, only a limit in tokens can bound the request.
            let Cap { usd, tokens } = account.cap;
            let is_unbounded = |usd| tokens.is_none() || account.spent.usd >= usd;
            if bound.ceiling.is_none() && usd.is_some_and(is_unbounded) {
                return Decision::Deny(scope);
            }
            if Amount::worst_case(bound, limit).fits(room) {
                continue;
            }
            if account.in_flight > 0 {
                return Decision::Wait(scope);
            }
            match highest_limit(bound, limit, room) {
                Some(lowered) => limit = lowered,
                None => return Decision::Deny(scope),
            }
        }
        Decision::Grant(limit)
    }

    /// Reserves an amount that [`Self::ask`] has just granted.
    pub(crate) fn hold(&mut self, request: RequestId, item: ItemKey, amount: Amount) {
        self.holds.insert(request, (item, amount));
        for account in [&mut self.run, self.items.entry(item).or_default()] {
            account.held += amount;
            account.in_flight += 1;
        }
    }

    /// Replaces a reservation with the request's charge. Settling twice changes nothing.
    pub(crate) fn settle(&mut self, request: RequestId, charge: &Charge) -> Amount {
        let Some((item, held)) = self.holds.remove(&request) else {
            return Amount::default();
        };
        let taken = held.settled(charge);
        for account in [Some(&mut self.run), self.items.get_mut(&item)].into_iter().flatten() {
            account.held = account.held.less(held);
            account.spent += taken;
            account.in_flight = account.in_flight.saturating_sub(1);
        }
        taken
    }

    /// Whether `item` should wrap up, if each request must reserve `least` and costs `taken`.
    pub(crate) fn is_low(&self, item: ItemKey, least: Amount, taken: Amount) -> bool {
        let room = self.account(item).room().min(self.unspent(item));
        !(least + taken.times(LOW_WATER_REQUESTS)).fits(room)
    }

    /// What `item` could still get from the run if all requests in flight cost nothing.
    pub(crate) fn unspent(&self, item: ItemKey) -> Amount {
        Amount::of_cap(self.run.cap, u64::MAX).less(self.run.spent + self.kept_from(item))
    }

    /// Whether the run's cap cannot stop `item`: its budget is set aside, or the run has no cap.
    pub(crate) fn is_assured(&self, item: ItemKey) -> bool {
        let own = self.account(item).cap;
        let covered = |run: bool, own: bool| !run || (own && self.set_aside.contains_key(&item));
        covered(self.run.cap.usd.is_some(), own.usd.is_some())
            && covered(self.run.cap.tokens.is_some(), own.tokens.is_some())
    }

    /// Stops counting `amount` against the cap of `item`. It still counts against the run's.
    pub(crate) fn exempt(&mut self, item: ItemKey, amount: Amount) {
        self.items.entry(item).and_modify(|account| account.spent = account.spent.less(amount));
    }

    pub(crate) fn cap_of(&self, scope: Scope, item: ItemKey) -> Cap {
        match scope {
            Scope::Run => self.run.cap,
            Scope::Item => self.account(item).cap,
        }
    }

    fn account(&self, item: ItemKey) -> Account {
        self.items.get(&item).copied().unwrap_or_default()
    }

    fn room_in_run(&self, item: ItemKey) -> Amount {
        self.run.room().less(self.kept_from(item))
    }

    /// What is set aside for others, and not yet used by them.
    fn kept_from(&self, item: ItemKey) -> Amount {
        let others = self.set_aside.iter().filter(|(owner, _)| **owner != item);
        others
            .map(|(owner, amount)| {
                let account = self.account(*owner);
                amount.less(account.spent + account.held)
            })
            .sum()
    }
}

/// The highest output limit from the bound's floor to `most` whose worst case fits `room`.
fn highest_limit(bound: &CostBound, most: u32, room: Amount) -> Option<u32> {
    let fits = |limit| Amount::worst_case(bound, limit).fits(room);
    let (mut low, mut high) = (bound.output_floor.min(most), most);
    if !fits(low) {
        return None;
    }
    while low < high {
        let middle = low + (high - low).div_ceil(2);
        if fits(middle) { low = middle } else { high = middle - 1 }
    }
    Some(low)
}
