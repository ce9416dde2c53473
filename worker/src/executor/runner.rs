//! What does an item's work: an agent or a command. All other steps are the same for both.

use orch_agents::engine::Engine;
use orch_agents::failure::Failure;
use orch_agents::model::Model;
use orch_agents::settings::OutputSpec;
use orch_base::git::CommitId;
use orch_git::pool::Worktree;
use orch_protocol::assignment::SessionSpec;
use orch_protocol::outcome::Conclusion;
use orch_protocol::transcript::Entry;

use super::ladder::{AttemptState, Rung};
use super::{TaskContext, builtin, command, engine};

#[derive(Clone, Copy)]
pub(super) enum Runner<'a> {
    /// Orch's own agent or an engine, as the attempt's rung says.
    Agent(&'a SessionSpec),
    /// The script of a `run` task.
    Command(&'a str),
}

impl<'a> Runner<'a> {
    /// Makes one attempt, or continues the one in `history`. No process of it is left afterwards.
    pub(super) async fn run(
        self,
        task: &TaskContext<'_>,
        worktree: &mut Worktree,
        history: &mut Vec<Entry>,
    ) -> Result<Conclusion, Failure> {
        match self {
            Self::Command(script) => Box::pin(command::run(task, worktree, script, history)).await,
            Self::Agent(spec) => {
                let rung = AttemptState::of(&self.rungs(), history).rung;
                let (model, engine) = (model_at(spec, rung), spec.engines.at(rung));
                let escalated = (model.id != spec.model.id)
                    .then(|| Box::new(SessionSpec { model: model.clone(), ..spec.clone() }));
                let (output, start) = (task.assignment.output.as_ref(), &task.assignment.start);
                let agent = (engine, escalated.as_deref().unwrap_or(spec));
                let conclusion = run_agent(task, agent, output, start, worktree, history).await?;
                Ok(Conclusion { model: escalated.map(|spec| spec.model.id), ..conclusion })
            }
        }
    }

    /// Whether it can be told what failed, and go on from its files.
    pub(super) fn is_agent(self) -> bool {
        !matches!(self, Self::Command(_))
    }

    /// One for each attempt, and the last repeats. A command has none.
    pub(super) fn rungs(self) -> Vec<Rung<'a>> {
        let Self::Agent(spec) = self else { return Vec::new() };
        let rung = |index| Rung {
            model: &model_at(spec, index).id,
            engine: spec.engines.at(index).map(|engine| engine.name.as_str()),
        };
        (0..spec.engines.rungs().max(1 + spec.ladder.len())).map(rung).collect()
    }
}

fn model_at(spec: &SessionSpec, rung: usize) -> &Model {
    spec.ladder.iter().take(rung).next_back().unwrap_or(&spec.model)
}

pub(super) async fn run_agent(
    task: &TaskContext<'_>,
    (engine, spec): (Option<&Engine>, &SessionSpec),
    output: Option<&OutputSpec>,
    start: &CommitId,
    worktree: &mut Worktree,
    history: &mut Vec<Entry>,
) -> Result<Conclusion, Failure> {
    match engine {
        None => builtin::run(task, spec, output, start, worktree, history).await,
        Some(it) => Box::pin(engine::run(task, (it, spec), output, start, worktree, history)).await,
    }
}
