//! The JSON messages between a coordinator and its workers.
//!
//! Only workers send requests, so they need no open port. A request that cannot be answered yet is
//! held for [`POLL`] and then repeated. This long poll also delivers a cancellation at once.
//!
//! [`Ticket`], [`Sender`] and [`Reply::Mismatch`] must have the same format in every version.

use orch_agents::checkout::UntrustedCheckout;
use std::time::Duration;

use orch_base::git::CommitId;
use orch_core::remote::{Claim, Epoch};
use orch_git::bundle::ReplicaConfig;
use orch_protocol::assignment::Assignment;
use orch_protocol::link::{Delegate, Recall, Record, RequestId, Reserve};
use orch_protocol::outcome::Outcome;
use serde::{Deserialize, Serialize};

use super::files::SessionFile;
use super::payload::{Body, Payload};

pub(super) const VERSION: &str = env!("CARGO_PKG_VERSION");

pub(super) const POLL: Duration = Duration::from_secs(2);

pub(super) fn ticket_subject(run: &str) -> String {
    format!("orch.tasks.{run}")
}

pub(super) fn request_subject(run: &str) -> String {
    format!("orch.runs.{run}")
}

/// Distinguishes a run's coordinator from those before a resume.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct Invocation(pub u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct TaskKey(pub u64);

/// The only thing that waits on the queue. The assignment is sent when the ticket is claimed, so it
/// is always current, and a dead coordinator's tickets are harmless.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Ticket {
    pub version: String,
    pub run: String,
    pub invocation: Invocation,
    pub task: TaskKey,
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Sender {
    pub version: String,
    pub name: String,
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Request<T = Topic> {
    pub sender: Sender,
    pub invocation: Invocation,
    pub topic: T,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Topic {
    /// Answered as soon as the run ends.
    Watch,
    /// `delivery` is random, and the same when the claim is repeated.
    Claim {
        task: TaskKey,
        delivery: u64,
    },
    /// Answered as soon as the task is cancelled or taken away.
    Heartbeat {
        task: TaskKey,
        epoch: Epoch,
        is_cancelled: bool,
    },
    Call(TaskKey, Numbered),
}

/// An [`RpcCall`], which takes effect once however often it arrives.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Numbered {
    pub epoch: Epoch,
    pub number: u64,
    /// No call with a lower number is still awaited.
    pub floor: u64,
    pub body: Body,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Reply {
    /// Ask again.
    Pending,
    Claimed(Epoch),
    /// Another worker has the task, and is alive.
    Held,
    Cancel,
    /// A `Result<_, Failure>`.
    Answer(Body),
    /// This epoch is over.
    Stale,
    /// The task or the run is over.
    Gone,
    Mismatch {
        version: String,
    },
    Unreadable(String),
}

impl From<Claim> for Reply {
    fn from(claim: Claim) -> Self {
        match claim {
            Claim::Granted(epoch) => Self::Claimed(epoch),
            Claim::Held => Self::Held,
            Claim::Gone => Self::Gone,
        }
    }
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum RpcCall {
    /// For an [`Origin`].
    Origin,
    /// For a [`Briefing`].
    Briefing,
    /// For a [`PackedCommits`].
    Fetch {
        wants: Vec<CommitId>,
        haves: Vec<CommitId>,
    },
    Reserve(Reserve),
    Record(Record, Attachments),
    /// The answer comes with the commits that it names.
    Delegate(Delegate, Attachments),
    Recall(Recall),
    /// Without an outcome, the task is handed back. Grants that are not `in_doubt` were never used.
    End {
        outcome: Option<Box<Outcome>>,
        attachments: Attachments,
        in_doubt: Vec<RequestId>,
    },
}

/// What a worker needs once for a run.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Origin {
    pub replica_config: ReplicaConfig,
    pub base: CommitId,
    pub trusted: CommitId,
    pub packed: PackedCommits,
    pub key_variables: Vec<String>,
    pub untrusted_checkout: Option<UntrustedCheckout>,
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Briefing {
    pub assignment: Assignment,
    pub commits: Vec<CommitId>,
    /// The stored outputs of each session that the task continues.
    pub sessions: Vec<(String, Vec<SessionFile>)>,
}

/// A bundle of commits for a worker.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct PackedCommits {
    pub bundle: Payload,
    pub shallow: Vec<CommitId>,
}

/// The commits and files that the coordinator needs before a message can take effect.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Attachments {
    pub bundle: Option<Payload>,
    pub commits: Vec<CommitId>,
    /// What the bundle builds on.
    pub haves: Vec<CommitId>,
    pub files: Vec<SessionFile>,
}

impl RpcCall {
    /// The names of the objects that it has put in the object store.
    pub(super) fn objects(&self) -> Vec<&str> {
        let (Self::Record(_, attachments)
        | Self::Delegate(_, attachments)
        | Self::End { attachments, .. }) = self
        else {
            return Vec::new();
        };
        let files = attachments.files.iter().map(|file| &file.content);
        attachments.bundle.iter().chain(files).filter_map(Payload::object).collect()
    }
}
