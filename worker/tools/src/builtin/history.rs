//! The change under review, and what came before it: `show_diff`, `file_history` and reading a
//! file at the base.
//!
//! The cache repeats these reads on a later push and compares the results. So they hold no commit
//! id, no relative date and no commit of the change itself, whose messages may be reworded.

use std::ops::ControlFlow;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use orch_base::diff;
use orch_base::git::CommitId;
use orch_base::secrets::Masker;
use orch_base::text::{clip, decode, is_binary, plural};
use orch_git::log::{Comparison, Logged};
use orch_git::{RawChange, Repository};
use serde::Deserialize;

use super::Answer;
use super::error::{ToolError, shown};
use super::files::Files;
use super::root::LastLink;
use crate::comparison;

/// Once a diff is this long, further files are only named.
const MAX_DIFF_BYTES: usize = 4 << 20;
const MAX_COMMITS: usize = 20;
const LINE_CHARS: usize = 200;
const BODY_CHARS: usize = 400;

#[derive(Clone)]
pub struct History {
    pub repository: Repository,
    /// Where the task starts.
    pub commit: CommitId,
    pub diff_base: CommitId,
}

#[derive(Deserialize)]
pub(super) struct Subject {
    #[serde(default)]
    pub(super) path: String,
}

struct Diff {
    files: Arc<Files>,
    text: String,
    hidden: usize,
}

impl Subject {
    /// The path as git knows it. It need not exist, since the change may have deleted it.
    pub(super) fn locate(self, files: &Files) -> Result<PathBuf, ToolError> {
        let location = files.root.locate(self.path.as_ref(), LastLink::Keep)?;
        let is_folder = files.root.kind(&location.real).is_ok_and(|kind| kind.is_dir());
        for path in [&location.named, &location.real] {
            let rules = &files.policy.read;
            if is_folder { rules.check_folder(path) } else { rules.check(path) }?;
        }
        Ok(location.real)
    }
}

impl History {
    pub(super) async fn show_diff(
        &self,
        files: &Arc<Files>,
        path: PathBuf,
    ) -> Result<Answer, ToolError> {
        let diff = Diff { files: Arc::clone(files), text: String::new(), hidden: 0 };
        let diff = self.repository.compare(self.range(), &path, diff, Diff::add).await;
        let Diff { mut text, hidden, .. } = diff.map_err(unreadable)?;
        if hidden > 0 {
            text += &format!("[Permission rules hide {}.]\n", plural(hidden, "changed file"));
        }
        if text.pop().is_none() {
            text = format!("The change touches nothing at `{}`.", shown(&path));
        }
        Ok(Answer::about(path, text))
    }

    pub(super) async fn file_history(
        &self,
        files: &Files,
        path: PathBuf,
    ) -> Result<Answer, ToolError> {
        let log = self.repository.log(self.range(), &path, MAX_COMMITS + 1).await;
        let log = log.map_err(unreadable)?;
        let entries = log.commits.iter().take(MAX_COMMITS).map(|commit| entry(commit, files));
        let mut lines: Vec<_> = entries.collect();
        if lines.is_empty() {
            lines.push(format!("No commit before this change touches `{}`.", shown(&path)));
        }
        if log.commits.len() > MAX_COMMITS {
            lines.push(format!("[These are the latest {MAX_COMMITS} commits.]"));
        } else if log.is_shallow {
            lines.push("[The clone is shallow, so earlier commits may be missing.]".to_owned());
        }
        Ok(Answer::about(path, lines.join("\n")))
    }

    /// The file as it was before the change, masked.
    pub(super) async fn text_at_base(
        &self,
        files: &Files,
        path: &Path,
    ) -> Result<String, ToolError> {
        let failed = |what: &str| ToolError::Failed(format!("`{}` {what}.", shown(path)));
        // Git would follow a link to a file that a rule hides.
        let links = self.repository.links(&self.diff_base).await.map_err(unreadable)?;
        if let Some((link, target)) = links.iter().find(|(link, _)| path.starts_with(link)) {
            return Err(failed(&format!(
                "is not a file at the base: `{link}` links to `{target}`"
            )));
        }
        let read = self.repository.read_files(&self.diff_base, [path.to_string_lossy()]).await;
        match read.map_err(unreadable)?.pop().flatten() {
            None => Err(failed("is not a file at the base. For a renamed one, use its old name")),
            Some(bytes) if is_binary(&bytes) => {
                Err(failed("is a binary file, so it cannot be shown"))
            }
            Some(bytes) => Ok(files.masker.mask(&decode(&bytes).text).into_owned()),
        }
    }

    pub(crate) fn range(&self) -> (&CommitId, &CommitId) {
        (&self.diff_base, &self.commit)
    }
}

impl Diff {
    fn add(&mut self, change: &RawChange, comparison: Option<Comparison>) -> ControlFlow<()> {
        if !change.paths().all(|path| self.files.policy.read.permits(path)) {
            self.hidden += 1;
            return ControlFlow::Continue(());
        }
        for (sign, side, version) in [("---", "a", &change.old), ("+++", "b", &change.new)] {
            self.text += &match version {
                Some(version) => format!("{sign} {side}/{}\n", shown(&version.path)),
                None => format!("{sign} /dev/null\n"),
            };
        }
        let modes = [&change.old, &change.new]
            .map(|it| it.as_ref().map(|it| format!("{:o}", it.object.mode)));
        match modes {
            [Some(old), Some(new)] if old != new => {
                self.text += &format!("[Mode {old} to {new}.]\n")
            }
            [None, Some(new)] if new != "100644" => self.text += &format!("[Mode {new}.]\n"),
            _ => {}
        }
        self.text += &match comparison {
            Some(Comparison::Lines(lines)) => hunks(&lines, &self.files.masker),
            Some(Comparison::Binary) => "[A binary file.]\n".to_owned(),
            Some(Comparison::TooLarge) => "[Too large to compare.]\n".to_owned(),
            None => "[Left out, as the diff is too long. Ask for this path alone.]\n".to_owned(),
        };
        if self.text.len() > MAX_DIFF_BYTES {
            ControlFlow::Break(())
        } else {
            ControlFlow::Continue(())
        }
    }
}

fn entry(commit: &Logged, files: &Files) -> String {
    let [author, message] = [&commit.author, &commit.message].map(|text| files.masker.mask(text));
    let (subject, body) = message.split_once('\n').unwrap_or((&message, ""));
    let (author, subject) = (clip(&author, LINE_CHARS), clip(subject, LINE_CHARS));
    let mut text = format!("{} {author}: {subject}", commit.date);
    let reason: Vec<_> = body.trim().lines().take_while(|line| !line.trim().is_empty()).collect();
    if !reason.is_empty() {
        text += &format!("\n    {}", clip(&reason.join(" "), BODY_CHARS));
    }
    text
}

fn unreadable(error: orch_git::Error) -> ToolError {
    ToolError::Failed(format!("Cannot read the history: {error}."))
}

fn hunks(comparison: &str, masker: &Masker) -> String {
    let lines = diff::whole(comparison);
    let texts = comparison::masked(&lines, masker);
    let changed = (0..lines.len()).filter(|at| lines[*at].sign != ' ');
    diff::numbered(&diff::hunks_around(&comparison::with_texts(&lines, &texts), changed))
}
