//! Reads pages and asks a search endpoint, for `web_fetch` and `web_search`.
//!
//! Pages come through the sandbox's own proxy, so a model reaches exactly the hosts that its
//! commands could. No request has a body or a cookie, and none may take long or give much.

mod fetch;
mod page;
mod search;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use orch_agents::failure::{Failure, FailureKind};
use orch_agents::network::Network;
use orch_agents::provider::Env;
use orch_agents::settings::SearchEndpoint;
use orch_providers::causes;
use reqwest::{Client, Response};

use self::search::Search;
use crate::permissions::Denial;

/// For a whole call, with its redirects.
const TIMEOUT: Duration = Duration::from_secs(30);
const LARGEST_BODY: usize = 5 << 20;

/// What one session can reach.
#[derive(Default)]
pub struct Web {
    network: Network,
    search: Option<Search>,
    /// Orch's environment, which names certificates and a company's proxy.
    variables: Arc<BTreeMap<String, String>>,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum WebError {
    #[error("{0}")]
    Denied(String),
    #[error("{0}")]
    Failed(String),
}

impl From<Denial> for WebError {
    fn from(denial: Denial) -> Self {
        Self::Denied(denial.to_string())
    }
}

impl From<reqwest::Error> for WebError {
    fn from(error: reqwest::Error) -> Self {
        Self::Failed(format!("The request failed: {}.", causes(&error)))
    }
}

impl Web {
    /// Does no I/O. It fails if a variable is missing, before the session has cost anything.
    pub fn new(
        network: Network,
        search: Option<&SearchEndpoint>,
        variables: Arc<BTreeMap<String, String>>,
    ) -> Result<Self, Failure> {
        let search =
            search.map(|it| Search::new(it, &variables)).transpose().map_err(|problem| {
                Failure::new(
                    FailureKind::Workspace,
                    format!("`web_search` cannot be used: {problem}"),
                )
            })?;
        Ok(Self { network, search, variables })
    }

    pub(crate) fn network(&self) -> &Network {
        &self.network
    }

    pub(crate) fn can_search(&self) -> bool {
        self.search.is_some()
    }

    /// Making a client reads the system's certificates, which blocks.
    async fn client(
        &self,
        make: impl FnOnce(Env<'_>) -> Result<Client, String> + Send + 'static,
    ) -> Result<Client, WebError> {
        let variables = Arc::clone(&self.variables);
        let made = tokio::task::spawn_blocking(move || make(&|name| variables.get(name).cloned()));
        let made = made.await.map_err(|panic| panic.to_string()).flatten();
        made.map_err(|problem| WebError::Failed(format!("No request was made: {problem}.")))
    }
}

async fn in_time<T>(work: impl Future<Output = Result<T, WebError>>) -> Result<T, WebError> {
    let late = |_| WebError::Failed(format!("No whole answer came in {} s.", TIMEOUT.as_secs()));
    tokio::time::timeout(TIMEOUT, work).await.map_err(late)?
}

async fn body_of(mut response: Response) -> Result<Vec<u8>, WebError> {
    let (announced, mut body) = (response.content_length().unwrap_or(0), Vec::new());
    while announced.max(body.len() as u64) <= LARGEST_BODY as u64 {
        let Some(chunk) = response.chunk().await? else { return Ok(body) };
        body.extend(chunk);
    }
    let most = LARGEST_BODY >> 20;
    Err(WebError::Failed(format!("The answer is larger than {most} MiB, and was not read.")))
}
