//! Anthropic's workload identity federation: an identity token is exchanged for an access token.

use std::time::{Duration, SystemTime};

use orch_agents::provider::cloud::Identity;
use orch_base::text::abridge;
use reqwest::Url;
use reqwest::header::{CONTENT_TYPE, HeaderValue};
use serde_json::{Value, json};

use super::{Credential, Issued, github};
use crate::Machine;
use crate::errors::ApiError;
use crate::network::causes;

const AUDIENCE: &str = "https://api.anthropic.com";
const TOKEN_BETA: &str = "oauth-2025-04-20";
const EXCHANGE_BETAS: &str = "oauth-2025-04-20,oidc-federation-2026-04-01";

pub(super) async fn obtain(base_url: &str, machine: &Machine) -> Result<Issued, String> {
    let required = |name: &str| machine.variable(name).ok_or_else(|| format!("{name} is not set"));
    let assertion = identity_token(machine).await?;
    let mut body = json!({
        "grant_type": "urn:ietf:params:oauth:grant-type:jwt-bearer",
        "assertion": assertion,
        "federation_rule_id": required(Identity::ANTHROPIC_RULE_VARIABLE)?,
        "organization_id": required("ANTHROPIC_ORGANIZATION_ID")?,
    });
    for field in ["service_account_id", "workspace_id"] {
        if let Some(id) = machine.variable(&format!("ANTHROPIC_{}", field.to_uppercase())) {
            body[field] = id.into();
        }
    }
    let url = Url::parse(&format!("{base_url}/oauth/token")).map_err(|error| error.to_string())?;
    let request = machine.http(&url)?.post(url).header("anthropic-beta", EXCHANGE_BETAS);
    let request = request.header(CONTENT_TYPE, "application/json").body(body.to_string());
    let response = request.send().await.map_err(|error| causes(&error))?;
    let (status, text) =
        (response.status(), response.text().await.map_err(|error| causes(&error))?);
    let reply: Value = serde_json::from_str(&text).unwrap_or_default();
    if !status.is_success() {
        let error = ApiError::from_body(&text);
        let said = reply["error_description"].as_str().unwrap_or(error.words());
        return Err(format!(
            "the exchange answered {status}: {}",
            abridge(&said.replace(&assertion, "***"), 400)
        ));
    }
    let (token, seconds) = (reply["access_token"].as_str().zip(reply["expires_in"].as_u64()))
        .ok_or("the exchange's answer lacks `access_token` or `expires_in`")?;
    let mut headers = Credential::bearer(token)?;
    headers.insert("anthropic-beta", HeaderValue::from_static(TOKEN_BETA));
    let expires = SystemTime::now().checked_add(Duration::from_secs(seconds));
    Ok(Issued { credential: Credential::Token(headers), expires })
}

/// The file is read each time, since its platform replaces it.
async fn identity_token(machine: &Machine) -> Result<String, String> {
    if let Some(path) = machine.variable("ANTHROPIC_IDENTITY_TOKEN_FILE") {
        let token = tokio::fs::read_to_string(&path).await;
        return Ok(token.map_err(|error| format!("cannot read {path}: {error}"))?.trim().into());
    }
    match machine.variable("ANTHROPIC_IDENTITY_TOKEN") {
        Some(token) => Ok(token),
        None if github::is_job(machine) => github::token(AUDIENCE, machine).await,
        None => {
            Err("neither ANTHROPIC_IDENTITY_TOKEN nor ANTHROPIC_IDENTITY_TOKEN_FILE is set".into())
        }
    }
}
