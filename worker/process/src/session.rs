//! What the commands of one launcher share, and how each of their supervisors is started.

use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};
use std::time::Duration;
use std::{fs, io};

use orch_agents::network::Network;
use orch_base::fs::{create_private_dir, remove_tree};
use parking_lot::Mutex;
use tokio::io::AsyncReadExt;
use tokio::net::UnixStream;
use tokio::process::Child;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::environment::{self, Variables};
use super::sandbox::{self, Policy, Protection};
use super::tree::{self, Mark};
use super::{Doing, Launch, ORIGINAL_OPEN_FILES, SandboxConfig, SpawnError, Streams, wire};
use crate::limits::{Cgroup, DiskUse, Limits, Quota};
use crate::network::{Egress, Reach, bypass_proxy_for_loopback};
use crate::request::{self, Ending, SpawnRequest};

/// How long a stop may take. Only a process that survives SIGKILL makes it take this long.
const STOP_TIMEOUT: Duration = Duration::from_secs(3);

/// A command's output. It closes when the command's whole tree has ended.
pub type Pipe = tokio::net::unix::pipe::Receiver;

/// The host's environment and sandbox support, which tests can replace.
#[derive(Clone)]
pub(super) struct Host {
    pub variables: Arc<Variables>,
    /// Used in place of the best that the machine offers.
    pub protection: Option<Protection>,
}

pub(crate) struct Session {
    pub sandbox_config: SandboxConfig,
    host: Host,
    pub temp_dir: PathBuf,
    setting: OnceLock<Setting>,
    /// Made by the first command and joined by the rest, so that they share one loopback.
    /// The lock is held while a command starts.
    namespaces: Mutex<Vec<OwnedFd>>,
    pub closing: CancellationToken,
}

/// The variables and policy, computed for the first command and then reused.
struct Setting {
    variables: Variables,
    sandbox: Option<Confinement>,
}

pub(crate) struct Confinement {
    pub policy: Policy,
    pub egress: Option<Egress>,
    limits: Limits,
    /// As of the last command that ended.
    pub disk: Mutex<DiskUse>,
}

impl Session {
    pub(crate) fn new(host: Host, sandbox_config: SandboxConfig) -> Self {
        Self {
            temp_dir: sandbox_config.temp_dir(),
            sandbox_config,
            host,
            setting: OnceLock::new(),
            namespaces: Mutex::default(),
            closing: CancellationToken::new(),
        }
    }

    pub(crate) fn has_started(&self) -> bool {
        self.setting.get().is_some()
    }

    pub(crate) fn sandbox(&self) -> Option<&Confinement> {
        self.setting.get()?.sandbox.as_ref()
    }

    pub(crate) fn egress(&self) -> Option<&Egress> {
        self.sandbox()?.egress.as_ref()
    }

    /// Blocks until the program runs or has failed to.
    pub(crate) fn start(&self, launch: Launch) -> Result<(Supervisor, Pipes), SpawnError> {
        let mut namespaces = self.namespaces.lock();
        let setting = match self.setting.get() {
            Some(setting) => setting,
            None => {
                let setting = self.prepare()?;
                self.setting.get_or_init(|| setting)
            }
        };
        let mark = Mark::new(&self.sandbox_config.session_id);
        let sandbox = setting.sandbox.as_ref();
        let cgroup = sandbox.map(|it| Cgroup::create(&it.limits)).transpose()?.flatten();
        let has_terminal = launch.streams == Streams::Terminal;
        let mut variables = setting.variables.clone();
        if has_terminal {
            environment::add_terminal(&mut variables, &self.sandbox_config);
        }
        let request = SpawnRequest {
            program: launch.program,
            args: launch.args,
            cwd: launch.cwd.into(),
            stdin: launch.stdin.map(Into::into),
            has_terminal,
            variables: variables.into_iter().chain([mark.variable()]).collect(),
            open_files: ORIGINAL_OPEN_FILES.get().copied(),
            policy: sandbox.map(|sandbox| sandbox.policy.clone()),
            quota: sandbox.map(|sandbox| Quota {
                limits: sandbox.limits,
                cgroup: cgroup.as_ref().map(|cgroup| cgroup.path().into()),
                disk: sandbox.disk.lock().clone(),
            }),
        };

        let (stdout, stdout_writer) = io::pipe().doing("make a pipe")?;
        let (stderr, stderr_writer) = if launch.streams != Streams::Separate {
            (None, stdout_writer.try_clone().doing("make a pipe")?)
        } else {
            let (reader, writer) = io::pipe().doing("make a pipe")?;
            (Some(reader), writer)
        };
        let pipes = Pipes {
            stdout: Pipe::from_owned_fd(stdout.into())?,
            stderr: stderr.map(|reader| Pipe::from_owned_fd(reader.into())).transpose()?,
        };

        let (mut command, socket) = request::supervisor_for(&request)?;
        command.envs([mark.variable()]).stdout(stdout_writer).stderr(stderr_writer);
        let child = tokio::process::Command::from(command).spawn().doing("start a supervisor")?;
        let listeners = request::send(&socket, &request, &mut namespaces)?;
        self.egress().map(|egress| egress.serve(listeners)).transpose()?;
        socket.set_nonblocking(true)?;
        let socket = UnixStream::from_std(socket)?;
        Ok((Supervisor { child, socket, mark, _cgroup: cgroup }, pipes))
    }

