use std::collections::{HashMap, HashSet};

use FailureKind::*;
use proptest::prelude::*;

use super::*;
use crate::status::Exit;
use crate::testing::seeded;

type Ending = Option<FailureKind>;

fn failure(kind: FailureKind) -> Failure {
    Failure::new(kind, "as the test has it")
}

/// A stand-in for the coordinator, which checks each command against what it has seen so far.
struct World {
    scheduler: Scheduler,
    nodes: Vec<Node>,
    /// How each item of each task ends if it runs.
    fates: Vec<Vec<Ending>>,
    unanswered: Vec<Event>,
    running: HashSet<ItemKey>,
    interrupted: HashSet<ItemKey>,
    expanded: HashSet<usize>,
    ended: HashMap<ItemKey, Ending>,
    abandoned: HashMap<usize, FailureKind>,
}

impl World {
    fn new(tasks: Vec<(Node, Vec<Ending>)>, limits: Limits) -> Self {
        let (nodes, fates): (Vec<_>, _) = tasks.into_iter().unzip();
        Self {
            scheduler: Scheduler::new(nodes.clone(), limits),
            nodes,
            fates,
            unanswered: vec![Event::Begin],
            running: HashSet::new(),
            interrupted: HashSet::new(),
            expanded: HashSet::new(),
            ended: HashMap::new(),
            abandoned: HashMap::new(),
        }
    }

    /// Delivers one of the events that could happen next. Returns whether there was any.
    fn advance(&mut self, pick: usize) -> bool {
        let startable = self.scheduler.startable();
        let Some(pick) = pick.checked_rem(self.unanswered.len() + startable.len()) else {
            return false;
        };
        let event = match pick.checked_sub(self.unanswered.len()) {
            None => self.unanswered.remove(pick),
            Some(pick) => self.start(startable[pick]),
        };
        self.deliver(event);
        true
    }

    fn start(&mut self, item: ItemKey) -> Event {
        assert!(!self.ended.contains_key(&item) && self.running.insert(item), "started twice");
        let siblings = self.running.iter().filter(|other| other.task == item.task).count();
        let within = |count, limits: Limits| count <= limits.concurrency.unwrap_or(usize::MAX);
        assert!(within(self.running.len(), self.scheduler.limits));
        assert!(within(siblings, self.nodes[item.task].limits));
        self.assert_needs_allow(item);
        self.unanswered.push(Event::Ended(item, self.fates[item.task][item.index].map(failure)));
        Event::Started(item)
    }

    fn assert_needs_allow(&self, item: ItemKey) {
        let node = &self.nodes[item.task];
        for &need in &node.needs {
            let is_twin = node.upstream == Some(need);
            let endings = match is_twin {
                true => vec![self.ended[&ItemKey { task: need, ..item }]],
                false => self.endings(need).expect("started before its need had ended"),
            };
            let is_allowed = self.nodes[need].allow_failure
                && (is_twin || !self.nodes[need].fans_out)
                && endings == [Some(Blocked)];
            assert!(node.always || is_allowed || endings.is_empty() || endings.contains(&None));
        }
    }

    fn deliver(&mut self, event: Event) {
        let event = match event {
            Event::Ended(item, _) if self.interrupted.contains(&item) => {
                Event::Ended(item, Some(failure(Cancelled)))
            }
            event => event,
        };
        match event {
            Event::Ended(item, _) => drop(self.running.remove(&item)),
            Event::Expanded(task, _) => drop(self.expanded.insert(task)),
            _ => {}
        }
        for command in self.scheduler.step(event) {
            match command {
                Command::Expand(task) => {
                    self.unanswered.push(Event::Expanded(task, Ok(self.fates[task].len())));
                }
                Command::Resolve(item) => {
                    self.unanswered.push(Event::Queued { item, was_begun: false });
                }
                Command::Interrupt(item, _) => {
                    assert!(self.running.contains(&item) && self.interrupted.insert(item));
                }
                Command::Conclude(item, failure) => {
                    assert!(!self.running.contains(&item), "concluded while it ran");
                    assert!(self.ended.insert(item, failure.map(|it| it.kind)).is_none());
                }
                Command::ConcludeTask(task, failure) => {
                    assert!(self.abandoned.insert(task, failure.kind).is_none());
                }
            }
        }
    }

