//! What a branch has changed: where it began, and each file's diff since then.

mod base;
mod blame;
mod changes;
#[cfg(test)]
mod tests;

pub use blame::Origin;
pub use changes::{FileChange, FileKind, Patch};
