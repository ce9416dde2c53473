//! Reports, each computed from a run's stored state.
//!
//! In all of them, text from a model or a repository is escaped, scripted replies are labelled, and
//! a run that left work undone says so.

mod branches;
mod codequality;
mod digest;
mod files;
mod findings;
mod forecast;
mod github;
mod html;
mod junit;
pub(crate) mod markdown;
mod next_steps;
mod prose;
mod result;
mod sarif;
mod summary;

pub(crate) use self::branches::result_branches;
pub(crate) use self::digest::{Digest, SCRIPTED, clipped, spent_of_cap};
pub(crate) use self::files::Reports;
pub(crate) use self::forecast::Forecast;
pub(crate) use self::result::RunResult;
pub(crate) use self::summary::{closing, summary, task_details};
