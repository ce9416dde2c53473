//! Keeps a server's idea of the worktree up to date, whatever changed the files.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use crate::builtin::document::Document;
use crate::builtin::error::ToolError;
use crate::builtin::files::Files;
use crate::builtin::root::Location;
use crate::builtin::text::Head;
use crate::builtin::walk::Walk;
use crate::lsp::{Server, Stamps};

/// How many files stay open from one use of a server to the next. It reads the others itself.
const MOST_OPEN: usize = 64;

/// Files as the model sees them. `None` for one that is missing, hidden or not text.
pub(super) type Texts = BTreeMap<PathBuf, Option<String>>;

#[derive(Clone)]
pub(super) struct Sources(Arc<Files>);

impl Sources {
    pub(super) fn new(files: &Arc<Files>) -> Self {
        Self(Arc::clone(files))
    }

    pub(super) async fn blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Files) -> T + Send + 'static,
    ) -> Result<T, ToolError> {
        self.0.blocking(|files| Ok(work(files))).await
    }

    pub(super) async fn texts(&self, paths: Vec<PathBuf>) -> Result<Texts, ToolError> {
        self.blocking(|files| {
            let entry = |path: PathBuf| {
                let text = path.to_str().and_then(|path| text_of(files, path));
                (path, text)
            };
            paths.into_iter().map(entry).collect()
        })
        .await
    }

    /// Those of `paths` whose text is wanted.
    pub(super) async fn filter(
        &self,
        mut paths: Vec<PathBuf>,
        is_wanted: impl Fn(&str) -> bool + Send + 'static,
    ) -> Result<Vec<PathBuf>, ToolError> {
        self.blocking(move |files| {
            let text = |path: &PathBuf| text_of(files, path.to_str()?);
            paths.retain(|path| text(path).is_some_and(|it| is_wanted(&it)));
            paths
        })
        .await
    }

    pub(super) async fn stamps(&self) -> Result<Stamps, ToolError> {
        self.0
            .blocking(|files| {
                let root = Location { named: PathBuf::new(), real: PathBuf::new() };
                let walk =
                    Walk::new(files, &root).map_err(|it| ToolError::io("list", &root.real, it))?;
                // The server reads hidden files too, and must not take them for deleted.
                let entries = walk.despite_rules();
                Ok(entries
                    .filter_map(|entry| Some((entry.path.clone(), entry.stamp().ok()?)))
                    .collect())
            })
            .await
    }

    /// Shows it the files as they are now.
    pub(super) async fn show(
        &self,
        server: &mut Server,
        paths: Vec<PathBuf>,
    ) -> Result<(), ToolError> {
        let texts = self.texts(paths.clone()).await?;
        paths.iter().for_each(|path| server.show(path, texts[path].as_deref()));
        Ok(())
    }

    /// Changed files are opened too, since a server may be slow to act on the news of a change.
    pub(super) async fn update(
        &self,
        server: &mut Server,
        stamps: Stamps,
    ) -> Result<(), ToolError> {
        let mut paths = server.shown();
        let changed = server.update(stamps).into_iter().filter(|path| server.serves(path));
        paths.extend(changed.take(MOST_OPEN / 2));
        let kept = paths.split_off(paths.len().saturating_sub(MOST_OPEN));
        paths.iter().for_each(|path| server.show(path, None));
        self.show(server, kept).await
    }
}

fn text_of(files: &Files, path: &str) -> Option<String> {
    let (location, kind) = files.readable(path).ok()?;
    let head = Head::read(files.open(&location, kind).ok()?).ok().filter(|it| it.rest.is_none())?;
    Some(Document::decode(&head.bytes, head.encoding?, &files.masker)?.view().to_owned())
}
