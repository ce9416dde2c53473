//! The entry point of the core: routes each input, then starts whatever has become possible.

use std::time::Instant;

use orch_agents::failure::{Failure, FailureKind};
use orch_agents::usage::Charge;
use orch_protocol::link::Caller;

use crate::admit::{self, Queue};
use crate::baseline::Baselines;
use crate::breaker::Breakers;
use crate::children::Children;
use crate::effect::{BranchReason, BranchUpdate, Effect, Input, Message, Reader, RunHook, Written};
use crate::ending;
use crate::event::RunEvent;
use crate::expand::{self, Expansions};
use crate::finish::Finisher;
use crate::resolve::{Resolution, Resolver};
use crate::run::{Invocation, Mode, Run};
use crate::scheduler::{Command, Event, ItemKey, Scope};
use crate::state::RunState;
use crate::status::{Exit, StopSignal};

pub struct Coordinator {
    run: Run,
    phase: Phase,
    expansions: Expansions,
    resolver: Resolver,
    queue: Queue,
    children: Children,
    finisher: Finisher,
    baselines: Baselines,
    breakers: Breakers,
    /// Items that `orch cancel` named before a resume had listed them again.
    early_cancels: Vec<String>,
    /// When the run's `timeout` expires.
    deadline: Option<Instant>,
    /// When a throttled request can next be granted.
    retry_at: Option<Instant>,
}

/// The phases of an invocation, in order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Phase {
    /// Branches are restored, and then the `run_start` hooks run.
    Starting,
    Running,
    UpdatingMemory(Caller),
    CleaningUp,
    StoringExit,
    EndHooks,
    Exited,
}

impl Coordinator {
    /// The first effects come from the first [`Self::step`], which needs no input.
    pub fn new(invocation: Invocation, state: RunState, now: Instant) -> Self {
        let mut run = Run::new(invocation, state, now);
        let (name, resumed) = (run.state().info.name.clone(), is_resume(&run));
        run.journal.update_info(|info| info.ending = None);
        run.journal.emit(RunEvent::RunStarted { name, resumed });
        run.plan.models().for_each(|model| run.requests.add_model(&mut run.journal, now, model));
        expand::list_tasks(&mut run);
        admit::set_budgets_aside(&mut run);
        let mut finisher = Finisher::default();
        finisher.branches.restore(&mut run);
        Self {
            deadline: run.plan.timeout().and_then(|timeout| now.checked_add(timeout)),
            run,
            phase: Phase::Starting,
            expansions: Expansions::default(),
            resolver: Resolver::default(),
            queue: Queue::default(),
            children: Children::default(),
            finisher,
            baselines: Baselines::default(),
            breakers: Breakers::default(),
            early_cancels: Vec::new(),
            retry_at: None,
        }
    }

    /// Takes the inputs since the last step, and returns the effects to carry out.
    #[must_use]
    pub fn step(&mut self, now: Instant, inputs: Vec<Input>) -> Vec<Effect> {
        // Most steps only confirm a write, which makes nothing new possible.
        let is_confirmation = matches!(inputs[..], [Input::Written(Written::Stored)]);
        let is_quiet = is_confirmation && self.phase == Phase::Running;
        if !is_quiet {
            self.run.now = now;
        }
        let mut effects = Vec::new();
        inputs.into_iter().for_each(|input| self.receive(input, &mut effects));
        if !is_quiet {
            self.advance();
        }
        effects.extend(self.run.journal.flush());
        effects
    }

    /// When to call [`Self::step`] again, if nothing happens before.
    pub fn next_wakeup(&self) -> Option<Instant> {
        let Run { now, shutdown, .. } = &self.run;
        let times =
            [self.deadline, self.retry_at, shutdown.deadline(), self.children.next_wakeup(*now)];
        times.into_iter().flatten().filter(|time| time > now).min()
    }

    pub fn state(&self) -> &RunState {
        self.run.state()
    }

