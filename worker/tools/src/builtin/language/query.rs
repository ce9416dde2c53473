//! The `lsp` tool's arguments, and its actions that only read.

use std::path::Path;

use lsp_types::{Location, Position};
use orch_base::text::{clip, plural};
use serde::Deserialize;

use super::client::Client;
use super::error::ServerError;
use crate::builtin::Answer;
use crate::builtin::error::{ToolError, shown};
use crate::lsp::position::{line_at, position_of};
use crate::lsp::{Server, Symbol};

pub(in crate::builtin) const ACTIONS: [&str; 4] = ["definition", "references", "symbols", "rename"];

const MOST_PLACES: usize = 200;
const LINE_CHARS: usize = 200;

#[derive(Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(in crate::builtin) enum Action {
    Definition,
    References,
    Symbols,
    Rename,
}

/// A model names a symbol by its line and its text, since it cannot count columns.
#[derive(Deserialize)]
pub(in crate::builtin) struct Query {
    pub action: Action,
    pub path: String,
    line: Option<usize>,
    pub symbol: Option<String>,
    occurrence: Option<usize>,
    pub new_name: Option<String>,
}

/// Shows the file to the server, which may have to load another project for it.
pub(super) async fn open(
    client: &Client,
    server: &mut Server,
    path: &Path,
) -> Result<(), ServerError> {
    client.sources.show(server, vec![path.into()]).await?;
    if server.text(path).is_none() {
        let problem = format!("`{}` is not a text file of a usual size.", shown(path));
        return Err(ToolError::Failed(problem).into());
    }
    Ok(server.loaded().await?)
}

impl Query {
    pub(super) fn position_in(&self, text: &str) -> Result<Position, ToolError> {
        let (Some(number), Some(symbol)) = (self.line, &self.symbol) else {
            return Err(ToolError::Malformed("This action needs `line` and `symbol`.".to_owned()));
        };
        let lines = || text.split_inclusive('\n');
        let line = number.checked_sub(1).and_then(|index| lines().nth(index)).ok_or_else(|| {
            ToolError::Failed(format!("The file has lines 1 to {}.", lines().count()))
        })?;
        let is_word = |c: char| c.is_alphanumeric() || c == '_';
        let found: Vec<_> = (line.match_indices(symbol.as_str()).map(|(at, _)| at))
            .filter(|at| {
                !line[..*at].ends_with(is_word) && !line[at + symbol.len()..].starts_with(is_word)
            })
            .collect();
        let chosen = match self.occurrence {
            None if self.action == Action::Rename && found.len() > 1 => None,
            occurrence => found.get(occurrence.unwrap_or(1).saturating_sub(1)),
        };
        let column = chosen.ok_or_else(|| {
            let (symbol, times) = (clip(symbol, 80), plural(found.len(), "time"));
            let advice = if found.is_empty() { "" } else { " Give `occurrence`, from 1." };
            let line = clip(line, LINE_CHARS);
            ToolError::Failed(format!("`{symbol}` is in line {number} {times}.{advice}\n{line}"))
        })?;
        // Of `shapes.area`, the last name is meant.
        let last = symbol.trim_end_matches(is_word).len();
        let start: usize = lines().take(number - 1).map(str::len).sum();
        Ok(position_of(text, start + column + if last < symbol.len() { last } else { 0 }))
    }
}

pub(super) async fn ask(client: &Client, path: &Path, query: Query) -> Result<Answer, ToolError> {
    let text = client.in_time(async {
        let mut server = client.server().await?;
        open(client, &mut server, path).await?;
        let position = || query.position_in(server.text(path).unwrap_or_default());
        let mut found = match (query.action, &query.symbol) {
            (Action::Symbols, None) => return Ok(outline(&server.outline(path).await?)),
            (Action::Symbols, Some(name)) => server.search(name.clone()).await?,
            (Action::Definition, _) => server.definition(path, position()?).await?,
            _ => server.references(path, position()?).await?,
        };
        // A search has the best match first.
        if query.action != Action::Symbols {
            found.sort_by(|a, b| (&a.uri, a.range.start).cmp(&(&b.uri, b.range.start)));
        }
        found.dedup_by(|a, b| a.uri == b.uri && a.range.start.line == b.range.start.line);
        Ok(places(client, &server, &found).await?)
    });
    let text = Some(text.await?).filter(|text| !text.is_empty());
    let nothing = || format!("`{}` finds nothing.", client.definition.name);
    Ok(Answer::about(path.into(), text.unwrap_or_else(nothing)))
}

fn outline(symbols: &[Symbol]) -> String {
    let line = |Symbol { name, kind, depth, position, .. }: &Symbol| {
        let (indent, kind) = ("  ".repeat(*depth), format!("{kind:?}").to_lowercase());
        format!("{}\t{indent}{kind} {}", position.line + 1, clip(name, LINE_CHARS))
    };
    symbols.iter().map(line).collect::<Vec<_>>().join("\n")
}

/// As `grep` gives them. A file outside the repository is named, but not read.
async fn places(client: &Client, server: &Server, found: &[Location]) -> Result<String, ToolError> {
    let (listed, more) = found.split_at(found.len().min(MOST_PLACES));
    let mut paths: Vec<_> = listed.iter().filter_map(|it| server.path(&it.uri)).collect();
    paths.dedup();
    let texts = client.sources.texts(paths).await?;
    let place = |Location { uri, range }: &Location| {
        let number = range.start.line.saturating_add(1);
        let Some(path) = server.path(uri) else {
            return Some(format!("{}:{number} (outside the repository)", uri.path()));
        };
        let line = clip(line_at(texts[&path].as_ref()?, range.start), LINE_CHARS);
        Some(format!("{}:{number}:{line}", shown(&path)))
    };
    let mut lines: Vec<_> = listed.iter().filter_map(place).collect();
    if let hidden @ 1.. = listed.len() - lines.len() {
        lines.push(format!(
            "[Left out: {} in files that you cannot read.]",
            plural(hidden, "place")
        ));
    }
    lines.extend((!more.is_empty()).then(|| format!("[And {} more.]", more.len())));
    Ok(lines.join("\n"))
}
