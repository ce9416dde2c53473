use orch_providers::Machine;
use std::sync::Arc;

use orch_agents::failure::FailureKind;
use orch_agents::guidance::{Guidance, Skill};
use orch_base::secrets::Masker;
use orch_protocol::transcript::{Attempt, Entry, Fit, Pass, render_compactions};
use orch_providers::metered::MeteredClient;
use serde_json::json;
use tokio_util::sync::CancellationToken;

use super::rig::{Heard, Rig, Say, call, refuse, say};
use super::{bash, done, search, write};
use crate::{Replay, replay};

const WINDOW: u32 = 16_000;
const TOO_LONG: &str = "this model's maximum context length is exceeded";

pub(super) fn summary() -> Say {
    say(&"Notes on the work so far. ".repeat(30))
}

/// A turn whose bulk is the model's own words, which only compaction can remove.
pub(super) fn rambling(turn: usize) -> Say {
    search(turn).and(say(&format!("Thought {turn} goes on. ").repeat(120)))
}

pub(super) async fn small_window(
    mut on_summary: impl FnMut() -> Say + Send + 'static,
    mut on_turn: impl FnMut(usize, &Heard) -> Say + Send + 'static,
) -> Rig {
    let mut turns = 0..;
    let mut rig = Rig::new(move |heard| match heard.is_compaction {
        true => on_summary(),
        false => on_turn(turns.next().unwrap(), heard),
    })
    .await;
    rig.spec.model.context_window = WINDOW;
    rig
}

pub(super) fn until_compacted(turn: usize, heard: &Heard) -> Say {
    if heard.raw.contains("Notes on the work") { done() } else { rambling(turn) }
}

fn attempts(rig: &Rig) -> Vec<Attempt> {
    let attempt =
        |entry| if let Entry::SummaryAttempt(attempt) = entry { Some(*attempt) } else { None };
    rig.entries().into_iter().filter_map(attempt).collect()
}

#[tokio::test]
async fn a_long_session_stays_in_its_window_and_loses_no_fact() {
    let todos = json!({"todos": [{"text": "open-item", "status": "pending"}]});
    let mut rig = small_window(summary, move |turn, _| match turn {
        0 => write("early.txt").and(call("update_todos", todos.clone())),
        1 => call("load_skill", json!({"name": "release"})),
        2 => bash("seq 300; echo E$((6*707)): borrowed twice"),
        78 => call("read_output", json!({"handle": "history", "search": "E4242"})),
        79 => done(),
        _ => call("read_file", json!({"path": "long.txt", "limit": 30 + turn}))
            .and(say(&"Hm. ".repeat(90))),
    })
    .await;
    let skill = Skill {
        name: "release".into(),
        description: "Releases".into(),
        source: "SKILL.md".into(),
        body: "skill-body".into(),
    };
    rig.spec.guidance = Arc::new(Guidance { rules: Vec::new(), skills: vec![skill] });
    assert_eq!(rig.run().await.failure(), None);

    let turns: Vec<_> = rig.heard().into_iter().filter(|heard| !heard.is_compaction).collect();
    for heard in &turns[2..] {
        assert!(heard.raw.len() / 4 <= WINDOW as usize * 9 / 10);
        assert!(
            ["Keep the constraint.", "early.txt", "open-item"]
                .iter()
                .all(|fact| heard.raw.contains(fact))
        );
        assert_eq!(heard.raw.matches("skill-body").count(), 1);
    }
    assert!(!turns[78].raw.contains("E4242"));
    assert!(turns[79].results().last().unwrap().contains("E4242: borrowed twice"));
    assert!(attempts(&rig).len() >= 2);
}

#[tokio::test]
async fn trims_come_in_batches_so_that_most_of_each_request_repeats_the_last() {
    let mut rig = small_window(summary, |turn, _| match turn {
        80 => done(),
        _ => call("read_file", json!({"path": "long.txt", "offset": turn + 1, "limit": 70})),
    })
    .await;
    rig.spec.model.context_window = 48_000;
    assert_eq!(rig.run().await.failure(), None);
    assert!(attempts(&rig).is_empty() && rig.last().raw.contains("Old result removed"));

    let sent: Vec<_> = rig.heard().iter().map(|heard| heard.body["messages"].to_string()).collect();
    let repeated = sent.windows(2).map(|pair| {
        pair[0].bytes().zip(pair[1].bytes()).take_while(|(before, now)| before == now).count()
    });
    let share = 100 * repeated.sum::<usize>() / sent.iter().map(String::len).sum::<usize>();
    println!("{share}% of the bytes repeat the request before");
    assert!(share >= 85);
}

#[tokio::test]
async fn a_summary_gets_three_tries() {
    let rig = small_window(|| say("No."), |turn, _| rambling(turn).and(write("begun.txt"))).await;
    let ran = rig.run().await;
    assert_eq!(
        (ran.failure(), ran.changed),
        (Some(FailureKind::Context), vec!["begun.txt".to_owned()])
    );
    assert_eq!(attempts(&rig).len(), 3);
}

