//! `orch worker`, and the flags for connecting to a queue.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use clap::Args;
use orch_base::text::plural;
use orch_core::status::Exit;
use orch_queue::{Connection, Machine, QueueOptions, Stop, serve};

use super::Place;
use crate::dirs::Dirs;
use crate::error::{Error, OrError};
use crate::signals::Signals;
use crate::{project, terminal};

const PASSWORD_VARIABLE: &str = "ORCH_QUEUE_PASSWORD";
const TOKEN_VARIABLE: &str = "ORCH_QUEUE_TOKEN";

/// The longest worker name, which is sent in every message.
const NAME_CHARS: usize = 100;

#[derive(Debug, Default, Args)]
pub(super) struct QueueArgs {
    /// The NATS server that joins a run to its workers, such as nats://127.0.0.1:4222
    #[arg(long, value_name = "URL")]
    pub(super) queue: Option<String>,
    /// A .creds file or an NKey seed for the server [env: ORCH_QUEUE_CREDS]
    #[arg(long, value_name = "FILE")]
    queue_creds: Option<PathBuf>,
    /// Require TLS, and trust only the authorities in this PEM file [env: ORCH_QUEUE_CA]
    #[arg(long, value_name = "FILE")]
    queue_ca: Option<PathBuf>,
    /// A client certificate, as PEM [env: ORCH_QUEUE_CERT]
    #[arg(long, value_name = "FILE")]
    queue_cert: Option<PathBuf>,
    /// The client certificate's key [env: ORCH_QUEUE_KEY]
    #[arg(long, value_name = "FILE")]
    queue_key: Option<PathBuf>,
}

#[derive(Debug, Args)]
#[command(mut_arg("queue", |queue| queue.required(true)))]
pub(super) struct WorkerArgs {
    #[command(flatten)]
    queue: QueueArgs,
    /// How many tasks run at once [default: the number of cores]
    #[arg(short = 'j', long, value_name = "N")]
    concurrency: Option<NonZeroUsize>,
    /// What runs call this worker [default: HOST/PID]
    #[arg(long)]
    name: Option<String>,
}

impl QueueArgs {
    /// Connects to `--queue`, or else to the [`Connection::url`] that a run has stored.
    pub(super) async fn connect(&self, stored: Option<&str>) -> Result<Option<Connection>, Error> {
        let Some(url) = self.queue.as_deref().or(stored) else {
            let files = [&self.queue_creds, &self.queue_ca, &self.queue_cert, &self.queue_key];
            return match files.iter().any(|file| file.is_some()) {
                true => Err(Error::new("there is a --queue-… flag, but no --queue URL")),
                false => Ok(None),
            };
        };
        let opened = Connection::open(&self.options(url)?).await.map_err(Error::new);
        opened.map(Some).map_err(|error| match self.queue {
            Some(_) => error,
            None => error.hint("name another with --queue, or go on without one with --no-queue"),
        })
    }

    fn options(&self, url: &str) -> Result<QueueOptions, Error> {
        let variable = |name| project::variable(name).filter(|value| !value.is_empty());
        let file = |flag: &Option<PathBuf>, name| flag.clone().or(variable(name).map(Into::into));
        let certificate = file(&self.queue_cert, "ORCH_QUEUE_CERT");
        let key = file(&self.queue_key, "ORCH_QUEUE_KEY");
        if certificate.is_some() != key.is_some() {
            return Err(Error::new("a client certificate needs both --queue-cert and --queue-key"));
        }
        Ok(QueueOptions {
            url: url.into(),
            password: variable(PASSWORD_VARIABLE).map(Into::into),
            token: variable(TOKEN_VARIABLE).map(Into::into),
            credentials: file(&self.queue_creds, "ORCH_QUEUE_CREDS"),
            authority: file(&self.queue_ca, "ORCH_QUEUE_CA"),
            identity: certificate.zip(key),
        })
    }
}

pub(super) async fn worker(place: &Place, args: WorkerArgs) -> Result<Exit, Error> {
    orch_git::version().await?;
    let options = args.queue.options(args.queue.queue.as_deref().unwrap_or_default())?;
    let connection = Connection::open(&options).await.map_err(Error::new)?;
    let mut signals = Signals::catch().or_error(|| "cannot catch signals".into())?;

    let QueueOptions { credentials, identity, .. } = options;
    let secrets = credentials.into_iter().chain(identity.map(|(_, key)| key));
    let secrets = secrets.filter_map(|file| file.canonicalize().ok());
    let Dirs { state, cache, .. } = place.dirs.clone();
    let cores = || std::thread::available_parallelism().unwrap_or(NonZeroUsize::MIN);
    let machine = Machine {
        name: args.name.map_or_else(default_name, |name| terminal::headline(&name, NAME_CHARS)),
        slots: args.concurrency.unwrap_or_else(cores),
        folder: cache.join("queue"),
        cache_dir: place.dirs.cache.clone(),
        hidden: secrets.chain([state, cache]).collect(),
        key_variables: [PASSWORD_VARIABLE, TOKEN_VARIABLE].map(str::to_owned).into(),
        say: |news| terminal::note(terminal::sanitize(news)),
    };
    let (name, slots) = (&machine.name, plural(machine.slots.get(), "slot"));
    terminal::note(format!("worker {name} is ready, with {slots}, at {}", connection.url()));

    let stop = Stop::default();
    let heed_signals = async {
        signals.next().await;
        terminal::note("draining: running tasks will finish; a second signal hands them back");
        stop.drain.cancel();
        signals.next().await;
        stop.hand_back.cancel();
        signals.next().await.exit()
    };
    tokio::select! {
        served = serve(connection, machine, stop.clone()) => {
            served.map(|()| Exit::Success).map_err(Error::new)
        }
        exit = heed_signals => Ok(exit),
    }
}

fn default_name() -> String {
    format!("{}/{}", rustix::system::uname().nodename().to_string_lossy(), std::process::id())
}
