//! Makes up a workflow and edits to it. The real compiler turns its text into a plan.

use std::io::ErrorKind;

use orch_agents::money::Ticks;
use orch_agents::usage::Cap;
use orch_workflows::{Host, Overrides, Plan, Purpose, SourceFile, Sources, compile};

use crate::choices::{Choices, Topic};

/// Opens a prompt that no agent can fulfil.
pub(crate) const HOPELESS: &str = "Hopeless";
/// The branch of a merge that names one is this, and then its task's name.
pub(crate) const NAMED_BRANCH: &str = "result-";

const MEMORY: &str = "memory: true";
const ENGINE: &str = "engine: own";

const TOPIC: Topic = Topic::Workflow;
const CENT: u64 = 100_000_000;
/// About what a cent buys.
const TOKENS_PER_CENT: u64 = 7_000;

#[derive(Clone, PartialEq)]
pub(crate) struct Workflow {
    pub(crate) tasks: Vec<Task>,
    pub(crate) concurrency: usize,
    /// For each provider.
    pub(crate) max_concurrent: Option<usize>,
    budget: Cap,
    /// Whether a model has no price, so that budgets are in tokens.
    is_unpriced: bool,
    timeout: Option<u32>,
    /// Settings that the invariants need not know of.
    extras: Vec<&'static str>,
    rate_limit: &'static str,
    has_fallback: bool,
    names: u32,
}

#[derive(Clone, Default, PartialEq)]
pub(crate) struct Task {
    pub(crate) name: String,
    pub(crate) kind: Kind,
    pub(crate) fan_out: Option<FanOut>,
    pub(crate) need: Option<String>,
    /// Whether it starts from the base, and not from its need.
    pub(crate) is_from_base: bool,
    pub(crate) allow_failure: bool,
    /// The number of its `verify`, which a patch passes or fails.
    pub(crate) check: Option<u32>,
    pub(crate) budget: Cap,
    pub(crate) concurrency: Option<usize>,
    /// What its prompt reads, as a list of results.
    reads: Option<String>,
    wording: u32,
    is_hopeless: bool,
    extras: Vec<String>,
}

#[derive(Clone, Default, PartialEq)]
pub(crate) enum Kind {
    #[default]
    Editor,
    Reader,
    Command,
    Merge {
        sources: Vec<String>,
        is_divided: bool,
    },
}

#[derive(Clone, PartialEq)]
pub(crate) enum FanOut {
    List(u32),
    Files,
    Packages,
    Task(String),
}

impl Workflow {
    pub(crate) fn generate(choices: &mut Choices) -> Self {
        let mut workflow = Self {
            tasks: Vec::new(),
            concurrency: choices.pick(TOPIC, &[4, 1, 2, 3]),
            max_concurrent: choices.pick(TOPIC, &[None, None, Some(1), Some(2)]),
            budget: Cap::default(),
            is_unpriced: choices.one_in(TOPIC, 10),
            timeout: choices.one_in(TOPIC, 12).then(|| choices.pick(TOPIC, &[1, 2, 20])),
            extras: [MEMORY, "max_failures: 2"]
                .into_iter()
                .filter(|_| choices.one_in(TOPIC, 10))
                .collect(),
            rate_limit: choices.pick(
                TOPIC,
                &["", "", "", "requests_per_minute: 60,", "tokens_per_minute: 200000,"],
            ),
            has_fallback: choices.one_in(TOPIC, 3),
            names: 0,
        };
        workflow.budget = workflow.cap(choices, &[0, 0, 8, 15, 25, 40, 80]);
        for _ in 0..=choices.pick(TOPIC, &[0, 1, 1, 2, 2, 3]) {
            let task = workflow.new_task(choices, &workflow.tasks.clone());
            workflow.tasks.push(task);
        }
        workflow
    }

