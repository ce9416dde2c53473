use std::collections::VecDeque;

use orch_agents::money::{Rate, Ticks};
use orch_agents::usage::{Ceiling, Tokens};
use proptest::prelude::*;

use super::*;
use crate::testing::seeded;

const TICK_PER_TOKEN: Rate = Rate(Ticks::new(1_000_000));

fn key(index: usize) -> ItemKey {
    ItemKey { task: 0, index }
}

fn usd(ticks: u64) -> Cap {
    Cap { usd: Some(Ticks::new(ticks)), tokens: None }
}

fn bound(input_bound: u64, output_limit: u32) -> CostBound {
    let ceiling = Some(Ceiling { input: TICK_PER_TOKEN, output: TICK_PER_TOKEN });
    CostBound { input_bound, output_limit, output_floor: output_limit / 4, ceiling }
}

fn reported(tokens: u64) -> Charge {
    let cost = Some(Ticks::new(tokens));
    Charge::Reported { tokens: Tokens { input: tokens, ..Tokens::default() }, cost }
}

fn both(count: u64) -> Amount {
    Amount { usd: Ticks::new(count), tokens: count }
}

fn budget(cap: Cap) -> Budget {
    Budget::new(cap, Amount::default())
}

#[test]
fn a_request_waits_for_others_then_shrinks_then_is_denied() {
    let mut budget = budget(usd(1000));
    let bound = bound(200, 400);
    budget.hold(RequestId(1), key(0), Amount::worst_case(&bound, 400));
    assert_eq!(budget.ask(key(1), &bound), Decision::Wait(Scope::Run));

    budget.settle(RequestId(1), &reported(550));
    assert_eq!(budget.ask(key(1), &bound), Decision::Grant(250));

    budget.hold(RequestId(2), key(1), Amount::worst_case(&bound, 250));
    budget.settle(RequestId(2), &Charge::unknown());
    assert_eq!(budget.ask(key(1), &bound), Decision::Deny(Scope::Run));
}

#[test]
fn an_item_does_not_wait_for_requests_under_another_budget() {
    let mut budget = budget(Cap::default());
    budget.open(key(1), usd(100), Amount::default());
    budget.hold(RequestId(1), key(0), Amount::worst_case(&bound(10, 10), 10));
    assert_eq!(budget.ask(key(1), &bound(200, 400)), Decision::Deny(Scope::Item));
}

#[test]
fn what_is_set_aside_is_its_owners_alone_until_it_closes() {
    let mut budget = budget(usd(1000));
    budget.set_aside(key(9), usd(800));
    assert_eq!(budget.ask(key(0), &bound(200, 400)), Decision::Deny(Scope::Run));
    assert_eq!(budget.ask(key(9), &bound(200, 400)), Decision::Grant(400));
    budget.close(key(9));
    assert_eq!(budget.ask(key(0), &bound(200, 400)), Decision::Grant(400));
}

#[test]
fn a_model_without_a_price_gets_nothing_from_a_cap_in_dollars() {
    let unpriced = CostBound { ceiling: None, ..bound(1, 4) };
    assert_eq!(budget(usd(1000)).ask(key(0), &unpriced), Decision::Deny(Scope::Run));
}

#[test]
fn a_limit_in_tokens_bounds_a_model_without_a_price_until_the_dollars_are_spent() {
    let unpriced = CostBound { ceiling: None, ..bound(1, 4) };
    let ask = |spent| {
        Budget::new(Cap { tokens: Some(9_999), ..usd(1000) }, both(spent)).ask(key(0), &unpriced)
    };
    assert_eq!([ask(999), ask(1000)], [Decision::Grant(4), Decision::Deny(Scope::Run)]);
}

#[test]
fn a_lowered_limit_is_the_highest_that_fits() {
    let bound = CostBound { output_floor: 0, ..bound(200, 400) };
    for room in 200..600 {
        assert_eq!(budget(usd(room.into())).ask(key(0), &bound), Decision::Grant(room - 200));
    }
}

