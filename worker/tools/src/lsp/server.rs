//! One running server: its handshake, and what it has been told of the files.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use indexmap::IndexMap;
use lsp_types::notification::{
    DidChangeConfiguration, DidChangeTextDocument, DidChangeWatchedFiles, DidCloseTextDocument,
    DidOpenTextDocument, Initialized,
};
use lsp_types::request::Request;
use lsp_types::{
    DidChangeConfigurationParams, DidChangeTextDocumentParams, DidChangeWatchedFilesParams,
    DidCloseTextDocumentParams, DidOpenTextDocumentParams, FileChangeType, FileEvent,
    InitializeResult, InitializedParams, Position, TextDocumentContentChangeEvent,
    TextDocumentIdentifier, TextDocumentItem, TextDocumentPositionParams, Url,
    VersionedTextDocumentIdentifier,
};
use orch_agents::language_server::LanguageServer;
use serde_json::{Value, json};

use super::connection::{Connection, Fault, Pending};

/// For each file of the worktree, a number that changes whenever the file does.
pub(crate) type Stamps = HashMap<PathBuf, u64>;

/// Its paths are relative to the worktree, and its futures are safe to drop.
pub(crate) struct Server {
    pub(super) connection: Connection,
    definition: LanguageServer,
    /// The worktree as the server sees it.
    pub(super) root: PathBuf,
    handshake: Handshake,
    stamps: Option<Stamps>,
    /// The longest unused comes first.
    pub(super) open: IndexMap<PathBuf, Document>,
    /// Never repeats, so that what was said of one text cannot pass for another's.
    version: i32,
}

enum Handshake {
    NotBegun,
    /// It can be begun only once, so it outlives the call that began it.
    Begun(Pending),
    Done(Box<InitializeResult>),
}

pub(super) struct Document {
    pub version: i32,
    pub text: String,
}

impl Server {
    pub(super) fn new(connection: Connection, definition: LanguageServer, root: PathBuf) -> Self {
        let (handshake, open) = (Handshake::NotBegun, IndexMap::new());
        Self { connection, definition, root, handshake, stamps: None, open, version: 0 }
    }

    pub(crate) fn has_ended(&self) -> bool {
        self.connection.status.borrow().ending.is_some()
    }

    pub(crate) fn serves(&self, path: &Path) -> bool {
        self.definition.language_of(path).is_some()
    }

    pub(super) fn greeting(&self) -> Option<&InitializeResult> {
        if let Handshake::Done(greeting) = &self.handshake { Some(greeting) } else { None }
    }

    pub(crate) async fn initialize(&mut self) -> Result<(), Fault> {
        if let Handshake::NotBegun = self.handshake {
            let pending = self.connection.send("initialize", &self.introduction());
            self.handshake = Handshake::Begun(pending);
        }
        let Handshake::Begun(pending) = &mut self.handshake else { return Ok(()) };
        let answer = pending.await;
        self.handshake = Handshake::NotBegun;
        let greeting = self.connection.result(answer).await.map_err(|fault| match fault {
            Fault::Refused(why) => Fault::Ended(format!("refused to start: {why}")),
            ended => ended,
        })?;
        self.handshake = Handshake::Done(greeting);
        self.connection.notify::<Initialized>(InitializedParams {});
        let settings = self.definition.settings.clone();
        self.connection.notify::<DidChangeConfiguration>(DidChangeConfigurationParams { settings });
        Ok(())
    }

    fn introduction(&self) -> Value {
        let root = self.uri(Path::new(""));
        json!({
            // The server cannot see orch from its sandbox, and would exit if it looked.
            "processId": null,
            "clientInfo": {"name": "orch", "version": env!("CARGO_PKG_VERSION")},
            "rootUri": root,
            "workspaceFolders": [{"uri": root, "name": "worktree"}],
            "initializationOptions": self.definition.initialization_options,
            "capabilities": {
                "workspace": {
                    "configuration": true,
                    "didChangeWatchedFiles": {"dynamicRegistration": true},
                    "symbol": {},
                },
                "textDocument": {
                    "diagnostic": {"dynamicRegistration": true},
                    "publishDiagnostics": {"versionSupport": true},
                    "documentSymbol": {"hierarchicalDocumentSymbolSupport": true},
                    "definition": {},
                    "references": {},
                    "rename": {},
                },
                "window": {"workDoneProgress": true},
                "experimental": {"serverStatusNotification": true},
            },
        })
    }

