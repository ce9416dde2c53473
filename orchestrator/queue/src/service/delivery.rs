//! One ticket, from its claim until it is acknowledged or given back.

use std::sync::Arc;

use async_nats::jetstream::{AckKind, Message};
use orch_agents::failure::{Failure, FailureKind};
use orch_base::git;
use orch_core::remote::Epoch;
use orch_protocol::assignment::Assignment;
use orch_protocol::outcome::{Conclusion, Outcome};
use orch_protocol::transcript;
use tokio::sync::{OwnedMutexGuard, OwnedSemaphorePermit};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::relay::Relay;
use super::rpc::RpcClient;
use super::workspace::{Replica, RunWorkspace};
use super::{Service, acknowledge, preflight};
use crate::error::{Error, Result};
use crate::files::{self, Stamps};
use crate::protocol::{Attachments, Briefing, POLL, Reply, RpcCall, Ticket, Topic, VERSION};
use crate::service::coordinator::{Coordinator, Response};

/// How often a ticket is redelivered before its coordinator counts as dead. One that is only slow
/// to reconnect offers the task again.
const ROUNDS: i64 = 5;

struct Delivery<'a> {
    service: &'a Service,
    rpc: &'a RpcClient,
    /// Stops the task, for any reason.
    stop: CancellationToken,
    /// The coordinator has cancelled the task, and wants its partial result.
    cancelled: CancellationToken,
}

/// A task that can begin.
struct Ready<'a> {
    replica: &'a Replica,
    assignment: Assignment,
    commits: Vec<git::CommitId>,
    stamps: Stamps,
    turn: OwnedMutexGuard<()>,
}

pub(super) async fn run(service: Arc<Service>, message: Message, slot: OwnedSemaphorePermit) {
    let ticket: Ticket = match serde_json::from_slice(&message.payload) {
        Ok(ticket) => ticket,
        Err(error) => {
            service
                .say(&format!("dropped a message on {} that is no task: {error}", message.subject));
            return acknowledge(&message, AckKind::Ack).await;
        }
    };
    let coordinator = Coordinator {
        connection: service.connection.clone(),
        run: ticket.run.clone(),
        invocation: ticket.invocation,
        worker: service.machine.name.clone(),
    };
    let work = async {
        let epoch = match claim(&service, &coordinator, &ticket, &message).await {
            Ok(epoch) => epoch,
            Err(verdict) => return verdict,
        };
        let (workspace, _guest) = RunWorkspace::join(&service, coordinator);
        let (stop, cancelled) = (workspace.over.child_token(), CancellationToken::new());
        let rpc = RpcClient::new(workspace, ticket.task, epoch);
        let delivery = Delivery { service: &service, rpc: &rpc, stop, cancelled };
        // Spawned, so that nothing the work does can delay its heartbeat.
        let pulse = heartbeat(&rpc, delivery.stop.clone(), delivery.cancelled.clone());
        let _pulse = AbortOnDropHandle::new(tokio::spawn(pulse));
        let hand_back = async {
            service.stop.hand_back.cancelled().await;
            delivery.stop.cancel();
            std::future::pending().await
        };
        tokio::select! {
            verdict = Box::pin(delivery.work(slot)) => verdict,
            never = hand_back => never,
        }
    };
    let keep_lease = async {
        loop {
            tokio::time::sleep(POLL).await;
            if service.connection.generation().is_some() {
                acknowledge(&message, AckKind::Progress).await;
            }
        }
    };
    let verdict = tokio::select! {
        verdict = work => verdict,
        never = keep_lease => never,
    };
    acknowledge(&message, verdict).await;
}

/// The error is how to acknowledge the ticket.
async fn claim(
    service: &Service,
    coordinator: &Coordinator,
    ticket: &Ticket,
    message: &Message,
) -> Result<Epoch, AckKind> {
    let Ticket { version, run, invocation, task } = ticket;
    if version != VERSION && !service.refused.lock().contains(invocation) {
        service.refused.lock().push(*invocation);
        service.say(&format!(
            "run {run} is refused: it is of orch {version}, and this is orch {VERSION}; \
             install the same version on both"
        ));
    }
    // Claim it despite a version mismatch, so that the coordinator learns of that.
    let claim = Topic::Claim { task: *task, delivery: fastrand::u64(..) };
    let later = AckKind::Nak(Some(POLL));
    loop {
        return match coordinator.ask(&claim).await {
            Response::Reply(Reply::Claimed(epoch)) => Ok(epoch),
            Response::Reply(Reply::Gone) => Err(AckKind::Ack),
            Response::NoResponders if message.info().is_ok_and(|info| info.delivered >= ROUNDS) => {
                Err(AckKind::Ack)
            }
            // The claim may have been granted, and only the answer lost.
            Response::None if !service.stop.drain.is_cancelled() => continue,
            _ => Err(later),
        };
    }
}

