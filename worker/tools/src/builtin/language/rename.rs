//! Renames a symbol in every file or in none.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use lsp_types::{TextEdit, Url};
use orch_base::text::plural;

use super::client::Client;
use super::query::{Query, open};
use super::sources::Texts;
use crate::builtin::Answer;
use crate::builtin::change::{Basis, Change};
use crate::builtin::error::{ToolError, shown};
use crate::builtin::files::Files;
use crate::builtin::transaction::{Step, Transaction};
use crate::lsp::Server;
use crate::lsp::position::offset_of;

const MOST_NAMED: usize = 20;

/// How many files that have the old name are opened for a server that has not seen them.
const MOST_OPENED: usize = 48;

pub(super) struct Plan {
    files: BTreeMap<PathBuf, Edits>,
    /// The other files that have the old name, perhaps with another meaning.
    others: Vec<PathBuf>,
}

#[derive(Default)]
struct Edits {
    /// What the server took the file for.
    text: Option<String>,
    edits: Vec<TextEdit>,
}

pub(super) async fn plan(client: &Client, path: &Path, query: Query) -> Result<Plan, ToolError> {
    let new_name = query.new_name.as_deref().map(str::trim);
    let new_name = new_name.filter(|name| !name.is_empty() && !name.contains(char::is_whitespace));
    let new_name = new_name.ok_or_else(|| {
        ToolError::Malformed("This action needs `new_name`, as one word.".to_owned())
    })?;
    client
        .in_time(async {
            let mut server = client.server().await?;
            open(client, &mut server, path).await?;
            let position = query.position_in(server.text(path).unwrap_or_default())?;
            let mut plan = Plan::new(&server, server.rename(path, position, new_name).await?)?;
            let mut others = files_with(client, query.symbol.clone().unwrap_or_default()).await?;
            others.retain(|path| !plan.files.contains_key(path));
            if !others.is_empty() || plan.files.values().any(|file| file.text.is_none()) {
                // It has read some files from disk, where masks and encodings give other positions.
                // Those outside its project, as tests often are, it has not read at all.
                let unseen = others.iter().take(MOST_OPENED).cloned();
                client
                    .sources
                    .show(&mut server, plan.files.into_keys().chain(unseen).collect())
                    .await?;
                server.loaded().await?;
                plan = Plan::new(&server, server.rename(path, position, new_name).await?)?;
            }
            others.retain(|path| !plan.files.contains_key(path));
            Ok(Plan { others, ..plan })
        })
        .await
}

/// The server's files in which `name` is a whole word.
async fn files_with(client: &Client, name: String) -> Result<Vec<PathBuf>, ToolError> {
    let mut paths = Vec::from_iter(client.sources.stamps().await?.into_keys());
    paths.retain(|path| client.serves(path));
    paths.sort();
    let has_name = move |text: &str| {
        text.split(|c: char| !c.is_alphanumeric() && c != '_').any(|it| it == name)
    };
    client.sources.filter(paths, has_name).await
}

fn list<'a>(paths: impl ExactSizeIterator<Item = &'a PathBuf>) -> String {
    let more = (paths.len() > MOST_NAMED).then(|| "…".to_owned());
    Vec::from_iter(paths.take(MOST_NAMED).map(|path| shown(path)).chain(more)).join(", ")
}

impl Plan {
    fn new(server: &Server, edits: Vec<(Url, TextEdit)>) -> Result<Self, ToolError> {
        let mut files = BTreeMap::<_, Edits>::new();
        for (uri, edit) in edits {
            let path =
                server.path(&uri).ok_or_else(|| refused("it is used outside the repository"))?;
            files.entry(path).or_default().edits.push(edit);
        }
        for (path, file) in &mut files {
            file.text = server.text(path).map(str::to_owned);
        }
        if files.is_empty() {
            Err(refused("the server cannot rename what is there"))
        } else {
            Ok(Self { files, others: Vec::new() })
        }
    }

    pub(super) fn texts(&self) -> Texts {
        self.files.iter().map(|(path, file)| (path.clone(), file.text.clone())).collect()
    }

    /// Blocks.
    pub(super) fn carry_out(self, files: &Files) -> Result<Answer, ToolError> {
        let places = plural(self.files.values().map(|file| file.edits.len()).sum(), "place");
        let count = plural(self.files.len(), "file");
        let mut summary =
            format!("Renamed it in {places} of {count}: {}.", list(self.files.keys()));
        if !self.others.is_empty() {
            let others = list(self.others.iter());
            summary += &format!(
                "\nThe old name remains in {others}. Check whether it means the same there."
            );
        }
        let steps =
            self.files.into_iter().filter_map(|(path, file)| file.stage(files, &path).transpose());
        let steps = steps.collect::<Result<_, _>>().map_err(|error| match error {
            ToolError::Failed(why) => ToolError::Failed(format!("{why} Nothing was renamed.")),
            other => other,
        })?;
        Ok(Transaction::run(&files.root, steps, summary))
    }
}

impl Edits {
    fn stage(mut self, files: &Files, path: &Path) -> Result<Option<Step>, ToolError> {
        let mut change = Change::open(files, &path.to_string_lossy(), Basis::Text)?;
        if files.is_ignored(&change.location.real) {
            return Err(change.refuse("git ignores it, so the change would be lost."));
        }
        let Some(text) = self.text.filter(|text| text == change.document.view()) else {
            return Err(change.refuse("it is not what the server was shown."));
        };
        self.edits.sort_by_key(|edit| edit.range.start);
        self.edits.dedup();
        // From the end, so that each edit leaves the offsets of the rest as they are.
        let mut limit = text.len();
        for TextEdit { range, new_text } in self.edits.iter().rev() {
            let span = offset_of(&text, range.start).zip(offset_of(&text, range.end));
            let Some((start, end)) = span.filter(|(start, end)| start <= end && *end <= limit)
            else {
                return Err(change.refuse("the server's edits do not fit it."));
            };
            let new_text = new_text.replace("\r\n", "\n");
            let replaced = change.document.replace(std::slice::from_ref(&(start..end)), &new_text);
            replaced.map_err(|refusal| change.refuse_for(refusal))?;
            limit = start;
        }
        change.stage()
    }
}

fn refused(why: &str) -> ToolError {
    ToolError::Failed(format!("Nothing was renamed: {why}."))
}
