//! One session's use of one server: getting it, waiting for it, and going on without it.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;

use orch_agents::language_server::LanguageServer;
use parking_lot::Mutex;
use tokio::sync::{MappedMutexGuard, MutexGuard, watch};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::error::ServerError;
use super::new_errors;
use super::sources::{Sources, Texts};
use crate::builtin::error::ToolError;
use crate::lsp::{Fault, Lease, Place, Server, Servers};

/// How often a server may end before the session goes on without it.
const MOST_ENDINGS: usize = 2;

pub(super) struct Client {
    pub definition: LanguageServer,
    pub sources: Sources,
    servers: Servers,
    place: Place,
    lease: tokio::sync::Mutex<Option<Lease>>,
    checks: watch::Sender<Checks>,
    /// Each time that the server ended, how.
    endings: Mutex<Vec<String>>,
    warnings: Mutex<BTreeSet<String>>,
    closing: CancellationToken,
}

/// Edits are checked in the background, so that a slow server holds nothing up.
#[derive(Default)]
struct Checks {
    is_running: bool,
    /// The files that were edited since the running check began, as they were before.
    queued: Texts,
    /// What the model has not been told yet.
    notices: Vec<String>,
    /// The last reason for not checking, which is told only once.
    problem: Option<String>,
}

impl Client {
    pub(super) fn new(
        definition: LanguageServer,
        servers: Servers,
        place: Place,
        sources: Sources,
    ) -> Self {
        let (lease, checks, endings, warnings, closing) = Default::default();
        Self { definition, sources, servers, place, lease, checks, endings, warnings, closing }
    }

    pub(super) fn serves(&self, path: &Path) -> bool {
        self.definition.language_of(path).is_some()
    }

    /// The server, once it knows the files as they are. It may take long to load a project.
    pub(super) async fn server(&self) -> Result<MappedMutexGuard<'_, Server>, ServerError> {
        let mut held = self.lease.lock().await;
        if let Some(ending) = self.endings.lock().get(MOST_ENDINGS - 1) {
            return Err(Fault::Ended(ending.clone()).into());
        }
        if held.is_none() {
            *held = self.servers.lease(&self.definition, &self.place);
        }
        let server = MutexGuard::try_map(held, |held| held.as_mut().map(Lease::server));
        let mut server = server.map_err(|_| ServerError::Busy)?;
        // Before a new server reads any file, so that no later change is missed.
        let stamps = self.sources.stamps().await?;
        server.initialize().await?;
        self.sources.update(&mut server, stamps).await?;
        server.loaded().await?;
        Ok(server)
    }

    /// Bounds `work` by the server's `timeout`, and words its error for the model.
    pub(super) async fn in_time<T>(
        &self,
        work: impl Future<Output = Result<T, ServerError>>,
    ) -> Result<T, ToolError> {
        match timeout(self.definition.timeout, work).await.unwrap_or(Err(ServerError::Slow)) {
            Ok(done) => Ok(done),
            Err(error) => Err(self.explain(error).await),
        }
    }

    async fn explain(&self, error: ServerError) -> ToolError {
        let LanguageServer { name, timeout, max_running, .. } = &self.definition;
        let (problem, advice) = match error {
            ServerError::Tool(error) => return error,
            ServerError::Server(refusal @ Fault::Refused(_)) => {
                let root = format!("{}/", self.place.sandbox_config.worktree_inside().display());
                return ToolError::Failed(format!("`{name}` {refusal}").replace(&root, ""));
            }
            ServerError::Server(Fault::Ended(ending)) => {
                if self.lease.lock().await.take().is_some() {
                    self.endings.lock().push(ending.clone());
                }
                (ending, "")
            }
            ServerError::Busy => (
                format!("is in use by other tasks, and only {max_running} may run"),
                "; raise its `max_running`",
            ),
            ServerError::Slow => (
                format!("gave no answer in {} s, and may still be loading", timeout.as_secs_f64()),
                "; raise its `timeout`",
            ),
        };
        self.warnings.lock().insert(format!("the language server `{name}` {problem}{advice}"));
        ToolError::Failed(format!("The language server `{name}` {problem}"))
    }

    /// Starts to check an edit, and returns what there is to say of it within the server's `wait`.
    pub(super) async fn check(self: &Arc<Self>, before: Texts) -> Option<String> {
        let mut was_running = false;
        self.checks.send_modify(|checks| {
            was_running = std::mem::replace(&mut checks.is_running, true);
            for (path, text) in before {
                checks.queued.entry(path).or_insert(text);
            }
        });
        let name = &self.definition.name;
        let late = format!("[`{name}` is still checking. You will be told of any new errors.]");
        // An earlier edit has already waited in vain.
        if was_running {
            return Some(late);
        }
        let client = Arc::clone(self);
        tokio::spawn(async move { client.closing.run_until_cancelled(client.run_checks()).await });
        let mut checks = self.checks.subscribe();
        let ended = timeout(self.definition.wait, checks.wait_for(|it| !it.is_running)).await;
        let Ok(Ok(has_problem)) = ended.map(|it| it.map(|it| it.problem.is_some())) else {
            return Some(late);
        };
        match self.take_notices() {
            notices if !notices.is_empty() => Some(notices.join("\n")),
            _ => (!has_problem).then(|| format!("[`{name}` finds no new errors in the changed files, or where their declarations are used.]")),
        }
    }

    /// An edit during a check outdates its result, so both edits are then checked as one.
    async fn run_checks(&self) {
        let (mut before, mut is_outdated) = (Texts::new(), true);
        while is_outdated {
            self.checks.send_modify(|checks| {
                let earlier = std::mem::replace(&mut before, std::mem::take(&mut checks.queued));
                before.extend(earlier);
            });
            let found = self.new_errors(&before).await;
            self.checks.send_modify(|checks| {
                is_outdated = !checks.queued.is_empty();
                if !is_outdated {
                    checks.conclude(found);
                }
            });
        }
    }

    async fn new_errors(&self, before: &Texts) -> Result<Option<String>, ToolError> {
        let mut server = self.in_time(self.server()).await?;
        let name = &self.definition.name;
        self.in_time(
            async move { new_errors::report(name, &mut server, &self.sources, before).await },
        )
        .await
    }

    pub(super) fn take_notices(&self) -> Vec<String> {
        let mut notices = Vec::new();
        self.checks.send_modify(|checks| notices = std::mem::take(&mut checks.notices));
        notices
    }

    /// Returns the warnings for the user.
    pub(super) async fn close(&self) -> Vec<String> {
        self.closing.cancel();
        if let Some(lease) = self.lease.lock().await.take() {
            lease.release().await;
        }
        Vec::from_iter(std::mem::take(&mut *self.warnings.lock()))
    }
}

impl Checks {
    fn conclude(&mut self, found: Result<Option<String>, ToolError>) {
        let (notice, problem) = match found {
            Ok(report) => (report, None),
            Err(error) => {
                let problem = Some(format!("[Your edit was not checked. {error}]"));
                (problem.clone().filter(|_| problem != self.problem), problem)
            }
        };
        self.notices.extend(notice);
        (self.is_running, self.problem) = (false, problem);
    }
}
