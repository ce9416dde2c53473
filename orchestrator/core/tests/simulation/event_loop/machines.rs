//! The workers' side of the queue, and the network between. A machine dies, freezes or hands its
//! task back, and a message is lost, late or repeated.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::{Duration, Instant};

use orch_agents::failure::{Failure, FailureKind};
use orch_core::effect::{Answer, Message};
use orch_core::remote::{Epoch, Numbers};
use orch_protocol::assignment::Assignment;
use orch_protocol::link::RequestId;
use orch_protocol::outcome::Outcome;

use super::proxy::{Call, Reply, Request};
use super::{Event, EventLoop, Id};
use crate::choices::Topic;
use crate::worker::Wake;

/// How long a worker waits before it asks again.
const POLL: Duration = Duration::from_secs(2);

/// A worker, from the delivery of a ticket until it is done with it.
pub(super) struct Machine {
    job: Id,
    assignment: Rc<Assignment>,
    /// `None` while it claims the task.
    epoch: Option<Epoch>,
    numbers: Numbers,
    awaited: BTreeMap<u64, Awaited>,
    /// Grants that its task was given and has not settled.
    in_doubt: BTreeSet<RequestId>,
    is_stopping: bool,
    knows_of_cancel: bool,
    frozen_until: Instant,
}

struct Awaited {
    request: Request,
    /// The process that asked, and its wait. `None` for the machine's own calls.
    asker: Option<(Id, Id)>,
}

