//! Chooses each task's model and checks that it can be called and paid for.

use indexmap::IndexMap;
use orch_agents::engine::Engine;
use orch_agents::model::{Model, ModelId};
use orch_agents::provider::{BUILT_IN, BuiltIn};
use orch_agents::usage::Cap;

use super::inputs::Inputs;
use crate::diagnostic::{Diagnostic, Diagnostics, Read};
use crate::fan_out::Values;
use crate::models::{DEFAULT_WINDOW, Registry, missing_price};
use crate::span::Span;
use crate::task::Setting;
use crate::template::{Data, Names, Template};
use crate::yaml::{Content, Node};

const ANTHROPIC: &str = "anthropic";
const CLAUDE_ALIASES: &[(&str, &str)] = &[
    ("haiku", "claude-haiku-5-5"),
    ("sonnet", "claude-sonnet-5-5"),
    ("opus", "claude-opus-5-5"),
    ("fable", "claude-fable-5-1"),
    ("mythos", "claude-mythos-5-1"),
    ("best", "claude-fable-5-1"),
    // It means Opus only in Claude Code's plan mode.
    ("opusplan", "claude-sonnet-5-5"),
];

/// A model as some file or flag asks for it.
#[derive(Clone)]
pub(super) enum ModelChoice {
    Named(ModelId, Option<Span>),
    Templated(Template),
    /// An alias or bare name of Claude Code's. Ignored if the run's model is another provider's.
    Claude(ModelId, Span),
    /// Its error is already reported.
    Broken,
}

impl ModelChoice {
    /// `None` for `inherit`, and for an input that is empty.
    pub(super) fn read(
        node: &Node,
        names: Names<'_>,
        inputs: &Inputs,
        report: &mut Diagnostics,
    ) -> Option<Self> {
        if report.keep(refuse_ladder(node)).is_none() {
            return Some(Self::Broken);
        }
        if node.word().is_ok_and(|word| word == "inherit") {
            return None;
        }
        let Some(template) = inputs.template(node, names, report) else {
            return Some(Self::Broken);
        };
        if !template.is_fixed(&inputs.scope) {
            return Some(Self::Templated(template));
        }
        match report.keep(template.text(&inputs.scope)) {
            None => Some(Self::Broken),
            Some(text) if text.is_empty() && !template.source().is_empty() => None,
            Some(text) => Some(Self::named(&text, &node.span, report)),
        }
    }

    /// One choice for each attempt, from a model or a list of them. Empty for `inherit`.
    pub(super) fn ladder(
        node: &Node,
        names: Names<'_>,
        inputs: &Inputs,
        report: &mut Diagnostics,
    ) -> Vec<Self> {
        if node.word().is_ok_and(|word| word == "inherit") {
            return Vec::new();
        }
        let mut model_choices = Vec::new();
        for node in node.one_or_many() {
            match inputs.template(node, names, report) {
                Some(template) if template.is_fixed(&inputs.scope) => {
                    let values = Values { data: Data::Template(template), span: node.span.clone() };
                    let texts = report.keep(values.texts("a model", &inputs.scope));
                    let Some(texts) = texts else { return vec![Self::Broken] };
                    model_choices
                        .extend(texts.iter().map(|text| Self::named(text, &node.span, report)));
                }
                template => model_choices.push(template.map_or(Self::Broken, Self::Templated)),
            }
        }
        if model_choices.is_empty() {
            report.push(node.span.error("this list has no model").hint("name one, or remove it"));
            model_choices.push(Self::Broken);
        }
        model_choices
    }

    fn named(text: &str, span: &Span, report: &mut Diagnostics) -> Self {
        let id = text.parse::<ModelId>().map_err(|error| span.error(error.to_string()));
        report.keep(id).map_or(Self::Broken, |id| Self::Named(id, Some(span.clone())))
    }

