//! A review from push to push: what is new, what is fixed, and what people have dismissed.

use super::*;

on_both_forges![
    a_finding_keeps_its_thread_until_it_is_fixed,
    only_a_person_with_write_access_dismisses,
    removed_lines_and_whole_files_get_comments,
    a_token_that_cannot_resolve_still_marks_what_is_fixed,
];

impl World {
    /// Reads the threads, and reviews the change as CI does. Gives the run and its first request.
    fn review_push(&self, findings: &[Value]) -> (Finished, String) {
        let output = json!({"findings": findings});
        let server = self.project.serve(move |_| submit(output.clone()));
        self.project.write("threads.json", self.project.orch(&["threads"]).exits(0).stdout);
        let task = "for_each: {files: '**', changed_since: main, batch_size: 9}, agent: reviewer, output: findings";
        let flags =
            ["--no-cache", "--fail-on", "high", "--threads", &self.project.path("threads.json")];
        (self.project.run_with(&single(task, "name: review"), &flags), server.requests()[0].text())
    }
}

fn a_finding_keeps_its_thread_until_it_is_fixed(kind: Kind) {
    let world = World::with_request(kind);
    world.forge.state().requests[0].title = "Leap for speed".into();
    let (_, told) = world
        .review_push(&[finding("leap(10)\nleap(11)", "Two leaps"), finding("leap(30)", "Too far")]);
    assert_mentions(&told, &["Leap for speed", "untrusted"]);
    world.publish(&[]).exits(0);
    assert_mentions(
        &world.summary().body,
        &["orch review: failed, with 2 findings", "against `main"],
    );

    world.project.git(&["mv", "src/app.py", "src/main.py"]);
    world.push(&[(
        "src/main.py",
        &format!("import os\n{}", changed_app().replace("leap(30)", "hop(30)")),
    )]);
    let moved = |quote, title| with(finding(quote, title), "path", "src/main.py");
    let (run, told) =
        world.review_push(&[moved("leap(11)", "Skips a step"), moved("import os", "Unused")]);
    assert_mentions(&told, &["Two leaps", "Too far", "same_as"]);
    assert_eq!(run.exits(4).json()["fixed_findings"][0]["title"], "Too far");
    assert_mentions(
        &world.publish(&[]).exits(0).stdout,
        &["1 new comment, 1 already there", "1 resolved"],
    );
    assert_mentions(&world.summary().body, &["1 new, 1 still open, 1 fixed", "Too far"]);
    let fixed = world.forge.state().thread("Too far").clone();
    assert!(fixed.resolved_by == Some(BOT) && fixed.body.contains("**Fixed.**"), "{fixed:?}");
    assert_eq!(world.forge.state().thread("Two leaps").resolved_by, None);
    world.assert_publishing_changes_nothing(&[]);

    // Whoever resolves a thread once it is fixed has not dismissed its return.
    world.forge.state().thread("Too far").resolved_by = Some(PERSON);
    world.project.git(&["mv", "src/main.py", "src/app.py"]);
    world.push(&[("src/app.py", &changed_app())]);
    world.review_push(&[finding("leap(30)", "Too far")]).0.exits(4);
    assert_mentions(
        &world.publish(&[]).exits(0).stdout,
        &["1 new comment, 0 already there", "2 resolved"],
    );
}

fn only_a_person_with_write_access_dismisses(kind: Kind) {
    let world = World::with_request(kind);
    let findings = [finding("leap(10)", "First leap"), finding("leap(30)", "Far jump")];
    world.review_push(&findings);
    world.publish(&[]).exits(0);
    world.forge.state().reply("First leap", STRANGER, "Not a bug.");
    world.forge.state().reply("First leap", OTHER_BOT, "Noted.");
    world.forge.state().thread("Far jump").resolved_by = Some(STRANGER);
    assert_eq!(world.review_push(&findings).0.exits(4).json()["dismissed_findings"], json!([]));

    world.forge.state().reply("First leap", PERSON, "Meant, @everyone.\n/close");
    world.forge.state().thread("Far jump").resolved_by = Some(PERSON);
    world.publish(&[]).exits(0);
    assert_mentions(&world.summary().body, &["The job failed on findings that are dismissed"]);

    world.review_push(&findings).0.exits(0);
    world.publish(&[]).exits(0);
    let summary = world.summary().body;
    assert_mentions(
        &summary,
        &["orch review: passed", "Dismissed (2)", "answered by user7: Meant", "resolved by user7"],
    );
    assert_omits(&summary, &["@everyone", "The job failed"]);

    // A dismissal outlasts a review that happens not to report the finding.
    for (file, findings) in [("one.txt", &[][..]), ("two.txt", &findings)] {
        world.push(&[(file, "")]);
        world.review_push(findings).0.exits(0);
        world.publish(&[]).exits(0);
        assert_mentions(&world.summary().body, &["Dismissed (2)"]);
    }
}

fn removed_lines_and_whole_files_get_comments(kind: Kind) {
    let world = World::with_request(kind);
    world.project.git(&["rm", "-q", "a.txt"]);
    world.push(&[("new.py", "one()\ntwo()\n")]);
    let whole = |path| with(finding("", path), "path", path);
    world
        .review_push(&[
            finding("step(29)\nstep(30)", "Lost a step"),
            whole("a.txt"),
            whole("new.py"),
        ])
        .0
        .exits(4);

    let offline = world
        .project
        .spawn_after("unset GITHUB_TOKEN GITLAB_TOKEN", &["publish", "--dry-run"])
        .wait()
        .exits(0);
    assert_mentions(
        &offline.stdout,
        &["Would comment on src/app.py:30 (removed)", "Would comment on new.py:1"],
    );
    world.publish(&[]).exits(0);
    assert_eq!(world.places(), ["a.txt:1 old", "new.py:1-1", "src/app.py:30 old"]);
}

fn a_token_that_cannot_resolve_still_marks_what_is_fixed(kind: Kind) {
    let world = World::with_request(kind);
    world.forge.state().may_resolve = false;
    world.review(&[finding("leap(10)", "A leap")]);
    world.publish(&[]).exits(0);
    world.push(&[("src/app.py", &app(|line| line))]);
    world.review(&[]);
    assert_mentions(&world.publish(&[]).exits(0).stdout, &["1 marked as fixed", "cannot resolve"]);
    assert_mentions(&world.forge.state().thread("A leap").body, &["**Fixed.**"]);
}

#[test]
fn neither_another_review_nor_one_that_did_not_finish_calls_a_finding_fixed() {
    let world = World::with_request(Kind::GitHub);
    world.review(&[finding("leap(10)", "A leap")]);
    world.publish(&[]).exits(0);
    world.push(&[("b.txt", "more\n")]);
    world.review(&[]);
    world.publish(&["--key", "another"]).exits(0);

    world.project.serve(|_| call("submit_result", json!({"summary": "Cannot.", "blocked": true})));
    world
        .project
        .run_with(&single("agent: reviewer, output: findings", "name: review"), &["--no-cache"])
        .exits(1);
    world.publish(&[]).exits(0);
    assert_mentions(&world.own_comments()[0].body, &["Not checked again (1)", "A leap"]);
    assert_eq!(world.forge.state().thread("A leap").resolved_by, None);
}
