//! An agent's `edit_format`, and the tools that show a change under review.

use crate::support::*;

fn project_for(format: &str) -> Project {
    let project = Project::new();
    let agent = format!(
        "---\ndescription: Edits\ntier: all\nedit_format: {format}\n---\nEdit with care.\n"
    );
    project.commit(&[(".orch/agents/editor.md", &agent), ("dos.txt", "one\r\ntwo\r\nthree\r\n")]);
    project
}

/// The anchor that a result shows for the line `text`.
fn anchor<'a>(result: &'a str, text: &str) -> &'a str {
    result.lines().find_map(|line| line.strip_suffix(text)?.strip_suffix('\t')).unwrap()
}

#[test]
fn a_stale_anchor_is_refused_and_its_error_gives_the_fresh_one() {
    let project = project_for("hashline");
    let server = project.serve(|request| {
        let edit = |result| {
            let edits = json!([{"anchor": anchor(result, "three"), "new": "3\n4"}]);
            call("edit_file", json!({"path": "dos.txt", "edits": edits}))
        };
        match request.results()[..] {
            [] => read("dos.txt"),
            [_] => bash(r"printf 'zero\r\n' | cat - dos.txt > new && mv new dos.txt"),
            [read, _] => edit(read),
            [_, _, error] => edit(error),
            _ => done(),
        }
    });
    let report = project.run(&single("agent: editor", "")).report(0);

    assert_mentions(server.last_request().results()[2], &["not changed", "moved", "now `4:"]);
    assert_eq!(project.file_of(&report["t"], "dos.txt"), "zero\r\none\r\ntwo\r\n3\r\n4\r");
}

#[test]
fn a_patch_of_several_files_applies_whole_or_not_at_all() {
    let project = project_for("patch");
    let patch = |old: &str| {
        let input = format!(
            "*** Begin Patch\n*** Add File: new/c.txt\n+gamma\n*** Delete File: b.txt\n\
             *** Update File: dos.txt\n*** Move to: moved.txt\n@@\n one\n-{old}\n+2\n*** End Patch"
        );
        call("apply_patch", json!({"input": input}))
    };
    let server = project
        .serve_with(Settings::on(Api::Responses), steps([patch("too"), patch("two"), done()]));
    let report = project.run(&single("agent: editor", "")).report(0);

    let request = server.last_request();
    assert!(request.tools().contains(&"apply_patch") && !request.tools().contains(&"edit_file"));
    assert_mentions(request.results()[0], &["2\ttwo", "No file was changed"]);
    assert_eq!(report["t"].changed_files, ["b.txt", "dos.txt", "moved.txt", "new/c.txt"]);
    assert_eq!(project.file_of(&report["t"], "moved.txt"), "one\r\n2\r\nthree\r");
}

#[test]
fn a_reviewer_sees_the_diff_and_history_only_where_there_is_a_change() {
    let project = Project::new();
    project.git(&["switch", "-qc", "topic"]);
    project.commit(&[("a.txt", "omega\n")]);
    let calls = ["show_diff", "file_history"].map(|tool| call(tool, json!({"path": "a.txt"})));
    let server = project.serve(steps([calls[0].clone(), calls[1].clone(), done()]));
    let changed = "agent: reviewer, for_each: {files: '*.txt', changed_since: main}";
    project.run(&single(changed, "")).exits(0);
    assert_mentions(&server.last_request().text(), &["1\t-alpha\n1\t+omega", "Test: Change files"]);

    project.run(&single("agent: reviewer", "")).exits(0);
    assert!(!server.last_request().tools().contains(&"show_diff"));
}
