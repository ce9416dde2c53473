//! Sends spans over OTLP, as the standard `OTEL_*` variables say. The SDK reads most of them.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bytes::Bytes;
use opentelemetry::trace::TracerProvider;
use opentelemetry::trace::{SpanId, TraceId};
use opentelemetry::{InstrumentationScope, KeyValue};
use opentelemetry_http::{HttpClient, HttpError, Request, Response};
use opentelemetry_otlp::{RetryPolicy, SpanExporter, WithHttpConfig};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::trace::{IdGenerator, RandomIdGenerator, SdkTracer, SdkTracerProvider};
use orch_agents::provider::variable;
use tokio::runtime::Handle;
use url::Url;

use crate::project;

const EXPORT_TIMEOUT: Duration = Duration::from_secs(10);
/// The longest that a collector can delay orch's exit.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(2);

pub(super) struct Exporter {
    provider: SdkTracerProvider,
    /// The first export that failed, if any has.
    failure: Arc<OnceLock<String>>,
}

pub(super) fn setting(name: &str) -> Option<String> {
    variable(&project::variable, name)
}

fn otlp_setting(name: &str) -> Option<String> {
    setting(&format!("OTEL_EXPORTER_OTLP_TRACES_{name}"))
        .or_else(|| setting(&format!("OTEL_EXPORTER_OTLP_{name}")))
}

impl Exporter {
    /// `None` unless the environment asks for traces.
    pub(super) fn from_environment(run_id: &str) -> Result<Option<Self>, String> {
        let is_disabled =
            setting("OTEL_SDK_DISABLED").is_some_and(|it| it.eq_ignore_ascii_case("true"));
        let is_chosen =
            setting("OTEL_TRACES_EXPORTER").map(|it| it.split(',').any(|it| it.trim() == "otlp"));
        let endpoint = otlp_setting("ENDPOINT");
        if is_disabled || !is_chosen.unwrap_or(endpoint.is_some()) {
            return Ok(None);
        }
        if let Some(protocol) = otlp_setting("PROTOCOL").filter(|it| it != "http/protobuf") {
            return Err(format!(
                "orch does not speak `{protocol}`; set OTEL_EXPORTER_OTLP_PROTOCOL to `http/protobuf`, \
                 and name the collector's HTTP port, which is usually 4318"
            ));
        }
        let url = Url::parse(endpoint.as_deref().unwrap_or("http://localhost:4318")).ok();
        let url = url.filter(|url| matches!(url.scheme(), "http" | "https"));
        let url =
            url.ok_or("OTEL_EXPORTER_OTLP_ENDPOINT is not an address like http://localhost:4318")?;
        let milliseconds = otlp_setting("TIMEOUT").and_then(|it| it.parse().ok());
        let client = Client {
            http: orch_providers::client_for(&url, &project::variable)?,
            timeout: milliseconds.map_or(EXPORT_TIMEOUT, Duration::from_millis),
            runtime: Handle::current(),
            failure: Arc::default(),
        };
        let failure = Arc::clone(&client.failure);
        let exporter = SpanExporter::builder().with_http().with_http_client(client);
        let exporter = exporter
            .with_retry_policy(RetryPolicy::disabled())
            .build()
            .map_err(|error| error.to_string())?;

        let is_named = setting("OTEL_SERVICE_NAME").is_some()
            || setting("OTEL_RESOURCE_ATTRIBUTES").is_some_and(|it| it.contains("service.name="));
        let own = [
            KeyValue::new("service.name", "orch"),
            KeyValue::new("service.version", env!("CARGO_PKG_VERSION")),
        ];
        let resource = Resource::builder().with_attributes(own.into_iter().filter(|_| !is_named));
        let provider = SdkTracerProvider::builder()
            .with_resource(resource.build())
            .with_id_generator(Ids::of(run_id))
            .with_batch_exporter(exporter)
            .build();
        Ok(Some(Self { provider, failure }))
    }

    pub(super) fn tracer(&self) -> SdkTracer {
        let scope = InstrumentationScope::builder("orch").with_version(env!("CARGO_PKG_VERSION"));
        self.provider.tracer_with_scope(scope.build())
    }

    /// Sends the last spans. An error says why some did not arrive.
    pub(super) async fn flush(self) -> Result<(), String> {
        let Self { provider, failure } = self;
        let flushed =
            tokio::task::spawn_blocking(move || provider.shutdown_with_timeout(FLUSH_TIMEOUT))
                .await;
        match (failure.get(), flushed) {
            (Some(failure), _) => Err(failure.clone()),
            (None, Ok(Ok(()))) => Ok(()),
            (None, _) => {
                Err(format!("the collector did not answer in {} s", FLUSH_TIMEOUT.as_secs()))
            }
        }
    }
}

/// The trace's id follows from the run's, so that a resume continues the trace.
#[derive(Debug)]
struct Ids(TraceId);

impl Ids {
    fn of(run_id: &str) -> Self {
        let mut bytes = [0; 16];
        blake3::Hasher::new().update(run_id.as_bytes()).finalize_xof().fill(&mut bytes);
        Self(TraceId::from_bytes(bytes))
    }
}

impl IdGenerator for Ids {
    fn new_trace_id(&self) -> TraceId {
        self.0
    }

    fn new_span_id(&self) -> SpanId {
        RandomIdGenerator::default().new_span_id()
    }
}

/// Orch's HTTP client, for the SDK's own thread.
#[derive(Debug)]
struct Client {
    http: reqwest::Client,
    timeout: Duration,
    runtime: Handle,
    failure: Arc<OnceLock<String>>,
}

#[async_trait::async_trait]
impl HttpClient for Client {
    async fn send_bytes(&self, request: Request<Bytes>) -> Result<Response<Bytes>, HttpError> {
        let (http, timeout) = (self.http.clone(), self.timeout);
        let send = async move { tokio::time::timeout(timeout, http.send_bytes(request)).await? };
        let sent = self.runtime.spawn(send).await?;
        let failure = match &sent {
            Ok(response) if response.status().is_success() => return sent,
            Ok(response) => format!("the collector answered {}", response.status()),
            Err(error) => {
                error.downcast_ref().map_or_else(|| error.to_string(), orch_providers::causes)
            }
        };
        self.failure.get_or_init(|| failure);
        sent
    }
}
