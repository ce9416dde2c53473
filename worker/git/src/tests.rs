//! The repository against real git.

use std::collections::HashSet;
use std::ffi::OsString;

use futures_util::future::join_all;
use orch_base::git::{CommitId, branch_component};
use proptest::prelude::*;

use super::fixture::{Fixture, Scratch, write};
use super::*;

/// Everything about the user's checkout that orch must leave alone.
const CHECKOUT: &str = "git --no-optional-locks status --porcelain --branch; git stash list
    cksum .git/index .git/HEAD .git/config; ls .git";

async fn two_commits() -> (Fixture, CommitId) {
    let fixture =
        Fixture::new(&[("a.txt", "one\n"), ("[b].txt", "one\n"), ("b.txt", "one\n")]).await;
    fixture.sh("for file in *.txt; do echo two > \"$file\"; done; save");
    let second = fixture.repository.resolve("HEAD").await.unwrap();
    (fixture, second)
}

#[tokio::test]
async fn says_why_a_folder_cannot_be_used() {
    let scratch = Scratch::new();
    scratch.sh("", "mkdir plain; git init -q empty; git init -q --bare bare");
    assert!(matches!(scratch.open("plain"), Err(Error::NotARepository(_))));
    assert!(matches!(scratch.open("bare"), Err(Error::NoCheckout(_))));
    assert!(scratch.open("missing").unwrap_err().to_string().contains("missing: No such file"));
    let empty = scratch.open("empty").unwrap();
    assert!(matches!(empty.resolve("HEAD").await, Err(Error::NoCommits(_))));
    assert!(matches!(empty.commit_dirty(Vec::new()).await, Err(Error::NoCommits(_))));
}

#[test]
fn refuses_a_missing_or_old_git() {
    let scratch = Scratch::new();
    let open = || {
        let path = [("PATH".into(), scratch.path("").into())];
        Repository::open_with(&scratch.path(""), path.into_iter()).unwrap_err().to_string()
    };
    assert_eq!(open(), "git was not found on PATH; install git 2.33.0 or newer");
    scratch.sh("", "printf '#!/bin/sh\necho git version 2.25.1\n' > git; chmod +x git");
    assert_eq!(open(), "git 2.25.1 is too old; install git 2.33.0 or newer");
    assert_eq!(Version::parse("git version 2.39.5 (Apple Git-154)"), Some(Version(2, 39, 5)));
    assert_eq!(Version::parse("git version 2.50.GIT"), Some(Version(2, 50, 0)));
}

#[tokio::test]
async fn ignores_the_variables_of_a_surrounding_git() {
    let scratch = Scratch::with_repository("", &[("a.txt", "a")]);
    let stray = ["GIT_DIR", "GIT_INDEX_FILE", "GIT_WORK_TREE", "GIT_OBJECT_DIRECTORY"];
    let stray = stray.map(|name| (OsString::from(name), scratch.path("elsewhere").into()));
    let environment = scratch.environment().chain(stray);
    let repository = Repository::open_with(&scratch.path("repo"), environment).unwrap();
    assert_eq!(repository.root(), scratch.path("repo"));
    assert!(repository.uncommitted().await.unwrap().is_empty());
}

#[tokio::test]
async fn git_runs_in_its_own_process_group() {
    let fixture = Fixture::new(&[]).await;
    // Signal 0 only asks whether a group with git's id exists.
    let alias = "alias.leads=!exec bash -c 'kill -0 -- -$PPID'";
    fixture.repository.git("leads").settings([alias]).run().unwrap();
}

#[tokio::test]
async fn resolves_commits_and_nothing_else() {
    let (fixture, second) = two_commits().await;
    let (repository, first) = (&fixture.repository, &fixture.start);
    fixture.sh("git -c user.name=T -c user.email=t@example.com tag -m v1 v1 HEAD~");
    assert_eq!(repository.resolve("v1").await.unwrap(), *first);
    assert_eq!(repository.resolve(second.short()).await.unwrap(), second);
    for rev in ["nope", "", "--all", "^main", "HEAD:a.txt", "v1..main", "a\0b", &"1".repeat(40)] {
        let error = repository.resolve(rev).await.unwrap_err();
        assert!(matches!(error, Error::UnknownRevision { .. }), "{rev}: {error}");
    }
    assert!(repository.is_ancestor(first, &second).await.unwrap());
    assert!(!repository.is_ancestor(&second, first).await.unwrap());
    assert!(serde_json::from_str::<CommitId>("\"--help\"").is_err());
}

