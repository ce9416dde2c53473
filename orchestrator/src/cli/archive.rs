//! `orch export` and `orch import`.

use std::path::PathBuf;

use clap::Args;

use super::Place;
use crate::error::Error;
use crate::store::archive;
use crate::terminal;

#[derive(Debug, Args)]
pub(super) struct ExportArgs {
    /// The run's id [default: this repository's latest]
    run: Option<String>,
    /// The file to write
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
}

#[derive(Debug, Args)]
pub(super) struct ImportArgs {
    /// A file that `orch export` wrote
    file: PathBuf,
}

pub(super) async fn export(place: &Place, args: &ExportArgs) -> Result<(), Error> {
    let folder = place.run(args.run.as_deref()).await?;
    let repository = place.repository_of(&folder.open()?.state()?.info).await?;
    archive::export(&folder, &repository, &args.output).await?;
    terminal::note(format!(
        "Wrote run {} to {}. It holds transcripts and code, so keep it private.",
        folder.id,
        args.output.display()
    ));
    Ok(())
}

/// Prints only the run's id, for a script to take.
pub(super) async fn import(place: &Place, args: &ImportArgs) -> Result<(), Error> {
    terminal::print(archive::import(&place.runs(), &place.repository().await?, &args.file).await?)
}