    /// `None` for `inherit`.
    pub(super) fn of_agent(node: &Node) -> Read<Option<Self>> {
        refuse_ladder(node)?;
        let word = node.word()?.to_lowercase();
        let word = word.trim_end_matches("[1m]");
        let alias = CLAUDE_ALIASES.iter().find(|(alias, _)| *alias == word).map(|(_, name)| *name);
        let claude =
            alias.or(Some(word).filter(|word| word.starts_with("claude-") && !word.contains('/')));
        Ok(match claude.and_then(|name| format!("{ANTHROPIC}/{name}").parse().ok()) {
            Some(id) => Some(Self::Claude(id, node.span.clone())),
            None if word == "inherit" || word == "default" => None,
            None => Some(Self::Named(node.parsed()?, Some(node.span.clone()))),
        })
    }
}

fn refuse_ladder(node: &Node) -> Read<()> {
    match node.content {
        Content::List(_) => Err(node
            .expected("one model")
            .hint("only a task with a prompt takes a list, one model for each attempt")),
        _ => Ok(()),
    }
}

pub(super) struct Models {
    pub(super) registry: Registry,
    pub(super) in_use: IndexMap<ModelId, Model>,
    pub(super) chosen_by_key: Option<ModelId>,
    /// The run's default engine, whose API a model that is chosen by its key must have.
    pub(super) engine: Option<Engine>,
    run_budget: Cap,
    default: Option<ModelChoice>,
    /// The user config could not be read, so do not also report what it may define as missing.
    has_gaps: bool,
}

impl Models {
    pub(super) fn new(registry: Registry, run_budget: Cap) -> Self {
        Self {
            registry,
            in_use: IndexMap::new(),
            chosen_by_key: None,
            engine: None,
            run_budget,
            default: None,
            has_gaps: false,
        }
    }

    /// `stated` holds the workflow's choice, then the user config's.
    pub(super) fn set_default(
        &mut self,
        flag: Option<ModelId>,
        stated: [Option<ModelChoice>; 2],
        report: &mut Diagnostics,
    ) {
        if let Some(id) = &flag {
            report.keep(self.registry.provider(id).map_err(|error| error.prefixed("--model")));
        }
        let flag = flag.map(|id| match self.registry.provider(&id) {
            Ok(_) => ModelChoice::Named(id, None),
            Err(_) => ModelChoice::Broken,
        });
        self.default = flag.into_iter().chain(stated.into_iter().flatten()).next();
    }

    pub(super) fn side_models(&self) -> Vec<Model> {
        let is_in_use = |id: &&ModelId| self.in_use.keys().any(|it| it.provider() == id.provider());
        let listed = self.registry.listings.keys().filter(is_in_use);
        listed.filter_map(|id| self.registry.usable(id, true).ok()).collect()
    }

    pub(super) fn expect_gaps(&mut self) {
        self.has_gaps = true;
    }

    /// Whether a flag or a file states the run's model.
    pub(super) fn has_default(&self) -> bool {
        self.default.is_some()
    }

    /// The default, for a task that states no model.
    pub(super) fn fall_back(&mut self, is_used: bool, report: &mut Diagnostics) -> ModelChoice {
        self.default_choice(is_used).unwrap_or_else(|error| {
            if is_used && !self.has_gaps {
                report.push(self.when_running(error));
            }
            ModelChoice::Broken
        })
    }

