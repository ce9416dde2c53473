//! A list of hosts, with real curl against servers that the test runs on loopback.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;

use orch_agents::network::Network;

use crate::fixture::Fixture;

/// Answers each request with its own head, and returns its port. After a `CONNECT` it reads on.
fn echo_server() -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    std::thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let (mut lines, mut heard) =
                (BufReader::new(&stream).lines().map_while(Result::ok), String::new());
            loop {
                let head: Vec<_> = lines.by_ref().take_while(|line| !line.is_empty()).collect();
                heard += &(head.join("\n") + "\n");
                let is_tunnel = head.first().is_some_and(|line| line.starts_with("CONNECT"));
                let _ = write!(
                    &stream,
                    "HTTP/1.1 200 OK\r\n\r\n{}",
                    if is_tunnel { "" } else { &heard }
                );
                if !is_tunnel {
                    break;
                }
            }
        }
    });
    port
}

fn listing(hosts: &[&str]) -> impl Iterator<Item = Fixture> + use<> {
    let network = Network::Closed.with(hosts.iter().map(|host| host.parse().unwrap()));
    Fixture::sandboxed().map(move |mut fixture| {
        fixture.sandbox_config.sandbox.network = network.clone();
        fixture
    })
}

#[tokio::test]
#[ignore = "needs curl"]
async fn the_proxy_is_the_only_way_out_and_leads_only_to_listed_hosts() {
    let (listed, other) = (echo_server(), echo_server());
    for fixture in listing(&[&format!("localhost:{listed}")]).map(Fixture::with_call) {
        if !fixture.level().can_list_hosts() {
            let error = fixture.launcher().spawn(fixture.bash("")).await.err().unwrap();
            assert!(error.to_string().contains("Linux 6.7"), "{error}");
            continue;
        }
        for how in ["", "--noproxy ''", "--noproxy '' --proxytunnel"] {
            fixture
                .allows(&format!("curl -fsS {how} 127.0.0.1:{listed}/a?b | grep 'GET /a?b '"))
                .await;
            let denial = fixture.denies(&format!("curl -fsS {how} 127.0.0.1:{other}")).await;
            let advice = if how.is_empty() {
                "localhost:PORT".into()
            } else {
                format!("to 127.0.0.1:{other}. Listing it in `sandbox.network`")
            };
            assert!(denial.contains(&advice), "{denial}");
        }
        let fronted = format!("curl -fsS --noproxy '' -H 'Host: other.test' localhost:{listed}");
        fixture.allows(&format!("{fronted} | grep -ix 'host: localhost:{listed}'")).await;
        if !fixture.level().has_namespaces() {
            fixture.denies(&format!(": > /dev/udp/127.0.0.1/{listed}")).await;
            fixture.denies("./call unbind -").await;
        }
    }
}

#[tokio::test]
#[ignore = "needs curl"]
async fn a_companys_proxy_gets_the_requests_and_commands_never_see_its_login() {
    let proxy = format!("http://user:secret@127.0.0.1:{}", echo_server());
    for mut fixture in listing(&["192.0.2.1"]).take(2) {
        fixture.variables.insert("ALL_PROXY".into(), proxy.as_str().into());
        let script = "curl -fsS 192.0.2.1/a > plain; curl -fsS --proxytunnel 192.0.2.1:81 > tunnel
            grep 'GET http://192.0.2.1/a ' plain; grep 'CONNECT 192.0.2.1:81 ' tunnel
            test $(grep -il 'proxy-authorization: Basic dXNlcjpzZWNyZXQ=' plain tunnel | wc -l) = 2
            ! env | grep secret";
        fixture.allows(script).await;
    }
}
