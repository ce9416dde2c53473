//! Reads back what earlier reviews left on a request, and how people answered it.

use std::collections::{BTreeMap, HashMap};

use orch_base::text::clip;
use orch_core::threads::{Dismissal, Threads, Tracked};
use serde::{Deserialize, Serialize};

use super::forge::{Account, Comment, Forge, Revision, Thread, User};
use super::http::Fault;
use super::marker::{self, Record};

const LONGEST_REASON: usize = 300;

/// What `orch threads` prints, and `orch run --threads` reads.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct ThreadsFile {
    title: String,
    description: String,
    /// By the name of their workflow.
    findings: BTreeMap<String, Vec<Tracked>>,
    dismissals: BTreeMap<String, Dismissal>,
}

impl ThreadsFile {
    pub(crate) fn of_workflow(mut self, name: &str) -> Threads {
        let findings = self.findings.remove(name).unwrap_or_default();
        Threads {
            title: self.title,
            description: self.description,
            findings,
            dismissals: self.dismissals,
        }
    }
}

/// Orch's own threads on a request that are not marked as fixed, by fingerprint.
pub(super) async fn own(
    forge: &impl Forge,
    number: u64,
    account: Account,
) -> Result<HashMap<String, Thread>, Fault> {
    let with_fingerprint = |thread: Thread| {
        Some((marker::fingerprint_in(thread.first.text_by(account)?)?.to_owned(), thread))
    };
    Ok(forge.threads(number).await?.into_iter().filter_map(with_fingerprint).collect())
}

/// Without a `key`, it takes each summary whose key is its workflow's name.
pub(super) async fn read(
    forge: &impl Forge,
    at: &Revision,
    account: Account,
    threads: &HashMap<String, Thread>,
    key: Option<&str>,
) -> Result<ThreadsFile, Fault> {
    let mut findings = BTreeMap::new();
    for comment in forge.comments(at.number).await? {
        let Some(text) = comment.text_by(account) else { continue };
        let is_wanted =
            |it: &Record| marker::summarized_in(text, key.unwrap_or(&it.workflow)).is_some();
        if let Some(record) = Record::of(text).filter(is_wanted) {
            findings.entry(record.workflow).or_insert(record.findings);
        }
    }
    let (mut dismissals, mut writers) = (BTreeMap::new(), HashMap::new());
    for (fingerprint, thread) in threads {
        for (user, dismissal) in candidates(thread, account) {
            let can_write = match writers.get(&user.id) {
                Some(known) => *known,
                None => forge.can_write(user).await?,
            };
            writers.insert(user.id, can_write);
            if can_write {
                dismissals.insert(fingerprint.clone(), dismissal);
                break;
            }
        }
    }
    Ok(ThreadsFile {
        title: at.title.clone(),
        description: at.description.clone(),
        findings,
        dismissals,
    })
}

/// Who answered or resolved the thread, with the latest answer first. Orch resolves threads and
/// never answers one, so its own account counts only for an answer.
fn candidates(thread: &Thread, account: Account) -> impl Iterator<Item = (&User, Dismissal)> {
    let answers = thread.replies.iter().rev().filter_map(|Comment { author, body, .. }| {
        let (user, reason) = (author.as_ref()?, clip(body.as_deref()?.trim(), LONGEST_REASON));
        Some((user, Dismissal::Answered { by: user.name().to_owned(), reason }))
    });
    let resolver =
        thread.resolver.iter().filter(move |user| thread.is_resolved && user.id != account.id);
    answers.chain(resolver.map(|user| (user, Dismissal::Resolved { by: user.name().to_owned() })))
}
