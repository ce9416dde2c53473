//! The files of a commit, held in memory so that lookups need no git process.

use std::collections::{HashMap, HashSet};
use std::ffi::OsStr;
use std::io::BufRead;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};

use orch_base::git::CommitId;

use super::{Edit, Error, Repository, Result, split_paths};
use crate::{At, RawChange};

const GITLINK: u32 = 0o160_000;

/// What a tree holds at one path.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Object {
    pub mode: u32,
    pub id: Box<str>,
}

impl Object {
    pub(crate) fn is_submodule(&self) -> bool {
        self.mode == GITLINK
    }

    /// Neither a symbolic link nor a submodule.
    pub fn is_file(&self) -> bool {
        self.mode & 0o170_000 == 0o100_000
    }

    pub(super) fn parse(mode: &str, id: &str) -> Option<Self> {
        Some(Self { mode: u32::from_str_radix(mode, 8).ok()?, id: id.into() })
    }

    /// Reads the records of `ls-tree -z` or `ls-files -sz`, whose id is in the given column.
    pub(crate) fn parse_all(output: &[u8], id_column: usize) -> Result<Vec<(PathBuf, Self)>> {
        let parse = |record: &[u8]| {
            let tab = record.iter().position(|&byte| byte == b'\t')?;
            let mut columns = str::from_utf8(&record[..tab]).ok()?.split(' ');
            let object = Self::parse(columns.next()?, columns.nth(id_column - 1)?)?;
            Some((OsStr::from_bytes(&record[tab + 1..]).into(), object))
        };
        split_paths(output)
            .map(bytes)
            .map(|record| parse(record).ok_or_else(|| Error::unexpected_output("ls-tree", record)))
            .collect()
    }
}

pub struct Listing {
    pub commit: CommitId,
    /// Sorted by the bytes of the path.
    entries: Vec<(PathBuf, Object)>,
}

impl Listing {
    pub(crate) fn new(commit: CommitId, mut entries: Vec<(PathBuf, Object)>) -> Self {
        entries.sort_by(|(a, _), (b, _)| bytes(a).cmp(bytes(b)));
        Self { commit, entries }
    }

    pub(crate) fn submodules(&self) -> impl Iterator<Item = &(PathBuf, Object)> {
        self.entries.iter().filter(|(_, object)| object.is_submodule())
    }

    pub fn entries(&self) -> &[(PathBuf, Object)] {
        &self.entries
    }

    pub fn position(&self, path: &Path) -> Option<usize> {
        self.entries.binary_search_by(|(entry, _)| bytes(entry).cmp(bytes(path))).ok()
    }

    pub fn get(&self, path: &Path) -> Option<&Object> {
        self.position(path).map(|position| &self.entries[position].1)
    }

    pub fn has_folder(&self, path: &Path) -> bool {
        self.paths_under(path).next().is_some()
    }

    pub(crate) fn paths_under(&self, folder: &Path) -> impl Iterator<Item = &Path> {
        self.entries[self.positions_under(folder)].iter().map(|(path, _)| path.as_path())
    }

    /// The empty path has every entry under it.
    pub(crate) fn positions_under(&self, folder: &Path) -> Range<usize> {
        if bytes(folder).is_empty() {
            return 0..self.entries.len();
        }
        let first_from = |end: u8| {
            let bound = [bytes(folder), &[end]].concat();
            self.entries.partition_point(|(entry, _)| bytes(entry) < bound.as_slice())
        };
        first_from(b'/')..first_from(b'/' + 1)
    }

    /// Whether a checkout has a folder there: the top, one with entries, or a submodule.
    pub(crate) fn checks_out_folder(&self, path: &Path) -> bool {
        bytes(path).is_empty()
            || self.has_folder(path)
            || self.get(path).is_some_and(Object::is_submodule)
    }

    /// The folders of a checkout that are at or below `top`.
    pub(crate) fn folders_from<'a>(&'a self, top: &'a Path) -> HashSet<&'a Path> {
        let mut folders = HashSet::from_iter(self.checks_out_folder(top).then_some(top));
        for (path, object) in &self.entries[self.positions_under(top)] {
            let above = path.ancestors().skip(usize::from(!object.is_submodule()));
            above.take_while(|folder| folders.insert(folder)).count();
        }
        folders
    }

    pub fn is_inside_submodule(&self, path: &Path) -> bool {
        path.ancestors().skip(1).any(|folder| self.get(folder).is_some_and(Object::is_submodule))
    }

    pub(crate) fn attribute_files(&self) -> impl Iterator<Item = &(PathBuf, Object)> {
        self.entries.iter().filter(|(path, _)| is_attributes(path))
    }

