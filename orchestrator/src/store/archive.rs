//! A run in one file: a tar of its folder, with a git bundle of its commits.

use std::collections::BTreeMap;
use std::io::{self, BufReader, BufWriter};
use std::path::Path;

use orch_core::revise;
use orch_core::state::{Change, RunState, Session};
use orch_git::Repository;
use tar::{Archive, Builder, EntryType};
use tempfile::NamedTempFile;

use super::{RunFolder, Runs};
use crate::error::{Error, OrError};
use crate::terminal;

const BUNDLE: &str = "work.bundle";

/// `file` is replaced only by a whole archive.
pub(crate) async fn export(
    folder: &RunFolder,
    repository: &Repository,
    file: &Path,
) -> Result<(), Error> {
    let (_lock, store) = (folder.lock()?, folder.open()?);
    let (state, writing) = (store.state()?, || format!("cannot write {}", file.display()));
    let scratch = tempfile::tempdir_in(&folder.path).or_error(writing)?;
    let copy = RunFolder { id: folder.id.clone(), path: scratch.path().to_owned() };
    store.copy_to(&copy.database())?;

    let commits = |session: &Session| {
        let merged = session.merged.iter().flat_map(|it| &it.branches).map(|it| &it.commit);
        let all = [&session.start].into_iter().chain(session.commit()).chain(merged);
        Vec::from_iter(all.map(|commit| (session.id.clone(), commit.clone())))
    };
    let mut results: Vec<_> = state.sessions.values().flat_map(commits).collect();
    results.sort();
    results.dedup();
    repository
        .export(store.session_ids()?, results, &state.info.base, copy.path.join(BUNDLE))
        .await?;

    let write = || -> io::Result<()> {
        let draft = NamedTempFile::new_in(std::path::absolute(file)?.with_file_name(""))?;
        let mut tar = Builder::new(BufWriter::new(draft.as_file()));
        tar.follow_symlinks(false);
        for path in [copy.database(), copy.path.join(BUNDLE), folder.pushed(), folder.sessions()] {
            match path.file_name() {
                Some(name) if path.is_dir() => tar.append_dir_all(name, &path)?,
                Some(name) if path.exists() => tar.append_path_with_name(&path, name)?,
                _ => {}
            }
        }
        tar.into_inner()?.into_inner()?.sync_all()?;
        draft.persist(file)?;
        Ok(())
    };
    write().or_error(writing)
}

/// The run appears in listings only once its commits are in `repository`. Returns its id.
pub(crate) async fn import(
    runs: &Runs,
    repository: &Repository,
    file: &Path,
) -> Result<String, Error> {
    let scratch = tempfile::tempdir_in(runs.make_dir()?).map_err(|error| runs.unwritable(error))?;
    let copy = RunFolder { id: String::new(), path: scratch.path().to_owned() };
    let foreign = |error: Error| error.hint("name a whole file that `orch export` wrote");
    unpack(file, &copy.path)
        .or_error(|| format!("cannot read {}", file.display()))
        .map_err(foreign)?;
    if !copy.database().is_file() {
        return Err(foreign(Error::new(format!("{} holds no run", file.display()))));
    }
    let mut store = copy.open()?;
    let mut state = store.state()?;
    let (id, base) = (state.info.id.clone(), state.info.base.clone());
    if !Runs::could_be_id(&id) || !id.chars().all(|c| c.is_ascii_alphanumeric() || c == '-') {
        return Err(foreign(Error::new(format!("the run in {} has no valid id", file.display()))));
    }
    let folder = runs.folder(&id);
    if folder.path.exists() {
        return Err(Error::new(format!("run {id} is already here, and may have come further"))
            .hint(format!("to replace it, delete {} first", folder.path.display())));
    }
    let lacking = |why: String| {
        Error::new(format!("this repository lacks commits that run {id} builds on: {why}")).hint(
            format!("fetch the history of {base}, in a shallow clone with `git fetch --unshallow`"),
        )
    };
    let bundle = copy.path.join(BUNDLE);
    if bundle.exists() {
        repository
            .import_bundle(bundle.clone())
            .await
            .map_err(|error| lacking(error.to_string()))?;
        fs_err::remove_file(bundle).map_err(Error::new)?;
    }
    repository.resolve(base.as_str()).await.map_err(|error| lacking(error.to_string()))?;
    restore_branches(&state, repository).await;

    // Commits that orch makes again may differ here, as under another committer.
    let mut info = state.info.clone();
    revise::begin(&state, &mut info);
    (info.checkout, info.left_out) =
        (repository.root().to_owned(), std::mem::take(&mut state.info.left_out));
    store.revise(&store.sources()?, &[Change::Info(Box::new(info))])?;
    store.use_write_ahead_log()?;
    drop(store);
    let moved = copy
        .set_repository(repository.common_dir())
        .and_then(|()| std::fs::rename(&copy.path, &folder.path));
    moved.map(|()| id).map_err(|error| runs.unwritable(error))
}

/// Takes only files and folders, so that nothing in the run's folder leads out of it.
fn unpack(file: &Path, folder: &Path) -> io::Result<()> {
    for entry in Archive::new(BufReader::new(std::fs::File::open(file)?)).entries()? {
        let mut entry = entry?;
        if matches!(
            entry.header().entry_type(),
            EntryType::Regular | EntryType::GNUSparse | EntryType::Directory
        ) {
            entry.unpack_in(folder)?;
        }
    }
    Ok(())
}

async fn restore_branches(state: &RunState, repository: &Repository) {
    let of_items = state
        .sessions
        .values()
        .filter_map(|it| it.branch.as_ref())
        .map(|(name, commit)| (name, commit));
    let of_merges = state.info.merge_branches.iter().map(|(name, (_, commit))| (name, commit));
    let branches: BTreeMap<_, _> = of_items.chain(of_merges).collect();
    let restore = async |(name, commit): (&&String, &&_)| {
        if let Err(error) = repository.move_branch(name, commit, None).await {
            terminal::warning(format!("the branch `{name}` was not restored: {error}"));
        }
    };
    futures_util::future::join_all(branches.iter().map(restore)).await;
}
