//! How many tokens a request may have, before its provider has counted them.

use orch_agents::model::Model;

/// For text that no provider has counted yet. Prose runs nearer 4, so this errs on the large side.
pub const BYTES_PER_TOKEN: u64 = 3;

/// What a provider may add to a request unseen: its tool-use preamble and chat template.
pub const REQUEST_FRAMING: u64 = 1_024;

/// The size of a prompt in tokens.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TokenEstimate {
    /// The likely count, used to manage the context window.
    pub estimate: u64,
    /// The highest possible count, used to reserve money.
    pub bound: u64,
    /// The most that the request's size does not show, such as reasoning that is sent back.
    pub hidden: u64,
}

/// Providers scale an image down to a size of their own, so its tokens have a limit.
pub(crate) fn tokens_per_image(model: &Model) -> u64 {
    let name = model.id.name();
    if name.contains("gpt-4o-mini") {
        50_000
    } else if name.contains("claude") {
        5_000
    } else {
        16_384
    }
}
