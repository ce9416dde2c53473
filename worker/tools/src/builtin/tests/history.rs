use orch_base::secrets::MASK;
use orch_git::fixture::Scratch;

use super::*;

/// Tools on the checkout's `HEAD`, with the revision `base` as the start of the change.
async fn fixture(
    scratch: &Scratch,
    checkout: &str,
    base: &str,
    permissions: &Permissions,
) -> Fixture {
    let (repository, dir) = (scratch.open(checkout).unwrap(), TempDir::new().unwrap());
    let commit = repository.resolve("HEAD").await.unwrap();
    let diff_base = repository.resolve(base).await.unwrap();
    let setup =
        Setup { root: scratch.path(checkout), tier: Tier::ReadOnly, ..setup(&dir, permissions) };
    let history = Some(History { repository, commit, diff_base });
    Fixture { toolbox: Toolbox::new(setup).unwrap().with_history(history), dir }
}

async fn last_commit(scratch: &Scratch) -> Fixture {
    fixture(scratch, "repo", "HEAD~", &Permissions::default()).await
}

#[tokio::test]
async fn hunks_are_those_of_git_whatever_the_attributes() {
    let scratch = Scratch::with_repository("", &[]);
    let edit =
        r"seq 40 | sed -e 1d -e 's/^8$/diff --git a b/' -e 's/^16$/\n@@/' -e '24a+' | head -c -1";
    scratch.sh("repo", &format!("seq 40 > a; save; {edit} > a; save"));
    let expected = scratch.sh("repo", "git diff HEAD~ | tail -n +3");
    scratch.sh("repo", "echo '* -diff' > .gitattributes");
    let fixture = last_commit(&scratch).await;
    assert_eq!(
        fixture.ok(Tool::ShowDiff, json!({})).await,
        orch_base::diff::numbered(&expected).trim_end()
    );
}

#[tokio::test]
async fn each_kind_of_change_is_shown_under_either_name() {
    let files = [
        ("gone", "g\n"),
        ("kind", "k\n"),
        ("mode", "m\n"),
        ("old/a*", "1\n2\n3\n4\n"),
        ("same", "s"),
    ];
    let scratch = Scratch::with_repository("", &files);
    scratch.sh(
        "repo",
        r"rm gone; ln -sf same kind; chmod +x mode; mv old new; echo 5 >> new/a*; printf '\0' > bin
          head -c 9000000 /dev/zero | tr '\0' x > huge; touch empty; save",
    );
    let fixture = last_commit(&scratch).await;
    let all = fixture.ok(Tool::ShowDiff, json!({})).await;
    let renamed = "--- a/old/a*\n+++ b/new/a*\n@@ -2,3 +2,4 @@\n2\t 2\n3\t 3\n4\t 4\n5\t+5";
    for (path, expected) in [
        ("bin", "--- /dev/null\n+++ b/bin\n[A binary file.]"),
        ("empty", "--- /dev/null\n+++ b/empty"),
        ("gone", "--- a/gone\n+++ /dev/null\n@@ -1,1 +0,0 @@\n1\t-g"),
        ("huge", "--- /dev/null\n+++ b/huge\n[Too large to compare.]"),
        (
            "kind",
            "--- a/kind\n+++ b/kind\n[Mode 100644 to 120000.]\n@@ -1,1 +1,1 @@\n1\t-k\n1\t+same\n\\ No newline at end of file",
        ),
        ("mode", "--- a/mode\n+++ b/mode\n[Mode 100644 to 100755.]"),
        ("./new", renamed),
        ("old/a*", renamed),
    ] {
        assert_eq!(fixture.ok(Tool::ShowDiff, json!({"path": path})).await, expected);
        assert_has(&all, expected);
    }
    assert_has(&fixture.ok(Tool::ShowDiff, json!({"path": "same"})).await, "touches nothing");
}

#[tokio::test]
async fn rules_masks_and_the_door_bind() {
    let files = [(".env", "hidden\n"), ("key", &private_key(30)), ("long", "")];
    let scratch = Scratch::with_repository("", &files);
    scratch.sh("repo", "mv .env public; sed -i 15s/b/c/ key; seq 20000 > long; save");
    let fixture = fixture(&scratch, "repo", "HEAD~", &permissions(&[], &["Read(.env)"])).await;
    for (tool, path) in
        [(Tool::ShowDiff, ".env"), (Tool::FileHistory, ".env"), (Tool::ShowDiff, "../x")]
    {
        fixture.refused(Verdict::Denied, tool, json!({"path": path})).await;
    }
    let text = fixture.ok(Tool::ShowDiff, json!({})).await;
    for part in [&format!("15\t-{MASK}\n15\t+{MASK}"), "rules hide 1 changed file", "read_output"] {
        assert_has(&text, part);
    }
    assert!(!text.contains("WFk") && !text.contains("hidden") && !text.contains(".env"), "{text}");
}

#[tokio::test]
async fn results_are_the_same_after_a_rebase_and_a_new_merge() {
    let scratch = Scratch::with_repository("", &[]);
    scratch.sh(
        "repo",
        r"git config user.name Test; git config user.email test@example.com
          seq 9 > old; git add old
          git commit -q --date 2020-01-02T12:00Z -m Count -m $'For the\nreport.' -m Footer
          git switch -qc topic; git mv old new; echo 10 >> new
          git commit -qa --date 2020-03-04T12:00Z -m 'Count on'",
    );
    let mut seen = Vec::new();
    for push in ["first", "second"] {
        scratch.sh(
            "repo",
            &format!(
                "git switch -q main; touch {push}; save; git rebase -q main topic
                 git switch -qd main; git merge -q --no-ff topic -m 'Merge {push}'"
            ),
        );
        let fixture = fixture(&scratch, "repo", "main", &Permissions::default()).await;
        let path = json!({"path": "new"});
        seen.push([
            fixture.ok(Tool::FileHistory, path.clone()).await,
            fixture.ok(Tool::ShowDiff, path).await,
        ]);
        assert!(!fixture.ok(Tool::FileHistory, json!({"path": "."})).await.contains("Merge"));
    }
    assert_eq!(seen[0], seen[1]);
    let expected = "2020-01-02 Test: Count\n    For the report.";
    assert_eq!(seen[0][0], expected);

    // Cut off at the merge, which then has no parents and seems to have made every file.
    scratch
        .sh("", "git -C repo switch -qc ci; git clone -q --depth 1 \"file://$PWD/repo\" shallow");
    let fixture = fixture(&scratch, "shallow", "HEAD", &Permissions::default()).await;
    let text = fixture.ok(Tool::FileHistory, json!({"path": "new"})).await;
    assert!(text.contains("shallow") && !text.contains("Merge"), "{text}");
}

#[tokio::test]
async fn a_file_is_read_at_the_base_within_the_rules() {
    let scratch = Scratch::with_repository("", &[("a", "one\ntwo\n"), ("closed", "hidden\n")]);
    scratch.sh("repo", "ln -s closed link; save; git rm -q a link; echo new > b; save");
    let rules = Permissions { deny: vec!["Read(closed)".parse().unwrap()], allow: Vec::new() };
    let fixture = fixture(&scratch, "repo", "HEAD~", &rules).await;
    let at_base = |path| json!({"path": path, "base": true, "offset": 2});
    assert_eq!(fixture.ok(Tool::ReadFile, at_base("a")).await, "2\ttwo");
    for path in ["b", "closed", "link", "../repo/.git/config"] {
        let result = fixture.call(Tool::ReadFile, at_base(path)).await.result;
        assert!(result.is_error && !result.text.contains("hidden\n"), "{}", result.text);
    }
}
