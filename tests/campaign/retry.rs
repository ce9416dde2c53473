//! `orch retry`.

use super::*;

#[test]
fn a_corrected_verify_is_run_on_the_existing_work_for_free() {
    let project = with_files("abc");
    let server = project.serve(migrating);
    project.run(&migration(&IS_NEW.replace("new", "nwe"), "")).exits(1);
    project.workflow(&migration(IS_NEW, ""));
    assert_mentions(&project.resume(&[]).exits(1).stderr, &["has changed", "orch retry"]);

    let paid = paid_for(&server, || {
        let said = retry(&project, &["--dry-run"]).exits(0).stderr;
        assert_mentions(&said, &["Redoing 3 items", "`verify` of `t` has changed"]);
        retry(&project, &[]).report(0).assert_matches_bill(&server);
        assert_omits(&project.resume(&[]).exits(0).stderr, &["has changed", "started"]);
    });
    assert_eq!((&*paid, on_result(&project, 'c')), ("", "new".into()));
}

#[test]
fn a_new_prompt_reaches_only_what_failed_and_a_stricter_verify_only_what_fails_it() {
    let project = with_files("abc");
    let server =
        project.serve(|request| match (request.job(), request.text().contains("Carefully")) {
            ("src/b.txt", false) => {
                call("submit_result", json!({"summary": "No.", "blocked": true}))
            }
            ("src/a.txt", false) => {
                steps([write("src/a.txt", "new but sloppy\n"), done()])(request)
            }
            _ => migrating(request),
        });
    project.run(&migration(IS_NEW, "")).exits(1);
    let reworded = |verify: &str| {
        format!("{}  first: {{run: 'true'}}", migration(verify, ""))
            .replace("Job=", "Carefully. Job=")
    };
    project.workflow(&reworded(IS_NEW));
    assert_eq!(paid_for(&server, || drop(retry(&project, &[]).exits(0))), "src/b.txt");

    project.workflow(&reworded(&IS_NEW.replace("-q", "-qx")));
    assert_eq!(paid_for(&server, || drop(retry(&project, &[]).exits(0))), "src/a.txt");
    assert_mentions(&server.last_request().text(), &["earlier work", "grep -qx new"]);
    assert_eq!(
        "abc".chars().map(|name| on_result(&project, name)).collect::<String>(),
        "newnewnew"
    );
}

#[test]
fn a_named_item_gets_the_note_and_goes_on_from_its_files() {
    let project = with_files("ab");
    let server = project.serve(|request| match request.text().contains("Sign it.") {
        true => steps([bash("echo signed >> src/a.txt"), done()])(request),
        false => migrating(request),
    });
    project.run(&migration(IS_NEW, "")).exits(0);
    assert_mentions(&retry(&project, &["--note", "Sign it."]).exits(2).stderr, &["name the items"]);
    assert_mentions(&retry(&project, &["t[src/a.text]"]).exits(2).stderr, &["did you mean"]);
    let flags = ["t[src/a.txt]", "--note", "Sign it.", "--model", "test/large"];
    assert_eq!(paid_for(&server, || drop(retry(&project, &flags).exits(0))), "src/a.txt");
    assert_eq!(
        (&*server.last_request().model, on_result(&project, 'a')),
        ("large", "new\nsigned".into())
    );

    assert_eq!(
        paid_for(&server, || drop(retry(&project, &["t[src/a.txt]"]).exits(0))),
        "src/a.txt"
    );
    assert_eq!(on_result(&project, 'a'), "new", "without a note it starts over");
}

#[test]
fn a_merge_with_a_corrected_verify_keeps_its_rejected_items_and_its_resolutions() {
    let project = with_files("abc");
    let server = project.serve(|request| match request.job() {
        "" => steps([write("shared.txt", "both\n"), done()])(request),
        "src/c.txt" => migrating(request),
        job => steps([write(job, "new\n").and(write("shared.txt", job)), done()])(request),
    });
    let merge = |verify: &str| format!("resolve: general-purpose, verify: '{verify}'");
    project.run(&migration(IS_NEW, &merge("grep old src/c.txt"))).exits(1);
    project.workflow(&migration(&IS_NEW.replace("-q", "-qx"), &merge("grep . src/c.txt")));
    let before = server.requests().len();
    retry(&project, &[]).exits(0);
    project.commit(&[("later.txt", "")]);
    project.resume(&["--onto", "main"]).exits(0);
    assert_eq!(server.requests().len(), before);
    assert_eq!(
        (on_result(&project, 'c'), project.git(&["show", "result:shared.txt"])),
        ("new".into(), "both".into())
    );
}

#[test]
fn a_rejected_item_is_told_why() {
    let project = with_files("ab");
    let server =
        project.serve(|request| match (request.job(), request.text().contains("merge rejected")) {
            ("src/b.txt", false) => steps([write("src/b.txt", "new and bad\n"), done()])(request),
            _ => migrating(request),
        });
    project.run(&migration(IS_NEW, "verify: '! grep -r bad src'")).exits(1);
    assert_eq!(paid_for(&server, || drop(retry(&project, &[]).exits(0))), "src/b.txt");
    assert_mentions(&server.last_request().text(), &["src/b.txt:new and bad"]);
}

