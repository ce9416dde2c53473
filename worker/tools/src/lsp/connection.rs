//! JSON-RPC with one server, in the protocol's framing.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use lsp_types::error_codes::{CONTENT_MODIFIED, SERVER_CANCELLED};
use lsp_types::notification::Notification;
use lsp_types::request::Request;
use orch_base::text::clip;
use parking_lot::Mutex;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncRead, AsyncReadExt};
use tokio::io::{AsyncWrite, AsyncWriteExt, BufReader};
use tokio::sync::{mpsc, oneshot, watch};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::events::Status;

const LARGEST_MESSAGE: usize = 64 << 20;
const LONGEST_HEADER: u64 = 1_000;
const METHOD_NOT_FOUND: i64 = -32_601;
const BEFORE_RETRY: Duration = Duration::from_millis(100);

/// Worded to follow the server's name.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Fault {
    #[error("{0}")]
    Ended(String),
    #[error("refused: {0}")]
    Refused(String),
}

#[derive(Deserialize)]
struct Message {
    id: Option<Value>,
    method: Option<String>,
    #[serde(default)]
    params: Value,
    #[serde(default)]
    result: Value,
    error: Option<Refusal>,
}

#[derive(Deserialize)]
pub(super) struct Refusal {
    code: i64,
    message: String,
}

pub(super) type Pending = oneshot::Receiver<Result<Value, Refusal>>;
type Waiting = Arc<Mutex<HashMap<u64, oneshot::Sender<Result<Value, Refusal>>>>>;

/// Dropping it stops the server. Each of its futures is safe to drop.
pub(super) struct Connection {
    outgoing: mpsc::UnboundedSender<Value>,
    waiting: Waiting,
    next_id: AtomicU64,
    pub status: watch::Receiver<Status>,
    _stop_on_drop: DropGuard,
}

/// The end of a [`Connection`] that has the server's pipes.
pub(super) struct Peer {
    outgoing: mpsc::UnboundedReceiver<Value>,
    replies: mpsc::UnboundedSender<Value>,
    waiting: Waiting,
    status: watch::Sender<Status>,
    settings: Value,
    stop: CancellationToken,
}

impl Connection {
    pub(super) fn new(settings: Value) -> (Self, Peer) {
        let ((sender, outgoing), (waiting, stop)) =
            (mpsc::unbounded_channel(), <(Waiting, CancellationToken)>::default());
        let status = watch::Sender::default();
        let connection = Self {
            outgoing: sender.clone(),
            waiting: Arc::clone(&waiting),
            next_id: AtomicU64::new(1),
            status: status.subscribe(),
            _stop_on_drop: stop.clone().drop_guard(),
        };
        (connection, Peer { outgoing, replies: sender, waiting, status, settings, stop })
    }

    pub(super) fn notify<N: Notification>(&self, params: N::Params) {
        // If the server has ended, the next request says so.
        let _ =
            self.outgoing.send(json!({"jsonrpc": "2.0", "method": N::METHOD, "params": params}));
    }

    /// Asks again for as long as the server says that its state changed under the request.
    pub(super) async fn request<R: Request>(&self, params: R::Params) -> Result<R::Result, Fault> {
        let params = json!(params);
        loop {
            match self.send(R::METHOD, &params).await {
                Ok(Err(Refusal { code: CONTENT_MODIFIED | SERVER_CANCELLED, .. })) => {
                    tokio::time::sleep(BEFORE_RETRY).await;
                }
                answer => return self.result(answer).await,
            }
        }
    }

    /// What came of a [`Pending`] request.
    pub(super) async fn result<T: DeserializeOwned>(
        &self,
        answer: <Pending as Future>::Output,
    ) -> Result<T, Fault> {
        match answer {
            Err(_) => Err(self.ended().await),
            Ok(Err(Refusal { message, .. })) => Err(Fault::Refused(message)),
            Ok(Ok(result)) => serde_json::from_value(result)
                .map_err(|error| Fault::Refused(format!("its answer is invalid: {error}"))),
        }
    }

