//! Asks a server that has SearXNG's API: `GET URL?q=QUERY&format=json`.

use std::collections::BTreeMap;

use orch_agents::settings::SearchEndpoint;
use orch_base::secrets::Masker;
use orch_base::text::{clip, one_line};
use orch_providers::client_for;
use reqwest::header::HeaderMap;
use reqwest::{StatusCode, Url};
use serde::Deserialize;

use super::{Web, WebError, body_of, in_time};
use crate::variables::{expand, header, http_url};

const MOST_RESULTS: usize = 10;
const LONGEST_QUERY: usize = 1_000;
const SNIPPET_CHARS: usize = 400;

pub(super) struct Search {
    url: Url,
    headers: HeaderMap,
    /// Masks what was expanded.
    masker: Masker,
}

#[derive(Deserialize)]
struct Found {
    results: Vec<Hit>,
    /// The name of each engine that gave no answer, and why.
    #[serde(default)]
    unresponsive_engines: Vec<(String, String)>,
}

/// Some kinds of result lack each of these.
#[derive(Deserialize)]
struct Hit {
    url: Option<String>,
    title: Option<String>,
    content: Option<String>,
}

impl Search {
    pub(super) fn new(
        endpoint: &SearchEndpoint,
        variables: &BTreeMap<String, String>,
    ) -> Result<Self, String> {
        let mut secrets = Vec::new();
        let mut url = http_url(&expand(&endpoint.url, variables, &mut secrets)?)?;
        // SearXNG redirects there from its root, and the headers must follow no redirect.
        if url.path() == "/" {
            url.set_path("search");
        }
        let headers = (endpoint.headers.iter())
            .map(|(name, value)| header(name, &expand(value, variables, &mut secrets)?))
            .collect::<Result<_, _>>()?;
        Ok(Self { url, headers, masker: Masker::new(secrets) })
    }
}

impl Web {
    /// The workflow named the server, so it need not be in `sandbox.network`.
    pub(crate) async fn search(&self, query: &str) -> Result<String, WebError> {
        let failed = |text: &str| WebError::Failed(text.to_owned());
        let search = self.search.as_ref().ok_or_else(|| failed("There is no search server."))?;
        if query.len() > LONGEST_QUERY {
            return Err(failed(&format!("A query has at most {LONGEST_QUERY} bytes.")));
        }
        let mut url = search.url.clone();
        url.query_pairs_mut().append_pair("q", query).append_pair("format", "json");
        let body = in_time(async {
            let target = url.clone();
            let client = self.client(move |env| client_for(&target, env)).await?;
            let response = client.get(url).headers(search.headers.clone()).send().await?;
            match response.status() {
                StatusCode::OK => body_of(response).await,
                StatusCode::FORBIDDEN => Err(failed(
                    "The search server answered 403 Forbidden. SearXNG does so unless \
                     `search.formats` in its settings lists `json`.",
                )),
                status if status.is_redirection() => Err(failed(
                    "The search server redirects. `web_search` must name its final address.",
                )),
                status => Err(failed(&format!("The search server answered {status}."))),
            }
        });
        let found = serde_json::from_slice(&body.await?).map_err(|_| {
            failed("The answer is not SearXNG's JSON. `web_search` may name the wrong address.")
        })?;
        describe(&found, &search.masker)
    }
}

fn describe(found: &Found, masker: &Masker) -> Result<String, WebError> {
    let line = |text: &str| clip(&one_line(&masker.mask(text)), SNIPPET_CHARS);
    let hits = found.results.iter().filter_map(|Hit { url, title, content }| {
        let [title, content] = [title, content].map(|it| line(it.as_deref().unwrap_or_default()));
        Some(format!("{title}\n{}\n{content}", masker.mask(url.as_ref()?)).trim().to_owned())
    });
    match (Vec::from_iter(hits.take(MOST_RESULTS)), found.unresponsive_engines.first()) {
        (hits, _) if !hits.is_empty() => Ok(hits.join("\n\n")),
        (_, None) => Ok("No results.".to_owned()),
        (_, Some((engine, why))) => Err(WebError::Failed(format!(
            "There are no results, but some engines gave no answer, such as {}.",
            line(&format!("{engine} ({why})"))
        ))),
    }
}
