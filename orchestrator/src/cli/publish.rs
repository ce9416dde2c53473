//! `orch publish`, `orch threads` and `orch notes`.

use clap::Args;
use orch_core::status::Exit;

use super::Place;
use super::report::masker;
use crate::error::Error;
use crate::publish::{self, NotesOptions, Options, Run, ThreadsOptions};

#[derive(Debug, Args)]
pub(super) struct PublishArgs {
    /// The run's id [default: this repository's latest]
    run: Option<String>,
    #[command(flatten)]
    options: Options,
}

#[derive(Debug, Args)]
pub(super) struct NotesArgs {
    /// The run's id [default: this repository's latest]
    run: Option<String>,
    #[command(flatten)]
    options: NotesOptions,
}

pub(super) async fn publish(place: &Place, args: PublishArgs) -> Result<Exit, Error> {
    publish::publish(&stored(place, args.run.as_deref()).await?, &args.options).await
}

pub(super) async fn notes(place: &Place, args: NotesArgs) -> Result<Exit, Error> {
    publish::print_notes(&stored(place, args.run.as_deref()).await?, &args.options).await
}

async fn stored(place: &Place, id: Option<&str>) -> Result<Run, Error> {
    let folder = place.run(id).await?;
    let (store, state) = folder.read()?;
    let masker = masker(&store, &state)?;
    // A job that only publishes may have the state folder and another checkout, or none.
    let checkout = match place.repository_of(&state.info).await {
        Ok(repository) => Some(repository),
        Err(_) if place.repository.is_some() => Some(place.repository().await?),
        Err(_) => place.repository().await.ok(),
    };
    Ok(Run { state, folder, masker, checkout })
}

pub(super) async fn threads(place: &Place, options: ThreadsOptions) -> Result<Exit, Error> {
    let checkout = match place.repository().await {
        Err(error) if place.repository.is_some() => return Err(error),
        checkout => checkout.ok(),
    };
    publish::print_threads(checkout.as_ref(), &options).await
}
