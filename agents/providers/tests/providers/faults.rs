//! What each failure means, and whether it may have cost money.

use std::future::ready;
use std::time::Duration;

use orch_agents::money::Ticks;
use orch_agents::provider::Api;
use orch_agents::usage::{Charge, Tokens};
use orch_providers::{Exchange, Fault};
use serde_json::{Value, json};
use tokio::sync::Notify;

use crate::support::*;

fn kind(exchange: &Exchange) -> String {
    let fault = format!("{:?}", exchange.result.as_ref().unwrap_err());
    fault.split(' ').next().unwrap().into()
}

async fn answered(status: u16, headers: &str, body: Value) -> Exchange {
    Rig::new(Api::OpenaiResponses, Canned::status(status, headers, body)).await.ask().await
}

fn says(message: &str) -> Value {
    json!({"error": {"message": message}})
}

#[tokio::test]
async fn every_error_status_has_a_meaning_and_a_charge() {
    let cases = [
        (307, "location: /elsewhere\r\n", says(""), "Refused"),
        (400, "", says("bad schema"), "Rejected"),
        (400, "x-should-retry: true\r\n", says("odd"), "Unavailable"),
        (400, "", says("Prompt is too long"), "Overflow"),
        (400, "", json!({"error": {"code": "context_length_exceeded"}}), "Overflow"),
        (400, "", json!([says("exceeds the maximum number of tokens allowed")]), "Overflow"),
        (400, "", json!({"error": "This model's maximum prompt length is 5"}), "Overflow"),
        (400, "", says("block is bound to a different conversation"), "StaleReasoning"),
        (400, "", says("You have reached your specified API usage limits"), "Refused"),
        (400, "", says("API key not valid"), "Refused"),
        (400, "", says("Model Not Exist"), "Refused"),
        (400, "", says("Input is too long for requested model."), "Overflow"),
        (400, "", says("Please reduce the length of the messages or completion."), "Overflow"),
        (400, "", json!({"error": {"code": "content_filter"}}), "Blocked"),
        (400, "", json!({"error": {"type": "budget_exceeded"}}), "Refused"),
        (429, "", says("Too many tokens, please wait before trying again."), "RateLimited"),
        (429, "", says("Your project has exceeded its monthly spending cap."), "Refused"),
        (429, "", says("Your prepayment credits are depleted."), "Refused"),
        (
            429,
            "",
            json!({"error": {"details": [{"violations": [{"quotaId": "RequestsPerDay"}]}]}}),
            "Refused",
        ),
        (
            429,
            "x-amzn-errortype: ThrottlingException\r\n",
            json!({"Message": "Wait."}),
            "RateLimited",
        ),
        (
            400,
            "x-amzn-errortype: ValidationException\r\n",
            json!({"Message": "Input is too long for requested model"}),
            "Overflow",
        ),
        (429, "", json!([{"error": {"code": 429, "status": "RESOURCE_EXHAUSTED"}}]), "RateLimited"),
        (404, "", json!({"error": {"code": "DeploymentNotFound"}}), "Refused"),
        (401, "", says("no"), "Refused"),
        (402, "", says("no"), "Refused"),
        (402, "retry-after: 1\r\n", says("in flight"), "RateLimited"),
        (403, "", says("no"), "Forbidden"),
        (403, "", says("Your input was flagged"), "Forbidden"),
        (403, "", says("API key expired"), "Refused"),
        (404, "", says("no"), "Refused"),
        (408, "", says("slow"), "Unavailable"),
        (409, "", says("busy"), "Unavailable"),
        (413, "", json!("<html>"), "Overflow"),
        (429, "", says("You exceeded your current quota"), "RateLimited"),
        (429, "", json!({"error": {"type": "insufficient_quota"}}), "Refused"),
        (429, "", json!({"error": {"code": "project_spend_limit_exceeded"}}), "Refused"),
        (
            429,
            "",
            json!({"error": {"details": {"error_code": "enforced_spend_limit_reached"}}}),
            "Refused",
        ),
        (500, "", says("oops"), "Unavailable"),
        (500, "x-should-retry: false\r\n", says("oops"), "Rejected"),
        (502, "", says("gateway"), "Unavailable"),
        (504, "", says("gateway"), "Unavailable"),
        (524, "", says("gateway"), "Unavailable"),
        (529, "", says("overloaded"), "Unavailable"),
    ];
    for (status, headers, body, expected) in cases {
        let charge = if body == says("gateway") { Charge::unknown() } else { Charge::Free };
        let exchange = answered(status, headers, body).await;
        assert_eq!((&*kind(&exchange), exchange.charge), (expected, charge), "{exchange:?}");
    }
    let overflow = Rig::new(Api::OpenaiChat, Canned::captured("overflow-chat")).await.ask().await;
    assert_eq!(kind(&overflow), "Overflow");
}

