//! The proxy's decisions. Names come from a table here, and nothing connects to their addresses.

use std::io;

use orch_agents::network::{Destination, HostRule, is_forbidden};
use tokio_util::sync::CancellationToken;

use super::gate::{Gate, Route};
use super::upstream::Upstream;

fn gate(rules: Option<&[&str]>, variables: &[(&str, &str)]) -> Gate {
    let rules = rules.map(|rules| rules.iter().map(|rule| rule.parse().unwrap()).collect());
    let variables = variables.iter().map(|(name, value)| (name.into(), value.into())).collect();
    let mut gate = Gate::new(rules, Upstream::of(&variables).unwrap(), CancellationToken::new());
    gate.resolve = |to| {
        let addresses: &[&str] = match to.host().to_string().as_str() {
            "public.test" => &["192.0.2.1"],
            "link.test" => &["192.0.2.1", "169.254.0.7"],
            "mapped.test" => &["::ffff:169.254.0.7"],
            "six.test" => &["fe80::7"],
            "local.test" | "localhost" => &["127.0.0.1"],
            "zero.test" => &["0.0.0.0"],
            _ => return Box::pin(async { Err(io::Error::other("no such name")) }),
        };
        Box::pin(async { Ok(addresses.iter().map(|it| it.parse().unwrap()).collect()) })
    };
    gate
}

async fn decide(gate: &Gate, host: &str, port: u16) -> String {
    match gate.route("https", &Destination::new(host, port).unwrap()).await {
        Ok(Route::Direct(addresses)) => format!("direct to {}", addresses[0]),
        Ok(Route::Upstream(proxy)) => format!("through {}", proxy.uri()),
        Err(error) => error.to_string(),
    }
}

#[tokio::test]
async fn a_listed_name_is_judged_by_where_it_leads() {
    let gate = gate(Some(&["*.test", "localhost:8080"]), &[]);
    for (host, port, outcome) in [
        ("public.test", 443, "direct to 192.0.2.1"),
        ("public.example", 443, "public.example:443. Listing it in `sandbox.network`"),
        ("192.0.2.1", 443, "Listing it"),
        ("link.test", 80, "link-local"),
        ("mapped.test", 80, "link-local"),
        ("six.test", 80, "link-local"),
        ("local.test", 80, "Listing localhost:80"),
        ("zero.test", 80, "Listing localhost:80"),
        ("local.test", 8080, "direct to 127.0.0.1"),
        ("missing.test", 443, "cannot reach missing.test:443: no such name"),
    ] {
        let decision = decide(&gate, host, port).await;
        assert!(decision.contains(outcome), "{host}: {decision}");
    }
    assert!(!gate.take_refusals().is_empty() && gate.take_refusals().is_empty());
}

#[tokio::test]
async fn recording_allows_all_but_link_local_and_gives_rules_that_allow_the_same() {
    let recording = gate(None, &[]);
    for host in ["public.test", "local.test", "link.test"] {
        decide(&recording, host, 443).await;
    }
    let used: Vec<_> = recording.used().iter().map(ToString::to_string).collect();
    assert_eq!(used, ["local.test:443", "localhost:443", "public.test:443"]);
}

#[tokio::test]
async fn a_companys_proxy_gets_what_is_allowed_and_not_exempt_or_local() {
    let variables = [("https_proxy", "user:pass@192.0.2.9:3128"), ("NO_PROXY", "public.test")];
    let gate = gate(Some(&["*.test", "localhost"]), &variables);
    for (host, outcome) in [
        ("outside.test", "through http://192.0.2.9:3128/"),
        ("public.test", "direct"),
        ("localhost", "direct"),
        ("link.test", "link-local"),
        ("unlisted.example", "refused"),
    ] {
        let decision = decide(&gate, host, 443).await;
        assert!(decision.contains(outcome), "{host}: {decision}");
    }
}

/// A target for `scripts/fuzz.sh`: a rule, the target of a request and a company's proxy, by lines.
#[test]
fn fuzz_network_proxy() {
    bolero::check!().with_iterations(100).for_each(|bytes| {
        let text = String::from_utf8_lossy(bytes);
        let mut lines = text.split('\n');
        let [rule, target, upstream] = [(); 3].map(|()| lines.next().unwrap_or_default());
        drop(Upstream::of(&[("https_proxy".into(), upstream.into())].into_iter().collect()));
        let (Ok(parsed), Ok(uri)) = (rule.parse::<HostRule>(), target.parse::<hyper::Uri>()) else {
            return;
        };
        assert_eq!(parsed.to_string().parse().as_ref(), Ok(&parsed));
        let port = uri.port_u16().unwrap_or(443);
        let Some(to) = uri.host().and_then(|host| Destination::new(host, port)) else { return };
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
        if let Ok(Route::Direct(found)) =
            runtime.block_on(gate(Some(&[rule]), &[]).route("https", &to))
        {
            let is_listed = parsed.allows(&to);
            assert!(is_listed || parsed.is_loopback(), "{to}");
            assert!(found.iter().all(|it| !is_forbidden(*it)), "{to}");
        }
    });
}
