//! Every changed file between two commits with its diff, from one run of `git diff-tree`.
//!
//! Attributes come from the older commit. The result then does not depend on the user's checkout,
//! and a change cannot avoid review by marking its files as generated.

use std::io::{self, BufRead};
use std::path::Path;

use orch_base::git::CommitId;

use crate::decoded_diff::DecodedDiff;
use crate::{At, Error, Git, RawChange, Repository, Result, join_paths};

const CONTEXT_LINES: usize = 3;
const ATTRIBUTES: [&str; 3] = ["diff", "linguist-generated", "gitlab-generated"];

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FileChange {
    pub path: String,
    /// Its former name, if it was renamed.
    pub moved_from: Option<String>,
    pub is_deleted: bool,
    pub kind: FileKind,
    /// What `.gitattributes` says, if it says anything.
    pub is_generated: Option<bool>,
    pub patch: Patch,
    /// Added and removed lines together.
    pub changed_lines: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FileKind {
    Text,
    Binary,
    /// It has the attribute `-diff` or `binary`.
    NotDiffed,
    Submodule,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Patch {
    /// A unified diff without its `index` line, whose ids are noise and vary in length.
    Text(String),
    TooLarge {
        bytes: usize,
    },
}

impl Repository {
    /// In git's order. For a diff of more than `max_patch_bytes`, only the size is returned.
    pub async fn file_changes(
        &self,
        from: &CommitId,
        to: &CommitId,
        max_patch_bytes: usize,
    ) -> Result<Vec<FileChange>> {
        let (from, to) = (from.clone(), to.clone());
        self.abortable(move |repository| {
            let folder = tempfile::tempdir().at("make a folder in", &std::env::temp_dir())?;
            let view = AttributeView { repository, folder: folder.path() };
            view.load(&from)?;
            let git = view.git(
                "diff-tree -r -z --raw -p -M --no-ext-diff --no-textconv --ignore-submodules=none \
                 --submodule=short",
            );
            let diffs = git.args([from.as_str(), to.as_str()]).stream(|output| {
                read(output, max_patch_bytes).at("compare commits in", repository.root())
            })?;
            let attributes = view.attributes(diffs.iter().map(|(raw, _)| raw.path()))?;
            let describe = |((raw, diff), attributes)| {
                repository.describe(&raw, diff, attributes, max_patch_bytes)
            };
            diffs.into_iter().zip(attributes).map(describe).collect()
        })
        .await
    }

    fn describe(
        &self,
        raw: &RawChange,
        mut diff: Diff,
        Attributes { is_diffed, is_generated }: Attributes,
        max_bytes: usize,
    ) -> Result<FileChange> {
        let is_garbled = diff.text.contains(&0) || str::from_utf8(&diff.text).is_err();
        if (diff.is_binary && is_diffed || is_garbled)
            && let Some(decoded) = self.decoded_diff(raw, CONTEXT_LINES)?
        {
            diff.replace_content(raw, &decoded);
        }
        let last = raw.new.as_ref().or(raw.old.as_ref());
        let name = |path: &Path| path.to_string_lossy().into_owned();
        Ok(FileChange {
            path: name(raw.path()),
            moved_from: raw.paths().next().filter(|old| *old != raw.path()).map(name),
            is_deleted: raw.new.is_none(),
            kind: match diff.is_binary {
                true if is_diffed => FileKind::Binary,
                true => FileKind::NotDiffed,
                false if last.is_some_and(|it| it.object.is_submodule()) => FileKind::Submodule,
                false => FileKind::Text,
            },
            is_generated,
            changed_lines: diff.changed_lines,
            patch: match diff.bytes > max_bytes {
                true => Patch::TooLarge { bytes: diff.bytes },
                false => Patch::Text(String::from_utf8_lossy(&diff.text).into_owned()),
            },
        })
    }
}

struct Attributes {
    is_diffed: bool,
    is_generated: Option<bool>,
}

/// An empty worktree with an index that holds just a commit's `.gitattributes` files.
struct AttributeView<'a> {
    repository: &'a Repository,
    folder: &'a Path,
}

impl AttributeView<'_> {
    fn git(&self, command: &'static str) -> Git<'_> {
        let git = self.repository.git(command).in_tree(self.folder);
        git.env("GIT_INDEX_FILE", self.folder.join("index")).settings(["core.sparseCheckout=false"])
    }

    fn load(&self, commit: &CommitId) -> Result<()> {
        let mut entries = Vec::new();
        for (path, object) in self.repository.listing(commit)?.attribute_files() {
            entries.extend(format!("{:o} {}\t", object.mode, object.id).bytes());
            entries.extend(join_paths([path]));
        }
        if !entries.is_empty() {
            self.git("update-index -z --index-info").input(entries).run()?;
        }
        Ok(())
    }

    fn attributes<'p>(
        &self,
        paths: impl ExactSizeIterator<Item = &'p Path>,
    ) -> Result<Vec<Attributes>> {
        let (git, count) =
            (self.git("check-attr -z --cached --stdin").args(ATTRIBUTES), paths.len());
        let output = git.input(join_paths(paths)).run()?;
        // Each answer is a path, an attribute and its value.
        let values: Vec<_> = output.split(|&byte| byte == 0).skip(2).step_by(3).collect();
        if values.len() != count * ATTRIBUTES.len() {
            return Err(Error::unexpected_output("check-attr", &output));
        }
        let truth = |value: &[u8]| match value {
            b"unspecified" => None,
            value => Some(!matches!(value, b"unset" | b"false")),
        };
        let read = |[diff, linguist, gitlab]: &[&[u8]; 3]| Attributes {
            is_diffed: truth(diff) != Some(false),
            is_generated: truth(linguist).or(truth(gitlab)),
        };
        Ok(values.as_chunks().0.iter().map(read).collect())
    }
}

