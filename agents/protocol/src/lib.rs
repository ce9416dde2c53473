//! What passes between a coordinator and a task: the assignment, the calls and the transcript.
//!
//! Transcripts, outcomes and traces are stored, so their serialized names must not change.

pub mod assignment;
pub mod frame;
pub mod link;
pub mod merge;
pub mod outcome;
pub mod revision;
pub mod trace;
pub mod transcript;
