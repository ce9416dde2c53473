//! Reading a response within limits of time and size.

use std::pin::pin;
use std::time::Duration;

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use orch_agents::money::Ticks;
use orch_agents::provider::Dialect;
use reqwest::Response;
use reqwest::header::CONTENT_TYPE;
use serde_json::Value;
use sse_stream::{Sse, SseByteStream};
use tokio::time::{Instant, timeout};

use super::RawReply;
use super::billing::stated_cost;
use super::errors::ApiError;
use super::network::causes;
use super::wire::{Assembler, Progress};

/// The size limit of a stream is this, plus `BYTES_PER_TOKEN` for each token of its output limit.
const BASE_BYTES: u64 = 16 << 20;
const BYTES_PER_TOKEN: u64 = 1024;
const MAX_ERROR_BYTES: usize = 64 << 10;

/// Keep-alives can hold a request that makes no progress for this many idle timeouts.
const MAX_IDLE_PERIODS: u32 = 6;
/// How long to wait for the end of the body after a reply, so that the connection can be reused.
const DRAIN: Duration = Duration::from_secs(1);

/// Why reading stopped early.
#[derive(Debug, thiserror::Error)]
pub(super) enum Interruption {
    #[error("the request was cancelled")]
    Cancelled,
    #[error("sent nothing for {0:?}; if the model needs longer, raise `idle_timeout`")]
    Idle(Duration),
    #[error("sent only keep-alives for {0:?}; if the model needs longer, raise `idle_timeout`")]
    NoProgress(Duration),
    #[error("sent more than {0} bytes for one reply")]
    TooLarge(u64),
    #[error("broke off its reply: {0}")]
    Cut(String),
    #[error("sent something that is not a reply of its `api`; check that and `base_url`")]
    Unreadable(String),
    #[error("failed in the middle of its reply")]
    Error(ApiError),
}

/// What has been read so far. It outlives a cancelled read, so that usage seen is not lost.
pub(super) struct StreamReader {
    pub assembler: Box<dyn Assembler>,
    pub stated_cost: Option<Ticks>,
    pub dialect: Dialect,
    /// Whether the model had begun to answer.
    pub has_output: bool,
    /// Filled if it is set.
    pub raw: Option<RawReply>,
}

struct Body {
    response: Response,
    idle_timeout: Duration,
    max_bytes: u64,
    bytes: u64,
}

impl Body {
    async fn chunk(&mut self) -> Result<Option<Bytes>, Interruption> {
        let chunk = timeout(self.idle_timeout, self.response.chunk())
            .await
            .map_err(|_| Interruption::Idle(self.idle_timeout))?
            .map_err(|error| Interruption::Cut(causes(&error)))?;
        self.bytes += chunk.as_ref().map_or(0, |chunk| chunk.len() as u64);
        if self.bytes > self.max_bytes {
            return Err(Interruption::TooLarge(self.max_bytes));
        }
        Ok(chunk)
    }
}

impl StreamReader {
    pub(super) async fn read(
        &mut self,
        response: Response,
        idle_timeout: Duration,
        output_limit: u32,
        on_first_token: impl FnOnce(),
    ) -> Result<(), Interruption> {
        let kind = response.headers().get(CONTENT_TYPE).and_then(|value| value.to_str().ok());
        let is_whole = kind.is_some_and(|kind| {
            kind.starts_with("application/json") || kind.starts_with("text/html")
        });
        let max_bytes = BASE_BYTES + BYTES_PER_TOKEN * u64::from(output_limit);
        let body = Body { response, idle_timeout, max_bytes, bytes: 0 };
        let stall_timeout = idle_timeout.saturating_mul(MAX_IDLE_PERIODS);
        if is_whole {
            let read = timeout(stall_timeout, self.read_whole(body)).await;
            read.map_err(|_| Interruption::NoProgress(stall_timeout))??;
            on_first_token();
            Ok(())
        } else {
            self.read_events(body, stall_timeout, on_first_token).await
        }
    }

