//! Classifies a provider's errors: retry, shrink the request, or stop the run.

mod phrases;

use std::time::Duration;

use jiff::Timestamp;
use jiff::fmt::rfc2822::DateTimeParser;
use orch_agents::usage::Charge;
use reqwest::header::HeaderMap;
use serde_json::Value;

use self::phrases::{
    BAD_KEY, BAD_SAMPLE, BUDGET_SPENT, DAILY_QUOTA, NO_CREDIT, NO_IMAGES, NO_MODEL, NOT_ENABLED,
    OVERFLOW, SAFETY, STALE_REASONING, STATUS_OF, TOO_LONG, WRONG_REGION,
};
use super::Fault;
use crate::json::text;

/// Longer waits are clamped to this, so that a deadline cannot overflow.
const MAX_WAIT: Duration = Duration::from_secs(7 * 24 * 3600);

/// An error in any provider's envelope.
#[derive(Debug, Default)]
pub(super) struct ApiError {
    pub message: String,
    /// Its type and codes.
    labels: String,
    /// The status code inside an error that came with HTTP 200.
    status: Option<u16>,
    retry_after: Option<Duration>,
}

/// What a fault's message is built from. None of it holds a secret.
pub(super) struct ErrorContext<'a> {
    /// What happened, with the provider's message.
    pub cause: String,
    /// What was sent, in words, and its variable if it came from one.
    pub credentials: Option<(String, Option<&'a str>)>,
    pub model: &'a str,
}

impl ApiError {
    pub(super) fn from_text(message: &str) -> Self {
        Self { message: message.into(), ..Self::default() }
    }

    /// The body of a response with an error status.
    pub(super) fn from_body(body: &str) -> Self {
        let parsed: Value = serde_json::from_str(body).unwrap_or_default();
        // Gemini wraps its envelope in a list.
        let envelope = parsed.get(0).unwrap_or(&parsed);
        let error = Self::within(envelope).unwrap_or_else(|| Self::read(envelope));
        if error.message.is_empty() { Self { message: body.into(), ..error } } else { error }
    }

    /// AWS names the error in a header.
    pub(super) fn named_by(mut self, headers: &HeaderMap) -> Self {
        if let Some(name) = header(headers, "x-amzn-errortype").and_then(|it| it.split(':').next())
        {
            self.labels = format!("{name} {}", self.labels);
        }
        self
    }

    /// Whether a new credential might be accepted. AWS says so with a 403.
    pub(super) fn rejects_credential(&self, status: u16) -> bool {
        status == 401 || status == 403 && self.mentions(BAD_KEY)
    }

    /// The error in an event, if it has one.
    pub(super) fn within(event: &Value) -> Option<Self> {
        match &event["error"] {
            Value::String(message) if !message.is_empty() => Some(Self::from_text(message)),
            error @ Value::Object(fields) if !fields.is_empty() => Some(Self::read(error)),
            _ => {
                (event["type"] == "error" || event["object"] == "error").then(|| Self::read(event))
            }
        }
    }

    fn read(error: &Value) -> Self {
        let (details, metadata) = (&error["details"], &error["metadata"]);
        let joined = |values: &[&Value]| {
            let texts = values.iter().map(|value| text(value)).filter(|text| !text.is_empty());
            texts.collect::<Vec<_>>().join(": ")
        };
        let delay = |detail: &Value| seconds(text(&detail["retryDelay"]).strip_suffix('s')?, 1.0);
        let mut listed = details.as_array().into_iter().flatten();
        let reason = listed.clone().find_map(|detail| detail.get("reason"));
        let quota = listed.find_map(|detail| detail.pointer("/violations/0/quotaId"));
        Self {
            message: joined(&[
                &error["message"],
                &error["Message"],
                &error["detail"],
                &metadata["raw"],
            ]),
            labels: joined(&[
                &error["type"],
                &error["code"],
                &details["error_code"],
                &metadata["error_type"],
                quota.unwrap_or(&Value::Null),
                reason.unwrap_or(&Value::Null),
            ]),
            status: error["code"].as_u64().and_then(|code| u16::try_from(code).ok()),
            retry_after: details.as_array().and_then(|details| details.iter().find_map(delay)),
        }
    }

