//! The OIDC token of a job of GitHub Actions. It lasts minutes, so each renewal asks for a new one.

use std::io::Write;

use orch_agents::provider::cloud::Identity;
use reqwest::Url;
use serde_json::Value;
use tempfile::NamedTempFile;

use crate::Machine;
use crate::network::causes;

const URL_VARIABLE: &str = "ACTIONS_ID_TOKEN_REQUEST_URL";

pub(super) fn is_job(machine: &Machine) -> bool {
    machine.variable(URL_VARIABLE).is_some() || machine.variable("GITHUB_ACTIONS").is_some()
}

pub(super) async fn token(audience: &str, machine: &Machine) -> Result<String, String> {
    let access = machine.variable(URL_VARIABLE).zip(machine.variable(Identity::GITHUB_VARIABLE));
    let (url, bearer) =
        access.ok_or("this job has no OIDC token; give it the permission `id-token: write`")?;
    let mut url = Url::parse(&url).map_err(|_| format!("{URL_VARIABLE} is not an address"))?;
    url.query_pairs_mut().append_pair("audience", audience);
    let request = machine.http(&url)?.get(url).bearer_auth(bearer);
    let failed = |error: reqwest::Error| {
        let why = error.status().map_or_else(|| causes(&error), |status| status.to_string());
        format!("GitHub gave no OIDC token: {why}")
    };
    let response = request.send().await.and_then(|it| it.error_for_status()).map_err(failed)?;
    let reply: Value =
        serde_json::from_slice(&response.bytes().await.map_err(failed)?).unwrap_or_default();
    Ok(reply["value"].as_str().ok_or("GitHub's answer holds no OIDC token")?.into())
}

/// For the vendors' libraries, which read it from a file. Dropping the file deletes it.
pub(super) async fn token_file(audience: &str, machine: &Machine) -> Result<NamedTempFile, String> {
    let token = token(audience, machine).await?;
    let file =
        NamedTempFile::new().and_then(|mut file| file.write_all(token.as_bytes()).map(|()| file));
    file.map_err(|error| format!("cannot write a temporary file: {error}"))
}
