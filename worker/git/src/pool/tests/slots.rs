//! Sharing, reuse, locks and crashes.

use std::path::PathBuf;

use futures_util::future::try_join_all;

use super::{command, contents, restart};
use crate::Error;
use crate::fixture::Fixture;
use crate::pool::slot::LockedSlot;
use crate::pool::{Pool, SlotState, Touched};

async fn states(fixture: &Fixture) -> Vec<SlotState> {
    let slots = Pool::survey(&fixture.scratch.path("cache")).await.unwrap();
    slots.iter().map(|slot| slot.state).collect()
}

#[tokio::test]
async fn readers_share_one_slot_until_the_last_leaves() {
    let fixture = Fixture::new(&[("a", "a")]).await;
    let leases = (0..1_000).map(|_| fixture.pool.shared(&fixture.start));
    let mut readers = try_join_all(leases).await.unwrap();
    assert_eq!(states(&fixture).await, [SlotState::InUse]);
    let mut last = readers.pop().unwrap();
    let slot = last.path().to_owned();
    drop(readers);
    let writer = fixture.exclusive().await;
    assert_ne!(writer.path(), slot);
    assert_eq!(last.commit("Nothing").await.unwrap(), None);
    last.touch(Touched::Unknown);
    assert!(matches!(last.snapshot().await, Err(Error::SharedWorktree)));
    last.release().await;
    assert_eq!(fixture.exclusive().await.path(), slot);
}

#[tokio::test]
async fn a_slot_moves_between_commits() {
    let mut fixture = Fixture::new(&[("a", "a\n"), ("d/old", "o"), ("kept.txt", "k\n")]).await;
    let slot = fixture.shared().await.path().to_owned();
    let steps = [
        ("rm -r d; echo b > a; echo d > d", "b\nd\nk\n"),
        ("echo '*.txt eol=crlf' > .gitattributes", "b\nd\nk\r\n"),
    ];
    for (change, expected) in steps {
        fixture.sh(&format!("{change}; save"));
        fixture.start = fixture.repository.resolve("HEAD").await.unwrap();
        let mut worktree = fixture.exclusive().await;
        assert_eq!(worktree.path(), slot);
        assert_eq!(command(&fixture, &mut worktree, "cat *; git status -s"), expected);
        worktree.release().await;
    }
}

#[tokio::test]
async fn a_later_run_checks_and_reuses_a_slot() {
    let mut fixture = Fixture::new(&[("a", "a"), ("d/b", "b")]).await;
    let first = fixture.exclusive().await;
    let (slot, clean) = (first.path().to_owned(), contents(&fixture, &first));
    first.release().await;
    restart(&mut fixture);
    assert_eq!(states(&fixture).await, [SlotState::Idle]);
    fixture.scratch.sh(&slot, "rm -r d; echo changed > a; echo x > stray");
    let second = fixture.shared().await;
    assert_eq!((second.path(), contents(&fixture, &second)), (slot.as_path(), clean));
}

#[tokio::test]
async fn two_runs_never_have_the_same_slot() {
    let mut fixture = Fixture::new(&[("a", "a")]).await;
    let first = fixture.shared().await;
    restart(&mut fixture);
    assert_ne!(fixture.shared().await.path(), first.path());
    restart(&mut fixture);
    let mut removed = Vec::new();
    for slot in Pool::survey(&fixture.scratch.path("cache")).await.unwrap() {
        assert!(slot.bytes > 0);
        removed.push((slot.state, slot.remove().await.unwrap()));
    }
    assert!(removed.contains(&(SlotState::Idle, true)), "{removed:?}");
    assert_eq!(states(&fixture).await, [SlotState::InUse]);
}

#[tokio::test]
async fn whatever_a_crash_leaves_the_next_task_gets_its_tree() {
    let mut fixture = Fixture::new(&[("a", "a"), ("d/b", "b")]).await;
    let wrecks = [
        "mv ready busy; echo half > tree/a; touch tree/stray index.lock",
        "rm -r ready tree git index",
        "rm -r ./*",
        "echo changed > tree/a; touch index.lock",
        "echo junk > index",
        "rm -r tree",
    ];
    for wreck in wrecks {
        let worktree = fixture.shared().await;
        let (slot, clean) = (worktree.path().join(".."), contents(&fixture, &worktree));
        worktree.release().await;
        restart(&mut fixture);
        fixture.scratch.sh(slot, wreck);
        assert_eq!(contents(&fixture, &fixture.shared().await), clean, "{wreck}");
        assert_eq!(states(&fixture).await.len(), 1, "{wreck}");
    }
}

#[tokio::test]
async fn a_dead_runs_command_cannot_reach_the_next_task() {
    let fixture = Fixture::new(&[("a", "a")]).await;
    let abandoned: PathBuf = fixture.exclusive().await.path().into();
    assert_ne!(fixture.exclusive().await.path(), abandoned);
    assert!(!abandoned.exists());
}

#[test]
fn a_lock_ends_with_its_claim_whoever_has_a_copy() {
    let folder = tempfile::tempdir().unwrap();
    let claim = LockedSlot::create(folder.path()).unwrap();
    let (path, _inherited) = (claim.path.clone(), claim.lock.try_clone().unwrap());
    assert!(LockedSlot::take(&path).unwrap().is_none());
    drop(claim);
    assert!(LockedSlot::take(&path).unwrap().is_some());
}

#[tokio::test]
async fn an_unknown_commit_is_named() {
    let fixture = Fixture::new(&[]).await;
    let unknown = "1".repeat(40).try_into().unwrap();
    assert!(matches!(fixture.pool.shared(&unknown).await, Err(Error::UnknownRevision { .. })));
}
