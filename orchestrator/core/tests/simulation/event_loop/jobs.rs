//! Runs the coordinator's jobs as processes, here or on a machine, and routes their calls.

use std::rc::Rc;

use orch_agents::failure::{Failure, FailureKind};
use orch_agents::model::Model;
use orch_core::effect::{self, Answer, CallId, Input, Message};
use orch_protocol::assignment::{Assignment, Work};
use orch_protocol::link::Caller;
use orch_protocol::outcome::Outcome;

use super::proxy::{Proxy, RemoteCall};
use super::{Event, EventLoop, Id};
use crate::choices::Topic;
use crate::coverage::Rare;
use crate::invariants;
use crate::worker::{Action, Progress, Task, Wake};

pub(super) struct Job {
    pub(super) caller: Caller,
    /// `None` for the update of the memory.
    pub(super) assignment: Option<Rc<Assignment>>,
    /// `None` if it runs in the coordinator's process.
    pub(super) proxy: Option<Proxy>,
}

pub(super) struct Process {
    task: Task,
    job: Id,
    pub(super) machine: Option<Id>,
    /// Its job ends when it does.
    is_main: bool,
    /// What wakes it must name this wait.
    wait: Id,
}

pub(super) enum Asker {
    Local { process: Id, wait: Id },
    Remote(RemoteCall),
}

