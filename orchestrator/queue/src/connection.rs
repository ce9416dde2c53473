//! The connection to the NATS server, and the work queue that all runs share on it.

use std::fmt::Display;
use std::sync::atomic::Ordering;
use std::time::Duration;

use async_nats::connection::State;
use async_nats::jetstream;
use async_nats::jetstream::consumer::{AckPolicy, PullConsumer, pull};
use async_nats::jetstream::stream::{self, RetentionPolicy, Stream};
use async_nats::{Client, ConnectErrorKind, ConnectOptions};
use orch_core::remote::LEASE;
use serde_json::Value;

use super::address::{Address, Login};
use super::error::{Doing, Error, Result};
use crate::address::QueueOptions;

const STREAM: &str = "ORCH_TASKS";
const CONSUMER: &str = "workers";
/// Room for the tickets of some fifty thousand running tasks.
const STREAM_BYTES: i64 = 16 << 20;

const RECONNECT_PAUSE: Duration = Duration::from_millis(500);

/// Cheap to clone. It reconnects for as long as it lives.
#[derive(Clone)]
pub struct Connection {
    pub(super) client: Client,
    pub(super) jetstream: jetstream::Context,
    url: String,
}

impl Connection {
    /// Fails unless the server can be reached, lets this user in and has JetStream.
    pub async fn open(options: &QueueOptions) -> Result<Self> {
        let Address { servers, login, shown: url } = Address::of(options)?;
        let client = settings(options, login).await?.connect(servers).await.map_err(|error| {
            Error::Connect { url: url.clone(), cause: error.to_string(), hint: hint(error.kind()) }
        })?;
        let connection = Self { jetstream: jetstream::new(client.clone()), client, url };
        connection.consumer().await?;
        Ok(connection)
    }

    /// Holds no password or token, so it may be shown and stored.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// Changes with each reconnection. `None` while disconnected.
    pub(super) fn generation(&self) -> Option<u64> {
        (self.client.connection_state() == State::Connected)
            .then(|| self.client.statistics().connects.load(Ordering::Relaxed))
    }

    /// Fails at once in an outage, where a request would wait for its timeout.
    pub(super) fn require_server(&self, action: &str) -> Result<()> {
        self.generation().map(drop).ok_or("the server does not answer").doing(action)
    }

    /// Gets or creates the stream. An operator may have created it with more replicas.
    pub(super) async fn stream(&self) -> Result<Stream> {
        let config = stream::Config {
            name: STREAM.to_owned(),
            subjects: vec!["orch.tasks.*".to_owned()],
            retention: RetentionPolicy::WorkQueue,
            max_bytes: self.required_size(STREAM_BYTES).await?,
            // A full stream must refuse a ticket, not drop an older one.
            discard: stream::DiscardPolicy::New,
            ..stream::Config::default()
        };
        self.jetstream.get_or_create_stream(config).await.map_err(|error| self.unusable(error))
    }

    /// No limit, unless the account requires one. Then it is `wanted`, as far as there is room.
    pub(super) async fn required_size(&self, wanted: i64) -> Result<i64> {
        // Not `query_account`, which cannot read the answer of a server before 2.10.
        let account: Value =
            self.jetstream.request("INFO", &()).await.map_err(|error| self.unusable(error))?;
        let tiers = account["tiers"].as_object().into_iter().flat_map(|tiers| tiers.values());
        let is_required = |tier: &&Value| tier["limits"]["max_bytes_required"] == true;
        let Some(tier) = tiers.chain([&account]).find(is_required) else { return Ok(-1) };
        let limit = |name| tier["limits"][name].as_i64();
        let reserved = tier["reserved_storage"].as_i64().unwrap_or(0);
        // Other runs need room too.
        let share = limit("max_storage").map(|most| (most - reserved) / 2);
        let bounds = [share, limit("storage_max_stream_bytes")].into_iter().flatten();
        Ok(bounds.filter(|bytes| *bytes > 0).fold(wanted, i64::min))
    }

    pub(super) async fn consumer(&self) -> Result<PullConsumer> {
        let config = pull::Config {
            durable_name: Some(CONSUMER.to_owned()),
            ack_policy: AckPolicy::Explicit,
            ack_wait: LEASE,
            max_ack_pending: -1,
            max_waiting: 65_536,
            ..pull::Config::default()
        };
        let consumer = self.stream().await?.get_or_create_consumer(CONSUMER, config).await;
        consumer.map_err(|error| self.unusable(error))
    }

    fn unusable(&self, cause: impl Display) -> Error {
        Error::JetStream { url: self.url.clone(), cause: cause.to_string() }
    }
}

async fn settings(options: &QueueOptions, login: Login) -> Result<ConnectOptions> {
    let mut settings = ConnectOptions::new()
        .name("orch")
        .max_reconnects(None)
        .ping_interval(LEASE)
        .reconnect_delay_callback(|tries| RECONNECT_PAUSE * u32::from(tries > 1));
    settings = match login {
        Login::Anonymous => settings,
        Login::Token(token) => settings.token(token),
        Login::Password { user, password } => settings.user_and_password(user, password),
    };
    if let Some(path) = &options.credentials {
        let action = format!("read the queue's credentials from {}", path.display());
        let text = tokio::fs::read_to_string(path).await.doing(&action)?;
        settings = match text.trim() {
            seed if seed.starts_with("SU") => settings.nkey(seed.to_owned()),
            _ => settings.credentials(&text).doing(&action)?,
        };
    }
    let identity = options.identity.iter().flat_map(|(certificate, key)| [certificate, key]);
    for path in options.authority.iter().chain(identity) {
        tokio::fs::File::open(path).await.doing(format_args!("read {}", path.display()))?;
        settings = settings.require_tls(true);
    }
    if let Some(path) = options.authority.clone() {
        settings = settings.add_root_certificates(path);
    }
    if let Some((certificate, key)) = options.identity.clone() {
        settings = settings.add_client_certificate(certificate, key);
    }
    Ok(settings)
}

fn hint(kind: ConnectErrorKind) -> &'static str {
    match kind {
        ConnectErrorKind::Authentication | ConnectErrorKind::AuthorizationViolation => {
            "check --queue-creds, ORCH_QUEUE_PASSWORD or ORCH_QUEUE_TOKEN"
        }
        _ => "check that nats-server runs there and, with TLS, --queue-ca and --queue-cert",
    }
}
