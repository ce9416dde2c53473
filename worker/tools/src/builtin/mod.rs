//! The read, edit, shell, language, web and MCP tools of one session.
//!
//! A call is checked when it is dispatched, whatever was offered: the tier, the agent's list of
//! tools, its arguments, then the permission rules. Every result goes through [`Outputs`]. Results
//! of file tools depend only on the files and arguments, never on the worktree's path.

mod anchor;
mod arguments;
mod change;
mod document;
mod edit;
mod error;
mod files;
mod grep;
mod hashline;
mod history;
mod image;
pub(crate) mod intent;
mod language;
mod list;
mod mcp_tools;
mod missing;
mod nearest;
mod patch;
mod read;
mod root;
mod specs;
mod splice;
#[cfg(test)]
mod tests;
mod text;
mod transaction;
mod walk;

use std::path::PathBuf;
use std::sync::Arc;

use futures_util::FutureExt;
use orch_agents::failure::{Failure, FailureKind};
use orch_agents::message::{Image, ToolCall, ToolResult, ToolSpec};
use orch_agents::network::Network;
use orch_agents::permission::Permissions;
use orch_agents::settings::EditFormat;
use orch_agents::tool::{Group, Tier, Tool};
use orch_base::secrets::{MASK, Masker};
use orch_base::text::clip;
use orch_git::Listing;
use orch_git::pool::Touched;
use orch_process::machine::check_space;
use orch_process::output::{COMMAND_LIMIT, Outputs, SMALLEST_LIMIT, TEXT_LIMIT};
use orch_process::shell::{Bash, Shell, StopJob};
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio_util::sync::CancellationToken;

use self::anchor::Gutter;
use self::error::{ToolError, shown};
use self::files::{Bounds, Files};
pub use self::history::History;
use self::history::Subject;
use self::language::{Action, Languages, Query};
use self::mcp_tools::McpTools;
use self::read::ReadFile;
use self::root::Root;
use self::specs::{Extras, ToolOptions};
use crate::permissions::Policy;
use crate::web::Web;
use crate::{lsp, mcp};

pub struct Setup<'a> {
    pub root: PathBuf,
    /// Where commands see the root, and so what the paths in their output start with.
    pub alias: Option<PathBuf>,
    /// The files of the starting commit.
    pub tracked: Option<Arc<Listing>>,
    pub tier: Tier,
    /// The agent's `tools`.
    pub only: Option<Vec<Tool>>,
    pub permissions: &'a Permissions,
    /// The task's `paths`. With none, any file may be changed.
    pub paths: Vec<String>,
    pub outputs: Outputs,
    pub masker: Masker,
    /// Without one, the shell tools are not offered.
    pub shell: Option<Shell>,
}

pub struct Called {
    pub result: ToolResult,
    pub verdict: Verdict,
    pub touched: Touched,
    /// The repository paths that the call named and reached.
    pub visited: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// It ran, and may have succeeded or failed.
    Ran,
    /// Broken JSON, an unknown or ungranted tool, or wrong arguments.
    Malformed,
    /// A permission rule refused it, or its path leaves the worktree.
    Denied,
    /// No model can fix this, such as a full disk. The result's text is for the user.
    MachineFault,
}

pub struct Toolbox {
    /// What the tier and the agent's list allow. A tool may still be unavailable or denied.
    granted: Vec<Tool>,
    edit_format: EditFormat,
    history: Option<History>,
    mcp: mcp::Access,
    languages: Option<Languages>,
    web: Web,
    files: Arc<Files>,
    outputs: Outputs,
    shell: Option<Shell>,
}

/// What a tool gives back, before it is masked and truncated.
#[derive(Default)]
struct Answer {
    text: String,
    images: Vec<Image>,
    paths: Vec<PathBuf>,
    /// Whether the files at `paths` were changed.
    changed: bool,
    is_error: bool,
    is_machine_fault: bool,
}

impl Answer {
    fn plain(text: String) -> Self {
        Self { text, ..Self::default() }
    }

    fn about(path: PathBuf, text: String) -> Self {
        Self { paths: vec![path], ..Self::plain(text) }
    }

