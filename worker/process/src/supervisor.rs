//! The supervisor: the process that starts one command for orch and ends its whole tree.
//!
//! It is the orch binary, which takes this path before `main`. Orphans of the command become its
//! children, whatever their session or environment, and it exits only when it has none left.

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::process::{self, Pid, Resource, Rlimit, Signal, WaitId, WaitIdOptions, WaitOptions};

use super::{Doing, Exit, sandbox, sys, table, wire};
use crate::limits::{Excess, Meter};
use crate::pty::{Pty, Relay};
use crate::request::{Ending, SpawnRequest};
use crate::role::Role;

/// Time for helpers such as `> >(tee log)` to finish after the command has.
const LINGER: Duration = Duration::from_millis(200);
/// The one second between SIGTERM and SIGKILL, in steps. New orphans are looked for after each.
const GRACE: [Duration; 3] =
    [Duration::from_millis(50), Duration::from_millis(250), Duration::from_millis(700)];
const KILL_ROUND: Duration = Duration::from_millis(25);
/// What survives SIGKILL for this long is stuck in the kernel, or another user's.
const KILL_TIMEOUT: Duration = Duration::from_secs(10);

/// Asks about a child without waiting for it or reaping it.
const PEEK: WaitIdOptions =
    WaitIdOptions::EXITED.union(WaitIdOptions::NOHANG).union(WaitIdOptions::NOWAIT);

/// Runs before `main`, so that any program with this crate in it, tests too, can supervise.
// SAFETY: the loader calls each entry of this section as a C function, which this is. It needs
// only the C library, which is ready by then.
#[used]
#[allow(unsafe_code)]
#[cfg_attr(target_vendor = "apple", unsafe(link_section = "__DATA,__mod_init_func"))]
#[cfg_attr(not(target_vendor = "apple"), unsafe(link_section = ".init_array"))]
static BEFORE_MAIN: extern "C" fn() = run_before_main;

/// If this process was started as a helper, does that job and exits.
extern "C" fn run_before_main() {
    let Some(role) = Role::of_this_process() else { return };
    let result = run(role);
    if let Err(error) = &result {
        eprintln!("orch: the command's supervisor failed: {error}");
    }
    std::process::exit(result.is_err().into());
}

fn run(role: Role) -> io::Result<()> {
    // Detaches from orch's terminal, so that Ctrl-C does not reach the command.
    process::setsid().doing("start a session")?;
    sys::close_inherited_files()?;
    let socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    match role {
        Role::NamespaceInit { own_network } => sandbox::enter_namespaces(&socket, own_network),
        Role::Supervisor => supervise(&socket),
    }
}

fn supervise(socket: &UnixStream) -> io::Result<()> {
    let started = wire::read(socket).and_then(Descendants::start);
    // If orch has gone, the closed socket stops the command below.
    let _ = wire::answer(socket, &started);
    let Ok(mut descendants) = started else { return Ok(()) };

    let watched = descendants.watch(socket);
    let left_behind = matches!(watched, Ok(true));
    descendants.end()?;
    #[cfg(not(target_os = "linux"))]
    crate::tree::stop_own_command()?;
    watched?;
    drop(descendants.relay.take());
    let (late_excess, disk) = descendants.meter.map(Meter::finish).unzip();
    let excess = descendants.excess.or(late_excess.flatten());
    let exit = excess.map(Exit::OverLimit).or(descendants.exit).unwrap_or(Exit::Unknown);
    // If this fails, orch has gone.
    let _ = wire::write(socket, &Ending { exit, left_behind, disk });
    Ok(())
}

/// The command and all of its descendants.
struct Descendants {
    /// The command, which leads a process group.
    leader: Pid,
    /// Set when the leader is reaped. From then on its id may be another process's.
    exit: Option<Exit>,
    /// Has a byte for each signal that this process caught.
    signals: UnixStream,
    meter: Option<Meter>,
    excess: Option<Excess>,
    relay: Option<Relay>,
}

impl Descendants {
    fn start(request: SpawnRequest) -> io::Result<Self> {
        let signals = sys::catch_signals()?;
        #[cfg(target_os = "linux")]
        process::set_child_subreaper(Some(process::getpid())).doing("adopt orphans")?;

        let mut command = match &request.policy {
            Some(policy) => sandbox::command(&request.program, policy),
            None => Command::new(&request.program),
        };
        command.args(request.args).env_clear().envs(request.variables);
        let mut stdin = request.stdin.map(fs_err::File::open).transpose()?.map(File::from);
        let mut meter = request.quota.map(|quota| Meter::new(quota, &mut command)).transpose()?;
        let mut pty = None;
        let mut attach = |command: &mut Command| {
            if request.has_terminal {
                let opened = Pty::open_for(command).doing("open a terminal")?;
                return Ok(Some(pty.insert(opened).device.clone()));
            }
            command.stdin(stdin.take().map_or(Stdio::null(), Into::into)).process_group(0);
            Ok(None)
        };
        match &request.policy {
            Some(policy) => {
                sandbox::confine(&mut command, policy, attach).doing("set up the sandbox")?;
            }
            None => drop(attach(&mut command)?),
        }
        meter.as_mut().map(Meter::start);
        let cwd = Path::new(&request.cwd);
        std::env::set_current_dir(cwd).doing(format_args!("enter {}", cwd.display()))?;
        if let Some(soft) = request.open_files {
            let limit = Rlimit { current: Some(soft), ..process::getrlimit(Resource::Nofile) };
            process::setrlimit(Resource::Nofile, limit).doing("restore the limit on open files")?;
        }
        let relay = pty.map(|pty| pty.relay(stdin)).transpose()?;
        // Dropped before the relay, which waits for the last copy of the terminal to close.
        let mut command = command;
        let child = command.spawn().doing(format_args!("run `{}`", request.program.display()))?;
        let leader = Pid::from_child(&child);
        Ok(Self { leader, exit: None, signals, meter, excess: None, relay })
    }

