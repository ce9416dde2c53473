//! Runs each merge's `verify` on the starting commit while the first items are being paid for, so
//! that a wrong command shows in minutes and not in the morning.
//!
//! After a move to a newer base the items wait for it, since on a base that is broken every finished
//! item would fail its checks and be paid for again.

use std::collections::{BTreeMap, HashSet};

use orch_agents::failure::{Failure, FailureKind};
use orch_protocol::assignment::Work;
use orch_protocol::link::Caller;
use orch_protocol::outcome::Conclusion;
use orch_workflows::{Kind, Task};

use crate::assignment;
use crate::effect::{Effect, Job};
use crate::run::Run;
use crate::scheduler::ItemKey;
use crate::start::start_of_task;

#[derive(Default)]
pub(crate) struct Baselines {
    /// The fan-outs that have begun, and the merges whose start has been checked.
    seen: HashSet<usize>,
    /// By the id of its job.
    running: BTreeMap<String, Running>,
}

struct Running {
    merge: usize,
    caller: Caller,
    is_cancelled: bool,
    /// The fan-out that waits for it, if one does.
    holds_back: Option<usize>,
}

impl Baselines {
    pub(crate) fn before_paying_for(&mut self, run: &mut Run, task: usize) {
        if run.task(task).fan_out.is_none() || !self.seen.insert(task) {
            return;
        }
        let is_merge = |it: &Task| matches!(it.kind, Kind::Merge { .. });
        let needs =
            |merge: &Task, need: usize| run.plan.ancestors(merge).any(|it| it.id.index() == need);
        // A later merge starts from, or combines, what an earlier one makes.
        let is_first =
            |merge: &Task| !run.plan.ancestors(merge).any(|it| is_merge(it) && needs(it, task));
        let merges = run
            .plan
            .tasks()
            .iter()
            .filter(|it| is_merge(it) && it.verifies() && needs(it, task) && is_first(it));
        for merge in
            merges.map(|it| it.id.index()).filter(|it| self.seen.insert(*it)).collect::<Vec<_>>()
        {
            self.begin(run, merge, task);
        }
    }

    /// A merge whose templates read results cannot be checked before they exist.
    fn begin(&mut self, run: &mut Run, merge: usize, source: usize) {
        let (task, scope) = (run.task(merge), run.plan.scope(&run.state().info.id));
        let (Ok(true), Ok(rendered), Ok(start)) =
            (task.is_wanted(&scope), task.render(&run.plan, &scope), start_of_task(run, source))
        else {
            return;
        };
        let (id, checks) =
            (format!("(start of {})", task.name), assignment::checks(task, &rendered));
        let session_id = format!("{:016x}", run.rng.u64(..));
        let ids = [id.clone(), session_id.clone()];
        let assignment = assignment::of_task(
            run,
            run.task(merge),
            ids,
            start,
            Work::Baseline,
            rendered.env,
            checks,
        );
        let caller = run.requests.connect(ItemKey { task: merge, index: 0 }, &id, &session_id);
        let job = Job { caller, assignment, continues: false, reads_cache: false };
        run.journal.schedule(Effect::Execute(Box::new(job)));
        let was_failing = run.state().info.revision.failing_starts.contains(&run.task(merge).name);
        let is_guard = has_just_moved(run) && !was_failing && !run.task(merge).allow_failure;
        let holds_back = is_guard.then_some(source);
        self.running.insert(id, Running { merge, caller, is_cancelled: false, holds_back });
    }

    /// After a move, it starts the checks that `task` has to wait for.
    pub(crate) fn holds_back(&mut self, run: &mut Run, task: usize) -> bool {
        if has_just_moved(run) && run.task(task).calls_models() {
            self.before_paying_for(run, task);
        }
        self.running.values().any(|it| it.holds_back == Some(task))
    }

    pub(crate) fn has(&self, id: &str) -> bool {
        self.running.contains_key(id)
    }

    pub(crate) fn is_idle(&self) -> bool {
        self.running.is_empty()
    }

    /// Once a merge has begun or been given up, its start is of no more interest.
    pub(crate) fn cancel_needless(&mut self, run: &mut Run) {
        for (id, it) in &mut self.running {
            let is_needless =
                run.expanded.contains_key(&it.merge) || run.scheduler.has_ended(it.merge);
            if is_needless && !std::mem::replace(&mut it.is_cancelled, true) {
                run.journal.schedule(Effect::Cancel(id.clone()));
            }
        }
    }

    pub(crate) fn on_finished(
        &mut self,
        run: &mut Run,
        id: &str,
        Conclusion { failure, summary, .. }: Conclusion,
    ) {
        let Some(Running { merge, caller, is_cancelled, holds_back }) = self.running.remove(id)
        else {
            return;
        };
        run.requests.disconnect(&mut run.journal, run.now, caller);
        let name = run.task(merge).name.clone();
        let (was_failing, is_failing) =
            (run.state().info.revision.failing_starts.contains(&name), summary.is_some());
        if !is_cancelled && failure.is_none() && holds_back.is_none() && was_failing != is_failing {
            run.journal.update_info(|info| {
                info.revision.failing_starts.retain(|it| *it != name);
                info.revision.failing_starts.extend(is_failing.then(|| name.clone()));
            });
        }
        match (failure, summary) {
            _ if is_cancelled => {}
            (None, Some(why)) if holds_back.is_some() => {
                let message = format!(
                    "the `verify` of `{name}` fails on the new base, so no item was checked or paid \
                     for. Move the run again once that is fixed, or run `orch resume` to go on from \
                     this base anyway. There, {why}"
                );
                run.stop(Failure::new(FailureKind::CannotVerify, message));
            }
            (Some(Failure { kind: FailureKind::Setup, message }), _)
                if !run.task(merge).allow_failure =>
            {
                let message = format!(
                    "`{name}` could merge nothing, because {message}\nThen run `orch retry`."
                );
                run.stop(Failure::new(FailureKind::CannotVerify, message));
            }
            (Some(Failure { kind: FailureKind::Cancelled, .. }), _) | (None, None) => {}
            (Some(failure), _) => run.journal.warn(format!(
                "the `verify` of `{name}` was not tried on the starting commit: {failure}"
            )),
            (None, Some(why)) => run.journal.warn(format!(
                "the `verify` of `{name}` already fails on the starting commit. Unless the items \
                 together fix that, nothing will be merged; if the command is wrong, run `orch \
                 cancel`, correct it and run `orch retry`. There, {why}"
            )),
        }
    }
}

fn has_just_moved(run: &Run) -> bool {
    let info = &run.state().info;
    info.nights.earlier.last().is_some_and(|night| night.base != info.base)
}
