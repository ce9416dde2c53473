//! Traces, decoded with OpenTelemetry's own protobuf definitions.

use axum::http::StatusCode;
use axum::response::IntoResponse;
use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use opentelemetry_proto::tonic::common::v1::any_value::Value as Any;
use opentelemetry_proto::tonic::trace::v1::Span;
use prost::Message;

use crate::support::*;

pub(crate) struct Collector(Recorder);

impl Collector {
    pub(crate) fn for_project(project: &mut Project) -> Self {
        let collector = Recorder::start(async |_| StatusCode::OK.into_response());
        project.set_env("OTEL_EXPORTER_OTLP_ENDPOINT", &collector.url());
        Self(collector)
    }

    pub(crate) fn spans(&self, name: &str) -> Vec<Span> {
        let exports = self.0.received().into_iter().map(|request| {
            assert_eq!(
                (request.uri.path(), request.header("content-type")),
                ("/v1/traces", "application/x-protobuf")
            );
            ExportTraceServiceRequest::decode(request.body).unwrap()
        });
        let scopes = exports.flat_map(|it| it.resource_spans).flat_map(|it| it.scope_spans);
        scopes.flat_map(|it| it.spans).filter(|span| span.name.starts_with(name)).collect()
    }

    fn text(&self) -> String {
        self.0.received().iter().map(|it| String::from_utf8_lossy(&it.body)).collect()
    }
}

fn attribute(span: &Span, key: &str) -> Value {
    match span.attributes.iter().find(|it| it.key == key).and_then(|it| it.value.clone()?.value) {
        Some(Any::StringValue(text)) => text.into(),
        Some(Any::IntValue(number)) => number.into(),
        _ => Value::Null,
    }
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

#[test]
fn a_run_is_one_trace_whose_numbers_equal_the_bill() {
    let mut project = Project::new();
    let collector = Collector::for_project(&mut project);
    project.set_env("TRACEPARENT", "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01");
    project.set_env("OTEL_EXPORTER_OTLP_HEADERS", "x-team=tools");
    let mut is_first = true;
    let server = project.serve(move |request| {
        steps([read("a.txt"), read("none.txt"), done()])(request)
            .with(std::mem::take(&mut is_first).then_some(Fault::Overloaded))
    });
    project.run(&fan_out(2, "agent: explore", "name: nightly")).exits(0);

    let [run] = &collector.spans("invoke_workflow nightly")[..] else {
        panic!("one span for the run")
    };
    assert_eq!(hex(&run.parent_span_id), "b7ad6b7169203331");
    assert!(
        collector
            .spans("")
            .iter()
            .all(|it| hex(&it.trace_id) == "0af7651916cd43dd8448eb211c80319c")
    );
    let (items, requests, tools) = (
        collector.spans("invoke_agent explore"),
        collector.spans("chat small"),
        collector.spans("execute_tool read_file"),
    );
    assert_eq!((items.len(), requests.len(), tools.len()), (2, 7, 4));
    assert!(items.iter().all(|item| item.parent_span_id == run.span_id));
    for span in requests.iter().chain(&tools) {
        let item = items.iter().find(|item| item.span_id == span.parent_span_id).unwrap();
        assert!(
            item.start_time_unix_nano <= span.start_time_unix_nano
                && span.end_time_unix_nano <= item.end_time_unix_nano
        );
    }
    let sum = |spans: &[Span], key| {
        spans.iter().filter_map(|it| attribute(it, key).as_u64()).sum::<u64>()
    };
    let bill = server.bill();
    assert_eq!(sum(&requests, "gen_ai.usage.input_tokens"), bill.prompt());
    assert_eq!(sum(&requests, "gen_ai.usage.output_tokens"), bill.output);
    for spans in [&requests[..], &items, std::slice::from_ref(run)] {
        assert_eq!(sum(spans, "orch.cost.usd_ticks"), bill.ticks());
    }
    let errors =
        |spans: &[Span]| spans.iter().filter(|it| !attribute(it, "error.type").is_null()).count();
    assert_eq!((errors(&requests), errors(&tools), errors(&items)), (1, 2, 0));
    assert_eq!(collector.0.received()[0].header("x-team"), "tools");
}

#[test]
fn prompts_code_and_output_are_exported_only_when_asked() {
    for is_asked in [false, true] {
        let mut project = Project::new();
        let collector = Collector::for_project(&mut project);
        project
            .set_env("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", &is_asked.to_string());
        project.serve(steps([read("a.txt").saying("PLUM"), done()]));
        project
            .run(&single(
                &format!("attempts: 1, env: {{K: {KEY}}}, verify: 'echo PEAR $K; false'"),
                "",
            ))
            .exits(1);

        let text = collector.text();
        for words in ["Job=t", "PLUM", "alpha", "PEAR", "a.txt"] {
            assert_eq!(text.contains(words), is_asked, "{words}");
        }
        assert_omits(&text, &[KEY]);
        assert_eq!(attribute(&collector.spans("invoke_agent")[0], "error.type"), "verify");
    }
}

#[test]
fn a_resume_continues_the_trace_and_a_cost_that_is_not_exact_has_only_bounds() {
    let mut project = Project::new();
    let collector = Collector::for_project(&mut project);
    project.serve(steps([done().with(Fault::NoUsage)]));
    project.run_with(&fan_out(2, "agent: explore", ""), &["--sample", "1"]).exits(3);
    project.resume(&[]).exits(0);

    let [first, second] = &collector.spans("invoke_workflow")[..] else { panic!("one for each") };
    assert_eq!(first.trace_id, second.trace_id);
    assert!(attribute(second, "orch.cost.usd_ticks").is_null());
    assert!(attribute(second, "orch.cost.at_most_ticks").as_u64() > Some(0));
}

#[test]
fn a_collector_that_is_down_or_misconfigured_costs_only_a_warning() {
    let silent = Recorder::start(|_| std::future::pending());
    let broken = Recorder::start(async |_| StatusCode::SERVICE_UNAVAILABLE.into_response());
    for (endpoint, protocol, words) in [
        (silent.url(), "http/protobuf", "did not answer"),
        (broken.url(), "", "answered 503"),
        ("http://127.0.0.1:1".into(), "", "refused"),
        ("localhost:4318".into(), "", "not an address"),
        (broken.url(), "grpc", "usually 4318"),
    ] {
        let mut project = Project::new();
        project.set_env("OTEL_EXPORTER_OTLP_ENDPOINT", &endpoint);
        project.set_env("OTEL_EXPORTER_OTLP_PROTOCOL", protocol);
        project.serve(steps([done()]));
        assert_mentions(
            &project.run(&single("agent: explore", "")).exits(0).stderr,
            &["warning", words],
        );
    }
}
