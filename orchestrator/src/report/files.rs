//! Writes the report files that a command asks for, each atomically.

use std::fs::{self, OpenOptions, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use clap::Args;
use orch_base::secrets::Masker;
use orch_core::state::RunState;
use orch_core::status::Status;
use orch_git::Repository;
use tempfile::NamedTempFile;
use tokio::task::spawn_blocking;
use tokio::time::Instant;

use super::digest::Digest;
use super::github::Actions;
use super::html::{self, Sources};
use super::{codequality, junit, markdown, sarif};
use crate::error::{Error, OrError};
use crate::store::RunFolder;

/// How long a cancelled run gathers details for its HTML page. It is likely to be killed soon.
const CANCELLED_DETAILS_TIMEOUT: Duration = Duration::from_millis(250);

#[derive(Clone, Debug, Default, Args)]
pub(crate) struct Reports {
    /// Write the findings as SARIF, for code scanning
    #[arg(long, value_name = "FILE")]
    pub(crate) sarif: Option<PathBuf>,
    /// Write the tasks and findings as JUnit XML
    #[arg(long, value_name = "FILE")]
    pub(crate) junit: Option<PathBuf>,
    /// Write the findings as a GitLab Code Quality report
    #[arg(long, value_name = "FILE")]
    pub(crate) codequality: Option<PathBuf>,
    /// Write a summary in Markdown
    #[arg(long, value_name = "FILE")]
    pub(crate) markdown: Option<PathBuf>,
    /// Write one HTML page with the timeline, spending, findings, transcripts and diffs
    #[arg(long, value_name = "FILE")]
    pub(crate) html: Option<PathBuf>,
}

/// A format that needs nothing but the run's state.
type Render = fn(&Digest) -> Result<String, Error>;

impl Reports {
    fn plain(&self) -> impl Iterator<Item = (&PathBuf, Render)> {
        let formats: [(_, Render); 4] = [
            (&self.sarif, |run| Ok(format!("{:#}\n", sarif::log(run)))),
            (&self.junit, junit::xml),
            (&self.codequality, |run| Ok(format!("{:#}\n", codequality::issues(run)))),
            (&self.markdown, |run| Ok(markdown::page(run, &run.review.open, usize::MAX))),
        ];
        formats.into_iter().filter_map(|(path, render)| Some((path.as_ref()?, render)))
    }

    fn paths(&self) -> impl Iterator<Item = &PathBuf> {
        self.plain().map(|(path, _)| path).chain(&self.html)
    }

    /// Finds out, before anything is spent, whether the files can be written. Makes their folders.
    pub(crate) fn check(&self) -> Result<(), Error> {
        let mut files = Vec::new();
        for path in self.paths() {
            let target = Target::open(path).map_err(|error| {
                unwritable(path, error).hint("name a file in a folder that you can write to")
            })?;
            if let Target::File { path: file, .. } = target {
                if files.contains(&file) {
                    return Err(Error::new(format!("two reports would go to {}", path.display()))
                        .hint("give each its own file"));
                }
                files.push(file);
            }
        }
        Ok(())
    }

    /// Fails if no report is asked for.
    pub(crate) fn check_any(&self) -> Result<(), Error> {
        if self.paths().next().is_none() && Actions::from_env().is_none() {
            return Err(Error::new("no report is asked for")
                .hint("add --html, --markdown, --sarif, --junit or --codequality, with a file"));
        }
        Ok(())
    }

    /// Writes the files at a run's end, and tells GitHub Actions if this is one of its steps. A
    /// report that fails keeps no other from being written.
    pub(crate) async fn write(
        &self,
        state: &RunState,
        folder: &RunFolder,
        repository: &Repository,
        masker: &Masker,
    ) -> Vec<Error> {
        let deadline = (state.status() == Status::Cancelled)
            .then(|| Instant::now() + CANCELLED_DETAILS_TIMEOUT);
        let sources = Sources { folder, repository: Ok(repository), masker, deadline };
        self.write_all(state, sources, Actions::from_env()).await
    }

    /// The same for a stored run. If there are files to write, it skips GitHub Actions, since the
    /// step that ran the workflow has already reported there.
    pub(crate) async fn write_later(
        &self,
        state: &RunState,
        folder: &RunFolder,
        repository: Result<&Repository, &Error>,
        masker: &Masker,
    ) -> Vec<Error> {
        let actions = Actions::from_env().filter(|_| self.paths().next().is_none());
        self.write_all(state, Sources { folder, repository, masker, deadline: None }, actions).await
    }

    async fn write_all(
        &self,
        state: &RunState,
        sources: Sources<'_>,
        actions: Option<Actions>,
    ) -> Vec<Error> {
        if self.paths().next().is_none() && actions.is_none() {
            return Vec::new();
        }
        let run = Arc::new(Digest::of(state, sources.masker));
        let (reports, digest) = (self.clone(), run.clone());
        let mut jobs = vec![spawn_blocking(move || {
            let save = |(path, render): (&PathBuf, Render)| save(path, &render(&digest)?);
            let mut errors: Vec<_> = reports.plain().filter_map(|it| save(it).err()).collect();
            errors.extend(actions.iter().flat_map(|actions| actions.tell(&digest)));
            errors
        })];
        if let Some(path) = self.html.clone() {
            let page = html::page(state, &run, sources).await;
            let save = move || Vec::from_iter(page.and_then(|page| save(&path, &page)).err());
            jobs.push(spawn_blocking(save));
        }
        let mut errors = Vec::new();
        for job in jobs {
            let ended = job.await.or_error(|| "cannot write the reports".into());
            errors.extend(ended.unwrap_or_else(|error| vec![error]));
        }
        errors
    }
}

fn save(path: &Path, content: &str) -> Result<(), Error> {
    let saved = Target::open(path).and_then(|target| target.fill(content));
    saved.map_err(|error| unwritable(path, error).hint("`orch report` can write it again"))
}

fn unwritable(path: &Path, error: io::Error) -> Error {
    Error::new(format!("cannot write the report {}: {error}", path.display()))
}

enum Target {
    /// `draft` is renamed to `path` once it is complete.
    File { path: PathBuf, draft: NamedTempFile },
    /// A pipe or a device, such as `/dev/stdout`, which must not be replaced.
    Stream(PathBuf),
}

impl Target {
    fn open(path: &Path) -> io::Result<Self> {
        if path.is_dir() || path.as_os_str().as_encoded_bytes().ends_with(b"/") {
            return Err(io::ErrorKind::IsADirectory.into());
        }
        if path.exists() && (!path.is_file() || path.starts_with("/dev") && path.is_symlink()) {
            return Ok(Self::Stream(path.to_owned()));
        }
        let path = path.canonicalize().or_else(|_| std::path::absolute(path))?;
        let (folder, name) =
            path.parent().zip(path.file_name()).ok_or(io::ErrorKind::InvalidFilename)?;
        fs::create_dir_all(folder)?;
        // As for any new file, the umask decides.
        let mode = fs::metadata(&path).map_or(Permissions::from_mode(0o666), |it| it.permissions());
        let draft =
            tempfile::Builder::new().prefix(".orch-").permissions(mode).tempfile_in(folder)?;
        Ok(Self::File { path: folder.canonicalize()?.join(name), draft })
    }

    fn fill(self, content: &str) -> io::Result<()> {
        match self {
            Self::File { path, mut draft } => {
                draft.write_all(content.as_bytes())?;
                draft.persist(path).map(drop).map_err(|error| error.error)
            }
            Self::Stream(path) => {
                OpenOptions::new().append(true).open(path)?.write_all(content.as_bytes())
            }
        }
    }
}