    /// The server's message, or its code if it sent none.
    pub(super) fn words(&self) -> &str {
        if self.message.is_empty() { &self.labels } else { &self.message }
    }

    pub(super) fn mentions(&self, phrases: &[&str]) -> bool {
        let said = format!("{} {}", self.labels, self.message).to_lowercase();
        phrases.iter().any(|phrase| said.contains(phrase))
    }

    /// The meaning of an error status.
    pub(super) fn fault(
        &self,
        status: u16,
        headers: &HeaderMap,
        context: ErrorContext<'_>,
    ) -> Fault {
        let retry_after = retry_after(headers, Timestamp::now()).or(self.retry_after);
        let should_retry = header(headers, "x-should-retry").and_then(|value| value.parse().ok());
        if status == 402 && retry_after.is_some() {
            // OpenRouter's limit on what requests in flight may cost.
            return Fault::RateLimited { retry_after, message: context.cause };
        }
        if let Some(fault) = self.fault_by_words(status, &context) {
            return fault;
        }
        let is_passing = matches!(status, 408 | 409 | 424 | 429 | 500 | 502..);
        let message = context.cause.clone();
        match (should_retry.unwrap_or(is_passing), status) {
            (true, 429) => Fault::RateLimited { retry_after, message },
            (true, _) => Fault::Unavailable { retry_after, message },
            (false, 300..=399) => context.refuse(
                "Orch follows no redirect, since that could hand the key to another host; \
                 set `base_url` to the final address",
            ),
            (false, 401) => context.bad_key(),
            (false, 402 | 429) => context.no_credit(),
            (false, 403) if self.mentions(SAFETY) => Fault::Forbidden { message },
            (false, 403) if !self.mentions(BAD_KEY) => context.forbidden(),
            (false, 404 | 405 | 410) => context.no_model(),
            (false, 407) => context.refuse("Put the proxy's user and password in its variable"),
            (false, _) if self.mentions(BAD_KEY) => context.bad_key(),
            (false, _) if self.mentions(NO_MODEL) => context.no_model(),
            (false, _) => Fault::Rejected { message },
        }
    }

    /// The meaning of an error that came with status 200.
    pub(super) fn fault_in_stream(&self, headers: &HeaderMap, context: ErrorContext<'_>) -> Fault {
        let by_label = || STATUS_OF.iter().find(|(labels, _)| self.mentions(labels));
        let stated = self.status.filter(|status| (400..600).contains(status));
        let status = stated.or_else(|| by_label().map(|(_, status)| *status)).unwrap_or(200);
        if matches!(status, 400..500 | 503 | 529) {
            return self.fault(status, headers, context);
        }
        self.fault_by_words(status, &context).unwrap_or(Fault::Broken { message: context.cause })
    }

    /// What a request with an error status may have cost.
    pub(super) fn charge(&self, status: u16) -> Charge {
        // A gateway that gave up waiting does not know whether its upstream finished and billed.
        let may_be_billed = matches!(status, 424 | 502 | 504 | 524)
            || self.mentions(BAD_SAMPLE)
            || self.mentions(&["modeltimeout"]);
        if may_be_billed { Charge::unknown() } else { Charge::Free }
    }

