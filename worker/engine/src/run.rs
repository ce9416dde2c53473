//! What the parts of one attempt share.

use orch_agents::failure::Failure;
use orch_protocol::link::Record;
use orch_protocol::transcript::{Answer, Entry};
use orch_providers::RawReply;
use orch_providers::forward::PromptMeter;
use std::collections::HashSet;

use crate::EngineContext;
use crate::home::Home;
use crate::server::Server;
use crate::state::State;

pub(crate) struct Run<'a> {
    pub context: EngineContext<'a>,
    pub state: State,
    pub home: Home,
    pub server: Server,
    pub meter: PromptMeter,
    /// Whether the program stores its conversation, and orch finds each reply there.
    pub is_storing: bool,
    /// The files or the conversation may have changed since the last checkpoint.
    pub is_checkpoint_due: bool,
    /// The tool results that the next checkpoint records.
    pub answers: Vec<Answer>,
    /// The last reply from before an interruption, which the program may never have seen.
    pub replay: Option<RawReply>,
    /// A reply whose client had gone, and the digest of its request.
    pub undelivered: Option<(blake3::Hash, RawReply)>,
    /// How many replies the program has had in this invocation.
    pub replies: u32,
    /// How many requests in a row the provider has rejected.
    pub rejections: u32,
    /// The last request did not fit the context window.
    pub has_overflowed: bool,
    /// The program has sent a request, so it knows the proxy.
    pub has_asked: bool,
    /// The texts that hold no secret. Each request repeats most of the one before.
    pub clean_texts: HashSet<blake3::Hash>,
    pub is_budget_low: bool,
}

impl Run<'_> {
    pub(crate) async fn append(&mut self, entries: Vec<Entry>) -> Result<(), Failure> {
        self.record(Record { entries, ..Record::default() }).await
    }

    pub(crate) async fn warn(&mut self, warning: &str) -> Result<(), Failure> {
        let warnings = vec![self.context.masker.mask(warning).into_owned()];
        self.record(Record { warnings, ..Record::default() }).await
    }

    pub(crate) async fn record(&mut self, record: Record) -> Result<(), Failure> {
        let (entries, settles) = (record.entries.clone(), record.settlement.is_some());
        let receipt = self.context.link.record(record).await?;
        if settles {
            self.is_budget_low = receipt.budget_is_low;
        }
        entries.iter().for_each(|entry| self.state.apply(entry));
        self.context.history.extend(entries);
        Ok(())
    }
}
