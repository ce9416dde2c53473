//! The `bash` and `stop_job` tools, and the commands of `run` tasks.
//!
//! Each command is a new process, yet the directory, exported variables and functions carry over.
//! However a command ends, what it printed comes back through [`Outputs`]. No job outlives its
//! shell.

mod capture;
mod interact;
mod job;
mod keys;
mod scratch;
mod script;
mod state;
mod terminal;
#[cfg(test)]
mod tests;
mod watch;

use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use orch_agents::tool::Tool;
use orch_base::text::clip;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio_util::sync::CancellationToken;

pub use self::interact::{ReadScreen, SendInput};
use self::job::{Ending, Job};
use self::scratch::Scratch;
pub use self::script::{ScriptResult, run_script};
use self::state::{Role, State, StateStore};
use self::terminal::Terminal;
use crate::output::{COMMAND_LIMIT, Handle, Outputs, Pattern, SMALLEST_LIMIT};
use crate::{Launcher, SpawnError, Streams};

/// When a foreground command without a timeout becomes a job.
pub(crate) const BACKGROUND_AFTER: Duration = Duration::from_secs(120);
/// In seconds.
const LONGEST_TIMEOUT: f64 = 24.0 * 60.0 * 60.0;
const MOST_JOBS: usize = 16;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Bash {
    pub command: String,
    /// Seconds after which the command is killed. Until then it stays in the foreground.
    pub timeout: Option<f64>,
    pub background: Option<bool>,
    /// Text or a regular expression. The job's lines that match arrive as notices. It
    /// implies `background`, unless that is given.
    pub watch: Option<String>,
    /// Runs it on a pseudo-terminal, and so as a job.
    #[serde(default)]
    pub tty: bool,
}

impl Bash {
    fn watch(&self) -> Option<&str> {
        self.watch.as_deref().filter(|text| !text.is_empty())
    }

    fn is_job(&self) -> bool {
        self.tty || self.background.unwrap_or(self.watch().is_some())
    }
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct StopJob {
    pub handle: String,
}

/// A running job, as a summary of the conversation should recall it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct JobStatus {
    pub handle: Handle,
    /// Masked, and cut to one short line.
    pub command: String,
    /// How far the model has read.
    pub read_offset: u64,
}

impl std::fmt::Display for JobStatus {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} (`{}`), read up to offset {}", self.handle, self.command, self.read_offset)
    }
}

/// The shell of one session. It does nothing until its first command.
pub struct Shell {
    launcher: Arc<Launcher>,
    outputs: Outputs,
    memory: StateStore,
    /// Running jobs and those that have ended, oldest first.
    jobs: Mutex<Vec<Arc<Job>>>,
    background_after: Duration,
}

impl Shell {
    /// `state_dir` must be out of commands' reach.
    pub fn new(launcher: Launcher, outputs: Outputs, state_dir: PathBuf) -> Self {
        Self {
            memory: StateStore::new(&launcher, state_dir, outputs.masker().clone()),
            launcher: Arc::new(launcher),
            outputs,
            jobs: Mutex::default(),
            background_after: BACKGROUND_AFTER,
        }
    }

    /// Returns `Err` if the command failed, was stopped or did not start.
    pub async fn bash(
        &self,
        args: Bash,
        limit_chars: usize,
        cancel: &CancellationToken,
    ) -> Result<String, String> {
        let timeout = self.check(&args)?;
        let watch = args.watch().map(Pattern::new).transpose()?;
        let role = if args.is_job() { Role::Job } else { Role::Foreground };
        if cancel.is_cancelled() {
            return Err("The command was not run: the task was cancelled.".to_owned());
        }
        let started = self.start(&args, role, timeout, watch).await;
        let (job, before, scratch) = started.map_err(|error| {
            self.outputs.masker().mask(&format!("The command was not run: {error}")).into_owned()
        })?;
        let mut notes = Vec::from_iter(self.memory.take_resume_note());
        if role == Role::Job {
            notes.push(format!("Started as a background job. {}", self.adopt(&job)));
            if args.tty {
                notes.push(interact::instructions());
                return self.answer(&job, 0, notes, limit_chars, cancel).await;
            }
            return Ok(self.reply(String::new(), &notes));
        }

        let ending = tokio::select! {
            biased;
            ending = job.ended() => Some(ending),
            () = cancel.cancelled() => Some(job.stop().await),
            () = tokio::time::sleep(self.background_after), if timeout.is_none() => None,
        };
        let Some(ending) = ending else {
            notes.push(format!(
                "Still running after {} s, so it goes on as a background job, whose changes to \
                 the shell's state are not kept. {}",
                self.background_after.as_secs(),
                self.adopt(&job)
            ));
            let text = self.outputs.unread(job.live(), room(limit_chars, &notes)).await;
            return Ok(self.reply(text.map_err(unreadable)?, &notes));
        };

        if let Ending::Exited { left_processes, .. } = ending {
            notes.extend(self.memory.update(before, scratch).await);
            notes.extend(left_processes.then(|| LEFT_PROCESSES.to_owned()));
        }
        notes.extend(ending.problem());
        let text = self.outputs.conclude(job.live(), room(limit_chars, &notes)).await;
        let text = text.unwrap_or_else(|error| {
            notes.push(unreadable(error));
            String::new()
        });
        if text.is_empty() && ending.is_success() {
            notes.push("The command succeeded and printed nothing.".to_owned());
        }
        let reply = self.reply(text, &notes);
        if ending.is_success() { Ok(reply) } else { Err(reply) }
    }

