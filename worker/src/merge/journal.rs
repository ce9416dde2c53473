//! A merge's verdicts and resolutions, as a fold over its entries.
//!
//! A resumed merge starts again from the first item, but reruns nothing: verdicts are keyed by the
//! tree that was verified, and resolutions by the conflict.

use std::collections::HashMap;

use orch_agents::failure::{Failure, FailureKind};
use orch_base::git::CommitId;
use orch_protocol::assignment::SessionSpec;
use orch_protocol::link::{Link, Record};
use orch_protocol::merge::STEP_NAME;
use orch_protocol::outcome::Activity;
use orch_protocol::revision::REDO;
use orch_protocol::transcript::{self, Entry};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Verdict {
    Passed,
    /// With the command and the tail of its output.
    Failed(String),
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(tag = "step", rename_all = "snake_case")]
pub(super) enum Step {
    Verified {
        /// A digest of the tree, the commands, and whether this is the first or second run.
        key: String,
        verdict: Verdict,
    },
    /// The entries from here to the next step belong to this conversation.
    Resolving(Case),
    Concluded(Concluded),
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Concluded {
    pub(super) case: Case,
    /// The resolved files, or why there are none.
    pub(super) resolution: Result<CommitId, String>,
}

/// A conflict as it was given to the resolver.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Case {
    /// A digest that is the same whenever this item meets this conflict.
    pub(super) conflict: String,
    /// The commit with the items before this one.
    pub onto: CommitId,
    /// `onto` plus this item, with conflict markers.
    pub marked: CommitId,
}

pub(super) struct Conversation {
    pub(super) case: Case,
    /// Begins with the earlier conversations' restarts, whose count names its shell's state folder.
    conversation: Vec<Entry>,
    /// `None` while the conversation can go on.
    pub(super) resolution: Option<Result<CommitId, String>>,
}

pub(super) struct Journal<'a> {
    link: &'a Link,
    verdicts: HashMap<String, Verdict>,
    /// Oldest first.
    conversations: Vec<Conversation>,
}

impl<'a> Journal<'a> {
    pub(super) fn replay(link: &'a Link, history: Vec<Entry>) -> Result<Self, Failure> {
        let mut journal = Self { link, verdicts: HashMap::new(), conversations: Vec::new() };
        let mut open = None;
        for entry in history {
            match (entry, &open) {
                (Entry::Step { name, data, .. }, _) if name == STEP_NAME => {
                    let step = serde_json::from_value(data).map_err(unreadable)?;
                    open =
                        if let Step::Resolving(case) = &step { Some(case.clone()) } else { None };
                    journal.note(step);
                }
                (Entry::Step { name, .. }, _) if name == REDO => {
                    journal.verdicts.retain(|_, verdict| *verdict == Verdict::Passed);
                    journal.conversations.retain(|it| !matches!(it.resolution, Some(Err(_))));
                }
                (Entry::Step { .. }, _) | (_, None) => {}
                (entry, Some(case)) => journal.conversation_for(case).conversation.push(entry),
            }
        }
        Ok(journal)
    }

    /// `text` is for people who read the transcript.
    pub(super) async fn record(&mut self, step: Step, text: String) -> Result<(), Failure> {
        self.append(vec![step.entry(text)?]).await?;
        self.note(step);
        Ok(())
    }

    /// Begins or resumes the case's conversation, and returns it for a session to extend.
    pub(super) async fn open(
        &mut self,
        case: &Case,
        resolver: &SessionSpec,
        text: String,
    ) -> Result<&mut Vec<Entry>, Failure> {
        let restart =
            self.conversations.iter().all(|it| it.case != *case).then(|| Entry::Restarted {
                model: resolver.model.id.clone(),
                engine: resolver.engines.at(0).map(|engine| engine.name.clone()),
                told: String::new(),
                start: Some(case.marked.clone()),
            });
        let step = Step::Resolving(case.clone()).entry(text)?;
        self.append([step].into_iter().chain(restart.clone()).collect()).await?;
        let conversation = &mut self.conversation_for(case).conversation;
        conversation.extend(restart);
        Ok(conversation)
    }

    /// As [`Journal::record`], and also shows `text` as a warning.
    pub(super) async fn warn(&mut self, step: Step, text: String) -> Result<(), Failure> {
        let entries = vec![step.entry(text.clone())?];
        self.link.record(Record { entries, warnings: vec![text], ..Record::default() }).await?;
        self.note(step);
        Ok(())
    }

    pub(super) fn verdict(&self, key: &str) -> Option<&Verdict> {
        self.verdicts.get(key)
    }

    /// Oldest first.
    pub(super) fn conversations_about(
        &self,
        conflict: &str,
    ) -> impl Iterator<Item = &Conversation> {
        self.conversations
            .iter()
            .filter(move |conversation_for| conversation_for.case.conflict == conflict)
    }

    /// The total over all of the resolver's conversations.
    pub(super) fn activity(&self) -> Activity {
        let mut sum = Activity { attempts: 1, ..Activity::default() };
        for part in self.conversations.iter().map(|it| transcript::activity(&it.conversation)) {
            sum.turns += part.turns;
            sum.tool_calls += part.tool_calls;
            sum.denials += part.denials;
        }
        sum
    }

    fn conversation_for(&mut self, case: &Case) -> &mut Conversation {
        let index =
            self.conversations.iter().rposition(|it| it.case == *case).unwrap_or_else(|| {
                let earlier = self.conversations.last().into_iter().flat_map(|it| &it.conversation);
                let restarts = earlier.filter(|entry| matches!(entry, Entry::Restarted { .. }));
                let (case, conversation) = (case.clone(), restarts.cloned().collect());
                self.conversations.push(Conversation { case, conversation, resolution: None });
                self.conversations.len() - 1
            });
        &mut self.conversations[index]
    }

    fn note(&mut self, step: Step) {
        match step {
            Step::Verified { key, verdict } => _ = self.verdicts.insert(key, verdict),
            Step::Resolving(case) => _ = self.conversation_for(&case),
            Step::Concluded(Concluded { case, resolution }) => {
                self.conversation_for(&case).resolution = Some(resolution);
            }
        }
    }

    async fn append(&self, entries: Vec<Entry>) -> Result<(), Failure> {
        self.link.record(Record { entries, ..Record::default() }).await.map(drop)
    }
}

impl Step {
    fn entry(&self, text: String) -> Result<Entry, Failure> {
        let data = serde_json::to_value(self).map_err(unreadable)?;
        Ok(Entry::Step { name: STEP_NAME.into(), text, data, snapshot: None })
    }
}

fn unreadable(error: serde_json::Error) -> Failure {
    let message = format!(
        "a recorded step of this merge is not valid ({error}); \
         `orch resume --retry-failed` starts the merge afresh"
    );
    Failure::new(FailureKind::Merge, message)
}
