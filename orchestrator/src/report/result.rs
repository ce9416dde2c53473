//! The JSON result. Every key is always present, and keys are public: add, never rename.

use orch_agents::failure::Failure;
use orch_agents::finding::Unplaced;
use orch_agents::money::Ticks;
use orch_base::git::CommitId;
use orch_core::completion::Completion;
use orch_core::nights::nights;
use orch_core::review::coverage::{dropped_findings, unreviewed};
use orch_core::review::{Refuted, Review, RunFinding};
use orch_core::state::{Enforcement, LeftOut, Night, RunState};
use orch_core::status::Status;
use orch_core::usage::Usage;
use serde::Serialize;

use super::Forecast;

const VERSION: u32 = 1;

#[derive(Debug, Serialize)]
pub(crate) struct RunResult<'a> {
    version: u32,
    run_id: &'a str,
    name: &'a str,
    status: Status,
    error: Option<&'a Failure>,
    base: &'a CommitId,
    scripted: bool,
    budget: Budget,
    usage: &'a Usage,
    forecast: Option<Forecast>,
    nights: Vec<Night>,
    findings: Vec<RunFinding>,
    dismissed_findings: Vec<RunFinding>,
    refuted_findings: Vec<Refuted>,
    unplaced_findings: Vec<Unplaced>,
    fixed_findings: Vec<RunFinding>,
    unreviewed: Vec<LeftOut>,
    dropped_findings: u32,
    tasks: Vec<Completion<'a>>,
}

#[derive(Debug, Serialize)]
struct Budget {
    limit_usd_ticks: Option<Ticks>,
    limit_tokens: Option<u64>,
    enforcement: Enforcement,
}

impl<'a> RunResult<'a> {
    pub(crate) fn of(state: &'a RunState) -> Self {
        let (info, review) = (&state.info, Review::of(state));
        Self {
            version: VERSION,
            run_id: &info.id,
            name: &info.name,
            status: state.status(),
            error: info.ending.as_ref().and_then(|ending| ending.cause.as_ref()),
            base: &info.base,
            scripted: info.is_scripted,
            budget: Budget {
                limit_usd_ticks: info.cap.usd,
                limit_tokens: info.cap.tokens,
                enforcement: info.enforcement(),
            },
            usage: &state.usage,
            forecast: Forecast::of(state),
            nights: nights(state),
            findings: review.open,
            dismissed_findings: review.dismissed,
            refuted_findings: review.refuted,
            unplaced_findings: review.unplaced,
            fixed_findings: review.fixed,
            unreviewed: unreviewed(state),
            dropped_findings: dropped_findings(state),
            tasks: state.ordered_items().into_iter().map(|it| Completion::of(state, it)).collect(),
        }
    }
}
