//! Groups a run's failures by what caused them.

use indexmap::IndexMap;
use orch_agents::failure::{Failure, FailureKind};

use crate::state::{Item, RunState};
use crate::status::Status;

/// How many lines of a command's error tell one cause from another: the command, and its complaint.
const TELLING_LINES: usize = 2;

pub struct Cause<'a> {
    /// The failure of the first item.
    pub example: &'a Failure,
    pub items: Vec<&'a Item>,
}

/// Of the items that fail the run, with the most common cause first.
pub fn causes(state: &RunState) -> Vec<Cause<'_>> {
    let mut all = IndexMap::<_, Cause<'_>>::new();
    for item in state.ordered_items() {
        let counts = item.status == Status::Failed && !item.is_excused && item.parent.is_none();
        let Some(example) = item.error.as_ref().filter(|_| counts) else { continue };
        let telling = match example.kind {
            // These go on with a model's own words, or with its choice of files.
            FailureKind::Blocked | FailureKind::InvalidOutput | FailureKind::Stuck => String::new(),
            FailureKind::OutOfScope => example.message.chars().take(16).collect(),
            _ => example.message.lines().take(TELLING_LINES).collect(),
        };
        let key = (&item.task, signature(item, example.kind, &telling));
        all.entry(key).or_insert(Cause { example, items: Vec::new() }).items.push(item);
    }
    all.sort_by(|_, a, _, b| b.items.len().cmp(&a.items.len()));
    all.into_values().collect()
}

/// Equal for failures that differ only in the item's name, numbers and spacing.
pub(crate) fn signature(item: &Item, kind: FailureKind, message: &str) -> String {
    let key = item.id.split_once('[').and_then(|(_, rest)| rest.strip_suffix(']'));
    let names = item.paths().into_iter().chain(key.map(str::to_owned));
    let text = names.fold(message.to_owned(), |text, name| without_name(&text, &name));
    let text = text.replace(|c: char| c.is_ascii_digit() || c.is_whitespace(), "");
    format!("{kind:?} {text}")
}

/// Removes `name` from `text`, except where it is part of a longer word.
fn without_name(text: &str, name: &str) -> String {
    let is_letter = |c: Option<char>| c.is_some_and(char::is_alphabetic);
    let mut parts = text.split(name);
    let first = parts.next().unwrap_or_default().to_owned();
    parts.fold(first, |kept, part| {
        let is_in_word = is_letter(kept.chars().next_back()) || is_letter(part.chars().next());
        kept + if is_in_word { name } else { "" } + part
    })
}
