use orch_agents::failure::FailureKind;
use orch_git::merge::{Patch, Series};
use orch_git::{Edit, Object};
use orch_protocol::merge::{Group, Source};

use super::rig::{Rig, edit, kind, merged, numbers, rejected};

const FILES: &[(&str, &str)] = &[("a", "a\n")];

#[tokio::test]
async fn each_item_gets_one_commit_in_order_and_one_that_is_there_gets_none() {
    let items = ["echo x > x", "echo 1 > y; save; echo 2 > y", "echo x > x", "rm a"];
    let rig = Rig::new(FILES, &items).await;
    let (output, conclusion) = rig.merge().await;

    assert_eq!((kind(&conclusion), merged(&output).len()), (None, 4));
    assert_eq!(conclusion.summary.unwrap(), "Merged 4 of 4 items into result.");
    assert_eq!(*rig.runs.borrow(), [output.branches[0].commit.clone()]);
    let log = format!(
        "git reflog expire --expire=now --all; git gc -q --prune=now
         git log --reverse --format='%s|%(trailers:key=Orch-Item,valueonly,separator=)' main..{}",
        output.branches[0].commit
    );
    assert_eq!(
        rig.fixture.sh(&log),
        "Make change 0|t[0]\nMake change 1|t[1]\nMake change 3|t[3]\n"
    );
}

#[tokio::test]
async fn an_item_that_conflicted_only_with_a_rejected_one_is_merged() {
    let rig = Rig::new(FILES, &["echo POISON > a", "echo good > a", "echo late > a"]).await;
    let (output, conclusion) = rig.merge().await;

    assert_eq!((merged(&output), rejected(&output)), (vec!["t[1]"], vec!["t[0]", "t[2]"]));
    assert!(output.rejected[0].reason.contains("a:POISON"), "{output:?}");
    assert!(output.rejected[1].reason.contains("conflicts with t[1] in a"), "{output:?}");
    assert_eq!(kind(&conclusion), Some(FailureKind::Merge));
}

#[tokio::test]
async fn with_nothing_merged_there_is_no_branch() {
    let rig = Rig::new(FILES, &["echo POISON > x", "echo POISON > y"]).await;
    let (output, _) = rig.merge().await;
    assert_eq!((output.branches.len(), output.rejected.len()), (0, 2));
}

#[tokio::test]
async fn a_broken_start_is_no_items_fault_and_no_obstacle_to_those_that_mend_it() {
    let files = [("a", "POISON\n"), ("b", "POISON\n")];
    let mut rig = Rig::new(&files, &["echo a > a", "echo late > a", "echo b > b"]).await;
    let sources = rig.groups[0].sources.clone();
    let group = |branch: &str, items: [usize; 2]| Group {
        branch: branch.into(),
        sources: items.map(|item| sources[item].clone()).into(),
    };
    rig.groups = vec![group("half", [0, 1]), group("whole", [0, 2])];
    let (output, conclusion) = rig.merge().await;

    assert_eq!((merged(&output), rejected(&output)), (vec!["t[0]", "t[2]"], vec![]));
    assert_eq!(output.branches[0].branch, "whole");
    let message = conclusion.failure.unwrap().message;
    for words in ["fails on the starting commit", "`half`", "a:POISON", "out of that run: t[1]"] {
        assert!(message.contains(words), "{message}");
    }
}

#[tokio::test]
async fn a_cancelled_merge_reports_what_has_passed() {
    let items = ["echo x > x", "echo y > y", "echo z > z", "echo POISON > p"];
    let rig = Rig::new(FILES, &items).await;
    rig.patience.set(3);
    let (output, conclusion) = rig.merge().await;

    assert_eq!(kind(&conclusion), Some(FailureKind::Cancelled));
    assert_eq!((merged(&output), rejected(&output)), (vec!["t[0]", "t[1]"], vec![]));
    assert_eq!(rig.runs.borrow().last(), Some(&output.branches[0].commit));
}

