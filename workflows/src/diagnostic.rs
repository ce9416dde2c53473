//! Errors and warnings, each with its location and a hint.

use std::collections::HashSet;
use std::fmt;

use annotate_snippets::{AnnotationKind, Group, Level, Renderer, Snippet};

use crate::span::Span;

const MOST_SHOWN: usize = 100;
const MOST_LISTED: usize = 16;
const LONGEST_MESSAGE: usize = 600;

#[derive(Clone, Debug)]
pub(crate) struct Diagnostic {
    is_error: bool,
    message: String,
    span: Option<Span>,
    hint: Option<String>,
}

impl Diagnostic {
    /// An error that has no location in a file, such as a bad flag.
    pub(crate) fn general(message: impl Into<String>) -> Self {
        let mut message = message.into();
        if message.len() > LONGEST_MESSAGE {
            message.truncate(message.floor_char_boundary(LONGEST_MESSAGE));
            message.push('…');
        }
        Self { is_error: true, message, span: None, hint: None }
    }

    pub(crate) fn at<'a>(self, span: impl Into<Option<&'a Span>>) -> Self {
        Self { span: span.into().cloned(), ..self }
    }

    pub(crate) fn hint(self, hint: impl Into<String>) -> Self {
        Self { hint: Some(hint.into()), ..self }
    }

    /// Suggests the name closest to `wrong`, or else lists the names.
    pub(crate) fn suggest<'a>(self, wrong: &str, names: impl IntoIterator<Item = &'a str>) -> Self {
        let names: Vec<_> = names.into_iter().collect();
        match closest(wrong, names.iter().copied()) {
            Some(name) => self.hint(format!("did you mean `{name}`?")),
            None if names.is_empty() => self,
            None => {
                let more = if names.len() > MOST_LISTED { ", …" } else { "" };
                let listed = names[..names.len().min(MOST_LISTED)].join(", ");
                self.hint(format!("expected one of: {listed}{more}"))
            }
        }
    }

    pub(crate) fn into_warning(self) -> Self {
        Self { is_error: false, ..self }
    }

    pub(crate) fn prefixed(self, context: &str) -> Self {
        Self { message: format!("{context}: {}", self.message), ..self }
    }

    fn place(&self) -> Option<(&str, usize)> {
        self.span.as_ref().map(|span| (span.path(), span.start()))
    }

    fn render(&self, renderer: &Renderer) -> String {
        let level = if self.is_error { Level::ERROR } else { Level::WARNING };
        let mut group = Group::with_title(level.primary_title(&self.message));
        if let Some(span) = &self.span {
            let (line, range) = span.first_line();
            let snippet = Snippet::source(line).path(span.path()).line_start(span.line_number());
            group = group.element(snippet.annotation(AnnotationKind::Primary.span(range)));
        }
        if let Some(hint) = &self.hint {
            group = group.element(Level::HELP.message(hint));
        }
        renderer.render(&[group])
    }
}

/// One line, for logs and for failures during a run.
impl fmt::Display for Diagnostic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(span) = &self.span {
            let (line, range) = span.first_line();
            let column = line[..range.start].chars().count() + 1;
            write!(f, "{}:{}:{column}: ", span.path(), span.line_number())?;
        }
        f.write_str(&self.message)?;
        self.hint.iter().try_for_each(|hint| write!(f, "; {hint}"))
    }
}

/// Everything that was found wrong with a set of files.
#[derive(Clone, Debug, Default)]
pub struct Diagnostics {
    all: Vec<Diagnostic>,
    errors: usize,
}

impl Diagnostics {
    pub fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    pub fn error_count(&self) -> usize {
        self.errors
    }

    /// Each as one line, without its snippet.
    pub fn messages(&self) -> impl Iterator<Item = String> {
        self.all.iter().map(Diagnostic::to_string)
    }

