//! The folders of runs in the state folder, and the lock that gives a run one coordinator.

use std::ffi::OsString;
use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use jiff::Timestamp;
use orch_base::fs::{Durability, write_atomic};
use orch_core::state::{RunInfo, RunState};

use super::Store;
use crate::error::{Error, OrError};
use crate::project::Captured;

/// Other processes hold the lock briefly to see whether the run is live, so retry.
const LOCK_TRIES: u32 = 20;
const LOCK_RETRY: Duration = Duration::from_millis(10);

#[derive(Clone, Debug)]
pub(crate) struct Runs {
    dir: PathBuf,
}

#[derive(Clone, Debug)]
pub(crate) struct RunFolder {
    pub(crate) id: String,
    pub(crate) path: PathBuf,
}

/// The kernel releases it when its holder dies, however that happens.
#[derive(Debug)]
pub(crate) struct RunLock {
    _file: File,
}

impl Runs {
    pub(crate) fn new(state_dir: &Path) -> Self {
        Self { dir: state_dir.join("runs") }
    }

    /// An id that sorts by time, to the millisecond.
    pub(crate) fn new_id(now: Timestamp) -> String {
        let (millisecond, noise) = (now.subsec_millisecond(), fastrand::u8(..));
        format!("{}-{millisecond:03x}{noise:02x}", now.strftime("%Y%m%d-%H%M%S"))
    }

    pub(crate) fn folder(&self, id: &str) -> RunFolder {
        RunFolder { id: id.to_owned(), path: self.dir.join(id) }
    }

    pub(crate) fn could_be_id(word: &str) -> bool {
        word.split_once('-').is_some_and(|(date, _)| date.len() == 8 && date.parse::<u32>().is_ok())
    }

    /// The run appears in listings only once it is fully created.
    pub(crate) fn create(
        &self,
        repository: &Path,
        info: &RunInfo,
        files: &Captured,
    ) -> Result<(RunFolder, RunLock, Store), Error> {
        let folder = self.folder(&info.id);
        self.make_dir()?;
        fs::create_dir(&folder.path).map_err(|error| self.unwritable(error))?;
        let lock = folder.lock()?;
        let store = Store::create(&folder.database(), info, files)?;
        folder.set_repository(repository).map_err(|error| self.unwritable(error))?;
        Ok((folder, lock, store))
    }

    /// Transcripts hold source code, so they are for their owner alone.
    pub(super) fn make_dir(&self) -> Result<&Path, Error> {
        let made = DirBuilder::new().recursive(true).mode(0o700).create(&self.dir);
        made.map(|()| self.dir.as_path()).map_err(|error| self.unwritable(error))
    }

    pub(super) fn unwritable(&self, error: io::Error) -> Error {
        Error::new(format!("cannot write to {}: {error}", self.dir.display()))
            .hint("free some disk space, or point ORCH_STATE_DIR at a writable folder")
    }

    /// Newest first.
    pub(crate) fn all(&self) -> Result<Vec<RunFolder>, Error> {
        let list = || -> io::Result<Vec<RunFolder>> {
            let mut folders = Vec::new();
            for entry in fs::read_dir(&self.dir)? {
                let entry = entry?;
                if entry.file_type()?.is_dir() {
                    let id = entry.file_name().to_string_lossy().into_owned();
                    folders.push(RunFolder { id, path: entry.path() });
                }
            }
            folders.sort_unstable_by(|a, b| b.id.cmp(&a.id));
            Ok(folders)
        };
        match list() {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(Vec::new()),
            listed => listed.or_error(|| format!("cannot list {}", self.dir.display())),
        }
    }

    /// Those of the repository with this git directory, newest first.
    pub(crate) fn of(&self, repository: &Path) -> Result<Vec<RunFolder>, Error> {
        let mut folders = self.all()?;
        folders.retain(|folder| folder.repository().as_deref() == Some(repository));
        Ok(folders)
    }

