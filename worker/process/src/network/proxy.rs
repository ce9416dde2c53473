//! Speaks HTTP to a sandbox's commands: `CONNECT` tunnels and plain requests.

use std::convert::Infallible;
use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::{Either, Full};
use hyper::body::Incoming;
use hyper::header::{HOST, HeaderValue, PROXY_AUTHORIZATION};
use hyper::service::service_fn;
use hyper::{Method, Request, Response, StatusCode, Uri, client, server, upgrade};
use hyper_util::rt::TokioIo;
use orch_agents::network::Destination;
use tokio::io::copy_bidirectional;
use tokio::net::{TcpListener, TcpStream};

use super::gate::{ConnectError, Gate, Route};
use super::upstream;
use crate::Doing;

/// An `accept` fails while orch is out of descriptors, and would fail again at once.
const AFTER_FAILED_ACCEPT: Duration = Duration::from_millis(100);

type Body = Either<Incoming, Full<Bytes>>;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Service {
    Proxy,
    /// The proxy on the machine's loopback, where other users can connect too.
    SharedProxy,
    /// Leads to this port of the machine's loopback.
    Forward(u16),
}

/// Serves on a free port of the machine's loopback, and returns that port.
pub(super) fn serve_on_machine(gate: &Arc<Gate>) -> io::Result<u16> {
    let listener =
        std::net::TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).doing("start the proxy")?;
    let port = listener.local_addr()?.port();
    serve(listener, gate, Service::SharedProxy).map(|()| port)
}

/// Serves until the session closes.
pub(super) fn serve(
    listener: std::net::TcpListener,
    gate: &Arc<Gate>,
    service: Service,
) -> io::Result<()> {
    listener.set_nonblocking(true)?;
    let (listener, shared) = (TcpListener::from_std(listener)?, Arc::clone(gate));
    spawn(gate, async move {
        loop {
            match listener.accept().await {
                Ok((client, _)) => spawn(&shared, connection(client, Arc::clone(&shared), service)),
                Err(_) => tokio::time::sleep(AFTER_FAILED_ACCEPT).await,
            }
        }
    });
    Ok(())
}

/// An error ends one connection, which its client notices and reports.
fn spawn(gate: &Gate, work: impl Future<Output = io::Result<()>> + Send + 'static) {
    let work = gate.closing.clone().run_until_cancelled_owned(work);
    tokio::spawn(async move {
        if let Some(Err(error)) = work.await {
            tracing::debug!(%error, "a connection through the sandbox's proxy ended");
        }
    });
}

async fn connection(mut client: TcpStream, gate: Arc<Gate>, service: Service) -> io::Result<()> {
    client.set_nodelay(true)?;
    if let Service::Forward(port) = service {
        let to = Destination::loopback(port);
        let server = async { gate.route("https", &to).await?.open(&to).await };
        let mut server = server.await.map_err(io::Error::other)?;
        return copy_bidirectional(&mut client, &mut server).await.map(drop);
    }
    let (from, to) = (client.peer_addr()?, client.local_addr()?);
    if service == Service::SharedProxy
        && !tokio::task::spawn_blocking(move || is_from_this_user(from, to)).await?
    {
        return Err(io::Error::other("it is another user's"));
    }
    let respond = service_fn(move |request| respond(request, Arc::clone(&gate)));
    let mut http = server::conn::http1::Builder::new();
    let connection = http.half_close(true).serve_connection(TokioIo::new(client), respond);
    connection.with_upgrades().await.map_err(io::Error::other)
}

/// The proxy may hold the login of a company's proxy, which is not for other users.
#[cfg(target_os = "linux")]
fn is_from_this_user(from: SocketAddr, to: SocketAddr) -> bool {
    let same =
        |a: SocketAddr, b: SocketAddr| a.port() == b.port() && a.ip().to_canonical() == b.ip();
    // The table is not read in an instant, so a socket that comes or goes can hide another.
    let tables = [procfs::net::tcp, procfs::net::tcp6].into_iter().cycle().take(6);
    let mut sockets = tables.flat_map(|table| table().unwrap_or_default());
    let client = sockets.find(|it| same(it.local_address, from) && same(it.remote_address, to));
    client.is_some_and(|client| client.uid == rustix::process::geteuid().as_raw())
}

#[cfg(not(target_os = "linux"))]
fn is_from_this_user(_: SocketAddr, _: SocketAddr) -> bool {
    true
}

async fn respond(
    request: Request<Incoming>,
    gate: Arc<Gate>,
) -> Result<Response<Body>, Infallible> {
    let (uri, is_tunnel) = (request.uri(), request.method() == Method::CONNECT);
    let port = uri.port_u16().unwrap_or(if is_tunnel { 443 } else { 80 });
    let to = uri.host().and_then(|host| Destination::new(host, port));
    let response = match to {
        Some(to) if is_tunnel => tunnel(request, &to, &gate).await,
        Some(to) if uri.scheme_str() == Some("http") => forward(request, &to, &gate).await,
        _ => Ok(text(StatusCode::BAD_REQUEST, "Orch's proxy takes CONNECT, or an http:// URL")),
    };
    Ok(response.unwrap_or_else(|error| {
        let status = match error {
            ConnectError::Refused(_) => StatusCode::FORBIDDEN,
            ConnectError::Unreachable(..) => StatusCode::BAD_GATEWAY,
        };
        text(status, &gate.last_error.lock().insert(error).to_string())
    }))
}

async fn tunnel(
    request: Request<Incoming>,
    to: &Destination,
    gate: &Gate,
) -> Result<Response<Body>, ConnectError> {
    let mut server = gate.route("https", to).await?.open(to).await?;
    spawn(gate, async move {
        let client = upgrade::on(request).await.map_err(io::Error::other)?;
        copy_bidirectional(&mut TokioIo::new(client), &mut server).await.map(drop)
    });
    Ok(Response::new(Either::Right(Full::default())))
}

async fn forward(
    mut request: Request<Incoming>,
    to: &Destination,
    gate: &Gate,
) -> Result<Response<Body>, ConnectError> {
    let unreachable = |cause| ConnectError::Unreachable(to.clone(), cause);
    let broken = |cause: hyper::Error| unreachable(io::Error::other(cause));
    let headers = request.headers_mut();
    headers.remove(PROXY_AUTHORIZATION);
    headers.remove("proxy-connection");
    // With another name here, a shared server would answer for a host that is not listed.
    let host = if to.port() == 80 { to.host().to_string() } else { to.to_string() };
    headers.extend(HeaderValue::try_from(host).map(|host| (HOST, host)));

    let server = match gate.route("http", to).await? {
        // Many proxies allow no tunnel to port 80.
        Route::Upstream(proxy) if upstream::speaks_http(&proxy) => {
            headers.extend(proxy.basic_auth().map(|login| (PROXY_AUTHORIZATION, login.clone())));
            upstream::connect(&proxy).await.map_err(unreachable)?
        }
        route => {
            *request.uri_mut() =
                request.uri().path_and_query().cloned().map_or_else(Uri::default, Uri::from);
            route.open(to).await?
        }
    };
    let handshake = client::conn::http1::handshake(TokioIo::new(server));
    let (mut sender, connection) = handshake.await.map_err(broken)?;
    spawn(gate, async move { connection.await.map_err(io::Error::other) });
    Ok(sender.send_request(request).await.map_err(broken)?.map(Either::Left))
}

fn text(status: StatusCode, message: &str) -> Response<Body> {
    let mut response = Response::new(Either::Right(format!("{message}.\n").into()));
    *response.status_mut() = status;
    response
}
