//! Appends entries to the state at once, and to the store as seldom as is safe.
//!
//! Each flush is a durable write. What costs nothing to redo after a crash (the prompt, reads,
//! reminders, trims) waits for the next one.

use orch_agents::failure::Failure;
use orch_protocol::link::{Link, Receipt, Record, Settlement, ToolTime};
use orch_protocol::transcript::Entry;

use super::state::State;

pub(super) struct Journal<'a> {
    link: &'a Link,
    /// What the store has confirmed.
    history: &'a mut Vec<Entry>,
    state: State,
    unsaved: Record,
    /// From this invocation's latest settlement.
    receipt: Option<Receipt>,
    /// The count of ended children, from the latest write of any kind.
    child_endings: u32,
}

impl<'a> Journal<'a> {
    pub(super) fn replay(link: &'a Link, history: &'a mut Vec<Entry>) -> Self {
        let mut state = State::default();
        history.iter().for_each(|entry| state.apply(entry.clone()));
        Self { link, history, state, unsaved: Record::default(), receipt: None, child_endings: 0 }
    }

    pub(super) fn link(&self) -> &'a Link {
        self.link
    }

    pub(super) fn state(&self) -> &State {
        &self.state
    }

    pub(super) fn receipt(&self) -> Option<Receipt> {
        self.receipt
    }

    pub(super) fn history(&self) -> &[Entry] {
        self.history
    }

    pub(super) fn child_endings(&self) -> u32 {
        self.child_endings
    }

    /// Queues warnings for the user, sent with the next write.
    pub(super) fn warn(&mut self, warnings: impl IntoIterator<Item = String>) {
        self.unsaved.warnings.extend(warnings);
    }

    /// Queues the time of a call, sent with the next write.
    pub(super) fn time(&mut self, time: ToolTime) {
        self.unsaved.tool_times.push(time);
    }

    pub(super) fn append(&mut self, entry: Entry) {
        self.unsaved.entries.push(entry.clone());
        self.state.apply(entry);
    }

    /// Appends an entry with its request's cost. Call [`Self::settle`] before anything that waits.
    pub(super) fn append_paid(&mut self, entry: Entry, settlement: Option<Settlement>) {
        debug_assert!(self.unsaved.settlement.is_none(), "a settlement would be lost");
        self.unsaved.settlement = settlement;
        self.append(entry);
    }

    /// Applies an entry that a background task has already stored.
    pub(super) fn absorb(&mut self, entry: Entry) {
        self.history.push(entry.clone());
        self.state.apply(entry);
    }

    /// Flushes if something paid for is unsaved.
    pub(super) async fn settle(&mut self) -> Result<(), Failure> {
        if self.unsaved.settlement.is_some() { self.flush().await } else { Ok(()) }
    }

    pub(super) async fn flush(&mut self) -> Result<(), Failure> {
        let settles = self.unsaved.settlement.is_some();
        if settles || !self.unsaved.entries.is_empty() || !self.unsaved.warnings.is_empty() {
            let record = std::mem::take(&mut self.unsaved);
            let entries = record.entries.clone();
            let receipt = self.link.record(record).await?;
            self.history.extend(entries);
            self.child_endings = receipt.child_endings;
            self.receipt = settles.then_some(receipt).or(self.receipt);
        }
        Ok(())
    }
}
