//! The HTTP side of the metering proxy: one port of loopback for one attempt.

use std::convert::Infallible;
use std::io;
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::stream;
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, Limited, StreamBody};
use hyper::body::Frame;
use hyper::header::{AUTHORIZATION, CONTENT_TYPE, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Request, Response};
use hyper_util::rt::TokioIo;
use orch_agents::provider::Api;
use orch_providers::RawReply;
use orch_providers::forward::{Forwarded, Refusal, path_of};
use parking_lot::Mutex;
use tokio::net::TcpListener;
use tokio::sync::{Semaphore, mpsc, oneshot};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tokio_util::sync::{CancellationToken, DropGuard};
use tokio_util::task::AbortOnDropHandle;

/// Twice what Anthropic accepts.
const MOST_BODY_BYTES: usize = 64 << 20;
/// Further requests wait before their bodies are read, which bounds orch's memory.
const MOST_BODIES: usize = 4;
/// Programs give up on a silent connection after some minutes.
const KEEP_ALIVE: Duration = Duration::from_secs(20);
/// An `accept` fails while orch is out of descriptors, and would fail again at once.
const AFTER_FAILED_ACCEPT: Duration = Duration::from_millis(100);

const JSON: &str = "application/json";
const EVENTS: &str = "text/event-stream";

type Body = UnsyncBoxBody<Bytes, Infallible>;
type Answer = Result<RawReply, Refusal>;

pub(crate) struct Incoming {
    pub request: Forwarded,
    /// Equal for a request that is sent again.
    pub digest: blake3::Hash,
    pub answer: oneshot::Sender<Answer>,
    /// Cancelled when its client has gone.
    pub gone: CancellationToken,
}

/// Dropping it closes its port and its connections.
pub(crate) struct Server {
    pub port: u16,
    shared: Arc<Shared>,
    requests: mpsc::Receiver<Incoming>,
    _task: AbortOnDropHandle<()>,
}

struct Shared {
    api: Api,
    token: String,
    requests: mpsc::Sender<Incoming>,
    bodies: Semaphore,
    /// Since the last reply.
    refusal: Mutex<Option<String>>,
}

impl Server {
    pub(crate) fn start(api: Api) -> io::Result<Self> {
        let listener = std::net::TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        listener.set_nonblocking(true)?;
        let (port, listener) = (listener.local_addr()?.port(), TcpListener::from_std(listener)?);
        let random = || getrandom::u64().map_err(|error| io::Error::other(error.to_string()));
        let token = format!("orch-task-{:016x}{:016x}", random()?, random()?);
        let ((sender, requests), bodies) = (mpsc::channel(1), Semaphore::new(MOST_BODIES));
        let shared =
            Arc::new(Shared { api, token, requests: sender, bodies, refusal: Mutex::default() });
        let task = AbortOnDropHandle::new(tokio::spawn(accept(listener, Arc::clone(&shared))));
        Ok(Self { port, shared, requests, _task: task })
    }

    pub(crate) fn token(&self) -> &str {
        &self.shared.token
    }

    /// Safe to cancel.
    pub(crate) async fn next(&mut self) -> Incoming {
        self.requests.recv().await.expect("the server itself holds a sender")
    }

    /// Records how the latest request ended.
    pub(crate) fn note(&self, refusal: Option<&Refusal>) {
        *self.shared.refusal.lock() = refusal.map(ToString::to_string);
    }

    pub(crate) fn last_refusal(&self) -> Option<String> {
        self.shared.refusal.lock().clone()
    }
}

async fn accept(listener: TcpListener, shared: Arc<Shared>) {
    let mut connections = JoinSet::new();
    loop {
        let Ok((client, _)) = listener.accept().await else {
            sleep(AFTER_FAILED_ACCEPT).await;
            continue;
        };
        // A connection that failed is its client's to report.
        while connections.try_join_next().is_some() {}
        let shared = Arc::clone(&shared);
        connections.spawn(async move {
            client.set_nodelay(true)?;
            let service =
                service_fn(async |request| Ok::<_, Infallible>(shared.respond(request).await));
            let connection = http1::Builder::new().serve_connection(TokioIo::new(client), service);
            connection.await.map_err(io::Error::other)
        });
    }
}

