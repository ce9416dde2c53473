//! `orch resume`, and what `orch retry` shares with it.

use std::num::NonZeroUsize;

use clap::Args;
use jiff::Timestamp;
use orch_agents::money::Ticks;
use orch_agents::usage::Cap;
use orch_base::text::plural;
use orch_core::nights::nights;
use orch_core::state::{Change, RunInfo, RunState};
use orch_core::status::Exit;
use orch_core::{Mode, revise};
use orch_git::Repository;
use orch_protocol::merge::CHANGE_TRAILER;
use orch_workflows::{Plan, Purpose};

use super::invoke::{InvokeArgs, Setup};
use super::run::{Prepared, invoke};
use super::{Place, dollars};
use crate::error::Error;
use crate::project::{Captured, current};
use crate::store::Writer;
use crate::terminal::{self, sanitize};

/// How many of the new base's commits are searched for items that have landed.
const COMMITS_SEARCHED: usize = 100_000;

#[derive(Debug, Args)]
pub(super) struct ResumeArgs {
    /// The run's id [default: this repository's latest]
    run: Option<String>,
    /// Also try again what failed, with the workflow as it was
    #[arg(long)]
    retry_failed: bool,
    #[command(flatten)]
    shared: ContinueArgs,
}

#[derive(Debug, Args)]
pub(super) struct ContinueArgs {
    /// Move the run to this commit, and carry its finished work over
    #[arg(long, value_name = "REF")]
    onto: Option<String>,
    /// The new cap for the whole run, what it has already spent included
    #[arg(long, value_name = "N", value_parser = dollars)]
    budget_usd: Option<Ticks>,
    /// The same, in tokens
    #[arg(long, value_name = "N")]
    budget_tokens: Option<u64>,
    /// Go on without a cap
    #[arg(long, conflicts_with_all = ["budget_usd", "budget_tokens"])]
    no_budget: bool,
    /// How many tasks run at once
    #[arg(short = 'j', long, value_name = "N")]
    concurrency: Option<NonZeroUsize>,
    /// Go on in this process, without the queue that the run had
    #[arg(long, conflicts_with = "queue")]
    no_queue: bool,
    #[command(flatten)]
    invoke: InvokeArgs,
}

pub(super) async fn resume(place: &Place, args: ResumeArgs) -> Result<Exit, Error> {
    invoke(place, async {
        let mut run = Reopened::open(place, args.run.as_deref(), args.shared).await?;
        run.info.sample = None;
        let plan = run.files.compile(&run.info.overrides, run.purpose())?;
        if let Some(path) = current::edited(&run.repository, &run.info, &run.files) {
            terminal::warning(format!(
                "{} has changed since the run read it, and `orch resume` keeps the old text; to use \
                 the new one, stop this and run `orch retry {}`",
                path.display(),
                run.info.id
            ));
        }
        run.prepare(place, plan, Mode::Resume { retry_failed: args.retry_failed }).await
    })
    .await
}

/// A stored run that is locked, with the changes that will be stored once it is sure to go on.
pub(super) struct Reopened {
    /// It has `changes`, but still the old `info`.
    pub(super) state: RunState,
    pub(super) info: RunInfo,
    pub(super) files: Captured,
    pub(super) repository: Repository,
    changes: Vec<Change>,
    store: Writer,
    args: ContinueArgs,
}

impl Reopened {
    pub(super) async fn open(
        place: &Place,
        id: Option<&str>,
        args: ContinueArgs,
    ) -> Result<Self, Error> {
        let folder = place.run(id).await?;
        let (lock, store) = (folder.lock()?, folder.open()?);
        let (files, state) = (store.sources()?, store.state()?);
        let store = Writer::new(&folder, lock, store)?;

        let mut info = state.info.clone();
        args.change_cap(&mut info);
        info.overrides.concurrency = args.concurrency.or(info.overrides.concurrency);
        info.queue = info.queue.filter(|_| !args.no_queue);
        (info.nights.earlier, info.nights.began) = (nights(&state), Some(Timestamp::now()));
        let repository = place.repository_of(&info).await?;
        info.checkout = repository.root().to_owned();
        let mut run = Self { state, info, files, repository, changes: Vec::new(), store, args };
        run.move_base().await.map(|()| run)
    }

