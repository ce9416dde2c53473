//! Runs the calls of one reply.
//!
//! Adjacent reads run concurrently, as do adjacent spawns. The rest run in order, `submit_result`
//! last. Results are recorded with a snapshot of the files that they describe. After a crash, file
//! tools run again on that snapshot. A command or MCP call is recorded as started before it runs,
//! and is never run again.

use futures_util::future::join_all;
use jiff::Timestamp;
use orch_agents::failure::{Failure, FailureKind};
use orch_agents::message::ToolCall;
use orch_agents::tool::{Group, Tool};
use orch_git::pool::Touched;
use orch_process::output::{COMMAND_LIMIT, SMALLEST_LIMIT, TEXT_LIMIT};
use orch_protocol::link::ToolTime;
use orch_protocol::transcript::{Answer, Effect, Entry, Results};
use orch_tools::builtin::{Called, Verdict};

use super::hooks::Screening;
use super::{Session, own_tools, storage_failure};
use crate::context::view::error;
use crate::progress::Progress;

const OUTCOME_UNKNOWN: &str = "This session was interrupted while the command was running, so its \
    outcome is unknown. It was not run again, and whatever it started has been stopped. The files \
    are as they were before it; effects elsewhere may have happened. Check before you repeat it.";

const SERVER_OUTCOME_UNKNOWN: &str = "This session was interrupted during the call, so its outcome \
    is unknown. It was not made again, and may have had its effect. Check before you repeat it.";

const ARGUMENTS_LOST: &str = "This session was interrupted before the call ran. Its arguments held \
    something like a secret and were not kept. Make the call again.";

/// How many reads of one reply are under way at once.
const PARALLEL_READS: usize = 16;

struct Step {
    call: ToolCall,
    /// `None` if the model called a tool that it was not offered.
    tool: Option<Tool>,
    /// Why it must not run.
    refusal: Option<&'static str>,
}

/// Divides one turn's output limit among its calls. What one does not use goes to later ones.
struct Allowance {
    chars: usize,
    calls: usize,
}

impl Step {
    fn group(&self) -> Option<Group> {
        self.tool.map(Tool::group)
    }

    fn is_read(&self) -> bool {
        self.group().is_some_and(Group::only_reads) && self.refusal.is_none()
    }

    fn is_spawn(&self) -> bool {
        self.tool == Some(Tool::SpawnAgent) && self.refusal.is_none()
    }

    /// Whether its result may be long.
    fn is_wordy(&self) -> bool {
        self.tool.is_some_and(|tool| {
            tool.group() != Group::Edit && !matches!(tool, Tool::UpdateTodos | Tool::SubmitResult)
        })
    }

    /// Whether tool hooks fire for it. `submit_result` goes to the `stop` hooks instead.
    fn concerns_hooks(&self) -> bool {
        let tool = Tool::named(self.call.name.trim());
        self.refusal.is_none() && tool.is_some_and(|tool| tool != Tool::SubmitResult)
    }
}

impl Allowance {
    fn share(&self, step: &Step) -> usize {
        let most = if step.group() == Some(Group::Shell) { COMMAND_LIMIT } else { TEXT_LIMIT };
        (self.chars / self.calls.max(1)).clamp(SMALLEST_LIMIT, most)
    }

    fn spend(&mut self, step: &Step, answer: &Answer) {
        self.chars = self.chars.saturating_sub(answer.result.text.len());
        self.calls -= usize::from(step.is_wordy());
    }
}

