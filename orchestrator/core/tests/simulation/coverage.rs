//! Counts the rare states that the seeds reach, to show that the invariants are tested in them.

use std::fmt;

macro_rules! states {
    ($($name:ident: $text:literal,)*) => {
        #[derive(Clone, Copy)]
        pub(crate) enum Rare { $($name,)* }
        const TEXTS: &[&str] = &[$($text,)*];
    };
}

states! {
    CrashBeforeWrite: "A crash before a write",
    CrashAfterWrite: "A crash after a write, before its effects",
    CrashAfterMove: "A crash after a branch has moved",
    DiskRecovered: "A full disk that recovers",
    ExitUnstored: "An exit that cannot be stored",
    GraceOver: "A signal that ends the run before its tasks",
    RunTimeout: "The run's timeout",
    Breaker: "Five equal failures stop a task",
    Outage: "A provider is paused",
    GaveUp: "A provider stops the run",
    FallenBack: "A request goes to a fallback",
    LimitLowered: "A grant with a lowered output limit",
    GrantUnsent: "A grant for a caller that has gone",
    RunCapReached: "The run's cap refuses a request",
    NightlyCapReached: "The nightly cap refuses a request",
    ItemCapReached: "An item's own budget refuses a request",
    Escalated: "A later model of a ladder is asked",
    ChildResumed: "A child goes on in a later invocation",
    ChildContinued: "A lead gives a child a further prompt",
    Resolved: "A resolver is paid",
    Rejected: "A merge rejects an item",
    Displaced: "A result goes to a fallback branch",
    Combined: "An item starts from several dependencies",
    Rechecked: "A revision checks earlier work without a model",
    HandedBack: "That check fails, and an agent goes on",
    RevisedTwice: "A revision of an unfinished revision",
    CarryConflict: "Earlier work conflicts with the new base",
    Landed: "An item has landed in the new base",
    NoteDelivered: "A note reaches an agent",
    CallRepeated: "A call arrives twice",
    CallLate: "A copy of a call arrives after its answer",
    WorkerLost: "A worker is lost",
    StaleCharge: "A lost worker returns with a charge",
    StaleGrant: "A grant arrives after its worker is lost",
    ChargeGivenUp: "A lost worker's request is charged in full",
}

pub(crate) struct Coverage {
    seeds: u64,
    pub(crate) invocations: u64,
    pub(crate) steps: u64,
    pub(crate) requests: u64,
    /// For each state, how many seeds reached it.
    reached: [u64; TEXTS.len()],
}

impl Default for Coverage {
    fn default() -> Self {
        Self { seeds: 0, invocations: 0, steps: 0, requests: 0, reached: [0; _] }
    }
}

impl Coverage {
    pub(crate) fn reach(&mut self, state: Rare) {
        self.reach_if(true, state);
    }

    pub(crate) fn reach_if(&mut self, is_reached: bool, state: Rare) {
        self.reached[state as usize] |= u64::from(is_reached);
    }

    pub(crate) fn add(&mut self, seed: &Self) {
        self.seeds += 1;
        self.invocations += seed.invocations;
        self.steps += seed.steps;
        self.requests += seed.requests;
        self.reached.iter_mut().zip(seed.reached).for_each(|(all, one)| *all += one);
    }

    pub(crate) fn unreached(&self) -> Vec<&str> {
        TEXTS.iter().zip(self.reached).filter(|(_, seeds)| *seeds == 0).map(|it| *it.0).collect()
    }
}

impl fmt::Display for Coverage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { seeds, invocations, steps, requests, reached } = self;
        writeln!(
            f,
            "{seeds} seeds, {invocations} invocations, {steps} steps, {requests} requests"
        )?;
        TEXTS.iter().zip(reached).try_for_each(|(text, seeds)| writeln!(f, "{seeds:>9}  {text}"))
    }
}
