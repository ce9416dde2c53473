//! The coordinator's side of the queue. The real [`Lease`] and [`Replies`] decide, and this calls
//! them where the dispatcher does.

use std::cell::OnceCell;
use std::rc::Rc;

use orch_agents::failure::Failure;
use orch_core::effect::{Answer, Message};
use orch_core::remote::{
    Arrival, CANCEL_TIMEOUT, Cancellation, Claim, Epoch, Lease, Replies, TICK,
};
use orch_protocol::assignment::Work;
use orch_protocol::link::{Record, RequestId, Settlement};
use orch_protocol::outcome::Outcome;

use super::jobs::Asker;
use super::{Event, EventLoop, Id};
use crate::choices::Topic;
use crate::coverage::Rare;
use crate::worker::{self, Progress, Step};

#[derive(Clone)]
pub(super) enum Request {
    Claim,
    Heartbeat { epoch: Epoch, knows_of_cancel: bool },
    Call { epoch: Epoch, number: u64, floor: u64, call: Call },
}

#[derive(Clone)]
pub(super) enum Call {
    Briefing,
    Message(Message),
    /// Without an outcome, the task is handed back.
    End {
        outcome: Option<Box<Outcome>>,
        in_doubt: Vec<RequestId>,
    },
}

#[derive(Clone)]
pub(super) enum Reply {
    Claimed(Epoch),
    Cancel,
    Briefing(Box<Progress>),
    Answer(Answer),
    /// The epoch or the task is over, or another worker has it.
    Refused,
}

pub(super) struct Proxy {
    lease: Lease<()>,
    replies: Replies<Rc<OnceCell<Reply>>>,
    history: Progress,
    /// Records that are not yet stored. The next worker's briefing waits for them.
    storing: u32,
    cancellation: Cancellation,
}

/// A worker's call that is being carried out.
pub(super) struct RemoteCall {
    pub(super) job: Id,
    machine: Id,
    epoch: Epoch,
    number: u64,
    reply: Rc<OnceCell<Reply>>,
    /// A record is stored even if its epoch ends, and a grant can overtake that end.
    outlasts_epoch: bool,
    /// `None` unless it is a record.
    steps: Option<Vec<Step>>,
}

impl Proxy {
    pub(super) fn new(history: Progress) -> Self {
        let (lease, replies) = Default::default();
        Self { lease, replies, history, storing: 0, cancellation: Cancellation::None }
    }
}

