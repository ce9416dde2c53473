//! Agents, models and money: the vocabulary that the rest of orch shares.
//!
//! This crate knows no git, no workflow and no database. Its Rust API is internal to orch and may
//! change in any release.

pub mod agent;
pub mod catalog;
pub mod checkout;
pub mod effort;
pub mod engine;
pub mod failure;
pub mod finding;
pub mod guidance;
pub mod hook;
pub mod language_server;
pub mod message;
pub mod model;
pub mod money;
pub mod network;
pub mod permission;
pub mod price;
pub mod provider;
pub mod script;
pub mod settings;
pub mod size;
pub mod tool;
pub mod usage;
