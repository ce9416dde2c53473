//! A session's folder of outputs, and its quota. Everything here blocks.

use std::collections::HashSet;
use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use super::handle::Handle;
use super::log::Log;

/// In bytes.
#[derive(Clone, Copy)]
pub(super) struct Quota {
    pub output: u64,
    pub session: u64,
}

impl Quota {
    pub(super) const STANDARD: Self = Self { output: 8 << 20, session: 128 << 20 };
}

pub(super) enum Found {
    Kept(Log),
    Expired,
    Unknown,
}

pub(super) struct Disk {
    dir: PathBuf,
    /// The folders of the sessions that this one is a fork of. They are only read.
    inherited: Vec<PathBuf>,
    quota: Quota,
    /// An upper bound on the size of finished outputs. `None` until the folder is first measured.
    used: Option<u64>,
    /// Outputs that are still being written, and so cannot expire.
    writing: HashSet<Handle>,
}

impl Disk {
    pub(super) fn new(dir: PathBuf, quota: Quota) -> Self {
        Self { dir, inherited: Vec::new(), quota, used: None, writing: HashSet::new() }
    }

    pub(super) fn dir(&self) -> &Path {
        &self.dir
    }

    pub(super) fn inherit(&mut self, sessions: &[String]) {
        self.inherited = sessions.iter().map(|name| self.dir.with_file_name(name)).collect();
    }

    pub(super) fn find(&self, handle: &Handle) -> io::Result<Found> {
        // An archive grows, so each session has its own.
        let inherited = self.inherited.iter().filter(|_| !handle.is_archive());
        for dir in [&self.dir].into_iter().chain(inherited) {
            match Log::open(&dir.join(handle.as_str())) {
                Ok(log) => return Ok(log.map_or(Found::Expired, Found::Kept)),
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                Err(error) => return Err(error),
            }
        }
        Ok(Found::Unknown)
    }

    pub(super) fn create(&self, handle: &Handle) -> io::Result<Log> {
        DirBuilder::new().recursive(true).mode(0o700).create(&self.dir)?;
        let quota = if handle.is_archive() { u64::MAX } else { self.quota.output };
        Log::create(&self.path(handle), quota)
    }

    pub(super) fn store(&mut self, text: &str) -> io::Result<(Handle, Log)> {
        let handle = Handle::for_text(text);
        self.store_as(&handle, text).map(|log| (handle, log))
    }

    /// `handle` is a digest of `text`.
    pub(super) fn store_as(&mut self, handle: &Handle, text: &str) -> io::Result<Log> {
        let mut log = match self.find(handle)? {
            Found::Kept(log) if log.is_complete() => return Ok(log),
            _ => self.create(handle)?,
        };
        log.append(text)?;
        self.finish(handle, &mut log)?;
        Ok(log)
    }

    pub(super) fn begin_command(&mut self) -> io::Result<(Handle, Log)> {
        let handle = Handle::for_command();
        let log = self.create(&handle)?;
        self.writing.insert(handle.clone());
        Ok((handle, log))
    }

    /// Marks an output as complete, and lets older ones expire if the session is over its quota.
    pub(super) fn finish(&mut self, handle: &Handle, log: &mut Log) -> io::Result<()> {
        self.writing.remove(handle);
        log.complete()?;
        let used = self.used.map(|used| used + log.size_on_disk());
        self.used = match used {
            Some(used) if used <= self.quota.session => Some(used),
            _ => Some(self.expire_oldest(handle)?),
        };
        Ok(())
    }

    /// Removes an output whose handle was never shown.
    pub(super) fn discard(&mut self, handle: &Handle) -> io::Result<()> {
        self.writing.remove(handle);
        fs::remove_file(self.path(handle))
    }

    /// Returns the bytes still used. Command output goes first, since a command can be run again.
    fn expire_oldest(&self, spared: &Handle) -> io::Result<u64> {
        let mut outputs = Vec::new();
        for entry in fs::read_dir(&self.dir)? {
            let entry = entry?;
            let Some(handle) = entry.file_name().to_str().and_then(Handle::parse) else { continue };
            if !handle.is_archive() && !self.writing.contains(&handle) {
                let metadata = entry.metadata()?;
                outputs.push((handle, metadata.modified()?, metadata.len()));
            }
        }
        outputs.sort_by_key(|(handle, modified, _)| (!handle.is_command(), *modified));
        let mut used: u64 = outputs.iter().map(|(.., size)| size).sum();
        for (handle, _, size) in outputs {
            if used > self.quota.session && size > 0 && handle != *spared {
                File::create(self.path(&handle))?;
                used -= size;
            }
        }
        Ok(used)
    }

    fn path(&self, handle: &Handle) -> PathBuf {
        self.dir.join(handle.as_str())
    }
}