impl EventLoop<'_> {
    fn proxy(&mut self, job: Id) -> Option<&mut Proxy> {
        self.jobs.get_mut(&job)?.proxy.as_mut()
    }

    pub(super) fn offer(&mut self, job: Id) {
        self.deliver_ticket(job);
        self.schedule(TICK, Event::Tick(job));
    }

    pub(super) fn tick(&mut self, job: Id) {
        let is_redelivered = self.world.choices.fault(Topic::Network, 20);
        let Some(proxy) = self.proxy(job) else { return };
        let (overdue, is_held) = (proxy.lease.tick(), proxy.lease.is_held());
        self.world.coverage.reach_if(!overdue.is_empty(), Rare::ChargeGivenUp);
        overdue.into_iter().for_each(|settlement| self.settle(job, settlement));
        if !is_held || is_redelivered {
            self.deliver_ticket(job);
        }
        self.schedule(TICK, Event::Tick(job));
        self.conclude(job);
    }

    pub(super) fn cancel_remote(&mut self, job: Id) {
        let Some(proxy) = self.proxy(job).filter(|it| it.cancellation == Cancellation::None) else {
            return;
        };
        proxy.cancellation = Cancellation::Requested;
        self.schedule(CANCEL_TIMEOUT, Event::CancelTimeout(job));
        // A heartbeat is held open, so that it can bring this news at once.
        for (machine, epoch) in self.machines_of(job) {
            if self.proxy(job).unwrap().lease.is_current(epoch) {
                self.send_reply(machine, None, Reply::Cancel);
            }
        }
        self.conclude(job);
    }

    pub(super) fn on_cancel_timeout(&mut self, job: Id) {
        self.proxy(job).into_iter().for_each(|it| it.cancellation = Cancellation::Overdue);
        self.conclude(job);
    }

    pub(super) fn on_request(&mut self, machine: Id, job: Id, request: Request) {
        let number = if let Request::Call { number, .. } = request { Some(number) } else { None };
        let reply = match (self.proxy(job), request) {
            (None, _) => Some(Reply::Refused),
            (Some(proxy), Request::Claim) => {
                match proxy.lease.claim(machine.to_string(), machine) {
                    Claim::Granted(epoch) => Some(Reply::Claimed(epoch)),
                    Claim::Held | Claim::Gone => Some(Reply::Refused),
                }
            }
            (Some(proxy), Request::Heartbeat { epoch, knows_of_cancel }) => {
                proxy.lease.on_heartbeat(epoch, knows_of_cancel);
                let is_news = proxy.cancellation != Cancellation::None && !knows_of_cancel;
                if proxy.lease.is_current(epoch) {
                    is_news.then_some(Reply::Cancel)
                } else {
                    Some(Reply::Refused)
                }
            }
            (Some(proxy), Request::Call { call: Call::Briefing, .. }) if proxy.storing > 0 => None,
            (Some(proxy), Request::Call { epoch, number, floor, call }) => {
                let reply = Rc::default();
                match proxy.replies.arrive(epoch, number, floor, Rc::clone(&reply)) {
                    Arrival::First => {
                        let outlasts_epoch = match call {
                            Call::Message(Message::Record(_)) => true,
                            Call::Message(Message::Reserve(_)) => {
                                self.world.choices.one_in(Topic::Delay, 2)
                            }
                            _ => false,
                        };
                        self.carry_out(
                            RemoteCall {
                                job,
                                machine,
                                epoch,
                                number,
                                reply,
                                outlasts_epoch,
                                steps: None,
                            },
                            call,
                        );
                        None
                    }
                    Arrival::Repeated(reply) => {
                        self.world.coverage.reach(Rare::CallRepeated);
                        reply.get().cloned()
                    }
                    Arrival::Late => {
                        self.world.coverage.reach(Rare::CallLate);
                        Some(Reply::Refused)
                    }
                }
            }
        };
        reply.into_iter().for_each(|reply| self.send_reply(machine, number, reply));
        self.conclude(job);
    }

    fn carry_out(&mut self, mut remote: RemoteCall, call: Call) {
        let (job, epoch, caller) = (remote.job, remote.epoch, self.jobs[&remote.job].caller);
        let proxy = self.proxy(job).unwrap();
        let is_current = proxy.lease.is_current(epoch);
        match call {
            Call::Message(Message::Record(mut record)) => {
                record.settlement = record.settlement.filter(|it| proxy.lease.take_charge(it));
                if is_current {
                    proxy.storing += 1;
                    remote.steps = Some(record.entries.iter().map(Step::of).collect());
                    return self.call(caller, Message::Record(record), Some(Asker::Remote(remote)));
                }
                self.world.coverage.reach_if(record.settlement.is_some(), Rare::StaleCharge);
                record.settlement.into_iter().for_each(|settlement| self.settle(job, settlement));
            }
            Call::End { outcome, in_doubt } => {
                while let Some(settlement) =
                    self.proxy(job).unwrap().lease.settle_next(epoch, &in_doubt)
                {
                    self.settle(job, settlement);
                }
                self.proxy(job).unwrap().lease.release(epoch, outcome.map(|it| *it));
            }
            _ if !is_current => {}
            Call::Briefing => {
                let history = proxy.history.clone();
                return self.reply_to(remote, Reply::Briefing(history.into()));
            }
            Call::Message(message) => {
                return self.call(caller, message, Some(Asker::Remote(remote)));
            }
        }
        self.refuse(remote);
    }

    pub(super) fn answer_remote(&mut self, call: RemoteCall, answer: Answer) {
        let proxy = self.proxy(call.job).unwrap();
        proxy.storing -= u32::from(call.steps.is_some());
        match &answer {
            Answer::Receipt(_) => {
                call.steps.iter().flatten().for_each(|it| proxy.history.apply(it))
            }
            Answer::Grant(grant) => {
                if let Err(unsent) = proxy.lease.on_grant(call.epoch, grant.request) {
                    self.world.coverage.reach(Rare::StaleGrant);
                    self.settle(call.job, unsent);
                    return self.refuse(call);
                }
            }
            Answer::Children(_) | Answer::Refusal(_) => {}
        }
        self.reply_to(call, Reply::Answer(answer));
    }

    pub(super) fn is_revoked(&self, call: &RemoteCall) -> bool {
        let proxy = self.jobs.get(&call.job).and_then(|job| job.proxy.as_ref());
        !call.outlasts_epoch && !proxy.is_some_and(|it| it.lease.is_current(call.epoch))
    }

    pub(super) fn refuse(&mut self, call: RemoteCall) {
        self.reply_to(call, Reply::Refused);
    }

    fn reply_to(&mut self, call: RemoteCall, reply: Reply) {
        let reply = call.reply.get_or_init(|| reply).clone();
        self.send_reply(call.machine, Some(call.number), reply);
    }

    fn settle(&mut self, job: Id, settlement: Settlement) {
        let record = Record { settlement: Some(settlement), ..Record::default() };
        self.call(self.jobs[&job].caller, Message::Record(record), None);
    }

    /// Follows each change of the lease.
    fn conclude(&mut self, job: Id) {
        let Some(proxy) = self.proxy(job) else { return };
        let (lost, ending) = (proxy.lease.take_lost(), proxy.lease.conclude(proxy.cancellation));
        for machine in &lost {
            self.world.coverage.reach(Rare::WorkerLost);
            self.world.trace(format_args!("machine {machine} is lost"));
        }
        match ending {
            Some(Ok(outcome)) => self.finish(job, outcome),
            Some(Err(failure)) => self.end_without_worker(job, failure),
            None => self.withdraw_calls(),
        }
    }

    fn end_without_worker(&mut self, job: Id, failure: Failure) {
        let own = &self.jobs[&job];
        let (assignment, history) =
            (own.assignment.as_ref().unwrap(), &own.proxy.as_ref().unwrap().history);
        let outcome = match assignment.work {
            Work::Merge(_) => Outcome { conclusion: failure.into(), ..Outcome::default() },
            _ => worker::stopped(self.world, assignment, history, failure),
        };
        self.finish(job, outcome);
    }
}
