//! Compares findings by their words and by the code that they quote.

use std::collections::BTreeSet;

/// Of [`likeness`]. Titles this similar are about one fault, whatever their bodies say.
pub(super) const SAME_TITLE: f64 = 0.8;
/// Less similar titles are about one fault only if something else agrees too.
pub(super) const RELATED_TITLE: f64 = 0.3;

/// The Dice coefficient of the two texts' word stems, from 0 to 1.
pub(super) fn likeness(a: &str, b: &str) -> f64 {
    let (a, b) = (stems(a), stems(b));
    2.0 * a.intersection(&b).count() as f64 / (a.len() + b.len()).max(1) as f64
}

fn stems(text: &str) -> BTreeSet<String> {
    const FILLER: &str = "a an and are as at be by for in is it of on or that the this to with";
    let text = text.to_lowercase();
    let words = text.split(|c: char| !c.is_alphanumeric() && c != '_');
    let words = words.filter(|word| !word.is_empty() && !FILLER.split(' ').any(|it| it == *word));
    // Names from the code, such as `user_id`, are kept whole.
    let stem = |word: &str| match word.chars().all(char::is_alphabetic) {
        true => word.trim_end_matches('s').chars().take(6).collect(),
        false => word.to_owned(),
    };
    words.map(stem).collect()
}

/// The first line with a letter or digit, without spaces. Models vary in how much more they quote.
pub(super) fn anchor(quote: &str) -> String {
    let line = quote.lines().find(|line| line.chars().any(char::is_alphanumeric));
    line.unwrap_or(quote).split_whitespace().collect()
}

/// Whether `text` holds one of the lines of `quote` that are long enough to be recognized.
pub(super) fn has_line_of(text: &str, quote: &str) -> bool {
    const SHORTEST: usize = 8;
    let squeezed = |line: &str| line.split_whitespace().collect::<String>();
    let mut lines = quote.lines().map(squeezed).filter(|line| line.len() >= SHORTEST);
    let text = squeezed(text);
    lines.any(|line| text.contains(&line))
}