#[tokio::test]
async fn a_wait_is_read_in_each_of_its_forms() {
    let date =
        "date: Fri, 25 Dec 2026 07:00:00 GMT\r\nretry-after: Fri, 25 Dec 2026 07:00:30 GMT\r\n";
    let cases = [
        ("retry-after: 1.5\r\n", Some(1500)),
        ("retry-after: 9\r\nretry-after-ms: 250\r\n", Some(250)),
        (date, Some(30_000)),
        ("retry-after: Thu, 01 Jan 2015 00:00:00 GMT\r\n", Some(0)),
        ("retry-after: 1e300\r\n", Some(604_800_000)),
        ("retry-after: NaN\r\n", None),
        ("retry-after: -1\r\n", None),
    ];
    for (headers, millis) in cases {
        let result = answered(429, headers, says("slow down")).await.result;
        let Err(Fault::RateLimited { retry_after, .. }) = result else { panic!("{result:?}") };
        assert_eq!(retry_after, millis.map(Duration::from_millis), "{headers}");
    }
}

#[tokio::test]
async fn a_refusal_names_the_variable_and_never_the_key() {
    let rig =
        Rig::new(Api::OpenaiChat, Canned::status(401, "", says(&format!("Bad key {KEY}.")))).await;
    assert_eq!(
        rig.ask().await.result.unwrap_err().to_string(),
        format!(
            "provider `p` at http://127.0.0.1:{} answered 401: Bad key ***. Put a valid key in TEST_KEY",
            rig.server.port
        )
    );
    assert!(!format!("{:?}", rig.client).contains(KEY));
}

#[tokio::test]
async fn an_error_inside_a_200_keeps_the_reservation_unless_the_request_was_turned_away() {
    let failed = |code| json!({"type": "response.failed", "response": {"error": {"code": code}}});
    let cases = [
        (Api::OpenaiChat, json!({"error": {"code": 502, "message": "upstream"}}), "Broken"),
        (Api::OpenaiChat, json!({"error": {"code": 429, "message": "slow"}}), "RateLimited"),
        (Api::OpenaiChat, finish("error"), "Broken"),
        (Api::OpenaiChat, json!("[DONE]"), "Broken"),
        (Api::OpenaiChat, json!("<html>"), "Broken"),
        (Api::OpenaiResponses, failed("server_error"), "Broken"),
        (Api::OpenaiResponses, failed("context_length_exceeded"), "Overflow"),
        (Api::OpenaiResponses, json!({"type": "error", "code": "insufficient_quota"}), "Refused"),
        (Api::AnthropicMessages, json!({"error": {"type": "overloaded_error"}}), "Unavailable"),
    ];
    for (api, event, expected) in cases {
        let exchange = Rig::new(api, Canned::events(&[event])).await.ask().await;
        let charge = if matches!(expected, "Broken" | "Unavailable") {
            Charge::unknown()
        } else {
            Charge::Free
        };
        assert_eq!((&*kind(&exchange), exchange.charge), (expected, charge), "{exchange:?}");
    }
}

#[tokio::test]
async fn a_reply_that_stops_half_way_is_broken_and_unreported() {
    for api in APIS {
        for ending in [Ending::Proper, Ending::Cut, Ending::Stall] {
            let responses = vec![Canned::tool_call(api).first_half(ending)];
            let rig = Rig::with(api, "m", responses, |provider| {
                if ending == Ending::Stall {
                    provider.idle_timeout = Duration::from_millis(300);
                }
            });
            let exchange = rig.await.ask().await;
            assert_eq!(kind(&exchange), "Broken");
            assert!(matches!(exchange.charge, Charge::Unreported { .. }));
        }
    }
}

#[tokio::test]
async fn a_whole_reply_survives_what_happens_after_it() {
    for api in APIS {
        let exchange = Rig::new(api, Canned { ending: Ending::Cut, ..Canned::tool_call(api) })
            .await
            .ask()
            .await;
        assert!(exchange.result.is_ok() && matches!(exchange.charge, Charge::Reported { .. }));
    }
}

#[tokio::test]
async fn an_endless_event_is_cut_off() {
    let flood = Canned::status(200, "", format!("data: {}", "x".repeat(17 << 20)));
    let fault = Rig::new(Api::OpenaiChat, flood).await.ask().await.result.unwrap_err();
    assert!(fault.to_string().contains("sent more than"), "{fault}");
}

#[tokio::test]
async fn cancelling_is_free_only_before_the_request_leaves() {
    let api = Api::AnthropicMessages;
    let half = |ending| Canned::tool_call(api).first_half(ending);
    let rig = Rig::with(api, "m", vec![half(Ending::Silence), half(Ending::Stall)], |_| {}).await;
    let prepared = rig.client.prepare(&rig.model, request(&[user("Hello")]));
    let cancelled = |charge| Exchange { charge, result: Err(Fault::Cancelled) };

    assert_eq!(rig.client.send(&prepared, 40, || {}, ready(())).await, cancelled(Charge::Free));
    assert!(rig.server.received().is_empty());

    let exchange = rig.client.send(&prepared, 40, || {}, rig.server.arrival.notified()).await;
    assert_eq!(exchange, cancelled(Charge::unknown()));

    let started = Notify::new();
    let exchange =
        rig.client.send(&prepared, 40, || started.notify_one(), started.notified()).await;
    let seen = Tokens { input: 1, cache_read: 161, ..Tokens::default() };
    assert_eq!(exchange, cancelled(Charge::Unreported { seen, at_least: Ticks::new(171) }));
}
