//! Orch's side of a job's terminal: the screen that its output draws, and its keyboard.

use std::fs::File;
use std::io::{self, Write};
use std::ops::Range;

use orch_base::secrets::{MASK, Masker};
use vt100::{Callbacks, Parser, Screen};

use super::keys;
use crate::pty::{COLUMNS, ROWS};

/// The most that a terminal takes as one line, and that a pipe takes all or none of.
pub(super) const LONGEST_INPUT: usize = 4096;
/// Rows that have left the screen are kept only to recognize a secret that began in them.
const SCROLLBACK: usize = 100;

pub(super) struct Terminal(Parser<Keyboard>);

/// The pipe to the terminal's input. It does not block.
struct Keyboard(File);

impl Callbacks for Keyboard {
    /// Line editors ask where the cursor is and what the terminal is, and wait for the answer.
    fn unhandled_csi(
        &mut self,
        screen: &mut Screen,
        marker: Option<u8>,
        _: Option<u8>,
        parameters: &[&[u16]],
        action: char,
    ) {
        let (row, column) = screen.cursor_position();
        let answer = match (marker, parameters, action) {
            (None, [[6]], 'n') => format!("\x1b[{};{}R", row + 1, column + 1),
            (None, [] | [[0]], 'c') => "\x1b[?1;2c".to_owned(),
            _ => return,
        };
        // This fails only if the program is not reading, and so is not waiting.
        let _ = self.0.write_all(answer.as_bytes());
    }
}

impl Terminal {
    pub(super) fn new(input: File) -> Self {
        Self(Parser::new_with_callbacks(ROWS, COLUMNS, SCROLLBACK, Keyboard(input)))
    }

    pub(super) fn draw(&mut self, output: &[u8]) {
        self.0.process(output);
    }

    pub(super) fn type_in(&mut self, text: &str) -> io::Result<()> {
        let typed = keys::encode(text, self.0.screen().application_cursor());
        self.0.callbacks_mut().0.write_all(typed.as_bytes())
    }

    pub(super) fn is_full_screen(&self) -> bool {
        self.0.screen().alternate_screen()
    }

    /// The screen's text, masked, and a note on what text cannot show.
    pub(super) fn picture(&mut self, masker: &Masker) -> (String, String) {
        let screen = self.0.screen_mut();
        let (text, rows) = with_scrollback(screen);
        let secrets = masker.locate(&text);
        let rows: Vec<_> = rows.into_iter().map(|row| masked(&text, row, &secrets)).collect();

        let (row, column) = screen.cursor_position();
        let mut note = format!("That is the screen, {COLUMNS} columns by {ROWS} rows.");
        if !screen.hide_cursor() {
            note += &format!(" The cursor is in row {}, column {}.", row + 1, column + 1);
        }
        let is_highlighted = |row: &u16| {
            (0..COLUMNS.get())
                .any(|column| screen.cell(*row, column).is_some_and(|it| it.inverse()))
        };
        let highlighted = (0..ROWS.get()).filter(is_highlighted).map(|row| (row + 1).to_string());
        if let Some(list) = highlighted.reduce(|list, row| format!("{list}, {row}")) {
            note += &format!(" Highlighted rows: {list}.");
        }
        (rows.join("\n").trim_end().to_owned(), note)
    }
}

/// The text of the scrollback and the screen, and where each row of the screen is in it. A full row
/// runs on into the next, since a secret may be spread over both.
fn with_scrollback(screen: &mut Screen) -> (String, Vec<Range<usize>>) {
    let mut text = String::new();
    let mut append = |screen: &Screen, index: u16| {
        let (start, row) = (text.len(), screen.rows(0, COLUMNS.get()).nth(index.into()));
        text.extend(row);
        let (end, last) = (text.len(), screen.cell(index, COLUMNS.get() - 1));
        let is_full =
            last.is_some_and(|it| it.is_wide_continuation() || !it.contents().trim().is_empty());
        if !is_full && !screen.row_wrapped(index) {
            text.push('\n');
        }
        start..end
    };
    screen.set_scrollback(SCROLLBACK);
    for offset in (1..=screen.scrollback()).rev() {
        screen.set_scrollback(offset);
        append(screen, 0);
    }
    screen.set_scrollback(0);
    let rows = (0..ROWS.get()).map(|index| append(screen, index)).collect();
    (text, rows)
}

fn masked(text: &str, row: Range<usize>, secrets: &[Range<usize>]) -> String {
    let (mut shown, mut copied) = (String::new(), row.start);
    for secret in secrets.iter().filter(|it| it.start < row.end && it.end > row.start) {
        shown.extend([&text[copied..secret.start.max(copied)], MASK]);
        copied = secret.end.min(row.end);
    }
    shown += &text[copied..row.end];
    shown.trim_end().to_owned()
}
