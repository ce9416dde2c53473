//! A server that plays back fixed responses, and a client pointed at it.

use orch_providers::Machine;
use std::collections::HashMap;
use std::future::pending;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use orch_agents::message::{AssistantTurn, Message, ToolCall, ToolResult, ToolSpec};
use orch_agents::model::Model;
use orch_agents::money::{Rate, Ticks};
use orch_agents::price::Price;
use orch_agents::provider::{Api, Dialect, Provider};
use orch_providers::{Client, Exchange, Purpose, Request};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::net::TcpListener;
use tokio::sync::Notify;
use tokio_rustls::TlsAcceptor;

pub(crate) const KEY: &str = "made-up-key-123456";
pub(crate) const APIS: [Api; 3] = [Api::OpenaiChat, Api::OpenaiResponses, Api::AnthropicMessages];

#[derive(Clone)]
pub(crate) struct Canned {
    pub status: u16,
    pub headers: String,
    pub body: Vec<u8>,
    pub chunk_size: usize,
    pub ending: Ending,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Ending {
    Proper,
    Cut,
    Stall,
    /// Not even the head of a response is sent.
    Silence,
}

impl Canned {
    pub(crate) fn status(status: u16, headers: &str, body: impl ToString) -> Self {
        let (headers, body) = (headers.into(), body.to_string().into());
        Self { status, headers, body, chunk_size: usize::MAX, ending: Ending::Proper }
    }

    pub(crate) fn events(events: &[Value]) -> Self {
        let data = |event: &Value| event.as_str().map_or_else(|| event.to_string(), Into::into);
        let frames = events.iter().map(|event| format!("data: {}\n\n", data(event)));
        Self::status(200, "content-type: text/event-stream\r\n", frames.collect::<String>())
    }

    pub(crate) fn captured(name: &str) -> Self {
        let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/llama-cpp");
        let text = std::fs::read_to_string(format!("{folder}/{name}.response.txt")).unwrap();
        let (head, body) = text.split_once("\n\n").unwrap();
        Self::status(head["HTTP ".len()..][..3].parse().unwrap(), "", body)
    }

    /// llama.cpp's call of `read_file`.
    pub(crate) fn tool_call(api: Api) -> Self {
        Self::captured(match api {
            Api::OpenaiChat => "tool-chat",
            Api::OpenaiResponses => "tool-responses",
            _ => "tool-messages",
        })
    }

    pub(crate) fn first_half(mut self, ending: Ending) -> Self {
        self.body.truncate(self.body.len() / 2);
        Self { ending, ..self }
    }
}

#[derive(Clone)]
pub(crate) struct Received {
    /// In lower case.
    pub head: String,
    pub text: String,
    pub body: Value,
}

#[derive(Default)]
pub(crate) struct Server {
    pub port: u16,
    pub connections: AtomicUsize,
    pub arrival: Notify,
    received: Mutex<Vec<Received>>,
    /// In order; the last one repeats.
    responses: Vec<Canned>,
}

impl Server {
    pub(crate) async fn start(responses: Vec<Canned>, tls: Option<TlsAcceptor>) -> Arc<Self> {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let port = listener.local_addr().unwrap().port();
        let server = Arc::new(Self { port, responses, ..Self::default() });
        let handle = Arc::clone(&server);
        tokio::spawn(async move {
            while let Ok((socket, _)) = listener.accept().await {
                server.connections.fetch_add(1, Ordering::SeqCst);
                socket.set_nodelay(true).unwrap();
                let (server, tls) = (Arc::clone(&server), tls.clone());
                tokio::spawn(async move {
                    match tls {
                        Some(tls) => server.serve(tls.accept(socket).await?).await,
                        None => server.serve(socket).await,
                    }
                });
            }
        });
        handle
    }

    pub(crate) fn received(&self) -> Vec<Received> {
        self.received.lock().clone()
    }

