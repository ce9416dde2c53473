//! The store's writer. A crash can come before or after each write, and the disk can fill.

use orch_agents::failure::{Failure, FailureKind};
use orch_core::effect::{Batch, Input, Written};
use orch_core::event::RunEvent;
use orch_core::state::Change;

use super::{Crash, EventLoop};
use crate::choices::Topic;
use crate::coverage::Rare;
use crate::invariants;

#[derive(Default)]
pub(super) struct Disk {
    /// Kept, in order, until a write succeeds.
    unwritten: Vec<Change>,
    has_used_reserve: bool,
    is_full: bool,
}

impl Disk {
    /// Whether the coordinator knows more than the store.
    pub(super) fn is_behind(&self) -> bool {
        !self.unwritten.is_empty()
    }
}

impl EventLoop<'_> {
    pub(super) fn write(&mut self, Batch { changes, events }: Batch) -> Result<(), Crash> {
        self.maybe_crash(120, Rare::CrashBeforeWrite)?;
        self.disk.unwritten.extend(changes);
        let written = self.try_disk();
        if !matches!(written, Written::Stored) {
            self.world.trace(format_args!("the disk is full: {written:?}"));
        }
        if !matches!(written, Written::Failed(_)) {
            for change in std::mem::take(&mut self.disk.unwritten) {
                invariants::on_write(self.world, &change);
                self.world.store.write(change);
            }
        }
        events.iter().for_each(|event| self.on_event(event));
        self.inputs.push(Input::Written(written));
        self.maybe_crash(120, Rare::CrashAfterWrite)
    }

    fn try_disk(&mut self) -> Written {
        let (disk, choices) = (&mut self.disk, &mut self.world.choices);
        let full = || Failure::new(FailureKind::Storage, "no space is left");
        if disk.is_full {
            disk.is_full = !choices.one_in(Topic::Disk, 4);
            self.world.coverage.reach_if(!disk.is_full, Rare::DiskRecovered);
        } else if choices.fault(Topic::Disk, 200) {
            let has_reserve = !std::mem::replace(&mut disk.has_used_reserve, true);
            if has_reserve && !choices.one_in(Topic::Disk, 2) {
                return Written::StoredInReserve(full());
            }
            disk.is_full = true;
        }
        if disk.is_full { Written::Failed(full()) } else { Written::Stored }
    }

    fn on_event(&mut self, event: &RunEvent) {
        let world = &mut *self.world;
        match event {
            RunEvent::TaskEnded { id, error, replayed, .. } => {
                let is_breaker = error.as_ref().is_some_and(|it| it.message.contains("same way"));
                world.coverage.reach_if(is_breaker, Rare::Breaker);
                world.trace(format_args!("{id} ends: {error:?}, replayed: {replayed}"));
                invariants::on_item_end(world, id);
            }
            RunEvent::ProviderPaused { .. } => world.coverage.reach(Rare::Outage),
            RunEvent::RunStopping { cause } => {
                world.coverage.reach_if(cause.kind == FailureKind::RunTimeout, Rare::RunTimeout);
                world.coverage.reach_if(cause.kind == FailureKind::ProviderRefused, Rare::GaveUp);
                world.trace(format_args!("the run stops: {cause}"));
            }
            RunEvent::Warning { message } => world.trace(format_args!("warning: {message}")),
            _ => {}
        }
    }
}
