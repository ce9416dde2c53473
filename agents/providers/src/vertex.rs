//! How Vertex AI differs from the APIs that it serves.

use orch_agents::provider::Api;
use reqwest::Url;
use reqwest::header::HeaderMap;
use serde_json::Value;

use crate::endpoint::{ANTHROPIC_VERSION, COMPATIBLE_ANTHROPIC_VERSION};
use crate::json::take;

/// Vertex AI's name for [`COMPATIBLE_ANTHROPIC_VERSION`].
const FIRST_VERSION: &str = "vertex-2023-10-16";

/// Claude's name goes into the address, and the API's version into the body. `headers` are those
/// of a forwarded request. Any other model's name needs its publisher's.
pub(crate) fn adapt(
    api: Api,
    model: &str,
    url: &mut Url,
    headers: &mut HeaderMap,
    body: &mut Value,
) {
    if api != Api::AnthropicMessages {
        if !model.contains('/') {
            body["model"] = format!("google/{model}").into();
        }
        return;
    }
    take(body, "model");
    body["anthropic_version"] =
        match headers.remove("anthropic-version").as_ref().and_then(|it| it.to_str().ok()) {
            Some(COMPATIBLE_ANTHROPIC_VERSION) => FIRST_VERSION,
            stated => stated.unwrap_or(ANTHROPIC_VERSION),
        }
        .into();
    let method = if body["stream"] == true { "streamRawPredict" } else { "rawPredict" };
    if let Ok(mut path) = url.path_segments_mut() {
        path.pop().push(&format!("{model}:{method}"));
    }
    url.set_query(None);
}
