//! A company's own proxy, which orch's environment names.

use std::error::Error;
use std::ffi::OsStr;
use std::io;

use hyper::Uri;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::legacy::connect::proxy::{SocksV5, Tunnel};
pub(super) use hyper_util::client::proxy::matcher::Intercept;
use hyper_util::client::proxy::matcher::Matcher;
use orch_agents::network::Destination;
use tokio::net::TcpStream;
use tower_service::Service;

use crate::environment::Variables;

pub(super) struct Upstream(Matcher);

impl Upstream {
    pub(super) fn of(host: &Variables) -> io::Result<Self> {
        let value = |name: &str| {
            let names = [name.to_owned(), name.to_lowercase()];
            let mut values = names.iter().filter_map(|name| host.get(OsStr::new(name))?.to_str());
            values.find(|value| !value.is_empty()).unwrap_or_default()
        };
        let url = |name: &str| match value(name).split_once("://") {
            None | Some(("http" | "socks5" | "socks5h", _)) => Ok(value(name)),
            Some((scheme, _)) => Err(io::Error::other(format!(
                "a list of hosts needs an http:// or socks5:// proxy, and {name} names a \
                 {scheme}:// one; change it, or set `sandbox: {{network: true}}`"
            ))),
        };
        let matcher = Matcher::builder().http(url("HTTP_PROXY")?).https(url("HTTPS_PROXY")?);
        Ok(Self(matcher.all(url("ALL_PROXY")?).no(value("NO_PROXY")).build()))
    }

    pub(super) fn for_destination(&self, scheme: &str, to: &Destination) -> Option<Intercept> {
        self.0.intercept(&format!("{scheme}://{to}").parse().ok()?)
    }
}

pub(super) fn speaks_http(proxy: &Intercept) -> bool {
    proxy.uri().scheme_str() == Some("http")
}

/// A connection to the proxy itself.
pub(super) async fn connect(proxy: &Intercept) -> io::Result<TcpStream> {
    Ok(connector().call(proxy.uri().clone()).await.map_err(failed)?.into_inner())
}

pub(super) async fn tunnel(proxy: &Intercept, to: &Destination) -> io::Result<TcpStream> {
    let to: Uri = format!("https://{to}").parse().map_err(io::Error::other)?;
    let stream = if speaks_http(proxy) {
        let mut tunnel = Tunnel::new(proxy.uri().clone(), connector());
        if let Some(login) = proxy.basic_auth() {
            tunnel = tunnel.with_auth(login.clone());
        }
        tunnel.call(to).await.map_err(failed)?
    } else {
        let mut socks = SocksV5::new(proxy.uri().clone(), connector());
        if let Some((user, password)) = proxy.raw_auth() {
            socks = socks.with_auth(user.into(), password.into());
        }
        socks.call(to).await.map_err(failed)?
    };
    Ok(stream.into_inner())
}

fn connector() -> HttpConnector {
    let mut connector = HttpConnector::new();
    connector.enforce_http(false);
    connector
}

fn failed(error: impl Error) -> io::Error {
    let cause = error.source().map(|cause| format!(": {cause}")).unwrap_or_default();
    io::Error::other(format!("the proxy in orch's environment failed: {error}{cause}"))
}
