//! Starts or resumes the runs of an evaluation, which share one cap.
//!
//! Each run is a process with a state folder of its own, so none can reuse another's results. What
//! was spent is read from those folders, so it is right after any crash.

use std::cell::Cell;
use std::ffi::OsString;
use std::fs::{self, File};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use orch_agents::failure::FailureKind;
use orch_agents::money::Ticks;
use orch_core::state::RunState;
use orch_core::status::Exit;
use rustix::process::{Pid, Signal, kill_process};
use tokio::process::Command;
use tokio_util::sync::CancellationToken;

use crate::error::{Error, OrError};
use crate::store::{RunFolder, Runs};
use crate::terminal::quoted;

/// They would tell a run of the CI job that the evaluation itself is in.
const JOB_VARIABLES: [&str; 4] = [
    "GITHUB_ACTIONS",
    "GITHUB_EVENT_PATH",
    "CI_MERGE_REQUEST_TITLE",
    "CI_MERGE_REQUEST_DESCRIPTION",
];
const LOG_LINES_SHOWN: usize = 30;

/// One `orch run`.
pub(super) struct Job {
    /// Its state folder, which is named by all that decides its result.
    pub(super) folder: PathBuf,
    pub(super) program: Option<PathBuf>,
    pub(super) arguments: Vec<OsString>,
}

pub(super) struct Finished {
    pub(super) state: RunState,
    pub(super) duration_ms: u64,
}

pub(super) struct Runner {
    folder: PathBuf,
    cap: Ticks,
    /// What is spent, and the caps of the runs that are live.
    taken: Cell<Ticks>,
    /// Among how many more runs the rest of the cap is shared.
    free_slots: Cell<u64>,
    pub(super) cancel: CancellationToken,
    _lock: File,
}

impl Runner {
    pub(super) fn open(
        folder: &Path,
        cap: Ticks,
        cancel: CancellationToken,
    ) -> Result<Self, Error> {
        let writing = || format!("cannot write to {}", folder.display());
        fs::DirBuilder::new().recursive(true).mode(0o700).create(folder).or_error(writing)?;
        let lock = File::create(folder.join("lock")).or_error(writing)?;
        let busy = |what: String| {
            Error::new(format!("{what} is still running")).hint("wait for it to end, or stop it")
        };
        lock.try_lock().map_err(|_| busy("another evaluation of this suite".into()))?;
        let (taken, free_slots) = Default::default();
        let runner =
            Self { folder: folder.to_owned(), cap, taken, free_slots, cancel, _lock: lock };
        for run in runner.runs()? {
            if run.is_live()? {
                return Err(busy(format!("the run in {}", run.path.display())));
            }
        }
        runner.taken.set(runner.spent()?.0);
        Ok(runner)
    }

    pub(super) fn folder_for(&self, inputs: &serde_json::Value) -> PathBuf {
        self.folder.join(&blake3::hash(inputs.to_string().as_bytes()).to_hex()[..16])
    }

    pub(super) fn share_among(&self, slots: usize) {
        self.free_slots.set(slots as u64);
    }

    /// What counts against the cap, and whether that is exactly the cost. Runs of variants and
    /// cases that have since been edited count too.
    pub(super) fn spent(&self) -> Result<(Ticks, bool), Error> {
        let (mut spent, mut is_exact) = (Ticks::ZERO, true);
        for run in self.runs()? {
            let totals = run.read()?.1.usage.totals;
            spent += totals.taken.usd;
            is_exact &= totals.caveats().next().is_none();
        }
        Ok((spent, is_exact))
    }

    fn runs(&self) -> Result<Vec<RunFolder>, Error> {
        let listing = || format!("cannot list {}", self.folder.display());
        let mut runs = Vec::new();
        for entry in fs::read_dir(&self.folder).or_error(listing)? {
            let path = entry.or_error(listing)?.path();
            runs.extend(if path.is_dir() { run_in(&path)? } else { None });
        }
        Ok(runs)
    }

