//! `orch resume --onto`.

use super::*;

fn onto_main(project: &Project) -> Finished {
    project.resume(&["--onto", "main"])
}

#[test]
fn only_conflicts_failures_and_new_files_get_an_agent() {
    let project = with_files("abcde");
    let server = project.serve(migrating);
    let verify = "verify: 'grep -q new ${{ item.path }} && ! grep -x ${{ item.path }} broken'";
    project.run(&migration(verify, "")).exits(0);
    project.commit(&[
        ("src/b.txt", "edited\n"),
        ("src/c.txt", "new\n"),
        ("broken", "src/d.txt\n"),
        ("src/f.txt", "old\n"),
    ]);
    project.git(&["rm", "-q", "src/e.txt"]);
    let base = project.commit(&[]);

    let mut result = Value::Null;
    assert_eq!(
        paid_for(&server, || result = onto_main(&project).exits(1).json()),
        "src/b.txt src/d.txt src/f.txt"
    );
    assert_mentions(
        &server.requests_of("src/b.txt")[2].text(),
        &["conflicts with it in: src/b.txt", "-old\n+new"],
    );
    assert_eq!((&result["base"], &result["tasks"][2]["landed"]), (&json!(base), &json!(true)));
    assert_eq!(
        project.git(&["diff", "--name-only", "main", "result"]),
        "src/a.txt\nsrc/b.txt\nsrc/f.txt"
    );
    assert_eq!(project.git(&["merge-base", "main", "result"]), base);
    let nights: Vec<_> = result["nights"]
        .as_array()
        .unwrap()
        .iter()
        .map(|it| json!([it["done"], it["failed"]]))
        .collect();
    assert_eq!(json!(nights), json!([[5, 0], [5, 1]]));

    // What has failed on two bases is left for a person.
    for expected in ["src/d.txt", ""] {
        project.commit(&[("later", expected)]);
        assert_eq!(paid_for(&server, || drop(onto_main(&project).exits(1))), expected);
    }
    assert_mentions(&project.resume(&["--onto", "main~"]).exits(2).stderr, &["older than"]);
}

#[test]
fn what_has_landed_drops_out_and_the_other_batches_keep_their_branches() {
    let project = with_files("abcde");
    let server = project.serve(migrating);
    project.run(&migration(IS_NEW, "batch_size: 2")).exits(0);
    project.git(&["merge", "-q", "--squash", "result"]);
    project.git(&["commit", "-q", "--no-edit"]);
    project.commit(&[("src/a.txt", "improved since\n"), ("src/f.txt", "old\n")]);

    assert_eq!(paid_for(&server, || drop(onto_main(&project).exits(0))), "src/f.txt");
    let files = ["result-2", "result-3", "result-4"]
        .map(|branch| project.git(&["diff", "--name-only", "main", branch]));
    assert_eq!(files, ["src/c.txt\nsrc/d.txt", "src/e.txt", "src/f.txt"]);
    assert_mentions(&project.orch(&["show"]).stdout, &["(landed)", "Remaining"]);
}

#[test]
fn a_migration_ends_well_once_its_last_file_is_renamed() {
    let project = with_files("a");
    project.serve(steps([bash("git mv src/a.txt src/a.md"), done()]));
    project.run(&migration("", "")).exits(0);
    project.git(&["merge", "-q", "result"]);
    assert_eq!(onto_main(&project).exits(0).json()["nights"][1]["done"], 1);
}

#[test]
fn an_unfinished_conversation_and_the_plan_before_it_are_not_paid_for_again() {
    let (project, latch) = (with_files("a"), Latch::default());
    let gate = latch.clone();
    let server = project.serve(move |request| match request.job() {
        "plan" => done(),
        job => steps([write(job, "new\n"), done().held_by(&gate)])(request),
    });
    let workflow = migration("needs: plan", "") + "  plan: {agent: explore, prompt: Job=plan}";
    let mut running = project.start(&workflow, &[]);
    running.until("the file is written", || server.requests().len() == 3);
    running.kill();
    latch.open();
    project.commit(&[("later", "")]);
    onto_main(&project).exits(0);
    assert_eq!(server.requests().len(), 4);
    assert_eq!(project.git(&["diff", "--name-only", "main", "result"]), "src/a.txt");
}

