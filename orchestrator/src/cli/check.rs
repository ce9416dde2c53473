//! `orch validate` and `orch plan`, and the checks that come before every run.

use std::path::PathBuf;
use std::time::Duration;

use clap::Args;
use orch_agents::catalog;
use orch_agents::money::Ticks;
use orch_base::git::CommitId;
use orch_base::text::plural;
use orch_git::Repository;
use orch_workflows::{Overrides, Plan, Purpose, shipped};
use serde_json::json;

use super::{Place, WorkflowArgs};
use crate::error::Error;
use crate::project::{
    self, Captured, Files, InputsSource, Likely, Preview, TaskPreview, target, trust,
};
use crate::terminal::{self, BOLD, DIM, headline, styled};

const ITEMS_SHOWN: usize = 10;

#[derive(Debug, Args)]
pub(super) struct PlanArgs {
    #[command(flatten)]
    workflow: WorkflowArgs,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

/// A valid workflow, in a repository that it can run on.
pub(super) struct Checked {
    pub(super) plan: Plan,
    pub(super) files: Captured,
    pub(super) overrides: Overrides,
    pub(super) repository: Repository,
    pub(super) base: CommitId,
    pub(super) trusted: Option<CommitId>,
    pub(super) preview: Preview,
}

pub(super) async fn check(
    place: &Place,
    args: &WorkflowArgs,
    config_from: Option<&str>,
    purpose: Purpose,
) -> Result<Checked, Error> {
    let opened = async {
        let repository = place.repository().await?;
        let base = repository.resolve(args.revision.as_deref().unwrap_or("HEAD")).await?;
        Ok::<_, Error>((repository, base))
    };
    let (repository, base) = match opened.await {
        Ok(opened) => opened,
        Err(error) => {
            // Report the workflow's own errors too, to save the user a second try.
            if let Err(mistakes) = load_loose(place, args).await {
                terminal::error(&mistakes);
            }
            return Err(error);
        }
    };
    let mut overrides = args.overrides();
    let trusted = trust::commit(&repository, config_from, &base).await?;
    let mut inputs = None;
    if args.workflow.as_os_str() == shipped::REVIEW {
        let target = fill_in_base(&repository, &mut overrides).await?;
        let source = match &trusted {
            Some(commit) => InputsSource::Commit(commit),
            None if config_from.is_some() => InputsSource::Checkout,
            None => InputsSource::Base { target: &target, head: &base },
        };
        inputs = project::review_inputs(&repository, source).await?;
    }
    let starts_at_head = !args.dirty && args.revision.is_none();
    if args.workflow.as_os_str() == shipped::FIX && starts_at_head {
        let is_dirty = !repository.uncommitted().await?.is_empty();
        overrides.inputs.extend(is_dirty.then(|| ("uncommitted".into(), "true".into())));
    }
    let files =
        trusted.as_ref().map_or(Files::Checkout(&repository), |it| Files::Trusted(&repository, it));
    let (plan, files) = project::load(
        &files,
        &workflow_path(place, args),
        inputs,
        &place.dirs,
        &overrides,
        purpose,
    )
    .await?;
    let keys = Vec::from_iter(plan.key_variables().map(str::to_owned));
    let secret = || orch_worker::credential_files(&project::variables(), &keys);
    let base = if args.dirty { repository.commit_dirty(secret()).await? } else { base };
    let preview = Preview::of(&plan, &repository, &base, purpose);
    let timeout = plan.timeout().unwrap_or(Duration::MAX);
    let preview = tokio::time::timeout(timeout, preview).await.unwrap_or_else(|_| {
        Err(Error::new(format!("finding the items took longer than the `timeout` of {timeout:?}"))
            .hint("fetch the branch that `changed_since` names before the run"))
    });
    if args.dirty && (purpose == Purpose::Check || preview.is_err()) {
        repository.drop_dirty(&base).await?;
    }
    Ok(Checked { preview: preview?, plan, files, overrides, repository, base, trusted })
}

/// Sets the review workflow's `base` input, unless the user gave one. Returns it.
async fn fill_in_base(repository: &Repository, overrides: &mut Overrides) -> Result<String, Error> {
    if let Some((_, given)) = overrides.inputs.iter().rfind(|(name, _)| name == shipped::BASE_INPUT)
    {
        return Ok(given.clone());
    }
    let found = match target::of_request() {
        Some(target) => target,
        None => target::default_branch(repository).await?,
    };
    overrides.inputs.push((shipped::BASE_INPUT.into(), found.clone()));
    Ok(found)
}

/// Checks as much of a workflow as is possible without its repository.
async fn load_loose(place: &Place, args: &WorkflowArgs) -> Result<Plan, Error> {
    let (path, overrides) = (workflow_path(place, args), args.overrides());
    Ok(project::load(&Files::Loose, &path, None, &place.dirs, &overrides, Purpose::Check).await?.0)
}

/// With `-C`, a path that is not in the current folder is looked up in the repository.
fn workflow_path(place: &Place, args: &WorkflowArgs) -> PathBuf {
    let there = place.repository.as_ref().map(|folder| folder.join(&args.workflow));
    let is_shipped = shipped::names().any(|name| args.workflow.as_os_str() == name);
    there
        .filter(|_| !is_shipped && !args.workflow.exists())
        .unwrap_or_else(|| args.workflow.clone())
}

pub(super) async fn validate(place: &Place, args: &WorkflowArgs) -> Result<(), Error> {
    let plan = match place.repository().await {
        Err(error) if place.repository.is_none() && args.config_from.is_none() => {
            terminal::warning(format!("agent files and globs are not checked: {error}"));
            load_loose(place, args).await?
        }
        _ => {
            // It runs nothing, and on a pull request the point is to check the request's own files.
            let config_from = args.config_from.as_deref().or(Some(trust::CHECKOUT));
            check(place, args, config_from, Purpose::Check).await?.plan
        }
    };
    terminal::print(format!(
        "{} is valid: {}",
        args.workflow.display(),
        plural(plan.tasks().len(), "task")
    ))
}

pub(super) async fn plan(place: &Place, args: &PlanArgs) -> Result<(), Error> {
    let config_from = args.workflow.config_from.as_deref();
    let Checked { plan, base, preview, .. } =
        check(place, &args.workflow, config_from, Purpose::Check).await?;
    let cap = plan.budget();
    if args.json {
        return terminal::print_json(&json!({
            "version": 1,
            "name": plan.name(),
            "base": base,
            "budget": {"limit_usd_ticks": cap.usd, "limit_tokens": cap.tokens},
            "concurrency": plan.concurrency(),
            "likely_usd_ticks": preview.likely_usd_ticks,
            "worst_case_usd_ticks": preview.worst_case_usd_ticks,
            "tasks": preview.tasks,
        }));
    }
    let (name, at_once) = (styled(BOLD, headline(plan.name(), 60)), plan.concurrency());
    let header = ["TASK", "NEEDS", "RUNS", "MODEL", "ITEMS", "WORST CASE"];
    let mut parts = vec![
        format!("{name} on {}, {at_once} at once, budget: {cap}", base.short()),
        terminal::table(header, preview.tasks.iter().map(row).collect()),
    ];
    let fan_outs =
        plan.tasks().iter().zip(&preview.tasks).filter(|(task, _)| task.fan_out.is_some());
    parts.extend(fan_outs.filter_map(|(_, task)| Some(item_list(task.items.as_ref()?))));
    let likely = preview.likely_usd_ticks.filter(|range| range.high > Ticks::ZERO);
    let likely = likely
        .map(|Likely { low, high }| format!("Likely cost: {} to {}.\n", cents(low), cents(high)));
    let guess = if likely.is_some() {
        "The likely cost is a rough guess from the size of the prompts.\n"
    } else {
        ""
    };
    parts.push(
        likely.unwrap_or_default()
            + &match preview.worst_case_usd_ticks {
                Some(worst) if Some(worst) == cap.usd => format!("Worst case: {worst}, the cap."),
                Some(worst) => format!("Worst case: {worst}."),
                None => "Worst case: unknown. Set a `budget` in USD to bound it.".to_owned(),
            },
    );
    if !plan.has_all_inputs() {
        parts.push(
            "A required input is missing. Pass it with `-i NAME=VALUE` to see all items.".into(),
        );
    }
    if project::uses_models(&plan) {
        let method = format!(
            "{guess}A task's worst case has \
             every item take its own budget, or all of its turns at a full window.\nPrices are the workflow's, else as of {}. `orch run --sample 5` forecasts the \
             real cost.",
            catalog::date()
        );
        parts.push(styled(DIM, method));
    }
    parts.retain(|part| !part.is_empty());
    terminal::print(parts.join("\n\n"))
}

/// Rounded up, since a guess has no more digits than that.
fn cents(ticks: Ticks) -> Ticks {
    const CENT: u64 = 100_000_000;
    Ticks::new(ticks.get().div_ceil(CENT).saturating_mul(CENT))
}

fn row(task: &TaskPreview) -> [String; 6] {
    let engines = Vec::from_iter(task.engines.iter().map(String::as_str)).join(", ");
    let by = if engines.is_empty() { "" } else { " in " };
    let runs = task.agent.as_ref().zip(task.tier);
    let runs = runs.map(|(agent, tier)| format!("{agent} ({tier}){by}{engines}"));
    let models: Vec<_> = task.models.iter().map(ToString::to_string).collect();
    let unknown = || "not yet known".to_owned();
    [
        task.name.clone(),
        task.needs.join(", "),
        runs.map_or(task.kind.to_owned(), |agent| format!("{}: {agent}", task.kind)),
        models.join(", "),
        task.items.as_ref().map_or_else(unknown, |items| items.len().to_string()),
        task.worst_case_usd_ticks.as_ref().map_or_else(unknown, Ticks::to_string),
    ]
}

fn item_list(items: &[String]) -> String {
    let shown = items.iter().take(ITEMS_SHOWN).map(|id| format!("  {}", headline(id, 200)));
    let rest = items.len().saturating_sub(ITEMS_SHOWN);
    let rest = (rest > 0).then(|| styled(DIM, format!("  and {rest} more, which --json lists")));
    shown.chain(rest).collect::<Vec<_>>().join("\n")
}
