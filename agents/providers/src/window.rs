//! Asks a server for a model's context window. None of these requests is billed.

use std::time::Duration;

use orch_agents::provider::Dialect;
use reqwest::Method;
use serde_json::{Value, json};

use crate::endpoint::Endpoint;
use crate::wire::Protocol;

const TIMEOUT: Duration = Duration::from_secs(5);
/// Ollama answers once the model is in memory.
const LOAD_TIMEOUT: Duration = Duration::from_secs(120);

/// The names that vLLM and other servers give the context window in their list of models.
const FIELDS: [&str; 4] = ["max_model_len", "context_window", "context_length", "max_input_tokens"];

/// `None` if the server does not say.
pub(crate) async fn ask(
    endpoint: &Endpoint,
    protocol: &Protocol,
    dialect: Dialect,
    model: &str,
) -> Option<u32> {
    let base = format!("./{}", "../".repeat(protocol.path.len() - 1));
    let window = match dialect {
        Dialect::Ollama => of_ollama(endpoint, &base, model).await,
        _ => of_listed_model(endpoint, &base, model).await,
    };
    u32::try_from(window?).ok().filter(|tokens| *tokens > 0)
}

/// Ollama chooses the window as it loads a model, and a request without a prompt only loads it.
async fn of_ollama(endpoint: &Endpoint, base: &str, model: &str) -> Option<u64> {
    let load = endpoint.request(Method::POST, &format!("{base}../api/generate")).await?;
    load.body(json!({"model": model}).to_string()).timeout(LOAD_TIMEOUT).send().await.ok()?;
    let loaded = get(endpoint, &format!("{base}../api/ps")).await?;
    let is_it = |it: &&Value| it["name"] == model || it["name"] == format!("{model}:latest");
    loaded["models"].as_array()?.iter().find(is_it)?["context_length"].as_u64()
}

async fn of_listed_model(endpoint: &Endpoint, base: &str, model: &str) -> Option<u64> {
    let list = get(endpoint, &format!("{base}models")).await?;
    let list = list["data"].as_array()?;
    if list.first()?["owned_by"] == "llamacpp" {
        // llama.cpp lists the window that the model was trained with, not the configured one.
        let properties = get(endpoint, &format!("{base}../props")).await?;
        return properties["default_generation_settings"]["n_ctx"].as_u64();
    }
    let entry = list.iter().find(|entry| entry["id"] == model)?;
    FIELDS.iter().find_map(|field| entry[field].as_u64())
}

async fn get(endpoint: &Endpoint, path: &str) -> Option<Value> {
    let response = endpoint.request(Method::GET, path).await?.timeout(TIMEOUT).send().await.ok()?;
    serde_json::from_slice(&response.error_for_status().ok()?.bytes().await.ok()?).ok()
}
