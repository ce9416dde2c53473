//! Nights that each begin in a new clone, with the file that the last one exported.

use std::collections::HashMap;

use super::*;

/// Leaves nothing of the run but its file, and takes that in at `commit`.
fn next_night(project: &Project, commit: &str) {
    project.orch(&["export", "-o", "../run.tar"]).exits(0);
    let script = format!(
        "git branch -f tonight {commit}; cd ..; git clone -q --no-local --single-branch -b tonight repo next
         git -C next fetch -q ../repo main:main; git -C next checkout -q --detach
         chmod -R u+w .; rm -rf repo home/.local home/.cache; mv next repo"
    );
    project.bash(&script, &Default::default()).exits(0);
    project.orch(&["import", "../run.tar"]).exits(0);
}

/// A wrong `verify` on the first night, a short budget on the second and SIGKILL on the third.
fn three_nights(project: &Project, glob: &str, commits: [&str; 3]) {
    let server = project.serve(|request| {
        let edit = format!(
            "sed -i -e '1{{/Reviewed/!i // Reviewed.\n}}' -e 's/interface{{}}/any/g' '{}'",
            request.job()
        );
        // The kill may catch a command, which orch does not run again by itself.
        let is_due = request.step() == 0 || request.last_result().contains("outcome is unknown");
        if is_due { bash(&edit) } else { steps([bash(&edit), done()])(request) }.costing(500)
    });
    let workflow = |word: &str| {
        format!(
            "budget: {{usd: 100}}\ntasks:\n  t:\n    for_each: {{files: '{glob}'}}\n    prompt: Job=${{{{ item.path }}}}\n    attempts: 1\n    \
             paths: ['${{{{ item.path }}}}']\n    verify: grep -q {word} ${{{{ item.path }}}} && ! grep -F 'interface{{}}' ${{{{ item.path }}}}\n  \
             land: {{merge: t, branch: result, batch_size: 100, verify: '! git grep -n \"^<<<<<<< \" -- \"{glob}\"'}}"
        )
    };
    let first = project.run_with(&workflow("Reviewd"), &["--ref", commits[0], "-j", "2"]).report(1);
    let (items, per_item) = (
        first.tasks.len() as u64 - 1,
        server.bill().ticks() / first.having(Status::Failed).len() as u64,
    );

    next_night(project, commits[1]);
    project.workflow(&workflow("Reviewed"));
    let (before, cap) = (server.bill().ticks(), per_item * items / 2);
    retry(project, &["--onto", "HEAD", "--nightly-usd", &dollars(cap)]).exits(3);
    assert!(server.bill().ticks() - before <= cap);

    next_night(project, commits[2]);
    let (before, mut running) =
        (server.requests().len(), project.spawn(&["resume", "--onto", "HEAD"]));
    running
        .until("the third night has paid for something", || server.requests().len() > before + 6);
    running.kill();
    let last = project.resume(&[]).exits(0);
    println!("{}", project.orch(&["show"]).stdout);

    let (report, mut begun) = (last.report(0), HashMap::<_, usize>::new());
    report.assert_bounds_bill(&server);
    for branch in report["land"].output["branches"].as_array().unwrap() {
        project.git(&[
            "merge-base",
            "--is-ancestor",
            commits[2],
            branch["branch"].as_str().unwrap(),
        ]);
    }
    let requests = server.requests();
    let is_redone = |it: &Request| {
        ["conflicts with it in", "The verify command exited"]
            .iter()
            .any(|why| it.text().contains(why))
    };
    let (redone, fresh): (Vec<_>, Vec<_>) =
        requests.iter().filter(|it| it.step() == 0).partition(|it| is_redone(it));
    fresh.iter().for_each(|it| *begun.entry(it.job()).or_default() += 1);
    begun.retain(|_, count| *count > 1);
    println!(
        "{} items begun, {} redone on a new base, asked again after the kill: {begun:?}",
        fresh.len(),
        redone.len()
    );
    let in_flight = |job: &&str| {
        requests[before..].iter().filter(|it| it.job() == *job && it.step() == 0).count() == 2
    };
    assert!(begun.len() <= 2 && begun.keys().all(in_flight), "{begun:?}");
}

#[test]
fn three_bad_nights_end_on_a_green_branch() {
    let project = Project::new();
    let code = |last: &str| format!("package p\n\nvar a interface{{}}\n\n\n// {last}\n");
    (0..40).for_each(|n| project.write(&format!("repo/p{n:02}.go"), code("first")));
    let commits = [
        project.commit(&[]),
        project.commit(&[("p00.go", &code("second"))]),
        project.commit(&[("p01.go", "var b interface{}\n")]),
    ];
    three_nights(&project, "*.go", commits.each_ref().map(String::as_str));
}

/// `ORCH_TEST_NIGHTS` is a repository, a glob and three of its commits, separated by spaces.
#[test]
#[ignore = "needs a real repository"]
fn rehearsal_of_three_nights() {
    let setting = std::env::var("ORCH_TEST_NIGHTS").unwrap();
    let [repository, glob, first, second, third] = setting.split(' ').collect::<Vec<_>>()[..]
    else {
        panic!("{setting}")
    };
    let project = Project::new();
    project.git(&["fetch", "-q", repository, third]);
    project.git(&["reset", "-q", "--hard", "FETCH_HEAD"]);
    three_nights(&project, glob, [first, second, third]);
}

#[test]
fn an_import_that_cannot_work_says_why_and_leaves_no_run() {
    let (project, elsewhere) = (with_files("a"), Project::new());
    project.serve(migrating);
    project.run(&migration("", "")).exits(0);
    project.orch(&["export", "-o", "../run.tar"]).exits(0);
    let whole = std::fs::read(project.path("run.tar")).unwrap();
    project.write("half.tar", &whole[..whole.len() / 2]);
    assert_mentions(&project.orch(&["import", "../run.tar"]).exits(2).stderr, &["already here"]);
    for (file, words) in [
        ("run.tar", "lacks commits"),
        ("half.tar", "a whole file"),
        ("workflow.yaml", "a whole file"),
    ] {
        assert_mentions(
            &elsewhere.orch(&["import", &project.path(file)]).exits(2).stderr,
            &[words],
        );
    }
    assert_eq!(elsewhere.files_under("home").iter().filter(|it| it.ends_with("run.db")).count(), 0);
}