impl Session<'_> {
    /// A cancellation leaves the remaining calls open, for a resumed session to run.
    pub(super) async fn run_calls(&mut self) -> Result<(), Failure> {
        let mut steps = self.steps();
        let calls = steps.iter().filter(|step| step.is_wordy()).count();
        let mut allowance = Allowance { chars: self.window.turn_output(), calls };
        let mut progress = Progress::default();
        for group in groups(&mut steps) {
            if !self.cancel.is_cancelled() {
                self.run_group(group, &mut allowance, &mut progress).await?;
            }
        }
        let has_effects = self.checkpoint(&mut progress).await?;
        if has_effects || !self.journal.state().batch.started.is_empty() {
            self.journal.flush().await?;
        }
        Ok(())
    }

    fn steps(&self) -> Vec<Step> {
        let state = self.journal.state();
        let step = |(index, call): (usize, &ToolCall)| {
            let tool = Tool::named(call.name.trim()).filter(|tool| match tool {
                // Whatever the toolbox could run as a command has to be recorded as one.
                Tool::Bash | Tool::SendInput => self.toolbox.shell().is_some(),
                Tool::UseTool => true,
                _ => state.shared_prompt.offers(*tool),
            });
            let unmasked = self.unmasked_calls.get(index);
            let refusal = if state.batch.started.contains(&call.id) {
                Some(if tool == Some(Tool::UseTool) {
                    SERVER_OUTCOME_UNKNOWN
                } else {
                    OUTCOME_UNKNOWN
                })
            } else {
                (state.batch.masked.contains(&index) && unmasked.is_none())
                    .then_some(ARGUMENTS_LOST)
            };
            let arguments = unmasked.unwrap_or(call).arguments.clone();
            Step { call: ToolCall { arguments, ..call.clone() }, tool, refusal }
        };
        let mut steps: Vec<_> = state.view.open_calls().map(step).collect();
        steps.sort_by_key(|step| step.tool == Some(Tool::SubmitResult));
        steps
    }

    /// Runs a group of calls, with the hooks before and after each.
    async fn run_group(
        &mut self,
        group: &mut [Step],
        allowance: &mut Allowance,
        progress: &mut Progress,
    ) -> Result<(), Failure> {
        let mut screenings = Vec::new();
        for step in group.iter_mut() {
            screenings.push(match step.concerns_hooks() {
                true => self.before_tool(&mut step.call, progress).await?,
                false => Screening::default(),
            });
        }
        if self.cancel.is_cancelled() {
            return Ok(());
        }
        let screened = group.iter().zip(&screenings);
        let admitted = screened.filter(|(_, screening)| screening.denial.is_none());
        let admitted: Vec<_> = admitted.map(|(step, _)| step).collect();
        let started = Timestamp::now();
        let mut answers = self.perform(&admitted, allowance.share(&group[0]), progress).await?;
        let ended = Timestamp::now();

        for (step, Screening { denial, remarks }) in group.iter().zip(screenings) {
            let call = &step.call;
            let place = answers.iter().position(|answer| answer.result.call_id == call.id);
            let mut answer = match (denial, place) {
                (Some(denial), _) => {
                    let result = error(call, self.bounded(denial).await?);
                    Answer { result, effect: Effect::Denied }
                }
                (None, Some(place)) => answers.swap_remove(place),
                (None, None) => continue,
            };
            if step.concerns_hooks() {
                self.after_tool(call, remarks, &mut answer, progress).await?;
            }
            tracing::info!(
                session = self.id,
                tool = step.tool.map_or("unknown", Tool::name),
                failed = answer.result.is_error,
                denied = answer.effect == Effect::Denied,
                bytes = answer.result.text.len(),
                "tool call"
            );
            self.journal.time(ToolTime { call_id: call.id.clone(), started, ended });
            allowance.spend(step, &answer);
            progress.answers.push(answer);
        }
        Ok(())
    }

    /// Runs several reads, several spawns, or one call of any kind. A cancelled call that is safe
    /// to repeat gets no answer.
    async fn perform(
        &mut self,
        steps: &[&Step],
        limit: usize,
        progress: &mut Progress,
    ) -> Result<Vec<Answer>, Failure> {
        let Some(first @ Step { call, tool, refusal }) = steps.first() else {
            return Ok(Vec::new());
        };
        if let Some(refusal) = refusal {
            return Ok(vec![Answer { result: error(call, *refusal), effect: Effect::None }]);
        }
        match *tool {
            Some(Tool::SubmitResult) => {
                let failed_call = self.failed_call(progress).cloned();
                return Ok(vec![self.submit(call, failed_call.as_ref()).await?]);
            }
            Some(Tool::UpdateTodos) => return Ok(vec![own_tools::update_todos(call, self.masker)]),
            Some(Tool::LoadSkill) => {
                let answer = own_tools::load_skill(call, &self.spec.guidance, self.outputs, limit);
                self.journal.settle().await?;
                return Ok(vec![answer.await.map_err(storage_failure)?]);
            }
            Some(tool @ (Tool::MemorySearch | Tool::MemoryGet)) => {
                self.journal.settle().await?;
                return Ok(vec![self.recall(tool, call, limit).await?]);
            }
            Some(tool) if tool.group() == Group::Lead => {
                // A child starts from the files as recorded.
                self.checkpoint(progress).await?;
                self.journal.flush().await?;
                progress.may_have_written = tool == Tool::ApplyAgent;
                let calls: Vec<_> = steps.iter().map(|step| &step.call).collect();
                return match tool {
                    Tool::SpawnAgent => Box::pin(self.spawn_agents(&calls, limit)).await,
                    _ => Box::pin(self.direct_agents(tool, call, limit)).await.map(Vec::from_iter),
                };
            }
            Some(tool @ (Tool::Bash | Tool::SendInput | Tool::UseTool)) => {
                self.checkpoint(progress).await?;
                self.journal.append(Entry::CallStarted { call_id: call.id.clone() });
                self.journal.flush().await?;
                if tool != Tool::UseTool {
                    self.worktree.touch(Touched::Unknown);
                    progress.may_have_written = true;
                }
            }
            _ => self.journal.settle().await?,
        }
        let calls = steps.iter().map(|step| self.toolbox.call(&step.call, limit, self.cancel));
        let called = join_all(calls).await;
        if first.is_read() && self.cancel.is_cancelled() {
            return Ok(Vec::new());
        }
        called.into_iter().map(|called| self.take(called, progress)).collect()
    }

    /// A fault of the machine leaves the call unanswered, for a resumed session to handle.
    fn take(&mut self, called: Called, progress: &mut Progress) -> Result<Answer, Failure> {
        let Called { result, verdict, touched, visited } = called;
        let has_written = !matches!(touched, Touched::Nothing);
        let has_edited = matches!(touched, Touched::Paths(_));
        self.worktree.touch(touched);
        let effect = match verdict {
            Verdict::MachineFault => return Err(Failure::new(FailureKind::Storage, result.text)),
            Verdict::Malformed => Effect::Malformed,
            Verdict::Denied => Effect::Denied,
            Verdict::Ran if has_edited && !result.is_error => {
                Effect::Edited(visited.iter().map(|path| self.masker.mask(path).into()).collect())
            }
            Verdict::Ran => Effect::None,
        };
        progress.may_have_written |= has_written;
        progress.visited.extend(visited);
        Ok(Answer { result, effect })
    }

    /// A failed call in this reply, other than a read or a session tool. A result that the model
    /// submitted before it saw that failure cannot be trusted.
    fn failed_call<'s>(&'s self, progress: &Progress) -> Option<&'s ToolCall> {
        let turn = self.journal.state().view.turns().next_back()?;
        let recorded = turn.slots.iter().flatten().map(|slot| &slot.result);
        let results = recorded.chain(progress.answers.iter().map(|answer| &answer.result));
        results.filter(|result| result.is_error).find_map(|result| {
            let call = turn.said.calls.iter().find(|call| call.id == result.call_id)?;
            let group = Tool::named(&call.name).map(Tool::group);
            (!group.is_some_and(|it| it.only_reads() || it == Group::Session)).then_some(call)
        })
    }

    /// Appends the results so far. Returns whether files may have changed with them.
    pub(super) async fn checkpoint(&mut self, progress: &mut Progress) -> Result<bool, Failure> {
        let Progress { answers, visited, mut may_have_written } = std::mem::take(progress);
        // Listed before the snapshot, so that the last writes of a job which ends during it are
        // caught by the next.
        let jobs: Vec<_> = self.jobs().iter().map(|job| job.handle.to_string()).collect();
        if self.may_have_jobs() {
            self.worktree.touch(Touched::Unknown);
            may_have_written = true;
        }
        let mut snapshot = None;
        if may_have_written {
            self.journal.settle().await?;
            snapshot = self.worktree.snapshot().await?;
        }
        if !answers.is_empty() || snapshot.is_some() {
            self.journal.append(Entry::Results(Results { answers, snapshot, jobs }));
        }
        self.deliver_rules(&visited);
        Ok(may_have_written)
    }
}

/// The steps that run together.
fn groups(steps: &mut [Step]) -> Vec<&mut [Step]> {
    let runs =
        steps.chunk_by_mut(|a, b| a.is_read() && b.is_read() || a.is_spawn() && b.is_spawn());
    runs.flat_map(|run| run.chunks_mut(if run[0].is_read() { PARALLEL_READS } else { usize::MAX }))
        .collect()
}