    fn relay(result: Result<String, String>) -> Result<Self, ToolError> {
        result.map(Self::plain).map_err(ToolError::Failed)
    }
}

impl Toolbox {
    /// Does no I/O.
    pub fn new(setup: Setup) -> Result<Self, Failure> {
        let Setup { root, alias, tracked, tier, only, permissions, paths, outputs, masker, shell } =
            setup;
        let policy = Policy::new(permissions).map_err(|error| {
            Failure::new(FailureKind::Workspace, format!("a permission rule is invalid: {error}"))
        })?;
        let is_listed = |tool| only.as_ref().is_none_or(|only| only.contains(&tool));
        let is_granted = |tool: &Tool| match tool {
            _ if !tier.allows(tool.group()) => false,
            _ if matches!(tool.group(), Group::Session | Group::Lead) => false,
            // It replaces `edit_file` when the edit format is `patch`.
            Tool::ApplyPatch => is_listed(Tool::ApplyPatch) || is_listed(Tool::EditFile),
            // One is of no use without the other.
            Tool::SearchTool => is_listed(Tool::UseTool),
            // A diff that is too large for the prompt points to it.
            Tool::ShowDiff => is_listed(Tool::ShowDiff) || is_listed(Tool::ReadFile),
            // Any result may be cut and point to it.
            Tool::ReadOutput => true,
            // Any command may become a job.
            Tool::Bash | Tool::StopJob => shell.is_some() && is_listed(Tool::Bash),
            Tool::SendInput => shell.is_some() && is_listed(Tool::Bash) && is_listed(*tool),
            _ => is_listed(*tool),
        };
        let granted = Tool::EVERY.into_iter().filter(is_granted).collect();
        let heeds_ignores = tier.allows(Group::Shell);
        let files = Arc::new(Files {
            root: Root::new(root, alias),
            tracked,
            policy,
            paths,
            masker,
            heeds_ignores,
        });
        let (edit_format, history, mcp, languages, web) = Default::default();
        Ok(Self { granted, edit_format, history, mcp, languages, web, files, outputs, shell })
    }

    /// Decides between `edit_file` by text, `edit_file` by anchors, and `apply_patch`.
    pub fn with_edit_format(self, edit_format: EditFormat) -> Self {
        Self { edit_format, ..self }
    }

    /// With one, `show_diff` and `file_history` are offered.
    pub fn with_history(self, history: Option<History>) -> Self {
        Self { history, ..self }
    }

    /// With a server that the rules permit, `search_tool` and `use_tool` are offered.
    pub fn with_mcp(self, mcp: mcp::Access) -> Self {
        Self { mcp, ..self }
    }

    /// With a server, `lsp` is offered, and edits are answered with the errors that they cause.
    pub fn with_languages(mut self, access: lsp::Access) -> Self {
        let has_servers = !access.definitions.is_empty();
        self.languages = has_servers.then(|| Languages::new(access, &self.files));
        if !self.offers(Tool::Lsp) {
            self.languages = None;
        }
        self
    }

    /// With a host, `web_fetch` is offered, and with a search endpoint, `web_search`.
    pub fn with_web(self, web: Web) -> Self {
        Self { web, ..self }
    }

    /// The tools to offer the model, always in the same order.
    pub fn specs(&self) -> Vec<ToolSpec> {
        let tools = self.offered();
        let servers: Vec<_> = self.mcp_tools().servers().map(|server| server.name()).collect();
        let offer = ToolOptions {
            tools: &tools,
            edit_format: self.edit_format,
            servers: &servers,
            network: self.web.network(),
            extensions: &self.languages.as_ref().map(Languages::extensions).unwrap_or_default(),
        };
        tools.iter().map(|tool| specs::spec(*tool, &offer)).collect()
    }

    pub fn history(&self) -> Option<&History> {
        self.history.as_ref()
    }

    pub fn shell(&self) -> Option<&Shell> {
        self.shell.as_ref()
    }

    /// New errors that were found after their edit had been answered. Each is returned once.
    pub fn take_new_errors(&self) -> Vec<String> {
        self.languages.as_ref().map(Languages::take_notices).unwrap_or_default()
    }