#[test]
fn a_budget_is_low_once_it_cannot_pay_for_three_more_requests() {
    let budget = budget(usd(1000));
    assert_eq!(
        [100, 101].map(|least| budget.is_low(key(0), both(least), both(300))),
        [false, true]
    );
}

#[test]
fn an_item_is_assured_if_its_budget_is_set_aside_in_each_unit_that_the_run_limits() {
    let (open, tokens) = (Cap::default(), Cap { usd: None, tokens: Some(10) });
    for (run, own, is_set_aside, is_assured) in [
        (open, open, false, true),
        (usd(100), usd(10), true, true),
        (usd(100), usd(10), false, false),
        (usd(100), tokens, true, false),
        (tokens, usd(10), true, false),
    ] {
        let mut budget = budget(run);
        match is_set_aside {
            true => budget.set_aside(key(0), own),
            false => budget.open(key(0), own, Amount::default()),
        }
        assert_eq!(budget.is_assured(key(0)), is_assured, "{run:?} {own:?} {is_set_aside}");
        assert_eq!([Scope::Run, Scope::Item].map(|it| budget.cap_of(it, key(0))), [run, own]);
    }
}

#[test]
fn an_exempt_charge_counts_against_the_run_alone() {
    let mut budget = Budget::new(usd(1000), both(600));
    budget.open(key(0), usd(600), both(600));
    budget.exempt(key(0), both(600));
    assert_eq!(budget.ask(key(0), &bound(200, 400)), Decision::Grant(200));
}

#[derive(Clone, Debug)]
enum Step {
    Ask {
        item: usize,
        input: u64,
        output: u32,
    },
    /// The provider bills `percent` of the worst case, and says so or not.
    Settle {
        pick: usize,
        percent: u64,
        reports: bool,
    },
    Crash,
}

fn step() -> impl Strategy<Value = Step> {
    prop_oneof![
        8 => (0..4usize, 1..400u64, 4..400u32)
            .prop_map(|(item, input, output)| Step::Ask { item, input, output }),
        6 => (any::<usize>(), 0..=100u64, any::<bool>())
            .prop_map(|(pick, percent, reports)| Step::Settle { pick, percent, reports }),
        1 => Just(Step::Crash),
    ]
}

fn cap(most: u64) -> impl Strategy<Value = Cap> {
    let limit = || proptest::option::of(0..most);
    (limit(), limit()).prop_map(|(usd, tokens)| Cap { usd: usd.map(Ticks::new), tokens })
}

/// Every rate is one tick a token, so one number is the bill in both measures.
fn is_within(bill: u64, cap: Cap) -> bool {
    Amount { usd: Ticks::new(bill), tokens: bill }.fits(Amount::of_cap(cap, u64::MAX))
}

proptest! {
    #![proptest_config(seeded(1000))]

    #[test]
    fn no_order_of_events_passes_a_cap(
        run_cap in cap(6000),
        item_caps in proptest::array::uniform4(cap(3000)),
        steps in proptest::collection::vec(step(), 0..120),
    ) {
        let resume = |recorded: &[Amount; 4]| {
            let mut budget = Budget::new(run_cap, recorded.iter().copied().sum());
            budget.set_aside(key(0), item_caps[0]);
            (0..4).for_each(|item| budget.open(key(item), item_caps[item], recorded[item]));
            budget
        };
        let mut recorded = [Amount::default(); 4];
        let mut budget = resume(&recorded);
        // The most that the provider may have billed each item, requests in flight included.
        let mut bills = [0; 4];
        let mut in_flight = Vec::new();
        for (id, step) in (0..).map(RequestId).zip(steps) {
            match step {
                Step::Ask { item, input, output } => {
                    let bound = bound(input, output);
                    match budget.ask(key(item), &bound) {
                        Decision::Grant(limit) => {
                            prop_assert!((bound.output_floor..=output).contains(&limit));
                            let held = Amount::worst_case(&bound, limit);
                            budget.hold(id, key(item), held);
                            bills[item] += held.tokens;
                            in_flight.push((id, item, held));
                        }
                        Decision::Wait(_) => prop_assert!(!in_flight.is_empty(), "waits for nothing"),
                        Decision::Deny(_) => {}
                    }
                }
                Step::Settle { .. } if in_flight.is_empty() => {}
                Step::Settle { pick, percent, reports } => {
                    let (id, item, held) = in_flight.swap_remove(pick % in_flight.len());
                    let billed = held.tokens * percent / 100;
                    let charge = if reports { reported(billed) } else { Charge::unknown() };
                    bills[item] -= if reports { held.tokens - billed } else { 0 };
                    recorded[item] += budget.settle(id, &charge);
                }
                Step::Crash => {
                    in_flight.drain(..).for_each(|(_, item, held)| recorded[item] += held);
                    budget = resume(&recorded);
                }
            }
            prop_assert!(is_within(bills.iter().sum(), run_cap));
            prop_assert!(bills.iter().zip(item_caps).all(|(bill, cap)| is_within(*bill, cap)));
        }
    }
}

