use std::fs;
use std::os::unix::fs::symlink;

use secrecy::SecretString;
use tempfile::TempDir;

use super::*;

const SECRET: &str = "made-up-secret-4f7a91c3";
const CODE: &str =
    "fn a() {\r\n\treturn max - 1;\r\n}\r\n\r\nfn b() {\r\n\treturn max - 1;\r\n}\r\n";

/// Holds the worktree in `tree`, and a file outside it.
struct Project(TempDir);

impl Project {
    fn new() -> Self {
        let project = Self(tempfile::tempdir().unwrap());
        fs::create_dir_all(project.root().join("src")).unwrap();
        for name in ["../outside.rs", "src/a.rs", "closed.rs", ".git"] {
            fs::write(project.root().join(name), CODE).unwrap();
        }
        project
    }

    fn root(&self) -> std::path::PathBuf {
        self.0.path().canonicalize().unwrap().join("tree")
    }

    fn ground(&self, claims: &[Value]) -> Findings {
        let deny = vec!["Read(closed.rs)".parse().unwrap()];
        let (masker, permissions) =
            (&Masker::new([SecretString::from(SECRET)]), &Permissions { deny, allow: Vec::new() });
        let grounding =
            Grounding { root: &self.root(), alias: None, history: None, masker, permissions };
        let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
        runtime.block_on(grounding.check(&json!({"findings": claims}))).unwrap()
    }

    /// Its place and quote, or why the finding was left out.
    fn place(&self, path: &str, line: u32, end: Option<u32>, quote: &str) -> String {
        let grounded = self.ground(&[claim(path, line, end, quote)]);
        let Some(finding) = grounded.findings.first() else {
            return grounded.unplaced[0].reason.clone();
        };
        assert!(jsonschema::is_valid(&schema(), &without_nulls(&json!(grounded))));
        assert_eq!(self.ground(&[json!(finding)]), grounded, "a second time");
        format!("{} {}", finding.place(), finding.quote)
    }
}

fn claim(path: &str, line: u32, end_line: Option<u32>, quote: &str) -> Value {
    json!({"path": path, "line": line, "end_line": end_line, "quote": quote,
           "severity": "low", "title": "Off by one", "body": ""})
}

#[test]
fn a_finding_moves_to_the_nearest_occurrence_and_takes_its_end_along() {
    let project = Project::new();
    let place = |line, end, quote| project.place("src/a.rs", line, end, quote);
    assert_eq!(place(1, None, "max - 1"), "src/a.rs:2 return max - 1;");
    assert_eq!(place(4, None, "max - 1"), "src/a.rs:2 return max - 1;");
    assert_eq!(place(5, Some(6), "max - 1"), "src/a.rs:6-7 return max - 1;");
    assert_eq!(place(90, Some(u32::MAX), "max - 1"), "src/a.rs:6-7 return max - 1;");
    assert_eq!(place(6, Some(2), "max - 1"), "src/a.rs:6 return max - 1;");
    assert_eq!(place(1, None, "}\nfn b() {"), "src/a.rs:3-5 }\n\nfn b() {");
}

#[test]
fn spacing_fences_line_numbers_and_diff_marks_are_forgiven() {
    let project = Project::new();
    for quote in [
        "fn b() {\n        return  max - 1;\n",
        "fn b() { return max - 1;",
        "```rust\nfn b() {\n  return max - 1;\n```",
        "5\tfn b() {\n6\t\treturn max - 1;",
        " 5 | fn b() {\n 6 |  return max - 1;",
        "src/a.rs:5:fn b() {\nsrc/a.rs:6:\treturn max - 1;",
        " fn b() {\n-\treturn max;\n+\treturn max - 1;",
        "5\t fn b() {\n6\t-\treturn max;\n6\t+\treturn max - 1;",
    ] {
        let placed = project.place("src/a.rs", 1, None, quote);
        assert_eq!(placed, "src/a.rs:5-6 fn b() {\n\treturn max - 1;", "{quote}");
    }
    for quote in ["12\t", "ax - 1", "return max - 2;", "-\treturn max;"] {
        assert!(
            project.place("src/a.rs", 2, None, quote).contains("does not have its quote"),
            "{quote}"
        );
    }
}

#[test]
fn paths_are_normalized_and_never_leave_what_the_task_may_read() {
    let project = Project::new();
    for (link, target) in [("in", "src/a.rs"), ("out", "../outside.rs"), ("shut", "closed.rs")] {
        symlink(target, project.root().join(link)).unwrap();
    }
    let place = |path: &str| project.place(path, 1, None, "fn a()");
    let absolute = project.root().join("src/a.rs");
    for path in ["./src//a.rs", "src/../src/a.rs", "b/src/a.rs", "in", absolute.to_str().unwrap()] {
        assert_eq!(place(path), "src/a.rs:1 fn a() {", "{path}");
    }
    for (path, why) in [
        ("../outside.rs", "outside"),
        ("out", "outside"),
        (".git", "outside"),
        ("closed.rs", "Read rule"),
        ("shut", "Read rule"),
        ("src", "not a text file"),
        ("gone.rs", "does not exist"),
    ] {
        assert!(place(path).contains(why), "{}", place(path));
    }
}

#[test]
fn files_are_seen_decoded_and_masked() {
    let project = Project::new();
    fs::write(project.root().join("old.c"), b"\n// caf\xe9\n").unwrap();
    assert_eq!(project.place("old.c", 1, None, "café"), "old.c:2 // café");

    fs::write(project.root().join("key.js"), format!("\nconst key = '{SECRET}';\n")).unwrap();
    let placed = project.place("key.js", 1, None, "const key =");
    assert!(placed.starts_with("key.js:2 const key") && !placed.contains(SECRET), "{placed}");
    assert!(project.place("key.js", 1, None, "key = 'made-up").contains("does not have its quote"));
}

#[test]
fn the_complaint_names_each_finding_that_was_left_out() {
    let project = Project::new();
    let real = claim("src/a.rs", 1, None, "fn a()");
    assert_eq!(complaint(&project.ground(std::slice::from_ref(&real))), None);
    let grounded = project.ground(&[real, claim("src/a.rs", 1, None, "eval(input)")]);
    assert_eq!(grounded.findings.len(), 1);
    assert!(
        complaint(&grounded).unwrap().contains("- Off by one: `src/a.rs` does not have its quote")
    );
}

#[test]
fn an_empty_quote_is_about_the_whole_of_a_file_that_exists() {
    let project = Project::new();
    assert_eq!(project.place("src/a.rs", 5, Some(6), " \n"), "src/a.rs ");
    assert!(project.place("gone.rs", 1, None, "").contains("does not exist"));
}

#[test]
fn a_marker_counts_in_a_comment_on_the_line_or_alone_above_it() {
    let project = Project::new();
    for (code, reason) in [
        ("run(x)  # orch:ignore x is a constant\r\n", Some("x is a constant")),
        ("run(x); /* orch:ignore: checked */", Some("checked")),
        ("  <!-- orch:ignore checked -->\nrun(x)", Some("checked")),
        ("run(x) -- orch:ignore", Some("")),
        ("other() // orch:ignore not this one\nrun(x)", None),
        ("run(x, 'orch:ignore a string')", None),
        ("run(x) # orch:ignored by nobody", None),
    ] {
        fs::write(project.root().join("f"), code).unwrap();
        let mut forged = claim("f", 1, None, "run(x");
        forged["ignore"] = json!({"reason": "forged", "is_added": false});
        let ignore = project.ground(&[forged]).findings.remove(0).ignore;
        assert_eq!(ignore.map(|it| it.reason).as_deref(), reason, "{code}");
    }
}
