//! Decides what may run next: events in, commands out.
//!
//! An item only moves forward: blocked, resolving, queued, running, ended. It may end from any
//! state, and ends exactly once. A resume is a replay, in which items that were done before end as
//! soon as they are resolved.

mod rules;
#[cfg(test)]
mod tests;

use std::cmp::Reverse;
use std::collections::{BTreeSet, VecDeque};

use orch_agents::failure::{Failure, FailureKind};

use self::rules::Outcomes;
use crate::status::Status;

/// Identifies an item by position. A task that does not fan out has one item, at index 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ItemKey {
    pub(crate) task: usize,
    pub(crate) index: usize,
}

/// What the scheduler knows of a task. Tasks are named by position, and form no cycle.
#[derive(Clone, Debug, Default)]
pub(crate) struct Node {
    pub(crate) name: String,
    pub(crate) needs: Vec<usize>,
    /// The task that its `for_each` names. Each item waits only for the matching item there.
    pub(crate) upstream: Option<usize>,
    /// Tasks whose whole result its templates read. It waits for these, even for its `upstream`.
    pub(crate) reads: Vec<usize>,
    pub(crate) fans_out: bool,
    pub(crate) always: bool,
    pub(crate) allow_failure: bool,
    pub(crate) limits: Limits,
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Limits {
    pub(crate) concurrency: Option<usize>,
    pub(crate) max_failures: Option<usize>,
}

impl Limits {
    fn has_room(self, running: usize) -> bool {
        self.concurrency.is_none_or(|most| running < most)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Scope {
    Run,
    Task(usize),
    Item(ItemKey),
}

#[derive(Clone, Debug)]
pub(crate) enum Event {
    Begin,
    /// Before `Expanded`: for each item, the earlier ones of its task that it waits for.
    Ordered(usize, Vec<Vec<usize>>),
    /// Answers [`Command::Expand`] with the number of items.
    Expanded(usize, Result<usize, Failure>),
    /// Answers [`Command::Resolve`]: the item has to run. Resumed items are started first.
    Queued {
        item: ItemKey,
        was_begun: bool,
    },
    /// Answers [`Command::Resolve`]: an earlier invocation's result is reused.
    Replayed(ItemKey, Option<Failure>),
    /// One of [`Scheduler::startable`] was started.
    Started(ItemKey),
    /// The item has a result that dependents can build on, even if it then fails.
    PartlySucceeded(ItemKey),
    Ended(ItemKey, Option<Failure>),
    Stop(Scope, Failure),
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Command {
    Expand(usize),
    Resolve(ItemKey),
    /// The item is running, and must wind down and then report that it has ended.
    Interrupt(ItemKey, Failure),
    /// Record the item's final status.
    Conclude(ItemKey, Option<Failure>),
    /// Record the final status of a task that was never expanded.
    ConcludeTask(usize, Failure),
}

#[derive(Clone, Debug)]
enum ItemState {
    Blocked,
    Resolving,
    Queued,
    Running,
    Stopping(Failure),
    Ended(Option<FailureKind>),
}

#[derive(Clone, Debug, Default)]
enum Phase {
    #[default]
    Blocked,
    Expanding,
    Expanded,
    Abandoned(FailureKind),
}

#[derive(Debug, Default)]
struct TaskState {
    phase: Phase,
    items: Vec<ItemState>,
    waits_for: Vec<Vec<usize>>,
    queue: BTreeSet<(Reverse<bool>, usize)>,
    running: usize,
    failures: usize,
    outcomes: Outcomes,
}

impl TaskState {
    fn has_ended(&self) -> bool {
        match self.phase {
            Phase::Blocked | Phase::Expanding => false,
            Phase::Expanded => self.outcomes.ended == self.items.len(),
            Phase::Abandoned(_) => true,
        }
    }
}

#[derive(Debug)]
pub(crate) struct Scheduler {
    nodes: Vec<Node>,
    limits: Limits,
    tasks: Vec<TaskState>,
    running: usize,
    /// Leads that wait for their children, and meanwhile do not count against the concurrency.
    idle: BTreeSet<ItemKey>,
    /// Running children. They count against the concurrency, but are not in the graph.
    children: usize,
    failures: usize,
    commands: Vec<Command>,
    /// Items that have ended, and whose downstream items are still blocked.
    just_ended: VecDeque<ItemKey>,
}

impl Scheduler {
    pub(crate) fn new(nodes: Vec<Node>, limits: Limits) -> Self {
        let tasks = nodes.iter().map(|_| TaskState::default()).collect();
        let (idle, commands, just_ended) = Default::default();
        Self {
            nodes,
            limits,
            tasks,
            running: 0,
            idle,
            children: 0,
            failures: 0,
            commands,
            just_ended,
        }
    }

    /// Ignores the answer to a command whose task or item has been stopped meanwhile.
    #[must_use]
    pub(crate) fn step(&mut self, event: Event) -> Vec<Command> {
        match event {
            Event::Begin => {}
            Event::Ordered(task, waits_for) => self.tasks[task].waits_for = waits_for,
            Event::Expanded(task, items) => self.expanded(task, items),
            Event::Queued { item, was_begun } => self.queue(item, was_begun),
            Event::Replayed(item, failure) => self.end(item, failure),
            Event::Started(item) => self.start(item),
            Event::PartlySucceeded(item) => self.tasks[item.task].outcomes.succeeded += 1,
            Event::Ended(item, failure) => self.finish(item, failure),
            Event::Stop(scope, cause) => self.stop(scope, &cause),
        }
        self.propagate();
        std::mem::take(&mut self.commands)
    }

    /// The next item of each task that is under its concurrency. Resumed items come first, then
    /// later tasks of a pipeline, so that items leave it before new ones enter.
    pub(crate) fn startable(&self) -> Vec<ItemKey> {
        if !self.has_room() {
            return Vec::new();
        }
        let mut heads: Vec<_> = (self.nodes.iter().zip(&self.tasks).enumerate())
            .filter(|(_, (node, state))| node.limits.has_room(state.running))
            .filter_map(|(task, (node, state))| {
                let &(was_begun, index) = state.queue.first()?;
                Some((was_begun, Reverse(node.upstream.map(|_| task)), ItemKey { task, index }))
            })
            .collect();
        heads.sort_unstable();
        heads.into_iter().map(|(.., item)| item).collect()
    }

    /// Whether the run's concurrency allows one more item.
    pub(crate) fn has_room(&self) -> bool {
        self.limits.has_room(self.running + self.children - self.idle.len())
    }

    pub(crate) fn set_idle(&mut self, lead: ItemKey, is_idle: bool) {
        if is_idle {
            self.idle.insert(lead)
        } else {
            self.idle.remove(&lead)
        };
    }

    pub(crate) fn count_child(&mut self, has_started: bool) {
        self.children = if has_started { self.children + 1 } else { self.children - 1 };
    }

    pub(crate) fn is_done(&self) -> bool {
        self.tasks.iter().all(TaskState::has_ended)
    }

    pub(crate) fn has_ended(&self, task: usize) -> bool {
        self.tasks[task].has_ended()
    }

    pub(crate) fn is_resolving(&self, item: ItemKey) -> bool {
        matches!(self.state(item), ItemState::Resolving)
    }

    pub(crate) fn running_in(&self, task: usize) -> usize {
        self.tasks[task].running
    }

    fn state(&self, item: ItemKey) -> &ItemState {
        &self.tasks[item.task].items[item.index]
    }

    /// Every change of an item's state goes through here, which keeps the counts right.
    fn set(&mut self, item: ItemKey, next: ItemState) {
        let runs = |state: &ItemState| matches!(state, ItemState::Running | ItemState::Stopping(_));
        let task = &mut self.tasks[item.task];
        let state = &mut task.items[item.index];
        if matches!(state, ItemState::Queued) {
            task.queue.remove(&(Reverse(true), item.index));
            task.queue.remove(&(Reverse(false), item.index));
        }
        for running in [&mut task.running, &mut self.running] {
            *running = *running + usize::from(runs(&next)) - usize::from(runs(state));
        }
        if let ItemState::Ended(kind) = next {
            task.outcomes.add(kind);
            self.just_ended.push_back(item);
        }
        *state = next;
    }

    fn items_of(&self, task: usize) -> impl Iterator<Item = ItemKey> + use<> {
        (0..self.tasks[task].items.len()).map(move |index| ItemKey { task, index })
    }

    fn expanded(&mut self, task: usize, items: Result<usize, Failure>) {
        if !matches!(self.tasks[task].phase, Phase::Expanding) {
            return;
        }
        match items {
            Ok(count) => {
                self.tasks[task].phase = Phase::Expanded;
                self.tasks[task].items = vec![ItemState::Blocked; count];
                self.items_of(task).for_each(|item| self.unblock(item));
            }
            Err(failure) => {
                self.abandon(task, failure);
                self.count_failure(task);
            }
        }
    }

    fn queue(&mut self, item: ItemKey, was_begun: bool) {
        if matches!(self.state(item), ItemState::Resolving) {
            self.set(item, ItemState::Queued);
            self.tasks[item.task].queue.insert((Reverse(was_begun), item.index));
        }
    }

    fn start(&mut self, item: ItemKey) {
        if matches!(self.state(item), ItemState::Queued) {
            self.set(item, ItemState::Running);
        }
    }

    fn finish(&mut self, item: ItemKey, failure: Option<Failure>) {
        let failure = match (self.state(item), failure) {
            (ItemState::Ended(_), _) => return,
            // A stopped item only reports "cancelled", so use the cause of the stop.
            (ItemState::Stopping(cause), Some(own))
                if Status::of(own.kind) == Status::Cancelled =>
            {
                Some(cause.clone())
            }
            (_, failure) => failure,
        };
        let has_failed = Status::after(failure.as_ref()) == Status::Failed;
        self.end(item, failure);
        if has_failed {
            self.count_failure(item.task);
        }
    }

    fn end(&mut self, item: ItemKey, failure: Option<Failure>) {
        if !matches!(self.state(item), ItemState::Ended(_)) {
            self.set(item, ItemState::Ended(failure.as_ref().map(|failure| failure.kind)));
            self.commands.push(Command::Conclude(item, failure));
        }
    }

    fn abandon(&mut self, task: usize, failure: Failure) {
        self.tasks[task].phase = Phase::Abandoned(failure.kind);
        self.commands.push(Command::ConcludeTask(task, failure));
    }

    fn count_failure(&mut self, task: usize) {
        let node = &self.nodes[task];
        self.tasks[task].failures += 1;
        self.failures += usize::from(!node.allow_failure);
        let scopes = [
            (Scope::Run, self.failures, self.limits, "the run".to_owned()),
            (Scope::Task(task), self.tasks[task].failures, node.limits, format!("`{}`", node.name)),
        ];
        for (scope, failures, limits, owner) in scopes {
            if limits.max_failures == Some(failures) {
                let message = format!("{owner} reached its max_failures of {failures}");
                self.stop(scope, &Failure::new(FailureKind::MaxFailures, message));
            }
        }
    }

    fn stop(&mut self, scope: Scope, cause: &Failure) {
        match scope {
            Scope::Run => {
                (0..self.tasks.len()).for_each(|task| self.stop(Scope::Task(task), cause))
            }
            Scope::Task(task) => match self.tasks[task].phase {
                Phase::Blocked | Phase::Expanding => self.abandon(task, cause.clone()),
                Phase::Expanded => {
                    self.items_of(task).for_each(|item| self.stop(Scope::Item(item), cause));
                }
                Phase::Abandoned(_) => {}
            },
            Scope::Item(item) => match self.state(item) {
                ItemState::Running => {
                    self.set(item, ItemState::Stopping(cause.clone()));
                    self.commands.push(Command::Interrupt(item, cause.clone()));
                }
                ItemState::Stopping(_) => {}
                _ => self.end(item, Some(cause.clone())),
            },
        }
    }

    /// Unblocks or skips the dependents of whatever has ended, until nothing changes.
    fn propagate(&mut self) {
        loop {
            while let Some(ended) = self.just_ended.pop_front() {
                for index in ended.index + 1..self.tasks[ended.task].waits_for.len() {
                    if self.tasks[ended.task].waits_for[index].binary_search(&ended.index).is_ok() {
                        self.unblock(ItemKey { index, ..ended });
                    }
                }
                for task in 0..self.nodes.len() {
                    let follows = self.nodes[task].upstream == Some(ended.task);
                    if follows && ended.index < self.tasks[task].items.len() {
                        self.unblock(ItemKey { task, index: ended.index });
                    }
                }
            }
            let Some(task) = (0..self.nodes.len()).find(|task| self.is_due(*task)) else { return };
            match self.obstacle_to_task(task) {
                Some(failure) => self.abandon(task, failure),
                None => {
                    self.tasks[task].phase = Phase::Expanding;
                    self.commands.push(Command::Expand(task));
                }
            }
        }
    }

    fn is_due(&self, task: usize) -> bool {
        let node = &self.nodes[task];
        let is_settled = |need: &usize| {
            let state = &self.tasks[*need];
            state.has_ended()
                || node.upstream == Some(*need) && matches!(state.phase, Phase::Expanded)
        };
        matches!(self.tasks[task].phase, Phase::Blocked)
            && node.needs.iter().all(is_settled)
            && node.reads.iter().all(|read| self.tasks[*read].has_ended())
    }

    fn unblock(&mut self, item: ItemKey) {
        if !matches!(self.state(item), ItemState::Blocked) {
            return;
        }
        if let Some(task) = self.nodes[item.task].upstream {
            let upstream = ItemKey { task, ..item };
            if !matches!(self.state(upstream), ItemState::Ended(_)) {
                return;
            }
            let name = format!("its upstream item in `{}`", self.nodes[task].name);
            if let Some(failure) = self.obstacle_in_item(item.task, upstream, &name) {
                return self.end(item, Some(failure));
            }
        }
        let earlier = self.tasks[item.task].waits_for.get(item.index).into_iter().flatten();
        let earlier: Vec<_> = earlier.map(|&index| ItemKey { index, ..item }).collect();
        if !earlier.iter().all(|it| matches!(self.state(*it), ItemState::Ended(_))) {
            return;
        }
        let mut obstacles = earlier
            .iter()
            .filter_map(|it| self.obstacle_in_item(item.task, *it, "one of its dependencies"));
        // A dependency that its `if` skipped has nothing to add.
        if let Some(failure) = obstacles.find(|it| it.kind != FailureKind::Condition) {
            return self.end(item, Some(failure));
        }
        self.set(item, ItemState::Resolving);
        self.commands.push(Command::Resolve(item));
    }
}