#[tokio::test]
async fn a_summary_that_was_cut_off_gets_a_higher_limit() {
    let mut replies = [Say { is_truncated: true, ..say("") }, summary()].into_iter();
    let mut rig = small_window(move || replies.next().unwrap(), until_compacted).await;
    rig.spec.model.context_window = 32_000;
    assert_eq!(rig.run().await.failure(), None);
    let summaries = rig.heard().into_iter().filter(|heard| heard.is_compaction);
    let limits: Vec<_> = summaries.map(|it| it.body["max_tokens"].as_u64().unwrap()).collect();
    assert!(limits[1] >= 2 * limits[0], "{limits:?}");
}

#[tokio::test]
async fn a_providers_fault_in_a_summary_leaves_a_conversation_that_can_be_resumed() {
    let mut replies = vec![refuse(400, "not now"); 3].into_iter();
    let rig = small_window(move || replies.next().unwrap_or_else(summary), until_compacted).await;
    for _ in 0..3 {
        assert_eq!(rig.run().await.failure(), Some(FailureKind::Provider));
    }
    let asked = rig.heard().len();
    assert_eq!(rig.run().await.failure(), None);
    assert_eq!(rig.heard().len(), asked + 2);
}

#[tokio::test]
async fn a_summarys_input_steps_down_when_it_is_refused() {
    let mut replies = [refuse(400, TOO_LONG), refuse(413, "too large"), summary()].into_iter();
    let rig = small_window(move || replies.next().unwrap(), until_compacted).await;
    assert_eq!(rig.run().await.failure(), None);
    let fits: Vec<_> = attempts(&rig).iter().map(|attempt| attempt.input.fit).collect();
    assert_eq!(fits, [Fit::Verbatim, Fit::Fitted, Fit::Lossy]);
}

#[tokio::test]
async fn an_overflow_runs_no_tool_again_and_never_loops() {
    for (overflows, failure) in [(1, None), (99, Some(FailureKind::Context))] {
        let rig = small_window(summary, move |turn, _| match turn {
            0..4 => rambling(turn),
            4 => bash("touch ran-$(ls | grep -c ran-)"),
            _ if turn < 5 + overflows => refuse(400, TOO_LONG),
            _ => done(),
        })
        .await;
        let ran = rig.run().await;
        assert_eq!((ran.failure(), ran.changed), (failure, vec!["ran-0".to_owned()]));
        assert_eq!(attempts(&rig).len(), overflows.min(2));
    }
}

#[tokio::test]
async fn a_prompt_that_cannot_fit_fails_before_anything_is_spent() {
    let mut rig = Rig::scripted([done()]).await;
    (rig.spec.prompt, rig.spec.model.context_window) = ("word ".repeat(4_800), 4_000);
    assert_eq!(rig.run().await.failure(), Some(FailureKind::Context));
    assert!(rig.heard().is_empty());
}

#[tokio::test]
async fn a_summary_that_was_paid_for_survives_a_kill() {
    let whole = small_window(summary, until_compacted).await;
    whole.run().await;
    let is_compaction = |entry: &Entry| matches!(entry, Entry::Compacted(_));
    let at = whole.books.lock().records.iter().position(|r| r.entries.iter().any(is_compaction));

    let rig = small_window(summary, until_compacted).await;
    rig.books.lock().dies_at = at;
    assert_eq!(rig.run().await.failure(), Some(FailureKind::Unfinished));
    assert_eq!(rig.run().await.failure(), None);
    assert_eq!((rig.heard().len(), rig.last().raw), (whole.heard().len(), whole.last().raw));
}

#[tokio::test]
async fn a_draft_is_used_if_it_still_matches_and_written_off_if_not() {
    type OnTurn = fn(usize, &Heard) -> Say;
    let ends_early: OnTurn =
        |turn, heard| if heard.raw.len() > 49_000 { done() } else { rambling(turn) };
    let is_trimmed: OnTurn = |turn, heard| match turn {
        _ if heard.raw.contains("Old result removed") => done(),
        0..5 => call("read_file", json!({"path": "long.txt", "limit": 80 + turn})),
        5..13 => search(turn).and(say(&"Thought. ".repeat(345))),
        _ => search(turn),
    };
    for (on_turn, outcome) in [
        (until_compacted as OnTurn, "summary hit"),
        (ends_early, "not needed"),
        (is_trimmed, "stale"),
    ] {
        let mut rig = small_window(summary, on_turn).await;
        rig.spec.context.two_pass = true;
        assert_eq!(rig.run().await.failure(), None);
        let listed = render_compactions(&rig.entries()).unwrap_or_default();
        assert!(listed.contains(outcome), "no {outcome} in: {listed}");
        assert!(attempts(&rig).iter().all(|attempt| attempt.pass == Pass::Background));
    }
}

