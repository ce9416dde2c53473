//! Templates: Jinja expressions in `${{ }}` and blocks in `${% %}`.
//!
//! A template is compiled once and rendered within a fuel and a size limit. An undefined name is
//! an error, and an inserted value is never evaluated again.

mod command;
mod data;
#[cfg(test)]
mod fuzz;
mod names;
mod nesting;
mod references;
mod scope;
mod shell;
mod syntax;

use std::io;
use std::ops::Range;
use std::sync::{Arc, LazyLock};

use minijinja::machinery::{Token, tokenize};
use minijinja::syntax::SyntaxConfig;
use minijinja::value::ValueKind;
use minijinja::{AutoEscape, Environment, Error, ErrorKind, UndefinedBehavior};
use orch_base::diff;
use serde_json::Value;

pub(crate) use self::data::Data;
pub(crate) use self::names::{Item, Names, Relation, Tasks};
pub use self::scope::Scope;
use crate::diagnostic::{Diagnostic, Read};
use crate::globs::{Pattern, glob_set};
use crate::span::Span;
pub(crate) use crate::template::syntax::Reference;

const FUEL: u64 = 5_000_000;
const MAX_RENDERED_BYTES: usize = 64 << 20;
const NAME: &str = "template";

/// Marks where a value belongs. No file and no command can contain it.
const HOLE: char = '\0';

/// Why a task could not be rendered, with the location in the workflow.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct RenderError(pub(crate) Diagnostic);

impl From<Diagnostic> for RenderError {
    fn from(diagnostic: Diagnostic) -> Self {
        Self(diagnostic)
    }
}

pub(crate) fn has_tags(text: &str) -> bool {
    text.contains("${{") || text.contains("${%")
}

static BASE: LazyLock<Environment<'static>> = LazyLock::new(|| {
    let syntax = SyntaxConfig::builder()
        .variable_delimiters("${{", "}}")
        .block_delimiters("${%", "%}")
        // Comments cannot be switched off, and `{#` is ordinary bash.
        .comment_delimiters("\0#", "#\0")
        .keep_trailing_newline(true)
        .build();
    let mut environment = Environment::new();
    environment.set_syntax(syntax.expect("the delimiters are distinct"));
    environment.set_undefined_behavior(UndefinedBehavior::Strict);
    environment.set_auto_escape_callback(|_| AutoEscape::None);
    environment.set_fuel(Some(FUEL));
    // Errors then name the undefined value, in release builds too.
    environment.set_debug(true);
    environment.remove_global("debug");
    environment.add_function("always", || true);
    environment.add_filter("numbered", |patch: &str| diff::numbered(patch));
    environment.add_filter("matching", matching);
    environment
});

/// The paths that one of `globs` matches, or that lie in a folder that one matches.
fn matching(paths: Vec<String>, globs: Vec<String>) -> Result<Vec<String>, minijinja::Error> {
    let patterns = globs.iter().map(|glob| Pattern::new(glob, &Span::of_text("matching", glob)));
    let set = patterns.collect::<Read<Vec<_>>>().and_then(|patterns| glob_set(&patterns, 2));
    let set = set.map_err(|error| {
        minijinja::Error::new(minijinja::ErrorKind::InvalidOperation, error.to_string())
    })?;
    Ok(paths.into_iter().filter(|path| set.is_match(path)).collect())
}

/// The values that a rendering inserted, one for each [`HOLE`].
#[derive(Default)]
struct Inserted {
    values: Vec<Value>,
    bytes: usize,
}

#[derive(Clone, Debug)]
pub(crate) struct Template {
    source: Arc<str>,
    span: Span,
    /// Holds the compiled form; `None` for plain text.
    engine: Option<Arc<Environment<'static>>>,
    references: Arc<[Reference]>,
}

impl Template {
    pub(crate) fn source(&self) -> &str {
        &self.source
    }

