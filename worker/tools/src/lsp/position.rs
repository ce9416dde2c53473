//! The protocol's positions, which count lines from 0 and columns in UTF-16 code units.

use lsp_types::Position;

/// The position of a byte of `text`.
pub(crate) fn position_of(text: &str, offset: usize) -> Position {
    let (line, start) = line_starts(&text[..offset]).enumerate().last().unwrap_or_default();
    Position::new(line as u32, text[start..offset].encode_utf16().count() as u32)
}

/// `None` past the last line, or inside a character. Past the end of a line is its end.
pub(crate) fn offset_of(text: &str, Position { line, character }: Position) -> Option<usize> {
    let start = line_starts(text).nth(line as usize)?;
    let line = text[start..].split(['\n', '\r']).next().unwrap_or_default();
    let mut units = 0;
    for (offset, letter) in line.char_indices() {
        if units >= character as usize {
            return (units == character as usize).then_some(start + offset);
        }
        units += letter.len_utf16();
    }
    Some(start + line.len())
}

/// The line at `position`, without the space around it.
pub(crate) fn line_at(text: &str, position: Position) -> &str {
    let start = line_starts(text).nth(position.line as usize).unwrap_or(text.len());
    text[start..].split(['\n', '\r']).next().unwrap_or_default().trim()
}

/// A lone `\r` ends a line too.
fn line_starts(text: &str) -> impl Iterator<Item = usize> {
    let ends = text.match_indices(['\n', '\r']).filter(|(at, _)| !text[*at..].starts_with("\r\n"));
    [0].into_iter().chain(ends.map(|(at, _)| at + 1))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn columns_count_utf16_units() {
        let text = "a\rb\né🦀 = x\n";
        for (offset, _) in text.char_indices() {
            assert_eq!(offset_of(text, position_of(text, offset)), Some(offset));
        }
        assert_eq!(position_of(text, text.find('x').unwrap()), Position::new(2, 6));
        assert_eq!(offset_of(text, Position::new(2, 2)), None);
        assert_eq!(offset_of(text, Position::new(1, 99)), Some(3));
        assert_eq!(offset_of(text, Position::new(4, 0)), None);
    }
}
