//! A task's `routes`: other models for some of its items, checked at load like any model.

use orch_agents::model::Model;

use super::compiler::Compiler;
use super::kinds::Subject;
use super::model_choice::ModelChoice;
use super::templates::Templates;
use crate::keys;
use crate::reader::Fields;
use crate::task::Setting;
use crate::template::Template;
use crate::yaml::Node;

impl Compiler<'_, '_> {
    pub(super) fn routes(
        &mut self,
        task: Subject<'_>,
        templates: &mut Templates<'_>,
    ) -> Vec<(Template, Model)> {
        let nodes = task.fields.get("routes").map(Node::one_or_many).unwrap_or_default();
        nodes.iter().filter_map(|node| self.route(node, task, templates)).collect()
    }

    fn route(
        &mut self,
        node: &Node,
        task: Subject<'_>,
        templates: &mut Templates<'_>,
    ) -> Option<(Template, Model)> {
        let (inputs, report) = (self.inputs, &mut *self.report);
        let fields = Fields::of(node, &keys::ROUTE, report)?;
        let (condition, model) = (fields.get("if"), fields.get("model"));
        if condition.is_none() || model.is_none() {
            report.push(node.span.error("a route needs `if` and `model`").hint("add the other"));
        }
        let condition = condition.and_then(|it| templates.expression(it, report));
        let wanted = ModelChoice::read(model?, inputs.names(), inputs, report)?;
        match self.models.grant(wanted, task.is_used(), task.is_capped, report)? {
            Setting::Fixed(model) => Some((condition?, model)),
            // It names an input that a check may leave out.
            Setting::Templated(_) => None,
        }
    }
}
