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
