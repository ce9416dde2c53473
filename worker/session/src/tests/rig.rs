//! A session with a real repository and real tools, between a stand-in coordinator and a model
//! server on loopback.

use orch_providers::Machine;
use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use orch_agents::agent::Agent;
use orch_agents::failure::{Failure, FailureKind};
use orch_agents::hook::Hook;
use orch_agents::model::Model;
use orch_agents::provider::{Api, Provider};
use orch_agents::settings::OutputSpec;
use orch_agents::tool::Tier;
use orch_agents::usage::{Charge, CostBound};
use orch_base::secrets::Masker;
use orch_git::Repository;
use orch_git::pool::{Lease, Pool};
use orch_process::Launcher;
use orch_process::fixture::Fixture;
use orch_process::output::Outputs;
use orch_process::shell::Shell;
use orch_protocol::assignment::SessionSpec;
use orch_protocol::link::{Call, Caller, Grant, Link, Receipt, Record, RequestId};
use orch_protocol::outcome::Conclusion;
use orch_protocol::transcript::{Entry, last_snapshot};
use orch_providers::metered::MeteredClient;
use orch_tools::builtin::{Setup, Toolbox};
use orch_tools::hooks::{Context, Runner};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use crate::{SessionContext, run};

pub(super) const SECRET: &str = "made-up-secret-41d8cd98f00b";

/// What the server answers.
#[derive(Clone, Default)]
pub(super) struct Say {
    pub text: String,
    pub reasoning: Option<String>,
    pub calls: Vec<(String, String)>,
    pub is_truncated: bool,
    /// If set, `text` is the message of an error with this status.
    pub status: Option<u16>,
}

pub(super) fn say(text: &str) -> Say {
    Say { text: text.into(), ..Say::default() }
}

pub(super) fn call(name: &str, arguments: Value) -> Say {
    Say { calls: vec![(name.into(), arguments.to_string())], ..Say::default() }
}

pub(super) fn refuse(status: u16, message: &str) -> Say {
    Say { status: Some(status), ..say(message) }
}

impl Say {
    pub(super) fn and(mut self, other: Self) -> Self {
        self.text += &other.text;
        self.calls.extend(other.calls);
        self
    }
}

/// A request as the server saw it. A token is four bytes.
#[derive(Clone)]
pub(super) struct Heard {
    pub raw: String,
    pub body: Value,
    pub is_compaction: bool,
    pub is_memory: bool,
}

impl Heard {
    pub(super) fn results(&self) -> Vec<&str> {
        let messages = self.body["messages"].as_array().unwrap().iter();
        messages.filter(|m| m["role"] == "tool").map(|m| m["content"].as_str().unwrap()).collect()
    }
}

/// The stand-in coordinator's state.
#[derive(Default)]
pub(super) struct Books {
    pub quotes: Vec<CostBound>,
    pub records: Vec<Record>,
    pub receipt: Receipt,
    /// Answers nothing but errors from this record on, as if orch had been killed.
    pub dies_at: Option<usize>,
    pub cancels_at: Option<usize>,
    open: HashSet<RequestId>,
}

type Brain = dyn FnMut(&Heard) -> Say + Send;

pub(super) struct Rig {
    pub spec: SessionSpec,
    pub output: Option<OutputSpec>,
    pub hooks: Vec<Hook>,
    pub books: Arc<Mutex<Books>>,
    pub fixture: Fixture,
    heard: Arc<Mutex<Vec<Heard>>>,
    repository: Repository,
}

pub(super) struct Ran {
    pub conclusion: Conclusion,
    pub changed: Vec<String>,
}

impl Ran {
    pub(super) fn failure(&self) -> Option<FailureKind> {
        self.conclusion.failure.as_ref().map(|failure| failure.kind)
    }
}

impl Rig {
    /// The server gives `replies` in order, and repeats the last.
    pub(super) async fn scripted(replies: impl Into<Vec<Say>>) -> Self {
        let (replies, mut given) = (replies.into(), 0);
        Self::new(move |_| {
            given += 1;
            replies[given.min(replies.len()) - 1].clone()
        })
        .await
    }

