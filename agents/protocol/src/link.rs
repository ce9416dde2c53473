//! The channel from a running task to its coordinator.
//!
//! Every message is serializable, and an answer means that the coordinator has stored the message.
//! No model request is sent without a grant.

use jiff::Timestamp;
use orch_agents::price::ServiceTier;
use std::time::Duration;

use orch_agents::failure::{Failure, FailureKind};
use orch_agents::model::ModelId;
use orch_agents::usage::{Charge, CostBound};
use orch_base::git::CommitId;
use serde::{Deserialize, Serialize};
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::CancellationToken;

use crate::outcome::Outcome;
use crate::transcript::Entry;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct RequestId(pub u64);

/// Asks for a budget reservation and a rate-limit permit for one request.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Reserve {
    /// The task's model, and then those that may answer in its place.
    pub routes: Vec<Route>,
    /// The likely size of the prompt, for limits on tokens per minute.
    pub input_estimate: u64,
}

/// One way to have a request answered.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Route {
    pub model: ModelId,
    pub service_tier: ServiceTier,
    pub bound: CostBound,
    /// How long it may fail before the next route is taken. `None` for the last.
    pub patience: Option<Duration>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Grant {
    pub request: RequestId,
    /// An index into the routes that were asked for.
    pub route: usize,
    /// At most what was asked for, and at least the floor of its cost bound.
    pub output_limit: u32,
}

/// Entries and the charge for the request that produced them are stored together or not at all.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Record {
    pub settlement: Option<Settlement>,
    pub entries: Vec<Entry>,
    /// For the person who runs the workflow, such as a hook that failed.
    pub warnings: Vec<String>,
    /// What the task does from now on.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub phase: Option<Phase>,
    /// For traces. They are not stored.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tool_times: Vec<ToolTime>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ToolTime {
    pub call_id: String,
    pub started: Timestamp,
    pub ended: Timestamp,
}

/// What an item's time goes to. The names are public.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Phase {
    Work,
    Setup,
    Verify,
    WaitingForBudget,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Settlement {
    pub request: RequestId,
    pub charge: Charge,
    pub health: ProviderHealth,
}

/// What a request revealed about its provider. The coordinator throttles all sessions by it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ProviderHealth {
    /// The provider is up, even if it rejected or broke off this request.
    Answered,
    /// Nothing was learned: the request was cancelled.
    Abandoned,
    RateLimited {
        cause: String,
        retry_after: Option<Duration>,
    },
    /// No connection, or an error on the provider's side.
    Unavailable {
        cause: String,
        retry_after: Option<Duration>,
    },
    /// A 403, which may concern this request alone.
    Forbidden {
        cause: String,
    },
    /// A bad key, no credit or an unknown model: the run stops.
    Refused {
        cause: String,
    },
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Receipt {
    /// The budget will pay for only a few more requests like the one just settled.
    pub budget_is_low: bool,
    /// The provider is failing for everyone, so a fault is not this request's own.
    pub provider_is_down: bool,
    /// How many times a child of this lead has ended. When it grows, the lead asks for a report.
    pub child_endings: u32,
}

/// Starts a child, or continues one that has ended.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Spawn {
    /// The id of the lead's tool call, so that repeating it after a crash starts nothing new.
    pub call: String,
    pub agent: String,
    pub prompt: String,
    /// The lead's files as they are now. A child that is continued keeps its own.
    pub start: CommitId,
    /// The id of the child to continue.
    pub resume: Option<String>,
}

/// A lead's call about its children. Each is answered with a report on all of them.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Delegate {
    Spawn(Spawn),
    /// Waits until all of these have ended, or time is up. Meanwhile the lead frees its slot.
    Wait {
        ids: Vec<String>,
        at_most: Duration,
    },
    /// Answered once the child has ended.
    Cancel {
        id: String,
    },
    Report,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ChildReport {
    pub id: String,
    pub agent: String,
    /// The calls that started it and continued it, in order.
    pub calls: Vec<String>,
    pub start: CommitId,
    /// `None` until it has ended.
    pub outcome: Option<Outcome>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Recall {
    Search { query: String },
    Get { id: String },
}

type Answer<T> = oneshot::Sender<Result<T, Failure>>;

/// A message, with the channel for its answer.
#[derive(Debug)]
pub enum Call {
    Reserve(Reserve, Answer<Grant>),
    Record(Record, Answer<Receipt>),
    /// The inner error is a message for the model.
    Delegate(Delegate, Answer<Result<Vec<ChildReport>, String>>),
    /// Searches or reads the repository's memory. Both inner results are text for the model.
    Recall(Recall, Answer<Result<String, String>>),
}

/// Tells the coordinator which running item a call comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Caller(pub u64);

#[derive(Clone, Debug)]
pub struct Link {
    caller: Caller,
    calls: mpsc::UnboundedSender<(Caller, Call)>,
}

impl Link {
    pub fn new(caller: Caller, calls: mpsc::UnboundedSender<(Caller, Call)>) -> Self {
        Self { caller, calls }
    }

    /// Waits until the request may be sent. A grant must be settled, sent or not; otherwise it is
    /// charged its whole reservation.
    pub async fn reserve(
        &self,
        reserve: Reserve,
        give_up: &CancellationToken,
    ) -> Result<Grant, Failure> {
        let mut answered = self.send(|answer| Call::Reserve(reserve, answer))?;
        match give_up.run_until_cancelled(&mut answered).await {
            Some(answer) => answer.map_err(|_| gone())?,
            None => {
                // A grant that has already arrived must be settled. The sender frees a later one.
                answered.close();
                answered.try_recv().unwrap_or_else(|_| Err(Failure::cancelled()))
            }
        }
    }

    pub async fn record(&self, record: Record) -> Result<Receipt, Failure> {
        self.call(|answer| Call::Record(record, answer)).await
    }

    pub async fn delegate(
        &self,
        delegate: Delegate,
    ) -> Result<Result<Vec<ChildReport>, String>, Failure> {
        self.call(|answer| Call::Delegate(delegate, answer)).await
    }

    pub async fn recall(&self, recall: Recall) -> Result<Result<String, String>, Failure> {
        self.call(|answer| Call::Recall(recall, answer)).await
    }

    async fn call<T>(&self, call: impl FnOnce(Answer<T>) -> Call) -> Result<T, Failure> {
        self.send(call)?.await.map_err(|_| gone())?
    }

    fn send<T>(
        &self,
        call: impl FnOnce(Answer<T>) -> Call,
    ) -> Result<oneshot::Receiver<Result<T, Failure>>, Failure> {
        let (answer, answered) = oneshot::channel();
        self.calls.send((self.caller, call(answer))).map_err(|_| gone())?;
        Ok(answered)
    }
}

fn gone() -> Failure {
    Failure::new(FailureKind::Unfinished, "the run's coordinator has stopped")
}
