//! The examples in `--help`. A test parses each, so that none uses a removed flag.

use clap::Command;

use crate::terminal::{BOLD, styled};

/// What it is for, and the command line.
type Example = (&'static str, &'static str);

const OVERVIEW: &[Example] = &[
    ("Try it, with no key and no cost", "orch demo"),
    ("Review the current branch", "orch run review"),
    ("Review each request in CI", "orch init"),
    ("See a workflow's items and its cost", "orch plan workflow.yaml"),
    ("Run it under a cap", "orch run workflow.yaml --budget-usd 20"),
    ("Go on where it stopped", "orch resume --budget-usd 50"),
];

/// Each is shown under the command that it calls.
const BY_COMMAND: &[Example] = &[
    ("Review the current branch; exit 4 on a serious finding", "orch run review --fail-on high"),
    ("Review uncommitted work too", "orch run review --dirty -i base=main"),
    ("Make a failing command pass", "orch run fix -i command='npm test'"),
    ("Do five items, and forecast the rest", "orch run workflow.yaml --sample 5"),
    ("Run under a cap, with a report", "orch run workflow.yaml --budget-usd 20 --html report.html"),
    ("Continue this repository's latest run", "orch resume"),
    ("Raise its cap to $50 in all", "orch resume --budget-usd 50"),
    ("Move it to the newer main branch", "orch resume --onto origin/main"),
    ("After an edit to the workflow, redo what failed", "orch retry"),
    ("Correct an input of a shipped workflow", "orch retry -i verify='npm test'"),
    ("Have one item changed", "orch retry 'convert[src/a.js]' --note 'Keep the old export.'"),
    ("Collect the comments on the latest run's requests", "orch notes > notes.json"),
    ("Keep the latest run for another machine", "orch export -o run.tar"),
    ("In a clone there", "orch import run.tar"),
    ("Report every mistake; needs no key", "orch validate workflow.yaml"),
    ("Also check that it only reads", "orch validate workflow.yaml --max-tier read-only"),
    ("See what a review would cover", "orch plan review -i base=main"),
    ("Get the plan for a program", "orch plan workflow.yaml --json"),
    ("Stop the latest run", "orch cancel"),
    ("Stop one of its items", "orch cancel 'convert[src/a.js]'"),
    ("List another repository's runs", "orch runs -C ../shop"),
    ("Show the latest run's result", "orch show"),
    ("Read an item's transcript", "orch show 'convert[src/a.js]'"),
    ("See where each part of its prompt came from", "orch show 'convert[src/a.js]' --prompt"),
    (
        "Redo a task's first compaction with a cheaper model",
        "orch replay \"$RUN\" migrate 1 --model anthropic/claude-haiku-5-5",
    ),
    ("Set up for the CI that this repository uses", "orch init"),
    ("Choose the CI", "orch init --ci gitlab"),
    ("Also write a starter workflow", "orch init --workflow"),
    (
        "Start a workflow of your own from the shipped review",
        "orch shipped review > my-review.yaml",
    ),
    ("Score each variant of a suite", "orch eval suite.yaml --budget-usd 20 --plot eval.svg"),
    ("Draft a suite from this repository's bug fixes", "orch eval draft > suite.yaml"),
    ("Import AACR-Bench", "orch eval import ../aacr-bench --repos ../clones > suite.yaml"),
    ("Before the review of request 12", "orch threads --pr 12 > threads.json"),
    ("In a request's CI job, with GITHUB_TOKEN or GITLAB_TOKEN set", "orch publish"),
    ("See what would be posted to request 12", "orch publish --pr 12 --dry-run"),
    ("Push the merged branches, and open a request for each", "orch publish --branches"),
    ("Write the latest run as one page", "orch report --html report.html"),
    ("Print its summary", "orch report --markdown /dev/stdout"),
    ("Take up to four tasks at once", "orch worker --queue nats://127.0.0.1:4222 -j 4"),
    ("See what has not been used for 30 days", "orch clean --dry-run"),
    ("Keep at most 10 GB", "orch clean --max-size 10G"),
    ("With scripted replies: no key, no cost", "orch demo"),
    ("With a real model", "orch demo --model anthropic/claude-sonnet-5-5"),
    ("Try each configured model, for under a cent each", "orch doctor --live"),
    ("Try one model", "orch doctor --live --model bedrock/global.anthropic.claude-sonnet-5-5"),
    ("Refresh the schema that `orch init --workflow` wrote", "orch schema > .orch/schema.json"),
    ("bash", "orch completions bash > ~/.local/share/bash-completion/completions/orch"),
    ("zsh, with ~/.zfunc in its fpath", "orch completions zsh > ~/.zfunc/_orch"),
    ("fish", "orch completions fish > ~/.config/fish/completions/orch.fish"),
];

pub(super) fn overview() -> String {
    section(OVERVIEW)
}

pub(super) fn add_to(command: Command) -> Command {
    let is_its_own = |(_, line): &Example| line.split(' ').nth(1) == Some(command.get_name());
    let examples: Vec<_> = BY_COMMAND.iter().copied().filter(is_its_own).collect();
    if examples.is_empty() { command } else { command.after_help(section(&examples)) }
}

fn section(examples: &[Example]) -> String {
    let entries: Vec<_> =
        examples.iter().map(|(purpose, line)| format!("  # {purpose}\n  {line}")).collect();
    format!("{}\n{}", styled(BOLD.underline(), "Examples:"), entries.join("\n\n"))
}

#[cfg(test)]
mod tests {
    use clap::{CommandFactory, Parser};

    use super::*;
    use crate::cli::Cli;

    #[test]
    fn every_example_parses() {
        for (_, line) in OVERVIEW.iter().chain(BY_COMMAND) {
            let words = shlex::split(line).unwrap().into_iter().take_while(|word| word != ">");
            if let Err(error) = Cli::try_parse_from(words) {
                panic!("{line}\n{error}");
            }
        }
    }

    #[test]
    fn every_command_that_takes_an_argument_has_an_example() {
        for command in Cli::command().get_subcommands() {
            let is_bare = command.get_arguments().next().is_none();
            assert!(is_bare || command.get_after_help().is_some(), "{}", command.get_name());
        }
    }
}
