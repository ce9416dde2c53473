//! Finds tokens and private keys by their shape.
//!
//! Only shapes with a distinctive prefix are listed. A false match hides code that an agent may
//! need to edit, so there is no guessing from entropy or from the names of variables.

use std::ops::Range;
use std::sync::LazyLock;

use regex_automata::meta::Regex;
use regex_automata::util::syntax;

const TOKENS: [&str; 18] = [
    r"gh[pousr]_[A-Za-z0-9]{36,}",                 // GitHub
    r"github_pat_\w{60,}",                         // GitHub, fine-grained
    r"gl(?:pat|rt|dt)-[\w-]{20,}",                 // GitLab
    r"sk-ant-[a-z]+\d\d-[\w-]{32,}",               // Anthropic
    r"sk-(?:proj|svcacct|admin|or-v1)-[\w-]{40,}", // OpenAI, OpenRouter
    r"\bsk-[A-Za-z0-9]{32,}",                      // OpenAI, DeepSeek
    r"xai-[A-Za-z0-9]{40,}",                       // xAI
    r"AIza[\w-]{35}\b",                            // Google
    r"\b(?:AKIA|ASIA)[A-Z0-9]{16}\b",              // AWS
    r"\bya29\.[\w.-]{40,}",                        // Google, an access token
    r"(?:bedrock-api-key-|\bABSK)[\w+/]{40,}=*",   // Bedrock
    r"xox[abeprs]-\d[\w-]{20,}",                   // Slack
    r"[sr]k_live_[A-Za-z0-9]{24,}",                // Stripe
    r"npm_[A-Za-z0-9]{36,}",                       // npm
    r"pypi-AgE[\w-]{50,}",                         // PyPI
    r"\bhf_[A-Za-z0-9]{34,}",                      // Hugging Face
    r"AGE-SECRET-KEY-1[A-Z0-9]{58}",               // age
    r"eyJ[\w-]{10,}\.eyJ[\w-]{10,}\.[\w-]{16,}",   // signed JSON web tokens
];
const KEY_HEADER: &str = r"-----BEGIN [A-Z0-9 ]*PRIVATE KEY(?: BLOCK)?-----";
const KEY_FOOTER: &str = "-----END ";
/// The shortest run of base64 that counts as a full line of a key.
const FULL_LINE: usize = 40;
/// How many lines may lie between a key's header and its body (`Proc-Type`, `Comment`, a blank).
const PREAMBLE_LINES: u8 = 5;

static SHAPES: LazyLock<Regex> =
    LazyLock::new(|| ascii_regex(&format!("{}|{KEY_HEADER}", TOKENS.join("|"))));
static BASE64: LazyLock<Regex> = LazyLock::new(|| ascii_regex("[A-Za-z0-9+/]+=*"));

fn ascii_regex(pattern: &str) -> Regex {
    // A prefilter would stop at every byte of some texts, such as a run of `x`.
    let config = Regex::config().auto_prefilter(false).utf8_empty(false);
    let syntax = syntax::Config::new().unicode(false).utf8(false);
    let regex = Regex::builder().configure(config).syntax(syntax).build(pattern);
    regex.expect("the pattern is a valid constant")
}

/// The scanner's position relative to a private key, kept between pieces of text.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum KeyState {
    #[default]
    Outside,
    Preamble {
        lines_left: u8,
    },
    Body,
}

pub(super) fn find(text: &str, key: &mut KeyState) -> Vec<Range<usize>> {
    let mut found = Vec::new();
    // A key is followed no further than the next header, so that the work stays linear.
    let mut key_start = 0;
    for hit in SHAPES.find_iter(text.as_bytes()) {
        if text[hit.start()..].starts_with('-') {
            follow_key(&text[..hit.start()], key_start, key, &mut found);
            *key = KeyState::Preamble { lines_left: PREAMBLE_LINES };
            key_start = hit.end();
        } else {
            found.push(hit.range());
        }
    }
    follow_key(text, key_start, key, &mut found);
    found
}

/// Finds the body of the key that is open at `at`. Only base64 is taken, so that code which merely
/// mentions a header stays readable, as do the quotes and prefixes around a real key's lines.
fn follow_key(text: &str, mut at: usize, key: &mut KeyState, found: &mut Vec<Range<usize>>) {
    while *key != KeyState::Outside && at < text.len() {
        let rest = &text[at..];
        let whole_line = rest.split_inclusive('\n').next().unwrap_or(rest);
        let footer = whole_line.find(KEY_FOOTER);
        let line = &whole_line[..footer.unwrap_or(whole_line.len())];
        let runs = || BASE64.find_iter(line.as_bytes()).map(|run| at + run.start()..at + run.end());
        let mut full = runs().filter(|run| run.len() >= FULL_LINE);
        if let Some(first) = full.next() {
            // A whole key can lie on one line, with `\n` spelt out between its parts.
            let end = match footer {
                Some(footer) => at + footer,
                None => full.last().map_or(first.end, |last| last.end),
            };
            found.push(first.start..end);
            *key = KeyState::Body;
        } else if let KeyState::Preamble { lines_left: lines_left @ 1.. } = *key {
            *key = KeyState::Preamble { lines_left: lines_left - 1 };
        } else {
            if *key == KeyState::Body {
                let is_base64 = |run: &Range<usize>| {
                    let padded = text[run.clone()].trim_start_matches('+').len();
                    run.len() >= 4 && (run.len().is_multiple_of(4) || padded.is_multiple_of(4))
                };
                found.extend(runs().filter(is_base64).last());
            }
            *key = KeyState::Outside;
        }
        if footer.is_some() {
            *key = KeyState::Outside;
        }
        at += whole_line.len();
    }
}
