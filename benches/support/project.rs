//! A repository, a new home folder and a workflow for the real binary to run.

use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::Setup;
use super::measure::{self, Cost, output};
use super::model::Model;

pub(crate) struct Project {
    orch: PathBuf,
    /// Also the home folder, so no store, cache or worktree is left from an earlier run.
    scratch: TempDir,
    pub(crate) repository: PathBuf,
}

/// One task over the items 0 to `items` - 1, each of which is its session's job.
pub(crate) struct FanOut {
    pub(crate) items: usize,
    pub(crate) at_once: usize,
    pub(crate) tier: &'static str,
}

impl FanOut {
    pub(crate) fn readers(items: usize, at_once: usize) -> Self {
        Self { items, at_once, tier: "read-only" }
    }
}

pub(crate) struct Outcome {
    pub(crate) cost: Cost,
    /// The completions in the JSON result.
    pub(crate) tasks: Vec<Value>,
    /// When each request reached the model.
    pub(crate) arrivals: Vec<std::time::Instant>,
}

impl Project {
    /// With a new repository of these paths and contents.
    pub(crate) fn new(
        setup: &Setup,
        files: impl IntoIterator<Item = (String, String)>,
    ) -> Result<Self> {
        let mut project = Self::around(setup, Path::new(""))?;
        project.repository = project.path("repository");
        for (path, content) in files {
            let path = project.repository.join(path);
            fs::create_dir_all(path.parent().context("a file needs a name")?)?;
            fs::write(path, content)?;
        }
        project.commit_all()?;
        Ok(project)
    }

    pub(crate) fn around(setup: &Setup, repository: &Path) -> Result<Self> {
        let scratch = tempfile::tempdir_in(&setup.folder)?;
        Ok(Self { orch: setup.orch.clone(), scratch, repository: repository.into() })
    }

    /// A place in the scratch folder.
    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.scratch.path().join(name)
    }

    /// Runs in the repository, with a cleared environment.
    pub(crate) fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.current_dir(&self.repository).env_clear();
        command.envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
        command.env("HOME", self.scratch.path()).env("LANG", "C.UTF-8");
        command
    }

    pub(crate) fn orch(&self) -> Command {
        let mut command = self.command(&self.orch);
        command.env("SCRIPTED_API_KEY", "made-up-key-for-the-benchmark");
        command
    }

    pub(crate) fn git(&self, arguments: &[&str]) -> Result<String> {
        let settings = ["user.name=Benchmark", "user.email=benchmark@example.com", "gc.auto=0"];
        let settings = settings.into_iter().flat_map(|setting| ["-c", setting]);
        output(self.command("git").args(settings).args(arguments))
    }

    pub(super) fn commit_all(&self) -> Result<()> {
        self.git(&["init", "--quiet"])?;
        self.git(&["add", "--all", "--force"])?;
        self.git(&["commit", "--quiet", "--message=Start"]).map(drop)
    }

    /// Fails unless every item succeeded, made its calls and was charged exactly.
    pub(crate) fn run(&self, model: &Model, work: &FanOut, flags: &[&str]) -> Result<Outcome> {
        self.run_workflow(model, work, &work.workflow(model), flags)
    }

    /// As [`Self::run`], with a changed form of the fan-out's workflow.
    pub(crate) fn run_workflow(
        &self,
        model: &Model,
        work: &FanOut,
        content: &Value,
        flags: &[&str],
    ) -> Result<Outcome> {
        let workflow = self.path("workflow.yaml");
        fs::write(&workflow, content.to_string())?;
        let mut orch = self.orch();
        orch.arg("run").arg(workflow).args(["--json", "-j", &work.at_once.to_string()]).args(flags);
        let (printed, cost) = measure::cost(|| output(&mut orch))?;

        let arrivals = model.expect_sessions(work.items)?;
        let mut result: Value = serde_json::from_str(&printed)?;
        let tasks: Vec<Value> = serde_json::from_value(result["tasks"].take())?;
        let succeeded = tasks.iter().filter(|task| task["status"] == "succeeded").count();
        ensure!(succeeded == work.items, "{succeeded} items of {} succeeded", work.items);
        let usage = &result["usage"];
        let is_exact = usage["requests"] == arrivals.len() && usage["total_cost_usd"].is_string();
        ensure!(is_exact, "the model had {} requests, but orch reports {usage}", arrivals.len());
        Ok(Outcome { cost, tasks, arrivals })
    }
}

impl FanOut {
    /// It has a cap, so that every request is reserved, and one that is never reached.
    pub(crate) fn workflow(&self, model: &Model) -> Value {
        json!({
            "providers": {"scripted": {
                "api": "openai-responses", "base_url": model.url(),
                "api_key_env": "SCRIPTED_API_KEY",
            }},
            "models": {"scripted/model": {
                "context_window": 200_000, "max_output_tokens": 8000,
                "price": {"input": 3, "output": 15},
            }},
            "model": "scripted/model",
            "budget": {"usd": 100_000},
            "tasks": {"work": {
                "for_each": (0..self.items).collect::<Vec<_>>(),
                "prompt": "Follow the script. Job=${{ item }}",
                "tier": self.tier,
            }},
        })
    }
}
