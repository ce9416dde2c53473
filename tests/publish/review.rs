//! Where findings land, and that none lands twice.

use super::*;

on_both_forges![
    findings_stand_on_their_lines_or_in_the_one_summary,
    moved_lines_duplicate_nothing_and_the_summary_follows,
    an_imitated_marker_neither_hides_a_finding_nor_is_edited,
    a_trial_merges_lines_are_translated_to_the_heads,
    a_head_that_moved_on_gets_only_what_still_applies,
    long_lists_are_paged_and_long_texts_cut,
    foreign_text_stays_text,
];

fn findings_stand_on_their_lines_or_in_the_one_summary(kind: Kind) {
    let world = World::with_request(kind);
    world.review(&[
        with(finding("leap(10)\nleap(11)", "Two leaps"), "suggestion", "walk(10)\nwalk(11)"),
        with(finding("step(14)\nstep(15)", "Leaves the hunk"), "suggestion", "rest()"),
        finding("step(20)", "Between hunks"),
        finding("leap(30)", "One leap"),
        with(finding("alpha", "Untouched file"), "path", "a.txt"),
    ]);
    let dry = world.assert_publishing_changes_nothing(&["--dry-run"]);
    assert_mentions(&dry, &["would comment on src/app.py:10", "walk(10)", "Between hunks"]);

    let said = world.publish(&[]).exits(0).stdout;
    assert_mentions(&said, &["https://forge.test/1", "3 new comments", "2 in the summary"]);
    assert_eq!(world.places(), ["src/app.py:10-11", "src/app.py:14-14", "src/app.py:30-30"]);
    assert_eq!(world.forge.state().reviews, world.pick(1, 0));
    let comments = &world.own_comments()[1..];
    assert_mentions(
        &comments[0].body,
        &["Two leaps", "```suggestion", "\nwalk(10)\nwalk(11)\n```"],
    );
    assert_mentions(&comments[1].body, &["rest()"]);
    assert_omits(&comments[1].body, &["```suggestion"]);
    assert_eq!(world.listed(), ["Untouched file", "Between hunks"]);
    assert_mentions(&world.summary().body, &["5 findings", "One leap", "Spent"]);
    assert_omits(&world.summary().body, &["Out of date", "Scripted", "incomplete"]);

    assert_mentions(&world.assert_publishing_changes_nothing(&[]), &["3 already there"]);
}

fn moved_lines_duplicate_nothing_and_the_summary_follows(kind: Kind) {
    let world = World::with_request(kind);
    world.review(&[finding("leap(10)", "A leap"), finding("step(20)", "Soon fixed")]);
    world.publish(&[]).exits(0);
    let first = world.summary();

    world.push(&[("src/app.py", &format!("import os\n\n{}", changed_app()))]);
    world.review(&[finding("leap(10)", "Other words"), finding("step(31)", "New")]);
    // A job that ran at the same time has left a second summary.
    world.forge.state().add_comment(BOT, &first.body, None);
    world.publish(&[]).exits(0);
    assert_eq!(world.places(), ["src/app.py:10-10", "src/app.py:33-33"]);
    assert_eq!(world.summary().id, first.id);
    assert_mentions(
        &world.summary().body,
        &["Other words", "src/app.py:12", "1 fixed", "Soon fixed"],
    );

    world.review(&[]);
    world.publish(&[]).exits(0);
    assert_mentions(&world.summary().body, &["No findings"]);
    world.publish(&["--key", "another"]).exits(0);
    assert_eq!(world.own_comments().len(), 4);
}

fn an_imitated_marker_neither_hides_a_finding_nor_is_edited(kind: Kind) {
    let world = World::with_request(kind);
    world.review(&[finding("leap(10)", "A leap")]);
    world.publish(&[]).exits(0);
    let genuine = world.own_comments();
    world.forge.state().comments.iter_mut().for_each(|it| it.author = PERSON);
    let imitations = world.forge.state().comments.clone();
    // Every job on Actions posts as one account, and some repeat what people wrote.
    let echo = format!("You said:\n{}", genuine[0].body);
    world.forge.state().add_comment(BOT, &echo, Some("echo".into()));

    world.review(&[finding("leap(10)", "A leap")]);
    world.publish(&[]).exits(0);
    assert_eq!(world.places(), ["echo", "src/app.py:10-10"]);
    assert_mentions(&world.summary().body, &["1 finding"]);
    assert_eq!(world.forge.state().comments[..2], imitations);
}

fn a_trial_merges_lines_are_translated_to_the_heads(kind: Kind) {
    let mut world = World::with_request(kind);
    let project = &world.project;
    project.git(&["checkout", "-q", "main"]);
    world.push(&[("src/app.py", &format!("leap(30)\nimport os\n\n{}", app(|line| line)))]);
    project.git(&["checkout", "-q", "--detach"]);
    project.git(&["merge", "-q", "--no-edit", "topic"]);
    project.git(&["push", "-q", "origin", "HEAD:refs/pull/1/merge"]);
    let mut second = with(finding("leap(30)", "The request's"), "suggestion", "walk(30)");
    second["line"] = json!(33);
    let run = world.review(&[finding("leap(30)", "The same code on main"), second]);

    let check = |world: &World| {
        assert_eq!(world.places(), ["src/app.py:30-30"]);
        assert_mentions(&world.own_comments()[1].body, &["The request's", "```suggestion"]);
        assert_eq!(world.listed(), ["The same code on main"]);
        assert_omits(&world.summary().body, &["Out of date"]);
    };
    world.publish(&[]).exits(0);
    check(&world);

    // A job that has only the state folder.
    world.forge.state().comments.clear();
    std::fs::remove_dir_all(world.project.path("repo/.git")).unwrap();
    world.project.set_env("GIT_CEILING_DIRECTORIES", &world.project.path(""));
    world.publish(&[&run]).exits(0);
    check(&world);
}

