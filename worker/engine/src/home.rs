//! The program's home folder, and the copy of its conversation that outlasts that folder.
//!
//! Commands can put links there, so orch opens nothing in it that leads outside.

use std::io::{self, ErrorKind, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use cap_std::fs::{Dir, Metadata, OpenOptions, OpenOptionsExt};
use cap_std::time::SystemTime;
use orch_agents::failure::{Failure, FailureKind};
use orch_agents::message::ToolCall;
use orch_base::fs::{Durability, create_private_dir, write_atomic};
use orch_base::secrets::Masker;
use orch_providers::RawReply;
use parking_lot::Mutex;

use crate::EngineContext;

pub(crate) const MOST_STATE_BYTES: u64 = 256 << 20;
const SHORTEST_PAUSE: Duration = Duration::from_millis(100);
/// Reading takes at most one part in this many of the time.
const PAUSE_FACTOR: u32 = 20;

const LAST_REPLY: &str = "last-reply.json";

/// A path below the home folder, and its content.
pub(crate) type HomeFile = (PathBuf, String);

/// The program's conversation, as last read.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Reading {
    Unchanged {
        has_call: bool,
    },
    Changed {
        has_call: bool,
    },
    /// Reported once.
    TooLarge,
}

pub(crate) struct Home(Arc<Mutex<Folders>>);

struct Folders {
    home: PathBuf,
    /// Where the program stores conversations, below `home`.
    state: Vec<PathBuf>,
    saved_in: PathBuf,
    masker: Masker,
    /// The path, size and time of each file, as last read.
    stamps: Vec<(PathBuf, u64, Option<SystemTime>)>,
    /// Those files in one, which is replaced, and crosses a queue, in one step.
    archive: Vec<u8>,
    /// The id of a call that they hold.
    found_call: Option<String>,
    is_too_large: bool,
    /// Until the saved conversation is in place, what the home holds must not replace it.
    is_restored: bool,
    last_read: Duration,
}

impl Home {
    pub(crate) fn new(context: &EngineContext<'_>) -> Self {
        let EngineContext { sandbox_config, engine, state_dir, masker, .. } = context;
        Self::at(&sandbox_config.home, &engine.state, state_dir, masker)
    }

    fn at(home: &Path, state: &[String], saved_in: &Path, masker: &Masker) -> Self {
        Self(Arc::new(Mutex::new(Folders {
            home: home.into(),
            state: state.iter().map(Into::into).collect(),
            saved_in: saved_in.into(),
            masker: masker.clone(),
            stamps: Vec::new(),
            archive: Vec::new(),
            found_call: None,
            is_too_large: false,
            is_restored: false,
            last_read: Duration::ZERO,
        })))
    }

    /// Writes `files`, and puts back the conversation of the last of so many `checkpoints`.
    pub(crate) async fn prepare(
        &self,
        files: Vec<HomeFile>,
        checkpoints: u64,
    ) -> Result<(), Failure> {
        self.work("fill the engine's home folder", move |folders| {
            create_private_dir(&folders.home)?;
            let home = folders.open()?;
            for (path, content) in files {
                replace(&home, &path, content.as_bytes())?;
            }
            folders.restore(&home, checkpoints)
        })
        .await
    }

    /// Also says whether the conversation holds the id of `call`.
    pub(crate) async fn read_conversation(&self, call: Option<String>) -> Result<Reading, Failure> {
        self.work("read the engine's conversation", move |folders| folders.read(call)).await
    }

    /// Saves what was last read, for a resume that finds so many `checkpoints` on record.
    pub(crate) async fn save_conversation(&self, checkpoints: u64) -> Result<(), Failure> {
        self.work("save the engine's conversation", move |folders| match &*folders.archive {
            [] => Ok(()),
            archive => write_atomic(&folders.file_for(checkpoints), archive, Durability::Buffered),
        })
        .await
    }

    /// How long to wait before the next reading.
    pub(crate) fn pause(&self) -> Duration {
        SHORTEST_PAUSE.max(self.0.lock().last_read * PAUSE_FACTOR)
    }

