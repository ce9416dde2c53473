//! Repository work, through the `git` program.
//!
//! Orch adds objects, refs under `refs/orch/` and the branches that it is asked to move. It never
//! changes the user's files, index, `HEAD`, configuration or stash.
//!
//! The work is synchronous inside and runs off the async threads. A write that has begun runs
//! to its end even if its future is dropped, so cancellation leaves nothing half done.

mod abort;
mod branches;
pub mod bundle;
mod config;
mod decoded_diff;
mod dirty;
mod error;
#[cfg(any(test, feature = "testing"))]
pub mod fixture;
pub mod history;
mod identity;
mod import;
mod listing;
pub mod log;
pub mod merge;
pub mod message;
mod patches;
pub mod pool;
mod program;
mod push;
mod raw_diff;
mod read;
mod repository;
mod sign;
mod submodules;
#[cfg(test)]
mod tests;
mod transfer;

pub use error::{Error, Result};
pub use identity::repository_name;
pub use patches::Patch;
pub use program::{OLDEST_VERSION, Version, version};
pub use push::Remote;
pub use raw_diff::RawChange;
pub use read::MAX_FILE_BYTES;
pub use repository::Repository;

pub use error::At;
pub use import::{Edit, NewCommit};
pub use listing::{Listing, Object, is_attributes};
pub use program::{Git, blocking, join_paths, split_paths};

/// Each session has a folder of refs here, which keep its snapshots and commits from gc.
const SNAPSHOTS: &str = "refs/orch/snapshots/";