#[tokio::test]
async fn one_flaky_failure_changes_no_result_whichever_run_it_strikes() {
    let items = ["echo x > x", "echo y > y", "echo x > x", "echo POISON > p", "echo z > z"];
    let mut rig = Rig::new(FILES, &items).await;
    let (sound, _) = rig.merge().await;
    let mut flakes = 0;
    for run in 1..=rig.runs.take().len() {
        rig.history.take();
        rig.flaky_run = Some(run);
        let (output, _) = rig.merge().await;
        assert_eq!((&output.branches, rejected(&output)), (&sound.branches, vec!["t[3]"]), "{run}");
        assert!(output.flaky.iter().all(|flake| flake.failure == "a flake"), "{output:?}");
        flakes += output.flaky.len();

        rig.runs.take();
        assert_eq!(rig.merge().await.0, output, "a resume reports the same");
        assert_eq!(rig.runs.take(), []);
    }
    assert_eq!(flakes, 3, "on the start, the first items and the tip; the other runs fail anyway");
}

#[tokio::test]
async fn a_flaky_failure_does_not_keep_items_from_mending_a_broken_start() {
    let rig = Rig { flaky_run: Some(1), ..Rig::new(&[("a", "POISON\n")], &["echo a > a"]).await };
    let (output, conclusion) = rig.merge().await;
    assert_eq!((kind(&conclusion), merged(&output), output.flaky.len()), (None, vec!["t[0]"], 1));
}

#[tokio::test]
async fn verdicts_hold_only_for_the_commands_that_gave_them() {
    let mut rig = Rig::new(FILES, &["echo POISON > x"]).await;
    assert_eq!(rejected(&rig.merge().await.0), ["t[0]"]);
    rig.verify = Some("true".into());
    assert_eq!(merged(&rig.merge().await.0), ["t[0]"]);
}

#[tokio::test]
async fn an_item_from_another_start_brings_only_its_own_change() {
    let items = [format!("echo x > x; mv n moved; save; {}", edit("moved", 1, "one"))];
    let mut rig = Rig::new(&[("n", &numbers(9))], &items).await;
    rig.groups[0].sources[0].start = rig.fixture.repository.resolve("HEAD^").await.unwrap();
    let commit = &rig.merge().await.0.branches[0].commit;

    assert_eq!(rig.fixture.sh(&format!("git ls-tree --name-only {commit}")), "n\n");
    assert!(rig.fixture.show(commit, "n").starts_with("one\n2\n"));
}

/// 500 items that each replace one of this many files, of which the 138th is poisoned.
async fn wide(files: usize) -> Rig {
    let mut rig = Rig::new(FILES, &[""; 0]).await;
    rig.verify = Some("! git cat-file blob $commit:37/137 | grep POISON".into());
    let object = |text| {
        let id = rig.fixture.sh(&format!("echo {text} | git hash-object -w --stdin"));
        Object { mode: 0o100_644, id: id.trim().into() }
    };
    let [old, good, bad] = ["old", "good", "POISON"].map(object);
    let put = |file: usize, object: &Object| Edit {
        path: format!("{}/{file}", file % 100).into(),
        object: Some(object.clone()),
    };
    let patch = |edits| Patch { edits, message: "Change".into(), time: 1 };
    let repository = rig.fixture.repository.clone();
    let mut series = Series::new(repository, rig.fixture.start.clone(), "items").unwrap();
    series.push(patch((0..files).map(|file| put(file, &old)).collect()));
    for item in 0..500 {
        series.push(patch(vec![put(item, if item == 137 { &bad } else { &good })]));
        // An item that started on another's commit would build on it, and share its fate.
        series.push(patch(vec![put(item, &old)]));
    }
    rig.fixture.start = series.commit(1).unwrap();
    rig.groups[0].sources.extend((0..500).map(|item| {
        let [start, commit] = [1, 2].map(|offset| series.commit(2 * item + offset).unwrap());
        Source::new(format!("t[{item}]"), start, commit)
    }));
    rig
}

#[tokio::test]
async fn one_bad_item_in_500_takes_thirteen_runs() {
    let rig = wide(500).await;
    let (output, _) = rig.merge().await;
    assert_eq!((merged(&output).len(), rejected(&output)), (499, vec!["t[137]"]));
    assert_eq!(rig.runs.borrow().len(), 13);
}

#[tokio::test]
#[ignore = "measures time"]
async fn cost_of_a_merge() {
    let mut rig = wide(50_000).await;
    rig.verify = None;
    let began = std::time::Instant::now();
    let (output, _) = rig.merge().await;
    println!("500 items on 50,000 files: {:?}", began.elapsed());
    assert_eq!(merged(&output).len(), 500);
}
