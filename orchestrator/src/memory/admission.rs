//! The checks that a note proposed by a model must pass before it is written.

use std::collections::HashSet;

use orch_base::secrets::Masker;
use orch_base::text::one_line;
use orch_session::memory_model::Written;

use super::index::words;
use super::note;

pub(super) const LONGEST_CHARS: usize = 400;
const SHORTEST_CHARS: usize = 15;

/// Two notes are duplicates if they share this percentage of their words.
const SAME_WORDS: usize = 85;

#[derive(Debug, Default, PartialEq, Eq)]
pub(super) struct Admitted {
    pub notes: Vec<String>,
    /// How many were refused for their size or form, or for being too many.
    pub unfit: usize,
    pub secrets: usize,
}

/// The list items of a reply, without the last if the reply was truncated.
pub(super) fn proposals(reply: &Written) -> Vec<String> {
    let is_item =
        |note: &note::Note| note::without_bullet(&reply.text[note.bytes.clone()]).is_some();
    let mut items: Vec<_> = note::parse(&reply.text).into_iter().filter(is_item).collect();
    if !reply.is_whole {
        items.pop();
    }
    items.into_iter().map(|item| item.text).collect()
}

pub(super) fn admit<'a>(
    proposed: &[String],
    known: impl IntoIterator<Item = &'a str>,
    most: usize,
    masker: &Masker,
) -> Admitted {
    let mut known: Vec<HashSet<_>> = known.into_iter().map(|text| words(text).collect()).collect();
    let mut admitted = Admitted::default();
    for proposal in proposed {
        let text = one_line(&proposal.replace(char::is_control, " "));
        let its_words = words(&text).collect();
        if masker.holds_secret(proposal) || masker.holds_secret(&text) || Masker::holds_mask(&text)
        {
            admitted.secrets += 1;
        } else if known.iter().any(|other| are_alike(&its_words, other)) {
            // Already known, so nothing is lost.
        } else if !is_fit(&text) || admitted.notes.len() == most {
            admitted.unfit += 1;
        } else {
            known.push(its_words);
            admitted.notes.push(text);
        }
    }
    admitted
}

/// An HTML comment could hide text from readers, or imitate orch's own marker.
fn is_fit(text: &str) -> bool {
    (SHORTEST_CHARS..=LONGEST_CHARS).contains(&text.chars().count()) && !text.contains("<!--")
}

fn are_alike(one: &HashSet<String>, other: &HashSet<String>) -> bool {
    one.intersection(other).count() * 100 >= one.union(other).count() * SAME_WORDS
}
