//! The decisions of the queue's protocol, for a task that runs on another machine.
//!
//! Any message may be lost, late or repeated, and a worker may vanish and return. [`Lease`] says
//! which worker counts, and [`Numbers`] and [`Replies`] make each of its calls take effect once.
//! `orch-queue` carries the messages.

mod calls;
mod lease;

use serde::{Deserialize, Serialize};

pub use self::calls::{Arrival, Numbers, Replies};
pub use self::lease::{CANCEL_TIMEOUT, Cancellation, Claim, LEASE, Lease, TICK};

/// Counts the claims of one task. The coordinator keeps the count, since a server may lose it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Epoch(u32);