    pub(super) async fn new(brain: impl FnMut(&Heard) -> Say + Send + 'static) -> Self {
        let fixture = Fixture::new();
        let root = fixture.root().join("repository");
        commit_files(&root);
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}/v1", listener.local_addr().unwrap());
        let heard = Arc::default();
        tokio::spawn(serve(listener, Box::new(brain), Arc::clone(&heard)));
        let agent = Agent {
            edit_format: Default::default(),
            name: "tester".into(),
            description: String::new(),
            prompt: "You test.".into(),
            tier: Tier::All,
            tools: None,
            effort: None,
            max_turns: None,
        };
        let model = Model {
            id: "test/small".parse().unwrap(),
            provider: Arc::new(Provider::custom("test", Api::OpenaiChat, &url)),
            context_window: 200_000,
            max_output_tokens: 64_000,
            price: None,
            service_tier: Default::default(),
            fallback: Vec::new(),
        };
        let spec = SessionSpec {
            ladder: Vec::new(),
            engines: Default::default(),
            side_models: Default::default(),
            background: None,
            delegates: Vec::new(),
            follow_ups: Vec::new(),
            fork: None,
            mcp: Arc::default(),
            lsp: Default::default(),
            web_search: None,
            memory: None,
            cached: None,
            agent: Arc::new(agent),
            tier: Tier::All,
            model,
            effort: None,
            prompt: "Keep the constraint.".into(),
            focus: Vec::new(),
            guidance: Arc::default(),
            max_turns: 100,
            permissions: Default::default(),
            context: Default::default(),
        };
        let repository = Repository::open(&root).await.unwrap();
        Self {
            spec,
            output: None,
            hooks: Vec::new(),
            books: Arc::default(),
            fixture,
            heard,
            repository,
        }
    }

    pub(super) fn heard(&self) -> Vec<Heard> {
        self.heard.lock().clone()
    }

    pub(super) fn last(&self) -> Heard {
        self.heard().pop().unwrap()
    }

    /// What was recorded, after a trip through JSON as in a store.
    pub(super) fn entries(&self) -> Vec<Entry> {
        let books = self.books.lock();
        let entries: Vec<_> = books.records.iter().flat_map(|record| &record.entries).collect();
        serde_json::from_str(&serde_json::to_string(&entries).unwrap()).unwrap()
    }

    /// Adds an entry, as the executor does between attempts.
    pub(super) fn record(&self, entry: Entry) {
        let record = Record { entries: vec![entry], ..Record::default() };
        self.books.lock().records.push(record);
    }

    pub(super) fn warnings(&self) -> String {
        let books = self.books.lock();
        books.records.iter().map(|record| record.warnings.join("\n")).collect()
    }

    /// As if the session had moved to another machine.
    pub(super) fn lose_outputs(&self) {
        std::fs::remove_dir_all(self.fixture.sandbox_config.private_dir.join("outputs")).unwrap();
    }

    pub(super) fn link(&self, cancel: CancellationToken) -> Link {
        let (sender, mut calls) = mpsc::unbounded_channel();
        let books = Arc::clone(&self.books);
        tokio::spawn(async move {
            while let Some((_, call)) = calls.recv().await {
                books.lock().answer(call, &cancel);
            }
        });
        Link::new(Caller(0), sender)
    }

    fn hooks(&self, worktree: PathBuf) -> Runner {
        let (project_dir, worktree) = (self.fixture.root().into(), Some(worktree));
        Runner::new(
            self.hooks.clone().into(),
            Context { project_dir, worktree, ..Context::default() },
        )
    }

    /// One invocation, which resumes whatever has been recorded.
    pub(super) async fn run(&self) -> Ran {
        let (mut history, cancel) = (self.entries(), CancellationToken::new());
        let mut sandbox_config = self.fixture.sandbox_config.clone();
        let (session_id, dir) =
            (sandbox_config.session_id.clone(), sandbox_config.private_dir.clone());
        let start = self.repository.resolve("HEAD").await.unwrap();
        let pool = Pool::new(self.repository.clone(), &self.fixture.root().join("cache"));
        let lease = Lease {
            start: &start,
            resume_from: last_snapshot(&history),
            session_id: &session_id,
            masker: &Masker::default(),
        };
        let mut worktree = pool.exclusive(lease).await.unwrap();
        let root = worktree.path().to_owned();
        sandbox_config.worktree.clone_from(&root);
        sandbox_config.git_dir = worktree.git_dir().into();
        sandbox_config.home = worktree.home().into();
        sandbox_config.borrowed_dirs = worktree.borrowed_dirs().into();

        let masker = Masker::new([SECRET.into()]);
        let outputs = Outputs::new(dir.join("outputs"), masker.clone());
        let launcher = Launcher::new(sandbox_config);
        let toolbox = Toolbox::new(Setup {
            shell: Some(Shell::new(launcher, outputs.clone(), dir.join("shell"))),
            root: root.clone(),
            alias: None,
            tier: self.spec.tier,
            only: None,
            tracked: None,
            permissions: &self.spec.permissions,
            paths: Vec::new(),
            outputs: outputs.clone(),
            masker: masker.clone(),
        })
        .unwrap();
        let conclusion = sendable(run(SessionContext {
            item_id: "item",
            session_id: &session_id,
            spec: &self.spec,
            output: self.output.as_ref(),
            history: &mut history,
            repository: &self.repository,
            start: &start,
            link: &self.link(cancel.clone()),
            client: &MeteredClient::new(Machine::new(|_| None)),
            toolbox: &toolbox,
            worktree: &mut worktree,
            outputs: &outputs,
            masker: &masker,
            hooks: &self.hooks(root),
            cancel: &cancel,
        }))
        .await;
        assert_eq!(history.len(), self.entries().len(), "all that is recorded is handed back");
        toolbox.shell().unwrap().close().await;
        let change = worktree.commit("test").await.unwrap();
        worktree.release().await;

        let mut books = self.books.lock();
        let unsettled = std::mem::take(&mut books.open);
        assert!(books.dies_at.take().is_some() || unsettled.is_empty(), "a grant was not settled");
        Ran { conclusion, changed: change.map(|change| change.files).unwrap_or_default() }
    }
}