    /// `None` if the cap or a signal keeps it from its end.
    pub(super) async fn finish(&self, job: &Job) -> Result<Option<Finished>, Error> {
        let before = stored(&job.folder)?;
        if before.as_ref().is_some_and(|it| is_final(&it.state)) || self.cancel.is_cancelled() {
            return Ok(before.filter(|it| is_final(&it.state)));
        }
        let spent = |it: &Option<Finished>| {
            it.as_ref().map_or(Ticks::ZERO, |it| it.state.usage.totals.taken.usd)
        };
        let slots = self.free_slots.get().max(1);
        let share = Ticks::new(self.cap.saturating_sub(self.taken.get()).get() / slots);
        self.taken.set(self.taken.get() + share);
        self.free_slots.set(slots - 1);
        let code =
            self.start(job, before.as_ref().map(|it| &it.state), spent(&before) + share).await;
        self.free_slots.set(self.free_slots.get() + 1);
        // If the store cannot be read, the share stays taken.
        let after = stored(&job.folder)?;
        self.taken.set((self.taken.get() + spent(&after)).saturating_sub(share + spent(&before)));

        let code = code?;
        match after {
            Some(it) if is_final(&it.state) => Ok(Some(it)),
            _ if self.cancel.is_cancelled() || code == Some(Exit::Unfunded as i32) => Ok(None),
            _ => Err(failure(&job.folder)),
        }
    }

    async fn start(
        &self,
        job: &Job,
        earlier: Option<&RunState>,
        cap: Ticks,
    ) -> Result<Option<i32>, Error> {
        let own = || std::env::current_exe().or_error(|| "cannot find orch's own program".into());
        let program = job.program.clone().map_or_else(own, Ok)?;
        let starting = || format!("cannot start {}", program.display());
        fs::create_dir_all(&job.folder).or_error(starting)?;
        let log = File::create(job.folder.join("log")).or_error(starting)?;
        let mut command = Command::new(&program);
        match earlier {
            Some(state) => command.args(["resume", &state.info.id]),
            None => command.arg("run").args(&job.arguments),
        };
        command.args(["--budget-usd", &cap.to_usd()]).env("ORCH_STATE_DIR", &job.folder);
        for name in JOB_VARIABLES {
            command.env_remove(name);
        }
        command.stdin(Stdio::null()).stdout(log.try_clone().or_error(starting)?).stderr(log);
        // A Ctrl-C must reach it once, since a second signal keeps it from saving its work.
        let mut child = command.process_group(0).spawn().or_error(starting)?;
        if self.cancel.run_until_cancelled(child.wait()).await.is_none()
            && let Some(pid) = child.id().and_then(|id| Pid::from_raw(id.cast_signed()))
        {
            kill_process(pid, Signal::TERM)
                .or_error(|| format!("cannot stop {}", program.display()))?;
        }
        Ok(child.wait().await.or_error(starting)?.code())
    }
}

fn run_in(folder: &Path) -> Result<Option<RunFolder>, Error> {
    Ok(Runs::new(folder).all()?.into_iter().find(|run| run.repository().is_some()))
}

fn stored(folder: &Path) -> Result<Option<Finished>, Error> {
    let Some(run) = run_in(folder)? else { return Ok(None) };
    let (store, state) = run.read()?;
    Ok(Some(Finished { state, duration_ms: store.timeline()?.duration_ms }))
}

/// Whether a resume would change nothing. A failed task or a timeout is the variant's result.
fn is_final(state: &RunState) -> bool {
    use FailureKind::{Budget, Cancelled, ProviderRefused, Storage, Unfinished};
    let ending = state.info.ending.as_ref();
    let errors = state.items.values().filter_map(|it| it.error.as_ref());
    let mut errors = errors.chain(ending.and_then(|it| it.cause.as_ref()));
    ending.is_some()
        && !errors.any(|it| {
            matches!(it.kind, Budget | Cancelled | ProviderRefused | Storage | Unfinished)
        })
}

fn failure(folder: &Path) -> Error {
    let path = folder.join("log");
    let log = fs::read_to_string(&path).unwrap_or_else(|error| error.to_string());
    let lines: Vec<_> = log.trim_end().lines().collect();
    let tail = lines[lines.len().saturating_sub(LOG_LINES_SHOWN)..].join("\n");
    Error::new(format!("its run could not go on:\n{tail}")).hint(format!(
        "fix that, and run `orch eval` again; the whole log is {}",
        quoted(&path.to_string_lossy())
    ))
}
