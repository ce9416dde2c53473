//! Reads processes from `/proc`.

use std::{fs, io};

use rustix::process::{self, Pid, PidfdFlags, Signal};

use super::Entry;
use crate::Doing;

impl Entry {
    pub(crate) fn all() -> io::Result<Vec<Self>> {
        Ok(all_ids()?.into_iter().filter_map(Self::read).collect())
    }

    pub(super) fn read(pid: Pid) -> Option<Self> {
        let stat = procfs::process::Process::new(pid.as_raw_pid()).ok()?.stat().ok()?;
        Some(Self {
            pid,
            parent: Pid::from_raw(stat.ppid.max(0)),
            started: stat.starttime,
            // A process whose first thread has exited looks like a zombie, but has more threads.
            is_dead: matches!(stat.state, 'Z' | 'X') && stat.num_threads <= 1,
            threads: stat.num_threads.unsigned_abs().max(1),
            resident: stat.rss * procfs::page_size(),
        })
    }

    /// Whether an entry of its environment starts with `prefix`.
    pub(crate) fn has(&self, prefix: &str) -> bool {
        fs::read(format!("/proc/{}/environ", self.pid)).is_ok_and(|environment| {
            environment.split(|&byte| byte == 0).any(|entry| entry.starts_with(prefix.as_bytes()))
        })
    }

    /// Its share of the memory that the kernel cannot simply drop. Slower to read than `resident`.
    pub(crate) fn own_memory(&self) -> u64 {
        let totals = match fs::read_to_string(format!("/proc/{}/smaps_rollup", self.pid)) {
            Ok(totals) => totals,
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => return self.resident,
            Err(_) => return 0,
        };
        let kibibytes = totals.lines().filter_map(|line| {
            let (name, value) = line.strip_suffix(" kB")?.split_once(':')?;
            matches!(name, "Pss_Anon" | "Pss_Shmem").then(|| value.trim().parse::<u64>().ok())?
        });
        kibibytes.sum::<u64>() << 10
    }

    /// Signals this very process, and not a later one with its id.
    ///
    /// Failures are not reported, since callers look again for what is still running.
    pub(crate) fn signal(&self, signal: Signal) {
        // Opened before the check, the handle pins the process that the check then sees.
        let _ = match process::pidfd_open(self.pid, PidfdFlags::empty()) {
            _ if !self.still_runs() => return,
            Ok(handle) => process::pidfd_send_signal(handle, signal),
            Err(_) => process::kill_process(self.pid, signal),
        };
    }
}

pub(crate) fn all_ids() -> io::Result<Vec<Pid>> {
    // The ids in another PID namespace's `/proc` would name other processes here.
    if fs::read_link("/proc/self").doing("read /proc")? != process::getpid().to_string() {
        return Err(io::Error::other("/proc belongs to another PID namespace"));
    }
    let names = fs::read_dir("/proc").doing("list /proc")?.flatten().map(|file| file.file_name());
    Ok(names.filter_map(|name| Pid::from_raw(name.to_str()?.parse().ok()?)).collect())
}

pub(crate) fn total_memory() -> u64 {
    let info = rustix::system::sysinfo();
    info.totalram * u64::from(info.mem_unit)
}

#[cfg(test)]
mod tests {
    use std::io::Read;
    use std::os::unix::process::ExitStatusExt;
    use std::process::{Command, Stdio};

    use super::*;

    #[test]
    fn a_name_cannot_forge_a_parent() {
        let script = r"printf 'x) S 1 1 \377' > /proc/$$/comm; echo; read -r _";
        let mut shell = Command::new("bash");
        let shell = shell.args(["-c", script]).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut child = shell.spawn().unwrap();
        child.stdout.take().unwrap().read_exact(&mut [0]).unwrap();
        assert_eq!(Entry::read(Pid::from_child(&child)).unwrap().parent, Some(process::getpid()));
        child.wait().unwrap();
    }

    #[test]
    fn a_later_process_with_the_same_id_is_not_signalled() {
        let mut child = Command::new("sleep").arg("600").spawn().unwrap();
        let entry = Entry::read(Pid::from_child(&child)).unwrap();
        Entry { started: entry.started - 1, ..entry }.signal(Signal::KILL);
        entry.signal(Signal::TERM);
        assert_eq!(child.wait().unwrap().signal(), Some(libc::SIGTERM));
    }
}
