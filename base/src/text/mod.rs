//! Decoding, shortening and counting in text.

mod encoding;
mod shorten;
#[cfg(test)]
mod tests;

pub use self::encoding::{Decoded, Decoder, Encoding, LineDecoder, decode, is_binary};
pub use self::shorten::{abridge, clip, ends};

pub fn plural(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// Its words, with single spaces between them.
pub fn one_line(text: &str) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}