    fn receive(&mut self, input: Input, released: &mut Vec<Effect>) {
        let Self { run, children, finisher, .. } = self;
        let Run { journal, requests, now, .. } = run;
        match input {
            Input::Written(written) => {
                for effect in requests.release(journal, *now, &written) {
                    match &written {
                        Written::Failed(cause) => self.release_unstored(effect, cause, released),
                        Written::Stored | Written::StoredInReserve(_) => released.push(effect),
                    }
                }
            }
            Input::Call(call, caller, Message::Reserve(it)) => requests.enqueue(call, caller, it),
            Input::Call(call, caller, Message::Record(it)) => {
                requests.record(journal, *now, (call, caller), it);
            }
            Input::Call(call, caller, Message::Delegate(it)) => {
                children.on_call(run, call, caller, it);
            }
            Input::Withdrawn(call) => {
                requests.withdraw(call);
                children.withdraw(call);
            }
            Input::Unsent(request) => requests.abandon(journal, *now, request, Charge::Free),
            Input::Warning(message) => journal.warn(message),
            Input::HooksRan(blocked) => self.on_hooks_ran(blocked),
            Input::MemoryUpdated => {
                if let Phase::UpdatingMemory(caller) = self.phase {
                    requests.disconnect(journal, *now, caller);
                    self.clean_up();
                }
            }
            Input::CleanedUp => self.store_exit(),
            // The tasks have ended, so a signal only cancels the memory update and the hooks.
            Input::Signal(_) if !matches!(self.phase, Phase::Starting | Phase::Running) => {
                journal.schedule(Effect::CancelAll);
            }
            _ if !matches!(self.phase, Phase::Starting | Phase::Running) => {}

            Input::Signal(signal) => self.on_signal(signal),
            Input::CancelRequest(target) => self.on_cancel_request(target),
            Input::Fault(cause) => run.stop(cause),
            Input::Finished(id, outcome) if self.baselines.has(&id) => {
                self.baselines.on_finished(run, &id, outcome.conclusion)
            }
            Input::Finished(id, outcome) => {
                if let Some(outcome) = children.hold(run, &id, *outcome) {
                    finisher.on_outcome(run, children, &id, outcome);
                }
            }
            Input::Diffs(Reader::Task(task), diffs) => self.expansions.on_diffs(run, task, diffs),
            Input::Files(task, found) => self.expansions.on_files(run, task, found),
            Input::Diffs(Reader::Item(key), diffs) => {
                self.resolver.reading_diffs -= 1;
                self.resolve(key, |resolver, run| resolver.on_diffs(run, key, diffs));
            }
            Input::Groups(key, names) => {
                self.resolve(key, |resolver, run| resolver.on_groups(run, key, names));
            }
            Input::Combined(key, commit) => {
                self.resolve(key, |resolver, run| resolver.on_combined(run, key, commit));
            }
            Input::Landed(key, landed) => finisher.branches.on_landed(run, key, landed),
            Input::BranchesUpdated { reason, moved, delete_errors } => {
                finisher.branches.on_updated(run, moved, &delete_errors);
                match reason {
                    BranchReason::Item(id) => finisher.end_job(run, children, &id),
                    BranchReason::Merge(key) => finisher.end_merge(run, children, key),
                    BranchReason::Startup => {
                        let hook = RunHook::Start { is_resume: is_resume(run) };
                        run.journal.schedule(Effect::RunHooks(hook));
                    }
                }
            }
        }
    }

    /// A resume will not know what led to `effect`. So nothing is deleted, and no merge takes the
    /// name of its branch. An item's work still goes on its own branch.
    fn release_unstored(&mut self, effect: Effect, cause: &Failure, released: &mut Vec<Effect>) {
        match effect {
            Effect::Land { merge, .. } => {
                self.receive(Input::Landed(merge, Err(cause.message.clone())), released);
            }
            Effect::CleanUp { .. } => self.receive(Input::CleanedUp, released),
            Effect::UpdateBranches(update) => {
                released
                    .push(Effect::UpdateBranches(BranchUpdate { deletions: Vec::new(), ..update }));
            }
            effect => released.push(effect),
        }
    }

