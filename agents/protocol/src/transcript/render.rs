//! Renders a transcript for people, with control characters escaped.

use orch_agents::message::Stop;
use orch_agents::usage::Charge;

use super::{EngineConversation, Entry, Inheritance, Reply, activity};
use crate::transcript::{Attempt, Part, Pass, Trigger};

/// The whole record, in order.
pub fn render(entries: &[Entry]) -> String {
    let mut page = Page::default();
    let mut turn = 0;
    for entry in entries {
        match entry {
            Entry::SharedPrompt(_) | Entry::CallStarted { .. } | Entry::Released => {}
            Entry::EngineStarted(EngineConversation { engine, id, .. }) => {
                page.section(&format!("{engine} runs its conversation {id}"), "");
            }
            Entry::Submitted(_) => page.section("the last message is the result", ""),
            Entry::Forked(source) => page.fork(source),
            Entry::TaskPrompt(brief) => page.section("task", &brief.task.text),
            Entry::FollowUp(brief) => page.section("further task", &brief.task.text),
            Entry::Reply(reply) => {
                turn += 1;
                page.reply(turn, reply);
            }
            Entry::Results(results) => {
                for result in results.answers.iter().map(|answer| &answer.result) {
                    let kind = if result.is_error { "error" } else { "result" };
                    page.section(&format!("{kind} of {}", result.call_id), &result.text);
                    for image in &result.images {
                        page.body(&format!("[image: {}]", image.media_type));
                    }
                }
            }
            Entry::Reminder { text, .. } => page.section("reminder", text),
            Entry::Trimmed { trims } => {
                page.section(&format!("old results trimmed: {}", trims.len()), "");
            }
            Entry::ReasoningDropped { cause } => page.section("earlier reasoning dropped", cause),
            Entry::Overflowed { cause } => page.section("request too large", cause),
            Entry::SummaryAttempt(attempt) => page.section(&describe(attempt), ""),
            Entry::DraftWasted(_) => page.section("background summary not used", ""),
            Entry::Compacted(compaction) => page.section("compacted", &compaction.summary),
            Entry::Noted { notes } => page.section("noted for memory", &notes.join("\n")),
            Entry::AttemptFailed { feedback, .. } => page.section("attempt failed", feedback),
            Entry::Restarted { model, told, .. } => {
                page.section(&format!("fresh conversation with {model}"), told);
            }
            Entry::Step { name, text, .. } => page.section(name, text),
            Entry::CommandStarted { command } => page.section("command", command),
            Entry::CommandEnded { shown, .. } => page.section("output", shown),
        }
    }
    page.text
}

/// The first request's parts with their sources, in the order sent. `None` if none was recorded.
pub fn render_prompt(entries: &[Entry]) -> Option<String> {
    let mut page = Page::default();
    for entry in entries {
        match entry {
            Entry::SharedPrompt(preamble) => {
                page.line(&format!("prompt version {}", preamble.version));
                for tool in &preamble.tools {
                    let text = format!("{}\n{}", tool.description, tool.parameters);
                    page.section(&format!("tool {}", tool.name), &text);
                }
                preamble.parts.iter().for_each(|part| page.part(part));
            }
            Entry::Forked(source) => page.fork(source),
            Entry::TaskPrompt(brief) => {
                brief.preamble.iter().chain([&brief.task]).for_each(|part| page.part(part));
                break;
            }
            _ => {}
        }
    }
    (!page.text.is_empty()).then_some(page.text)
}

/// Each compaction with its attempts, numbered as `orch replay` takes them. `None` if
/// the session never tried one.
pub fn render_compactions(entries: &[Entry]) -> Option<String> {
    let mut page = Page::default();
    let (mut turn, mut number, mut is_open) = (0, 0, false);
    for entry in entries {
        match entry {
            Entry::Reply(_) => turn += 1,
            Entry::Restarted { .. } => is_open = false,
            Entry::SummaryAttempt(attempt) => {
                if !std::mem::replace(&mut is_open, true) {
                    number += 1;
                    page.section(&format!("compaction {number}"), "");
                }
                page.body(&describe(attempt));
            }
            Entry::DraftWasted(wasted) => {
                let why = if wasted.is_stale { "stale" } else { "not needed" };
                let tokens = wasted.tokens.map_or("unknown".into(), |tokens| tokens.to_string());
                page.body(&format!("background summary {why}: {tokens} tokens wasted"));
            }
            Entry::Compacted(compaction) => {
                is_open = false;
                let trigger = match compaction.trigger {
                    Trigger::Threshold => "threshold",
                    Trigger::Overflow => "overflow",
                };
                page.body(&format!(
                    "applied after turn {turn} ({trigger}) at about {} tokens; waited {} ms",
                    compaction.tokens_before, compaction.waited_ms
                ));
                if let Some(saved) = compaction.saved_ms {
                    page.body(&format!("background summary hit: {saved} ms of waiting saved"));
                }
                page.body(&format!("summary:\n{}", compaction.summary));
            }
            _ => {}
        }
    }
    (!page.text.is_empty()).then_some(page.text)
}

fn describe(attempt: &Attempt) -> String {
    let pass = if attempt.pass == Pass::Background { "background attempt" } else { "attempt" };
    let usage = match attempt.charge {
        Charge::Free => "not billed".into(),
        Charge::Unreported { .. } => "usage unknown".into(),
        Charge::Reported { tokens, cost } => {
            let cost = cost.map_or("no price".into(), |cost| cost.to_string());
            format!("{} tokens in, {} out, {cost}", tokens.prompt(), tokens.output)
        }
    };
    let verdict = attempt.problem.as_ref().map_or("ok".into(), ToString::to_string);
    let Attempt { model, input, started, duration_ms, .. } = attempt;
    format!(
        "summary {pass} by {model} at {started:.0}: {} input, {usage}, {duration_ms} ms: {verdict}",
        input.fit
    )
}

#[derive(Default)]
struct Page {
    text: String,
}

impl Page {
    fn reply(&mut self, turn: u32, reply: &Reply) {
        let remark = match reply.stop {
            Stop::Done => "",
            Stop::Truncated | Stop::WindowFull => " (cut off; no call was run)",
            Stop::Paused => " (paused)",
            Stop::Refused => " (refused)",
            Stop::Discard => " (withdrawn by the provider; no call was run)",
        };
        let model = reply.fallback.as_ref().map(|id| format!(", by {id}")).unwrap_or_default();
        self.section(&format!("turn {turn}{model}{remark}"), &reply.turn.text);
        for call in &reply.turn.calls {
            self.body(&format!("> {} {} [{}]", call.name, call.arguments, call.id));
        }
    }

    fn fork(&mut self, Inheritance { session_id, entries }: &Inheritance) {
        let turns = activity(entries).turns;
        self.section(&format!("forked from session {session_id} after its turn {turns}"), "");
    }

    fn part(&mut self, part: &Part) {
        let title = format!("{}, from {} ({} bytes)", part.role, part.source, part.text.len());
        self.section(&title, &part.text);
    }

    /// Bodies are indented, so that none can pass for a heading.
    fn section(&mut self, title: &str, body: &str) {
        if !self.text.is_empty() {
            self.text.push('\n');
        }
        self.line(title);
        self.body(body);
    }

    fn body(&mut self, text: &str) {
        text.lines().for_each(|line| self.line(&format!("  {line}")));
    }

    fn line(&mut self, line: &str) {
        for c in line.trim_end().chars() {
            if c.is_control() && c != '\t' {
                self.text.extend(c.escape_default());
            } else {
                self.text.push(c);
            }
        }
        self.text.push('\n');
    }
}