    /// Resolves a choice. `is_used` is false for a task that `--only` drops, which needs no key.
    pub(super) fn grant(
        &mut self,
        wanted: ModelChoice,
        is_used: bool,
        is_capped: bool,
        report: &mut Diagnostics,
    ) -> Option<Setting<Model>> {
        let (id, span) = match wanted {
            _ if self.has_gaps => return None,
            ModelChoice::Broken => return None,
            ModelChoice::Templated(template) => return Some(Setting::Templated(template)),
            ModelChoice::Named(id, span) => (id, span),
            ModelChoice::Claude(id, span) => match self.default_choice(is_used) {
                Ok(ModelChoice::Named(default, _)) if default.provider() == ANTHROPIC => {
                    (id, Some(span))
                }
                Err(_) => (id, Some(span)),
                Ok(default) => {
                    let warning = span.warning(
                        "this run does not use Anthropic, so the agent gets the run's model",
                    );
                    report.push(warning.hint(format!("to insist, write `model: {id}`")));
                    return self.grant(default, is_used, is_capped, report);
                }
            },
        };
        let model = report.keep(self.registry.resolve(&id).map_err(|error| error.at(&span)))?;
        if is_used {
            let is_other = |other: &&Model| other.id != id;
            for model in [&model].into_iter().chain(model.with_fallbacks().filter(is_other)) {
                self.check(model, span.as_ref(), is_capped, report);
            }
        }
        Some(Setting::Fixed(model))
    }

    fn check(
        &mut self,
        model: &Model,
        span: Option<&Span>,
        is_capped: bool,
        report: &mut Diagnostics,
    ) {
        if let Some(error) =
            missing_price(model).filter(|_| is_capped || self.run_budget.usd.is_some())
        {
            report.push(error.at(span));
        }
        let is_new_provider = self.in_use.keys().all(|id| id.provider() != model.id.provider());
        if let Some(error) = self.registry.missing_key(model).filter(|_| is_new_provider) {
            report.push(self.when_running(error.at(span)));
        }
        let Model { id, .. } = model;
        let is_new = !self.in_use.contains_key(id);
        self.in_use.entry(id.clone()).or_insert_with(|| model.clone());
        if is_new && self.registry.guesses_window(model) && !self.registry.may_ask_for_window(model)
        {
            let message = format!(
                "the context window of `{id}` is not known, so {DEFAULT_WINDOW} tokens are assumed"
            );
            let hint =
                format!("check its name, or add `{id}: {{context_window: …}}` under `models`");
            report.push(Diagnostic::general(message).at(span).hint(hint).into_warning());
        }
    }

    fn default_choice(&mut self, is_used: bool) -> Read<ModelChoice> {
        if let Some(wanted) = &self.default {
            return Ok(wanted.clone());
        }
        let id = self.by_key()?;
        if is_used {
            self.chosen_by_key = Some(id.clone());
        }
        Ok(ModelChoice::Named(id, None))
    }

    fn by_key(&self) -> Read<ModelId> {
        let with_keys = BUILT_IN.iter().filter(|known| !self.registry.keyless.contains(known.name));
        let is_spoken =
            |known: &&BuiltIn| self.engine.as_ref().is_none_or(|it| it.speaks(known.api));
        let mut with_keys: Vec<_> = with_keys.collect();
        // If none fits, the check of the engine says why.
        if with_keys.iter().any(is_spoken) {
            with_keys.retain(is_spoken);
        }
        let models = with_keys
            .iter()
            .filter_map(|known| Some(format!("{}/{}", known.name, known.default_model?)));
        let mut models: Vec<ModelId> = models.filter_map(|model| model.parse().ok()).collect();
        let error = |why: &str| Diagnostic::general(format!("no model is chosen, and {why}"));
        match &models[..] {
            [_] => Ok(models.remove(0)),
            [] => {
                let variables: Vec<_> =
                    BUILT_IN.iter().filter_map(|known| known.key_variable).collect();
                let hint =
                    format!("set `model:` or pass --model, or set one of {}", variables.join(", "));
                Err(error("no provider's key is set").hint(hint))
            }
            [first, ..] => {
                let providers: Vec<_> = models.iter().map(ModelId::provider).collect();
                let error =
                    error(&format!("several providers have a key: {}", providers.join(", ")));
                Err(error.hint(format!("set `model:`, or pass one such as `--model {first}`")))
            }
        }
    }

    /// An error for a run, but a warning for a check, which may happen on another machine.
    fn when_running(&self, error: Diagnostic) -> Diagnostic {
        if self.registry.requires_keys { error } else { error.into_warning() }
    }
}
