//! Real language servers, in the sandbox. The model's replies are scripted.

mod languages;
mod lifecycle;
mod limits;

use crate::support::*;

const SHAPES: &str = "\
def area(width: int, height: int) -> int:
    return width * height


OLD: int = 'an error from before'
";
const MAIN: &str = "from shapes import area\n\nprint('é🦀', area(2, 3))\n";

pub(crate) fn python_project() -> Project {
    let project = Project::new();
    project.commit(&[("shapes.py", SHAPES), ("main.py", MAIN)]);
    project
}

/// The lines of a workflow for the server `name`, with further `keys`. Its program is on `PATH`, and
/// the sandbox may read the folder that it is installed in.
pub(crate) fn with_server(name: &str, keys: &str) -> String {
    let program = match name {
        "pyright" => "pyright-langserver",
        "typescript" => "typescript-language-server",
        other => other,
    };
    let path = std::env::var_os("PATH").unwrap();
    let folder = std::env::split_paths(&path).find(|folder| folder.join(program).exists());
    let folder = folder.unwrap_or_else(|| panic!("{program} is not on PATH; see docs/testing.md"));
    let patience = if keys.contains("wait:") { "" } else { "wait: 100s, timeout: 100s," };
    let readable = json!([folder.parent()]);
    format!("sandbox: {{readable: {readable}}}\nlsp: {{{name}: {{{patience} {keys}}}}}\n")
}

pub(crate) fn edit(path: &str, old: &str, new: &str) -> Reply {
    call("edit_file", json!({"path": path, "old": old, "new": new}))
}

/// Makes `area` need a text, where `main.py` gives it a number.
pub(crate) fn break_caller() -> Reply {
    let new = "height: str) -> int:\n    return width * len(height)";
    edit("shapes.py", "height: int) -> int:\n    return width * height", new)
}

fn ask(action: &str, path: &str, line: usize, symbol: &str) -> Reply {
    call("lsp", json!({"action": action, "path": path, "line": line, "symbol": symbol}))
}

fn rename(path: &str, line: usize, symbol: &str, new_name: &str) -> Reply {
    let arguments = json!({"action": "rename", "path": path, "line": line, "symbol": symbol, "new_name": new_name});
    call("lsp", arguments)
}
