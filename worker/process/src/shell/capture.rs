//! Moves what a command prints from its pipe into a recording, off the async threads.

use std::io;
use std::time::Duration;

use tokio::io::AsyncReadExt;
use tokio::task::spawn_blocking;
use tokio::time::{Instant, timeout_at};
use tokio_util::sync::CancellationToken;

use crate::output::Recording;
use crate::{Launcher, Pipe};

/// The size of a pipe's buffer.
const CHUNK: usize = 64 * 1024;
/// The most that buffer can grow to. More after the command's end comes from a leftover process.
const LARGEST_PIPE: usize = 1 << 20;
/// How much of each end of the output is searched for a denial by the sandbox.
const EVIDENCE: usize = 16 * 1024;
/// A pipe closes with its command's tree, unless a process could not be killed or the pipe was
/// handed to a daemon. This is how long that is waited for.
const STRAGGLERS: Duration = Duration::from_secs(2);

/// Sees the raw bytes of each chunk, and the clean text that they completed.
pub(super) trait Observer: Send + 'static {
    fn observe(&mut self, bytes: &[u8], text: &str);
}

impl Observer for () {
    fn observe(&mut self, _: &[u8], _: &str) {}
}

pub(super) struct Capture<O> {
    recording: Recording,
    observer: O,
    head: String,
    tail: String,
}

impl<O: Observer> Capture<O> {
    pub(super) fn new(recording: Recording, observer: O) -> Self {
        Self { recording, observer, head: String::new(), tail: String::new() }
    }

    /// Reads `pipe` to its end. `ended` says that the command has ended.
    pub(super) async fn drain(
        mut self,
        pipe: Option<Pipe>,
        ended: &CancellationToken,
    ) -> io::Result<Self> {
        let mut pipe = pipe.ok_or_else(|| io::Error::other("the command has no output pipe"))?;
        let mut chunk = Vec::new();
        let mut deadline = None;
        let mut read_since_end = 0;
        loop {
            chunk.clear();
            let read = match deadline {
                None => tokio::select! {
                    biased;
                    () = ended.cancelled() => {
                        deadline = Some(Instant::now() + STRAGGLERS);
                        continue;
                    }
                    read = pipe.read_buf(&mut chunk) => read?,
                },
                Some(deadline) => {
                    timeout_at(deadline, pipe.read_buf(&mut chunk)).await.unwrap_or(Ok(0))?
                }
            };
            read_since_end += deadline.map_or(0, |_| read);
            if read == 0 || read_since_end > LARGEST_PIPE {
                return Ok(self);
            }
            // The buffer grows with the flow, so that quiet commands stay cheap.
            if read == chunk.capacity() && read < CHUNK {
                chunk.reserve_exact((16 * read).min(CHUNK) - read);
            }
            (self, chunk) =
                spawn_blocking(move || self.write(&chunk).map(|()| (self, chunk))).await??;
        }
    }

    /// Completes the recording. If the command failed on a sandbox denial, appends the setting that
    /// would allow it, and returns that too.
    pub(super) async fn finish(
        mut self,
        failed_in: Option<&Launcher>,
    ) -> io::Result<(O, Option<String>)> {
        let evidence = format!("{}{}", self.head, self.tail);
        let denial = failed_in.and_then(|launcher| launcher.explain_denial(&evidence));
        spawn_blocking(move || {
            let text = self.recording.finish(denial.as_deref())?;
            self.observer.observe(&[], &text);
            Ok((self.observer, denial))
        })
        .await?
    }

    fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        let text = self.recording.write(bytes)?;
        self.observer.observe(bytes, &text);
        if self.head.len() < EVIDENCE {
            self.head.push_str(&text);
        } else {
            self.tail.push_str(&text);
            self.tail
                .drain(..self.tail.floor_char_boundary(self.tail.len().saturating_sub(EVIDENCE)));
        }
        Ok(())
    }
}
