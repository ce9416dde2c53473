//! A real repository and a home folder in a temporary directory, with a cleared environment.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use rustix::process::Pid;
use tempfile::TempDir;

use super::report::Completion;
use super::{Finished, Reply, Request, Running, Server, Settings, Signal, Value};

/// The made-up key that the server expects.
pub(crate) const KEY: &str = "made-up-key-0b6e41d7c2f9a835";

const ORCH: &str = env!("CARGO_BIN_EXE_orch");

pub(crate) struct Project {
    root: PathBuf,
    env: BTreeMap<String, String>,
    server: RefCell<Option<Server>>,
    /// An argument for `sleep` that no other process has.
    nap: String,
    _dir: TempDir,
}

impl Project {
    /// A repository with `a.txt` and `b.txt` in one commit on `main`.
    pub(crate) fn new() -> Self {
        let project = Self::without_commits();
        project.commit(&[("a.txt", "alpha\n"), ("b.txt", "beta\n")]);
        project
    }

    pub(crate) fn without_commits() -> Self {
        let parent =
            std::env::var_os("ORCH_TEST_TMPDIR").map_or_else(std::env::temp_dir, Into::into);
        let dir = TempDir::with_prefix_in("orch-e2e-", parent).unwrap();
        let mut project = Self {
            root: dir.path().canonicalize().unwrap(),
            env: BTreeMap::new(),
            server: RefCell::new(None),
            nap: format!("300.{}", fastrand::u64(..)),
            _dir: dir,
        };
        for folder in ["repo", "home", "tmp", "outside"] {
            fs::create_dir(project.root.join(folder)).unwrap();
        }
        project.set_env("PATH", &std::env::var("PATH").unwrap());
        project.set_env("HOME", &project.path("home"));
        project.set_env("TMPDIR", &project.path("tmp"));
        project.set_env("GIT_CONFIG_NOSYSTEM", "1");
        // No test may reach a cloud's metadata service.
        project.set_env("AWS_EC2_METADATA_DISABLED", "true");
        project.set_env("GCE_METADATA_HOST", "127.0.0.1:1");
        project.set_env("TEST_KEY", KEY);
        project.git(&["init", "-q", "-b", "main", "--template="]);
        project
    }

    pub(crate) fn set_env(&mut self, name: &str, value: &str) {
        self.env.insert(name.into(), value.into());
    }

    pub(crate) fn unset_env(&mut self, name: &str) {
        self.env.remove(name);
    }

    // Files. Paths are relative to the directory that holds `repo`, `home` and `outside`.

    pub(crate) fn path(&self, relative: &str) -> String {
        self.root.join(relative).to_str().unwrap().into()
    }

    pub(crate) fn write(&self, relative: &str, content: impl AsRef<[u8]>) {
        let path = self.root.join(relative);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }

    #[track_caller]
    pub(crate) fn read(&self, relative: &str) -> String {
        fs::read_to_string(self.root.join(relative)).unwrap()
    }

    pub(crate) fn has(&self, relative: &str) -> bool {
        self.root.join(relative).exists()
    }

    pub(crate) fn files_under(&self, relative: &str) -> Vec<PathBuf> {
        fn walk(path: &Path) -> Vec<PathBuf> {
            match fs::read_dir(path) {
                Ok(entries) => entries.flat_map(|entry| walk(&entry.unwrap().path())).collect(),
                Err(_) => Vec::from_iter(path.is_file().then(|| path.to_owned())),
            }
        }
        walk(&self.root.join(relative))
    }

