//! A strict GitHub or GitLab on loopback, in front of a real bare repository.
//!
//! It keeps the rules of the forges' documentation. A call that breaks one is refused as it would
//! be there, and is also recorded, which fails the test.

mod github;
mod gitlab;
mod remote;

use std::io;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use axum::body::{Body, Bytes};
use axum::http::{HeaderMap, Method, Response, Uri};
use reqwest::Url;
use tokio::runtime::Runtime;

pub(super) use self::remote::Remote;
use crate::support::{Value, json};

pub(super) const TOKEN: &str = "made-up-forge-token-5d1c";
/// The account of [`TOKEN`].
pub(super) const BOT: u64 = 41;
/// May push, unlike [`STRANGER`].
pub(super) const PERSON: u64 = 7;
pub(super) const STRANGER: u64 = 8;
/// May push, and is no person.
pub(super) const OTHER_BOT: u64 = 9;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Kind {
    GitHub,
    GitLab,
}

#[derive(Clone, Debug)]
pub(super) struct Request {
    pub(super) number: u64,
    pub(super) author: u64,
    pub(super) branch: String,
    pub(super) target: String,
    pub(super) title: String,
    pub(super) body: String,
    /// `open`, `closed` or `merged`.
    pub(super) state: &'static str,
    pub(super) is_from_fork: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Comment {
    pub(super) id: u64,
    pub(super) author: u64,
    pub(super) body: String,
    /// `path:first-last`, if it is inline. The last is as far as a suggestion would reach.
    /// On the old side, it ends with ` old`.
    pub(super) place: Option<String>,
    pub(super) reply_to: Option<u64>,
    pub(super) resolved_by: Option<u64>,
}

/// What happens to a call in place of its plain answer.
#[derive(Clone, Debug)]
pub(super) enum Mishap {
    Status(u16, &'static str),
    Redirect(String),
    /// It takes effect, and the answer is a 502.
    Lands,
    /// It takes effect, and the connection is cut.
    Cut,
    RetryAfter(u64),
    /// The hourly allowance is used up for this many seconds.
    UsedUp(u64),
}

pub(super) struct State {
    kind: Kind,
    remote: Remote,
    pub(super) requests: Vec<Request>,
    /// All on request 1.
    pub(super) comments: Vec<Comment>,
    pub(super) reviews: usize,
    pub(super) is_read_only: bool,
    /// It takes `contents: write` on GitHub, and the Developer role on GitLab.
    pub(super) may_resolve: bool,
    /// Such as `POST /api/v3/repos/acme/app/pulls`.
    pub(super) calls: Vec<String>,
    pub(super) broken_rules: Vec<String>,
    /// Each befalls the next call with this method and end of path.
    pub(super) mishaps: Vec<(&'static str, &'static str, Mishap)>,
    closed_until: SystemTime,
    last_id: u64,
}

pub(super) struct Forge {
    pub(super) address: SocketAddr,
    state: Arc<Mutex<State>>,
    _runtime: Runtime,
}

impl Forge {
    pub(super) fn start(kind: Kind, remote: Remote) -> Self {
        let state = Arc::new(Mutex::new(State {
            kind,
            remote,
            requests: Vec::new(),
            comments: Vec::new(),
            reviews: 0,
            is_read_only: false,
            may_resolve: true,
            calls: Vec::new(),
            broken_rules: Vec::new(),
            mishaps: Vec::new(),
            closed_until: UNIX_EPOCH,
            last_id: 0,
        }));
        let shared = Arc::clone(&state);
        let handler = async move |method: Method, uri: Uri, headers: HeaderMap, bytes: Bytes| {
            let url = Url::parse(&format!("http://forge.test{uri}")).unwrap();
            let body = serde_json::from_slice(&bytes).unwrap_or_default();
            shared.lock().unwrap().serve(&Call { method, url, headers, bytes, body })
        };
        // Its own, since answering blocks on git.
        let mut runtime = tokio::runtime::Builder::new_multi_thread();
        let runtime = runtime.worker_threads(1).enable_all().build().unwrap();
        let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let address = listener.local_addr().unwrap();
        runtime.spawn(axum::serve(listener, axum::Router::new().fallback(handler)).into_future());
        Self { address, state, _runtime: runtime }
    }

    pub(super) fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }
}

struct Call {
    method: Method,
    url: Url,
    headers: HeaderMap,
    bytes: Bytes,
    body: Value,
}

impl Call {
    fn query(&self, name: &str) -> Vec<String> {
        let pairs = self.url.query_pairs().filter(|pair| pair.0 == name);
        pairs.map(|pair| pair.1.into_owned()).collect()
    }

    fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", |value| value.to_str().unwrap())
    }

    fn has_only(&self, authorization: &str) -> bool {
        self.headers.get_all("authorization").iter().eq([authorization])
    }
}

type Answer = Response<Body>;
/// The error is the rule that was broken.
type Judged<T = Answer> = Result<T, String>;

fn answer(status: u16, body: &Value) -> Answer {
    Response::builder().status(status).body(body.to_string().into()).unwrap()
}

fn refusal(status: u16, message: &str) -> Answer {
    answer(status, &json!({"message": message}))
}

fn with(mut answer: Answer, name: &'static str, value: impl ToString) -> Answer {
    answer.headers_mut().insert(name, value.to_string().parse().unwrap());
    answer
}

fn require(holds: bool, rule: &str) -> Judged<()> {
    if holds { Ok(()) } else { Err(rule.to_owned()) }
}

impl State {
    pub(super) fn add_comment(&mut self, author: u64, body: &str, place: Option<String>) {
        self.last_id += 1;
        let (id, body) = (self.last_id, body.into());
        self.comments.push(Comment { id, author, body, place, reply_to: None, resolved_by: None });
    }

    /// The first comment of the thread that has these words.
    pub(super) fn thread(&mut self, words: &str) -> &mut Comment {
        self.comments.iter_mut().rfind(|it| it.place.is_some() && it.body.contains(words)).unwrap()
    }

    pub(super) fn reply(&mut self, words: &str, author: u64, body: &str) {
        let Comment { id, place, .. } = self.thread(words).clone();
        self.add_comment(author, body, place);
        self.comments.last_mut().unwrap().reply_to = Some(id);
    }

    fn resolve(&mut self, id: &str) -> Judged<()> {
        let thread =
            self.comments.iter_mut().find(|it| format!("T{}", it.id) == id).ok_or("no thread")?;
        require(thread.author == BOT, "it is someone else's thread")?;
        thread.resolved_by = Some(BOT);
        Ok(())
    }

    pub(super) fn add_request(&mut self, author: u64, branch: &str, target: &str) -> &mut Request {
        let index = self.requests.len();
        self.requests.push(Request {
            number: index as u64 + 1,
            author,
            branch: branch.into(),
            target: target.into(),
            title: String::new(),
            body: String::new(),
            state: "open",
            is_from_fork: false,
        });
        &mut self.requests[index]
    }

    /// The calls that would change something.
    pub(super) fn writes(&self) -> usize {
        let reads = ["GET ", "/graphql", "/git-upload-pack"];
        self.calls.iter().filter(|call| !reads.iter().any(|it| call.contains(it))).count()
    }

    fn serve(&mut self, call: &Call) -> Answer {
        let what = format!("{} {}", call.method, call.url.path());
        self.calls.push(what.clone());
        if SystemTime::now() < self.closed_until {
            self.broken_rules.push(format!("{what}: too soon after a rate limit"));
        }
        let due =
            |(method, end, _): &(&str, &str, _)| call.method == *method && what.ends_with(end);
        let mishap = self.mishaps.iter().position(due).map(|at| self.mishaps.remove(at).2);
        let is_github = self.kind == Kind::GitHub;
        match mishap {
            None => self.judge(call, &what),
            Some(Mishap::Status(status, message)) => refusal(status, message),
            Some(Mishap::Redirect(to)) => with(refusal(307, "Moved"), "location", to),
            Some(Mishap::Lands) => {
                self.judge(call, &what);
                refusal(502, "Server Error")
            }
            Some(Mishap::Cut) => {
                self.judge(call, &what);
                let cut = futures_util::stream::iter([Err::<Bytes, _>(io::Error::other("cut"))]);
                Response::new(Body::from_stream(cut))
            }
            Some(Mishap::RetryAfter(seconds)) => {
                self.closed_until = SystemTime::now() + Duration::from_secs(seconds);
                let status = if is_github { 403 } else { 429 };
                with(refusal(status, "Retry later"), "retry-after", seconds)
            }
            Some(Mishap::UsedUp(seconds)) => {
                let reset = UNIX_EPOCH.elapsed().unwrap().as_secs() + seconds;
                self.closed_until = UNIX_EPOCH + Duration::from_secs(reset);
                let message = "API rate limit exceeded";
                let (limited, names) = match self.kind {
                    Kind::GitLab => {
                        (refusal(429, message), ["ratelimit-remaining", "ratelimit-reset"])
                    }
                    Kind::GitHub => {
                        let limited = match what.ends_with("/graphql") {
                            true => answer(200, &json!({"errors": [{"message": message}]})),
                            false => refusal(403, message),
                        };
                        (limited, ["x-ratelimit-remaining", "x-ratelimit-reset"])
                    }
                };
                with(with(limited, names[0], 0), names[1], reset)
            }
        }
    }

