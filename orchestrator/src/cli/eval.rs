//! `orch eval`.

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use clap::{Args, Subcommand};
use orch_agents::money::Ticks;
use orch_core::status::Exit;
use tokio_util::sync::CancellationToken;

use super::{Place, dollars};
use crate::error::{Error, OrError};
use crate::eval::{Evaluation, Suite, aacr, draft, plot};
use crate::signals::Signals;
use crate::terminal::{self, quoted};

#[derive(Debug, Args)]
#[command(subcommand_negates_reqs = true)]
pub(super) struct EvalArgs {
    #[command(subcommand)]
    source: Option<Source>,
    /// The suite's file. Name it again to go on where it stopped
    #[arg(required = true)]
    suite: Option<PathBuf>,
    /// The cap for all of the suite's runs, what they have already spent included [default: the suite's]
    #[arg(long, value_name = "N", value_parser = dollars)]
    budget_usd: Option<Ticks>,
    /// How many runs go at once
    #[arg(short = 'j', long, value_name = "N", default_value = "1")]
    concurrency: NonZeroUsize,
    /// Keep the runs here. A new folder starts afresh [default: one for this suite in the state folder]
    #[arg(long, value_name = "FOLDER")]
    dir: Option<PathBuf>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Write a plot of the scores against the cost, as SVG
    #[arg(long, value_name = "FILE")]
    plot: Option<PathBuf>,
}

#[derive(Debug, Subcommand)]
enum Source {
    /// Print a suite that is drafted from this repository's bug fixes
    Draft {
        /// The most cases
        #[arg(long, value_name = "N", default_value = "20")]
        limit: NonZeroUsize,
    },
    /// Print a suite with the cases of AACR-Bench
    Import {
        /// Your copy of alibaba/aacr-bench
        copy: PathBuf,
        /// The folder with your clones of its repositories. Cases of others are left out
        #[arg(long, value_name = "FOLDER")]
        repos: PathBuf,
    },
}

pub(super) async fn eval(place: &Place, args: EvalArgs) -> Result<Exit, Error> {
    let suite = match &args.source {
        None => return run(place, args.suite.as_deref().unwrap_or(Path::new("")), &args).await,
        Some(Source::Draft { limit }) => {
            draft::draft(&place.repository().await?, limit.get()).await?
        }
        Some(Source::Import { copy, repos }) => aacr::import(copy, repos).await?,
    };
    terminal::print(suite).map(|()| Exit::Success)
}

async fn run(place: &Place, path: &Path, args: &EvalArgs) -> Result<Exit, Error> {
    let suite = Suite::read(path).await?;
    let cap = args.budget_usd.or(suite.cap).ok_or_else(|| {
        Error::new("an evaluation needs a cap")
            .hint("pass --budget-usd N, or give the suite `budget: {usd: N}`")
    })?;
    let folder = match &args.dir {
        Some(folder) => std::path::absolute(folder),
        None => path.canonicalize().map(|path| {
            let digest = blake3::hash(path.as_os_str().as_encoded_bytes()).to_hex();
            place.dirs.state.join("evals").join(&digest[..16])
        }),
    };
    let folder = folder.or_error(|| "cannot find the folder for the runs".into())?;

    let mut signals = Signals::catch().or_error(|| "cannot catch signals".into())?;
    let (cancel, mut signal) = (CancellationToken::new(), None);
    let evaluation = Evaluation {
        suite: &suite,
        dirs: &place.dirs,
        folder: &folder,
        cap,
        concurrency: args.concurrency.get(),
        cancel: &cancel,
    };
    let mut evaluating = std::pin::pin!(evaluation.run());
    let (results, error) = loop {
        tokio::select! {
            ended = &mut evaluating => break ended?,
            caught = signals.next() => signal = Some(caught),
        }
        cancel.cancel();
    };

    terminal::note("");
    let printed =
        if args.json { terminal::print_json(&results) } else { terminal::print(results.table()) };
    let plotted = args.plot.iter().try_for_each(|path| {
        std::fs::write(path, plot::svg(&results))
            .or_error(|| format!("cannot write {}", path.display()))
    });
    terminal::note(format!("The runs are in {}.", quoted(&folder.to_string_lossy())));
    let errors: Vec<_> = [error, printed.err(), plotted.err()].into_iter().flatten().collect();
    errors.iter().for_each(terminal::error);
    Ok(match signal {
        Some(signal) => signal.exit(),
        None if !errors.is_empty() => Exit::Failed,
        None if results.is_complete() => Exit::Success,
        None => {
            terminal::note(
                "The cap is too small for the rest. Run this again with a higher --budget-usd.",
            );
            Exit::Unfunded
        }
    })
}
