//! `read_file`: a range of numbered lines, from a file of any size.

use std::path::{Path, PathBuf};

use orch_base::text::plural;
use serde::Deserialize;

use super::Answer;
use super::anchor::{Gutter, Lines};
use super::error::{ToolError, shown};
use super::files::{Bounds, Files};
use super::image;
use super::text::Head;

pub(super) const DEFAULT_LINES: usize = 2_000;
/// The most that is shown of a line, unless it is read alone with `limit` 1.
const LINE_BYTES: usize = 2_000;
/// What a line's number or anchor and the note on its cut can take.
const LINE_EXTRAS: usize = 60;

#[derive(Deserialize)]
pub(super) struct ReadFile {
    pub(super) path: String,
    offset: Option<usize>,
    limit: Option<usize>,
}

pub(super) fn read_file(
    files: &Files,
    args: ReadFile,
    bounds: &Bounds,
    gutter: Gutter,
) -> Result<Answer, ToolError> {
    let (location, kind) = files.readable(&args.path)?;
    let unreadable = |error| ToolError::io("read", &location.named, error);
    let head = Head::read(files.open(&location, kind)?).map_err(unreadable)?;
    if image::media_type(&head.bytes).is_some() {
        let (image, caption) = image::load(head, &location.named)?;
        return Ok(Answer { images: vec![image], ..Answer::about(location.real, caption) });
    }
    let Some(encoding) = head.encoding else {
        let path = shown(&location.named);
        return Err(ToolError::Failed(format!(
            "`{path}` is a binary file, so it cannot be shown."
        )));
    };

    // Counting the lines of a huge file would mean reading all of it.
    let counts_lines = head.rest.is_none();
    let document = gutter.document(&head, &files.masker);
    let anchors = document.as_ref().map(|document| Lines::new(document.view()));
    let mut page = Page::new(&args, bounds.room(), anchors);
    let mut text = head.into_text(encoding, &files.masker);
    let mut total = None;
    while total.is_none() && (counts_lines || !page.has_more) {
        bounds.check()?;
        match text.next_piece().map_err(unreadable)? {
            Some(piece) => page.push(&piece),
            None => total = Some(page.finish()),
        }
    }
    let text = page.render(&location.named, total, encoding.label())?;
    Ok(Answer::about(location.real, text))
}

/// The same for a text that is already in memory and masked.
pub(super) fn read_text(
    path: PathBuf,
    text: &str,
    args: &ReadFile,
    bounds: &Bounds,
) -> Result<Answer, ToolError> {
    let mut page = Page::new(args, bounds.room(), None);
    page.push(text);
    let total = page.finish();
    let text = page.render(&path, Some(total), None)?;
    Ok(Answer::about(path, text))
}

/// Collects the wanted lines as the text streams by, and counts the rest.
struct Page<'a> {
    anchors: Option<Lines<'a>>,
    first: usize,
    limit: usize,
    room: usize,
    width: usize,
    /// The line that is arriving: its number, what is kept of it, and how many bytes are not.
    number: usize,
    line: String,
    cut_bytes: usize,
    shown: Vec<String>,
    has_cut_line: bool,
    has_more: bool,
}

impl<'a> Page<'a> {
    fn new(args: &ReadFile, room: usize, anchors: Option<Lines<'a>>) -> Self {
        let limit = args.limit.filter(|limit| *limit > 0).unwrap_or(DEFAULT_LINES);
        let widest = room - LINE_EXTRAS;
        Self {
            anchors,
            first: args.offset.unwrap_or(1).max(1),
            limit,
            room,
            width: if limit == 1 { widest } else { widest.min(LINE_BYTES) },
            number: 1,
            line: String::new(),
            cut_bytes: 0,
            shown: Vec::new(),
            has_cut_line: false,
            has_more: false,
        }
    }

    fn push(&mut self, piece: &str) {
        for part in piece.split_inclusive('\n') {
            self.has_more |= self.shown.len() == self.limit;
            let ended = part.strip_suffix("\r\n").or_else(|| part.strip_suffix('\n'));
            let part = ended.unwrap_or(part);
            let keeps = self.wants_line() && self.cut_bytes == 0;
            let kept =
                if keeps { part.floor_char_boundary(self.width - self.line.len()) } else { 0 };
            self.line.push_str(&part[..kept]);
            self.cut_bytes += part.len() - kept;
            if ended.is_some() {
                self.end_line();
            }
        }
    }

    /// Returns the number of lines in the file.
    fn finish(&mut self) -> usize {
        if !self.line.is_empty() || self.cut_bytes > 0 {
            self.end_line();
        }
        self.number - 1
    }

    fn wants_line(&self) -> bool {
        self.number >= self.first && !self.has_more
    }

    fn end_line(&mut self) {
        if self.wants_line() {
            let mut line = match &self.anchors {
                Some(lines) => format!("{}\t{}", lines.anchor(self.number - 1), self.line),
                None => numbered(self.number, &self.line),
            };
            if self.cut_bytes > 0 {
                line += &format!("[… {} more bytes]", self.cut_bytes);
            }
            match self.room.checked_sub(line.chars().count() + 1) {
                Some(room) => {
                    self.room = room;
                    self.has_cut_line |= self.cut_bytes > 0;
                    self.shown.push(line);
                }
                None => self.has_more = true,
            }
        }
        self.number += 1;
        self.line.clear();
        self.cut_bytes = 0;
    }

    fn render(
        self,
        path: &Path,
        total: Option<usize>,
        encoding: Option<String>,
    ) -> Result<String, ToolError> {
        if let Some(total) = total.filter(|total| self.first > (*total).max(1)) {
            let (path, lines) = (shown(path), plural(total, "line"));
            return Err(ToolError::Failed(format!(
                "The offset is past the end: `{path}` has {lines}."
            )));
        }
        let (first, next) = (self.first, self.first + self.shown.len());
        let mut lines = self.shown;
        if lines.is_empty() {
            lines.push("[The file is empty.]".to_owned());
        }
        lines.extend(encoding.map(|label| format!("[Read as {label}.]")));
        if self.has_cut_line && self.limit > 1 {
            lines.push("[For more of a cut line, read it with limit 1.]".to_owned());
        }
        if self.has_more {
            let total = total.map_or("a very large file".to_owned(), |total| total.to_string());
            let last = next - 1;
            lines.push(format!("[Lines {first}-{last} of {total}. Continue with offset {next}.]"));
        }
        Ok(lines.join("\n"))
    }
}

pub(super) fn numbered(number: usize, line: &str) -> String {
    format!("{number}\t{line}")
}
