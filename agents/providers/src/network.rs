//! The HTTP client for one provider, with its proxy and its trusted certificates.

use std::error::Error;
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use orch_agents::provider::{Env, variable};
use reqwest::{Certificate, NoProxy, Proxy, Url, redirect};
use rustls::RootCertStore;
use rustls_native_certs::load_certs_from_paths;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const SYSTEM_CERT_DIR: &str = "/etc/ssl/certs";

/// A request sent just as the server closes an idle connection is lost with its bill unknown, so
/// ours are dropped first. Local servers commonly wait 5 seconds, and hosted ones 60.
const KEEP_PLAIN: Duration = Duration::from_secs(4);
const KEEP_TLS: Duration = Duration::from_secs(45);

pub fn client_for(url: &Url, env: Env<'_>) -> Result<reqwest::Client, String> {
    client(url, proxy_for(url, env), env)
}

/// A client that sends everything through `proxy`, whatever the environment exempts.
pub fn client_through(proxy: String, url: &Url, env: Env<'_>) -> Result<reqwest::Client, String> {
    let env = |name: &str| env(name).filter(|_| !name.eq_ignore_ascii_case("NO_PROXY"));
    client(url, Some(("the proxy".to_owned(), proxy)), &env)
}

fn client(
    url: &Url,
    proxy: Option<(String, String)>,
    env: Env<'_>,
) -> Result<reqwest::Client, String> {
    // This fails only if one is installed already.
    #[expect(deprecated, reason = "ring has no post-quantum key exchange, but is simple to build")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let mut uses_tls = url.scheme() == "https";
    let mut builder = reqwest::Client::builder()
        .user_agent(concat!("orch/", env!("CARGO_PKG_VERSION")))
        .redirect(redirect::Policy::none())
        .connect_timeout(CONNECT_TIMEOUT)
        .pool_idle_timeout(if uses_tls { KEEP_TLS } else { KEEP_PLAIN })
        // Over HTTP/2 all requests would share one connection, its stream limit and its failure.
        .http1_only()
        .no_proxy();
    if let Some((name, address)) = proxy {
        uses_tls |= address.starts_with("https:");
        let bad = || format!("{name} is not a proxy's URL; write it like http://proxy:3128");
        let scheme = address.split_once("://").map_or("http", |(scheme, _)| scheme);
        if !matches!(scheme, "http" | "https" | "socks4" | "socks4a" | "socks5" | "socks5h") {
            return Err(bad());
        }
        let exempt = either_case(env, "NO_PROXY").and_then(|(_, list)| NoProxy::from_string(&list));
        builder = builder.proxy(Proxy::all(&address).map_err(|_| bad())?.no_proxy(exempt));
    }
    // Reading the system's roots takes longer than all the rest of start-up.
    let builder = if uses_tls {
        builder.tls_certs_merge(extra_roots(env)?)
    } else {
        builder.tls_certs_only([])
    };
    builder.build().map_err(|error| {
        let cause = causes(&error);
        format!("TLS cannot be set up ({cause}); install ca-certificates, or set SSL_CERT_FILE")
    })
}

/// The variable that names the proxy for `url`, and its value.
fn proxy_for(url: &Url, env: Env<'_>) -> Option<(String, String)> {
    let host = url.host_str()?.trim_matches(['[', ']']);
    // Through a proxy, these would mean the proxy's machine or its metadata service.
    let is_local =
        |ip: IpAddr| ip.is_loopback() || matches!(ip, IpAddr::V4(ip) if ip.is_link_local());
    if host == "localhost" || host.parse().is_ok_and(is_local) {
        return None;
    }
    let specific = if url.scheme() == "https" { "HTTPS_PROXY" } else { "HTTP_PROXY" };
    either_case(env, specific).or_else(|| either_case(env, "ALL_PROXY"))
}

fn either_case(env: Env<'_>, name: &str) -> Option<(String, String)> {
    let read = |name: String| variable(env, &name).map(|value| (name, value));
    read(name.to_lowercase()).or_else(|| read(name.into()))
}

/// Extra root certificates. As in OpenSSL, naming a file leaves the system's folder trusted.
fn extra_roots(env: Env<'_>) -> Result<Vec<Certificate>, String> {
    let (file, dirs) = (variable(env, "SSL_CERT_FILE"), variable(env, "SSL_CERT_DIR"));
    let mut roots = Vec::new();
    if let Some(file) = &file {
        roots = load(Some(Path::new(file)), None);
        if roots.is_empty() {
            return Err(format!(
                "SSL_CERT_FILE names {file}, which is not a readable PEM file of certificates"
            ));
        }
    }
    let folders: Vec<PathBuf> = match (&dirs, &file) {
        (Some(dirs), _) => std::env::split_paths(dirs).collect(),
        (None, Some(_)) => vec![SYSTEM_CERT_DIR.into()],
        (None, None) => Vec::new(),
    };
    roots.extend(folders.iter().flat_map(|folder| load(None, Some(folder))));
    match dirs {
        Some(dirs) if roots.is_empty() => {
            Err(format!("SSL_CERT_DIR names {dirs}, which holds no readable PEM certificate"))
        }
        _ => Ok(roots),
    }
}

/// Skips certificates that rustls cannot use, so that one does not invalidate a whole bundle.
fn load(file: Option<&Path>, dir: Option<&Path>) -> Vec<Certificate> {
    let found = load_certs_from_paths(file, dir).certs.into_iter();
    let usable = found.filter(|der| RootCertStore::empty().add(der.clone()).is_ok());
    usable.filter_map(|der| Certificate::from_der(&der).ok()).collect()
}

/// The causes of a reqwest error, whose own text is vague and may hold the URL's secrets.
pub fn causes(error: &reqwest::Error) -> String {
    let chain = std::iter::successors(error.source(), |&cause| cause.source());
    let mut texts: Vec<String> = chain.map(ToString::to_string).collect();
    texts.retain(|text| !text.starts_with("client error"));
    texts.dedup();
    if texts.is_empty() { "no cause was given".into() } else { texts.join(": ") }
}
