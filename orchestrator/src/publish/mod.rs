//! Posts a run's findings to a pull or merge request, or opens requests for its branches.
//!
//! The forge is the record of what has been posted: orch reads its own comments back by their
//! author and marker. So publishing can be repeated, from any machine, after any failure.

mod branches;
mod diff;
mod forge;
mod gitea;
mod github;
mod gitlab;
mod http;
mod kind;
mod marker;
mod notes;
mod placement;
mod review;
mod target;
mod threads;
mod wording;

use std::num::NonZeroU64;
use std::time::Duration;

use clap::Args;
use orch_base::secrets::Masker;
use orch_core::state::RunState;
use orch_core::status::Exit;
use orch_git::Repository;

use self::forge::Forge;
use self::gitea::Gitea;
use self::github::GitHub;
use self::gitlab::GitLab;
use self::http::Api;
use self::kind::{Kind, Token};
pub(crate) use self::notes::NotesFile;
use self::target::{ForgeTarget, TargetArgs};
pub(crate) use self::threads::ThreadsFile;
use crate::error::Error;
use crate::project::variable;
use crate::store::RunFolder;
use crate::terminal;

#[derive(Debug, Args)]
pub(crate) struct Options {
    /// The pull or merge request [default: this job's, else the open one of this branch]
    #[arg(long, visible_alias = "mr", value_name = "N", conflicts_with = "branches")]
    pr: Option<NonZeroU64>,
    /// Push the branches of the run's merges, and open or update a request for each
    #[arg(long)]
    branches: bool,
    /// The branch that those requests go into [default: this branch, else the default one]
    #[arg(long, value_name = "BRANCH", requires = "branches")]
    target: Option<String>,
    /// Keep at most this many of the run's requests open; the other branches wait
    #[arg(long, value_name = "N", requires = "branches")]
    max_open: Option<usize>,
    /// Sign the commits, with the key that git is configured with
    #[arg(long, requires = "branches")]
    sign: bool,
    /// Print what would be published, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Comment inline on at most this many findings; the others go to the summary
    #[arg(long, value_name = "N", default_value_t = 50, conflicts_with = "branches")]
    max_comments: usize,
    /// Runs with different keys keep separate summaries [default: the workflow's name]
    #[arg(long, conflicts_with = "branches")]
    key: Option<String>,
    /// Wait for rate limits for at most this long in all
    #[arg(long, value_name = "SECONDS", default_value_t = 600)]
    max_wait: u64,
    #[command(flatten, next_help_heading = "Where, if not in CI")]
    whereabouts: TargetArgs,
}

#[derive(Debug, Args)]
pub(crate) struct ThreadsOptions {
    /// The pull or merge request [default: this job's, else the open one of this branch]
    #[arg(long, visible_alias = "mr", value_name = "N")]
    pr: Option<NonZeroU64>,
    /// The --key that the review is published with, if it has one
    #[arg(long)]
    key: Option<String>,
    /// Wait for rate limits for at most this long in all
    #[arg(long, value_name = "SECONDS", default_value_t = 600)]
    max_wait: u64,
    #[command(flatten, next_help_heading = "Where, if not in CI")]
    whereabouts: TargetArgs,
}

#[derive(Debug, Args)]
pub(crate) struct NotesOptions {
    /// Wait for rate limits for at most this long in all
    #[arg(long, value_name = "SECONDS", default_value_t = 600)]
    max_wait: u64,
    #[command(flatten, next_help_heading = "Where, if not in CI")]
    whereabouts: TargetArgs,
}

/// What there is to publish.
pub(crate) struct Run {
    pub(crate) state: RunState,
    pub(crate) folder: RunFolder,
    pub(crate) masker: Masker,
    /// It may lack the run's commits.
    pub(crate) checkout: Option<Repository>,
}

impl Run {
    /// The checkout, if it has the commit that the run saw.
    async fn local(&self) -> Option<&Repository> {
        let checkout = self.checkout.as_ref()?;
        checkout.resolve(self.state.info.base.as_str()).await.is_ok().then_some(checkout)
    }
}

