//! Reads a task's templates, and checks the names in them.

use crate::compile::inputs::Inputs;
use crate::diagnostic::{Diagnostics, Read};
use crate::fan_out::Values;
use crate::template::{Data, Names, Scope, Template};
use crate::yaml::Node;

/// Checks one task's templates and remembers them, to tell what the task reads.
pub(super) struct Templates<'a> {
    pub(super) names: Names<'a>,
    pub(super) inputs: &'a Inputs,
    pub(super) seen: Vec<Template>,
}

impl Templates<'_> {
    pub(super) fn of(&mut self, node: &Node, report: &mut Diagnostics) -> Option<Template> {
        self.admit(node.text().and_then(|text| Template::new(text, &node.span)), report)
    }

    pub(super) fn expression(&mut self, node: &Node, report: &mut Diagnostics) -> Option<Template> {
        self.admit(node.text().and_then(|text| Template::expression(text, &node.span)), report)
    }

    pub(super) fn values(&mut self, node: &Node, report: &mut Diagnostics) -> Option<Values> {
        let data = Data::new(node, &mut |node| self.of(node, report))?;
        Some(Values { data, span: node.span.clone() })
    }

    /// A key's value or list of values. Those that are known at load must pass `check`.
    pub(super) fn each<T>(
        &mut self,
        node: Option<&Node>,
        check: impl Fn(&Values, &Scope) -> Read<T>,
        report: &mut Diagnostics,
    ) -> Vec<Values> {
        let nodes = node.map(Node::one_or_many).unwrap_or_default();
        let list: Vec<_> = nodes.iter().filter_map(|node| self.values(node, report)).collect();
        for values in list.iter().filter(|it| it.data.is_fixed(&self.inputs.scope)) {
            report.keep(check(values, &self.inputs.scope));
        }
        list
    }

    pub(super) fn command(&mut self, node: &Node, report: &mut Diagnostics) -> Option<Template> {
        if node.text().is_ok_and(|text| text.trim().is_empty()) {
            report.push(node.span.error("this command is empty").hint("write one, or remove it"));
            return None;
        }
        let template = self.of(node, report)?;
        warn_of_invisible_faults(node, report);
        report.keep(template.check_command()).map(|()| template)
    }

    pub(super) fn admit(
        &mut self,
        template: Read<Template>,
        report: &mut Diagnostics,
    ) -> Option<Template> {
        let template =
            report.keep(template).filter(|template| self.names.check(template, report))?;
        self.seen.push(template.clone());
        Some(template)
    }
}

/// Warns of spaces that are invisible in an editor, but change what bash does.
fn warn_of_invisible_faults(command: &Node, report: &mut Diagnostics) {
    let text = command.text().unwrap_or_default();
    for (fault, message, hint) in [
        (
            "\\ \n",
            "a space after this backslash keeps the line from continuing",
            "remove the space",
        ),
        ("\u{a0}", "bash reads this no-break space as part of a word", "use an ordinary space"),
    ] {
        if let Some(at) = text.find(fault) {
            report
                .push(command.span.locate(text, at..at + fault.len()).warning(message).hint(hint));
        }
    }
}
