//! A model of a running task. It reserves, sends, settles and records in the order of a real one.
//!
//! [`Task`] does that part. What to do next is up to `item` or `merge`, from the transcript alone.

mod item;
mod merge;
mod transcript;

use std::rc::Rc;
use std::time::Duration;

use orch_agents::failure::{Failure, FailureKind};
use orch_agents::model::Model;
use orch_agents::usage::{Charge, CostBound};
use orch_core::effect::{Answer, Message};
use orch_protocol::assignment::{Assignment, Work};
use orch_protocol::link::{Delegate, Grant, ProviderHealth, Record, RequestId, Route, Settlement};
use orch_protocol::outcome::{Conclusion, Outcome};

pub(crate) use self::transcript::{Progress, Step};
use crate::choices::Topic;
use crate::coverage::Rare;
use crate::invariants;
use crate::provider::{self, Exchange, Fault};
use crate::world::World;

const MAX_FAULTS: u32 = 5;

pub(crate) struct Task {
    /// `None` for the update of the memory.
    assignment: Option<Rc<Assignment>>,
    /// If set, it makes one request to this model and records no entry. An engine does that beside
    /// its conversation.
    errand: Option<Model>,
    progress: Progress,
    state: State,
    /// Why it is ending.
    failure: Option<Failure>,
    faults: u32,
}

enum State {
    Idle,
    Reserving(Model, Vec<Route>),
    Sending(RequestId, Exchange),
    /// With the request that has failed, if one has.
    Recording(Vec<Step>, Option<(RequestId, Fault)>),
    Delegating,
    /// A command or a check runs.
    Working(Outcome),
    Saving(Outcome),
}

/// What a task waits for.
pub(crate) enum Action {
    Call(Message),
    Sleep(Duration),
    End(Outcome),
}

pub(crate) enum Wake {
    Elapsed,
    Answered(Answer),
    Cancelled,
}

/// What the transcript calls for.
enum Next {
    Ask(Model),
    Record(Vec<Step>),
    Delegate(Delegate),
    Finish(Outcome),
}

impl Task {
    pub(crate) fn new(assignment: Rc<Assignment>, progress: Progress) -> Self {
        let (assignment, state) = (Some(assignment), State::Idle);
        Self { assignment, errand: None, progress, state, failure: None, faults: 0 }
    }

    pub(crate) fn errand(assignment: Option<Rc<Assignment>>, model: Model) -> Self {
        let (errand, progress, state) = (Some(model), Progress::default(), State::Idle);
        Self { assignment, errand, progress, state, failure: None, faults: 0 }
    }

    /// Returns whether that ends its wait. It always waits for a record to be stored.
    pub(crate) fn stop(&mut self, cause: &Failure) -> bool {
        self.failure.get_or_insert_with(|| cause.clone());
        !matches!(self.state, State::Recording(..) | State::Saving(_))
    }

    pub(crate) fn wake(&mut self, world: &mut World, wake: Wake) -> Action {
        match (std::mem::replace(&mut self.state, State::Idle), wake) {
            (state, Wake::Answered(Answer::Refusal(cause))) => {
                if let (State::Reserving(_, routes), Some(assignment)) = (state, &self.assignment) {
                    invariants::on_refusal(world, assignment, &routes, cause.kind);
                }
                self.failure.get_or_insert(cause);
            }
            (State::Reserving(model, routes), Wake::Answered(Answer::Grant(grant))) => {
                world.coverage.reach_if(grant.route > 0, Rare::FallenBack);
                let model = model.with_fallbacks().nth(grant.route).unwrap();
                return self.send(world, model, &routes[grant.route].bound, grant);
            }
            (State::Sending(request, _), Wake::Cancelled) => {
                let (charge, health) = (Charge::unknown(), ProviderHealth::Abandoned);
                return self.record(Some(Settlement { request, charge, health }), Vec::new(), None);
            }
            (State::Sending(request, Exchange { fault, charge, health, .. }), _) => {
                let has_reply = matches!(fault, None | Some(Fault::NoUsage));
                let reply = has_reply.then(|| self.reply(world)).flatten();
                let failed = fault.filter(|_| !has_reply).map(|fault| (request, fault));
                let settlement = Some(Settlement { request, charge, health });
                return self.record(settlement, Vec::from_iter(reply), failed);
            }
            (State::Recording(steps, failed), Wake::Answered(Answer::Receipt(receipt))) => {
                steps.iter().for_each(|step| self.progress.apply(step));
                if let Some(assignment) = self.assignment.as_ref().filter(|_| !steps.is_empty()) {
                    invariants::on_receipt(world, assignment, self.progress.replies);
                }
                if let Some((request, fault)) = failed {
                    world.bill.outages.extend((fault == Fault::BadGateway).then_some(request));
                    return self.back_off(world, fault, receipt.provider_is_down);
                }
                self.faults = 0;
                if self.errand.is_some() {
                    return Action::End(Outcome::default());
                }
            }
            (State::Delegating, Wake::Answered(Answer::Children(reports))) => {
                let known = || self.progress.children.clone();
                let ids = reports
                    .map_or_else(|_| known(), |all| all.into_iter().map(|it| it.id).collect());
                return self.record(None, vec![Step::Returned(ids)], None);
            }
            (State::Working(outcome), Wake::Elapsed) | (State::Saving(outcome), _) => {
                return Action::End(outcome);
            }
            (_, Wake::Answered(answer)) => panic!("nobody asked for {answer:?}"),
            (_, Wake::Elapsed | Wake::Cancelled) => {}
        }
        self.proceed(world)
    }

