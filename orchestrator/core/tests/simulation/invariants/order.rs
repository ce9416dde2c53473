//! An item starts once, after its needs, and within the limits on concurrency.

use orch_core::state::RunState;
use orch_protocol::assignment::{Assignment, Work};

use super::{Invariant, ensure};
use crate::world::World;

pub(super) fn on_execute(
    world: &World,
    state: &RunState,
    job: &Assignment,
    running: &[&Assignment],
) {
    let (id, task) = (&job.id, world.workflow.task(&job.task).unwrap());
    ensure!(running.iter().all(|it| it.id != *id), Invariant::EndsOnce, "{id} runs twice at once");
    let is_on_base = world.git.builds_on(&job.start, &world.git.base);
    ensure!(
        is_on_base || job.parent.is_some(),
        Invariant::Order,
        "{id} starts from an earlier base"
    );

    // A lead that waits takes no slot, and neither does the early run of a merge's `verify`.
    let takes_slot = |it: &Assignment| match &it.work {
        Work::Session(spec) => spec.delegates.is_empty(),
        Work::Baseline => false,
        Work::Command(_) | Work::Merge(_) => true,
    };
    let busy = running.iter().filter(|it| takes_slot(it)).count();
    ensure!(
        busy < world.workflow.concurrency,
        Invariant::Order,
        "{id} is one too many for the run"
    );
    if job.parent.is_some() {
        return;
    }
    let own = running.iter().filter(|it| {
        it.task == job.task && it.parent.is_none() && !matches!(it.work, Work::Baseline)
    });
    ensure!(
        task.concurrency.is_none_or(|most| own.count() < most),
        Invariant::Order,
        "{id} is one too many for its task"
    );

    let upstream = task.upstream().map(|name| id.replacen(&task.name, name, 1));
    for item in state.items.values().filter(|it| it.parent.is_none()) {
        let is_needed = task.need.as_ref() == Some(&item.task)
            || task.sources().contains(&item.task)
            || upstream.as_ref() == Some(&item.id);
        ensure!(
            !is_needed || !item.is_open(),
            Invariant::Order,
            "{id} starts before {} has ended",
            item.id
        );
    }
}