    fn advance(&mut self) {
        let is_overdue = self.run.shutdown.is_overdue(self.run.now);
        match self.phase {
            Phase::Starting if is_overdue => self.close(),
            Phase::Starting => self.check_timeout(),
            Phase::Running => {
                self.check_timeout();
                while self.schedule() {}
                self.baselines.cancel_needless(&mut self.run);
                let is_idle = self.finisher.branches.is_idle() && self.baselines.is_idle();
                if is_overdue || self.run.scheduler.is_done() && is_idle {
                    self.close();
                }
            }
            Phase::UpdatingMemory(_) => {
                let Run { journal, requests, now, .. } = &mut self.run;
                self.retry_at = requests.serve(journal, *now).backlog.eases_at;
            }
            Phase::StoringExit if self.run.journal.is_written() => self.run_end_hooks(),
            Phase::CleaningUp | Phase::StoringExit | Phase::EndHooks | Phase::Exited => {}
        }
    }

    /// One scheduling pass. Returns whether another pass could make progress.
    fn schedule(&mut self) -> bool {
        if let Some(cause) = self.run.requests.halt().cloned() {
            self.run.stop(cause);
        }
        while let Some(command) = self.run.commands.pop_front() {
            self.run_command(command);
        }
        for target in std::mem::take(&mut self.early_cancels) {
            self.on_cancel_request(Some(target));
        }
        let Self { run, children, breakers, .. } = self;
        // Leads and their children come before new items.
        let leads = children.advance(run);
        let has_lead_ended = !leads.is_empty();
        for (id, outcome) in leads {
            self.finisher.on_outcome(run, children, &id, outcome);
        }
        run.jobs.cancel_drained(&mut run.journal, &run.requests);
        let congestion = run.requests.serve(&mut run.journal, run.now);
        self.retry_at = congestion.backlog.eases_at;
        breakers.trip(run);
        // Such an item continues work that is paid for, so a new one must not take its place.
        if self.resolver.reading_diffs == 0 {
            self.queue.start_items(
                run,
                children,
                &mut self.baselines,
                breakers,
                congestion.is_short_of_money,
            );
        }
        has_lead_ended || !run.commands.is_empty()
    }

    fn run_command(&mut self, command: Command) {
        let run = &mut self.run;
        match command {
            Command::Expand(task) => self.expansions.begin(run, task),
            Command::Resolve(key) => self.resolve(key, |resolver, run| resolver.begin(run, key)),
            Command::Interrupt(key, cause) => {
                run.interrupt(&run.item(key).id.clone(), &cause);
                self.children.stop_lead(run, key, &cause);
            }
            Command::Conclude(key, failure) => {
                self.queue.remove(key);
                let is_replayed = self.finisher.conclude(run, key, failure);
                self.breakers.observe(run, run.item(key), is_replayed);
            }
            Command::ConcludeTask(task, failure) => expand::abandon_task(run, task, &failure),
        }
    }

    /// Runs the next step in resolving an item, unless the item has been stopped meanwhile.
    fn resolve(
        &mut self,
        key: ItemKey,
        step: impl FnOnce(&mut Resolver, &mut Run) -> Result<Resolution, Failure>,
    ) {
        let run = &mut self.run;
        match run.scheduler.is_resolving(key).then(|| step(&mut self.resolver, run)) {
            None | Some(Ok(Resolution::Pending)) => {}
            Some(Ok(Resolution::Work(queued))) => self.queue.push(run, key, queued),
            Some(Ok(Resolution::Replay(failure))) => self.finisher.replay(run, key, failure),
            Some(Err(failure)) => run.notify(Event::Ended(key, Some(failure))),
        }
    }

