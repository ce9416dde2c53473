//! The command line. Commands and flags are public: add to them, never rename.

mod archive;
mod cancel;
mod check;
mod clean;
mod completions;
mod demo;
mod doctor;
mod eval;
mod examples;
mod init;
mod invoke;
mod last_review;
mod publish;
mod replay;
mod report;
mod resume;
mod retry;
mod run;
mod shipped;
mod show;
mod worker;

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use clap::{ArgAction, Args, Parser, Subcommand};
use orch_agents::model::ModelId;
use orch_agents::money::Ticks;
use orch_agents::tool::Tier;
use orch_core::state::{RunInfo, RunState};
use orch_core::status::Exit;
use orch_git::Repository;
use orch_workflows::Overrides;

use crate::dirs::Dirs;
use crate::error::Error;
use crate::publish::ThreadsOptions;
use crate::store::{RunFolder, Runs};
use crate::terminal;

/// Runs coding agents across git worktrees, under a spending cap that holds.
#[derive(Debug, Parser)]
#[command(name = "orch", version, after_help = examples::overview(), mut_subcommands = examples::add_to)]
pub(crate) struct Cli {
    /// Work on the repository at this path
    #[arg(short = 'C', value_name = "REPO", global = true, display_order = 100)]
    repository: Option<PathBuf>,
    /// Log more: once for requests and tools, twice for details (or set RUST_LOG)
    #[arg(short, long, action = ArgAction::Count, global = true, display_order = 101)]
    pub(crate) verbose: u8,
    #[command(subcommand)]
    command: Command,
}

#[derive(Debug, Subcommand)]
enum Command {
    /// Run a workflow
    Run(Box<run::RunArgs>),
    /// Continue what a run left interrupted, cancelled or unfunded
    Resume(resume::ResumeArgs),
    /// Redo what failed or was rejected, with the workflow as it now is, and keep the rest
    Retry {
        #[command(flatten)]
        own: Box<retry::RetryArgs>,
        #[command(flatten)]
        shared: resume::ContinueArgs,
    },
    /// Check a workflow without running it
    Validate(WorkflowArgs),
    /// Show a workflow's tasks, items, models, and its likely and worst-case cost
    Plan(check::PlanArgs),
    /// Cancel a live run, or one of its tasks or items, and save its work
    Cancel(Target),
    /// List this repository's runs
    Runs(show::RunsArgs),
    /// Show a run's result, or a task's transcript
    Show(show::ShowArgs),
    /// Try a recorded compaction again with another model or prompt, on the run's budget
    Replay(replay::ReplayArgs),
    /// Set up the review of each request: its settings and a CI file
    Init(init::InitArgs),
    /// List the shipped workflows, or print one
    Shipped(shipped::ShippedArgs),
    /// Score models, engines or prompts on cases with known answers
    Eval(eval::EvalArgs),
    /// Print a request's description, earlier findings and dismissals, for `run --threads`
    Threads(ThreadsOptions),
    /// Post findings to the pull or merge request, or open requests for branches
    Publish(publish::PublishArgs),
    /// Print reviewers' comments on a run's requests, for `retry --notes`
    Notes(publish::NotesArgs),
    /// Write a run and its commits to one file
    Export(archive::ExportArgs),
    /// Take in a run that was exported, and print its id
    Import(archive::ImportArgs),
    /// Write a run's reports
    Report(report::ReportArgs),
    /// Take tasks from a queue
    Worker(worker::WorkerArgs),
    /// Remove old runs and idle worktrees
    Clean(clean::CleanArgs),
    /// Review and fix a small sample repository
    Demo(demo::DemoArgs),
    /// Check git, keys, engines, the sandbox and the disk, and with --live the models
    Doctor(doctor::DoctorArgs),
    /// Print the JSON Schema of a workflow, for editors
    Schema,
    /// Print a script that completes orch's commands and flags in a shell
    Completions(completions::CompletionsArgs),
}

