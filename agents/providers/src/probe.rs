//! Tries a model with up to four small requests, and checks all that orch relies on.
//!
//! A request is sent only if its worst case fits into what is left of [`LIMIT`]. None is retried.

use std::future::pending;
use std::time::Instant;

use orch_agents::catalog;
use orch_agents::effort::Effort;
use orch_agents::message::{Message, Stop, ToolSpec};
use orch_agents::model::Model;
use orch_agents::money::{Rate, Ticks, cost_of};
use orch_agents::usage::{Ceiling, Charge, Tokens};
use orch_base::text::clip;
use serde_json::{Value, json};

use crate::{Client, Exchange, Machine, Purpose, RawReply, Reply, Request};

/// Just under a cent.
pub const LIMIT: Ticks = Ticks::new(99_000_000);
/// $10 and $50 for a million tokens, which few models exceed.
const ASSUMED: Ceiling =
    Ceiling { input: Rate(Ticks::new(100_000_000_000)), output: Rate(Ticks::new(500_000_000_000)) };

/// The lowest limit that the Responses API accepts.
const SHORT_REPLY: u32 = 16;
/// It ends by itself, so that a server that ignores the limit bills little.
const COUNT: &str = "Count from 1 to 40, with commas, and say nothing else.";
const CALL: &str = "Call the tool `report` with the word `plum`.";
/// Upper bounds on the prompts' tokens. A provider adds instructions of its own for tools.
const COUNT_TOKENS: u64 = 100;
const CALL_TOKENS: u64 = 700;
/// The sizes from which models cache a prompt, with a margin. The largest that fits is tried.
const CACHED_TOKENS: [u64; 4] = [4_200, 2_150, 1_100, 560];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Passed,
    /// It was not tried, or showed nothing that would make a run wrong.
    Unsure,
    Failed,
}

#[derive(Debug)]
pub struct Check {
    pub name: &'static str,
    pub verdict: Verdict,
    /// It holds no secret.
    pub text: String,
}

#[derive(Debug, Default)]
pub struct Report {
    pub checks: Vec<Check>,
    /// The most that the requests cost.
    pub spent: Ticks,
    pub is_exact: bool,
}

struct Probe<'a> {
    model: &'a Model,
    client: Client,
    report: Report,
}

/// A reply, and its usage if that was whole.
struct Answered {
    reply: Reply,
    tokens: Option<Tokens>,
}

pub async fn run(model: &Model, machine: &Machine) -> Report {
    let mut report = Report { is_exact: true, ..Report::default() };
    let client = match Client::new(model.provider.clone(), machine) {
        Ok(client) => client,
        Err(error) => {
            report.checks.push(Check {
                name: "setup",
                verdict: Verdict::Failed,
                text: error.to_string(),
            });
            return report;
        }
    };
    let mut probe = Probe { model, client, report };
    if probe.first_request().await.is_some() {
        probe.tool_call().await;
        probe.caching().await;
    }
    probe.report
}

