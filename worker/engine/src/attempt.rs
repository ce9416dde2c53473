//! One attempt: start the program, give it its prompt, and judge what it answers.

use orch_agents::failure::{Failure, FailureKind};
use orch_agents::message::Stop;
use orch_agents::settings::OutputSpec;
use orch_base::diff;
use orch_base::secrets::{MASK, Masker};
use orch_git::history::{FileChange, Patch};
use orch_git::pool::Touched;
use orch_process::{Excess, Exit};
use orch_protocol::outcome::Conclusion;
use orch_protocol::transcript::{self, EngineConversation, Entry, Submission, Topic};
use orch_providers::forward::PromptMeter;
use orch_tools::findings::{self, Grounding};
use serde_json::json;

use crate::checkpoint::Urgency;
use crate::home::Home;
use crate::program::Program;
use crate::run::Run;
use crate::server::Server;
use crate::state::State;
use crate::{EngineContext, engine_failure, prompt, result};

const MOST_CORRECTIONS: u32 = 3;
const CUT_OFF: &str = "A reply was cut off at the output limit. Go on in shorter steps, and if it \
    was your last message, give a shorter one whole.";
const EMPTY: &str = "Your last reply was empty. Go on, and end with a message about the result.";
const OVERFLOWED: &str = "The conversation outgrew the context window. Go on with the task.";

/// Runs the engine until it has a result, or continues where the history ends. However it ends,
/// its processes are stopped and every request is settled first.
pub async fn run(mut context: EngineContext<'_>) -> Result<Conclusion, Failure> {
    let mut state = State::of(context.history);
    let mut ending = Ok(());
    if state.submission.is_none() || state.follow_ups < context.spec.follow_ups.len() {
        let (run, result) = Box::pin(attempt(context, state)).await?;
        (context, state, ending) = (run.context, run.state, result);
    }
    let activity = transcript::activity(context.history);
    let conclusion = state.submission.map(Conclusion::from).unwrap_or_default();
    Ok(Conclusion { failure: ending.err().or(conclusion.failure), activity, ..conclusion })
}

async fn attempt(
    context: EngineContext<'_>,
    state: State,
) -> Result<(Run<'_>, Result<(), Failure>), Failure> {
    let EngineContext { engine, spec, masker, .. } = context;
    if !engine.speaks(spec.model.provider.api) {
        return Err(engine_failure(engine, format!("does not speak the API of {}", spec.model.id)));
    }
    let server = Server::start(spec.model.provider.api)
        .map_err(|error| engine_failure(engine, format!("has no proxy: {error}")))?;
    let mut program = Program::new(engine, spec, context.sandbox_config.clone(), &server)?;
    let mut run = Run {
        home: Home::new(&context),
        meter: PromptMeter::new(state.reasoning_tokens),
        is_storing: true,
        is_checkpoint_due: false,
        answers: Vec::new(),
        replay: None,
        undelivered: None,
        replies: 0,
        rejections: 0,
        has_overflowed: false,
        has_asked: false,
        clean_texts: Default::default(),
        is_budget_low: false,
        context,
        state,
        server,
    };
    run.context.worktree.touch(Touched::Unknown);
    let ending = run.converse(&mut program).await;
    let saved = match program.stop().await {
        // Saving those files would fill the repository's disk too.
        Some(Exit::OverLimit(Excess::Disk(_))) => {
            run.context.worktree.start_over().await.map_err(Failure::from)
        }
        _ => run.last_checkpoint().await,
    };
    let masked = |Failure { kind, message }| Failure::new(kind, masker.mask(&message));
    Ok((run, ending.and(saved).map_err(masked)))
}

