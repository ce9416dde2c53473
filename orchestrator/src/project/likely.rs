//! Guesses what a session will cost, before any has run.

use std::iter::Sum;

use orch_agents::model::Model;
use orch_agents::money::Ticks;
use orch_agents::usage::Tokens;
use serde::Serialize;

/// The system prompt and the tools.
const FIXED_TOKENS: u64 = 2_500;
const BYTES_PER_TOKEN: u64 = 4;

const SHORT: Shape = Shape { turns: 2, read_per_turn: 2_000, output_per_turn: 300 };
const LONG: Shape = Shape { turns: 12, read_per_turn: 5_000, output_per_turn: 1_200 };

struct Shape {
    turns: u64,
    read_per_turn: u64,
    output_per_turn: u64,
}

#[derive(Clone, Copy, Debug, Default, Serialize)]
pub(crate) struct Likely {
    pub(crate) low: Ticks,
    pub(crate) high: Ticks,
}

impl Likely {
    /// From a short session to a long one. `None` if the model has no price.
    pub(super) fn of_session(model: &Model, prompt_bytes: usize, max_turns: u32) -> Option<Self> {
        let first = FIXED_TOKENS + prompt_bytes as u64 / BYTES_PER_TOKEN;
        let cost = |Shape { turns, read_per_turn, output_per_turn }| {
            let (turns, growth) = (turns.min(max_turns.into()), read_per_turn + output_per_turn);
            // Each turn reads the one before it from the provider's prompt cache.
            model.estimate(&Tokens {
                input: first + turns.saturating_sub(1) * growth,
                cache_read: (1..turns).map(|turn| first + (turn - 1) * growth).sum(),
                output: turns * output_per_turn,
                ..Tokens::default()
            })
        };
        Some(Self { low: cost(SHORT)?, high: cost(LONG)? })
    }

    /// For work that its `if` may skip.
    pub(super) fn or_nothing(self) -> Self {
        Self { low: Ticks::ZERO, ..self }
    }

    pub(super) fn within(self, cap: Option<Ticks>) -> Self {
        cap.map_or(self, |cap| Self { low: self.low.min(cap), high: self.high.min(cap) })
    }
}

impl Sum for Likely {
    fn sum<I: Iterator<Item = Self>>(all: I) -> Self {
        all.fold(Self::default(), |sum, it| Self {
            low: sum.low + it.low,
            high: sum.high + it.high,
        })
    }
}