fn heartbeat(
    rpc: &RpcClient,
    stop: CancellationToken,
    cancelled: CancellationToken,
) -> impl Future<Output = ()> + use<> {
    let (coordinator, task, epoch) = (rpc.workspace.coordinator.clone(), rpc.task, rpc.epoch);
    async move {
        loop {
            let beat = Topic::Heartbeat { task, epoch, is_cancelled: cancelled.is_cancelled() };
            match coordinator.ask(&beat).await {
                Response::Reply(Reply::Pending) | Response::NoResponders | Response::None => {}
                Response::Reply(Reply::Cancel) => {
                    cancelled.cancel();
                    stop.cancel();
                }
                Response::Reply(_) => return stop.cancel(),
            }
        }
    }
}

impl Delivery<'_> {
    async fn work(&self, slot: OwnedSemaphorePermit) -> AckKind {
        let run = &self.rpc.workspace.coordinator.run;
        let prepared = self.stop.run_until_cancelled(self.prepare()).await;
        let Ready { replica, assignment, commits, stamps, turn: _turn } =
            match prepared.unwrap_or_else(|| Err(Failure::cancelled())) {
                Ok(ready) => ready,
                Err(failure) => {
                    let label = format!("a task of run {run}");
                    return self.end(&label, self.refusal(failure, &[])).await;
                }
            };
        let label = format!("{} of run {run}", assignment.id);
        self.service.say(&format!("took {label}"));
        if let Err(failure) = preflight::check(replica.worker.client(), &assignment).await {
            return self.end(&label, self.refusal(failure, &assignment.history)).await;
        }

        let relay = Relay::new(self.rpc, replica, &assignment, commits, stamps);
        let outcome = relay.execute(assignment, &self.service.slots, slot, &self.stop).await;
        // Unless the coordinator cancelled it, a stopped task goes back for another worker.
        let failure = outcome.conclusion.failure.as_ref();
        let is_cut_short = failure.is_some_and(|it| it.kind == FailureKind::Cancelled)
            && self.stop.is_cancelled()
            && !self.cancelled.is_cancelled();
        self.end(&label, relay.ending((!is_cut_short).then_some(outcome)).await).await
    }

    async fn end(&self, label: &str, ending: RpcCall) -> AckKind {
        let has_outcome = matches!(ending, RpcCall::End { outcome: Some(_), .. });
        let reply = self.rpc.exchange(ending).await;
        let is_over = matches!(reply, Ok(Reply::Gone));
        self.service.say(&match reply {
            Ok(_) if is_over && has_outcome => format!("ended {label}"),
            Ok(_) | Err(Error::Revoked) => format!("gave up {label}"),
            Err(error) => format!("gave up {label}: {error}"),
        });
        if is_over { AckKind::Ack } else { AckKind::Nak(None) }
    }

    async fn prepare(&self) -> Result<Ready<'_>, Failure> {
        let (rpc, workspace) = (self.rpc, &self.rpc.workspace);
        let replica = workspace.replica(self.service, rpc).await?;
        let Briefing { assignment, commits, sessions } = rpc.call(RpcCall::Briefing).await?;
        replica.fetch(rpc, &commits).await?;
        let turn = workspace.lock_session(&assignment.session_id).await;
        for (id, files) in &sessions {
            files::unpack(&workspace.bucket, &replica.session_dir(id), files).await?;
            workspace
                .bucket
                .discard(files.iter().filter_map(|it| it.content.object()).collect())
                .await;
        }
        let has_mcp = assignment.work.session().is_some_and(|spec| !spec.mcp.is_empty());
        let has_key_command =
            assignment.work.models().any(|it| it.provider.api_key_command.is_some());
        if has_mcp || has_key_command || !assignment.hooks.is_empty() {
            replica.check_out().await?;
        }
        let stamps = Stamps::of(&replica.session_dir(&assignment.session_id)).await?;
        Ok(Ready { replica, assignment, commits, stamps, turn })
    }

    /// The ending of a task that cannot begin here. One that was only stopped is handed back.
    fn refusal(&self, mut failure: Failure, history: &[transcript::Entry]) -> RpcCall {
        let outcome = (failure.kind != FailureKind::Cancelled).then(|| {
            self.service.say(&failure.message);
            failure.message = format!("on worker {}, {failure}", self.service.machine.name);
            let activity = transcript::activity(history);
            let conclusion = Conclusion { activity, ..failure.into() };
            Box::new(Outcome { conclusion, ..Outcome::default() })
        });
        RpcCall::End { outcome, attachments: Attachments::default(), in_doubt: Vec::new() }
    }
}
