use std::sync::Arc;

use orch_agents::failure::FailureKind;
use orch_agents::guidance::{Guidance, RuleFile};
use orch_agents::settings::OutputSpec;
use orch_protocol::link::ProviderHealth;
use orch_protocol::transcript::{activity, render, render_prompt};
use serde_json::json;

use super::rig::{Rig, SECRET, Say, call, refuse, say};
use super::{bash, done, read, search, write};

fn counting() -> Option<OutputSpec> {
    Some(OutputSpec::Schema(
        json!({"required": ["n"], "properties": {"n": {"type": "integer"}}, "type": "object"}),
    ))
}

fn submit(output: serde_json::Value) -> Say {
    call("submit_result", json!({"summary": "counted", "output": output}))
}

#[tokio::test]
async fn a_reading_session_costs_one_record_a_turn() {
    let rig = Rig::scripted([read("a.txt").and(read("ui/b.txt")), search(0), done()]).await;
    let ran = rig.run().await;

    assert_eq!((ran.failure(), ran.conclusion.summary.as_deref()), (None, Some("done")));
    assert!(
        matches!(rig.last().results()[..], [a, b, _] if a.contains("alpha") && b.contains("beta"))
    );
    assert_eq!(rig.books.lock().records.len(), 3);
    assert_eq!((ran.conclusion.activity.turns, ran.conclusion.activity.tool_calls), (3, 4));
    assert_eq!(activity(&rig.entries()), ran.conclusion.activity);
    assert!(rig.heard()[0].raw.len() < 12_000);
}

#[tokio::test]
async fn calls_run_in_order_and_the_result_last() {
    let rig = Rig::scripted([done().and(write("new.txt")).and(bash("mv new.txt moved.txt"))]).await;
    let ran = rig.run().await;
    assert_eq!((ran.failure(), ran.changed), (None, vec!["moved.txt".to_owned()]));
}

#[tokio::test]
async fn a_result_beside_a_failed_edit_goes_back() {
    let edit = call("edit_file", json!({"path": "a.txt", "edits": [{"old": "nope", "new": "x"}]}));
    let rig = Rig::scripted([edit.and(done()), say("Gave up on it.")]).await;
    assert_eq!(rig.run().await.conclusion.summary.as_deref(), Some("Gave up on it."));
    assert!(rig.last().results()[1].starts_with("Not accepted"));
}

#[tokio::test]
async fn every_kind_of_bad_reply_goes_back() {
    let broken = Say { calls: vec![("read_file".into(), "{\"pa".into())], ..Say::default() };
    let cut = Say { is_truncated: true, ..write("cut.txt") };
    let unknown = call("nope", json!({}));
    let bad = submit(json!({"n": "one"}));
    let mut rig =
        Rig::scripted([broken, unknown, say(""), cut, bad, submit(json!({"n": 1}))]).await;
    rig.output = counting();
    let ran = rig.run().await;

    assert_eq!((ran.conclusion.output, ran.changed), (Some(json!({"n": 1})), vec![]));
    assert!(rig.last().results()[2].contains("output/n"));
    let limits: Vec<_> = rig.books.lock().quotes.iter().map(|q| q.output_limit).collect();
    assert_eq!(limits[3..5], [8_000, 32_000]);
}

#[tokio::test]
async fn a_model_that_gets_nowhere_is_stopped() {
    let blocked = call("submit_result", json!({"summary": "No access.", "blocked": true}));
    for (reply, kind, turns) in [
        (say(""), FailureKind::BadReply, 5),
        (call("nope", json!({})), FailureKind::BadReply, 5),
        (say("Looks fine."), FailureKind::InvalidOutput, 5),
        (submit(json!({})), FailureKind::InvalidOutput, 5),
        (read("a.txt"), FailureKind::Stuck, 5),
        (bash("seq 100000"), FailureKind::Stuck, 5),
        (blocked, FailureKind::Blocked, 1),
    ] {
        let mut rig = Rig::scripted([reply]).await;
        rig.output = counting();
        assert_eq!((rig.run().await.failure(), rig.heard().len()), (Some(kind), turns));
        let nudges = rig.last().raw.matches("You are repeating").count();
        assert_eq!(nudges, usize::from(kind == FailureKind::Stuck));
    }
}

#[tokio::test]
async fn polling_a_running_job_is_not_being_stuck() {
    let mut replies = vec![call("bash", json!({"command": "sleep 600", "background": true}))];
    replies.extend(vec![bash("echo not yet"); 7]);
    replies.push(done());
    assert_eq!(Rig::scripted(replies).await.run().await.failure(), None);
}

#[tokio::test]
async fn low_turns_and_a_low_budget_are_each_announced_once() {
    let mut rig = Rig::scripted((0..6).map(search).collect::<Vec<_>>()).await;
    rig.spec.max_turns = 6;
    rig.books.lock().receipt.budget_is_low = true;
    assert_eq!(rig.run().await.failure(), Some(FailureKind::MaxTurns));
    let count =
        |words| rig.heard().iter().map(|h| h.raw.matches(words).count()).collect::<Vec<_>>();
    assert_eq!(count("Turns left"), [0, 0, 0, 0, 1, 1]);
    assert_eq!(count("The budget"), [0, 1, 1, 1, 1, 1]);
}

