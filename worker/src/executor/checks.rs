//! Checks a result against the task's `paths`, `protect_tests` and `verify`.

mod excerpt;
mod missing;
mod protected;
mod verify;

use std::path::{Path, PathBuf};

use orch_agents::failure::{Failure, FailureKind};
use orch_base::text::abridge;
use orch_git::pool::{Omission, Omissions, Worktree};
use orch_process::Exit;
use orch_process::shell::ScriptResult;

use self::protected::Review;
use super::TaskContext;
use orch_tools::scope::partition;

const COMMAND_CHARS: usize = 200;
const PATHS_SHOWN: usize = 20;

/// Why a result failed a check.
#[derive(Clone, Debug)]
pub(crate) struct CheckFailure {
    /// For people: what failed, and the lines of its output that say why.
    pub failure: Failure,
    /// Sent to the model: the failed check and its output, masked and truncated.
    pub feedback: String,
}

impl CheckFailure {
    /// `command` is masked already.
    pub(super) fn of_command(kind: FailureKind, command: &str, ran: &ScriptResult) -> Self {
        Self::ended(kind, command, &ending(ran.exit), ran)
    }

    /// `how` completes a sentence about the command.
    fn ended(kind: FailureKind, command: &str, how: &str, ran: &ScriptResult) -> Self {
        let role = if kind == FailureKind::Setup { "setup" } else { "verify" };
        let brief = command.trim().replace('\n', "; ");
        let what = format!("the {role} command `{}` {how}", abridge(&brief, COMMAND_CHARS));
        let output = match ran.shown.trim_end() {
            "" => SILENCE.to_owned(),
            shown => format!("Its output:\n{shown}"),
        };
        let command = abridge(command.trim(), 10 * COMMAND_CHARS);
        let feedback = format!("The {role} command {how}:\n{command}\n\n{output}");
        Self { failure: with_output(kind, what, ran), feedback }
    }

    pub(super) fn lacks_a_program(&self) -> bool {
        missing::is_reported_in(&self.failure)
    }
}

/// The feedback's last line when the command printed nothing.
pub(super) const SILENCE: &str = "It printed nothing.";

pub(super) fn command_failure(kind: FailureKind, what: &str, ran: &ScriptResult) -> Failure {
    let failure = with_output(kind, format!("{what} {}", ending(ran.exit)), ran);
    if missing::program(ran) { missing::report(what, failure) } else { failure }
}

fn with_output(kind: FailureKind, headline: String, ran: &ScriptResult) -> Failure {
    let mut parts: Vec<String> = [headline].into_iter().chain(excerpt::of(&ran.shown)).collect();
    // The output ends with the same hint, unless that was cut off.
    let hint = ran.denial.clone().filter(|hint| !parts.iter().any(|line| line.contains(hint)));
    parts.extend(hint);
    Failure::new(kind, parts.join("\n"))
}

fn ending(exit: Exit) -> String {
    match exit {
        Exit::Code(code) => format!("exited with status {code}"),
        Exit::Signal(signal) => format!("was killed by signal {signal}"),
        Exit::OverLimit(excess) => format!("was killed for {excess}"),
        Exit::Unknown => "was killed".to_owned(),
    }
}

