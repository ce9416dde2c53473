use crate::price::ServiceTier;
use jiff::ToSpan;

use super::*;
use crate::money::{Rate, Ticks};
use crate::price::Bill;
use crate::provider::{Api, BUILT_IN};
use crate::usage::Tokens;

fn listing(provider: &str, model: &str) -> Option<Listing> {
    lookup(&Provider::built_in(provider, &|_| None).unwrap(), model)
}

#[test]
fn every_line_parses() {
    date().parse::<jiff::civil::Date>().unwrap();
    assert_eq!(rows().count(), DATA.lines().count() - 1);
    for row in rows() {
        serde_json::from_str::<Entry>(row.entry).unwrap();
    }
}

#[test]
fn every_default_model_has_a_price_and_a_window() {
    for known in BUILT_IN {
        if let Some(model) = known.default_model {
            let found = listing(known.name, model).unwrap();
            assert!(found.price.is_some() && found.context_window.is_some(), "{model}");
        }
    }
}

#[test]
fn names_match_as_the_source_matches_them() {
    let sonnet = listing("anthropic", "claude-sonnet-5-5");
    assert_eq!(listing("anthropic", "Claude-Sonnet-5-5-20260928"), sonnet);
    assert_eq!(listing("anthropic", "claude-sonnet-5-5-next"), None);
    assert_eq!(
        listing("openai", "gpt-5.5-20260423").unwrap(),
        listing("openai", "gpt-5.5").unwrap()
    );
    assert!(accepts("a*|!*-tts", "a-1") && !accepts("a*|!*-tts", "a-1-tts"));
    assert_eq!(listing("openai", "é-2026042é"), None);
}

#[test]
fn the_host_decides_whose_prices_apply() {
    let output = |url: &str| {
        let price = lookup(&Provider::custom("mine", Api::OpenaiChat, url), "gpt-5.5")?.price?;
        Some(price.ceiling(1, ServiceTier::Standard).output)
    };
    let usd = |text| Some(Rate(Ticks::from_usd(text).unwrap()));
    assert_eq!(output("https://api.openai.com/v1"), usd("30"));
    assert_eq!(output("https://acme.openai.azure.com/openai/v1"), usd("30"));
    assert_eq!(output("https://eu.api.openai.com/v1"), usd("33"));
    assert_eq!(output("https://api.openai.com.example.com/v1"), None);
}

#[test]
fn only_local_models_are_free() {
    assert_eq!(listing("ollama", "qwen3").unwrap().price, Some(Price::free()));
    assert_eq!(listing("ollama", "gpt-oss:120b-cloud"), None);
    let hosted = Provider::built_in("ollama", &|_| Some("https://ollama.com".into())).unwrap();
    assert_eq!(lookup(&hosted, "qwen3"), None);
}

#[test]
fn deepseek_has_no_peak_hours_at_weekends() {
    let price = listing("deepseek", "deepseek-v4-pro").unwrap().price.unwrap();
    let cost = |time: &str| {
        let (tokens, at) =
            (Tokens { output: 1_000_000, ..Tokens::default() }, time.parse().unwrap());
        price.cost(Bill { tokens, long_cache_write: 0, service_tier: None, at }).unwrap()
    };
    let (friday_peak, friday_night) = (cost("2027-01-01T02:00Z"), cost("2027-01-01T20:00Z"));
    assert!(friday_peak > friday_night);
    assert_eq!(cost("2027-01-02T02:00Z"), friday_night);
}

#[test]
fn prices_are_doubted_after_ninety_days() {
    let imported: Timestamp = format!("{}T12:00Z", date()).parse().unwrap();
    let after = |days: i64| age_warning(imported + (days * 24).hours());
    assert_eq!(after(90), None);
    assert!(after(91).unwrap().contains("91 days old"));
}

#[test]
fn a_cloud_has_its_surcharges() {
    let cents = |cloud: Cloud, name: &str, model: &str| {
        let provider = Provider { cloud: Some(cloud), ..Provider::built_in(name, &|_| None)? };
        let price = lookup(&provider, model)?.price?;
        Some(price.ceiling(0, ServiceTier::Standard).output.0.get() / 100_000_000)
    };
    let bedrock = |region: &str, model| {
        cents(Cloud::Bedrock { region: Some(region.into()) }, "bedrock", model)
    };
    assert_eq!(bedrock("us-east-1", "global.anthropic.claude-sonnet-5-5"), Some(1000));
    assert_eq!(bedrock("eu-west-1", "eu.anthropic.claude-sonnet-5-5"), Some(1100));
    assert_eq!(bedrock("us-east-1", "anthropic.claude-sonnet-5-5"), Some(1100));
    assert_eq!(bedrock("us-gov-west-1", "anthropic.claude-sonnet-5-5"), Some(1200));
    assert_eq!(bedrock("us-gov-west-1", "global.anthropic.claude-sonnet-5-5"), None);
    assert_eq!(bedrock("us-east-1", "openai.gpt-oss-120b"), Some(60));
    assert_eq!(bedrock("eu-west-2", "openai.gpt-oss-120b"), Some(93));

    let vertex = |region: &str| {
        cents(
            Cloud::Vertex { project: None, region: Some(region.into()) },
            "vertex",
            "claude-sonnet-5-5",
        )
    };
    assert_eq!([vertex("global"), vertex("eu")], [Some(1000), Some(1100)]);

    let azure = |zone: Option<&str>, model| {
        cents(
            Cloud::Azure {
                resource: None,
                data_zone: zone.map(Into::into),
                variables: Default::default(),
            },
            "azure",
            model,
        )
    };
    assert_eq!(
        [azure(None, "gpt-6.1-sol"), azure(Some("eu"), "gpt-6.1-sol")],
        [Some(1000), Some(1200)]
    );
    assert_eq!(
        [azure(Some("us"), "claude-sonnet-5-5"), azure(Some("eu"), "claude-sonnet-5-5")],
        [Some(1100), None]
    );
}
