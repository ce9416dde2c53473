//! Builds the prompt, once. A resumed session keeps the one that it recorded.

use std::sync::Arc;

use orch_agents::failure::{Failure, FailureKind};
use orch_agents::message::ToolSpec;
use orch_protocol::assignment::Fork;
use orch_protocol::transcript::{Entry, Inheritance, Part, Role, TaskPrompt, last_conversation};

use super::{Session, lead, memory, own_tools, recovery, storage_failure, submit};
use crate::context::prompt;

impl Session<'_> {
    /// Whether a result is on record, and nothing has been asked for since.
    pub(super) fn is_over(&self) -> bool {
        let state = self.journal.state();
        let has_follow_up = state.follow_ups < self.spec.follow_ups.len();
        state.ending.is_some() && !has_follow_up && !self.awaits_stop_hooks()
    }

    pub(super) async fn open(&mut self) -> Result<(), Failure> {
        let is_resumed = self.journal.state().is_open;
        if !is_resumed {
            self.begin().await?;
        }
        let spec = self.spec;
        for prompt in spec.follow_ups.iter().skip(self.journal.state().follow_ups) {
            let task_prompt = self.task_prompt(prompt, "the lead").await?;
            self.journal.append(Entry::FollowUp(task_prompt));
        }
        let ancestors = &self.journal.state().ancestors;
        if !ancestors.is_empty() {
            self.outputs.inherit(ancestors.clone()).await.map_err(storage_failure)?;
        }
        let entries = match &spec.fork {
            Some(fork) if !is_resumed => last_conversation(&fork.entries),
            _ => last_conversation(self.journal.history()),
        };
        recovery::refill(self.outputs, entries).await.map_err(storage_failure)?;
        self.report_lost_jobs();
        Ok(())
    }

    async fn begin(&mut self) -> Result<(), Failure> {
        let spec = self.spec;
        let shared_prompt =
            prompt::shared_prompt(spec, self.tools(), self.output.is_some(), self.masker);
        let preamble = spec.preamble(self.masker);
        let task_prompt = TaskPrompt {
            preamble,
            ..self.task_prompt(&spec.prompt, "the workflow's prompt").await?
        };
        let source = spec.fork.as_ref().map(inheritance).transpose()?;

        // After a restart, earlier `read_output` results are no longer in the model's context.
        self.outputs.forget_reads();
        self.journal.append(Entry::SharedPrompt(Arc::new(shared_prompt)));
        if let Some(source) = source {
            self.journal.append(Entry::Forked(Arc::new(source)));
        }
        self.journal.append(Entry::TaskPrompt(task_prompt));
        Ok(())
    }

    fn tools(&self) -> Vec<ToolSpec> {
        let mut own = lead::specs(self.spec);
        own.extend(own_tools::specs(&self.spec.guidance));
        own.extend(self.spec.memory.iter().flat_map(|_| memory::specs()));
        own.push(submit::spec(self.output));
        for tool in &mut own {
            tool.description = self.masker.mask(&tool.description).into_owned();
            self.masker.mask_json(Arc::make_mut(&mut tool.parameters));
        }
        [self.toolbox.specs(), own].concat()
    }

    /// A prompt that is too long for the window goes behind a handle.
    async fn task_prompt(&mut self, prompt: &str, source: &str) -> Result<TaskPrompt, Failure> {
        let whole = self.masker.mask(prompt).into_owned();
        let (text, whole) = match prompt::excerpt(&whole, self.window) {
            Some(excerpt) => {
                let (item, model) = (self.item_id, &self.spec.model.id);
                let (shown, all) = (excerpt.0.len() + excerpt.1.len(), whole.len());
                self.journal.warn([format!(
                    "the prompt of {item} is too long for {model}, which is shown {shown} of its \
                     {all} bytes and may not read the rest; shorten the prompt, split the task, \
                     or use a model with a larger window"
                )]);
                let handle = self.outputs.store(&whole).await.map_err(storage_failure)?;
                (prompt::stored_prompt(excerpt, handle.as_str()), Some(whole))
            }
            None => (whole, None),
        };
        let task = Part { role: Role::Task, source: source.into(), text };
        Ok(TaskPrompt { preamble: Vec::new(), task, whole })
    }
}

/// The entries of the forked session that determine what its model saw.
fn inheritance(Fork { session_id, entries }: &Fork) -> Result<Inheritance, Failure> {
    let entries = last_conversation(entries);
    if !entries.iter().any(|entry| matches!(entry, Entry::TaskPrompt(_))) {
        let message = "the task that `fork` names ended before its conversation began; fix that \
                       task, or use `from` to start without a conversation";
        return Err(Failure::new(FailureKind::NoStartingCommit, message));
    }
    let shapes_view = |entry: &&Entry| {
        !matches!(
            entry,
            Entry::SharedPrompt(_)
                | Entry::SummaryAttempt(_)
                | Entry::Noted { .. }
                | Entry::Step { .. }
        )
    };
    Ok(Inheritance {
        session_id: session_id.clone(),
        entries: entries.iter().filter(shapes_view).cloned().collect(),
    })
}