    /// `None` while the task has not ended.
    fn endings(&self, task: usize) -> Option<Vec<Ending>> {
        if let Some(kind) = self.abandoned.get(&task) {
            return Some(vec![Some(*kind)]);
        }
        self.expanded.get(&task)?;
        let items = (0..self.fates[task].len()).map(|index| ItemKey { task, index });
        items.map(|item| self.ended.get(&item).copied()).collect()
    }

    fn finish(&mut self) -> Vec<Vec<Ending>> {
        while self.advance(0) {}
        assert!(self.scheduler.is_done() && self.running.is_empty(), "stuck");
        (0..self.nodes.len()).map(|task| self.endings(task).expect("a task was lost")).collect()
    }
}

fn single(needs: &[usize], fate: Ending) -> (Node, Vec<Ending>) {
    (Node { needs: needs.into(), ..Node::default() }, vec![fate])
}

fn fan_out(fates: &[Ending]) -> (Node, Vec<Ending>) {
    (Node { fans_out: true, ..Node::default() }, fates.into())
}

fn with(
    (mut node, fates): (Node, Vec<Ending>),
    change: impl FnOnce(&mut Node),
) -> (Node, Vec<Ending>) {
    change(&mut node);
    (node, fates)
}

/// The endings of the last task, and the run's exit.
fn outcome(tasks: Vec<(Node, Vec<Ending>)>) -> (Vec<Ending>, Exit) {
    let mut world = World::new(tasks, Limits { concurrency: Some(1), max_failures: None });
    (world.finish().pop().unwrap(), world.scheduler.exit())
}

#[test]
fn a_task_follows_a_fan_out_by_how_its_items_ended() {
    let cases: [(&[Ending], bool, Ending, Exit); 9] = [
        (&[], false, None, Exit::Success),
        (&[None, Some(Blocked)], false, None, Exit::Failed),
        (&[None, Some(Blocked)], true, None, Exit::Success),
        (&[Some(Blocked), Some(Blocked)], true, Some(Dependency), Exit::Failed),
        (&[Some(Condition), Some(Condition)], false, Some(Condition), Exit::Success),
        (&[Some(Condition), Some(Budget)], false, Some(Budget), Exit::Unfunded),
        (&[Some(Blocked), Some(Budget)], false, Some(Dependency), Exit::Unfunded),
        (&[None, Some(TaskBudget)], true, None, Exit::Unfunded),
        (&[Some(Cancelled), Some(Budget)], false, Some(Dependency), Exit::Interrupted),
    ];
    for (fates, allow_failure, ending, exit) in cases {
        let source = with(fan_out(fates), |node| node.allow_failure = allow_failure);
        assert_eq!(outcome(vec![source, single(&[0], None)]), (vec![ending], exit), "{fates:?}");
    }
}

#[test]
fn an_allowed_failure_blocks_nothing_and_always_runs_after_any() {
    let allowed = with(single(&[], Some(Blocked)), |node| node.allow_failure = true);
    assert_eq!(outcome(vec![allowed, single(&[0], None)]), (vec![None], Exit::Success));
    let always = with(single(&[0], None), |node| node.always = true);
    assert_eq!(outcome(vec![single(&[], Some(Blocked)), always]), (vec![None], Exit::Failed));
}

#[test]
fn always_runs_after_a_task_that_never_started() {
    let always = with(single(&[1], None), |node| node.always = true);
    let tasks = vec![single(&[], Some(Blocked)), single(&[0], None), always];
    assert_eq!(outcome(tasks), (vec![None], Exit::Failed));
}

#[test]
fn each_twin_follows_its_own_item() {
    let source = fan_out(&[None, Some(Blocked), Some(Sample), Some(Condition)]);
    let followers =
        with(fan_out(&[None; 4]), |node| (node.needs, node.upstream) = (vec![0], Some(0)));
    let endings = vec![None, Some(Dependency), Some(Sample), Some(Condition)];
    assert_eq!(outcome(vec![source, followers]), (endings, Exit::Unfunded));
}

