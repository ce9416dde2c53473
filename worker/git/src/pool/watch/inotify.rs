//! One inotify instance for all of a pool's watches, since a user may have few of them.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Once, OnceLock, Weak};
use std::time::Duration;
use std::{fs, io, thread};

use parking_lot::{Mutex, MutexGuard};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use rustix::io::Errno;

use super::{Events, Paths, everything, is_everything};

/// With more paths than this, a scan costs no more than looking at each.
const MOST_PATHS: usize = 50_000;
/// Events gather for this long between reads. The kernel holds 16,384 by default.
const BETWEEN_READS: Duration = Duration::from_millis(5);

const CHANGES: WatchFlags = WatchFlags::CREATE
    .union(WatchFlags::DELETE)
    .union(WatchFlags::DELETE_SELF)
    .union(WatchFlags::MOVE)
    .union(WatchFlags::MODIFY)
    .union(WatchFlags::ATTRIB)
    .union(WatchFlags::CLOSE_WRITE)
    .union(WatchFlags::ONLYDIR)
    .union(WatchFlags::DONT_FOLLOW);

/// Does nothing until its first watch.
#[derive(Default)]
pub(crate) struct Watcher(OnceLock<Option<Arc<Inotify>>>);

struct Inotify {
    file: OwnedFd,
    /// Half of what the user may watch, so that their editor and their tests can too.
    most_folders: usize,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// The watch that each descriptor belongs to, and its folder below that watch's root.
    folders: HashMap<i32, (u64, PathBuf)>,
    /// A watch that could not add a folder has none.
    logs: HashMap<u64, Log>,
}

#[derive(Default)]
struct Log {
    changed: Paths,
    opened: Paths,
}

pub(crate) struct Watch {
    inotify: Option<Arc<Inotify>>,
    id: u64,
    root: PathBuf,
}

impl Watcher {
    /// It has no folders yet.
    pub(crate) fn watch(&self, root: &Path) -> Watch {
        let inotify = self.0.get_or_init(|| Inotify::start().inspect_err(warn_once).ok()).clone();
        let id = fastrand::u64(..);
        if let Some(inotify) = &inotify {
            inotify.state.lock().logs.insert(id, Log::default());
        }
        Watch { inotify, id, root: root.into() }
    }

    /// Until the guard is dropped, events pile up in the kernel.
    #[cfg(test)]
    pub(crate) fn pause(&self) -> Option<impl Sized> {
        Some(self.0.get()?.as_ref()?.state.lock())
    }
}

impl Watch {
    /// Watches the entries of each folder, and not those of its subfolders. A folder that is
    /// watched already gets the new path and `events`.
    pub(crate) fn add(&self, folders: impl IntoIterator<Item: AsRef<Path>>, events: Events) {
        let Some(inotify) = &self.inotify else { return };
        let flags = if events == Events::Changes { CHANGES } else { CHANGES | WatchFlags::OPEN };
        for folder in folders {
            let (folder, mut state) = (folder.as_ref(), inotify.state.lock());
            if !state.logs.contains_key(&self.id) {
                return;
            }
            match inotify::add_watch(&inotify.file, self.root.join(folder), flags) {
                Ok(descriptor) => state.folders.insert(descriptor, (self.id, folder.into())),
                // Its parent reports it if it comes back.
                Err(Errno::NOENT | Errno::NOTDIR) => continue,
                Err(error) => return self.give_up(inotify, state, error),
            };
            if state.folders.len() > inotify.most_folders {
                return self.give_up(inotify, state, Errno::NOSPC);
            }
        }
    }

    /// Since the last [`Watch::clear`].
    pub(crate) fn changed(&self) -> Paths {
        self.with_log(|log| log.changed.clone()).unwrap_or_else(everything)
    }

    /// The files that were opened in folders with [`Events::ChangesAndOpens`].
    pub(crate) fn opened(&self) -> Paths {
        self.with_log(|log| log.opened.clone()).unwrap_or_else(everything)
    }

    pub(crate) fn clear(&self) {
        self.with_log(std::mem::take);
    }

    /// The kernel queues an event before its system call returns, so the log is then complete.
    fn with_log<T>(&self, work: impl FnOnce(&mut Log) -> T) -> Option<T> {
        let inotify = self.inotify.as_ref()?;
        let mut state = inotify.state.lock();
        inotify.drain(&mut state);
        state.logs.get_mut(&self.id).map(work)
    }