#[test]
fn setup_runs_again_on_the_new_base() {
    let project = with_files("a");
    project.commit(&[(".gitignore", "installed\n"), ("deps.lock", "1")]);
    let server = project.serve(migrating);
    let workflow = migration("verify: cmp installed deps.lock", "")
        + "workspace: {setup: cp deps.lock installed}";
    project.run(&workflow).exits(0);
    project.commit(&[("deps.lock", "2")]);
    assert_eq!(paid_for(&server, || drop(onto_main(&project).exits(0))), "");
}

#[test]
fn another_runs_commit_or_an_earlier_version_is_not_taken_for_the_items_change() {
    let project = with_files("a");
    let server = project.serve(|request| {
        let text = if request.text().contains("Again") { "newer\n" } else { "new\n" };
        steps([write(request.job(), text), done()])(request)
    });
    project.run(&migration(IS_NEW, "")).exits(0);
    project.git(&["branch", "pushed", "result"]);
    retry(&project, &["t", "--note", "Again."]).exits(0);
    project.git(&["merge", "-q", "pushed"]);

    assert_eq!(paid_for(&server, || drop(onto_main(&project).exits(0))), "src/a.txt");
    assert_eq!(on_result(&project, 'a'), "newer");
}

#[test]
fn a_change_that_the_base_loses_again_returns_at_no_cost() {
    let project = with_files("ab");
    let server = project.serve(migrating);
    project.run(&migration(IS_NEW, "")).exits(0);
    project.git(&["merge", "-q", "result"]);
    onto_main(&project).exits(0);
    project.git(&["revert", "--no-edit", "HEAD"]);

    assert_eq!(paid_for(&server, || drop(onto_main(&project).exits(0))), "");
    assert_eq!(project.git(&["diff", "--name-only", "main", "result"]), "src/b.txt");
}

#[test]
fn a_folder_that_has_landed_gets_an_agent_for_its_new_file() {
    let project = with_files("a");
    let server = project.serve(steps([bash("sed -i s/old/new/ src/*"), done()]));
    let each = "{files: 'src/*.txt', group_by: directory, containing: old}";
    project.run(&migration("", "").replace("{files: 'src/*.txt'}", each)).exits(0);
    project.git(&["merge", "-q", "result"]);
    project.commit(&[("src/n.txt", "old\n")]);

    onto_main(&project).exits(0);
    assert_mentions(&server.last_request().text(), &["new since then: src/n.txt"]);
    assert_eq!(on_result(&project, 'n'), "new");
}

#[test]
fn a_base_that_is_broken_costs_nothing_and_the_next_good_one_is_green() {
    let project = with_files("abc");
    project.commit(&[("test.sh", "true")]);
    let server = project.serve(migrating);
    project.run(&migration("verify: sh test.sh", "verify: sh test.sh")).exits(0);
    let paid = paid_for(&server, || {
        for night in ["false", "false # still"] {
            project.commit(&[("test.sh", night)]);
            assert_mentions(&onto_main(&project).exits(1).text(), &["fails on the new base"]);
        }
        project.commit(&[("test.sh", "true # fixed")]);
        onto_main(&project).exits(0);
    });
    assert_eq!((&*paid, &*on_result(&project, 'c')), ("", "new"));
}

#[test]
fn an_item_that_is_left_failed_is_still_checked_on_each_base() {
    let project = with_files("a");
    project.commit(&[("test.sh", "false")]);
    let server = project.serve(migrating);
    project.run(&migration("verify: sh test.sh", "")).exits(1);
    for (test, paid, code) in [("false #1", "src/a.txt", 1), ("false #2", "", 1), ("true", "", 0)] {
        project.commit(&[("test.sh", test)]);
        assert_eq!(paid_for(&server, || drop(onto_main(&project).exits(code))), paid);
    }
}

#[test]
fn a_sample_keeps_its_items_on_a_newer_base() {
    let project = with_files("abcdefgh");
    let server = project.serve(migrating);
    project.run_with(&migration(IS_NEW, ""), &["--sample", "2"]).exits(3);
    project.commit(&[("src/0.txt", "old\n")]);
    assert_eq!(paid_for(&server, || drop(retry(&project, &["--onto", "main"]).exits(3))), "");
}
