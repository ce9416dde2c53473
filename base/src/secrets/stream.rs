//! Masks text that arrives in pieces, wherever the pieces are cut.

use super::shapes::KeyState;
use super::{Masker, replace};

/// No token or private key on a single line is longer than this.
const LONGEST_SHAPE: usize = 16 * 1024;

/// A preview shows so many bytes that may begin a secret, since prompts end in ordinary words.
const HARMLESS_OF_VALUE: usize = 3;
/// The same for a well-known token, whose first bytes are its public prefix.
const HARMLESS_OF_TOKEN: usize = 12;

/// Holds back the unfinished line, or the end of it if it is huge, since a secret may start there.
pub struct MaskStream {
    masker: Masker,
    held: String,
    key: KeyState,
    /// The length of the longest secret.
    reach: usize,
}

impl MaskStream {
    pub fn new(masker: Masker) -> Self {
        let reach = masker.forms().iter().map(String::len).fold(LONGEST_SHAPE, usize::max);
        Self { masker, held: String::new(), key: KeyState::default(), reach }
    }

    /// Takes the next piece and returns the text that is now safe to show.
    pub fn push(&mut self, piece: &str) -> String {
        self.held.push_str(piece);
        let mut safe = self.release(self.held.rfind('\n').map_or(0, |newline| newline + 1));
        if self.held.len() > 3 * self.reach {
            safe.push_str(&self.release(self.cut_in_huge_line()));
        }
        safe
    }

    pub fn finish(&mut self) -> String {
        self.release(self.held.len())
    }

    /// What can be shown of an `unfinished` line that follows the text so far: all but an ending
    /// that could be the start of a secret.
    pub fn preview(&self, unfinished: &str) -> String {
        if self.key != KeyState::Outside || !self.held.is_empty() {
            return String::new();
        }
        let masked = self.masker.mask(unfinished);
        let starts_value =
            |at: &usize| self.masker.forms().iter().any(|form| form.starts_with(&masked[*at..]));
        let starts = masked.char_indices().map(|(at, _)| at);
        let value =
            starts.take_while(|at| masked.len() - at > HARMLESS_OF_VALUE).find(starts_value);
        let in_token = |c: char| c.is_ascii_alphanumeric() || "_-+/".contains(c);
        let token = Some(masked.trim_end_matches(in_token).len());
        let token = token.filter(|at| masked.len() - at > HARMLESS_OF_TOKEN);
        masked[..value.into_iter().chain(token).min().unwrap_or(masked.len())].to_owned()
    }

    fn release(&mut self, length: usize) -> String {
        let text = &self.held[..length];
        let masked = replace(text, &self.masker.find(text, &mut self.key)).into_owned();
        self.held.drain(..length);
        masked
    }

    /// An offset that splits no secret, including one that has only partly arrived.
    fn cut_in_huge_line(&self) -> usize {
        let cut = self.held.floor_char_boundary(self.held.len() - self.reach);
        let secrets = self.masker.find(&self.held, &mut self.key.clone());
        match secrets.into_iter().find(|secret| secret.contains(&cut)) {
            Some(endless) if endless.start == 0 => endless.end,
            Some(secret) => secret.start,
            None => cut,
        }
    }
}
