//! The context in which tasks are compiled.

use orch_agents::permission::Permissions;
use orch_agents::settings::Sandbox;
use orch_agents::tool::Tier;

use crate::compile::Host;
use crate::compile::agents::Agents;
use crate::compile::engines::Engines;
use crate::compile::graph::Graph;
use crate::compile::inputs::Inputs;
use crate::compile::model_choice::Models;
use crate::diagnostic::Diagnostics;

/// The state that is shared while the tasks are compiled.
pub(super) struct Compiler<'a, 'host> {
    pub(super) graph: &'a Graph<'a>,
    pub(super) inputs: &'a Inputs,
    pub(super) agents: Agents,
    pub(super) engines: Engines,
    pub(super) models: &'a mut Models,
    pub(super) sandbox: Sandbox,
    pub(super) permissions: Permissions,
    pub(super) max_tier: Option<Tier>,
    /// The branch names of the merges compiled so far.
    pub(super) branches: Vec<String>,
    pub(super) branch_prefix: &'a str,
    pub(super) host: &'a mut Host<'host>,
    pub(super) report: &'a mut Diagnostics,
}