    /// Stops the jobs and gives up the language servers. Returns warnings for the user, unmasked.
    pub async fn close(&self) -> Vec<String> {
        if let Some(shell) = &self.shell {
            shell.close().await;
        }
        match &self.languages {
            Some(languages) => languages.close().await,
            None => Vec::new(),
        }
    }

    /// Reads may run in parallel; other calls must not. Cancel through the token, not by dropping
    /// the future, or what the call touched is lost.
    pub async fn call(
        &self,
        call: &ToolCall,
        limit_chars: usize,
        cancel: &CancellationToken,
    ) -> Called {
        let tool = Tool::named(call.name.trim()).filter(|tool| self.has(*tool));
        let is_command = matches!(tool, Some(Tool::Bash | Tool::StopJob | Tool::SendInput));
        let most = if is_command { COMMAND_LIMIT } else { TEXT_LIMIT };
        let chars = limit_chars.clamp(SMALLEST_LIMIT, most);
        let outcome = match tool {
            Some(tool) => {
                self.dispatch(tool, &call.arguments, Bounds { chars, cancel: cancel.clone() }).await
            }
            None => Err(self.not_on_offer(&call.name)),
        };

        let mut verdict = match outcome {
            Ok(Answer { is_machine_fault: true, .. }) | Err(ToolError::Machine(_)) => {
                Verdict::MachineFault
            }
            Ok(_) | Err(ToolError::Failed(_)) => Verdict::Ran,
            Err(ToolError::Malformed(_)) => Verdict::Malformed,
            Err(ToolError::Denied(_)) => Verdict::Denied,
        };
        let Answer { mut text, images, paths, changed, is_error, .. } = outcome
            .unwrap_or_else(|error| Answer { is_error: true, ..Answer::plain(error.to_string()) });
        let touched = match changed {
            _ if is_command && verdict == Verdict::Ran => Touched::Unknown,
            true => Touched::Paths(paths.iter().cloned().collect()),
            false => Touched::Nothing,
        };
        if is_command && let Err(full) = check_space(self.files.root.path(), &text) {
            (text, verdict) = (full.message, Verdict::MachineFault);
        }
        let visited = paths.iter().filter_map(|path| path.to_str()).filter(|path| !path.is_empty());
        let (text, is_error) = match self.outputs.show(text, chars).await {
            Ok(text) => (text, is_error),
            Err(error) => {
                verdict = Verdict::MachineFault;
                (error.to_string(), true)
            }
        };
        Called {
            result: ToolResult { call_id: call.id.clone(), text, is_error, images },
            verdict,
            touched,
            visited: visited.map(str::to_owned).collect(),
        }
    }

    async fn dispatch(&self, tool: Tool, text: &str, bounds: Bounds) -> Result<Answer, ToolError> {
        self.files.policy.check_group(tool.group())?;
        let extras = Extras::given(|tool| self.has(tool));
        let parameters = specs::parameters(tool, self.edit_format, extras);
        let arguments = arguments::read(text, parameters).map_err(|problem| {
            let expected = arguments::signature(parameters);
            ToolError::Malformed(format!("Bad arguments: {problem}. {tool} takes {expected}."))
        })?;
        bounds.check()?;
        let passes_text_on = matches!(tool, Tool::Bash | Tool::SendInput | Tool::UseTool);
        if passes_text_on && Masker::holds_mask(&arguments.to_string()) {
            return Err(ToolError::Failed(format!(
                "The call was not made: `{MASK}` stands for a secret, and could be written over \
                 it. Leave it out, or name the variable that holds the secret."
            )));
        }
        match &self.languages {
            Some(languages) if tool.group() == Group::Edit => {
                let before = languages.before_edit(intent::edited_files(tool, &arguments)).await?;
                let cancel = bounds.cancel.clone();
                let mut answer = self.run(tool, arguments, bounds).boxed().await?;
                Box::pin(languages.check(before, &mut answer, &cancel)).await;
                Ok(answer)
            }
            _ => self.run(tool, arguments, bounds).boxed().await,
        }
    }

