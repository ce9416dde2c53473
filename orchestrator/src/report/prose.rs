//! Parses a model's Markdown into the subset that reports show.
//!
//! Links, images and HTML stay the text that was typed, and a heading becomes a bold paragraph.

use pulldown_cmark::{Event, Parser, Tag};
use serde::Serialize;

/// Deeper lists and quotes stay text, which bounds the size of every rendering.
const MAX_DEPTH: usize = 8;

#[derive(Debug, PartialEq, Eq, Serialize)]
#[serde(untagged)]
pub(super) enum Node {
    /// Never next to another, so that escaping sees each word whole.
    Text(String),
    Element(Element, Vec<Node>),
}

/// Named as in HTML.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Element {
    P,
    Blockquote,
    Ul,
    Ol,
    Li,
    Pre,
    Code,
    Em,
    Strong,
}

pub(super) fn parse(markdown: &str) -> Vec<Node> {
    children(&mut Parser::new(markdown).into_offset_iter(), markdown, 0)
}

type Events<'a, 'b> = &'a mut dyn Iterator<Item = (Event<'b>, std::ops::Range<usize>)>;

/// Reads up to the end of the open element.
fn children(events: Events<'_, '_>, source: &str, depth: usize) -> Vec<Node> {
    let mut nodes = Vec::new();
    while let Some((event, range)) = events.next() {
        let typed = &source[range.clone()];
        let text = match event {
            Event::End(_) => break,
            Event::Start(tag) => match element(&tag, typed, &source[..range.start]) {
                Some(element) if depth < MAX_DEPTH => {
                    let mut inner = children(events, source, depth + 1);
                    if matches!(tag, Tag::Heading { .. }) {
                        inner = vec![Node::Element(Element::Strong, inner)];
                    }
                    nodes.push(Node::Element(element, inner));
                    continue;
                }
                _ => {
                    skip(events);
                    typed.to_owned()
                }
            },
            Event::Code(code) => {
                nodes.push(Node::Element(Element::Code, vec![Node::Text(code.to_string())]));
                continue;
            }
            Event::Text(text) | Event::Html(text) | Event::InlineHtml(text) => text.to_string(),
            Event::SoftBreak | Event::HardBreak => "\n".to_owned(),
            _ => typed.to_owned(),
        };
        match nodes.last_mut() {
            Some(Node::Text(earlier)) => *earlier += &text,
            _ => nodes.push(Node::Text(text)),
        }
    }
    nodes
}

fn element(tag: &Tag<'_>, typed: &str, before: &str) -> Option<Element> {
    // `__init__` and `a*b*c` are code that lacks its backticks.
    let is_meant = typed.starts_with('*') && !before.ends_with(char::is_alphanumeric);
    Some(match tag {
        Tag::Paragraph | Tag::Heading { .. } | Tag::HtmlBlock => Element::P,
        Tag::BlockQuote(_) => Element::Blockquote,
        Tag::CodeBlock(_) => Element::Pre,
        Tag::List(None) => Element::Ul,
        Tag::List(Some(_)) => Element::Ol,
        Tag::Item => Element::Li,
        Tag::Emphasis if is_meant => Element::Em,
        Tag::Strong if is_meant => Element::Strong,
        _ => return None,
    })
}

fn skip(events: Events<'_, '_>) {
    let mut open = 1;
    while let Some((event, _)) = (open > 0).then(|| events.next()).flatten() {
        open +=
            i32::from(matches!(event, Event::Start(_))) - i32::from(matches!(event, Event::End(_)));
    }
}
