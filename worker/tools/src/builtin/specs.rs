//! The descriptions and schemas of the tools, as sent to a model.
//!
//! Every request pays for this text, and it starts the cached prompt prefix. So it is short, and
//! the same for all sessions that have the same tools.

use std::sync::Arc;

use orch_agents::message::ToolSpec;
use orch_agents::network::Network;
use orch_agents::settings::EditFormat;
use orch_agents::tool::{Group, Tool};
use orch_base::text::clip;
use parking_lot::Mutex;
use serde_json::Value;

use super::arguments::Kind::{Choice, Count, Flag, List, Name, Object, Text};
use super::arguments::{Parameter as P, schema};
use super::language::ACTIONS;
use super::read::DEFAULT_LINES;

/// Keeps a description short, however many servers, hosts or extensions it could name.
const NAMES_CHARS: usize = 200;

const PATH_NAMES: &[&str] = &["file_path", "filePath", "filepath", "file", "filename"];
const PATH: P = P::required("path", Name, "From the repository root").or(PATH_NAMES);
const START: P = P::optional("path", Name, "Default: the root").or(&[
    "dir",
    "directory",
    "dir_path",
    "file_path",
]);
const GLOB: P = P::optional("glob", Name, "Like *.rs or src/**/*.{ts,tsx}; ! excludes");
const HANDLE: P = P::required("handle", Name, "").or(&["id", "job", "job_id"]);

const OFFSET: P = P::optional("offset", Count, "First line, from 1").or(&["start_line"]);
const LIMIT: P = P::optional("limit", Count, "Number of lines");

const READ_FILE: &[P] = &[PATH, OFFSET, LIMIT];
const READ_CHANGED_FILE: &[P] =
    &[PATH, OFFSET, LIMIT, P::optional("base", Flag, "Read it as it was before the change")];
const LIST_DIR: &[P] = &[START, GLOB.or(&["pattern"])];
const GREP: &[P] = &[
    P::required("pattern", Name, "").or(&["query", "regex"]),
    START,
    GLOB.or(&["include"]),
    P::optional("context", Count, "Lines around each match").or(&["-C", "context_lines"]),
];
/// The last is only for sessions that can have a terminal, as is that of [`BASH`].
const READ_OUTPUT: &[P] = &[
    HANDLE,
    P::optional("offset", Count, "In bytes"),
    P::optional("limit", Count, "Bytes, or matches"),
    P::optional("search", Name, "Regex for lines to find").or(&["pattern"]),
    P::optional("wait", Count, "Seconds to wait for a job's end"),
    P::optional("screen", Flag, ""),
];
const EDIT: &[P] = &[
    P::required("old", Text, "").or(&["old_string", "old_str", "old_text", "oldText"]),
    P::required("new", Text, "").or(&["new_string", "new_str", "new_text", "newText"]),
    P::optional("all", Flag, "Replace every match").or(&["replace_all"]),
];
const EDIT_FILE: &[P] = &[PATH, P::required("edits", List(EDIT), "")];
const ANCHORED_EDIT: &[P] = &[
    P::required("anchor", Name, "Such as 12:kqz:mtw").or(&["start", "start_anchor"]),
    P::optional("end", Name, "Anchor of the last line to replace").or(&["end_anchor"]),
    P::optional("insert", Choice(&["before", "after"]), "Keep the line, and add `new` beside it"),
    P::required("new", Text, "Whole lines, without anchors; empty to delete")
        .or(&["content", "text"]),
];
const ANCHORED_EDIT_FILE: &[P] = &[PATH, P::required("edits", List(ANCHORED_EDIT), "")];
const APPLY_PATCH: &[P] = &[P::required("input", Name, "The whole patch").or(&["patch", "diff"])];
const SHOW_DIFF: &[P] =
    &[P::optional("path", Name, "A file or folder. Default: all").or(PATH_NAMES)];
const SEARCH_TOOL: &[P] = &[P::required("query", Name, "Keywords, or a tool's name")];
const USE_TOOL: &[P] = &[
    P::required("name", Name, "Such as mcp__server__tool"),
    P::optional("arguments", Object, "As its schema says"),
];
const WRITE_FILE: &[P] =
    &[PATH, P::required("content", Text, "").or(&["contents", "text", "file_text"])];
