//! The tools that a model can call, and the permission rules and hooks that restrict them.

pub mod builtin;
mod comparison;
pub mod findings;
pub mod hooks;
pub mod lsp;
pub mod mcp;
pub mod permissions;
pub mod schema;
pub mod scope;
mod variables;
pub mod web;