#[tokio::test]
async fn diffs_take_names_and_not_the_users_taste() {
    let (fixture, to) = two_commits().await;
    let (repository, from) = (&fixture.repository, &fixture.start);
    fixture.sh("git config diff.noprefix true; git config color.ui always");
    assert_eq!(repository.changed_files(from, &to).await.unwrap(), ["[b].txt", "a.txt", "b.txt"]);
    let mut paths: Vec<_> = (0..5_000).map(|n| format!("not/there/{n}")).collect();
    paths.push("[b].txt".into());
    let diff = repository.diff(from, &to, Some(&paths)).await.unwrap();
    assert!(diff.starts_with("diff --git a/[b].txt b/[b].txt\n"), "{diff}");
    assert_eq!(diff.matches("\n-one\n+two\n").count(), 1);
    assert_eq!(repository.diff(from, &to, None).await.unwrap().matches("+two").count(), 3);
    assert_eq!(repository.diff(from, &to, Some(&[])).await.unwrap(), "");
}

#[tokio::test]
async fn reads_files_through_links_inside_the_tree() {
    let files = [("AGENTS.md", "rules"), ("d/é f", "deep"), ("empty", ""), ("l\nb", "break")];
    let scratch = Scratch::with_repository("", &files);
    scratch.sh(
        "repo",
        "ln -s AGENTS.md CLAUDE.md; ln -s d dir; ln -s ../outside out; ln -s loop loop
        ln -s gone dangling; echo secret > ../outside; head -c 17000000 /dev/zero > big; save",
    );
    let Fixture { repository, start, .. } = &Fixture::open(scratch, "repo").await;
    let absent = ["out", "loop", "dangling", "d", "no such", "../outside", "/etc", "empty/x", ""];
    let present = ["CLAUDE.md", "./dir/é f", "d/../empty"];
    let read = repository.read_files(start, absent.iter().chain(&present)).await.unwrap();
    assert_eq!(read[..absent.len()], vec![None; absent.len()]);
    assert_eq!(read[absent.len()..], ["rules", "deep", ""].map(|text| Some(text.into())));

    let read = repository.read_files(start, ["n\no", "l\nb"]).await;
    if repository.git_version() >= Version(2, 38, 0) {
        assert_eq!(read.unwrap(), [None, Some("break".into())]);
    } else {
        assert!(matches!(read, Err(Error::LineBreakInName(_))));
    }
    let error = repository.read_files(start, ["big", "empty"]).await.unwrap_err();
    assert!(matches!(error, Error::FileTooLarge { bytes: 17_000_000, .. }), "{error}");
    let many = repository.read_files(start, vec!["AGENTS.md"; 5_000]).await.unwrap();
    assert_eq!(many, vec![Some("rules".into()); 5_000]);
}

