//! `orch replay`: repeats one recorded compaction, on the run's budget.

use std::path::PathBuf;
use std::time::Instant;

use clap::Args;
use orch_agents::model::ModelId;
use orch_core::Standalone;
use orch_core::status::{Exit, Status};
use orch_git::pool::Pool;
use orch_protocol::link::Link;
use orch_session::Replay;
use orch_workflows::Purpose;
use tokio_util::sync::CancellationToken;

use super::show::item_named;
use super::{Place, invoke};
use crate::error::{Error, OrError};
use crate::event_loop::serve_alone;
use crate::store::Writer;
use crate::terminal;

#[derive(Debug, Args)]
pub(super) struct ReplayArgs {
    /// The run's id
    run: String,
    /// A task's name or an item's id
    task: String,
    /// The compaction's number, from `orch show RUN TASK --compactions`
    number: usize,
    /// The model to summarize with [default: the one that the run would use]
    #[arg(long)]
    model: Option<ModelId>,
    /// A file with instructions for the summary, in place of orch's own
    #[arg(long, value_name = "FILE")]
    prompt: Option<PathBuf>,
}

pub(super) async fn replay(place: &Place, args: ReplayArgs) -> Result<Exit, Error> {
    let read = |path: &PathBuf| {
        std::fs::read_to_string(path).or_error(|| format!("cannot read {}", path.display()))
    };
    let instructions = args.prompt.as_ref().map(read).transpose()?;
    let folder = place.run(Some(&args.run)).await?;
    let (lock, store) = (folder.lock()?, folder.open()?);
    let (files, state) = (store.sources()?, store.state()?);
    let mut store = Writer::new(&folder, lock, store)?;
    let plan = files.compile(&state.info.overrides, Purpose::Check)?;
    let item = item_named(&state, &args.task)?.clone();
    let no_session =
        || Error::new(format!("{} has no conversation, and so no compactions", item.id));
    let session = state.session_of(&item).ok_or_else(no_session)?;
    let usual = plan.context().model.as_ref().map(|model| &model.id).or(session.model.as_ref());
    let model =
        plan.model(args.model.as_ref().or(usual).ok_or_else(no_session)?).map_err(Error::new)?;
    let (entries, session_id) = (store.store().entries(&session.id)?, session.id.clone());
    let repository = place.repository_of(&state.info).await?;
    let pool = Pool::new(repository.clone(), &place.dirs.cache);
    let (config, _trusted) =
        invoke::worker_config(&place.dirs, &folder, &plan, &pool, &repository, &state.info).await?;
    let worker = invoke::worker(config, pool, &state.info.base).await?;
    worker.client().check(&model.provider).await.map_err(Error::new)?;

    let cap = plan.tasks()[item.position.0].fixed_budget().unwrap_or_default();
    let spent = state.taken_with_children(&item.id);
    let mut ledger = Standalone::new(state, &item, cap, &model, Instant::now());
    let cancel = CancellationToken::new();
    let (number, instructions) = (args.number, instructions.as_deref());
    let replay =
        Replay { entries: &entries, number, model: &model, instructions, session_id: &session_id };
    let work = async |link: &Link| {
        orch_session::replay(replay, worker.client(), link, worker.masker(), &cancel).await
    };
    let attempt = serve_alone(&mut ledger, &mut store, work).await;

    let after = ledger.state().taken_with_children(&item.id).usd;
    match attempt {
        Ok(attempt) => {
            terminal::print(terminal::sanitize(&attempt.output))?;
            let cost = after.saturating_sub(spent.usd);
            terminal::note(format!(
                "{} took {} ms, and {cost} of the run's budget",
                model.id, attempt.duration_ms
            ));
            attempt.problem.iter().for_each(terminal::warning);
            Ok(if attempt.problem.is_some() { Exit::Failed } else { Exit::Success })
        }
        Err(failure) => {
            terminal::error(&Error::new(&failure));
            Ok(if Status::of(failure.kind) == Status::Unfunded {
                Exit::Unfunded
            } else {
                Exit::Failed
            })
        }
    }
}
