//! Language servers as a workflow defines them, and the presets.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::path::Path;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

/// The names that [`LanguageServer::preset`] knows.
pub const PRESETS: &[&str] = &["rust-analyzer", "typescript", "pyright", "gopls"];

const WAIT: Duration = Duration::from_secs(10);
const TIMEOUT: Duration = Duration::from_secs(60);
/// The default `concurrency`, so that no task of such a run goes without.
const MAX_RUNNING: NonZeroUsize = NonZeroUsize::new(8).expect("it is not zero");

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LanguageServer {
    pub name: String,
    pub command: String,
    pub args: Vec<String>,
    pub env: BTreeMap<String, String>,
    /// The protocol's id of the language, by file extension without its dot.
    pub languages: BTreeMap<String, String>,
    pub initialization_options: Value,
    /// What the server gets when it asks for its configuration.
    pub settings: Value,
    /// How long an edit's result waits for the errors that it caused.
    pub wait: Duration,
    /// How long a call of the `lsp` tool may take.
    pub timeout: Duration,
    /// On one worker.
    pub max_running: NonZeroUsize,
}

impl LanguageServer {
    /// One that runs the program `name` and serves no file yet.
    pub fn named(name: &str) -> Self {
        Self {
            name: name.to_owned(),
            command: name.to_owned(),
            args: Vec::new(),
            env: BTreeMap::new(),
            languages: BTreeMap::new(),
            initialization_options: json!({}),
            settings: json!({}),
            wait: WAIT,
            timeout: TIMEOUT,
            max_running: MAX_RUNNING,
        }
    }

    pub fn preset(name: &str) -> Option<Self> {
        let (command, extensions, initialization_options) = match name {
            // `cargo check` reads the disk, so it cannot say what a file was like before an edit.
            "rust-analyzer" => (
                "rust-analyzer",
                "rs",
                json!({
                    "checkOnSave": false,
                    "diagnostics": {"experimental": {"enable": true}},
                    "workspace": {"symbol": {"search": {"kind": "all_symbols"}}},
                }),
            ),
            // While the project loads, the syntax server would answer for one file alone.
            "typescript" => (
                "typescript-language-server --stdio",
                "ts tsx mts cts js jsx mjs cjs",
                json!({
                    "disableAutomaticTypingAcquisition": true,
                    "tsserver": {"useSyntaxServer": "never"},
                }),
            ),
            "pyright" => ("pyright-langserver --stdio", "py pyi", json!({})),
            "gopls" => ("gopls", "go", json!({"pullDiagnostics": true})),
            _ => return None,
        };
        let mut words = command.split(' ').map(str::to_owned);
        let language = |extension: &str| (extension.to_owned(), language_id(extension).to_owned());
        Some(Self {
            command: words.next()?,
            args: words.collect(),
            languages: extensions.split(' ').map(language).collect(),
            initialization_options,
            ..Self::named(name)
        })
    }

    /// `None` if it does not serve this file.
    pub fn language_of(&self, path: &Path) -> Option<&str> {
        self.languages.get(path.extension()?.to_str()?).map(String::as_str)
    }
}

/// The id that the protocol's specification gives to the language. For many it is the extension.
pub fn language_id(extension: &str) -> &str {
    match extension {
        "rs" => "rust",
        "py" | "pyi" => "python",
        "ts" | "mts" | "cts" => "typescript",
        "tsx" => "typescriptreact",
        "js" | "mjs" | "cjs" => "javascript",
        "jsx" => "javascriptreact",
        "h" => "c",
        "cc" | "cxx" | "hh" | "hpp" => "cpp",
        "cs" => "csharp",
        "rb" => "ruby",
        "sh" | "bash" => "shellscript",
        other => other,
    }
}
