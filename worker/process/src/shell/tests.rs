use std::fs;

use orch_base::secrets::{MASK, Masker};

use super::script::StdoutTooLarge;
use super::*;
use crate::Exit;
use crate::fixture::Fixture;
use crate::output::ReadOutput;

const SECRET: &str = "made-up-secret-5d41402a";
/// Blocks until the test calls [`Session::open_gate`].
const GATE: &str = "until [ -e gate ]; do sleep 0.01; done";

struct Session {
    shell: Shell,
    outputs: Outputs,
    fixture: Fixture,
}

impl Session {
    fn new() -> Self {
        let mut fixture = Fixture::new();
        fixture.sandbox_config.env.insert("DEPLOY".into(), SECRET.into());
        Self::on(fixture)
    }

    fn on(fixture: Fixture) -> Self {
        let state = fixture.root().join("state/kept");
        let outputs = Outputs::new(state.join("outputs"), Masker::new([SECRET.into()]));
        let shell = Shell::new(fixture.launcher(), outputs.clone(), state);
        Self { shell, outputs, fixture }
    }

    async fn call(&self, args: Bash) -> Result<String, String> {
        self.shell.bash(args, usize::MAX, &CancellationToken::new()).await
    }

    async fn run(&self, command: &str) -> Result<String, String> {
        self.call(bash(command)).await
    }

    async fn start(&self, args: Bash) -> String {
        handle_in(&self.call(Bash { background: Some(true), ..args }).await.unwrap())
    }

    async fn poll(&self, handle: &str, wait: Option<f64>) -> String {
        let args = ReadOutput { handle: handle.to_owned(), wait, ..ReadOutput::default() };
        self.outputs.read(args, usize::MAX).await.unwrap()
    }

    fn open_gate(&self) {
        fs::write(self.fixture.worktree().join("gate"), "").unwrap();
    }

    async fn file_appears(&self, name: &str) {
        until(|| self.fixture.worktree().join(name).exists()).await;
    }

    async fn script(&self, script: &str, want_stdout: bool) -> script::ScriptResult {
        let cancel = CancellationToken::new();
        run_script(&self.shell.launcher, &self.outputs, script, want_stdout, &cancel).await.unwrap()
    }
}

fn bash(command: &str) -> Bash {
    Bash { command: command.to_owned(), ..Bash::default() }
}

fn handle_in(reply: &str) -> String {
    reply[reply.find("cmd_").expect(reply)..][..16].to_owned()
}

