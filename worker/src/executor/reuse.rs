//! Looks a session up in the result cache, and builds the trace to store for a new result.

use orch_agents::failure::Failure;
use orch_agents::finding::Findings;
use orch_agents::settings::OutputSpec;
use orch_git::pool::Worktree;
use orch_protocol::assignment::SessionSpec;
use orch_protocol::outcome::{Activity, Conclusion};
use orch_protocol::trace::Trace;
use orch_protocol::transcript::Entry;
use orch_tools::findings::Grounding;
use serde::Deserialize;
use serde_json::json;

use super::runner::Runner;
use super::{TaskContext, builtin};
use crate::cache::{self, Reader};

const CACHED: &str = "cached";

/// The result that an earlier invocation took from the cache.
pub(super) fn recorded(history: &[Entry]) -> Option<Conclusion> {
    history.iter().find_map(|entry| match entry {
        Entry::Step { name, data, .. } if name == CACHED => Conclusion::deserialize(data).ok(),
        _ => None,
    })
}

pub(super) struct Hit {
    pub conclusion: Conclusion,
    pub trace: Trace,
}

fn cacheable<'a>(task: &TaskContext<'_>, runner: Runner<'a>) -> Option<&'a SessionSpec> {
    match runner {
        Runner::Agent(spec) => cache::applies(task.assignment, spec).then_some(spec),
        Runner::Command(_) => None,
    }
}

/// The first cached result whose reads still give the same answers.
pub(super) async fn look_up(
    task: &TaskContext<'_>,
    runner: Runner<'_>,
    worktree: &Worktree,
    history: &mut Vec<Entry>,
) -> Result<Option<Hit>, Failure> {
    let Some(spec) = cacheable(task, runner) else { return Ok(None) };
    let has_begun = history.iter().any(|entry| !matches!(entry, Entry::Step { .. }));
    let Some(traces) = spec.cached.as_ref().filter(|it| !it.is_empty() && !has_begun) else {
        return Ok(None);
    };
    let toolbox = builtin::toolbox(task, spec, &task.assignment.start, worktree, None)?;
    let reader = Reader { spec, toolbox: &toolbox, cancel: task.cancel };
    for trace in traces {
        if !reader.confirms(trace).await {
            continue;
        }
        let mut output = trace.output.clone();
        if let (Some(OutputSpec::Findings), Some(output)) = (&task.assignment.output, &mut output) {
            let grounding =
                Grounding::new(worktree, toolbox.history(), task.masker(), &spec.permissions);
            let grounded = grounding.check(output).await?;
            if !grounded.unplaced.is_empty() {
                continue;
            }
            let unplaced = Vec::deserialize(&output["unplaced"]).unwrap_or_default();
            *output = json!(Findings { unplaced, ..grounded });
        }
        let conclusion = Conclusion {
            summary: trace.summary.clone(),
            output,
            activity: Activity { dropped_findings: trace.dropped_findings, ..Activity::default() },
            is_cached: true,
            ..Conclusion::default()
        };
        let step = Entry::Step {
            name: CACHED.to_owned(),
            text: describe(trace),
            data: json!(conclusion),
            snapshot: None,
        };
        task.record(history, vec![step]).await?;
        return Ok(Some(Hit { conclusion, trace: trace.clone() }));
    }
    Ok(None)
}

pub(super) async fn trace(
    task: &TaskContext<'_>,
    runner: Runner<'_>,
    worktree: &Worktree,
    history: &[Entry],
    conclusion: &Conclusion,
) -> Option<Trace> {
    let spec = cacheable(task, runner)?;
    let toolbox = builtin::toolbox(task, spec, &task.assignment.start, worktree, None);
    let id = &task.assignment.id;
    let toolbox = toolbox.inspect_err(|why| tracing::warn!("{id} is not cached: {why}")).ok()?;
    let reader = Reader { spec, toolbox: &toolbox, cancel: task.cancel };
    reader.trace(&task.assignment.run_id, history, conclusion).await
}

fn describe(trace: &Trace) -> String {
    let mut text = format!(
        "This result comes from the cache, and no model was asked. Run {} paid for it, with the \
         same prompt, model and rules.",
        trace.run_id
    );
    if !trace.reads.is_empty() {
        text += " Its reads gave the same results here:";
        text.extend(trace.reads.iter().map(|read| format!("\n  {} {}", read.tool, read.arguments)));
    }
    text.extend(trace.summary.iter().map(|summary| format!("\n\n{summary}")));
    text
}