/// Git lists all the files, then prints their diffs in the same order.
fn read(output: &mut dyn BufRead, max_bytes: usize) -> io::Result<Vec<(RawChange, Diff)>> {
    let listed = RawChange::read_all(output)?;
    output.skip_until(0)?;
    let mut line = Vec::new();
    output.read_until(b'\n', &mut line)?;
    let diffs = listed.into_iter().map(|raw| {
        let mut diff = Diff::default();
        (0..raw.sections()).try_for_each(|_| diff.read_section(output, &mut line, max_bytes))?;
        Ok((raw, diff))
    });
    let diffs = diffs.collect::<io::Result<_>>()?;
    if line.is_empty() { Ok(diffs) } else { Err(out_of_step()) }
}

#[derive(Default)]
struct Diff {
    /// Stops growing at the limit.
    text: Vec<u8>,
    bytes: usize,
    changed_lines: usize,
    is_binary: bool,
}

impl Diff {
    /// Keeps git's own header, with its modes and renames.
    fn replace_content(&mut self, raw: &RawChange, DecodedDiff { note, hunks }: &DecodedDiff) {
        let is_header = |line: &&[u8]| !line.starts_with(b"--- ") && !line.starts_with(b"Binary ");
        let lines = self.text.split_inclusive(|byte| *byte == b'\n').take_while(is_header);
        let mut text = lines.collect::<Vec<_>>().concat();
        let [old, new] = [("a", &raw.old), ("b", &raw.new)].map(|(side, version)| match version {
            Some(version) => format!("{side}/{}", version.path.display()).replace('\n', "\\n"),
            None => "/dev/null".to_owned(),
        });
        text.extend(format!("{note}--- {old}\n+++ {new}\n{hunks}").bytes());
        let changed_lines = hunks.lines().filter(|line| line.starts_with(['+', '-'])).count();
        *self = Self { bytes: text.len(), text, changed_lines, is_binary: false };
    }

    /// `line` holds this section's first line on entry, and the next section's on return. Content
    /// lines have a prefix, so none is mistaken for a header.
    fn read_section(
        &mut self,
        output: &mut dyn BufRead,
        line: &mut Vec<u8>,
        max_bytes: usize,
    ) -> io::Result<()> {
        const START: &[u8] = b"diff --git ";
        if !line.starts_with(START) {
            return Err(out_of_step());
        }
        let mut is_in_hunk = false;
        loop {
            is_in_hunk |= line.starts_with(b"@@");
            self.changed_lines += usize::from(is_in_hunk && matches!(line[0], b'+' | b'-'));
            self.is_binary |= line.starts_with(b"Binary files ");
            if !line.starts_with(b"index ") {
                self.bytes += line.len();
                if self.bytes <= max_bytes {
                    self.text.append(line);
                }
            }
            line.clear();
            if output.read_until(b'\n', line)? == 0 || line.starts_with(START) {
                return Ok(());
            }
        }
    }
}

fn out_of_step() -> io::Error {
    io::Error::other("git's diffs do not match its list of files")
}
