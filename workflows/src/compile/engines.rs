//! Reads `engines`, and chooses each task's: its own, its agent's, the flag's, or the default.

use std::path::{Component, Path};
use std::sync::Arc;

use indexmap::IndexMap;
use orch_agents::engine::{BUILT_IN, Engine, EngineLadder, Interface, OWN_AGENT, VARIABLES};
use orch_agents::provider::variables_in;

use super::programs::{literal, variable};
use crate::diagnostic::{Diagnostic, Diagnostics, Read, closest};
use crate::keys;
use crate::reader::Fields;
use crate::yaml::{Content, Entry, Node};

/// `None` is orch's own agent. It also stands in for an engine whose error is reported.
pub(super) type Choice = Option<Arc<Engine>>;

pub(super) struct Engines {
    known: IndexMap<String, Choice>,
    default: Choice,
}

impl Engines {
    pub(super) fn read(
        user: Option<Fields<'_>>,
        top: Fields<'_>,
        flag: Option<&str>,
        report: &mut Diagnostics,
    ) -> Self {
        let names = [OWN_AGENT].into_iter().chain(BUILT_IN);
        let known = names.map(|name| (name.into(), Engine::built_in(name).map(Arc::new))).collect();
        let mut engines = Self { known, default: None };
        for layer in user.into_iter().chain([top]) {
            for entry in layer.named("engines", report) {
                engines.known.insert(entry.name.to_string(), define(entry, report).map(Arc::new));
            }
        }
        for layer in user.into_iter().chain([top]) {
            let stated = layer.read("engine", report, |node| engines.one(node));
            engines.default = stated.unwrap_or(engines.default);
        }
        if let Some(name) = flag {
            let chosen = engines.named(name).map_err(|error| error.prefixed("--engine"));
            engines.default = report.keep(chosen).flatten();
        }
        engines
    }

    pub(super) fn default_engine(&self) -> Option<&Engine> {
        self.default.as_deref()
    }

    /// `stated` is a task's own `engine`, which may be a list.
    pub(super) fn ladder(
        &self,
        stated: Option<&Node>,
        of_agent: Option<Choice>,
        report: &mut Diagnostics,
    ) -> EngineLadder {
        let nodes = match stated {
            Some(node) if node.one_or_many().is_empty() => std::slice::from_ref(node),
            Some(node) => node.one_or_many(),
            None => return EngineLadder::new(vec![of_agent.unwrap_or(self.default.clone())]),
        };
        EngineLadder::new(nodes.iter().map(|node| report.keep(self.one(node)).flatten()).collect())
    }

    pub(super) fn one(&self, node: &Node) -> Read<Choice> {
        if let Content::List(_) = node.content {
            let hint = "only a task with a prompt takes a list, one engine for each attempt";
            return Err(node.expected("one engine").hint(hint));
        }
        self.named(node.word()?).map_err(|error| error.at(&node.span))
    }

    fn named(&self, name: &str) -> Read<Choice> {
        self.known.get(name).cloned().ok_or_else(|| {
            let known = || self.known.keys().map(String::as_str);
            let error = Diagnostic::general(format!("unknown engine `{name}`"));
            match closest(name, known()) {
                Some(_) => error.suggest(name, known()),
                None => error.hint(format!(
                    "use one of {}, or define it under `engines`",
                    Vec::from_iter(known()).join(", ")
                )),
            }
        })
    }
}

fn define(Entry { name, key, value }: &Entry, report: &mut Diagnostics) -> Option<Engine> {
    if &**name == OWN_AGENT || BUILT_IN.contains(&&**name) {
        report
            .push(key.error(format!("`{name}` is a built-in engine")).hint("choose another name"));
    }
    let fields = Fields::of(value, &keys::ENGINE, report)?;
    let hint = "write the program and each argument, like `acp: [opencode, acp]`";
    match fields.get("acp") {
        Some(Node { content: Content::List(words), .. }) if !words.is_empty() => {}
        Some(node) => report.push(node.expected("a list that starts with a program").hint(hint)),
        None if fields.unknown_keys().next().is_some() => {}
        None => report.push(key.error(format!("the engine `{name}` has no `acp`")).hint(hint)),
    }
    let mut args = fields.read_each("acp", report, |node| check_variables(node).and(literal(node)));
    let env = fields.named("env", report).iter();
    let env =
        env.filter_map(|it| report.keep(check_variables(&it.value).and(variable(it)))).collect();
    let state = fields.read_each("state", report, state_path);
    let program = (!args.is_empty()).then(|| args.remove(0))?;
    let state = if fields.get("state").is_some() { state } else { usual_state(&program) };
    Some(Engine { name: name.to_string(), interface: Interface::Acp, program, args, env, state })
}

fn check_variables(node: &Node) -> Read<()> {
    let is_unknown = |name: &&str| !VARIABLES.contains(name) && !name.starts_with('{');
    match variables_in(node.text()?).find(is_unknown) {
        None => Ok(()),
        Some(name) => {
            Err(node.span.error(format!("an engine cannot name `${{{name}}}`")).hint(format!(
                "it can name {}; `sandbox.env` passes on a variable of yours",
                VARIABLES.join(", ")
            )))
        }
    }
}

fn state_path(node: &Node) -> Read<String> {
    let path = node.word()?;
    let path = path.strip_prefix("~/").unwrap_or(path);
    match Path::new(path).components().all(|part| matches!(part, Component::Normal(_)))
        && path != "~"
    {
        true => Ok(path.into()),
        false => {
            Err(node.expected("a path below the home folder").hint("write it like `.my-agent`"))
        }
    }
}

/// Where a program of this name would keep its data, by custom and by the XDG specification.
fn usual_state(program: &str) -> Vec<String> {
    let name = program.rsplit('/').next().unwrap_or(program);
    let names = [".", ".local/share/", ".local/state/"].map(|folder| format!("{folder}{name}"));
    names.into_iter().filter(|_| name.starts_with(char::is_alphanumeric)).collect()
}
