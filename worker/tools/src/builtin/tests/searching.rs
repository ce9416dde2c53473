use super::super::text::MAX_WHOLE_BYTES;
use super::*;

fn tree() -> Fixture {
    Fixture::new(&[
        (".git/HEAD", "word\n"),
        (".github/ci.yml", "word\n"),
        (".gitignore", "/target\n*.log\n"),
        ("src/.gitignore", "!keep.log\n"),
        ("src/a.rs", "no\nword(\n"),
        ("src/deep/b.rs", "Word\n"),
        ("src/drop.log", "word\n"),
        ("src/keep.log", "word\n"),
        ("target/out", "word\n"),
    ])
}

#[tokio::test]
async fn grep_sees_hidden_files_but_not_ignored_ones() {
    let fixture = tree();
    let grep = async |arguments| fixture.ok(Tool::Grep, arguments).await;
    let in_src = "src/a.rs:2:word(\nsrc/keep.log:1:word";
    assert_eq!(grep(json!({"pattern": "word"})).await, format!(".github/ci.yml:1:word\n{in_src}"));
    assert_eq!(grep(json!({"pattern": "word", "path": "src"})).await, in_src);
    assert_eq!(grep(json!({"pattern": "word", "path": "target"})).await, "target/out:1:word");
    assert_eq!(grep(json!({"pattern": "w", "path": "src/drop.log"})).await, "src/drop.log:1:word");
    assert_eq!(grep(json!({"pattern": "(?i)word$", "glob": "*.rs"})).await, "src/deep/b.rs:1:Word");
    assert_eq!(grep(json!({"pattern": "word", "glob": "!src/"})).await, ".github/ci.yml:1:word");
    assert_has(&grep(json!({"pattern": "word", "glob": "*.go"})).await, "leave no file");
}

#[tokio::test]
async fn a_broken_pattern_is_plain_text_only_if_it_can_mean_nothing_else() {
    let fixture = tree();
    assert_eq!(
        fixture.ok(Tool::Grep, json!({"pattern": "word("})).await,
        "src/a.rs:2:word(\n[Not a valid regex, so searched as plain text.]"
    );
    assert_has(
        &fixture.fails(Tool::Grep, json!({"pattern": "word(|no"})).await,
        "needs a backslash",
    );
    assert_has(&fixture.fails(Tool::Grep, json!({"pattern": "a", "glob": "{a"})).await, "Bad glob");
    let deep = format!("{}*{}", "{a,".repeat(300), "}".repeat(300));
    assert_has(&fixture.fails(Tool::Grep, json!({"pattern": "a", "glob": deep})).await, "Bad glob");
}

#[tokio::test]
async fn a_long_line_is_shown_around_its_match() {
    let fixture = Fixture::new(&[("a", &format!("{0}needle{0}", "é".repeat(9_000)))]);
    let text = fixture.ok(Tool::Grep, json!({"pattern": "ne+dle"})).await;
    assert!(text.starts_with("a:1:…é") && text.contains("needle") && text.len() < 320, "{text}");
}

#[tokio::test]
async fn a_big_search_is_ordered_bounded_and_the_same_each_time() {
    let fixture = Fixture::new(&[]);
    let path = |n: usize| format!("d{:02}/f{n:04}", n / 100);
    (0..1_200).for_each(|n| fixture.put(&path(n), "one\ntwo\n"));

    let text = fixture.ok(Tool::Grep, json!({"pattern": "one"})).await;
    assert!(text.lines().take(200).eq((0..200).map(|n| path(n) + ":1:one")));
    assert_has(&text, "[200 of 1200 matching lines shown. More in d02/f0200 (1), ");
    assert_has(&text, "and 990 other files.");

    let text = fixture.ok(Tool::Grep, json!({"pattern": "o"})).await;
    assert_has(&text, "200 of at least 2000 matching lines");
    assert_eq!(fixture.ok(Tool::Grep, json!({"pattern": "o"})).await, text);

    assert_has(
        &fixture.ok(Tool::ListDir, json!({"glob": "f*"})).await,
        "f0999\n[200 more not shown.",
    );
}

#[tokio::test]
async fn a_listing_is_one_level_unless_it_has_a_glob() {
    let fixture = tree();
    fixture.link("link", "src");
    let list = async |arguments| fixture.ok(Tool::ListDir, arguments).await;
    assert_eq!(list(json!({})).await, ".github/\n.gitignore\nlink (link)\nsrc/\ntarget/ (ignored)");
    assert_eq!(list(json!({"glob": "*.rs"})).await, "src/a.rs\nsrc/deep/b.rs");
    assert_eq!(list(json!({"glob": "src/*.rs"})).await, "src/a.rs");
    assert_eq!(list(json!({"path": "src/", "glob": "deep/*"})).await, "src/deep/b.rs");
    assert_has(&list(json!({"glob": "*.go"})).await, "No file matches.");
}

#[tokio::test]
async fn an_ignore_file_hides_nothing_where_no_command_can_run() {
    let mut fixture = tree();
    let none = Permissions::default();
    fixture.toolbox =
        Toolbox::new(Setup { tier: Tier::ReadOnly, ..setup(&fixture.dir, &none) }).unwrap();
    let text = fixture.ok(Tool::Grep, json!({"pattern": "word", "glob": "*.log"})).await;
    assert_eq!(text, "src/drop.log:1:word\nsrc/keep.log:1:word");
}

#[tokio::test]
async fn a_file_too_large_to_hold_is_searched_to_its_end() {
    let lines = MAX_WHOLE_BYTES / 1000;
    let filler = format!("{}\n", "-".repeat(1023)).repeat(lines);
    let fixture = Fixture::new(&[("a", &format!("first word\n{filler}last word\n"))]);
    let found = fixture.ok(Tool::Grep, json!({"pattern": "word"})).await;
    assert_eq!(found, format!("a:1:first word\na:{}:last word", lines + 2));
    assert_has(&fixture.ok(Tool::Grep, json!({"pattern": "absent"})).await, "No matches");
}

#[tokio::test]
async fn grep_marks_the_lines_around_a_match() {
    let fixture = Fixture::new(&[("f", "a\nword\nb\nword\nc\nd\n")]);
    let found = fixture.ok(Tool::Grep, json!({"pattern": "word", "context": 1})).await;
    assert_eq!(found, "f-1-a\nf:2:word\nf-3-b\nf:4:word\nf-5-c");
}