    /// Waits until it has loaded the project. Before that, its answers would be incomplete.
    pub(crate) async fn loaded(&self) -> Result<(), Fault> {
        let info = self.greeting().and_then(|it| it.server_info.as_ref());
        let will_say = info.is_some_and(|it| it.name == "rust-analyzer");
        self.connection
            .until(|it| it.is_quiescent.unwrap_or(!will_say && it.working.is_empty()))
            .await
    }

    pub(super) async fn request<R: Request>(&self, params: R::Params) -> Result<R::Result, Fault> {
        self.connection.request::<R>(params).await
    }

    /// Tells it which files differ from the last `stamps`, and returns them.
    pub(crate) fn update(&mut self, stamps: Stamps) -> Vec<PathBuf> {
        let mut changes = Vec::new();
        if let Some(mut old) = self.stamps.take() {
            changes.extend(stamps.iter().filter_map(|(path, stamp)| match old.remove(path) {
                None => Some((path.clone(), FileChangeType::CREATED)),
                Some(old) => (old != *stamp).then(|| (path.clone(), FileChangeType::CHANGED)),
            }));
            changes.extend(old.into_keys().map(|path| (path, FileChangeType::DELETED)));
        }
        self.stamps = Some(stamps);
        if !changes.is_empty() {
            let events = changes.iter().map(|(path, kind)| FileEvent::new(self.uri(path), *kind));
            let params = DidChangeWatchedFilesParams { changes: events.collect() };
            self.connection.notify::<DidChangeWatchedFiles>(params);
        }
        changes.into_iter().map(|(path, _)| path).collect()
    }

    /// Makes the server take `text` for the file, whatever is on disk. With `None` it reads the disk.
    pub(crate) fn show(&mut self, path: &Path, text: Option<&str>) {
        let (uri, old) = (self.uri(path), self.open.shift_remove(path));
        let (Some(text), Some(language)) = (text, self.definition.language_of(path)) else {
            let params = DidCloseTextDocumentParams { text_document: self.document(path) };
            old.inspect(|_| self.connection.notify::<DidCloseTextDocument>(params));
            return;
        };
        self.version += 1;
        let new = Document { version: self.version, text: text.to_owned() };
        match &old {
            Some(old) if old.text == text => {}
            Some(_) => {
                self.connection.notify::<DidChangeTextDocument>(DidChangeTextDocumentParams {
                    text_document: VersionedTextDocumentIdentifier::new(uri, new.version),
                    content_changes: vec![TextDocumentContentChangeEvent {
                        range: None,
                        range_length: None,
                        text: text.into(),
                    }],
                })
            }
            None => self.connection.notify::<DidOpenTextDocument>(DidOpenTextDocumentParams {
                text_document: TextDocumentItem::new(
                    uri,
                    language.into(),
                    new.version,
                    text.into(),
                ),
            }),
        }
        self.open.insert(path.into(), old.filter(|old| old.text == text).unwrap_or(new));
    }

    /// The files that it has been shown, the longest unused first.
    pub(crate) fn shown(&self) -> Vec<PathBuf> {
        self.open.keys().cloned().collect()
    }

    pub(crate) fn text(&self, path: &Path) -> Option<&str> {
        self.open.get(path).map(|document| document.text.as_str())
    }

    fn uri(&self, path: &Path) -> Url {
        Url::from_file_path(self.root.join(path)).expect("a worktree's path is absolute")
    }

    pub(super) fn document(&self, path: &Path) -> TextDocumentIdentifier {
        TextDocumentIdentifier::new(self.uri(path))
    }

    pub(super) fn at(&self, path: &Path, position: Position) -> TextDocumentPositionParams {
        TextDocumentPositionParams::new(self.document(path), position)
    }

    /// `None` if it is outside the worktree.
    pub(crate) fn path(&self, uri: &Url) -> Option<PathBuf> {
        Some(uri.to_file_path().ok()?.strip_prefix(&self.root).ok()?.into())
    }

    /// `text` with the worktree's paths made relative.
    pub(crate) fn relative(&self, text: &str) -> String {
        let root = format!("{}/", self.root.display());
        text.replace(&format!("file://{root}"), "").replace(&root, "")
    }
}
