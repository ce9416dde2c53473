//! Reads `memory`.

use orch_agents::model::Model;
use orch_agents::provider::{Api, Dialect};

use super::inputs::Inputs;
use super::model_choice::{ModelChoice, Models};
use crate::diagnostic::Diagnostics;
use crate::keys;
use crate::plan::MemorySettings;
use crate::reader::Fields;
use crate::task::Setting;
use crate::yaml::{Content, Node};

/// `None` if memory is off. `is_used` is false if no task has an agent to search it.
pub(super) fn read(
    node: &Node,
    inputs: &Inputs,
    models: &mut Models,
    is_used: bool,
    report: &mut Diagnostics,
) -> Option<MemorySettings> {
    if !matches!(node.content, Content::Map(_)) {
        let hint = "to search by meaning, write `memory: {embeddings: provider/model}`";
        let is_on = report.keep(node.boolean().map_err(|error| error.hint(hint)))?;
        return is_on.then(MemorySettings::default);
    }
    let named = Fields::of(node, &keys::MEMORY, report)?.get("embeddings");
    let embeddings = named.and_then(|node| embedding_model(node, inputs, models, is_used, report));
    Some(MemorySettings { embeddings })
}

fn embedding_model(
    node: &Node,
    inputs: &Inputs,
    models: &mut Models,
    is_used: bool,
    report: &mut Diagnostics,
) -> Option<Model> {
    let wanted = ModelChoice::read(node, inputs.names(), inputs, report)?;
    let Setting::Fixed(model) = models.grant(wanted, is_used, false, report)? else { return None };
    let Model { id, provider, fallback, .. } = &model;
    let has_api = matches!(provider.api, Api::OpenaiChat | Api::OpenaiResponses)
        && !matches!(provider.dialect, Dialect::Anthropic | Dialect::Bedrock | Dialect::Vertex);
    if !has_api {
        let error =
            format!("the provider `{}` does not serve OpenAI's Embeddings API", provider.name);
        report.push(
            node.span.error(error).hint("name a model such as `openai/text-embedding-3-small`"),
        );
    } else if !fallback.is_empty() {
        let error = format!(
            "`{id}` cannot have a fallback, since the vectors of two models do not compare"
        );
        report.push(node.span.error(error).hint("remove its `fallback` under `models`"));
    }
    Some(model)
}