    async fn serve(&self, socket: impl AsyncRead + AsyncWrite + Unpin) -> std::io::Result<()> {
        let mut socket = BufReader::new(socket);
        loop {
            let mut head = String::new();
            while !head.ends_with("\r\n\r\n") {
                if socket.read_line(&mut head).await? == 0 {
                    return Ok(());
                }
            }
            let head = head.to_lowercase();
            let length = head.lines().find_map(|line| line.strip_prefix("content-length: "));
            let mut bytes = vec![0; length.map_or(0, |length| length.parse().unwrap())];
            socket.read_exact(&mut bytes).await?;
            let text = String::from_utf8(bytes).unwrap();
            let body = serde_json::from_str(&text).unwrap_or_default();
            let response = {
                let mut received = self.received.lock();
                received.push(Received { head, text, body });
                &self.responses[received.len().min(self.responses.len()) - 1]
            };
            self.arrival.notify_one();
            if response.ending != Ending::Silence {
                let Canned { status, headers, .. } = response;
                let head =
                    format!("HTTP/1.1 {status} X\r\ntransfer-encoding: chunked\r\n{headers}\r\n");
                let mut bytes = head.into_bytes();
                for chunk in response.body.chunks(response.chunk_size) {
                    bytes.extend(
                        [format!("{:x}\r\n", chunk.len()).as_bytes(), chunk, b"\r\n"].concat(),
                    );
                }
                socket.write_all(&bytes).await?;
            }
            match response.ending {
                Ending::Proper => socket.write_all(b"0\r\n\r\n").await?,
                Ending::Cut => return Ok(()),
                Ending::Stall | Ending::Silence => pending().await,
            }
            socket.flush().await?;
        }
    }
}

/// A model on its own server.
pub(crate) struct Rig {
    pub server: Arc<Server>,
    pub model: Model,
    pub client: Client,
}

impl Rig {
    pub(crate) async fn new(api: Api, response: Canned) -> Self {
        Self::with(api, "m", vec![response], |_| {}).await
    }

    pub(crate) async fn vendor(api: Api, dialect: Dialect, model: &str, response: Canned) -> Self {
        Self::with(api, model, vec![response], |provider| provider.dialect = dialect).await
    }

    pub(crate) async fn with(
        api: Api,
        model_name: &str,
        responses: Vec<Canned>,
        adjust: impl FnOnce(&mut Provider),
    ) -> Self {
        let server = Server::start(responses, None).await;
        let mut provider =
            Provider::custom("p", api, format!("http://127.0.0.1:{}/v1/", server.port));
        provider.api_key_env = Some("TEST_KEY".into());
        adjust(&mut provider);
        let model = model(provider, model_name);
        let client = client(&model, &[("TEST_KEY", &format!("{KEY}\n"))]).unwrap();
        Self { server, model, client }
    }

    pub(crate) async fn ask(&self) -> Exchange {
        self.send(request(&[user("Hello")]), 40).await
    }

    pub(crate) async fn send(&self, request: Request<'_>, output_limit: u32) -> Exchange {
        let (client, prepared) = (self.client.clone(), self.client.prepare(&self.model, request));
        let send = async move { client.send(&prepared, output_limit, || {}, pending()).await };
        tokio::spawn(send).await.unwrap()
    }

    pub(crate) async fn sent(&self, request: Request<'_>) -> Received {
        self.send(request, 40).await;
        self.server.received().pop().unwrap()
    }
}

/// A token costs 10 ticks fresh, 1 read from the cache, 20 written to it and 100 as output.
pub(crate) fn model(provider: Provider, name: &str) -> Model {
    let rate = |ticks: u64| Rate(Ticks::new(ticks * 1_000_000));
    Model {
        id: format!("p/{name}").parse().unwrap(),
        provider: Arc::new(provider),
        context_window: 100_000,
        max_output_tokens: 8000,
        price: Some(Price::flat(rate(10), rate(100), Some(rate(1)), Some(rate(20)))),
        service_tier: Default::default(),
        fallback: Vec::new(),
    }
}

pub(crate) fn client(model: &Model, env: &[(&str, &str)]) -> Result<Client, String> {
    let variables: HashMap<String, String> =
        env.iter().map(|(name, value)| ((*name).into(), (*value).into())).collect();
    let machine = Machine::new(move |name| variables.get(name).cloned());
    Client::new(Arc::clone(&model.provider), &machine).map_err(|error| error.to_string())
}

pub(crate) fn request(messages: &[Message]) -> Request<'_> {
    Request {
        system: "Be brief.",
        tools: &[],
        messages,
        shared_messages: 0,
        effort: None,
        session_id: "s1",
        purpose: Purpose::Turn,
    }
}

pub(crate) fn tool() -> ToolSpec {
    ToolSpec {
        name: "grep".into(),
        description: "Finds".into(),
        parameters: json!({"type": "object"}).into(),
    }
}

pub(crate) fn user(text: &str) -> Message {
    Message::User { text: text.into() }
}

pub(crate) fn calls(calls: &[(&str, &str)]) -> Message {
    let call = |&(id, arguments): &(&str, &str)| ToolCall {
        id: id.into(),
        name: "grep".into(),
        arguments: arguments.into(),
    };
    Message::Assistant(AssistantTurn {
        calls: calls.iter().map(call).collect(),
        ..Default::default()
    })
}

pub(crate) fn result(id: &str, text: &str) -> ToolResult {
    ToolResult { call_id: id.into(), text: text.into(), is_error: false, images: Vec::new() }
}

pub(crate) fn delta(delta: Value) -> Value {
    json!({"choices": [{"delta": delta}]})
}

pub(crate) fn finish(reason: &str) -> Value {
    json!({"choices": [{"delta": {}, "finish_reason": reason}]})
}
