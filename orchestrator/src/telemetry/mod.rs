//! Turns a run into an OpenTelemetry trace: run, item, request and tool call.
//!
//! The spans are made from what passes through the event loop. So they cover a queue's workers and
//! external engines, and neither needs to reach the collector.

mod attributes;
mod export;

use std::collections::HashMap;
use std::time::SystemTime;

use opentelemetry::propagation::TextMapPropagator;
use opentelemetry::trace::{Span, SpanBuilder, SpanKind, Status, TraceContextExt};
use opentelemetry::{Array, Context, KeyValue, Value};
use opentelemetry_sdk::propagation::TraceContextPropagator;
use opentelemetry_sdk::trace::SdkTracer;
use orch_agents::failure::Failure;
use orch_agents::message::ToolCall;
use orch_agents::model::ModelId;
use orch_agents::usage::Charge;
use orch_base::secrets::Masker;
use orch_base::text::clip;
use orch_core::effect::{Batch, Input, Job, Message};
use orch_core::event::RunEvent;
use orch_core::state::{Change, Request, RunState};
use orch_core::status::Exit;
use orch_core::usage::{Reservation, Usage};
use orch_protocol::assignment::Work;
use orch_protocol::link::{Caller, ProviderHealth, Record, RequestId};
use orch_protocol::transcript::{Entry, Results};

use self::export::{Exporter, setting};
use crate::terminal;

const OPERATION: &str = "gen_ai.operation.name";

pub(crate) struct Telemetry {
    exporter: Exporter,
    tracer: SdkTracer,
    /// Set if prompts, replies and the text of errors are exported.
    content: Option<Masker>,
    run: Scope,
    /// The items that are running, by id.
    items: HashMap<String, Scope>,
    callers: HashMap<Caller, String>,
    models: HashMap<ModelId, Vec<KeyValue>>,
    requests: HashMap<RequestId, OpenRequest>,
}

/// The span of the run or of an item.
struct Scope {
    context: Context,
    usage: Usage,
    /// The calls of the last reply, and when it came.
    calls: (Vec<ToolCall>, SystemTime),
}

struct OpenRequest {
    span: opentelemetry_sdk::trace::Span,
    item: String,
    reservation: Reservation,
}

impl Telemetry {
    /// `None` unless the environment asks for traces. A wrong setting does not fail the run.
    pub(crate) fn start(state: &RunState, masker: &Masker) -> Option<Self> {
        let exporter = Exporter::from_environment(&state.info.id);
        let exporter = exporter
            .inspect_err(|why| terminal::warning(format!("no trace is exported: {why}")))
            .ok()??;
        let tracer = exporter.tracer();
        let carried = ["traceparent", "tracestate"]
            .map(|name| Some((name.to_owned(), setting(&name.to_uppercase())?)));
        let parent = TraceContextPropagator::new()
            .extract(&carried.into_iter().flatten().collect::<HashMap<_, _>>());
        let span = SpanBuilder::from_name(format!("invoke_workflow {}", state.info.name))
            .with_attributes([
                KeyValue::new(OPERATION, "invoke_workflow"),
                KeyValue::new("gen_ai.workflow.name", state.info.name.clone()),
                KeyValue::new("orch.run.id", state.info.id.clone()),
            ]);
        let wanted =
            setting("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT").unwrap_or_default();
        let has_content =
            matches!(wanted.to_lowercase().as_str(), "true" | "span_only" | "span_and_event");
        let (run, content) =
            (Scope::start(span, &tracer, &parent), has_content.then(|| masker.clone()));
        let (items, callers, models, requests) = Default::default();
        Some(Self { exporter, tracer, content, run, items, callers, models, requests })
    }

