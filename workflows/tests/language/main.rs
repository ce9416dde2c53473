//! The language as its callers see it.
#![cfg(test)]

mod agents;
mod budgets;
mod commands;
mod engines;
mod files;
mod guidance;
mod language_servers;
mod mistakes;
mod pipelines;
mod plans;
mod schema;
mod templates;

use std::io;

use orch_workflows::{
    Diagnostics, Host, Overrides, Plan, Purpose, SourceFile, Sources, Task, compile,
};

const USER_CONFIG: &str = "
model: mock/small
providers: {mock: {api: openai-chat, base_url: 'http://mock.invalid/v1'}}
models:
  mock/small: &model {context_window: 100000, price: {input: 3, output: 15}}
  mock/large: *model
";

fn file(path: &str, content: impl AsRef<[u8]>) -> SourceFile {
    SourceFile { path: path.into(), bytes: content.as_ref().into() }
}

/// A workflow and its surroundings.
struct Case {
    sources: Sources,
    overrides: Overrides,
    files: Vec<SourceFile>,
    keys: &'static [&'static str],
    purpose: Purpose,
}

impl Case {
    fn new(workflow: impl AsRef<[u8]>) -> Self {
        let sources = Sources {
            inputs: None,
            workflow: file("workflow.yaml", workflow),
            user_config: Some(file("config.yaml", USER_CONFIG)),
            agent_files: Vec::new(),
        };
        Self {
            sources,
            overrides: Overrides::default(),
            files: Vec::new(),
            keys: &[],
            purpose: Purpose::Run,
        }
    }

    fn with(mut self, change: impl FnOnce(&mut Self)) -> Self {
        change(&mut self);
        self
    }

    fn agent(self, path: &str, content: &str) -> Self {
        self.with(|case| case.sources.agent_files.push(file(path, content)))
    }

    fn input(self, name: &str, value: &str) -> Self {
        self.with(|case| case.overrides.inputs.push((name.into(), value.into())))
    }

    fn compile(&self) -> Result<Plan, Diagnostics> {
        let mut read = |path: &str| {
            let found = self.files.iter().find(|file| file.path == path);
            found.map(|file| file.bytes.clone()).ok_or(io::ErrorKind::NotFound.into())
        };
        let env = |name: &str| self.keys.contains(&name).then(|| "made-up".into());
        compile(
            &self.sources,
            &self.overrides,
            Host { read: &mut read, env: &env, purpose: self.purpose },
        )
    }

    #[track_caller]
    fn plan(&self) -> Plan {
        self.compile().unwrap_or_else(|errors| panic!("{errors}"))
    }

    #[track_caller]
    fn errors(&self) -> Diagnostics {
        self.compile().map(drop).expect_err("the workflow should be refused")
    }
}

fn task<'a>(plan: &'a Plan, name: &str) -> &'a Task {
    plan.task(plan.find(name).expect("the task should be in the plan"))
}

fn needs<'a>(plan: &'a Plan, name: &str) -> Vec<&'a str> {
    task(plan, name).needs.iter().map(|id| plan.task(*id).name.as_str()).collect()
}

fn lines(diagnostics: &Diagnostics) -> String {
    diagnostics.messages().collect::<Vec<_>>().join("\n")
}

#[track_caller]
fn assert_says(said: impl ToString, words: &str) {
    let said = said.to_string();
    assert!(said.contains(words), "wanted {words:?} in:\n{said}");
}
