//! The one place where bytes become text, and text becomes bytes again.
//!
//! `encoding_rs` decodes, in the encoding that a byte order mark or `chardetng` names. That
//! detector has no answer for UTF-16 without a mark, and rules UTF-8 out at the first bad byte, so
//! those two are recognized here.

use std::borrow::Cow;
use std::fmt;

use chardetng::{EncodingDetector, Iso2022JpDetection, Utf8Detection};
use encoding_rs::{UTF_8, UTF_16BE, UTF_16LE};

/// As in git, only this many leading bytes are checked for binary content.
const SNIFFED_BYTES: usize = 8_000;
/// The detector is slow, and its guess settles well before this many bytes.
const DETECTED_BYTES: usize = 16 << 10;
/// A stream's encoding is guessed anew with each line, until they add up to this.
const STREAM_SAMPLE_BYTES: usize = 2 << 10;
const MAX_STRAY_CONTROLS: usize = 16;

pub struct Decoded<'a> {
    /// Without its byte order mark.
    pub text: Cow<'a, str>,
    pub encoding: Encoding,
    /// Whether invalid bytes were replaced by U+FFFD.
    pub is_lossy: bool,
}

/// Reads `bytes` in the encoding that they appear to have.
pub fn decode(bytes: &[u8]) -> Decoded<'_> {
    Encoding::detect(bytes).decode(bytes)
}

/// Whether a file that starts with `bytes` is binary. Like git it looks for a NUL, but UTF-16 and
/// source code with a few control characters count as text.
pub fn is_binary(bytes: &[u8]) -> bool {
    let Some(start) = start_with_nul(bytes) else { return false };
    let text = Encoding::evident(start).unwrap_or(Encoding::UTF_8).decode(start).text;
    let controls = text.bytes().filter(|byte| matches!(byte, 0..=8 | 14..=26 | 28..=31)).count();
    controls > MAX_STRAY_CONTROLS.min(text.chars().count() / 8)
}

/// How a text is stored: a character encoding, with or without a byte order mark.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Encoding {
    codec: &'static encoding_rs::Encoding,
    bom_bytes: usize,
}

impl Encoding {
    /// Without a byte order mark.
    pub const UTF_8: Self = Self { codec: &encoding_rs::UTF_8_INIT, bom_bytes: 0 };

    pub fn detect(bytes: &[u8]) -> Self {
        Self::evident(bytes).unwrap_or_else(|| Self {
            codec: if is_mostly_utf8(bytes) { UTF_8 } else { guess(bytes) },
            bom_bytes: 0,
        })
    }

    /// The encoding that a byte order mark at the start of `bytes` names.
    pub fn from_bom(bytes: &[u8]) -> Option<Self> {
        encoding_rs::Encoding::for_bom(bytes).map(|(codec, bom_bytes)| Self { codec, bom_bytes })
    }

    /// The encoding that the web knows by `label`, as in a `charset`.
    pub fn named(label: &str) -> Option<Self> {
        encoding_rs::Encoding::for_label(label.as_bytes()).map(|codec| Self { codec, bom_bytes: 0 })
    }

    /// Detects a byte order mark, or the NUL that UTF-16 puts beside each ASCII character.
    fn evident(bytes: &[u8]) -> Option<Self> {
        Self::from_bom(bytes).or_else(|| {
            let pairs = start_with_nul(bytes)?.as_chunks::<2>().0;
            let is_mostly_nul = |side: usize| {
                pairs.iter().filter(|pair| pair[side] == 0).count() > (pairs.len() / 2).max(1)
            };
            let (codec, _) = [(UTF_16LE, 1), (UTF_16BE, 0)]
                .into_iter()
                .find(|(_, side)| is_mostly_nul(*side))?;
            Some(Self { codec, bom_bytes: 0 })
        })
    }

    pub fn is_utf8(self) -> bool {
        self.codec == UTF_8
    }

    /// Whether it is a legacy encoding, which only statistics can tell from the others.
    pub fn is_guess(self) -> bool {
        ![UTF_8, UTF_16LE, UTF_16BE].contains(&self.codec)
    }

    /// The name to show with decoded text, such as `GBK (a guess)`. `None` for UTF-8.
    pub fn label(self) -> Option<String> {
        let doubt = if self.is_guess() { " (a guess)" } else { "" };
        (!self.is_utf8()).then(|| format!("{self}{doubt}"))
    }

