//! How a model's context window is divided.

use orch_agents::effort::Effort;
use orch_agents::model::Model;
use orch_providers::tokens::BYTES_PER_TOKEN;

/// Most replies are far shorter, and every token of the limit has to be reserved.
pub(crate) const USUAL_OUTPUT_LIMIT: u32 = 8_000;

/// Enough for a tool call or a short result.
pub(crate) const USEFUL_OUTPUT: u32 = 1_000;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Window {
    tokens: u64,
    max_output: u32,
}

impl Window {
    pub(crate) fn of(model: &Model) -> Self {
        Self::new(model.context_window.into(), model.max_output_tokens)
    }

    pub(crate) fn new(tokens: u64, max_output: u32) -> Self {
        Self { tokens, max_output }
    }

    pub(crate) fn tokens(self, percent: u8) -> u64 {
        self.tokens * u64::from(percent) / 100
    }

    /// How much text takes up `percent` of the window.
    pub(crate) fn bytes(self, percent: u8) -> usize {
        usize::try_from(self.tokens(percent) * BYTES_PER_TOKEN).unwrap_or(usize::MAX)
    }

    /// What all the tool results of one turn may add up to, in characters.
    pub(crate) fn turn_output(self) -> usize {
        self.bytes(15).clamp(2_000, 100_000)
    }

    /// The tokens left beside a prompt, less a margin for the error of its estimate.
    pub(crate) fn room_beside(self, prompt: u64) -> u32 {
        u32::try_from(self.tokens(98).saturating_sub(prompt)).unwrap_or(u32::MAX)
    }

    /// As much of `wanted` as the model and the window allow.
    pub(crate) fn output_limit(self, wanted: u32, prompt: u64) -> u32 {
        wanted.min(self.room_beside(prompt).max(USEFUL_OUTPUT / 4)).min(self.max_output)
    }

    /// The output limit for a summary that has to live in this window.
    pub(crate) fn summary_limit(self) -> u32 {
        u32::try_from(self.tokens(12)).unwrap_or(u32::MAX).clamp(USEFUL_OUTPUT, USUAL_OUTPUT_LIMIT)
    }
}

/// Thinking counts as output, so a higher effort starts with more room.
pub(crate) fn first_output_limit(effort: Option<Effort>) -> u32 {
    USUAL_OUTPUT_LIMIT
        * match effort {
            None | Some(Effort::Low) => 1,
            Some(Effort::Medium) => 2,
            Some(Effort::High) => 4,
            Some(Effort::Xhigh | Effort::Max) => 8,
        }
}
