//! Notes in Markdown: each list item or paragraph is one.
//!
//! Orch ends its own notes with a *seal*: a comment that holds a hash of the text. After any edit
//! the hash no longer matches, and the note counts as written by a person.

use std::ops::Range;

use orch_base::text::one_line;

const SEAL_START: &str = "<!-- orch ";
const COMMENT_END: &str = "-->";

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Note {
    pub text: String,
    /// The nearest heading above it.
    pub heading: String,
    /// Whether orch wrote it and nobody has edited it.
    pub is_sealed: bool,
    /// Its whole lines in the file.
    pub bytes: Range<usize>,
}

/// Independent of how the text is wrapped and which file it is in.
pub(super) fn id_of(text: &str) -> String {
    blake3::hash(one_line(text).as_bytes()).to_hex()[..10].to_owned()
}

pub(super) fn sealed_line(text: &str) -> String {
    format!("- {text} {SEAL_START}{} {COMMENT_END}\n", id_of(text))
}

pub(super) fn without_bullet(line: &str) -> Option<&str> {
    ["- ", "* ", "+ "].iter().find_map(|bullet| line.strip_prefix(bullet))
}

pub(super) fn parse(markdown: &str) -> Vec<Note> {
    let mut blocks: Vec<(Range<usize>, &str)> = Vec::new();
    let (mut heading, mut at, mut is_open, mut is_fenced) = ("", 0, false, false);
    for line in markdown.split_inclusive('\n') {
        let bytes = at..at + line.len();
        at = bytes.end;
        let title = line.trim_start_matches('#');
        if is_fenced {
            // Inside a code block, no line starts a new note.
        } else if line.trim().is_empty() {
            is_open = false;
            continue;
        } else if title.len() < line.len() && title.starts_with(' ') {
            (heading, is_open) = (title.trim(), false);
            continue;
        } else if without_bullet(line).is_some() {
            is_open = false;
        }
        match blocks.last_mut().filter(|_| is_open) {
            Some((block, _)) => block.end = bytes.end,
            None => blocks.push((bytes, heading)),
        }
        is_open = true;
        is_fenced ^= line.trim_start().starts_with("```");
    }
    blocks.into_iter().filter_map(|(bytes, heading)| read(markdown, bytes, heading)).collect()
}

fn read(markdown: &str, bytes: Range<usize>, heading: &str) -> Option<Note> {
    let block = &markdown[bytes.clone()];
    let block = without_bullet(block).unwrap_or(block).trim();
    let text = without_comments(block).trim().to_owned();
    let seal = format!("{SEAL_START}{} {COMMENT_END}", id_of(&text));
    let is_sealed = block.strip_suffix(&seal).is_some_and(|rest| rest.trim() == text);
    (!text.is_empty()).then(|| Note { text, heading: heading.to_owned(), is_sealed, bytes })
}

fn without_comments(mut text: &str) -> String {
    let mut kept = String::new();
    while let Some((before, rest)) = text.split_once("<!--")
        && let Some((_, after)) = rest.split_once(COMMENT_END)
    {
        kept.push_str(before);
        text = after;
    }
    kept + text
}