#[tokio::test]
async fn a_compaction_is_replayed_through_the_ledger() {
    let rig = small_window(summary, until_compacted).await;
    rig.run().await;
    let (entries, cancel) = (rig.entries(), CancellationToken::new());
    let (client, link, masker) =
        (MeteredClient::new(Machine::new(|_| None)), rig.link(cancel.clone()), Masker::new([]));
    let mut model = rig.spec.model.clone();
    (model.id, model.context_window) = ("test/tiny".parse().unwrap(), 8_000);
    let instructions = Some("In verse.");
    let job =
        |number| Replay { entries: &entries, number, model: &model, instructions, session_id: "s" };

    assert!(replay(job(2), &client, &link, &masker, &cancel).await.is_err());
    let attempt = replay(job(1), &client, &link, &masker, &cancel).await.unwrap();
    assert_eq!((attempt.problem, attempt.input.fit), (None, Fit::Fitted));
    assert!(rig.last().body["model"] == "tiny" && rig.last().raw.contains("In verse."));
    let settled = rig.books.lock().records.pop().unwrap();
    assert_eq!((settled.settlement.unwrap().charge, settled.entries), (attempt.charge, vec![]));
}

#[tokio::test]
async fn a_reply_that_is_cut_off_for_lack_of_room_gets_room() {
    let rig = small_window(summary, |turn, heard| match turn {
        _ if heard.raw.len() > 40_000 => Say { is_truncated: true, ..write("big.txt") },
        _ => until_compacted(turn, heard),
    })
    .await;
    assert_eq!(rig.run().await.failure(), None);
    assert_eq!(attempts(&rig).len(), 1);
}

#[tokio::test]
async fn files_that_commands_changed_are_listed_after_a_compaction() {
    let rig = small_window(summary, |turn, heard| match turn {
        0 => bash("touch by-$((6*7)).txt"),
        _ => until_compacted(turn, heard),
    })
    .await;
    assert_eq!(rig.run().await.failure(), None);
    assert!(rig.last().raw.contains("Files that you changed:\\nby-42.txt"));
}

#[tokio::test]
async fn an_empty_output_store_is_refilled_from_the_entries() {
    let handle_after = |heard: &Heard, words: &str| {
        let rest = &heard.raw[heard.raw.find(words).unwrap()..];
        rest[rest.find("out_").unwrap()..][..16].to_owned()
    };
    let search =
        |handle: String, text: &str| call("read_output", json!({"handle": handle, "search": text}));
    let mut stage = 0;
    let mut rig = small_window(summary, move |turn, heard| {
        let is_rewritten =
            ["Notes on the work", "ld result removed"].map(|it| heard.raw.contains(it));
        stage += usize::from(stage > 0 || is_rewritten == [true, true]);
        match stage {
            0 if turn == 0 => bash("echo E$((6*707))"),
            0 if !is_rewritten[0] => rambling(turn),
            0 => call("read_file", json!({"path": "long.txt", "offset": turn, "limit": 30})),
            1 => refuse(400, "a pause"),
            2 => search("history".into(), "E4242")
                .and(search(handle_after(heard, "too long to show"), "needle"))
                .and(search(handle_after(heard, "ld result removed"), "line 40 ")),
            _ => done(),
        }
    })
    .await;
    rig.spec.prompt = ["hay\n".repeat(4_000), "needle-42\n".into(), "hay\n".repeat(4_000)].concat();
    assert_eq!(rig.run().await.failure(), Some(FailureKind::Provider));
    rig.lose_outputs();
    assert_eq!(rig.run().await.failure(), None);

    let last = rig.last();
    let found: Vec<_> =
        last.results().into_iter().rev().zip(["line 40 of", "needle-42", "E4242\n"]).collect();
    assert!(
        found
            .iter()
            .all(|(result, text)| result.contains(text.trim_end()) && !result.contains("No ")),
        "{found:?}"
    );
}

#[tokio::test]
async fn reasoning_outlasts_a_trim_unless_the_model_binds_it_to_its_prefix() {
    for (model, is_kept) in [("test/small", true), ("test/claude-small", false)] {
        let mut rig = small_window(summary, |turn, heard| {
            let read =
                call("read_file", json!({"path": "long.txt", "offset": turn + 1, "limit": 150}));
            let read = Say { reasoning: Some(format!("thought-{turn}.")), ..read };
            if heard.raw.contains("ld result removed") { done() } else { read }
        })
        .await;
        (rig.spec.model.id, rig.spec.model.context_window) = (model.parse().unwrap(), 32_000);
        assert_eq!(rig.run().await.failure(), None);
        assert_eq!(rig.last().raw.contains("thought-2."), is_kept, "{model}");
    }
}
