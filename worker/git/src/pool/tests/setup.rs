//! Setups, kept paths, and what a check sees.

use super::*;
use crate::pool::{Changes, SetupState};

const FILES: &[(&str, &str)] =
    &[(".gitignore", "deps\nbuild/\n*.log\n"), ("a.txt", "a\n"), ("pkg/yarn.lock", "1\n")];
const INSTALL: &str = "mkdir -p deps/sub pkg/deps ../home/.cache/uv ../home/venv
    echo lib | tee deps/sub/lib pkg/deps/lib made.log ../home/.cache/uv/wheel ../home/venv/bin
    ln deps/sub/lib deps/twin; ln -s sub deps/link; chmod a-w deps/sub/lib";

struct Task<'a> {
    fixture: &'a Fixture,
    worktree: Worktree,
    setup: &'a str,
}

impl<'a> Task<'a> {
    async fn new(fixture: &'a Fixture, setup: &'a str) -> Self {
        Self::of(fixture, "run", setup, SANDBOXED, WorktreeUse::Commands).await
    }

    async fn of(
        fixture: &'a Fixture,
        run: &str,
        setup: &'a str,
        confinement: Confinement,
        usage: WorktreeUse,
    ) -> Self {
        let keep = vec!["deps".to_owned(), "build/cache".to_owned()];
        let workspace =
            Workspace { setup: Some(setup.to_owned()).filter(|it| !it.is_empty()), keep };
        Self { fixture, worktree: lease(fixture, run, &workspace, confinement, usage).await, setup }
    }

    /// Freezes the worktree and sets it up, as a worker does. Says what that took.
    async fn check(&mut self) -> &'static str {
        self.worktree.freeze(Changes::Kept).await.unwrap();
        match self.worktree.install_setup().await.unwrap() {
            SetupState::Current => "nothing",
            SetupState::Outdated => {
                self.sh(self.setup);
                self.worktree.accept_update().await.unwrap();
                "an update"
            }
            SetupState::Missing(_turn) => {
                self.worktree.begin_setup().await.unwrap();
                self.sh(self.setup);
                self.worktree.accept_setup(Vec::new()).await.unwrap();
                "a setup"
            }
        }
    }

    async fn prepare(&mut self) -> &'static str {
        let work = self.check().await;
        self.worktree.thaw().await.unwrap();
        work
    }

    fn sh(&self, script: &str) -> String {
        self.fixture.scratch.sh(self.worktree.path(), script)
    }

    fn run(&mut self, script: &str) {
        command(self.fixture, &mut self.worktree, script);
    }

    /// Every file and link but those of the starting commit.
    fn extras(&self) -> String {
        let all = self.sh("find . ! -type d ! -name .git | cut -c3- | sort");
        let extras = all.lines().filter(|path| FILES.iter().all(|(name, _)| name != path));
        extras.collect::<Vec<_>>().join(" ")
    }

    fn everything(&self) -> String {
        contents(self.fixture, &self.worktree) + &self.sh("grep -r . ../home | sort")
    }
}

#[tokio::test]
async fn one_setup_serves_every_slot_and_a_resume_but_no_other_run() {
    let mut fixture = Fixture::new(FILES).await;
    let (mut first, mut second) =
        (Task::new(&fixture, INSTALL).await, Task::new(&fixture, INSTALL).await);
    assert_eq!([first.prepare().await, second.prepare().await], ["a setup", "nothing"]);
    let made = first.everything();
    assert_eq!(second.everything(), made);
    assert_eq!(second.worktree.commit("Change").await.unwrap(), None);
    drop((first, second));

    restart(&mut fixture);
    let mut resumed = Task::new(&fixture, INSTALL).await;
    assert_eq!((resumed.prepare().await, resumed.everything()), ("nothing", made));
    resumed.worktree.release().await;
    let mut other = Task::of(&fixture, "other", INSTALL, SANDBOXED, WorktreeUse::Commands).await;
    assert_eq!((other.extras().as_str(), other.prepare().await), ("", "a setup"));
}

