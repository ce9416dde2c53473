//! The way out of a sandbox that may reach only some hosts: an HTTP proxy in orch's own process.

mod gate;
mod proxy;
#[cfg(test)]
mod tests;
mod upstream;
mod variables;

use std::io;
use std::net::TcpListener;
use std::sync::Arc;

use orch_agents::network::{Destination, HostRule, Network};
use serde::{Deserialize, Serialize};
use tokio_util::sync::{CancellationToken, DropGuard};

pub use self::gate::ConnectError;
pub(crate) use self::gate::Gate;
use self::upstream::Upstream;
pub(crate) use self::variables::bypass_proxy_for_loopback;
use crate::SandboxConfig;
use crate::environment::{self, Variables};

/// The proxy's port in a network namespace. It is above the ports that Linux hands out.
const PROXY_PORT: u16 = 61_080;
/// The sockets of all ports must fit in one message.
pub(crate) const MOST_PORTS: usize = 64;

/// What a command's own sockets can connect to.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Reach {
    Nothing,
    /// These ports of loopback: the proxy's, and then those that `sandbox.network` lists.
    Ports(Vec<u16>),
    Everything,
}

/// The same proxy, for a request that orch makes for a model. Dropping it closes it.
pub struct Proxy {
    gate: Arc<Gate>,
    port: u16,
    _close_on_drop: DropGuard,
}

impl Proxy {
    pub fn start(network: &Network) -> io::Result<Self> {
        let rules = match network {
            Network::Closed => Some(Vec::new()),
            Network::Hosts(rules) => Some(rules.clone()),
            Network::Open => None,
        };
        let (upstream, closing) =
            (Upstream::of(&environment::of_orch())?, CancellationToken::new());
        let gate = Arc::new(Gate::new(rules, upstream, closing.clone()));
        let port = proxy::serve_on_machine(&gate)?;
        Ok(Self { gate, port, _close_on_drop: closing.drop_guard() })
    }

    pub fn url(&self) -> String {
        format!("http://127.0.0.1:{}", self.port)
    }

    /// A client cannot tell the proxy's own errors from a server's, or see those of a tunnel.
    pub fn take_error(&self) -> Option<ConnectError> {
        self.gate.last_error.lock().take()
    }
}

/// The proxy of one session.
pub(crate) struct Egress {
    pub(crate) gate: Arc<Gate>,
    port: u16,
    rules: Vec<HostRule>,
}

impl Egress {
    /// `None` if the session needs no proxy. A session with a network namespace passes the
    /// listeners there to [`Egress::serve`]. For any other, the proxy listens on the machine.
    pub(crate) fn start(
        config: &SandboxConfig,
        host: &Variables,
        has_namespaces: bool,
        closing: &CancellationToken,
    ) -> io::Result<Option<Self>> {
        let service = config.service_port.map(|it| HostRule::exactly(&Destination::loopback(it)));
        let network = config.sandbox.network.clone().with(service);
        let (rules, upstream) = match (&network, Upstream::of(host)) {
            (Network::Hosts(rules), upstream) => (Some(rules.clone()), upstream?),
            (Network::Open, Ok(upstream)) if config.records_hosts => (None, upstream),
            _ => return Ok(None),
        };
        let is_in_namespace = has_namespaces && rules.is_some();
        let gate = Arc::new(Gate::new(rules.clone(), upstream, closing.clone()));
        let mut egress = Self { gate, port: PROXY_PORT, rules: rules.unwrap_or_default() };
        if egress.ports().len() > MOST_PORTS {
            return Err(io::Error::other(format!(
                "`sandbox.network` lists {MOST_PORTS} ports of loopback or more; list `localhost`"
            )));
        }
        if !is_in_namespace {
            egress.port = proxy::serve_on_machine(&egress.gate)?;
        }
        Ok(Some(egress))
    }

    /// Clients skip a proxy for loopback, so its listed ports are reachable directly too.
    pub(crate) fn ports(&self) -> Vec<u16> {
        let loopback = self.rules.iter().filter(|rule| rule.is_loopback());
        let mut listed: Vec<_> = loopback.filter_map(HostRule::port).collect();
        listed.sort_unstable();
        listed.dedup();
        [self.port].into_iter().chain(listed.into_iter().filter(|it| *it != self.port)).collect()
    }

    /// Serves the listeners that were opened on [`Egress::ports`] in the session's namespace.
    pub(crate) fn serve(&self, listeners: Vec<TcpListener>) -> io::Result<()> {
        listeners.into_iter().try_for_each(|listener| {
            let service = match listener.local_addr()?.port() {
                port if port == self.port => proxy::Service::Proxy,
                port => proxy::Service::Forward(port),
            };
            proxy::serve(listener, &self.gate, service)
        })
    }
}
