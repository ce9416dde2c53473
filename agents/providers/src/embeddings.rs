//! OpenAI's Embeddings API, which compatible servers also have. Its replies are not streamed.

use orch_agents::message::Stop;
use orch_agents::model::Model;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::Reply;
use crate::billing::Usage;
use crate::errors::ApiError;
use crate::json::take;
use crate::wire::{Assembler, PartialReply, Progress};

pub(crate) const PATH: &str = "embeddings";

pub(crate) fn encode(model: &Model, texts: &[&str]) -> Value {
    json!({"model": model.id.name(), "input": texts, "encoding_format": "float"})
}

/// The vectors in the order of their texts, if the reply has `count` usable ones of one length.
pub(crate) fn vectors(reply: Reply, count: usize) -> Option<Vec<Vec<f32>>> {
    #[derive(Deserialize)]
    struct Row {
        /// Gemini leaves out an index of 0.
        #[serde(default)]
        index: usize,
        embedding: Vec<f32>,
    }
    let mut rows: Vec<Row> = serde_json::from_value(reply.turn.native?.wire).ok()?;
    rows.sort_by_key(|row| row.index);
    let length = rows.first()?.embedding.len();
    let is_usable = |Row { embedding, .. }: &Row| {
        embedding.len() == length && embedding.iter().map(|it| it * it).sum::<f32>().is_normal()
    };
    (rows.len() == count && rows.iter().all(is_usable))
        .then(|| rows.into_iter().map(|row| row.embedding).collect())
}

#[derive(Default)]
pub(crate) struct Rows {
    data: Option<Value>,
    usage: Option<Usage>,
}

impl Assembler for Rows {
    fn event(&mut self, _: Value) -> Result<Progress, ApiError> {
        Err(ApiError::from_text("it streamed a reply to a request for embeddings"))
    }

    fn whole(&mut self, mut body: Value) -> Result<Progress, ApiError> {
        if let Some(error) = ApiError::within(&body) {
            return Err(error);
        }
        let usage = Usage::inclusive(&body["usage"], "prompt_tokens", "completion_tokens");
        // There is no output, so none is stated.
        self.usage = usage.map(|usage| Usage { is_final: true, ..usage });
        self.data = Some(take(&mut body, "data"));
        Ok(Progress::End)
    }

    fn usage(&self) -> Option<Usage> {
        self.usage.clone()
    }

    fn finish(self: Box<Self>) -> Option<PartialReply> {
        let (text, calls) = Default::default();
        Some(PartialReply { text, calls, wire: self.data?, stop: Stop::Done })
    }
}
