//! One running command, in the foreground or background, and the task that waits for it.

use std::sync::Arc;
use std::time::Duration;
use std::{fmt, future};

use orch_agents::tool::Tool;
use parking_lot::Mutex;
use tokio::sync::watch as channel;
use tokio::time::Instant;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::JobStatus;
use super::capture::{Capture, Observer};
use super::scratch::Scratch;
use super::terminal::Terminal;
use super::watch::Watch;
use crate::output::{Live, Pattern, Recording};
use crate::{Exit, Launcher, Process};

#[derive(Clone, Debug)]
pub(super) enum Ending {
    Exited {
        exit: Exit,
        left_processes: bool,
    },
    TimedOut(Duration),
    Stopped,
    /// Its output could not be stored.
    Broken(String),
}

impl Ending {
    pub(super) fn is_success(&self) -> bool {
        matches!(self, Self::Exited { exit, .. } if exit.success())
    }

    /// What went wrong with a foreground command.
    pub(super) fn problem(&self) -> Option<String> {
        match self {
            _ if self.is_success() => None,
            Self::TimedOut(_) => Some(format!(
                "The command {self}. If it needs longer, raise `timeout` or use `background: true`."
            )),
            Self::Stopped => Some("The command was cancelled before it ended.".to_owned()),
            _ => Some(format!("The command {self}.")),
        }
    }
}

/// Worded to follow "The job" or "The command".
impl fmt::Display for Ending {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Exited { exit, .. } if exit.success() => write!(f, "ended: {exit}"),
            Self::Exited { exit, .. } => write!(f, "failed: {exit}"),
            Self::TimedOut(after) => {
                write!(f, "timed out after {} s and was killed", after.as_secs_f64())
            }
            Self::Stopped => f.write_str("was stopped"),
            Self::Broken(cause) => write!(f, "was stopped, as its output is being lost: {cause}"),
        }
    }
}

pub(super) struct Parts {
    pub label: String,
    pub launcher: Arc<Launcher>,
    /// Kept until the command has ended.
    pub scratch: Arc<Scratch>,
    pub process: Process,
    pub recording: Recording,
    pub timeout: Option<Duration>,
    pub watch: Option<Pattern>,
    pub terminal: Option<Terminal>,
}

/// Dropping it stops the command.
pub(super) struct Job {
    label: String,
    watcher: Watcher,
    ending: channel::Receiver<Option<Ending>>,
    stop: CancellationToken,
    _stop_on_drop: DropGuard,
}

#[derive(Clone)]
struct Watcher {
    live: Arc<Live>,
    watch: Option<Arc<Mutex<Watch>>>,
    terminal: Option<Arc<Mutex<Terminal>>>,
}

impl Observer for Watcher {
    fn observe(&mut self, bytes: &[u8], text: &str) {
        if let Some(terminal) = &self.terminal {
            terminal.lock().draw(bytes);
        }
        if let Some(mut watch) = self.watch.as_deref().map(Mutex::lock) {
            watch.scan(text);
            self.live.set_alarm(watch.due());
        }
    }
}

impl Job {
    pub(super) fn start(parts: Parts) -> Arc<Self> {
        let Parts { label, launcher, scratch, process, recording, timeout, watch, terminal } =
            parts;
        let live = Arc::clone(recording.live());
        let watch = watch.map(|pattern| Arc::new(Mutex::new(Watch::new(pattern))));
        let terminal = terminal.map(|terminal| Arc::new(Mutex::new(terminal)));
        let watcher = Watcher { live: Arc::clone(&live), watch, terminal };
        let capture = Capture::new(recording, watcher.clone());
        let (announce, ending) = channel::channel(None);
        let stop = CancellationToken::new();
        let stopped = stop.clone();
        tokio::spawn(async move {
            let ending = wait(process, capture, &launcher, timeout, &stopped).await;
            drop(scratch);
            live.end(ending.to_string());
            announce.send_replace(Some(ending));
        });
        Arc::new(Self { label, watcher, ending, _stop_on_drop: stop.clone().drop_guard(), stop })
    }

    pub(super) fn live(&self) -> &Arc<Live> {
        &self.watcher.live
    }

    pub(super) fn terminal(&self) -> Option<&Mutex<Terminal>> {
        self.watcher.terminal.as_deref()
    }

    /// Returns once the processes are gone and the output is on disk.
    pub(super) async fn ended(&self) -> Ending {
        let mut ending = self.ending.clone();
        let ending = ending.wait_for(Option::is_some).await.ok().and_then(|ending| ending.clone());
        ending.unwrap_or_else(|| Ending::Broken("the task that recorded it has failed".to_owned()))
    }

    pub(super) async fn stop(&self) -> Ending {
        self.stop.cancel();
        self.ended().await
    }

    /// `None` once it has ended.
    pub(super) fn status(&self) -> Option<JobStatus> {
        self.live().ending().is_none().then(|| JobStatus {
            handle: self.live().handle().clone(),
            command: self.label.clone(),
            read_offset: self.live().cursor(),
        })
    }

    pub(super) fn take_notices(&self) -> Vec<String> {
        let live = self.live();
        let name = format!("Job {} (`{}`)", live.handle(), self.label);
        let ending = live.take_ending();
        let mut notices = Vec::new();
        if let Some(mut watch) = self.watcher.watch.as_deref().map(Mutex::lock) {
            let batch = watch.take(Instant::now(), live.ending().is_some());
            live.set_alarm(watch.due());
            notices.extend(batch.map(|lines| format!("{name} printed watched lines:\n{lines}")));
        }
        notices.extend(ending.map(|ending| match live.len().saturating_sub(live.cursor()) {
            0 => format!("{name} {ending}. It has no unread output."),
            unread => format!("{name} {ending}. {} has {unread} unread bytes.", Tool::ReadOutput),
        }));
        notices
    }
}

async fn wait(
    mut process: Process,
    capture: Capture<Watcher>,
    launcher: &Launcher,
    timeout: Option<Duration>,
    stop: &CancellationToken,
) -> Ending {
    let pipe = process.take_stdout();
    let ended = CancellationToken::new();
    let overdue = async {
        let Some(timeout) = timeout else { return future::pending().await };
        tokio::time::sleep(timeout).await;
        Ending::TimedOut(timeout)
    };
    let run = async {
        let ending = tokio::select! {
            biased;
            exit = process.wait() => Ending::Exited { exit, left_processes: process.left_processes_behind() },
            () = stop.cancelled() => Ending::Stopped,
            ending = overdue => ending,
        };
        process.stop().await;
        ended.cancel();
        ending
    };
    let drain = async { capture.drain(pipe, &ended).await.inspect_err(|_| stop.cancel()) };
    let (ending, capture) = tokio::join!(run, drain);
    if ending.is_success() {
        launcher.forget_denials();
    }
    let finished = match capture {
        Ok(capture) => capture.finish((!ending.is_success()).then_some(launcher)).await,
        Err(error) => Err(error),
    };
    finished.map_or_else(|error| Ending::Broken(error.to_string()), |_| ending)
}
