//! Prices, limits and abilities of known models, embedded at build time.
//!
//! `scripts/refresh_catalog.py` writes the data: a date, then a line for each model with its
//! vendor, its name patterns and a JSON entry. A look-up parses only the entry that it finds.

use jiff::Timestamp;
use jiff::civil::Date;
use jiff::tz::Offset;
use serde::Deserialize;
use url::Url;

use crate::effort::Effort;
use crate::price::Price;
use crate::provider::cloud::{Cloud, is_on_mantle};
use crate::provider::{Dialect, Provider};

const DATA: &str = include_str!("../../data/catalog.tsv");

const MAX_AGE_DAYS: i32 = 90;

/// Ollama's default window. It drops whatever does not fit, without an error.
const OLLAMA_WINDOW: u32 = 4096;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Listing {
    pub context_window: Option<u32>,
    pub max_output_tokens: Option<u32>,
    pub price: Option<Price>,
}

/// What a model accepts in a request.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Abilities {
    /// Lowest first.
    pub efforts: Vec<Effort>,
    pub adaptive_thinking: bool,
    pub cache_breakpoints: bool,
    /// It is known to refuse images.
    pub blind: bool,
    /// It costs more when processing is tied to a region.
    pub regional: bool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Entry {
    context_window: Option<u32>,
    max_output_tokens: Option<u32>,
    abilities: Option<Abilities>,
    price: Option<Price>,
}

/// The day on which the catalog was imported, as `YYYY-MM-DD`.
pub fn date() -> &'static str {
    DATA.lines().next().unwrap_or_default()
}

/// A warning, if prices may well have changed between the import and `now`.
pub fn age_warning(now: Timestamp) -> Option<String> {
    let today = Offset::UTC.to_datetime(now).date();
    let days = today.since(date().parse::<Date>().ok()?).ok()?.get_days();
    (days > MAX_AGE_DAYS).then(|| {
        format!(
            "the built-in prices are {days} days old, and the cap relies on them; upgrade orch, \
             or state current prices under `models`"
        )
    })
}

pub fn lookup(provider: &Provider, model: &str) -> Option<Listing> {
    let free = Listing { price: Some(Price::free()), ..Listing::default() };
    match provider.dialect {
        Dialect::Script => Some(free),
        // These run on Ollama's paid service.
        Dialect::Ollama if model.ends_with("-cloud") || model.ends_with(":cloud") => None,
        Dialect::Ollama if host_ends_with(provider, "ollama.com") => None,
        Dialect::Ollama => Some(Listing { context_window: Some(OLLAMA_WINDOW), ..free }),
        dialect => {
            let Entry { context_window, max_output_tokens, abilities, price } =
                match &provider.cloud {
                    Some(cloud) => find_in_cloud(cloud, provider, model)?,
                    None => find(dialect, model)?,
                };
            let is_regional = match &provider.cloud {
                Some(Cloud::Vertex { region, .. }) => region.as_deref() != Some("global"),
                _ => host_ends_with(provider, ".api.openai.com"),
            };
            let regional = is_regional && abilities.is_some_and(|model| model.regional);
            let price = if regional { price.map(Price::regional) } else { price };
            Some(Listing { context_window, max_output_tokens, price })
        }
    }
}

pub fn abilities(dialect: Dialect, model: &str) -> Option<Abilities> {
    find(dialect, model)?.abilities
}

fn host_ends_with(provider: &Provider, suffix: &str) -> bool {
    let url = Url::parse(&provider.base_url);
    url.is_ok_and(|url| url.host_str().is_some_and(|host| host.ends_with(suffix)))
}