    fn prepare(&self) -> Result<Setting, SpawnError> {
        let Self { sandbox_config, host, temp_dir, .. } = self;
        let protection = match host.protection {
            _ if sandbox_config.sandbox.disabled => None,
            Some(protection) => Some(protection),
            None => Some(crate::sandbox_support()?),
        };
        create_private_dir(temp_dir)?;

        let mut variables = environment::inherited(&host.variables, sandbox_config);
        variables.insert("TMPDIR".into(), temp_dir.into());
        let sandbox = protection.map(|it| self.confine(it, &mut variables)).transpose()?;
        environment::add_named(&mut variables, &host.variables, sandbox_config)?;
        Ok(Setting { variables, sandbox })
    }

    fn confine(
        &self,
        protection: Protection,
        variables: &mut Variables,
    ) -> io::Result<Confinement> {
        let Self { sandbox_config: config, host, temp_dir, closing, .. } = self;
        let egress = Egress::start(config, &host.variables, protection.has_namespaces(), closing)?;
        let reach = match &egress {
            _ if config.sandbox.network == Network::Open => Reach::Everything,
            Some(egress) => Reach::Ports(egress.ports()),
            None => Reach::Nothing,
        };
        let policy =
            sandbox::prepare(protection, reach, config, temp_dir, &host.variables, variables)?;
        match (&egress, &config.sandbox.network) {
            (_, Network::Closed) => {}
            (Some(egress), _) => egress.announce(variables),
            (None, _) if config.service_port.is_some() => bypass_proxy_for_loopback(variables),
            (None, _) => {}
        }
        let disk = Mutex::new(DiskUse::from_now(policy.own_folders()));
        Ok(Confinement { policy, egress, limits: Limits::of(&config.sandbox, temp_dir), disk })
    }

    pub(crate) fn clean_up(&self) -> io::Result<()> {
        self.namespaces.lock().clear();
        remove_tree(&self.temp_dir)?;
        // Fails, as it should, if the session keeps anything else there.
        let _ = fs::remove_dir(&self.sandbox_config.private_dir);
        Ok(())
    }
}

pub(crate) struct Pipes {
    pub stdout: Pipe,
    pub stderr: Option<Pipe>,
}

pub(crate) struct Supervisor {
    child: Child,
    socket: UnixStream,
    mark: Mark,
    _cgroup: Option<Cgroup>,
}

impl Supervisor {
    /// Waits for the command's tree to end, and ends it early on `stop`.
    pub(crate) async fn wait(mut self, stop: &CancellationToken) -> Ending {
        let (mut reader, mut writer) = self.socket.split();
        let report = async {
            let mut report = Vec::new();
            reader.read_to_end(&mut report).await?;
            self.child.wait().await?;
            wire::read::<Ending>(report.as_slice())
        };
        let overdue = async {
            stop.cancelled().await;
            // Closing the socket asks it to stop. That fails only if the supervisor has ended.
            let _ = tokio::io::AsyncWriteExt::shutdown(&mut writer).await;
            tokio::time::sleep(STOP_TIMEOUT).await;
        };
        let cause = tokio::select! {
            biased;
            report = report => match report {
                Ok(ending) => return ending,
                Err(error) => error.to_string(),
            },
            () = overdue => "it did not end in time".to_owned(),
        };
        tracing::warn!("a command's supervisor gave no report: {cause}");
        if timeout(STOP_TIMEOUT / 3, tree::stop_marked(self.mark)).await.is_err() {
            tracing::warn!("a command's processes could not be stopped");
        }
        Ending::UNKNOWN
    }
}