impl EventLoop<'_> {
    pub(super) fn execute(
        &mut self,
        effect::Job { caller, assignment, continues, .. }: effect::Job,
    ) {
        let running = Vec::from_iter(self.jobs.values().filter_map(|it| it.assignment.as_deref()));
        let state = self.coordinator.state();
        invariants::on_execute(self.world, state, &assignment, &running, self.disk.is_behind());
        let progress = if continues {
            self.world.store.progress(&assignment.session_id)
        } else {
            Progress::default()
        };
        let is_resumed = assignment.parent.is_some() && state.info.nights.began.is_some();
        self.world.coverage.reach_if(is_resumed && progress.replies > 0, Rare::ChildResumed);

        let (job, assignment) = (self.new_id(), Rc::new(assignment));
        let proxy = self.has_queue.then(|| Proxy::new(progress.clone()));
        self.jobs.insert(job, Job { caller, assignment: Some(assignment.clone()), proxy });
        match self.has_queue {
            true => self.offer(job),
            false => self.start(job, None, assignment, progress),
        }
        if self.is_cancelled {
            self.cancel_job(job);
        }
    }

    pub(super) fn update_memory(&mut self, caller: Caller, model: Model) {
        let job = self.new_id();
        self.jobs.insert(job, Job { caller, assignment: None, proxy: None });
        self.spawn(job, None, Task::errand(None, model), true);
    }

    pub(super) fn start(
        &mut self,
        job: Id,
        machine: Option<Id>,
        assignment: Rc<Assignment>,
        progress: Progress,
    ) {
        if let Work::Session(spec) = &assignment.work
            && spec.engines.has_engine()
        {
            self.spawn(
                job,
                machine,
                Task::errand(Some(assignment.clone()), spec.model.clone()),
                false,
            );
        }
        if self.world.choices.fault(Topic::Machine, 15) {
            let timeout = self.world.choices.delay() + self.world.choices.delay();
            self.schedule(timeout, Event::Timeout { job, machine });
        }
        self.spawn(job, machine, Task::new(assignment, progress), true);
    }

    fn spawn(&mut self, job: Id, machine: Option<Id>, task: Task, is_main: bool) {
        let process = self.new_id();
        self.processes.insert(process, Process { task, job, machine, is_main, wait: process });
        self.soon(Event::Wake { process, wait: process, wake: Wake::Elapsed });
    }

    pub(super) fn is_waiting(&self, process: Id, wait: Id) -> bool {
        self.processes.get(&process).is_some_and(|it| it.wait == wait)
    }

    pub(super) fn wake(&mut self, process: Id, wait: Id, wake: Wake) {
        if !self.is_waiting(process, wait) {
            return;
        }
        let wait = self.new_id();
        let own = self.processes.get_mut(&process).unwrap();
        own.wait = wait;
        let (job, machine, is_main) = (own.job, own.machine, own.is_main);
        match (own.task.wake(self.world, wake), machine) {
            (Action::Sleep(delay), _) => {
                self.schedule(delay, Event::Wake { process, wait, wake: Wake::Elapsed });
            }
            (Action::Call(message), None) => {
                self.call(self.jobs[&job].caller, message, Some(Asker::Local { process, wait }));
            }
            (Action::Call(message), Some(machine)) => self.relay(machine, process, wait, message),
            (Action::End(_), _) if !is_main => drop(self.processes.remove(&process)),
            (Action::End(outcome), _) => {
                self.processes.retain(|_, it| (it.job, it.machine) != (job, machine));
                match machine {
                    Some(machine) => self.end_on_machine(machine, outcome),
                    None => self.finish(job, outcome),
                }
            }
        }
    }

    pub(super) fn finish(&mut self, job: Id, outcome: Outcome) {
        let assignment = self.jobs.remove(&job).unwrap().assignment;
        self.withdraw_calls();
        self.inputs.push(match assignment {
            Some(assignment) => {
                invariants::on_outcome(self.world, &assignment, &outcome);
                Input::Finished(assignment.id.clone(), outcome.into())
            }
            None => Input::MemoryUpdated,
        });
    }

    /// Cancels the job of `item`, or else all.
    pub(super) fn cancel(&mut self, item: Option<&str>) {
        let is_meant =
            |job: &Job| item.is_none() || job.assignment.as_ref().map(|it| &*it.id) == item;
        for job in Vec::from_iter(self.jobs.iter().filter(|(_, it)| is_meant(it)).map(|it| *it.0)) {
            self.cancel_job(job);
        }
    }

    fn cancel_job(&mut self, job: Id) {
        match self.jobs[&job].proxy {
            Some(_) => self.cancel_remote(job),
            None => self.stop_processes(job, None, &Failure::cancelled()),
        }
    }

    pub(super) fn stop_processes(&mut self, job: Id, machine: Option<Id>, cause: &Failure) {
        let own =
            self.processes.iter_mut().filter(|(_, it)| (it.job, it.machine) == (job, machine));
        let woken = Vec::from_iter(own.filter_map(|(id, it)| it.task.stop(cause).then_some(*id)));
        for process in woken {
            let wait = self.new_id();
            self.processes.get_mut(&process).unwrap().wait = wait;
            self.soon(Event::Wake { process, wait, wake: Wake::Cancelled });
        }
        // The real loop finds a withdrawn call only when it next looks.
        if !self.world.choices.one_in(Topic::Delay, 2) {
            self.withdraw_calls();
        }
    }

    /// Without an asker, nobody waits for the answer.
    pub(super) fn call(&mut self, caller: Caller, message: Message, asker: Option<Asker>) {
        let call = CallId(self.new_id());
        self.calls.extend(asker.map(|asker| (call, asker)));
        self.inputs.push(Input::Call(call, caller, message));
    }

    pub(super) fn withdraw_calls(&mut self) {
        let is_gone = |asker: &Asker| match asker {
            Asker::Local { process, wait } => !self.is_waiting(*process, *wait),
            Asker::Remote(call) => self.is_revoked(call),
        };
        let gone = Vec::from_iter(self.calls.iter().filter(|(_, it)| is_gone(it)).map(|it| *it.0));
        for call in gone {
            if let Some(Asker::Remote(call)) = self.calls.remove(&call) {
                self.refuse(call);
            }
            self.inputs.push(Input::Withdrawn(call));
        }
    }

    pub(super) fn answer(&mut self, call: CallId, answer: Answer) {
        if let Answer::Refusal(cause) = &answer {
            let is_nightly = !self.coordinator.state().is_total_cap_binding();
            let (coverage, is_run) = (&mut self.world.coverage, cause.kind == FailureKind::Budget);
            coverage.reach_if(
                is_run,
                if is_nightly { Rare::NightlyCapReached } else { Rare::RunCapReached },
            );
            coverage.reach_if(cause.kind == FailureKind::TaskBudget, Rare::ItemCapReached);
        }
        match (self.calls.remove(&call), answer) {
            (Some(Asker::Local { process, wait }), answer) if self.is_waiting(process, wait) => {
                self.wake(process, wait, Wake::Answered(answer));
            }
            (Some(Asker::Remote(call)), answer) if self.jobs.contains_key(&call.job) => {
                self.answer_remote(call, answer);
            }
            (_, Answer::Grant(grant)) => {
                self.world.coverage.reach(Rare::GrantUnsent);
                self.inputs.push(Input::Unsent(grant.request));
            }
            _ => {}
        }
    }
}
