//! One variant on one case: runs it, and scores the result.

use std::ffi::OsString;
use std::fs;
use std::path::PathBuf;

use orch_agents::money::Ticks;
use orch_core::completion::Completion;
use orch_core::review::{Review, RunFinding};
use orch_core::state::RunState;
use orch_core::status::Status;
use serde::Serialize;
use serde_json::{Value, json};

use super::judge;
use super::matching::{self, Pair};
use super::runs::{Finished, Job, Runner};
use super::suite::{Case, Defect, Suite, Variant, as_argument};
use crate::error::{Error, OrError};
use crate::terminal::headline;

pub(super) struct Trial<'a> {
    pub(super) suite: &'a Suite,
    pub(super) name: &'a str,
    pub(super) variant: &'a Variant,
    pub(super) case: &'a Case,
    /// Of the files and models that the variant uses in the case's repository.
    pub(super) digest: &'a str,
    /// Counted from 1.
    pub(super) repeat: u32,
}

#[derive(Debug, Serialize)]
pub(super) struct Score {
    pub(super) variant: String,
    pub(super) case: String,
    pub(super) repeat: u32,
    pub(super) status: Status,
    /// Why the run did not succeed.
    pub(super) error: Option<String>,
    /// `ORCH_STATE_DIR` for reading the run.
    pub(super) state_dir: PathBuf,
    pub(super) run_id: String,
    /// An upper bound, if it is not exact.
    pub(super) cost_usd_ticks: Ticks,
    pub(super) cost_is_exact: bool,
    pub(super) duration_ms: u64,
    pub(super) scripted: bool,
    #[serde(flatten)]
    pub(super) outcome: Outcome,
}

#[derive(Debug, Serialize)]
#[serde(untagged)]
pub(super) enum Outcome {
    Review { defects: usize, findings: Vec<Judged> },
    Command { passed: bool, verify_error: Option<String> },
}

#[derive(Debug, Serialize)]
pub(super) struct Judged {
    place: String,
    title: String,
    /// The index of the case's defect that it found.
    pub(super) defect: Option<usize>,
}

