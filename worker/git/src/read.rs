//! Reads files out of a commit, any number of them with one process.

use std::io::{self, BufRead, Read};
use std::path::Path;

use orch_base::git::CommitId;

use super::{At, Error, Repository, Result, Version};

/// The largest file that [`Repository::read_files`] returns.
pub const MAX_FILE_BYTES: u64 = 16 * 1024 * 1024;

impl Repository {
    /// The stored bytes of each path, in order, following symbolic links inside the tree.
    ///
    /// A path gives `None` if it is missing, is a folder or a submodule, or leads out of the tree.
    pub async fn read_files(
        &self,
        commit: &CommitId,
        paths: impl IntoIterator<Item: AsRef<str>>,
    ) -> Result<Vec<Option<Vec<u8>>>> {
        let names: Vec<_> = paths
            .into_iter()
            // An empty path names the top folder, which is no file either.
            .map(|path| format!("{commit}:{}", normalize(path.as_ref()).unwrap_or_default()))
            .collect();
        self.abortable(move |repository| repository.read_objects(&names)).await
    }

    /// The size of each path's file in bytes, or 0 if it has none.
    pub async fn file_sizes(&self, commit: &CommitId, paths: Vec<String>) -> Result<Vec<u64>> {
        let commit = commit.clone();
        self.abortable(move |repository| {
            let listing = repository.listing(&commit)?;
            let id = |path: &String| {
                listing
                    .get(Path::new(path))
                    .map_or("none\n".to_owned(), |it| format!("{}\n", it.id))
            };
            let git = repository
                .git("cat-file --batch-check=%(objectsize)")
                .input(paths.iter().map(id).collect::<String>().into());
            Ok(git.text()?.lines().map(|size| size.parse().unwrap_or(0)).collect())
        })
        .await
    }

    /// Each symbolic link of the commit, with its target.
    pub async fn links(&self, commit: &CommitId) -> Result<Vec<(String, String)>> {
        let commit = commit.clone();
        self.work(move |repository| {
            let listing = repository.listing(&commit)?;
            let links =
                listing.entries().iter().filter(|(_, it)| !it.is_file() && !it.is_submodule());
            let (paths, ids): (Vec<String>, Vec<String>) = links
                .map(|(path, it)| (path.to_string_lossy().into_owned(), it.id.to_string()))
                .unzip();
            let text = |target: Option<Vec<u8>>| {
                String::from_utf8_lossy(&target.unwrap_or_default()).into_owned()
            };
            let targets = repository.read_objects(&ids)?.into_iter().map(text);
            Ok(paths.into_iter().zip(targets).collect())
        })
        .await
    }

    pub(super) fn read_objects(&self, names: &[String]) -> Result<Vec<Option<Vec<u8>>>> {
        if names.is_empty() {
            return Ok(Vec::new());
        }
        let git = self.git("cat-file --batch --follow-symlinks");
        let (git, end) = match names.iter().find(|name| name.contains(['\n', '\r'])) {
            None => (git, "\n"),
            Some(_) if self.git_version() >= Version(2, 38, 0) => (git.arg("-z"), "\0"),
            Some(name) => return Err(Error::LineBreakInName(path_of(name).to_owned())),
        };
        git.input((names.join(end) + end).into_bytes())
            .stream(|output| names.iter().map(|name| read_answer(output, name)).collect())
    }
}

/// Resolves `.` and `..`. `None` if the path cannot be in a tree.
fn normalize(path: &str) -> Option<String> {
    if path.starts_with('/') || path.contains('\0') {
        return None;
    }
    let mut parts = Vec::new();
    for part in path.split('/') {
        match part {
            "" | "." => {}
            ".." => _ = parts.pop()?,
            _ => parts.push(part),
        }
    }
    Some(parts.join("/"))
}

fn path_of(name: &str) -> &str {
    name.split_once(':').map_or(name, |(_, path)| path)
}

fn read_answer(output: &mut dyn BufRead, name: &str) -> Result<Option<Vec<u8>>> {
    let path = Path::new(path_of(name));
    let mut header = String::new();
    output.read_line(&mut header).at("read", path)?;
    // The answer for a missing file repeats its name, line breaks and all.
    let missing = format!("{name} missing\n");
    if !header.is_empty() && missing.starts_with(&header) {
        skip(output, (missing.len() - header.len()) as u64).at("read", path)?;
        return Ok(None);
    }
    let mut columns = header.trim_end().rsplit(' ');
    let last = columns.next().unwrap_or_default();
    if last == "submodule" {
        return Ok(None);
    }
    let bytes: u64 =
        last.parse().map_err(|_| Error::unexpected_output("cat-file", header.as_bytes()))?;
    if columns.next() != Some("blob") {
        skip(output, bytes + 1).at("read", path)?;
        return Ok(None);
    }
    if bytes > MAX_FILE_BYTES {
        return Err(Error::FileTooLarge { path: path_of(name).to_owned(), bytes });
    }
    let mut content = vec![0; bytes as usize];
    output.read_exact(&mut content).and_then(|()| skip(output, 1)).at("read", path)?;
    Ok(Some(content))
}

fn skip(output: &mut dyn BufRead, bytes: u64) -> io::Result<()> {
    io::copy(&mut output.take(bytes), &mut io::sink()).map(drop)
}