    pub(super) fn purpose(&self) -> Purpose {
        self.args.invoke.purpose(self.info.queue.as_deref())
    }

    /// Takes those limits of a workflow's `budget` that were edited, except where a flag sets another.
    pub(super) fn follow_budget(&mut self, old: Cap, new: Cap) {
        let cap = &mut self.info.cap;
        cap.usd = if old.usd == new.usd { cap.usd } else { new.usd };
        cap.tokens = if old.tokens == new.tokens { cap.tokens } else { new.tokens };
        self.args.change_cap(&mut self.info);
    }

    pub(super) fn change(&mut self, changes: Vec<Change>) {
        changes.iter().for_each(|change| self.state.apply(change));
        self.changes.extend(changes);
    }

    async fn move_base(&mut self) -> Result<(), Error> {
        let Some(name) = self.args.onto.clone() else { return Ok(()) };
        let (old, base) = (self.info.base.clone(), self.repository.resolve(&name).await?);
        if base == old {
            terminal::note(format!(
                "The run is already on {} ({}).",
                sanitize(&name),
                base.short()
            ));
            return Ok(());
        }
        if self.repository.is_ancestor(&base, &old).await? {
            return Err(Error::new(format!(
                "{name} ({}) is older than the run's base, {}",
                base.short(),
                old.short()
            ))
            .hint("fetch first, and name the newer commit, such as origin/main"));
        }
        let commits = self.repository.recent_commits(Some(&old), &base, COMMITS_SEARCHED).await?;
        let lines = commits.iter().flat_map(|(_, message)| message.lines());
        let landed = lines
            .filter_map(|line| Some(line.trim().strip_prefix(CHANGE_TRAILER)?.trim()))
            .collect();
        revise::begin(&self.state, &mut self.info);
        let changes = revise::move_onto(&self.state, &mut self.info, base.clone(), &landed);
        let landed = (!changes.is_empty())
            .then(|| format!(" It has taken in {}.", plural(changes.len(), "item")));
        terminal::note(format!(
            "Moving the run from {} onto {} ({}).{} Finished work is carried over and checked again for free. Conflicts, failures and new files get an agent.",
            old.short(),
            sanitize(&name),
            base.short(),
            landed.unwrap_or_default(),
        ));
        self.change(changes);
        Ok(())
    }

    pub(super) async fn prepare(
        self,
        place: &Place,
        plan: Plan,
        mode: Mode,
    ) -> Result<Prepared, Error> {
        let Self { mut state, mut info, files, repository, mut changes, mut store, args } = self;
        let mut setup = Setup::new(place, plan, repository, &mut info, mode, args.invoke).await?;
        let spent = state.usage.totals.taken.usd;
        if args.budget_usd.is_some_and(|total| total <= spent) {
            setup.warnings.push(format!(
                "--budget-usd is the new total, and the run has already spent {spent}"
            ));
        }
        if info.revision.number != state.info.revision.number {
            changes.push(Change::Info(Box::new(RunInfo { ending: None, ..info.clone() })));
            store.store_mut().revise(&files, &changes)?;
        }
        state.info = info;
        Ok((setup, state, store))
    }
}

impl ContinueArgs {
    /// Without a flag, a run keeps its stored cap, even if that is no cap.
    fn change_cap(&self, info: &mut RunInfo) {
        if self.no_budget {
            info.cap = Cap::default();
            info.overrides.no_budget = true;
        }
        if info.cap.usd.is_none() {
            // A first limit in USD makes compilation check that every model has a price.
            info.overrides.budget_usd = self.budget_usd;
        }
        info.cap.usd = self.budget_usd.or(info.cap.usd);
        info.cap.tokens = self.budget_tokens.or(info.cap.tokens);
    }
}
