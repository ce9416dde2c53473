//! `orch run`.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::path::PathBuf;

use clap::Args;
use jiff::Timestamp;
use orch_agents::finding::Severity;
use orch_agents::model::{Model, ModelId};
use orch_core::Mode;
use orch_core::state::{Nights, ReviewInfo, RevisionInfo, RunInfo, RunState};
use orch_core::status::Exit;
use orch_git::Repository;
use orch_providers::metered::MeteredClient;
use orch_workflows::{Kind, Plan, Task, shipped};

use super::check::{Checked, check};
use super::invoke::{InvokeArgs, Setup};
use super::{Place, WorkflowArgs, last_review, one_of};
use crate::error::{Error, OrError};
use crate::project::current;
use crate::signals::Signals;
use crate::store::{Runs, Writer};
use crate::{project, terminal};

#[derive(Debug, Args)]
pub(super) struct RunArgs {
    #[command(flatten)]
    workflow: WorkflowArgs,
    /// Run only N items of each fan-out, and forecast the rest
    #[arg(long, value_name = "N")]
    sample: Option<NonZeroUsize>,
    /// Reuse no result of another run
    #[arg(long)]
    no_cache: bool,
    /// Exit 4 if there are findings this severe or worse: low, medium, high or critical
    #[arg(long, value_name = "SEVERITY", value_parser = severity)]
    fail_on: Option<Severity>,
    /// What `orch threads` printed: the request's earlier findings, and which are dismissed
    #[arg(long, value_name = "FILE")]
    threads: Option<PathBuf>,
    #[command(flatten)]
    invoke: InvokeArgs,
}

fn severity(text: &str) -> Result<Severity, String> {
    one_of(&Severity::EVERY, text)
}

pub(super) async fn run(place: &Place, args: RunArgs) -> Result<Exit, Error> {
    invoke(place, prepare_run(place, args)).await
}

pub(super) type Prepared = (Setup, RunState, Writer);

/// Preparing may wait for a fetch or a server, which a signal must stop too.
pub(super) async fn invoke(
    place: &Place,
    prepare: impl Future<Output = Result<Prepared, Error>>,
) -> Result<Exit, Error> {
    let mut signals = Signals::catch().or_error(|| "cannot catch signals".into())?;
    let (setup, state, store) = tokio::select! {
        prepared = prepare => prepared?,
        signal = signals.next() => return Ok(signal.exit()),
    };
    Ok(setup.run(place, state, store, signals).await)
}

async fn prepare_run(place: &Place, args: RunArgs) -> Result<Prepared, Error> {
    let purpose = args.invoke.purpose(None);
    let Checked { mut plan, files, mut overrides, repository, base, trusted, .. } =
        check(place, &args.workflow, args.workflow.config_from.as_deref(), purpose).await?;
    check_branches(&plan, &repository).await?;
    if args.fail_on.is_some() && plan.findings_tasks().is_empty() {
        return Err(Error::new("--fail-on judges findings, and no task gives any")
            .hint("give a task `output: findings`, or leave the flag out"));
    }
    if let Some(gate) = args.fail_on.filter(|gate| *gate < plan.min_severity()) {
        let conflict = format!(
            "--fail-on {gate} judges findings that `min_severity: {}` leaves out",
            plan.min_severity()
        );
        if args.workflow.workflow.as_os_str() != shipped::REVIEW {
            return Err(Error::new(conflict).hint("lower `min_severity`, or raise --fail-on"));
        }
        // The setting comes from the base, so an error would also block the change that corrects it.
        terminal::warning(format!("{conflict}, so they are reported too"));
        overrides.inputs.push(("min_severity".into(), gate.to_string()));
        plan = files.compile(&overrides, purpose)?;
    }
    // Pin the default model, since other API keys may be set at a resume.
    let is_model_by_key = overrides.model.is_none() && plan.default_model().is_some();
    overrides.model = overrides.model.or_else(|| plan.default_model().cloned());
    let workflow = current::remembered(&repository, &files.sources.workflow)?;
    overrides.context_windows =
        ask_for_windows(&plan, trusted.is_none().then_some(&repository)).await;
    if !overrides.context_windows.is_empty() {
        plan = files.compile(&overrides, purpose)?;
    }
    let created = Timestamp::now();
    let mut info = RunInfo {
        id: Runs::new_id(created),
        name: plan.name().to_owned(),
        created,
        checkout: repository.root().to_owned(),
        has_trusted_config: trusted.is_some(),
        guidance_commit: trusted.unwrap_or_else(|| base.clone()),
        base,
        overrides,
        cap: plan.budget(),
        is_soft: false,
        is_scripted: false,
        findings_tasks: plan.findings_tasks(),
        fail_on: args.fail_on,
        review: ReviewInfo::default(),
        left_out: BTreeMap::new(),
        reads_cache: !args.no_cache,
        briefing: None,
        merge_branches: BTreeMap::new(),
        displaced_branches: BTreeMap::new(),
        diff_bases: BTreeMap::new(),
        queue: None,
        sample: args.sample.map(usize::from),
        revision: RevisionInfo { workflow, is_model_by_key, ..RevisionInfo::default() },
        nights: Nights::default(),
        ending: None,
    };
    if !info.findings_tasks.is_empty() {
        (info.review.filters, info.review.min_severity) = (plan.filters(), plan.min_severity());
        let is_on_branch = args.workflow.revision.is_none();
        info.review.branch = repository.current_branch().await?.filter(|_| is_on_branch);
        info.review.threads =
            last_review::threads(place, &repository, &info, args.threads.as_deref())?;
    }
    let starts_at_head = !args.workflow.dirty && args.workflow.revision.is_none();
    let unseen = if starts_at_head { uncommitted(&repository).await? } else { None };
    let mut setup =
        Setup::new(place, plan, repository, &mut info, Mode::Fresh, args.invoke).await?;
    setup.warnings.extend(unseen);
    let (folder, lock, store) =
        place.runs().create(setup.services.repository.common_dir(), &info, &files)?;
    Ok((setup, RunState::new(info), Writer::new(&folder, lock, store)?))
}

