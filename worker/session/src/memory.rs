//! The two tools that read the repository's memory, and the request for notes before a compaction.
//! The coordinator decides which notes to keep.

use orch_agents::failure::{Failure, FailureKind};
use orch_agents::message::{ToolCall, ToolSpec, without_thinking};
use orch_agents::tool::Tool;
use orch_protocol::link::{Recall, Settlement};
use orch_protocol::transcript::{
    Answer, Attempt, Effect, Entry, MEMORY_CAVEAT, Pass, Problem, SummaryInput, Trigger,
};
use orch_providers::Purpose;
use serde::Deserialize;
use serde_json::json;

use super::own_tools::{arguments, spec};
use super::{Session, storage_failure};
use crate::context::summary::Summarizer;
use crate::context::view::{error, success};
use crate::context::window::USEFUL_OUTPUT;

const MOST_NOTES: usize = 5;

pub(super) fn specs() -> [ToolSpec; 2] {
    let text = json!({"type": "string"});
    let search = "Searches the notes that earlier runs left about this repository.";
    [
        spec(Tool::MemorySearch, search, "query", &text),
        spec(Tool::MemoryGet, "Gives the whole of the note with this id.", "id", &text),
    ]
}

impl Session<'_> {
    pub(super) async fn recall(
        &self,
        tool: Tool,
        call: &ToolCall,
        limit_chars: usize,
    ) -> Result<Answer, Failure> {
        #[derive(Deserialize)]
        struct Search {
            query: String,
        }
        #[derive(Deserialize)]
        struct Get {
            id: String,
        }
        let masked = |text: &str| self.masker.mask(text).into_owned();
        let recall = match tool {
            Tool::MemorySearch => arguments(call, "{query: string}", self.masker)
                .map(|Search { query }| Recall::Search { query: masked(&query) }),
            _ => arguments(call, "{id: string}", self.masker)
                .map(|Get { id }| Recall::Get { id: masked(&id) }),
        };
        let recalled = match recall {
            Ok(recall) => {
                let recalled = self.cancel.run_until_cancelled(self.journal.link().recall(recall));
                recalled.await.ok_or_else(Failure::cancelled)??
            }
            Err(answer) => return Ok(*answer),
        };
        let mut result = match recalled {
            Ok(notes) => success(call, format!("{MEMORY_CAVEAT}\n\n{notes}")),
            Err(problem) => error(call, problem),
        };
        result.text = self.outputs.show(result.text, limit_chars).await.map_err(storage_failure)?;
        Ok(Answer { result, effect: Effect::None })
    }

    /// Asks once for each compaction. A failure only loses the notes.
    pub(super) async fn take_notes(
        &mut self,
        trigger: Trigger,
        tokens: u64,
    ) -> Result<(), Failure> {
        if self.spec.memory.is_none() || self.journal.state().compacting.is_noted {
            return Ok(());
        }
        let (notes, settlement) = match self.ask_for_notes(trigger, tokens).await {
            // Notes have no shortest length.
            Ok((Attempt { problem: None | Some(Problem::TooShort), output, .. }, settlement)) => {
                (Ok(notes_in(without_thinking(&output))), settlement)
            }
            Ok((Attempt { problem: Some(problem), .. }, settlement)) => {
                (Err(problem.to_string()), settlement)
            }
            Err(failure) if failure.kind == FailureKind::Cancelled => return Err(failure),
            Err(failure) => (Err(failure.message), None),
        };
        let notes = notes.unwrap_or_else(|why| {
            let why = self.masker.mask(&why);
            self.journal.warn([format!("no notes were taken before a compaction: {why}")]);
            Vec::new()
        });
        self.journal.append_paid(Entry::Noted { notes }, settlement);
        self.journal.settle().await
    }

    async fn ask_for_notes(
        &self,
        trigger: Trigger,
        tokens: u64,
    ) -> Result<(Attempt, Option<Settlement>), Failure> {
        let usual = self.summarizer(self.cancel.clone());
        let output_limit = usual.output_limit.min(4 * USEFUL_OUTPUT);
        let summarizer = Summarizer { purpose: Purpose::Memory, output_limit, ..usual };
        let items = self.journal.state().view.items().len();
        let instructions = format!(
            "Pause the task, and call no tool. What has this conversation shown about the \
             repository that would save a later agent time on a different task? Think of commands \
             that work, conventions and pitfalls. Give at most {MOST_NOTES} notes, each one line \
             that starts with `- ` and makes sense alone. Leave out guesses, secrets and the \
             progress of this task. If there is nothing, say `None`."
        );
        let input = SummaryInput { instructions, ..self.summary_input(items, &summarizer) };
        let job = self.job_after(trigger, tokens, input, &summarizer)?;
        summarizer.attempt(job, Pass::Foreground, self.coverage(items)).await
    }
}

fn notes_in(reply: &str) -> Vec<String> {
    let bullets = reply.lines().filter_map(|line| {
        line.trim_start().strip_prefix("- ").or_else(|| line.trim_start().strip_prefix("* "))
    });
    let says_something = |note: &&str| {
        !note.is_empty() && !note.trim_matches(['`', '.']).eq_ignore_ascii_case("none")
    };
    bullets.map(str::trim).filter(says_something).take(MOST_NOTES).map(str::to_owned).collect()
}
