//! The only source of randomness. Every choice is recorded, and 0 is always the simplest.
//!
//! Each topic has its own tape, so that taking a fault away leaves the other choices in place.

use std::time::Duration;

use fastrand::Rng;

#[derive(Clone, Copy)]
pub(crate) enum Topic {
    Workflow,
    User,
    Crash,
    Disk,
    Signal,
    Git,
    Provider,
    Network,
    Machine,
    Agent,
    Usage,
    Delay,
}

const TOPICS: usize = Topic::Delay as usize + 1;

pub(crate) type Tapes = [Vec<u32>; TOPICS];

pub(crate) struct Choices {
    source: Source,
    made: Tapes,
    /// Once set, no fault happens.
    pub(crate) is_calm: bool,
}

enum Source {
    /// A seed turns some kinds of fault off and others up, as in swarm testing. With all of them
    /// at once, few runs would get far.
    Seed {
        rng: Rng,
        weights: [u32; TOPICS],
    },
    Replay(Box<Tapes>),
}

impl Choices {
    pub(crate) fn of_seed(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let weights = [(); TOPICS].map(|()| [0, 0, 1, 1, 4][rng.usize(..5)]);
        Self { source: Source::Seed { rng, weights }, made: Tapes::default(), is_calm: false }
    }

    /// Past the end of a tape, every choice is 0.
    pub(crate) fn replaying(tapes: Tapes) -> Self {
        Self { source: Source::Replay(tapes.into()), made: Tapes::default(), is_calm: false }
    }

    pub(crate) fn into_made(self) -> Tapes {
        self.made
    }

    pub(crate) fn below(&mut self, topic: Topic, end: u32) -> u32 {
        self.choose(topic, end, |rng, _| rng.u32(..end))
    }

    pub(crate) fn pick<T: Clone>(&mut self, topic: Topic, options: &[T]) -> T {
        options[self.below(topic, options.len() as u32) as usize].clone()
    }

    /// `None` only if there is no option.
    pub(crate) fn any<T>(&mut self, topic: Topic, all: impl IntoIterator<Item = T>) -> Option<T> {
        let all = Vec::from_iter(all);
        let index = self.below(topic, all.len().max(1) as u32);
        all.into_iter().nth(index as usize)
    }

    pub(crate) fn one_in(&mut self, topic: Topic, count: u32) -> bool {
        self.choose(topic, 2, |rng, _| (rng.u32(..count) == 0).into()) == 1
    }

    /// Like [`Self::one_in`], but scaled by the seed's weight for the topic.
    pub(crate) fn fault(&mut self, topic: Topic, count: u32) -> bool {
        !self.is_calm
            && self.choose(topic, 2, |rng, weight| (rng.u32(..count) < weight).into()) == 1
    }

    /// There are few values, so that events often coincide and reach one step together.
    pub(crate) fn delay(&mut self) -> Duration {
        Duration::from_millis(self.pick(Topic::Delay, &[10, 0, 10, 20, 100, 500]))
    }

    /// Sometimes longer than the grace periods and leases.
    pub(crate) fn delay_or_stall(&mut self, topic: Topic, one_in: u32) -> Duration {
        match self.fault(topic, one_in) {
            true => Duration::from_secs(self.pick(topic, &[3, 5, 8, 12, 30])),
            false => self.delay(),
        }
    }

    fn choose(&mut self, topic: Topic, end: u32, draw: impl FnOnce(&mut Rng, u32) -> u32) -> u32 {
        let made = &mut self.made[topic as usize];
        let choice = match &mut self.source {
            Source::Seed { rng, weights } => draw(rng, weights[topic as usize]),
            Source::Replay(tapes) => {
                tapes[topic as usize].get(made.len()).map_or(0, |it| (end - 1).min(*it))
            }
        };
        made.push(choice);
        choice
    }
}
