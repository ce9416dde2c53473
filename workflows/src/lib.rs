//! The workflow language: reads a workflow, the user's settings and agent files into a [`Plan`].
//!
//! [`compile`] does no I/O of its own and reports every mistake at once. Nothing that a file says
//! is ignored: a key takes effect or is refused.
//!
//! This crate's Rust API is internal to orch and may change in any release.

mod branch;
mod compile;
mod diagnostic;
mod duration;
mod fan_out;
mod front_matter;
mod globs;
pub mod guidance;
mod keys;
mod models;
mod plan;
mod reader;
mod render;
mod schema;
pub mod shipped;
mod source;
mod span;
mod task;
mod task_id;
mod template;
mod tree;
mod yaml;

pub use compile::{Host, Overrides, Purpose, Sources, compile};
pub use diagnostic::Diagnostics;
pub use duration::{BadDuration, parse_duration};
pub use fan_out::{Expansion, FanOut, FileQuery, MAX_ITEMS, item_keys};
pub use models::ModelError;
pub use plan::{Filter, Plan};
pub use render::Rendered;
pub use schema::schema;
pub use source::{MAX_FILE_BYTES, SourceFile};
pub use task::{Kind, Role, Task};
pub use task_id::TaskId;
pub use template::{RenderError, Scope};
pub use tree::Tree;
pub use yaml::read_yaml;
