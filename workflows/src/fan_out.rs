//! The items of a `for_each`, and the keys that name them.

use std::collections::{HashMap, HashSet};
use std::num::NonZeroUsize;

use globset::GlobSet;
use orch_agents::settings::GroupBy;
use regex::{Regex, RegexBuilder};
use serde_json::Value;

use crate::diagnostic::Read;
use crate::globs::{Pattern, glob_set, with_literal_brackets};
use crate::keys;
use crate::reader::{parse_boolean, parse_choice, parse_count};
use crate::span::Span;
use crate::task_id::TaskId;
use crate::template::{Data, RenderError, Scope, Template, printed};

/// The most items that one task may have.
pub const MAX_ITEMS: usize = 100_000;

/// Where a task's items come from.
#[derive(Clone, Debug)]
pub enum FanOut {
    Values(Values),
    Files(Box<Files>),
    /// One item for each of that task's.
    Task(TaskId),
}

/// A list, or an expression that gives one.
#[derive(Clone, Debug)]
pub struct Values {
    pub(crate) data: Data,
    pub(crate) span: Span,
}

/// A [`FileQuery`] that may still hold templates.
#[derive(Clone, Debug)]
pub struct Files {
    /// `None` takes every file.
    pub(crate) include: Option<Vec<Values>>,
    pub(crate) packages: bool,
    pub(crate) exclude: Vec<Values>,
    pub(crate) changed_since: Option<Template>,
    pub(crate) dependents: Option<Template>,
    pub(crate) group_by: Option<Template>,
    pub(crate) batch_size: Option<Template>,
    pub(crate) containing: Option<Template>,
    pub(crate) is_ordered: bool,
    pub(crate) is_for_agent: bool,
    pub(crate) span: Span,
}

/// A [`FanOut`] with its templates rendered.
#[derive(Clone, Debug)]
pub enum Expansion {
    Values(Vec<Value>),
    /// From `files` or `packages`.
    Files(Box<FileQuery>),
    Task(TaskId),
}

impl FanOut {
    pub(crate) fn expand(&self, scope: &Scope) -> Read<Expansion> {
        Ok(match self {
            Self::Values(values) => Expansion::Values(values.list(scope)?),
            Self::Files(files) => Expansion::Files(files.query(scope)?.into()),
            Self::Task(task) => Expansion::Task(*task),
        })
    }
}

impl Files {
    fn query(&self, scope: &Scope) -> Read<FileQuery> {
        let include = self.include.as_ref().map(|globs| {
            let patterns = patterns(globs, scope)?;
            glob_set(&patterns, 1).map(|set| (patterns, set))
        });
        let packages = self.packages;
        let group_by = option(&self.group_by, scope, grouping)?;
        Ok(FileQuery {
            changed_since: option(&self.changed_since, scope, reference)?,
            group_by: group_by.or(packages.then_some(GroupBy::Package)),
            batch_size: option(&self.batch_size, scope, parse_count)?,
            dependents: option(&self.dependents, scope, boolean)?.unwrap_or(false),
            containing: option(&self.containing, scope, expression)?.flatten(),
            is_ordered: self.is_ordered,
            may_be_empty: false,
            is_sampled: false,
            matching: None,
            packages,
            is_for_agent: self.is_for_agent,
            include: include.transpose()?,
            exclude: glob_set(&patterns(&self.exclude, scope)?, 2)?,
            span: self.span.clone(),
        })
    }

    /// Checks the options that depend only on inputs.
    pub(crate) fn check_at_load(&self, scope: &Scope) -> [Read<()>; 5] {
        let known = |option: &Option<Template>| option.clone().filter(|it| it.is_fixed(scope));
        [
            option(&known(&self.changed_since), scope, reference).map(drop),
            option(&known(&self.containing), scope, expression).map(drop),
            option(&known(&self.dependents), scope, boolean).map(drop),
            option(&known(&self.group_by), scope, grouping).map(drop),
            option(&known(&self.batch_size), scope, parse_count::<NonZeroUsize>).map(drop),
        ]
    }
}

