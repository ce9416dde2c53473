//! Translates orch's tool calls into Claude Code's form, and a hook's rewritten input back.

use std::path::Path;

use orch_agents::hook::HookEvent;
use orch_agents::message::ToolCall;
use orch_agents::tool::Tool;
use serde_json::{Map, Value, json};

use crate::builtin::intent::{self, FileChange};

type Fields = Map<String, Value>;

/// For each argument, Claude Code's name and orch's.
type Names = &'static [(&'static str, &'static str)];

const FILE: (&str, &str) = ("file_path", "path");
const READ: Names = &[FILE, ("offset", "offset"), ("limit", "limit")];
const GLOB: Names = &[("path", "path"), ("pattern", "glob")];
const GREP: Names = &[("pattern", "pattern"), ("path", "path"), ("glob", "glob")];
const WRITE: Names = &[FILE, ("content", "content")];
const EDIT: Names = &[("old_string", "old"), ("new_string", "new"), ("replace_all", "all")];
const BASH: Names =
    &[("command", "command"), ("timeout", "timeout"), ("run_in_background", "background")];
const AGENT: Names = &[("subagent_type", "agent"), ("prompt", "prompt")];

/// A call, or one file of it, as a hook sees it.
#[derive(Clone)]
pub(super) struct View {
    pub name: String,
    pub input: Fields,
    pub tool: Tool,
    pub own_input: Fields,
    way_back: ReverseMapping,
}

#[derive(Clone, Copy)]
enum ReverseMapping {
    /// The input is orch's own.
    Same,
    Renamed(Names),
    /// The input is that of the only item of `edits`.
    OneEdit,
    /// The input is the `arguments` of an MCP tool.
    Arguments,
    None,
}

/// One for each file and each of its names; none for a call that its tool cannot read, since that
/// does nothing. Blocks.
pub(super) fn views(call: &ToolCall, event: HookEvent, worktree: &Path) -> Vec<View> {
    let Some(tool) = Tool::named(call.name.trim()) else { return Vec::new() };
    let Some(own_input) = intent::arguments(tool, &call.arguments) else { return Vec::new() };
    let (name, input) = (tool.name().to_owned(), own_input.clone());
    let own = View { name, input, tool, own_input, way_back: ReverseMapping::Same };
    own.translated(event).into_iter().flat_map(|view| view.at_its_places(worktree)).collect()
}

impl View {
    /// What a matcher may call it. `Task` is Claude Code's earlier name for `Agent`.
    pub(super) fn names(&self) -> Vec<&str> {
        let earlier = (self.tool == Tool::SpawnAgent).then_some("Task");
        [self.name.as_str(), self.tool.name()].into_iter().chain(earlier).collect()
    }

    fn translated(&self, event: HookEvent) -> Vec<Self> {
        let own = &self.own_input;
        let renamed =
            |name, names| self.with(name, rename(own, names), ReverseMapping::Renamed(names));
        vec![match self.tool {
            Tool::ReadFile => renamed("Read", READ),
            Tool::ListDir => renamed("Glob", GLOB),
            Tool::Grep => renamed("Grep", GREP),
            Tool::WriteFile => renamed("Write", WRITE),
            Tool::WebFetch => renamed("WebFetch", &[("url", "url")]),
            Tool::WebSearch => renamed("WebSearch", &[("query", "query")]),
            Tool::SpawnAgent => renamed("Agent", AGENT),
            Tool::Bash => {
                let mut view = renamed("Bash", BASH);
                convert_timeout(&mut view.input, |seconds| seconds.saturating_mul(1000));
                view
            }
            Tool::EditFile => self.edits(),
            Tool::DeleteFile => self.deletion(text(own, "path"), event),
            Tool::ApplyPatch => {
                let files = intent::patched_files(text(own, "input"));
                return files.into_iter().map(|change| self.patched(change, event)).collect();
            }
            Tool::UseTool => {
                let arguments = own.get("arguments").cloned().unwrap_or_default();
                self.with(text(own, "name"), arguments, ReverseMapping::Arguments)
            }
            _ => self.clone(),
        }]
    }

    fn with(&self, name: &str, input: impl Into<Value>, way_back: ReverseMapping) -> Self {
        let input = if let Value::Object(fields) = input.into() { fields } else { Fields::new() };
        Self { name: name.to_owned(), input, way_back, ..self.clone() }
    }

