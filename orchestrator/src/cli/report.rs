//! `orch report`.

use clap::Args;
use orch_base::secrets::{Masker, secrets_in};
use orch_core::state::RunState;
use orch_core::status::Exit;
use orch_git::Repository;
use orch_workflows::Purpose;

use super::Place;
use crate::error::Error;
use crate::report::Reports;
use crate::store::Store;
use crate::terminal;

#[derive(Debug, Args)]
pub(super) struct ReportArgs {
    /// The run's id [default: this repository's latest]
    run: Option<String>,
    #[command(flatten, next_help_heading = "Reports")]
    reports: Reports,
}

pub(super) async fn report(place: &Place, args: ReportArgs) -> Result<Exit, Error> {
    args.reports.check_any()?;
    let folder = place.run(args.run.as_deref()).await?;
    let (store, state) = folder.read()?;
    let masker = masker(&store, &state)?;
    args.reports.check()?;
    // The state may have been restored on another machine, where the checkout is elsewhere.
    let repository = match place.repository.is_none() && state.info.checkout.is_dir() {
        true => Repository::open(&state.info.checkout).await.map_err(Error::from),
        false => place.repository().await,
    };
    let errors = args.reports.write_later(&state, &folder, repository.as_ref(), &masker).await;
    errors.iter().for_each(terminal::error);
    Ok(if errors.is_empty() { Exit::Success } else { Exit::Failed })
}

/// Masks what the run's worker would, if it were started here.
pub(super) fn masker(store: &Store, state: &RunState) -> Result<Masker, Error> {
    let plan = store.sources()?.compile(&state.info.overrides, Purpose::Check)?;
    let keys: Vec<_> = plan.key_variables().map(Into::into).collect();
    Ok(Masker::new(secrets_in(crate::project::variables(), &keys)))
}
