//! What is known of a command's output while it is being written.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::Instant;

use super::handle::Handle;
use super::search::Match;

const LONGEST_WAIT: Duration = Duration::from_secs(600);

pub struct Live {
    pub(super) handle: Handle,
    pub(super) progress: watch::Sender<Progress>,
    /// The first lines that look like errors. They are kept even if the quota drops them from disk.
    pub(super) errors: Mutex<Vec<Match>>,
    /// How far the model has read.
    cursor: AtomicU64,
    end_was_told: AtomicBool,
}

#[derive(Clone, Default)]
pub(super) struct Progress {
    pub len: u64,
    /// How often output has arrived, even if it added no text.
    pub writes: u64,
    /// A last line that has no newline yet, or a count of repeats. It is not in the log yet.
    pub unfinished: String,
    /// When watched lines can be delivered, if any are waiting.
    pub alarm: Option<Instant>,
    /// How the command ended, worded to follow "The job".
    pub ending: Option<String>,
}

impl Live {
    pub(super) fn new(handle: Handle) -> Self {
        Self {
            handle,
            progress: watch::Sender::default(),
            errors: Mutex::default(),
            cursor: AtomicU64::new(0),
            end_was_told: AtomicBool::new(false),
        }
    }

    pub fn handle(&self) -> &Handle {
        &self.handle
    }

    pub(crate) fn len(&self) -> u64 {
        self.progress.borrow().len
    }

    pub(crate) fn writes(&self) -> u64 {
        self.progress.borrow().writes
    }

    pub(crate) fn unfinished(&self) -> String {
        self.progress.borrow().unfinished.clone()
    }

    pub fn cursor(&self) -> u64 {
        self.cursor.load(Ordering::Relaxed)
    }

    pub(crate) fn mark_read(&self, offset: u64) {
        self.cursor.fetch_max(offset, Ordering::Relaxed);
    }

    /// Makes any wait for this job end at `alarm`, when there will be watched lines to deliver.
    pub(crate) fn set_alarm(&self, alarm: Option<Instant>) {
        self.progress.send_modify(|progress| progress.alarm = alarm);
    }

    /// Call it after the last write. `ending` follows the words "The job".
    pub fn end(&self, ending: String) {
        self.progress.send_modify(|progress| progress.ending = Some(ending));
    }

    pub fn ending(&self) -> Option<String> {
        self.progress.borrow().ending.clone()
    }

    /// The ending, if there is one and the model has not been told of it.
    pub(crate) fn take_ending(&self) -> Option<String> {
        self.ending().filter(|_| !self.end_was_told.swap(true, Ordering::Relaxed))
    }

    /// Waits for the end or the alarm, as long as a model has asked to.
    pub(crate) async fn wait_for_end(&self, seconds: f64) {
        let limit = Duration::try_from_secs_f64(seconds.max(0.0)).unwrap_or(LONGEST_WAIT);
        self.wait(limit.min(LONGEST_WAIT), |_| false).await;
    }

    /// Waits for output beyond the first `writes` and then for a `pause`, within `limit`.
    pub(crate) async fn wait_for_pause(&self, mut writes: u64, pause: Duration, limit: Duration) {
        let latest = Instant::now() + limit;
        self.wait(limit, |progress| progress.writes > writes).await;
        while self.writes() > writes && Instant::now() < latest {
            writes = self.writes();
            self.wait(pause, |progress| progress.writes > writes).await;
        }
    }

    /// Waits for the end, the alarm or `enough`, but no longer than `limit`.
    pub(super) async fn wait(&self, limit: Duration, enough: impl Fn(&Progress) -> bool) {
        let latest = Instant::now() + limit;
        let mut changes = self.progress.subscribe();
        loop {
            let deadline = {
                let progress = changes.borrow_and_update();
                if progress.ending.is_some() || enough(&progress) {
                    return;
                }
                progress.alarm.map_or(latest, |alarm| alarm.min(latest))
            };
            tokio::select! {
                biased;
                () = tokio::time::sleep_until(deadline) => return,
                _ = changes.changed() => {}
            }
        }
    }
}