    /// Waits until the command exits or is to be stopped. True if it left processes running.
    fn watch(&mut self, socket: &UnixStream) -> io::Result<bool> {
        while self.reap()? && self.exit.is_none() {
            self.excess = self.meter.as_mut().map(Meter::check).transpose()?.flatten();
            let pause = self.meter.as_ref().map(Meter::pause);
            if self.excess.is_some() || self.sleep(Some(socket), pause)? {
                return Ok(false);
            }
        }
        self.outlasts(LINGER)
    }

    /// Signals only children and the groups that they lead, whose ids are safe from reuse until
    /// they are reaped. A deeper process is reached when its parent's death makes it a child.
    fn end(&mut self) -> io::Result<()> {
        if !self.reap()? {
            return Ok(());
        }
        let mut warned = HashSet::new();
        let mut children = self.children()?;
        // A runaway would use the time to take more.
        let grace: &[_] = if self.excess.is_some() { &[] } else { &GRACE };
        for &wait in grace {
            for &child in &children {
                // Many programs skip their cleanup on a second SIGTERM.
                let group = process::getpgid(Some(child)).unwrap_or(child);
                if !warned.contains(&group) && warned.insert(child) {
                    signal(child, Signal::TERM);
                    // A stopped process acts on SIGTERM only once it runs again.
                    signal(child, Signal::CONT);
                }
            }
            if !self.outlasts(wait)? {
                return Ok(());
            }
            children = self.children()?;
        }

        let deadline = Instant::now() + KILL_TIMEOUT;
        while Instant::now() < deadline {
            for child in children {
                signal(child, Signal::KILL);
            }
            if !self.outlasts(KILL_ROUND)? {
                return Ok(());
            }
            children = self.children()?;
        }
        Err(io::Error::other("some of the command's processes survive SIGKILL"))
    }

    fn living_leader(&self) -> Option<Pid> {
        self.exit.is_none().then_some(self.leader)
    }

    fn children(&self) -> io::Result<Vec<Pid>> {
        let others = table::all_ids()?.into_iter().filter(|&pid| Some(pid) != self.living_leader());
        // Far cheaper than reading each one's parent, which counts when hundreds stop at once.
        let is_child = |pid: &Pid| process::waitid(WaitId::Pid(*pid), PEEK).is_ok();
        Ok(self.living_leader().into_iter().chain(others.filter(is_child)).collect())
    }

    /// Waits up to `time` for all descendants to end. True if some have not.
    fn outlasts(&mut self, time: Duration) -> io::Result<bool> {
        let deadline = Instant::now() + time;
        while self.reap()? {
            let Some(left) = deadline.checked_duration_since(Instant::now()) else {
                return Ok(true);
            };
            self.sleep(None, Some(left))?;
        }
        Ok(false)
    }

    /// Collects the children that have ended. True if any are left.
    fn reap(&mut self) -> io::Result<bool> {
        // Without a subreaper, descendants can only be reached by group, so kill it before reaping.
        #[cfg(not(target_os = "linux"))]
        if self.exit.is_none() {
            if process::waitid(WaitId::Pid(self.leader), PEEK)?.is_none() {
                return Ok(true);
            }
            signal(self.leader, Signal::KILL);
        }
        loop {
            match process::wait(WaitOptions::NOHANG) {
                Ok(Some((pid, status))) if pid == self.leader && self.exit.is_none() => {
                    let signal = status.terminating_signal().map(Exit::Signal);
                    let exit = status.exit_status().map(Exit::Code).or(signal);
                    self.exit = Some(exit.unwrap_or(Exit::Unknown));
                }
                Ok(Some(_)) | Err(Errno::INTR) => {}
                Ok(None) => return Ok(true),
                Err(Errno::CHILD) => return Ok(false),
                Err(error) => return Err(error).doing("wait for the command"),
            }
        }
    }

    /// Sleeps until something happens. True if that is a request to stop.
    fn sleep(&mut self, socket: Option<&UnixStream>, time: Option<Duration>) -> io::Result<bool> {
        let time = time.map(Timespec::try_from).transpose().map_err(io::Error::other)?;
        let sources = [&self.signals].into_iter().chain(socket);
        let mut sources: Vec<_> = sources.map(|fd| PollFd::new(fd, PollFlags::IN)).collect();
        match poll(&mut sources, time.as_ref()) {
            Ok(_) | Err(Errno::INTR) => {}
            Err(error) => return Err(error).doing("wait for the command"),
        }
        let is_ready = |index: usize| sources.get(index).is_some_and(|fd| !fd.revents().is_empty());
        let (signalled, hung_up) = (is_ready(0), is_ready(1));

        let mut caught = [0; 64];
        let count = if signalled { self.signals.read(&mut caught)? } else { 0 };
        Ok(hung_up || caught[..count].iter().any(|&signal| i32::from(signal) != libc::SIGCHLD))
    }
}

/// Signals an unreaped child, with its group if it leads one.
///
/// Failures are not reported, since the caller looks again for what is still running.
fn signal(child: Pid, signal: Signal) {
    // The group "1" would mean every process. No child has that id, and this makes sure of it.
    if !child.is_init() {
        let _ = process::kill_process_group(child, signal);
    }
    if process::getpgid(Some(child)) != Ok(child) {
        let _ = process::kill_process(child, signal);
    }
}