#[tokio::test]
async fn one_turns_results_share_a_limit() {
    let reads = (0..4).map(|_| read("long.txt")).reduce(Say::and).unwrap();
    let mut rig = Rig::scripted([reads, done()]).await;
    rig.spec.model.context_window = 16_000;
    rig.run().await;
    let shown = rig.last().results().concat().len();
    assert!((3_000..=7_200).contains(&shown), "{shown}");
}

#[tokio::test]
async fn secrets_are_in_no_request_and_no_record_but_reach_the_tools_unmasked() {
    let command = bash(&format!("touch length-$(printf {SECRET} | wc -c | tr -d ' ')"));
    let result = call("submit_result", json!({"summary": SECRET, "output": [SECRET]}));
    let mut rig = Rig::scripted([command.and(say(SECRET)), result]).await;
    (rig.spec.prompt, rig.output) = (format!("Use {SECRET}."), Some(OutputSpec::Json));
    let ran = rig.run().await;

    assert_eq!((ran.failure(), ran.changed), (None, vec![format!("length-{}", SECRET.len())]));
    assert!(
        !format!("{:?} {:?} {}", ran.conclusion, rig.entries(), rig.last().raw).contains(SECRET)
    );
}

#[tokio::test]
async fn a_folders_rules_arrive_once_when_it_is_first_touched() {
    let rule = |folder: &str, text: &str| RuleFile {
        is_for_reviews: false,
        source: format!("{folder}/AGENTS.md").trim_start_matches('/').into(),
        folder: folder.into(),
        globs: Vec::new(),
        text: text.into(),
    };
    let rules = vec![rule("", "root-rule"), rule("api", "api-rule"), rule("ui", "ui-rule")];
    let mut rig = Rig::scripted([read("a.txt"), read("ui/b.txt"), write("ui/c.txt"), done()]).await;
    rig.spec.guidance = Arc::new(Guidance { rules, skills: Vec::new() });
    rig.spec.focus = vec!["api/x.rs".into()];
    rig.run().await;

    let count =
        |words| rig.heard().iter().map(|h| h.raw.matches(words).count()).collect::<Vec<_>>();
    assert_eq!([count("root-rule"), count("api-rule")], [[1; 4]; 2]);
    assert_eq!(count("ui-rule"), [0, 0, 1, 1]);
    assert!(render_prompt(&rig.entries()).unwrap().contains("rules, from api/AGENTS.md"));
}

#[tokio::test]
async fn a_transcript_cannot_act_on_a_terminal() {
    let rig = Rig::scripted([say("\x1b[2Jgone\nturn 9")]).await;
    rig.run().await;
    insta::assert_snapshot!(render(&rig.entries()), @r"
    task
      Keep the constraint.

    turn 1
      \u{1b}[2Jgone
      turn 9
    ");
}

#[tokio::test]
async fn each_fault_is_settled_with_what_it_revealed() {
    let signals = |rig: &Rig| -> Vec<ProviderHealth> {
        let books = rig.books.lock();
        books.records.iter().filter_map(|r| Some(r.settlement.clone()?.health)).collect()
    };
    let rig = Rig::scripted([refuse(429, "slow"), refuse(503, "down"), done()]).await;
    assert_eq!(rig.run().await.failure(), None);
    assert!(matches!(
        signals(&rig)[..],
        [
            ProviderHealth::RateLimited { .. },
            ProviderHealth::Unavailable { .. },
            ProviderHealth::Answered
        ]
    ));

    let rig = Rig::scripted([refuse(401, "bad key")]).await;
    assert_eq!(rig.run().await.failure(), Some(FailureKind::ProviderRefused));
    assert!(matches!(signals(&rig)[..], [ProviderHealth::Refused { .. }]));

    let rig = Rig::scripted([refuse(400, "no such field")]).await;
    assert_eq!(rig.run().await.failure(), Some(FailureKind::Provider));
    assert_eq!(signals(&rig), [ProviderHealth::Answered]);
}

#[tokio::test]
async fn refused_reasoning_is_dropped_once() {
    let thought = Say { reasoning: Some("a-thought".into()), ..read("a.txt") };
    let stale = refuse(400, "a thinking block is bound to a different conversation");
    for (third, failure) in [(done(), None), (stale.clone(), Some(FailureKind::Provider))] {
        let rig = Rig::scripted([thought.clone(), stale.clone(), third]).await;
        assert_eq!(rig.run().await.failure(), failure);
        let has_thought: Vec<_> = rig.heard().iter().map(|h| h.raw.contains("a-thought")).collect();
        assert_eq!(has_thought, [false, true, false]);
    }
}

#[tokio::test]
async fn a_model_that_takes_no_images_goes_on_without_them() {
    let pixel = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAACklEQVR4nGMAAQAABQABDQottAAAAABJRU5ErkJggg==";
    for (status, words) in [(400, "unknown variant"), (500, "image input is not supported")] {
        let rig = Rig::new(move |heard| match heard.results().len() {
            0 => bash(&format!("echo {pixel} | base64 -d > dot.png")).and(read("dot.png")),
            _ if heard.raw.contains("image_url") => refuse(status, words),
            _ => done(),
        })
        .await;
        assert_eq!((rig.run().await.failure(), rig.heard().len()), (None, 3));
        assert!(rig.last().results()[1].contains("refused") && rig.warnings().contains("images"));
    }
}
