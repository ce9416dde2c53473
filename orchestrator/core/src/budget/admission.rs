//! Admission control: starts only the items that the budget can finish.
//!
//! Spreading the money over every item leaves them all half done. So an item starts only if what is
//! left covers its expected cost and the remaining cost of those already running. An overestimate
//! costs only time, so every estimate errs high.

use std::collections::HashMap;

use orch_agents::model::Model;
use orch_agents::usage::{Cap, Tokens};

use super::Amount;
use crate::scheduler::ItemKey;

/// A session of about a dozen turns, uncached.
const GUESSED_INPUT_TOKENS: u64 = 150_000;
const GUESSED_OUTPUT_TOKENS: u64 = 16_000;
/// The prompt is sent a dozen times, at about four bytes a token.
const GUESSED_TOKENS_PER_PROMPT_BYTE: u64 = 3;

/// An item's expected cost before any item of its task has finished.
pub(crate) fn first_guess(model: &Model, prompt_bytes: u64) -> Amount {
    let tokens = Tokens {
        input: GUESSED_INPUT_TOKENS + prompt_bytes * GUESSED_TOKENS_PER_PROMPT_BYTE,
        output: GUESSED_OUTPUT_TOKENS,
        ..Tokens::default()
    };
    let usd = model.estimate(&tokens);
    Amount { usd: usd.unwrap_or_default(), tokens: tokens.total() }
}

/// An agent session that is ready to start.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Candidate {
    pub(crate) guess: Amount,
    pub(crate) cap: Cap,
    /// What this session spent in earlier invocations.
    pub(crate) spent: Amount,
    pub(crate) prompt_bytes: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Verdict {
    Start,
    Wait,
    /// Not even its first request could be paid for.
    Refuse,
}

/// What is known of the cost of one task's items.
#[derive(Clone, Copy, Debug, Default)]
struct TaskCosts {
    finished: u64,
    highest: Amount,
    /// The total of finished and running items.
    spent: Amount,
    /// The shortest prompt whose first request was denied, and the money left at the time.
    denied: Option<(u64, Amount)>,
}

#[derive(Debug, Default)]
pub(crate) struct Admission {
    tasks: HashMap<usize, TaskCosts>,
    running: HashMap<ItemKey, Candidate>,
    /// The latest reservation, kept free so that the last item can reserve for its last request.
    headroom: Amount,
}

impl Admission {
    pub(crate) fn judge(&self, item: ItemKey, candidate: &Candidate, left: Amount) -> Verdict {
        if self.running.is_empty() {
            let hopeless = self.costs(item).denied.is_some_and(|(bytes, left_then)| {
                candidate.prompt_bytes >= bytes && left.fits(left_then)
            });
            let is_fresh = candidate.spent == Amount::default();
            return if hopeless && is_fresh { Verdict::Refuse } else { Verdict::Start };
        }
        let promised: Amount = self.running.iter().map(|(key, it)| self.to_come(*key, it)).sum();
        let needed = promised + self.to_come(item, candidate) + self.headroom;
        if needed.fits(left) { Verdict::Start } else { Verdict::Wait }
    }

    pub(crate) fn start(&mut self, item: ItemKey, candidate: Candidate) {
        self.running.insert(item, Candidate { spent: Amount::default(), ..candidate });
        self.spend(item, candidate.spent, self.headroom);
    }

    /// Records that a request of `item` reserved `held` and cost `taken`.
    pub(crate) fn spend(&mut self, item: ItemKey, taken: Amount, held: Amount) {
        let Some(running) = self.running.get_mut(&item) else { return };
        running.spent += taken;
        let costs = self.tasks.entry(item.task).or_default();
        costs.spent += taken;
        costs.highest = costs.highest.max(running.spent);
        self.headroom = held;
    }

    /// The item ran to its end, so its cost counts toward its task's mean.
    pub(crate) fn finish(&mut self, item: ItemKey) {
        if self.running.remove(&item).is_some() {
            self.tasks.entry(item.task).or_default().finished += 1;
        }
    }

    /// The item was stopped or came from the cache, so its cost is left out of the mean.
    pub(crate) fn abandon(&mut self, item: ItemKey) {
        if let Some(running) = self.running.remove(&item) {
            let costs = self.tasks.entry(item.task).or_default();
            costs.spent = costs.spent.less(running.spent);
        }
    }

    /// Records that the run's budget, with `left` remaining, denied a request of `item`.
    pub(crate) fn deny(&mut self, item: ItemKey, left: Amount) {
        if let Some(running) = self.running.get(&item)
            && running.spent == Amount::default()
        {
            self.tasks.entry(item.task).or_default().denied = Some((running.prompt_bytes, left));
        }
    }

    fn costs(&self, item: ItemKey) -> TaskCosts {
        self.tasks.get(&item.task).copied().unwrap_or_default()
    }

    /// An item's expected remaining cost: at least half a whole item's, if its cap allows that.
    fn to_come(&self, item: ItemKey, candidate: &Candidate) -> Amount {
        let TaskCosts { finished, highest, spent, .. } = self.costs(item);
        let cautious = candidate.guess.max(highest.times(2));
        let expected = match finished {
            0 => cautious,
            // Cheap items finish first, so the mean includes what running items have spent. The
            // margin shrinks as more items finish.
            _ => {
                let mean = spent.divided_by(finished);
                (mean + mean.divided_by(finished.min(8))).min(cautious)
            }
        };
        let own_room = Amount::of_cap(candidate.cap, u64::MAX).less(candidate.spent);
        expected.less(candidate.spent).max(expected.divided_by(2)).min(own_room)
    }
}
