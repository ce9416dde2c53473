//! The coordinator of a run, as a state machine.
//!
//! [`Coordinator::step`] takes the time and what has happened, and returns what to do. It has no
//! clock, I/O or threads, and its randomness is seeded. Git, hooks, the store and the tasks are
//! [`effect::Effect`]s, and their results come back as [`effect::Input`]s. An effect is released
//! only after the write of the changes that led to it. If that write fails, the run stops.
//!
//! An item passes through `expand`, `resolve`, `admit` and `finish`, in that order.

mod admit;
mod assignment;
mod baseline;
mod branches;
mod breaker;
pub mod budget;
pub mod causes;
mod children;
pub mod completion;
mod coordinator;
mod dependencies;
pub mod effect;
mod ending;
pub mod event;
mod expand;
mod finish;
mod jobs;
mod journal;
mod lineage;
mod merge;
pub mod nights;
pub mod remote;
mod requests;
mod resolve;
mod reuse;
pub mod review;
pub mod revise;
mod run;
mod sample;
mod scheduler;
mod scope;
mod shutdown;
mod standalone;
mod start;
pub mod state;
pub mod status;
#[cfg(test)]
mod testing;
#[cfg(test)]
mod tests;
pub mod threads;
mod throttle;
pub mod usage;

pub use self::coordinator::Coordinator;
pub use self::run::{Invocation, Mode};
pub use self::standalone::Standalone;
