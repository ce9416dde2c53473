//! Gets one page. Each redirect is a new request, which the rules and the proxy judge anew.

use orch_agents::network::Destination;
use orch_base::text::clip;
use orch_process::{ConnectError, Proxy};
use orch_providers::client_through;
use reqwest::header::{ACCEPT, CONTENT_TYPE, HeaderName, LOCATION};
use reqwest::{Response, Url};

use super::{Web, WebError, body_of, in_time, page};
use crate::permissions::Policy;

const MOST_REDIRECTS: usize = 10;
const LONGEST_URL: usize = 8_000;
const PREFERRED_TYPES: &str = "text/markdown, text/html;q=0.9, text/*;q=0.8, */*;q=0.5";

impl Web {
    /// The page's address and text.
    pub(crate) async fn fetch(&self, url: &str, policy: &Policy) -> Result<String, WebError> {
        let mut url = Url::parse(url.trim()).map_err(|error| {
            WebError::Failed(format!("That is not a URL ({error}). Start it with https://."))
        })?;
        let proxy = Proxy::start(&self.network)
            .map_err(|error| WebError::Failed(format!("No request was made: {error}.")))?;
        in_time(async {
            for _ in 0..=MOST_REDIRECTS {
                url.set_fragment(None);
                let response = self.get(&url, &proxy, policy).await?;
                let location = header(&response, LOCATION);
                match location.filter(|_| response.status().is_redirection()) {
                    Some(location) => {
                        url = url.join(location).map_err(|error| {
                            WebError::Failed(format!("The server redirects to no URL: {error}."))
                        })?
                    }
                    None => return read(&url, response).await,
                }
            }
            Err(WebError::Failed(format!("It redirects more than {MOST_REDIRECTS} times.")))
        })
        .await
    }

    async fn get(&self, url: &Url, proxy: &Proxy, policy: &Policy) -> Result<Response, WebError> {
        policy.web_fetch.check(&destination(url)?)?;
        let (address, target) = (proxy.url(), url.clone());
        let client = self.client(move |env| client_through(address, &target, env)).await?;
        let response = client.get(url.clone()).header(ACCEPT, PREFERRED_TYPES).send().await;
        match proxy.take_error() {
            Some(ConnectError::Refused(why)) => {
                Err(WebError::Denied(format!("{why}; only the workflow can set that.")))
            }
            Some(unreachable) => Err(WebError::Failed(format!("{unreachable}."))),
            None => Ok(response?),
        }
    }
}

fn destination(url: &Url) -> Result<Destination, WebError> {
    let is_readable = matches!(url.scheme(), "http" | "https") && url.as_str().len() <= LONGEST_URL;
    let place = url.host_str().zip(url.port_or_known_default()).filter(|_| is_readable);
    place.and_then(|(host, port)| Destination::new(host, port)).ok_or_else(|| {
        let url = clip(url.as_str(), 100);
        WebError::Failed(format!("`{url}` is no http or https URL of at most {LONGEST_URL} bytes."))
    })
}

async fn read(url: &Url, response: Response) -> Result<String, WebError> {
    if !response.status().is_success() {
        return Err(WebError::Failed(format!("The server answered {}.", response.status())));
    }
    let content_type = header(&response, CONTENT_TYPE).unwrap_or_default().to_ascii_lowercase();
    let text = page::text(body_of(response).await?, content_type).await;
    Ok(format!("URL: {url}\n\n{}", text.map_err(WebError::Failed)?))
}

fn header(response: &Response, name: HeaderName) -> Option<&str> {
    str::from_utf8(response.headers().get(name)?.as_bytes()).ok()
}