    /// Checks the syntax. [`Names::check`] checks what it refers to.
    pub(crate) fn new(source: &str, span: &Span) -> Read<Self> {
        let mut template =
            Self { source: source.into(), span: span.clone(), engine: None, references: [].into() };
        if source.contains(HOLE) {
            return Err(span.error("this text contains a NUL character"));
        }
        if !has_tags(source) {
            return Ok(template);
        }
        nesting::check_syntax(&template)?;
        let mut engine = BASE.clone();
        engine.set_formatter(|out, state, value| {
            let value = if value.is_undefined() { Value::from("") } else { to_json(value, 0)? };
            let inserted = state.get_or_insert_extension_with(Inserted::default);
            inserted.bytes += printed(&value).len();
            if inserted.bytes > MAX_RENDERED_BYTES {
                return Err(ErrorKind::WriteFailure.into());
            }
            inserted.values.push(value);
            Ok(write!(out, "{HOLE}")?)
        });
        let added = engine.add_template_owned(NAME, source.to_owned());
        added.map_err(|error| template.explain(&error))?;
        template.references = references::find(&template, &engine)?.into();
        template.engine = Some(Arc::new(engine));
        Ok(template)
    }

    /// One expression, written bare or in `${{ }}`.
    pub(crate) fn expression(source: &str, span: &Span) -> Read<Self> {
        let source = source.trim();
        if !source.starts_with("${{") && !source.contains("}}") {
            return Self::new(&format!("${{{{ {source} }}}}"), span);
        }
        let template = Self::new(source, span)?;
        if template.is_one_expression() {
            return Ok(template);
        }
        Err(span.error("expected one expression").hint("put all of it inside one `${{ }}`"))
    }

    pub(crate) fn span(&self) -> &Span {
        &self.span
    }

    pub(crate) fn references(&self) -> &[Reference] {
        &self.references
    }

    /// Whether it uses only inputs that `scope` has, and so can be rendered at load.
    pub(crate) fn is_fixed(&self, scope: &Scope) -> bool {
        self.references.iter().all(|reference| reference.is_settled_in(scope))
    }

    pub(crate) fn is_one_expression(&self) -> bool {
        self.outline().is_some_and(|outline| is_one_hole(&outline))
    }

    /// As text, with lists and maps as JSON.
    pub(crate) fn text(&self, scope: &Scope) -> Read<String> {
        let (outline, values) = self.evaluate(scope)?;
        Ok(fill(&outline, &values))
    }

    /// The value itself if there is just one expression, or else the text.
    pub(crate) fn value(&self, scope: &Scope) -> Read<Value> {
        let (outline, mut values) = self.evaluate(scope)?;
        let whole = if is_one_hole(&outline) { values.pop() } else { None };
        Ok(whole.unwrap_or_else(|| fill(&outline, &values).into()))
    }

    /// As a bash script in which each value is literal text.
    pub(crate) fn command(&self, scope: &Scope) -> Read<String> {
        let (outline, values) = self.evaluate(scope)?;
        command::assemble(&outline, &values).map_err(|refusal| refusal.at(&self.span))
    }

    /// Finds, without any values, a place in a command where none could safely go.
    pub(crate) fn check_command(&self) -> Read<()> {
        let Some(outline) = self.outline() else { return Ok(()) };
        command::check(&outline).map_err(|(index, refusal)| {
            let starts = self.tokens().filter(|(token, _)| matches!(token, Token::VariableStart));
            let range = starts.map(|(_, range)| range).nth(index).unwrap_or_default();
            refusal.at(&self.locate(range))
        })
    }

    /// The text with a hole for each inserted value, and those values.
    fn evaluate(&self, scope: &Scope) -> Read<(String, Vec<Value>)> {
        let Some(engine) = &self.engine else { return Ok((self.source.to_string(), Vec::new())) };
        let mut output = Bounded(Vec::new());
        let mut rendered = engine
            .get_template(NAME)
            .and_then(|template| template.render_captured_to(scope.context(), &mut output))
            .map_err(|error| self.explain(&error))?;
        let inserted =
            rendered.with_state_mut(|state| state.get_extension_mut().map(std::mem::take));
        let Inserted { values, .. } = inserted.unwrap_or_default();
        Ok((String::from_utf8_lossy(&output.0).into_owned(), values))
    }

