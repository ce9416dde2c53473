//! A watched worktree is not scanned, and its index stays true. `tests/watching.rs` holds the
//! watch against `git status`, with the real sandbox.

use super::*;
use crate::fixture::Scratch;

async fn watched(fixture: &Fixture) -> Worktree {
    lease(fixture, "run", &Workspace::default(), SANDBOXED, WorktreeUse::Commands).await
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn only_reported_paths_are_read_until_events_are_lost() {
    let fixture = Fixture::new(&[("d/a", "a"), ("b", "b")]).await;
    let mut worktree = watched(&fixture).await;
    // No sandbox reveals this link, so only a scan can find the write through it.
    command(&fixture, &mut worktree, "ln d/a ~/link; echo new | tee ~/link b");
    assert_eq!(worktree.commit("Change").await.unwrap().unwrap().files, ["b"]);

    let queue = std::fs::read_to_string("/proc/sys/fs/inotify/max_queued_events").unwrap();
    let paused = fixture.pool.0.shared.watcher.pause().unwrap();
    for _ in 0..queue.trim().parse().unwrap() {
        std::fs::write(worktree.path().join("b"), "new").unwrap();
    }
    command(&fixture, &mut worktree, "echo unheard > c");
    drop(paused);
    assert_eq!(worktree.commit("Change").await.unwrap().unwrap().files, ["b", "c", "d/a"]);
}

#[tokio::test]
async fn a_restored_file_is_clean_to_git_without_a_new_index() {
    for format in ["sha1", "sha256"] {
        let files = [("a", "a"), ("d/a-longer-name", "b"), ("e", "e")];
        let scratch = Scratch::with_repository(&format!("--object-format={format}"), &files);
        scratch.sh("repo", "git config feature.manyFiles true");
        let fixture = Fixture::open(scratch, "repo").await;
        let mut worktree = watched(&fixture).await;
        let index =
            command(&fixture, &mut worktree, "echo x > d/a-longer-name; rm e; ls -i ../git/index");
        worktree.release().await;

        let mut worktree = watched(&fixture).await;
        let script =
            "ls -i ../git/index; git diff-index --exit-code HEAD; git fsck --no-dangling >&2";
        assert_eq!(command(&fixture, &mut worktree, script), index);
    }
}