    fn judge(&mut self, call: &Call, what: &str) -> Answer {
        if let Some(path) = call.url.path().strip_prefix("/acme/app.git") {
            return self.remote.serve(self.kind, self.is_read_only, path, call);
        }
        if !call.has_only(&format!("Bearer {TOKEN}")) {
            return refusal(401, "Bad credentials");
        }
        if self.is_read_only && call.method != Method::GET && !what.ends_with("/graphql") {
            return refusal(403, "Resource not accessible by integration");
        }
        let is_json = call.header("content-type") == "application/json";
        let (status, judged) = match self.kind {
            _ if !call.bytes.is_empty() && !is_json => (415, Err("a body needs its type".into())),
            _ if call.header("user-agent").is_empty() => (403, Err("no User-Agent".into())),
            Kind::GitHub => (422, github::serve(self, call)),
            Kind::GitLab => (400, gitlab::serve(self, call)),
        };
        judged.unwrap_or_else(|rule| {
            self.broken_rules.push(format!("{what}: {rule}"));
            refusal(status, &rule)
        })
    }

    fn page(&self, call: &Call, all: Vec<Value>) -> Answer {
        let number = |name| call.query(name).first().map(|it| it.parse::<usize>().unwrap());
        let (size, page) = (number("per_page").unwrap_or(20).min(100), number("page").unwrap_or(1));
        let has_more = all.len() > size * page;
        let answer = answer(200, &all.into_iter().skip(size * (page - 1)).take(size).collect());
        match self.kind {
            Kind::GitHub if has_more => with(
                answer,
                "link",
                format!("<{}?page={}>; rel=\"next\"", call.url.path(), page + 1),
            ),
            Kind::GitHub => answer,
            Kind::GitLab if has_more => with(answer, "x-next-page", page + 1),
            Kind::GitLab => with(answer, "x-next-page", ""),
        }
    }

    /// A text as the forge stores it.
    fn text(&self, value: &Value) -> Judged<String> {
        let text = value.as_str().filter(|text| !text.is_empty()).ok_or("a text is missing")?;
        let limit = if self.kind == Kind::GitHub { 65_536 } else { 1_000_000 };
        require(text.chars().count() <= limit, "a text is too long")?;
        let is_action = |line: &str| ["/merge", "/close"].iter().any(|it| line.starts_with(it));
        require(!text.lines().any(is_action), "a text holds a quick action")?;
        Ok(if self.kind == Kind::GitLab {
            text.replace('\r', "").trim().into()
        } else {
            text.into()
        })
    }

    fn request(&self, number: &str) -> Option<Request> {
        self.requests.iter().find(|it| it.number.to_string() == number).cloned()
    }

    fn open_request(&mut self, fields: [&Value; 4], taken: u16) -> Judged<Result<Request, Answer>> {
        let [branch, target, title, body] = fields.map(|field| self.text(field));
        let (branch, target, title) = (branch?, target?, title?);
        require(title.chars().count() <= 255, "the title is too long")?;
        let commits = self.remote.ask(&["rev-list", &format!("{target}..{branch}")]);
        require(commits.is_some_and(|it| !it.is_empty()), "no commits between the branches")?;
        if self
            .requests
            .iter()
            .any(|it| it.branch == branch && it.state == "open" && !it.is_from_fork)
        {
            return Ok(Err(refusal(taken, "A request already exists for this branch")));
        }
        let request = self.add_request(BOT, &branch, &target);
        (request.title, request.body) = (title, body?);
        Ok(Ok(request.clone()))
    }

    fn describe(&mut self, request: &Request, body: &Value) -> Judged {
        require(request.author == BOT, "it is someone else's request")?;
        self.requests[request.number as usize - 1].body = self.text(body)?;
        Ok(answer(200, &json!({})))
    }

    /// The real forges let a maintainer's token edit anybody's comment. Orch must not.
    fn change_comment(&mut self, id: &str, call: &Call) -> Judged {
        let at = self.comments.iter().position(|it| it.id.to_string() == id).ok_or("no comment")?;
        require(self.comments[at].author == BOT, "it is someone else's comment")?;
        if call.method == Method::DELETE {
            self.comments.remove(at);
            return Ok(Response::builder().status(204).body(Body::empty()).unwrap());
        }
        self.comments[at].body = self.text(&call.body["body"])?;
        Ok(answer(200, &json!({"id": id})))
    }
}
