//! Gathers a workflow and the files around it, and compiles them.
//!
//! Every file that goes in is captured, so that a resume compiles the very same workflow.

pub(crate) mod current;
mod files;
mod inputs;
mod likely;
mod preview;
pub(crate) mod target;
pub(crate) mod trust;

use orch_agents::checkout;
use orch_providers::Machine;
use std::ffi::OsString;
use std::io::{self, ErrorKind};
use std::path::Path;

use orch_agents::guidance::Guidance;
use orch_base::git::CommitId;
use orch_git::Repository;
use orch_workflows::{
    Host, Overrides, Plan, Purpose, SourceFile, Sources, Task, guidance, shipped,
};

pub(crate) use self::files::Files;
pub(crate) use self::inputs::{InputsSource, review_inputs};
pub(crate) use self::likely::Likely;
pub(crate) use self::preview::{Preview, TaskPreview};
use crate::dirs::Dirs;
use crate::error::{Error, OrError};
use crate::terminal;

#[derive(Debug)]
pub(crate) struct Captured {
    pub(crate) sources: Sources,
    /// The files that the sources name, by the names they use.
    pub(crate) named: Vec<SourceFile>,
}

pub(crate) fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok()
}

/// Orch's environment, as far as it is text.
pub(crate) fn variables() -> Vec<(String, String)> {
    let text =
        |(name, value): (OsString, OsString)| name.into_string().ok().zip(value.into_string().ok());
    std::env::vars_os().filter_map(text).collect()
}

/// This machine, as a provider's client sees it. Key commands run in the `trusted` folder.
pub(crate) fn machine(trusted: Option<&Path>) -> Machine {
    let machine = Machine::new(variable);
    let Some(folder) = trusted else { return machine };
    machine.with_commands_in(folder.into(), checkout::variables(None, folder, []))
}

pub(crate) async fn load(
    files: &Files<'_>,
    workflow: &Path,
    inputs: Option<SourceFile>,
    dirs: &Dirs,
    overrides: &Overrides,
    purpose: Purpose,
) -> Result<(Plan, Captured), Error> {
    let source = |path: &Path, bytes| SourceFile { path: path.display().to_string(), bytes };
    // A built-in workflow takes precedence over a file, which a pull request could add.
    let text = match workflow.to_str().and_then(shipped::named) {
        Some(shipped) => shipped,
        None => {
            let names = shipped::names().collect::<Vec<_>>().join(", ");
            let hint = format!(
                "name a workflow file (`orch init --workflow` writes one), or one of: {names}"
            );
            let bytes =
                files.read(workflow).or_error(|| format!("cannot read {}", workflow.display()));
            source(workflow, bytes.map_err(|error| error.hint(hint))?)
        }
    };
    let user_config = match &dirs.user_config {
        Some(path) => match files.read(path) {
            // A file that exists only in the untrusted checkout is an error, not skipped.
            Err(error) if files::is_absent(&error) && !path.exists() => None,
            bytes => {
                Some(source(path, bytes.or_error(|| format!("cannot read {}", path.display()))?))
            }
        },
        None => None,
    };
    let agent_files = files.agents().await?;
    let sources = Sources { workflow: text, user_config, agent_files, inputs };

    let mut named = Vec::new();
    let mut read = |name: &str| {
        let bytes = files.read(&workflow.with_file_name("").join(name))?;
        named.push(SourceFile { path: name.to_owned(), bytes: bytes.clone() });
        Ok(bytes)
    };
    let plan = compile(&sources, overrides, &mut read, purpose)?;
    if !plan.warnings().is_empty() {
        terminal::note(plan.warnings().render(true).trim_end());
    }
    if plan.has_default_cap() {
        terminal::note(format!(
            "The default cap of {} applies. Set a `budget` to change it, or `budget: none` to lift it.",
            plan.budget()
        ));
    }
    Ok((plan, Captured { sources, named }))
}

impl Captured {
    pub(crate) fn compile(&self, overrides: &Overrides, purpose: Purpose) -> Result<Plan, Error> {
        let mut read = |name: &str| {
            let file = self.named.iter().find(|file| file.path == name);
            file.map(|file| file.bytes.clone()).ok_or_else(|| ErrorKind::NotFound.into())
        };
        compile(&self.sources, overrides, &mut read, purpose)
    }
}

fn compile(
    sources: &Sources,
    overrides: &Overrides,
    read: &mut dyn FnMut(&str) -> io::Result<Vec<u8>>,
    purpose: Purpose,
) -> Result<Plan, Error> {
    let host = Host { read, env: &variable, purpose };
    orch_workflows::compile(sources, overrides, host).map_err(Error::Diagnostics)
}

pub(crate) fn uses_models(plan: &Plan) -> bool {
    plan.tasks().iter().any(Task::calls_models)
}

/// The repository's rules and skills, as `commit` has them.
pub(crate) async fn guidance(
    repository: &Repository,
    commit: &CommitId,
) -> Result<Guidance, Error> {
    let mut open = |paths: &[&str]| {
        let contents = files::blocking(repository.read_files(commit, paths))?;
        Ok(contents.into_iter().map(Option::unwrap_or_default).collect())
    };
    let tree = files::tree(repository, commit).await?;
    let (guidance, warnings) = guidance::read(&tree, &mut open)
        .or_error(|| "cannot read the repository's rules and skills".into())?;
    if !warnings.is_empty() {
        terminal::note(warnings.render(true).trim_end());
    }
    Ok(guidance)
}