    /// Several edits become one whose strings hold them all, so that a script misses none.
    fn edits(&self) -> Self {
        let edits = self.own_input.get("edits").and_then(Value::as_array);
        let edits = edits.map_or(&[][..], Vec::as_slice);
        let joined = |key: &str| {
            edits.iter().filter_map(|edit| edit[key].as_str()).collect::<Vec<_>>().join("\n")
        };
        let input = json!({
            "file_path": text(&self.own_input, "path"),
            "old_string": joined("old"),
            "new_string": joined("new"),
            "replace_all": edits.iter().any(|edit| edit["all"] == true),
        });
        self.with(
            "Edit",
            input,
            if edits.len() == 1 { ReverseMapping::OneEdit } else { ReverseMapping::None },
        )
    }

    /// Claude Code has no such tool. What guards a file from writes should guard it from this,
    /// but afterwards there is no file for a formatter to work on.
    fn deletion(&self, path: &str, event: HookEvent) -> Self {
        let name = if event == HookEvent::PostToolUse { Tool::DeleteFile.name() } else { "Write" };
        self.with(name, json!({"file_path": path, "content": ""}), ReverseMapping::None)
    }

    fn patched(&self, change: FileChange, event: HookEvent) -> Self {
        let (name, input) = match change {
            FileChange::Delete { path } => return self.deletion(path, event),
            FileChange::Add { path, content } => {
                ("Write", json!({"file_path": path, "content": content}))
            }
            FileChange::Update { path, old, new } => {
                ("Edit", json!({"file_path": path, "old_string": old, "new_string": new}))
            }
        };
        self.with(name, input, ReverseMapping::None)
    }

    /// Claude Code's paths are absolute. One that passes a link is shown under each of its names.
    fn at_its_places(self, worktree: &Path) -> Vec<Self> {
        let key = ["file_path", "path"].into_iter().find(|key| self.input.contains_key(*key));
        let Some(key) = key.filter(|_| self.is_translated()) else { return vec![self] };
        let at = |place: &Path| {
            let mut view = self.clone();
            view.input.insert(key.to_owned(), place.to_string_lossy().into());
            view
        };
        intent::places(worktree, text(&self.input, key)).iter().map(|place| at(place)).collect()
    }

    fn is_translated(&self) -> bool {
        !matches!(self.way_back, ReverseMapping::Same | ReverseMapping::Arguments)
    }

    /// The call's own arguments with a hook's changes, or `None` if it changed nothing.
    pub(super) fn updated(&self, mut changes: Fields) -> Result<Option<Value>, &'static str> {
        const NO_WAY_BACK: &str = "orch has no counterpart for what it changes";
        let mut own = self.own_input.clone();
        if self.is_translated() {
            changes.retain(|key, value| key != "description" && self.input.get(key) != Some(value));
        }
        match self.way_back {
            ReverseMapping::Same => own = std::mem::take(&mut changes),
            ReverseMapping::Arguments => {
                own.insert("arguments".to_owned(), std::mem::take(&mut changes).into());
            }
            _ if changes.is_empty() => return Ok(None),
            ReverseMapping::None => {}
            ReverseMapping::Renamed(names) => {
                convert_timeout(&mut changes, |milliseconds| milliseconds.div_ceil(1000));
                take_changes(&mut changes, names, &mut own);
            }
            ReverseMapping::OneEdit => {
                take_changes(&mut changes, &[FILE], &mut own);
                let edit = own.get_mut("edits").and_then(|edits| edits.get_mut(0)?.as_object_mut());
                take_changes(&mut changes, EDIT, edit.ok_or(NO_WAY_BACK)?);
            }
        }
        if changes.is_empty() { Ok(Some(own.into())) } else { Err(NO_WAY_BACK) }
    }
}

fn text<'a>(fields: &'a Fields, key: &str) -> &'a str {
    fields.get(key).and_then(Value::as_str).unwrap_or_default()
}

fn rename(own: &Fields, names: Names) -> Fields {
    let field = |&(theirs, ours): &(&str, &str)| Some((theirs.to_owned(), own.get(ours)?.clone()));
    names.iter().filter_map(field).collect()
}

fn take_changes(changes: &mut Fields, names: Names, own: &mut Fields) {
    for &(theirs, ours) in names {
        own.extend(changes.remove(theirs).map(|value| (ours.to_owned(), value)));
    }
}

fn convert_timeout(fields: &mut Fields, convert: impl Fn(u64) -> u64) {
    if let Some(timeout) = fields.get("timeout").and_then(Value::as_u64) {
        fields.insert("timeout".to_owned(), convert(timeout).into());
    }
}
