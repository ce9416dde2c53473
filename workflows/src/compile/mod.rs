//! Compiles source files into a [`Plan`].
//!
//! After an error, compiling continues with a placeholder value, so that one pass finds all errors
//! and one does not cause others. No plan is returned then, so a placeholder is never run.

mod agent_tools;
mod agents;
mod compiler;
mod engine_limits;
mod engines;
mod for_each;
mod graph;
mod hooks;
mod inputs;
mod kinds;
mod language_servers;
mod memory;
mod model_choice;
mod model_entries;
mod output;
mod programs;
mod providers;
mod routes;
mod run_budget;
mod script;
mod servers;
mod set_aside;
mod settings;
mod tasks;
mod templates;
mod workspace;

use std::collections::BTreeMap;
use std::io;
use std::num::NonZeroUsize;
use std::path::Path;
use std::sync::Arc;

use orch_agents::finding::Severity;
use orch_agents::model::ModelId;
use orch_agents::money::Ticks;
use orch_agents::settings::ContextSettings;
use orch_agents::tool::Tier;
use serde::{Deserialize, Serialize};

use self::agents::Agents;
use self::engines::Engines;
use self::graph::Graph;
use self::inputs::Inputs;
use self::model_choice::{ModelChoice, Models};
use self::run_budget::RunBudget;
use crate::compile::compiler::Compiler;
use crate::diagnostic::{Diagnostics, Read};
use crate::keys::{self, Section};
use crate::plan::Plan;
use crate::reader::{Fields, parse_choice};
use crate::source::SourceFile;
use crate::span::Span;
use crate::task::{Kind, Setting, Task};
use crate::yaml::{self, Node};

const DEFAULT_CONCURRENCY: NonZeroUsize = NonZeroUsize::new(8).expect("8 is not zero");

#[derive(Clone, Debug)]
pub struct Sources {
    pub workflow: SourceFile,
    pub user_config: Option<SourceFile>,
    /// Of two agents with one name, the earlier is used.
    pub agent_files: Vec<SourceFile>,
    /// Values for the workflow's inputs, which `-i` overrides.
    pub inputs: Option<SourceFile>,
}

/// What the command line changes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Overrides {
    pub inputs: Vec<(String, String)>,
    pub model: Option<ModelId>,
    pub engine: Option<String>,
    pub budget_usd: Option<Ticks>,
    /// Like `budget: none`. `budget_usd` still applies.
    pub no_budget: bool,
    pub concurrency: Option<NonZeroUsize>,
    pub max_tier: Option<Tier>,
    pub only: Option<String>,
    /// Goes before the `branch` of every merge.
    pub branch_prefix: String,
    /// The context windows that servers reported, for models that no file gives one.
    pub context_windows: BTreeMap<ModelId, u32>,
}

/// The only access that [`compile`] has to files and the environment.
pub struct Host<'a> {
    /// Reads a file that the workflow names, relative to it. A file that the user config names is
    /// joined to that config's folder first.
    pub read: &'a mut dyn FnMut(&str) -> io::Result<Vec<u8>>,
    pub env: &'a dyn Fn(&str) -> Option<String>,
    pub purpose: Purpose,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    /// Inputs, a model and keys are required.
    Run,
    /// As for a run, but the keys are on other machines.
    Dispatch,
    /// A missing model or key is a warning, and required inputs may be left out.
    Check,
}

impl Host<'_> {
    /// The text of the file that `node` names, relative to `folder`.
    fn open(&mut self, node: &Node, folder: &Path) -> Read<Span> {
        let name = node.word()?;
        let bytes = (self.read)(&folder.join(name).to_string_lossy()).map_err(|error| {
            let error = node.span.error(format!("cannot read `{name}`: {error}"));
            error.hint("the path is relative to the file that names it")
        })?;
        let path = folder_of(node.span.path()).join(name).to_string_lossy().into_owned();
        SourceFile { path, bytes }.decode()
    }
}

