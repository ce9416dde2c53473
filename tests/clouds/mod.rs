//! Bedrock, Vertex AI and Azure, and credentials that expire. Every source is on loopback.

mod recipes;
mod renewal;
mod sdks;
pub(crate) mod server;

use self::server::{API_KEY, AWS_SECRET, Cloud, ISSUED, JOB_SECRET};
use crate::support::*;

const SONNET: &str = "claude-sonnet-5-5";

/// A project whose `model` is reached through a simulated cloud.
struct World {
    project: Project,
    server: Server,
    cloud: Cloud,
    model: String,
    _entra: Relay,
}

impl World {
    /// `variables` are `NAME=VALUE`, separated by spaces. In them, `@URL` and `@HOST` are the
    /// cloud's address, and `@DIR` is a folder of token files.
    fn new(
        model: &str,
        variables: &str,
        replies: impl FnMut(&Request) -> Reply + Send + 'static,
    ) -> Self {
        let api = match model {
            _ if model.contains("claude") => Api::Messages,
            _ if model.contains("gemini") => Api::Chat,
            _ => Api::Responses,
        };
        let mut project = Project::new();
        let server = project.serve_with(Settings::on(api), replies);
        let (cloud, authority) = (Cloud::before(&server, api), Authority::new());
        let (url, entra) = (cloud.http.url(), Relay::tls(&authority, cloud.http.address));
        project.write("outside/ca.pem", authority.pem());
        for (file, audience) in [
            ("aws", "sts.amazonaws.com"),
            ("azure", "api://AzureADTokenExchange"),
            ("anthropic", "https://api.anthropic.com"),
            ("google", "google"),
        ] {
            project.write(&format!("outside/{file}.jwt"), format!("job-token-for-{audience}"));
        }
        let google = json!({
            "type": "external_account",
            "audience": "//iam.googleapis.com/projects/1/locations/global/workloadIdentityPools/ci/providers/ci",
            "subject_token_type": "urn:ietf:params:oauth:token-type:jwt",
            "token_url": format!("{url}/google"),
            "credential_source": {"file": project.path("outside/google.jwt")},
        });
        project.write("outside/google.json", google.to_string());
        let usual = format!(
            "AWS_REGION=eu-west-1 AWS_ENDPOINT_URL_STS=@URL/sts GOOGLE_CLOUD_PROJECT=shop GOOGLE_CLOUD_LOCATION=global \
             AZURE_AUTHORITY_HOST=https://{} SSL_CERT_FILE=@DIR/ca.pem",
            entra.address
        );
        let all = format!("{usual} {variables}")
            .replace("@URL", &url)
            .replace("@HOST", &cloud.http.address.to_string())
            .replace("@DIR", &project.path("outside"));
        for (name, value) in all.split_whitespace().filter_map(|pair| pair.split_once('=')) {
            project.set_env(name, value);
        }
        let provider = model.split_once('/').unwrap().0;
        let path = if provider == "anthropic" { "/v1" } else { "" };
        let config = format!(
            "model: {model}\nproviders: {{{provider}: {{base_url: '{url}{path}'}}}}\nmodels: {{{model}: {{max_output_tokens: 2000}}}}"
        );
        project.write("home/.config/orch/config.yaml", config);
        Self { project, server, cloud, model: model.into(), _entra: entra }
    }

    /// Asserts that no credential is in the run's output or in what it stored.
    #[track_caller]
    fn assert_keeps_secrets(&self, finished: &Finished) {
        let stored = self
            .project
            .files_under("home/.local")
            .into_iter()
            .map(|it| std::fs::read(it).unwrap());
        let sent = self.server.requests().into_iter().map(|request| request.text());
        for text in stored
            .map(|bytes| String::from_utf8_lossy(&bytes).into_owned())
            .chain(sent)
            .chain([finished.text()])
        {
            for secret in [API_KEY, AWS_SECRET, ISSUED, JOB_SECRET, "job-token-for"] {
                assert!(!text.contains(secret), "{} leaks {secret}", self.model);
            }
        }
    }
}

/// Each source of credentials: a model, and the variables that choose the source.
fn sources() -> Vec<(String, String)> {
    let job = format!(
        "ACTIONS_ID_TOKEN_REQUEST_URL=@URL/oidc?api-version=2.0 ACTIONS_ID_TOKEN_REQUEST_TOKEN={JOB_SECRET}"
    );
    let role = "AWS_ROLE_ARN=arn:aws:iam::123456789012:role/orch";
    let application = "AZURE_TENANT_ID=tenant AZURE_CLIENT_ID=client";
    let rule = "ANTHROPIC_FEDERATION_RULE_ID=fdrl_1 ANTHROPIC_ORGANIZATION_ID=org";
    let (bedrock, azure) =
        (format!("bedrock/global.anthropic.{SONNET}"), "azure/gpt-6.1-sol".to_owned());
    vec![
        (bedrock.clone(), format!("{role} {job}")),
        (bedrock.clone(), format!("{role} AWS_WEB_IDENTITY_TOKEN_FILE=@DIR/aws.jwt")),
        (bedrock, "AWS_CONTAINER_CREDENTIALS_FULL_URI=@URL/container".into()),
        (format!("vertex/{SONNET}"), "GOOGLE_APPLICATION_CREDENTIALS=@DIR/google.json".into()),
        ("vertex/gemini-3.8-flash".into(), "GCE_METADATA_HOST=@HOST".into()),
        (azure.clone(), format!("{application} {job}")),
        (azure.clone(), format!("{application} AZURE_CLIENT_SECRET={JOB_SECRET}")),
        (
            format!("azure/{SONNET}"),
            format!("{application} AZURE_FEDERATED_TOKEN_FILE=@DIR/azure.jwt"),
        ),
        (azure, format!("IDENTITY_ENDPOINT=@URL/managed IDENTITY_HEADER={JOB_SECRET}")),
        (format!("anthropic/{SONNET}"), format!("{rule} {job}")),
        (
            format!("anthropic/{SONNET}"),
            format!("{rule} ANTHROPIC_IDENTITY_TOKEN_FILE=@DIR/anthropic.jwt"),
        ),
    ]
}