    fn proceed(&mut self, world: &mut World) -> Action {
        if self.failure.is_none() && world.choices.fault(Topic::Machine, 120) {
            use FailureKind::{Setup, Storage, Workspace};
            let kind = world.choices.pick(Topic::Machine, &[Workspace, Setup, Storage]);
            self.failure = Some(Failure::new(kind, format!("{kind:?}")));
        }
        if let Some(failure) = self.failure.clone() {
            self.state =
                State::Saving(match self.assignment.as_ref().filter(|_| self.errand.is_none()) {
                    Some(assignment) => stopped(world, assignment, &self.progress, failure),
                    None => Outcome::default(),
                });
            return Action::Sleep(world.choices.delay_or_stall(Topic::Signal, 10));
        }
        match self.next(world) {
            Next::Ask(model) => {
                let reserve = provider::reserve(&mut world.choices, &model);
                self.state = State::Reserving(model, reserve.routes.clone());
                Action::Call(Message::Reserve(reserve))
            }
            Next::Record(steps) => self.record(None, steps, None),
            Next::Delegate(delegate) => {
                self.state = State::Delegating;
                Action::Call(Message::Delegate(delegate))
            }
            Next::Finish(outcome) => {
                self.state = State::Working(outcome);
                Action::Sleep(world.choices.delay())
            }
        }
    }

    fn next(&self, world: &mut World) -> Next {
        let (None, Some(assignment)) = (&self.errand, &self.assignment) else {
            return Next::Ask(self.errand.clone().unwrap());
        };
        match &assignment.work {
            Work::Session(spec) => item::next(world, assignment, spec, &self.progress),
            Work::Command(_) => item::next_of_command(world, assignment, &self.progress),
            Work::Merge(spec) => merge::next(world, assignment, spec, &self.progress),
            Work::Baseline => {
                let summary = world.choices.fault(Topic::Agent, 10).then(|| "it failed".into());
                let conclusion = Conclusion { summary, ..Conclusion::default() };
                Next::Finish(Outcome { conclusion, ..Outcome::default() })
            }
        }
    }

    fn reply(&self, world: &mut World) -> Option<Step> {
        let assignment = self.assignment.as_ref().filter(|_| self.errand.is_none())?;
        let (edit, tools) = match &assignment.work {
            Work::Session(spec) => item::reply(world, spec, &self.progress),
            Work::Merge(spec) => (None, merge::reply(world, spec, &self.progress)),
            Work::Command(_) | Work::Baseline => unreachable!("it asks no model"),
        };
        Some(Step::Reply {
            after: self.progress.replies,
            told: self.progress.told.clone(),
            edit,
            tools,
        })
    }

    fn send(
        &mut self,
        world: &mut World,
        model: &Model,
        bound: &CostBound,
        grant: Grant,
    ) -> Action {
        world.coverage.reach_if(grant.output_limit < bound.output_limit, Rare::LimitLowered);
        let exchange = world.provider.send(&mut world.choices, world.now, model, bound, grant);
        invariants::on_send(world, self.assignment.as_deref(), bound, grant, &exchange);
        self.state = State::Sending(grant.request, exchange);
        Action::Sleep(world.choices.delay_or_stall(Topic::Provider, 30))
    }

    fn record(
        &mut self,
        settlement: Option<Settlement>,
        steps: Vec<Step>,
        failed: Option<(RequestId, Fault)>,
    ) -> Action {
        let entries = steps.iter().map(Step::entry).collect();
        self.state = State::Recording(steps, failed);
        Action::Call(Message::Record(Record { settlement, entries, ..Record::default() }))
    }

    fn back_off(&mut self, world: &mut World, fault: Fault, is_down: bool) -> Action {
        self.faults += u32::from(fault == Fault::Cut || fault != Fault::RateLimited && !is_down);
        let kind = fault.failure().or((self.faults >= MAX_FAULTS).then_some(FailureKind::Provider));
        self.failure =
            self.failure.take().or(kind.map(|it| Failure::new(it, format!("{fault:?}"))));
        match self.failure {
            Some(_) => self.proceed(world),
            None => Action::Sleep(Duration::from_millis(250)),
        }
    }
}

/// The outcome of a task that `failure` has stopped. Its files so far are committed.
pub(crate) fn stopped(
    world: &mut World,
    assignment: &Assignment,
    progress: &Progress,
    failure: Failure,
) -> Outcome {
    match &assignment.work {
        Work::Session(_) | Work::Command(_) => item::stopped(world, assignment, progress, failure),
        Work::Merge(spec) => merge::stopped(world, assignment, spec, progress, failure),
        Work::Baseline => Outcome { conclusion: Conclusion::from(failure), ..Outcome::default() },
    }
}

/// The number of an assignment's `verify`.
fn check_of(assignment: &Assignment) -> Option<u32> {
    assignment.checks.verify.first()?.trim().rsplit(' ').next()?.parse().ok()
}