#[tokio::test]
async fn commits_uncommitted_changes_without_touching_the_checkout() {
    let fixture =
        Fixture::new(&[("a", "a"), ("b", "b"), ("c", "c"), (".gitignore", "*.log")]).await;
    let repository = &fixture.repository;
    assert_eq!(repository.commit_dirty(Vec::new()).await.unwrap(), fixture.start);
    fixture.sh("git config core.splitIndex true; echo staged > a; git add a; printf A > a; rm b
        mkdir new; echo n > new/n; echo x > x.log; echo f > forced.log; git add -f forced.log");
    let before = fixture.sh(CHECKOUT);
    assert_eq!(repository.uncommitted().await.unwrap(), ["a", "b", "forced.log", "new/"]);
    let dirty = repository.commit_dirty(Vec::new()).await.unwrap();
    assert_eq!(fixture.sh(CHECKOUT), before);

    fixture.sh("git gc -q --prune=now");
    let files = repository.files(&dirty).await.unwrap();
    assert_eq!(files, [".gitignore", "a", "c", "forced.log", "new/n"]);
    assert_eq!(fixture.show(&dirty, "a"), "A");
    repository.drop_dirty(&dirty).await.unwrap();
    repository.drop_dirty(&fixture.start).await.unwrap();
    assert_eq!(fixture.sh("git for-each-ref refs/orch"), "");
}

#[tokio::test]
async fn what_a_sparse_checkout_leaves_out_is_not_a_deletion() {
    let fixture = Fixture::new(&[("in/a", "a"), ("out/b", "b")]).await;
    fixture.sh("git sparse-checkout init --cone --sparse-index; git sparse-checkout set in");
    write(&fixture.repository.root().join("in/a"), "changed");
    let dirty = fixture.repository.commit_dirty(Vec::new()).await.unwrap();
    assert_eq!(fixture.repository.changed_files(&fixture.start, &dirty).await.unwrap(), ["in/a"]);
}

#[tokio::test]
async fn moves_a_branch_only_from_where_it_was_left() {
    let (fixture, new) = two_commits().await;
    let (repository, old) = (&fixture.repository, &fixture.start);
    let refusal = async |name, to, expected| {
        repository.move_branch(name, to, expected).await.unwrap_err().to_string()
    };
    for _repeated in 0..2 {
        repository.move_branch("orch/x", old, None).await.unwrap();
    }
    assert!(refusal("orch/x", &new, None).await.contains("already exists"));
    assert!(refusal("orch/x", &new, Some(&new)).await.contains("no longer at"));
    assert!(refusal("orch/x/y", &new, None).await.contains("'refs/heads/orch/x' exists"));
    assert!(refusal("main", old, Some(&new)).await.contains("checked out"));
    for name in ["a..b", "a b", "", "HEAD", "-x", "x.lock", "a\nb"] {
        assert!(refusal(name, old, None).await.contains("not a valid branch name"), "{name}");
    }
    fixture.sh("git worktree add -q ../linked orch/x");
    assert!(refusal("orch/x", &new, Some(old)).await.contains("linked"));
    assert!(repository.delete_branch("orch/x", old).await.is_err());
    fixture.sh("git worktree remove ../linked");
    repository.move_branch("orch/x", &new, Some(old)).await.unwrap();
    assert!(matches!(
        repository.delete_branch("orch/x", old).await,
        Err(Error::BranchMoved { .. })
    ));
    for _repeated in 0..2 {
        repository.delete_branch("orch/x", &new).await.unwrap();
    }
    assert_eq!(fixture.sh("git branch"), "* main\n");
}

#[tokio::test]
async fn one_bad_move_in_a_burst_fails_alone() {
    let Fixture { repository, start, scratch, .. } = &Fixture::new(&[]).await;
    let mut names: Vec<_> = (0..200).map(|n| format!("orch/{n}")).collect();
    names[77] = "bad name".into();
    let results =
        join_all(names.iter().map(|name| repository.move_branch(name, start, None))).await;
    let failed: Vec<_> = (0..results.len()).filter(|&n| results[n].is_err()).collect();
    assert_eq!(failed, [77]);
    assert_eq!(scratch.sh("repo", "git branch --list 'orch/*'").lines().count(), 199);
}

#[test]
fn similar_texts_get_different_components() {
    assert_eq!(branch_component("fix-errors_2"), "fix-errors_2");
    assert!(branch_component("convert[src/a.js]").starts_with("convert-src-a-js--"));
    let (long, hashed) = ("x".repeat(300), branch_component("a/b"));
    let texts = ["a-b", "a/b", "a.b", "A-b", "", "..", "日本", &long, &long[1..], &hashed];
    assert_eq!(HashSet::from(texts.map(branch_component)).len(), texts.len());
}

proptest! {
    #[test]
    fn any_text_gives_a_safe_component(text in ".{0,200}") {
        let name = branch_component(&text);
        prop_assert!((1..=74).contains(&name.len()) && !name.starts_with('-'));
        prop_assert!(name.bytes().all(|b| matches!(b, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'_')));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn works_from_spawned_tasks() {
    let fixture = Fixture::new(&[("a", "a")]).await;
    let task = tokio::spawn(async move {
        let (repository, names) = (&fixture.repository, vec!["a".to_owned()]);
        fixture.shared().await.release().await;
        fixture.exclusive().await.keep_unsaved().await;
        repository.move_branch("b", &fixture.start, None).await?;
        repository.drop_snapshots(&names).await?;
        repository.read_files(&fixture.start, &names).await
    });
    assert_eq!(task.await.unwrap().unwrap(), [Some("a".into())]);
}
