//! `orch retry`.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use clap::Args;
use orch_agents::model::ModelId;
use orch_base::text::{decode, plural};
use orch_core::Mode;
use orch_core::revise::{self, Retry};
use orch_core::state::{Item, RunState};
use orch_core::status::{Exit, Status};
use orch_workflows::{Overrides, Plan, Purpose};

use super::resume::{ContinueArgs, Reopened};
use super::run::{ask_for_windows, invoke};
use super::{Place, input, no_such_task};
use crate::error::{Error, OrError};
use crate::project::{self, Captured, Files, Preview, current, trust};
use crate::publish::NotesFile;
use crate::store::Runs;
use crate::terminal::{self, headline};

const ITEMS_NAMED: usize = 5;

#[derive(Debug, Args)]
pub(super) struct RetryArgs {
    /// The run's id [default: this repository's latest], then tasks or items to redo [default: those
    /// that failed or were rejected]
    #[arg(value_name = "RUN_AND_ITEMS")]
    words: Vec<String>,
    /// Set one of the workflow's inputs
    #[arg(short, long = "input", value_name = "NAME=VALUE", value_parser = input)]
    inputs: Vec<(String, String)>,
    /// The model for tasks and agents that name none, as provider/model
    #[arg(long)]
    model: Option<ModelId>,
    /// The agent program for tasks and agents that name none
    #[arg(long, value_name = "NAME")]
    engine: Option<String>,
    /// Tell this to each agent that is set to work again. It goes on from its files
    #[arg(long, value_name = "TEXT")]
    note: Option<String>,
    /// What `orch notes` printed: reviewers' comments, each of which goes to its items once
    #[arg(long, value_name = "FILE")]
    notes: Option<PathBuf>,
    /// Leave what failed, unless its checks or its base have changed
    #[arg(long)]
    keep_failed: bool,
    /// Also do the items that --sample left out
    #[arg(long)]
    no_sample: bool,
    /// Where the workflow is now, if it has moved
    #[arg(long, value_name = "FILE")]
    workflow: Option<PathBuf>,
    /// Take the configuration from this commit, or with `.` from the checkout [default: as before]
    #[arg(long, value_name = "REF")]
    config_from: Option<String>,
    /// Say what would be kept and redone, and change nothing
    #[arg(long)]
    dry_run: bool,
}

pub(super) async fn retry(
    place: &Place,
    mut args: RetryArgs,
    shared: ContinueArgs,
) -> Result<Exit, Error> {
    let id = args
        .words
        .first()
        .is_some_and(|word| Runs::could_be_id(word))
        .then(|| args.words.remove(0));
    let revised = async {
        let mut run = Reopened::open(place, id.as_deref(), shared).await?;
        let plan = reload(place, &mut run, &args).await?;
        let mut retry = Retry {
            redoes_failed: args.words.is_empty() && !args.keep_failed,
            note: args.note.clone(),
            ..Retry::default()
        };
        for word in &args.words {
            retry.items.extend(items_named(&run.state, word)?.map(|item| (item.id.clone(), None)));
        }
        if let Some(path) = &args.notes {
            take_notes(path, &mut run.info.revision.notes_taken, &mut retry.items)?;
            for id in retry.items.keys().filter(|id| !run.state.items.contains_key(*id)) {
                terminal::warning(format!(
                    "{} has a note for {}, which is no item of this run",
                    path.display(),
                    headline(id, 100)
                ));
            }
        }
        run.info.sample = run.info.sample.filter(|_| !args.no_sample);
        revise::begin(&run.state, &mut run.info);
        run.change(revise::retry(&run.state, &plan, &retry));
        if args.note.is_some()
            && run.state.items.values().all(|item| item.redo.is_none() || !item.uses_model)
        {
            return Err(Error::new("no agent's item is redone, so nobody would get the note")
                .hint("name the items that it is for"));
        }
        terminal::note(outlook(&run.state, &plan, run.info.sample.is_some()));
        Ok((run, plan))
    };
    if args.dry_run {
        return revised.await.map(|_| Exit::Success);
    }
    invoke(place, async {
        let (run, plan) = revised.await?;
        run.prepare(place, plan, Mode::Resume { retry_failed: false }).await
    })
    .await
}

