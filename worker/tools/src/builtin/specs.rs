//! The descriptions and schemas of the tools, as sent to a model.
//!
//! Every request pays for this text, and it starts the cached prompt prefix. So it is short, and
//! the same for all sessions that have the same tools.

use orch_agents::message::ToolSpec;
use orch_agents::settings::EditFormat;
use orch_agents::tool::Tool;
use orch_base::text::clip;

use super::arguments::Kind::{Choice, Count, Flag, List, Name, Object, Text};
use super::arguments::{Parameter as P, schema};
use super::read::DEFAULT_LINES;

/// Keeps what MCP adds to a request under 1 KB, however many servers there are.
const SERVER_NAMES_CHARS: usize = 200;

const PATH_NAMES: &[&str] = &["file_path", "filePath", "filepath", "file", "filename"];
const PATH: P = P::required("path", Name, "Relative to the repository root").or(PATH_NAMES);
const START: P = P::optional("path", Name, "Default: the repository root").or(&[
    "dir",
    "directory",
    "dir_path",
    "file_path",
]);
const GLOB: P =
    P::optional("glob", Name, "Such as *.rs or src/**/*.{ts,tsx}; a leading ! excludes");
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
const READ_OUTPUT: &[P] = &[
    HANDLE,
    P::optional("offset", Count, "In bytes"),
    P::optional("limit", Count, "Bytes, or matches when searching"),
    P::optional("search", Name, "Gives the lines that match this regex").or(&["pattern"]),
    P::optional("wait", Count, "Seconds to wait for a running job to end"),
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
    P::optional("timeout", Count, "Seconds after which it is stopped"),
    P::optional("background", Flag, "Return at once with a job handle").or(&["run_in_background"]),
    P::optional("watch", Name, "Regex: a job's matching lines are reported as they come"),
];

/// All that the descriptions depend on.
pub(super) struct ToolOptions<'a> {
    pub(super) tools: &'a [Tool],
    pub(super) edit_format: EditFormat,
    pub(super) servers: &'a [&'a str],
}

/// `has_base` if the session is about a change.
pub(super) fn parameters(tool: Tool, edit_format: EditFormat, has_base: bool) -> &'static [P] {
    match tool {
        Tool::ReadFile if has_base => READ_CHANGED_FILE,
        Tool::ReadFile => READ_FILE,
        Tool::ListDir => LIST_DIR,
        Tool::Grep => GREP,
        Tool::ReadOutput => READ_OUTPUT,
        Tool::ShowDiff => SHOW_DIFF,
        Tool::EditFile if edit_format == EditFormat::Hashline => ANCHORED_EDIT_FILE,
        Tool::EditFile => EDIT_FILE,
        Tool::ApplyPatch => APPLY_PATCH,
        Tool::SearchTool => SEARCH_TOOL,
        Tool::UseTool => USE_TOOL,
        Tool::WriteFile => WRITE_FILE,
        Tool::DeleteFile | Tool::FileHistory => &[PATH],
        Tool::Bash => BASH,
        Tool::StopJob => &[HANDLE],
        _ => &[],
    }
}

/// Its description names only tools that are offered.
pub(super) fn spec(tool: Tool, offer: &ToolOptions) -> ToolSpec {
    let ToolOptions { tools: offered, edit_format, servers } = *offer;
    let has_anchors = edit_format == EditFormat::Hashline && offered.contains(&Tool::EditFile);
    let editor = if edit_format == EditFormat::Patch { Tool::ApplyPatch } else { Tool::EditFile };
    let prefer = |other: Tool, purpose: &str| {
        if offered.contains(&other) { format!(" Prefer {other} {purpose}.") } else { String::new() }
    };
    let description = match tool {
        Tool::ReadFile => format!(
            "Read a text file as {} ({DEFAULT_LINES} by default), or view a PNG, JPEG, GIF or \
             WebP image.",
            if has_anchors { "lines of anchor, tab and text" } else { "numbered lines" }
        ),
        Tool::ListDir => "List a folder. With `glob`, find the matching files at any depth below \
             it, skipping what git ignores."
            .to_owned(),
        Tool::Grep => format!(
            "Search a file or folder for lines that match a regex (Rust syntax; start with (?i) to \
             ignore case). Gives {}. Skips binary files and what git ignores.",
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
            "Run a bash command, with no terminal or input. The first starts in the repository \
             root; the directory, exported variables and functions carry over. A slow command \
             becomes a background job, and you are told when it ends. Long output is cut and kept \
             for {}.{}{}",
            Tool::ReadOutput,
            prefer(Tool::Grep, "to search"),
            prefer(editor, "to edit"),
        ),
        Tool::StopJob => "Stop a background job and all that it started.".to_owned(),
        Tool::SearchTool => format!(
            "Find tools of these MCP servers, with their schemas: {}.",
            clip(&servers.join(", "), SERVER_NAMES_CHARS)
        ),
        Tool::UseTool => format!("Call a tool that {} found.", Tool::SearchTool),
        _ => String::new(),
    };
    let parameters = schema(parameters(tool, edit_format, offered.contains(&Tool::ShowDiff)));
    ToolSpec { name: tool.name().to_owned(), description, parameters }
}
