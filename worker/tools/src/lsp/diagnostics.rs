//! Gets a file's errors, in the surest way that its server offers.

use std::path::Path;
use std::time::Duration;

use lsp_types::request::{DocumentDiagnosticRequest, ExecuteCommand, Request};
use lsp_types::{Diagnostic, DiagnosticSeverity, ExecuteCommandParams, Position, Range};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::events::Status;
use super::{Fault, Server};

/// typescript-language-server cannot be asked for diagnostics, but passes requests on to tsserver.
const TSSERVER_REQUEST: &str = "typescript.tsserverRequest";
/// A server that only publishes may do so in stages. After this much silence it counts as done.
const SILENCE: Duration = Duration::from_millis(500);

#[derive(Deserialize)]
struct TsDiagnostic {
    start: TsLocation,
    text: String,
    category: String,
}

/// Both count from 1.
#[derive(Deserialize)]
struct TsLocation {
    line: u32,
    offset: u32,
}

impl Server {
    /// For a file that it has been shown.
    pub(crate) async fn errors(&mut self, path: &Path) -> Result<Vec<Diagnostic>, Fault> {
        let commands =
            self.greeting().and_then(|it| it.capabilities.execute_command_provider.as_ref());
        let mut found = if self.answers_pulls() {
            self.pull(path).await?
        } else if commands.is_some_and(|it| it.commands.iter().any(|it| it == TSSERVER_REQUEST)) {
            self.ask_tsserver(path).await?
        } else {
            self.await_publication(path).await?
        };
        found.retain(|it| it.severity.is_none_or(|it| it == DiagnosticSeverity::ERROR));
        Ok(found)
    }

    fn answers_pulls(&self) -> bool {
        self.greeting().is_some_and(|it| it.capabilities.diagnostic_provider.is_some())
            || self.connection.status.borrow().answers_pulls
    }

    async fn pull(&self, path: &Path) -> Result<Vec<Diagnostic>, Fault> {
        let report = self.request::<Pull>(json!({"textDocument": self.document(path)})).await?;
        Ok(report.items.unwrap_or_default())
    }

    async fn ask_tsserver(&self, path: &Path) -> Result<Vec<Diagnostic>, Fault> {
        let mut found = Vec::new();
        for request in ["syntacticDiagnosticsSync", "semanticDiagnosticsSync"] {
            let arguments = vec![json!(request), json!({"file": self.document(path).uri})];
            let params = ExecuteCommandParams {
                command: TSSERVER_REQUEST.to_owned(),
                arguments,
                ..ExecuteCommandParams::default()
            };
            let answer = self.request::<ExecuteCommand>(params).await?.unwrap_or_default();
            let listed = Vec::<TsDiagnostic>::deserialize(&answer["body"]).map_err(|error| {
                Fault::Refused(format!("tsserver's answer is invalid: {error}"))
            })?;
            found.extend(listed.into_iter().filter(|it| it.category == "error").map(|it| {
                let [line, column] = [it.start.line, it.start.offset].map(|n| n.saturating_sub(1));
                let start = Position::new(line, column);
                Diagnostic::new_simple(Range::new(start, start), it.text)
            }));
        }
        Ok(found)
    }

    /// Servers publish for a file that is opened, but not always for one that is changed.
    async fn await_publication(&mut self, path: &Path) -> Result<Vec<Diagnostic>, Fault> {
        let text = self.text(path).map(str::to_owned);
        self.show(path, None);
        // Whatever the answer, it comes after what the server publishes on closing.
        if let Err(ended @ Fault::Ended(_)) = self.outline(path).await {
            return Err(ended);
        }
        let mut seen = self.connection.status.borrow().publications;
        self.show(path, text.as_deref());
        let (file, version) = (self.root.join(path), self.open.get(path).map(|it| it.version));
        let newer = |status: &Status, seen| {
            let (count, latest) = status.published.get(&file).filter(|(count, _)| *count > seen)?;
            (latest.version.or(version) == version).then(|| (*count, latest.diagnostics.clone()))
        };
        self.connection.until(|it| it.answers_pulls || newer(it, seen).is_some()).await?;
        if self.answers_pulls() {
            return self.pull(path).await;
        }
        let mut found = Vec::new();
        loop {
            let latest = newer(&self.connection.status.borrow(), seen);
            let Some(latest) = latest else { return Ok(found) };
            (seen, found) = latest;
            tokio::time::sleep(SILENCE).await;
        }
    }
}

/// The request for diagnostics, with an answer whose `kind` is not read: gopls leaves that empty.
enum Pull {}

#[derive(Deserialize, Serialize)]
struct Report {
    items: Option<Vec<Diagnostic>>,
}

impl Request for Pull {
    type Params = Value;
    type Result = Report;
    const METHOD: &str = DocumentDiagnosticRequest::METHOD;
}
