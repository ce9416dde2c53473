//! Turns the body of a response into text: HTML into Markdown, and other text as it is.

use std::io;

use htmd::element_handler::Handlers;
use htmd::options::{NestingDepthLimit, Options};
use htmd::{Element, HtmlToMarkdown};
use orch_base::text::{Encoding, is_binary};
use tokio::sync::oneshot;

const NOT_TEXT: [&str; 7] = ["script", "style", "noscript", "template", "svg", "canvas", "iframe"];
/// What browsers allow. The converter recurses, hence also the stack.
const DEEPEST_ELEMENT: usize = 512;
const STACK_BYTES: usize = 32 << 20;
/// The converter would put a backslash before these, and a secret or a name that has one could
/// then be neither masked nor searched for. So it is given private-use characters in their place.
const ESCAPED: &str = "_*[]\\~";
const PRIVATE_USE: u32 = 0xf_0000;

/// `content_type` is the header's value in lower case.
pub(super) async fn text(body: Vec<u8>, content_type: String) -> Result<String, String> {
    let (sender, converted) = oneshot::channel();
    // Not a thread of the runtime, which at exit would wait for a page that is slow to parse.
    let thread = std::thread::Builder::new().stack_size(STACK_BYTES);
    let failed = |error: io::Error| format!("The page cannot be converted: {error}.");
    thread.spawn(move || sender.send(convert(&body, &content_type)).is_ok()).map_err(failed)?;
    converted.await.map_err(io::Error::other).flatten().map_err(failed)
}

fn convert(body: &[u8], content_type: &str) -> io::Result<String> {
    let mut parts = content_type.split(';').map(str::trim);
    let media_type = parts.next().unwrap_or_default();
    if is_binary(body) || media_type == "application/pdf" {
        return Err(io::Error::other("it is not text"));
    }
    let charset = parts.find_map(|part| part.strip_prefix("charset="));
    let encoding = charset.and_then(|label| Encoding::named(label.trim_matches('"')));
    let text = encoding.unwrap_or_else(|| Encoding::detect(body)).decode(body).text;
    match media_type {
        "text/html" | "application/xhtml+xml" => markdown(&text),
        _ => Ok(text.into_owned()),
    }
}

fn markdown(html: &str) -> io::Result<String> {
    let options = Options {
        ul_bullet_spacing: 1,
        ol_number_spacing: 1,
        pad_table_cells: false,
        bare_pre_as_code_block: true,
        nesting_depth_limit: NestingDepthLimit::Error(DEEPEST_ELEMENT),
        ..Options::default()
    };
    // An image's address is of no use, and may hold the whole image.
    let description = |_: &dyn Handlers, image: &Element| {
        let alt = image.node.attr("alt").filter(|alt| !alt.is_empty())?;
        Some(format!("[image: {}]", &*alt).into())
    };
    let converter = HtmlToMarkdown::builder().options(options).skip_tags(NOT_TEXT.into());
    let converter = converter.add_handler(vec!["img"], description).build();
    let hide = |c: char| if ESCAPED.contains(c) { stand_in(c) } else { c };
    let restore = |c: char| ESCAPED.chars().find(|it| stand_in(*it) == c).unwrap_or(c);
    Ok(converter.convert(String::from_iter(html.chars().map(hide)))?.chars().map(restore).collect())
}

fn stand_in(escaped: char) -> char {
    char::from_u32(PRIVATE_USE + u32::from(escaped)).unwrap_or(escaped)
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn page(body: impl Into<Vec<u8>>, content_type: &str) -> Result<String, String> {
        text(body.into(), content_type.into()).await
    }

    #[tokio::test]
    async fn html_becomes_markdown_without_what_is_not_text() {
        let html = "<style>p {}</style><h1>Guide</h1><script>noise()</script>\
            <ul><li><a href='/a'>One</a></ul><pre>a &lt; b</pre><img alt=Logo src='data:,xx'>";
        let markdown = page(html, "text/html").await.unwrap();
        assert_eq!(markdown, "# Guide\n\n* [One](/a)\n\n```\na < b\n```\n\n[image: Logo]");
        assert_eq!(page(html, "text/plain").await.unwrap(), html);
    }

    #[tokio::test]
    async fn names_and_secrets_keep_their_spelling() {
        let text = r"call my_name(a[0], *b) with ghp_x~y in C:\tools";
        assert_eq!(page(format!("<p>{text}</p>"), "text/html").await.unwrap(), text);
    }

    #[tokio::test]
    async fn the_charset_is_heeded() {
        assert_eq!(page(*b"\xe4\xe0", "text/plain; charset=\"windows-1251\"").await.unwrap(), "да");
    }

    #[tokio::test]
    async fn binary_data_and_endless_nesting_are_refused() {
        assert!(page(*b"\x89PNG\0\0\0\r", "image/png").await.unwrap_err().contains("not text"));
        assert!(page("<span>".repeat(500) + "deep", "text/html").await.unwrap().contains("deep"));
        assert!(page("<span>".repeat(5_000), "text/html").await.is_err());
    }
}
