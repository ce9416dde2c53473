//! Answers lookups in the repository's memory, and updates it from the items that have finished.

use std::pin::pin;
use std::sync::Arc;

use orch_agents::model::Model;
use orch_core::effect::{FinishedItem, Input};
use orch_core::state::RunInfo;
use orch_protocol::link::{Link, Recall};
use orch_protocol::transcript::Entry;
use tokio_util::sync::CancellationToken;

use super::Services;
use super::calls::Lookup;
use crate::error::Error;
use crate::memory::{Embedder, Finished, MemoryUpdate};
use crate::store::Store;

pub(super) async fn look_up(services: Arc<Services>, lookup: Lookup) -> Vec<Input> {
    let Lookup { recall, link, mut reply } = lookup;
    let answer = match (&services.memory, &services.embedding_model, &recall) {
        (Some(memory), Some(model), Recall::Search { query }) => {
            let (client, cancel) = (services.executor.worker.client(), CancellationToken::new());
            let embedder = Embedder { model, client, link: &link, cancel: &cancel };
            let mut search = pin!(memory.search_hybrid(query, embedder));
            tokio::select! {
                answer = &mut search => answer,
                () = reply.closed() => {
                    // It still has a request to settle.
                    cancel.cancel();
                    search.await
                }
            }
        }
        (Some(memory), ..) => Ok(memory.recall(&recall)),
        (None, ..) => Ok(Err("memory is off".into())),
    };
    drop(reply.send(answer));
    Vec::new()
}

/// Reads the store before it returns, so that the future does not borrow it.
pub(super) fn update(
    services: Arc<Services>,
    store: &Store,
    info: &RunInfo,
    model: Model,
    items: Vec<FinishedItem>,
    link: Link,
    cancel: CancellationToken,
) -> impl Future<Output = Vec<Input>> + use<> {
    let (run_id, workflow) = (info.id.clone(), info.name.clone());
    let finished: Result<_, _> = items.into_iter().map(|item| with_notes(store, item)).collect();
    async move {
        let warnings = match (&services.memory, finished) {
            (Some(memory), Ok(finished)) => {
                let upkeep = MemoryUpdate {
                    run_id: &run_id,
                    workflow: &workflow,
                    finished,
                    model: &model,
                    client: services.executor.worker.client(),
                    link: &link,
                    cancel: &cancel,
                };
                memory.upkeep(upkeep).await
            }
            (_, Err(error)) => vec![format!("memory was not updated: {error}")],
            (None, _) => Vec::new(),
        };
        warnings.into_iter().map(Input::Warning).chain([Input::MemoryUpdated]).collect()
    }
}

fn with_notes(store: &Store, item: FinishedItem) -> Result<Finished, Error> {
    let FinishedItem { id, session_id, summary } = item;
    let notes = |entry| if let Entry::Noted { notes } = entry { notes } else { Vec::new() };
    let notes = store.entries(&session_id)?.into_iter().flat_map(notes).collect();
    Ok(Finished { id, session_id, summary, notes })
}