/// What decides the tasks of a run.
#[derive(Debug, Args)]
struct WorkflowArgs {
    /// A workflow file, or a shipped workflow: review, audit, refactor or fix
    workflow: PathBuf,
    /// Set one of the workflow's inputs
    #[arg(short, long = "input", value_name = "NAME=VALUE", value_parser = input)]
    inputs: Vec<(String, String)>,
    /// Start from this commit instead of HEAD
    #[arg(long = "ref", value_name = "REF", conflicts_with = "dirty")]
    revision: Option<String>,
    /// Take the workflow, agents, rules, skills and scripts from this commit, or with `.` from the
    /// checkout [default: on a pull or merge request its target branch, else `.`]
    #[arg(long, value_name = "REF")]
    config_from: Option<String>,
    /// Include uncommitted changes and untracked files
    #[arg(long)]
    dirty: bool,
    /// The model for tasks and agents that name none, as provider/model
    #[arg(long)]
    model: Option<ModelId>,
    /// The agent program for tasks and agents that name none: claude-code, codex, orch, or one of
    /// `engines`
    #[arg(long, value_name = "NAME")]
    engine: Option<String>,
    /// The cap for the whole run, in US dollars [default: the workflow's, else 25]
    #[arg(long, value_name = "N", value_parser = dollars)]
    budget_usd: Option<Ticks>,
    /// Run without a cap, as with `budget: none`
    #[arg(long, conflicts_with = "budget_usd")]
    no_budget: bool,
    /// How many tasks run at once
    #[arg(short = 'j', long, value_name = "N")]
    concurrency: Option<NonZeroUsize>,
    /// Refuse tasks that need more than this: read-only, read-write, execute or all
    #[arg(long, value_name = "TIER", value_parser = tier)]
    max_tier: Option<Tier>,
    /// Run only this task and what it needs
    #[arg(long, value_name = "TASK")]
    only: Option<String>,
    /// Put this before the `branch` of every merge
    #[arg(long, value_name = "TEXT")]
    branch_prefix: Option<String>,
}

impl WorkflowArgs {
    fn overrides(&self) -> Overrides {
        Overrides {
            inputs: self.inputs.clone(),
            model: self.model.clone(),
            engine: self.engine.clone(),
            budget_usd: self.budget_usd,
            no_budget: self.no_budget,
            concurrency: self.concurrency,
            max_tier: self.max_tier,
            only: self.only.clone(),
            branch_prefix: self.branch_prefix.clone().unwrap_or_default(),
            context_windows: BTreeMap::new(),
        }
    }
}

#[derive(Debug, Args)]
struct Target {
    /// The run's id [default: this repository's latest]
    run: Option<String>,
    /// A task's name or an item's id
    task: Option<String>,
}

fn input(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once('=').ok_or("write it as NAME=VALUE")?;
    Ok((name.trim().to_owned(), value.to_owned()))
}

fn tier(text: &str) -> Result<Tier, String> {
    one_of(&Tier::EVERY, text)
}

fn dollars(text: &str) -> Result<Ticks, String> {
    match text {
        "none" => Err("to run without a cap, pass --no-budget instead".into()),
        _ => Ticks::from_usd(text).map_err(|error| error.to_string()),
    }
}

fn one_of<T: Copy + ToString>(choices: &[T], text: &str) -> Result<T, String> {
    let names: Vec<_> = choices.iter().map(T::to_string).collect();
    let index = names.iter().position(|name| name.eq_ignore_ascii_case(text));
    index.map(|index| choices[index]).ok_or_else(|| format!("use one of {}", names.join(", ")))
}

/// The repository and the folders that a command works with.
struct Place {
    /// The path of `-C`.
    repository: Option<PathBuf>,
    dirs: Dirs,
}

impl Cli {
    pub(crate) async fn execute(self) -> Result<Exit, Error> {
        self.execute_in(Dirs::from_env()?).await
    }