impl TaskContext<'_> {
    /// Checks a frozen worktree, whose commit would change the paths in `changed`.
    pub(super) async fn check(
        &self,
        worktree: &mut Worktree,
        changed: &[PathBuf],
    ) -> Result<Option<CheckFailure>, Failure> {
        let secrets = self.check_secrets(&worktree.omissions()).filter(|_| !changed.is_empty());
        if let Some(failed_check) = secrets.or_else(|| self.check_paths(changed)) {
            return Ok(Some(failed_check));
        }
        let additions = match self.review_tests(worktree, changed).await? {
            Review::Untouched => None,
            Review::Extended { files, original } => Some((files, original)),
            Review::Altered(files) => return Ok(Some(altered_tests(&self.masked_list(&files)))),
        };
        let failed_check = self.verify(worktree, None).await?;
        let Some((files, original)) = additions.filter(|_| failed_check.is_none()) else {
            return Ok(failed_check);
        };
        // Added lines can disable a test in ways that no pattern detects.
        let failed_check = self.verify_commit(&original, None).await?;
        Ok(failed_check
            .map(|failed_check| passes_by_additions(&self.masked_list(&files), failed_check)))
    }

    /// Fails if a secret was removed from a file, since the commit is not what the task wrote.
    pub(crate) fn check_secrets(&self, omissions: &Omissions) -> Option<CheckFailure> {
        let tainted = omissions.iter().filter(|(_, why)| **why == Omission::Secret);
        let files = self.masked_list(&tainted.map(|(path, _)| path).collect::<Vec<_>>());
        let message = format!(
            "it wrote a secret into {files}, which is stored without it; have the file name the \
             variable instead, or add the file to `.gitignore`"
        );
        let feedback = format!(
            "The value of a secret variable must not be committed, and you wrote one into: {files}\n\
             Delete those files, or have them name the variable instead."
        );
        let failure = Failure::new(FailureKind::OutOfScope, message);
        (!files.is_empty()).then_some(CheckFailure { failure, feedback })
    }

    fn check_paths(&self, changed: &[PathBuf]) -> Option<CheckFailure> {
        let paths = &self.assignment.checks.paths;
        let (_, outside) = partition(paths, changed);
        if outside.is_empty() {
            return None;
        }
        let (files, scope) = (self.masked_list(&outside), self.masked_list(paths));
        let message = format!("it changed files outside its `paths` ({scope}): {files}");
        let feedback = format!(
            "This task may change only these paths: {scope}\nYou also changed: {files}\n\
             Put those back as they were, and delete any of them that you added."
        );
        Some(CheckFailure { failure: Failure::new(FailureKind::OutOfScope, message), feedback })
    }

    async fn review_tests(
        &self,
        worktree: &mut Worktree,
        changed: &[PathBuf],
    ) -> Result<Review, Failure> {
        if self.assignment.checks.protects_tests
            && !changed.is_empty()
            && let Some(snapshot) = worktree.current_snapshot().await?
        {
            let review = protected::review(self.repository(), self.assignment, snapshot, changed);
            return Ok(review.await?);
        }
        Ok(Review::Untouched)
    }

    pub(super) fn masked_list(&self, paths: &[impl AsRef<Path>]) -> String {
        self.masker().mask(&listed(paths)).into_owned()
    }
}

const TO_ALLOW: &str = "To allow that, set `protect_tests` to false.";
const IF_A_TEST_IS_WRONG: &str = "If a test is itself wrong, hand in `blocked` and explain.";

fn altered_tests(files: &str) -> CheckFailure {
    let message =
        format!("it changed, skipped or deleted existing tests, or their settings, in {files}");
    let feedback = format!(
        "You may add tests, but not change, skip or delete existing ones or their settings, as you \
         did in: {files}\nPut those lines back as they were. {IF_A_TEST_IS_WRONG}"
    );
    let failure = Failure::new(FailureKind::OutOfScope, format!("{message}\n{TO_ALLOW}"));
    CheckFailure { failure, feedback }
}

fn passes_by_additions(files: &str, without: CheckFailure) -> CheckFailure {
    let message = format!(
        "it passes only with its additions to the tests or their settings, in {files}\n{TO_ALLOW}\n\
         Without them, {}",
        without.failure
    );
    let feedback = format!(
        "Your change must also pass without what you added to the tests or their settings, in: \
         {files}\n{IF_A_TEST_IS_WRONG} This is how it fails without those additions.\n\n{}",
        without.feedback
    );
    CheckFailure { failure: Failure::new(FailureKind::OutOfScope, message), feedback }
}

pub(super) fn listed(paths: &[impl AsRef<Path>]) -> String {
    let shown = paths.iter().take(PATHS_SHOWN).map(|path| path.as_ref().to_string_lossy());
    let shown = shown.collect::<Vec<_>>().join(", ").replace(char::is_control, "?");
    match paths.len().saturating_sub(PATHS_SHOWN) {
        0 => shown,
        more => format!("{shown} and {more} more"),
    }
}