    pub fn decode(self, bytes: &[u8]) -> Decoded<'_> {
        let (text, is_lossy) = self.codec.decode_with_bom_removal(bytes);
        Decoded { text, encoding: self, is_lossy }
    }

    /// For bytes that arrive in pieces, which may end inside a character.
    pub fn decoder(self) -> Decoder {
        Decoder(self.codec.new_decoder_with_bom_removal())
    }

    /// Fails with the first character that would not be read back as itself.
    pub fn encode(self, text: &str) -> Result<Vec<u8>, char> {
        let marked = [if self.bom_bytes > 0 { "\u{feff}" } else { "" }, text].concat();
        // `encoding_rs` follows the web, where nothing is written as UTF-16.
        if self.codec == UTF_16LE {
            return Ok(marked.encode_utf16().flat_map(u16::to_le_bytes).collect());
        }
        if self.codec == UTF_16BE {
            return Ok(marked.encode_utf16().flat_map(u16::to_be_bytes).collect());
        }
        // The encoder replaces what it lacks: `→` by `&#8594;`, and in Shift JIS `¥` by `\`.
        let bytes = self.codec.encode(&marked).0;
        let read_back = self.codec.decode_without_bom_handling(&bytes).0;
        match marked.chars().zip(read_back.chars()).find(|(written, read)| written != read) {
            Some((lacking, _)) => Err(lacking),
            None => Ok(bytes.to_vec()),
        }
    }
}

impl fmt::Display for Encoding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.codec.name())
    }
}

pub struct Decoder(encoding_rs::Decoder);

impl Decoder {
    /// Decodes the next piece. Must not be called again after `is_last`.
    pub fn push(&mut self, bytes: &[u8], is_last: bool) -> String {
        // No byte grows to more than three, so with this capacity all of them are taken.
        let mut text = String::with_capacity(3 * bytes.len() + 16);
        let _ = self.0.decode_to_string(bytes, &mut text, is_last);
        text
    }
}

/// For a command's output, where lines of UTF-8 alternate with lines from a legacy file.
#[derive(Default)]
pub struct LineDecoder {
    /// The first legacy lines. One alone is often too short to tell its encoding.
    sample: Vec<u8>,
    guess: Option<Encoding>,
}

impl LineDecoder {
    pub fn decode<'a>(&mut self, line: &'a [u8]) -> Cow<'a, str> {
        if is_mostly_utf8(line) {
            return String::from_utf8_lossy(line);
        }
        if self.sample.len() < STREAM_SAMPLE_BYTES {
            self.sample.extend(line);
            self.guess = Some(Encoding { codec: guess(&self.sample), bom_bytes: 0 });
        }
        self.guess.unwrap_or(Encoding::UTF_8).decode(line).text
    }

    /// The encoding of the legacy lines, if there were any.
    pub fn guess(&self) -> Option<Encoding> {
        self.guess
    }
}

fn start_with_nul(bytes: &[u8]) -> Option<&[u8]> {
    Some(&bytes[..bytes.len().min(SNIFFED_BYTES)]).filter(|start| start.contains(&0))
}

/// Legacy text is valid multi-byte UTF-8 only by chance, so invalid sequences dominate it.
fn is_mostly_utf8(bytes: &[u8]) -> bool {
    str::from_utf8(bytes).is_ok() || {
        let (mut valid, mut invalid) = (0, 0);
        for chunk in bytes.utf8_chunks() {
            valid += chunk.valid().chars().filter(|c| !c.is_ascii()).count();
            invalid += usize::from(!chunk.invalid().is_empty());
        }
        valid >= invalid
    }
}

fn guess(bytes: &[u8]) -> &'static encoding_rs::Encoding {
    let lines = bytes.split_inclusive(|byte| *byte == b'\n').filter(|line| !line.is_ascii());
    // Of a long line, the ASCII at its start must not use up the sample.
    let telling = lines.flat_map(|line| {
        &line[encoding_rs::Encoding::ascii_valid_up_to(line).saturating_sub(16)..]
    });
    let sample: Vec<u8> = telling.copied().take(DETECTED_BYTES).collect();
    let mut detector = EncodingDetector::new(Iso2022JpDetection::Deny);
    detector.feed(&sample, sample.len() < DETECTED_BYTES);
    detector.guess(None, Utf8Detection::Deny)
}
