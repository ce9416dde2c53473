//! One invocation: the real coordinator, in a model of its event loop, on a simulated clock.

mod disk;
mod git;
mod jobs;
mod machines;
mod proxy;

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use orch_agents::failure::{Failure, FailureKind};
use orch_core::Coordinator;
use orch_core::effect::{CallId, Effect, Input, RunHook};
use orch_core::status::{Exit, StopSignal};

use self::disk::Disk;
use self::jobs::{Asker, Job, Process};
use self::machines::Machine;
use self::proxy::{Reply, Request};
use crate::choices::Topic;
use crate::coverage::Rare;
use crate::invariants::{self, Invariant, ensure};
use crate::worker::Wake;
use crate::world::World;

/// Far more events than any invocation needs.
const ENDLESS: u64 = 200_000;

/// Names a job, a process, a machine or a wait. None is used twice.
type Id = u64;

/// The process is killed, and all that it has not stored is lost.
pub(crate) struct Crash;

pub(crate) struct EventLoop<'a> {
    world: &'a mut World,
    coordinator: Coordinator,
    has_queue: bool,
    inputs: Vec<Input>,
    /// By their time, and then in the order in which they were scheduled.
    events: BTreeMap<(Instant, Id), Event>,
    disk: Disk,
    calls: BTreeMap<CallId, Asker>,
    jobs: BTreeMap<Id, Job>,
    processes: BTreeMap<Id, Process>,
    machines: BTreeMap<Id, Machine>,
    is_cancelled: bool,
    last_id: Id,
}

enum Event {
    /// From outside the process.
    Signal(Input),
    /// The result of a hook or a clean-up.
    Done(Input),
    Git(Effect),
    Wake {
        process: Id,
        wait: Id,
        wake: Wake,
    },
    Request {
        machine: Id,
        job: Id,
        request: Request,
    },
    Reply {
        machine: Id,
        number: Option<u64>,
        reply: Reply,
    },
    /// A task's own `timeout` passes.
    Timeout {
        job: Id,
        machine: Option<Id>,
    },
    Poll(Id),
    Tick(Id),
    CancelTimeout(Id),
}

impl<'a> EventLoop<'a> {
    pub(crate) fn new(world: &'a mut World, coordinator: Coordinator, has_queue: bool) -> Self {
        let (inputs, events, disk, calls, jobs, processes, machines) = Default::default();
        Self {
            world,
            coordinator,
            has_queue,
            inputs,
            events,
            disk,
            calls,
            jobs,
            processes,
            machines,
            is_cancelled: false,
            last_id: 0,
        }
    }

    pub(crate) fn run(mut self) -> Result<Exit, Crash> {
        loop {
            self.world.coverage.steps += 1;
            let effects = self.coordinator.step(self.world.now, std::mem::take(&mut self.inputs));
            invariants::after_step(self.world, self.coordinator.state());
            for effect in effects {
                if let Effect::Exit = effect {
                    let state = self.coordinator.state();
                    self.world.coverage.reach_if(self.disk.is_behind(), Rare::ExitUnstored);
                    invariants::on_exit(self.world, state, self.disk.is_behind());
                    return Ok(state.info.ending.as_ref().unwrap().exit);
                }
                self.perform(effect)?;
            }
            self.maybe_signal();
            self.wait()?;
        }
    }

    /// Lets time pass until there is an input, or until the coordinator wants to be woken.
    fn wait(&mut self) -> Result<(), Crash> {
        ensure!(self.last_id < ENDLESS, Invariant::Ends, "it goes on and on");
        if !self.inputs.is_empty() {
            return Ok(());
        }
        let wakeup = self.coordinator.next_wakeup();
        while self.inputs.is_empty() {
            let next = self.events.first_key_value().map(|((time, _), _)| *time);
            let time = next.into_iter().chain(wakeup).min();
            ensure!(time.is_some() && self.last_id < ENDLESS, Invariant::Ends, "it waits for ever");
            self.world.now = self.world.now.max(time.unwrap());
            while let Some(due) =
                self.events.first_entry().filter(|it| it.key().0 <= self.world.now)
            {
                let event = due.remove();
                self.handle(event)?;
            }
            if time == wakeup {
                break;
            }
        }
        Ok(())
    }

