use std::sync::Arc;

use orch_agents::provider::Provider;
use orch_agents::usage::{Charge, Tokens};
use proptest::prelude::*;

use super::*;
use crate::RawReply;

fn model(api: Api, base_url: &str) -> Model {
    Model {
        id: "p/m".parse().unwrap(),
        provider: Arc::new(Provider::custom("p", api, base_url)),
        context_window: 100_000,
        max_output_tokens: 8_000,
        price: None,
        service_tier: Default::default(),
        fallback: Vec::new(),
    }
}

fn parse(api: Api, mut body: Value) -> Result<Forwarded, Refusal> {
    body["model"] = json!("m");
    Forwarded::parse(api, None, &HeaderMap::new(), body.to_string().as_bytes())
}

#[test]
fn whatever_is_billed_apart_is_refused_wherever_it_stands() {
    let search = json!([{"type": "web_search"}]);
    for body in [
        json!({"tools": [{"type": "web_search_20250305", "name": "web_search"}]}),
        json!({"tools": [{"type": "namespace", "tools": search}]}),
        json!({"tools": [{"type": "shell", "environment": {"type": "container_auto"}}]}),
        json!({"input": [{"type": "additional_tools", "tools": search}]}),
        json!({"context_management": {"edits": [{"type": "compact_20260112"}]}}),
        json!({"previous_response_id": "resp_1"}),
        json!({"speed": "fast"}),
        json!({"n": 2.5}),
    ] {
        assert!(parse(Api::OpenaiResponses, body.clone()).is_err(), "{body}");
    }
    let call = json!({"type": "tool_use", "input": {"tools": search}});
    parse(
        Api::AnthropicMessages,
        json!({
            "tools": [{"name": "a"}, {"type": "bash_20250124"}], "n": 1, "mcp_servers": [],
            "context_management": {"edits": [{"type": "clear_thinking_20251015"}]},
            "messages": [{"content": [call]}],
        }),
    )
    .unwrap();
}

#[test]
fn dearer_rates_are_taken_out_and_thinking_fits_the_limit() {
    let marker = |ttl: Option<&str>| match ttl {
        Some(ttl) => json!({"type": "ephemeral", "ttl": ttl}),
        None => json!({"type": "ephemeral"}),
    };
    let messages =
        |ttl| json!([{"content": [{"cache_control": marker(ttl), "input": {"ttl": 1}}]}]);
    let body = json!({
        "max_tokens": 32_000, "service_tier": "auto", "messages": messages(Some("1h")),
        "thinking": {"type": "enabled", "budget_tokens": 31_999},
    });
    let model = model(Api::AnthropicMessages, "https://api.anthropic.com/v1");
    let Adjusted { body, extras, .. } = parse(Api::AnthropicMessages, body).unwrap().adjust(&model);

    assert_eq!(
        body,
        json!({"messages": messages(None), "model": "m", "service_tier": "standard_only"})
    );
    assert!(extras.thinking_within(5_000).unwrap().contains("4999"));
    assert!(extras.thinking_within(64_000).unwrap().contains("31999"));
    assert_eq!(extras.thinking_within(1_024), None);
}

#[test]
fn only_known_headers_go_on() {
    let names =
        ["anthropic-beta", "x-api-key", "authorization", "accept-encoding", "openai-project"];
    let headers =
        names.map(|name| (name.parse().unwrap(), "x".parse().unwrap())).into_iter().collect();
    let request = Forwarded::parse(Api::OpenaiChat, None, &headers, br#"{"model": "m"}"#).unwrap();
    assert_eq!(Vec::from_iter(request.headers.keys()), ["anthropic-beta"]);
}

#[test]
fn a_bound_is_the_last_count_plus_what_is_new() {
    let (model, mut meter) = (model(Api::OpenaiChat, "http://h/v1"), PromptMeter::default());
    let long = |letter: &str| json!({"content": letter.repeat(40_000)});
    let measure = |meter: &PromptMeter, messages: Value| {
        meter.measure(&parse(Api::OpenaiChat, json!({"messages": messages})).unwrap(), &model)
    };
    let first = measure(&meter, json!([long("a")]));
    assert!(first.tokens.bound > 40_000);
    let tokens = Tokens { input: 10_000, output: 500, ..Tokens::default() };
    meter.count(first, Charge::Reported { tokens, cost: None });

    let bound = |messages| measure(&meter, messages).tokens.bound;
    assert!((10_500..12_000).contains(&bound(json!([long("a"), {"content": "more"}]))));
    assert!(bound(json!([long("a"), long("a")])) > 50_500);
    assert!((40_000..42_000).contains(&bound(json!([long("b")]))));
    assert_eq!(bound(json!([{"content": [{"type": "file", "file": {"file_id": "f"}}]}])), 100_000);
    assert!(
        bound(json!([{"content": [{"type": "image_url", "image_url": {"url": "u"}}]}])) > 16_000
    );
}

#[test]
fn a_reply_without_its_reasoning_has_its_blocks_renumbered() {
    let raw = |events: Value| RawReply {
        events: elements(&events).iter().map(|event| (None, event.to_string())).collect(),
        whole: None,
    };
    let (thinking, call) = (json!({"type": "thinking"}), json!({"type": "tool_use"}));
    let before = json!([
        {"index": 0, "content_block": thinking}, {"index": 0}, {"index": 1, "content_block": call},
        {"response": {"output": [{"type": "reasoning"}, call]}},
    ]);
    let after = json!([{"index": 0, "content_block": call}, {"response": {"output": [call]}}]);
    assert_eq!(raw(before).without_reasoning(), raw(after));
}

fn any_json() -> impl Strategy<Value = Value> {
    let names = "model|stream|tools|messages|input|content|type|thinking|budget_tokens|max_tokens|\
                 cache_control|ttl|index|source|data|call_id|output|stream_options";
    let leaf = prop_oneof![
        Just(Value::Null),
        any::<bool>().prop_map(Value::from),
        any::<u64>().prop_map(Value::from),
        "image|function|thinking|x".prop_map(Value::from),
    ];
    leaf.prop_recursive(4, 48, 5, move |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..4).prop_map(Value::from),
            prop::collection::vec((names, inner), 0..6).prop_map(Value::from_iter),
        ]
    })
}

proptest! {
    #[test]
    fn no_body_causes_a_panic(fields in any_json()) {
        RawReply { events: vec![(None, fields.to_string())], whole: None }.without_reasoning();
        let body = Value::Object(crate::json::into_object(fields));
        for api in [Api::OpenaiChat, Api::OpenaiResponses, Api::AnthropicMessages] {
            let Ok(request) = parse(api, body.clone()) else { continue };
            let model = model(api, "https://api.openai.com/v1");
            request.result_of("x");
            prop_assert!(PromptMeter::default().measure(&request, &model).tokens.bound > 0);
            let adjusted = request.adjust(&model);
            prop_assert!(LIMIT_FIELDS.iter().all(|field| adjusted.body.get(field).is_none()));
        }
    }
}
