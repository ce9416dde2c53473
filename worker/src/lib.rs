//! Runs one task from start to commit.
//!
//! This crate holds all that a machine needs to do a task, and knows no task graph and no
//! database. Its Rust API is internal to orch and may change in any release.

pub mod cache;
mod credential_files;
pub mod executor;
mod merge;

pub use self::credential_files::credential_files;