const BASH: &[P] = &[
    P::required("command", Name, "").or(&["cmd"]),
    P::optional("timeout", Count, "Seconds until it is killed"),
    P::optional("background", Flag, "Run it as a job").or(&["run_in_background"]),
    P::optional("watch", Name, "Regex for a job's lines to report at once"),
    P::optional("tty", Flag, "As a job on a terminal").or(&["pty"]),
];
const SEND_INPUT: &[P] = &[HANDLE, P::required("text", Name, "").or(&["input", "chars", "keys"])];
const WEB_FETCH: &[P] = &[P::required("url", Name, "")];
const WEB_SEARCH: &[P] = &[P::required("query", Name, "").or(&["q"])];
const LSP: &[P] = &[
    P::required("action", Choice(&ACTIONS), "").or(&["operation"]),
    PATH,
    P::optional("line", Count, "A line that has the symbol, from 1"),
    P::optional("symbol", Name, "Its name, as in that line").or(&["name", "query"]),
    P::optional("occurrence", Count, "If the line has it more than once"),
    P::optional("new_name", Name, "For rename").or(&["newName"]),
];

/// What some tools have further parameters for.
#[derive(Clone, Copy)]
pub(super) struct Extras {
    /// The session is about a change.
    pub(super) has_base: bool,
    pub(super) has_terminal: bool,
}

impl Extras {
    pub(super) const ALL: Self = Self { has_base: true, has_terminal: true };

    pub(super) fn given(has: impl Fn(Tool) -> bool) -> Self {
        Self { has_base: has(Tool::ShowDiff), has_terminal: has(Tool::SendInput) }
    }
}

/// All that the descriptions depend on.
pub(super) struct ToolOptions<'a> {
    pub(super) tools: &'a [Tool],
    pub(super) edit_format: EditFormat,
    pub(super) servers: &'a [&'a str],
    pub(super) network: &'a Network,
    /// Those that language servers serve.
    pub(super) extensions: &'a str,
}

pub(super) fn parameters(tool: Tool, edit_format: EditFormat, extras: Extras) -> &'static [P] {
    let for_terminal = |all: &'static [P]| &all[..all.len() - usize::from(!extras.has_terminal)];
    match tool {
        Tool::ReadFile if extras.has_base => READ_CHANGED_FILE,
        Tool::ReadFile => READ_FILE,
        Tool::ListDir => LIST_DIR,
        Tool::Grep => GREP,
        Tool::ReadOutput => for_terminal(READ_OUTPUT),
        Tool::ShowDiff => SHOW_DIFF,
        Tool::EditFile if edit_format == EditFormat::Hashline => ANCHORED_EDIT_FILE,
        Tool::EditFile => EDIT_FILE,
        Tool::ApplyPatch => APPLY_PATCH,
        Tool::SearchTool => SEARCH_TOOL,
        Tool::UseTool => USE_TOOL,
        Tool::WriteFile => WRITE_FILE,
        Tool::DeleteFile | Tool::FileHistory => &[PATH],
        Tool::Bash => for_terminal(BASH),
        Tool::SendInput => SEND_INPUT,
        Tool::Lsp => LSP,
        Tool::WebFetch => WEB_FETCH,
        Tool::WebSearch => WEB_SEARCH,
        Tool::StopJob => &[HANDLE],
        _ => &[],
    }
}

