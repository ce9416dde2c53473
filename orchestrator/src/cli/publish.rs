//! `orch publish` and `orch threads`.

use clap::Args;
use orch_core::status::Exit;

use super::Place;
use super::report::masker;
use crate::error::Error;
use crate::publish::{self, Options, Run, ThreadsOptions};

#[derive(Debug, Args)]
pub(super) struct PublishArgs {
    /// The run's id [default: this repository's latest]
    run: Option<String>,
    #[command(flatten)]
    options: Options,
}

pub(super) async fn publish(place: &Place, args: PublishArgs) -> Result<Exit, Error> {
    let folder = place.run(args.run.as_deref()).await?;
    let (store, state) = folder.read()?;
    let masker = masker(&store, &state)?;
    // A job that only publishes may have the state folder and another checkout, or none.
    let checkout = match place.repository_of(&state.info).await {
        Ok(repository) => Some(repository),
        Err(_) if place.repository.is_some() => Some(place.repository().await?),
        Err(_) => place.repository().await.ok(),
    };
    publish::publish(&Run { state, folder, masker, checkout }, &args.options).await
}

pub(super) async fn threads(place: &Place, options: ThreadsOptions) -> Result<Exit, Error> {
    let checkout = match place.repository().await {
        Err(error) if place.repository.is_some() => return Err(error),
        checkout => checkout.ok(),
    };
    publish::print_threads(checkout.as_ref(), &options).await
}