    fn check_timeout(&mut self) {
        let run = &mut self.run;
        if self.deadline.take_if(|deadline| *deadline <= run.now).is_some() {
            let timeout = run.plan.timeout().unwrap_or_default();
            let message = format!("the run timed out after {timeout:?}");
            run.stop(Failure::new(FailureKind::RunTimeout, message));
            run.jobs.cancel_all(&mut run.journal);
        }
    }

    /// A second signal ends the wait for tasks to save their work.
    fn on_signal(&mut self, signal: StopSignal) {
        // A closing terminal may send SIGHUP twice, which must not cut the grace period short.
        if signal == StopSignal::Hangup || !self.run.shutdown.hurry(self.run.now) {
            self.cancel(&format!("cancelled by {}", signal.name()), signal.exit());
        }
    }

    fn on_cancel_request(&mut self, target: Option<String>) {
        const MESSAGE: &str = "cancelled by `orch cancel`";
        let Some(target) = target else { return self.cancel(MESSAGE, Exit::Interrupted) };
        let run = &mut self.run;
        let task = run.plan.find(&target).map(|task| Scope::Task(task.index()));
        match task.or_else(|| run.key_of(&target).map(Scope::Item)) {
            Some(scope) => {
                run.notify(Event::Stop(scope, Failure::new(FailureKind::Cancelled, MESSAGE)));
            }
            None if run.state().items.get(&target).is_some_and(|item| item.parent.is_some()) => {
                let cause = Failure::new(FailureKind::Dismissed, MESSAGE);
                self.children.stop_child(run, &target, &cause);
            }
            None if run.state().items.contains_key(&target) => self.early_cancels.push(target),
            None => {
                run.journal
                    .warn(format!("`orch cancel` named `{target}`, which is not in this run"));
            }
        }
    }

    fn cancel(&mut self, message: &str, exit: Exit) {
        let run = &mut self.run;
        run.stop(Failure::new(FailureKind::Cancelled, message));
        run.shutdown.cancel(exit, run.now);
        run.jobs.cancel_all(&mut run.journal);
    }

    fn on_hooks_ran(&mut self, blocked: Option<String>) {
        match self.phase {
            Phase::Starting => {
                if let Some(reason) = blocked {
                    let message = format!("a `run_start` hook blocked the run: {reason}");
                    self.run.stop(Failure::new(FailureKind::Hook, message));
                }
                self.phase = Phase::Running;
                self.run.notify(Event::Begin);
            }
            Phase::EndHooks => self.exit(),
            _ => {}
        }
    }

    fn close(&mut self) {
        ending::close_items(&mut self.run);
        if self.run.shutdown.cause().is_some() {
            return self.store_exit();
        }
        match ending::update_memory(&mut self.run) {
            Some(caller) => self.phase = Phase::UpdatingMemory(caller),
            None => self.clean_up(),
        }
    }

    fn clean_up(&mut self) {
        ending::clean_up(&mut self.run);
        self.phase = Phase::CleaningUp;
    }

    fn store_exit(&mut self) {
        ending::record_exit(&mut self.run);
        self.phase = Phase::StoringExit;
    }

    fn run_end_hooks(&mut self) {
        let run = &mut self.run;
        let unstored = run.requests.halt().filter(|cause| cause.kind == FailureKind::Storage);
        if let Some(cause) = unstored.filter(|_| run.shutdown.cause().is_none()).cloned() {
            // A run whose ending could not be stored must not exit 0.
            run.stop(cause);
            return self.store_exit();
        }
        if run.shutdown.is_overdue(run.now) {
            return self.exit();
        }
        run.journal.schedule(Effect::RunHooks(RunHook::End(run.state().status())));
        self.phase = Phase::EndHooks;
    }

    fn exit(&mut self) {
        self.run.journal.emit(RunEvent::RunEnded { status: self.state().status() });
        self.run.journal.schedule(Effect::Exit);
        self.phase = Phase::Exited;
    }
}

fn is_resume(run: &Run) -> bool {
    matches!(run.mode, Mode::Resume { .. })
}
