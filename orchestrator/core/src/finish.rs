//! Finishes an item: stores its outcome, moves its branch, then tells the scheduler.

use std::collections::HashSet;

use orch_agents::failure::{Failure, FailureKind};
use orch_protocol::outcome::Outcome;
use orch_workflows::Kind;

use crate::branches::{Branches, merge_output};
use crate::children::Children;
use crate::jobs::Running;
use crate::run::Run;
use crate::scheduler::{Event, ItemKey};
use crate::scope;
use crate::status::Status;

#[derive(Default)]
pub(crate) struct Finisher {
    pub(crate) branches: Branches,
    /// The items whose result is an earlier invocation's.
    replayed: HashSet<ItemKey>,
}

impl Finisher {
    pub(crate) fn on_outcome(
        &mut self,
        run: &mut Run,
        children: &mut Children,
        id: &str,
        mut outcome: Outcome,
    ) {
        let Some(&Running { key, caller, since, .. }) = run.jobs.get(id) else { return };
        run.requests.disconnect(&mut run.journal, run.now, caller);
        if let Some(output) = &mut outcome.conclusion.output {
            scope::copy_confirmed(run, key, output);
        }
        let (elapsed, is_merge) = (run.now - since, is_merge(run, key));
        run.journal.update_session(id, |session| {
            session.duration_ms += u64::try_from(elapsed.as_millis()).unwrap_or(0);
            // A session that failed before restoring its files keeps the change it saved earlier.
            if outcome.conclusion.failure.is_some() && outcome.change.is_none() {
                outcome.change = session.outcome.take().and_then(|earlier| earlier.change);
            }
            if is_merge {
                session.merged = Some(merge_output(&outcome.conclusion, session.merged.take()));
            }
            (session.is_open, session.outcome) = (false, Some(outcome));
        });
        if is_merge {
            self.branches.land(run, key);
        } else if !self.branches.move_item(run, id) {
            self.end_job(run, children, id);
        }
    }

    /// Ends an item with the result of an earlier invocation.
    pub(crate) fn replay(&mut self, run: &mut Run, key: ItemKey, failure: Option<Failure>) {
        self.replayed.insert(key);
        match is_merge(run, key) {
            true => self.branches.land(run, key),
            false => run.notify(Event::Replayed(key, failure)),
        }
    }

    /// Ends a merge whose branches are all in place.
    pub(crate) fn end_merge(&mut self, run: &mut Run, children: &mut Children, key: ItemKey) {
        let id = run.item(key).id.clone();
        if self.replayed.contains(&key) {
            let failure = run.state().sessions[&id].failure().cloned();
            run.notify(Event::Replayed(key, self.branches.take_displacement(key).or(failure)));
        } else {
            self.end_job(run, children, &id);
        }
    }

    /// Ends an item that has run, and whose branch is in place.
    pub(crate) fn end_job(&mut self, run: &mut Run, children: &mut Children, id: &str) {
        let Some(Running { key, cause, .. }) = run.jobs.remove(id) else { return };
        let session = &run.state().sessions[id];
        let is_cached = session.outcome.as_ref().is_some_and(|it| it.conclusion.is_cached);
        let failure = session.failure().cloned();
        let status = Status::after(failure.as_ref());
        if let Some(
            fault @ Failure { kind: FailureKind::Storage | FailureKind::ProviderRefused, .. },
        ) = &failure
        {
            run.stop(fault.clone());
        }
        let item = &run.state().items[id];
        if item.parent.is_some() {
            let ended = item.ended(cause.filter(|_| status == Status::Cancelled).or(failure));
            return children.child_ended(run, key, ended);
        }
        match status {
            Status::Succeeded | Status::Failed if !is_cached => run.requests.admission.finish(key),
            _ => run.requests.admission.abandon(key),
        }
        run.notify(Event::Ended(key, failure.or(self.branches.take_displacement(key))));
    }

    /// Records the ending that the scheduler has given an item. Returns whether it was replayed.
    pub(crate) fn conclude(
        &mut self,
        run: &mut Run,
        key: ItemKey,
        failure: Option<Failure>,
    ) -> bool {
        run.requests.budget.close(key);
        let item = run.item(key).ended(failure);
        if let Some(session) = run.journal.state().session_of(&item) {
            run.lineage.add(key, session);
        }
        let is_replayed = self.replayed.remove(&key);
        run.journal.end_item(item, is_replayed);
        is_replayed
    }
}

fn is_merge(run: &Run, key: ItemKey) -> bool {
    matches!(run.task(key.task).kind, Kind::Merge { .. })
}
