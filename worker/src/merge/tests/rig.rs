use std::cell::{Cell, RefCell};
use std::path::PathBuf;
use std::sync::Arc;

use orch_agents::agent::Agent;
use orch_agents::failure::{Failure, FailureKind};
use orch_agents::model::Model;
use orch_agents::provider::{Api, Provider};
use orch_agents::tool::Tier;
use orch_base::git::CommitId;
use orch_git::fixture::Fixture;
use orch_protocol::assignment::{Assignment, Checks, MergeSpec, SessionSpec, Work};
use orch_protocol::link::{Call, Caller, Link, Receipt, Record};
use orch_protocol::merge::{Group, MergeOutput, Source};
use orch_protocol::outcome::Conclusion;
use orch_protocol::transcript::Entry;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use crate::merge::journal::{Case, Verdict};
use crate::merge::{self, MergeBackend};

/// Fails for a commit with a poisoned file.
pub(super) const NO_POISON: &str = "! git grep POISON $commit";
/// Keeps the lines of both sides.
pub(super) const KEEP_BOTH: &str = "for file in $(git grep -l '^<<<<<<<'); do
    sed '/^|||||||/,/^=======/d; /^<<<<<<</d; /^>>>>>>>/d' $file > .t; cat .t > $file; rm .t; done";

pub(super) struct Rig {
    pub(super) fixture: Fixture,
    pub(super) groups: Vec<Group>,
    /// A script that judges `$commit`.
    pub(super) verify: Option<String>,
    /// The run that fails whatever its files, counted from 1.
    pub(super) flaky_run: Option<usize>,
    /// A script that runs on the marked files.
    pub(super) resolver: Option<&'static str>,
    /// How many more resolutions the budget pays for.
    pub(super) money: Cell<usize>,
    /// How many more runs there are before the merge is cancelled.
    pub(super) patience: Cell<usize>,
    pub(super) history: RefCell<Vec<Entry>>,
    /// The commits that were verified.
    pub(super) runs: RefCell<Vec<CommitId>>,
    /// Those of the resolutions that were paid for.
    pub(super) prompts: RefCell<Vec<String>>,
}

impl Rig {
    /// Item `t[n]` is what the nth script does to the files.
    pub(super) async fn new(files: &[(&str, &str)], items: &[impl AsRef<str>]) -> Self {
        let fixture = Fixture::new(files).await;
        let scripts = items.iter().map(|item| {
            format!("git checkout -q --detach main\n{}\nsave; git rev-parse HEAD\n", item.as_ref())
        });
        let commits = fixture.sh(&scripts.collect::<String>());
        let sources = commits.lines().enumerate().map(|(index, commit)| Source {
            summary: Some(format!("Make change {index}.")),
            ..Source::new(
                format!("t[{index}]"),
                fixture.start.clone(),
                commit.to_owned().try_into().unwrap(),
            )
        });
        Self {
            groups: vec![Group { branch: "result".into(), sources: sources.collect() }],
            fixture,
            verify: Some(NO_POISON.into()),
            flaky_run: None,
            resolver: None,
            money: usize::MAX.into(),
            patience: usize::MAX.into(),
            history: RefCell::default(),
            runs: RefCell::default(),
            prompts: RefCell::default(),
        }
    }

    /// Runs the merge with all that earlier calls recorded.
    pub(super) async fn merge(&self) -> (MergeOutput, Conclusion) {
        let spec =
            MergeSpec { groups: self.groups.clone(), resolver: self.resolver.map(|_| resolver()) };
        let assignment = Assignment {
            revision: None,
            diff_base: None,
            id: "land".into(),
            run_id: "run".into(),
            task: "land".into(),
            parent: None,
            session_id: "land".into(),
            start: self.fixture.start.clone(),
            work: Work::Merge(spec.clone().into()),
            output: None,
            env: Default::default(),
            sandbox: Default::default(),
            timeout: None,
            checks: Checks { verify: Vec::from_iter(self.verify.clone()), ..Checks::default() },
            workspace: Default::default(),
            hooks: Default::default(),
            history: Vec::new(),
        };
        let (sender, mut calls) = mpsc::unbounded_channel();
        let history = self.history.borrow().clone();
        let merging = async {
            let (link, cancel) = (Link::new(Caller(0), sender), CancellationToken::new());
            let repository = &self.fixture.repository;
            merge::run(self, repository, &spec, &assignment, history, &link, &cancel).await
        };
        let recording = async {
            while let Some((_, Call::Record(Record { entries, .. }, answer))) = calls.recv().await {
                let stored = serde_json::to_string(&entries).unwrap();
                self.history.borrow_mut().extend(serde_json::from_str::<Vec<_>>(&stored).unwrap());
                answer.send(Ok(Receipt::default())).unwrap();
            }
        };
        let (conclusion, ()) = tokio::join!(merging, recording);
        (serde_json::from_value(conclusion.output.clone().unwrap()).unwrap(), conclusion)
    }