/// Its description names only tools that are offered.
pub(super) fn spec(tool: Tool, offer: &ToolOptions) -> ToolSpec {
    let ToolOptions { tools: offered, edit_format, servers, network, extensions } = *offer;
    let has_anchors = edit_format == EditFormat::Hashline && offered.contains(&Tool::EditFile);
    let editor = if edit_format == EditFormat::Patch { Tool::ApplyPatch } else { Tool::EditFile };
    let prefer = |other: Tool, purpose: &str| {
        if offered.contains(&other) { format!(" Prefer {other} {purpose}.") } else { String::new() }
    };
    let description = match tool {
        Tool::ReadFile => format!(
            "Read a text file as {} ({DEFAULT_LINES} by default), or view an image.",
            if has_anchors { "lines of anchor, tab and text" } else { "numbered lines" }
        ),
        Tool::ListDir => "List a folder, or with `glob` the matching files at any depth that git \
             does not ignore."
            .to_owned(),
        Tool::Grep => format!(
            "Find lines that match a Rust regex; (?i) ignores case. Gives {}. Skips binary and \
             git-ignored files.",
            if has_anchors { "path:anchor, a tab and the text" } else { "path:line:text" }
        ),
        Tool::ShowDiff => "Show the change under review as a unified diff with line numbers. Name a \
             path where you can."
            .to_owned(),
        Tool::FileHistory => "List the latest commits to a file before this change: date, author \
             and message."
            .to_owned(),
        Tool::ReadOutput => "Read or search a long or running output by its handle.".to_owned(),
        Tool::EditFile if has_anchors => "Replace, delete or insert whole lines, named by the \
             anchors that reads show. `new` replaces the line at `anchor`, or all from there to \
             `end`. All anchors of a call refer to the file before it, and its edits apply all or \
             none. An edit changes the anchors near and below it, so put a file's edits in one call."
            .to_owned(),
        Tool::ApplyPatch => "Add, update, move and delete files, all or none, with a patch:\n\
             *** Begin Patch\n\
             *** Update File: src/old.py\n\
             *** Move to: src/new.py\n\
             @@ def enclosing():\n \
             context\n\
             -removed\n\
             +added\n\
             *** Add File: notes.txt\n\
             +each line\n\
             *** Delete File: unused.txt\n\
             *** End Patch\n\
             `Move to` and the text after `@@` are optional. Start each hunk with `@@`, and give \
             about 3 lines of context on each side, enough to match one place."
            .to_owned(),
        Tool::EditFile => "Replace text in a file. Each `old` must match exactly once, with its \
             indentation and without line numbers; keep it short. Edits apply in order, all or \
             none."
            .to_owned(),
        Tool::WriteFile => format!(
            "Create a file and its folders, or replace its whole content.{}",
            prefer(editor, "to change part of one")
        ),
        Tool::DeleteFile => "Delete one file.".to_owned(),
        Tool::Bash => format!(
            "Run a bash command, with no input. The first starts in the repository root; cd, \
             exports and functions carry over. A slow one becomes a job, and you are told when it \
             ends.{}{}",
            prefer(Tool::Grep, "to search"),
            prefer(editor, "to edit"),
        ),
        Tool::StopJob => "Stop a job and its children.".to_owned(),
        Tool::SendInput => "Type into a tty job.".to_owned(),
        Tool::Lsp => format!(
            "Ask the language server for {} files. `symbols` outlines `path`, or with `symbol` \
             searches the project. The other actions need `line` and `symbol`.{}",
            clip(extensions, NAMES_CHARS),
            if offered.iter().any(|tool| tool.group() == Group::Edit) {
                " `rename` edits every file that uses it."
            } else {
                " This task cannot `rename`."
            }
        ),
        Tool::WebFetch => format!("Read a web page as Markdown{}.", match network {
            Network::Hosts(hosts) => {
                let hosts: Vec<_> = hosts.iter().map(ToString::to_string).collect();
                format!(", from: {}", clip(&hosts.join(", "), NAMES_CHARS))
            }
            Network::Open | Network::Closed => String::new(),
        }),
        Tool::WebSearch => "Search the web. Gives titles, URLs and excerpts.".to_owned(),
        Tool::SearchTool => format!(
            "Find tools of these MCP servers, with their schemas: {}.",
            clip(&servers.join(", "), NAMES_CHARS)
        ),
        Tool::UseTool => format!("Call a tool that {} found.", Tool::SearchTool),
        _ => String::new(),
    };
    let parameters =
        shared_schema(parameters(tool, edit_format, Extras::given(|it| offered.contains(&it))));
    ToolSpec { name: tool.name().to_owned(), description, parameters }
}

/// Builds each schema once for the whole process.
fn shared_schema(parameters: &'static [P]) -> Arc<Value> {
    static BUILT: Mutex<Vec<(&[P], Arc<Value>)>> = Mutex::new(Vec::new());
    let mut built = BUILT.lock();
    if let Some((_, known)) = built.iter().find(|(it, _)| std::ptr::eq(*it, parameters)) {
        return Arc::clone(known);
    }
    Arc::clone(&built.push_mut((parameters, schema(parameters).into())).1)
}
