//! The pool against real git. The judge of a commit is what `git add --all` makes of the same
//! edits in the user's checkout.

mod kills;
mod repositories;
mod saving;
mod setup;
mod slots;
mod watching;

use std::path::PathBuf;

use orch_agents::settings::{Sandbox, Workspace};
use orch_base::git::CommitId;
use orch_base::secrets::Masker;

use super::{Confinement, Lease, Pool, Touched, WorkspaceSpec, Worktree, WorktreeUse};
use crate::fixture::Fixture;

/// Leases a worktree for a task of the run `run`, whose base is the tag `base` or else the start.
async fn lease(
    fixture: &Fixture,
    run: &str,
    workspace: &Workspace,
    confinement: Confinement,
    usage: WorktreeUse,
) -> Worktree {
    let base = fixture.repository.resolve("base").await.unwrap_or(fixture.start.clone());
    let spec = WorkspaceSpec::new((run, &base), workspace, &Sandbox::default(), confinement, usage);
    let masker = Masker::default();
    let lease =
        Lease { start: &fixture.start, resume_from: None, session_id: "session", masker: &masker };
    fixture.pool.exclusive_for(lease, Some(spec.unwrap())).await.unwrap()
}

/// Ends the run, as far as the pool can tell, and starts another.
fn restart(fixture: &mut Fixture) {
    fixture.pool = Pool::new(fixture.scratch.open("repo").unwrap(), &fixture.scratch.path("cache"));
}

const SANDBOXED: Confinement = Confinement { has_alias: true, is_watchable: true };
const UNCONFINED: Confinement = Confinement { has_alias: false, is_watchable: false };

/// Runs a script as the `bash` tool would.
fn command(fixture: &Fixture, worktree: &mut Worktree, script: &str) -> String {
    worktree.touch(Touched::Unknown);
    fixture.scratch.sh(worktree.path(), script)
}

/// Runs a script that changes just `paths`, as the edit tools would.
fn edit(fixture: &Fixture, worktree: &mut Worktree, script: &str, paths: &[&str]) {
    fixture.scratch.sh(worktree.path(), script);
    worktree.touch(Touched::Paths(paths.iter().map(PathBuf::from).collect()));
}

/// Every name, kind, permission and content in the worktree.
fn contents(fixture: &Fixture, worktree: &Worktree) -> String {
    const LIST: &str = r#"find . ! -path ./.git -exec ls -ld {} + | awk '{ print $1, $9, $10, $11 }' | sort
        find . -type f ! -path ./.git -exec cksum {} + | sort"#;
    fixture.scratch.sh(worktree.path(), LIST)
}

fn tree_of(fixture: &Fixture, commit: &CommitId) -> String {
    fixture.sh(&format!("git ls-tree -r {commit}"))
}

/// Makes the change with known paths, scanned and watched, directly and through a resume, checking
/// each time that the slot comes back clean. Returns the tree, which must be the same for all.
async fn commit_every_way(fixture: &Fixture, script: &str, paths: &[&str]) -> String {
    let mut trees = Vec::new();
    for (known, is_watched) in [(true, false), (false, false), (false, true)] {
        let mut worktree = match is_watched {
            true => {
                lease(fixture, "run", &Workspace::default(), SANDBOXED, WorktreeUse::Commands).await
            }
            false => fixture.exclusive().await,
        };
        let (slot, clean) = (worktree.path().to_owned(), contents(fixture, &worktree));
        if known {
            edit(fixture, &mut worktree, script, paths);
        } else {
            command(fixture, &mut worktree, script);
        }
        let snapshot = worktree.snapshot().await.unwrap();
        for resume_from in [snapshot.as_ref(), None] {
            let change = worktree.commit("Change").await.unwrap().unwrap();
            let changed = fixture.repository.changed_files(&fixture.start, &change.commit).await;
            assert_eq!(change.files, changed.unwrap());
            let parents = fixture.sh(&format!("git rev-parse {}^@", change.commit));
            assert_eq!(parents.trim(), fixture.start.as_str());
            trees.push(tree_of(fixture, &change.commit));
            worktree.release().await;
            worktree = fixture.resume(resume_from).await;
        }
        assert_eq!((worktree.path(), contents(fixture, &worktree)), (slot.as_path(), clean));
        worktree.release().await;
    }
    assert!(trees.iter().all(|tree| *tree == trees[0]), "{trees:#?}");
    trees.remove(0)
}

async fn assert_commits_as_git_would(fixture: &Fixture, script: &str, paths: &[&str]) {
    let ours = commit_every_way(fixture, script, paths).await;
    assert_eq!(
        ours,
        fixture.sh(&format!("{script}\ngit add -A; git ls-tree -r $(git write-tree)"))
    );
}
