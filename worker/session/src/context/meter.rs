//! The one token meter: the provider's last exact count, plus what has been added since.
//!
//! It measures whole wire requests, so tool schemas and framing count too. It gives an estimate,
//! which manages the window, and an upper bound, which reserves money.

use orch_protocol::transcript::{Count, Size};
use orch_providers::Prepared;
use orch_providers::tokens::{BYTES_PER_TOKEN, REQUEST_FRAMING, TokenEstimate};

/// About what providers count for an image that they have scaled down.
const TOKENS_PER_IMAGE: u64 = 1_600;

/// The same for a few added messages, and for cache markers that have moved.
const GROWTH_FRAMING: u64 = 256;

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Meter {
    last: Option<Count>,
    /// The request that `last` counted is still a prefix of the conversation.
    has_only_grown: bool,
    /// Tokens of reasoning sent back with the history, which its size in bytes does not show.
    hidden: u64,
}

pub(crate) fn request_size(prepared: &Prepared) -> Size {
    Size {
        bytes: prepared.bytes(),
        images: prepared.images(),
        image_tokens: prepared.image_tokens(),
    }
}

fn likely_image_tokens(size: Size) -> u64 {
    size.images.saturating_mul(TOKENS_PER_IMAGE)
}

impl Meter {
    /// A reply has arrived. `hidden` is all the reasoning that the view now sends back.
    pub(crate) fn counted(&mut self, count: Option<Count>, hidden: u64) {
        *self = Self { last: count.or(self.last), has_only_grown: count.is_some(), hidden };
    }

    /// Earlier messages have changed, so the last count no longer covers a prefix of the request.
    pub(crate) fn rewritten(self, hidden: u64) -> Self {
        Self { has_only_grown: false, hidden, ..self }
    }

    /// Whether `size` is above that of the last request that the provider counted, if there is one.
    pub(crate) fn has_grown_to(&self, size: Size) -> bool {
        self.last.is_none_or(|last| size.bytes > last.size.bytes)
    }

    pub(crate) fn read(&self, size: Size) -> TokenEstimate {
        let Size { bytes, image_tokens, .. } = size;
        let likely = likely_image_tokens(size);
        let whole = total([bytes, image_tokens, self.hidden, REQUEST_FRAMING]);
        match self.last {
            Some(last) if self.has_only_grown && bytes >= last.size.bytes => {
                let added = bytes - last.size.bytes;
                let new_likely = likely.saturating_sub(likely_image_tokens(last.size));
                let new_most = image_tokens.saturating_sub(last.size.image_tokens);
                let reasoning = last.reasoning.min(self.hidden);
                TokenEstimate {
                    estimate: total([
                        last.prompt,
                        new_likely,
                        reasoning,
                        added.div_ceil(BYTES_PER_TOKEN),
                    ]),
                    bound: total([last.prompt, new_most, last.output, added, GROWTH_FRAMING]),
                    hidden: self.hidden,
                }
            }
            _ => TokenEstimate {
                estimate: total([self.tokens_in(bytes), likely]),
                bound: whole,
                hidden: self.hidden,
            },
        }
    }

    /// The likely bytes of this conversation that make `tokens`.
    pub(crate) fn bytes_in(&self, tokens: u64) -> usize {
        const SAMPLE: u64 = 1 << 20;
        usize::try_from(tokens.saturating_mul(SAMPLE) / self.tokens_in(SAMPLE))
            .unwrap_or(usize::MAX)
    }

    /// The likely tokens in `bytes` of this conversation, at the density last seen in it.
    fn tokens_in(&self, bytes: u64) -> u64 {
        let Some(Count { size, prompt, .. }) = self.last else {
            return bytes.div_ceil(BYTES_PER_TOKEN);
        };
        let text_tokens = prompt.saturating_sub(likely_image_tokens(size));
        // Signatures are bytes without tokens, and a rewrite removes them: hence the lower limit.
        bytes.saturating_mul(text_tokens).div_ceil(size.bytes.max(1)).clamp(bytes / 4, bytes)
    }
}

fn total<const N: usize>(parts: [u64; N]) -> u64 {
    parts.into_iter().fold(0, u64::saturating_add)
}