fn option<T>(
    template: &Option<Template>,
    scope: &Scope,
    parse: fn(&str) -> Result<T, String>,
) -> Read<Option<T>> {
    template.as_ref().map(|template| parsed(template, scope, parse)).transpose()
}

fn reference(text: &str) -> Result<String, String> {
    match text.trim() {
        name if name.is_empty() || name.starts_with('-') || name.contains("..") => {
            Err(format!("expected one branch, tag or commit, such as `main`, found `{name}`"))
        }
        name => Ok(name.into()),
    }
}

/// An empty one keeps every file, so that it can come from an optional input.
fn expression(text: &str) -> Result<Option<Regex>, String> {
    let pattern = text.trim_end_matches(['\r', '\n']);
    let built = (!pattern.is_empty())
        .then(|| RegexBuilder::new(pattern).multi_line(true).crlf(true).build());
    built.transpose().map_err(|error| {
        let why = error.to_string().lines().last().unwrap_or_default().replace("error: ", "");
        format!("`{pattern}` is not a regular expression: {why}; put `\\` before a character such as `(` that is meant as text")
    })
}

fn boolean(text: &str) -> Result<bool, String> {
    parse_boolean(text).ok_or_else(|| format!("expected `true` or `false`, found `{text}`"))
}

fn grouping(text: &str) -> Result<GroupBy, String> {
    parse_choice(text.trim())
        .ok_or_else(|| format!("expected one of {}, found `{text}`", keys::GROUPINGS.join(", ")))
}

impl Values {
    pub(crate) fn list(&self, scope: &Scope) -> Read<Vec<Value>> {
        match self.data.value(scope)? {
            Value::Array(items) => within_limit(items, &self.span),
            other => Err(self
                .span
                .error(format!("`for_each` needs a list, but this gives {}", kind_of(&other)))
                .hint("give an input `type: list`, or a command `output: lines`")),
        }
    }

    /// One text or a list of them, each of which should be `what`.
    pub(crate) fn texts(&self, what: &str, scope: &Scope) -> Read<Vec<String>> {
        let text = |value: &Value| match value {
            Value::String(_) | Value::Number(_) => Ok(printed(value).trim().to_owned()),
            other => Err(self.span.error(format!("expected {what}, found {}", kind_of(other)))),
        };
        match self.data.value(scope)? {
            Value::Array(values) => values.iter().map(text).collect(),
            value => Ok(vec![text(&value)?]),
        }
    }

    pub(crate) fn patterns(&self, scope: &Scope) -> Read<Vec<Pattern>> {
        self.texts("a glob", scope)?.iter().map(|text| Pattern::new(text, &self.span)).collect()
    }

    /// Globs for `paths`. One from an item may be a file name, so it also matches literally. A
    /// leading `!` excludes only if it comes from the workflow or an input.
    pub(crate) fn allowed_paths(&self, scope: &Scope) -> Read<Vec<String>> {
        let is_fixed = self.data.is_fixed(scope);
        let may_exclude =
            is_fixed || self.span.text().trim_start_matches(['"', '\'']).starts_with('!');
        let mut globs = Vec::new();
        for text in self.texts("a glob", scope)? {
            let (sign, text) = match text.strip_prefix('!') {
                Some(rest) if may_exclude => ("!", rest),
                _ => ("", text.as_str()),
            };
            let signed =
                |text| Pattern::new(text, &self.span).map(|it| format!("{sign}{}", it.text));
            let literal = with_literal_brackets(text);
            if literal == text || is_fixed {
                globs.push(signed(text)?);
            } else {
                globs.push(signed(&literal)?);
                globs.extend(signed(text));
            }
        }
        Ok(globs)
    }
}

fn patterns(sources: &[Values], scope: &Scope) -> Read<Vec<Pattern>> {
    let lists: Read<Vec<_>> = sources.iter().map(|source| source.patterns(scope)).collect();
    Ok(lists?.concat())
}

fn kind_of(value: &Value) -> &'static str {
    match value {
        Value::Null => "null",
        Value::Bool(_) => "a boolean",
        Value::Number(_) => "a number",
        Value::String(_) => "text",
        Value::Array(_) => "a list",
        Value::Object(_) => "a map",
    }
}

