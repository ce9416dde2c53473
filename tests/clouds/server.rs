//! A simulated cloud: the services that issue tokens, and a gateway to the strict model server that
//! takes only tokens that they have issued.

use std::net::SocketAddr;
use std::sync::{Arc, Mutex, MutexGuard};

use axum::body::Body;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use jiff::{SignedDuration, Timestamp};

use crate::support::*;

pub(crate) const API_KEY: &str = "made-up-cloud-key-0123456789";
pub(crate) const AWS_SECRET: &str = "made-up-aws-secret-0123456789";
/// Every issued token begins with this.
pub(crate) const ISSUED: &str = "made-up-issued-token";
pub(crate) const JOB_SECRET: &str = "made-up-job-secret-0123456789";

pub(crate) struct Cloud {
    pub(crate) http: Recorder,
    state: Arc<Mutex<State>>,
}

pub(crate) struct State {
    /// The tokens that the gateway takes.
    pub(crate) valid: Vec<String>,
    pub(crate) issued: usize,
    /// In seconds, for new tokens.
    pub(crate) life: i64,
}

impl Cloud {
    pub(crate) fn before(server: &Server, api: Api) -> Self {
        let state = State { valid: vec![API_KEY.into()], issued: 0, life: 3600 };
        let state = Arc::new(Mutex::new(state));
        let (shared, upstream) = (Arc::clone(&state), server.address());
        let url = format!("http://{upstream}").parse().unwrap();
        let client = orch_providers::client_for(&url, &|_| None).unwrap();
        let http = Recorder::start(move |request| {
            let answer = shared.lock().unwrap().answer(&request);
            let client = client.clone();
            async move {
                match answer {
                    Some(answer) => answer,
                    None => forward(client, upstream, api, request).await,
                }
            }
        });
        Self { http, state }
    }

    pub(crate) fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    /// For a model's script, which starts before the cloud does.
    pub(crate) fn shared_state(&self) -> Arc<Mutex<State>> {
        Arc::clone(&self.state)
    }

    pub(crate) fn model_requests(&self) -> Vec<Received> {
        let mut all = self.http.received();
        all.retain(|request| request.json()["stream"] == true);
        all
    }
}

impl State {
    pub(crate) fn issue(&mut self) -> String {
        self.issued += 1;
        self.valid.push(format!("{ISSUED}-{}", self.issued));
        self.valid[self.valid.len() - 1].clone()
    }

    /// `None` for a model request that may pass.
    fn answer(&mut self, request: &Received) -> Option<Response> {
        let refuse = |status: u16, why: &str| {
            let status = StatusCode::from_u16(status).unwrap();
            Some((status, json!({"error": {"message": why}}).to_string()).into_response())
        };
        if request.json()["stream"] == true {
            let is_signed = request.header("authorization").starts_with("AWS4-HMAC-SHA256 ");
            let carriers =
                ["authorization", "x-api-key", "api-key"].map(|name| request.header(name));
            let token = match carriers.iter().filter(|it| !it.is_empty()).collect::<Vec<_>>()[..] {
                [_] if is_signed => request.header("x-amz-security-token"),
                [one] => one.trim_start_matches("Bearer "),
                // Azure takes a key in both of its headers.
                [one, other] if one == other && carriers[0].is_empty() => one,
                _ => return refuse(401, "send exactly one credential"),
            };
            return match self.valid.iter().any(|it| it == token) {
                true => None,
                false if is_signed => {
                    let name =
                        [("x-amzn-errortype", "ExpiredTokenException:http://internal.amazon.com/")];
                    Some(
                        (StatusCode::FORBIDDEN, name, json!({"Message": "Expired."}).to_string())
                            .into_response(),
                    )
                }
                false => refuse(401, &format!("{token} has expired")),
            };
        }
        let (life, json) = (self.life, request.json());
        let end = Timestamp::now() + SignedDuration::from_secs(life);
        let oauth = |token: String| {
            json!({"access_token": token, "token_type": "Bearer", "expires_in": life, "issued_token_type": "urn:ietf:params:oauth:token-type:access_token"}).to_string()
        };
        let is_job_token =
            |token: &str, audience: &str| token == format!("job-token-for-{audience}");
        let body = match request.uri.path() {
            "/oidc" if request.header("authorization") == format!("Bearer {JOB_SECRET}") => {
                json!({"value": format!("job-token-for-{}", request.field("audience"))}).to_string()
            }
            "/v1/oauth/token" if is_job_token(json["assertion"].as_str()?, "https://api.anthropic.com") => oauth(self.issue()),
            "/sts/" if is_job_token(&request.field("WebIdentityToken"), "sts.amazonaws.com") => format!(
                "<AssumeRoleWithWebIdentityResponse><AssumeRoleWithWebIdentityResult><Credentials>\
                 <AccessKeyId>MADEUP</AccessKeyId><SecretAccessKey>{AWS_SECRET}</SecretAccessKey>\
                 <SessionToken>{}</SessionToken><Expiration>{end}</Expiration></Credentials>\
                 </AssumeRoleWithWebIdentityResult></AssumeRoleWithWebIdentityResponse>",
                self.issue()
            ),
            "/container" => json!({"AccessKeyId": "MADEUP", "SecretAccessKey": AWS_SECRET, "Token": self.issue(), "Expiration": end}).to_string(),
            "/google" if is_job_token(&request.field("subject_token"), "google") => oauth(self.issue()),
            "/computeMetadata/v1/instance/service-accounts/default/token" if request.header("metadata-flavor") == "Google" => oauth(self.issue()),
            "/tenant/oauth2/v2.0/token"
                if request.field("client_secret") == JOB_SECRET
                    || is_job_token(&request.field("client_assertion"), "api://AzureADTokenExchange") => oauth(self.issue()),
            "/managed" if request.header("x-identity-header") == JOB_SECRET => {
                json!({"access_token": self.issue(), "expires_on": end.as_second().to_string(), "token_type": "Bearer", "resource": request.field("resource")}).to_string()
            }
            _ => return refuse(400, "this exchange is not allowed"),
        };
        Some(
            ([("content-type", "application/json"), ("metadata-flavor", "Google")], body)
                .into_response(),
        )
    }
}

async fn forward(
    client: reqwest::Client,
    upstream: SocketAddr,
    api: Api,
    request: Received,
) -> Response {
    let mut body = request.json();
    if let Some((model, _)) =
        request.uri.path().rsplit('/').next().and_then(|it| it.split_once(':'))
    {
        assert!(body["model"].is_null() && body["anthropic_version"].is_string(), "{body}");
        body["model"] = model.into();
    }
    let sent = client.post(format!("http://{upstream}{}", api.path())).bearer_auth(KEY);
    let version = body["anthropic_version"].as_str().unwrap_or(request.header("anthropic-version"));
    let sent = sent.header("content-type", "application/json").header("anthropic-version", version);
    let response = sent.body(body.to_string()).send().await.unwrap();
    let (status, mut headers) = (response.status(), response.headers().clone());
    headers.remove("transfer-encoding");
    if body["service_tier"] == "flex" && status.is_success() {
        let text = response
            .text()
            .await
            .unwrap()
            .replace("\"usage\":{", "\"service_tier\":\"flex\",\"usage\":{");
        return (status, headers, text).into_response();
    }
    (status, headers, Body::from_stream(response.bytes_stream())).into_response()
}