fn a_head_that_moved_on_gets_only_what_still_applies(kind: Kind) {
    let world = World::with_request(kind);
    let old = world.review(&[finding("leap(10)", "Since fixed"), finding("leap(30)", "Remains")]);
    let fixed = changed_app().replace("leap(10)", "walk(10)\nrest()");
    let head = world.push(&[("src/app.py", &fixed)]);
    world.publish(&[]).exits(0);
    assert_eq!(world.places(), ["src/app.py:31-31"]);
    assert_eq!(world.listed(), ["Since fixed"]);
    assert_mentions(&world.summary().body, &["Out of date", &head[..12]]);

    world.review(&[]);
    world.publish(&[]).exits(0);
    assert_omits(&world.summary().body, &["Out of date"]);
    assert_mentions(&world.assert_publishing_changes_nothing(&[&old]), &["did not see"]);
}

fn long_lists_are_paged_and_long_texts_cut(kind: Kind) {
    let world = World::with_request(kind);
    (0..120).for_each(|n| world.project.write(&format!("repo/lib/{n}.txt"), format!("{n}\n")));
    for n in 0..230 {
        world.forge.state().add_comment(PERSON, "Hm.", (n % 2 == 0).then(|| "somewhere".into()));
    }
    let long = |n: u32| {
        let body = "<b>é</b> ".repeat(if n == 7 { 9_000 } else { 400 });
        with(finding(&format!("step({n})"), &format!("Number {n}")), "body", &body)
    };
    let findings: Vec<_> = [7, 8, 9].into_iter().chain(12..30).map(long).collect();
    world.push(&[("f.json", &json!({"findings": findings}).to_string())]);
    world.project.run("tasks: {lint: {run: cat f.json, output: findings}}").exits(0);

    world.publish(&["--max-comments", "2"]).exits(0);
    assert_eq!(world.places(), ["src/app.py:7-7", "src/app.py:8-8"]);
    assert_mentions(&world.summary().body, &["21 findings", "No room here for"]);
    world.assert_publishing_changes_nothing(&["--max-comments", "2"]);
}

#[test]
fn a_large_review_goes_to_github_in_batches_of_30() {
    let world = World::with_request(Kind::GitHub);
    let lines: Vec<_> = (1..=45).map(|n| format!("call({n})")).collect();
    let found = |line: &String| with(finding(line, line), "path", "new.py");
    let findings = json!({"findings": Vec::from_iter(lines.iter().map(found))}).to_string();
    world.push(&[("new.py", &(lines.join("\n") + "\n")), ("f.json", &findings)]);
    world.project.run("tasks: {lint: {run: cat f.json, output: findings}}").exits(0);

    world.publish(&[]).exits(0);
    assert_eq!((world.places().len(), world.forge.state().reviews), (45, 2));
}

fn foreign_text_stays_text(kind: Kind) {
    let world = World::with_request(kind);
    let words = format!("@everyone <img src=x> \x1b[2J {TOKEN}\n\n/close\n::error::forged");
    let hostile = |quote| {
        let found = with(finding(quote, &words), "body", &format!("{words}\n````\n/merge"));
        with(found, "suggestion", "```\n/merge\n")
    };
    world.review(&[hostile("leap(10)"), hostile("step(20)")]);
    let dry = world.publish(&["--dry-run"]).exits(0).text();
    assert!(!dry.lines().any(|line| line.trim_start().starts_with("::")), "{dry}");

    world.publish(&[]).exits(0);
    assert_eq!(world.own_comments().len(), 2);
    for Comment { body, .. } in world.own_comments() {
        assert_mentions(&body, &["everyone", "close"]);
        assert_omits(&body, &["@everyone", "<img", "\x1b", TOKEN, "`suggestion"]);
    }
}

#[test]
fn a_renamed_file_is_named_to_gitlab_by_both_paths() {
    let world = World::with_request(Kind::GitLab);
    world.project.git(&["mv", "src/app.py", "src/new name.py"]);
    world.push(&[]);
    world.review(&[with(finding("step(9)", "Context"), "path", "src/new name.py")]);
    world.publish(&[]).exits(0);
    assert_eq!(world.places(), ["src/new name.py:9-9"]);
}

#[test]
fn the_summary_admits_what_the_run_lacks() {
    let world = World::with_request(Kind::GitHub);
    world.project.serve(|request| match request.job() {
        "a" => submit(json!({"findings": []})).with(Fault::NoUsage),
        _ => call("submit_result", json!({"summary": "Cannot.", "blocked": true})),
    });
    let workflow = "tasks: {t: {for_each: [a, b], agent: reviewer, output: findings, \
        prompt: 'Job=${{ item }}'}}";
    world.project.run(workflow).exits(1);
    world.publish(&[]).exits(0);
    let lacks = ["incomplete", "Not reviewed (1)", "t[b]", "some usage never arrived"];
    assert_mentions(&world.summary().body, &lacks);
}

#[test]
fn scripted_findings_are_labelled() {
    let world = World::with_request(Kind::GitHub);
    let result = json!({"summary": "Done.", "output": {"findings": [finding("leap(10)", "A")]}});
    let replies = json!({"sessions": [{"replies": [{"calls": [{"submit_result": result}]}]}]});
    world.project.write("replies.yaml", replies.to_string());
    let top = "providers: {play: {api: script, file: replies.yaml}}\nmodel: play/any";
    world.project.run(&single("agent: reviewer, output: findings", top)).exits(0);
    world.publish(&[]).exits(0);
    assert_eq!(world.own_comments().len(), 2);
    world.own_comments().iter().for_each(|it| assert_mentions(&it.body, &["scripted"]));
}
