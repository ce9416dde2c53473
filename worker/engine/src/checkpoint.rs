//! Saves the program's conversation together with the files that match it.
//!
//! A checkpoint follows each request, which shows that the calls before it have ended. A resume
//! from before those calls gets their reply again, for free, and runs them again. Where a command
//! can act outside its worktree that is not safe, so checkpoints are also taken while calls run.
//!
//! Programs store a reply some time after they get it, and a checkpoint waits for that.

use std::time::{Duration, Instant};

use orch_agents::failure::Failure;
use orch_agents::tool::Tier;
use orch_git::pool::Touched;
use orch_protocol::transcript::{Entry, Results};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use crate::EngineContext;
use crate::home::{MOST_STATE_BYTES, Reading};
use crate::run::Run;

/// How long a reply is held back until the program has stored the one before.
const CATCH_UP: Duration = Duration::from_secs(2);
const CATCH_UP_PAUSE: Duration = Duration::from_millis(20);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Urgency {
    /// Only once the conversation has caught up with the files.
    WhenConsistent,
    Now,
}

impl Run<'_> {
    pub(crate) async fn checkpoints_until(
        &mut self,
        end: &CancellationToken,
    ) -> Result<(), Failure> {
        loop {
            self.checkpoint(Urgency::WhenConsistent).await?;
            if end.run_until_cancelled(sleep(self.home.pause())).await.is_none() {
                return Ok(());
            }
        }
    }

    /// While the program runs its tools, or thinks.
    pub(crate) async fn checkpoint_between_requests(&mut self) -> Result<(), Failure> {
        match self.state.are_calls_unsaved && self.may_repeat_calls() {
            true => Ok(()),
            false => self.checkpoint(Urgency::WhenConsistent).await,
        }
    }

    pub(crate) fn may_repeat_calls(&self) -> bool {
        !self.context.sandbox_config.sandbox.reaches_outside()
    }

    pub(crate) async fn checkpoint_before_reply(&mut self) -> Result<(), Failure> {
        let deadline = Instant::now() + CATCH_UP;
        while self.is_storing && self.state.are_calls_unsaved && self.is_checkpoint_due {
            sleep(CATCH_UP_PAUSE).await;
            self.checkpoint(Urgency::WhenConsistent).await?;
            self.is_storing = Instant::now() < deadline;
        }
        self.checkpoint(Urgency::Now).await
    }

    /// Call it once the program's processes have ended.
    pub(crate) async fn last_checkpoint(&mut self) -> Result<(), Failure> {
        self.is_checkpoint_due = true;
        let saved = self.checkpoint(Urgency::WhenConsistent).await;
        if self.is_checkpoint_due {
            self.context.worktree.touch(Touched::Unknown);
        }
        saved
    }

    pub(crate) async fn checkpoint(&mut self, urgency: Urgency) -> Result<(), Failure> {
        let call = self.state.unsaved_calls().first().map(|call| call.id.clone());
        let is_awaited = self.is_storing && call.is_some();
        let (has_changed, has_call) = match self.home.read_conversation(call).await? {
            Reading::Unchanged { has_call } => (false, has_call),
            Reading::Changed { has_call } => (true, has_call),
            Reading::TooLarge => {
                self.warn_of_size().await?;
                (false, false)
            }
        };
        self.is_checkpoint_due |= has_changed;
        if !self.is_checkpoint_due {
            return Ok(());
        }
        if is_awaited && !has_call && urgency == Urgency::WhenConsistent {
            // It holds nothing that the files on record lack.
            return if has_changed {
                self.home.save_conversation(self.state.checkpoints).await
            } else {
                Ok(())
            };
        }
        let EngineContext { spec, start, ref mut worktree, .. } = self.context;
        if spec.tier != Tier::ReadOnly {
            worktree.touch(Touched::Unknown);
        }
        let snapshot = match worktree.snapshot().await {
            // A running command can change files faster than they are stored.
            Err(error) if urgency == Urgency::WhenConsistent => {
                tracing::debug!(%error, "a snapshot is put off");
                return Ok(());
            }
            snapshot => snapshot?.filter(|it| it != self.state.snapshot.as_ref().unwrap_or(start)),
        };
        self.is_checkpoint_due = false;
        let answers = std::mem::take(&mut self.answers);
        let is_new = snapshot.is_some() || !answers.is_empty() || self.state.are_calls_unsaved;
        self.home.save_conversation(self.state.checkpoints + u64::from(is_new)).await?;
        if is_new {
            self.append(vec![Entry::Results(Results { answers, snapshot, jobs: Vec::new() })])
                .await?;
        }
        Ok(())
    }

    async fn warn_of_size(&mut self) -> Result<(), Failure> {
        let EngineContext { item_id, engine, .. } = self.context;
        self.warn(&format!(
            "the conversation of {item_id} is no longer saved, since {} holds over {} MiB; narrow \
             the `state` of the engine `{}`",
            engine.state.join(", "),
            MOST_STATE_BYTES >> 20,
            engine.name
        ))
        .await
    }
}