    pub(crate) async fn store_reply(&self, reply: &RawReply) -> Result<(), Failure> {
        let encoded = serde_json::to_vec(reply);
        self.work("store a reply", move |folders| {
            write_atomic(&folders.saved_in.join(LAST_REPLY), &encoded?, Durability::Buffered)
        })
        .await
    }

    /// The stored reply, if it is the one that made `calls`.
    pub(crate) async fn last_reply(&self, calls: &[ToolCall]) -> Option<RawReply> {
        let (id, path) = (&calls.first()?.id, self.0.lock().saved_in.join(LAST_REPLY));
        let stored = tokio::fs::read_to_string(path).await.ok()?;
        serde_json::from_str(&stored).ok().filter(|_| stored.contains(id))
    }

    async fn work<T: Send + 'static>(
        &self,
        what: &str,
        work: impl FnOnce(&mut Folders) -> io::Result<T> + Send + 'static,
    ) -> Result<T, Failure> {
        let folders = Arc::clone(&self.0);
        let done = tokio::task::spawn_blocking(move || work(&mut folders.lock())).await;
        done.map_err(io::Error::other).flatten().map_err(|error| {
            Failure::new(FailureKind::Workspace, format!("cannot {what}: {error}"))
        })
    }
}

impl Folders {
    fn open(&self) -> io::Result<Dir> {
        Dir::open_ambient_dir(&self.home, cap_std::ambient_authority())
    }

    /// Two files take turns, so that the one on record stays until the next is.
    fn file_for(&self, checkpoints: u64) -> PathBuf {
        self.saved_in.join(format!("conversation-{}.tar", checkpoints % 2))
    }

    fn restore(&mut self, home: &Dir, checkpoints: u64) -> io::Result<()> {
        let saved = match std::fs::read(self.file_for(checkpoints)) {
            Err(error) if error.kind() == ErrorKind::NotFound => Vec::new(),
            saved => saved?,
        };
        for entry in tar::Archive::new(saved.as_slice()).entries()? {
            let entry = entry?;
            let path = entry.path()?.into_owned();
            replace(home, &path, entry)?;
        }
        (self.archive, self.is_restored) = (saved, true);
        Ok(())
    }

    fn read(&mut self, call: Option<String>) -> io::Result<Reading> {
        if !self.is_restored || self.is_too_large {
            return Ok(Reading::Unchanged { has_call: false });
        }
        let (clock, home) = (Instant::now(), self.open()?);
        let stamp = |(path, found): (PathBuf, Metadata)| (path, found.len(), found.modified().ok());
        let stamps: Vec<_> =
            files_below(&home, self.state.clone()).into_iter().map(stamp).collect();
        if stamps == self.stamps {
            return Ok(Reading::Unchanged { has_call: call.is_some() && call == self.found_call });
        }
        if stamps.iter().fold(0, |sum: u64, it| sum.saturating_add(it.1)) > MOST_STATE_BYTES {
            self.is_too_large = true;
            return Ok(Reading::TooLarge);
        }
        let mut archive = tar::Builder::new(Vec::new());
        for (path, size, _) in &stamps {
            // The program may remove or replace a file at any time.
            let Ok(mut content) = read(&home, path, *size) else { continue };
            // The length stays, since the file may be a database.
            for secret in self.masker.values_in(&content) {
                content[secret].fill(b'*');
            }
            let mut header = tar::Header::new_gnu();
            header.set_size(content.len() as u64);
            archive.append_data(&mut header, path, content.as_slice())?;
        }
        let archive = archive.into_inner()?;
        self.found_call = call.filter(|id| memchr::memmem::find(&archive, id.as_bytes()).is_some());
        (self.stamps, self.archive, self.last_read) = (stamps, archive, clock.elapsed());
        Ok(Reading::Changed { has_call: self.found_call.is_some() })
    }
}