const TURN: u64 = 100;

fn candidate(turns: u64) -> Candidate {
    let guess = Amount { usd: Ticks::new(turns * TURN), tokens: 0 };
    Candidate { guess, cap: Cap::default(), spent: Amount::default(), prompt_bytes: 10 }
}

/// Runs items of so many turns each, one turn at a time in rotation. Returns how many finish.
fn finished(turns: &[u64], cap: u64, concurrency: usize) -> usize {
    let (mut budget, mut admission) = (budget(usd(cap)), Admission::default());
    let mut queued: VecDeque<_> = turns.iter().copied().enumerate().collect();
    let (mut running, mut finished) = (VecDeque::new(), 0);
    let bound = bound(TURN, 4);
    loop {
        while let Some(&(index, turns)) = queued.front().filter(|_| running.len() < concurrency) {
            match admission.judge(key(index), &candidate(30), budget.unspent(key(index))) {
                Verdict::Wait => break,
                Verdict::Refuse => {}
                Verdict::Start => {
                    admission.start(key(index), candidate(30));
                    running.push_back((key(index), turns));
                }
            }
            queued.pop_front();
        }
        let Some((item, turns)) = running.pop_front() else { return finished };
        let Decision::Grant(limit) = budget.ask(item, &bound) else {
            admission.deny(item, budget.unspent(item));
            admission.abandon(item);
            continue;
        };
        let held = Amount::worst_case(&bound, limit);
        budget.hold(RequestId(0), item, held);
        admission.spend(item, budget.settle(RequestId(0), &reported(TURN)), held);
        if turns == 1 {
            admission.finish(item);
            finished += 1;
        } else {
            running.push_back((item, turns - 1));
        }
    }
}

proptest! {
    #![proptest_config(seeded(40))]

    #[test]
    fn a_budget_for_100_of_300_uneven_items_finishes_at_least_95(
        turns in proptest::collection::vec(prop_oneof![4 => 1..10u64, 1 => 10..60u64], 300),
    ) {
        let cap = turns[..100].iter().sum::<u64>() * TURN;
        let finished = finished(&turns, cap, 64);
        prop_assert!(finished >= 95, "{finished} finished");
    }
}

#[test]
fn a_roomy_budget_starts_everything_at_once() {
    let (budget, mut admission) = (budget(usd(100 * 30 * TURN)), Admission::default());
    for item in (0..64).map(key) {
        assert_eq!(admission.judge(item, &candidate(30), budget.unspent(item)), Verdict::Start);
        admission.start(item, candidate(30));
    }
}

#[test]
fn a_denied_first_request_speaks_only_for_prompts_that_are_as_long() {
    let (left, mut admission) = (Amount::default(), Admission::default());
    admission.start(key(0), candidate(1));
    admission.deny(key(0), left);
    admission.abandon(key(0));
    assert_eq!(admission.judge(key(1), &candidate(1), left), Verdict::Refuse);
    let shorter = Candidate { prompt_bytes: 9, ..candidate(1) };
    assert_eq!(admission.judge(key(1), &shorter, left), Verdict::Start);
}