    pub(crate) fn on_job(&mut self, Job { caller, assignment, .. }: &Job) {
        let mut facts = vec![
            KeyValue::new("orch.task.name", assignment.task.clone()),
            KeyValue::new("orch.item.id", assignment.id.clone()),
        ];
        let name = match &assignment.work {
            Work::Session(spec) => {
                facts.extend([
                    KeyValue::new(OPERATION, "invoke_agent"),
                    KeyValue::new("gen_ai.agent.name", spec.agent.name.clone()),
                    KeyValue::new("gen_ai.conversation.id", assignment.session_id.clone()),
                ]);
                facts.extend(attributes::of_model(&spec.model));
                facts.extend(
                    self.content.iter().map(|it| attributes::of_prompt(&it.mask(&spec.prompt))),
                );
                format!("invoke_agent {}", spec.agent.name)
            }
            Work::Command(_) => format!("run {}", assignment.task),
            Work::Merge(_) => format!("merge {}", assignment.task),
            Work::Baseline => return,
        };
        for model in assignment.work.models() {
            self.models.entry(model.id.clone()).or_insert_with(|| attributes::of_model(model));
        }
        let lead = assignment.parent.as_ref().and_then(|id| self.items.get(id));
        let span = SpanBuilder::from_name(name).with_attributes(facts);
        let scope = Scope::start(span, &self.tracer, &lead.unwrap_or(&self.run).context);
        self.items.insert(assignment.id.clone(), scope);
        self.callers.insert(*caller, assignment.id.clone());
    }

    /// Call it before the coordinator gets them.
    pub(crate) fn on_inputs(&mut self, inputs: &[Input]) {
        for input in inputs {
            if let Input::Call(_, caller, Message::Record(record)) = input {
                self.describe_request(record);
                self.trace_tools(*caller, record);
            }
        }
    }

    fn describe_request(&mut self, Record { settlement, entries, .. }: &Record) {
        let Some(settlement) = settlement else { return };
        let Some(OpenRequest { span, .. }) = self.requests.get_mut(&settlement.request) else {
            return;
        };
        let error = match settlement.health {
            ProviderHealth::Answered => None,
            ProviderHealth::Abandoned => Some("cancelled"),
            ProviderHealth::RateLimited { .. } => Some("rate_limited"),
            ProviderHealth::Unavailable { .. } => Some("unavailable"),
            ProviderHealth::Forbidden { .. } => Some("forbidden"),
            ProviderHealth::Refused { .. } => Some("refused"),
        };
        if let Some(error) = error.or((settlement.charge == Charge::Free).then_some("rejected")) {
            span.set_attribute(KeyValue::new("error.type", error));
            span.set_status(Status::error(error));
        }
        for entry in entries {
            let Entry::Reply(reply) = entry else { continue };
            let reasons =
                Array::String(vec![attributes::finish_reason(&reply.turn, reply.stop).into()]);
            span.set_attribute(KeyValue::new(
                "gen_ai.response.finish_reasons",
                Value::Array(reasons),
            ));
            span.set_attributes(
                self.content.iter().map(|_| attributes::of_reply(&reply.turn, reply.stop)),
            );
        }
    }

    fn trace_tools(&mut self, caller: Caller, Record { entries, tool_times, .. }: &Record) {
        let Some(item) = self.callers.get(&caller).and_then(|id| self.items.get_mut(id)) else {
            return;
        };
        for entry in entries {
            let answers = match entry {
                Entry::Reply(reply) => {
                    item.calls = (reply.turn.calls.clone(), SystemTime::now());
                    continue;
                }
                Entry::Results(Results { answers, .. }) => answers,
                _ => continue,
            };
            for result in answers.iter().map(|answer| &answer.result) {
                let Some(call) = item.calls.0.iter().find(|it| it.id == result.call_id) else {
                    continue;
                };
                // An engine does not time its calls, so they last from one request to the next.
                let time = tool_times.iter().find(|it| it.call_id == call.id);
                let time = time
                    .and_then(|it| Some((it.started.try_into().ok()?, it.ended.try_into().ok()?)));
                let (started, ended) = time.unwrap_or((item.calls.1, SystemTime::now()));
                let name = clip(&call.name, 64);
                let span = SpanBuilder::from_name(format!("execute_tool {name}"))
                    .with_start_time(started)
                    .with_attributes([
                        KeyValue::new(OPERATION, "execute_tool"),
                        KeyValue::new("gen_ai.tool.name", name),
                        KeyValue::new("gen_ai.tool.call.id", clip(&call.id, 64)),
                    ]);
                let mut span = span.start_with_context(&self.tracer, &item.context);
                if self.content.is_some() {
                    span.set_attribute(KeyValue::new(
                        "gen_ai.tool.call.arguments",
                        call.arguments.clone(),
                    ));
                    span.set_attribute(KeyValue::new(
                        "gen_ai.tool.call.result",
                        result.text.clone(),
                    ));
                }
                if result.is_error {
                    span.set_attribute(KeyValue::new("error.type", "tool_error"));
                    span.set_status(Status::error("tool_error"));
                }
                span.end_with_timestamp(ended);
            }
        }
    }