async fn until(condition: impl Fn() -> bool) {
    let polled = async {
        while !condition() {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(120), polled).await.expect("it never happened");
}

#[tokio::test]
async fn results_say_how_a_command_ended() {
    let session = Session::new();
    assert_eq!(session.run("echo a; echo b >&2; echo $#").await.unwrap(), "a\nb\n0\n");
    assert_eq!(session.run("true").await.unwrap(), "[The command succeeded and printed nothing.]");
    assert_eq!(
        session.run("printf a; exit 3").await.unwrap_err(),
        "a\n[The command failed: exit code 3.]"
    );
    assert!(session.run("false; exit").await.unwrap_err().contains("exit code 1"));
    assert!(
        session.run("true\nno-such-thing").await.unwrap_err().contains("line 2: no-such-thing")
    );
    assert!(session.run("echo 'open").await.unwrap_err().contains("exit code 2"));
    assert_eq!(session.run("set -x; echo a").await.unwrap(), "++ echo a\na\n");
}

#[tokio::test]
async fn bad_arguments_are_refused_before_anything_runs() {
    let session = Session::new();
    assert!(session.run(" ").await.unwrap_err().contains("is empty"));
    assert!(session.run("echo \0").await.unwrap_err().contains("NUL"));
    let with_timeout = |seconds| session.call(Bash { timeout: Some(seconds), ..bash("echo a") });
    assert!(with_timeout(-1.0).await.unwrap_err().contains("positive"));
    assert!(with_timeout(120_000.0).await.unwrap_err().contains("in seconds"));
    assert!(session.shell.stop_job("cmd_0", 1000).await.unwrap_err().contains("No job is running"));
}

#[tokio::test]
async fn a_command_may_be_larger_than_an_argument() {
    let command = format!("wc -c <<'EOF'\n{}\nEOF", "'".repeat(300_000));
    assert_eq!(Session::new().run(&command).await.unwrap().trim(), "300001");
}

#[tokio::test]
async fn the_directory_exports_and_functions_carry_over() {
    let session = Session::new();
    let first = "mkdir \"it's\" && cd it*; export A=$'1\\n\\'2'; B=3; unset DEPLOY
        shopt -s extglob
        f() { case $1 in @(x|y)) echo \"f $1\";; esac; }";
    assert_eq!(
        session.run(first).await.unwrap().lines().next(),
        Some("[The shell is now in it's.]")
    );
    let second = session.run("echo \"${PWD##*/} $A ${B-no} ${DEPLOY-no}\"; f x").await.unwrap();
    assert_eq!(second, "it's 1\n'2 no no\nf x\n");
    assert!(
        session.run("cd -").await.unwrap().ends_with("[The shell is now in the worktree's root.]")
    );
}

#[tokio::test]
async fn state_survives_however_the_shell_ends() {
    let session = Session::new();
    let endings = [
        "exit 4",
        "set -euo pipefail -C; IFS=:; false; export N=unreached",
        "trap 'echo bye' EXIT",
        "trap 'echo bye' EXIT; exit 1",
        "(export N=subshell; exit 1)",
        "exec >/dev/null 2>&1; rm -rf \"$TMPDIR\"/*",
    ];
    for (n, ending) in endings.iter().enumerate() {
        let _ = session.run(&format!("export N={n}; {ending}")).await;
        assert_eq!(session.run("echo $N").await.unwrap(), format!("{n}\n"), "{ending}");
    }
    assert!(session.run("export N=lost; exec true").await.unwrap().contains("were not kept"));
    assert_eq!(session.run("false; echo $N").await.unwrap(), "5\n");
}

#[tokio::test]
async fn no_command_runs_in_a_directory_that_it_did_not_expect() {
    let session = Session::new();
    let removed = session.run("mkdir a; cd a; rmdir ../a").await.unwrap();
    assert!(removed.contains("is gone. The shell is now in the worktree's root"), "{removed}");

    session.run("mkdir b; cd b; export N=1").await.unwrap();
    fs::remove_dir(session.fixture.worktree().join("b")).unwrap();
    let job = Bash { background: Some(true), ..bash("touch stray") };
    let refused = session.call(job).await.unwrap_err();
    assert!(refused.contains("was not run") && refused.contains("worktree's root"), "{refused}");
    assert_eq!(session.run("ls; echo $N").await.unwrap(), "1\n");
}

#[tokio::test]
async fn a_report_that_is_not_a_small_plain_file_is_ignored() {
    let session = Session::new();
    session.run("export N=1").await.unwrap();
    let planted = "printf 'vN=2\\0.\\0' > planted; ln -s \"$PWD/planted\"";
    for plant in [planted, "mkfifo", "mkdir", "head -c 2000000 /dev/zero >"] {
        let reply = session.run(&format!("{plant} \"$__orch_report\"; exec true")).await.unwrap();
        assert!(reply.contains("were not kept"), "{plant}: {reply}");
    }
    assert_eq!(session.run("echo $N").await.unwrap(), "1\n");
}

#[tokio::test]
async fn a_resume_in_another_worktree_restores_what_is_safe_and_says_what_is_not() {
    let session = Session::new();
    let set_up = "mkdir d; cd d; export BIN=$PWD/bin COPY=x$DEPLOY MY_TOKEN=unknown-to-orch
        f() { echo f; }; eval \"g() { echo $DEPLOY; }\"";
    session.run(set_up).await.unwrap();
    assert_eq!(
        session.run("echo $COPY $MY_TOKEN").await.unwrap(),
        format!("x{MASK} unknown-to-orch\n")
    );
    session.shell.close().await;
    let mut fixture = session.fixture;
    let saved = fs::read_to_string(fixture.root().join("state/kept/shell.json")).unwrap();
    assert!(!saved.contains(SECRET) && !saved.contains("unknown-to-orch"), "{saved}");

    let moved = fixture.worktree().with_file_name("other");
    fs::rename(fixture.worktree(), &moved).unwrap();
    fixture.sandbox_config.worktree = moved.clone();
    let session = Session::on(fixture);
    let reply = session.run("f; echo $PWD $BIN ${COPY-no} ${#DEPLOY}").await.unwrap();
    let expected = format!(
        "f\n{0}/d {0}/d/bin no {1}\n[The shell was restarted",
        moved.display(),
        SECRET.len()
    );
    assert!(reply.starts_with(&expected) && reply.contains("COPY, MY_TOKEN, g ()"), "{reply}");
    assert_eq!(session.run("f").await.unwrap(), "f\n");
}

#[tokio::test]
async fn a_timeout_kills_the_command() {
    let session = Session::new();
    let args = Bash { timeout: Some(0.2), ..bash("export N=1; sleep 600") };
    assert!(session.call(args).await.unwrap_err().contains("timed out after 0.2 s"));
    assert_eq!(session.run("echo ${N-no}").await.unwrap(), "no\n");
}

#[tokio::test]
async fn a_cancelled_command_gives_its_output_so_far() {
    let (session, cancel) = (Session::new(), CancellationToken::new());
    let call = session.shell.bash(bash("printf so-far; touch ready; sleep 600"), 1000, &cancel);
    let (reply, ()) = tokio::join!(call, async {
        session.file_appears("ready").await;
        cancel.cancel();
    });
    let reply = reply.unwrap_err();
    assert!(reply.starts_with("so-far") && reply.contains("was cancelled"), "{reply}");
}

#[tokio::test]
async fn a_server_left_behind_neither_hangs_the_call_nor_ends_unannounced() {
    let session = Session::new();
    let reply = session.run("sleep 600 & echo started").await.unwrap();
    assert!(reply.starts_with("started\n") && reply.contains("`background: true`"), "{reply}");

    let job = session.start(bash(&format!("({GATE}; echo served) &"))).await;
    session.open_gate();
    assert!(session.poll(&job, Some(120.0)).await.starts_with("served\n"));
}

#[tokio::test]
async fn four_commands_at_once_keep_their_outputs_apart() {
    let session = Session::new();
    let meet = "until [ $(ls | wc -l) = 4 ]; do sleep 0.01; done";
    let commands = [0, 1, 2, 3].map(|n| format!("touch {n}; {meet}; seq -f 'job{n} %g' 5000"));
    let replies =
        futures_util::future::join_all(commands.iter().map(|text| session.run(text))).await;
    for (n, reply) in replies.into_iter().map(Result::unwrap).enumerate() {
        assert!(reply.len() <= COMMAND_LIMIT && reply.ends_with(&format!("job{n} 5000\n")));
        assert_eq!(reply.matches("job").count(), reply.matches(&format!("job{n} ")).count());
    }
}

#[tokio::test]
async fn a_long_command_becomes_a_job_whose_end_is_announced_once() {
    let mut session = Session::new();
    session.shell.background_after = Duration::ZERO;
    let job = handle_in(&session.run(&format!("{GATE}; echo late; exit 2")).await.unwrap());
    assert_eq!(session.shell.jobs()[0].handle.as_str(), job);
    assert_eq!(session.shell.take_notices(), [""; 0]);

    session.open_gate();
    until(|| session.shell.jobs().is_empty()).await;
    let notices = session.shell.take_notices();
    assert!(
        notices.len() == 1 && notices[0].contains("exit code 2. read_output has 5"),
        "{notices:?}"
    );
    assert_eq!(session.shell.take_notices(), [""; 0]);
    assert!(session.poll(&job, None).await.starts_with("late\n"));
}

#[tokio::test]
async fn repeated_polls_give_only_what_is_new() {
    let session = Session::new();
    let job = session.start(bash(&format!("echo one; {GATE}; echo two"))).await;
    let first = session.poll(&job, Some(0.0)).await + &session.poll(&job, None).await;
    assert!(first.matches("one\n").count() == 1 && first.contains("still running"), "{first}");
    assert!(session.poll(&job, Some(0.0)).await.starts_with("[No new output. Next offset: 4.]"));
    assert_eq!(session.shell.jobs()[0].read_offset, 4);

    session.open_gate();
    let last = session.poll(&job, Some(120.0)).await;
    assert_eq!(last, "two\n[Next offset: 8.]\n[The job ended: exit code 0.]");
    assert_eq!(session.shell.take_notices(), [""; 0], "the read has told of its end");
}

#[tokio::test]
async fn a_watched_line_ends_a_wait_and_arrives_masked() {
    let session = Session::new();
    let command = bash("echo noise; echo listening with $DEPLOY; sleep 600");
    let job = session.start(Bash { watch: Some("listening".into()), ..command }).await;
    assert!(session.poll(&job, Some(600.0)).await.contains("still running"));
    let notices = session.shell.take_notices();
    assert!(notices[0].ends_with(&format!("lines:\nlistening with {MASK}")), "{notices:?}");
    assert_eq!(session.shell.take_notices(), [""; 0]);
    assert!(session.shell.stop_job(&job, 1000).await.unwrap().ends_with("[The job was stopped.]"));
    assert_eq!(session.shell.take_notices(), [""; 0]);
}

#[tokio::test]
async fn an_endless_fast_log_stays_within_its_quota() {
    let session = Session::new();
    let endless = "echo first; awk 'BEGIN { while (1) printf \"%0200d\\n\", n++ }'";
    let job = session.start(bash(endless)).await;
    until(|| session.shell.jobs.lock()[0].live().len() > 9 << 20).await;
    let reply = session.shell.stop_job(&job, usize::MAX).await.unwrap();
    assert!(reply.len() <= COMMAND_LIMIT && reply.starts_with("first\n"));
    let file = session.fixture.root().join("state/kept/outputs").join(job);
    assert!(fs::metadata(file).unwrap().len() < (8 << 20) + 100);
}

#[tokio::test]
async fn jobs_are_limited_and_end_with_their_session() {
    let session = Session::new();
    for _ in 0..MOST_JOBS {
        session.start(bash("sleep 600")).await;
    }
    let refused = session.call(Bash { background: Some(true), ..bash("true") }).await;
    assert!(refused.unwrap_err().contains("Too many jobs"));
    session.shell.close().await;
    assert_eq!(session.shell.jobs(), []);
}

#[tokio::test]
async fn a_command_is_not_run_if_its_output_cannot_be_kept() {
    let session = Session::new();
    fs::create_dir_all(session.fixture.root().join("state/kept")).unwrap();
    fs::write(session.fixture.root().join("state/kept/outputs"), "in the way").unwrap();
    assert!(session.run("touch ran").await.unwrap_err().contains("was not run: cannot use"));
    assert!(!session.fixture.worktree().join("ran").exists());
}

#[tokio::test]
async fn a_store_that_fails_during_a_command_fails_the_command() {
    let session = Session::new();
    let command = format!("touch ready; {GATE}; echo lost");
    let (reply, ()) = tokio::join!(session.run(&command), async {
        session.file_appears("ready").await;
        fs::remove_dir_all(session.fixture.root().join("state/kept/outputs")).unwrap();
        session.open_gate();
    });
    assert!(reply.unwrap_err().contains("its output is being lost: cannot use the output store"));
}

#[tokio::test]
async fn a_denial_names_the_setting_that_would_allow_it() {
    let session = Session::new();
    let outside = session.fixture.root().join("checkout/planted");
    let reply = session.run(&format!("touch {}", outside.display())).await;
    if session.fixture.sandbox_config.sandbox.disabled {
        assert!(reply.is_ok());
    } else {
        assert!(reply.as_ref().unwrap_err().contains("sandbox"), "{reply:?}");
    }
}

#[tokio::test]
async fn a_script_stops_at_its_first_failure() {
    let result = Session::new().script("echo a$#; echo b >&2; false | cat; echo c", false).await;
    assert_eq!((result.exit, result.shown.as_str()), (Exit::Code(1), "a0\nb\n"));
}

#[tokio::test]
async fn a_script_gives_its_standard_output_whole_or_not_at_all() {
    let session = Session::new();
    let result = session.script("echo log >&2; yes $DEPLOY | head -9 || true", true).await;
    assert_eq!(result.stdout.unwrap(), format!("{MASK}\n").repeat(9));
    assert!(result.shown.starts_with(MASK) && result.shown.ends_with("log\n"), "{}", result.shown);
    assert_eq!(
        session.script("printf 'caf\\351 cr\\350me'", true).await.stdout.unwrap(),
        "café crème"
    );
    let huge = session.script("head -c 17000000 /dev/zero", true).await;
    assert_eq!(huge.stdout, Err(StdoutTooLarge));
    assert_eq!(huge.shown, "[17000000 bytes of binary data]\n");
}

#[tokio::test]
async fn a_terminal_is_the_commands_own_in_every_sandbox() {
    for fixture in Fixture::at_every_level() {
        let session = Session::on(fixture);
        let command = "read -r name </dev/tty; \
                       echo \"$name $(stty size) $(tty | cut -c-8) $TERM ${CI-no}\" >/dev/stderr";
        let handle = session.start(Bash { tty: true, ..bash(command) }).await;
        let input = SendInput { handle: handle.clone(), text: "PLUM\n".into() };
        session.shell.send_input(input, usize::MAX, &CancellationToken::new()).await.unwrap();
        let screen = session.shell.read_screen(ReadScreen { handle, wait: Some(60.0) }).await;
        let screen = screen.unwrap();
        assert!(screen.starts_with("PLUM\nPLUM 40 120 /dev/pts screen-256color no\n"), "{screen}");
        session.shell.close().await;
    }
}
