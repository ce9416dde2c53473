//! A refactor that is corrected, moved to newer commits and carried over many nights.

mod choosing;
mod diagnosis;
mod nights;
mod onto;
mod retry;

use std::collections::BTreeSet;

use crate::support::*;

/// `src/NAME.txt` for each name, with the text `old`.
fn with_files(names: &str) -> Project {
    let project = Project::new();
    names.chars().for_each(|name| project.write(&format!("repo/src/{name}.txt"), "old\n"));
    project.commit(&[]);
    project
}

/// One agent for each file, and a merge into `result`. The arguments are further keys of each.
fn migration(task: &str, merge: &str) -> String {
    format!(
        "tasks:\n  t: {{for_each: {{files: 'src/*.txt'}}, prompt: 'Job=${{{{ item.path }}}}', attempts: 1, {task}}}\n  \
         land: {{merge: t, branch: result, {merge}}}\n"
    )
}

const IS_NEW: &str = "verify: 'grep -q new ${{ item.path }}'";

fn migrating(request: &Request) -> Reply {
    steps([write(request.job(), "new\n"), done()])(request)
}

/// The jobs of the requests that `action` makes.
fn paid_for(server: &Server, action: impl FnOnce()) -> String {
    let before = server.requests().len();
    action();
    let jobs: BTreeSet<_> =
        server.requests()[before..].iter().map(|it| it.job().to_owned()).collect();
    Vec::from_iter(jobs).join(" ")
}

fn retry(project: &Project, flags: &[&str]) -> Finished {
    project.orch(&[&["retry", "--json"], flags].concat())
}

fn on_result(project: &Project, name: char) -> String {
    project.git(&["show", &format!("result:src/{name}.txt")])
}
