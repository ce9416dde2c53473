//! Runs tasks on other machines, through NATS JetStream.
//!
//! For each task the [`Dispatcher`] puts a ticket on a work queue. The worker that holds the
//! ticket's lease claims the task, and the dispatcher passes its calls to the local
//! [`Link`](orch_protocol::link::Link), so the coordinator stays the only writer.
//!
//! JetStream decides who gets a ticket, but does not fence. So each claim is given an epoch, and
//! only the latest epoch may record, reserve or finish. Any message may be lost or repeated.
//! Those decisions are in [`orch_core::remote`].

mod address;
mod commits;
mod connection;
mod dispatcher;
mod error;
mod files;
mod payload;
mod protocol;
mod service;

pub use self::connection::Connection;
pub use self::dispatcher::{Dispatcher, Run};
pub use self::error::Error;
pub use self::service::{Machine, Stop, serve};
pub use crate::address::QueueOptions;
