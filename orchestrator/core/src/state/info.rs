//! What is stored of a run as a whole.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;

use jiff::Timestamp;
use orch_agents::failure::Failure;
use orch_agents::finding::Severity;
use orch_agents::money::Ticks;
use orch_agents::usage::Cap;
use orch_base::git::CommitId;
use orch_workflows::{Filter, Overrides};
use serde::{Deserialize, Serialize};

use crate::status::Exit;
use crate::threads::Threads;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RunInfo {
    pub id: String,
    pub name: String,
    pub created: Timestamp,
    /// The checkout that it was started from.
    pub checkout: PathBuf,
    pub base: CommitId,
    /// Where rules and skills are read from.
    pub guidance_commit: CommitId,
    /// Whether `guidance_commit` comes from `--config-from`. Hooks then run from it too.
    pub has_trusted_config: bool,
    pub overrides: Overrides,
    pub cap: Cap,
    /// Whether any model in use can bill more than a request reserves.
    pub is_soft: bool,
    /// Whether any model in use replies from a file.
    pub is_scripted: bool,
    /// The tasks whose findings the run reports.
    pub findings_tasks: Vec<String>,
    pub fail_on: Option<Severity>,
    #[serde(default)]
    pub review: ReviewInfo,
    /// By task, the files that its fan-out gave to no item.
    pub left_out: BTreeMap<String, Vec<LeftOut>>,
    pub reads_cache: bool,
    /// With memory on, the notes that every session starts with.
    pub briefing: Option<Arc<str>>,
    /// For each branch that a merge made, the merge's id and the commit at which orch left it.
    pub merge_branches: BTreeMap<String, (String, CommitId)>,
    /// For each fallback branch of a merge, the name that was wanted but taken.
    #[serde(default)]
    pub displaced_branches: BTreeMap<String, String>,
    /// By task, the merge base found at its first expansion.
    #[serde(default)]
    pub diff_bases: BTreeMap<String, DiffBase>,
    /// The address of its workers' queue, without credentials.
    pub queue: Option<String>,
    /// How many items of each fan-out this invocation may begin.
    #[serde(default)]
    pub sample: Option<usize>,
    #[serde(default)]
    pub revision: RevisionInfo,
    #[serde(default)]
    pub nights: Nights,
    /// How the last invocation ended; `None` while it runs, or if it was killed.
    pub ending: Option<Ending>,
}

/// What a run with findings needs besides its items.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ReviewInfo {
    pub filters: Vec<Filter>,
    pub min_severity: Severity,
    /// The branch that the checkout was on, by which the next run finds this one.
    pub branch: Option<String>,
    pub threads: Threads,
}

/// What a run needs to go on with another workflow or base.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct RevisionInfo {
    /// How often it has been revised.
    pub number: u32,
    /// The workflow's file, from the checkout if it is inside. `None` for a shipped one.
    pub workflow: Option<PathBuf>,
    /// Whether the model in `overrides` was chosen by its key, and not by a flag.
    pub is_model_by_key: bool,
    /// By merge and item, the branch that the item was on before the last revision.
    pub branches: BTreeMap<String, BTreeMap<String, String>>,
    /// The ids of the reviewers' comments that have been passed on.
    pub notes_taken: BTreeSet<String>,
    /// The merges whose `verify` failed on the last start that the run went on from.
    #[serde(default)]
    pub failing_starts: BTreeSet<String>,
}

/// The invocations of a run, which in CI are its nights.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Nights {
    /// The most that this one may spend.
    pub cap: Option<Ticks>,
    /// When this one began. `None` for the first.
    pub began: Option<Timestamp>,
    pub earlier: Vec<Night>,
}

/// Where a run stood at the end of an invocation. It counts the items of fan-outs.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Night {
    pub started: Timestamp,
    pub base: CommitId,
    pub done: usize,
    pub failed: usize,
    pub remaining: usize,
    /// What this invocation took from the cap.
    pub spent_usd_ticks: Ticks,
    /// If not, the amount is an upper bound, or lacks a model without a price.
    pub spent_is_exact: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LeftOut {
    pub path: String,
    /// Such as "binary" or "generated".
    pub reason: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DiffBase {
    /// The value of `changed_since`.
    pub since: String,
    pub commit: CommitId,
    /// Of the last commits since, oldest first and shortened.
    #[serde(default)]
    pub messages: Vec<String>,
}

impl RunInfo {
    /// The cap of this invocation, of which the earlier ones have `spent` this much.
    pub(crate) fn cap_after(&self, spent: Ticks) -> Cap {
        let tonight = self.nights.cap.map(|cap| spent + cap);
        Cap { usd: self.cap.usd.into_iter().chain(tonight).min(), ..self.cap }
    }

    pub fn enforcement(&self) -> Enforcement {
        match (self.cap.is_open(), self.is_soft) {
            (true, _) => Enforcement::None,
            (false, true) => Enforcement::Soft,
            (false, false) => Enforcement::Hard,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Enforcement {
    Hard,
    Soft,
    None,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Ending {
    pub exit: Exit,
    /// What stopped the run as a whole, if anything did.
    pub cause: Option<Failure>,
}