    async fn execute_in(self, dirs: Dirs) -> Result<Exit, Error> {
        let place = Place { repository: self.repository, dirs };
        match self.command {
            Command::Run(args) => return run::run(&place, *args).await,
            Command::Resume(args) => return resume::resume(&place, args).await,
            Command::Retry { own, shared } => return retry::retry(&place, *own, shared).await,
            Command::Notes(args) => return publish::notes(&place, args).await,
            Command::Replay(args) => return replay::replay(&place, args).await,
            Command::Publish(args) => return publish::publish(&place, args).await,
            Command::Threads(args) => return publish::threads(&place, args).await,
            Command::Eval(args) => return eval::eval(&place, args).await,
            Command::Report(args) => return report::report(&place, args).await,
            Command::Worker(args) => return worker::worker(&place, args).await,
            Command::Demo(args) => return demo::demo(place.dirs, args).await,
            Command::Doctor(args) => return doctor::doctor(&place, args).await,
            Command::Validate(args) => check::validate(&place, &args).await?,
            Command::Plan(args) => check::plan(&place, &args).await?,
            Command::Cancel(target) => cancel::cancel(&place, target).await?,
            Command::Export(args) => archive::export(&place, &args).await?,
            Command::Import(args) => archive::import(&place, &args).await?,
            Command::Runs(args) => show::runs(&place, &args).await?,
            Command::Show(args) => show::show(&place, args).await?,
            Command::Init(args) => init::init(&place, &args).await?,
            Command::Clean(args) => clean::clean(&place.dirs, &args).await?,
            Command::Shipped(args) => shipped::print(&args)?,
            Command::Schema => terminal::print_json(&orch_workflows::schema())?,
            Command::Completions(args) => completions::print(&args)?,
        }
        Ok(Exit::Success)
    }
}

impl Place {
    async fn repository(&self) -> Result<Repository, Error> {
        Ok(Repository::open(self.repository.as_deref().unwrap_or(Path::new("."))).await?)
    }

    /// The repository that a run worked on: where it was then, unless `-C` says where it is now.
    async fn repository_of(&self, run: &RunInfo) -> Result<Repository, Error> {
        let elsewhere =
            |error: Error| error.hint("name the repository that the run worked on with -C");
        let path = self.repository.as_ref().unwrap_or(&run.checkout);
        let repository = Repository::open(path).await.map_err(|error| elsewhere(error.into()))?;
        let lacks_base = |_| {
            elsewhere(Error::new(format!("{} lacks the run's base, {}", path.display(), run.base)))
        };
        repository.resolve(run.base.as_str()).await.map_err(lacks_base)?;
        Ok(repository)
    }

    fn runs(&self) -> Runs {
        Runs::new(&self.dirs.state)
    }

    /// The run with this id, in any repository, or else this repository's latest.
    async fn run(&self, id: Option<&str>) -> Result<RunFolder, Error> {
        let Some(id) = id else {
            let repository = self.repository().await?;
            return self.runs().of(repository.common_dir())?.into_iter().next().ok_or_else(|| {
                Error::new(format!("there is no run of {} yet", repository.root().display()))
                    .hint("start one with `orch run WORKFLOW`")
            });
        };
        let missing =
            || Error::new(format!("there is no run `{id}`")).hint("`orch runs` lists them");
        self.runs().named(id)?.ok_or_else(missing)
    }

    /// A single word names a run if it looks like a run's id, and else a task of the latest.
    async fn target(&self, target: Target) -> Result<(RunFolder, Option<String>), Error> {
        match target {
            Target { run: Some(task), task: None } if !Runs::could_be_id(&task) => {
                Ok((self.run(None).await?, Some(task)))
            }
            Target { run, task } => Ok((self.run(run.as_deref()).await?, task)),
        }
    }

    /// How to call git on a run's repository from here.
    fn git_for(&self, state: &RunState) -> String {
        let checkout = &state.info.checkout;
        match std::env::current_dir().is_ok_and(|here| here.starts_with(checkout)) {
            true => "git".to_owned(),
            false => format!("git -C {}", terminal::quoted(&checkout.to_string_lossy())),
        }
    }
}

fn no_such_task(state: &RunState, name: &str) -> Error {
    let id = &state.info.id;
    let ids = state.items.values().flat_map(|item| [&item.id, &item.task]);
    let closest = ids.min_by_key(|id| (strsim::damerau_levenshtein(id, name), *id));
    let closest = closest.map(|id| format!("did you mean {}? ", terminal::quoted(id)));
    Error::new(format!("run {id} has no task or item `{name}`"))
        .hint(format!("{}`orch show {id}` lists them", closest.unwrap_or_default()))
}
