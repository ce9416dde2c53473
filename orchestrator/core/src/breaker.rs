//! Circuit breakers, which stop paying for items once they all fail for one reason.
//!
//! A breaker first only holds back new items. It trips once the running items have ended too,
//! unless one of them succeeded or failed differently.

use std::collections::BTreeMap;

use orch_agents::failure::{Failure, FailureKind};
use orch_base::text::clip;

use crate::causes::signature;
use crate::run::Run;
use crate::scheduler::{Event, ItemKey, Scope};
use crate::state::Item;
use crate::status::Status;

/// After this many equal failures, a task starts only enough items to reach `TRIP_AFTER`.
const SUSPECT_AFTER: usize = 2;
const TRIP_AFTER: usize = 5;
/// How many items in a row a provider may answer with 403.
const REFUSED_ITEMS: usize = 3;

/// By task.
#[derive(Default)]
pub(crate) struct Breakers(BTreeMap<usize, Record>);

enum Record {
    /// Every paid item so far has failed like the first.
    Failing { first: Failure, signature: String, count: usize },
    /// An item has succeeded or failed otherwise, or the breaker has tripped.
    Off,
}

impl Breakers {
    /// Counts an item that has ended.
    pub(crate) fn observe(&mut self, run: &Run, item: &Item, is_replayed: bool) {
        let (task, state) = (item.position.0, run.state());
        // An explicit `max_failures` replaces the breaker, and one success turns it off.
        let has_own_limit = run.task(task).max_failures.or(run.plan.max_failures()).is_some();
        if has_own_limit || item.status == Status::Succeeded {
            self.0.insert(task, Record::Off);
            return;
        }
        let spent = state.session_of(item).map(|session| state.taken_by_session(&session.id));
        let is_paid = !is_replayed && spent.is_some_and(|spent| spent.tokens > 0);
        let Some(failure) =
            item.error.as_ref().filter(|_| is_paid && item.status == Status::Failed)
        else {
            return;
        };
        let own = signature(item, failure.kind, &failure.message);
        let first = || Record::Failing { first: failure.clone(), signature: own.clone(), count: 0 };
        match self.0.entry(task).or_insert_with(first) {
            Record::Failing { signature, count, .. } if *signature == own => *count += 1,
            record => *record = Record::Off,
        }
    }

    pub(crate) fn holds_back(&self, run: &Run, key: ItemKey) -> bool {
        let running = run.scheduler.running_in(key.task);
        let is_suspect = matches!(self.0.get(&key.task), Some(Record::Failing { count, .. })
            if *count >= SUSPECT_AFTER && count + running >= TRIP_AFTER);
        is_suspect || run.requests.repeated_refusal(REFUSED_ITEMS).is_some()
    }

    /// Stops the held-back items, once no running item could still reset the breaker.
    pub(crate) fn trip(&mut self, run: &mut Run) {
        let refusal = run.requests.repeated_refusal(REFUSED_ITEMS);
        if let Some(cause) = refusal.filter(|_| run.jobs.is_empty()) {
            let message = format!(
                "{REFUSED_ITEMS} items in a row were refused: {cause}. \
                 `orch retry` then tries them again"
            );
            if !run.scheduler.startable().is_empty() {
                run.stop(Failure::new(FailureKind::ProviderRefused, message));
            }
        }
        for (&task, record) in &mut self.0 {
            let Record::Failing { first, count, .. } = record else { continue };
            if *count >= TRIP_AFTER && run.scheduler.running_in(task) == 0 {
                let message = format!(
                    "the first {count} items of `{}` all failed in the same way ({}), so no more \
                     were paid for; correct the workflow and run `orch retry`, or try more of them \
                     with `orch resume`. `max_failures` sets a limit of your own",
                    run.task(task).name,
                    clip(&first.message, 200),
                );
                let cause = Failure::new(FailureKind::MaxFailures, message);
                run.notify(Event::Stop(Scope::Task(task), cause));
                *record = Record::Off;
            }
        }
    }
}