impl Run<'_> {
    async fn converse(&mut self, program: &mut Program<'_>) -> Result<(), Failure> {
        let entries = prompt::missing_entries(&self.context, &self.state);
        if !entries.is_empty() {
            self.append(entries).await?;
        }
        let mut files = prompt::reference_files(&self.context).await?;
        files.extend(program.settings(&self.state.shared_prompt.system()));
        self.home.prepare(files, self.state.checkpoints).await?;
        if self.may_repeat_calls() {
            self.replay = self.home.last_reply(self.state.unsaved_calls()).await;
        }
        let mut has_returned_findings = false;
        loop {
            let answer = self.take_turn(program).await;
            let problem = match (answer, self.state.stop) {
                (Err(failure), _) if failure.kind != FailureKind::Engine => return Err(failure),
                // Codex compacts only when it gets its next message.
                (Err(_), _) if self.has_overflowed => {
                    Failure::new(FailureKind::Context, OVERFLOWED)
                }
                (_, Some(Stop::Truncated | Stop::WindowFull)) if !self.state.is_unanswered => {
                    Failure::new(FailureKind::BadReply, CUT_OFF)
                }
                (_, Some(Stop::Refused)) if !self.state.is_unanswered => {
                    return Err(Failure::new(
                        FailureKind::ModelRefused,
                        "the model declined the task",
                    ));
                }
                (Ok(_), _) if self.state.is_continuation => {
                    Failure::new(FailureKind::BadReply, CUT_OFF)
                }
                (Ok(_), _)
                    if self.state.last_text.trim().is_empty() && !self.state.has_called_tools =>
                {
                    Failure::new(FailureKind::BadReply, EMPTY)
                }
                (answer, _) => match self.judge(&answer?, &mut has_returned_findings).await? {
                    Ok(submission) => {
                        self.is_checkpoint_due = true;
                        self.checkpoint(Urgency::Now).await?;
                        return self.append(vec![Entry::Submitted(submission)]).await;
                    }
                    Err(problem) => problem,
                },
            };
            if self.state.corrections >= MOST_CORRECTIONS {
                let message =
                    format!("the agent was corrected {MOST_CORRECTIONS} times in vain: {problem}");
                return Err(Failure::new(problem.kind, message));
            }
            let correction = Entry::Reminder { topic: Topic::Correction, text: problem.message };
            self.append(vec![correction]).await?;
        }
    }

    /// Sends the program what is due, and returns its last message.
    async fn take_turn(&mut self, program: &mut Program<'_>) -> Result<String, Failure> {
        let (engine, replies) = (self.context.engine, self.replies);
        let answer = match self.send(program).await {
            Ok(()) => self.serve_during(program.answer()).await,
            Err(failure) => Err(failure),
        };
        // Some programs report an error as their last message, and then success.
        let refusal = self.server.last_refusal();
        let is_cut_short = refusal.is_some() && self.state.has_called_tools;
        let mut failure = match answer {
            Ok(answer) if self.replies > replies && !is_cut_short => return Ok(answer),
            Ok(answer) => {
                let what = format!("ended without a reply from the model. It said: {answer}");
                engine_failure(engine, what)
            }
            Err(failure) => failure,
        };
        if let Some(refusal) = refusal
            .filter(|it| failure.kind == FailureKind::Engine && !failure.message.contains(it))
        {
            failure.message += &format!("\nOrch's proxy had answered it: {refusal}");
        }
        Err(failure)
    }

    async fn send(&mut self, program: &mut Program<'_>) -> Result<(), Failure> {
        let EngineContext { engine, item_id, .. } = self.context;
        let earlier = self.state.conversation.clone().filter(|_| self.state.stop.is_some());
        let mut id = None;
        if let Some(earlier) = earlier {
            let message = prompt::next_message(&self.state);
            match self.serve_during(program.send(Some(&earlier), &message)).await {
                Err(failure) if failure.kind == FailureKind::Engine => {
                    let cause = failure.message.lines().collect::<Vec<_>>().join(" ");
                    self.warn(&format!(
                        "{item_id} keeps its files but begins a new conversation, since it cannot \
                         continue the last: {cause}"
                    ))
                    .await?;
                }
                continued => id = Some(continued?),
            }
        }
        let id = match id {
            Some(id) => id,
            None => {
                let message = prompt::first_message(&self.state, program.takes_system_prompt());
                self.serve_during(program.send(None, &message)).await?
            }
        };
        self.is_storing &= program.can_continue();
        let folder = self.context.sandbox_config.worktree_inside();
        let conversation = EngineConversation { engine: engine.name.clone(), id, folder };
        if self.state.conversation.as_ref() != Some(&conversation) {
            self.append(vec![Entry::EngineStarted(conversation)]).await?;
        }
        Ok(())
    }

    /// The result in a last message, or what to tell the agent about it.
    async fn judge(
        &mut self,
        answer: &str,
        has_returned_findings: &mut bool,
    ) -> Result<Result<Submission, Failure>, Failure> {
        let EngineContext { output, masker, spec, change, .. } = self.context;
        let invalid = |problem| Failure::new(FailureKind::InvalidOutput, problem);
        // Some programs put the text of a compaction before their last message.
        let (answer, last) = (masker.mask(answer), self.state.last_text.trim());
        let message =
            if !last.is_empty() && answer.trim_end().ends_with(last) { last } else { &answer };
        let submission = match result::read(message, output, masker) {
            Ok(submission) if !submission.blocked => submission,
            read => return Ok(read.map_err(invalid)),
        };
        if let Some(failure) = self.written_mask().await? {
            return Ok(Err(failure));
        }
        if output != Some(&OutputSpec::Findings) {
            return Ok(Ok(submission));
        }
        let grounding = Grounding::new(self.context.worktree, change, masker, &spec.permissions);
        let grounded = grounding.check(&submission.output).await?;
        // Without a further turn, the valid findings would be lost.
        let has_turn = self.state.turns < spec.max_turns
            && self.state.corrections < MOST_CORRECTIONS
            && !self.is_budget_low;
        if let Some(complaint) = findings::complaint(&grounded)
            && has_turn
            && !std::mem::replace(has_returned_findings, true)
        {
            return Ok(Err(invalid(masker.mask(&complaint).into_owned())));
        }
        let (dropped_findings, output) = (grounded.unplaced_count(), json!(grounded));
        Ok(Ok(Submission { output, dropped_findings, ..submission }))
    }

    /// The agent sees a secret only as its mask, and destroys the value if it writes that back.
    async fn written_mask(&mut self) -> Result<Option<Failure>, Failure> {
        let EngineContext { spec, repository, start, ref mut worktree, .. } = self.context;
        if !self.state.has_used_mask || !spec.tier.keeps_changes() {
            return Ok(None);
        }
        worktree.touch(Touched::Unknown);
        let Some(snapshot) = worktree.snapshot().await? else { return Ok(None) };
        let changes = repository.file_changes(start, &snapshot, usize::MAX).await?;
        let adds_mask = |change: &&FileChange| {
            let Patch::Text(patch) = &change.patch else { return false };
            let lines = diff::hunks(patch).concat();
            let count = |sign| {
                lines.iter().filter(|it| it.sign == sign && Masker::holds_mask(it.text)).count()
            };
            count('+') > count('-')
        };
        let paths: Vec<_> = changes.iter().filter(adds_mask).map(|it| it.path.as_str()).collect();
        let message = format!(
            "`{MASK}` stands for a secret, and you wrote it into: {}. Restore those files, and edit \
             them without touching that text. If you cannot, you are blocked.",
            paths.join(", ")
        );
        Ok((!paths.is_empty()).then(|| Failure::new(FailureKind::OutOfScope, message)))
    }
}
