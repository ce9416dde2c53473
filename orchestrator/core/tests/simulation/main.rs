//! A deterministic simulation of the coordinator and the queue's protocol. See `docs/simulation.md`.
//!
//! A seed makes a [`workflow`], and the [`user`] runs, resumes and revises it. Each invocation is an
//! [`event_loop`] around the real coordinator, in a [`world`] whose disk, git, provider, network and
//! workers are models that fail. The [`invariants`] watch.
//!
//! `ORCH_TEST_SEEDS` is a count (`10000`) or a range (`17..18`).

#![cfg(test)]
#![expect(clippy::disallowed_methods, reason = "for the seeds, and for the origin of the clock")]
#![expect(clippy::large_enum_variant, reason = "these values are few and short-lived")]

mod choices;
mod coverage;
mod event_loop;
mod git;
mod invariants;
mod provider;
mod shrink;
mod store;
mod user;
mod worker;
mod workflow;
mod world;

use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Mutex;

use self::choices::Choices;
use self::coverage::Coverage;
use self::invariants::Violation;
use self::world::World;

const DEFAULT_SEEDS: u64 = 300;
/// So many seeds must reach every rare state.
const THOROUGH: usize = 10_000;

fn seeds() -> Range<u64> {
    let Ok(text) = std::env::var("ORCH_TEST_SEEDS") else { return 0..DEFAULT_SEEDS };
    let (first, end) = text.split_once("..").unwrap_or(("0", &text));
    let number = |it: &str| it.parse().expect("ORCH_TEST_SEEDS is a count or a range");
    number(first)..number(end)
}

fn simulate(mut world: World) -> (World, Option<Violation>) {
    let ended = catch_unwind(AssertUnwindSafe(|| user::act(&mut world)));
    (world, ended.err().map(Violation::from_panic))
}

/// Shrinks a failing seed, and tells what then happens.
fn explain(seed: u64) -> String {
    let (world, violation) = simulate(World::new(Choices::of_seed(seed)));
    let invariant = violation.expect("a seed must fail each time or never").invariant;
    let shrunk = shrink::shrink(world.choices.into_made(), |tapes| {
        let (world, violation) = simulate(World::new(Choices::replaying(tapes)));
        violation.filter(|it| it.invariant == invariant).map(|_| world.choices.into_made())
    });
    let (world, violation) = simulate(World::new(Choices::replaying(shrunk)).with_trace());
    let (trace, violation) = (world.into_trace().join("\n"), violation.unwrap());
    format!("{trace}\n\nSeed {seed}: {violation}\nORCH_TEST_SEEDS={seed}..{} repeats it.", seed + 1)
}

#[test]
fn the_invariants_hold_in_every_simulation() {
    let waiting = Mutex::new(seeds());
    let (coverage, failed) = (Mutex::new(Coverage::default()), Mutex::new(Vec::new()));
    let next = || waiting.lock().unwrap().next().filter(|_| failed.lock().unwrap().is_empty());
    std::thread::scope(|scope| {
        for _ in 0..std::thread::available_parallelism().unwrap().get() {
            scope.spawn(|| {
                while let Some(seed) = next() {
                    let (world, violation) = simulate(World::new(Choices::of_seed(seed)));
                    coverage.lock().unwrap().add(&world.coverage);
                    failed.lock().unwrap().extend(violation.map(|_| seed));
                }
            });
        }
    });
    if let Some(seed) = failed.into_inner().unwrap().into_iter().min() {
        panic!("{}", explain(seed));
    }
    let coverage = coverage.into_inner().unwrap();
    println!("{coverage}");
    if seeds().count() >= THOROUGH {
        assert_eq!(coverage.unreached(), [""; 0], "no seed reached these states");
    }
}

/// Beyond the seeds that CI runs. A change to the choices gives a seed another meaning.
#[test]
fn seeds_that_found_faults_pass_the_simulation() {
    for seed in [12_965, 35_387, 173_238, 210_129] {
        assert!(simulate(World::new(Choices::of_seed(seed))).1.is_none(), "{}", explain(seed));
    }
}

#[test]
fn a_simulation_repeats_exactly_from_its_seed_and_from_its_choices() {
    let run = |choices| simulate(World::new(choices).with_trace()).0;
    for seed in seeds().take(30) {
        let replayed = run(Choices::replaying(run(Choices::of_seed(seed)).choices.into_made()));
        assert_eq!(run(Choices::of_seed(seed)).into_trace(), replayed.into_trace(), "seed {seed}");
    }
}