    /// The lines that `--events` has appended to `events.jsonl`.
    pub(crate) fn events(&self) -> Vec<Value> {
        let text = fs::read_to_string(self.root.join("events.jsonl")).unwrap_or_default();
        let complete = text.split_inclusive('\n').filter(|line| line.ends_with('\n'));
        complete.map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    // Git.

    #[track_caller]
    pub(crate) fn git(&self, args: &[&str]) -> String {
        let mut git = self.command("git");
        for setting in ["user.name=Test", "user.email=test@example.com", "maintenance.auto=false"] {
            git.args(["-c", setting]);
        }
        let output = git.args(args).output().unwrap();
        assert!(output.status.success(), "git {args:?}: {}", output.stderr.escape_ascii());
        String::from_utf8_lossy(&output.stdout).trim_end_matches('\n').into()
    }

    /// Writes files into the repository and commits all that has changed there.
    pub(crate) fn commit(&self, files: &[(&str, &str)]) -> String {
        for (name, content) in files {
            self.write(&format!("repo/{name}"), content);
        }
        self.git(&["add", "-A"]);
        self.git(&["commit", "-qm", "Change files"]);
        self.git(&["rev-parse", "HEAD"])
    }

    /// Copies all that is in `folder` into the repository, and commits it.
    pub(crate) fn commit_copy_of(&self, folder: &Path) -> String {
        let copied = self.command("cp").arg("-R").arg(folder.join(".")).arg(".").status().unwrap();
        assert!(copied.success(), "cannot copy {}", folder.display());
        self.commit(&[])
    }

    /// A file as it stands on a task's branch, without its last line end.
    #[track_caller]
    pub(crate) fn file_of(&self, task: &Completion, path: &str) -> String {
        let Some(branch) = &task.branch else { panic!("no branch: {task:#?}") };
        self.git(&["show", &format!("{branch}:{path}")])
    }

    // The model server.

    pub(crate) fn serve(&self, model: impl FnMut(&Request) -> Reply + Send + 'static) -> Server {
        self.serve_with(Settings::default(), model)
    }

    /// Starts a server and makes its `test/small` the user's default model.
    pub(crate) fn serve_with(
        &self,
        settings: Settings,
        model: impl FnMut(&Request) -> Reply + Send + 'static,
    ) -> Server {
        let server = Server::start(settings, Box::new(model));
        self.reach(&server, &format!("http://{}/v1", server.address()));
        server
    }

    /// Points the user's configuration at `base_url`, behind which `server` stands.
    pub(crate) fn reach(&self, server: &Server, base_url: &str) {
        self.write("home/.config/orch/config.yaml", server.user_config(base_url));
        self.server.replace(Some(server.clone()));
    }

    // Orch.

    /// Saves a workflow, without its common indentation, and gives its path.
    pub(crate) fn workflow(&self, yaml: &str) -> String {
        let lines = || yaml.lines().skip_while(|line| line.is_empty());
        let indents = lines().filter_map(|line| line.find(|c| c != ' '));
        let indent = indents.min().unwrap_or(0);
        let lines: Vec<_> = lines().map(|line| line.get(indent..).unwrap_or("")).collect();
        self.write("workflow.yaml", lines.join("\n") + "\n");
        self.path("workflow.yaml")
    }

    pub(crate) fn spawn(&self, args: &[&str]) -> Running {
        let mut orch = self.command(ORCH);
        orch.args(args);
        Running::spawn(orch, self.server.borrow().clone())
    }

    /// Starts orch in the place of a shell that has run `prelude`.
    pub(crate) fn spawn_after(&self, prelude: &str, args: &[&str]) -> Running {
        let mut shell = self.command("bash");
        shell.args(["-c", &format!("{prelude}; exec \"$@\""), "bash", ORCH]).args(args);
        Running::spawn(shell, self.server.borrow().clone())
    }

    /// Runs a script as a CI runner does, with `env` over the project's environment.
    #[track_caller]
    pub(crate) fn bash(&self, script: &str, env: &BTreeMap<String, String>) -> Finished {
        self.spawn_bash(script, env).wait()
    }

    pub(crate) fn spawn_bash(&self, script: &str, env: &BTreeMap<String, String>) -> Running {
        let mut shell = self.command("bash");
        shell.args(["-eo", "pipefail", "-c", script]).envs(env);
        Running::spawn(shell, self.server.borrow().clone())
    }

    #[track_caller]
    pub(crate) fn orch(&self, args: &[&str]) -> Finished {
        self.spawn(args).wait()
    }

    pub(crate) fn start(&self, yaml: &str, flags: &[&str]) -> Running {
        self.spawn(&[&["run", &self.workflow(yaml), "--json"], flags].concat())
    }

    #[track_caller]
    pub(crate) fn run(&self, yaml: &str) -> Finished {
        self.run_with(yaml, &[])
    }

    #[track_caller]
    pub(crate) fn run_with(&self, yaml: &str, flags: &[&str]) -> Finished {
        self.start(yaml, flags).wait()
    }

    /// Runs a workflow of one session that succeeds, and gives the results of its calls.
    #[track_caller]
    pub(crate) fn results(
        &self,
        yaml: &str,
        model: impl FnMut(&Request) -> Reply + Send + 'static,
    ) -> Vec<String> {
        let server = self.serve(model);
        self.run(yaml).exits(0);
        server.last_request().results().into_iter().map(Into::into).collect()
    }

    #[track_caller]
    pub(crate) fn resume(&self, flags: &[&str]) -> Finished {
        self.orch(&[&["resume", "--json"], flags].concat())
    }

    fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.env_clear().envs(&self.env).current_dir(self.root.join("repo"));
        command
    }

    // Processes that tasks start.

    /// A command that runs until it is stopped, and that [`Self::sleepers`] counts.
    pub(crate) fn sleep(&self) -> String {
        format!("sleep {}", self.nap)
    }

    pub(crate) fn sleepers(&self) -> usize {
        processes(|entry| self.is_sleeper(entry)).len()
    }

    /// Every process that sleeps for this project or works in its directory.
    pub(crate) fn processes(&self) -> Vec<Pid> {
        processes(|entry| {
            fs::read_link(entry.join("cwd")).is_ok_and(|cwd| cwd.starts_with(&self.root))
                || self.is_sleeper(entry)
        })
    }

    fn is_sleeper(&self, entry: &Path) -> bool {
        fs::read(entry.join("cmdline"))
            .is_ok_and(|line| line == format!("sleep\0{}\0", self.nap).as_bytes())
    }
}

impl Drop for Project {
    fn drop(&mut self) {
        for pid in self.processes() {
            // It may have ended since it was listed.
            let _ = rustix::process::kill_process(pid, Signal::KILL);
        }
    }
}

fn processes(wanted: impl Fn(&Path) -> bool) -> Vec<Pid> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    entries
        .filter_map(|entry| {
            let pid = Pid::from_raw(entry.file_name().to_str()?.parse().ok()?)?;
            wanted(&entry.path()).then_some(pid)
        })
        .collect()
}
