//! A `run` task: one command, recorded before it starts and after it ends.

use orch_agents::failure::{Failure, FailureKind};
use orch_agents::permission::Permissions;
use orch_agents::settings::OutputSpec;
use orch_base::script::readable;
use orch_base::secrets::Masker;
use orch_git::pool::{Touched, Worktree};
use orch_process::shell::run_script;
use orch_process::{Excess, Exit, Launcher};
use orch_protocol::outcome::Conclusion;
use orch_protocol::transcript::Entry;
use orch_tools::findings::Grounding;
use orch_tools::schema;
use serde_json::{Value, json};

use super::TaskContext;
use super::checks::command_failure;

pub(super) async fn run(
    task: &TaskContext<'_>,
    worktree: &mut Worktree,
    script: &str,
    history: &mut Vec<Entry>,
) -> Result<Conclusion, Failure> {
    let TaskContext { assignment, outputs, cancel, .. } = task;
    match history.iter().rfind(|entry| !matches!(entry, Entry::Step { .. })) {
        Some(Entry::CommandEnded { conclusion, .. }) => return Ok(conclusion.clone()),
        Some(Entry::CommandStarted { .. }) if assignment.sandbox.reaches_outside() => {
            let message = "the command was interrupted, and may have had effects outside its \
                           worktree; check, then run it again with `orch retry`";
            return Err(Failure::new(FailureKind::OutcomeUnknown, message));
        }
        _ => {}
    }
    let command = outputs.masker().mask(&readable(script)).into_owned();
    task.record(history, vec![Entry::CommandStarted { command }]).await?;

    worktree.touch(Touched::Unknown);
    let spec = assignment.output.as_ref();
    let launcher = Launcher::new(task.sandbox_config(worktree));
    let ran = run_script(&launcher, outputs, script, spec.is_some(), cancel).await;
    launcher.close().await;
    let ran = ran?;
    let summary = Some(ran.shown.trim_end().to_owned());
    if cancel.is_cancelled() {
        // No `CommandEnded` is recorded, so a resume runs it again or asks first.
        return Ok(Conclusion { summary, ..Failure::cancelled().into() });
    }
    let stdout = ran.stdout.as_ref().map_err(ToString::to_string);
    let output = spec.map(|spec| parse(spec, stdout?, task.masker())).transpose();
    let failure = match &output {
        _ if !ran.exit.success() => {
            Some(command_failure(FailureKind::CommandFailed, "the command", &ran))
        }
        Err(problem) => Some(Failure::new(FailureKind::InvalidOutput, problem)),
        Ok(_) => None,
    };
    let output = output.unwrap_or_default();
    let mut conclusion = Conclusion { failure, summary, output, ..Conclusion::default() };
    if let (Some(OutputSpec::Findings), Some(output)) = (spec, &mut conclusion.output) {
        let (change, rules) = (task.change(&assignment.start), Permissions::default());
        let grounding = Grounding::new(worktree, change.as_ref(), task.masker(), &rules);
        let grounded = grounding.check(output).await?;
        (conclusion.activity.dropped_findings, *output) =
            (grounded.unplaced_count(), json!(grounded));
    }
    if matches!(ran.exit, Exit::OverLimit(Excess::Disk(_))) {
        // Saving those files would fill the repository's disk too.
        worktree.start_over().await?;
    }
    let snapshot = worktree.snapshot().await?;
    let ended = Entry::CommandEnded { shown: ran.shown, snapshot, conclusion: conclusion.clone() };
    task.record(history, vec![ended]).await?;
    Ok(conclusion)
}

fn parse(spec: &OutputSpec, stdout: &str, masker: &Masker) -> Result<Value, String> {
    let stdout = stdout.trim_start_matches('\u{feff}');
    if *spec == OutputSpec::Lines {
        return Ok(stdout.lines().filter(|line| !line.trim().is_empty()).collect());
    }
    let output = serde_json::from_str(stdout).map_err(|error| {
        format!("standard output is not JSON: {error}; send other text to standard error")
    })?;
    schema::check(&output, spec, masker)
        .map_err(|mismatches| format!("standard output does not match `output`:\n{mismatches}"))?;
    Ok(output)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(spec: &OutputSpec, stdout: &str) -> Result<Value, String> {
        super::parse(spec, stdout, &Masker::new([]))
    }

    #[test]
    fn lines_lose_their_ends_and_blank_ones_are_no_items() {
        assert_eq!(parse(&OutputSpec::Lines, "a b\r\n\n c\n"), Ok(json!(["a b", " c"])));
    }

    #[test]
    fn output_that_breaks_its_schema_says_where() {
        let spec = OutputSpec::Schema(json!({"properties": {"n": {"type": "integer"}}}));
        assert_eq!(parse(&spec, r#"{"n": 1}"#), Ok(json!({"n": 1})));
        assert!(parse(&spec, r#"{"n": "one"}"#).unwrap_err().contains("output/n"));
        assert!(parse(&spec, "Compiling...").unwrap_err().contains("not JSON"));
    }
}