/// The plain files at and below `pending`, sorted. What cannot be read is no part of a conversation.
fn files_below(home: &Dir, mut pending: Vec<PathBuf>) -> Vec<(PathBuf, Metadata)> {
    let mut files = Vec::new();
    while let Some(path) = pending.pop() {
        match home.symlink_metadata(&path) {
            Ok(found) if found.is_file() => files.push((path, found)),
            Ok(found) if found.is_dir() => {
                let entries = home.read_dir(&path).into_iter().flatten().flatten();
                pending.extend(entries.map(|entry| path.join(entry.file_name())));
            }
            _ => {}
        }
    }
    files.sort_by(|a, b| a.0.cmp(&b.0));
    files
}

/// It does not wait if a named pipe has taken the file's place.
fn read(home: &Dir, path: &Path, most_bytes: u64) -> io::Result<Vec<u8>> {
    let file =
        home.open_with(path, OpenOptions::new().read(true).custom_flags(libc::O_NONBLOCK))?;
    let mut content = Vec::new();
    file.take(most_bytes).read_to_end(&mut content).map(|_| content)
}

fn replace(home: &Dir, path: &Path, mut content: impl Read) -> io::Result<()> {
    let mut write = || {
        home.create_dir_all(path.parent().unwrap_or(path))?;
        if home.symlink_metadata(path).is_ok() {
            home.remove_file(path)?;
        }
        let mut file = home.open_with(path, OpenOptions::new().write(true).create_new(true))?;
        io::copy(&mut content, &mut file).and_then(|_| file.flush())
    };
    write().map_err(|error| io::Error::new(error.kind(), format!("~/{}: {error}", path.display())))
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::unix::fs::symlink;

    use super::*;

    const SECRET: &str = "made-up-secret-4f1c9a7e";

    fn home(root: &Path, name: &str) -> Home {
        let masker = Masker::new([SECRET.into()]);
        Home::at(&root.join(name), &[".agent".into()], &root.join("saved"), &masker)
    }

    #[tokio::test]
    async fn a_conversation_moves_to_another_home_without_its_secrets() {
        let root = tempfile::tempdir().unwrap();
        let (first, call) = (home(root.path(), "first"), || Some("call_1".to_owned()));
        first.prepare(vec![(".agent/a/log".into(), "hello".into())], 0).await.unwrap();
        assert_eq!(first.read_conversation(call()).await, Ok(Reading::Changed { has_call: false }));
        fs::write(root.path().join("first/.agent/a/log"), format!("call_1 {SECRET}")).unwrap();
        assert_eq!(first.read_conversation(call()).await, Ok(Reading::Changed { has_call: true }));
        assert_eq!(
            first.read_conversation(call()).await,
            Ok(Reading::Unchanged { has_call: true })
        );

        first.save_conversation(0).await.unwrap();
        // A checkpoint whose record was never made.
        fs::write(root.path().join("first/.agent/a/log"), "later").unwrap();
        first.read_conversation(None).await.unwrap();
        first.save_conversation(1).await.unwrap();

        home(root.path(), "second").prepare(Vec::new(), 0).await.unwrap();
        let log = fs::read_to_string(root.path().join("second/.agent/a/log")).unwrap();
        assert_eq!(log, format!("call_1 {}", "*".repeat(SECRET.len())));
    }

    #[tokio::test]
    async fn a_link_leads_orch_neither_to_read_nor_to_write_outside() {
        let root = tempfile::tempdir().unwrap();
        let (outside, home) = (root.path().join("outside"), home(root.path(), "home"));
        fs::create_dir(&outside).unwrap();
        fs::write(outside.join("private"), "private words").unwrap();
        home.prepare(vec![(".agent/log".into(), "hello".into())], 0).await.unwrap();
        symlink(&outside, root.path().join("home/.agent/folder")).unwrap();
        symlink(outside.join("private"), root.path().join("home/.agent/file")).unwrap();

        home.read_conversation(None).await.unwrap();
        home.save_conversation(0).await.unwrap();
        let saved = fs::read_to_string(root.path().join("saved/conversation-0.tar")).unwrap();
        assert!(saved.contains("hello") && !saved.contains("private"));
        home.prepare(vec![(".agent/file".into(), "new".into())], 0).await.unwrap();
        home.prepare(vec![(".agent/folder/private".into(), "new".into())], 0).await.unwrap_err();
        assert_eq!(fs::read_to_string(outside.join("private")).unwrap(), "private words");
    }
}