#[test]
fn a_tasks_max_failures_stops_that_task_alone() {
    let flaky = with(fan_out(&[Some(Blocked); 3]), |node| node.limits.max_failures = Some(2));
    let limits = Limits { concurrency: Some(1), max_failures: None };
    let endings = World::new(vec![flaky, single(&[], None)], limits).finish();
    assert_eq!(endings, [vec![Some(Blocked), Some(Blocked), Some(MaxFailures)], vec![None]]);
}

fn item(task: usize, index: usize) -> ItemKey {
    ItemKey { task, index }
}

/// A scheduler whose first task has `count` items, of which the first runs.
fn with_one_running(nodes: Vec<Node>, count: usize, concurrency: usize) -> Scheduler {
    let limits = Limits { concurrency: Some(concurrency), max_failures: None };
    let (mut scheduler, item) = (Scheduler::new(nodes, limits), item(0, 0));
    let queued = Event::Queued { item, was_begun: false };
    for event in [Event::Begin, Event::Expanded(0, Ok(count)), queued, Event::Started(item)] {
        drop(scheduler.step(event));
    }
    scheduler
}

#[test]
fn children_take_slots_and_a_waiting_lead_takes_none() {
    let mut scheduler = with_one_running(vec![Node::default()], 1, 2);
    assert!(scheduler.has_room() && scheduler.running_in(0) == 1);
    scheduler.count_child(true);
    assert!(!scheduler.has_room());
    scheduler.set_idle(item(0, 0), true);
    assert!(scheduler.has_room());
    scheduler.set_idle(item(0, 0), false);
    scheduler.count_child(false);
    assert!(scheduler.has_room());
}

#[test]
fn a_stopped_item_keeps_its_own_failure_or_else_has_the_first_cause() {
    for (own, ending) in [(Cancelled, RunTimeout), (Verify, Verify)] {
        let mut scheduler = with_one_running(vec![Node::default()], 2, 1);
        assert!(!scheduler.is_resolving(item(0, 0)) && scheduler.is_resolving(item(0, 1)));
        drop(scheduler.step(Event::Stop(Scope::Run, failure(RunTimeout))));
        assert_eq!(scheduler.step(Event::Stop(Scope::Run, failure(Cancelled))), []);
        assert_eq!((scheduler.has_ended(0), scheduler.status_of(0)), (false, Status::Running));

        let commands = scheduler.step(Event::Ended(item(0, 0), Some(failure(own))));
        assert_eq!(commands, [Command::Conclude(item(0, 0), Some(failure(ending)))]);
        assert!(scheduler.has_ended(0) && scheduler.running_in(0) == 0);
    }
}

#[test]
fn a_partial_result_lets_dependents_run() {
    let mut scheduler = with_one_running(vec![Node::default(), single(&[0], None).0], 1, 1);
    drop(scheduler.step(Event::PartlySucceeded(item(0, 0))));
    let commands = scheduler.step(Event::Ended(item(0, 0), Some(failure(Merge))));
    assert_eq!(commands.last(), Some(&Command::Expand(1)));
}

#[test]
fn the_runs_max_failures_counts_only_failures_that_are_not_allowed() {
    for (allow_failure, ending) in [(false, Some(MaxFailures)), (true, None)] {
        let first = with(single(&[], Some(Blocked)), |node| node.allow_failure = allow_failure);
        let limits = Limits { concurrency: Some(1), max_failures: Some(1) };
        assert_eq!(World::new(vec![first, single(&[], None)], limits).finish()[1], [ending]);
    }
}

#[test]
fn an_item_waits_for_its_dependencies_and_is_stopped_by_any_but_a_skipped_one() {
    let fates = [Some(Blocked), Some(Condition), None, None, None];
    let mut world = World::new(vec![fan_out(&fates)], Limits::default());
    world.deliver(Event::Ordered(0, vec![vec![], vec![], vec![1], vec![0, 2], vec![2]]));
    assert_eq!(world.finish(), [[Some(Blocked), Some(Condition), None, Some(Dependency), None]]);
}

