//! Orch's requests, beside those that the vendors' Python SDKs make for the same input.

use super::*;

/// What a vendor's server could tell two clients apart by, apart from their own names.
fn essence(request: &Received) -> Value {
    let authorization = request.header("authorization");
    // A signature covers each client's own headers, so it is compared by itself.
    let scope = authorization.split(", ").next().unwrap();
    let headers = [
        "anthropic-version",
        "anthropic-beta",
        "content-type",
        "x-api-key",
        "x-amz-security-token",
    ];
    // Anthropic's client for Azure sends its key in both of the headers that are accepted.
    let key = Some(request.header("api-key")).filter(|_| request.header("x-api-key").is_empty());
    json!([
        request.method.as_str(),
        request.uri.to_string(),
        scope,
        key,
        headers.map(|it| request.header(it)),
        request.json()
    ])
}

#[test]
#[ignore = "needs the vendors' Python SDKs"]
fn requests_and_signatures_equal_those_of_the_vendors_sdks() {
    let signed = format!(
        "AWS_ACCESS_KEY_ID=MADEUP AWS_SECRET_ACCESS_KEY={AWS_SECRET} AWS_SESSION_TOKEN={API_KEY}"
    );
    let bearer = format!("AWS_BEARER_TOKEN_BEDROCK={API_KEY}");
    let cases = [
        ("mantle", format!("bedrock/anthropic.{SONNET}"), signed.clone()),
        ("mantle", format!("bedrock/anthropic.{SONNET}"), bearer.clone()),
        ("openai-runtime", "bedrock/global.openai.gpt-6.1-sol".into(), signed.clone()),
        ("openai-mantle", "bedrock/openai.gpt-6.1-sol".into(), signed),
        ("openai-mantle", "bedrock/openai.gpt-6.1-sol".into(), bearer),
        (
            "vertex",
            "vertex/claude-haiku-4-5@20251001".into(),
            "GCE_METADATA_HOST=@HOST GCE_METADATA_IP=@HOST".into(),
        ),
        ("foundry", format!("azure/{SONNET}"), format!("ANTHROPIC_FOUNDRY_API_KEY={API_KEY}")),
        ("azure", "azure/gpt-6.1-sol".into(), format!("AZURE_OPENAI_API_KEY={API_KEY}")),
        ("federation", sources().pop().unwrap().0, sources().pop().unwrap().1),
    ];
    for (client, model, variables) in cases {
        let world = World::new(&model, &variables, steps([done()]));
        world.project.run(&single("agent: explore", "")).exits(0);
        let ours = world.cloud.http.received();
        let last = ours.last().unwrap();
        let headers: serde_json::Map<_, _> = last
            .headers
            .keys()
            .map(|it| (it.to_string(), json!(last.header(it.as_str()))))
            .collect();
        let input = json!({
            "client": client,
            "url": world.cloud.http.url(),
            "path": last.uri.path(),
            "model": model.split_once('/').unwrap().1,
            "headers": headers,
            "body": String::from_utf8_lossy(&last.body),
        });
        world.project.write("input.json", input.to_string());
        world.cloud.state().issued = 0;
        let script =
            format!("python3 {}/tests/clouds/sdks.py < ../input.json", source_root().display());
        let resigned = world.project.bash(&script, &Default::default()).exits(0).stdout;

        let theirs = world.cloud.http.received().split_off(ours.len());
        let posts = |all: &[Received]| {
            all.iter().filter(|it| it.method == "POST").map(essence).collect::<Vec<_>>()
        };
        assert_eq!(posts(&ours), posts(&theirs), "{client}");
        let signature = last.header("authorization").split_once("Signature=").map_or("", |it| it.1);
        assert_eq!(resigned.trim(), signature, "{client}");
    }
}
