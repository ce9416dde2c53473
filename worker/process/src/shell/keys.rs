//! Turns text with keys in Vim's notation, such as `<C-c>`, into what a terminal would send.

const KEYS: &[(&str, &str)] = &[
    ("lt", "<"),
    ("enter", "\r"),
    ("cr", "\r"),
    ("tab", "\t"),
    ("s-tab", "\x1b[Z"),
    ("esc", "\x1b"),
    ("space", " "),
    ("bs", "\x7f"),
    ("backspace", "\x7f"),
    ("del", "\x1b[3~"),
    ("home", "\x1b[1~"),
    ("end", "\x1b[4~"),
    ("pageup", "\x1b[5~"),
    ("pagedown", "\x1b[6~"),
    ("f1", "\x1bOP"),
    ("f2", "\x1bOQ"),
    ("f3", "\x1bOR"),
    ("f4", "\x1bOS"),
    ("f5", "\x1b[15~"),
    ("f6", "\x1b[17~"),
    ("f7", "\x1b[18~"),
    ("f8", "\x1b[19~"),
    ("f9", "\x1b[20~"),
    ("f10", "\x1b[21~"),
    ("f11", "\x1b[23~"),
    ("f12", "\x1b[24~"),
];
const ARROWS: &[(&str, char)] = &[("up", 'A'), ("down", 'B'), ("right", 'C'), ("left", 'D')];

/// What names no key stays as it is. A program chooses which codes the arrow keys send.
pub(super) fn encode(text: &str, has_application_cursor: bool) -> String {
    let text = text.replace("\r\n", "\r").replace('\n', "\r");
    let mut parts = text.split('<');
    let mut typed = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        let named = part.split_once('>').and_then(|(name, rest)| {
            Some((key(&name.to_ascii_lowercase(), has_application_cursor)?, rest))
        });
        match named {
            Some((code, rest)) => typed.extend([&code, rest]),
            None => typed.extend(["<", part]),
        }
    }
    typed
}

fn key(name: &str, has_application_cursor: bool) -> Option<String> {
    if let Some((_, letter)) = ARROWS.iter().find(|(arrow, _)| *arrow == name) {
        return Some(format!("\x1b{}{letter}", if has_application_cursor { 'O' } else { '[' }));
    }
    match name.as_bytes() {
        [b'c', b'-', key @ (b'a'..=b'z' | b'@'..=b'_')] => Some(char::from(key & 0x1f).into()),
        _ => KEYS.iter().find(|(key, _)| *key == name).map(|(_, code)| (*code).to_owned()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_are_named_and_other_text_is_typed_as_it_is() {
        assert_eq!(encode("a<C-c><ESC>\u{4}b\r\n\n", false), "a\x03\x1b\x04b\r\r");
        assert_eq!(encode("1 < 2 > Vec<T><<Tab><lt>Tab><", false), "1 < 2 > Vec<T><\t<Tab><");
        assert_eq!([encode("<Up>", false), encode("<Up>", true)], ["\x1b[A", "\x1bOA"]);
    }
}