    pub(crate) fn named(&self, id: &str) -> Result<Option<RunFolder>, Error> {
        Ok(self.all()?.into_iter().find(|folder| folder.id == id))
    }
}

impl RunFolder {
    /// The git directory of its repository; `None` for a run that never finished starting.
    pub(crate) fn repository(&self) -> Option<PathBuf> {
        fs::read(self.path.join("repository")).ok().map(|bytes| OsString::from_vec(bytes).into())
    }

    pub(super) fn set_repository(&self, git_dir: &Path) -> io::Result<()> {
        write_atomic(
            &self.path.join("repository"),
            git_dir.as_os_str().as_encoded_bytes(),
            Durability::Synced,
        )
    }

    /// The log of what `orch publish` has pushed.
    pub(crate) fn pushed(&self) -> PathBuf {
        self.path.join("pushed")
    }

    pub(crate) fn database(&self) -> PathBuf {
        self.path.join("run.db")
    }

    pub(crate) fn sessions(&self) -> PathBuf {
        self.path.join("sessions")
    }

    pub(super) fn ballast(&self) -> PathBuf {
        self.path.join("ballast")
    }

    pub(crate) fn open(&self) -> Result<Store, Error> {
        Store::open(&self.database())
    }

    /// The run as a report would show it now.
    pub(crate) fn read(&self) -> Result<(Store, RunState), Error> {
        let is_live = self.is_live()?;
        let store = self.open()?;
        let mut state = store.state()?;
        state.close_for_report(is_live);
        Ok((store, state))
    }

    pub(crate) fn lock(&self) -> Result<RunLock, Error> {
        for _ in 0..LOCK_TRIES {
            if let Some(lock) = self.try_lock()? {
                return Ok(lock);
            }
            std::thread::sleep(LOCK_RETRY);
        }
        let id = &self.id;
        Err(Error::new(format!("another orch is already running {id}"))
            .hint(format!("wait for it to end, or stop it with `orch cancel {id}`")))
    }

    pub(crate) fn try_lock(&self) -> Result<Option<RunLock>, Error> {
        let file = File::options().create(true).append(true).open(self.path.join("lock"));
        self.take(file, File::try_lock)
    }

    pub(crate) fn is_live(&self) -> Result<bool, Error> {
        match File::open(self.path.join("lock")) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(false),
            file => Ok(self.take(file, File::try_lock_shared)?.is_none()),
        }
    }

    fn take(
        &self,
        file: io::Result<File>,
        try_lock: fn(&File) -> Result<(), TryLockError>,
    ) -> Result<Option<RunLock>, Error> {
        let lock = file.and_then(|file| match try_lock(&file) {
            Ok(()) => Ok(Some(RunLock { _file: file })),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(error),
        });
        lock.or_error(|| format!("cannot lock {}", self.path.display()))
    }

    /// Asks the run's coordinator to cancel a task or an item, or with `None` the whole run.
    pub(crate) fn request_cancel(&self, target: Option<&str>) -> Result<(), Error> {
        let path = self.cancel_dir().join(format!("{:016x}.request", fastrand::u64(..)));
        fs::create_dir_all(self.cancel_dir())
            .and_then(|()| {
                write_atomic(&path, target.unwrap_or_default().as_bytes(), Durability::Synced)
            })
            .or_error(|| format!("cannot write {}", path.display()))
            .map_err(|error| error.hint("send SIGINT to the orch that drives the run instead"))
    }

    pub(crate) fn take_cancel_requests(&self) -> io::Result<Vec<Option<String>>> {
        let entries = match fs::read_dir(self.cancel_dir()) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
            entries => entries?,
        };
        let mut requests = Vec::new();
        for entry in entries {
            let path = entry?.path();
            if path.extension().is_some_and(|extension| extension == "request") {
                let target = fs::read_to_string(&path)?;
                fs::remove_file(&path)?;
                requests.push(Some(target).filter(|target| !target.is_empty()));
            }
        }
        Ok(requests)
    }

    fn cancel_dir(&self) -> PathBuf {
        self.path.join("cancel")
    }
}