fn within_limit<T>(items: Vec<T>, span: &Span) -> Read<Vec<T>> {
    match items.len() {
        ..=MAX_ITEMS => Ok(items),
        count => Err(span
            .error(format!("{count} items are over the limit of {MAX_ITEMS} for one task"))
            .hint("split the work among several tasks or runs")),
    }
}

/// Says which files make a task's items, and how they are divided.
#[derive(Clone, Debug)]
pub struct FileQuery {
    /// A ref. Only what changed since the merge base with it counts.
    pub changed_since: Option<String>,
    /// Always `Package` with `packages`.
    pub group_by: Option<GroupBy>,
    /// The most files in one item.
    pub batch_size: Option<NonZeroUsize>,
    pub packages: bool,
    pub dependents: bool,
    pub containing: Option<Regex>,
    /// The files that `containing` matches, once they have been read.
    pub matching: Option<HashSet<String>>,
    /// Whether each package waits for those that it depends on.
    pub is_ordered: bool,
    /// Whether a glob may match nothing, as after a migration has renamed the last of its files.
    pub may_be_empty: bool,
    /// Whether the sizes of the items are needed, for `--sample`.
    pub is_sampled: bool,
    /// False for a command, which also gets the files and diffs that a model could not use.
    pub is_for_agent: bool,
    /// `None` takes every file.
    include: Option<(Vec<Pattern>, GlobSet)>,
    exclude: GlobSet,
    span: Span,
}

impl FileQuery {
    /// The chosen paths, in the order of `tracked`. Each glob must match some file.
    pub fn select(&self, tracked: &[String]) -> Result<Vec<String>, RenderError> {
        if let Some((patterns, set)) = self.include.as_ref().filter(|_| !self.may_be_empty) {
            let used: HashSet<_> = tracked.iter().flat_map(|path| set.matches(path)).collect();
            if let Some(unused) = (0..patterns.len()).find(|index| !used.contains(index)) {
                return Err(patterns[unused].matches_nothing().into());
            }
        }
        Ok(tracked.iter().filter(|path| self.admits(path)).cloned().collect())
    }

    /// Whether `files` and `containing` take the path, and `exclude` leaves it in.
    pub fn admits(&self, path: &str) -> bool {
        self.includes(path)
            && !self.excludes(path)
            && self.matching.as_ref().is_none_or(|it| it.contains(path))
    }

    /// Whether `files` takes the path.
    pub fn includes(&self, path: &str) -> bool {
        self.include.as_ref().is_none_or(|(_, set)| set.is_match(path))
    }

    /// Whether `exclude` names the path or a folder above it.
    pub fn excludes(&self, path: &str) -> bool {
        self.exclude.is_match(path)
    }

    /// Refuses more items than one task may have.
    pub fn limit(&self, items: Vec<Value>) -> Result<Vec<Value>, RenderError> {
        Ok(within_limit(items, &self.span)?)
    }
}

/// The key of each item in its id, `task[key]`. No two are the same.
pub fn item_keys(items: &[Value]) -> Vec<String> {
    let is_scalar = |value: &&Value| !value.is_array() && !value.is_object();
    let mut taken = HashSet::new();
    let mut repeats = HashMap::<String, usize>::new();
    let keys = items.iter().enumerate().map(|(index, item)| {
        let fields = ["id", "path", "name"].into_iter().filter_map(|field| item.get(field));
        let label = [item].into_iter().chain(fields.filter(|it| !it.is_null())).find(is_scalar);
        let plain = label.map_or_else(|| index.to_string(), |label| printed(label).into_owned());
        let mut key = plain.clone();
        while !taken.insert(key.clone()) {
            let repeat = repeats.entry(plain.clone()).or_insert(1);
            *repeat += 1;
            key = format!("{plain}#{repeat}");
        }
        key
    });
    keys.collect()
}

pub(crate) fn parsed<T, E: ToString>(
    template: &Template,
    scope: &Scope,
    parse: impl FnOnce(&str) -> Result<T, E>,
) -> Read<T> {
    parse(&template.text(scope)?).map_err(|error| template.span().error(error.to_string()))
}
