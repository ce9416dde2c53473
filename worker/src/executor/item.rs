//! Runs one item: prepare, run, check, commit.

use orch_agents::failure::Failure;
use orch_protocol::outcome::{Activity, Conclusion, Outcome};
use orch_protocol::transcript::{self, Entry};

use super::attempts::Attempt;
use super::commit::commit;
use super::runner::Runner;
use super::{TaskContext, reuse, revision, timeout};

/// Continues from `history`, which is empty for a new item. An error means that it never began.
pub(super) async fn run(
    task: &TaskContext<'_>,
    runner: Runner<'_>,
    history: &mut Vec<Entry>,
) -> Result<Outcome, Failure> {
    let landed = Box::pin(revision::apply(task, runner, history)).await?;
    if let Some(conclusion) =
        landed.or_else(|| reuse::recorded(transcript::last_conversation(history)))
    {
        return Ok(Outcome { conclusion, ..Outcome::default() });
    }
    let mut worktree = Box::pin(task.lease(transcript::last_snapshot(history))).await?;
    let (mut conclusion, mut trace) = (Conclusion::default(), None);

    let attempts = async {
        if let Some(hit) = Box::pin(reuse::look_up(task, runner, &worktree, history)).await? {
            (conclusion, trace) = (hit.conclusion, Some(hit.trace));
            return Ok(());
        }
        Box::pin(task.prepare(&mut worktree)).await?;
        if let Some(result) = revision::unchecked(task, history) {
            conclusion = result;
            let mut attempt = Attempt { task, runner, worktree: &mut worktree, history };
            match Box::pin(attempt.check(None)).await? {
                None => return Ok(()),
                Some(failed) => Box::pin(attempt.hand_back(failed)).await?,
            }
        }
        loop {
            conclusion = runner.run(task, &mut worktree, history).await?;
            let mut attempt = Attempt { task, runner, worktree: &mut worktree, history };
            match Box::pin(attempt.check(conclusion.failure.take())).await? {
                None => return Ok(()),
                Some(failed) => Box::pin(attempt.retry(failed)).await?,
            }
        }
    };
    let ended = timeout::within(task, Box::pin(attempts), |it| it.as_mut().err()).await;
    conclusion.failure = ended.err();

    let Activity { dropped_findings, .. } = conclusion.activity;
    conclusion.activity = Activity { dropped_findings, ..transcript::activity(history) };
    if conclusion.failure.is_none() && trace.is_none() {
        trace = Box::pin(reuse::trace(task, runner, &worktree, history, &conclusion)).await;
    }
    Ok(Outcome { trace, ..commit(task, worktree, conclusion).await })
}