#[tokio::test]
async fn without_an_alias_each_slot_is_set_up_with_the_downloads_of_the_first() {
    let fixture = Fixture::new(FILES).await;
    let setup = format!("mkdir -p ../home deps; find ../home -type f > deps/found; {INSTALL}");
    let task = || Task::of(&fixture, "run", &setup, UNCONFINED, WorktreeUse::Commands);
    let (mut first, mut second) = (task().await, task().await);
    assert_eq!([first.prepare().await, second.prepare().await], ["a setup"; 2]);
    assert_eq!(second.sh("cat deps/found"), "../home/.cache/uv/wheel\n");
    second.worktree.release().await;
    assert!(task().await.worktree.is_set_up().await.unwrap());
}

#[tokio::test]
async fn whatever_a_task_does_a_check_and_the_next_task_see_what_the_setup_made() {
    let damages = [
        "chmod u+w deps/twin; echo bad | tee deps/twin made.log ../home/venv/bin",
        "touch deps/sub/new ../home/.bashrc; chmod 0 deps/sub/lib deps/sub deps",
        "mv deps/sub deps/x; mv pkg/deps deps/sub; mv deps/x pkg/deps",
        "rm -rf deps ../home/*; mkdir deps; echo bad > deps/twin",
        "mv deps/sub ~/away$RANDOM; ln -s ~ deps/sub; rm -r pkg; ln -s deps pkg; rm made.log",
        "touch -r pkg/deps/lib ~/time; echo bad > pkg/deps/lib; touch -r ~/time pkg/deps/lib",
    ];
    for confinement in [SANDBOXED, UNCONFINED] {
        let fixture = Fixture::new(FILES).await;
        for damage in damages {
            let mut task =
                Task::of(&fixture, "run", INSTALL, confinement, WorktreeUse::Commands).await;
            task.prepare().await;
            let made = task.everything();
            task.run(damage);
            task.worktree.freeze(Changes::Discarded).await.unwrap();
            assert_eq!(task.everything(), made, "{damage}");
            task.sh(damage);
            task.worktree.release().await;

            let next = Task::of(&fixture, "run", INSTALL, confinement, WorktreeUse::Commands).await;
            assert!(next.worktree.is_set_up().await.unwrap());
            assert_eq!(next.everything(), made, "{damage}");
            next.worktree.release().await;
        }
    }
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn only_what_was_changed_is_copied_again() {
    let fixture = Fixture::new(FILES).await;
    let mut task = Task::new(&fixture, INSTALL).await;
    task.prepare().await;
    let untouched = "stat -c '%i %z' deps/sub/lib ../home/venv/bin";
    let before = task.sh(untouched);
    task.run("rm -f deps/twin");
    task.check().await;
    assert_eq!(task.sh(&format!("test -f deps/twin; {untouched}")), before);
}

#[tokio::test]
async fn a_cache_passes_to_the_next_task_with_commands_and_to_no_check() {
    let fixture = Fixture::new(FILES).await;
    let mut first = Task::new(&fixture, "").await;
    first.run(
        "mkdir -p build/cache new/deps; touch build/cache/hit build/junk new/deps/lib new/file",
    );
    first.check().await;
    assert_eq!(first.extras(), "new/file");
    first.sh("mkdir deps; touch deps/by-the-check");
    assert_eq!(first.worktree.commit("Change").await.unwrap().unwrap().files, ["new/file"]);
    first.worktree.release().await;

    let editor = Task::of(&fixture, "run", "", SANDBOXED, WorktreeUse::Checks).await;
    assert_eq!(editor.extras(), "");
    editor.worktree.release().await;
    assert_eq!(Task::new(&fixture, "").await.extras(), "build/cache/hit new/deps/lib");
}

#[tokio::test]
async fn a_setup_that_was_broken_off_leaves_nothing_in_the_commit_or_the_slot() {
    let fixture = Fixture::new(FILES).await;
    let mut first = Task::new(&fixture, INSTALL).await;
    first.worktree.freeze(Changes::Kept).await.unwrap();
    first.worktree.begin_setup().await.unwrap();
    first.sh("mkdir deps; touch deps/half new; echo x > a.txt");
    assert_eq!(first.worktree.commit("Change").await.unwrap(), None);
    first.worktree.release().await;
    let mut next = Task::new(&fixture, INSTALL).await;
    assert_eq!((next.extras().as_str(), next.prepare().await), ("", "a setup"));
}

#[tokio::test]
async fn a_file_that_a_setup_makes_unignored_is_committed_only_if_the_task_changes_it() {
    let fixture = Fixture::new(FILES).await;
    let mut task =
        Task::new(&fixture, "mkdir gen empty; touch gen/{left,changed}; echo setup > a.txt").await;
    task.prepare().await;
    assert_eq!(task.sh("cat a.txt"), "a\n");
    task.run("touch gen/own empty/own; echo new > gen/changed");
    task.check().await;
    task.sh("echo check > gen/left");
    task.worktree.thaw().await.unwrap();
    task.run("true");
    let change = task.worktree.commit("Change").await.unwrap().unwrap();
    assert_eq!(change.files, ["empty/own", "gen/changed", "gen/own"]);
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_setup_runs_again_for_a_lockfile_its_script_or_a_file_that_it_read() {
    let fixture = Fixture::new(&[FILES, &[("src/in", "1"), ("script", "")]].concat()).await;
    let setup = "mkdir -p deps; cat ./script src/i? > deps/out";
    for (change, work) in [
        ("echo b > a.txt; touch new", "nothing"),
        ("echo 2 > pkg/yarn.lock", "a setup"),
        ("echo 2 > pkg/yarn.lock; touch other", "nothing"),
        ("touch package.json", "a setup"),
        ("echo s > script", "a setup"),
        ("echo 2 > src/in", "an update"),
        ("true", "nothing"),
    ] {
        let mut task = Task::new(&fixture, setup).await;
        task.prepare().await;
        task.run(change);
        assert_eq!(task.check().await, work, "{change}");
        task.sh("cat script src/in | cmp - deps/out");
        task.worktree.release().await;
    }
}

#[tokio::test]
async fn a_source_that_the_setup_did_not_build_is_newer_than_its_output() {
    let mut fixture = Fixture::new(FILES).await;
    let base = fixture.start.clone();
    fixture.sh("git tag base; echo b > a.txt; save");
    fixture.start = fixture.repository.resolve("HEAD").await.unwrap();
    let early = Task::new(&fixture, INSTALL).await.worktree;
    fixture.start = base;
    Task::new(&fixture, INSTALL).await.prepare().await;

    let mut task = Task { fixture: &fixture, worktree: early, setup: INSTALL };
    task.prepare().await;
    task.sh("test a.txt -nt made.log; test .gitignore -ot made.log");
}

#[tokio::test]
async fn a_check_sees_the_commit_alone_and_leaves_no_mark_on_it() {
    let fixture = Fixture::new(FILES).await;
    let mut task = Task::new(&fixture, "").await;
    edit(&fixture, &mut task.worktree, "echo note > notes.log", &["notes.log"]);
    task.run("echo b > a.txt; touch new fake.log; git config fake.it yes");
    task.check().await;
    assert_eq!(task.extras(), "new");
    task.sh(
        "git config fake.it && exit 1; echo check > a.txt; echo new > .gitignore; touch report",
    );

    let frozen = task.worktree.commit("Change").await.unwrap().unwrap();
    assert_eq!(frozen.files, ["a.txt", "new"]);
    assert_eq!(fixture.show(&frozen.commit, "a.txt"), "b\n");
    task.worktree.thaw().await.unwrap();
    assert_eq!(task.extras(), "new notes.log");
    let thawed = task.worktree.commit("Change").await.unwrap().unwrap();
    assert_eq!(tree_of(&fixture, &thawed.commit), tree_of(&fixture, &frozen.commit));

    task.worktree.start_over().await.unwrap();
    assert_eq!(task.extras(), "");
    assert_eq!(task.worktree.commit("Change").await.unwrap(), None);
}
