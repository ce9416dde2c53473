//! Which hosts a task's commands may reach.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use url::Host;

/// The metadata services of Alibaba Cloud, Azure and AWS that are not on link-local addresses.
const METADATA: [IpAddr; 3] = [
    IpAddr::V4(Ipv4Addr::new(100, 100, 100, 200)),
    IpAddr::V4(Ipv4Addr::new(168, 63, 129, 16)),
    IpAddr::V6(Ipv6Addr::new(0xfd00, 0xec2, 0, 0, 0, 0, 0, 0x254)),
];

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Network {
    #[default]
    Closed,
    /// Only these, through a proxy.
    Hosts(Vec<HostRule>),
    Open,
}

impl Network {
    /// Also allows `more`.
    pub fn with(self, more: impl IntoIterator<Item = HostRule>) -> Self {
        let mut rules = match self {
            Self::Open => return self,
            Self::Closed => Vec::new(),
            Self::Hosts(rules) => rules,
        };
        rules.extend(more);
        rules.sort();
        rules.dedup();
        if rules.is_empty() { Self::Closed } else { Self::Hosts(rules) }
    }
}

/// `host`, `*.domain` or either with `:port`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct HostRule {
    host: Host,
    /// It matches the names below `host`, and not `host` itself.
    is_wildcard: bool,
    port: Option<u16>,
}

impl HostRule {
    pub fn exactly(Destination { host, port }: &Destination) -> Self {
        Self { host: host.clone(), is_wildcard: false, port: Some(*port) }
    }

    /// All spellings of loopback are one host.
    pub fn allows(&self, destination: &Destination) -> bool {
        let is_host = match (&self.host, &destination.host) {
            (Host::Domain(domain), Host::Domain(name)) if self.is_wildcard => {
                name.strip_suffix(domain).is_some_and(|front| front.ends_with('.'))
            }
            (ours, theirs) => ours == theirs || (self.is_loopback() && is_loopback_host(theirs)),
        };
        is_host && self.port.is_none_or(|port| port == destination.port)
    }

    pub fn is_loopback(&self) -> bool {
        !self.is_wildcard && is_loopback_host(&self.host)
    }

    pub fn port(&self) -> Option<u16> {
        self.port
    }
}

impl FromStr for HostRule {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let malformed =
            || format!("`{text}` is not a host; write `host`, `*.domain` or `host:port`");
        if text == "*" {
            return Err("`*` is not a host; `network: true` allows all of them".into());
        } else if text.contains(['/', '@']) {
            // The text is left out, since a URL may hold a password.
            return Err("expected a host such as `example.com`, without a scheme or path".into());
        }
        let (name, port) = match text.rsplit_once(':') {
            _ if text.parse::<Ipv6Addr>().is_ok() => (format!("[{text}]"), None),
            Some((name, port)) if !text.ends_with(']') => {
                let port = port.parse().ok().filter(|port| *port != 0);
                (name.to_owned(), Some(port.ok_or_else(malformed)?))
            }
            _ => (text.to_owned(), None),
        };
        let domain = name.strip_prefix("*.");
        let host = parse_host(domain.unwrap_or(&name)).ok_or_else(malformed)?;
        match address_of(&host) {
            Some(_) if domain.is_some() => Err(malformed()),
            Some(address) if is_forbidden(address) => Err(format!(
                "`{text}` is a link-local or cloud metadata address, which is always refused"
            )),
            _ => Ok(Self { host, is_wildcard: domain.is_some(), port }),
        }
    }
}

impl fmt::Display for HostRule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", if self.is_wildcard { "*." } else { "" }, self.host)?;
        self.port.map_or(Ok(()), |port| write!(f, ":{port}"))
    }
}

impl TryFrom<String> for HostRule {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<HostRule> for String {
    fn from(rule: HostRule) -> Self {
        rule.to_string()
    }
}

/// Where a command wants to connect.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Destination {
    host: Host,
    port: u16,
}

impl Destination {
    /// `host` is written as in a URL.
    pub fn new(host: &str, port: u16) -> Option<Self> {
        (port != 0).then_some(Self { host: parse_host(host)?, port })
    }

    pub fn loopback(port: u16) -> Self {
        Self { host: Host::Domain("localhost".into()), port }
    }

    pub fn host(&self) -> &Host {
        &self.host
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    /// `None` if the host is a name.
    pub fn address(&self) -> Option<IpAddr> {
        address_of(&self.host)
    }
}

impl fmt::Display for Destination {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.host, self.port)
    }
}

/// Whether it is link-local, or otherwise a cloud's metadata service.
pub fn is_forbidden(address: IpAddr) -> bool {
    let address = address.to_canonical();
    METADATA.contains(&address)
        || match address {
            IpAddr::V4(address) => address.is_link_local(),
            IpAddr::V6(address) => address.is_unicast_link_local(),
        }
}

/// A connection to the unspecified address also reaches this machine.
pub fn is_loopback(address: IpAddr) -> bool {
    let address = address.to_canonical();
    address.is_loopback() || address.is_unspecified()
}

fn is_loopback_host(host: &Host) -> bool {
    address_of(host).map_or(*host == Host::Domain("localhost"), is_loopback)
}

fn address_of(host: &Host) -> Option<IpAddr> {
    match *host {
        Host::Domain(_) => None,
        Host::Ipv4(address) => Some(address.into()),
        Host::Ipv6(address) => Some(address.into()),
    }
}

fn parse_host(text: &str) -> Option<Host> {
    let is_name = |c: char| c.is_ascii_alphanumeric() || "-._".contains(c);
    match Host::parse(text.trim_end_matches('.')).ok()? {
        Host::Domain(name) if name.starts_with('.') || !name.chars().all(is_name) => None,
        host => Some(host),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rule_matches_its_host_however_that_is_spelt() {
        for (rule, host, port, is_allowed) in [
            ("Example.test", "EXAMPLE.test.", 22, true),
            ("example.test", "www.example.test", 443, false),
            ("example.test:443", "example.test", 80, false),
            ("*.example.test", "a.b.example.test", 443, true),
            ("*.example.test", "example.test", 443, false),
            ("*.example.test", "badexample.test", 443, false),
            ("bücher.test", "xn--bcher-kva.test", 443, true),
            ("192.0.2.1:80", "0xc0.0.2.1", 80, true),
            ("localhost:5432", "[::1]", 5432, true),
            ("::1", "127.0.0.1", 80, true),
            ("*.localhost", "127.0.0.1", 80, false),
        ] {
            let rule: HostRule = rule.parse().unwrap();
            assert_eq!(rule.allows(&Destination::new(host, port).unwrap()), is_allowed, "{rule}");
            assert_eq!(rule.to_string().parse(), Ok(rule));
        }
    }

    #[test]
    fn a_mistaken_rule_says_what_to_write() {
        for (rule, advice) in [
            ("https://example.test", "without a scheme"),
            ("*", "network: true"),
            ("a.test, b.test", "`*.domain`"),
            (".example.test", "`*.domain`"),
            ("a*.test", "`*.domain`"),
            ("a.test:https", "`host:port`"),
            ("169.254.0.7", "always refused"),
            ("[::ffff:169.254.0.7]:80", "always refused"),
        ] {
            assert!(rule.parse::<HostRule>().unwrap_err().contains(advice), "{rule}");
        }
    }
}