/// An `api_key_command` is run for this only in a `trusted` checkout.
pub(super) async fn ask_for_windows(
    plan: &Plan,
    trusted: Option<&Repository>,
) -> BTreeMap<ModelId, u32> {
    let client = MeteredClient::new(project::machine(trusted.map(Repository::root)));
    let mut windows = BTreeMap::new();
    for model @ Model { id, context_window, .. } in plan.models_with_unknown_window() {
        match client.context_window(model).await {
            Some(tokens) => drop(windows.insert(id.clone(), tokens)),
            None => terminal::warning(format!(
                "the server did not tell the context window of `{id}`, so {context_window} tokens \
                 are assumed; add `{id}: {{context_window: …}}` under `models`"
            )),
        }
    }
    windows
}

/// Fails if an existing branch is in the way of one that the run will create.
async fn check_branches(plan: &Plan, repository: &Repository) -> Result<(), Error> {
    let only_reads =
        |task: &Task| matches!(task.kind, Kind::Prompt { tier, .. } if !tier.keeps_changes());
    if plan.tasks().iter().all(only_reads) {
        return Ok(());
    }
    let branches = repository.branches().await?;
    if branches.iter().any(|name| name == "orch") {
        return Err(Error::new(
            "branch `orch` is in the way of the results, which go under `orch/`",
        )
        .hint("rename it: `git branch -m orch NEW-NAME`"));
    }
    let merges = plan.tasks().iter().filter_map(|task| Some((task, task.fixed_branch()?)));
    for (task, wanted) in merges {
        let has_groups = matches!(task.kind, Kind::Merge { group_by, batch_size, .. } if group_by.is_some() || batch_size.is_some());
        let extends = |long: &str, short: &str, joint| {
            long.strip_prefix(short).is_some_and(|rest| rest.starts_with(joint))
        };
        let is_in_the_way = |name: &&String| {
            *name == wanted
                || extends(name, wanted, '/')
                || extends(wanted, name, '/')
                || has_groups && extends(name, wanted, '-')
        };
        if let Some(name) = branches.iter().find(is_in_the_way) {
            let task = &task.name;
            let message = match name == wanted {
                true => format!("branch `{name}` of task `{task}` already exists"),
                false => format!(
                    "branch `{name}` already exists, and is in the way of `{wanted}` of task `{task}`"
                ),
            };
            return Err(Error::new(message)
                .hint("delete or rename it, or give the task another `branch`; `orch resume` continues the run that made it"));
        }
    }
    Ok(())
}

async fn uncommitted(repository: &Repository) -> Result<Option<String>, Error> {
    let paths = repository.uncommitted().await?;
    Ok(paths.first().map(|first| {
        let others = match paths.len() - 1 {
            0 => String::new(),
            count => format!(" and {count} more"),
        };
        format!("tasks will not see uncommitted changes to {first}{others}; --dirty includes them")
    }))
}