    pub(crate) fn on_batch(&mut self, Batch { changes, events }: &Batch) {
        for change in changes {
            match change {
                Change::Reserved(id, request) => self.start_request(*id, request),
                Change::Settled(id, charge) => self.end_request(*id, charge),
                _ => {}
            }
        }
        for event in events {
            let RunEvent::TaskEnded { id, status, error, .. } = event else { continue };
            self.callers.retain(|_, item| item != id);
            if let Some(item) = self.items.remove(id) {
                item.end(status.to_string(), error.as_ref().map(|it| self.describe(it)));
            }
        }
    }

    fn start_request(&mut self, id: RequestId, Request { item, session, reservation }: &Request) {
        let own = [
            KeyValue::new(OPERATION, "chat"),
            KeyValue::new("gen_ai.conversation.id", session.clone()),
        ];
        let model = self.models.get(&reservation.model).cloned().unwrap_or_default();
        let span = SpanBuilder::from_name(format!("chat {}", reservation.model.name()))
            .with_kind(SpanKind::Client)
            .with_attributes(own.into_iter().chain(model))
            .start_with_context(&self.tracer, &self.items.get(item).unwrap_or(&self.run).context);
        self.requests
            .insert(id, OpenRequest { span, item: item.clone(), reservation: reservation.clone() });
    }

    fn end_request(&mut self, id: RequestId, charge: &Charge) {
        let Some(OpenRequest { mut span, item, reservation }) = self.requests.remove(&id) else {
            return;
        };
        let mut own = Usage::default();
        let item = self.items.get_mut(&item).map(|item| &mut item.usage);
        for usage in [&mut own, &mut self.run.usage].into_iter().chain(item) {
            usage.add(&reservation, charge);
        }
        if let Charge::Reported { tokens, .. } = charge {
            span.set_attributes(attributes::of_tokens(tokens));
        }
        span.set_attributes(attributes::of_cost(&own.totals));
    }

    /// Its kind and a description. Its message may quote code or a command's output.
    fn describe(&self, Failure { kind, message }: &Failure) -> (String, String) {
        let kind = serde_json::json!(kind).as_str().unwrap_or_default().to_owned();
        (kind.clone(), self.content.as_ref().map_or(kind, |it| it.mask(message).into_owned()))
    }

    pub(crate) async fn finish(self, state: &RunState) {
        let Self { exporter, run, items, requests, .. } = self;
        drop((requests, items));
        let status = state.status().to_string();
        let exit = state.info.ending.as_ref().map_or(Exit::Failed, |ending| ending.exit);
        run.end(
            status,
            (exit != Exit::Success)
                .then(|| ((exit as u8).to_string(), format!("exit code {}", exit as u8))),
        );
        if let Err(why) = exporter.flush().await {
            terminal::warning(format!(
                "some of the trace was not exported: {why}; check OTEL_EXPORTER_OTLP_ENDPOINT"
            ));
        }
    }
}

impl Scope {
    fn start(span: SpanBuilder, tracer: &SdkTracer, parent: &Context) -> Self {
        let context = parent.with_span(span.start_with_context(tracer, parent));
        Self { context, usage: Usage::default(), calls: (Vec::new(), SystemTime::now()) }
    }

    fn end(self, status: String, error: Option<(String, String)>) {
        let span = self.context.span();
        span.set_attribute(KeyValue::new("orch.status", status));
        span.set_attributes(attributes::of_cost(&self.usage.totals));
        if let Some((kind, description)) = error {
            span.set_attribute(KeyValue::new("error.type", kind));
            span.set_status(Status::error(description));
        }
        span.end();
    }
}
