//! Starts queued items while the concurrency and the budget allow.

use std::collections::HashMap;

use orch_agents::failure::{Failure, FailureKind};
use orch_protocol::assignment::Work;
use orch_workflows::{Kind, Rendered};

use crate::assignment;
use crate::baseline::Baselines;
use crate::breaker::Breakers;
use crate::budget::Verdict;
use crate::children::Children;
use crate::event::RunEvent;
use crate::requests::Requests;
use crate::resolve::Queued;
use crate::run::{Run, template_failure};
use crate::scheduler::{Event, ItemKey};
use crate::state::{RunState, Session};
use crate::status::Status;
use orch_base::git::CommitId;
use orch_protocol::link::Phase;

/// The items that need to run and have not started.
#[derive(Default)]
pub(crate) struct Queue {
    items: HashMap<ItemKey, Box<Queued>>,
    /// The last item that was reported as waiting for budget.
    held_back: Option<ItemKey>,
}

impl Queue {
    pub(crate) fn push(&mut self, run: &mut Run, key: ItemKey, queued: Box<Queued>) {
        run.notify(Event::Queued { item: key, was_begun: queued.continues });
        self.items.insert(key, queued);
    }

    pub(crate) fn remove(&mut self, key: ItemKey) {
        self.items.remove(&key);
    }

    pub(crate) fn start_items(
        &mut self,
        run: &mut Run,
        children: &mut Children,
        baselines: &mut Baselines,
        breakers: &Breakers,
        is_short_of_money: bool,
    ) {
        while run.requests.halt().is_none() {
            let mut startable = run.scheduler.startable();
            startable.retain(|key| {
                !baselines.holds_back(run, key.task) && !breakers.holds_back(run, *key)
            });
            let judged = startable.iter().copied().find_map(|key| {
                let verdict = judge(run, key, self.items.get(&key)?, is_short_of_money);
                (verdict != Verdict::Wait).then_some((key, verdict))
            });
            let Some((key, verdict)) = judged else {
                return self.report_wait(run, startable.first().copied());
            };
            let started = match (verdict, self.items.remove(&key)) {
                (Verdict::Start, Some(queued)) => {
                    if queued.candidate.is_some() {
                        baselines.before_paying_for(run, key.task);
                    }
                    start(run, children, key, *queued)
                }
                _ => Err(Failure::new(
                    FailureKind::Budget,
                    "the run's budget was used up before its turn; resume with a larger one",
                )),
            };
            run.notify(match started {
                Ok(()) => Event::Started(key),
                Err(failure) => Event::Ended(key, Some(failure)),
            });
        }
    }

    fn report_wait(&mut self, run: &mut Run, next: Option<ItemKey>) {
        if let Some(key) = next.filter(|key| self.held_back.replace(*key) != Some(*key)) {
            let id = run.item(key).id.clone();
            run.journal.emit(RunEvent::TaskPhase { id, phase: Phase::WaitingForBudget });
        }
    }
}

/// Reserves the budget of each task that does not fan out, so that a fan-out cannot starve it.
pub(crate) fn set_budgets_aside(run: &mut Run) {
    let tasks = run.plan.tasks().iter();
    for task in tasks.filter(|task| task.fan_out.is_none() && task.calls_models()) {
        if let Some(cap) = task.fixed_budget().filter(|cap| !cap.is_open()) {
            run.requests.budget.set_aside(ItemKey { task: task.id.index(), index: 0 }, cap);
        }
    }
}

fn judge(run: &Run, key: ItemKey, queued: &Queued, is_short_of_money: bool) -> Verdict {
    let Requests { budget, admission, .. } = &run.requests;
    let verdict = match queued.candidate.filter(|_| !budget.is_assured(key)) {
        None => Verdict::Start,
        Some(_) if is_short_of_money => Verdict::Wait,
        Some(candidate) => admission.judge(key, &candidate, budget.unspent(key)),
    };
    match (verdict, &run.task(key.task).kind) {
        // A cached result would cost nothing.
        (Verdict::Refuse, Kind::Prompt { cache: true, .. }) => Verdict::Start,
        _ => verdict,
    }
}

fn start(
    run: &mut Run,
    children: &mut Children,
    key: ItemKey,
    queued: Queued,
) -> Result<(), Failure> {
    let rendered = run.task(key.task).render(&run.plan, &queued.scope).map_err(template_failure)?;
    let session = session_for(run, key, &queued, &rendered);
    let (cap, candidate, continues) = (rendered.budget, queued.candidate, queued.continues);
    let assignment = assignment::for_item(run, key, &session, queued, rendered)?;

    let spent = run.state().taken_with_children(&session.item).less(session.exempt);
    run.requests.budget.open(key, cap, spent);
    if let Some(candidate) = candidate.filter(|_| !run.requests.budget.is_assured(key)) {
        run.requests.admission.start(key, candidate);
    }
    if continues && matches!(assignment.work, Work::Command(_)) {
        let id = &session.item;
        run.journal
            .warn(format!("{id} was interrupted; it starts over if the sandbox confined it"));
    }
    let is_lead = matches!(&assignment.work, Work::Session(spec) if !spec.delegates.is_empty());
    let lead = is_lead.then(|| assignment.clone());
    let caller = run.launch(key, session, assignment, continues);
    if let Some(assignment) = lead {
        children.add_lead(run, key, caller, assignment);
    }
    Ok(())
}

fn session_for(run: &mut Run, key: ItemKey, queued: &Queued, rendered: &Rendered) -> Session {
    let id = run.item(key).id.clone();
    let (state, inputs) = (run.journal.state(), &queued.inputs);
    let model = rendered.model.as_ref().map(|model| model.id.clone());
    let session = match state.sessions.get(&id) {
        Some(latest) if queued.continues && queued.revision.is_some() => {
            Session { model, ..revised(state, latest, &inputs.start) }
        }
        Some(latest) if queued.continues => latest.clone(),
        latest => {
            // A retry has the same inputs, so earlier spending still counts against its budget.
            let retried = latest.filter(|_| state.items[&id].has_session);
            Session {
                number: latest.map_or(1, |latest| latest.number + 1),
                exempt: retried.map_or_else(|| state.taken_with_children(&id), |it| it.exempt),
                merged: latest.and_then(|latest| latest.merged.clone()),
                ..Session::first(&id, inputs.start.clone(), model, &mut run.rng)
            }
        }
    };
    Session {
        fingerprint: inputs.fingerprint.clone(),
        stable_fingerprint: inputs.stable_fingerprint.clone(),
        basis: inputs.basis.clone(),
        verify: rendered.verify.clone(),
        revision: queued.revision.clone().or(session.revision),
        note: queued.note.clone(),
        ..session
    }
}

/// `latest` as it goes on from `start`. If it had come to an end, it has its own budget anew.
fn revised(state: &RunState, latest: &Session, start: &CommitId) -> Session {
    let mut session = Session { start: start.clone(), ..latest.clone() };
    if let Some(status @ (Status::Succeeded | Status::Failed)) = latest.status() {
        session.exempt = state.taken_with_children(&latest.item);
        session.has_failed_before =
            status == Status::Failed && (latest.start != *start || latest.has_failed_before);
    }
    if latest.merged.is_none() {
        session.origin = session.origin.or_else(|| latest.commit().cloned());
        session.branch = session.branch.filter(|_| !state.is_merged(latest));
        // The revision has the commit, which may be for another start.
        if let Some(outcome) = &mut session.outcome {
            (outcome.change, outcome.conclusion.has_landed) = (None, false);
        }
    }
    session
}