    /// One of these numbers of cents, in dollars or in tokens. 0 is no cap.
    fn cap(&self, choices: &mut Choices, cents: &[u64]) -> Cap {
        let cents = Some(choices.pick(TOPIC, cents)).filter(|it| *it > 0);
        match choices.one_in(TOPIC, 6) || self.is_unpriced {
            true => Cap { usd: None, tokens: cents.map(|it| it * TOKENS_PER_CENT) },
            false => Cap { usd: cents.map(|it| Ticks::new(it * CENT)), tokens: None },
        }
    }

    fn new_task(&mut self, choices: &mut Choices, earlier: &[Task]) -> Task {
        self.names += 1;
        let mut task = Task { name: format!("t{}", self.names), ..Task::default() };
        let source = choices.any(TOPIC, earlier.iter().rev().filter(|it| it.kind != Kind::Reader));
        match (source, choices.below(TOPIC, 10)) {
            (Some(source), 5..) => task.merge(choices, source, earlier),
            (_, kind) => {
                task.kind = match kind {
                    3 => Kind::Reader,
                    4 => Kind::Command,
                    _ => Kind::Editor,
                };
                task.connect(choices, earlier);
            }
        }
        if task.is_agent() {
            task.equip(choices, !self.is_unpriced && !self.extras.contains(&MEMORY));
        }
        if task.is_agent() || task.extras.iter().any(|it| it.starts_with("resolve")) {
            task.budget = self.cap(choices, &[0, 0, 0, 0, 7, 15, 30]);
        }
        task.allow_failure = choices.one_in(TOPIC, 6);
        task.check = (task.kind != Kind::Reader && choices.one_in(TOPIC, 2)).then_some(0);
        task
    }

    /// What a user does before `orch retry`.
    pub(crate) fn edit(&mut self, choices: &mut Choices) {
        let index = choices.below(TOPIC, self.tasks.len() as u32) as usize;
        let budget = self.cap(choices, &[0, 7, 30]);
        let name = self.tasks[index].name.clone();
        let is_needed = self.tasks.iter().any(|it| it.needs().any(|need| *need == name));
        let (count, task) = (self.tasks.len(), &mut self.tasks[index]);
        match (choices.below(TOPIC, 7), &mut task.fan_out) {
            (1 | 2, _) if task.kind != Kind::Reader => {
                task.check = Some(task.check.map_or(0, |it| 1 - it));
            }
            (3, Some(FanOut::List(count))) => *count = choices.below(TOPIC, 4),
            (4, _) if !task.budget.is_open() => task.budget = budget,
            (5, _) if !is_needed && count > 1 => drop(self.tasks.remove(index)),
            (6, _) => {
                let earlier = self.tasks[..index].to_vec();
                let task = self.new_task(choices, &earlier);
                self.tasks.insert(index, task);
            }
            _ => (task.wording, task.is_hopeless) = (task.wording + 1, false),
        }
    }

    /// Takes out what could keep even a faultless run from finishing.
    pub(crate) fn lift_limits(&mut self) {
        self.timeout = None;
        self.tasks.iter_mut().for_each(|task| task.budget = Cap::default());
    }

    pub(crate) fn task(&self, name: &str) -> Option<&Task> {
        self.tasks.iter().find(|task| task.name == name)
    }

    pub(crate) fn text(&self) -> String {
        let limit = self.max_concurrent.map(|it| format!("max_concurrent: {it},"));
        let limits = format!("{}{}", self.rate_limit, limit.unwrap_or_default());
        let provider = format!("{{api: openai-chat, base_url: 'http://localhost', {limits}}}");
        let price = if self.is_unpriced { "" } else { "price: {input: 1, output: 5}" };
        let fallback =
            if self.has_fallback { "fallback: [b/grok], fallback_after: 1s," } else { "" };
        let mut lines = vec![
            format!("providers: {{a: {provider}, b: {provider}}}"),
            format!("models:\n  a/small: {{context_window: 64000, {fallback} {price}}}"),
            // A model of this name bills past its output limit.
            "  b/grok: {context_window: 12000, price: {input: 2, output: 6}}".into(),
            "model: a/small\nengines: {own: {acp: [agent]}}".into(),
            format!("concurrency: {}", self.concurrency),
            budget(self.budget).unwrap_or("budget: none".into()),
        ];
        lines.extend(self.timeout.map(|it| format!("timeout: {it}")));
        lines.extend(self.extras.iter().map(|it| (*it).to_owned()));
        lines.push("tasks:".into());
        lines.extend(self.tasks.iter().map(|it| format!("  {}: {{{}}}", it.name, it.text())));
        lines.join("\n")
    }

