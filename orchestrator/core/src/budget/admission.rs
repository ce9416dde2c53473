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

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use orch_agents::provider::{Api, Provider};

    use super::*;

    fn key(index: usize) -> ItemKey {
        ItemKey { task: 0, index }
    }

    fn tokens(tokens: u64) -> Amount {
        Amount { tokens, ..Amount::default() }
    }

    fn candidate(spent: u64) -> Candidate {
        Candidate {
            guess: tokens(1_000),
            cap: Cap::default(),
            spent: tokens(spent),
            prompt_bytes: 1,
        }
    }

    fn after(costs: &[u64]) -> Admission {
        let mut admission = Admission::default();
        for (index, cost) in costs.iter().enumerate() {
            admission.start(key(index), candidate(0));
            admission.spend(key(index), tokens(*cost), tokens(7));
            admission.finish(key(index));
        }
        admission
    }

    #[test]
    fn the_first_guess_grows_with_the_prompt() {
        let provider = Arc::new(Provider::custom("p", Api::OpenaiChat, ""));
        let model = Model::new("p/m".parse().unwrap(), provider, 1, 1, None);
        assert_eq!(first_guess(&model, 1_000), tokens(169_000));
    }

    #[test]
    fn the_expected_cost_moves_from_the_guess_to_the_mean() {
        let expected =
            |costs: &[u64], spent| after(costs).to_come(key(99), &candidate(spent)).tokens;
        assert_eq!([expected(&[], 0), expected(&[], 200), expected(&[], 900)], [1_000, 800, 500]);
        assert_eq!(
            [expected(&[80], 0), expected(&[60, 100], 0), expected(&[80; 20], 0)],
            [160, 120, 90]
        );
    }

    #[test]
    fn an_item_starts_if_the_money_covers_it_the_running_ones_and_one_reservation() {
        let mut admission = after(&[80]);
        admission.start(key(1), candidate(0));
        let verdicts = [326, 327].map(|left| admission.judge(key(2), &candidate(0), tokens(left)));
        assert_eq!(verdicts, [Verdict::Wait, Verdict::Start]);
    }

    #[test]
    fn what_a_resumed_item_has_spent_counts_once() {
        let mut admission = Admission::default();
        admission.start(key(0), candidate(200));
        assert_eq!(admission.to_come(key(0), &admission.running[&key(0)]), tokens(800));
    }

    #[test]
    fn a_denial_refuses_only_fresh_items_with_no_more_money_than_it_had() {
        let judge = |denied_after, spent, left| {
            let mut admission = Admission::default();
            admission.start(key(0), candidate(denied_after));
            admission.deny(key(0), tokens(5));
            admission.abandon(key(0));
            admission.judge(key(1), &candidate(spent), tokens(left))
        };
        assert_eq!(judge(0, 0, 5), Verdict::Refuse);
        assert_eq!([judge(1, 0, 5), judge(0, 1, 5), judge(0, 0, 6)], [Verdict::Start; 3]);
    }
}
