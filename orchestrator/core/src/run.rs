//! The state and the operations that all parts of the coordinator share.

use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::Arc;
use std::time::Instant;

use orch_agents::failure::{Failure, FailureKind};
use orch_agents::guidance::Guidance;
use orch_base::git::CommitId;
use orch_protocol::assignment::Assignment;
use orch_protocol::link::Caller;
use orch_workflows::{FanOut, Plan, RenderError, Scope, Task};

use crate::effect::{Effect, Job};
use crate::event::RunEvent;
use crate::jobs::Jobs;
use crate::journal::Journal;
use crate::lineage::Lineage;
use crate::requests::Requests;
use crate::scheduler::{self, Command, Event, ItemKey, Limits, Node, Scheduler};
use crate::shutdown::Shutdown;
use crate::state::{Change, Item, RunState, Session};
use crate::status::Status;

/// The index of an item that a resume has dropped. It sorts after the remaining items.
pub(crate) const RETIRED: usize = usize::MAX;

/// What is fixed for one `orch run` or `orch resume`.
pub struct Invocation {
    pub plan: Plan,
    pub guidance: Arc<Guidance>,
    pub mode: Mode,
    /// For session ids and jitter.
    pub seed: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Fresh,
    Resume { retry_failed: bool },
}

/// A task that has its items.
pub(crate) struct Expanded {
    /// The values that its templates can name.
    pub(crate) scope: Scope,
    /// A hash of the results in `scope`, without their costs and times.
    pub(crate) scope_hash: String,
    /// The same, whatever commits the results are on.
    pub(crate) content_hash: String,
    pub(crate) ids: Vec<String>,
    /// The merge base, if its items come from `changed_since`.
    pub(crate) diff_base: Option<CommitId>,
    /// With `--sample`, the positions of the items to begin, if they were chosen by their files.
    pub(crate) sample: Option<HashSet<usize>>,
    /// For each item, the positions of those that it starts from. Empty without an `order`.
    pub(crate) dependencies: Vec<Vec<usize>>,
}

pub(crate) struct Run {
    pub(crate) plan: Plan,
    pub(crate) guidance: Arc<Guidance>,
    /// For the tasks that report findings. It has the rules for reviews too.
    pub(crate) review_guidance: Arc<Guidance>,
    pub(crate) mode: Mode,
    pub(crate) now: Instant,
    pub(crate) rng: fastrand::Rng,
    pub(crate) journal: Journal,
    pub(crate) scheduler: Scheduler,
    /// From the scheduler, and not yet carried out.
    pub(crate) commands: VecDeque<Command>,
    pub(crate) requests: Requests,
    pub(crate) jobs: Jobs,
    pub(crate) expanded: HashMap<usize, Expanded>,
    pub(crate) lineage: Lineage,
    pub(crate) shutdown: Shutdown,
}

impl Run {
    pub(crate) fn new(invocation: Invocation, state: RunState, now: Instant) -> Self {
        let Invocation { plan, guidance, mode, seed } = invocation;
        let limits = Limits {
            concurrency: Some(plan.concurrency().get()),
            max_failures: plan.max_failures().map(usize::from),
        };
        let (journal, mut rng) = (Journal::new(state), fastrand::Rng::with_seed(seed));
        Self {
            scheduler: Scheduler::new(plan.tasks().iter().map(node).collect(), limits),
            requests: Requests::new(journal.state(), rng.fork()),
            lineage: Lineage::new(journal.state().info.base.clone()),
            commands: VecDeque::new(),
            jobs: Jobs::default(),
            expanded: HashMap::new(),
            shutdown: Shutdown::default(),
            plan,
            guidance: Arc::new(guidance.without_review_rules()),
            review_guidance: guidance,
            mode,
            now,
            rng,
            journal,
        }
    }

    pub(crate) fn state(&self) -> &RunState {
        self.journal.state()
    }

    pub(crate) fn task(&self, task: usize) -> &Task {
        &self.plan.tasks()[task]
    }

    /// The task that the `for_each` of `task` names, if it names one.
    pub(crate) fn upstream_of(&self, task: usize) -> Option<usize> {
        upstream(self.task(task))
    }

    pub(crate) fn item(&self, key: ItemKey) -> &Item {
        &self.state().items[&self.expanded[&key.task].ids[key.index]]
    }

    pub(crate) fn key_of(&self, id: &str) -> Option<ItemKey> {
        let (task, index) = self.state().items.get(id)?.position;
        (self.expanded.get(&task)?.ids.get(index)? == id).then_some(ItemKey { task, index })
    }

    /// The task's current items, in order.
    pub(crate) fn items_of(&self, task: usize) -> Vec<&Item> {
        let is_present = |item: &&Item| {
            item.position.0 == task && item.position.1 != RETIRED && item.parent.is_none()
        };
        let mut items: Vec<_> = self.state().items.values().filter(is_present).collect();
        items.sort_unstable_by_key(|item| item.position);
        items
    }

    /// Sends an event to the scheduler, and queues the commands that it returns.
    pub(crate) fn notify(&mut self, event: Event) {
        tracing::trace!(?event);
        self.commands.extend(self.scheduler.step(event));
    }

    pub(crate) fn stop(&mut self, cause: Failure) {
        if self.shutdown.begin(&cause) {
            self.journal.emit(RunEvent::RunStopping { cause: cause.clone() });
            self.notify(Event::Stop(scheduler::Scope::Run, cause));
        }
    }

    pub(crate) fn interrupt(&mut self, id: &str, cause: &Failure) {
        self.jobs.interrupt(&mut self.journal, &mut self.requests, id, cause);
    }

    /// Hands an item to a worker. `key` is the item whose budget it spends from.
    pub(crate) fn launch(
        &mut self,
        key: ItemKey,
        session: Session,
        assignment: Assignment,
        continues: bool,
    ) -> Caller {
        let Self { journal, requests, now, .. } = self;
        assignment.work.models().for_each(|model| requests.add_model(journal, *now, model));
        let (id, session_id) = (session.item.clone(), session.id.clone());
        let caller = requests.connect(key, &id, &session_id);
        let item = journal.state().items[&id].clone();
        journal.push(Change::Item(Item {
            status: Status::Running,
            has_session: true,
            redo: None,
            ..item
        }));
        journal.push(Change::Session(Box::new(Session { is_open: true, ..session })));
        journal.emit(RunEvent::TaskStarted { id: id.clone(), session_id });
        let reads_cache = journal.state().info.reads_cache;
        let job = Job { caller, assignment, continues, reads_cache };
        journal.schedule(Effect::Execute(Box::new(job)));
        self.jobs.insert(id, key, caller, *now);
        caller
    }
}

fn node(task: &Task) -> Node {
    Node {
        name: task.name.clone(),
        needs: task.needs.iter().map(|need| need.index()).collect(),
        upstream: upstream(task),
        reads: task.reads().iter().map(|read| read.index()).collect(),
        fans_out: task.fan_out.is_some(),
        always: task.always,
        allow_failure: task.allow_failure,
        limits: Limits {
            concurrency: task.concurrency.map(usize::from),
            max_failures: task.max_failures.map(usize::from),
        },
    }
}

fn upstream(task: &Task) -> Option<usize> {
    match task.fan_out {
        Some(FanOut::Task(source)) => Some(source.index()),
        _ => None,
    }
}

pub(crate) fn template_failure(error: RenderError) -> Failure {
    Failure::new(FailureKind::Template, error)
}

pub(crate) fn skipped_by_if() -> Failure {
    Failure::new(FailureKind::Condition, "its `if` is false")
}
