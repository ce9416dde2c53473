//! Editing tasks on a large tree, from an empty cache, against a worktree for each.

use anyhow::{Context, Result, ensure};
use serde_json::json;

use crate::support::model::{Call, Model, Script};
use crate::support::project::{FanOut, Outcome, Project};
use crate::support::table::{Row, Target};
use crate::support::{Setup, linux};

const AT_ONCE: usize = 2;
const EDITS: usize = 200;
pub(super) const FILE: &str = "kernel/bounds.c";

pub(super) fn run(setup: &Setup) -> Result<Vec<Row>> {
    let project = linux::project(setup)?;
    let added = linux::add_worktree(&project)?;
    let edits = edit_with_tools(&project)?.cost.wall;
    let one_worktree = added + linux::remove_worktree(&project)?;

    // As if two could be made side by side at no cost, and the edit and its commit were free.
    let theirs = one_worktree * (EDITS / AT_ONCE) as u32;
    let row = Row::new("200 editing tasks on the Linux tree, `-j 2`", format!("{edits:.1?}"));
    let baseline = format!("a worktree for each {theirs:.0?}");
    Ok(vec![row.against(&baseline, theirs.div_duration_f64(edits), Target::AtLeast(15.0))])
}

fn edit_with_tools(project: &Project) -> Result<Outcome> {
    let script = Script::new(|job| {
        let edit = json!({"old": "int main(", "new": format!("{}\nint main(", mark(job))});
        vec![
            Call { tool: "read_file", arguments: json!({"path": FILE}), proof: "int main(".into() },
            Call {
                tool: "edit_file",
                arguments: json!({"path": FILE, "edits": [edit]}),
                proof: FILE.into(),
            },
        ]
    });
    edit(project, script, &FanOut { items: EDITS, at_once: AT_ONCE, tier: "read-write" })
}

pub(super) fn edit_with_commands(project: &Project, work: &FanOut) -> Result<Outcome> {
    let script = Script::new(|job| {
        let command = format!("echo '{}' | tee -a {FILE}", mark(job));
        vec![Call { tool: "bash", arguments: json!({"command": command}), proof: mark(job) }]
    });
    edit(project, script, work)
}

/// Checks that each task's branch adds its own line and nothing else.
fn edit(project: &Project, script: Script, work: &FanOut) -> Result<Outcome> {
    let outcome = project.run(&Model::serve(script)?, work, &[])?;
    for (job, task) in outcome.tasks.iter().enumerate() {
        let branch = task["branch"].as_str().context("a task left no branch")?;
        let diff = project.git(&["diff-tree", "--patch", "--unified=0", "HEAD", branch])?;
        let is_change = |line: &&str| line.starts_with(['+', '-']) && !line.ends_with(FILE);
        let changes: Vec<_> = diff.lines().filter(is_change).collect();
        ensure!(changes == [format!("+{}", mark(&job.to_string()))], "{branch} has:\n{diff}");
    }
    Ok(outcome)
}

fn mark(job: &str) -> String {
    format!("#define JOB {job}")
}
