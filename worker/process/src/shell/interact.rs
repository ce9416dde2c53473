//! `send_input` and the screen: how a model works with a job that has a terminal.

use std::io;
use std::time::Duration;

use orch_agents::tool::Tool;
use parking_lot::Mutex;
use serde::Deserialize;
use tokio_util::sync::CancellationToken;

use super::job::Job;
use super::terminal::{LONGEST_INPUT, Terminal};
use super::{Shell, room, unreadable};

/// A program is taken to have answered once it has printed something and then paused this long.
const PAUSE: Duration = Duration::from_millis(300);
const LONGEST_ANSWER: Duration = Duration::from_secs(3);

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SendInput {
    pub handle: String,
    pub text: String,
}

#[derive(Clone, Debug, Deserialize)]
pub struct ReadScreen {
    pub handle: String,
    /// Seconds to wait for the job to end or to print a watched line.
    pub wait: Option<f64>,
}

/// Told when a job starts, so that sessions without a terminal do not pay for it.
pub(super) fn instructions() -> String {
    format!(
        "Type with {}: \\n is Enter, and other keys are written <C-c>, <C-d>, <Esc>, <Tab>, <BS>, \
         <Up>, <PageDown>, <F1>, with <lt> for a < that would start one. {} with `screen` shows \
         the terminal as it is now.",
        Tool::SendInput,
        Tool::ReadOutput
    )
}

impl Shell {
    /// Types into a job's terminal, and returns what the program answers.
    pub async fn send_input(
        &self,
        SendInput { handle, text }: SendInput,
        limit_chars: usize,
        cancel: &CancellationToken,
    ) -> Result<String, String> {
        let job = self.job(&handle)?;
        let terminal = terminal_of(&job)?;
        if let Some(ending) = job.live().ending() {
            return Err(format!("Nothing was typed: the job {ending}."));
        } else if text.len() > LONGEST_INPUT {
            return Err(format!(
                "Nothing was typed: `text` is over {LONGEST_INPUT} bytes. Send it in parts."
            ));
        }
        let writes = job.live().writes();
        terminal.lock().type_in(&text).map_err(|error| match error.kind() {
            io::ErrorKind::WouldBlock => "Nothing was typed: the job is not reading.".to_owned(),
            _ => format!("Nothing was typed: {error}."),
        })?;
        self.answer(&job, writes, Vec::new(), limit_chars, cancel).await
    }

    /// The terminal of a job as it looks now, or as the job left it.
    pub async fn read_screen(&self, args: ReadScreen) -> Result<String, String> {
        let job = self.job(&args.handle)?;
        let terminal = terminal_of(&job)?;
        job.live().wait_for_end(args.wait.unwrap_or_default()).await;
        let status = status(&job);
        let (text, note) = terminal.lock().picture(self.outputs.masker());
        Ok(self.reply(text, &[note, status]))
    }

    /// What the job prints after its first `writes`: the screen of a full-screen program, or else
    /// the new lines and the prompt.
    pub(super) async fn answer(
        &self,
        job: &Job,
        writes: u64,
        mut notes: Vec<String>,
        limit_chars: usize,
        cancel: &CancellationToken,
    ) -> Result<String, String> {
        let (live, terminal) = (job.live(), terminal_of(job)?);
        cancel.run_until_cancelled(live.wait_for_pause(writes, PAUSE, LONGEST_ANSWER)).await;
        notes.push(status(job));
        if terminal.lock().is_full_screen() {
            live.mark_read(live.len());
            let (text, note) = terminal.lock().picture(self.outputs.masker());
            notes.insert(0, note);
            return Ok(self.reply(text, &notes));
        }
        let prompt = live.unfinished();
        let room = room(limit_chars, &notes).saturating_sub(prompt.len());
        let text = self.outputs.unread(live, room).await.map_err(unreadable)?;
        Ok(self.reply(text + &prompt, &notes))
    }
}

fn terminal_of(job: &Job) -> Result<&Mutex<Terminal>, String> {
    let bash = Tool::Bash;
    job.terminal().ok_or_else(|| format!("That job has no terminal. Give {bash} `tty: true`."))
}

fn status(job: &Job) -> String {
    let Some(ending) = job.live().ending() else { return "The job is running.".to_owned() };
    job.live().take_ending();
    format!("The job {ending}.")
}