    /// The faults that are recognized by their message, since servers differ on the status.
    fn fault_by_words(&self, status: u16, context: &ErrorContext<'_>) -> Option<Fault> {
        let message = context.cause.clone();
        let is_invalid = matches!(status, 200 | 400 | 404 | 422);
        Some(if self.mentions(BUDGET_SPENT) {
            context.refuse("Have the gateway's budget raised, or wait until it is reset")
        } else if self.mentions(NO_CREDIT) {
            context.no_credit()
        } else if status == 429 && self.mentions(DAILY_QUOTA) {
            context.refuse("The quota for today is used up; raise it, or wait until it is reset")
        } else if status == 400 && self.mentions(&["servicequotaexceeded"]) {
            Fault::RateLimited { retry_after: None, message }
        } else if status == 403 && self.mentions(NOT_ENABLED) && !self.mentions(BAD_KEY) {
            context.refuse(&format!(
                "Have `{}` enabled in this region, and allowed for this role",
                context.model
            ))
        } else if self.mentions(BAD_SAMPLE) {
            Fault::Broken { message }
        } else if status == 413
            || self.mentions(OVERFLOW)
            || status != 429 && self.mentions(TOO_LONG)
        {
            Fault::Overflow { message }
        } else if is_invalid && self.mentions(STALE_REASONING) {
            Fault::StaleReasoning { message }
        } else if is_invalid && self.mentions(SAFETY) {
            Fault::Blocked { message }
        } else if self.mentions(WRONG_REGION) {
            context.refuse("Set `base_url` to the host for the project's region")
        } else if self.mentions(NO_IMAGES) {
            Fault::Rejected { message }
        } else {
            return None;
        })
    }
}

impl ErrorContext<'_> {
    fn refuse(&self, next_step: &str) -> Fault {
        Fault::Refused { message: format!("{}. {next_step}", self.cause.trim_end_matches('.')) }
    }

    fn bad_key(&self) -> Fault {
        self.refuse(&match &self.credentials {
            Some((_, Some(variable))) => format!("Put a valid key in {variable}"),
            Some((sent, None)) => {
                format!("It did not help to renew {sent}; check the account and its rights")
            }
            None => "No key was sent; name its variable in the provider's `api_key_env`".into(),
        })
    }

    fn no_credit(&self) -> Fault {
        let behind = |(sent, variable): &(String, Option<&str>)| {
            format!(" behind {}", variable.unwrap_or(sent))
        };
        let account = self.credentials.as_ref().map(behind).unwrap_or_default();
        self.refuse(&format!("Add credit to the account{account}, or raise its spending limit"))
    }

    fn forbidden(&self) -> Fault {
        let check = match &self.credentials {
            Some((sent, _)) => format!("check that {sent} may use `{}`", self.model),
            None => "name a key's variable in the provider's `api_key_env`".into(),
        };
        let cause = self.cause.trim_end_matches('.');
        Fault::Forbidden { message: format!("{cause}. If this happens to every request, {check}") }
    }

    fn no_model(&self) -> Fault {
        let key = self
            .credentials
            .as_ref()
            .map(|(sent, variable)| format!(", and that {} may use it", variable.unwrap_or(sent)));
        self.refuse(&format!(
            "Check the provider's `base_url` and `api`, the model's name `{}`{}",
            self.model,
            key.unwrap_or_default()
        ))
    }
}

fn header<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    Some(headers.get(name)?.to_str().ok()?.trim())
}

pub fn retry_after(headers: &HeaderMap, now: Timestamp) -> Option<Duration> {
    let date = |name| DateTimeParser::new().parse_timestamp(header(headers, name)?).ok();
    let until_date = || {
        // Use the server's `Date` if it sent one, since our clock may differ.
        let wait = date("retry-after")?.duration_since(date("date").unwrap_or(now));
        Some(Duration::try_from(wait).unwrap_or_default().min(MAX_WAIT))
    };
    (header(headers, "retry-after-ms").and_then(|value| seconds(value, 1000.0)))
        .or_else(|| seconds(header(headers, "retry-after")?, 1.0))
        .or_else(until_date)
}

fn seconds(number: &str, per_second: f64) -> Option<Duration> {
    let seconds = number.parse::<f64>().ok().filter(|number| *number >= 0.0)? / per_second;
    Some(Duration::from_secs_f64(seconds.min(MAX_WAIT.as_secs_f64())))
}
