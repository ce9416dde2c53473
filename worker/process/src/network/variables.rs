//! Tells programs where the proxy is, in each of the ways that they look for one.

use std::ffi::OsStr;

use super::Egress;
use crate::environment::{PROXIES, Variables, add_java_options};

#[rustfmt::skip]
const PROXY_URLS: &[&str] = &[
    "HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy", "YARN_HTTP_PROXY", "YARN_HTTPS_PROXY",
];

impl Egress {
    pub(crate) fn announce(&self, variables: &mut Variables) {
        let port = self.port;
        for name in PROXIES {
            variables.remove(OsStr::new(name));
        }
        let url = format!("http://127.0.0.1:{port}");
        variables.extend(PROXY_URLS.iter().map(|name| (name.into(), url.as_str().into())));
        variables.insert("NODE_USE_ENV_PROXY".into(), "1".into());

        // A task's own servers are on loopback. The proxy must see it only to record its use, or
        // when all of its ports are listed.
        let lists_all = self.rules.iter().any(|rule| rule.is_loopback() && rule.port().is_none());
        let is_loopback_direct = !self.rules.is_empty() && !lists_all;
        if is_loopback_direct {
            let names = ["NO_PROXY", "no_proxy"];
            variables.extend(names.map(|name| (name.into(), "localhost,127.0.0.1,::1".into())));
        }
        let exempt = if is_loopback_direct { "" } else { " -Dhttp.nonProxyHosts=" };
        let options = format!(
            "-Dhttp.proxyHost=127.0.0.1 -Dhttp.proxyPort={port} -Dhttps.proxyHost=127.0.0.1 \
             -Dhttps.proxyPort={port} -Daether.connector.http.useSystemProperties=true{exempt}"
        );
        add_java_options(variables, &options);
    }
}

/// A company's proxy would take loopback to mean its own machine.
pub(crate) fn bypass_proxy_for_loopback(variables: &mut Variables) {
    let names = ["NO_PROXY", "no_proxy"].map(OsStr::new);
    let listed = names.iter().filter_map(|name| variables.get(*name).map(|it| it.as_os_str()));
    let hosts = listed.chain([OsStr::new("127.0.0.1")]).collect::<Vec<_>>().join(OsStr::new(","));
    variables.extend(names.map(|name| (name.into(), hosts.clone())));
}