    async fn read_whole(&mut self, mut body: Body) -> Result<(), Interruption> {
        let mut bytes = Vec::new();
        while let Some(chunk) = body.chunk().await? {
            bytes.extend_from_slice(&chunk);
        }
        let text = String::from_utf8_lossy(&bytes);
        let reply = self.parse(&text)?;
        if let Some(raw) = &mut self.raw {
            raw.whole = Some(text.into_owned());
        }
        match self.assembler.whole(reply).map_err(Interruption::Error)? {
            Progress::Failed => Err(unexplained_failure()),
            _ => Ok(()),
        }
    }

    async fn read_events(
        &mut self,
        body: Body,
        stall_timeout: Duration,
        on_first_token: impl FnOnce(),
    ) -> Result<(), Interruption> {
        let chunks = stream::try_unfold(Some(body), async |body: Option<Body>| {
            let Some(mut body) = body else { return Ok::<_, Interruption>(None) };
            Ok(Some(match body.chunk().await? {
                Some(chunk) => (chunk, Some(body)),
                // Some servers leave out the blank line after their last event.
                None => (Bytes::from_static(b"\n\n"), None),
            }))
        });
        let mut events = pin!(SseByteStream::new(chunks));
        let mut on_first_token = Some(on_first_token);
        let mut progressed = Instant::now();
        loop {
            let next =
                timeout(stall_timeout.saturating_sub(progressed.elapsed()), events.next()).await;
            let Some(event) = next.map_err(|_| Interruption::NoProgress(stall_timeout))? else {
                return Ok(());
            };
            let Sse { event: name, data, .. } = event.map_err(interruption)?;
            let progress = self.event(data.as_deref().unwrap_or_default().trim())?;
            if let Some((raw, data)) = self.raw.as_mut().zip(data) {
                raw.events.push((name, data));
            }
            if progress == Progress::Failed {
                // Azure gives the reason in an event of its own.
                if let Ok(Some(Ok(next))) = timeout(DRAIN, events.next()).await {
                    self.event(next.data.unwrap_or_default().trim())?;
                }
                return Err(unexplained_failure());
            }
            if progress != Progress::Waiting {
                self.has_output = true;
                progressed = Instant::now();
                on_first_token.take().into_iter().for_each(|announce| announce());
            }
            if progress == Progress::End {
                // The reply is complete, so a failure here loses only the connection.
                let _ = timeout(DRAIN, events.count()).await;
                return Ok(());
            }
        }
    }

    fn event(&mut self, data: &str) -> Result<Progress, Interruption> {
        let event = match data {
            "" => return Ok(Progress::Waiting),
            "[DONE]" => data.into(),
            _ => self.parse(data)?,
        };
        self.assembler.event(event).map_err(Interruption::Error)
    }

    fn parse(&mut self, data: &str) -> Result<Value, Interruption> {
        self.stated_cost = stated_cost(data, self.dialect).or(self.stated_cost);
        serde_json::from_str(data).map_err(|_| Interruption::Unreadable(data.into()))
    }
}

fn unexplained_failure() -> Interruption {
    Interruption::Error(ApiError::from_text("the reply ended as `failed`"))
}

fn interruption(error: sse_stream::Error) -> Interruption {
    match error {
        sse_stream::Error::Body(cause) => cause
            .downcast::<Interruption>()
            .map_or_else(|other| Interruption::Cut(other.to_string()), |ours| *ours),
        other => Interruption::Unreadable(other.to_string()),
    }
}

/// As much of an error's body as arrives in time. The status alone is usually enough.
pub(super) async fn error_body(mut response: Response, limit: Duration) -> String {
    let mut bytes = Vec::new();
    let read = async {
        while bytes.len() < MAX_ERROR_BYTES
            && let Ok(Some(chunk)) = response.chunk().await
        {
            bytes.extend_from_slice(&chunk);
        }
    };
    let _ = timeout(limit, read).await;
    String::from_utf8_lossy(&bytes).into_owned()
}
