//! What a server says and asks of its own accord.

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;

use lsp_types::notification::{LogMessage, Notification, Progress, PublishDiagnostics};
use lsp_types::request::{
    DocumentDiagnosticRequest, RegisterCapability, Request, ShowMessageRequest,
    UnregisterCapability, WorkDoneProgressCreate, WorkspaceConfiguration,
    WorkspaceDiagnosticRefresh,
};
use lsp_types::{ConfigurationParams, PublishDiagnosticsParams, RegistrationParams};
use serde_json::{Value, from_value};

/// An extension of rust-analyzer's, which has gaps between its stages of progress.
const SERVER_STATUS: &str = "experimental/serverStatus";

#[derive(Default)]
pub(super) struct Status {
    /// How the server ended, worded to follow its name.
    pub ending: Option<String>,
    /// The tokens of the work that it has begun and not ended.
    pub working: HashSet<String>,
    /// Whether it has loaded the project. `None` if it has never said.
    pub is_quiescent: Option<bool>,
    /// Whether it has offered to give diagnostics on request, since it started.
    pub answers_pulls: bool,
    /// The latest for each file, with the value of `publications` after it.
    pub published: HashMap<PathBuf, (u64, PublishDiagnosticsParams)>,
    pub publications: u64,
}

impl Status {
    /// Returns the answer, if it is a request that orch supports.
    pub(super) fn take_in(
        &mut self,
        method: &str,
        params: Value,
        settings: &Value,
    ) -> Option<Value> {
        match method {
            PublishDiagnostics::METHOD => {
                let params: PublishDiagnosticsParams = from_value(params).ok()?;
                self.publications += 1;
                self.published.insert(params.uri.to_file_path().ok()?, (self.publications, params));
            }
            Progress::METHOD => match params["value"]["kind"].as_str()? {
                "begin" => drop(self.working.insert(params["token"].to_string())),
                "end" => drop(self.working.remove(&params["token"].to_string())),
                _ => {}
            },
            SERVER_STATUS => self.is_quiescent = params["quiescent"].as_bool(),
            // Pyright answers before it has listed the project's files, and only logs that it has.
            LogMessage::METHOD => match params["message"].as_str()? {
                text if text.contains("yright language server") => self.is_quiescent = Some(false),
                text if ends_listing(text) => self.is_quiescent = self.is_quiescent.and(Some(true)),
                _ => {}
            },
            RegisterCapability::METHOD => {
                let RegistrationParams { registrations } = from_value(params).ok()?;
                self.answers_pulls |=
                    registrations.iter().any(|it| it.method == DocumentDiagnosticRequest::METHOD);
            }
            WorkspaceConfiguration::METHOD => {
                let ConfigurationParams { items } = from_value(params).ok()?;
                return Some(
                    items.iter().map(|it| section(settings, it.section.as_deref())).collect(),
                );
            }
            WorkDoneProgressCreate::METHOD
            | UnregisterCapability::METHOD
            | WorkspaceDiagnosticRefresh::METHOD
            | ShowMessageRequest::METHOD => {}
            _ => return None,
        }
        Some(Value::Null)
    }
}

fn ends_listing(message: &str) -> bool {
    message.starts_with("No source files found")
        || message.starts_with("Found ") && message.contains(" source file")
}

/// `name` is a path such as `python.analysis`.
fn section(settings: &Value, name: Option<&str>) -> Value {
    let keys = name.into_iter().flat_map(|name| name.split('.')).filter(|key| !key.is_empty());
    keys.fold(settings, |section, key| &section[key]).clone()
}