impl Shared {
    async fn respond(&self, request: Request<hyper::body::Incoming>) -> Response<Body> {
        // Programs probe for optional endpoints, and do without them.
        let is_probe =
            request.method() != Method::POST || request.uri().path().ends_with("count_tokens");
        let mut waiting = match self.admit(request).await {
            Ok(waiting) => waiting,
            Err(refusal) => {
                if !is_probe {
                    *self.refusal.lock() = Some(refusal.to_string());
                }
                return response(Err(refusal));
            }
        };
        match timeout(KEEP_ALIVE, waiting.answer()).await {
            Ok(answer) => response(answer),
            Err(_) => waiting.into_response(),
        }
    }

    async fn admit(&self, request: Request<hyper::body::Incoming>) -> Result<Waiting, Refusal> {
        let (head, body) = request.into_parts();
        let (path, served) = (head.uri.path(), path_of(self.api));
        // Clients differ on whether a base URL holds the version.
        if head.method != Method::POST || path.strip_prefix("/v1").unwrap_or(path) != served {
            return Err(Refusal::UnknownPath(format!(
                "orch's proxy has no {} {path}; the task's model takes POST /v1{served}",
                head.method
            )));
        }
        let header = |name| head.headers.get(name).map(HeaderValue::as_bytes);
        let bearer = header(AUTHORIZATION.as_str()).and_then(|it| it.strip_prefix(b"Bearer "));
        // Hashes are compared in constant time.
        let is_token = |key| blake3::hash(key) == blake3::hash(self.token.as_bytes());
        if !bearer.into_iter().chain(header("x-api-key")).any(is_token) {
            return Err(Refusal::WrongToken);
        }
        let _turn = self.bodies.acquire().await;
        let body = Limited::new(body, MOST_BODY_BYTES).collect().await.map_err(|error| {
            Refusal::Invalid(format!(
                "cannot read a body of at most {MOST_BODY_BYTES} bytes: {error}"
            ))
        });
        let body = body?.to_bytes();
        let request = Forwarded::parse(self.api, head.uri.query(), &head.headers, &body)?;
        let ((answer, answered), gone) = (oneshot::channel(), CancellationToken::new());
        let waiting = Waiting {
            api: self.api,
            is_streamed: request.is_streamed(),
            answered,
            _present: gone.clone().drop_guard(),
        };
        let incoming = Incoming { request, digest: blake3::hash(&body), answer, gone };
        self.requests.send(incoming).await.map(|()| waiting).map_err(|_| stopped())
    }
}

/// A client that waits for its answer.
struct Waiting {
    api: Api,
    is_streamed: bool,
    answered: oneshot::Receiver<Answer>,
    _present: DropGuard,
}

impl Waiting {
    /// Safe to cancel.
    async fn answer(&mut self) -> Answer {
        (&mut self.answered).await.unwrap_or_else(|_| Err(stopped()))
    }

    /// A 200 that sends keep-alives until the answer comes.
    fn into_response(self) -> Response<Body> {
        let (kind, keep_alive) = match (self.is_streamed, self.api) {
            (false, _) => (JSON, " "),
            (true, Api::AnthropicMessages) => {
                (EVENTS, "event: ping\ndata: {\"type\":\"ping\"}\n\n")
            }
            (true, _) => (EVENTS, ": keep-alive\n\n"),
        };
        let frames = stream::unfold(Some(self), move |waiting| async move {
            let mut waiting: Self = waiting?;
            let Ok(answer) = timeout(KEEP_ALIVE, waiting.answer()).await else {
                return Some((Ok(Frame::data(keep_alive.into())), Some(waiting)));
            };
            let reply =
                answer.unwrap_or_else(|it| it.within_reply(waiting.api, waiting.is_streamed));
            Some((Ok(Frame::data(reply.into_body().into())), None))
        });
        with_type(kind, StreamBody::new(frames).boxed_unsync())
    }
}

fn stopped() -> Refusal {
    Refusal::Stopped("the task has ended".into())
}

fn response(answer: Answer) -> Response<Body> {
    let whole = |text: String| Full::from(text).boxed_unsync();
    match answer {
        Ok(reply) => {
            with_type(if reply.whole.is_some() { JSON } else { EVENTS }, whole(reply.into_body()))
        }
        Err(refusal) => {
            let mut response = with_type(JSON, whole(refusal.body().to_string()));
            *response.status_mut() = refusal.status();
            response.headers_mut().insert("x-should-retry", HeaderValue::from_static("false"));
            response
        }
    }
}

fn with_type(kind: &'static str, body: Body) -> Response<Body> {
    let mut response = Response::new(body);
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(kind));
    response
}