    pub(super) fn send(&self, method: &str, params: &Value) -> Pending {
        let (id, (sender, answer)) =
            (self.next_id.fetch_add(1, Ordering::Relaxed), oneshot::channel());
        let message = json!({"jsonrpc": "2.0", "id": id, "method": method, "params": params});
        let mut waiting = self.waiting.lock();
        if self.outgoing.send(message).is_ok() {
            waiting.insert(id, sender);
        }
        answer
    }

    pub(super) async fn until(&self, condition: impl Fn(&Status) -> bool) -> Result<(), Fault> {
        let mut status = self.status.clone();
        let is_met = status.wait_for(|it| it.ending.is_some() || condition(it)).await;
        if is_met.is_ok_and(|it| it.ending.is_none()) { Ok(()) } else { Err(self.ended().await) }
    }

    /// Waits until the server's processes are gone, even if the connection is dropped meanwhile.
    pub(super) fn ended(&self) -> impl Future<Output = Fault> + use<> {
        let mut status = self.status.clone();
        async move {
            let ending = status.wait_for(|it| it.ending.is_some()).await.ok();
            Fault::Ended(ending.and_then(|it| it.ending.clone()).unwrap_or_else(|| "ended".into()))
        }
    }
}

impl Peer {
    /// Returns `Ok` once the connection is dropped.
    pub(super) async fn talk(
        &mut self,
        output: impl AsyncRead + Unpin,
        mut input: impl AsyncWrite + Unpin,
    ) -> io::Result<()> {
        let Self { outgoing, replies, waiting, status, settings, stop } = self;
        let write = async {
            while let Some(message) = outgoing.recv().await {
                let body = message.to_string();
                let framed = format!("Content-Length: {}\r\n\r\n{body}", body.len());
                input.write_all(framed.as_bytes()).await?;
            }
            Ok(())
        };
        let mut output = BufReader::new(output);
        let read = async {
            loop {
                let Message { id, method, params, result, error } = receive(&mut output).await?;
                let Some(method) = method else {
                    let asker = id.and_then(|id| waiting.lock().remove(&id.as_u64()?));
                    // The asker may have given up.
                    asker.map(|asker| asker.send(error.map_or(Ok(result), Err)));
                    continue;
                };
                let mut answer = None;
                status.send_modify(|status| answer = status.take_in(&method, params, settings));
                let _ = replies.send(match (id, answer) {
                    (None, _) => continue,
                    (Some(id), Some(result)) => {
                        json!({"jsonrpc": "2.0", "id": id, "result": result})
                    }
                    (Some(id), None) => {
                        let error = json!({"code": METHOD_NOT_FOUND, "message": "not supported"});
                        json!({"jsonrpc": "2.0", "id": id, "error": error})
                    }
                });
            }
        };
        tokio::select! {
            biased;
            () = stop.cancelled() => Ok(()),
            ended = read => ended,
            ended = write => ended,
        }
    }

    /// Fails every request, now and later, with `ending`.
    pub(super) fn end(mut self, ending: String) {
        self.status.send_modify(|status| status.ending = Some(ending));
        self.outgoing.close();
        self.waiting.lock().clear();
    }
}

async fn receive(output: &mut (impl AsyncBufRead + Unpin)) -> io::Result<Message> {
    let invalid = |problem: String| io::Error::new(io::ErrorKind::InvalidData, problem);
    let mut length = None;
    loop {
        let mut line = String::new();
        if (&mut *output).take(LONGEST_HEADER).read_line(&mut line).await? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        match line.trim_end().split_once(':') {
            Some((name, value)) if name.eq_ignore_ascii_case("content-length") => {
                length = value.trim().parse().ok().filter(|length| *length <= LARGEST_MESSAGE);
            }
            Some((name, _)) if name.eq_ignore_ascii_case("content-type") => {}
            None if line.trim().is_empty() => break,
            _ => return Err(invalid(format!("it printed `{}`", clip(&line, 200)))),
        }
    }
    let most = LARGEST_MESSAGE >> 20;
    let length =
        length.ok_or_else(|| invalid(format!("a message has no length up to {most} MiB")))?;
    let mut body = vec![0; length];
    output.read_exact(&mut body).await?;
    serde_json::from_slice(&body).map_err(|error| invalid(format!("a message is invalid: {error}")))
}
