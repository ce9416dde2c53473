//! A workflow's inputs, with the values that `-i` or a file of inputs gives them.

use serde::Deserialize;
use serde_json::{Map, Value};

use super::{Overrides, Purpose};
use crate::diagnostic::{Diagnostic, Diagnostics, Read};
use crate::reader::{Fields, parse_boolean, parse_number};
use crate::span::Span;
use crate::template::{Names, Scope, Template, has_tags};
use crate::yaml::{self, Content, Entry, Node};
use crate::{keys, shipped};

/// A float preserves every decimal of this many digits, so an amount stays exact.
const EXACT_DIGITS: usize = 15;

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Type {
    String,
    Number,
    Boolean,
    List,
}

pub(super) struct Inputs {
    declared: Vec<String>,
    /// Omits an input that has no value, so that templates which use it are not rendered at load.
    pub(super) scope: Scope,
}

impl Inputs {
    pub(super) fn read(
        top: Fields<'_>,
        file: Option<&Node>,
        overrides: &Overrides,
        purpose: Purpose,
        report: &mut Diagnostics,
    ) -> Self {
        let entries = top.named("inputs", report);
        let declared: Vec<_> = entries.iter().map(|entry| entry.name.to_string()).collect();
        for (name, _) in overrides.inputs.iter().filter(|(name, _)| !declared.contains(name)) {
            if report.is_full() {
                break;
            }
            let error = Diagnostic::general(format!("-i {name}: the workflow has no such input"));
            report.push(
                error.hint("it declares none").suggest(name, declared.iter().map(String::as_str)),
            );
        }
        let filed = file.and_then(|root| report.keep(root.entries())).unwrap_or_default();
        for Entry { name, key, .. } in filed {
            if !declared.iter().any(|known| **known == **name) {
                let error = key.error(format!("the workflow has no input `{name}`"));
                report.push(error.suggest(name, declared.iter().map(String::as_str)));
            } else if &**name == shipped::BASE_INPUT {
                let error = key.error("this file is read from the base, so it cannot choose one");
                report.push(error.hint(format!("pass `-i {name}=BRANCH`")));
            }
        }
        let mut values = Map::new();
        for entry in entries {
            let given = overrides.inputs.iter().rfind(|(name, _)| **name == *entry.name);
            let filed = filed.iter().find(|it| it.name == entry.name).map(|it| &it.value);
            // A list whose entries are all commented out is null.
            let filed = filed.filter(|node| !matches!(node.content, Content::Null));
            let value = value(entry, given.map(|(_, text)| text.as_str()), filed, purpose, report);
            values.extend(value.map(|value| (entry.name.to_string(), value)));
        }
        Self { scope: Scope::new(&values, values.len() == declared.len()), declared }
    }

    /// The names that a template outside any task may use.
    pub(super) fn names(&self) -> Names<'_> {
        Names { inputs: &self.declared, ..Names::default() }
    }

    pub(super) fn template(
        &self,
        node: &Node,
        names: Names<'_>,
        report: &mut Diagnostics,
    ) -> Option<Template> {
        let template = report.keep(node.text().and_then(|text| Template::new(text, &node.span)))?;
        names.check(&template, report).then_some(template)
    }
}

fn value(
    entry: &Entry,
    given: Option<&str>,
    filed: Option<&Node>,
    purpose: Purpose,
    report: &mut Diagnostics,
) -> Option<Value> {
    let Entry { name, key, value: node } = entry;
    let fields = Fields::of(node, &keys::INPUT, report)?;
    let description = super::settings::description(fields, report);
    let kind =
        fields.get("type").map_or(Ok(Type::String), |it| it.choice("type", keys::INPUT_TYPES));
    let kind = report.keep(kind)?;
    let default = fields.read("default", report, |node| kind.of_default(node));
    let filed = filed.and_then(|node| report.keep(kind.of_file(node)));
    if let Some(text) = given {
        let parsed = kind
            .parse(text)
            .map_err(|what| key.error(format!("-i {name}: expected {what}, found `{text}`")));
        return report.keep(parsed);
    }
    if purpose != Purpose::Check && filed.is_none() && fields.get("default").is_none() {
        let about = description.map(|text| format!(" ({text})")).unwrap_or_default();
        let error = key.error(format!("the input `{name}` is required"));
        report.push(error.hint(format!("pass `-i {name}=VALUE`{about}")));
    }
    filed.or(default)
}

impl Type {
    fn of_default(self, node: &Node) -> Read<Value> {
        match (&node.content, self) {
            (Content::List(_), Self::List) => Ok(node.data()),
            (Content::List(_), _) => Err(node.expected("one value").hint("add `type: list`")),
            (Content::Null, _) => {
                Err(node.expected("a value").hint("for empty text, write `\"\"`"))
            }
            _ if has_tags(node.text()?) => Err(node
                .span
                .error("templates do not work in a default")
                .hint("put the expression where the input is used")),
            _ => self.parse(node.text()?).map_err(|what| node.expected(what)),
        }
    }

    fn of_file(self, node: &Node) -> Read<Value> {
        match self {
            // An entry such as `- Money: use cents` is a map in YAML, and was meant as text.
            Self::List => {
                let text = |entry: &Node| entry.string().map_err(|it| it.hint("put it in quotes"));
                node.one_or_many().iter().map(text).collect()
            }
            _ => self.parse(node.text()?).map_err(|what| node.expected(what)),
        }
    }

    /// The error says what was expected.
    fn parse(self, text: &str) -> Result<Value, &'static str> {
        match self {
            Self::String => Ok(text.into()),
            Self::Boolean => parse_boolean(text).map(Value::Bool).ok_or("`true` or `false`"),
            Self::Number => match parse_number(text.trim()).ok_or("a number such as 3 or 2.5")? {
                number
                    if number.is_f64() && text.matches(char::is_numeric).count() > EXACT_DIGITS =>
                {
                    Err("a number of at most 15 digits")
                }
                number => Ok(number.into()),
            },
            Self::List => list(text.trim()).ok_or("a list such as a,b or [\"a\", \"b\"]"),
        }
    }
}

fn list(text: &str) -> Option<Value> {
    if !text.starts_with('[') {
        let parts = text.split(if text.contains('\n') { '\n' } else { ',' });
        return Some(parts.map(str::trim).filter(|part| !part.is_empty()).collect());
    }
    let mut faults = Diagnostics::default();
    let node = yaml::parse(&Span::of_text("-i", text), &mut faults).ok()?;
    Some(node.data()).filter(|list| list.is_array() && faults.is_empty())
}