    async fn run(&self, tool: Tool, arguments: Value, bounds: Bounds) -> Result<Answer, ToolError> {
        let has_anchors = self.edit_format == EditFormat::Hashline && self.offers(Tool::EditFile);
        let gutter = if has_anchors { Gutter::Anchors } else { Gutter::Numbers };
        match (tool, &self.shell) {
            (Tool::ReadFile, _) if arguments["base"] == true => {
                bounds.unless_cancelled(self.read_at_base(typed(arguments)?, &bounds)).await
            }
            (Tool::ReadFile, _) => {
                let read =
                    move |files: &_, args, bounds: &_| read::read_file(files, args, bounds, gutter);
                self.on_files(read, arguments, bounds).await
            }
            (Tool::ListDir, _) => self.on_files(list::list_dir, arguments, bounds).await,
            (Tool::Grep, _) => {
                let grep =
                    move |files: &_, args, bounds: &_| grep::grep(files, args, bounds, gutter);
                self.on_files(grep, arguments, bounds).await
            }
            (Tool::ShowDiff | Tool::FileHistory, _) => {
                bounds.unless_cancelled(self.look_back(tool, typed(arguments)?)).await
            }
            (Tool::SearchTool, _) => {
                bounds
                    .unless_cancelled(self.mcp_tools().search(typed(arguments)?, bounds.room()))
                    .await
            }
            (Tool::UseTool, _) => {
                bounds.unless_cancelled(self.mcp_tools().call(typed(arguments)?)).await
            }
            (Tool::EditFile, _) if has_anchors => {
                self.on_files(hashline::edit_file, arguments, bounds).await
            }
            (Tool::EditFile, _) => self.on_files(edit::edit_file, arguments, bounds).await,
            (Tool::ApplyPatch, _) => self.on_files(patch::apply_patch, arguments, bounds).await,
            (Tool::WriteFile, _) => self.on_files(edit::write_file, arguments, bounds).await,
            (Tool::DeleteFile, _) => self.on_files(edit::delete_file, arguments, bounds).await,
            (Tool::ReadOutput, Some(shell)) if arguments["screen"] == true => {
                let screen = shell.read_screen(typed(arguments)?);
                bounds.unless_cancelled(async { Answer::relay(screen.await) }).await
            }
            (Tool::ReadOutput, _) => {
                let read = self.outputs.read(typed(arguments)?, bounds.chars);
                let read = bounds.cancel.run_until_cancelled(read).await;
                Answer::relay(read.ok_or_else(ToolError::cancelled)?)
            }
            (Tool::Bash, Some(shell)) => {
                let bash: Bash = typed(arguments)?;
                if !self.files.policy.is_empty() {
                    let command = bash.command.clone();
                    self.files.blocking(move |files| files.check_command(&command)).await?;
                }
                Answer::relay(shell.bash(bash, bounds.chars, &bounds.cancel).await)
            }
            (Tool::StopJob, Some(shell)) => {
                let StopJob { handle } = typed(arguments)?;
                Answer::relay(shell.stop_job(&handle, bounds.chars).await)
            }
            (Tool::SendInput, Some(shell)) => Answer::relay(
                shell.send_input(typed(arguments)?, bounds.chars, &bounds.cancel).await,
            ),
            (Tool::Lsp, _) => Box::pin(self.ask_language_server(typed(arguments)?, &bounds)).await,
            (Tool::WebFetch | Tool::WebSearch, _) => {
                bounds.unless_cancelled(self.browse(tool, &arguments, bounds.chars)).await
            }
            _ => Err(self.not_on_offer(tool.name())),
        }
    }

    async fn ask_language_server(
        &self,
        query: Query,
        bounds: &Bounds,
    ) -> Result<Answer, ToolError> {
        let languages =
            self.languages.as_ref().ok_or_else(|| self.not_on_offer(Tool::Lsp.name()))?;
        let may_edit = self.offered().iter().any(|tool| tool.group() == Group::Edit);
        if query.action == Action::Rename && !may_edit {
            return Err(ToolError::Denied("Denied: this task may not edit files.".to_owned()));
        }
        languages.query(query, bounds).await
    }