#[test]
fn it_stays_within_the_sample_and_takes_a_new_budget_and_fewer_tasks() {
    let project = with_files("abcdef");
    let server = project.serve(migrating);
    let workflow = |top: &str, verify: &str| format!("{top}\n{}", migration(verify, ""));
    let with_another = workflow("budget: {usd: 5}", "verify: 'false'")
        .replace("tasks:", "tasks:\n  gone: {run: 'true'}");
    let sampled =
        paid_for(&server, || drop(project.run_with(&with_another, &["--sample", "2"]).exits(3)));
    project.workflow(&workflow("budget: {usd: 7}", IS_NEW));
    assert_eq!(paid_for(&server, || drop(retry(&project, &["t"]).exits(3))), "");
    assert_eq!(paid_for(&server, || drop(retry(&project, &["t"]).exits(3))), sampled);
    let report = project.resume(&[]).report(0);
    assert_eq!(
        (report.budget.limit_usd_ticks, report.having(Status::Skipped)),
        (Some(7 * USD), vec!["gone"])
    );
}

#[test]
fn a_mistake_in_the_edit_changes_nothing() {
    let project = with_files("a");
    project.serve(migrating);
    let right = migration(IS_NEW, "");
    project.run(&right).exits(0);
    for (wrong, words) in
        [(right.replace("verify", "verfy"), "verfy"), (right.replace("src/*", "scr/*"), "scr/*")]
    {
        project.workflow(&wrong);
        assert_mentions(&retry(&project, &[]).exits(2).stderr, &[words]);
    }
    std::fs::remove_file(project.path("workflow.yaml")).unwrap();
    assert_mentions(&retry(&project, &[]).exits(2).stderr, &["--workflow"]);
    assert_eq!(project.resume(&[]).report(0).having(Status::Succeeded).len(), 2);
}

#[test]
fn a_retry_that_is_killed_is_finished_by_a_resume() {
    let (project, latch) = (with_files("a"), Latch::default());
    let gate = latch.clone();
    let server = project.serve(move |request| match request.text().contains("Sign it.") {
        true => steps([bash("echo signed >> src/a.txt"), done().held_by(&gate)])(request),
        false => migrating(request),
    });
    project.run(&migration(IS_NEW, "")).exits(0);
    let mut running = project.spawn(&["retry", "t", "--note", "Sign it."]);
    running.until("the note has been acted on", || server.requests().len() == 4);
    running.kill();
    latch.open();
    project.commit(&[("later.txt", "")]);
    project.resume(&["--onto", "main"]).exits(0);
    assert_eq!((server.requests().len(), on_result(&project, 'a')), (5, "new\nsigned".into()));
}

#[test]
fn a_note_for_a_named_item_reaches_its_agent_even_if_the_checks_now_pass() {
    let project = with_files("ab");
    let server = project.serve(migrating);
    project.run(&migration("verify: 'false'", "")).exits(1);
    project.workflow(&migration(IS_NEW, ""));
    assert_eq!(
        paid_for(&server, || drop(retry(&project, &["t[src/a.txt]", "--note", "PLUM"]).exits(0))),
        "src/a.txt"
    );
    assert_mentions(&server.last_request().text(), &["PLUM"]);
    assert_mentions(
        &retry(&project, &["land", "--note", "PLUM"]).exits(2).stderr,
        &["nobody would get"],
    );
}

#[test]
fn an_edit_to_one_limit_of_the_budget_leaves_the_other_as_a_flag_set_it() {
    let project = with_files("a");
    project.serve(migrating);
    project.run(&(migration("", "") + "budget: {usd: 50}")).exits(0);
    project.resume(&["--budget-usd", "2"]).exits(0);
    project.workflow(&(migration("", "") + "budget: {usd: 50, tokens: 1000000}"));
    assert_eq!(retry(&project, &[]).report(0).budget.limit_usd_ticks, Some(2 * USD));
}

#[test]
fn work_that_is_started_over_stays_on_a_branch() {
    let project = with_files("ab");
    let server = project.serve(migrating);
    let run = project.run(&migration(IS_NEW, "")).report(0).run_id;
    retry(&project, &["t[src/a.txt]", "--budget-usd", &dollars(server.bill().ticks() + 1)])
        .exits(3);
    let branch =
        project.git(&["branch", "--format=%(refname)", "--list", &format!("orch/{run}/*")]);
    assert_eq!(project.git(&["show", &format!("{branch}:src/a.txt")]), "new");
}

#[test]
fn a_dry_run_says_that_a_renamed_task_starts_over() {
    let project = with_files("a");
    project.serve(migrating);
    project.run(&migration("", "")).exits(0);
    project.workflow(&migration("", "").replace("  t:", "  u:").replace("merge: t", "merge: u"));
    let said = project.orch(&["retry", "--dry-run"]).exits(0).stderr;
    assert_mentions(&said, &["Dropping the work of `t`", "Doing all of `u`"]);
}