    /// Stops a job, and returns its unread output.
    pub async fn stop_job(&self, handle: &str, limit_chars: usize) -> Result<String, String> {
        let job = self.job(handle)?;
        let notes = [format!("The job {}.", job.stop().await)];
        job.live().take_ending();
        let text = self.outputs.unread(job.live(), room(limit_chars, &notes)).await;
        Ok(self.reply(text.map_err(unreadable)?, &notes))
    }

    /// Watched lines, and job exits that the model has not been told of. Each is returned once.
    pub fn take_notices(&self) -> Vec<String> {
        self.jobs.lock().iter().flat_map(|job| job.take_notices()).collect()
    }

    /// The jobs that are running, and so may still change the worktree.
    pub fn jobs(&self) -> Vec<JobStatus> {
        self.jobs.lock().iter().filter_map(|job| job.status()).collect()
    }

    /// Stops every job, waits until its output is on disk, and closes the launcher.
    pub async fn close(&self) {
        let jobs = self.jobs.lock().clone();
        futures_util::future::join_all(jobs.iter().map(|job| job.stop())).await;
        self.launcher.close().await;
    }

    fn job(&self, handle: &str) -> Result<Arc<Job>, String> {
        let is_named = |job: &&Arc<Job>| job.live().handle().as_str() == handle.trim();
        let job = self.jobs.lock().iter().find(is_named).cloned();
        job.ok_or_else(|| {
            let handle = clip(&self.outputs.masker().mask(handle), 60);
            format!("This session has no job `{handle}`. {}", self.list_jobs())
        })
    }

    /// Validates the arguments and returns the timeout.
    fn check(&self, args: &Bash) -> Result<Option<Duration>, String> {
        if args.command.trim().is_empty() {
            return Err("`command` is empty. Give the command to run.".to_owned());
        }
        if args.command.contains('\0') {
            return Err("`command` holds a NUL character. Write it as `\\0` for printf.".to_owned());
        }
        if args.is_job() && self.jobs().len() >= MOST_JOBS {
            let stop_job = Tool::StopJob;
            return Err(format!("Too many jobs: end one with {stop_job}. {}", self.list_jobs()));
        }
        match args.timeout {
            None | Some(0.0) => Ok(None),
            Some(seconds @ 0.0..=LONGEST_TIMEOUT) => Ok(Some(Duration::from_secs_f64(seconds))),
            // Other harnesses count it in milliseconds.
            Some(_) => {
                Err(format!("`timeout` is in seconds: positive, and at most {LONGEST_TIMEOUT}."))
            }
        }
    }

    async fn start(
        &self,
        Bash { command, tty, .. }: &Bash,
        role: Role,
        timeout: Option<Duration>,
        watch: Option<Pattern>,
    ) -> Result<(Arc<Job>, State, Arc<Scratch>), SpawnError> {
        let (prelude, before) = self.memory.prelude(command, role).await?;
        let scratch = Arc::new(Scratch::create(self.launcher.temp_dir(), prelude).await?);
        let recording = self.outputs.record().await?;
        let (process, terminal) = if *tty {
            let launch = self.memory.launch(&scratch, Streams::Terminal);
            let (process, input) = self.launcher.spawn_with_pipe(launch).await?;
            (process, Some(Terminal::new(input.into_nonblocking_fd()?.into())))
        } else {
            (self.launcher.spawn(self.memory.launch(&scratch, Streams::Merged)).await?, None)
        };
        let job = Job::start(job::Parts {
            label: clip(&self.outputs.masker().mask(command), 80),
            launcher: Arc::clone(&self.launcher),
            scratch: Arc::clone(&scratch),
            process,
            recording,
            timeout,
            watch,
            terminal,
        });
        Ok((job, before, scratch))
    }

    /// Keeps a command as a job, and says how to follow it.
    fn adopt(&self, job: &Arc<Job>) -> String {
        self.outputs.follow(Arc::clone(job.live()));
        self.jobs.lock().push(Arc::clone(job));
        let (read_output, stop_job) = (Tool::ReadOutput, Tool::StopJob);
        format!(
            "Its handle is \"{}\", for {read_output} and {stop_job}. You will be told when it ends.",
            job.live().handle()
        )
    }

    fn list_jobs(&self) -> String {
        let handles: Vec<_> = self.jobs().iter().map(|job| job.handle.to_string()).collect();
        if handles.is_empty() {
            return "No job is running.".to_owned();
        }
        format!("Running: {}.", handles.join(", "))
    }

    fn reply(&self, mut text: String, notes: &[String]) -> String {
        for note in notes {
            if !text.is_empty() && !text.ends_with('\n') {
                text.push('\n');
            }
            text.push_str(&format!("[{}]", self.outputs.masker().mask(note)));
        }
        text
    }
}

const LEFT_PROCESSES: &str = "Processes that the command left running were stopped. To keep one \
    running, start it in a call of its own with `background: true`.";

/// How many characters of output fit beside `notes`.
fn room(limit_chars: usize, notes: &[String]) -> usize {
    let notes: usize = notes.iter().map(|note| note.len() + "\n[]".len()).sum();
    limit_chars.clamp(SMALLEST_LIMIT, COMMAND_LIMIT).saturating_sub(notes)
}

fn unreadable(error: io::Error) -> String {
    format!("The command ran, but its output cannot be read: {error}")
}