impl Books {
    fn answer(&mut self, call: Call, cancel: &CancellationToken) {
        let killed = Failure::new(FailureKind::Unfinished, "killed");
        match call {
            Call::Delegate(..) => {}
            Call::Recall(recall, answer) => answer.send(Ok(Ok(format!("{recall:?}")))).unwrap(),
            Call::Reserve(reserve, answer) => {
                let request = RequestId(self.quotes.len() as u64);
                self.quotes.push(reserve.routes[0].bound);
                let grant =
                    Grant { request, route: 0, output_limit: reserve.routes[0].bound.output_limit };
                if answer.send(Ok(grant)).is_ok() {
                    self.open.insert(request);
                }
            }
            Call::Record(_, answer) if self.dies_at == Some(self.records.len()) => {
                answer.send(Err(killed)).unwrap();
            }
            Call::Record(record, answer) => {
                if let Some(settlement) = &record.settlement {
                    assert!(self.open.remove(&settlement.request), "settled twice");
                    if let Charge::Reported { tokens, .. } = settlement.charge {
                        assert!(
                            tokens.prompt()
                                <= self.quotes[settlement.request.0 as usize].input_bound
                        );
                    }
                }
                let is_reply = |entry: &Entry| matches!(entry, Entry::Reply(_));
                assert!(record.settlement.is_some() || !record.entries.iter().any(is_reply));
                if self.cancels_at == Some(self.records.len()) {
                    cancel.cancel();
                }
                self.records.push(record);
                answer.send(Ok(self.receipt)).unwrap();
            }
        }
    }
}

/// Sessions are spawned, so their futures have to be `Send`.
fn sendable<F: Send>(future: F) -> F {
    future
}

fn commit_files(root: &Path) {
    std::fs::create_dir_all(root.join("ui")).unwrap();
    let long: String =
        (0..300).map(|line| format!("This is line {line} of a long file.\n")).collect();
    for (name, text) in [("a.txt", "alpha\n"), ("ui/b.txt", "beta\n"), ("long.txt", &long)] {
        std::fs::write(root.join(name), text).unwrap();
    }
    for arguments in ["init -q", "add .", "-c user.name=T -c user.email=t@example.com commit -qm t"]
    {
        let mut git = std::process::Command::new("git");
        git.env_clear().env("PATH", std::env::var_os("PATH").unwrap()).current_dir(root);
        assert!(git.args(arguments.split(' ')).status().unwrap().success());
    }
}

async fn serve(listener: TcpListener, mut brain: Box<Brain>, log: Arc<Mutex<Vec<Heard>>>) {
    for number in 0.. {
        let mut stream = BufReader::new(listener.accept().await.unwrap().0);
        let Some(heard) = listen(&mut stream).await else { continue };
        let response = respond(number, &heard, brain(&heard));
        log.lock().push(heard);
        // A cancelled client has hung up.
        let _ = stream.write_all(response.as_bytes()).await;
    }
}

async fn listen(stream: &mut BufReader<TcpStream>) -> Option<Heard> {
    let mut head = String::new();
    while stream.read_line(&mut head).await.ok()? > 2 {}
    let length = head.lines().find_map(|line| line.strip_prefix("content-length: "))?;
    let mut raw = vec![0; length.parse().unwrap()];
    stream.read_exact(&mut raw).await.ok()?;
    Some(Heard {
        body: serde_json::from_slice(&raw).unwrap(),
        raw: String::from_utf8(raw).unwrap(),
        is_compaction: head.contains("x-orch-purpose: compaction"),
        is_memory: head.contains("x-orch-purpose: memory"),
    })
}

fn respond(number: u32, heard: &Heard, say: Say) -> String {
    let Say { text, reasoning, calls, is_truncated, status } = say;
    let (status, kind, body) = if let Some(status) = status {
        (status, "application/json", json!({"error": {"message": text}}).to_string())
    } else {
        let calls = calls.iter().enumerate().map(|(index, (name, arguments))| {
            let function = json!({"name": name, "arguments": arguments});
            json!({"index": index, "id": format!("c{number}_{index}"), "function": function})
        });
        let calls: Vec<_> = calls.collect();
        let delta = json!({"content": text, "reasoning_content": reasoning, "tool_calls": calls});
        let finish = if is_truncated { "length" } else { "stop" };
        let choice = json!({"choices": [{"index": 0, "delta": delta, "finish_reason": finish}]});
        let usage = json!({"prompt_tokens": heard.raw.len() / 4, "completion_tokens": 50});
        let usage = json!({"choices": [], "usage": usage});
        (200, "text/event-stream", format!("data: {choice}\n\ndata: {usage}\n\ndata: [DONE]\n\n"))
    };
    let length = body.len();
    format!(
        "HTTP/1.1 {status} X\r\ncontent-type: {kind}\r\ncontent-length: {length}\r\n\
         connection: close\r\n\r\n{body}"
    )
}