fn folder_of(path: &str) -> &Path {
    Path::new(path).parent().unwrap_or(Path::new(""))
}

/// Checks a workflow with all that it uses. On failure the diagnostics hold the warnings too.
pub fn compile(
    sources: &Sources,
    overrides: &Overrides,
    mut host: Host<'_>,
) -> Result<Plan, Diagnostics> {
    let mut report = Diagnostics::default();
    match read(sources, overrides, &mut host, &mut report) {
        Some(plan) if report.error_count() == 0 => Ok(Plan { warnings: report.tidy(), ..plan }),
        _ => {
            sources.inputs.iter().for_each(|file| report.name_inputs_file(&file.path));
            Err(report.tidy())
        }
    }
}

fn read(
    sources: &Sources,
    overrides: &Overrides,
    host: &mut Host<'_>,
    report: &mut Diagnostics,
) -> Option<Plan> {
    let user_root = sources.user_config.as_ref().map(|file| document(file, report));
    let root = document(&sources.workflow, report)?;
    let top = Fields::of(&root, &keys::WORKFLOW, report)?;
    let user =
        user_root.as_ref().and_then(|root| Fields::of(root.as_ref()?, &keys::USER_CONFIG, report));
    top.read("version", report, version);

    let filed = sources.inputs.as_ref().and_then(|file| document(file, report));
    let inputs = Inputs::read(top, filed.as_ref(), overrides, host.purpose, report);
    let RunBudget { stated: stated_cap, is_soft } =
        RunBudget::read(top, &inputs, overrides, report);
    let budget = stated_cap.unwrap_or_default();
    let mut registry = providers::read(user, top, host, report);
    for provider in registry.providers.values_mut() {
        Arc::make_mut(provider).soft_cap = is_soft;
    }
    for (id, tokens) in &overrides.context_windows {
        registry.listings.entry(id.clone()).or_default().context_window.get_or_insert(*tokens);
    }
    let mut models = Models::new(registry, budget);
    let wanted = |fields: Fields<'_>, report: &mut _| {
        ModelChoice::read(fields.get("model")?, inputs.names(), &inputs, report)
    };
    let stated = [wanted(top, report), user.and_then(|user| wanted(user, report))];
    models.set_default(overrides.model.clone(), stated, report);
    if sources.user_config.is_some() && user.is_none() {
        models.expect_gaps();
    }

    let graph = Graph::read(top, &root.span, &inputs, overrides.only.as_deref(), report);
    // The graph may then lack needs, which would cause false errors.
    if report.is_full() {
        return None;
    }
    let engines = Engines::read(user, top, overrides.engine.as_deref(), report);
    models.engine = engines.default_engine().cloned();
    let mut compiler = Compiler {
        agents: Agents::read(top, &sources.agent_files, &engines, report),
        engines,
        sandbox: settings::sandbox(top, Default::default(), report),
        permissions: settings::permissions(top, Default::default(), report),
        max_tier: overrides.max_tier,
        branches: Vec::new(),
        branch_prefix: &overrides.branch_prefix,
        inputs: &inputs,
        graph: &graph,
        models: &mut models,
        host,
        report,
    };
    let tasks = compiler.tasks();
    let calls_models = tasks.iter().any(Task::calls_models);
    let context = context(top, &inputs, &mut models, calls_models, report);
    let memory = top
        .get("memory")
        .and_then(|node| memory::read(node, &inputs, &mut models, calls_models, report));
    let default_cap =
        run_budget::default_cap(&tasks, models.in_use.values()).filter(|_| stated_cap.is_none());
    if let Some(warning) = set_aside::warning(&tasks, default_cap.unwrap_or(budget)) {
        report.push(warning);
    }

    // Read-only tasks share a checkout that `setup` never runs in.
    let only_reads = |task: &Task| {
        matches!(task.kind, Kind::Prompt { tier: Tier::ReadOnly, .. }) && !task.verifies()
    };
    let setup_limit = overrides.max_tier.filter(|_| !tasks.iter().all(only_reads));
    let file_name = Path::new(&sources.workflow.path).file_stem().unwrap_or_default();
    let concurrency = top.read("concurrency", report, Node::count);
    let plan = Plan {
        side_models: models.side_models().into(),
        name: top
            .read("name", report, Node::string)
            .unwrap_or_else(|| file_name.to_string_lossy().into()),
        description: settings::description(top, report),
        timeout: top.read("timeout", report, Node::duration),
        concurrency: overrides.concurrency.or(concurrency).unwrap_or(DEFAULT_CONCURRENCY),
        max_failures: top.read("max_failures", report, Node::count),
        workspace: workspace::read(top, &inputs, setup_limit, report),
        hooks: hooks::read(top, overrides.max_tier, report).into(),
        mcp: servers::mcp(top, overrides.max_tier, report).into(),
        lsp: language_servers::read(top, &tasks, report).into(),
        web_search: servers::web_search(top, report),
        memory,
        min_severity: min_severity(top, &inputs, report),
        branch_prefix: overrides.branch_prefix.clone(),
        inputs: inputs.scope,
        registry: models.registry,
        models: models.in_use,
        default_model: models.chosen_by_key,
        warnings: Diagnostics::default(),
        budget,
        default_cap,
        context,
        tasks,
    };
    engine_limits::check(&plan, top, &graph, overrides.max_tier, report);
    Some(plan)
}

