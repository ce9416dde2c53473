//! All output passes through here before it reaches a model.
//!
//! Whatever passes is masked and bounded. What does not fit is kept on disk, masked too, behind a
//! handle that only this session and its forks can use.
//! Memory does not grow with output, disk use stays within a quota, and a failed write is an
//! error. Offsets count bytes of the stored text.

mod archive;
mod clean;
mod disk;
mod excerpt;
mod handle;
mod live;
mod log;
mod read;
mod recording;
mod repeats;
mod search;
#[cfg(test)]
mod tests;

use std::collections::{HashMap, HashSet};
use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::Mutex;

use self::disk::{Disk, Found, Quota};
pub use self::handle::Handle;
pub use self::live::Live;
#[cfg(test)]
pub use self::read::ReadOutput;
use orch_base::secrets::Masker;

pub use self::recording::Recording;
pub use self::search::Pattern;

/// The most characters that a model gets of a command, whatever limit the caller gives.
pub const COMMAND_LIMIT: usize = 20_000;
/// The same for one read of any other text.
pub const TEXT_LIMIT: usize = 40_000;
/// Lower limits are raised to this, which leaves room to say how to read the rest.
pub const SMALLEST_LIMIT: usize = 500;

/// The outputs of one session. Cheap to clone; touches the disk only when something is kept.
#[derive(Clone)]
pub struct Outputs(Arc<Shared>);

struct Shared {
    masker: Masker,
    /// Held during file operations, so only blocking threads take it.
    disk: Mutex<Disk>,
    /// The commands that became background jobs.
    jobs: Mutex<HashMap<Handle, Arc<Live>>>,
    /// Digests of the `read_output` results that are still in the model's context.
    answered: Mutex<HashSet<blake3::Hash>>,
}

impl Outputs {
    /// `dir` must not be shared. Outputs that an earlier instance left there can be read again.
    pub fn new(dir: PathBuf, masker: Masker) -> Self {
        Self::with_quota(dir, masker, Quota::STANDARD)
    }

    fn with_quota(dir: PathBuf, masker: Masker, quota: Quota) -> Self {
        Self(Arc::new(Shared {
            masker,
            disk: Mutex::new(Disk::new(dir, quota)),
            jobs: Mutex::default(),
            answered: Mutex::default(),
        }))
    }

    /// The stored output that `shown` is an excerpt of, or else `shown`. Blocks.
    pub fn whole(&self, shown: &str) -> io::Result<String> {
        let words = shown.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
        for handle in words.filter_map(Handle::parse).filter(Handle::is_command) {
            let Found::Kept(log) = self.0.disk.lock().find(&handle)? else { continue };
            let dropped = log.dropped();
            if dropped.is_empty() {
                return Ok(log.read(0..log.len())?.text);
            }
            let (head, tail) =
                (log.read(0..dropped.start)?.text, log.read(dropped.end..log.len())?.text);
            return Ok(format!(
                "{head}\n[{} bytes were not kept]\n{tail}",
                dropped.end - dropped.start
            ));
        }
        Ok(shown.to_owned())
    }

    pub fn masker(&self) -> &Masker {
        &self.0.masker
    }

    /// Masks `text`. If it exceeds the limit, stores it and returns its head, tail and handle.
    pub async fn show(&self, text: String, limit_chars: usize) -> io::Result<String> {
        let limit = limit_chars.max(SMALLEST_LIMIT);
        let text = if self.masker().holds_secret(&text) {
            self.masker().mask(&text).into_owned()
        } else {
            text
        };
        if text.len() <= limit || text.chars().nth(limit).is_none() {
            return Ok(text);
        }
        self.on_disk(move |disk| {
            let (handle, log) = disk.store(&text)?;
            excerpt::excerpt(&log, &handle, 0, &[], limit)
        })
        .await
    }

    /// Keeps `text`, masked. The handle depends on the text alone, so that sessions which keep the
    /// same text send the same requests.
    pub async fn store(&self, text: &str) -> io::Result<Handle> {
        let text = self.masker().mask(text).into_owned();
        self.on_disk(move |disk| Ok(disk.store(&text)?.0)).await
    }

    /// Adds a segment to the session's archive, which has one handle and never expires. Adding the
    /// same segment again, as a resumed session may, changes nothing.
    pub async fn archive(&self, title: &str, text: &str) -> io::Result<Handle> {
        let [title, text] = [title, text].map(|text| self.masker().mask(text).into_owned());
        self.on_disk(move |disk| archive::append(disk, &title, &text)).await?;
        Ok(Handle::archive())
    }

    /// Makes these sessions' handles readable too, if their folders are siblings of this one's.
    pub async fn inherit(&self, sessions: Vec<String>) -> io::Result<()> {
        self.on_disk(move |disk| {
            disk.inherit(&sessions);
            Ok(())
        })
        .await
    }

    /// Call it when earlier results leave the model's context, so that a repeated read is answered
    /// in full again.
    pub fn forget_reads(&self) {
        self.0.answered.lock().clear();
    }

    async fn on_disk<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Disk) -> io::Result<T> + Send + 'static,
    ) -> io::Result<T> {
        let outputs = self.clone();
        tokio::task::spawn_blocking(move || outputs.with_disk(work)).await?
    }

    /// Blocks. An error names the folder.
    fn with_disk<T>(&self, work: impl FnOnce(&mut Disk) -> io::Result<T>) -> io::Result<T> {
        let mut disk = self.0.disk.lock();
        work(&mut disk).map_err(|error| {
            let dir = disk.dir().display();
            io::Error::new(error.kind(), format!("cannot use the output store {dir}: {error}"))
        })
    }
}
