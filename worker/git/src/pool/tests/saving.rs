//! What goes into a commit or a snapshot, and what a task leaves behind.

use super::{assert_commits_as_git_would, command, contents, edit};
use crate::Error;
use crate::fixture::{Fixture, Scratch};
use crate::pool::{Pool, SlotState, Touched};

#[tokio::test]
async fn modes_links_binaries_and_ignored_files() {
    let files = [("a", "a"), ("run", "r"), ("d/gone", "g"), ("same", "s"), ("x.log", "tracked")];
    let scratch = Scratch::with_repository("", &files);
    scratch.sh("repo", "echo '*.log' > .gitignore; echo mine > .git/info/exclude; save");
    let script = r"printf '\0\377' > a; chmod +x run; rm -r d; printf s > same; ln -s a link
        mkdir -p n/m; echo n > n/m/new; echo i > n/i.log; echo t > x.log; echo m > mine";
    let paths = ["a", "run", "d/gone", "same", "link", "n/m/new", "n/i.log", "x.log", "mine"];
    assert_commits_as_git_would(&Fixture::open(scratch, "repo").await, script, &paths).await;
}

#[tokio::test]
async fn any_file_name() {
    let names = ["a b", "é", "-rf", ":(top)x", ":!y", "*", "q\"\\", "l\nb", "t\t", "[z]"];
    let fixture = Fixture::new(&names.map(|name| (name, "old"))[..5]).await;
    let script = names.map(|name| format!("echo new > './{name}'\n")).concat();
    assert_commits_as_git_would(&fixture, &script, &names).await;
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_name_that_is_not_utf8() {
    let fixture = Fixture::new(&[]).await;
    let mut worktree = fixture.exclusive().await;
    command(&fixture, &mut worktree, r"echo x > $'\xff'");
    let change = worktree.commit("Add").await.unwrap().unwrap();
    assert!(super::tree_of(&fixture, &change.commit).ends_with("\t\"\\377\"\n"));
}

#[tokio::test]
async fn files_folders_and_links_trade_places() {
    let fixture = Fixture::new(&[("f", "f"), ("d/a", "a"), ("l/a", "a"), ("m/a", "m")]).await;
    let script = "rm -r f d l; mkdir f; echo x > f/x; echo d > d; mv m moved; ln -s moved l";
    assert_commits_as_git_would(&fixture, script, &["f", "f/x", "d", "l", "m", "moved"]).await;
}

#[tokio::test]
async fn a_write_through_a_link_changes_its_target() {
    let scratch = Scratch::with_repository("", &[("AGENTS.md", "a"), ("d/a", "a")]);
    scratch.sh("repo", "ln -s AGENTS.md CLAUDE.md; ln -s d dir; save");
    let fixture = Fixture::open(scratch, "repo").await;
    let script = "echo new > CLAUDE.md; echo new > dir/b";
    assert_commits_as_git_would(&fixture, script, &["CLAUDE.md", "dir/b"]).await;
}

#[tokio::test]
async fn line_ends_and_filters() {
    let scratch = Scratch::with_repository("", &[("legacy.txt", "old\r\n"), ("w.bat", "w\n")]);
    scratch.sh(
        "repo",
        r"git config filter.up.clean 'tr a-z A-Z'; git config filter.up.smudge 'tr A-Z a-z'
        printf '* text=auto\n*.bat eol=crlf\n*.up filter=up\n' > .gitattributes
        echo one > f.up; save",
    );
    let fixture = Fixture::open(scratch, "repo").await;
    let script = r"for f in legacy.txt new.txt w.bat; do printf 'new\r\n' > $f; done; echo two > f.up
        echo '*.txt2 -text' >> .gitattributes; printf 'raw\r\n' > r.txt2";
    let paths = ["legacy.txt", "new.txt", "w.bat", "f.up", ".gitattributes", "r.txt2"];
    assert_commits_as_git_would(&fixture, script, &paths).await;
    let stored = fixture.sh("git show :legacy.txt :new.txt :w.bat :f.up :r.txt2");
    assert_eq!(stored, "new\r\nnew\nnew\nTWO\nraw\r\n");
}

#[tokio::test]
async fn files_that_need_no_index_still_get_their_modes_and_filters() {
    let scratch = Scratch::with_repository("", &[("legacy.txt", "old\r\n"), ("run", "r")]);
    scratch.sh(
        "repo",
        r"git config filter.up.clean 'tr a-z A-Z'; chmod +x run
        printf '* text=auto\n*.up filter=up\n' > .gitattributes; save",
    );
    let fixture = Fixture::open(scratch, "repo").await;
    let script = "mkdir d; for f in legacy.txt run d/f.up ./-n; do echo new > $f; done";
    assert_commits_as_git_would(&fixture, script, &["legacy.txt", "run", "d/f.up", "-n"]).await;
    assert_eq!(fixture.sh("git show :d/f.up"), "NEW\n");
}

#[tokio::test]
async fn a_filter_never_runs_the_worktrees_copy_of_its_script() {
    let scratch = Scratch::with_repository("", &[("clean.sh", "tr a-z A-Z")]);
    scratch.sh(
        "repo",
        "git config filter.up.clean 'sh clean.sh'; echo '*.up filter=up' > .gitattributes; save",
    );
    let fixture = Fixture::open(scratch, "repo").await;
    let mut worktree = fixture.exclusive().await;
    command(&fixture, &mut worktree, "echo 'echo planted' > clean.sh; echo text > f.up");
    let change = worktree.commit("Change").await.unwrap().unwrap();
    assert_eq!(fixture.show(&change.commit, "f.up"), "TEXT\n");
}

#[tokio::test]
async fn a_task_that_changes_nothing_makes_nothing() {
    let fixture = Fixture::new(&[("a", "a")]).await;
    let objects = fixture.sh("git count-objects; git for-each-ref");
    let mut worktree = fixture.exclusive().await;
    assert_eq!(worktree.snapshot().await.unwrap(), None);
    command(&fixture, &mut worktree, "printf a > a; mkdir empty");
    assert_eq!(worktree.snapshot().await.unwrap().as_ref(), Some(&fixture.start));
    assert_eq!(worktree.snapshot().await.unwrap(), None);
    assert_eq!(worktree.commit("Nothing").await.unwrap(), None);
    assert_eq!(fixture.sh("git count-objects; git for-each-ref"), objects);
}

#[tokio::test]
async fn a_commit_sees_what_a_background_job_wrote_after_the_snapshot() {
    let fixture = Fixture::new(&[("a", "a")]).await;
    let mut worktree = fixture.exclusive().await;
    worktree.touch(Touched::Unknown);
    worktree.snapshot().await.unwrap();
    fixture.scratch.sh(worktree.path(), "touch -r a ../time; printf b > a; touch -r ../time a");
    worktree.touch(Touched::Unknown);
    assert_eq!(worktree.commit("Late").await.unwrap().unwrap().files, ["a"]);
}

#[tokio::test]
async fn a_resumed_session_sees_its_edits_ignored_or_not() {
    let fixture = Fixture::new(&[("a", "a\n"), (".gitignore", ".env\nbuild")]).await;
    let mut worktree = fixture.exclusive().await;
    edit(&fixture, &mut worktree, "echo port > .env", &[".env"]);
    let first = worktree.snapshot().await.unwrap().unwrap();
    command(&fixture, &mut worktree, "echo b > a; mkdir build; echo o > build/o");
    let second = worktree.snapshot().await.unwrap().unwrap();
    drop(worktree);
    fixture.sh("git gc -q --prune=now");
    assert_eq!(fixture.show(&first, ".env"), "port\n");

    let mut resumed = fixture.resume(Some(&second)).await;
    let seen = command(&fixture, &mut resumed, "cat .env; ls; git status -s; git rev-parse HEAD");
    assert_eq!(seen, format!("port\na\n M a\n{}\n", fixture.start));
    let change = resumed.commit("Done").await.unwrap().unwrap();
    assert_eq!(change.files, ["a"]);
    resumed.release().await;

    fixture.repository.drop_snapshots(["another"]).await.unwrap();
    fixture.sh(&format!("git gc -q --prune=now; git cat-file -e {}", change.commit));
    fixture.repository.drop_snapshots(["session"]).await.unwrap();
    fixture.sh("git gc -q --prune=now");
    assert!(fixture.repository.resolve(second.as_str()).await.is_err());
}

#[tokio::test]
async fn an_agents_git_works_and_stays_in_its_slot() {
    const USER: &str = "cksum .git/index .git/HEAD .git/config a; git stash list; git branch";
    let fixture = Fixture::new(&[("a", "a\n")]).await;
    let before = fixture.sh(USER);
    let mut worktree = fixture.exclusive().await;
    let seen = command(
        &fixture,
        &mut worktree,
        "echo b > a; git diff --name-only; git stash -q; git status -s; git stash apply -q
        git config core.hooksPath .husky; git switch -qc mine; git commit -qam mine
        git log --format=%an:%s main..",
    );
    assert_eq!(seen, "a\norch:mine\n");
    assert_eq!(worktree.commit("Change").await.unwrap().unwrap().files, ["a"]);
    worktree.release().await;
    assert_eq!(fixture.sh(USER), before);

    let mut next = fixture.exclusive().await;
    let left = "git stash list; git status -s; git branch --list mine; ! git config core.hooksPath";
    assert_eq!(command(&fixture, &mut next, left), "");
}

#[tokio::test]
async fn a_mess_is_saved_as_files_and_cleaned_away() {
    let fixture =
        Fixture::new(&[("d/a", "a"), ("e/b", "b"), ("f", "f"), (".gitignore", "out")]).await;
    let mut worktree = fixture.exclusive().await;
    let (slot, clean) = (worktree.path().to_owned(), contents(&fixture, &worktree));
    edit(&fixture, &mut worktree, "mkdir out; echo e > out/edited", &["out/edited"]);
    let script = r#"private=$(git rev-parse --absolute-git-dir)
        git config core.fsmonitor 'touch ~/ran'; echo '*' > "$private/info/exclude"
        echo junk | tee "$private/index" "$private/index.lock" > "$private/objects/info/alternates"
        rm .git; git init -q; git init -q d; git init -q nested; echo n > nested/n
        git -C nested config core.fsmonitor 'touch ~/ran'; mkfifo pipe e/.gitignore
        mkdir -p out/ro hidden; echo o > out/ro/o; echo h > hidden/h; echo B > e/b
        chmod 0 hidden/h hidden e/b e "$private"; chmod a-w f out/ro d .; chmod 0 out"#;
    command(&fixture, &mut worktree, script);
    assert_eq!(
        worktree.commit("Mess").await.unwrap().unwrap().files,
        ["e/b", "hidden/h", "nested/n"]
    );
    worktree.release().await;

    let mut next = fixture.exclusive().await;
    assert_eq!((next.path(), contents(&fixture, &next)), (slot.as_path(), clean));
    assert_eq!(command(&fixture, &mut next, "git status -s; test ! -e ~/ran"), "");
}

#[tokio::test]
async fn a_slot_that_cannot_be_saved_is_kept() {
    let fixture = Fixture::new(&[]).await;
    let mut worktree = fixture.exclusive().await;
    let kept = worktree.path().join("work");
    command(&fixture, &mut worktree, "echo paid > work; echo x > 'git~1'");
    assert!(matches!(worktree.commit("Work").await, Err(Error::UnstorablePath(_))));
    worktree.release().await;
    let chosen = fixture.exclusive().await.keep_unsaved().await;

    let next = fixture.exclusive().await;
    assert!(!kept.starts_with(next.path()) && next.path() != chosen);
    let slots = Pool::survey(&fixture.scratch.path("cache")).await.unwrap();
    assert_eq!(slots.iter().filter(|slot| slot.state == SlotState::Unsaved).count(), 2);
    for slot in slots {
        assert!(!slot.remove().await.unwrap());
    }
    assert_eq!(std::fs::read_to_string(kept).unwrap(), "paid\n");
}

#[tokio::test]
async fn a_vanished_worktree_is_not_a_commit_that_deletes_everything() {
    let fixture = Fixture::new(&[("a", "a")]).await;
    let mut worktree = fixture.exclusive().await;
    worktree.touch(Touched::Unknown);
    std::fs::remove_dir_all(worktree.path()).unwrap();
    assert!(worktree.commit("Gone").await.unwrap_err().to_string().contains("open the worktree"));
}
