//! Escapes untrusted text for Markdown. It can become no HTML, link, image, mention, reference,
//! emoji, formula or GitLab quick action.

use crate::report::prose::{self, Element, Node};

/// Invisible. Mentions and links are found after escapes are resolved, so only this breaks them.
const JOINER: char = '\u{2060}';

/// The text on one line, fit for a paragraph, a heading, a list or a table. Spans in single
/// backticks stay code.
pub(crate) fn text(foreign: &str) -> String {
    visible(foreign).trim().lines().map(line).collect::<Vec<_>>().join("<br>")
}

/// Untrusted Markdown, with only its paragraphs, lists, quotes, emphasis and code. Put it at the
/// top level, after a blank line.
pub(crate) fn prose(foreign: &str) -> String {
    blocks(&prose::parse(&visible(foreign)))
}

fn blocks(nodes: &[Node]) -> String {
    let is_inline = |node: &Node| {
        matches!(
            node,
            Node::Text(_) | Node::Element(Element::Code | Element::Em | Element::Strong, _)
        )
    };
    let block = |nodes: &[Node]| match nodes {
        [Node::Element(Element::P | Element::Li, inner)] => blocks(inner),
        [Node::Element(Element::Pre, inner)] => code_block("", text_of(inner)),
        [Node::Element(Element::Blockquote, inner)] => prefixed(&blocks(inner), "> ", "> "),
        [Node::Element(list @ (Element::Ul | Element::Ol), items)] => {
            let item = |(number, item)| {
                let bullet =
                    if *list == Element::Ul { "- ".to_owned() } else { format!("{number}. ") };
                let text = blocks(std::slice::from_ref(item));
                prefixed(&text, &bullet, &" ".repeat(bullet.len()))
            };
            (1..).zip(items).map(item).collect::<Vec<_>>().join("\n")
        }
        _ => inline(nodes, true),
    };
    let groups = nodes.chunk_by(|a, b| is_inline(a) && is_inline(b));
    groups.map(block).collect::<Vec<_>>().join("\n\n")
}

fn inline(nodes: &[Node], starts_block: bool) -> String {
    let render = |(index, node): (usize, &Node)| match node {
        Node::Text(text) => {
            let text = visible(if starts_block && index == 0 { text.trim_start() } else { text });
            text.trim_end_matches(if index + 1 == nodes.len() { &['\n'][..] } else { &[] })
                .split('\n')
                .map(escaped)
                .collect::<Vec<_>>()
                .join("<br>")
        }
        Node::Element(Element::Em, inner) => format!("*{}*", inline(inner, false)),
        Node::Element(Element::Strong, inner) => format!("**{}**", inline(inner, false)),
        Node::Element(_, inner) => code(text_of(inner)),
    };
    nodes.iter().enumerate().map(render).collect()
}

fn text_of(code: &[Node]) -> &str {
    if let [Node::Text(text)] = code { text } else { "" }
}

fn prefixed(text: &str, first: &str, others: &str) -> String {
    format!("{first}{}", text.replace('\n', &format!("\n{others}")))
}

/// The text as a code span, usable wherever [`text`] is.
pub(crate) fn code(foreign: &str) -> String {
    let code = visible(foreign).replace('\n', " ");
    // A table splits its cells, and raw HTML is read, without regard to backticks.
    match code.trim().is_empty() || code.contains(['`', '|', '<']) || code.contains("##[") {
        true => format!("<code>{}</code>", escaped(&code)),
        false => format!("`{code}`"),
    }
}

/// The text in a fence that it cannot close, with no line end after it. Put it at the top level,
/// after a blank line. `info`, such as `suggestion`, is not escaped.
pub(crate) fn code_block(info: &str, foreign: &str) -> String {
    let code = visible(foreign);
    let longest = code.split(|c| c != '`').map(str::len).max().unwrap_or(0);
    let fence = "`".repeat(longest.max(2) + 1);
    let end = if code.is_empty() || code.ends_with('\n') { "" } else { "\n" };
    format!("{fence}{info}\n{code}{end}{fence}")
}

/// Without control characters, and without those that reorder what a reader sees.
fn visible(text: &str) -> String {
    let is_hidden = |c: char| {
        c.is_control() && !matches!(c, '\t' | '\n')
            || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
    };
    text.replace("\r\n", "\n").replace(is_hidden, "\u{fffd}")
}

fn line(line: &str) -> String {
    let parts: Vec<_> = line.trim().split('`').collect();
    // Anything but single backticks in pairs is shown as it was typed.
    if parts.len() % 2 == 0 || parts.iter().skip(1).rev().skip(1).any(|part| part.is_empty()) {
        return escaped(line.trim());
    }
    let render = |(index, part)| if index % 2 == 0 { escaped(part) } else { code(part) };
    parts.into_iter().enumerate().map(render).collect()
}

