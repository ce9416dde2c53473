//! A conversation that has ended and goes on: further attempts, follow-ups, returned findings.

use orch_agents::failure::{Failure, FailureKind};
use orch_agents::settings::OutputSpec;
use orch_protocol::transcript::{Entry, last_snapshot, render};
use serde_json::json;

use super::long::{small_window, summary, until_compacted};
use super::rig::{Rig, call, say};
use super::{done, search, write};

fn failed(kind: FailureKind, feedback: &str) -> Entry {
    let failure = Failure::new(kind, "it failed");
    Entry::AttemptFailed { failure, feedback: feedback.into(), snapshot: None }
}

#[tokio::test]
async fn a_failed_attempt_goes_on_in_the_same_conversation() {
    let rig = Rig::scripted([write("first.txt").and(done()), say("Mended.")]).await;
    assert_eq!(rig.run().await.conclusion.activity.attempts, 1);
    rig.record(failed(FailureKind::Verify, "the-feedback"));
    let ran = rig.run().await;

    assert_eq!(ran.conclusion.summary.as_deref(), Some("Mended."));
    assert_eq!((ran.conclusion.activity.attempts, ran.conclusion.activity.turns), (2, 2));
    assert!(rig.last().raw.contains("first.txt") && rig.last().raw.contains("the-feedback"));
    assert_eq!(ran.changed, ["first.txt"]);
}

#[tokio::test]
async fn turns_are_renewed_only_for_an_attempt_that_ran_out_of_them() {
    let mut rig = Rig::scripted([done(), search(1), search(2), done()]).await;
    rig.spec.max_turns = 2;
    rig.run().await;
    rig.record(failed(FailureKind::Verify, "Again."));
    assert_eq!((rig.run().await.failure(), rig.heard().len()), (Some(FailureKind::MaxTurns), 2));
    rig.record(failed(FailureKind::MaxTurns, "Again."));
    assert_eq!((rig.run().await.failure(), rig.heard().len()), (None, 4));
}

#[tokio::test]
async fn a_restart_forgets_the_conversation_and_its_files_but_not_its_counts() {
    let rig = Rig::scripted([write("first.txt").and(done()), done()]).await;
    rig.run().await;
    rig.record(failed(FailureKind::Verify, "old-feedback"));
    let model = rig.spec.model.id.clone();
    rig.record(Entry::Restarted {
        model,
        engine: None,
        told: "what-went-wrong".into(),
        start: None,
    });
    assert_eq!(last_snapshot(&rig.entries()), None);
    let ran = rig.run().await;

    let last = rig.last().raw;
    assert!(last.find("Keep the constraint.").unwrap() < last.find("what-went-wrong").unwrap());
    assert!(
        !last.contains("first.txt") && !last.contains("old-feedback") && ran.changed.is_empty()
    );
    assert_eq!((ran.conclusion.activity.attempts, ran.conclusion.activity.turns), (2, 2));
    assert!(render(&rig.entries()).contains("fresh conversation with test/small"));
}

#[tokio::test]
async fn follow_ups_and_feedback_are_given_once_and_outlast_a_compaction() {
    let model = |turn, heard: &_| if turn == 0 { done() } else { until_compacted(turn, heard) };
    let mut rig = small_window(summary, model).await;
    rig.run().await;
    rig.record(failed(FailureKind::Verify, "the-feedback"));
    rig.spec.follow_ups = vec!["the-follow-up".into()];
    assert_eq!(rig.run().await.failure(), None);

    for heard in rig.heard().iter().skip(1) {
        assert_eq!(
            ["the-feedback", "the-follow-up"].map(|it| heard.raw.matches(it).count()),
            [1, 1]
        );
    }
    let requests = rig.heard().len();
    assert_eq!((rig.run().await.failure(), rig.heard().len()), (None, requests));
}

#[tokio::test]
async fn ungrounded_findings_go_back_once_if_there_is_a_turn_left() {
    let finding = |bound| json!({"path": "a.txt", "line": 1, "quote": bound, "severity": "low", "title": bound, "body": "b"});
    let output = json!({"findings": [finding("alpha"), finding("invented")]});
    for max_turns in [1, 2, 9] {
        let submit = call("submit_result", json!({"summary": "s", "output": output}));
        let mut rig = Rig::scripted([submit]).await;
        (rig.output, rig.spec.max_turns) = (Some(OutputSpec::Findings), max_turns);
        let conclusion = rig.run().await.conclusion;

        assert_eq!(
            (conclusion.activity.turns, conclusion.activity.dropped_findings),
            (max_turns.min(2), 1)
        );
        assert_eq!(conclusion.output.unwrap()["findings"].as_array().unwrap().len(), 1);
    }
}