impl EventLoop<'_> {
    pub(super) fn deliver_ticket(&mut self, job: Id) {
        let (id, assignment) = (self.new_id(), self.jobs[&job].assignment.clone().unwrap());
        let (numbers, awaited, in_doubt, is_stopping, knows_of_cancel) = Default::default();
        let machine = Machine {
            job,
            assignment,
            epoch: None,
            numbers,
            awaited,
            in_doubt,
            is_stopping,
            knows_of_cancel,
            frozen_until: self.world.now,
        };
        self.machines.insert(id, machine);
        self.poll(id);
    }

    pub(super) fn machines_of(&self, job: Id) -> Vec<(Id, Epoch)> {
        let own = self.machines.iter().filter(|(_, it)| it.job == job);
        own.filter_map(|(id, it)| Some((*id, it.epoch?))).collect()
    }

    /// How long `event` must wait for its machine to thaw.
    pub(super) fn frozen_for(&self, event: &Event) -> Option<Duration> {
        let machine = match event {
            Event::Reply { machine, .. } | Event::Poll(machine) => *machine,
            Event::Wake { process, .. } => self.processes.get(process)?.machine?,
            _ => return None,
        };
        let left =
            self.machines.get(&machine)?.frozen_until.saturating_duration_since(self.world.now);
        (!left.is_zero()).then_some(left)
    }

    /// Claims the task or sends a heartbeat, and repeats every call that is still awaited.
    pub(super) fn poll(&mut self, id: Id) {
        let Some(machine) = self.machines.get(&id) else { return };
        let is_wanted =
            |it: &&Awaited| it.asker.is_none_or(|(process, wait)| self.is_waiting(process, wait));
        let calls = machine.awaited.values().filter(is_wanted).map(|it| it.request.clone());
        let own = machine.epoch.map_or(Request::Claim, |epoch| Request::Heartbeat {
            epoch,
            knows_of_cancel: machine.knows_of_cancel,
        });
        for request in Vec::from_iter([own].into_iter().chain(calls)) {
            self.send_request(id, request);
        }
        self.schedule(POLL, Event::Poll(id));
    }

    pub(super) fn relay(&mut self, id: Id, process: Id, wait: Id, message: Message) {
        self.ask(id, Call::Message(message), Some((process, wait)));
    }

    /// Unless the coordinator has cancelled it, a task that was stopped goes back to the queue.
    pub(super) fn end_on_machine(&mut self, id: Id, outcome: Outcome) {
        let machine = &self.machines[&id];
        let is_cancelled =
            outcome.conclusion.failure.as_ref().is_some_and(|it| it.kind == FailureKind::Cancelled);
        let is_cut_short = is_cancelled && machine.is_stopping && !machine.knows_of_cancel;
        let in_doubt = machine.in_doubt.iter().copied().collect();
        self.ask(
            id,
            Call::End { outcome: (!is_cut_short).then(|| outcome.into()), in_doubt },
            None,
        );
    }

    fn ask(&mut self, id: Id, call: Call, asker: Option<(Id, Id)>) {
        let machine = self.machines.get_mut(&id).unwrap();
        let (epoch, (number, floor)) = (machine.epoch.unwrap(), machine.numbers.take());
        let request = Request::Call { epoch, number, floor, call };
        machine.awaited.insert(number, Awaited { request: request.clone(), asker });
        self.send_request(id, request);
    }

    pub(super) fn on_reply(&mut self, id: Id, number: Option<u64>, reply: Reply) {
        if self.world.choices.fault(Topic::Machine, 40) && self.machines.contains_key(&id) {
            return self.fail(id, Event::Reply { machine: id, number, reply });
        }
        let Some(machine) = self.machines.get_mut(&id) else { return };
        match (number, reply) {
            (Some(number), reply) => {
                machine.numbers.release(number);
                if let Some(awaited) = machine.awaited.remove(&number) {
                    self.on_answer(id, awaited, reply);
                }
            }
            (None, Reply::Claimed(epoch)) if machine.epoch.is_none() => {
                machine.epoch = Some(epoch);
                self.ask(id, Call::Briefing, None);
            }
            (None, Reply::Cancel) if !machine.knows_of_cancel => {
                machine.knows_of_cancel = true;
                if let Some(epoch) = machine.epoch {
                    self.send_request(id, Request::Heartbeat { epoch, knows_of_cancel: true });
                }
                self.stop(id);
            }
            (None, Reply::Refused) if machine.epoch.is_none() => drop(self.machines.remove(&id)),
            (None, Reply::Refused) => self.stop(id),
            (None, _) => {}
        }
    }

    fn on_answer(&mut self, id: Id, Awaited { request, asker }: Awaited, reply: Reply) {
        let is_wanted = asker.is_some_and(|(process, wait)| self.is_waiting(process, wait));
        let machine = self.machines.get_mut(&id).unwrap();
        let answer = match (reply, asker) {
            (Reply::Briefing(history), _) => {
                let (job, is_stopping) = (machine.job, machine.is_stopping);
                let assignment = machine.assignment.clone();
                self.start(job, Some(id), assignment, *history);
                if is_stopping {
                    self.stop(id);
                }
                return;
            }
            (_, None) => return drop(self.machines.remove(&id)),
            (Reply::Answer(answer), _) => answer,
            _ => Answer::Refusal(Failure::cancelled()),
        };
        match (&answer, request) {
            (Answer::Grant(grant), _) if is_wanted => drop(machine.in_doubt.insert(grant.request)),
            (
                Answer::Receipt(_),
                Request::Call { call: Call::Message(Message::Record(it)), .. },
            ) => {
                machine
                    .in_doubt
                    .retain(|open| it.settlement.as_ref().is_none_or(|it| it.request != *open));
            }
            _ => {}
        }
        asker
            .into_iter()
            .for_each(|(process, wait)| self.wake(process, wait, Wake::Answered(answer.clone())));
    }

    fn stop(&mut self, id: Id) {
        let machine = self.machines.get_mut(&id).unwrap();
        machine.is_stopping = true;
        let job = machine.job;
        self.stop_processes(job, Some(id), &Failure::cancelled());
    }

    /// `event` was about to reach the machine.
    fn fail(&mut self, id: Id, event: Event) {
        match self.world.choices.pick(Topic::Machine, &[None, Some(0), Some(7), Some(14), Some(40)])
        {
            None => {
                self.world.trace(format_args!("machine {id} dies"));
                self.machines.remove(&id);
                self.processes.retain(|_, it| it.machine != Some(id));
            }
            Some(0) => {
                self.world.trace(format_args!("machine {id} hands its task back"));
                self.stop(id);
            }
            Some(seconds) => {
                self.world.trace(format_args!("machine {id} freezes for {seconds} s"));
                self.machines.get_mut(&id).unwrap().frozen_until =
                    self.world.now + Duration::from_secs(seconds);
            }
        }
        self.soon(event);
    }

    fn send_request(&mut self, machine: Id, request: Request) {
        let job = self.machines[&machine].job;
        self.transmit(request, |request| Event::Request { machine, job, request });
    }

    pub(super) fn send_reply(&mut self, machine: Id, number: Option<u64>, reply: Reply) {
        self.transmit(reply, |reply| Event::Reply { machine, number, reply });
    }

    fn transmit<T: Clone>(&mut self, message: T, arrival: impl Fn(T) -> Event) {
        let choices = &mut self.world.choices;
        let copies = if choices.fault(Topic::Network, 15) {
            choices.pick(Topic::Network, &[0, 2, 3])
        } else {
            1
        };
        for message in std::iter::repeat_n(message, copies) {
            let delay =
                self.world.choices.delay_or_stall(Topic::Network, if copies > 1 { 4 } else { 40 });
            self.schedule(delay, arrival(message));
        }
    }
}