    /// The text with a hole for each expression, unless blocks make that depend on values.
    fn outline(&self) -> Option<String> {
        self.tokens().try_fold(String::new(), |mut outline, (token, _)| {
            match token {
                Token::TemplateData(text) => outline.push_str(text),
                Token::VariableStart => outline.push(HOLE),
                Token::BlockStart => return None,
                _ => {}
            }
            Some(outline)
        })
    }

    fn tokens(&self) -> impl Iterator<Item = (Token<'_>, Range<usize>)> {
        let tokens = tokenize(&self.source, false, BASE.syntax().clone()).map_while(Result::ok);
        tokens.map(|(token, at)| (token, at.start_offset as usize..at.end_offset as usize))
    }

    fn locate(&self, range: Range<usize>) -> Span {
        self.span.locate(&self.source, range)
    }

    fn explain(&self, error: &Error) -> Diagnostic {
        let range = error.range().unwrap_or_default();
        let rest = self.source.get(range.start..).unwrap_or_default();
        let span = self.locate(range);
        let message = match error.detail() {
            Some(detail) => format!("{}: {detail}", error.kind()),
            None => error.kind().to_string(),
        };
        match error.kind() {
            ErrorKind::SyntaxError => span.error(message).hint(match rest.chars().next() {
                Some('&' | '|' | '!') => "write `and`, `or` and `not`",
                Some(c) if !c.is_ascii() => "retype it with straight quotes and ordinary spaces",
                _ => {
                    "close each `${{` with `}}`; for those characters as text, write `${{ '${{' }}`"
                }
            }),
            ErrorKind::UndefinedError => span
                .error(message)
                .hint("if it may be missing, add `| default(…)` or test `is defined`"),
            ErrorKind::OutOfFuel => {
                span.error(format!("this template is over the limit of {FUEL} steps"))
            }
            ErrorKind::WriteFailure => {
                let limit = MAX_RENDERED_BYTES >> 20;
                span.error(format!("this template's text is over the limit of {limit} MiB"))
            }
            _ => span.error(message),
        }
    }
}

fn is_one_hole(outline: &str) -> bool {
    outline.trim().chars().eq([HOLE])
}

fn fill(outline: &str, values: &[Value]) -> String {
    let mut values = values.iter().map(printed);
    outline.split(HOLE).flat_map(|text| [text.into(), values.next().unwrap_or_default()]).collect()
}

/// Text as it is; everything else as JSON.
pub(crate) fn printed(value: &Value) -> std::borrow::Cow<'_, str> {
    value.as_str().map_or_else(|| value.to_string().into(), Into::into)
}

/// Unlike serializing, this does not let an undefined value inside a list pass as `null`.
fn to_json(value: &minijinja::Value, depth: usize) -> Result<Value, Error> {
    let invalid = |detail: String| Error::new(ErrorKind::InvalidOperation, detail);
    if depth > 256 || value.len().is_some_and(|length| length > MAX_RENDERED_BYTES) {
        return Err(invalid("this value is too large or too deeply nested".into()));
    }
    match value.kind() {
        ValueKind::Undefined => Err(Error::new(
            ErrorKind::UndefinedError,
            "a list or map here has an undefined element",
        )),
        ValueKind::Seq | ValueKind::Iterable => {
            value.try_iter()?.map(|element| to_json(&element, depth + 1)).collect()
        }
        ValueKind::Map => value
            .try_iter()?
            .map(|key| Ok((key.to_string(), to_json(&value.get_item(&key)?, depth + 1)?)))
            .collect(),
        _ => serde_json::to_value(value).map_err(|error| invalid(error.to_string())),
    }
}

struct Bounded(Vec<u8>);

impl io::Write for Bounded {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.0.len() + bytes.len() > MAX_RENDERED_BYTES {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