    pub(super) fn judge(&self, commit: &CommitId) -> Verdict {
        let script = self.verify.as_deref().unwrap();
        match &*self.fixture.sh(&format!("commit={commit}; out=$({script}) || echo \"no: $out\"")) {
            "" => Verdict::Passed,
            said => Verdict::Failed(said.into()),
        }
    }
}

impl MergeBackend for Rig {
    async fn verify(&self, commit: &CommitId, _: Option<&[PathBuf]>) -> Result<Verdict, Failure> {
        spend(&self.patience, FailureKind::Cancelled)?;
        self.runs.borrow_mut().push(commit.clone());
        if self.flaky_run == Some(self.runs.borrow().len()) {
            return Ok(Verdict::Failed("a flake".into()));
        }
        Ok(self.judge(commit))
    }

    async fn resolve(
        &self,
        spec: &SessionSpec,
        Case { marked, .. }: &Case,
        _: &mut Vec<Entry>,
    ) -> Result<CommitId, Failure> {
        spend(&self.money, FailureKind::Budget)?;
        self.prompts.borrow_mut().push(spec.prompt.clone());
        let script = self.resolver.unwrap();
        let script = format!("git checkout -q {marked}\n{script}\nsave; git rev-parse HEAD");
        Ok(self.fixture.sh(&script).trim().to_owned().try_into().unwrap())
    }
}

/// Its model is never called.
fn resolver() -> SessionSpec {
    let agent = Agent {
        name: "resolver".into(),
        description: String::new(),
        prompt: String::new(),
        tier: Tier::All,
        tools: None,
        effort: None,
        max_turns: None,
        edit_format: Default::default(),
    };
    let model = Model {
        id: "test/small".parse().unwrap(),
        provider: Arc::new(Provider::custom("test", Api::OpenaiChat, "http://unused.invalid/v1")),
        context_window: 200_000,
        max_output_tokens: 2_000,
        price: None,
        service_tier: Default::default(),
        fallback: Vec::new(),
    };
    SessionSpec {
        agent: Arc::new(agent),
        tier: Tier::All,
        model,
        effort: None,
        prompt: String::new(),
        focus: Vec::new(),
        guidance: Arc::default(),
        max_turns: 1,
        permissions: Default::default(),
        context: Default::default(),
        ladder: Vec::new(),
        engines: Default::default(),
        side_models: Default::default(),
        background: None,
        delegates: Vec::new(),
        follow_ups: Vec::new(),
        fork: None,
        mcp: Arc::default(),
        lsp: Default::default(),
        web_search: None,
        memory: None,
        cached: None,
    }
}

fn spend(allowance: &Cell<usize>, kind: FailureKind) -> Result<(), Failure> {
    allowance.set(allowance.get().checked_sub(1).ok_or(Failure::new(kind, "none is left"))?);
    Ok(())
}

pub(super) fn merged(output: &MergeOutput) -> Vec<&str> {
    output.branches.iter().flat_map(|branch| &branch.merged).map(String::as_str).collect()
}

pub(super) fn rejected(output: &MergeOutput) -> Vec<&str> {
    output.rejected.iter().map(|rejection| rejection.id.as_str()).collect()
}

pub(super) fn kind(conclusion: &Conclusion) -> Option<FailureKind> {
    conclusion.failure.as_ref().map(|failure| failure.kind)
}

/// Lines `1` to `lines`.
pub(super) fn numbers(lines: usize) -> String {
    (1..=lines).map(|line| format!("{line}\n")).collect()
}

/// A script that replaces one line of a file.
pub(super) fn edit(file: &str, line: usize, text: &str) -> String {
    format!("sed '{line}s/.*/{text}/' {file} > .t; cat .t > {file}; rm .t")
}
