//! Decides whether a connection is allowed, makes it, and remembers both.
//!
//! A name is resolved once, and the connection goes to the addresses that were checked.

use std::collections::BTreeSet;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use futures_util::future::BoxFuture;
use orch_agents::network::{Destination, HostRule, is_forbidden, is_loopback};
use parking_lot::Mutex;
use tokio::net::{TcpStream, lookup_host};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::upstream::{self, Intercept, Upstream};

/// For one address of a host, before the next is tried.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// Behind a company's proxy, a lookup of an outside name may get no answer.
const OPTIONAL_LOOKUP: Duration = Duration::from_secs(1);
const MOST_REFUSALS: usize = 5;

pub(super) type Resolver = fn(Destination) -> BoxFuture<'static, io::Result<Vec<IpAddr>>>;

/// Why the proxy made no connection.
#[derive(Debug, thiserror::Error)]
pub enum ConnectError {
    #[error("{0}")]
    Refused(String),
    #[error("Orch's proxy cannot reach {0}: {1}")]
    Unreachable(Destination, io::Error),
}

pub(super) enum Route {
    Direct(Vec<IpAddr>),
    Upstream(Intercept),
}

pub(crate) struct Gate {
    /// `None` allows every host.
    rules: Option<Vec<HostRule>>,
    upstream: Upstream,
    pub(super) resolve: Resolver,
    pub(super) closing: CancellationToken,
    used: Mutex<BTreeSet<HostRule>>,
    refusals: Mutex<BTreeSet<String>>,
    pub(super) last_error: Mutex<Option<ConnectError>>,
}

impl Gate {
    pub(super) fn new(
        rules: Option<Vec<HostRule>>,
        upstream: Upstream,
        closing: CancellationToken,
    ) -> Self {
        let resolve: Resolver = |to| {
            Box::pin(async move {
                Ok(lookup_host(to.to_string()).await?.map(|found| found.ip()).collect())
            })
        };
        Self {
            rules,
            upstream,
            resolve,
            closing,
            used: Mutex::default(),
            refusals: Mutex::default(),
            last_error: Mutex::default(),
        }
    }

    /// Rules that allow all the connections so far.
    pub(crate) fn used(&self) -> Vec<HostRule> {
        self.used.lock().iter().cloned().collect()
    }

    /// What was refused since the last call. Few programs show a proxy's own message.
    pub(crate) fn take_refusals(&self) -> Vec<String> {
        std::mem::take(&mut *self.refusals.lock()).into_iter().collect()
    }

    /// `scheme` chooses among the company's proxies.
    pub(super) async fn route(
        &self,
        scheme: &str,
        to: &Destination,
    ) -> Result<Route, ConnectError> {
        if !self.allows(to) {
            return Err(self.refuse(format!(
                "The sandbox refused a connection to {to}. Listing it in `sandbox.network` allows it"
            )));
        }
        let upstream = self.upstream.for_destination(scheme, to);
        let lookup = (self.resolve)(to.clone());
        let addresses = match to.address() {
            Some(address) => vec![address],
            None if upstream.is_some() => {
                timeout(OPTIONAL_LOOKUP, lookup).await.ok().and_then(Result::ok).unwrap_or_default()
            }
            None => lookup.await.map_err(|cause| ConnectError::Unreachable(to.clone(), cause))?,
        };
        if addresses.iter().copied().any(is_forbidden) {
            return Err(self.refuse(format!(
                "The sandbox refused a connection to {to}, which is a link-local or cloud metadata \
                 address. No entry of `sandbox.network` allows it"
            )));
        }
        let loopback = Destination::loopback(to.port());
        let is_local = addresses.iter().copied().any(is_loopback);
        if is_local && !self.allows(&loopback) {
            return Err(self.refuse(format!(
                "The sandbox refused a connection to {to}, which is this machine. Listing \
                 {loopback} in `sandbox.network` allows it"
            )));
        }
        if self.rules.is_none() {
            let used = [to].into_iter().chain(is_local.then_some(&loopback));
            self.used.lock().extend(used.map(HostRule::exactly));
        }
        // Through another proxy, loopback would mean that proxy's machine.
        Ok(upstream.filter(|_| !is_local).map_or(Route::Direct(addresses), Route::Upstream))
    }

    fn allows(&self, to: &Destination) -> bool {
        self.rules.as_ref().is_none_or(|rules| rules.iter().any(|rule| rule.allows(to)))
    }

    fn refuse(&self, why: String) -> ConnectError {
        let mut refusals = self.refusals.lock();
        if refusals.len() < MOST_REFUSALS {
            refusals.insert(why.clone());
        }
        ConnectError::Refused(why)
    }
}

impl Route {
    /// A stream of bytes to `to`.
    pub(super) async fn open(&self, to: &Destination) -> Result<TcpStream, ConnectError> {
        let stream = match self {
            Self::Direct(addresses) => connect(addresses, to.port()).await,
            Self::Upstream(proxy) => upstream::tunnel(proxy, to).await,
        };
        let stream = stream.and_then(|stream| stream.set_nodelay(true).map(|()| stream));
        stream.map_err(|cause| ConnectError::Unreachable(to.clone(), cause))
    }
}

/// IPv4 goes first, since a machine without an IPv6 route may take long to find that out.
async fn connect(addresses: &[IpAddr], port: u16) -> io::Result<TcpStream> {
    let mut addresses = addresses.to_vec();
    addresses.sort_by_key(IpAddr::is_ipv6);
    let mut last = io::Error::other("the name has no address");
    for address in addresses {
        match timeout(CONNECT_TIMEOUT, TcpStream::connect(SocketAddr::new(address, port))).await {
            Ok(Ok(stream)) => return Ok(stream),
            Ok(Err(error)) => last = error,
            Err(elapsed) => last = elapsed.into(),
        }
    }
    Err(last)
}