#[test]
fn a_task_has_the_worst_status_of_its_items_but_some_may_be_skipped() {
    for (fates, status) in [
        ([None, Some(Condition)], Status::Succeeded),
        ([Some(Condition), Some(Condition)], Status::Skipped),
        ([None, Some(Blocked)], Status::Failed),
    ] {
        let mut world = World::new(vec![fan_out(&fates)], Limits::default());
        world.finish();
        assert_eq!(world.scheduler.status_of(0), status);
    }
}

#[test]
fn always_and_allow_failure_let_a_twin_follow_a_failure_but_not_a_sample() {
    for (always, allow_failure, after_failure, after_budget) in
        [(true, false, None, None), (false, true, None, Some(Budget))]
    {
        let source = fan_out(&[Some(Blocked), Some(Budget), Some(Sample)]);
        let source = with(source, |node| node.allow_failure = allow_failure);
        let followers = with(fan_out(&[None; 3]), |node| {
            (node.needs, node.upstream, node.always) = (vec![0], Some(0), always);
        });
        assert_eq!(outcome(vec![source, followers]).0, [after_failure, after_budget, Some(Sample)]);
    }
}

fn limits() -> impl Strategy<Value = Limits> {
    (proptest::option::of(1..4usize), proptest::option::weighted(0.2, 1..4usize))
        .prop_map(|(concurrency, max_failures)| Limits { concurrency, max_failures })
}

fn graph() -> impl Strategy<Value = Vec<(Node, Vec<Ending>)>> {
    let fate = proptest::sample::select(vec![
        None,
        None,
        None,
        Some(Blocked),
        Some(Budget),
        Some(Condition),
    ]);
    let task = (any::<u8>(), any::<[bool; 5]>(), limits(), proptest::collection::vec(fate, 0..4));
    proptest::collection::vec(task, 1..7).prop_map(|tasks| {
        let mut graph: Vec<(Node, Vec<Ending>)> = Vec::new();
        for (edges, [fans_out, follows, always, rarely, allow_failure], limits, mut fates) in tasks
        {
            let needs: Vec<_> = (0..graph.len()).filter(|need| edges >> need & 1 == 1).collect();
            let upstream = needs.iter().copied().find(|need| follows && graph[*need].0.fans_out);
            match upstream {
                Some(upstream) => fates.resize(graph[upstream].1.len(), None),
                None if !fans_out => fates.resize(1, None),
                None => {}
            }
            let (fans_out, always) = (fans_out || upstream.is_some(), always && rarely);
            let node = Node {
                needs,
                upstream,
                fans_out,
                always,
                allow_failure,
                limits,
                ..Node::default()
            };
            graph.push((node, fates));
        }
        graph
    })
}

proptest! {
    #![proptest_config(seeded(2000))]

    #[test]
    fn no_order_of_events_breaks_the_graph_or_loses_an_item(
        graph in graph(),
        limits in limits(),
        picks in proptest::collection::vec(any::<usize>(), 0..80),
        stop in proptest::option::of((0..40usize, 0..8usize)),
    ) {
        let mut world = World::new(graph, limits);
        for (turn, pick) in picks.into_iter().enumerate() {
            if let Some((_, task)) = stop.filter(|(when, _)| *when == turn) {
                let scope = if task < world.nodes.len() { Scope::Task(task) } else { Scope::Run };
                world.deliver(Event::Stop(scope, failure(Cancelled)));
            }
            world.advance(pick);
        }
        let endings = world.finish();
        if world.scheduler.exit() == Exit::Success {
            for (node, endings) in world.nodes.iter().zip(endings) {
                let is_done = |ending: &Ending| match ending {
                    None | Some(Condition) => true,
                    Some(kind) => *kind == Blocked && node.allow_failure,
                };
                prop_assert!(endings.iter().all(is_done), "green with {endings:?}");
            }
        }
    }
}
