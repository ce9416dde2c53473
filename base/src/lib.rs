//! General helpers, independent of agents and workflows.

pub mod diff;
pub mod fs;
pub mod git;
pub mod script;
pub mod secrets;
pub mod text;