impl Trial<'_> {
    pub(super) fn label(&self) -> String {
        let repeat =
            if self.suite.repeats > 1 { format!(" ({})", self.repeat) } else { String::new() };
        format!("{} on {}{repeat}", headline(self.name, 40), headline(&self.case.name, 60))
    }

    /// `None` if the cap or a signal keeps it from its end.
    pub(super) async fn score(&self, runner: &Runner) -> Result<Option<Score>, Error> {
        let job = self.job(runner);
        let Some(Finished { state, duration_ms }) = runner.finish(&job).await? else {
            return Ok(None);
        };
        let outcome = match (&self.case.defects, &self.case.verify) {
            (Some(defects), _) => self.compare(runner, &state, defects).await?,
            (None, command) => {
                self.verify(runner, &state, command.as_deref().unwrap_or_default()).await?
            }
        };
        let totals = &state.usage.totals;
        Ok(outcome.map(|outcome| Score {
            variant: self.name.to_owned(),
            case: self.case.name.clone(),
            repeat: self.repeat,
            status: state.status(),
            error: first_error(&state),
            state_dir: job.folder,
            run_id: state.info.id.clone(),
            cost_usd_ticks: totals.taken.usd,
            cost_is_exact: totals.caveats().next().is_none(),
            duration_ms,
            scripted: state.info.is_scripted,
            outcome,
        }))
    }

    /// The known answers are no part of it, so correcting them scores the same runs again.
    fn job(&self, runner: &Runner) -> Job {
        let Self { variant, case, .. } = self;
        let inputs = json!([
            self.name,
            variant,
            self.digest,
            case.name,
            case.repo,
            case.base,
            case.head,
            case.inputs,
            self.repeat
        ]);
        let folder = runner.folder_for(&inputs);
        let mut flags =
            Vec::from_iter(variant.model.iter().map(|model| format!("--model={model}")));
        flags.extend(variant.engine.iter().map(|engine| format!("--engine={engine}")));
        flags.extend((!case.base.is_empty()).then(|| format!("--input=base={}", case.base)));
        let inputs = variant.inputs.iter().chain(&case.inputs);
        flags.extend(inputs.map(|(name, value)| format!("--input={name}={}", as_argument(value))));
        if case.verify.is_some() {
            // Every trial makes the same branches.
            let id = folder.file_name().unwrap_or_default().display();
            flags.push(format!("--branch-prefix=orch-eval/{id}/"));
        }
        let mut arguments = self.arguments(variant.workflow.clone(), &case.head);
        arguments.extend(flags.into_iter().map(OsString::from));
        Job { folder, program: variant.program.clone(), arguments }
    }

    fn arguments(&self, workflow: PathBuf, commit: &str) -> Vec<OsString> {
        let flags = ["--config-from=.".into(), format!("--ref={commit}").into()];
        [workflow.into(), "-C".into(), self.case.repo.clone().into()]
            .into_iter()
            .chain(flags)
            .collect()
    }

    /// Runs a workflow that orch has written for this trial.
    async fn run_own(
        &self,
        runner: &Runner,
        of: &RunState,
        workflow: Value,
        commit: &str,
    ) -> Result<Option<RunState>, Error> {
        let folder = runner.folder_for(&json!([
            self.name,
            self.case.name,
            self.repeat,
            of.info.id,
            workflow
        ]));
        let path = folder.join("workflow.yaml");
        let written =
            fs::create_dir_all(&folder).and_then(|()| fs::write(&path, format!("{workflow:#}")));
        written.or_error(|| format!("cannot write {}", path.display()))?;
        let job = Job { arguments: self.arguments(path, commit), program: None, folder };
        Ok(runner.finish(&job).await?.map(|finished| finished.state))
    }

    async fn compare(
        &self,
        runner: &Runner,
        state: &RunState,
        defects: &[Defect],
    ) -> Result<Option<Outcome>, Error> {
        if state.info.findings_tasks.is_empty() {
            return Err(Error::new("the case has `defects`, and the workflow reports no findings")
                .hint("give one of its tasks `output: findings`"));
        }
        let Review { open, dismissed, .. } = Review::of(state);
        let found = [open, dismissed].concat();
        let near = matching::nearby(&found, defects, self.suite.tolerance);
        let Some(pairs) = self.judged(runner, state, &found, defects, near).await? else {
            return Ok(None);
        };
        let matches = matching::one_to_one(&pairs);
        let judged = |(index, RunFinding { finding, .. }): (usize, &RunFinding)| Judged {
            place: finding.place(),
            title: finding.title.clone(),
            defect: matches.iter().find(|pair| pair.finding == index).map(|pair| pair.defect),
        };
        Ok(Some(Outcome::Review {
            defects: defects.len(),
            findings: found.iter().enumerate().map(judged).collect(),
        }))
    }

    /// The pairs that the judge takes for one problem. Without a judge, all of them.
    async fn judged(
        &self,
        runner: &Runner,
        state: &RunState,
        found: &[RunFinding],
        defects: &[Defect],
        pairs: Vec<Pair>,
    ) -> Result<Option<Vec<Pair>>, Error> {
        let Some(model) = self.suite.judge.as_ref().filter(|_| !pairs.is_empty()) else {
            return Ok(Some(pairs));
        };
        let workflow = judge::workflow(
            model,
            pairs.iter().map(|pair| (&found[pair.finding].finding, &defects[pair.defect])),
        );
        let Some(judge) = self.run_own(runner, state, workflow, &self.case.head).await? else {
            return Ok(None);
        };
        let mut same = Vec::new();
        for (pair, item) in pairs.into_iter().zip(judge.ordered_items()) {
            if let Some(error) = &item.error {
                return Err(Error::new(format!("the judge gave no answer: {error}"))
                    .hint("name another `judge`"));
            }
            same.extend(
                Completion::of(&judge, item).output.filter(|it| it["same"] == true).map(|_| pair),
            );
        }
        Ok(Some(same))
    }

    /// The command runs in the sandbox, on the last commit that a task made and did not fail on.
    async fn verify(
        &self,
        runner: &Runner,
        state: &RunState,
        command: &str,
    ) -> Result<Option<Outcome>, Error> {
        let results = state.ordered_items().into_iter().map(|item| Completion::of(state, item));
        let results = results.filter(|it| it.status == Status::Succeeded && it.parent.is_none());
        let commit = results.filter_map(|it| it.commit).next_back().unwrap_or(&state.info.base);
        let workspace = self.case.workspace.clone().unwrap_or_else(|| json!({}));
        let task = json!({"run": command, "timeout": "30m"});
        let workflow = json!({"name": "verify", "workspace": workspace, "tasks": {"verify": task}});
        let check = self.run_own(runner, state, workflow, commit.as_str()).await?;
        Ok(check.map(|check| Outcome::Command {
            passed: check.status() == Status::Succeeded,
            verify_error: first_error(&check),
        }))
    }
}

fn first_error(state: &RunState) -> Option<String> {
    let cause = state.info.ending.as_ref().and_then(|it| it.cause.as_ref());
    let failed = state.ordered_items().into_iter().filter(|it| it.status == Status::Failed);
    let error = cause.into_iter().chain(failed.filter_map(|it| it.error.as_ref())).next();
    error.filter(|_| state.status() != Status::Succeeded).map(ToString::to_string)
}