    async fn browse(
        &self,
        tool: Tool,
        arguments: &Value,
        chars: usize,
    ) -> Result<Answer, ToolError> {
        let argument = |name: &str| arguments[name].as_str().unwrap_or_default();
        let text = match tool {
            Tool::WebFetch => self.web.fetch(argument("url"), &self.files.policy).await?,
            _ => self.web.search(argument("query")).await?,
        };
        let page = self.outputs.show_untrusted(&text, chars).await;
        page.map(Answer::plain).map_err(|error| ToolError::Machine(error.to_string()))
    }

    async fn look_back(&self, tool: Tool, subject: Subject) -> Result<Answer, ToolError> {
        let history = self.history.as_ref().ok_or_else(|| self.not_on_offer(tool.name()))?;
        let path = self.files.blocking(|files| subject.locate(files)).await?;
        match tool {
            Tool::ShowDiff => history.show_diff(&self.files, path).await,
            _ => history.file_history(&self.files, path).await,
        }
    }

    async fn read_at_base(&self, args: ReadFile, bounds: &Bounds) -> Result<Answer, ToolError> {
        let history = self.history().ok_or_else(|| self.not_on_offer(Tool::ShowDiff.name()))?;
        let subject = Subject { path: args.path.clone() };
        let path = self.files.blocking(|files| subject.locate(files)).await?;
        self.files.policy.read.check(&path)?;
        let text = history.text_at_base(&self.files, &path).await?;
        read::read_text(path, &text, &args, bounds)
    }

    fn mcp_tools(&self) -> McpTools<'_> {
        McpTools { access: &self.mcp, policy: &self.files.policy }
    }

    async fn on_files<A: DeserializeOwned + Send + 'static>(
        &self,
        tool: impl FnOnce(&Files, A, &Bounds) -> Result<Answer, ToolError> + Send + 'static,
        arguments: Value,
        bounds: Bounds,
    ) -> Result<Answer, ToolError> {
        let arguments = typed(arguments)?;
        self.files
            .blocking(move |files| {
                let mut answer = tool(files, arguments, &bounds)?;
                for path in
                    answer.paths.iter().filter(|path| answer.changed && files.is_ignored(path))
                {
                    answer.text += &format!(
                        "\n[Git ignores `{}`, so it will not be in your result. To keep it, choose \
                     another path or change `.gitignore`.]",
                        shown(path)
                    );
                }
                Ok(answer)
            })
            .await
    }

    /// Whether it is granted and available in this session. Permission rules are checked later.
    fn has(&self, tool: Tool) -> bool {
        let is_patching = self.edit_format == EditFormat::Patch;
        let has_means = match tool {
            Tool::ShowDiff | Tool::FileHistory => self.history.is_some(),
            Tool::EditFile => !is_patching,
            Tool::ApplyPatch => is_patching,
            Tool::SearchTool | Tool::UseTool => self.mcp_tools().servers().next().is_some(),
            Tool::Lsp => self.languages.is_some(),
            Tool::WebFetch => *self.web.network() != Network::Closed,
            Tool::WebSearch => self.web.can_search(),
            _ => true,
        };
        has_means && self.granted.contains(&tool)
    }

    fn offers(&self, tool: Tool) -> bool {
        self.has(tool) && self.files.policy.check_group(tool.group()).is_ok()
    }

    fn offered(&self) -> Vec<Tool> {
        self.granted.iter().copied().filter(|tool| self.offers(*tool)).collect()
    }

    fn not_on_offer(&self, name: &str) -> ToolError {
        let names: Vec<_> =
            self.offered().into_iter().chain([Tool::SubmitResult]).map(Tool::name).collect();
        let (name, names) = (clip(name, 80), names.join(", "));
        ToolError::Malformed(format!("This task has no tool `{name}`. Its tools include: {names}."))
    }
}

fn typed<A: DeserializeOwned>(arguments: Value) -> Result<A, ToolError> {
    serde_json::from_value(arguments)
        .map_err(|error| ToolError::Malformed(format!("Bad arguments: {error}.")))
}