#[test]
fn a_region_adds_its_surcharge_to_the_bill() {
    let cost = |profile: &str| {
        let world = World::new(
            &format!("bedrock/{profile}.anthropic.{SONNET}"),
            &format!("AWS_BEARER_TOKEN_BEDROCK={API_KEY}"),
            steps([done()]),
        );
        let report = world.project.run(&single("agent: explore", "")).report(0);
        assert_eq!(world.cloud.model_requests()[0].uri.path(), "/anthropic/v1/messages");
        (report.usage.total_cost_usd_ticks.unwrap(), world.server.bill().ticks())
    };
    let ((global, list), (regional, _)) = (cost("global"), cost("eu"));
    assert_eq!((global, regional), (list, list * 11 / 10));
}

#[test]
fn a_cloud_that_no_workflow_uses_is_never_asked() {
    let world = World::new(&sources()[0].0, &sources()[0].1, steps([done()]));
    world.project.serve(steps([done()]));
    let hook = "hooks: {run_start: [{run: 'test -n \"$ACTIONS_ID_TOKEN_REQUEST_TOKEN\"'}]}";
    assert_omits(&world.project.run(&single("agent: explore", hook)).exits(0).stderr, &["warning"]);
    assert!(world.cloud.http.received().is_empty());
}

#[test]
fn what_is_missing_is_named_before_anything_is_spent() {
    let (bedrock, role) = (
        format!("bedrock/global.anthropic.{SONNET}"),
        "AWS_ROLE_ARN=arn:aws:iam::123456789012:role/orch",
    );
    let cases = [
        (&bedrock, "AWS_REGION=".to_owned(), "no valid `region`"),
        (&bedrock, "AWS_REGION=evil.example/".into(), "no valid `region`"),
        (&bedrock, String::new(), "AWS_BEARER_TOKEN_BEDROCK"),
        (&bedrock, format!("{role} GITHUB_ACTIONS=true"), "id-token: write"),
        (&format!("vertex/{SONNET}"), "GOOGLE_CLOUD_PROJECT=".into(), "GOOGLE_CLOUD_PROJECT"),
        (
            &format!("vertex/{SONNET}"),
            "GOOGLE_APPLICATION_CREDENTIALS=@DIR/none.json".into(),
            "none.json",
        ),
        (&"azure/gpt-6.1-sol".into(), "AZURE_CLIENT_SECRET=made-up".into(), "AZURE_TENANT_ID"),
        (
            &format!("anthropic/{SONNET}"),
            "ANTHROPIC_FEDERATION_RULE_ID=r ANTHROPIC_IDENTITY_TOKEN=made-up".into(),
            "ANTHROPIC_ORGANIZATION_ID",
        ),
    ];
    for (model, variables, words) in cases {
        let world = World::new(model, &variables, steps([done()]));
        assert_mentions(
            &world.project.run(&single("agent: explore", "")).exits(2).stderr,
            &[words],
        );
        assert!(world.server.requests().is_empty());
    }
}

#[test]
fn flex_costs_half_and_steps_up_only_when_asked() {
    let no_capacity =
        done().with(Fault::Status(429, "resource_unavailable", "Resource Unavailable"));
    let run = |settings: &str, refusals: usize| {
        let (mut refused, refusal) = (0..refusals, no_capacity.clone());
        let world = World::new(
            "azure/gpt-6.1-sol",
            &format!("AZURE_OPENAI_API_KEY={API_KEY}"),
            move |request| {
                let is_flex = request.raw.contains(r#""service_tier":"flex""#);
                if is_flex && refused.next().is_some() { refusal.clone() } else { done() }
            },
        );
        let top = format!("models: {{azure/gpt-6.1-sol: {{service_tier: flex, {settings}}}}}");
        let finished = world.project.run(&single("agent: explore", &top));
        let (stderr, report) = (finished.stderr.clone(), finished.report(0));
        (report.usage.total_cost_usd_ticks.unwrap() * 100 / world.server.bill().ticks(), stderr)
    };
    assert_eq!(run("", 2).0, 50);
    let (percent, stderr) = run("step_up_after: 1s", usize::MAX);
    assert_eq!(percent, 100);
    assert_mentions(&stderr, &["at the flex tier keeps failing", "Resource Unavailable"]);
}

#[test]
fn claude_on_azure_gets_its_own_key_and_no_hook_gets_either() {
    let keys =
        format!("AZURE_OPENAI_API_KEY=made-up-other-key ANTHROPIC_FOUNDRY_API_KEY={API_KEY}");
    let world = World::new(&format!("azure/{SONNET}"), &keys, steps([done()]));
    let hook = "hooks: {run_start: [{run: '! env | grep -q _API_KEY', on_error: deny}]}";
    // Naming the cloud again keeps the user config's `base_url`.
    let top = format!("{hook}\nproviders: {{azure: {{cloud: azure, max_concurrent: 2}}}}");
    world.project.run(&single("agent: explore", &top)).exits(0);
}
