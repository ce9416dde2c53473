use std::fs;

use tokio::io::AsyncReadExt;

use super::fixture::{Fixture, KEY};
use super::*;

#[tokio::test]
async fn a_command_reports_its_output_and_exit() {
    for fixture in Fixture::at_every_level() {
        let launcher = fixture.launcher();
        let ran = launcher.run(fixture.bash("echo a; echo b >&2; cat; exit 3")).await;
        assert_eq!(ran, (Exit::Code(3), "a\nb\n".into()));
        assert_eq!(launcher.run(fixture.bash("kill -9 $$")).await.0, Exit::Signal(9));
        // SIGPIPE is at its default, or `yes` would complain.
        assert_eq!(launcher.run(fixture.bash("yes | head -1")).await.1, "y\n");
    }
}

#[tokio::test]
async fn stderr_can_be_kept_apart() {
    let fixture = Fixture::new();
    let launcher = fixture.launcher();
    let launch =
        Launch { streams: crate::Streams::Separate, ..fixture.bash("echo out; echo err >&2") };
    let mut process = launcher.spawn(launch).await.unwrap();
    assert!(process.wait().await.success() && !process.left_processes_behind());
    for (pipe, expected) in [(process.take_stdout(), "out\n"), (process.take_stderr(), "err\n")] {
        let mut text = String::new();
        pipe.unwrap().read_to_string(&mut text).await.unwrap();
        assert_eq!(text, expected);
    }
}

#[tokio::test]
async fn a_command_that_cannot_start_says_why() {
    let mut fixture = Fixture::new();
    let why = async |fixture: &Fixture, launch| {
        fixture.launcher().spawn(launch).await.err().unwrap().to_string()
    };
    let missing = Launch { program: "no-such-program".into(), ..fixture.bash("") };
    assert!(why(&fixture, missing).await.starts_with("cannot run `no-such-program`: No such"));
    let nowhere = Launch { cwd: fixture.worktree().join("gone"), ..fixture.bash("") };
    assert!(why(&fixture, nowhere).await.contains("/gone: No such"));
    assert!(why(&fixture, fixture.bash("a\0b")).await.contains("nul byte"));
    fixture.sandbox_config.env.insert("A=B".into(), String::new());
    assert!(why(&fixture, fixture.bash("")).await.contains(r#""A=B" from `env`"#));
}

#[tokio::test]
async fn folders_last_from_the_first_command_until_close() {
    let fixture = Fixture::new();
    let launcher = fixture.launcher();
    assert!(!fixture.sandbox_config.private_dir.exists());
    let script = "cd $TMPDIR && mkdir -p a/b && echo x > a/b/c && chmod 500 a/b a";
    assert!(launcher.run(fixture.bash(script)).await.0.success());
    assert_eq!(fs::read_to_string(launcher.temp_dir().join("a/b/c")).unwrap(), "x\n");

    launcher.close().await;
    assert!(!fixture.sandbox_config.private_dir.exists());
    assert!(matches!(launcher.spawn(fixture.bash("")).await, Err(SpawnError::Closed)));
}

#[tokio::test]
async fn a_key_is_passed_only_if_it_is_named() {
    for mut fixture in Fixture::at_every_level() {
        for (name, value) in [("ALIAS", KEY), ("OTHER", "other"), ("GIT_DIR", "/elsewhere")] {
            fixture.variables.insert(name.into(), value.into());
        }
        fixture.sandbox_config.env.insert("TASK".into(), "task".into());
        let show = fixture.bash("echo $MOCK_KEY,$ALIAS,$GIT_DIR,$TASK,$OTHER");
        let other = if fixture.sandbox_config.sandbox.disabled { "other" } else { "" };
        assert_eq!(fixture.launcher().run(show.clone()).await.1, format!(",,,task,{other}\n"));

        fixture.sandbox_config.sandbox.env =
            vec!["MOCK_KEY".into(), "OTHER".into(), "UNSET".into()];
        assert_eq!(fixture.launcher().run(show).await.1, format!("{KEY},,,task,other\n"));
    }
}

#[cfg(target_os = "linux")]
mod trees;
