//! The shell tool, and what a model sees of a command's output.

use crate::support::*;

/// Runs one session, and gives the results of its calls.
fn results_of(
    project: &Project,
    model: impl FnMut(&Request) -> Reply + Send + 'static,
) -> Vec<String> {
    project.results(&single("", ""), model)
}

#[test]
fn the_directory_variables_and_functions_carry_over() {
    let results = results_of(
        &Project::new(),
        steps([
            bash("mkdir sub && cd sub && export N=21 && twice() { echo $(($1 * 2)); }"),
            bash("echo $(twice $N)-in-${PWD##*/}; exit 3"),
            done(),
        ]),
    );
    assert_mentions(&results[1], &["42-in-sub", "3"]);
}

#[test]
fn long_output_is_cut_cleaned_and_can_be_searched() {
    let command = "printf '\\e[31mfirst\\e[0m\\n'; seq 30000; echo needle-$((6 * 7)); seq 30000; \
                   printf 'loading\\rlast\\n'";
    let results = results_of(&Project::new(), move |request| match request.step() {
        0 => bash(command),
        1 => {
            let handle = request.handles()[0];
            call("read_output", json!({"handle": handle, "search": "needle"}))
                .and(call("read_output", json!({"handle": handle, "limit": 100_000_000})))
        }
        _ => done(),
    });

    assert!(results[0].chars().count() <= 20_000, "{}", results[0].len());
    assert_mentions(&results[0], &["first", "last"]);
    assert_omits(&results[0], &["\x1b", "loading", "needle-42"]);
    assert_mentions(&results[1], &["needle-42"]);
    assert!(results[2].chars().count() <= 40_000, "{}", results[2].len());
}

#[test]
fn a_handle_outlives_a_crash() {
    let (project, latch) = (Project::new(), Latch::default());
    let held = latch.clone();
    let server = project.serve(move |request| match request.step() {
        0 => bash("seq 30000; echo needle-$((6 * 7)); seq 30000"),
        1 => call("read_output", json!({"handle": request.handles()[0], "search": "needle"}))
            .held_by(&held),
        _ => done(),
    });
    let mut orch = project.start(&single("", ""), &[]);
    orch.until("the second request", || server.bill().requests == 2);
    orch.kill();
    latch.open();
    project.resume(&[]).exits(0);

    assert_mentions(server.last_request().last_result(), &["needle-42"]);
}

#[test]
fn a_command_that_times_out_is_stopped_and_its_output_is_shown() {
    let project = Project::new();
    let command = format!("echo begun-$((6 * 7)); {}", project.sleep());
    let results = results_of(
        &project,
        steps([call("bash", json!({"command": command, "timeout": 1})), done()]),
    );

    assert_mentions(&results[0], &["begun-42", "time"]);
    assert_eq!(project.processes(), []);
}

#[test]
fn a_jobs_end_is_announced_once_and_running_jobs_end_with_the_session() {
    let project = Project::new();
    let job = |command: &str| call("bash", json!({"command": command, "background": true}));
    let server = project.serve(steps([
        job(&project.sleep()),
        job("until test -e go; do sleep 0.01; done; echo > gone; exit 93"),
        bash("echo > go; until test -e gone; do sleep 0.01; done; sleep 0.3"),
        search(0),
        search(1),
        done(),
    ]));
    project.run(&single("", "")).exits(0);

    let text = server.last_request().text().replace("exit 93", "");
    let codes = text.split(|c: char| !c.is_alphanumeric()).filter(|word| *word == "93");
    assert_eq!(codes.count(), 1, "{text}");
    assert_eq!(project.processes(), []);
}