    pub(crate) fn compile(&self) -> Plan {
        let workflow = SourceFile { path: "workflow.yaml".into(), bytes: self.text().into() };
        let sources =
            Sources { workflow, user_config: None, agent_files: Vec::new(), inputs: None };
        let read = &mut |_: &str| Err(ErrorKind::NotFound.into());
        let host = Host { read, env: &|_| None, purpose: Purpose::Run };
        compile(&sources, &Overrides::default(), host).unwrap_or_else(|errors| panic!("{errors}"))
    }
}

impl Task {
    pub(crate) fn is_agent(&self) -> bool {
        matches!(self.kind, Kind::Editor | Kind::Reader)
    }

    pub(crate) fn upstream(&self) -> Option<&String> {
        if let Some(FanOut::Task(name)) = &self.fan_out { Some(name) } else { None }
    }

    pub(crate) fn sources(&self) -> &[String] {
        if let Kind::Merge { sources, .. } = &self.kind { sources } else { &[] }
    }

    fn needs(&self) -> impl Iterator<Item = &String> {
        self.need.iter().chain(self.upstream()).chain(self.sources())
    }

    fn merge(&mut self, choices: &mut Choices, source: &Task, earlier: &[Task]) {
        // Sources that start from diverged commits cannot be merged.
        let is_root = |it: &Task| it.needs().next().is_none() && it.kind != Kind::Reader;
        let others = earlier.iter().filter(|it| it.name != source.name && it.kind != Kind::Reader);
        let others = others
            .filter(|it| source.upstream() == Some(&it.name) || is_root(it) && is_root(source));
        let other = choices.any(TOPIC, others).filter(|_| choices.one_in(TOPIC, 2));
        let sources = other.into_iter().chain([source]).map(|it| it.name.clone()).collect();
        let division = choices.pick(TOPIC, &["", "", "batch_size: 2", "group_by: directory"]);
        self.kind = Kind::Merge { sources, is_divided: !division.is_empty() };
        self.maybe(choices, 1, division);
        self.maybe(choices, 2, "resolve: general-purpose");
        self.maybe(choices, 2, &format!("branch: {NAMED_BRANCH}{}", self.name));
    }

    /// Gives it its items, and its place among the earlier tasks.
    fn connect(&mut self, choices: &mut Choices, earlier: &[Task]) {
        let upstream = choices.any(TOPIC, earlier.iter().filter(|it| it.fan_out.is_some()));
        self.fan_out = match (choices.below(TOPIC, 8), upstream) {
            (0 | 1, _) => None,
            (2, _) => Some(FanOut::Files),
            (3, _) => Some(FanOut::Packages),
            (5.., Some(upstream)) => Some(FanOut::Task(upstream.name.clone())),
            _ => Some(FanOut::List(choices.pick(TOPIC, &[1, 2, 2, 2, 3, 3, 3, 0, 6]))),
        };
        let need = choices.any(TOPIC, earlier.iter().rev()).filter(|_| self.upstream().is_none());
        if let Some(need) = need.filter(|_| !choices.one_in(TOPIC, 4)) {
            let name = &need.name;
            self.need = Some(name.clone());
            self.is_from_base = matches!(need.kind, Kind::Merge { is_divided: true, .. });
            self.reads = choices.one_in(TOPIC, 2).then(|| match need.fan_out {
                Some(_) => format!("tasks.{name}.results"),
                None => format!("[tasks.{name}]"),
            });
        }
        if let Some(upstream) = upstream.filter(|_| self.upstream().is_some()) {
            self.reads = Some("[upstream]".into());
            let is_forkable = upstream.is_agent() && !upstream.extras.contains(&ENGINE.into());
            if self.is_agent() && is_forkable {
                self.maybe(choices, 8, &format!("fork: {}", upstream.name));
            }
        }
        let conditions = match self.fan_out {
            Some(FanOut::List(_)) => ["if: always()", "if: item != 1"],
            _ => ["if: always()", "if: 1 == 2"],
        };
        let condition = choices.pick(TOPIC, &conditions);
        self.maybe(choices, if self.extras.is_empty() { 6 } else { 0 }, condition);
        if self.fan_out.is_some() {
            self.concurrency = choices.one_in(TOPIC, 6).then_some(1);
            self.maybe(choices, 10, "max_failures: 1");
        }
    }

