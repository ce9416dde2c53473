//! The only writer of a run's store. It keeps spare disk space for when the disk fills.

use std::io::{self, Read};
use std::path::PathBuf;

use jiff::Timestamp;
use orch_agents::failure::{Failure, FailureKind};
use orch_core::effect::{Batch, Written};
use orch_core::state::Change;

use super::{RunFolder, RunLock, Store};
use crate::error::{Error, OrError};
use crate::events::Stamped;

/// Enough for the replies in flight and the run's ending.
const BALLAST_BYTES: u64 = 2 << 20;

#[derive(Debug)]
pub(crate) struct Writer {
    store: Store,
    /// Kept, in order, until a write succeeds, so that a store that recovers has no gaps.
    unwritten: (Vec<Change>, Vec<Stamped>),
    /// A file that is deleted when a write fails, to make room for what is already paid for.
    ballast: Option<PathBuf>,
    _lock: RunLock,
}

impl Writer {
    pub(crate) fn new(folder: &RunFolder, lock: RunLock, store: Store) -> Result<Self, Error> {
        // Discard cancel requests that came too late for the previous invocation.
        folder
            .take_cancel_requests()
            .or_error(|| format!("cannot use {}", folder.path.display()))?;
        let ballast = Some(folder.ballast());
        let writer = Self { store, unwritten: Default::default(), ballast, _lock: lock };
        // Random bytes, so that they take space on a compressing file system too.
        let fill = || {
            let mut random = fs_err::File::open("/dev/urandom")?.take(BALLAST_BYTES);
            io::copy(&mut random, &mut fs_err::File::create(folder.ballast())?)
        };
        fill().map_err(|error| {
            Error::new(error)
                .hint("free some disk space (`orch clean` may help) or restore write access")
        })?;
        Ok(writer)
    }

    pub(crate) fn store(&self) -> &Store {
        &self.store
    }

    pub(crate) fn store_mut(&mut self) -> &mut Store {
        &mut self.store
    }

    /// Stores the batch in one transaction. Returns the result, and its events with timestamps.
    pub(crate) fn write(&mut self, run_id: &str, batch: Batch) -> (Written, Vec<Stamped>) {
        let time = Timestamp::now();
        let stamp = |event| Stamped { time, run_id: run_id.to_owned(), event };
        let events: Vec<_> = batch.events.into_iter().map(stamp).collect();
        self.unwritten.0.extend(batch.changes);
        self.unwritten.1.extend(events.iter().cloned());
        let Err(cause) = self.commit() else { return (Written::Stored, events) };
        self.drop_ballast();
        (self.commit().map_or_else(Written::Failed, |()| Written::StoredInReserve(cause)), events)
    }

    fn commit(&mut self) -> Result<(), Failure> {
        let written = self.store.write(&self.unwritten.0, &self.unwritten.1);
        written.map_err(|error| Failure::new(FailureKind::Storage, error))?;
        self.unwritten = Default::default();
        Ok(())
    }

    fn drop_ballast(&mut self) {
        if let Some(Err(error)) = self.ballast.take().map(fs_err::remove_file) {
            tracing::debug!(%error, "the ballast file stays");
        }
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        self.drop_ballast();
    }
}