    /// Each with its snippet and hint. Ends with a line break unless it is empty.
    pub fn render(&self, color: bool) -> String {
        let renderer = if color { Renderer::styled() } else { Renderer::plain() };
        let shown = self.all.iter().take(MOST_SHOWN);
        let mut parts: Vec<_> = shown.map(|found| found.render(&renderer) + "\n").collect();
        if self.all.len() > MOST_SHOWN {
            parts.push(format!("Only the first {MOST_SHOWN} are shown.\n"));
        }
        parts.join("\n")
    }

    /// Says what they are about.
    pub fn within(self, subject: &str) -> Self {
        Self { all: self.all.into_iter().map(|found| found.prefixed(subject)).collect(), ..self }
    }

    /// Points from a template that only passes an input on to the file that may have set it.
    pub(crate) fn name_inputs_file(&mut self, path: &str) {
        for found in &mut self.all {
            if found.span.as_ref().is_some_and(|span| span.text().starts_with("${{ inputs.")) {
                found.message += &format!(" (the input is set in {path}, or by -i)");
            }
        }
    }

    pub(crate) fn push(&mut self, diagnostic: Diagnostic) {
        self.errors += usize::from(diagnostic.is_error);
        self.all.push(diagnostic);
    }

    /// Whether further errors would not be shown, so that a costly search for them can stop.
    pub(crate) fn is_full(&self) -> bool {
        self.errors > MOST_SHOWN
    }

    pub(crate) fn append(&mut self, other: Self) {
        self.errors += other.errors;
        self.all.extend(other.all);
    }

    /// Records the error, if there is one, so that reading can continue.
    pub(crate) fn keep<T>(&mut self, result: Result<T, Diagnostic>) -> Option<T> {
        result.map_err(|diagnostic| self.push(diagnostic)).ok()
    }

    pub(crate) fn first_error(&self) -> Option<&Diagnostic> {
        self.all.iter().find(|diagnostic| diagnostic.is_error)
    }

    /// Errors first, in file order. An error that a YAML alias repeats is reported once.
    pub(crate) fn tidy(mut self) -> Self {
        self.all.sort_by(|a, b| (!a.is_error, a.place()).cmp(&(!b.is_error, b.place())));
        let mut seen = HashSet::new();
        self.all.retain(|found| {
            let place = found.place().map(|(path, start)| (path.to_owned(), start));
            seen.insert((place, found.message.clone()))
        });
        self.errors = self.all.partition_point(|found| found.is_error);
        self
    }
}

impl From<Diagnostic> for Diagnostics {
    fn from(diagnostic: Diagnostic) -> Self {
        Self { errors: diagnostic.is_error.into(), all: vec![diagnostic] }
    }
}

impl fmt::Display for Diagnostics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.render(false).trim_end())
    }
}

impl std::error::Error for Diagnostics {}

/// The name that `wrong` is probably a typo of. Case and word separators are ignored.
pub(crate) fn closest<'a>(
    wrong: &str,
    names: impl IntoIterator<Item = &'a str>,
) -> Option<&'a str> {
    let fold = |name: &str| name.to_lowercase().replace(['-', '_', ' '], "");
    let wrong = fold(wrong);
    let reach = (wrong.len() / 3).clamp(1, 3);
    names
        .into_iter()
        .map(|name| (fold(name), name))
        .filter(|(folded, _)| folded.len().abs_diff(wrong.len()) <= reach && folded.len() < 200)
        .map(|(folded, name)| (strsim::osa_distance(&wrong, &folded), name))
        .filter(|(distance, _)| *distance <= reach)
        .min_by_key(|(distance, _)| *distance)
        .map(|(_, name)| name)
}

pub(crate) type Read<T> = Result<T, Diagnostic>;

impl Span {
    pub(crate) fn error(&self, message: impl Into<String>) -> Diagnostic {
        Diagnostic::general(message).at(self)
    }

    pub(crate) fn warning(&self, message: impl Into<String>) -> Diagnostic {
        self.error(message).into_warning()
    }
}
