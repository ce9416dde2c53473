//! Metered requests for embeddings.

use orch_agents::failure::{Failure, FailureKind};
use orch_agents::model::Model;
use orch_protocol::link::{Link, Record};
use tokio_util::sync::CancellationToken;

use super::{BilledReply, MeteredClient, ModelCall};
use crate::embeddings;
use crate::tokens::{BYTES_PER_TOKEN, TokenEstimate};

/// The most tokens that a model puts around one text.
const FRAMING: usize = 8;

impl MeteredClient {
    /// One vector for each text, of which the model sees as much as surely fits its window.
    pub async fn embed(
        &self,
        link: &Link,
        model: &Model,
        texts: &[&str],
        cancel: &CancellationToken,
    ) -> Result<Vec<Vec<f32>>, Failure> {
        let unusable = |what| Failure::new(FailureKind::Provider, format!("{} {what}", model.id));
        let room = (model.context_window as usize).saturating_sub(FRAMING);
        let texts = Vec::from_iter(texts.iter().map(|it| &it[..it.floor_char_boundary(room)]));
        let prepared = self.client_for(model)?.prepare_embedding(model, &texts);
        let prepared = prepared.ok_or_else(|| unusable("is scripted, and has no embeddings"))?;
        let prompt_tokens = TokenEstimate {
            estimate: prepared.bytes() / BYTES_PER_TOKEN,
            bound: prepared.bytes() + (texts.len() * FRAMING) as u64,
            hidden: 0,
        };
        let (prepared, output_limit, output_floor) = (&prepared, 0, 0);
        let call =
            ModelCall { model, prepared, prompt_tokens, output_limit, output_floor, prefix: None };
        let billed = self.ask(link, call, cancel, cancel).await;
        let BilledReply { reply, settlement, .. } =
            billed.map_err(|error| error.into_failure(&model.id))?;
        link.record(Record { settlement: Some(settlement), ..Record::default() }).await?;
        embeddings::vectors(reply, texts.len())
            .ok_or_else(|| unusable("did not give one vector for each text"))
    }
}
