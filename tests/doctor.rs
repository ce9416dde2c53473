//! `orch doctor --live`.

use crate::support::*;

pub(crate) fn obedient(request: &Request) -> Reply {
    match request.tools()[..] {
        ["report"] => call("report", json!({"word": "plum"})),
        _ if request.text().contains("Count") => say(&"1, 2, 3, ".repeat(20)),
        _ => say("Yes."),
    }
}

#[test]
fn each_configured_model_is_tried_for_under_a_cent() {
    for api in Api::ALL {
        let project = Project::new();
        let server = project.serve_with(Settings::on(api), obedient);
        let all = project.orch(&["doctor", "--live"]).exits(0);
        assert_mentions(
            &all.stdout,
            &["A run would use `test/small`", "test/large", "test/unpriced", "the key in TEST_KEY"],
        );
        assert_omits(&all.text(), &[KEY]);

        let before = server.bill().ticks();
        let one = project.orch(&["doctor", "--live", "--model", "test/large"]).exits(0).stdout;
        for check in ["request", "streaming", "usage", "output limit", "tool call", "caching"] {
            assert_mentions(&one, &[&format!("ok    {check}")]);
        }
        assert!(server.bill().ticks() - before < USD / 100);
    }
}

#[test]
fn a_dear_model_is_tried_only_as_far_as_a_cent_goes() {
    let project = Project::new();
    let server = project.serve(obedient);
    let workflow =
        project.workflow(&single("", "models: {test/small: {price: {input: 30, output: 150}}}"));
    let said =
        project.orch(&["doctor", "--live", &workflow, "--model", "test/small"]).exits(0).stdout;
    assert_mentions(&said, &["ok    output limit", "not tried, since it could pass a cent"]);
    assert_eq!(server.requests().len(), 1);
}

#[test]
fn what_is_wrong_is_named_and_fails_the_command() {
    for (reply, words) in [
        (say("No.").with(Fault::BadKey), "Put a valid key in TEST_KEY"),
        (say("No.").with(Fault::NoUsage), "error usage"),
        (say("No."), "error tool call"),
    ] {
        let project = Project::new();
        project.serve(steps([reply]));
        assert_mentions(
            &project.orch(&["doctor", "--live", "--model", "test/small"]).exits(1).stdout,
            &[words],
        );
    }
    assert_mentions(
        &Project::new().orch(&["doctor", "--live"]).exits(2).stderr,
        &["no model is configured"],
    );
}

#[test]
fn a_server_that_ignores_the_output_limit_is_found_out() {
    let reply = json!({
        "choices": [{"message": {"role": "assistant", "content": "1, 2"}, "finish_reason": "stop"}],
        "usage": {"prompt_tokens": 20, "completion_tokens": 90},
    });
    let server = Recorder::start(move |_| {
        std::future::ready(axum::response::IntoResponse::into_response((
            [("content-type", "application/json")],
            reply.to_string(),
        )))
    });
    let project = Project::new();
    let config = format!(
        "model: own/m\nproviders: {{own: {{api: openai-chat, base_url: '{}/v1'}}}}",
        server.url()
    );
    project.write("home/.config/orch/config.yaml", config);
    let said = project.orch(&["doctor", "--live"]).exits(1).stdout;
    assert_mentions(
        &said,
        &["90 tokens were billed at a limit of 16", "cannot hold", "the reply came whole"],
    );
}