fn document(file: &SourceFile, report: &mut Diagnostics) -> Option<Node> {
    let root = file.decode().and_then(|text| yaml::parse(&text, report));
    report.keep(root)
}

/// The map below one of a map's keys.
fn below<'a>(
    fields: Fields<'a>,
    name: &str,
    section: &'static Section,
    report: &mut Diagnostics,
) -> Option<Fields<'a>> {
    Fields::of(fields.get(name)?, section, report)
}

fn version(node: &Node) -> Read<()> {
    match node.word()? {
        "1" | "1.0" => Ok(()),
        other => Err(node
            .span
            .error(format!("this orch reads version 1 of the language, not {other}"))
            .hint("upgrade orch, or write `version: 1`")),
    }
}

fn min_severity(top: Fields<'_>, inputs: &Inputs, report: &mut Diagnostics) -> Severity {
    let parse = |text: &str| {
        let expected =
            || format!("expected one of {}, found `{text}`", keys::SEVERITIES.join(", "));
        parse_choice(&text.trim().to_lowercase()).ok_or_else(expected)
    };
    tasks::known_at_load(top.get("min_severity"), inputs, parse, report).unwrap_or_default()
}

fn context(
    top: Fields<'_>,
    inputs: &Inputs,
    models: &mut Models,
    is_used: bool,
    report: &mut Diagnostics,
) -> ContextSettings {
    let defaults = ContextSettings::default();
    let Some(fields) = below(top, "context", &keys::CONTEXT, report) else { return defaults };
    let percent = |node: &Node| {
        let percent =
            node.text().ok().and_then(|text| text.trim().trim_end_matches('%').trim().parse().ok());
        percent
            .filter(|it| (1..=100).contains(it))
            .ok_or_else(|| node.expected("a percentage from 1 to 100"))
    };
    let wanted = fields
        .get("model")
        .and_then(|node| ModelChoice::read(node, inputs.names(), inputs, report));
    let model = match wanted.and_then(|wanted| models.grant(wanted, is_used, false, report)) {
        Some(Setting::Fixed(model)) => Some(model),
        _ => None,
    };
    ContextSettings {
        prune_at: fields.read("prune_at", report, percent).unwrap_or(defaults.prune_at),
        compact_at: fields.read("compact_at", report, percent).unwrap_or(defaults.compact_at),
        two_pass: fields.read("two_pass", report, Node::boolean).unwrap_or(defaults.two_pass),
        model,
    }
}