/// Compiles the workflow as it now is, and puts what follows from it into the run's settings.
async fn reload(place: &Place, run: &mut Reopened, args: &RetryArgs) -> Result<Plan, Error> {
    let purpose = if args.dry_run { Purpose::Check } else { run.purpose() };
    let (info, repository) = (&mut run.info, &run.repository);
    let old_budget = run.files.compile(&info.overrides, Purpose::Check)?.budget();
    let trusted = match args.config_from.as_deref() {
        None => info.has_trusted_config.then(|| info.guidance_commit.clone()),
        named => trust::commit(repository, named, &info.base).await?,
    };
    let source =
        trusted.as_ref().map_or(Files::Checkout(repository), |it| Files::Trusted(repository, it));
    let path = args.workflow.clone().unwrap_or_else(|| current::path(info, &run.files));
    if path.is_absolute() && !path.exists() && trusted.is_none() {
        return Err(Error::new(format!("{} is no longer there", path.display()))
            .hint("say where the workflow is with --workflow FILE"));
    }

    let old = info.overrides.clone();
    let mut overrides =
        Overrides { engine: args.engine.clone().or(old.engine.clone()), ..old.clone() };
    overrides.inputs.retain(|(name, _)| args.inputs.iter().all(|(given, _)| given != name));
    overrides.inputs.extend(args.inputs.iter().cloned());
    // A model that was chosen by its key gives way to one that the workflow now names.
    let by_key = overrides.model.take_if(|_| info.revision.is_model_by_key);
    overrides.model = args.model.clone().or(overrides.model);
    let (plan, files) = project::load(
        &source,
        &path,
        run.files.sources.inputs.clone(),
        &place.dirs,
        &overrides,
        purpose,
    )
    .await?;
    info.revision.is_model_by_key = overrides.model.is_none() && plan.default_model().is_some();
    if info.revision.is_model_by_key {
        overrides.model = by_key.or(plan.default_model().cloned());
    }
    overrides
        .context_windows
        .extend(ask_for_windows(&plan, (!info.has_trusted_config).then_some(repository)).await);
    let plan = files.compile(&overrides, purpose)?;

    let inputs = |it: &Overrides| it.inputs.iter().cloned().collect::<BTreeMap<_, _>>();
    if text(&files) != text(&run.files) || inputs(&overrides) != inputs(&old) {
        // A glob that is now mistyped must not pass for a migration that is over.
        Preview::of(&plan, repository, &run.state.info.base, purpose).await?;
    }
    info.revision.workflow = current::remembered(repository, &files.sources.workflow)?;
    (info.has_trusted_config, info.guidance_commit) =
        (trusted.is_some(), trusted.unwrap_or_else(|| info.base.clone()));
    (info.overrides, info.name, info.findings_tasks) =
        (overrides, plan.name().to_owned(), plan.findings_tasks());
    (info.review.filters, info.review.min_severity) = (plan.filters(), plan.min_severity());
    run.files = files;
    run.follow_budget(old_budget, plan.budget());
    Ok(plan)
}

fn text(files: &Captured) -> &[u8] {
    &files.sources.workflow.bytes
}

/// A task's name stands for those of its items that have been worked on.
fn items_named<'a>(
    state: &'a RunState,
    name: &'a str,
) -> Result<impl Iterator<Item = &'a Item>, Error> {
    let own = || state.items.values().filter(|item| item.parent.is_none());
    if !own().any(|item| item.id == name || item.task == name) {
        return Err(no_such_task(state, name));
    }
    Ok(own().filter(move |item| item.id == name || item.task == name && item.has_session))
}

/// Adds the comments that are not yet `taken` to their items' notes.
fn take_notes(
    path: &Path,
    taken: &mut BTreeSet<String>,
    items: &mut BTreeMap<String, Option<String>>,
) -> Result<(), Error> {
    let reading = || format!("cannot read the notes in {}", path.display());
    let bytes = std::fs::read(path).or_error(reading)?;
    let parsed = serde_json::from_str::<NotesFile>(&decode(&bytes).text).or_error(reading);
    for note in parsed.map_err(|error| error.hint("pass what `orch notes` printed"))?.notes {
        for item in
            note.items.into_iter().filter(|item| taken.insert(format!("{} {item}", note.id)))
        {
            let own = items.entry(item).or_default().get_or_insert_default();
            *own = format!("{own}\n\n{}", note.text).trim().to_owned();
        }
    }
    Ok(())
}

/// What will be kept and redone.
fn outlook(state: &RunState, plan: &Plan, is_sampled: bool) -> String {
    let mut items = state.ordered_items();
    items.retain(|item| item.parent.is_none() && plan.find(&item.task).is_some());
    let (redone, others): (Vec<&Item>, Vec<_>) = items.iter().partition(|item| item.redo.is_some());
    let count =
        |statuses: &[Status]| others.iter().filter(|item| statuses.contains(&item.status)).count();
    let mut lines =
        vec![format!("Keeping {}.", plural(count(&[Status::Succeeded]), "finished item"))];
    if !redone.is_empty() {
        let names: Vec<_> =
            redone.iter().take(ITEMS_NAMED).map(|item| headline(&item.id, 100)).collect();
        let more = if redone.len() > ITEMS_NAMED { ", …" } else { "" };
        lines.push(format!("Redoing {}: {}{more}", plural(redone.len(), "item"), names.join(", ")));
    }
    let dropped =
        state.items.values().filter(|it| it.parent.is_none() && plan.find(&it.task).is_none());
    for task in dropped.map(|item| &item.task).collect::<BTreeSet<_>>() {
        lines.push(format!("Dropping the work of `{task}`, which the workflow no longer has. A task that was renamed starts over."));
    }
    let new = plan.tasks().iter().filter(|task| items.iter().all(|item| item.task != task.name));
    lines.extend(new.map(|task| format!("Doing all of `{}`, which is new.", task.name)));
    let rechecked = items
        .iter()
        .filter(|item| revise::has_new_verify(state, plan, item))
        .map(|item| &item.task);
    for task in rechecked.collect::<BTreeSet<_>>() {
        lines.push(format!("The `verify` of `{task}` has changed, so it is first run on the work that exists, without a model."));
    }
    match count(&[Status::Unfunded, Status::Cancelled, Status::Pending, Status::Running]) {
        0 => {}
        _ if is_sampled => {
            lines.push("What --sample left out still waits, for `orch resume`.".into())
        }
        left => lines.push(format!("Going on with {}.", plural(left, "unfinished item"))),
    }
    lines.join("\n")
}