    fn give_up(&self, inotify: &Inotify, mut state: MutexGuard<'_, State>, cause: Errno) {
        warn_once(&cause.into());
        inotify.remove(&mut state, self.id);
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        if let Some(inotify) = &self.inotify {
            inotify.remove(&mut inotify.state.lock(), self.id);
        }
    }
}

impl Inotify {
    fn start() -> io::Result<Arc<Self>> {
        let limit = fs::read_to_string("/proc/sys/fs/inotify/max_user_watches").unwrap_or_default();
        let inotify = Arc::new(Self {
            file: inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?,
            most_folders: limit.trim().parse().unwrap_or(usize::MAX) / 2,
            state: Mutex::default(),
        });
        let weak = Arc::downgrade(&inotify);
        thread::Builder::new().name("inotify".into()).spawn(move || Self::keep_draining(&weak))?;
        Ok(inotify)
    }

    /// Keeps the kernel's queue from overflowing during a long command.
    fn keep_draining(this: &Weak<Self>) {
        while let Some(this) = this.upgrade() {
            let ready = &mut [PollFd::new(&this.file, PollFlags::IN)];
            // However the wait ends, draining is the next step.
            let _ = poll(ready, Some(&Timespec { tv_sec: 1, tv_nsec: 0 }));
            this.drain(&mut this.state.lock());
            thread::sleep(BETWEEN_READS);
        }
    }

    /// Reads the events that are queued now, and at most a buffer more.
    fn drain(&self, state: &mut State) {
        /// An event takes at least this many bytes.
        const EVENT_BYTES: u64 = 16;
        let mut buffer = [MaybeUninit::uninit(); 16 << 10];
        let mut events = inotify::Reader::new(&self.file, &mut buffer);
        let mut left = rustix::io::ioctl_fionread(&self.file).unwrap_or(u64::MAX);
        while left > 0 || !events.is_buffer_empty() {
            left = left.saturating_sub(EVENT_BYTES);
            match events.next() {
                Ok(event) if !event.events().contains(ReadFlags::QUEUE_OVERFLOW) => {
                    state.record(&event)
                }
                Err(Errno::AGAIN) => return,
                lost => {
                    state.logs.values_mut().for_each(Log::lose_events);
                    if lost.is_err() {
                        return;
                    }
                }
            }
        }
    }

    fn remove(&self, state: &mut State, id: u64) {
        state.logs.remove(&id);
        let own: Vec<_> = state.folders.extract_if(|_, (owner, _)| *owner == id).collect();
        // Each removal queues an event.
        for batch in own.chunks(1000) {
            for (descriptor, _) in batch {
                // It fails only if the folder has gone, and its watch with it.
                let _ = inotify::remove_watch(&self.file, *descriptor);
            }
            self.drain(state);
        }
    }
}

impl State {
    fn record(&mut self, event: &inotify::Event<'_>) {
        let kinds = event.events();
        if kinds.contains(ReadFlags::IGNORED) {
            self.folders.remove(&event.wd());
        }
        let Some((id, folder)) = self.folders.get(&event.wd()) else { return };
        let Some(log) = self.logs.get_mut(id) else { return };
        let paths = match kinds.contains(ReadFlags::OPEN) {
            true if kinds.contains(ReadFlags::ISDIR) => return,
            true => &mut log.opened,
            false => &mut log.changed,
        };
        if paths.len() < MOST_PATHS {
            let name = event.file_name().map(|name| OsStr::from_bytes(name.to_bytes()));
            paths.insert(name.map_or_else(|| folder.clone(), |name| folder.join(name)));
        } else if !is_everything(paths) {
            paths.extend(everything());
        }
    }
}

impl Log {
    fn lose_events(&mut self) {
        self.changed.extend(everything());
        self.opened.extend(everything());
    }
}

fn warn_once(cause: &io::Error) {
    static WARNED: Once = Once::new();
    let (cause, setting) = match Errno::from_io_error(cause) {
        Some(Errno::NOSPC) => ("there are too many folders".into(), "max_user_watches"),
        _ => (cause.to_string(), "max_user_instances"),
    };
    WARNED.call_once(|| {
        tracing::warn!(
            "some worktrees cannot be watched ({cause}), so they are scanned after each command; \
             raising the kernel's `fs.inotify.{setting}` makes that faster"
        );
    });
}
