//! The seeded fault test: orch is killed at random points, meets every provider fault and runs out
//! of money, and is resumed until it ends.
//!
//! `ORCH_TEST_SEEDS` is a count (`200`) or a range (`17..18`). A seed fixes the faults and the
//! points of the kills, though not the operating system's scheduling.

use std::collections::HashMap;
use std::panic::catch_unwind;
use std::sync::Mutex;
use std::time::Duration;

use fastrand::Rng;

use crate::support::*;

const WORKFLOW: &str = "
    concurrency: 3
    tasks:
      build: {for_each: [a, b, c, d], prompt: 'Job=build-${{ item }}'}
      check: {for_each: {task: build}, prompt: 'Job=check-${{ item }}'}
      count: {needs: check, prompt: 'Job=count-${{ tasks.check.outputs | length }}'}";

/// An undisturbed run makes more requests than this, so every fault dealt below it is met.
const EARLY_REQUESTS: usize = 28;
const KILLS: usize = 4;
/// Seeds spend most of their time in backoffs, so more of them run at once than there are cores.
const SEEDS_AT_ONCE: usize = 6;

const FAULTS: [Fault; 10] = [
    Fault::RateLimited(Duration::from_millis(50)),
    Fault::ServerError,
    Fault::Overloaded,
    Fault::BadGateway,
    Fault::NoCredit,
    Fault::BadKey,
    Fault::ErrorInStream,
    Fault::Cut,
    Fault::Stall,
    Fault::NoUsage,
];

/// Takes each step once. Like a careful model, it repeats one only when told that the outcome is
/// unknown, so a lost edit or one applied twice shows in the final tree.
fn careful_model(request: &Request) -> Reply {
    let (job, step) = (request.job(), request.step());
    let append = |file: &str| {
        let edits = json!([{"old": "end", "new": format!("{job}\nend")}]);
        call("edit_file", json!({"path": file, "edits": edits}))
    };
    let plan = match job.split_once('-') {
        Some(("build", _)) => vec![
            write("notes.txt", "end\n"),
            append("notes.txt"),
            bash(&format!("sleep 0.03; cat a.txt notes.txt > built.txt # try {step}")),
            append("built.txt"),
        ],
        Some(("check", _)) => vec![append("built.txt")],
        _ => vec![write("count.txt", job)],
    };
    let taken = request.results().iter().filter(|result| !result.contains("unknown")).count();
    plan.into_iter().nth(taken).unwrap_or_else(done).thinking("On to the next.").costing(1500)
}

fn trees(project: &Project, report: &Report) -> Vec<String> {
    let tree = |branch| project.git(&["rev-parse", &format!("{branch}^{{tree}}")]);
    report.tasks.iter().map(|task| task.branch.as_ref().map(tree).unwrap_or_default()).collect()
}

fn survive(seed: u64, expected: &[String], undisturbed_cost: u64) {
    let mut rng = Rng::with_seed(seed);
    let mut places: Vec<_> = (0..EARLY_REQUESTS).collect();
    rng.shuffle(&mut places);
    let faults: HashMap<_, _> = places.into_iter().zip(FAULTS).collect();
    let api = Api::ALL[rng.usize(..3)];
    let settings = Settings { provider: "idle_timeout: 1s", ..Settings::on(api) };
    let mut numbers = 0..;
    let project = Project::new();
    let server = project.serve_with(settings, move |request| {
        careful_model(request).with(faults.get(&numbers.next().unwrap()).copied())
    });

    let workflow = project.workflow(WORKFLOW);
    let mut cap = undisturbed_cost * rng.u64(30..100) / 100;
    let (mut kills, mut begun) = (0, false);
    for _ in 0..40 {
        let command: &[&str] = if begun { &["resume"] } else { &["run", &workflow] };
        let mut orch =
            project.spawn(&[command, &["--json", "--budget-usd", &dollars(cap)]].concat());
        let ended = if kills < KILLS {
            let moment = server.requests().len() + rng.usize(..10);
            wait_until("the moment", || server.requests().len() >= moment || orch.has_ended());
            std::thread::sleep(Duration::from_micros(rng.u64(..80_000)));
            orch.kill()
        } else {
            orch.wait()
        };
        assert!(server.bill().ticks() <= cap, "billed {:?} under a cap of {cap}", server.bill());
        begun = begun || project.orch(&["runs", "--json"]).exits(0).json() != json!([]);
        let Some(code) = ended.status.code() else {
            kills += 1;
            continue;
        };

        assert!(matches!(code, 0 | 1 | 3), "exit {code}: {}", ended.stderr);
        let report = ended.report(code);
        report.assert_bounds_bill(&server);
        assert!(report.usage.cost_at_most_ticks.unwrap() <= cap);
        assert!(report.having(Status::Failed).is_empty(), "{:#?}", report.tasks);
        if code == 0 {
            assert_eq!(trees(&project, &report), expected);
            wait_until("every process to end", || project.processes().is_empty());
            return;
        }
        if code == 3 {
            cap += undisturbed_cost / 2;
        }
    }
    panic!("the run never ended");
}

#[test]
fn kills_and_faults_change_nothing_but_the_bill() {
    let project = Project::new();
    let server = project.serve(careful_model);
    let report = project.run(WORKFLOW).report(0);
    assert_eq!(
        project.file_of(&report["check[a]"], "built.txt"),
        "alpha\nbuild-a\nbuild-a\ncheck-a\nend"
    );
    assert!(server.requests().len() > EARLY_REQUESTS);
    let (expected, cost) = (trees(&project, &report), server.bill().ticks());

    let (waiting, failed) = (Mutex::new(seeds(4)), Mutex::new(Vec::new()));
    let next = || waiting.lock().unwrap().next();
    std::thread::scope(|scope| {
        for _ in 0..SEEDS_AT_ONCE {
            scope.spawn(|| {
                while let Some(seed) = next() {
                    if catch_unwind(|| survive(seed, &expected, cost)).is_err() {
                        eprintln!("That was seed {seed}.");
                        failed.lock().unwrap().push(seed);
                    }
                }
            });
        }
    });
    assert_eq!(failed.into_inner().unwrap(), [0; 0], "these seeds failed");
}