    fn perform(&mut self, effect: Effect) -> Result<(), Crash> {
        match effect {
            Effect::Write(batch) => return self.write(batch),
            Effect::Answer(call, answer) => self.answer(call, answer),
            Effect::Execute(job) => self.execute(*job),
            Effect::UpdateMemory { caller, model, .. } => self.update_memory(caller, model),
            Effect::Cancel(item) => self.cancel(Some(&item)),
            Effect::CancelAll => {
                self.is_cancelled = true;
                self.cancel(None);
            }
            Effect::AbortAll => {
                self.world.coverage.reach_if(!self.jobs.is_empty(), Rare::GraceOver);
                self.events.retain(|_, event| matches!(event, Event::Signal(_)));
                (self.jobs, self.processes, self.machines) = Default::default();
            }
            Effect::RunHooks(hook) => {
                let blocks = matches!(hook, RunHook::Start { .. })
                    && self.world.choices.fault(Topic::Signal, 100);
                self.soon(Event::Done(Input::HooksRan(blocks.then(|| "no".into()))));
            }
            Effect::CleanUp { .. } => self.soon(Event::Done(Input::CleanedUp)),
            git => {
                let delay = self.world.choices.delay_or_stall(Topic::Git, 30);
                self.schedule(delay, Event::Git(git));
            }
        }
        Ok(())
    }

    fn handle(&mut self, event: Event) -> Result<(), Crash> {
        if let Some(frozen) = self.frozen_for(&event) {
            self.schedule(frozen, event);
            return Ok(());
        }
        match event {
            Event::Signal(input) => {
                self.world.trace(format_args!("{input:?}"));
                self.inputs.push(input);
            }
            Event::Done(input) => self.inputs.push(input),
            Event::Git(effect) => return self.run_git(effect),
            Event::Wake { process, wait, wake } => self.wake(process, wait, wake),
            Event::Request { machine, job, request } => self.on_request(machine, job, request),
            Event::Reply { machine, number, reply } => self.on_reply(machine, number, reply),
            Event::Timeout { job, machine } => {
                self.stop_processes(
                    job,
                    machine,
                    &Failure::new(FailureKind::Timeout, "it timed out"),
                );
            }
            Event::Poll(machine) => self.poll(machine),
            Event::Tick(job) => self.tick(job),
            Event::CancelTimeout(job) => self.on_cancel_timeout(job),
        }
        Ok(())
    }

    fn maybe_signal(&mut self) {
        use StopSignal::{Hangup, Interrupt, Terminate};
        const TOPIC: Topic = Topic::Signal;
        let choices = &mut self.world.choices;
        if !choices.fault(TOPIC, if self.is_cancelled { 30 } else { 200 }) {
            return;
        }
        let item = choices.any(TOPIC, self.coordinator.state().items.values());
        let input = match choices.below(TOPIC, 6) {
            0 | 1 => Input::Signal(choices.pick(TOPIC, &[Interrupt, Terminate, Hangup])),
            2 => Input::CancelRequest(item.map(|it| it.id.clone())),
            3 => Input::CancelRequest(item.map(|it| it.task.clone())),
            4 => Input::CancelRequest(None),
            _ => Input::Fault(Failure::new(FailureKind::Storage, "the run's folder is gone")),
        };
        self.soon(Event::Signal(input));
    }

    fn maybe_crash(&mut self, one_in: u32, state: Rare) -> Result<(), Crash> {
        let crashes = self.world.choices.fault(Topic::Crash, one_in);
        self.world.coverage.reach_if(crashes, state);
        if crashes { Err(Crash) } else { Ok(()) }
    }

    fn soon(&mut self, event: Event) {
        let delay = self.world.choices.delay();
        self.schedule(delay, event);
    }

    fn schedule(&mut self, delay: Duration, event: Event) {
        let id = self.new_id();
        self.events.insert((self.world.now + delay, id), event);
    }

    fn new_id(&mut self) -> Id {
        self.last_id += 1;
        self.last_id
    }
}