fn escaped(text: &str) -> String {
    let mut out = String::with_capacity(text.len());
    let first_non_digit = text.find(|c: char| !c.is_ascii_digit());
    for (at, c) in text.char_indices() {
        let (before, after) = (&text[..at], &text[at + c.len_utf8()..]);
        let is_in_word =
            before.ends_with(char::is_alphanumeric) && after.starts_with(char::is_alphanumeric);
        let opens_block = at == 0 && matches!(c, '-' | '+' | '=' | '/' | ':')
            || at > 0 && Some(at) == first_non_digit && matches!(c, '.' | ')');
        match c {
            '<' => out += "&lt;",
            '>' => out += "&gt;",
            '&' => out += "&amp;",
            '|' => out += "&#124;",
            '_' if is_in_word => out.push(c),
            '\\' | '`' | '*' | '_' | '[' | ']' | '{' | '}' | '~' | '$' | '#' => {
                out.extend(['\\', c]);
            }
            _ if opens_block => out.extend(['\\', c]),
            _ => out.push(c),
        }
        if begins_a_link(before, c, after) {
            out.push(JOINER);
        }
    }
    out
}

/// Whether a forge would turn `c` and what follows into a link, a mention or an emoji.
fn begins_a_link(before: &str, c: char, after: &str) -> bool {
    let follows = |word: &str| {
        let tail = before.len().checked_sub(word.len()).and_then(|start| before.get(start..));
        tail.is_some_and(|tail| tail.eq_ignore_ascii_case(word))
    };
    let is_name = |c: char| c.is_ascii_alphanumeric() || "_+-".contains(c);
    match c {
        '@' | '#' | '$' | '~' => after.starts_with(|c: char| !c.is_whitespace()),
        '!' | '%' | '&' => after.starts_with(|c: char| c.is_alphanumeric() || c == '"'),
        ':' => {
            let rest = after.trim_start_matches(is_name);
            after.starts_with("//") || rest.len() < after.len() && rest.starts_with(':')
        }
        '.' => follows("www"),
        '-' => follows("gh") && after.starts_with(|c: char| c.is_ascii_digit()),
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn plain_words_and_code_read_as_they_were_written() {
        let plain = "Call `parse(a_b)` first, or max_len is 0 (see a/b.rs:3).";
        assert_eq!(text(plain), plain);
        assert_eq!(text("`Vec<T>`\nnext"), "<code>Vec&lt;T&gt;</code><br>next");
    }

    #[test]
    fn nothing_becomes_markup_a_link_or_a_mention() {
        for (foreign, safe) in [
            ("<img src=x> &amp;", "&lt;img src=x&gt; &amp;·amp;"),
            ("![a](http://e.example)", r"!\[a\](http:·//e.example)"),
            ("www.e.example a@e.example", "www.·e.example a@·e.example"),
            ("@team #1 !2 GH-3 :tada:", r"@·team \#·1 !·2 GH-·3 :·tada:"),
            ("/close", r"\/close"),
            ("    # a | *b*", r"\# a &#124; \*b\*"),
            ("12. $x$", r"12\. \$·x\$"),
            ("``@a`` \\`", r"\`\`@·a\`\` \\\`"),
            ("::error::a\x1b[2J\rb", "\\::·error::a\u{fffd}\\[2J\u{fffd}b"),
        ] {
            assert_eq!(text(foreign).replace(JOINER, "·"), safe);
        }
    }

    #[test]
    fn a_models_markdown_keeps_its_lists_emphasis_and_code() {
        let kept = "It **fails** for *some* `n`\\:\n\n1. one\n2. two\n   \n   ```\n   a(b)\n   ```\n\n> Said.";
        assert_eq!(prose(kept), kept);
        for (foreign, safe) in [
            (
                "# Cause\nVec<T> in __init__, a*b*c",
                "**Cause**\n\nVec&lt;T&gt; in \\_\\_init\\_\\_, a\\*b\\*c",
            ),
            (
                "![a](http://e.example) <http://e.example>",
                r"!\[a\](http:·//e.example) &lt;http:·//e.example&gt;",
            ),
            ("- **@team** &#64;team \\@team", "- **@·team** @·team @·team"),
            ("<div>\n@a\n</div>", "&lt;div&gt;<br>@·a<br>&lt;/div&gt;"),
            ("&#32;/close&#10;/merge", r"\/close<br>\/merge"),
        ] {
            assert_eq!(prose(foreign).replace(JOINER, "·"), safe);
        }
        assert!(prose(&"> - ".repeat(10_000)).len() < 100_000);
    }

    #[test]
    fn code_cannot_close_its_fence_or_choose_its_kind() {
        assert_eq!(code_block("", "a\n````\n@b"), "`````\na\n````\n@b\n`````");
        assert_eq!(code_block("suggestion", ""), "```suggestion\n```");
        assert_eq!(prose("Try:\n```suggestion\n<b>"), "Try:\n\n```\n<b>\n```");
    }
}