/// An `Err` is a configuration error, found before anything was sent.
pub(crate) async fn publish(run: &Run, options: &Options) -> Result<Exit, Error> {
    let results =
        if options.branches { Some(branches::Results::of(run, options).await?) } else { None };
    if options.dry_run && !Token::is_any_set(&variable) {
        terminal::warning("no token is set, so the forge was not asked what is already published");
        match &results {
            Some(results) => results.preview(options).await?,
            None => review::preview(run, options).await?,
        }
        return Ok(Exit::Success);
    }
    let (target, token, api) =
        connect(run.checkout.as_ref(), &options.whereabouts, options.max_wait).await?;
    let job = Job { run, options, target: &target, token: &token };
    Ok(reported(match target.kind {
        Kind::GitHub => job.on(&GitHub::new(api, &target), results).await,
        Kind::GitLab => job.on(&GitLab::new(api, &target), results).await,
        Kind::Gitea => job.on(&Gitea::new(api, &target), results).await,
    }))
}

/// Prints a [`ThreadsFile`]. An `Err` is a configuration error.
pub(crate) async fn print_threads(
    checkout: Option<&Repository>,
    options: &ThreadsOptions,
) -> Result<Exit, Error> {
    async fn print(
        forge: &impl Forge,
        target: &ForgeTarget,
        options: &ThreadsOptions,
    ) -> Result<Exit, Error> {
        let number = review::request_number(forge, options.pr, target).await?;
        let account = forge.account().await?;
        let (at, _) = review::read_request(forge, number, false).await?;
        let own = threads::own(forge, number, account).await?;
        terminal::print_json(
            &threads::read(forge, &at, account, &own, options.key.as_deref()).await?,
        )?;
        Ok(Exit::Success)
    }
    let (target, _, api) = connect(checkout, &options.whereabouts, options.max_wait).await?;
    Ok(reported(match target.kind {
        Kind::GitHub => print(&GitHub::new(api, &target), &target, options).await,
        Kind::GitLab => print(&GitLab::new(api, &target), &target, options).await,
        Kind::Gitea => print(&Gitea::new(api, &target), &target, options).await,
    }))
}

/// Prints a [`NotesFile`]. An `Err` is a configuration error.
pub(crate) async fn print_notes(run: &Run, options: &NotesOptions) -> Result<Exit, Error> {
    let (target, _, api) =
        connect(run.checkout.as_ref(), &options.whereabouts, options.max_wait).await?;
    let notes = match target.kind {
        Kind::GitHub => notes::read(&GitHub::new(api, &target), &run.state).await,
        Kind::GitLab => notes::read(&GitLab::new(api, &target), &run.state).await,
        Kind::Gitea => notes::read(&Gitea::new(api, &target), &run.state).await,
    };
    Ok(reported(
        notes
            .map_err(Error::from)
            .and_then(|notes| terminal::print_json(&notes))
            .map(|()| Exit::Success),
    ))
}

async fn connect(
    checkout: Option<&Repository>,
    whereabouts: &TargetArgs,
    max_wait: u64,
) -> Result<(ForgeTarget, Token, Api), Error> {
    let (remote, branch) = match checkout {
        Some(checkout) => (checkout.remote_url().await?, checkout.current_branch().await?),
        None => (None, None),
    };
    let target = ForgeTarget::find(whereabouts, remote.as_deref(), branch, &variable)?;
    let token = Token::find(target.kind, &variable)?;
    let api = Api::new(&target, &token, Duration::from_secs(max_wait))?;
    Ok((target, token, api))
}

/// An error from the forge is no mistake in the set-up, so it has another exit code.
fn reported(result: Result<Exit, Error>) -> Exit {
    result.unwrap_or_else(|error| {
        terminal::error(&error);
        Exit::Failed
    })
}

struct Job<'a> {
    run: &'a Run,
    options: &'a Options,
    target: &'a ForgeTarget,
    token: &'a Token,
}

impl Job<'_> {
    async fn on(
        &self,
        forge: &impl Forge,
        results: Option<branches::Results<'_>>,
    ) -> Result<Exit, Error> {
        match results {
            Some(results) => results.publish(forge, self).await,
            None => review::publish(forge, self).await.map(|()| Exit::Success),
        }
    }
}

/// Shows a text that a dry run would have sent.
fn show(heading: &str, body: &str) -> Result<(), Error> {
    terminal::print(format!("{}\n{}\n", terminal::sanitize(heading), terminal::indented(body)))
}
