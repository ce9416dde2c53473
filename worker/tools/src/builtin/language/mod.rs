//! A session's use of language servers: the errors that its edits cause, and the `lsp` tool.
//!
//! A server is shown files as the model sees them, with secrets masked. What it says passes the
//! `Read` rules, and what it would change passes the checks of any other edit.

mod client;
mod error;
mod new_errors;
mod query;
mod rename;
mod sources;

use std::path::Path;
use std::sync::Arc;

use futures_util::future::join_all;
use tokio_util::sync::CancellationToken;

use self::client::Client;
pub(super) use self::query::{ACTIONS, Action, Query};
use self::sources::{Sources, Texts};
use super::Answer;
use super::error::{ToolError, shown};
use super::files::{Bounds, Files};
use super::root::LastLink;
use crate::lsp::Access;

pub(super) struct Languages {
    sources: Sources,
    clients: Vec<Arc<Client>>,
}

impl Languages {
    /// Starts no server.
    pub(super) fn new(access: Access, files: &Arc<Files>) -> Self {
        let (sources, Access { servers, definitions, place }) = (Sources::new(files), access);
        let client = |it| Client::new(it, servers.clone(), place.clone(), sources.clone());
        Self { clients: definitions.iter().cloned().map(client).map(Arc::new).collect(), sources }
    }

    /// Such as `.go, .py`.
    pub(super) fn extensions(&self) -> String {
        let all = self.clients.iter().flat_map(|client| client.definition.languages.keys());
        all.map(|extension| format!(".{extension}")).collect::<Vec<_>>().join(", ")
    }

    /// The texts of those files among `named` that a server serves, for [`Self::check`].
    pub(super) async fn before_edit(&self, named: Vec<String>) -> Result<Texts, ToolError> {
        let real = self.sources.blocking(move |files| {
            let found = named.iter().map(|path| files.root.locate(path.as_ref(), LastLink::Follow));
            found.flatten().map(|location| location.real).collect::<Vec<_>>()
        });
        let mut paths = real.await?;
        paths.retain(|path| self.client_for(path).is_some());
        self.sources.texts(paths).await
    }

    /// Adds the errors that the edit caused to its answer, if they are known soon enough.
    pub(super) async fn check(
        &self,
        mut before: Texts,
        answer: &mut Answer,
        cancel: &CancellationToken,
    ) {
        before.retain(|path, _| answer.changed && answer.paths.contains(path));
        let checks = self.clients.iter().filter_map(|client| {
            let own: Texts = before.extract_if(.., |path, _| client.serves(path)).collect();
            (!own.is_empty()).then(|| client.check(own))
        });
        let notes = cancel.run_until_cancelled(join_all(checks)).await;
        for note in notes.into_iter().flatten().flatten() {
            answer.text += &format!("\n{note}");
        }
    }

    pub(super) async fn query(&self, query: Query, bounds: &Bounds) -> Result<Answer, ToolError> {
        let named = query.path.clone();
        let path = self.sources.blocking(move |files| files.readable(&named)).await??.0.real;
        let client = self.client_for(&path).ok_or_else(|| {
            let (path, extensions) = (shown(&path), self.extensions());
            ToolError::Failed(format!("No language server has `{path}`. They serve {extensions}."))
        })?;
        if query.action != Action::Rename {
            return bounds.unless_cancelled(query::ask(client, &path, query)).await;
        }
        let plan = bounds.unless_cancelled(rename::plan(client, &path, query)).await?;
        let before = plan.texts();
        let mut answer = self.sources.blocking(move |files| plan.carry_out(files)).await??;
        self.check(before, &mut answer, &bounds.cancel).await;
        Ok(answer)
    }

    /// What was found too late for an edit's answer. Each is returned once.
    pub(super) fn take_notices(&self) -> Vec<String> {
        self.clients.iter().flat_map(|client| client.take_notices()).collect()
    }

    /// Returns the servers to their pool, and says what the user should know about them.
    pub(super) async fn close(&self) -> Vec<String> {
        join_all(self.clients.iter().map(|client| client.close())).await.concat()
    }

    fn client_for(&self, path: &Path) -> Option<&Arc<Client>> {
        self.clients.iter().find(|client| client.serves(path))
    }
}