/// Where a region has prices of its own, the catalog lists them as `REGION/MODEL`.
fn find_in_cloud(cloud: &Cloud, provider: &Provider, model: &str) -> Option<Entry> {
    let usual = || find(provider.dialect, model);
    match cloud {
        Cloud::Bedrock { region } => {
            let host = [if is_on_mantle(provider, model) { "mantle" } else { "bedrock" }];
            let region = region.as_deref().unwrap_or_default();
            // GovCloud always costs more.
            let is_usual = !region.starts_with("us-gov") || model.starts_with("us-gov.");
            let local = find_among(&host, &format!("{region}/{model}"));
            local.or_else(|| find_among(&host, model).filter(|_| is_usual))
        }
        Cloud::Azure { data_zone: Some(zone), .. } => {
            let mut entry = usual()?;
            entry.price = match find_among(&["azure"], &format!("{zone}/{model}")) {
                Some(local) => local.price,
                None if zone == "us" && model.contains("claude") => {
                    entry.price.map(Price::regional)
                }
                None => None,
            };
            Some(entry)
        }
        Cloud::Azure { .. } | Cloud::Vertex { .. } => usual(),
    }
}

fn find(dialect: Dialect, model: &str) -> Option<Entry> {
    let vendors: &[&str] = match dialect {
        Dialect::Anthropic => &["anthropic"],
        Dialect::Openai => &["openai"],
        Dialect::Azure => &["azure", "openai", "anthropic", "deepseek", "xai"],
        Dialect::Bedrock => &["bedrock", "mantle"],
        Dialect::Vertex => &["vertex"],
        Dialect::Xai => &["xai"],
        Dialect::Openrouter => &["openrouter"],
        Dialect::Gemini => &["gemini"],
        Dialect::Deepseek => &["deepseek"],
        Dialect::Ollama | Dialect::Compatible | Dialect::Script => return None,
    };
    find_among(vendors, model)
}

fn find_among(vendors: &[&str], model: &str) -> Option<Entry> {
    let search = |name: &str| {
        vendors.iter().find_map(|vendor| {
            rows().find(|row| row.vendor == *vendor && accepts(row.patterns, name))
        })
    };
    let lowered = model.to_lowercase();
    let name = lowered.strip_prefix("models/").unwrap_or(&lowered);
    let row = search(name).or_else(|| search(&with_dashed_dates(name)))?;
    Some(serde_json::from_str(row.entry).expect("a test parses every entry"))
}

struct Row {
    vendor: &'static str,
    patterns: &'static str,
    entry: &'static str,
}

fn rows() -> impl Iterator<Item = Row> {
    DATA.lines().filter_map(|line| {
        let mut fields = line.splitn(3, '\t');
        Some(Row { vendor: fields.next()?, patterns: fields.next()?, entry: fields.next()? })
    })
}

/// Whether one of the `|`-separated patterns matches, and none that starts with `!` does.
fn accepts(patterns: &str, name: &str) -> bool {
    let hit = |pattern: &str| matches(pattern.as_bytes(), name.as_bytes());
    let mut exclusions = patterns.split('|').filter_map(|pattern| pattern.strip_prefix('!'));
    patterns.split('|').any(hit) && !exclusions.any(hit)
}

/// `*` matches any text and `#` a digit.
fn matches(pattern: &[u8], name: &[u8]) -> bool {
    match (pattern, name) {
        ([], _) => name.is_empty(),
        ([b'*', rest @ ..], _) => (0..=name.len()).any(|skip| matches(rest, &name[skip..])),
        ([b'#', rest @ ..], [next, tail @ ..]) => next.is_ascii_digit() && matches(rest, tail),
        ([wanted, rest @ ..], [next, tail @ ..]) => wanted == next && matches(rest, tail),
        (_, []) => false,
    }
}

/// Gateways write `-20251211` where the catalog has `-2025-12-11`.
fn with_dashed_dates(name: &str) -> String {
    let parts = name.split('-').map(|part| {
        let is_date = [b"20######".as_slice(), b"20######:*"]
            .iter()
            .any(|pattern| matches(pattern, part.as_bytes()));
        if is_date { format!("{}-{}-{}", &part[..4], &part[4..6], &part[6..]) } else { part.into() }
    });
    parts.collect::<Vec<_>>().join("-")
}

#[cfg(test)]
mod tests;
