//! What a run reports as it goes. Names and fields are public.

use orch_agents::failure::Failure;
use orch_agents::model::ModelId;
use orch_agents::price::ServiceTier;
use orch_agents::usage::Charge;
use orch_protocol::link::Phase;
use serde::Serialize;

use crate::status::Status;

#[derive(Clone, Debug, Serialize)]
#[serde(tag = "event", rename_all = "snake_case")]
pub enum RunEvent {
    RunStarted {
        name: String,
        resumed: bool,
    },
    TaskStarted {
        id: String,
        session_id: String,
    },
    TaskPhase {
        id: String,
        phase: Phase,
    },
    RequestSettled {
        id: String,
        model: ModelId,
        charge: Charge,
    },
    MergeAdvanced {
        id: String,
        message: String,
    },
    TaskEnded {
        id: String,
        status: Status,
        error: Option<Failure>,
        replayed: bool,
    },
    ProviderPaused {
        provider: String,
        cause: String,
    },
    ProviderResumed {
        provider: String,
    },
    FallbackStarted {
        model: ModelId,
        service_tier: ServiceTier,
        fallback: ModelId,
        fallback_tier: ServiceTier,
        cause: String,
    },
    FallbackEnded {
        model: ModelId,
        service_tier: ServiceTier,
    },
    Warning {
        message: String,
    },
    RunStopping {
        cause: Failure,
    },
    RunEnded {
        status: Status,
    },
}
