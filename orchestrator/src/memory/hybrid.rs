//! Hybrid search: ranks notes by their embeddings and by BM25 together.

use std::collections::HashMap;

use orch_agents::failure::{Failure, FailureKind};
use orch_agents::model::Model;
use orch_protocol::link::{Link, Record};
use orch_providers::metered::MeteredClient;
use tokio_util::sync::CancellationToken;

use super::index::Found;
use super::vector::Vector;
use super::{FOUND_NOTES, Memory, Shared, today, unreadable};
use crate::error::Error;

const VECTOR_WEIGHT: f64 = 0.7;
const BM25_WEIGHT: f64 = 0.3;
/// The cosine from which a note repeats another.
const NEAR_REPEAT: f64 = 0.95;
/// So many of the longest notes stay within every provider's limits for one request.
const NOTES_PER_REQUEST: usize = 64;

/// Pays through the link of the item that searches.
pub(crate) struct Embedder<'a> {
    pub model: &'a Model,
    pub client: &'a MeteredClient,
    pub link: &'a Link,
    pub cancel: &'a CancellationToken,
}

enum SearchError {
    Request(Failure),
    Store(Error),
}

impl Embedder<'_> {
    async fn embed(&self, texts: &[&str]) -> Result<Vec<Vector>, SearchError> {
        let rows = self.client.embed(self.link, self.model, texts, self.cancel).await;
        Ok(rows.map_err(SearchError::Request)?.iter().map(|it| Vector::new(it)).collect())
    }
}

impl Memory {
    /// Like [`Memory::recall`]. A refusal by the budget or the provider ends the item.
    pub(crate) async fn search_hybrid(
        &self,
        query: &str,
        embedder: Embedder<'_>,
    ) -> Result<Result<String, String>, Failure> {
        match self.nearest(query, &embedder).await {
            Ok(found) => Ok(Ok(self.search_result(&found))),
            Err(SearchError::Store(error)) => Ok(Err(unreadable(error))),
            Err(SearchError::Request(Failure { kind: FailureKind::Provider, message, .. })) => {
                let warnings = vec![format!("the memory was searched by keywords only: {message}")];
                embedder.link.record(Record { warnings, ..Record::default() }).await?;
                Ok(self.search_keywords(query))
            }
            Err(SearchError::Request(failure)) => Err(failure),
        }
    }

    async fn nearest(
        &self,
        query: &str,
        embedder: &Embedder<'_>,
    ) -> Result<Vec<Found>, SearchError> {
        let Shared { files, index, masker, embedding } = &*self.0;
        let notes = index.weightiest(files, masker, today()).map_err(SearchError::Store)?;
        if notes.is_empty() || query.trim().is_empty() {
            return Ok(Vec::new());
        }
        let (model, meaning) =
            (embedder.model.id.to_string(), embedder.embed(&[query]).await?.remove(0));

        // One search at a time, so that no note is paid for twice.
        let turn = embedding.lock().await;
        let mut vectors = index.vectors(files, masker, &model).map_err(SearchError::Store)?;
        // Another model may now be served under the same name.
        vectors.retain(|_, it| it.dimensions() == meaning.dimensions());
        let missing = Vec::from_iter(notes.iter().filter(|it| !vectors.contains_key(&it.id)));
        for batch in missing.chunks(NOTES_PER_REQUEST) {
            let texts = Vec::from_iter(batch.iter().map(|it| it.text.as_str()));
            let ids = batch.iter().map(|it| it.id.clone());
            let new = Vec::from_iter(ids.zip(embedder.embed(&texts).await?));
            index.store_vectors(files, masker, &model, &new).map_err(SearchError::Store)?;
            vectors.extend(new);
        }
        drop(turn);

        let matches = index.matches(files, masker, query).map_err(SearchError::Store)?;
        let bm25 = matches.into_iter().map(|(score, found)| (found.id, score)).collect();
        Ok(rank(notes, &meaning, &vectors, &bm25))
    }
}

/// Nearly every note resembles any query a little, so weighting by author and age would put
/// unrelated notes first. The weights only decide which of two near repeats stays.
fn rank(
    notes: Vec<Found>,
    query: &Vector,
    vectors: &HashMap<String, Vector>,
    bm25: &HashMap<String, f64>,
) -> Vec<Found> {
    // BM25 has no scale of its own, so the best match counts as 1.
    let (best, today) = (bm25.values().copied().fold(f64::MIN_POSITIVE, f64::max), today());
    let score = |note: Found| {
        let meaning = vectors[&note.id].similarity(query).max(0.0);
        let words = bm25.get(&note.id).map_or(0.0, |it| it / best);
        (VECTOR_WEIGHT * meaning + BM25_WEIGHT * words, note)
    };
    let mut scored = Vec::from_iter(notes.into_iter().map(score).filter(|(score, _)| *score > 0.0));
    scored.sort_by(|(a, _), (b, _)| b.total_cmp(a));
    let mut kept: Vec<Found> = Vec::new();
    for (_, note) in scored {
        let repeats = |it: &Found| vectors[&it.id].similarity(&vectors[&note.id]) >= NEAR_REPEAT;
        let is_full = kept.len() == FOUND_NOTES;
        match kept.iter_mut().find(|it| repeats(it)) {
            Some(same) if same.weight(today) < note.weight(today) => *same = note,
            None if !is_full => kept.push(note),
            _ => {}
        }
    }
    kept
}
