//! Writes a command's output to disk: cleaned, then masked, then with repeated lines collapsed.
//!
//! Cleaning comes first because a colour code in the middle of a secret would hide it from the
//! masker, and removing that code later would put the secret together again.

use std::io;
use std::sync::{Arc, LazyLock};

use orch_base::secrets::MaskStream;
use regex::Regex;

use super::Outputs;
use super::clean::Cleaner;
use super::disk::Found;
use super::excerpt::excerpt;
use super::live::Live;
use super::log::Log;
use super::repeats::Repeats;
use super::search::Pattern;

const MOST_ERRORS_KEPT: usize = 100;

static ERROR: LazyLock<Pattern> = LazyLock::new(|| {
    let words = r"(?-u)(?:error|fatal)(?:\[\w+\]| TS\d+)?:|Error:|Exception\b|\bERROR\b|\bFATAL\b|\bFAIL(?:ED)?\b|panic(?:ked at|:)|Traceback \(|npm ERR!|Segmentation fault|undefined reference";
    Pattern::exact(Regex::new(words).expect("the pattern is a valid constant"))
});

/// The writing end of a command's output. Its methods block.
pub struct Recording {
    outputs: Outputs,
    live: Arc<Live>,
    log: Log,
    cleaner: Cleaner,
    masker: MaskStream,
    repeats: Repeats,
}

impl Outputs {
    pub async fn record(&self) -> io::Result<Recording> {
        let (handle, log) = self.on_disk(|disk| disk.begin_command()).await?;
        Ok(Recording {
            outputs: self.clone(),
            live: Arc::new(Live::new(handle)),
            log,
            cleaner: Cleaner::default(),
            masker: MaskStream::new(self.masker().clone()),
            repeats: Repeats::default(),
        })
    }

    /// Lets the model follow this output while it grows.
    pub fn follow(&self, live: Arc<Live>) {
        self.0.jobs.lock().insert(live.handle.clone(), live);
    }

    /// What the model has not seen of a command's output, in at most `limit` characters.
    pub(crate) async fn unread(&self, live: &Arc<Live>, limit: usize) -> io::Result<String> {
        let live = Arc::clone(live);
        self.on_disk(move |disk| {
            let Found::Kept(log) = disk.find(&live.handle)? else {
                return Ok("[The output has expired.]".to_owned());
            };
            let shown = excerpt(&log, &live.handle, live.cursor(), &live.errors.lock(), limit)?;
            live.mark_read(log.len());
            Ok(shown)
        })
        .await
    }

    /// Shows the output of a command that has ended, and keeps it only if it did not fit.
    pub async fn conclude(&self, live: &Arc<Live>, limit: usize) -> io::Result<String> {
        let shown = self.unread(live, limit).await?;
        if !shown.contains(live.handle.as_str()) {
            let handle = live.handle.clone();
            self.on_disk(move |disk| disk.discard(&handle)).await?;
        }
        Ok(shown)
    }
}

impl Recording {
    pub fn live(&self) -> &Arc<Live> {
        &self.live
    }

    /// Returns the clean, masked text that `bytes` completed.
    pub fn write(&mut self, bytes: &[u8]) -> io::Result<String> {
        let text = self.masker.push(&self.cleaner.push(bytes));
        let folded = self.repeats.push(&text);
        let unfinished = match self.repeats.pending() {
            0 => self.masker.preview(&self.cleaner.unfinished()),
            count => format!("[The last line has repeated {count} more times so far.]"),
        };
        self.append(&folded, unfinished)?;
        Ok(text)
    }

    /// Returns the remaining text. `note` is appended to the stored output.
    pub fn finish(mut self, note: Option<&str>) -> io::Result<String> {
        let text = self.masker.push(&self.cleaner.finish()) + &self.masker.finish();
        let mut folded = self.repeats.push(&text) + &self.repeats.finish();
        if let Some(note) = note {
            let newline = if text.is_empty() || text.ends_with('\n') { "" } else { "\n" };
            folded += &format!("{newline}[{}]\n", self.outputs.masker().mask(note));
        }
        self.append(&folded, String::new())?;
        self.outputs.with_disk(|disk| disk.finish(&self.live.handle, &mut self.log))?;
        Ok(text)
    }

    fn append(&mut self, text: &str, unfinished: String) -> io::Result<()> {
        if !text.is_empty() {
            self.note_errors(text);
            self.outputs.with_disk(|_| self.log.append(text))?;
        }
        self.live.progress.send_modify(|progress| {
            progress.len = self.log.len();
            progress.writes += 1;
            progress.unfinished = unfinished;
        });
        Ok(())
    }

    fn note_errors(&self, text: &str) {
        let mut errors = self.live.errors.lock();
        let mut found = ERROR.matches(text, self.log.len());
        // Drop the errors that the model has already read, to make room.
        errors.retain(|error| error.offset >= self.live.cursor());
        while errors.len() < MOST_ERRORS_KEPT
            && let Some(error) = found.next()
        {
            if errors.iter().all(|known| known.text != error.text) {
                errors.push(error);
            }
        }
    }
}