impl Probe<'_> {
    fn note(&mut self, name: &'static str, verdict: Verdict, text: impl Into<String>) {
        self.report.checks.push(Check { name, verdict, text: text.into() });
    }

    async fn first_request(&mut self) -> Option<()> {
        use Verdict::{Failed, Passed, Unsure};
        let Some(endpoint) = self.client.endpoint() else {
            self.note("request", Unsure, "its replies are scripted, so there is nothing to try");
            return None;
        };
        let sent = endpoint.credentials.as_ref().map_or("no key".into(), ToString::to_string);
        let address =
            format!("{}{}", endpoint.url.origin().ascii_serialization(), endpoint.url.path());
        let (api, clock) = (json!(self.model.provider.api), Instant::now());
        self.note("address", Passed, format!("{address}, as {}, with {sent}", api.as_str()?));
        let Answered { reply, tokens } =
            self.ask("request", ("", COUNT, &[]), COUNT_TOKENS, SHORT_REPLY).await?;
        self.note("request", Passed, format!("answered in {} ms", clock.elapsed().as_millis()));

        let raw = reply.raw.unwrap_or_default();
        match raw.events.len() {
            0 => self.note(
                "streaming",
                Unsure,
                "the reply came whole, so a long one may run into `idle_timeout`",
            ),
            events => self.note("streaming", Passed, format!("{events} events")),
        }
        let stated = self
            .client
            .endpoint()?
            .quote(&last_field(&raw, "usage").unwrap_or_default().to_string());
        match (tokens, self.report.is_exact) {
            (None, _) => self.note("usage", Failed, format!("it is missing or unclear, so each request would be charged its whole reservation: {stated}")),
            (Some(_), false) => self.note("usage", Unsure, format!("it has no price; add one under `models`: {stated}")),
            (Some(_), true) => self.note("usage", Passed, stated),
        }
        if let Some(wanted) = self.model.service_tier.rates() {
            match last_field(&raw, "service_tier").unwrap_or_default() {
                tier if tier == wanted => self.note("service tier", Passed, wanted),
                tier => self.note(
                    "service tier",
                    Unsure,
                    format!("the reply names {tier}, so it is not charged at {wanted} rates"),
                ),
            }
        }
        let output = tokens.map(|tokens| tokens.output);
        let counts =
            format!("{} tokens were billed at a limit of {SHORT_REPLY}", output.unwrap_or(0));
        let (verdict, text) = match output {
            None => (Unsure, "it cannot be checked without usage".into()),
            Some(output) if output > SHORT_REPLY.into() && self.model.keeps_to_output_limit() => {
                (Failed, format!("{counts}, so the cap cannot hold for this model"))
            }
            Some(output) if output > SHORT_REPLY.into() => {
                (Unsure, format!("{counts}; orch allows for that with this model"))
            }
            Some(_) if reply.stop == Stop::Truncated => (Passed, counts),
            Some(_) => (Unsure, format!("{counts}, but the model stopped by itself")),
        };
        self.note("output limit", verdict, text);
        Some(())
    }

    async fn tool_call(&mut self) {
        let word = json!({"type": "object", "properties": {"word": {"type": "string"}}, "required": ["word"]});
        let tool = ToolSpec {
            name: "report".into(),
            description: "Reports a word.".into(),
            parameters: word.into(),
        };
        // Room to reason, as far as the money goes.
        let limit = [1_000, 400, 200]
            .into_iter()
            .find(|limit| self.fits(CALL_TOKENS, *limit))
            .unwrap_or(100);
        let Some(Answered { reply, .. }) =
            self.ask("tool call", ("", CALL, &[tool]), CALL_TOKENS, limit).await
        else {
            return;
        };
        let is_right =
            |arguments: &str| arguments.parse().is_ok_and(|it: Value| it["word"].is_string());
        let (verdict, text) = match reply.turn.calls.first() {
            Some(call) if call.name == "report" && is_right(&call.arguments) => {
                (Verdict::Passed, format!("report {}", call.arguments))
            }
            _ if reply.stop == Stop::Truncated => {
                (Verdict::Unsure, format!("the reply was cut off at {limit} tokens"))
            }
            Some(call) => {
                (Verdict::Failed, format!("it is malformed: {} {}", call.name, call.arguments))
            }
            None => (Verdict::Failed, format!("the model only said: {}", reply.turn.text)),
        };
        self.note("tool call", verdict, clip(&text, 200));
    }

    async fn caching(&mut self) {
        let most = |words: u64| words + words / 10 + COUNT_TOKENS;
        // The second request is cheap only if the first was cached, so it is checked by itself.
        let words =
            CACHED_TOKENS.into_iter().find(|words| self.fits(2 * most(*words), 2 * SHORT_REPLY));
        let words = words.or_else(|| {
            CACHED_TOKENS.into_iter().find(|words| self.fits(most(*words) * 5 / 4, 2 * SHORT_REPLY))
        });
        let words = words.unwrap_or(CACHED_TOKENS[0]);
        // Each of these words is one token. Their order is random, so no earlier probe has cached it.
        let filler = (0..words)
            .filter_map(|_| fastrand::choice([" the", " and", " for", " you", " not", " are"]));
        let system = format!("Ignore these words:{}", filler.collect::<String>());
        let request = (system.as_str(), "Say yes.", &[][..]);
        let Some(first) = self.ask("caching", request, most(words), SHORT_REPLY).await else {
            return;
        };
        let is_written = first.tokens.is_some_and(|it| it.cache_write > 0);
        let counted = first.tokens.map_or(most(words), |it| it.prompt());
        if is_written && !self.fits(counted, SHORT_REPLY) {
            return self.note("caching", Verdict::Passed, format!("a prompt of {counted} tokens was written to the cache; reading it was not tried"));
        }
        let Some(second) = self.ask("caching", request, counted, SHORT_REPLY).await else { return };
        match second.tokens.map_or(0, |it| it.cache_read) {
            0 => self.note("caching", Verdict::Unsure, format!("a prompt of {counted} tokens was not read from the cache; some models cache only longer ones")),
            read => self.note("caching", Verdict::Passed, format!("{read} of {counted} tokens were read from the cache")),
        }
    }

    fn worst_case(&self, input: u64, output: u32) -> Ticks {
        // As for any request, allow for a workspace that is tied to a region.
        let may_be_regional = catalog::abilities(self.model.provider.dialect, self.model.id.name())
            .is_some_and(|it| it.regional);
        let price = self
            .model
            .price
            .clone()
            .map(|price| if may_be_regional { price.regional() } else { price });
        let rates = price.map_or(ASSUMED, |price| price.ceiling(input, self.model.service_tier));
        cost_of([(input, rates.input), (output.into(), rates.output)])
    }

    fn fits(&self, input: u64, output: u32) -> bool {
        self.worst_case(input, output) <= LIMIT.saturating_sub(self.report.spent)
            && input < self.model.context_window.into()
    }

    /// Without a reply, it notes under `check` why there is none.
    async fn ask(
        &mut self,
        check: &'static str,
        (system, prompt, tools): (&str, &str, &[ToolSpec]),
        input: u64,
        limit: u32,
    ) -> Option<Answered> {
        if !self.fits(input, limit) {
            let why = if self.model.price.is_some() {
                "it could pass a cent"
            } else {
                "the model has no price"
            };
            self.note(check, Verdict::Unsure, format!("not tried, since {why}"));
            return None;
        }
        let request = Request {
            system,
            tools,
            messages: &[Message::User { text: prompt.into() }],
            shared_messages: 0,
            effort: catalog::abilities(self.model.provider.dialect, self.model.id.name())
                .map(|_| Effort::Low),
            session_id: "doctor",
            purpose: Purpose::Turn,
        };
        let prepared = self.client.prepare(self.model, request).with_raw_reply();
        let Exchange { charge, result } =
            self.client.send(&prepared, limit, || {}, pending()).await;
        let (tokens, cost) = match charge {
            Charge::Free => (None, Some(Ticks::ZERO)),
            Charge::Reported { tokens, cost } => (Some(tokens), cost),
            Charge::Unreported { .. } => (None, None),
        };
        let (input, output) = tokens
            .map_or((input, limit), |it| (it.prompt(), it.output.try_into().unwrap_or(u32::MAX)));
        self.report.spent += cost.unwrap_or_else(|| self.worst_case(input, output));
        self.report.is_exact &= cost.is_some();
        let reply = result
            .inspect_err(|fault| self.note(check, Verdict::Failed, fault.to_string()))
            .ok()?;
        Some(Answered { reply, tokens })
    }
}

/// The last value that the reply gave `name`, in any of the APIs' places for it.
fn last_field(raw: &RawReply, name: &str) -> Option<Value> {
    let mut texts = raw.events.iter().map(|(_, data)| data).chain(&raw.whole).rev();
    texts.find_map(|text| {
        let event: Value = text.parse().ok()?;
        [&event[name], &event["response"][name]].into_iter().find(|it| !it.is_null()).cloned()
    })
}