    fn names(&self, wanted: impl Fn(&Object) -> bool) -> Vec<String> {
        let entries = self.entries.iter().filter(|(_, object)| wanted(object));
        entries.map(|(path, _)| path.to_string_lossy().into_owned()).collect()
    }
}

/// A cache of listings by commit. An entry lives as long as something holds it.
#[derive(Default)]
pub(super) struct Listings {
    held: HashMap<CommitId, Weak<Listing>>,
    /// Kept alive because a run reads its base several times before a slot holds the listing.
    _newest: Option<Arc<Listing>>,
}

impl Listings {
    fn get(&self, commit: &CommitId) -> Option<Arc<Listing>> {
        self.held.get(commit)?.upgrade()
    }

    /// Another thread may have added the same commit meanwhile.
    fn add(&mut self, listing: Listing) -> Arc<Listing> {
        let listing = self.get(&listing.commit).unwrap_or_else(|| Arc::new(listing));
        self._newest = Some(Arc::clone(&listing));
        self.held.retain(|_, listing| listing.strong_count() > 0);
        self.held.insert(listing.commit.clone(), Arc::downgrade(&listing));
        listing
    }
}

pub fn is_attributes(path: &Path) -> bool {
    path.ends_with(".gitattributes")
}

fn bytes(path: &Path) -> &[u8] {
    path.as_os_str().as_bytes()
}

impl Repository {
    /// The commit's files and symbolic links, sorted. Submodules are left out.
    pub async fn files(&self, commit: &CommitId) -> Result<Vec<String>> {
        let commit = commit.clone();
        self.work(move |this| Ok(this.listing(&commit)?.names(|object| !object.is_submodule())))
            .await
    }

    /// Checks LFS and copies submodules for `commit`, before any task runs. Returns warnings.
    pub async fn check(&self, commit: &CommitId) -> Result<Vec<String>> {
        const SHOWN: usize = 5;
        let commit = commit.clone();
        self.work(move |repository| {
            let listing = repository.listing(&commit)?;
            repository.check_lfs(&listing)?;
            let missing = repository.copy_submodules(&listing, repository.root())?;
            let submodules: Vec<_> = missing.iter().map(|path| path.to_string_lossy()).collect();
            let names = match submodules.len() {
                0 => return Ok(Vec::new()),
                1..=SHOWN => submodules.join(", "),
                count => format!("{} and {} more", submodules[..SHOWN].join(", "), count - SHOWN),
            };
            Ok(vec![format!(
                "your checkout lacks these submodules, so tasks see empty folders too: {names}; \
                 run `git submodule update --init --recursive`"
            )])
        })
        .await
    }

    /// Without the filter, tasks would see pointers in place of files and commit files in place
    /// of pointers.
    pub(crate) fn check_lfs(&self, listing: &Listing) -> Result<()> {
        let uses_lfs = |line: &str| {
            !line.trim_start().starts_with('#')
                && line.split_whitespace().skip(1).any(|word| word == "filter=lfs")
        };
        let objects = listing.attribute_files().map(|(_, object)| object.id.to_string());
        let contents = self.read_objects(&objects.collect::<Vec<_>>())?;
        let user = listing.attribute_files().zip(contents).find(|(_, content)| {
            String::from_utf8_lossy(content.as_deref().unwrap_or_default()).lines().any(uses_lfs)
        });
        let Some(((path, _), _)) = user else { return Ok(()) };
        let is_set = |name| self.config().get(name).is_some_and(|command| !command.is_empty());
        let configured = is_set("filter.lfs.process") || is_set("filter.lfs.clean");
        if configured && self.git("lfs version").run().is_ok() {
            Ok(())
        } else {
            Err(Error::LfsMissing(path.clone()))
        }
    }

    pub fn listing(&self, commit: &CommitId) -> Result<Arc<Listing>> {
        let listings = || self.0.listings.lock();
        if let Some(listing) = listings().get(commit) {
            return Ok(listing);
        }
        let output = match self.git("ls-tree -r -z --full-tree").arg(commit.as_str()).run() {
            Ok(output) => output,
            Err(error) => return self.commit_named(commit.as_str()).and(Err(error)),
        };
        Ok(listings().add(Listing::new(commit.clone(), Object::parse_all(&output, 2)?)))
    }

    pub(crate) fn edits_between(&self, from: &CommitId, to: &CommitId) -> Result<Vec<Edit>> {
        let git = self.git("diff-tree -r -z --raw --no-renames --ignore-submodules=none");
        let read =
            |output: &mut dyn BufRead| RawChange::read_all(output).at("compare", self.root());
        let edit = |change: RawChange| Edit {
            path: change.path().to_owned(),
            object: change.new.map(|version| version.object),
        };
        Ok(git.args([from.as_str(), to.as_str()]).stream(read)?.into_iter().map(edit).collect())
    }
}