    fn equip(&mut self, choices: &mut Choices, allows_engine: bool) {
        self.is_hopeless =
            choices.one_in(TOPIC, if self.fan_out == Some(FanOut::List(6)) { 2 } else { 30 });
        self.maybe(choices, 4, "model: [a/small, b/grok]");
        let is_forked = self.extras.iter().any(|it| it.starts_with("fork"));
        match (choices.below(TOPIC, 6), &self.kind) {
            (4, _) => self.extras.push("delegates: [explore]".into()),
            (5, Kind::Editor) if allows_engine && !is_forked => self.extras.push(ENGINE.into()),
            _ => {}
        }
    }

    fn maybe(&mut self, choices: &mut Choices, one_in: u32, setting: &str) {
        if one_in > 0 && !setting.is_empty() && choices.one_in(TOPIC, one_in) {
            self.extras.push(setting.into());
        }
    }

    fn text(&self) -> String {
        let mut keys = vec![match &self.kind {
            Kind::Editor => format!("prompt: \"{}\"", self.prompt()),
            Kind::Reader => format!("agent: explore, prompt: \"{}\"", self.prompt()),
            Kind::Command => format!("run: work {}", self.wording),
            Kind::Merge { sources, .. } => format!("merge: [{}]", sources.join(", ")),
        }];
        keys.extend(self.fan_out.as_ref().map(|fan_out| match fan_out {
            FanOut::List(count) => format!("for_each: {:?}", Vec::from_iter(0..*count)),
            FanOut::Files => "for_each: {files: '*'}".into(),
            FanOut::Packages => "for_each: {packages: true, order: dependencies}".into(),
            FanOut::Task(name) => format!("for_each: {{task: {name}}}"),
        }));
        keys.extend(self.need.as_ref().map(|it| format!("needs: {it}")));
        keys.extend(self.is_from_base.then(|| "from: base".into()));
        keys.extend(self.allow_failure.then(|| "allow_failure: true".into()));
        keys.extend(self.check.map(|it| format!("verify: check {it}")));
        keys.extend(self.concurrency.map(|it| format!("concurrency: {it}")));
        keys.extend(budget(self.budget));
        [keys, self.extras.clone()].concat().join(", ")
    }

    /// Each result that it reads is `|content~place~noise`. Moving a result to another base changes
    /// its place, and nothing may be paid for again because of noise.
    fn prompt(&self) -> String {
        let opening = if self.is_hopeless { HOPELESS } else { "Work" };
        let results = self.reads.as_ref().map(|list| {
            format!(
                "${{% for it in {list} %}}|${{{{ [it.id, it.status, it.summary, it.turns] }}}}\
                 ~${{{{ [it.commit, it.output, it.status == 'failed' and it.error] }}}}\
                 ~${{{{ [it.duration_ms, it.diff] }}}}${{% endfor %}}"
            )
        });
        format!("{opening} {}{}", self.wording, results.unwrap_or_default())
    }
}

fn budget(cap: Cap) -> Option<String> {
    let usd = cap.usd.map(|it| format!("budget: {{usd: {}}}", it.to_usd()));
    usd.or(cap.tokens.map(|it| format!("budget: {{tokens: {it}}}")))
}
