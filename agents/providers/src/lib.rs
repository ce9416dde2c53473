//! Clients for model providers.
//!
//! A [`Client`] makes one try and reports what it may have cost; [`metered`] adds reservations and
//! retries. Usage that did not arrive is never reported as zero, and no message holds a key.
//!
//! For a request, `history` repairs the conversation and each API's module encodes it. For a reply,
//! `stream` feeds events to that API's assembler, `billing` prices the usage and `errors`
//! classifies a failure. [`forward`] takes in the requests of other programs.

mod billing;
mod chat;
mod client;
mod credentials;
mod embeddings;
mod endpoint;
mod errors;
mod exchange;
pub mod forward;
#[cfg(test)]
mod fuzz;
mod history;
mod json;
mod machine;
mod messages;
pub mod metered;
mod network;
pub mod probe;
mod quirks;
mod remote;
mod responses;
mod script;
mod stream;
pub mod tokens;
mod vertex;
mod window;
mod wire;

pub use client::{Client, Prepared, SetupError};
pub use errors::retry_after;
pub use exchange::{Exchange, Fault, Purpose, RawReply, Reply, Request};
pub use machine::Machine;
pub use network::{causes, client_for, client_through};
